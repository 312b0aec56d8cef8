"""The edges of a support: those that the user gives, and those that the draws show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, find_columns
from pmc_ref.errors import PMCError


def as_bounds(bounds: Any, draws: Draws, name: str) -> Array:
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


def find_edges(
    column: Array, low: float, high: float, effective: float
) -> tuple[float, float, bool]:
    """Return the edges that a column's draws come near, and whether its density jumps at one."""
    values = np.sort(column)
    # Scales and probabilities often come without their bounds, so 0 and 1 are tried too.
    natural = (0.0, 1.0) if values[0] >= 0 else (-np.inf, 0.0)
    low, jump_low = _edge(values, low, natural[0], effective)
    high, jump_high = _edge(-values[::-1], -high, -natural[1], effective)
    return low, -high, jump_low or jump_high


def _edge(values: Array, bound: float, natural: float, effective: float) -> tuple[float, bool]:
    """Find the lower edge of sorted draws, if any, and tell whether the density jumps there."""
    edge = max(bound, natural) if natural <= values[0] else bound
    # In a tail, the lowest draws are far apart. At a jump, they are as close as the next ones.
    k = int(len(values) / effective * min(20, effective / 30))
    spread = values[k] - values[0]
    if effective >= 300 and spread < 0.25 * (values[10 * k] - values[k]):
        spacing = values[np.searchsorted(values, values[0], side="right")] - values[0]
        return (edge if values[0] - edge <= max(spread, spacing) else values[0] - spacing), True
    return (edge if values[0] - edge < 2 * values.std() else -np.inf), False


def off_edges(column: Array, low: float, high: float) -> Array:
    """Move draws that were rounded onto an edge halfway to the nearest draw that was not."""
    inner = column[(column > low) & (column < high)]
    first = max((low + inner.min()) / 2, np.nextafter(low, np.inf))
    last = min((high + inner.max()) / 2, np.nextafter(high, -np.inf))
    return np.clip(column, first, last)
