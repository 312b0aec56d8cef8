"""Factors that fan out along one direction. Their product lies towards the narrow end."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import OverlapError, PMCError, fusion, product
from pmc_ref.fusion import _uncertainty
from pmc_ref.fusion._fitted import Integrand
from pmc_ref.fusion._funnel import fit_funnel
from pmc_ref.fusion._uncertainty import _from_funnel
from tests.tolerance import agrees, covers

SHAPE, RATE, EFFECT_RATE = 2.5, 0.4, 1.0


def funnel(size, p, rng):
    """The first column is the log of a Gamma variable, t. The others are N(t, exp(RATE t)²)."""
    t = np.log(rng.gamma(SHAPE, size=(size, 1)))
    return np.hstack([t, t + np.exp(RATE * t) * rng.normal(size=(size, p - 1))])


def hierarchy(size, rng):
    """A log scale t and a mean are N(0, 1). Two effects are N(that mean, exp(EFFECT_RATE t)²)."""
    t, mean = rng.normal(size=(2, size, 1))
    return np.hstack([t, mean, mean + np.exp(EFFECT_RATE * t) * rng.normal(size=(size, 2))])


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
    t = 2 * rng.normal(size=(2, 2000, 1))
    samples = np.concatenate([t, np.exp(t / 2) * rng.normal(size=(2, 2000, 5))], axis=2)
    funnel = fit_funnel(samples[0], 2000).funnel
    # There, the fitted line misses the true one by about as many widths as the fit expects.
    neck = np.array([[-5.0, 0, 0, 0, 0, 0]])
    place = funnel(neck)[0]
    expected = np.linalg.norm(funnel.sway(place[:1]), axis=(1, 2))
    assert agrees(place[1:], 0, expected)
    assert not agrees(funnel(neck + 0.1)[0, 1:], 0, expected)
    # The misses lower the density most at the narrow end, so the truth lies further down.
    x = np.outer(rng.normal(-5, 2**0.5, 10_000), np.eye(6)[0])
    bias = _from_funnel(funnel, x, (x[:, :1] + 5) / len(x), 2000)[1]
    assert bias < 0
    with suppress(OverlapError):
        assert covers(fusion.estimate(list(samples), rng=rng), neck[0])


def test_the_necks_misses_add_up_in_the_error_bar(rng, monkeypatch):
    fused = fusion.fuse([funnel(2000, 6, rng) for _ in range(2)], rng=rng)
    points, uncertainty = fused._points, fused._model_error
    t = points.x[:, :1] - points.mean(points.x[:, :1])
    weighted, whole = points.weights[:, None] * t, uncertainty._from_fits(t)
    biases = [
        _from_funnel(f.fit.warp.funnel, points.x, weighted, 1)[1] for f in uncertainty.factors
    ]
    monkeypatch.setattr(_uncertainty, "_from_funnel", lambda *a: (_from_funnel(*a)[0], np.zeros(1)))
    assert sum(biases) < 0
    assert whole - uncertainty._from_fits(t) == pytest.approx(sum(biases) ** 2, rel=1e-6)


def test_the_fit_finds_a_turned_funnel(rng):
    size, p = 5000, 5
    rotation = stats.ortho_group.rvs(p, random_state=rng)
    fitted = fit_funnel(funnel(size, p, rng) @ rotation, size).funnel
    slopes = fitted.rates[:, None] * fitted.frame[0] @ rotation.T
    # One column alone would give the slopes of its log width this closely, by maximum likelihood.
    errors = np.sqrt(np.diag(np.linalg.inv(np.cov(funnel(size, p, rng).T))) / (2 * size))
    assert agrees(slopes, RATE * np.eye(p)[0], errors)
    assert not agrees(slopes, 0, errors)


def test_the_jacobian_is_that_of_the_map(rng):
    x = hierarchy(500, rng)
    fitted, step = fit_funnel(x, len(x)).funnel, 1e-6
    assert not fitted.is_even
    slopes = [(fitted(x + move) - fitted(x - move)) / (2 * step) for move in step * np.eye(4)]
    expected = np.linalg.slogdet(np.stack(slopes, axis=1))[1]
    assert np.allclose(fitted.log_jacobian(x), expected, atol=1e-5)


def test_fusion_follows_a_funnel_that_widens_in_only_some_columns(rng):
    """In K factors, integrating out the two effects leaves t ~ N(-2 rate (K - 1) / K, 1 / K)."""
    rotation = stats.ortho_group.rvs(4, random_state=rng)
    samples = [hierarchy(5000, rng) @ rotation for _ in range(5)]
    fused = fusion.fuse(samples, rng=rng)
    mean, square = -2 * EFFECT_RATE * 4 / 5, fused.estimate(lambda x: (x @ rotation[1]) ** 2)
    assert covers(square, 1 / 5)
    assert not covers(square, np.exp(2 * EFFECT_RATE * mean) / 5)  # were it to narrow too
    assert covers(fused.estimate(lambda x: x @ rotation[0]), mean)


def test_product_knows_when_its_cells_are_wider_than_the_neck(rng):
    """They then put the mean of t about a standard deviation too high, and all agree on it."""
    for _ in range(3):
        samples = [hierarchy(5000, rng) for _ in range(5)]
        with suppress(OverlapError):
            mean = product.estimate(samples, lambda x: x[:, 0], rng=rng)
            assert covers(mean, -2 * EFFECT_RATE * 4 / 5)
    pair = product.estimate([x[:, [0, 2]] for x in samples[:2]], lambda x: x[:, 1], rng=rng)
    assert covers(pair, 0)
    assert not covers(pair, 1)


def test_a_funnel_along_an_edge(rng):
    """With t exponential, five factors in eight columns make it exponential with a greater rate."""
    t = rng.exponential(size=(5, 10_000, 1))
    samples = np.concatenate([t, np.exp(t / 4) * rng.normal(size=(5, 10_000, 7))], axis=2)
    mean = fusion.estimate(list(samples), lambda x: x[:, 0], rng=rng)
    assert covers(mean, 1 / (5 + 4 * 7 / 4))
    assert not covers(mean, 1 / 5)


def test_a_funnel_past_double_precision_is_refused_by_name(rng):
    """Its widths span 30 orders of magnitude, so rounding decides which fits can be made."""
    causes = []
    for _ in range(30):
        z = rng.normal(size=(1500, 8))
        try:
            fit_funnel(np.c_[z[:, 0], np.exp(10 * z[:, :1]) * z[:, 1:]], len(z))
        except PMCError as error:
            causes.append(error.cause)
    assert causes
    assert all("singular to double precision" in cause for cause in causes)


def test_only_a_funnel_is_taken_for_one(rng):
    assert "funnel" in fusion.summarize(funnel(3000, 8, rng), rng=rng).method
    for law in stats.norm(), stats.expon(), stats.cauchy():
        assert "funnel" not in fusion.summarize(law.rvs((3000, 4), rng), rng=rng).method


def test_integration_goes_on_until_it_has_reached_the_neck(rng):
    """Three of Neal's funnels meet at t = -6, where they are 400 times narrower than at t = 6."""
    t = 3 * rng.normal(size=(3, 2000, 1))
    samples = np.concatenate([t, np.exp(t / 2) * rng.normal(size=(3, 2000, 2))], axis=2)
    integrand = Integrand([fusion.summarize(x, rng=rng) for x in samples], [], None)
    # Importance sampling from a funnel that is known to cover the product gives the fits' own mean.
    t, z = rng.normal(-6, 2.5, (100_000, 1)), rng.normal(size=(100_000, 2))
    log_proposal = stats.norm.logpdf(t[:, 0], -6, 2.5) - (z**2).sum(axis=1) / 2 - t[:, 0]
    weights = special.softmax(integrand(np.hstack([t, np.exp(t / 2) * z])) - log_proposal)
    mean = weights @ t
    for _ in range(3):
        points = integrand.integrate(rng)
        value = points.mean(points.x[:, :1])
        error = np.sqrt(points.variance(points.x[:, :1] - value) + weights**2 @ (t - mean) ** 2)
        assert points.settled
        assert agrees(value, mean, error)
        assert not agrees(value, mean + 0.4, error)
