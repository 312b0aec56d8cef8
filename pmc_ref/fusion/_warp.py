"""Bounds, and the change of variables that makes a bounded coordinate look Gaussian."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._checks import Array
from pmc_ref._draws import Draws, _positions
from pmc_ref.errors import PMCError


def as_bounds(bounds: Any, draws: Draws, name: str) -> Array:
    """Return ``(low, high)`` for each column, with infinite open ends, and check the draws."""
    x = draws.points
    p = x.shape[1]
    result = np.tile([-np.inf, np.inf], (p, 1))
    if isinstance(bounds, Mapping):
        for column, pair in bounds.items():
            result[_positions(column, draws.names, p, name)] = _pairs(pair, 1)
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


@dataclass(frozen=True, eq=False)
class Warp:
    """For each column with a finite end in `support`, z = Φ⁻¹(I(expit(y - shift); a, b)).

    Here y is `to_line` of x, I is the Beta distribution function, and `shapes` holds the shift,
    a and b. So a Beta factor becomes exactly Gaussian, and on a half-line so does a Gamma factor.
    """

    support: Array
    shapes: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return z and the log Jacobian, for points strictly inside the support."""
        z, log_jacobian = x.copy(), np.zeros(len(x))
        for j in np.flatnonzero(np.isfinite(self.support).any(axis=1)):
            shift, a, b = self.shapes[j]
            y, log_slope = to_line(x[:, j], *self.support[j])
            y = y - shift
            lower = y < np.log(a / b)  # each tail is computed from its own end, to keep its digits
            shapes = np.where(lower, a, b), np.where(lower, b, a)
            tail = special.betainc(*shapes, special.expit(np.where(lower, y, -y)))
            z[:, j] = np.where(lower, 1, -1) * special.ndtri(np.maximum(tail, 1e-300))
            log_jacobian += log_slope + a * y - (a + b) * np.logaddexp(0, y) + z[:, j] ** 2 / 2
        return z, log_jacobian


def fit_warp(x: Array, bounds: Array, effective: float) -> tuple[Warp, Array]:
    """Warp the columns whose draws feel an edge; also return `x`, moved off the edges."""
    x = x.copy()
    support, shapes = np.tile([-np.inf, np.inf], (len(bounds), 1)), np.ones((len(bounds), 3))
    for j, (low, high) in enumerate(bounds):
        values = np.sort(x[:, j])
        # Scales and probabilities often come without their bounds, so 0 and 1 are tried too.
        natural = (0.0, 1.0) if values[0] >= 0 else (-np.inf, 0.0)
        low, sharp_low = _edge(values, low, natural[0], effective)
        high, sharp_high = _edge(-values[::-1], -high, -natural[1], effective)
        if np.isinf(low) and np.isinf(high):
            continue
        high = -high
        # A draw that was rounded onto an edge goes halfway to the nearest draw that was not.
        inner = values[(values > low) & (values < high)][[0, -1]]
        first, last = np.where(np.isinf([low, high]), inner, (inner + np.array([low, high])) / 2)
        column = np.clip(x[:, j], max(first, np.nextafter(low, 1e308)), None)
        column = np.clip(column, None, min(last, np.nextafter(high, -1e308)))
        y, log_slope = to_line(column, low, high)
        shifts = [0] if np.isfinite(high - low) else y.mean() + np.array([-6, -2, 0, 2, 6])
        likelihood, *shape = max(_fit_beta(y, shift) for shift in shifts)
        gain = likelihood + log_slope.mean() + np.log(2 * np.pi * np.e * column.var()) / 2
        if sharp_low or sharp_high or gain * effective > 5:
            x[:, j], support[j], shapes[j] = column, (low, high), shape
    return Warp(support, shapes), x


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


def _fit_beta(y: Array, shift: float) -> tuple[float, float, float, float]:
    """Fit expit(y - shift) ~ Beta(a, b); return y's mean log likelihood, the shift, a and b."""
    y = y - shift
    logs = np.array([y.mean(), 0]) - np.logaddexp(0, y).mean()
    shape = 0.5 + np.exp(logs) / (2 * max(1 - np.exp(logs).sum(), 1e-12))
    for _ in range(10):  # Newton's method
        slope = logs - special.digamma(shape) + special.digamma(shape.sum())
        curvature = np.diag(special.zeta(2, shape)) - special.zeta(2, shape.sum())
        shape = np.maximum(shape + np.linalg.solve(curvature, slope), shape / 4)
    return float(shape @ logs - special.betaln(*shape)), shift, shape[0], shape[1]
