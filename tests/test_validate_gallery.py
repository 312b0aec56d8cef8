"""Every wrong sampler fails, and its right twin passes."""

import numpy as np
import pytest

from pmc_ref import PMCError
from pmc_ref.validate.gallery import CLASSIC, FAULTS, SUBTLE
from tests.tolerance import agrees


@pytest.mark.parametrize("name", FAULTS)
def test_wrong_form_is_caught_at_the_defaults(name, rng):
    expected = "inconclusive" if name == "never_moves" else "fail"
    assert FAULTS[name].check(rng=rng).verdict == FAULTS[name].verdict == expected


@pytest.mark.parametrize("name", FAULTS)
def test_right_form_passes(name, rng):
    has_steps = FAULTS[name].kind in ("kernel", "posterior")
    options = {"tolerance": 0.2} if has_steps else {}  # so that it stops early
    FAULTS[name].check(rng=rng, wrong=False, **options).assert_passed()


@pytest.mark.parametrize(
    ("name", "h", "right", "wrong"),
    [
        ("no_hastings_term", lambda x: x, 3, 2),  # Gamma(3) becomes Gamma(2)
        ("missing_jacobian", lambda x: x, 0.25, 0.2),  # Beta(3, 9) becomes Beta(2, 8)
        # Cov((x - 1/2)^2, (y - 1/2)^2) is 1/80 - (7/60)^2, or 0 for independent coordinates.
        ("stale_gibbs", lambda x: ((x - 0.5) ** 2).prod(axis=2), 1 / 80, (7 / 60) ** 2),
    ],
)
def test_the_mistakes_have_their_closed_forms(name, h, right, wrong, rng):
    for is_wrong, truth, other in ((False, right, wrong), (True, wrong, right)):
        means = h(FAULTS[name].draws(rng=rng, wrong=is_wrong, chains=1000, size=150)).mean(axis=1)
        stderr = means.std() / np.sqrt(len(means))
        assert agrees(means.mean(), truth, stderr)
        assert not agrees(means.mean(), other, stderr)


def test_each_fault_describes_itself():
    assert len(FAULTS) == len(CLASSIC) + len(SUBTLE)
    for name, fault in FAULTS.items():
        assert fault.description in repr(fault)
        assert fault.source.startswith(f"def {name}(")


def test_only_samplers_have_draws(rng):
    assert FAULTS["transposed_root"].draws(rng=rng).shape == (1, 50_000, 2)
    with pytest.raises(PMCError, match="no draws to show"):
        FAULTS["last_row_lost"].draws(rng=rng)
