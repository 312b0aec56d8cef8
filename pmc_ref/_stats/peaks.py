"""Do the draws crowd somewhere, beyond what a density explains? The one rule for both estimators.

A narrow peak with 3% of the draws shows in no moment and along no axis. Yet K factors that share it
raise its height to the power K, and it can hold all of their product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import spatial, special

from pmc_ref._core.checks import Array

#: The search for a spot tries this many places, among no more than this many draws.
PLACES, MOST_DRAWS = 150, 3000
#: It counts this many neighbours about each.
NEIGHBOURS = (8, 32, 128)
#: Neighbours are first found in this many columns, past which a k-d tree is slow.
MOST_COLUMNS_FOR_TREE = 4
#: The search for a ridge scans this many directions with bins this wide, and follows up so many.
DIRECTIONS, BIN_WIDTH, FOLLOWED = 400, 0.5, 60
#: It then narrows a kernel through these standard deviations.
KERNEL_SDS = np.geomspace(0.25, 0.025, 14)
#: Weights above e to this power would make a few stray draws look like a crowd.
MOST_LOG_WEIGHT = 0.5
#: A peak holds at most this share of the draws. More would be the bulk itself.
MOST_SHARE = 0.5
#: A bump that is wider than this, in standard deviations, is a smooth shape that moments show.
WIDEST = 0.4
#: A peak must gain this much log likelihood, besides the log of the number of places where one so
#: narrow could be. Gaussian draws then show one less than once in a hundred times.
PRICE = 8.0


@dataclass(frozen=True, eq=False)
class Peak:
    """A Gaussian with this `share` of the draws, narrow along the rows of `axes`.

    Those are all directions for a spot, and one for a ridge. Across them it is standard.
    """

    share: float
    axes: Array
    centre: Array  # along the axes
    sd: float
    certainty: float = 0.0

    def log_odds(self, z: Array, log_density: Array) -> Array:
        """Return the log of its height over a density's, at points ``(n, p)``."""
        along, p = z @ self.axes.T, z.shape[1]
        squares = _squares(along - self.centre) / self.sd**2 + _squares(z) - _squares(along)
        level = np.log(self.share) - len(self.axes) * np.log(self.sd) - p / 2 * np.log(2 * np.pi)
        return np.asarray(level - squares / 2 - log_density)

    def shares(self, z: Array, log_density: Array) -> Array:
        """Return the chance that each point is the peak's, and not of the density about it."""
        return np.asarray(special.expit(self.log_odds(z, log_density) - np.log1p(-self.share)))

    def log_ratio(self, z: Array, log_density: Array) -> Array:
        """Return how much it adds to the log density at each point."""
        return np.asarray(np.logaddexp(self.log_odds(z, log_density), np.log1p(-self.share)))

    def surplus(self, z: Array, log_density: Array) -> float:
        """Return the log likelihood that it adds, less the price of finding it. Each of p numbers
        is fixed to about its width: a spot's place, or a ridge's direction and offset."""
        return float(self.log_ratio(z, log_density).sum() - PRICE + z.shape[1] * np.log(self.sd))

    def divergence(self, z: Array, log_density: Array) -> float:
        """Return about the χ² divergence that it adds to the density, up to 1, by its certainty."""
        odds = np.exp(np.minimum(self.log_odds(z, log_density), 50))
        return self.certainty * min(float(np.mean(self.shares(z, log_density) * odds)), 1)


def find_peak(z: Array, log_density: Array, time: float) -> Peak | None:
    """Return the peak that a normalised density misses, if there clearly is one.

    `z` ``(n, p)`` holds standardised draws with this autocorrelation `time`, and `log_density` its
    values there.
    """
    # 1. Keep the draws that are about independent.
    rows = distinct_rows(z, len(z) / time)
    z, log_density = z[rows], log_density[rows]
    # 2. Find the most crowded balls and slabs, and fit a peak to each.
    few = slice(None, None, -(-len(z) // MOST_DRAWS))
    seeds = [*_spots(z[few], log_density[few]), _ridge(z, log_density)]
    peaks = [fit_peak(seed, z, log_density) for seed in seeds]
    if not (peaks := [peak for peak in peaks if peak.sd < WIDEST]):
        return None
    # 3. The best must pay for the search. It may still be chance, unless it pays well over.
    best = max(peaks, key=lambda peak: peak.surplus(z, log_density))
    surplus = best.surplus(z, log_density)
    return replace(best, certainty=min(surplus / PRICE, 1) ** 2) if surplus > 0 else None


def distinct_rows(x: Array, count: float) -> NDArray[np.intp]:
    """Return at most `count` evenly spaced rows of the draws ``(n, p)``, with no two the same.

    A chain that lingers would otherwise make a peak of its own.
    """
    rows = np.sort(np.unique(x.sum(axis=1), return_index=True)[1])
    spaced = np.linspace(0, len(rows) - 1, int(min(count, len(rows))), dtype=int)
    return np.asarray(rows[spaced])


def ridge_direction(z: Array) -> Array:
    """Return the direction across which standardised draws ``(n, p)`` look most like a ridge."""
    log_density = log_gaussian(z)
    return np.asarray(fit_peak(_ridge(z, log_density), z, log_density).axes[0])


def log_gaussian(z: Array) -> Array:
    """Return the standard Gaussian's log density at points ``(n, p)``."""
    return np.asarray(-(_squares(z) + z.shape[1] * np.log(2 * np.pi)) / 2)


def _spots(z: Array, log_density: Array) -> Iterator[Peak]:
    """Yield, for each number of neighbours, the ball that should hold the fewest."""
    n, p = z.shape
    counts = np.minimum(NEIGHBOURS, n - 1)
    # A tree is quick in a few columns, and tells which draws are worth trying in all of them.
    shadow = z[:, :MOST_COLUMNS_FOR_TREE]
    radii = spatial.KDTree(shadow).query(shadow, [counts[0] + 1])[0][:, 0] + 1e-12
    places = z[np.argsort(shadow.shape[1] * np.log(radii) + log_gaussian(shadow))[:PLACES]]
    squares = _squares(z) - 2 * places @ z.T + np.c_[_squares(places)]
    nearest = np.argpartition(squares, counts[-1], axis=1)[:, : counts[-1] + 1]
    order = np.take_along_axis(squares, nearest, axis=1).argsort(axis=1)
    nearest = np.take_along_axis(nearest, order, axis=1)
    for count in counts:
        radii = np.sqrt(squares[np.arange(len(places)), nearest[:, count]].clip(1e-12))
        i = np.argmin(p * np.log(radii) + log_density[nearest[:, : count + 1]].mean(axis=1))
        yield Peak(count / (2 * n), np.eye(p), places[i], radii[i] / np.sqrt(p + 2))


def _ridge(z: Array, log_density: Array) -> Peak:
    """Return the slab whose draws most exceed what the density explains.

    A ridge looks wide from a direction that is slightly off. So a kernel narrows step by step,
    while Newton's method turns and moves it to cover the most draws.
    """
    # Weighted so, the draws are nowhere denser than a Gaussian's, unless the density is wrong.
    weights = np.exp(np.minimum(log_gaussian(z) - log_density, MOST_LOG_WEIGHT))
    z, weights = _single(z), _single(weights)
    directions, centres = _crowded_bins(z, weights)
    found = []
    for sd in KERNEL_SDS.tolist():
        t = (directions @ z.T - np.c_[centres]) / sd
        squares = np.minimum(t * t, 60)
        kernel, variance = weights * np.exp(-squares / 2), 1 + sd**2
        expected = len(z) * sd / variance**0.5 * np.exp(-(centres**2) / (2 * variance))
        excess = kernel.sum(axis=1) - expected
        scores = excess / np.sqrt(expected + 4)  # a handful of draws far out is no ridge
        i = scores.argmax()
        share = min(max(excess[i], 1) / len(z), MOST_SHARE)
        found.append((scores[i], Peak(share, directions[[i]], centres[[i]], sd)))
        # The excess has these slopes and this curvature, in units of the kernel's width.
        pulls = kernel * t
        turns, moves = pulls @ z, pulls.sum(axis=1) + expected * centres * sd / variance
        turns -= np.c_[(turns * directions).sum(axis=1)] * directions
        curvature = np.maximum((kernel * (1 - squares)).sum(axis=1), np.abs(excess) / 2 + 1)
        directions = _unit(directions - sd * turns / np.c_[curvature])
        centres = centres + sd * (moves / curvature).clip(-1, 1)
        best = np.argsort(-scores)[: max(len(scores) * 3 // 4, 3)]
        directions, centres = directions[best], centres[best]
    return max(found, key=lambda pair: pair[0])[1]


def _crowded_bins(z: Array, weights: Array) -> tuple[Array, Array]:
    """Return the directions that have a bin most above a Gaussian's count, and its centre."""
    (n, p), rng = z.shape, np.random.default_rng(0)  # any directions will do, besides the axes
    directions = np.vstack([np.eye(p), _unit(rng.normal(size=(min(DIRECTIONS, 6**p), p)))])
    directions = _single(directions)
    # Each bin is made of two halves, so that some bin holds any ridge whole.
    edges = np.arange(-4, 4 + BIN_WIDTH, BIN_WIDTH / 2)
    places = (((directions @ z.T).clip(-4, 4) + 4) * (2 / BIN_WIDTH)).astype(int)
    halves = np.array([np.bincount(row, weights, len(edges) - 1) for row in places])
    below = n * special.ndtr(edges)
    excess = np.sqrt(halves[:, 1:] + halves[:, :-1] + 1) - np.sqrt(below[2:] - below[:-2] + 1)
    excess, centres = excess[:, 2:-2], _single(edges[3:-3])  # the ends hold the far tails
    best = np.argsort(-excess.max(axis=1))[:FOLLOWED]
    return directions[best], centres[excess[best].argmax(axis=1)]


def fit_peak(seed: Peak, z: Array, log_density: Array) -> Peak:
    """Take a few steps of EM. One imaginary draw of the `seed` prevents a collapse."""
    peak, axes, is_ridge = seed, seed.axes, len(seed.axes) == 1
    for _ in range(5):
        shares = peak.shares(z, log_density) + 1e-100
        size = shares.sum()
        mean = shares @ z / size
        scatter = (shares * (z - mean).T) @ (z - mean)
        if is_ridge:  # turn to the direction in which its draws vary least
            across = np.eye(len(mean)) - axes.T @ axes
            axes = np.linalg.eigh(scatter + across)[1][:, :1].T
        variance = (np.trace(axes @ scatter @ axes.T) / len(axes) + seed.sd**2) / (size + 1)
        peak = Peak(min((size + 1) / len(z), MOST_SHARE), axes, axes @ mean, np.sqrt(variance))
    return peak


def _single(values: Array) -> NDArray[Any]:
    """Return single precision, which is twice as fast, and enough for a search."""
    return values.astype(np.float32)


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.c_[np.sqrt(_squares(rows))])


def _squares(points: Array) -> Array:
    return np.asarray(np.einsum("np,np->n", points, points))
