"""Gaussian mixtures: evaluating them, multiplying them, and fitting them by EM."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights ``(m,)``, means ``(m, p)`` and covariances ``(m, p, p)``."""

    weights: Array
    means: Array
    covs: Array

    @cached_property
    def roots(self) -> Array:
        """Each covariance's Cholesky factor."""
        return np.asarray(np.linalg.cholesky(self.covs))

    @cached_property
    def whiteners(self) -> Array:
        """The inverse of each covariance's Cholesky factor."""
        return _inverse_root(self.covs)

    @cached_property
    def log_peaks(self) -> Array:
        """The log of each weighted component at its mean."""
        diagonals = np.diagonal(self.whiteners, axis1=1, axis2=2)
        return np.asarray(np.log(self.weights) + np.log(diagonals / np.sqrt(2 * np.pi)).sum(axis=1))

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the log density, the components' shares ``(m, n)``, and the points ``(n, p)``
        in each component's own standard coordinates, ``(p, m, n)``."""
        local = self.whiteners @ (np.ascontiguousarray(x.T) - self.means[:, :, None])
        parts = self.log_peaks[:, None] - np.einsum("mpn,mpn->mn", local, local) / 2
        return *_normalize(parts), local.swapaxes(0, 1)

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return about `size` evenly spread points, and the log density that they follow.

        Each component gets a run of a Sobol sequence under a random digital shift, so that
        averages are unbiased and far less noisy than those over independent draws.
        """
        counts = np.ceil(size * self.weights).astype(int)
        bits = _sobol(self.means.shape[1], int(counts.sum() - 1).bit_length())[: counts.sum()]
        normal = special.ndtri(((bits ^ rng.integers(2**30, size=bits.shape[1])) + 0.5) / 2**30)
        runs = zip(np.split(normal, np.cumsum(counts)[:-1]), self.means, self.roots, strict=True)
        x = np.concatenate([mean + run @ root.T for run, mean, root in runs])
        followed = Mixture(counts / len(x), self.means, self.covs)
        parts = np.array_split(x, 1 + x.size * len(counts) // 1_000_000)
        return x, np.concatenate([followed.evaluate(part)[0] for part in parts])

    def refit(self, x: Array, shares: Array) -> "Mixture":
        """Give each component the moments of the points `x` under its row of `shares`.

        A component that rests on few points keeps much of its present shape.
        """
        shares = shares + 1e-100
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        means = shares @ x
        covs = [(w * (x - mean).T) @ (x - mean) for w, mean in zip(shares, means, strict=True)]
        kept = 1 / (1 + 1 / ((x.shape[1] + 2) * (shares**2).sum(axis=1)))
        kept[totals < 1e-50] = 1
        return Mixture(
            totals / totals.sum(),
            means + kept[:, None] * (self.means - means),
            kept[:, None, None] * self.covs + (1 - kept[:, None, None]) * covs,
        )

    def times(self, other: "Mixture", limit: int = 32) -> "Mixture":
        """Multiply two mixtures, and keep about `limit` of the product's components.

        Each component of `other` keeps its own best partners, so that a mode which looks
        negligible now is still there if later factors favour it.
        """
        gaps = other.means - self.means[:, None]
        whiteners = _inverse_root(self.covs[:, None] + other.covs)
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
        )


def gaussian(x: Array) -> Mixture:
    """Return the one-component mixture with the moments of the points `x`."""
    return Mixture(np.ones(1), x.mean(axis=0)[None], np.atleast_2d(np.cov(x.T, ddof=0))[None])


def fit_mixture(x: Array, weight: float, least: int, most: int) -> Mixture:
    """Split components and run EM for as long as the likelihood pays for the new parameters.

    Each point counts as `weight` independent draws. Sizes up to `least` are always tried, and
    those past `most` never.
    """
    start = gaussian(x)
    cells, counts = _cells(start.evaluate(x)[2][:, 0])
    counts = counts * weight
    centres = cells[1 : x.shape[1] + 1].T
    mixture, likelihood = _em(gaussian(centres), cells, counts, steps=2)
    best, bar = mixture, likelihood - len(cells) - 5  # Akaike's price for a component, and a margin
    while (m := len(mixture.weights)) < most and (mixture is best or m < least):
        splits = _splits(mixture, centres, counts, min(most - m, max(m // 2, 1)), m < least)
        if not splits:
            break
        trials = [_em(split, cells, counts, 6) for split in splits]
        mixture, likelihood = _em(max(trials, key=lambda trial: trial[1])[0], cells, counts, 100)
        if (score := likelihood - len(mixture.weights) * (len(cells) + 5)) > bar:
            best, bar = mixture, score
    return _unwhiten(best, start)


def fit_patches(x: Array, side: int) -> Mixture:
    """Fit a mixture that has one narrow component in each patch of a grid over the points."""
    start = gaussian(x)
    cells, counts = _cells(start.evaluate(x)[2][:, 0])
    p = x.shape[1]
    ticks = special.ndtri((np.arange(side) + 0.5) / side)
    means = np.array(list(product(ticks, repeat=p)))
    covs = np.tile(np.eye(p) / side, (len(means), 1, 1))
    best = _em(Mixture(np.full(len(means), 1 / len(means)), means, covs), cells, counts, 40)[0]
    return _unwhiten(best, start)


def _unwhiten(mixture: Mixture, frame: Mixture) -> Mixture:
    root = frame.roots[0]
    return Mixture(
        mixture.weights, frame.means + mixture.means @ root.T, root @ mixture.covs @ root.T
    )


def _cells(z: Array) -> tuple[Array, Array]:
    """Return the statistics 1, z_i and z_i z_j (i ≤ j) of points ``(p, n)``, and their counts.

    On a line or a plane, close neighbours are averaged into one cell, which makes EM far cheaper.
    """
    p, n = z.shape
    padded = np.vstack([np.ones(n), z])
    statistics = np.concatenate([padded[i] * padded[i:] for i in range(p + 1)])
    if p > 2:
        return statistics, np.ones(n)
    # A cell is narrow both in distance and in rank, so it suits gaps and heavy tails alike.
    scores = special.ndtri((z.argsort(axis=1).argsort(axis=1) + 0.5) / n)
    index = np.round((z + scores) * (16 if p == 1 else 4))
    _, cell, counts = np.unique(index[0] + 1e5 * index[-1], return_inverse=True, return_counts=True)
    return np.array([np.bincount(cell, row) for row in statistics]) / counts, counts.astype(float)


def _em(mixture: Mixture, cells: Array, counts: Array, steps: int) -> tuple[Mixture, float]:
    """Improve a mixture by expectation-maximisation; return it with its log likelihood."""
    m, p = mixture.means.shape
    rows, columns = np.triu_indices(p + 1)
    halves = np.where(rows == columns, 0.5, 1)
    moments, likelihood = np.empty((m, p + 1, p + 1)), -np.inf
    for _ in range(steps):
        # E step. A component's log density is linear in the cells' statistics.
        whiteners = mixture.whiteners
        affine = np.concatenate([-whiteners @ mixture.means[:, :, None], whiteners], axis=2)
        forms = (affine.swapaxes(1, 2) @ affine)[:, rows, columns] * halves
        log_density, shares = _normalize(mixture.log_peaks[:, None] - forms @ cells)
        previous, likelihood = likelihood, float(log_density @ counts)
        if abs(likelihood - previous) < 0.003 * m * len(cells):
            break
        # M step. One imaginary draw of typical spread stops a component from collapsing.
        moments[:, rows, columns] = moments[:, columns, rows] = (shares * counts) @ cells.T
        sizes = moments[:, :1, :1] + 1e-10
        means = moments[:, :1, 1:] / sizes
        precision = np.einsum("m,mai,maj->ij", mixture.weights, whiteners, whiteners)
        scatter = moments[:, 1:, 1:] - sizes * means.swapaxes(1, 2) * means
        covs = (scatter + np.linalg.inv(precision)) / (sizes + 1) + 1e-12 * np.eye(p)
        mixture = Mixture(sizes.ravel() / sizes.sum(), means[:, 0], covs)
    return mixture, likelihood


def _splits(mixture: Mixture, x: Array, counts: Array, room: int, force: bool) -> list[Mixture]:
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
        if m == 1 and not force and evidence[0] < 1.5 + 1.5 * np.sqrt(p):
            continue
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


@lru_cache(maxsize=8)
def _sobol(p: int, log_size: int) -> NDArray[np.int64]:
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(p, scramble=False).random_base2(log_size) * 2**30, dtype=np.int64)


def _normalize(parts: Array) -> tuple[Array, Array]:
    """Return the log of the sum of ``exp(parts)`` down each column, and each part's share."""
    top = parts.max(axis=0)
    shares = np.exp(np.maximum(parts - top, -200))  # further down, exp is slow and changes nothing
    total = shares.sum(axis=0)
    return top + np.log(total), shares / total


def _inverse_root(covs: Array) -> Array:
    """Invert Cholesky factors, accurately even if the coordinates' units are far apart."""
    roots = np.linalg.cholesky(covs)
    scales = np.diagonal(roots, axis1=-2, axis2=-1)
    return np.asarray(np.linalg.inv(roots / scales[..., None]) / scales[..., None, :])
