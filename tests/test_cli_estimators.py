"""``combine`` picks its estimator, and holds it against the other."""

import json

import numpy as np
import pytest
from scipy import stats

from pmc_ref import cli, product
from pmc_ref.cli._output import OPTIONS
from pmc_ref.results import Estimate
from tests.tolerance import agrees


@pytest.fixture
def combine(tmp_path, capsys):
    def run(factors, *options):
        paths = [str(tmp_path / f"{k}.npy") for k in range(len(factors))]
        for path, factor in zip(paths, factors, strict=True):
            np.save(path, factor)
        status = cli.main(["combine", *paths, "--json", *options])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def test_fusion_answers_and_product_checks(combine, rng):
    factors = [rng.normal(mean, 1, 4000) for mean in (0, 1)]
    result = combine(factors)
    assert result["estimator"] == "fusion"
    assert result["check"].startswith("product")
    assert agrees(result["mean"]["value"], 0.5, result["mean"]["stderr"])
    assert not agrees(result["mean"]["value"], 0.7, result["mean"]["stderr"])
    assert combine(factors, "--estimator", "product")["check"] is None


def test_product_stands_in_for_discrete_factors(combine, rng):
    result = combine([rng.poisson(mean, 4000) for mean in (3, 6)])
    counts = np.arange(60)
    truth = np.average(counts, weights=stats.poisson.pmf(counts, 3) * stats.poisson.pmf(counts, 6))
    assert result["estimator"] == "product"
    assert "fusion refused" in result["check"]
    assert agrees(result["mean"]["value"], truth, result["mean"]["stderr"])
    assert not agrees(result["mean"]["value"], 4.5, result["mean"]["stderr"])


def test_a_disagreement_widens_the_error_bars(combine, rng, monkeypatch):
    honest = product.summary

    def shifted(*arguments, **options):
        return honest(*arguments, **options) | {"mean": Estimate(np.ones(1), np.full(1, 0.01))}

    monkeypatch.setattr(product, "summary", shifted)
    result = combine(rng.normal(size=(2, 4000)))
    assert "differs" in result["check"]
    assert result["mean"]["value"][0] + 2 * result["mean"]["stderr"][0] >= 1


def test_a_refusal_by_both_advises_neither(combine, rng):
    message = combine([2 * rng.poisson(3, 4000) + odd for odd in (0, 1)])
    assert "fusion: " in message
    assert "product: " in message
    assert "--estimator" not in message


def test_the_advice_to_extrapolate_works(combine, rng):
    factors = [rng.normal(mean, 1, 4000) for mean in (0, 12)]
    assert "--extrapolate" in combine(factors)
    mean = combine(factors, "--extrapolate")["mean"]
    assert agrees(mean["value"], 6, mean["stderr"])
    assert not agrees(mean["value"], 8, mean["stderr"])


def test_every_option_in_a_remedy_exists(capsys):
    for command in ("combine", "check", "refine"):
        cli.main([command, "--help"])
    described = capsys.readouterr().out.replace(",", " ").split()
    options = {word for text in OPTIONS.values() for word in text.split() if word.startswith("--")}
    assert options <= set(described)
