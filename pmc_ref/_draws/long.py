"""Long tables, with a row for each element of each draw, as xarray and the tidyverse write them.

Their index columns, such as ``b_dim_0`` or ``Parameter``, run through the same values in every
draw. Each other column becomes one for each element that it differs between.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Column = NDArray[Any]
type Rows = NDArray[np.intp]
#: The values of some index columns, which together pick out one element of a variable.
type Element = tuple[Any, ...]


@dataclass(frozen=True)
class Spread:
    """Which columns were the index, and the draws of each element of each other column."""

    index: list[int]
    columns: dict[tuple[int, Element], Column]


def spread(columns: dict[int, Column], rows: Rows, labelling: list[int]) -> Spread | None:
    """Give each draw one row, where draw i now has ``rows[i]``. None if no index tells those apart.

    Only the `labelling` columns are used to line up rows that were shuffled.
    """
    for j in reversed([j for j in labelling if j in columns]):
        numbers = codes(columns[j])[rows]
        if (numbers != numbers[0]).any() and (np.sort(numbers) == np.sort(numbers[0])).all():
            rows = np.take_along_axis(rows, numbers.argsort(kind="stable"), axis=1)
    cells = {j: column[rows] for j, column in columns.items()}
    fixed = [j for j in cells if (cells[j] == cells[j][0]).all()]

    def elements(axes: list[int]) -> list[Element]:
        """Return the element that each of a draw's rows holds."""
        values = [cells[j][0].tolist() for j in axes]
        return list(zip(*values, strict=True)) if axes else [()] * rows.shape[1]

    def places(axes: list[int]) -> dict[Element, int]:
        return {element: at for at, element in enumerate(elements(axes))}

    def differs_along(j: int, axis: int) -> bool:
        others = [i for i in index if i != axis]
        place = places(others)
        same = cells[j][:, [place[element] for element in elements(others)]]
        return not np.array_equal(cells[j], same, equal_nan=same.dtype.kind == "f")

    index: list[int] = []
    for j in fixed:  # a second label for the same axis tells no more elements apart
        if len(places([*index, j])) > len(places(index)):
            index.append(j)
    if len(places(index)) < rows.shape[1] or len(fixed) == len(cells):
        return None
    wide = {
        (j, element): cells[j][:, at]
        for j in cells
        if j not in fixed
        for element, at in places([axis for axis in index if differs_along(j, axis)]).items()
    }
    return Spread(index, wide)


def element_name(label: str, element: Element) -> str:
    """Return ``b[0,1]``, or just the variable's name where the column is only called value."""
    indices = ",".join(map(str, element))
    if re.fullmatch(r"\.?value", label) and element and isinstance(element[0], str):
        return element_name(element[0], element[1:])
    return f"{label}[{indices}]" if element else label


def codes(column: Column) -> Rows:
    """Number distinct values from 0: numbers by size, and others as they first appear."""
    if column.dtype.kind in "fiu":
        return np.unique(column).searchsorted(column)
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], dtype=np.intp)
