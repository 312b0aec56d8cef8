"""Awkward products: repeats, spikes, gaps, one odd column, and rare or extreme responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pmc_ref import OverlapError, PMCError, fusion, product
from tests.tolerance import covers

both = pytest.mark.parametrize(
    "estimate", [product.estimate, fusion.estimate], ids=["pmc", "fusion"]
)


@pytest.mark.parametrize("p", [2, 5, 10])
def test_a_chain_that_sticks_counts_each_stay_once(p, rng):
    for _ in range(3):
        stays = rng.geometric(0.1, size=1000)
        factors = [rng.normal(mean, 1, size=(1000, p)).repeat(stays, axis=0) for mean in (0, 0.4)]
        result = product.estimate(factors, rng=rng)
        assert covers(result, 0.2)
        assert not covers(result, 1.2)


@both
def test_resampled_draws_are_worth_no_more_than_their_originals(estimate, rng):
    factors = [rng.choice(rng.normal(mean, 1, size=400), size=20_000) for mean in (0, 1)]
    result = estimate(factors, rng=rng)
    assert covers(result, 0.5)
    assert result.effective_draws < 4 * 400


@both
def test_rounded_draws_are_not_taken_for_copies(estimate, rng):
    factors = [rng.normal(mean, 1, size=20_000).round(2) for mean in (0, 1)]
    result = estimate(factors, rng=rng)
    assert covers(result, 0.5)
    assert result.effective_draws > 4000


def test_lattice_values_tie_whatever_their_rounding(rng):
    a, b = rng.poisson(3, size=10_000), rng.poisson(6, size=10_000)
    counts = np.arange(60)
    mass = stats.poisson.pmf(counts, 3) * stats.poisson.pmf(counts, 6)
    for first in (0.1 * a, (a / 10).astype(np.float32)):
        result = product.estimate([first, b / 10], rng=rng)
        assert covers(result, np.average(counts, weights=mass) / 10)
        assert not covers(result, 0.5)


@pytest.mark.parametrize("values", [[0, 1, 2, 9999], [0, 1e-3, 1e-2, 10]])
def test_close_values_of_a_wide_lattice_stay_distinct(values, rng):
    result = product.estimate(rng.choice(values, (4000, 2, 1)), lambda x: x == values, rng=rng)
    assert covers(result, 0.25)
    assert not covers(result, [0.3, 0.3, 0.3, 0.1])


def test_inflated_zeros_are_not_smoothed_away(rng):
    counts = rng.negative_binomial(5, 0.01, (4000, 2, 1)) * (rng.random((4000, 2, 1)) > 0.02)
    mass = 0.98 * stats.nbinom.pmf(np.arange(5000), 5, 0.01) + 0.02 * (np.arange(5000) == 0)
    result = product.estimate(counts, lambda x: x == 0, rng=rng)
    assert covers(result, mass[0] ** 2 / (mass @ mass))
    assert not covers(result, mass[0])


def test_an_atom_among_continuous_values_is_refused(rng):
    with pytest.raises(PMCError, match="column 0 has an atom at 0"):
        product.estimate(rng.normal(size=(4000, 2, 1)).clip(0), rng=rng)


@pytest.mark.parametrize(
    ("estimate", "law", "count", "p", "wrong"),
    [
        (product.estimate, stats.halfcauchy(), 6, 2, 0.3),
        (product.estimate, stats.uniform(), 8, 3, 0.05),
        (fusion.estimate, stats.t(4), 6, 3, 0.3),
    ],
    ids=["long tail", "flat", "power tails"],
)
def test_one_odd_column_among_gaussian_ones(estimate, law, count, p, wrong, rng):
    samples = rng.normal(size=(4000, count, p))
    samples[:, :, 0] = law.rvs((4000, count), random_state=rng)
    x = law.ppf((np.arange(100_000) + 0.5) / 100_000)
    result = estimate(samples, lambda x: x[:, 0] ** 2, rng=rng)
    assert covers(result, np.average(x**2, weights=law.pdf(x) ** (count - 1)))
    assert not covers(result, wrong)


def test_a_narrow_gap_between_the_factors_is_refused(rng):
    def side(sign):
        return np.column_stack([sign * (0.05 + rng.exponential(size=5000)), rng.normal(size=5000)])

    for rotation in (np.eye(2), [[1, 1], [-1, 1]]):
        for _ in range(3):
            with pytest.raises(OverlapError):
                product.estimate([side(1) @ rotation, side(-1) @ rotation], rng=rng)


def test_interleaved_lattices_are_refused(rng):
    with pytest.raises(OverlapError):
        product.estimate([2 * rng.poisson(3, size=5000) + odd for odd in (0, 1)], rng=rng)


def test_a_fit_that_misses_a_rare_event_is_not_trusted(rng):
    for _ in range(10):
        samples = rng.normal(size=(1000, 4, 5))
        result = product.estimate(samples, lambda x: x < stats.norm.ppf(0.01) / 2, rng=rng)
        assert covers(result, 0.01)
        assert not covers(result, 0.05)


def test_few_draws_give_tail_quantiles_wide_error_bars(rng):
    result = product.quantiles(rng.normal(size=(150, 4, 3)), rng=rng)
    assert covers(result, stats.norm.ppf([[0.025], [0.5], [0.975]]) / 2)


@both
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700], ids=["tiny", "huge"])
def test_the_size_of_h_does_not_matter(estimate, scale, rng):
    samples = rng.normal(size=(2000, 2, 1))
    plain, scaled = (
        estimate(samples, lambda x, s=s: s * np.exp(x), rng=np.random.default_rng(0))
        for s in (1, scale)
    )
    assert_allclose([scaled.value, scaled.stderr], scale * np.array([plain.value, plain.stderr]))


@both
@pytest.mark.parametrize("mean", [0, 10, 1000])
@pytest.mark.parametrize("form", ["%.6g", "%.3f", "float32"])
def test_a_derived_column_is_named_however_it_was_rounded(estimate, mean, form, rng):
    def saved(noise):
        x = rng.normal(mean, 1, size=(2, 1000, 3))
        x[..., 2] = x[..., 0] + x[..., 1] + noise * rng.normal(size=(2, 1000))
        return list(x.astype(form) if form == "float32" else np.char.mod(form, x).astype(float))

    with pytest.raises(PMCError, match="column 2 is a linear combination"):
        estimate(saved(0), rng=rng)
    if form == "%.6g":  # a column that is merely close to the sum is no fault
        assert covers(estimate(saved(0.03), rng=rng), [mean, mean, 2 * mean])
