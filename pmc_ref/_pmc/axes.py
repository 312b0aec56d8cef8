"""The axes along which the factors are examined, and how finely their draws resolve each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._pmc.components import MOST_DRAWS, independent_components
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.windows import Line
from pmc_ref._stats.mixtures import gaussian
from pmc_ref._stats.peak_search import ridge_direction

#: With more columns than this, a search for axes would find mostly noise.
MOST_COLUMNS = 30

_GAP = "do not overlap: there is no place where all have draws"
_SPIKE = "share a spike that is too narrow for their draws to measure"


@dataclass(frozen=True, eq=False)
class ExaminedAxis:
    """The draws along one direction, and what windows can and cannot see there."""

    direction: Array  # takes a point, less the centre, to this coordinate
    line: Line
    narrowest: float | None = None  # the least width that is well filled, if any is
    spike: float = np.inf  # the least width within which the factors pile up together
    problem: str = ""  # why no fit can be trusted, if none can


def find_axes(factors: Factors, *, with_windows: bool) -> tuple[list[ExaminedAxis], float]:
    """Return the axes, and the standard error of a small turn of one towards another."""
    p, cov = factors.dim, factors.geometry.cov
    columns = np.diag(np.diag(cov) ** -0.5)
    if not with_windows or p > MOST_COLUMNS:
        return list(map(ExaminedAxis, columns, _lines(factors, columns), strict=True)), 0.0
    if p == 1:
        return [_examine(factors, columns[0], next(_lines(factors, columns)), 0.0)], 0.0

    turn = min(factors.effective.sum(), MOST_DRAWS) ** -0.5
    # Windows narrower than this share of a factor's spread would see only the axes' own error.
    limit = calibration.RESOLUTION * turn * np.sqrt(p - 1)
    # The search can miss a spike below that limit, so each column and likely ridge is tried first.
    suspects = np.vstack([columns, _likely_ridge(factors)])
    for direction, line in zip(suspects, _lines(factors, suspects), strict=True):
        widths = min(limit, 0.1) * line.spread * np.array([2, 1, 0.5, 0.25])
        if any(map(line.has_spike, widths[widths > _grain(factors, direction)])):
            axes = list(map(ExaminedAxis, columns, _lines(factors, columns), strict=True))
            j = np.argmax(direction**2 * np.diag(cov))
            axes[j] = replace(axes[j], spike=widths[0], problem=_SPIKE)
            return axes, turn
    directions = independent_components(factors.points, cov)
    lines = _lines(factors, directions)
    return [_examine(factors, *pair, limit) for pair in zip(directions, lines, strict=True)], turn


def _likely_ridge(factors: Factors) -> Array:
    """Return the direction of the pooled draws' likeliest ridge, scaled as axes are."""
    x = np.vstack([x[:: 1 + len(x) * len(factors) // 10_000] for x in factors.points])
    pooled = gaussian(x)
    direction = ridge_direction(pooled.standardized(x)[0].T) @ pooled.whiteners[0]
    return np.asarray(direction / np.sqrt(direction @ factors.geometry.cov @ direction))


def _lines(factors: Factors, directions: Array) -> Iterator[Line]:
    for draws in zip(*factors.along(directions), strict=True):
        yield Line(draws, factors.times)


def _grain(factors: Factors, direction: Array) -> float:
    """Return the width below which windows would see the steps of a lattice."""
    steps = [abs(direction[j]) * np.median(np.diff(c.values)) for j, c in factors.lattices.items()]
    return float((calibration.DETAIL + 1) * sum(steps))


def _examine(factors: Factors, direction: Array, line: Line, limit: float) -> ExaminedAxis:
    """Narrow the windows as far as it pays to, and look for a gap or a spike there."""
    least = max(limit * line.spread, _grain(factors, direction))
    narrowest = line.narrowest(least, factors.effective.min() ** -0.5)
    if not line.windows((narrowest or line.widest) / calibration.DETAIL, 4).shares.size:
        return ExaminedAxis(direction, line, problem=_GAP)
    if (spike := _least_spike(line, narrowest or line.widest)) == np.inf:
        return ExaminedAxis(direction, line, narrowest)
    narrowest = line.narrowest(max(least, spike / 30), 0.0)
    spike = min(spike, _least_spike(line, narrowest or line.widest))
    is_resolved = narrowest and spike >= calibration.DETAIL * narrowest
    return ExaminedAxis(direction, line, narrowest, spike, "" if is_resolved else _SPIKE)


def _least_spike(line: Line, finest: float) -> float:
    """Return the least width, down to about `finest`, within which the factors pile up."""
    longest = line.spread / calibration.DETAIL  # wider windows would take any mode for a spike
    widths = longest / 2 ** np.arange(max(np.log2(longest / finest), 0) + 0.5)
    return next((width for width in widths[::-1] if line.has_spike(width)), np.inf)
