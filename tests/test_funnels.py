"""Factors that fan out along one direction. Their product lies towards the narrow end."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import OverlapError, fusion
from pmc_ref.fusion._funnel import fit_funnel
from tests.tolerance import FALSE_ALARM, agrees, covers

SHAPE, RATE = 2.5, 0.4


def funnel(size, p, rng):
    """The first column is the log of a Gamma variable, t. The others are N(t, exp(RATE t)²)."""
    t = np.log(rng.gamma(SHAPE, size=(size, 1)))
    return np.hstack([t, t + np.exp(RATE * t) * rng.normal(size=(size, p - 1))])


@pytest.mark.parametrize(("count", "p"), [(2, 8), (5, 4)])
def test_a_product_of_funnels_in_closed_form(count, p, rng):
    """Integrating the other columns out leaves the log of another Gamma variable."""
    law = stats.gamma(count * SHAPE - (count - 1) * (p - 1) * RATE, scale=1 / count)
    summaries = [fusion.summarize(funnel(4000, p, rng), rng=rng) for _ in range(count)]
    sent = [fusion.Summary.from_json(summary.to_json()) for summary in summaries]
    fused = fusion.combine(sent, rng=rng)
    levels = [0.025, 0.5, 0.975]
    quantiles = fused.quantiles(levels)
    assert agrees(quantiles.value[:, 0], np.log(law.ppf(levels)), quantiles.stderr[:, 0])
    mean = fused.estimate(lambda x: x[:, 0])
    assert covers(mean, law.expect(np.log))
    assert not covers(mean, special.digamma(count * SHAPE) - np.log(count))  # with no narrowing


def test_error_bars_allow_for_the_necks_missing_each_other(rng):
    """Two of Neal's funnels in six columns meet 2.5 standard deviations down, at t = -5."""

    def z_scores():
        t = 2 * rng.normal(size=(2, 2000, 1))
        samples = np.concatenate([t, np.exp(t / 2) * rng.normal(size=(2, 2000, 5))], axis=2)
        with suppress(OverlapError):
            result = fusion.estimate(list(samples), rng=rng)
            assert not covers(result, [5, 0, 0, 0, 0, 0])
            yield (result.value - [-5, 0, 0, 0, 0, 0]) / result.stderr

    scores = [z for _ in range(6) for z in z_scores()]
    assert scores
    assert np.square(scores).sum() < stats.chi2.isf(FALSE_ALARM, np.size(scores))


def test_the_fit_finds_a_turned_funnel(rng):
    size, p = 5000, 5
    rotation = stats.ortho_group.rvs(p, random_state=rng)
    fitted, _ = fit_funnel(funnel(size, p, rng) @ rotation, size)
    slopes = fitted.rate * fitted.frame[0] @ rotation.T
    # One column alone would give the slopes of its log width this closely, by maximum likelihood.
    errors = np.sqrt(np.diag(np.linalg.inv(np.cov(funnel(size, p, rng).T))) / (2 * size))
    assert agrees(slopes, RATE * np.eye(p)[0], errors)
    assert not agrees(slopes, 0, errors)


def test_the_jacobian_is_that_of_the_map(rng):
    x = funnel(500, 3, rng)
    fitted, step = fit_funnel(x, len(x))[0], 1e-6
    slopes = [(fitted(x + move) - fitted(x - move)) / (2 * step) for move in step * np.eye(3)]
    expected = np.linalg.slogdet(np.stack(slopes, axis=1))[1]
    assert np.allclose(fitted.log_jacobian(fitted(x)[:, 0]), expected, atol=1e-5)


def test_only_a_funnel_is_taken_for_one(rng):
    assert "funnel" in fusion.summarize(funnel(3000, 8, rng), rng=rng).method
    for law in stats.norm(), stats.expon(), stats.cauchy():
        assert "funnel" not in fusion.summarize(law.rvs((3000, 4), rng), rng=rng).method
