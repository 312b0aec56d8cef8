"""Summaries fitted to stored log densities, and the values that they must not use."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pmc_ref import PMCError, as_draws, fusion
from tests.tolerance import covers


def log_gammas(shape, rng, scale=1.0, size=3000):
    x = np.log(rng.gamma(shape, size=(size, 3)))
    return as_draws(x, log_density=scale * (shape * x - np.exp(x)).sum(axis=1) - 1234.5)


def as_stan_writes(shape, rng):
    """A Gamma scale and a Beta chance. lp__ is their density on the log and the logit scale."""
    sigma, theta = rng.gamma(shape, size=3000), rng.beta(shape, 3 * shape, size=3000)
    lp = shape * np.log(sigma) - sigma + shape * np.log(theta) + 3 * shape * np.log1p(-theta)
    return (
        pd.DataFrame({"lp__": lp, "sigma": sigma, "theta": theta}).map("{:.6g}".format).map(float)
    )


def test_stored_values_give_far_less_error_than_the_draws(rng):
    factors = [log_gammas(shape, rng) for shape in (20, 24, 28)]
    truth = special.digamma(72) - np.log(3)
    stored = fusion.estimate(factors, rng=rng)
    plain = fusion.estimate([factor.values for factor in factors], rng=rng)
    assert "from stored log densities" in stored.method
    assert covers(stored, truth)
    assert not covers(stored, truth + plain.stderr)
    assert (stored.stderr < plain.stderr / 8).all()


def test_jacobians_are_removed_for_declared_bounds(rng):
    """They move the means by far less than the draws could show, and far more than the error."""
    factors = [as_draws(as_stan_writes(3000, rng), log_density="lp__") for _ in range(2)]
    result = fusion.estimate(factors, rng=rng, bounds={"sigma": (0, None), "theta": (0, 1)})
    assert covers(result, [5999 / 2, 5999 / 23998])
    assert not covers(result, [6001 / 2, 5999 / 23998])


def test_constraints_are_asked_for_and_never_guessed(rng):
    table = as_stan_writes(3000, rng)
    with pytest.raises(PMCError, match=r"Jacobians.*declare every constraint"):
        fusion.summarize(as_draws(table, log_density="lp__"), rng=rng)
    assert fusion.summarize(table, rng=rng).stored == ""
    unconstrained = as_draws(table, log_density="lp__")
    assert fusion.summarize(unconstrained, rng=rng, bounds=(None, None)).stored == "used"


def with_local_parameter(rng):
    x = rng.normal(size=(3000, 3))
    return as_draws(x, columns=[0, 1], log_density=-(x**2).sum(axis=1) / 2)


def with_undeclared_edge(rng):
    x = stats.truncnorm(-2, np.inf, loc=-5).rvs(3000, random_state=rng)
    return as_draws(x, log_density=-((x + 5) ** 2) / 2)


def with_hidden_jacobian(rng):
    x = rng.gamma(4, size=3000)
    return as_draws(x, log_density=4 * np.log(x) - x)


def in_another_order(rng):
    draws = log_gammas(20, rng)
    return as_draws(draws.values, log_density=draws.log_density[:, ::-1])


def too_wide(rng):
    x = rng.normal(size=(400, 20))
    return as_draws(x, log_density=-(x**2).sum(axis=1) / 2)


@pytest.mark.parametrize(
    ("make", "usage"),
    [
        (with_local_parameter, "scattered"),
        (in_another_order, "scattered"),
        (lambda rng: log_gammas(20, rng, scale=-2), "contradicted"),
        (lambda rng: log_gammas(20, rng, scale=1.3), "contradicted"),
        (with_undeclared_edge, "contradicted"),
        (with_hidden_jacobian, "contradicted"),
        (too_wide, "too few"),
    ],
    ids=["local", "order", "deviance", "tempered", "edge", "jacobian", "wide"],
)
def test_values_that_are_not_the_draws_density_are_not_used(make, usage, rng):
    draws = make(rng)
    summary = fusion.summarize(draws, rng=np.random.default_rng(0))
    plain = fusion.summarize(draws.values, rng=np.random.default_rng(0))
    assert summary.stored == usage
    assert "unused" in summary.method
    x = draws.points[:50]
    assert np.array_equal(summary._fit.log_density(x, 0), plain._fit.log_density(x, 0))


def test_a_derived_column_may_be_dropped(rng):
    x = rng.normal(size=2000)
    table = pd.DataFrame({"mu": x, "odds": np.exp(x), "value": -(x**2) / 2})
    draws = as_draws(table, columns="mu", log_density="value")
    assert fusion.summarize(draws, rng=rng).stored == "used"


def test_saving_keeps_the_fit(rng):
    summaries = [fusion.summarize(log_gammas(shape, rng, size=1000), rng=rng) for shape in (20, 24)]
    loaded = [fusion.Summary.from_json(summary.to_json()) for summary in summaries]
    first, second = (
        fusion.combine(factors, rng=np.random.default_rng(0)).estimate()
        for factors in (summaries, loaded)
    )
    assert loaded[0].stored == "used"
    assert first.value == pytest.approx(second.value, abs=1e-3 * first.stderr.min())
    assert first.stderr == pytest.approx(second.stderr, rel=1e-3)
