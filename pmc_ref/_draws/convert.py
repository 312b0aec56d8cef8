"""Turning draws, in any accepted form, into named chains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pmc_ref._core.checks import Array, as_array
from pmc_ref.errors import PMCError

Columns: TypeAlias = str | int | Sequence[str | int] | None
DrawsLike: TypeAlias = Any

#: In a DataFrame, these columns say which chain a row belongs to ...
CHAIN_COLUMNS = ("chain", ".chain", "chain__")
#: ... and these count its rows. Neither kind is a parameter.
COUNTER_COLUMNS = ("draw", ".draw", "draw__", "iteration", ".iteration", "iter", "iter__")


@dataclass(frozen=True, eq=False)
class Draws:
    """Finite draws ``(chains, draws, p)``, with their columns' names where they have any."""

    values: Array
    names: tuple[str, ...] | None = None
    weights: Array | None = None
    log_density: Array | None = None

    @property
    def points(self) -> Array:
        """The chains laid end to end, ``(chains * draws, p)``."""
        return self.values.reshape(-1, self.values.shape[2])

    def column(self, index: int) -> str:
        """Name a column in a message."""
        return f"column {self.names[index]!r}" if self.names else f"column {index}"


def as_draws(draws: Any, name: str = "draws", *, columns: Columns = None) -> Draws:
    """Accept an array, `Chains`, a DataFrame or a mapping, and keep only `columns`."""
    names: tuple[str, ...] | None
    if isinstance(draws, Draws):
        values, names = draws.values, draws.names
    elif hasattr(draws, "columns"):
        values, names = _from_table(draws, name, columns)
        columns = None
    elif isinstance(draws, Mapping):
        values, names = _from_mapping(getattr(draws, "data_vars", draws), name)
    elif hasattr(draws, "draws"):  # the result of one of our samplers: its layout is known
        values = as_array(draws.draws, name)
        values = values[np.newaxis] if values.ndim == 2 else values
        names = getattr(draws, "names", None)
    else:
        values, names = _from_array(as_array(draws, name), name), None
    if values.size == 0:
        raise PMCError(f"{name} is empty: its shape is {values.shape}")
    if columns is not None:
        chosen = find_columns(columns, names, values.shape[2], name)
        values = np.ascontiguousarray(values[:, :, chosen])
        names = names and tuple(names[j] for j in chosen)
    result = Draws(values, names)
    if not np.isfinite(values).all():
        chain, draw, j = np.argwhere(~np.isfinite(values))[0]
        place = f"draw {draw}" + (f" of chain {chain}" if len(values) > 1 else "")
        value = "NaN" if np.isnan(values[chain, draw, j]) else values[chain, draw, j]
        raise PMCError(f"{name} has {value} in {result.column(j)}, {place}; draws must be finite")
    return result


def join_chains(chains: Sequence[Array]) -> Array:
    """Stack chains ``(draws, p)``. Unequal ones are laid end to end, so that no draw is lost."""
    if len({len(chain) for chain in chains}) == 1:
        return np.stack(chains)
    return np.concatenate(chains)[np.newaxis]


def _from_array(array: Array, name: str) -> Array:
    if array.ndim in (1, 2):
        return array.reshape(1, len(array), array.shape[1] if array.ndim == 2 else 1)
    if array.ndim != 3:
        raise PMCError(
            f"{name} has shape {array.shape}; pass (draws,), (draws, p) or (chains, draws, p)"
        )
    if _looks_transposed(array):
        raise PMCError(
            f"{name} has shape {array.shape}: too few draws for so many chains. The layout must "
            "be (chains, draws, p); for (draws, chains, p), as emcee and CmdStanPy return it, "
            "pass np.swapaxes(draws, 0, 1). Independent draws go in as (draws, p)"
        )
    return array


def _looks_transposed(array: Array) -> bool:
    """Tell ``(draws, chains, p)`` from many short chains: time is the axis with smaller steps."""
    chains, draws, _ = array.shape
    if chains <= draws or array.size == 0 or not np.isfinite(array).all():
        return False
    if draws < 4:
        return True
    across, along = (np.abs(np.diff(array, axis=axis)).mean(axis=(0, 1)) for axis in (0, 1))
    if (along < 0.9 * across).any() != (across < 0.9 * along).any():
        return bool((across < 0.9 * along).any())
    return bool(draws < 50 or chains > 50 * draws)  # nearly independent draws: go by the shape


def _from_table(table: Any, name: str, columns: Columns) -> tuple[Array, tuple[str, ...] | None]:
    labels = [str(label) for label in table.columns]
    if repeated := sorted({label for label in labels if labels.count(label) > 1}):
        raise PMCError(f"{name} has more than one column called {repeated[0]!r}; rename them")
    by_label = {label: table[key] for label, key in zip(labels, table.columns, strict=True)}
    chain = next((by_label[label] for label in labels if label.lower() in CHAIN_COLUMNS), None)
    if chain is None and "chain" in getattr(getattr(table, "index", None), "names", ()):
        chain = table.index.get_level_values("chain")
    names = tuple(n for n in labels if n.lower() not in CHAIN_COLUMNS + COUNTER_COLUMNS)
    if columns is not None:
        names = tuple(names[j] for j in find_columns(columns, names, len(names), name))
    if not names:
        raise PMCError(f"{name} has no column of draws; it has {labels}")
    points = np.column_stack([as_array(by_label[n], f"column {n!r} of {name}") for n in names])
    # A table made from a bare array numbers its columns, which names nothing.
    named = names if any(isinstance(label, str) for label in table.columns) else None
    if chain is None or not len(points):
        return points[np.newaxis], named
    ids = np.asarray(chain).astype(str)
    return join_chains([points[ids == i] for i in dict.fromkeys(ids.tolist())]), named


def _from_mapping(mapping: Mapping[Any, Any], name: str) -> tuple[Array, tuple[str, ...]]:
    blocks: list[Array] = []
    names: list[str] = []
    for key, value in mapping.items():
        if {"chain", "draw"} <= set(getattr(value, "dims", ())):
            value = value.transpose("chain", "draw", ...)
        array = np.atleast_2d(as_array(value, f"{key!r} of {name}"))
        if blocks and array.shape[:2] != blocks[0].shape[:2]:
            raise PMCError(
                f"{key!r} of {name} has shape {array.shape}, but {names[0]!r} has "
                f"{blocks[0].shape[:2]}; every entry must be (chains, draws, ...)"
            )
        indices = [",".join(map(str, index)) for index in np.ndindex(array.shape[2:])]
        names += [f"{key}[{index}]" if index else str(key) for index in indices]
        blocks.append(array.reshape(*array.shape[:2], len(indices)))
    if not blocks:
        raise PMCError(f"{name} is an empty mapping")
    return _from_array(np.concatenate(blocks, axis=2), name), tuple(names)


def find_columns(columns: Columns, names: Sequence[str] | None, p: int, name: str) -> list[int]:
    """Find columns by index or name. ``beta`` also means all of ``beta[0]`` or ``beta.1``."""
    chosen: list[int] = []
    for column in np.atleast_1d(np.array(columns, dtype=object)):
        if isinstance(column, int | np.integer) and not isinstance(column, bool):
            found = [int(column) % p] if -p <= column < p else []
        elif names and column in names:
            found = [names.index(column)]
        else:
            found = [j for j, n in enumerate(names or ()) if is_element(n, str(column))]
        if not found:
            has = ", ".join(names) if names else f"{p} unnamed columns"
            raise PMCError(f"{name} has no column {column!r}; it has {has}")
        chosen += found
    if not chosen or len(set(chosen)) < len(chosen):
        raise PMCError(f"columns must name at least one column, each once, not {columns!r}")
    return chosen


def is_element(label: str, variable: str) -> bool:
    """Tell whether `label` is part of an array `variable`: ``z[1,2]``, or Stan's ``z.1.2``."""
    index = label[len(variable) + 1 :].replace(".", "")
    return label.startswith(f"{variable}[") or (
        label.startswith(f"{variable}.") and index.isdigit()
    )
