"""Mixtures of Gaussians or of Student t distributions, and the EM step that fits them."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse, whitener
from pmc_ref.errors import PMCError, Remedy

#: A new component must gain this much log likelihood, beyond one for each of its parameters.
MARGIN = 5
#: Each larger mixture gains less than the last. All together gain at most this many times as much.
GAINS_TO_COME = 3
#: Time grows like the cube of a mixture's parameters, so it gets about this many at most.
MOST_PARAMETERS = 1200


class CollapseError(PMCError, np.linalg.LinAlgError):
    """A component has collapsed, so that it has no density."""


@dataclass(frozen=True, repr=False, eq=False)
class Mixture:
    """Weights ``(m,)``, means ``(m, p)`` and covariances ``(m, p, p)``.

    With a finite `df` the components are Student t distributions, and `covs` are their shapes.
    """

    weights: Array
    means: Array
    covs: Array
    df: float = math.inf

    @cached_property
    def roots(self) -> Array:
        """Each covariance's Cholesky factor."""
        try:
            return np.asarray(np.linalg.cholesky(self.covs))
        except np.linalg.LinAlgError:
            raise CollapseError(
                "a fitted covariance is singular to double precision, as the draws are millions of "
                "times narrower in some places or directions than in others",
                remedies=[Remedy("change coordinates, such as by dividing effects by their scale")],
            ) from None

    @cached_property
    def whiteners(self) -> Array:
        """The inverse of each covariance's Cholesky factor."""
        return whitener(self.roots)

    @cached_property
    def log_volumes(self) -> Array:
        """The log determinant of each Cholesky factor."""
        return np.asarray(np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1))

    @cached_property
    def log_peaks(self) -> Array:
        """The log of each weighted component at its mean."""
        p, half = self.means.shape[1], self.df / 2
        constant = -p / 2 * math.log(2 * math.pi)
        if half < math.inf:
            constant += math.lgamma(half + p / 2) - math.lgamma(half) - p / 2 * math.log(half)
        return np.asarray(constant + np.log(self.weights) - self.log_volumes)

    def standardized(self, x: Array) -> Array:
        """Return points ``(n, p)`` in each component's standard coordinates, ``(m, p, n)``."""
        # Measuring from one of the means keeps the precision, and lets one product serve them all.
        origin, p = self.means[0], x.shape[1]
        z = self.whiteners.reshape(-1, p).dot((x - origin).T).reshape(len(self.means), p, len(x))
        z[1:] -= self.whiteners[1:] @ (self.means[1:] - origin)[:, :, None]
        return np.asarray(z)

    def distances(self, x: Array) -> Array:
        """Return squared Mahalanobis distances from each component, ``(m, n)``."""
        z = self.standardized(x)
        return np.asarray(np.einsum("mpn,mpn->mn", z, z))

    def posterior(self, distances: Array) -> tuple[Array, Array]:
        """Return the log density at these `distances`, and the components' shares ``(m, n)``."""
        p, df = self.means.shape[1], self.df
        falls = distances / 2 if df == math.inf else (df + p) / 2 * np.log1p(distances / df)
        terms = self.log_peaks[:, None] - falls
        if len(terms) == 1:
            return terms[0], np.ones_like(terms)
        top = terms.max(axis=0)
        shares = np.exp(np.maximum(terms - top, -200))  # further down, exp is slow for nothing
        total = shares.sum(axis=0)
        return top + np.log(total), shares / total

    def log_density(self, x: Array) -> Array:
        """Return the log density at points ``(n, p)``, in bounded memory."""
        step = 1 + 1_000_000 // self.means.size
        if len(x) <= step:
            return self.posterior(self.distances(x))[0]
        return np.concatenate([self.log_density(x[i : i + step]) for i in range(0, len(x), step)])

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the log density, the components' shares ``(m, n)``, and the points ``(n, p)``
        in each component's own standard coordinates, ``(p, m, n)``."""
        z = self.standardized(x)
        return *self.posterior(np.einsum("mpn,mpn->mn", z, z)), z.swapaxes(0, 1)

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return independent draws ``(size, p)``."""
        z = rng.standard_normal((size, self.means.shape[1]))
        if self.df < math.inf:
            z *= np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        if len(self.weights) == 1:
            return np.asarray(self.means + z @ self.roots[0].T)
        labels = np.cumsum(self.weights)[:-1].searchsorted(rng.random(size))
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            z[labels == k] = mean + z[labels == k] @ root.T
        return z

    def em_step(
        self,
        x: Array,
        counts: Array | float = 1.0,
        inertia: float = 0.0,
        anchor: Array | None = None,
    ) -> tuple[Mixture, float]:
        """Take one step of expectation-maximisation (Peel and McLachlan, 2000), with `df` fixed.

        Each point stands for `counts` independent draws. Each component also gets `inertia`
        imaginary draws about its present mean, with the covariance `anchor` or else its own, so
        that one which rests on few points cannot collapse.

        Returns the new mixture, and the log likelihood of this one.
        """
        # E step: share each point out among the components.
        distances = self.distances(x)
        log_density, shares = self.posterior(distances)
        shares = shares * counts
        sizes = shares.sum(axis=1) + 1e-100
        if self.df < math.inf:  # far points count for less in a t
            shares *= (self.df + x.shape[1]) / (self.df + distances)
        # M step: give each component the moments of its share, and of the imaginary draws.
        fitted = from_shares(x, shares)
        kept = (inertia / (inertia + sizes))[:, None, None]
        means = fitted.means + kept[:, 0] * (self.means - fitted.means)
        covs = fitted.covs + kept * ((self.covs if anchor is None else anchor) - fitted.covs)
        likelihood = float((counts * log_density).sum())
        return Mixture(sizes / sizes.sum(), means, covs, self.df), likelihood

    def as_gaussian(self) -> Mixture:
        """Return the one Gaussian that has this Gaussian mixture's mean and covariance."""
        between = from_shares(self.means, self.weights[None])
        within = np.tensordot(self.weights, self.covs, 1)
        return Mixture(np.ones(1), between.means, between.covs + within)

    def beside(self, other: Mixture, share: float) -> Mixture:
        """Return the mixture in which the components of `other` have this `share` of the weight."""
        weights = np.append((1 - share) * self.weights, share * other.weights)
        means, covs = np.vstack([self.means, other.means]), np.vstack([self.covs, other.covs])
        return Mixture(weights, means, covs, self.df)

    def times(self, other: Mixture, limit: int = 32) -> Mixture:
        """Multiply two Gaussian mixtures, and keep about `limit` of the product's components.

        Each component of `other` keeps its own best partners, so that a mode which looks
        negligible now is still there if later factors favour it.
        """
        gaps = other.means - self.means[:, None]
        whiteners = whitener(np.linalg.cholesky(self.covs[:, None] + other.covs))
        distances = np.einsum("ijab,ijb->ija", whiteners, gaps)
        log_weights = np.log(self.weights)[:, None] + np.log(other.weights)
        log_weights += (np.log(np.diagonal(whiteners, axis1=2, axis2=3)) - distances**2 / 2).sum(2)
        best = np.argsort(-log_weights, axis=0)[: max(limit // len(other.weights), 2)]
        i, j = best.ravel(), np.indices(best.shape)[1].ravel()
        gains = (whiteners[i, j] @ self.covs[i]).swapaxes(1, 2)
        covs = gains @ whiteners[i, j] @ other.covs[j]
        return Mixture(
            np.maximum(special.softmax(log_weights[i, j]), 1e-100),
            self.means[i] + np.einsum("kab,kb->ka", gains, distances[i, j]),
            (covs + covs.swapaxes(1, 2)) / 2,
        ).without_copies()

    def without_copies(self) -> Mixture:
        """Give each component's weight to the heaviest one that it nearly copies: one within a
        standard deviation, and with from half to twice its volume.

        Near copies of one mode would otherwise crowd the lighter modes out of a long product.
        """
        is_copy = self.distances(self.means) < 1
        is_copy &= np.abs(self.log_volumes[:, None] - self.log_volumes) < math.log(2)
        weights, is_left = np.zeros(len(is_copy)), np.ones(len(is_copy), bool)
        for k in np.argsort(-self.weights):
            if is_left[k]:
                weights[k] = self.weights @ (is_left & is_copy[k])
                is_left &= ~is_copy[k]
        kept = weights > 0
        return Mixture(weights[kept], self.means[kept], self.covs[kept], self.df)

    def __repr__(self) -> str:
        return f"Mixture(components={len(self.weights)}, df={self.df:.3g})"


def from_shares(x: Array, shares: Array, df: float = math.inf) -> Mixture:
    """Give each component the moments of the points `x` under its row of `shares`, ``(m, n)``."""
    totals = shares.sum(axis=1, keepdims=True) + 1e-100
    shares = shares / totals
    means = shares @ x
    scaled = np.ascontiguousarray(x.T) - means[:, :, None]
    scaled *= np.sqrt(shares)[:, None]
    covs = scaled @ scaled.swapaxes(1, 2)
    return Mixture(totals[:, 0] / totals.sum(), means, covs, df)


def gaussian(x: Array) -> Mixture:
    """Return the one-component mixture with the moments of the points `x`."""
    return Mixture(np.ones(1), x.mean(axis=0)[None], np.atleast_2d(np.cov(x.T, ddof=0))[None])


def fit_mixture(
    x: Array,
    effective: float,
    needed: float = -np.inf,
    peak: Array | None = None,
    most: int = 28,
) -> tuple[Mixture, float]:
    """Split components and run EM for as long as the likelihood pays for the new parameters.

    The points are worth `effective` independent draws. Returns the mixture, and its mean log
    likelihood after Akaike's price. The search is given up once that will not reach `needed`.
    If a `peak` is known, as each point's share in it, the first split is that one. There are
    at `most` so many components.
    """
    n, p = x.shape
    start, parameters = gaussian(x), (p + 1) * (p + 2) / 2
    z = start.standardized(x)[0].T
    cells, counts = _cells(z) if peak is None else (z, np.ones(n))
    counts = counts * effective / n
    most = int(min(effective / 5 / parameters, max(MOST_PARAMETERS / parameters, 2), most))
    best = mixture = gaussian(cells)
    em = partial(_em, peaked=peak is not None)
    bar = em(mixture, cells, counts, 2)[1] - parameters - MARGIN
    needed = effective * (needed + start.log_volumes[0])  # in the cells' terms
    # One size that does not pay is passed over at first, as three modes look like one wide one.
    while (m := len(mixture.weights)) < most and (mixture is best or m < 3):
        splits = _splits(mixture, cells, counts, min(most - m, max(m // 2, 1)))
        if m == 1 and peak is not None:
            splits = [from_shares(z, np.array([1 - peak, peak]) + 1e-12)]
        steps = 6 if p <= 2 else 3  # enough to tell the best split, and few where they are costly
        trials = [em(split, cells, counts, steps) for split in splits]
        mixture, likelihood = em(max(trials, key=lambda trial: trial[1])[0], cells, counts, 100)
        if (score := likelihood - len(mixture.weights) * (parameters + MARGIN)) > bar:
            best, bar, gain = mixture, score, score - bar
            if m > 1 and score + GAINS_TO_COME * gain < needed:
                break
    root = start.roots[0]
    best = Mixture(best.weights, start.means + best.means @ root.T, root @ best.covs @ root.T)
    return best, float(best.log_density(x).mean() - len(best.weights) * parameters / effective)


def _cells(z: Array) -> tuple[Array, Array]:
    """Return standardised points ``(n, p)`` and their counts.

    On a line or a plane, close neighbours are averaged into one cell, which makes EM far cheaper.
    """
    n, p = z.shape
    if p > 2:
        return z, np.ones(n)
    # A cell is narrow both in distance and in rank, so it suits gaps and heavy tails alike.
    scores = special.ndtri((z.argsort(axis=0).argsort(axis=0) + 0.5) / n)
    index = np.round((z + scores) * (16 if p == 1 else 4)).T
    _, cell, counts = np.unique(index[0] + 1e5 * index[-1], return_inverse=True, return_counts=True)
    return (np.array([np.bincount(cell, row) for row in z.T]) / counts).T, counts.astype(float)


def _em(
    mixture: Mixture, x: Array, counts: Array, steps: int, peaked: bool = False
) -> tuple[Mixture, float]:
    """Repeat the EM step until it gains little; return the mixture with its log likelihood."""
    m, p = mixture.means.shape
    # Little is a small share of the parameters' price, and more where steps are costly.
    likelihood, little = -np.inf, 0.0015 * m * (p + 1) * (p + 2) * max(p - 1, 1)
    own = mixture.covs
    for _ in range(steps):
        # Each component is drawn towards their common shape, unless one is known to be a peak.
        precision = np.einsum("m,mai,maj->ij", mixture.weights, *[mixture.whiteners] * 2)
        previous, anchor = likelihood, (own if peaked else inverse(precision)) + 1e-9 * np.eye(p)
        mixture, likelihood = mixture.em_step(x, counts, 1, anchor)
        if abs(likelihood - previous) < little:
            break
    return mixture, likelihood


def _splits(mixture: Mixture, x: Array, counts: Array, room: int) -> list[Mixture]:
    """Split the `room` least Gaussian components: for skew, for two humps, or for heavy tails."""
    m, p = mixture.means.shape
    _, shares, z = mixture.evaluate(x)
    sizes = shares @ counts + 1e-10
    # Fourth-order blind identification: E[z |z|²] and E[z z' |z|²] - (p + 2) I vanish if Gaussian.
    weighted = z * ((z**2).sum(axis=0) - p - 2) * shares * counts / sizes[:, None]
    skews = weighted.sum(axis=2).T
    kurtoses, axes = np.linalg.eigh(weighted.swapaxes(0, 1) @ z.transpose(1, 2, 0))
    lengths = np.linalg.norm(skews, axis=1) + 1e-100
    moves = [  # the evidence in standard errors, the direction, a half's share, the halves' scales
        (lengths / np.sqrt(2 * p + 4), skews / lengths[:, None], 0.25, (1, 1)),
        (-kurtoses[:, 0] / np.sqrt(4 * p + 20), axes[:, :, 0], 0.5, (1, 1)),
        (kurtoses.sum(axis=1) / np.sqrt(8 * p * (p + 2)), 0 * skews, 0.3, (2.05, 0.55)),
    ]
    splits = []
    for evidence, directions, share, scales in moves:
        evidence = evidence * np.sqrt(sizes)
        j = np.argsort(-evidence)[:room]
        rest = np.setdiff1d(np.arange(m), j)
        steps = 0.75 * np.einsum("mab,mb->ma", mixture.roots[j], directions[j])
        covs = mixture.covs[j] - steps[:, :, None] * steps[:, None]
        weights, means, odds = mixture.weights[j], mixture.means[j], np.sqrt(1 / share - 1)
        splits.append(
            Mixture(
                np.concatenate([mixture.weights[rest], share * weights, (1 - share) * weights]),
                np.concatenate([mixture.means[rest], means + steps * odds, means - steps / odds]),
                np.concatenate([mixture.covs[rest], scales[0] * covs, scales[1] * covs]),
            )
        )
    return splits
