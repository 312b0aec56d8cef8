"""Each question has one rule, so every interface gives the same answer to it."""

import numpy as np
import pytest
from scipy import stats

from pmc_ref import MixingError, PMCError, diagnostics, fusion, product
from pmc_ref._draws import Draws
from pmc_ref._stats.mixing import require_mixed
from pmc_ref._stats.quantiles import weighted_quantiles
from pmc_ref._stats.repeats import column_kind, unround
from pmc_ref._stats.weights import pareto_k, unweighted
from pmc_ref.chains import Chains
from tests.test_diagnostics import autoregression
from tests.tolerance import FALSE_ALARM, agrees, covers


def by_chains(draws, h, rng):
    return Chains(draws).estimate(h)


def times_wide_normal(estimate):
    """Multiply by a factor so wide that the product is nearly the first factor."""
    return lambda draws, h, rng: estimate([draws, rng.normal(0, 30, (40_000, 1))], h, rng=rng)


every_interface = pytest.mark.parametrize(
    "estimate",
    [by_chains, times_wide_normal(product.estimate), times_wide_normal(fusion.estimate)],
    ids=["chains", "product", "fusion"],
)


@every_interface
def test_one_shifted_chain_is_refused(estimate, rng):
    draws = rng.normal(size=(4, 1000, 1))
    assert covers(estimate(draws, None, rng), 0)
    draws[0] += 1
    with pytest.raises(MixingError, match="R-hat"):
        estimate(draws, None, rng)


@every_interface
def test_two_chains_from_one_seed_are_refused(estimate, rng):
    draws = rng.normal(size=(2, 2000, 1))
    assert covers(estimate(draws, None, rng), 0)
    draws[1] = draws[0] + 0.01 * draws[1]  # as different starts leave them
    with pytest.raises(MixingError, match="chains 0 and 1, so they share random numbers"):
        estimate(draws, None, rng)


def test_chance_does_not_condemn_one_of_many_short_chains(rng):
    draws = autoregression(rng, (4, 300, 200), 0.8)
    assert diagnostics.rhat(draws).max() > 1.05
    assert 9 / 2 < require_mixed(Draws(draws), "draws") < 2 * 9  # (1 + 0.8) / (1 - 0.8)


def test_summary_flags_a_column_with_no_mean(rng):
    draws = np.dstack([1 / rng.gamma(shape, size=(4, 20_000)) for shape in (0.8, 5)])
    heavy, light = Chains(draws).summary()["problem"]
    assert "tails so heavy" in heavy
    assert not light


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_an_event_never_seen_has_an_error_in_the_units_of_h(scale, rng):
    x = stats.truncnorm(-4, 4).rvs((4, 2000, 1), random_state=rng)  # normal draws that missed it
    result = Chains(x).estimate(lambda x: np.c_[scale * np.maximum(x - 4, 0), 0 * x + 7])
    truth = scale * (stats.norm.pdf(4) - 4 * stats.norm.sf(4))
    assert truth / 2 < result.stderr[0] < scale / 1000
    assert (result.value[1], result.stderr[1]) == (7, 0)


def test_a_draw_that_grazes_an_event_does_not_shrink_its_error(rng):
    x = stats.truncnorm(-4, 4).rvs((4, 2000, 1), random_state=rng)
    x[0, 0] = 4.00001
    result = Chains(x).estimate(lambda x: np.maximum(x - 4, 0))
    truth = stats.norm.pdf(4) - 4 * stats.norm.sf(4)
    assert result.value < truth / 1000
    assert truth / 2 < result.stderr < 1 / 1000


def test_error_bars_of_chains_are_calibrated(rng):
    results = [Chains(autoregression(rng, (4, 500, 20), 0.7)).estimate() for _ in range(50)]
    z = np.ravel([result.value / result.stderr for result in results])
    low, high = stats.chi2(z.size).interval(1 - FALSE_ALARM)
    assert low < z @ z < high
    assert not low < (z / 0.7) @ (z / 0.7) < high


def test_effective_draws_is_the_variance_over_the_squared_error(rng):
    draws = autoregression(rng, (4, 2000, 1), 0.6)
    result = Chains(draws).estimate()
    assert result.effective_draws == pytest.approx(draws.var(ddof=1) / result.stderr[0] ** 2)


def test_tail_ess_of_a_binary_chain_does_not_depend_on_its_labels(rng):
    ones = 1.0 * (autoregression(rng, (1, 20_000, 1), 0.995) > stats.norm.ppf(0.02))
    ones[0, :50] = 0
    size = diagnostics.ess(ones, method="tail")
    assert size == pytest.approx(diagnostics.ess(1 - ones, method="tail"))
    assert size == pytest.approx(diagnostics.ess(ones, method="mean"))
    assert size < 2000


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_diagnostics_scale_with_the_draws(scale, rng):
    draws = rng.normal(size=(4, 200, 1))
    assert diagnostics.mcse(scale * draws) / scale == pytest.approx(diagnostics.mcse(draws))
    assert Chains(scale * draws).summary()["sd"].item() / scale == pytest.approx(draws.std(ddof=1))


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("continuous", lambda z, rng: z),
        ("continuous", lambda z, rng: z.repeat(rng.geometric(0.2, z.size))),
        ("continuous", lambda z, rng: z.astype(np.float32).astype(float)),
        ("repeated", lambda z, rng: rng.choice(z, z.size)),
        ("repeated", lambda z, rng: rng.choice(z, z.size).astype(np.float32).astype(float)),
        ("repeated", lambda z, rng: rng.choice(z[:200], z.size)),
        ("rounded", lambda z, rng: z.round(2)),
        ("rounded", lambda z, rng: z.round(4)),
        ("rounded", lambda z, rng: (0.0103 + 0.002 * z).round(3)),
        ("rounded", lambda z, rng: 1.0 * rng.poisson(5000, z.size)),
        ("discrete", lambda z, rng: 1.0 * rng.poisson(30, z.size)),
        ("discrete", lambda z, rng: 1.0 * (z > 2)),
        ("discrete", lambda z, rng: 1.0 * rng.poisson(5000, z.size) * (z > -2)),
        ("atom", lambda z, rng: z.clip(-2)),
    ],
)
def test_kinds_of_column(kind, make, rng):
    assert column_kind(make(rng.normal(size=20_000), rng)) == kind


def test_values_that_two_samples_share_are_no_copies(rng):
    first, second = rng.choice(rng.normal(size=100), (2, 5000))
    assert (column_kind(first), column_kind(first, second)) == ("repeated", "discrete")


def test_unrounding_restores_the_variance(rng):
    x = (0.2 * rng.normal(size=(1, 400_000, 1))).round(1)
    error = 0.04 * np.sqrt(2 / x.size)
    assert agrees(unround(Draws(x), rng).values.var(), 0.04, error)
    assert not agrees(x.var(), 0.04, error)


def test_whole_number_weights_are_written_out_exactly(rng):
    x, counts = rng.normal(size=(1, 500, 2)), rng.integers(0, 6, (1, 500))
    chain = unweighted(Draws(x, weights=1.0 * counts), "draws")
    assert np.array_equal(chain.points, x[0].repeat(counts[0], axis=0))


def test_importance_weights_get_calibrated_error_bars(rng):
    z = []
    for _ in range(400):
        x = rng.normal(0, 3, (1, 2000, 1))
        weights = stats.norm.pdf(x[..., 0], 1) / stats.norm.pdf(x[..., 0], 0, 3)
        result = Chains(unweighted(Draws(x, weights=weights), "draws").values).estimate()
        z.append((result.value[0] - 1) / result.stderr[0])
    low, high = stats.chi2(len(z)).interval(1 - FALSE_ALARM)
    assert low < np.dot(z, z) < high
    assert not np.dot(z, z) / 0.7**2 < high


def test_draws_sorted_by_their_density_are_no_chain(rng):
    x = rng.normal(0, 2, (8000, 3))
    x = x[np.argsort(-(x**2).sum(axis=1))]
    weights = np.exp(-3 / 8 * (x**2).sum(axis=1))
    chain = unweighted(Draws(x[np.newaxis], weights=weights[np.newaxis]), "draws")
    result = Chains(chain.values).estimate(np.square)
    assert covers(result, 1)
    assert not covers(result, 4)


def test_a_flat_density_does_not_make_a_chain_look_sorted(rng):
    x = stats.norm.cdf(autoregression(rng, (1, 4000, 1), 0.9))
    draws = Draws(x, weights=rng.uniform(1, 2, (1, 4000)), log_density=np.ones((1, 4000)))
    assert diagnostics.autocorrelation(draws, max_lag=1)[1] > 0.8


def test_weights_on_a_few_draws_are_refused(rng):
    x = rng.normal(size=(1, 2000, 1))
    with pytest.raises(PMCError, match="rest on a few draws"):
        unweighted(Draws(x, weights=np.exp(5 * x[..., 0])), "draws")


@pytest.mark.parametrize("k", [-0.3, 0.3, 1.0])
def test_pareto_k_recovers_the_shape(k, rng):
    n = 200_000
    found = pareto_k(np.log(stats.genpareto(k).rvs(n, random_state=rng)))
    error = (1 + k) / np.sqrt(3 * np.sqrt(n))  # that of maximum likelihood, on the tail's points
    assert agrees(found, k, error)
    assert not agrees(found, k + 0.7, error)


def test_weighted_quantiles_match_numpy_and_never_cross(rng):
    x, levels = rng.normal(size=500), np.linspace(0.01, 0.99, 99)
    plain = weighted_quantiles(x, np.ones(500), levels)
    assert plain == pytest.approx(np.quantile(x, levels, method="hazen"))
    assert (np.diff(weighted_quantiles(x, rng.normal(1, 5, 500), levels)) >= 0).all()
