import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from pmc_ref import MixingError, PMCError, diagnostics
from pmc_ref._stats import convergence
from pmc_ref.chains import Chains
from tests.tolerance import agrees, covers


def autoregression(rng, shape, rho):
    """Stationary Gaussian AR(1) chains with unit variance."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


@given(
    seed=st.integers(0, 2**32),
    chains=st.integers(2, 5),
    size=st.integers(8, 400),
    rho=st.floats(-0.9, 0.99),
    ties=st.booleans(),
)
def test_matches_arviz(seed, chains, size, rho, ties):
    az = pytest.importorskip("arviz")
    draws = autoregression(np.random.default_rng(seed), (chains, size, 1), rho)
    draws = np.round(8 * draws) if ties else np.exp(draws)
    x = draws[:, :, 0]
    assert diagnostics.rhat(draws) == pytest.approx(float(az.rhat(x)), rel=1e-9)
    assert diagnostics.mcse(draws) == pytest.approx(float(az.mcse(x)), rel=1e-9)
    assert diagnostics.ess(draws) == pytest.approx(float(az.ess(x)), rel=1e-9)
    if np.quantile(x, 0.95) < x.max():  # otherwise ArviZ takes the upper tail for a constant
        tail = float(az.ess(x, method="tail", prob=(0.05, 0.95)))
        assert diagnostics.ess(draws, method="tail") == pytest.approx(tail, rel=1e-9)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda z: 1e9 + z,
        lambda z: np.sign(z) * np.exp(100 * z),
        lambda z: np.round(z) + 1e-12 * z,  # closer than float32 can tell
        lambda z: np.round(z),  # with both signs of zero
        lambda z: 0 * z,
    ],
)
def test_normal_scores_match_scipys_ranks_at_any_precision(rng, spoil):
    x = spoil(rng.normal(size=(4, 500)))
    expected = stats.norm.ppf((stats.rankdata(x) - 3 / 8) / (x.size + 1 / 4))
    assert convergence.normal_scores(x).ravel() == pytest.approx(expected)


def test_autocorrelation_matches_statsmodels(rng):
    from statsmodels.tsa.stattools import acf

    x = autoregression(rng, (1, 300, 1), 0.7).ravel()
    assert diagnostics.autocorrelation(x, max_lag=20)[:, 0] == pytest.approx(acf(x, nlags=20))


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_units_do_not_matter(rng, scale):
    draws = autoregression(rng, (4, 500, 1), 0.8)
    assert diagnostics.mcse(scale * draws) / scale == pytest.approx(diagnostics.mcse(draws))


@pytest.mark.parametrize("statistic", [diagnostics.ess, diagnostics.rhat, diagnostics.mcse])
def test_undefined_cases_give_their_reason(rng, statistic):
    with pytest.raises(PMCError, match="column 0 is constant"):
        statistic(np.ones((4, 100, 1)))
    for chains in (1, 4):
        with pytest.raises(PMCError, match="too few draws"):
            statistic(rng.normal(size=(chains, 3, 1)))
    with pytest.raises(PMCError, match="copies"):
        statistic(rng.normal(size=(1, 200, 2)).repeat(4, axis=0))
    with pytest.raises(PMCError, match=r"\(draws, chains, p\)"):
        statistic(rng.normal(size=(1000, 4, 2)))
    assert np.isfinite(statistic(rng.normal(size=(500, 2)))).all()


def test_many_short_chains_are_told_from_a_swapped_layout(rng):
    assert diagnostics.ess(autoregression(rng, (500, 40, 1), 0.5)) > 1000
    with pytest.raises(PMCError, match="swapaxes"):
        diagnostics.ess(autoregression(rng, (100, 400, 1), 0.9).swapaxes(0, 1))


def test_estimate_has_the_closed_form_standard_error(rng):
    rho, shape = 0.9, (16, 20_000, 1)
    chains = Chains(autoregression(rng, shape, rho))
    estimate = chains.estimate()
    exact = np.sqrt((1 + rho) / (1 - rho) / np.prod(shape))
    # A lag window of about 100 gives a standard error this relative error.
    noise = exact * np.sqrt(100 / np.prod(shape))
    assert agrees(estimate.stderr, exact, noise)
    assert not agrees(1 / np.sqrt(np.prod(shape)), exact, noise)
    assert covers(estimate, 0)
    assert not covers(estimate, 0.1)


def test_an_unseen_event_still_has_an_error_bar(rng):
    estimate = Chains(rng.normal(size=(4, 500, 1))).estimate(lambda x: x[:, 0] > 6)
    assert estimate.value == 0 < estimate.stderr


@pytest.mark.parametrize("count", [4, 200])
def test_estimate_refuses_a_stuck_or_stray_chain(rng, count):
    stuck, stray, trapped = rng.normal(size=(3, count, 500, 1))
    stuck[2] = 0.0
    stray[2] += 20
    trapped[2] /= 10
    for draws in (stuck, stray, trapped):
        with pytest.raises(MixingError, match="chain 2"):
            Chains(draws).estimate()


def test_estimate_refuses_chains_that_linger_in_a_tail(rng):
    draws = rng.normal(size=(32, 1000, 1))
    draws[:2, :400] = -2.3
    assert diagnostics.rhat(draws) < 1.05
    with pytest.raises(MixingError, match="lowest 5%"):
        Chains(draws).estimate()


def test_the_error_bar_of_a_rare_event_covers_whatever_the_count(rng):
    # The count of an event in n independent draws is binomial, so coverage is an exact sum.
    n, counts = 2000, np.arange(1, 60)
    x = rng.permutation(n).reshape(1, n, 1).astype(float)
    errors = np.array([Chains(x).estimate(lambda x, k=k: x[:, 0] < k).stderr for k in counts])
    for expected in (4, 6, 9, 13, 20):
        chances, misses = stats.binom.pmf(counts, n, expected / n), abs(counts - expected)
        assert chances @ (misses > 1.96 * n * errors) < 0.06
    assert stats.binom.pmf(counts, n, 5 / n) @ (abs(counts - 5) > 1.96 * counts**0.5) > 0.1


def test_an_event_that_came_mostly_in_one_excursion_is_known_no_better_than_that(rng):
    x = rng.normal(size=(32, 2000, 1))
    x[0, 500:560] = 4 + rng.random((60, 1))
    estimate = Chains(x).estimate(lambda x: x[:, 0] > 3)
    # Seen once, such excursions could well come five times a run on average (Poisson, 4%).
    likely = stats.norm.sf(3) + 5 * 60 / x.size
    assert abs(estimate.value - likely) < 2.5 * estimate.stderr
    assert abs(estimate.value - likely) > 3 * diagnostics.mcse(1.0 * (x > 3))


def test_rhat_flags_a_stuck_chain(rng):
    draws = rng.normal(size=(4, 500, 1))
    draws[2] = 0.0
    assert diagnostics.rhat(draws) > 1.1


def test_estimate_refuses_a_random_walk(rng):
    with pytest.raises(MixingError, match="not mixed"):
        Chains(rng.normal(size=(4, 2000, 1)).cumsum(axis=1)).estimate()


def test_summary_reports_what_is_undefined(rng):
    draws = np.dstack([rng.normal(size=(4, 500)), np.ones((4, 500))])
    table = Chains(draws, names=("a", "b")).summary()
    assert list(table["problem"]) == ["", "is constant"]
    assert table.loc["a", "mean"] == pytest.approx(draws[..., 0].mean())
    assert np.isnan(table.loc["b", "rhat"])


def test_estimate_refuses_an_h_that_has_not_mixed_though_the_coordinates_have(rng):
    x = rng.normal(size=(4, 2000, 1))
    chains = Chains(np.dstack([x, x * np.reshape([1, 1, -1, -1], (4, 1, 1))]))  # two crossed ridges
    assert covers(chains.estimate(), 0)
    with pytest.raises(MixingError, match=r"h\(x\)\[0, 1\] has not mixed"):
        chains.estimate(lambda x: x[:, :, None] * x[:, None])


def test_estimate_refuses_a_mean_that_does_not_exist(rng):
    chains = Chains(rng.standard_cauchy((4, 5000, 1)))
    with pytest.raises(MixingError, match="tails so heavy"):
        chains.estimate(lambda x: x**2)
    assert covers(chains.estimate(lambda x: x > 1), 0.25)


@pytest.mark.parametrize(
    ("h", "truth"),
    [
        (lambda x: x**4, 3),
        (np.exp, np.exp(0.5)),
        (lambda x: x > 3, stats.norm.sf(3)),
        (lambda x: x + 1000 * (x > 2.5), 1000 * stats.norm.sf(2.5)),  # a light, far mode
        (np.sign, 0),
    ],
)
def test_estimate_answers_for_skewed_rare_and_discrete_h(rng, h, truth):
    assert covers(Chains(autoregression(rng, (32, 5000, 1), 0.5)).estimate(h), truth)


def test_rhat_of_a_long_array_needs_no_kept_table(rng):
    az = pytest.importorskip("arviz")
    draws = rng.normal(size=(2, 2**19 + 2, 1))
    assert diagnostics.rhat(draws) == pytest.approx(float(az.rhat(draws[..., 0])), rel=1e-9)
