"""The edges of a support: those that the user gives, and those that the draws show."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, find_columns
from pmc_ref.errors import PMCError

#: ``(low, high)``, with None or an infinite value for an open end.
type Interval = Sequence[float | None] | Array
#: One interval for every column, one for each, or a mapping from some columns to theirs.
type Bounds = (
    Interval | Sequence[Interval | None] | Mapping[str, Interval] | Mapping[int, Interval] | None
)

#: Draws come near a bound if they end within this many standard deviations of it.
NEAR = 2.0
#: They crowd against it if more than this many are within this many standard deviations of it. A
#: smooth tail that ends nearby does so about once in a thousand times.
CROWD, CROWDED = 5, 0.05


def as_bounds(bounds: Bounds, draws: Draws, name: str) -> Array:
    """Return ``(low, high)`` for each column, with infinite open ends, and check the draws."""
    x = draws.points
    p = x.shape[1]
    result = np.tile([-np.inf, np.inf], (p, 1))
    if isinstance(bounds, Mapping):
        for column, pair in bounds.items():
            result[find_columns(column, draws.names, p, name)] = _pairs(pair, 1)
    elif bounds is not None:
        result[:] = _pairs(bounds, p)
    for row, j in np.argwhere((x < result[:, 0]) | (x > result[:, 1]))[:1].tolist():
        raise PMCError(
            f"{name} has the value {x[row, j]:g} in {draws.column(j)}, outside its bounds "
            f"({result[j, 0]:g}, {result[j, 1]:g}); bounds must hold every factor's draws"
        )
    return result


def _pairs(bounds: Any, p: int) -> Array:
    try:
        pairs = (
            [bounds] if all(np.ndim(end) == 0 for end in bounds) and len(bounds) == 2 else bounds
        )
        ends = [(None, None) if pair is None else pair for pair in pairs]
        result = np.array(
            [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in ends], float
        )
        if (len(result) == p or pairs is not bounds) and (result[:, 0] < result[:, 1]).all():
            return result
    except TypeError, ValueError, IndexError:
        pass
    raise PMCError(
        f"bounds must be one pair (low, high), one pair for each of the {p} columns, or a mapping "
        f"from column to pair, with low < high and None for an open end; not {bounds!r}"
    )


def to_line(x: Array, low: float, high: float) -> tuple[Array, Array]:
    """Map an interval onto the line by y = log(x - low) - log(high - x); also give log dy/dx."""
    if np.isinf(low) and np.isinf(high):
        return x, np.zeros_like(x)
    above = np.log(x - low) if np.isfinite(low) else 0.0
    below = np.log(high - x) if np.isfinite(high) else 0.0
    width = np.log(high - low) if np.isfinite(high - low) else 0.0
    return np.asarray(above - below), np.asarray(width - above - below)


def from_line(y: Array, low: float, high: float) -> Array:
    """Invert `to_line`."""
    if np.isfinite(high - low):
        return np.asarray(low + (high - low) * special.expit(y))
    if np.isfinite(low):
        return low + np.exp(np.minimum(y, 300))
    return high - np.exp(np.minimum(-y, 300)) if np.isfinite(high) else y


def likely_supports(column: Array, low: float, high: float) -> list[tuple[float, float]]:
    """Return the intervals and half-lines, made of these bounds, whose ends the draws come near.

    Scales and probabilities often come without their bounds, so 0 and 1 count too if the draws
    crowd against them. A smooth tail may well end near one by chance, and the product lie past it.
    """
    ordered, sd = np.sort(column), column.std()
    floor, ceiling = natural_bounds(ordered[0], ordered[-1], sd)
    if ordered[CROWD] - floor < CROWDED * sd:
        low = max(low, floor)
    if ceiling - ordered[-1 - CROWD] < CROWDED * sd:
        high = min(high, ceiling)
    near = (
        low if ordered[0] - low < NEAR * sd else -np.inf,
        high if high - ordered[-1] < NEAR * sd else np.inf,
    )
    return sorted({near, (low, high)}) if np.isfinite(near).any() else []


def natural_bounds(least: float, most: float, sd: float) -> tuple[float, float]:
    """Return the ends of a scale or a probability, as far as draws with this range come near."""
    low = 0 if 0 <= least < NEAR * sd else -np.inf
    end = 1 if least >= 0 else 0
    return low, (end if 0 <= end - most < NEAR * sd else np.inf)


def off_edges(column: Array, low: float, high: float) -> Array:
    """Move draws that were rounded onto an edge halfway to the nearest draw that was not."""
    inner = column[(column > low) & (column < high)]
    first = max((low + inner.min()) / 2, np.nextafter(low, np.inf))
    last = min((high + inner.max()) / 2, np.nextafter(high, -np.inf))
    return np.clip(column, first, last)
