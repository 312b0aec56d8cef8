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
        each: Array = self.means[:, np.newaxis] + z @ self.roots.transpose(0, 2, 1)
        if len(each) == 1:
            return np.asarray(each[0])
        return np.asarray(each[pick(self.weights, size, rng), np.arange(size)])

    def log_density(self, x: Array) -> Array:
        return _log_sum(self.log_terms(self.distances(x)))

    def distances(self, x: Array) -> Array:
        """Return squared Mahalanobis distances from each component, ``(K, n)``."""
        z = (x - self.means[:, np.newaxis]) @ self._whiteners
        return np.asarray(np.einsum("knp,knp->kn", z, z))

    def log_terms(self, distances: Array) -> Array:
        """Return the log of each component's weight times its density."""
        power = (self.df + self.means.shape[1]) / 2
        return self._log_peaks - power * np.log1p(distances / self.df)

    @cached_property
    def _whiteners(self) -> Array:
        return np.asarray(np.linalg.inv(self.roots.transpose(0, 2, 1)))

    @cached_property
    def _log_peaks(self) -> Array:
        p, df = self.means.shape[1], self.df
        constant = math.lgamma((df + p) / 2) - math.lgamma(df / 2) - p / 2 * math.log(df * math.pi)
        log_volumes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(constant + np.log(self.weights) - log_volumes)[:, np.newaxis]

    def __repr__(self) -> str:
        return f"StudentMixture(components={len(self.weights)}, df={self.df:.3g})"


def fit(z: Array, count: int, effective: float) -> StudentMixture:
    """Fit up to `count` components by expectation-maximisation (Peel and McLachlan, 2000).

    The points `z` are in units where one mode is roughly standard normal. They are worth
    `effective` independent draws, which sets how far each shape is shrunk towards a sphere.
    """
    n, p = z.shape
    # Seed each component at the point furthest from the others, so that no mode is missed.
    gaps = [((z - np.median(z[:: 1 + n // 200], axis=0)) ** 2).sum(axis=1)]
    while len(gaps) < count:
        gaps.append(((z - z[np.min(gaps, axis=0).argmax()]) ** 2).sum(axis=1))
    shares = 1.0 * (np.argmin(gaps, axis=0) == np.arange(count)[:, np.newaxis])
    pulls, df = shares, 2.0 * p + 4
    for _ in range(3 if count == 1 else 8):
        alive = shares.sum(axis=1) > 2
        shares, pulls = shares[alive], pulls[alive]
        means = pulls @ z / pulls.sum(axis=1, keepdims=True)
        centred = z - means[:, np.newaxis]
        shapes = (centred.transpose(0, 2, 1) * pulls[:, np.newaxis]) @ centred
        shapes /= pulls.sum(axis=1)[:, np.newaxis, np.newaxis]
        weights = shares.sum(axis=1) / shares.sum()
        roots = np.array([_shrunk_root(*a) for a in zip(shapes, weights * effective, strict=True)])
        distances = StudentMixture(weights, means, roots, df).distances(z)
        df = _tail_weight(distances.min(axis=0), p)
        model = StudentMixture(weights, means, roots, df)
        terms = model.log_terms(distances)
        shares = np.exp(terms - _log_sum(terms))
        pulls = shares * (df + p) / (df + distances)  # far points pull less on a t
    return model


def _shrunk_root(shape: Array, effective: float) -> Array:
    """Return the Cholesky factor of `shape`, less the share of its unevenness that is noise."""
    p = len(shape)
    values, vectors = np.linalg.eigh(shape)
    logs = np.log(np.maximum(values, 1e-12 * max(values[-1], 1e-100)))
    logs = np.maximum(logs, np.median(logs) - 2 - effective / p)
    noise = (p + 1) / effective
    keep = 1 - noise / max(logs.var(), noise)
    logs = logs.mean() + (1 - keep) * logs.var() / 2 + keep * (logs - logs.mean())
    return np.asarray(np.linalg.cholesky((vectors * np.exp(logs)) @ vectors.T))


def _tail_weight(distances: Array, p: int) -> float:
    """Return degrees of freedom on the heavy side of what squared `distances` suggest."""
    # Under a t they are a chi-square over another, whose logs have variances near 2/p and 2/df.
    middle, far = np.quantile(np.log(distances + 1e-300), [0.5, 0.98])
    normal = 3 * math.log(1 + 2.05 * math.sqrt(2 / (9 * p)) / (1 - 2 / (9 * p)))  # Wilson-Hilferty
    excess = max((far - middle) ** 2 - normal**2, 1e-9) / 2.05**2
    return float(np.clip(1 + 1 / excess, 1, 2 * p + 2))


def _log_sum(terms: Array) -> Array:
    if len(terms) == 1:
        return np.asarray(terms[0])
    top = terms.max(axis=0)
    return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))
