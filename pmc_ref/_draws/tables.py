"""Tables, from a DataFrame or a file alike: which columns place a row, and which hold numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws import arrays, long, producers
from pmc_ref._draws.draws import as_list
from pmc_ref._draws.long import Column, Rows
from pmc_ref._draws.producers import matches, positions
from pmc_ref._draws.sheet import Kind, Request, Sheet
from pmc_ref.errors import PMCError, Remedy

NAME_OTHERS = Remedy("if it is no parameter, name the others", "columns=")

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
    #: Whether the labels are names, and not just the columns' numbers.
    named: bool = True
    kind: Kind = "table"

    def bad_cell(self, row: int, j: int) -> PMCError:
        """Say what stands in a cell that is not a finite number."""
        if self.explain:
            return self.explain(row, j)
        cell = self.columns[j][row]
        is_float = isinstance(cell, float | np.floating)
        shown = str(cell).replace("nan", "NaN") if is_float else repr(str(cell)[:40])
        return PMCError(
            f"{self.name} has {shown} in column {self.labels[j]!r}, draw {row}; draws must be "
            "finite real numbers",
            remedies=[] if is_float else [NAME_OTHERS],
        )


def from_frame(frame: Any, name: str) -> RawTable:
    """Take the columns of a DataFrame, after those levels of its index that mean something."""
    keys = list(frame.columns)
    columns = [c for _, c in frame.items()] if hasattr(frame, "items") else [frame[k] for k in keys]
    levels = [n for n in getattr(getattr(frame, "index", None), "names", ()) if n and n not in keys]
    columns = [frame.index.get_level_values(level) for level in levels] + columns
    labels = [str(label) for label in levels + keys]
    named = any(isinstance(key, str | tuple) for key in levels + keys)
    return RawTable(name, labels, list(map(np.asarray, columns)), levels=len(levels), named=named)


def _posterior_only(table: RawTable) -> RawTable:
    """Keep the parameters of ArviZ's ``to_dataframe``, whose labels also name their group."""
    labels = [producers.posterior_label(label) for label in table.labels]
    if labels == table.labels:
        return table
    kept = [j for j, label in enumerate(labels) if label is not None]
    return replace(
        table,
        labels=[str(labels[j]) for j in kept],
        columns=[table.columns[j] for j in kept],
        explain=lambda row, j: table.bad_cell(row, kept[j]),
        kind="model",
    )


def from_table(table: RawTable, request: Request) -> Sheet:
    """Lay out a table, by its chain and draw columns where it has them."""
    table = _posterior_only(table)
    name, columns = table.name, table.columns
    producers.require_draws(table.labels, name)
    if not columns or not len(columns[0]):
        raise PMCError(f"{name} is empty")
    # A column that the caller named is what the caller said, whatever it looks like.
    named = [*as_list(request.columns), request.weights, request.log_weights, request.log_density]
    asked = {label for label in named if isinstance(label, str) and not label.isdecimal()}

    def placing(pattern: str) -> list[int]:
        found = [j for j in positions(pattern, table.labels) if table.labels[j] not in asked]
        return [j for j in found if not _fractional(columns[j])]

    # 1. The chain and draw columns put the rows in order.
    chain, draw = placing(producers.CHAIN), placing(producers.DRAW)
    ids = _chain_ids(table, chain[0]) if chain else None
    steps = [columns[j] for j in draw if columns[j].dtype.kind in "fiu"]
    step = max(steps, key=np.ptp, default=None)  # R's .draw, and not its .iteration
    order, repeats = _order(ids, step, len(columns[0]))
    rest = sorted(set(range(len(columns))) - {*chain, *draw, *_row_names(table)})

    # 2. A draw that takes several rows is spread out into columns.
    if repeats.max() > 1:
        is_even = not np.ptp(repeats)
        if is_even and (wide := _widen(table, rest, order.reshape(len(repeats), -1), ids)):
            return wide
        if ids is not None or (not is_even and placing(producers.ELEMENT)):
            raise PMCError(
                f"{name} has several rows for the same chain and draw, and no column that runs "
                "through the same values in each; give each run its own chain numbers, or each "
                "parameter a column"
            )
        order = np.arange(len(order))  # the count starts again, for chains laid end to end
    lengths = [len(order)] if ids is None else np.bincount(ids).tolist()

    # 3. Columns that only count or label rows are left out.
    weights = positions(producers.ANY_WEIGHTS, table.labels)
    spared = {*weights, *(j for j in rest if table.labels[j] in asked)}
    labelling = {*range(table.levels), *placing(producers.DIMENSION)} - spared
    rest = [j for j in rest if j not in labelling]
    counters = [j for j in rest if j not in spared and counts_rows(columns[j], order[: lengths[0]])]
    counters = counters if len(rest) > 1 else []
    if not (rest := sorted(set(rest) - set(counters))):
        raise PMCError(f"{name} has no column of draws, only {brief(table.labels)}")

    values, text = _numbers([columns[j] for j in rest])
    note = f"row counters left out: {brief([table.labels[j] for j in counters])}"
    sheet = Sheet(
        name,
        values,
        [table.labels[j] for j in rest] if table.named else None,
        lengths,
        None if (order[1:] > order[:-1]).all() else order,
        kind=table.kind,
        producer=producers.recognise(table.labels),
        notes=(note,) if counters else (),
        text=text,
        explain=lambda row, j: table.bad_cell(row, rest[j]),
    )
    return arrays.one_axis(sheet, request.chains) if ids is None else sheet


def counts_rows(column: Column, rows: Rows | slice = slice(None), *, restarts: bool = True) -> bool:
    """Tell whether a column is whole numbers that rise in equal steps, and may start again."""
    if column.dtype.kind not in "fiu" or _fractional(column):
        return False
    values = column[rows].astype(float)
    if len(values) < _COUNTER_ROWS or not (np.abs(values) < 2**53).all() or values[1] <= values[0]:
        return False
    rises = np.diff(values) == values[1] - values[0]
    starts_again = restarts & (values[1:] == values[0])
    return bool(rises[: _COUNTER_ROWS - 1].all() and (rises | starts_again).all())


def _fractional(column: Column) -> bool:
    """Tell a parameter's values from labels, by the first of them."""
    start = column[:100]
    return start.dtype.kind == "f" and bool((np.isfinite(start) & (start != start.round())).any())


def _row_names(table: RawTable) -> list[int]:
    found = positions(producers.ROW_NAMES, table.labels)
    for j in found:
        values = table.columns[j]
        # R makes repeated row names unique as 7, 7.1, 7.2, so only most of them are whole.
        if _fractional(values) and np.mean(values[~np.isnan(values)] % 1 != 0) > 0.9:
            raise PMCError(f"{table.name}: column {j + 1} from the left has draws but no name")
    return found


def _chain_ids(table: RawTable, j: int) -> Rows | None:
    """Number the chains from 0. None if the column only numbers the rows."""
    column = table.columns[j]
    if column.dtype.kind == "f" and (missing := np.isnan(column)).any():
        raise table.bad_cell(int(np.argmax(missing)), j)
    ids = long.codes(column)
    return None if ids.max() + 1 == len(ids) else ids


def _order(ids: Rows | None, step: Column | None, size: int) -> tuple[Rows, Rows]:
    """Return the rows by chain and then by draw, and how many rows each draw has."""
    keys = [key for key in (step, ids) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(size)
    if step is None:
        return order, np.ones(1, dtype=np.intp)
    new = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    return order, np.diff(np.flatnonzero(np.r_[True, new, True]))


def _widen(table: RawTable, rest: list[int], rows: Rows, ids: Rows | None) -> Sheet | None:
    """Lay out a long table, in which draw i takes the rows ``rows[i]``. None if it is not one."""
    labelling = [j for j in rest if j < table.levels or not _fractional(table.columns[j])]
    rest = [
        j for j in rest if j < table.levels or not counts_rows(table.columns[j], restarts=False)
    ]
    spread = long.spread({j: table.columns[j] for j in rest}, rows, labelling)
    if spread is None:
        return None
    index = [table.labels[j] for j in spread.index]
    if ids is None and not all(matches(producers.ELEMENT, label) for label in index):
        raise PMCError(
            f"in {table.name}, each draw has a row for every {index[0]!r}; if those are chains, "
            "call that column chain, and if not, add a chain column"
        )
    labels = [long.element_name(table.labels[j], element) for j, element in spread.columns]
    lengths = [len(rows)] if ids is None else np.bincount(ids[rows[:, 0]]).tolist()
    values = _numbers(list(spread.columns.values()))[0]
    note = f"one row for each {brief(index)} spread into columns"
    return Sheet(table.name, values, labels, lengths, notes=(note,))


def _numbers(columns: list[Column]) -> tuple[Array, dict[int, int]]:
    """Return columns side by side, and for any that are not numbers, the first row that is not."""
    values, text = np.empty((len(columns), len(columns[0]))), {}
    for j, column in enumerate(columns):
        try:
            if column.dtype.kind in "cmM":
                raise TypeError(column.dtype)
            values[j] = column
        except TypeError, ValueError, OverflowError:
            values[j] = np.nan
            text[j] = next((row for row, cell in enumerate(column) if not _is_number(cell)), 0)
    return values.T, text


def _is_number(cell: Any) -> bool:
    try:
        return bool(np.isfinite(np.array(cell, dtype=object).astype(float)))
    except TypeError, ValueError, OverflowError:
        return False
