"""Calling a density far from its mass, where users' arithmetic overflows or fails."""

from collections.abc import Callable

import numpy as np

from pmc_ref._core.checks import Array

#: A log density whose shapes have been checked: ``(n, p)`` to ``(n,)``.
type Density = Callable[[Array], Array]


def errors_as_nan(density: Density) -> Density:
    """Return NaN at the points where `density` raises, as ``math.exp`` or a table's range can."""

    def attempt(x: Array) -> Array:
        try:
            return density(x)
        except ArithmeticError, ValueError:
            if len(x) < 2:
                return np.full(len(x), np.nan)
            return np.concatenate([attempt(half) for half in np.array_split(x, 2)])

    return attempt


def nan_as_outside(density: Density) -> Density:
    """Count a point at which `density` is NaN, or has overflowed, as outside the support."""

    def finite(x: Array) -> Array:
        values = density(x)
        return np.where(values < np.inf, values, -np.inf)

    return finite
