"""Delimited text: which lines are comments, header and draws, and which columns are parameters."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws.convert import CHAIN_COLUMNS, COUNTER_COLUMNS, Draws, find_columns, join_chains
from pmc_ref._draws.files import stan
from pmc_ref.errors import PMCError

MAX_CHAINS = 1000
_MISSING = re.compile(r"[-+]?(nan|inf|infinity|na|null|none|missing)|#[A-Z/0]{3,}[!?]?", re.I)
#: A spreadsheet's error value is a bad draw, not a comment.
_ERROR_VALUES = ("#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?")
_ROW_NAMES = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1")
_DELIMITERS = {";": "';'", "\t": "tab", "|": "'|'", ",": "','", " ": "space"}


@dataclass(frozen=True)
class Dialect:
    """How a table is written. A space as the delimiter means any run of spaces and tabs."""

    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"

    def cells(self, line: str) -> list[str]:
        """Split a line, leaving out the empty cells at its end."""
        line = line.strip().replace("\t", " ") if self.delimiter == " " else line
        row = next(csv.reader([line], delimiter=self.delimiter or ",", skipinitialspace=True), [])
        while row and not row[-1].strip():
            row.pop()
        return [cell.strip() for cell in row]

    def kind(self, cell: str) -> str:
        """Classify a cell as "whole", "number" or "text"."""
        if re.fullmatch(r"[-+]?\d+", cell):
            return "whole"
        number = re.fullmatch(rf"[-+]?\d*{re.escape(self.decimal)}?\d*([eE][-+]?\d+)?", cell)
        is_number = number and re.match(r"[^eE]*\d", cell)
        is_word = _MISSING.fullmatch(cell) and cell not in ("na", "Na")
        return "number" if is_number or is_word or cell.lower() in ("true", "false") else "text"


@dataclass
class Table:
    """The result of reading a file, with what was left out in `notes`."""

    draws: Draws
    run: stan.StanRun | None = None
    notes: list[str] = field(default_factory=list)


def read_table(
    lines: Iterable[str], name: str, dialect: Dialect, columns: Sequence[str] | None
) -> Table:
    """Read a table of draws, or say on which line it stops being one."""
    comments: dict[int, str] = {}
    numbers: list[int] = []
    rows: list[str] = []
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if text.startswith("#") and not text.startswith(_ERROR_VALUES):
            comments[number] = text
        elif text and (rows or dialect.cells(line)):
            numbers.append(number)
            rows.append(line)
    while rows and not dialect.cells(rows[-1]):
        del numbers[-1], rows[-1]
    start = _first_draw(rows, numbers, name, dialect)
    header = dialect.cells(rows[start - 1]) if start else None
    if header is None:
        above = [text for number, text in comments.items() if number < numbers[0]]
        header = _commented_header(above, len(dialect.cells(rows[0])), dialect)
    run, warmup = stan.read_comments(comments, numbers[start:], name)
    if start + warmup >= len(rows):
        raise PMCError(f"{name} has only warm-up; was Stan stopped early?")
    if run and not rows[-1].endswith("\n"):
        raise PMCError(
            f"{name}, line {numbers[-1]}: the file stops mid-row; is Stan still running?"
        )
    del rows[: start + warmup], numbers[: start + warmup]

    cells = _Cells(rows, numbers, name, dialect, header)
    draws, ignored = cells.draws(columns)
    notes = [f"warm-up rows left out: {warmup}"] if warmup else []
    notes += [f"row counters left out: {brief(ignored)}"] if ignored else []
    return Table(draws, run, notes)


def by_name_or_index(columns: Sequence[str] | None, names: Sequence[str] | None) -> Any:
    """Read a typed column as a position, if it is a number that is nobody's name."""
    return columns and [int(c) if c.isdecimal() and c not in (names or ()) else c for c in columns]


def _first_draw(rows: list[str], numbers: list[int], name: str, dialect: Dialect) -> int:
    """Count the rows above the draws: any titles, and then the header."""
    top = [dialect.cells(row) for row in islice(rows, 20)]
    kinds = [[dialect.kind(cell) for cell in cells] for cells in top]
    start = next((i for i, row in enumerate(kinds) if set(row) - {"text"}), None)
    if start is None:
        if len(top) < 2:
            raise PMCError(f"{name} has no draws")
        seen = f"no number in {_quote(rows[1].strip())}"
        raise PMCError(f"{name}, line {numbers[1]}: {seen}{_advice(rows[1], dialect)}")
    # Columns may be called 0, 1, 2, ...: such a row is a header if the next looks different.
    digits = [cell for cell in top[start] if dialect.kind(cell) != "text"]
    firsts = (0, 1) if "text" in kinds[start] or '"' in rows[start] else (0,)
    counts = ([str(j + first) for j in range(len(digits))] for first in firsts)
    if start == 0 and digits in counts and len(top) > 1 and kinds[0] != kinds[1]:
        return 1
    for i in range(start - 1):
        if sum(map(bool, top[i])) > 1 or len(top[start - 1]) < 2:
            raise PMCError(
                f"{name}, lines {numbers[i]} and {numbers[start - 1]}: both look like a header; "
                f"keep one, or start the other with #{_advice(rows[start - 1], dialect)}"
            )
    return start


def _commented_header(comments: list[str], width: int, dialect: Dialect) -> list[str] | None:
    """Find the names that ``numpy.savetxt(header=...)`` writes as a last comment."""
    cells = dialect.cells(comments[-1].lstrip("# ")) if comments else []
    named = all(re.fullmatch(r"[^\W\d][\w.\[\],]*", cell) for cell in cells)
    return cells if named and len(cells) == width else None


class _Cells:
    """The parsed rows, able to point at the line of any cell."""

    def __init__(
        self,
        rows: list[str],
        numbers: list[int],
        name: str,
        dialect: Dialect,
        header: list[str] | None,
    ) -> None:
        import pandas as pd

        self.rows, self.numbers, self.name, self.dialect = rows, numbers, name, dialect
        self.header = header
        width = max(len(dialect.cells(rows[0])), len(header or ()))
        # Before version 3.1, pandas rounds the last digits unless it is told not to.
        old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
        exact = {"float_precision": "round_trip"} if old else {}
        try:
            frame = pd.read_csv(
                io.BytesIO("".join(rows).encode()),
                header=None,
                names=range(max(width, rows[0].count(dialect.delimiter or ",") + 1)),
                sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter,
                decimal=dialect.decimal,
                skipinitialspace=True,
                low_memory=False,
                **exact,
            )
        except pd.errors.ParserError:
            raise self._ragged(width) from None
        if len(frame) != len(rows) or frame.iloc[:, width:].notna().any(axis=None):
            raise self._ragged(width)
        self.columns = [column for _, column in frame.items()]
        self.labels = self._labels(width)

    def draws(self, columns: Sequence[str] | None) -> tuple[Draws, list[str]]:
        """Return the parameters' draws, and the columns that only count rows."""
        labels = self.labels
        if ".log_weight" in labels:
            raise PMCError(f"{self.name} has weighted draws (.log_weight); resample them first")
        chain = next((j for j, n in enumerate(labels) if n.lower() in CHAIN_COLUMNS), None)
        keep = [j for j, label in enumerate(labels) if self._is_parameter(j, label)]
        counters = [j for j in keep if len(keep) > 1 and _counts_rows(self.columns[j])]
        keep = sorted(set(keep) - set(counters))
        if not keep:
            raise PMCError(f"{self.name} has no column of draws, only {brief(labels)}")
        names = [labels[j] for j in keep]
        numbered = self.header is None or names == [str(j) for j in range(len(names))]
        if columns:
            known = None if numbered else names
            chosen = find_columns(by_name_or_index(columns, known), known, len(keep), self.name)
            keep = [keep[j] for j in chosen]
        counts = Counter(names)
        if repeated := [labels[j] for j in keep if counts[labels[j]] > 1]:
            raise PMCError(f"{self.name} has more than one column called {repeated[0]!r}")
        values = self._chains(np.column_stack([self._numbers(j) for j in keep]), chain)
        draws = Draws(values, None if numbered else tuple(labels[j] for j in keep))
        return draws, [labels[j] for j in counters]

    def _labels(self, width: int) -> list[str]:
        if self.header is None:
            return [str(j) for j in range(width)]
        labels = [re.sub(r"^'(?=[=+@-])", "", label) for label in self.header]
        if len(labels) == width:
            return labels
        if len(labels) == width - 1 and _counts_rows(self.columns[width - 1]):
            return [*labels, ""]
        # R's write.table gives the row names no heading at all.
        first = self.columns[0]
        if len(labels) == width - 1 and (_counts_rows(first) or self.rows[0].startswith('"')):
            return ["", *labels]
        raise self._error(
            0,
            f"{width} cells, but the header has {len(labels)}"
            + (
                _advice(self.header[-1], self.dialect)
                or "; if a comma is the decimal mark, pass --delimiter ';' --decimal ','"
            ),
        )

    def _is_parameter(self, j: int, label: str) -> bool:
        if _ROW_NAMES.fullmatch(label):
            column = self.columns[j].dropna()
            if column.dtype.kind == "f" and (column % 1 != 0).mean() > 0.9:
                raise PMCError(f"{self.name}: column {j + 1} from the left has draws but no name")
            return False
        # Stan's own columns end in two underscores.
        return not (label.lower() in CHAIN_COLUMNS + COUNTER_COLUMNS or label.endswith("__"))

    def _numbers(self, j: int) -> Any:
        import pandas as pd

        values = self.columns[j]
        if values.dtype.kind not in "fiub":
            text = values.astype(str).str.replace(self.dialect.decimal, ".")
            values = pd.to_numeric(text, errors="coerce")
        values = values.to_numpy(dtype=float, na_value=np.nan)
        if np.isfinite(values).all():
            return values
        row = int(np.argmin(np.isfinite(values)))
        cells = self.dialect.cells(self.rows[row])
        place = f"column {self.labels[j]!r}" if self.header else f"column {j + 1} from the left"
        if j >= len(cells) or not cells[j]:
            raise self._error(row, f"{place} is empty; every draw needs a value there")
        if cells == self.header:
            raise self._error(row, "the header comes again; keep each chain in its own file")
        advice = _advice(cells[j], self.dialect)
        if not advice and not np.isfinite(values).any():
            advice = "; if it is no parameter, name the others with --columns"
        raise self._error(row, f"{place} has {_quote(cells[j])}, not a finite number{advice}")

    def _chains(self, points: Array, j: int | None) -> Array:
        if j is None or self.columns[j].is_unique:  # then it only numbers the rows
            return points[np.newaxis]
        column = self.columns[j]
        if column.isna().any():
            raise self._error(int(column.isna().argmax()), "the chain column is empty")
        if (count := column.nunique()) > MAX_CHAINS:
            raise PMCError(f"{self.name} has {count} chains; the limit is {MAX_CHAINS}")
        ids = column.factorize()[0]
        ends = np.cumsum(np.bincount(ids))[:-1]
        return join_chains(np.split(points[np.argsort(ids, kind="stable")], ends))

    def _ragged(self, width: int) -> PMCError:
        for row, line in enumerate(self.rows):
            if line.count('"') % 2:
                return self._error(row, "a quotation mark is not closed")
            if (count := len(self.dialect.cells(line))) > width:
                advice = _advice(self.dialect.cells(line)[-1], self.dialect)
                return self._error(row, f"{count} cells, where the rows above have {width}{advice}")
        return PMCError(f"{self.name}: its rows end in different numbers of empty cells")

    def _error(self, row: int, cause: str) -> PMCError:
        return PMCError(f"{self.name}, line {self.numbers[row]}: {cause}")


def _counts_rows(column: Any) -> bool:
    """Tell whether a column is whole numbers that rise in equal steps."""
    if column.dtype.kind not in "fiu" or len(column) < 8:
        return False
    values = column.to_numpy(dtype=float)
    step = float(values[1]) - float(values[0])
    return bool(step >= 1 and step.is_integer() and (values[1:] == values[:-1] + step).all())


def _advice(text: str, dialect: Dialect) -> str:
    """Name the option that would read `text`, if it looks like numbers in another dialect."""
    text = text.strip()
    if "\0" in text:
        return "; the file is UTF-16 or binary: save it as UTF-8, or pass --encoding"
    if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", text) and dialect.decimal != ",":
        return "; if the comma is a decimal mark, pass --decimal ','"
    for mark, option in _DELIMITERS.items():
        between = re.search(rf"[\d\"]{re.escape(mark)}\s*[-+\"\d]", text)
        if mark != dialect.delimiter and between:
            decimal = ", and --decimal ',' if numbers are written 0,5" if mark == ";" else ""
            return f"; if that separates cells, pass --delimiter {option}{decimal}"
    return ""


def _quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
