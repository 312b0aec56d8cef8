"""Student t distributions, mixed or warped, and fitted to warm-up states to serve as proposals."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whitener
from pmc_ref._stats.mixtures import Mixture, from_shares

#: The normal scores at which a `NormalScores` bends.
_SCORES = np.linspace(-2.5, 2.5, 11)


class Affine:
    """The map that takes `origin` to zero, and the Cholesky factor `root` to the identity."""

    def __init__(self, origin: Array, root: Array) -> None:
        self._origin, self._root, self._whitener = origin, root, whitener(root)
        self._log_jacobian = np.asarray(-np.log(np.diag(root)).sum())

    def to_standard(self, x: Array) -> tuple[Array, Array]:
        """Return the points' images, and the log of the Jacobian."""
        return (x - self._origin) @ self._whitener.T, self._log_jacobian

    def from_standard(self, z: Array) -> Array:
        return np.asarray(self._origin + z @ self._root.T)


class NormalScores:
    """A broken line for each coordinate, which takes its `knots` ``(p, 11)`` to `_SCORES`.

    It follows skewness, and the edges of a support.
    """

    def __init__(self, knots: Array) -> None:
        self._bends = knots[:, 1:-1].T[..., np.newaxis]
        slopes = np.diff(knots) / np.diff(_SCORES)
        lines = np.broadcast_arrays(knots[:, :-1], _SCORES[:-1], slopes, -np.log(slopes))
        self._lines = np.reshape(lines, (4, -1))
        self._first_line = np.arange(0, slopes.size, slopes.shape[1])

    def to_standard(self, x: Array) -> tuple[Array, Array]:
        """Return the points' scores, and the log of the Jacobian."""
        segments = (np.ascontiguousarray(x.T) > self._bends).sum(axis=0)
        knot, score, slope, log_jacobian = self._lines.take(segments.T + self._first_line, axis=1)
        return score + (x - knot) / slope, np.einsum("np->n", log_jacobian)

    def from_standard(self, z: Array) -> Array:
        segments = _SCORES[1:-1].searchsorted(z)
        knot, score, slope, _ = self._lines.take(segments + self._first_line, axis=1)
        return np.asarray(knot + (z - score) * slope)


@dataclass(frozen=True, repr=False, eq=False)
class StudentFit:
    """A mixture of t distributions, in coordinates where the states have about unit scale."""

    mixture: Mixture
    warp: Affine | NormalScores

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        return self.warp.from_standard(self.mixture.sample(size, rng=rng))

    def log_density(self, x: Array) -> Array:
        z, log_jacobian = self.warp.to_standard(x)
        return self.mixture.log_density(z) + log_jacobian

    def __repr__(self) -> str:
        warped = ", warped" if isinstance(self.warp, NormalScores) else ""
        return f"StudentFit({self.mixture}{warped})"


def fit(x: Array, root: Array, groups: NDArray[np.intp], effective: float) -> StudentFit:
    """Fit a mixture to points that are worth `effective` independent draws.

    `root` is a rough square root of one mode's covariance. `groups` is a first guess at each
    point's component, from 0.
    """
    warp = Affine(x[-1], root)
    model = _fit_standard(warp.to_standard(x)[0], groups, effective)
    # Light components are drawn more often than their share, so that they are seen. Several
    # components mean an awkward shape, whose tails may run far beyond the points.
    weights = 0.8 * model.weights / model.weights.sum() + 0.2 / len(model.weights)
    df = model.df if groups.max() == 0 else min(model.df, len(root))
    return StudentFit(replace(model, weights=weights, df=df), warp)


def fit_bands(x: Array, root: Array, count: int, effective: float) -> StudentFit:
    """Fit a mixture that starts from `count` bands of points, which are in order of density."""
    return fit(x, root, np.arange(len(x)) * count // len(x), effective)


def fit_warped(x: Array, effective: float, max_df: float) -> StudentFit | None:
    """Fit one t to the points' normal scores, unless ties leave the scores undefined."""
    knots = np.sort(x.T)[:, (special.ndtr(_SCORES) * len(x)).astype(int)]
    if not (np.diff(knots) > 0).all():
        return None
    warp = NormalScores(knots)
    model = _fit_standard(warp.to_standard(x)[0], np.zeros(len(x), dtype=int), effective)
    return StudentFit(replace(model, df=min(model.df, max_df)), warp)


def by_place(z: Array, count: int) -> NDArray[np.intp]:
    """Group points around `count` of them, each the furthest from the others: no mode is missed."""
    gaps = [((z - z[-1]) ** 2).sum(axis=1)]
    while len(gaps) < count:
        gaps.append(((z - z[np.min(gaps, axis=0).argmax()]) ** 2).sum(axis=1))
    return np.asarray(np.argmin(gaps, axis=0))


def _fit_standard(z: Array, groups: NDArray[np.intp], effective: float) -> Mixture:
    """Fit points of about unit scale by a few steps of expectation-maximisation."""
    shares = 1.0 * (groups == np.arange(groups.max() + 1)[:, np.newaxis])
    model = _regularized(from_shares(z, shares), z, effective)
    for _ in range(1 if len(shares) == 1 else 5):
        model = _regularized(model.em_step(z)[0], z, effective)
    return model


def _regularized(model: Mixture, z: Array, effective: float) -> Mixture:
    """Drop empty components, take the noise out of the others' shapes, and choose the tails."""
    alive = model.weights > 0.5 / len(z)
    weights = model.weights[alive]
    shapes = _shrunk(model.covs[alive], weights[:, np.newaxis] * effective)
    model = Mixture(weights, model.means[alive], shapes)
    return replace(model, df=_tail_weight(model.distances(z).min(axis=0), z.shape[1]))


def _shrunk(shapes: Array, effective: Array) -> Array:
    """Return `shapes`, less the share of their unevenness that is noise."""
    values, vectors = np.linalg.eigh(shapes)
    average = values.mean(axis=1, keepdims=True)
    # A shape that rests on few points is made rounder and wider.
    logs = np.log(np.maximum(values, 0) + np.where(average > 1e-20, average, 1) / (effective + 0.5))
    centre, spread = logs.mean(axis=1, keepdims=True), logs.var(axis=1, keepdims=True)
    noise = (shapes.shape[1] + 1) / effective
    keep = 1 - noise / np.maximum(spread, noise)
    values = np.exp(centre + (1 - keep) * spread / 2 + keep * (logs - centre))
    return np.asarray(vectors * values[:, np.newaxis] @ vectors.transpose(0, 2, 1))


def _tail_weight(distances: Array, p: int) -> float:
    """Return degrees of freedom on the heavy side of what squared `distances` suggest."""
    middle, far = np.sort(distances)[[len(distances) // 2, len(distances) * 49 // 50]] + 1e-300
    # Under a t they are one chi-square over another, which adds about 2 / df to the variance of
    # their log. Take the gap up to the 98% point, 2.05 standard deviations, against a normal's.
    normal = 3 * math.log(1 + 2.05 * math.sqrt(2 / (9 * p)) / (1 - 2 / (9 * p)))
    added = ((math.log(far) - math.log(middle)) ** 2 - normal**2) / 2.05**2
    return min(1 + 1 / max(added, 1e-9), 2.0 * p + 2)
