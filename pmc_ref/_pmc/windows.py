"""Finding the tuples near D = 0 along one axis: they are those that fit in a sliding window.

In many dimensions no tuple is near D = 0 in every direction. Along one axis plenty are, however
many columns there are besides.
"""

from collections.abc import Sequence

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._pmc.pairing import Regions, Rows, sparsity, tuple_shares
from pmc_ref._stats.repeats import moves

#: A window slides by its own width in this many steps.
STEPS = 12
#: The search for the narrowest window takes it down to this share of its width at a time.
NARROWING = 0.6


class Line:
    """One coordinate of every factor's draws."""

    def __init__(self, draws: Sequence[Array], times: Sequence[float]) -> None:
        self.times = np.array(times)[:, np.newaxis]
        self.orders = [np.argsort(u).astype(np.int32) for u in draws]
        self.sorted = [u[order] for u, order in zip(draws, self.orders, strict=True)]
        self.spreads = np.array([[_spread(u)] for u in self.sorted])
        precisions = self.spreads.ravel() ** -2
        #: The factors' weights in the consensus.
        self.weights = precisions / precisions.sum()
        #: The product's standard deviation, were the factors Gaussian.
        self.scale = float(precisions.sum() ** -0.5)
        #: A typical factor's.
        self.spread = self.scale * len(draws) ** 0.5
        self.widest = 3 * self.spread

    def consensus(self, places: Rows) -> Array:
        """Return this coordinate of each tuple's consensus, from its draws' `places` in order."""
        parts = zip(self.weights, self.sorted, places, strict=True)
        return np.asarray(sum(weight * u.take(row) for weight, u, row in parts))

    def narrowest(self, blur: float, precision: float) -> float | None:
        """Return the least width at which windows are still well filled, if there is one.

        Nothing is gained below `blur`, or below `precision` times the spread of the windows.
        """
        found, width, least = None, self.widest, blur
        while width > least:
            windows = self.windows(width, 2)
            # Two steps to a width make two sets of disjoint windows, each with half of the shares.
            if sparsity(windows.shares, windows.counts / self.times / 2) > 2:
                break
            places = self.sorted[0][windows.starts[0]]
            spread = np.sqrt(windows.shares @ (places - windows.shares @ places) ** 2)
            found, width, least = width, NARROWING * width, max(blur, precision * spread, 1e-12)
        return found

    def windows(self, width: float, steps: int = STEPS) -> Regions:
        """Slide a window along the axis, and keep the places where it holds every factor."""
        starts, counts = self._slide(width, steps)
        full = np.flatnonzero(counts.all(axis=0))
        return Regions(self.orders, starts[:, full], counts[:, full], tuple_shares(counts[:, full]))

    def has_spike(self, width: float) -> bool:
        """Tell whether two factors pile up within the same window, clearly beyond chance.

        Such a spike's share of the product grows without limit as it narrows, so it is unknown.
        """
        draws = self._slide(width, 4)[1]
        counts = draws / self.times + 0.5
        inside, beside = counts[:, 4:-4], np.maximum(counts[:, :-8], counts[:, 8:])
        z = np.sqrt(2 * inside) - np.sqrt(2 * beside)  # standard normal for Poisson counts
        is_piled = (inside > calibration.SPIKE_RATIO * beside) & (z > calibration.SPIKE_SCORE)
        is_piled &= calibration.DETAIL * width < 1.5 * self.spreads  # or it may be the whole factor
        is_seen = draws[self.weights.argmax(), 4:-4] > 0  # the other windows may skip a stretch
        return bool((is_piled[:, is_seen].sum(axis=0) > 1).any())

    def _slide(self, width: float, steps: int) -> tuple[Rows, Rows]:
        """Return where each window begins in each factor's sorted draws, and how many it holds."""
        # Only the stretches about the narrowest factor's draws need looking at.
        occupied = moves(np.floor(self.sorted[int(self.weights.argmax())] / width))
        stretches = np.unique(np.add.outer(occupied, np.arange(-2, 3)))
        edges = width * np.add.outer(stretches, np.arange(steps) / steps).ravel()
        below = np.array([u.searchsorted(edges) for u in self.sorted])
        return below[:, :-steps], below[:, steps:] - below[:, :-steps]


def _spread(ordered: Array) -> float:
    """Return the standard deviation of sorted draws, or less if long tails make most of it."""
    quarter = len(ordered) // 4
    return float(min(ordered.std(), 1.2 * (ordered[-quarter - 1] - ordered[quarter]) or np.inf))
