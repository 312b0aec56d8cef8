"""Choosing the density that stands for one factor."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse
from pmc_ref._stats.mixtures import Mixture, fit_mixture, from_shares, gaussian
from pmc_ref._stats.peaks import find_peak
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._candidates import (
    Candidate,
    along_directions,
    along_funnel,
    along_radius,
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
from pmc_ref.fusion._directions import find_directions
from pmc_ref.fusion._plane import fit_plane
from pmc_ref.fusion._splines import Detail
from pmc_ref.fusion._tilt import Tilted, fit_tilt, is_quartic
from pmc_ref.fusion._warp import Warp

#: Searches for directions and for mixtures use at most about this many numbers.
SEARCH_SIZE = 100_000


@dataclass(frozen=True, eq=False)
class Fit:
    """A factor's density: the `model` at the `warp` of x, times the warp's Jacobian.

    Attributes
    ----------
    richer : Tilted
        The model with more terms. Its distance from the model shows the model's error.
    details : tuple of Detail
        The same for each direction that the warp reshapes.
    remainder : float
        The Kullback-Leibler divergence that the terms past the richest are expected to hold.
    floor : float
        The model's log density at the least likely draws.
    outline : Mixture
        A rough fit in the original coordinates, which shows where the modes are.
    """

    warp: Warp
    model: Tilted
    richer: Tilted
    details: tuple[Detail, ...]
    remainder: float
    floor: float
    outline: Mixture

    @classmethod
    def plain(cls, model: Tilted, richer: Tilted, x: Array) -> Fit:
        """Return the fit that needs no warp, of a factor with one mode and the draws `x`."""
        return cls(Warp.identity(x.shape[1]), model, richer, (), 0.0, _floor(model, x), gaussian(x))

    @property
    def has_flexible(self) -> bool:
        """Whether there is a flexible fit besides the chosen one."""
        return bool(self.details) or self.model.is_mixture

    def log_density(self, x: Array, share: float) -> Array:
        """Return the log density, moved by this `share` of the way to the flexible fit."""
        z, log_jacobian = self.warp(x)
        total = self.model.log_density(z) + log_jacobian
        if self.model.is_mixture:
            total += share * (self.richer.log_density(z) + log_jacobian - total)
        u = self.warp.spline_axes(x)
        for detail in self.details:  # past the knots there are no draws to be flexible about
            total += share * np.interp(u[detail.axis], detail.knots, detail.change, 0, 0)
        return np.asarray(total)

    def unseen(self, x: Array) -> NDArray[np.bool_]:
        """Tell which points lie where the factor has no draws."""
        return self.warp.unseen(x) | (self.model.log_density(self.warp(x)[0]) < self.floor)

    def merged(self, merge: Array) -> Fit:
        """Return the fit with its blocks of noise merged by a matrix."""
        model, richer = (replace(t, noise=merge @ t.noise) for t in (self.model, self.richer))
        details = tuple(
            replace(d, noise=merge @ d.noise, change_noise=merge @ d.change_noise)
            for d in self.details
        )
        return replace(self, model=model, richer=richer, details=details)


class Scored(NamedTuple):
    """A fit, its mean log likelihood less Akaike's price, and the log of its model's integral."""

    fit: Fit
    score: float
    log_total: float


def fit_density(
    blocks: Blocks, bounds: Array, rng: np.random.Generator, *, smooth: bool = True
) -> Scored:
    """Fit a density to the draws in `blocks`, by the steps that `summarize` lists.

    With `smooth`, a polynomial is preferred to a mixture that predicts the draws a little better.
    """
    edges, x = fit_edges(blocks.z, bounds, blocks.effective)
    blocks, (n, p) = replace(blocks, z=x), x.shape
    few = x[:: -(-n // max(SEARCH_SIZE // p, 10_000))]
    searched = min(blocks.effective, len(few))
    heavy = p > 1 and has_heavy_tails(edges(few)[0], searched)

    # 1. Give the columns, the least Gaussian directions or the radius densities of their own.
    frames = [np.eye(p), find_directions(few)] if p > 1 else [np.eye(1)]
    candidates = [along_directions(edges, frame, blocks) for frame in frames]
    if p > 1 and (radial := along_radius(edges, few, blocks, heavy)):
        candidates.append(radial)
    best = max(candidates, key=lambda candidate: candidate.score)

    # 2. Fit what is left with a Gaussian times the exponential of a polynomial.
    fit, score, log_total = _fit_polynomial(best, blocks, rng)
    if fit.model.is_dependent and fit.warp.active:
        # The polynomial is needed anyway, and may do the warp's work too.
        unwarped = replace(Warp.identity(p), support=edges.support)
        plain = Candidate(unwarped, {}, gaussian_score(unwarped, blocks))
        gains = [spline.gain for spline in best.splines.values() if spline.dim == 1]
        gain, other = max(gains or [best.score - plain.score]), _fit_polynomial(plain, blocks, rng)
        # It follows a mild shape further out than a warp does, so it need match only half the gain.
        is_enough = gain < MILD_DIVERGENCE and other.score > score - gain / 2
        # Under heavy tails a few far draws set a polynomial, and flatter its likelihood.
        if is_enough or (other.score > score and not heavy):
            fit, score, log_total = other.fit, max(score, other.score), other.log_total

    # 3. Use a funnel if that alone predicts the draws far better. It then gets a polynomial too.
    funnel = along_funnel(few, searched, blocks) if p > 1 else None
    if funnel and funnel.score > score + FUNNEL_GAIN:
        fit, score, log_total = _fit_polynomial(funnel, blocks, rng)
        edges = replace(funnel.warp, splines={})  # a mixture, too, would start from the funnel

    # 4. Use a mixture if it predicts the draws better. Past two columns it follows smooth shapes
    # worse than its likelihood suggests, so it must win clearly, and against a poor polynomial.
    margin = (p > 1) * EVIDENCE / searched
    if smooth and p > 2:
        worth_trying, handicap = fit.remainder > MILD_DIVERGENCE / 10, MILD_DIVERGENCE
    else:
        is_all_splines = p <= 2 and len(fit.warp.splines) == p
        worth_trying, handicap = is_all_splines or fit.model.is_dependent, 0.0
    # Only a mixture can follow a peak. If it loses all the same, the error bar must allow for that.
    peak, divergence = _missed_peak(fit, log_total, few, searched)
    if peak is not None:
        fit = replace(fit, remainder=max(fit.remainder, divergence))
        worth_trying, margin, handicap = True, 0.0, 0.0
    if worth_trying:
        z, log_jacobian = edges(few)
        needed = score + margin - log_jacobian.mean()
        if found := _best_mixture(z, searched, needed, handicap, peak):
            mixture, likelihood = found
            warped = replace(blocks, z=edges(x)[0])
            model, richer = fit_tilt(mixture, warped)
            outline = _outline(few, mixture.evaluate(z)[1])
            fit = Fit(edges, model, richer, (), 0.0, _floor(model, warped.z), outline)
            mean_tilt = mixture.weights @ model.coefficients[: len(mixture.weights)]
            return Scored(fit, likelihood + log_jacobian.mean(), float(mean_tilt))
    return Scored(fit, score, log_total)


def _best_mixture(
    z: Array, effective: float, needed: float, handicap: float, peak: Array | None
) -> tuple[Mixture, float] | None:
    """Return the best mixture whose score passes `needed`, and that score.

    One that varies in all columns must pass it by the `handicap`. One in a plane need not, but it
    must beat that one too, or the factor is not Gaussian off the plane.
    """
    mixture, score = fit_mixture(z, effective, needed + handicap, peak)
    if z.shape[1] > 2:
        flat, flat_score = fit_plane(z, effective, needed)
        if len(flat.weights) > 1 and flat_score > max(score, needed):
            return flat, flat_score
    return (mixture, score) if len(mixture.weights) > 1 and score > needed + handicap else None


def _fit_polynomial(candidate: Candidate, blocks: Blocks, rng: np.random.Generator) -> Scored:
    """Tilt a Gaussian after a warp."""
    warp, splines, score = candidate
    warped = replace(blocks, z=warp(blocks.z)[0])
    base, remainder, log_total = gaussian(warped.z), 0.0, 0.0
    model, richer = fit_tilt(base, warped, radial=bool(warp.student or warp.funnel))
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
    details = tuple(
        spline.detail(j, partial(warp.beta, j) if warp.shapes[j : j + 1].any() else None)
        for j, spline in splines.items()
    )
    few = blocks.z[:: 1 + len(blocks.z) // 20_000]
    outline = _outline(few, _modes(warp, few))
    fit = Fit(warp, model, richer, details, remainder, _floor(model, warped.z), outline)
    return Scored(fit, score, log_total)


def _missed_peak(
    fit: Fit, log_total: float, x: Array, effective: float
) -> tuple[Array | None, float]:
    """Return each draw's share in a peak that the fit misses, and the divergence that it adds.

    The draws `x` are worth `effective` independent ones.
    """
    if x.shape[1] == 1:  # on a line, the spline has followed any peak
        return None, 0.0
    frame = gaussian(x)
    z = frame.standardized(x)[0].T
    log_density = fit.log_density(x, 0.0) - log_total + frame.log_volumes[0]
    if not (peak := find_peak(z, log_density, len(z) / effective)):
        return None, 0.0
    return peak.shares(z, log_density), peak.divergence(z, log_density)


def _cross_kurtosis(z: Array, effective: float) -> float:
    """Return the divergence that pairs of the normal scores `z` clearly hold in their fourth
    moments."""
    z = z.clip(-4, 4)
    squares, cubes = (z**2 - 1) / np.sqrt(2), z * (z**2 - 3) / np.sqrt(6)
    even, odd = squares.T @ squares / len(z), cubes.T @ z / len(z)
    divergences = np.triu(even**2 + odd**2 + odd.T**2, 1) / 2
    return float(np.maximum(divergences - EVIDENCE / effective, 0).sum())


def _floor(model: Tilted, z: Array) -> float:
    """Return nearly the least log density of a draw: one outlier must not set it."""
    return float(np.quantile(model.log_density(z[:: 1 + len(z) // 50_000]), 2e-4))


def _modes(warp: Warp, x: Array, most: int = 16) -> Array:
    """Group the points `x` by the valleys of the splines that lie between them, ``(m, n)``."""
    u, cells = warp.along(x), np.zeros(len(x))
    for j, spline in warp.splines.items():
        cells = cells * 8 + spline.valleys().searchsorted(u[j])
    if warp.active:  # the far tails are a group too, so that they do not widen the others
        cells[np.abs(warp(x)[0]).max(axis=1) > 3] = -1
    labels, counts = np.unique(cells, return_counts=True)
    return np.asarray(cells == labels[np.argsort(-counts)[:most], None], float)


def _outline(x: Array, shares: Array) -> Mixture:
    """Return a mixture with one component for each group of points. A small one is widened."""
    groups, sizes = from_shares(x, shares), shares.sum(axis=1)[:, None, None]
    p, heaviest = x.shape[1], groups.covs[groups.weights.argmax()] + np.diag(1e-12 * x.var(axis=0))
    # A group that has too few points to show its own size gets that of the heaviest.
    own = np.einsum("mij,ij->m", groups.covs, inverse(heaviest)).clip(1e-9, p)[:, None, None] / p
    typical = np.where(sizes > p + 1, own, 1) * heaviest
    return replace(groups, covs=groups.covs + typical * p / (sizes + p))
