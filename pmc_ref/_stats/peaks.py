"""Do the draws crowd somewhere, beyond what a density explains? The one rule for both estimators.

A narrow peak with 3% of the draws shows in no moment and along no axis. Yet K factors that share it
raise its height to the power K, and it can hold all of their product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array

#: The search tries this many places and directions, among no more than this many draws.
TRIALS, MOST_DRAWS = 150, 3000
#: It counts this many neighbours about each place, and uses bins this wide along each direction.
NEIGHBOURS, BIN_WIDTHS = (8, 32, 128), (0.48, 0.24, 0.12, 0.06)
#: Past this many columns, no direction that was tried would come near that of a ridge.
MOST_COLUMNS_FOR_RIDGE = 4
#: A bump that is wider than this, in standard deviations, is a smooth shape that moments show.
WIDEST = 0.4
#: A peak must gain this much log likelihood, and this much more for each column. Gaussian draws
#: then show one less than once in a hundred times.
PRICE, PRICE_PER_COLUMN = 11.0, 1.0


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

    def gain(self, z: Array, log_density: Array) -> float:
        """Return how much it adds to the log likelihood."""
        return float(np.logaddexp(self.log_odds(z, log_density), np.log1p(-self.share)).sum())

    def divergence(self, z: Array, log_density: Array) -> float:
        """Return about the χ² divergence that it adds to the density, up to 1, by its certainty."""
        odds = np.exp(np.minimum(self.log_odds(z, log_density), 50))
        return self.certainty * min(float(np.mean(self.shares(z, log_density) * odds)), 1)


def find_peak(z: Array, log_density: Array, time: float) -> Peak | None:
    """Return the peak that a normalised density misses, if there clearly is one.

    `z` ``(n, p)`` holds standardised draws with this autocorrelation `time`, and `log_density` its
    values there.
    """
    # 1. A chain that lingers makes a peak of its own, so keep only distinct, distant draws.
    rows = np.linspace(0, len(z) - 1, int(len(z) / time)).astype(int)
    rows = rows[np.sort(np.unique(z[rows, 0], return_index=True)[1])]
    z, log_density, p = z[rows], log_density[rows], z.shape[1]
    # 2. Find the most crowded balls and slabs, and fit a peak to each.
    few = slice(None, None, -(-len(z) // MOST_DRAWS))
    seeds = [*_spots(z[few], log_density[few]), *_ridges(z)]
    peaks = [_fitted(seed, z, log_density) for seed in seeds]
    if not (peaks := [peak for peak in peaks if peak.sd < WIDEST]):
        return None
    # 3. The best must pay for the search. It may still be chance, unless it pays twice over.
    best = max(peaks, key=lambda peak: peak.gain(z, log_density))
    surplus = best.gain(z, log_density) / (PRICE + PRICE_PER_COLUMN * p) - 1
    return replace(best, certainty=min(surplus, 1) ** 2) if surplus > 0 else None


def ridge_directions(z: Array) -> list[Array]:
    """Return the directions across which standardised draws ``(n, p)`` look most like a ridge."""
    return [_fitted(seed, z, log_gaussian(z)).axes[0] for seed in _ridges(z)]


def log_gaussian(z: Array) -> Array:
    """Return the standard Gaussian's log density at points ``(n, p)``."""
    return np.asarray(-(_squares(z) + z.shape[1] * np.log(2 * np.pi)) / 2)


def _spots(z: Array, log_density: Array) -> Iterator[Peak]:
    """Yield, for each number of neighbours, the ball that should hold the fewest."""
    n, p = z.shape
    places, counts = z[:: -(-n // TRIALS)], np.minimum(NEIGHBOURS, n - 1)
    squares = _squares(z) - 2 * places @ z.T + np.c_[_squares(places)]
    nearest = np.argpartition(squares, counts[-1], axis=1)[:, : counts[-1] + 1]
    order = np.take_along_axis(squares, nearest, axis=1).argsort(axis=1)
    nearest = np.take_along_axis(nearest, order, axis=1)
    for count in counts:
        radii = np.sqrt(squares[np.arange(len(places)), nearest[:, count]].clip(1e-12))
        i = np.argmin(p * np.log(radii) + log_density[nearest[:, : count + 1]].mean(axis=1))
        yield Peak(count / (2 * n), np.eye(p), places[i], radii[i] / np.sqrt(p + 2))


def _ridges(z: Array) -> Iterator[Peak]:
    """Yield the bin along some direction that most exceeds its neighbours.

    A ridge looks wide from a direction that is slightly off. So the bins narrow step by step, and
    each step tries directions about the best of the last.
    """
    p, z = z.shape[1], z[:: -(-len(z) // (2 * MOST_DRAWS))]
    if p > MOST_COLUMNS_FOR_RIDGE:
        return
    rng = np.random.default_rng(0)  # any directions will do
    directions, found = rng.normal(size=(min(TRIALS, 6**p), p)), []
    for width in BIN_WIDTHS:
        directions /= np.c_[np.sqrt(_squares(directions))]
        # Each bin is made of two halves, so that some bin holds any ridge whole.
        places, count = ((directions @ z.T).clip(-4, 4) + 4) * (2 / width), int(16 / width) + 1
        cells = places.astype(int) + count * np.c_[: len(directions)]
        halves = np.bincount(cells.ravel(), minlength=count * len(directions)).reshape(-1, count)
        bins = halves[:, 1:] + halves[:, :-1]
        below = len(z) * special.ndtr(np.arange(count + 1) * width / 2 - 4)
        surplus = np.sqrt(bins + 1) - np.sqrt(below[2:] - below[:-2] + 1)  # over a Gaussian's
        excess = surplus[:, 2:-2] - (surplus[:, :-4] + surplus[:, 4:]) / 2
        i, j = np.unravel_index(excess.argmax(), excess.shape)
        share, centre = (bins[i, j + 2] / 2 + 1) / len(z), np.array([(j + 3) * width / 2 - 4])
        found.append((excess[i, j], Peak(share, directions[[i]], centre, width / 3)))
        best = directions[np.argsort(-excess.max(axis=1))[: 2 * p]].repeat(4 * p, axis=0)
        directions = best + width / 2 * rng.normal(size=best.shape)
    yield max(found, key=lambda pair: pair[0])[1]


def _fitted(seed: Peak, z: Array, log_density: Array) -> Peak:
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
        peak = Peak(min((size + 1) / len(z), 0.5), axes, axes @ mean, np.sqrt(variance))
    return peak


def _squares(points: Array) -> Array:
    return np.asarray(np.einsum("np,np->n", points, points))
