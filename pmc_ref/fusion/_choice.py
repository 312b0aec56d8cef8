"""Choosing the density that stands for one factor."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture, fit_mixture, gaussian
from pmc_ref._stats.peak_search import find_peak
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._candidates import (
    Candidate,
    best_candidate,
    fit_edges,
    gaussian_score,
    has_heavy_tails,
)
from pmc_ref.fusion._constants import (
    CROSS_KURTOSIS_SHARE,
    EVIDENCE,
    FUNNEL_GAIN,
    MILD_DIVERGENCE,
    REMAINDER_PRICE,
)
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._funnel import fit_funnel
from pmc_ref.fusion._plane import fit_plane
from pmc_ref.fusion._residuals import Residuals
from pmc_ref.fusion._splines import Detail
from pmc_ref.fusion._tilt import fit_tilt, is_quartic
from pmc_ref.fusion._warp import Warp

#: Searches for directions and for mixtures use at most about this many numbers.
SEARCH_SIZE = 100_000


class Scored(NamedTuple):
    """A fit, its mean log likelihood less Akaike's price, and the log of its model's integral."""

    fit: Fit
    score: float
    log_total: float


class WarpStart(NamedTuple):
    """A warp for a mixture to follow, its price in mean log likelihood, and its splines' errors."""

    warp: Warp
    price: float = 0.0
    details: tuple[Detail, ...] = ()


class WarpedMixture(NamedTuple):
    """A mixture after a warp, and its mean log likelihood less Akaike's price."""

    start: WarpStart
    mixture: Mixture
    score: float


def fit_density(
    blocks: Blocks, bounds: Array, rng: np.random.Generator, *, wary: bool = True
) -> Scored:
    """Fit a density to the draws in `blocks`, by the steps that `summarize` lists.

    Past two columns, a mixture follows smooth shapes worse than its likelihood suggests. A `wary`
    fit then takes one only if it must.
    """
    edges, x = fit_edges(blocks.z, bounds, blocks.effective)
    blocks, few, p = replace(blocks, z=x), x[_few(x)], x.shape[1]
    searched = min(blocks.effective, len(few))

    # 1. Warp the factor to look Gaussian, and fit a polynomial to what is left.
    smooth, starts = _fit_smooth(edges, few, blocks, rng), [WarpStart(edges)]

    # 2. Start again from a funnel, if that predicts the draws far better even with no polynomial.
    if p > 1 and (found := fit_funnel(few, searched)):
        evened = replace(Warp.identity(p), funnel=found.funnel)
        starts.append(WarpStart(evened, found.price))
        best = best_candidate(evened, few, blocks)
        if (score := best.score - found.price) > smooth.score + FUNNEL_GAIN:
            smooth, starts = _fit_polynomial(best._replace(score=score), blocks, rng), starts[1:]

    # 3. Look for what only a mixture could follow. If a peak is left out all the same, the error
    # bar must allow for it.
    fit, needed = smooth.fit, smooth.score + (p > 1) * EVIDENCE / searched
    peak, divergence = _missed_peak(fit, smooth.log_total, x, searched)
    is_unfinished = p > 1 and (fit.model.tilted or fit.remainder > 0)
    is_unfinished |= len(fit.warp.splines) == p <= 2
    if peak is not None:
        smooth = smooth._replace(fit=replace(fit, remainder=max(fit.remainder, divergence)))
        if fit.details:  # the draws outside the peak may still need a warp
            starts += _starts_from(starts[0], blocks.only(rng.random(len(x)) > peak))
        needed, peak = smooth.score, peak[_few(x)]
    elif not is_unfinished:
        return smooth

    # 4. Use a mixture if it predicts the draws better.
    mixtures = (_search_mixture(start, few, searched, needed, peak) for start in starts)
    rough = max(mixtures, key=lambda mixture: mixture.score)
    if rough.score <= needed:
        return smooth
    if wary and p > 2 and peak is None and not _beats_their_average(rough, smooth, few):
        return smooth
    (warp, _, details), mixture, score = rough
    warped = replace(blocks, z=warp(x)[0])
    model, richer = fit_tilt(mixture, warped)
    fit = Fit.of(warp, model, richer, x, warped.z)
    log_total = float(mixture.weights @ model.coefficients[: len(mixture.weights)])
    return Scored(replace(fit, details=details), score, log_total)


def _few(x: Array) -> slice:
    """Return the rows of the draws ``(n, p)`` that searches use."""
    return slice(None, None, -(-len(x) // max(SEARCH_SIZE // x.shape[1], 10_000)))


def _starts_from(start: WarpStart, blocks: Blocks) -> list[WarpStart]:
    """Return the best warp of the draws in `blocks` that goes on from a `start`, if one pays."""
    best = best_candidate(start.warp, blocks.z[_few(blocks.z)], blocks)
    price = start.price + gaussian_score(best.warp, blocks) - best.score
    return [WarpStart(best.warp, price, best.details())] if best.splines else []


def _fit_smooth(edges: Warp, few: Array, blocks: Blocks, rng: np.random.Generator) -> Scored:
    """Return the best warp with its polynomial, or a polynomial alone if that does as well."""
    best = best_candidate(edges, few, blocks)
    warped = _fit_polynomial(best, blocks, rng)
    if not (warped.fit.model.is_dependent and warped.fit.warp.active):
        return warped
    identity = replace(Warp.identity(few.shape[1]), support=edges.support)
    gaussian_only = Candidate(identity, {}, gaussian_score(identity, blocks))
    plain = _fit_polynomial(gaussian_only, blocks, rng)
    # It follows a mild shape further out than a warp does, so it need match only half the gain.
    gains = [spline.gain for spline in best.splines.values() if spline.dim == 1]
    gain = max(gains, default=best.score - gaussian_only.score)
    if gain < MILD_DIVERGENCE and plain.score > warped.score - gain / 2:
        return plain._replace(score=max(plain.score, warped.score))
    # Under heavy tails a few far draws set a polynomial, and flatter its likelihood.
    is_better = plain.score > warped.score and not has_heavy_tails(edges(few)[0], blocks.effective)
    return plain if is_better else warped


def _fit_polynomial(candidate: Candidate, blocks: Blocks, rng: np.random.Generator) -> Scored:
    """Tilt a Gaussian after a warp."""
    warp, _, score = candidate
    warped = replace(blocks, z=warp(blocks.z)[0])
    base, remainder, log_total = gaussian(warped.z), 0.0, 0.0
    model, richer = fit_tilt(base, warped, radial=bool(warp.spheres or warp.funnel))
    if model.tilted:
        # Normalise the tilt by importance sampling from the Gaussian. The tilt's mean there is its
        # constant term, which corrects most of the sampling error.
        tilts = model.tilt(base.sample(4000, rng=rng))
        log_total = special.logsumexp(tilts.clip(max=model.cap), b=1 / len(tilts))
        log_total += model.coefficients[0] - tilts.mean()
        gain = model.tilt(warped.z).mean() - log_total
        score += max(gain - (model.degrees > 2).sum() / blocks.effective, 0)
        # A polynomial that has much to correct leaves as much uncorrected, unless the next degrees
        # were tested. Then it leaves no more than that test could miss.
        corrected = max(model.divergence, score - candidate.score)
        remainder = corrected**2 / (corrected + MILD_DIVERGENCE)
        unnoticed = EVIDENCE / blocks.effective
        if remainder > unnoticed and not warp.active and is_quartic(base, warped):
            remainder = unnoticed
    if len(warp.splines) > 1:
        shown = _cross_kurtosis(warped.z[:, list(warp.splines)], blocks.effective)
        remainder = max(remainder, shown / CROSS_KURTOSIS_SHARE)
    score -= REMAINDER_PRICE * remainder
    fit = Fit.of(warp, model, richer, blocks.z, warped.z)
    return Scored(replace(fit, details=candidate.details(), remainder=remainder), score, log_total)


def _search_mixture(
    start: WarpStart, x: Array, effective: float, needed: float, peak: Array | None
) -> WarpedMixture:
    """Fit a mixture after a warp, or give up if it will not score as `needed`."""
    z, log_jacobian = start.warp(x)
    offset = float(log_jacobian.mean()) - start.price
    fits = [fit_mixture(z, effective, needed - offset, peak)]
    if z.shape[1] > 2:
        fits.append(fit_plane(z, effective, needed - offset))
    mixture, score = max(fits, key=lambda fit: fit[1])
    return WarpedMixture(start, mixture, score + offset if len(mixture.weights) > 1 else -np.inf)


def _beats_their_average(rough: WarpedMixture, smooth: Scored, x: Array) -> bool:
    """Tell whether a mixture predicts the draws better than its average with the smooth fit.

    A right model does. Of two wrong ones, each makes up for some of the other's errors.
    """
    z, log_jacobian = rough.start.warp(x)
    log_ratios = smooth.fit.log_density(x, 0.0) - rough.mixture.log_density(z) - log_jacobian
    log_ratios += smooth.score - rough.score - log_ratios.mean()  # each pays for its parameters
    return bool(np.logaddexp(log_ratios, 0).mean() < np.log(2))


def _missed_peak(
    fit: Fit, log_total: float, x: Array, effective: float
) -> tuple[Array | None, float]:
    """Return each draw's share in a peak that the fit misses, and the divergence that it adds.

    The draws `x` are searched after the warp, where the columns that a peak leaves alone are
    Gaussian. Those that are searched are worth `effective` independent ones.
    """
    residuals, few = Residuals.of(fit, log_total), x[_few(x)]
    if not (peak := find_peak(*residuals(few), len(few) / effective, list(fit.warp.splines))):
        return None, 0.0
    z, log_density = residuals(x)
    return peak.shares(z, log_density), peak.divergence(z, log_density)


def _cross_kurtosis(z: Array, effective: float) -> float:
    """Return the divergence that pairs of the normal scores `z` clearly hold in their fourth
    moments."""
    z = z.clip(-4, 4)
    squares, cubes = (z**2 - 1) / np.sqrt(2), z * (z**2 - 3) / np.sqrt(6)
    even, odd = squares.T @ squares / len(z), cubes.T @ z / len(z)
    divergences = np.triu(even**2 + odd**2 + odd.T**2, 1) / 2
    return float(np.maximum(divergences - EVIDENCE / effective, 0).sum())
