"""`check_fit` on models whose posteriors are known."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pmc_ref import PMCError
from pmc_ref.validate import check_fit
from pmc_ref.validate._fitted_draws import Thinner, _effective_size
from tests.kernels import autoregression
from tests.tolerance import FALSE_ALARM

PRIOR = {"a": stats.norm(), "b": stats.norm()}
#: Each data set is a + b with noise of variance 1, so the posterior has a correlation of -1/2.
ROOT = np.linalg.cholesky(np.array([[2, -1], [-1, 2]]) / 3)


def simulate(theta, rng):
    return rng.normal(theta["a"] + theta["b"])


def fit(y, rng, *, root=ROOT, shift=0, stretch=1, rho=0, shape=(1, 100)):
    noise = autoregression(rho, (*shape, 2), rng) @ root.T
    return {
        "a": y / 3 + noise[..., 0],
        "b": y / 3 + shift * (2 / 3) ** 0.5 + stretch * noise[..., 1],
    }


def returns_the_prior(y, rng):
    return rng.normal(size=(100, 2))


def test_a_right_fit_passes_with_uniform_ranks(rng):
    report = check_fit(PRIOR, simulate, fit, rng=rng)
    report.assert_passed()
    assert report.exact
    assert stats.kstest(report.ranks["b"], "uniform").pvalue > FALSE_ALARM
    assert len(report.to_dict()["ranks"]["a"]) == report.size


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (partial(fit, stretch=0.7), "too narrow"),
        (partial(fit, stretch=1.5), "too wide"),
        (partial(fit, shift=0.4), "puts b too high"),
        (partial(fit, root=np.eye(2) * (2 / 3) ** 0.5), "a and b"),
        (partial(fit, stretch=0.6, rho=0.9), "too narrow"),
        (returns_the_prior, "The fit"),
        (lambda y, rng: np.full((9, 2), np.nan), "not finite"),
    ],
)
def test_wrong_fits_fail_within_200(wrong, words, rng):
    report = check_fit(PRIOR, simulate, wrong, rng=rng, fits=200)
    assert report.verdict == "fail"
    assert words in report.reason


def weighted(y, rng):
    theta = rng.normal(size=(600, 2))
    return {"a": theta[:, 0], "b": theta[:, 1], "log_weight": -((y - theta.sum(axis=1)) ** 2) / 2}


def resampled(y, rng):
    rows = rng.integers(25, size=200)
    return pd.DataFrame({key: value[0, rows] for key, value in fit(y, rng).items()})[["b", "a"]]


@pytest.mark.parametrize(
    "right", [partial(fit, rho=0.95), partial(fit, rho=0.7, shape=(4, 60)), weighted, resampled]
)
def test_dependent_draws_are_no_failure(right, rng):
    report = check_fit(PRIOR, simulate, right, rng=rng, fits=300, tolerance=0.3)
    assert report.verdict != "fail"
    assert not report.exact


def test_chains_that_stand_still_are_no_pass(rng):
    report = check_fit(PRIOR, simulate, partial(fit, rho=0.99999), rng=rng, fits=300)
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize(("log_odds", "verdict"), [(2, "pass"), (0.5, "fail")])
def test_ties_in_parameters_and_data(log_odds, verdict, rng):
    def flip(theta, rng):
        return theta["z"] ^ (rng.random(len(theta["z"])) < special.expit(-2))

    def fit(y, rng):
        return {"z": rng.random(50) < special.expit(log_odds * (2 * y - 1))}

    assert check_fit({"z": stats.bernoulli(0.5)}, flip, fit, rng=rng).verdict == verdict


def test_the_prior_is_no_pass_where_no_regression_predicts_the_parameter(rng):
    def simulate(theta, rng):
        return rng.normal(np.sin(200 * theta), 0.1)

    def misfit(theta, y):
        return (y - np.sin(200 * theta)) ** 2

    check = partial(check_fit, stats.norm(), simulate, lambda y, rng: rng.normal(size=100), rng=rng)
    assert "as wide as the prior" in check(tolerance=0.3).reason
    assert check(statistics=misfit).verdict == "fail"


def test_a_chain_that_happens_to_be_narrow_keeps_no_more_draws(rng):
    """If it did, the kept draws of a right fit would be too narrow on the whole."""
    fits = autoregression(0.8, (800, 400, 1), rng)[:, np.newaxis]
    sizes = [_effective_size(chains) for chains in fits]
    # The trap: the narrower a chain, the better it seems to have mixed.
    correlation = stats.spearmanr(sizes, fits.var(axis=(1, 2, 3))).statistic
    assert correlation < stats.norm.ppf(FALSE_ALARM) / np.sqrt(len(fits))

    thin = Thinner()
    for chains in fits[:100]:
        thin(chains, rng)
    typical, best = fits[np.argsort(sizes)[[len(fits) // 2, -1]]]
    stuck = np.sort(typical, axis=1)
    kept = [len(copy.deepcopy(thin)(chains, rng)) for chains in (best, typical, stuck)]
    assert kept[0] == kept[1] > kept[2] == 1


def test_an_allowed_bias(rng):
    approximate = partial(fit, shift=0.25, stretch=0.8)
    check = partial(check_fit, PRIOR, simulate, approximate, rng=rng, fits=400)
    assert check(allowed=0.25, tolerance=0.1)
    assert check(allowed=0.02).verdict == "fail"


def test_workers_never_change_the_result():
    one, two = (
        check_fit(PRIOR, simulate, fit, rng=np.random.default_rng(1), fits=30, workers=workers)
        for workers in (1, 2)
    )
    assert one == two


def test_unusable_fits(rng):
    with pytest.raises(PMCError, match="draws of 3 parameters"):
        check_fit(PRIOR, simulate, lambda y, rng: rng.normal(size=(50, 3)), rng=rng)
    with pytest.raises(PMCError, match="mapping with a, b"):
        check_fit(PRIOR, simulate, lambda y, rng: {"a": np.zeros(9)}, rng=rng)
    with pytest.raises(PMCError, match="fit must be a function"):
        check_fit(PRIOR, simulate, None, rng=rng)
