"""The edges of a support: those that the user gives, and those that the draws show."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, find_columns
from pmc_ref.errors import PMCError

#: ``(low, high)``, with None or an infinite value for an open end.
Interval: TypeAlias = Sequence[float | None] | Array
#: One interval for every column, one for each, or a mapping from some columns to theirs.
Bounds: TypeAlias = (
    Interval | Sequence[Interval | None] | Mapping[str, Interval] | Mapping[int, Interval] | None
)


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
    for row, j in np.argwhere((x < result[:, 0]) | (x > result[:, 1]))[:1]:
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
    except (TypeError, ValueError, IndexError):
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

    Scales and probabilities often come without their bounds, so 0 and 1 count too.
    """
    least, most, reach = column.min(), column.max(), 2 * column.std()
    if least >= 0:
        low, high = max(low, 0), min(high, 1) if most <= 1 else high
    elif most <= 0:
        high = min(high, 0)
    near = (low if least - low < reach else -np.inf), (high if high - most < reach else np.inf)
    return sorted({near, (low, high)}) if np.isfinite(near).any() else []


def off_edges(column: Array, low: float, high: float) -> Array:
    """Move draws that were rounded onto an edge halfway to the nearest draw that was not."""
    inner = column[(column > low) & (column < high)]
    first = max((low + inner.min()) / 2, np.nextafter(low, np.inf))
    last = min((high + inner.max()) / 2, np.nextafter(high, -np.inf))
    return np.clip(column, first, last)
