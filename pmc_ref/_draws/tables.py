"""Tables, from a DataFrame or a file alike: which columns place a row, and which hold numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws import arrays, producers
from pmc_ref._draws.draws import as_list
from pmc_ref._draws.producers import matches, positions
from pmc_ref._draws.sheet import Request, Sheet
from pmc_ref.errors import PMCError, Remedy

Column: TypeAlias = NDArray[Any]
Rows: TypeAlias = NDArray[np.intp]

#: A column of any name that rises in equal whole steps over this many rows only counts them.
_COUNTER_ROWS = 8


@dataclass(frozen=True)
class RawTable:
    """Columns of equal length, of numbers or of anything else."""

    name: str
    labels: list[str]
    columns: list[Column]
    #: Describes the bad cell in a row and column.
    explain: Callable[[int, int], PMCError] | None = None
    #: How many of the first columns are levels of an index, and so not parameters.
    levels: int = 0


def from_frame(frame: Any, name: str) -> RawTable:
    """Take the columns of a DataFrame, after those levels of its index that mean something."""
    keys = list(frame.columns)
    columns = [c for _, c in frame.items()] if hasattr(frame, "items") else [frame[k] for k in keys]
    levels = [n for n in getattr(getattr(frame, "index", None), "names", ()) if n and n not in keys]
    columns = [frame.index.get_level_values(level) for level in levels] + columns
    labels = [str(label) for label in levels + keys]
    return RawTable(name, labels, [np.asarray(column) for column in columns], levels=len(levels))


def from_table(table: RawTable, request: Request) -> Sheet:
    """Lay out a table, by its chain and draw columns where it has them."""
    name, columns = table.name, table.columns
    producers.require_draws(table.labels, name)
    if not columns or not len(columns[0]):
        raise PMCError(f"{name} is empty")
    asked = {str(column) for column in as_list(request.columns)}

    def placing(pattern: str) -> list[int]:
        found = [j for j in positions(pattern, table.labels) if table.labels[j] not in asked]
        return [j for j in found if not _fractional(columns[j])]

    # 1. The chain and draw columns put the rows in order.
    chain, draw = placing(producers.CHAIN), placing(producers.DRAW)
    ids = _chain_ids(table, chain[0]) if chain else None
    steps = [columns[j] for j in draw if columns[j].dtype.kind in "fiu"]
    step = max(steps, key=np.ptp, default=None)  # R's .draw, and not its .iteration
    rest = [j for j in range(len(columns)) if j not in {*chain, *draw, *_row_names(table)}]
    order, repeats = _order(ids, step, len(columns[0]))

    # 2. A draw that takes several rows is spread out into columns.
    if repeats.max() > 1:
        if (long := _widen(table, rest, order, repeats, ids)) is not None:
            return long
        if ids is not None:
            raise _repeated_draws(name)
        order = np.arange(len(order))  # the count starts again, for chains laid end to end
    lengths = [len(order)] if ids is None else np.bincount(ids).tolist()

    # 3. Columns that only count or label rows are left out.
    weights = f"{producers.WEIGHTS}|{producers.LOG_WEIGHTS}"
    rest = [j for j in rest if j >= table.levels or matches(weights, table.labels[j])]
    labels = {j: producers.posterior_label(table.labels[j]) for j in rest}
    rest = [
        j
        for j in rest
        if labels[j] is not None and not matches(producers.DIMENSION, table.labels[j])
    ]
    first_chain = order[: lengths[0]]
    counters = [j for j in rest if len(rest) > 1 and counts_rows(columns[j], first_chain)]
    counters = [j for j in counters if table.labels[j] not in asked or table.labels[j].isdecimal()]
    rest = [j for j in rest if j not in counters]
    if not rest:
        raise PMCError(f"{name} has no column of draws, only {brief(table.labels)}")
    values, text = _numbers([columns[j] for j in rest])

    def explain(row: int, j: int) -> PMCError:
        return table.explain(row, rest[j]) if table.explain else _bad_cell(table, row, rest[j])

    in_order = (order[1:] > order[:-1]).all()
    notes = [f"row counters left out: {brief([table.labels[j] for j in counters])}"]
    sheet = Sheet(
        name, values, [str(labels[j]) for j in rest], lengths, None if in_order else order
    )
    sheet = replace(sheet, notes=tuple(notes if counters else ()), text=text, explain=explain)
    return arrays.one_axis(sheet, request.chains) if ids is None else sheet


def counts_rows(column: Column, rows: Rows | slice = slice(None)) -> bool:
    """Tell whether a column is whole numbers that rise in equal steps, and may start again."""
    if column.dtype.kind not in "fiu" or _fractional(column):
        return False
    values = column[rows].astype(float)
    if len(values) < _COUNTER_ROWS or not np.isfinite(values).all() or np.abs(values).max() > 2**53:
        return False
    rises, restarts = np.diff(values) == values[1] - values[0], values[1:] == values[0]
    return bool(
        values[1] > values[0] and rises[: _COUNTER_ROWS - 1].all() and (rises | restarts).all()
    )


def _fractional(column: Column) -> bool:
    """Tell a parameter's values from labels, by the first of them."""
    start = column[:100]
    return column.dtype.kind == "f" and bool(
        (np.isfinite(start) & (start != np.floor(start))).any()
    )


def _row_names(table: RawTable) -> list[int]:
    found = positions(producers.ROW_NAMES, table.labels)
    for j in found:
        values = table.columns[j]
        # R makes repeated row names unique as 7, 7.1, 7.2, so only most of them are whole.
        if _fractional(values) and np.mean(values[~np.isnan(values)] % 1 != 0) > 0.9:
            raise PMCError(f"{table.name}: column {j + 1} from the left has draws but no name")
    return found


def _chain_ids(table: RawTable, j: int) -> Rows | None:
    """Number the chains from 0: in the order of their numbers, or else as they first appear."""
    column = table.columns[j]
    if column.dtype.kind == "f" and (missing := np.isnan(column)).any():
        row = int(np.argmax(missing))
        raise table.explain(row, j) if table.explain else _bad_cell(table, row, j)
    ids = (
        np.unique(column, return_inverse=True)[1] if column.dtype.kind in "fiu" else _codes(column)
    )
    return None if ids.max() + 1 == len(ids) else ids  # then it only numbers the rows


def _codes(column: Column) -> Rows:
    """Number a column's distinct values from 0, as they first appear."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], dtype=np.intp)


def _order(ids: Rows | None, step: Column | None, size: int) -> tuple[Rows, Rows]:
    """Return the rows by chain and then by draw, and how many rows each draw has."""
    keys = [key for key in (step, ids) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(size)
    if step is None:
        return order, np.ones(1, dtype=np.intp)
    new = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    return order, np.diff(np.flatnonzero(np.r_[True, new, True]))


def _widen(
    table: RawTable, rest: list[int], order: Rows, repeats: Rows, ids: Rows | None
) -> Sheet | None:
    """Turn a long table, with a row for each element of each draw, into a row for each draw.

    Its index columns, such as ``b_dim_0`` or ``Parameter``, run through the same values in every
    draw. Each other column becomes one for each element that it differs between. Return None if
    the table is not like that.
    """
    if np.ptp(repeats):
        return None
    rows = order.reshape(len(repeats), -1)
    labelling = [j for j in rest if not _fractional(table.columns[j]) or j < table.levels]
    for j in reversed(labelling):  # if the rows were shuffled, line up each draw's elements
        codes = _codes(table.columns[j])[rows]
        if (codes != codes[0]).any() and (np.sort(codes) == np.sort(codes[0])).all():
            rows = np.take_along_axis(rows, codes.argsort(kind="stable"), axis=1)
    cells = {j: table.columns[j][rows] for j in rest}
    constant = [j for j in rest if (cells[j] == cells[j][0]).all()]
    index: list[int] = []
    for j in constant:  # a second label for the same axis tells no more elements apart
        if len(_elements(cells, [*index, j])) > len(_elements(cells, index)):
            index.append(j)
    if len(_elements(cells, index)) < rows.shape[1]:
        return None
    if ids is None and not all(matches(producers.ELEMENT, table.labels[j]) for j in index):
        raise PMCError(
            f"in {table.name}, each draw has a row for every {table.labels[index[0]]!r}; if those "
            "are chains, call that column chain, and if not, add a chain column"
        )
    labels, columns = [], []
    for j in (j for j in rest if j not in constant and j >= table.levels):
        if counts_rows(table.columns[j]):
            continue
        axes = [i for i in index if _depends(cells, j, [other for other in index if other != i])]
        for element, at in _elements(cells, axes).items():
            label, suffix = table.labels[j], ",".join(map(str, element))
            plain = matches(r"\.?value", label) and any(isinstance(e, str) for e in element)
            labels.append(suffix if plain else f"{label}[{suffix}]" if axes else label)
            columns.append(cells[j][:, at])
    if not columns:
        return None
    lengths = [len(rows)] if ids is None else np.bincount(ids[rows[:, 0]]).tolist()
    note = f"one row for each {brief([table.labels[j] for j in index])} spread into columns"
    return Sheet(table.name, _numbers(columns)[0], labels, lengths, notes=(note,))


def _elements(cells: dict[int, Column], axes: Sequence[int]) -> dict[tuple[Any, ...], int]:
    """Return each combination of some index columns' values, and its first place in a draw."""
    found: dict[tuple[Any, ...], int] = {}
    for at, key in enumerate(_keys(cells, axes)):
        found.setdefault(key, at)
    return found


def _keys(cells: dict[int, Column], axes: Sequence[int]) -> list[tuple[Any, ...]]:
    width = next(iter(cells.values())).shape[1]
    return list(zip(*(cells[j][0].tolist() for j in axes), strict=True)) or [()] * width


def _depends(cells: dict[int, Column], j: int, others: Sequence[int]) -> bool:
    """Tell whether column `j` differs between elements that agree in the `others` index columns."""
    first = _elements(cells, others)
    same = cells[j][:, [first[key] for key in _keys(cells, others)]]
    return not np.array_equal(cells[j], same, equal_nan=same.dtype.kind == "f")


def _numbers(columns: list[Column]) -> tuple[Array, dict[int, int]]:
    """Return columns side by side, and for any that are not numbers, the first row that is not."""
    values, text = np.empty((len(columns), len(columns[0]))), {}
    for j, column in enumerate(columns):
        try:
            if column.dtype.kind in "cmM":
                raise TypeError(column.dtype)
            values[j] = column
        except (TypeError, ValueError, OverflowError):
            values[j] = np.nan
            text[j] = next((row for row, cell in enumerate(column) if not _is_number(cell)), 0)
    return values.T, text


def _is_number(cell: Any) -> bool:
    try:
        return bool(np.isfinite(np.array(cell, dtype=object).astype(float)))
    except (TypeError, ValueError, OverflowError):
        return False


def _bad_cell(table: RawTable, row: int, j: int) -> PMCError:
    cell = table.columns[j][row]
    is_float = isinstance(cell, float | np.floating)
    shown = str(cell).replace("nan", "NaN") if is_float else f"{str(cell)[:40]!r}"
    return PMCError(
        f"{table.name} has {shown} in column {table.labels[j]!r}, draw {row}; draws must be finite "
        "real numbers",
        remedies=[] if is_float else [Remedy("if it is no parameter, name the others", "columns=")],
    )


def _repeated_draws(name: str) -> PMCError:
    return PMCError(
        f"{name} has several rows for the same chain and draw, and no column that runs through the "
        "same values in each; give each run its own chain numbers, or each parameter a column"
    )
