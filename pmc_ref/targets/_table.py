"""A distribution on the line as a table of cells, for fast draws by inversion.

Inside a cell, the distribution function and its inverse are cubics that match the density at both
ends (Hörmann and Leydold, 2003, "Continuous random variate generation by fast numerical
inversion"). Beside a pole they are powers.

SciPy's `NumericalInverseHermite` has only the cubics, and so rounds 2.0% of Beta(0.1, 0.1) to 1
where 1.2% is right. Of SciPy's splines, `CubicHermiteSpline` overflows in narrow cells,
`PchipInterpolator` ignores the density, and rounding in `BPoly` biases a die at 1e15 by a tenth.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError

#: The aim for the error in a probability, and the most that is accepted. A billion draws would be
#: needed to see the first, even in a tail.
AIM, LIMIT = 1e-9, 1e-7
#: The most cells in a table, which then takes some 20 MB.
MAX_CELLS = 2**18
#: No narrower cell is cut, as its density could overflow.
NARROWEST = 1e-300
#: A cell is tested by cutting it at this share of its width. At the middle, a cubic would match any
#: density that is symmetric in the cell, however wrong it was elsewhere.
_CUT = 0.4721
#: No cell holds more of the mass than this, so that no one lucky test vouches for much of it.
_HEAVIEST = 1 / 64
#: The masses themselves must be this many times better than `AIM`, since they give the moments.
_STRICTER = 1e4
#: A density this many times the cell's mean, at one end, can hide mass outside all of its nodes.
_PACKED = 100

#: Five rows with a column for each cell: its two ends, its mass, and the density at its ends.
CellRows = Array


class InverseTable:
    """Cells with known masses. If `discrete`, a cell holds the points left, left + 1, ..."""

    def __init__(self, cells: CellRows, *, discrete: bool = False) -> None:
        cells = cells[:, cells[2] > 0]
        self.cells, self.discrete = cells[:, np.argsort(cells[0])], discrete
        self.left, self.right, mass = self.cells[:3]
        self.total = float(mass.sum())
        cumulative = np.cumsum(mass)
        self.upper = cumulative / cumulative[-1]
        self.lower = np.r_[0, self.upper[:-1]]
        self.slopes = _slopes(self.cells)

    def quantile(self, u: Array) -> Array:
        """Return the smallest points at which the distribution function reaches `u`, ``(n,)``."""
        k = np.searchsorted(self.upper, u)
        lower, left, right = self.lower[k], self.left[k], self.right[k]
        share = (u - lower) / (self.upper[k] - lower)
        slopes = 1 / self.slopes.take(k, axis=1)
        if not self.discrete:
            return _curve(share, 1 - share, slopes, left, right)
        width = np.maximum(np.round(right - left), 1)
        steps = np.ceil(_curve(share, 1 - share, slopes, 0 * width, width)) - 1
        return np.asarray(left + np.clip(steps, 0, width - 1))

    def cdf(self, x: Array) -> Array:
        """Return the probability of lying at or below each of `x`, ``(n,)``."""
        k = np.maximum(np.searchsorted(self.left, x, "right") - 1, 0)
        left, right = self.left[k], self.right[k]
        if self.discrete:
            x, left, right = np.floor(x - left) + 1, 0 * left, np.maximum(np.round(right - left), 1)
        x = np.clip(x, left, right)
        before, after = (x - left) / (right - left), (right - x) / (right - left)
        return _curve(before, after, self.slopes.take(k, axis=1), self.lower[k], self.upper[k])


def shifted(cells: CellRows, offset: float) -> CellRows:
    """Move cells along the line."""
    return np.vstack([cells[:2] + offset, cells[2:]])


def _slopes(cells: CellRows) -> Array:
    """Return the density at each cell's two ends, as a multiple of its mean over the cell."""
    left, right, mass = cells[:3]
    with np.errstate(all="ignore"):  # the limits keep zero and infinity as the marks of a pole
        slopes = np.nan_to_num(cells[3:] * (right - left) / mass, nan=1).clip(1e-6, 1e6)
    return np.asarray(np.where(np.isinf(cells[3:]), np.inf, slopes))


def _curve(before: Array, after: Array, slopes: Array, low: Array, high: Array) -> Array:
    """Rise from `low` to `high`, as the share `before` goes from 0 to 1 and `after` from 1 to 0.

    `slopes` are those at the two ends, relative to a straight line. At a pole one is infinite, or
    zero for the inverse, and the other is then the exponent.
    """
    first, last = slopes.clip(1 / 3, 3) - 1  # within these limits a cubic is monotone
    y = low + (high - low) * before * (1 + after * (first * after - last * before))
    if (poles := (slopes == 0) | (slopes == np.inf)).any():
        k = np.flatnonzero(poles[0])
        y[k] = low[k] + (high[k] - low[k]) * before[k] ** slopes[1, k]
        k = np.flatnonzero(poles[1])
        y[k] = high[k] - (high[k] - low[k]) * after[k] ** slopes[0, k]
    return np.asarray(np.clip(y, low, high))


def refine(
    knots: Array,
    masses: Callable[[Array], Array],
    density: Callable[[Array], Array],
    name: str,
    *,
    discrete: bool = False,
) -> CellRows:
    """Cut the cells between `knots` in two, until their curves predict the masses of the parts.

    `masses` maps rows of increasing points ``(k, n)`` to the masses ``(k - 1, n)`` between them.
    """
    heights = density(knots)
    ends = np.array([knots[:-1], knots[1:]])
    cells = np.vstack([ends, masses(ends), heights[:-1], heights[1:]])
    finished, finished_mass, count = [], 0.0, 0
    while cells.size:
        left, right, mass, at_left, at_right = cells
        cut = left + _CUT * (right - left)
        cut = np.round(cut).clip(left + 1, right - 1) if discrete else cut
        room = (left < cut) & (cut < right) & (right - left > NARROWEST)
        finished.append(cells[:, ~room])
        finished_mass += mass[~room].sum()
        cells, cut = cells[:, room], cut[room]
        if not cells.size:
            break
        left, right, mass, at_left, at_right = cells
        (first, second), at_cut = masses(np.array([left, cut, right])), density(cut)
        parts = np.array(
            [[left, cut, first, at_left, at_cut], [cut, right, second, at_cut, at_right]]
        )
        total = finished_mass + first.sum() + second.sum()
        misfit = _misfit(cells, cut, first)
        error = np.maximum(misfit, _STRICTER * np.abs(first + second - mass)) / total
        ceiling = np.nan_to_num(cells[3:], posinf=0).max(axis=0) * (right - left)
        packed = ceiling > np.maximum(_PACKED * mass, AIM * total / _PACKED)
        again = (error > AIM) | packed | (mass > _HEAVIEST * total)
        # A power law that fits beside a pole says nothing of the cubic that is cut off from it.
        untested = np.isinf(cells[3:]).any(axis=0) & np.isfinite(parts[:, 3:]).all(axis=1)
        again = np.hstack(tuple(again | (untested & (mass > AIM * total))))
        count += len(cut)
        if count + again.sum() > MAX_CELLS:
            if misfit.max() > LIMIT * total:
                raise PMCError(
                    f"the density of {name} cannot be followed near {cut[misfit.argmax()]:g}: it "
                    "is too rough there, swamped by rounding, or at odds with its own CDF"
                )
            again[:] = False
        cells = np.hstack(tuple(parts))
        finished.append(cells[:, ~again])
        finished_mass += cells[2, ~again].sum()
        cells = cells[:, again]
    return np.hstack(finished)


def _misfit(cells: CellRows, cut: Array, first: Array) -> Any:
    """Return the error of either curve at `cut`, which has the mass `first` to its left."""
    left, right, mass = cells[:3]
    slopes, zero, one = _slopes(cells), np.zeros(len(cut)), np.ones(len(cut))
    with np.errstate(all="ignore"):
        place, share = (cut - left) / (right - left), np.nan_to_num(first / mass).clip(0, 1)
        forward = _curve(place, 1 - place, slopes, zero, one)
        backward = _curve(share, 1 - share, 1 / slopes, zero, one)
    return np.abs(mass) * np.maximum(np.abs(forward - share), np.abs(backward - place))
