"""A cheap stand-in for a posterior mean: a regression of parameters on features of their data.

The closer it comes, the more a residual shows of the posterior itself. A poor fit costs power,
and never causes a false alarm.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array

#: The values of a data set that enter one by one. Summaries use them all.
_LEADING = 120
#: The parts of n data sets, each ``(n, ...)``.
type Arrays = Sequence[NDArray[Any]]


def fit_predictor(theta: Array, data: Arrays) -> Callable[[Arrays], Array]:
    """Return a function from data sets to predictions of `theta`, ``(n, p)``."""
    leading = _leading(_tables(data))
    centre = np.median(leading, axis=0)
    unit = np.median(np.abs(leading - centre), axis=0)
    unit[unit == 0] = 1

    def features(data: Arrays) -> Array:
        tables = _tables(data)
        standard = (_leading(tables) - centre) / unit
        soft = standard / (1 + np.abs(standard) / 3)
        summaries = np.hstack([_summaries(table) for table in tables])
        logs = np.arcsinh(summaries / unit.min())
        return np.column_stack([np.ones(len(soft)), standard, soft, soft**2, summaries, logs])

    x = features(data)
    # Giving less weight to large residuals keeps heavy tails from ruling the fit.
    weights = 1 / np.maximum(np.abs(x / (np.abs(x).mean(axis=0) + 1e-300)).mean(axis=1), 1)
    for _ in range(3):
        design = x * weights[:, np.newaxis]
        scale = np.linalg.norm(design, axis=0) + 1e-300
        design /= scale
        gram = design.T @ design + 1e-10 * np.eye(len(scale))
        coefficients = np.linalg.solve(gram, design.T @ (theta * weights[:, np.newaxis]))
        coefficients /= scale[:, np.newaxis]
        misfit = np.abs(theta - x @ coefficients)
        weights = 1 / np.maximum(
            (misfit / (3 * np.median(misfit, axis=0) + 1e-100)).mean(axis=1), 1
        )
    return lambda data: features(data) @ coefficients


def _leading(tables: list[Array]) -> Array:
    share = max(_LEADING // len(tables), 1)
    return np.hstack([table.reshape(len(table), -1)[:, :share] for table in tables])


def _tables(data: Arrays) -> list[Array]:
    """Join the parts that have equally many observations, as covariates and a response do."""
    groups: dict[int, list[Array]] = {}
    for table in map(_table, data):
        groups.setdefault(table.shape[2], []).append(table)
    return [np.concatenate(group, axis=1) for group in groups.values()]


def _table(data: NDArray[Any]) -> Array:
    """Return data sets as ``(n, variables, observations)``; observations are the longest axis."""
    values = np.atleast_3d(data.reshape(len(data), -1) if data.ndim == 1 else data).astype(float)
    values = np.moveaxis(values, 1 + int(np.argmax(values.shape[1:])), -1)
    values = np.clip(np.where(np.isnan(values), 0, values), -1e30, 1e30)
    return np.ascontiguousarray(values.reshape(len(data), -1, values.shape[-1]))


def _summaries(table: Array) -> Array:
    """Return each variable's mean, spread and quantiles, and its regression on the others."""
    n, variables, count = table.shape
    ranks = np.unique(np.linspace(0, count - 1, 9 if variables <= 8 else 1).round().astype(int))
    parts = [table.mean(axis=2), table.std(axis=2), np.sort(table, axis=2)[:, :, ranks]]
    if 1 < variables <= 12:  # perhaps covariates beside a response
        gram = table @ table.swapaxes(1, 2)
        diagonal = np.einsum("nii->ni", gram)
        diagonal += 1e-6 * diagonal + 1e-30
        precision = np.linalg.inv(gram)
        parts += [gram, precision / np.einsum("nii->ni", precision)[:, :, np.newaxis]]
    return np.hstack([part.reshape(n, -1)[:, :150] for part in parts])
