"""A mixture of Student t distributions, fitted to warm-up states to serve as a proposal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmc_ref._checks import Array
from pmc_ref._proposals import pick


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
        each = self.means[:, np.newaxis] + z @ self.roots.transpose(0, 2, 1)
        if len(each) == 1:
            return np.asarray(each[0])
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
        return self._log_peaks - power * np.log1p(distances / self.df)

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


def choose(z: Array, log_q: Array, effective: float, *, eager: bool) -> StudentMixture:
    """Fit mixtures of growing size, and return the best.

    The points `z` are in units where one mode is roughly standard normal, and are worth
    `effective` independent draws. Unless `eager`, take the first fit that leaves no point far
    above it, since a chain would stick there.
    """
    p = z.shape[1]
    models, scores = [], []
    for count in (1, 2, 4, 8, 16):
        models.append(model := _fit(z, count, effective))
        excess = log_q - model.log_density(z)
        worst = excess.max() - excess.mean()
        # The first term is the usual misfit. The second also sees a mode that holds few points.
        misfit = excess.mean() + (_log_sum(excess[:, np.newaxis])[0] - excess.mean()) / 4
        # Akaike's penalty, and a price for slower steps.
        scores.append(misfit + count * p * (p + 3) / 2 / effective + 0.05 * math.log(count))
        stalled = np.argmin(scores) < len(scores) - 2
        if (worst < 2 + math.sqrt(p) and not eager) or (stalled and worst < 6 + 2 * math.sqrt(p)):
            break
    return models[int(np.argmin(scores))]


def _fit(z: Array, count: int, effective: float) -> StudentMixture:
    """Fit up to `count` components by expectation-maximisation (Peel and McLachlan, 2000)."""
    n, p = z.shape
    # Seed each component at the point furthest from the others, so that no mode is missed.
    gaps = [((z - z[-1]) ** 2).sum(axis=1)]
    while len(gaps) < count:
        gaps.append(((z - z[np.min(gaps, axis=0).argmax()]) ** 2).sum(axis=1))
    shares = 1.0 * (np.argmin(gaps, axis=0) == np.arange(count)[:, np.newaxis])
    pulls = shares
    for _ in range(3 if count == 1 else 6):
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
