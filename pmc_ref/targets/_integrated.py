"""A product of continuous factors on the line, by adaptive Chebyshev quadrature.

Each cell holds the polynomial through the density at 17 Chebyshev points, and the worst cells are
halved until all are good. Integrals of the polynomials give the moments; inverting them gives
draws. See Trefethen (2013), "Approximation Theory and Approximation Practice".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._line import LineProduct, require_mass

#: Errors, as shares of the mass: the aim for each cell, and the most allowed in all.
AIM, LIMIT = 1e-14, 1e-6
MAX_CELLS = 20_000

_NODES = chebyshev.chebpts2(17)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, 16))
_WEIGHTS = chebyshev.chebval(1, chebyshev.chebint(_TO_SERIES, lbnd=-1))


class Integrated(LineProduct):
    def __init__(self, factors: Sequence[Target], low: float, high: float) -> None:
        super().__init__(factors, low, high)
        knots = self._landmarks()
        knots = np.r_[
            self._tail(knots, -1)[::-1] if low == -np.inf else [],
            knots,
            self._tail(knots, +1) if high == np.inf else [],
        ]
        width = np.ptp(knots)
        first = self._edge(low, +width / 4) if low > -np.inf else knots[:1]
        last = self._edge(high, -width / 4) if high < np.inf else knots[-1:]
        knots = np.unique(np.clip(np.r_[first, knots, last], first[0], last[0]))
        self._cells, log_values = self._refine(np.column_stack([knots[:-1], knots[1:]]))
        self._finish(_nodes(self._cells), log_values + np.log(_WEIGHTS))
        peaks = np.maximum(log_values.max(axis=1, keepdims=True), np.finfo(float).min)
        self._series = _TO_SERIES @ np.exp(log_values - peaks).T

    def _edge(self, edge: float, reach: float) -> Array:
        """Return knots at doubling distances from an edge, and cover the first gap."""
        ulp = max(float(np.spacing(abs(edge))), 1e-200 * abs(reach))
        doublings = np.arange(max(int(np.log2(abs(reach) / ulp)) - 3, 3))[::-1]
        knots = edge + reach / 2.0**doublings
        distances = np.abs(knots - edge)
        # Too near the edge, floats are too coarse; too far, the density is no power law.
        with np.errstate(invalid="ignore", divide="ignore"):
            powers = np.diff(self._unnormalised(knots)) / np.diff(np.log(distances))
            rounding = ulp / distances[:-2]
            bend = np.nan_to_num(np.abs(np.diff(powers)) - 8 * rounding, nan=np.inf)
        best = int(np.argmin(np.maximum.accumulate(np.maximum(bend, 0)) + rounding))
        self._close(edge, knots[best], knots[best + 1], outward=False)
        return np.asarray(knots[best:])

    def _refine(self, cells: Array) -> tuple[Array, Array]:
        """Halve the worst cells until none is left. Return them with log(density · width / 2)."""
        log_values = self._evaluate(cells)
        while True:
            errors, hidden = _errors(cells, log_values)
            middles = cells.mean(axis=1)
            room = np.diff(cells)[:, 0] > np.maximum(4 * np.spacing(np.abs(middles)), 1e-290)
            need = np.where(room, np.maximum(errors, hidden), 0)
            worst = need > max(AIM, need.max() / 100)
            if not worst.any() or len(cells) > MAX_CELLS:
                break
            halves = np.r_[
                np.column_stack([cells[worst, 0], middles[worst]]),
                np.column_stack([middles[worst], cells[worst, 1]]),
            ]
            cells = np.r_[cells[~worst], halves]
            log_values = np.r_[log_values[~worst], self._evaluate(halves)]
        if errors.sum() > LIMIT:
            raise PMCError(
                f"the product cannot be integrated near {middles[errors.argmax()]:g}: it has a "
                "pole there that may hold infinite mass, or rounding swamps its log density. "
                "If a custom factor ends there, give it its support="
            )
        return cells, log_values

    def _evaluate(self, cells: Array) -> Array:
        return np.asarray(self._unnormalised(_nodes(cells)) + np.log(np.diff(cells) / 2))

    def _sample_cells(self, cells: Any, rng: np.random.Generator) -> Array:
        integrals, u = chebyshev.chebint(self._series, lbnd=-1), rng.random(len(cells))
        t = np.empty(len(cells))
        for start in range(0, len(cells), 4096):  # in pieces that fit the cache
            rows = slice(start, start + 4096)
            t[rows] = _invert(self._series[:, cells[rows]], integrals[:, cells[rows]], u[rows])
        low, high = self._cells[cells].T
        return np.asarray(low + (high - low) * (t + 1) / 2)


def _nodes(cells: Array) -> Array:
    return np.asarray(cells[:, :1] + np.diff(cells) * (_NODES + 1) / 2)


def _errors(cells: Array, log_values: Array) -> tuple[Array, Array]:
    """Return each cell's error as a share of the whole, and the share that a peak could hide."""
    top = require_mass(log_values)
    values = np.exp(log_values - top)
    masses = values @ _WEIGHTS
    # Far cells matter more to the variance than to the mass.
    squares = ((cells - cells[masses.argmax()].mean()) ** 2).max(axis=1)
    importance = 1 / masses.sum() + squares / max(masses @ squares, 1e-300)
    errors = np.abs(values @ _TO_SERIES[-2:].T).sum(axis=1)
    # Where the log density falls steeply from its best node, it may rise as much beside it.
    best = log_values.argmax(axis=1)[:, np.newaxis]
    trio = np.take_along_axis(log_values, np.clip(best + np.arange(-1, 2), 0, 16), axis=1)
    with np.errstate(invalid="ignore"):
        fall = np.nan_to_num(trio[:, 1:2] - trio, nan=0, posinf=0).max(axis=1)
    hidden = np.where(fall > 2, np.exp(np.minimum(trio[:, 1] + 2 * fall - top, 0)), 0)
    return errors * importance, hidden


def _invert(density: Array, integral: Array, u: Array) -> Array:
    """Solve integral(t) = u integral(1) for each column, by Newton's method inside a bracket."""
    whole = integral.sum(axis=0)
    t, low, high = 2 * u - 1, np.full(len(u), -1.0), np.ones(len(u))
    active = np.arange(len(u))
    for _ in range(100):
        excess = chebyshev.chebval(t[active], integral, tensor=False) - u * whole
        unsolved = np.abs(excess) > 1e-14 * whole
        if not unsolved.any():
            break
        if not unsolved.all():
            density, integral = density[:, unsolved], integral[:, unsolved]
            active, excess, u, whole, low, high = (
                array[unsolved] for array in (active, excess, u, whole, low, high)
            )
        now = t[active]
        low, high = np.where(excess < 0, now, low), np.where(excess > 0, now, high)
        with np.errstate(divide="ignore", over="ignore"):
            newton = now - excess / chebyshev.chebval(now, density, tensor=False)
        t[active] = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
    return t
