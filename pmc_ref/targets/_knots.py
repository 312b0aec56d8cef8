"""Where on the line to look for a density's mass: its bulk, tails, edges and narrow peaks.

No quadrature rule can find mass that lies between its nodes, so knots are laid out first.
"""

from collections.abc import Callable

import numpy as np

from pmc_ref._core.checks import Array

#: Maps points on the line, in an array of any shape, to their log densities.
type LineFunction = Callable[[Array], Array]

#: Tails are followed this far, where squares still have room.
FARTHEST = 1e100
#: Edges are approached to this share of the range, which leaves room for a pole's density.
_NEAREST = 1e-200
#: A term whose log is this far below the largest is lost to rounding in their sum.
_LOG_NEGLIGIBLE = 40
#: A tail is tried this many knots at a time, since formulas tend to break down farther out.
_BATCH = 8
#: The highest peaks that are climbed. A density that is rough from rounding has no end of them.
_MOST_PEAKS = 256
#: Within this much of a peak's log density, the peak is flat and needs no more knots.
_FLAT = 0.01


def scan(low: float, high: float, centre: float = 0, unit: float = 1) -> Array:
    """Return points at which to look for a density that nothing is known about."""
    distances = np.r_[np.linspace(0, 50, 501), np.geomspace(1e-12, 1e12, 385)] * unit
    origins = [x for x in (low, centre, high) if np.isfinite(x)]
    evenly = np.linspace(low, high, 2049) if np.isfinite(high - low) else np.empty(0)
    return np.append(np.add.outer(origins, np.r_[-distances, distances]), evenly)


def with_tails(log_density: LineFunction, low: float, high: float, landmarks: Array) -> Array:
    """Return the landmarks, the finite edges, and knots at doubling distances into each tail."""
    knots = np.unique(np.clip(np.r_[landmarks, low, high], low, high))
    knots = knots[np.isfinite(knots)]
    # The first step must reach well past the rounding of a lone landmark.
    step = max(np.ptp(knots), 1024 * np.spacing(np.abs(knots).max()))
    distances = step * 2.0 ** np.arange(max(np.log2(FARTHEST) - np.log2(step), 3))
    tails = []
    for start, edge in ((knots[0], low), (knots[-1], high)):
        if np.isfinite(edge):
            continue
        most = -np.inf
        for first in range(0, len(distances), _BATCH):
            batch = distances[first : first + _BATCH]
            tails.append(start + np.sign(edge) * batch)
            # A cell at a distance d adds about d^3 times its density to the variance.
            gains = log_density(tails[-1]) + 3 * np.log(batch)
            most = max(most, gains.max())
            if gains[-1] == -np.inf or gains[-1] < most - _LOG_NEGLIGIBLE:
                break
    return np.unique(np.concatenate([knots, *tails]))


def towards_edge(log_density: LineFunction, edge: float, reach: float) -> Array:
    """Return knots at doubling distances from an edge up to `edge + reach`, the nearest first."""
    spacing = max(float(np.spacing(abs(edge))), _NEAREST * abs(reach))
    halvings = np.arange(max(np.log2(abs(reach) / spacing) - 3, 2))  # down to 8 spacings
    distances = abs(reach) / 2.0 ** halvings[::-1]
    knots = edge + np.sign(reach) * distances
    bulk = distances[np.argmax(log_density(knots) + np.log(distances))]
    # Too near the edge, floats are too coarse; too near the bulk, the density is no power law.
    nearest = np.searchsorted(distances, np.sqrt(spacing) * np.sqrt(bulk))
    return np.asarray(knots[min(nearest, len(knots) - 2) :])


def around_peaks(log_density: LineFunction, knots: Array) -> Array:
    """Find the peaks that are narrow beside the gaps between knots, and return knots on them."""
    from scipy.optimize import elementwise

    def depth(x: Array) -> Array:  # SciPy needs values that are finite, even when multiplied
        return -log_density(x).clip(-1e150, 1e150)

    # A peak is narrow if the density has fallen by a factor of e at a neighbouring knot.
    depths = depth(knots)
    falls = np.array([depths[:-2], depths[2:]]) - depths[1:-1]
    peaks = 1 + np.flatnonzero((falls.min(axis=0) >= 0) & (falls.max(axis=0) > 1))
    peaks = peaks[np.argsort(depths[peaks])[:_MOST_PEAKS]]
    if not peaks.size:
        return np.empty(0)
    before, after = knots[peaks - 1], knots[peaks + 1]
    with np.errstate(all="ignore"):
        found = elementwise.find_minimum(
            depth, (before, knots[peaks], after), tolerances={"xrtol": 1e-14, "fatol": _FLAT / 10}
        )
    tops = np.where(np.isfinite(found.x), found.x, knots[peaks])
    halvings = 2.0 ** -np.arange(60)[:, np.newaxis]  # more than a float has bits
    around = np.vstack([tops + halvings * (end - tops) for end in (before, after)])
    return np.append(tops, around[np.abs(depth(around) - depth(tops)) > _FLAT])
