"""Whatever takes draws uses their weights, or refuses them."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pmc_ref import PMCError, as_draws, diagnostics, fusion, product, validate
from pmc_ref.cli import main
from tests.tolerance import agrees, covers

SIZE = 6000
#: A bound on the standard error of a weighted mean: a third of the draws are effective.
ERROR = (3 / SIZE) ** 0.5


def weighted(mean, rng, kind="log_weight"):
    """Return N(mean, 1) as weighted draws of N(0, 3²)."""
    mu = rng.normal(0, 3, SIZE)
    log_weights = mu**2 / 18 - (mu - mean) ** 2 / 2
    weights = rng.poisson(4 * np.exp(log_weights)) if kind == "weight" else log_weights
    return pd.DataFrame({"mu": mu, kind: weights})


@pytest.fixture(params=["log_weight", "weight"])
def factors(request, rng):
    return [weighted(mean, rng, request.param) for mean in (1, 2)]


def test_both_estimators_and_summaries(factors, rng):
    summaries = [fusion.summarize(factor, rng=rng) for factor in factors]
    for result in (
        product.estimate(factors, rng=rng, columns="mu"),
        fusion.estimate(factors, rng=rng, columns="mu"),
        fusion.combine(summaries, rng=rng).estimate(),
    ):
        assert covers(result, 1.5)
        assert not covers(result, 0)
    with pytest.raises(PMCError, match="has weights"):
        product.pmc(
            factors,
            lambda x: x,
            consensus=product.precision_weighted,
            discrepancy=product.anchored_differences,
            regressor=product.ols,
        )


def test_baselines(factors, rng):
    assert agrees(fusion.gaussian_product(factors).mean, 1.5, ERROR)
    assert agrees(fusion.consensus_monte_carlo(factors, rng=rng).mean(), 1.5, ERROR)


def test_the_oracle(factors, rng):
    assert validate.check_draws(factors[0], stats.norm(1), rng=rng).verdict != "fail"
    assert validate.check_draws(factors[0], stats.norm(0, 3), rng=rng).verdict == "fail"
    exact = rng.normal(1, size=SIZE)
    assert validate.check_draws(exact, factors[0], rng=rng).verdict != "fail"
    assert validate.check_draws(exact, factors[1], rng=rng).verdict == "fail"


def test_diagnostics_count_the_cost(factors):
    # Without its weights, the factor would have an error of 3 / √SIZE and SIZE effective draws.
    assert SIZE**-0.5 < diagnostics.mcse(factors[0])[0] < 2 * SIZE**-0.5
    assert diagnostics.ess(factors[0])[0] < 0.8 * SIZE


def test_plots(factors):
    plot = pytest.importorskip("pmc_ref.plot")
    from matplotlib.figure import Figure

    def mean_of(centres, heights):
        return np.average(centres, weights=heights)

    heights, edges, _ = plot.marginal(factors[1], ax=Figure().add_subplot()).patches[0].get_data()
    assert agrees(mean_of((edges[1:] + edges[:-1]) / 2, heights), 2, ERROR)
    lines = plot.factors(factors, ax=Figure().add_subplot()).lines
    assert agrees([mean_of(*line.get_data()) for line in lines], [1, 2], ERROR)
    assert agrees(
        plot.trace(factors[1], ax=Figure().add_subplot()).lines[0].get_ydata().mean(), 2, ERROR
    )


def test_the_command_line_says_that_it_used_them(factors, tmp_path, capsys):
    files = [str(tmp_path / f"{k}.csv") for k in range(2)]
    for factor, file in zip(factors, files, strict=True):
        factor.to_csv(file)
    assert main(["combine", *files, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert agrees(result["mean"]["value"], 1.5, np.array(result["mean"]["stderr"]))
    assert f"weights from column {factors[0].columns[1]!r}" in result["factors"][0]["read"]
    assert main(["check", files[0], "--target", "normal:0,3"]) == 1
    assert "weights from column" in capsys.readouterr().out


def test_weights_on_a_few_draws_are_refused(rng):
    x = rng.normal(size=SIZE)
    few = as_draws(x, log_weights=6 * x)
    for use in (
        lambda: product.estimate([few, x], rng=rng),
        lambda: fusion.summarize(few, rng=rng),
        lambda: fusion.gaussian_product([few, x]),
        lambda: diagnostics.ess(few),
    ):
        with pytest.raises(PMCError, match="rest on a few draws"):
            use()


def test_draws_without_a_histogram_still_get_a_picture_of_their_verdict(rng, tmp_path):
    pytest.importorskip("matplotlib")
    x = np.where(rng.random(500) < 0.1, np.nan, rng.normal(size=500))
    np.save(file := tmp_path / "x.npy", x)
    picture = tmp_path / "x.svg"
    assert main(["check", str(file), "--target", "normal:0,1", "--plot", str(picture)]) == 1
    assert "verdict: fail" in picture.read_text(encoding="utf-8")


@pytest.mark.parametrize("estimate", [product.estimate, fusion.estimate])
def test_an_estimate_says_which_column_it_took_for_weights(estimate, rng):
    tables = [pd.DataFrame({"mu": rng.normal(size=999), "weight": rng.random(999)}) for _ in "ab"]
    assert "weights from column 'weight'" in repr(estimate(tables, rng=rng))
