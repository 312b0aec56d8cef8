"""Student t distributions, mixed or warped, and fitted to warm-up states to serve as proposals."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import pick

#: The normal scores at which a `NormalScores` bends.
SCORES = np.linspace(-2.5, 2.5, 11)


@dataclass(frozen=True, repr=False, eq=False)
class StudentMixture:
    """Components with `weights` ``(K,)``, `means` ``(K, p)`` and triangular `roots` of shape."""

    weights: Array
    means: Array
    roots: Array
    df: float

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((size, self.means.shape[1]))
        z *= np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        if len(self.weights) == 1:
            return np.asarray(self.means + z @ self.roots[0].T)
        each = self.means[:, np.newaxis] + z @ self.roots.transpose(0, 2, 1)
        return np.asarray(each[pick(self.weights, size, rng), np.arange(size)])

    def log_density(self, x: Array) -> Array:
        return _log_sum(self.log_terms(self.distances(x)))

    def distances(self, x: Array) -> Array:
        """Return squared Mahalanobis distances from each component, ``(K, n)``."""
        z = self._whiteners @ (np.ascontiguousarray(x.T) - self.means[..., np.newaxis])
        return np.asarray(np.einsum("kpn,kpn->kn", z, z))

    def log_terms(self, distances: Array) -> Array:
        """Return the log of each component's weight times its density."""
        power = (self.df + self.means.shape[1]) / 2
        return np.asarray(self._log_peaks - power * np.log1p(distances / self.df))

    @cached_property
    def _whiteners(self) -> Array:
        return np.asarray(np.linalg.inv(self.roots))

    @cached_property
    def _log_peaks(self) -> Array:
        p, df = self.means.shape[1], self.df
        constant = math.lgamma((df + p) / 2) - math.lgamma(df / 2) - p / 2 * math.log(df * math.pi)
        log_volumes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(constant + np.log(self.weights) - log_volumes)[:, np.newaxis]

    def __repr__(self) -> str:
        return f"StudentMixture(components={len(self.weights)}, df={self.df:.3g})"


class NormalScores:
    """A broken line for each coordinate, which takes its `knots` ``(p, 11)`` to `SCORES`."""

    def __init__(self, knots: Array) -> None:
        self._bends = knots[:, 1:-1].T[..., np.newaxis]
        slopes = np.diff(knots) / np.diff(SCORES)
        lines = np.broadcast_arrays(knots[:, :-1], SCORES[:-1], slopes, -np.log(slopes))
        self._lines = np.reshape(lines, (4, -1))
        self._first_line = np.arange(0, slopes.size, slopes.shape[1])

    def to_scores(self, x: Array) -> tuple[Array, Array]:
        """Return the points' scores, and the log of the Jacobian."""
        segments = (np.ascontiguousarray(x.T) > self._bends).sum(axis=0)
        lines = self._lines.take(segments.T + self._first_line, axis=1)
        return lines[1] + (x - lines[0]) / lines[2], np.einsum("np->n", lines[3])

    def from_scores(self, z: Array) -> Array:
        lines = self._lines.take(SCORES[1:-1].searchsorted(z) + self._first_line, axis=1)
        return np.asarray(lines[0] + (z - lines[1]) * lines[2])


@dataclass(frozen=True, eq=False)
class Warped:
    """A t distribution in normal scores, which follows skewness and the edges of a support."""

    scores: StudentMixture
    warp: NormalScores = field(repr=False)

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        return self.warp.from_scores(self.scores.sample(size, rng=rng))

    def log_density(self, x: Array) -> Array:
        z, log_jacobian = self.warp.to_scores(x)
        return self.scores.log_density(z) + log_jacobian


def fit_warped(x: Array, effective: float, max_df: float) -> Warped | None:
    """Fit one t to the points' normal scores, unless ties leave the scores undefined."""
    knots = np.sort(x.T)[:, (special.ndtr(SCORES) * len(x)).astype(int)]
    if not (np.diff(knots) > 0).all():
        return None
    warp = NormalScores(knots)
    model = _fit_standard(warp.to_scores(x)[0], np.zeros(len(x), dtype=int), effective)
    return Warped(replace(model, df=min(model.df, max_df)), warp)


def fit(x: Array, root: Array, groups: Any, effective: float) -> StudentMixture:
    """Fit a mixture to points that are worth `effective` independent draws.

    `root` is a rough square root of one mode's covariance. `groups` is a first guess at each
    point's component, from 0.
    """
    model = _fit_standard(whiten(x - x[-1], root), groups, effective)
    # Light components are drawn more often than their share, so that they are seen. Several
    # components mean an awkward shape, whose tails may run far beyond the points.
    weights = 0.8 * model.weights / model.weights.sum() + 0.2 / len(model.weights)
    df = model.df if groups.max() == 0 else min(model.df, len(root))
    return StudentMixture(weights, x[-1] + model.means @ root.T, root @ model.roots, df)


def by_place(z: Array, count: int) -> Any:
    """Group points around `count` of them, each the furthest from the others: no mode is missed."""
    gaps = [((z - z[-1]) ** 2).sum(axis=1)]
    while len(gaps) < count:
        gaps.append(((z - z[np.min(gaps, axis=0).argmax()]) ** 2).sum(axis=1))
    return np.argmin(gaps, axis=0)


def whiten(vectors: Array, root: Array) -> Array:
    """Express `vectors` ``(..., p)`` in units of a lower-triangular `root`."""
    return np.asarray(vectors @ np.linalg.inv(root.T))


def _fit_standard(z: Array, groups: Any, effective: float) -> StudentMixture:
    """Fit points of about unit scale by expectation-maximisation (Peel and McLachlan, 2000)."""
    n, p = z.shape
    shares = 1.0 * (groups == np.arange(groups.max() + 1)[:, np.newaxis])
    pulls = shares
    for _ in range(2 if len(shares) == 1 else 6):
        alive = shares.sum(axis=1) > 0.5
        shares, pulls = shares[alive], pulls[alive] / pulls[alive].sum(axis=1, keepdims=True)
        weights, means = shares.sum(axis=1) / n, pulls @ z
        centred = np.ascontiguousarray(z.T) - means[..., np.newaxis]
        shapes = (centred * pulls[:, np.newaxis]) @ centred.transpose(0, 2, 1)
        roots = _shrunk_roots(shapes, weights[:, np.newaxis] * effective)
        distances = StudentMixture(weights, means, roots, np.inf).distances(z)
        df = _tail_weight(distances.min(axis=0), p)
        model = StudentMixture(weights, means, roots, df)
        terms = model.log_terms(distances)
        shares = np.exp(terms - terms.max(axis=0))
        shares /= shares.sum(axis=0)
        pulls = shares * (df + p) / (df + distances)  # far points pull less on a t
    return model


def _shrunk_roots(shapes: Array, effective: Array) -> Array:
    """Return Cholesky factors of `shapes`, less the share of their unevenness that is noise."""
    values, vectors = np.linalg.eigh(shapes)
    average = values.mean(axis=1, keepdims=True)
    # A shape that rests on few points is made rounder and wider.
    logs = np.log(np.maximum(values, 0) + np.where(average > 1e-20, average, 1) / (effective + 0.5))
    centre, spread = logs.mean(axis=1, keepdims=True), logs.var(axis=1, keepdims=True)
    noise = (shapes.shape[1] + 1) / effective
    keep = 1 - noise / np.maximum(spread, noise)
    values = np.exp(centre + (1 - keep) * spread / 2 + keep * (logs - centre))
    return np.linalg.cholesky(vectors * values[:, np.newaxis] @ vectors.transpose(0, 2, 1))


def _tail_weight(distances: Array, p: int) -> float:
    """Return degrees of freedom on the heavy side of what squared `distances` suggest."""
    middle, far = np.sort(distances)[[len(distances) // 2, len(distances) * 49 // 50]] + 1e-300
    # Under a t they are one chi-square over another, which adds about 2 / df to the variance of
    # their log. Take the gap up to the 98% point, 2.05 standard deviations, against a normal's.
    normal = 3 * math.log(1 + 2.05 * math.sqrt(2 / (9 * p)) / (1 - 2 / (9 * p)))
    added = ((math.log(far) - math.log(middle)) ** 2 - normal**2) / 2.05**2
    return min(1 + 1 / max(added, 1e-9), 2.0 * p + 2)


def _log_sum(terms: Array) -> Array:
    if len(terms) == 1:
        return np.asarray(terms[0])
    top = terms.max(axis=0)
    return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))
