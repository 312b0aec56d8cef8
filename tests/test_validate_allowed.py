"""A bias up to `allowed` is no failure, and one well beyond it is."""

import numpy as np
import pytest
from scipy import stats

from pmc_ref import targets
from pmc_ref.validate import check_draws
from tests.kernels import standard_normal


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize(
    "target",
    [standard_normal(12), targets.gaussian([0, 0], [[1, 0.99], [0.99, 1]]), stats.expon()],
    ids=["twelve", "correlated", "edge"],
)
def test_every_parameter_may_be_shifted_and_stretched(target, independent, rng):
    target = targets.from_scipy(target)
    x, sd = target.sample(30_000, rng=rng), np.sqrt(np.diag(target.cov))
    signs = (-1) ** np.arange(target.dim)

    def verdict(draws, allowed):
        options = {"rng": rng, "independent": independent, "allowed": allowed}
        return check_draws(draws, target, **options).verdict

    assert verdict(x + 0.1 * sd * signs, 0) == "fail"
    assert verdict(1.1 * x + 0.1 * sd * signs, 0.1 if target.dim > 1 else 0.2) == "pass"
    assert verdict(x + 0.25 * sd * signs, 0.1) == "fail"
    assert verdict(1.3 * x, 0.1) == "fail"


def test_a_lost_correlation_is_more_than_a_small_bias(rng):
    target = targets.gaussian([0, 0], [[1, 0.6], [0.6, 1]])
    report = check_draws(rng.normal(size=(5000, 2)), target, rng=rng, allowed=0.1)
    assert report.verdict == "fail"
    assert sorted(report.evidence[0].columns) == [0, 1]


def test_an_approximation_may_stray_outside_the_support(rng):
    draws = rng.normal(10, np.sqrt(10), 20_000)
    assert draws.min() < 0
    assert check_draws(draws, stats.gamma(10), rng=rng, allowed=0.3)
    assert check_draws(draws, stats.gamma(10), rng=rng).verdict == "fail"


def test_a_pass_bounds_the_whole_bias(rng):
    report = check_draws(rng.normal(0.5, size=20_000), stats.norm(), rng=rng, allowed=0.6)
    assert report
    assert 0.45 < report.resolution < 0.85
