"""Choosing the density that stands for one factor."""

from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture, fit_mixture, from_shares, gaussian
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._bounds import likely_supports, off_edges
from pmc_ref.fusion._constants import (
    CROSS_KURTOSIS_SHARE,
    EVIDENCE,
    MILD_DIVERGENCE,
    REMAINDER_PRICE,
    SEARCH_PRICE,
)
from pmc_ref.fusion._directions import find_directions
from pmc_ref.fusion._splines import Detail, SplineFit
from pmc_ref.fusion._tilt import Tilted, fit_tilt, is_quartic
from pmc_ref.fusion._warp import Warp, fit_beta, fit_student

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
        u = self.warp.along(x)
        for detail in self.details:
            total += share * np.interp(u[detail.axis], detail.knots, detail.change)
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


def fit_density(blocks: Blocks, bounds: Array, rng: np.random.Generator) -> Fit:
    """Fit a density to the draws in `blocks`, by the steps that `summarize` lists."""
    edges, x = _fit_edges(blocks.z, bounds, blocks.effective)
    blocks, (n, p) = replace(blocks, z=x), x.shape
    few = x[:: -(-n // max(SEARCH_SIZE // p, 10_000))]
    searched = min(blocks.effective, len(few))

    # 1. Give the columns, or else the least Gaussian directions, densities of their own.
    frames = [np.eye(p), find_directions(few)] if p > 1 else [np.eye(1)]
    candidates = [_fit_directions(edges, frame, blocks) for frame in frames]

    # 2. Heavy tails that all directions share are better fitted along the radius.
    if student := _shared_tails(edges, few, searched):
        warp = replace(edges, student=student)
        candidates.append(
            _Candidate(warp, {}, _gaussian_score(warp, blocks) - 1 / blocks.effective)
        )
    best = max(candidates, key=lambda candidate: candidate.score)

    # 3. Fit what is left with a Gaussian times the exponential of a polynomial.
    fit, score = _fit_polynomial(best, blocks, rng)
    if fit.model.is_dependent and fit.warp.active:
        # The polynomial is needed anyway, and may do the warp's work too.
        unwarped = replace(Warp.identity(p), support=edges.support)
        plain = _Candidate(unwarped, {}, _gaussian_score(unwarped, blocks))
        gain = max([spline.gain for spline in best.splines.values()] or [best.score - plain.score])
        other, other_score = _fit_polynomial(plain, blocks, rng)
        # It follows a mild shape further out than a warp does, so it need match only half the gain.
        is_enough = gain < MILD_DIVERGENCE and other_score > score - gain / 2
        # Under heavy tails a few far draws set a polynomial, and flatter its likelihood.
        if is_enough or (other_score > score and not student):
            fit, score = other, max(score, other_score)

    # 4. Use a mixture if it predicts the draws better. Past two columns it follows smooth shapes
    # worse than its likelihood suggests, so it must win clearly, and against a poor polynomial.
    if p <= 2:
        worth_trying = bool(fit.warp.splines) if p == 1 else fit.model.is_dependent
        margin = (p - 1) * EVIDENCE / searched
    else:
        worth_trying = fit.remainder > MILD_DIVERGENCE / 10
        margin = EVIDENCE / searched + MILD_DIVERGENCE
    if worth_trying:
        z, log_jacobian = edges(few)
        needed = score + margin - log_jacobian.mean()
        mixture, likelihood = fit_mixture(z, searched, needed)
        if len(mixture.weights) > 1 and likelihood > needed:
            warped = replace(blocks, z=edges(x)[0])
            model, richer = fit_tilt(mixture, warped)
            outline = _outline(few, mixture.evaluate(z)[1])
            return Fit(edges, model, richer, (), 0.0, _floor(model, warped.z), outline)
    return fit


class _Candidate(NamedTuple):
    """A warp, the spline fits of its directions that are not Gaussian, and its `score`: the mean
    log likelihood of a Gaussian after it, less Akaike's price."""

    warp: Warp
    splines: dict[int, SplineFit]
    score: float


def _fit_edges(x: Array, bounds: Array, effective: float) -> tuple[Warp, Array]:
    """Give a Beta law to each column that feels a bound. Also return `x`, moved off the bounds."""
    warp, x = Warp.identity(len(bounds)), x.copy()
    for j, (low, high) in enumerate(bounds):
        least = EVIDENCE / effective
        for support in likely_supports(x[:, j], low, high):
            column = off_edges(x[:, j], *support)
            gain, shape = fit_beta(column, *support)
            if gain > least:
                least, x[:, j], warp.support[j], warp.shapes[j] = gain, column, support, shape
    return warp, x


def _fit_directions(edges: Warp, directions: Array, blocks: Blocks) -> _Candidate:
    """Choose a Gaussian, a Beta law or a spline for each direction, by Akaike's criterion."""
    p, warp = len(directions), replace(edges, directions=directions)
    support = Warp.identity(p).support if warp.turned else edges.support
    shapes, u = edges.shapes * (not warp.turned), warp.along(blocks.z)
    fits = {j: SplineFit(u[j], blocks, *support[j]) for j in range(p)}
    splines, paid = {}, 0.0
    for rank, j in enumerate(sorted(fits, key=lambda j: -fits[j].gain)):
        # Each direction was searched for among those that the less Gaussian ones left.
        price = EVIDENCE + SEARCH_PRICE * (p - 1 - rank) * warp.turned
        parametric = fit_beta(u[j], *support[j])[0] if shapes[j].any() else 0
        if (fits[j].gain - parametric) * blocks.effective > price:
            splines[j], shapes[j] = fits[j].spline, 0
            paid += fits[j].free - 3 + SEARCH_PRICE * (p - 1) * warp.turned
        elif not shapes[j].any():
            del fits[j]
    warp = replace(warp, splines=dict(sorted(splines.items())), shapes=shapes) if fits else edges
    return _Candidate(warp, fits, _gaussian_score(warp, blocks) - paid / blocks.effective)


def _shared_tails(edges: Warp, x: Array, effective: float) -> Mixture | None:
    """Fit a multivariate Student t, if the draws have heavier tails than a Gaussian."""
    p, z = x.shape[1], edges(x)[0]
    # Mardia's kurtosis has the variance 8 p (p + 2) / n, and gains about half its squared z-score.
    kurtosis = np.mean(gaussian(z).distances(z) ** 2) - p * (p + 2)
    is_heavy = kurtosis > np.sqrt(16 * p * (p + 2) * EVIDENCE / effective)
    return fit_student(z) if p > 1 and is_heavy else None


def _fit_polynomial(
    candidate: _Candidate, blocks: Blocks, rng: np.random.Generator
) -> tuple[Fit, float]:
    """Tilt a Gaussian after a warp. Return the whole fit, and its score."""
    warp, splines, score = candidate
    warped = replace(blocks, z=warp(blocks.z)[0])
    base, remainder = gaussian(warped.z), 0.0
    model, richer = fit_tilt(base, warped, radial=bool(warp.student))
    if model.tilted:
        # Normalise the tilt by importance sampling from the Gaussian. The tilt's mean there is its
        # constant term, which corrects most of the sampling error.
        tilts = model.tilt(base.sample(4000, rng=rng))
        log_total = special.logsumexp(tilts.clip(max=model.cap), b=1 / len(tilts))
        gain = model.tilt(warped.z).mean() - log_total + tilts.mean() - model.coefficients[0]
        score += max(gain - (model.degrees > 2).sum() / blocks.effective, 0)
        # A polynomial that has much to correct leaves as much uncorrected, unless the next degrees
        # were tested. Then it leaves no more than that test could miss.
        remainder = model.divergence**2 / (model.divergence + MILD_DIVERGENCE)
        unnoticed = EVIDENCE / blocks.effective
        if remainder > unnoticed and not warp.active and is_quartic(base, warped):
            remainder = unnoticed
    if len(warp.splines) > 1:
        shown = _cross_kurtosis(warped.z[:, list(warp.splines)], blocks.effective)
        remainder = max(remainder, shown / CROSS_KURTOSIS_SHARE)
    score -= REMAINDER_PRICE * remainder
    details = tuple(
        spline.detail(j, None if j in warp.splines else partial(warp.beta, j))
        for j, spline in splines.items()
    )
    few = blocks.z[:: 1 + len(blocks.z) // 20_000]
    outline = _outline(few, _modes(warp, few))
    return Fit(warp, model, richer, details, remainder, _floor(model, warped.z), outline), score


def _cross_kurtosis(z: Array, effective: float) -> float:
    """Return the divergence that pairs of the normal scores `z` clearly hold in their fourth
    moments."""
    z = z.clip(-4, 4)
    squares, cubes = (z**2 - 1) / np.sqrt(2), z * (z**2 - 3) / np.sqrt(6)
    even, odd = squares.T @ squares / len(z), cubes.T @ z / len(z)
    divergences = np.triu(even**2 + odd**2 + odd.T**2, 1) / 2
    return float(np.maximum(divergences - EVIDENCE / effective, 0).sum())


def _gaussian_score(warp: Warp, blocks: Blocks) -> float:
    """Return the mean log likelihood of the best Gaussian after a warp, less Akaike's price."""
    z, log_jacobian = warp(blocks.z)
    p = z.shape[1]
    likelihood = gaussian(z).log_peaks[0] - p / 2 + log_jacobian.mean()
    return float(likelihood - comb(p + 2, 2) / blocks.effective)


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
    typical = groups.covs[groups.weights.argmax()] + np.diag(1e-12 * x.var(axis=0))
    return replace(groups, covs=groups.covs + typical * x.shape[1] / (sizes + x.shape[1]))
