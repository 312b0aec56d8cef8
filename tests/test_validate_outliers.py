"""Rare far outliers fail, and heavy tails, ties and resampled copies do not."""

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref.validate import check_draws, check_kernel
from pmc_ref.validate._outliers import OUTLIER_SHARE, Outliers, chain_outliers
from pmc_ref.validate._subject import Layout
from tests.kernels import standard_normal
from tests.tolerance import FALSE_ALARM

NORMAL, ONE = standard_normal(1), Layout(("x0",), 1, 1)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("value", [1e6, -1e6])
@pytest.mark.parametrize("has_target", [False, True])
def test_rare_outliers_fail(has_target, value, independent, rng):
    draws = rng.normal(size=10_000)
    target = NORMAL if has_target else rng.normal(size=50_000)
    options = {"rng": rng, "independent": independent, "independent_reference": True}
    assert check_draws(draws, target, **options)
    draws[::333] = value
    report = check_draws(draws, target, **options)
    assert report.verdict == "fail"
    assert "outliers" in report.reason


def test_a_kernel_that_seldom_jumps_far_fails(rng):
    def step(x, rng):  # one row in 10,000 jumps
        rows = next_row[0] + np.arange(len(x))[:, np.newaxis]
        next_row[0] += len(x)
        return np.where(rows % 10_000 == 9999, 1e8, rng.normal(size=x.shape))

    next_row = [0]
    assert "outliers" in check_kernel(step, NORMAL, rng=rng, budget=200_000).reason


@pytest.mark.parametrize(("size", "draws"), [(50, 500), (10_000, 225_000), (3000, 1000)])
def test_the_count_is_the_least_that_the_hypergeometric_law_allows(size, draws):
    j = Outliers(ONE, size, 1e-6, draws).needed
    enough, too_few = (stats.hypergeom.pmf(k, size + draws, size, k) for k in (j, j - 1))
    assert enough <= OUTLIER_SHARE * 1e-6 / 2 < too_few


@pytest.mark.parametrize("law", [stats.cauchy(), stats.poisson(0.5)])
@pytest.mark.parametrize("scale", [1, 30])
def test_false_alarms_with_heavy_tails_and_ties(law, scale, rng):
    alarms = 0
    for sample in law.rvs((1000, 1, 200), random_state=rng):
        outliers = Outliers(ONE, 100, 0.1 / OUTLIER_SHARE, 100)
        outliers.add(scale * sample[:, :100], scale * sample[:, :100])
        alarms += bool(outliers.why_wrong(lambda n, sample=sample: sample[:, 100:]))
    assert (alarms <= stats.binom.isf(FALSE_ALARM, 1000, 0.1)) == (scale == 1)


@pytest.mark.parametrize(
    ("places", "wrong"), [(slice(500, 600), False), (slice(0, None, 40), True)]
)
def test_one_excursion_of_a_chain_is_not_many_outliers(places, wrong, rng):
    chains = rng.normal(size=(1, 1, 4000))
    chains[..., places] = 50
    outliers = chain_outliers(ONE, chains, 1e-6, None)
    assert bool(outliers.why_wrong(lambda n: rng.normal(size=(1, n)))) == wrong


def test_values_rounded_to_the_edge_of_the_support_are_no_outliers(rng):
    outliers, rounded = Outliers(ONE, 5000, 1e-6), rng.random((1, 5000)).round(2)
    outliers.add(rounded, rounded)
    assert outliers.why_wrong(lambda n: rng.random((1, n))) is None


def _resampled(rng, power=3 / 8):
    z = rng.normal(0, 2, 4000)
    return rng.choice(z, 20_000, p=special.softmax(-power * z * z))


def test_resampled_copies_count_once(rng):
    assert all(check_draws(_resampled(rng), NORMAL, rng=rng) for _ in range(12))
    assert check_draws(rng.normal(size=20_000), _resampled(rng), rng=rng)
    assert check_draws(_resampled(rng, power=1 / 8), NORMAL, rng=rng).verdict == "fail"


def test_an_atom_is_not_mistaken_for_resampling(rng):
    draws = rng.normal(size=10_000)
    draws[rng.random(10_000) < 0.07] = 1.0
    assert check_draws(draws, NORMAL, rng=rng).verdict == "fail"
