"""Turning ``samples`` into K factors with matching, usable columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_array, brief
from pmc_ref._draws.convert import as_draws
from pmc_ref._draws.draws import Columns, Draws
from pmc_ref.errors import PMCError, Remedy, concerning

_FORMS = (
    "pass an array (S, K, p) with one row for each draw, or a list of the K factors, each "
    "(S_k,), (S_k, p) or (chains, draws, p); for an array (K, S, p), pass list(samples)"
)


def as_factors(samples: Any, columns: Columns = None) -> list[Draws]:
    """Return the factors, each with the same columns in the same order."""
    if not isinstance(samples, list | tuple):
        is_table_or_result = hasattr(samples, "columns") or hasattr(samples, "draws")
        if isinstance(samples, Mapping | Draws) or is_table_or_result:
            raise PMCError(f"samples is a single {type(samples).__name__}; {_FORMS}")
        array = as_array(samples, "samples")
        if array.ndim != 3 or array.shape[0] < array.shape[1]:
            raise PMCError(f"samples has shape {array.shape}; {_FORMS}")
        samples = list(np.swapaxes(array, 0, 1))
    if len(samples) < 2:
        raise PMCError(f"a product needs at least two factors, not {len(samples)}; {_FORMS}")
    factors = [_as_factor(x, k, columns) for k, x in enumerate(samples)]
    named = [factor.names for factor in factors if factor.names]
    if any(set(names) != set(named[0]) for names in named):
        shared = [name for name in named[0] if all(name in names for names in named)]
        local = list(dict.fromkeys(n for names in named for n in names if n not in shared))
        raise PMCError(
            f"the factors have different columns: all have {brief(shared)}, but only some have "
            f"{brief(local)}",
            remedies=[Remedy("name the shared parameters", "columns=")],
        )
    widths = [factor.values.shape[2] for factor in factors]
    if len(set(widths)) > 1:
        raise PMCError(
            f"the factors have different numbers of columns, {brief(widths)}",
            remedies=[Remedy("pick the shared parameters", "columns=")],
        )
    if not named:
        return factors
    if len(named) < len(factors) and len(set(named)) > 1:
        raise PMCError(
            "some factors have unnamed columns, and the named ones differ in their order; "
            "name them all, or fix the order with the same columns in every factor"
        )
    return [
        as_draws(factor, columns=named[0])
        if factor.names and factor.names != named[0]
        else replace(factor, names=named[0])
        for factor in factors
    ]


def notes_on(factors: list[Draws]) -> tuple[str, ...]:
    """Return each distinct note on how the factors were read."""
    return tuple(dict.fromkeys(note for factor in factors for note in factor.notes))


def _as_factor(draws: Any, k: int, columns: Columns) -> Draws:
    with concerning(k) as name:
        return as_draws(draws, name=name, columns=columns)


def as_tuples(samples: Any) -> Array:
    """Return equally long factors as rows of tuples, ``(S, K, p)``."""
    if isinstance(samples, np.ndarray) and samples.ndim == 3:
        array = as_array(samples, "samples")
        if len(array) >= array.shape[1] >= 2 and array.size and np.isfinite(array).all():
            return array  # anything else gets its message below
    factors = as_factors(samples)
    if weighted := [k for k, factor in enumerate(factors) if factor.weights is not None]:
        raise PMCError(
            f"factor {weighted[0]} has weights, which rows that are paired as given cannot carry",
            weighted[:1],
            remedies=[Remedy("let them be used", "product.estimate")],
        )
    points = [factor.points for factor in factors]
    if len({len(x) for x in points}) > 1:
        raise PMCError(
            f"samples pairs rows as given, so the factors need equally many draws, not "
            f"{brief([len(x) for x in points])}; product.estimate takes unequal factors"
        )
    return np.stack(points, axis=1)
