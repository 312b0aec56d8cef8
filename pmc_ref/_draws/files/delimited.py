"""Delimited text: which lines are comments, titles, the header and the draws."""

import io
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from pmc_ref._draws import producers
from pmc_ref._draws.files.dialect import (
    NAME_DECIMAL,
    Dialect,
    kind_of,
    with_decimal,
    with_separator,
)
from pmc_ref._draws.long import Column
from pmc_ref._draws.tables import NAME_OTHERS, counts_rows
from pmc_ref.errors import PMCError, Remedy

#: A spreadsheet's error value is a bad draw, not a comment.
_ERROR_VALUES = ("#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?")
#: The header, and the marks that the table uses, are looked for in this many lines.
_TOP_LINES = 24


@dataclass
class Delimited:
    """The text of a table's rows, with all that is needed to point at the line of any cell."""

    name: str
    dialect: Dialect
    #: The comments of the whole file, by line number.
    comments: dict[int, str]
    header: list[str] | None
    #: The text from the first row on, with comments blanked out, and the line on which it starts.
    body: str
    first_line: int
    #: Whether the header ends in a separator, and whether the last row ends its line.
    open_header: bool = False
    complete: bool = True

    @cached_property
    def rows(self) -> list[tuple[int, str]]:
        """Each row's line number and text. This is slow, and seldom needed."""
        blank = " " if self.dialect.delimiter == "\t" else " \t"
        lines = enumerate(self.body.split("\n"), self.first_line)
        return [(number, line) for number, line in lines if line.strip(blank)]

    @cached_property
    def first_row(self) -> str:
        return self.body[: self.body.find("\n")]

    @cached_property
    def columns(self) -> list[Column]:
        """The cells, as numbers where a whole column is."""
        import pandas as pd

        if "\0" in self.body:  # pandas would end the cell there, and keep its first digits
            row = next(i for i, (_, line) in enumerate(self.rows) if "\0" in line)
            raise self.error(row, "a NUL character", *self.dialect.advice("\0"))
        width = max(len(self.dialect.cells(self.first_row)), len(self.header or ()))
        if (count := len(self.dialect.all_cells(self.first_row))) < width:
            raise self.error(0, f"{count} cells, but the header has {width}")
        try:
            frame = pd.read_csv(
                io.BytesIO(self.body.encode(errors="replace")),
                header=None,
                names=range(count),
                sep=r"\s+" if self.dialect.delimiter == " " else self.dialect.delimiter,
                decimal=self.dialect.decimal,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError:
            raise self._ragged(width) from None
        # Two stray quotation marks would swallow the rows between them.
        quoted = '"' in self.body and len(frame) != self.body.count("\n")
        if quoted and len(frame) != len(self.rows):
            raise self._ragged(width)
        if frame.shape[1] > width and frame.iloc[:, width:].notna().any(axis=None):
            raise self._ragged(width)
        return [self._respelt(column.to_numpy()) for _, column in islice(frame.items(), width)]

    def labels(self) -> list[str]:
        """Return a name for each column: its number, where there is no header."""
        width = len(self.columns)
        if self.header is None:
            return [str(j) for j in range(width)]
        labels = [re.sub(r"^'(?=[=+@-])", "", label) for label in self.header]
        if len(labels) == width:
            return labels
        if len(labels) == width - 1:
            if self.open_header and counts_rows(self.columns[-1]):
                return [*labels, ""]
            # R's write.table gives the row names no heading at all.
            if not self.open_header and _are_row_names(self.first_row, self.columns[0]):
                return ["", *labels]
        raise self.error(
            0,
            f"{width} cells, but the header has {len(labels)}",
            Remedy("name every column"),
            Remedy("if the separator was misread, name it", "delimiter="),
        )

    def require_whole_rows(self) -> None:
        """Refuse a row that stops early, as its cells may have moved to other columns."""
        last, width = self.columns[-1], len(self.columns)
        for row in np.flatnonzero(np.isnan(last)).tolist() if last.dtype.kind == "f" else ():
            if (count := len(self.dialect.all_cells(self.rows[row][1]))) < width:
                raise self.error(row, f"{count} cells, where the rows above have {width}")

    def bad_cell(self, row: int, j: int, label: str | None) -> PMCError:
        """Say what stands in a cell that is not a finite number."""
        cells = self.dialect.cells(self.rows[row][1])
        place = f"column {label!r}" if label else f"column {j + 1} from the left"
        if j >= len(cells) or not cells[j]:
            return self.error(row, f"{place} is empty; every draw needs a value there")
        if cells == self.header:
            return self.error(row, "the header comes again; keep each chain in its own file")
        advice = self.dialect.advice(cells[j])
        if not advice and row == 0 and kind_of(cells[j]) == "text":
            advice = [NAME_OTHERS]
        return self.error(row, f"{place} has {_quote(cells[j])}, not a finite number", *advice)

    def error(self, row: int, cause: str, *remedies: Remedy) -> PMCError:
        return PMCError(f"{self.name}, line {self.rows[row][0]}: {cause}", remedies=remedies)

    def _respelt(self, column: Column) -> Column:
        """Where pandas left numbers as text, spell them as Python does, to find the bad one."""
        if column.dtype.kind in "fiub" or not re.match(r"\s*[-+−.,]?\d", str(column[0])):
            return column
        marks = (",.−_", ".,-?") if self.dialect.decimal == "," else ("−_", "-?")
        return np.array(
            [str(cell).translate(str.maketrans(*marks)) for cell in column], dtype=object
        )

    def _ragged(self, width: int) -> PMCError:
        for row, (_, line) in enumerate(self.rows):
            if line.count('"') % 2:
                return self.error(row, "a quotation mark is not closed")
            if (count := len(self.dialect.cells(line))) > width:
                cause = f"{count} cells, where the rows above have {width}"
                return self.error(row, cause, *self.dialect.advice(self.dialect.cells(line)[-1]))
        return PMCError(f"{self.name}: its rows end in different numbers of empty cells")


def split(text: str, name: str, dialect: Dialect, *, spaced: bool) -> Delimited:
    """Find the parts of a table, and the marks that it uses."""
    text, comments = _without_comments(text)
    lines = list(islice(re.finditer(r"^.*[^\s,;|].*", text, re.MULTILINE), _TOP_LINES))
    if not lines:
        raise PMCError(f"{name} has no draws")
    top = [line[0] for line in lines]
    if any("\0" in line for line in top):
        raise PMCError(f"{name} is not plain text", remedies=dialect.advice("\0"))
    numbers = [text.count("\n", 0, line.start()) + 1 for line in lines]
    given, dialect = dialect, with_separator(dialect, top, spaced=spaced)
    start = _first_draw(top, numbers, name, dialect)
    body, complete = _without_empty_end(text[lines[start].start() :], dialect)

    header = dialect.cells(top[start - 1]) if start else None
    if header is None:
        above = [comment for number, comment in comments.items() if number < numbers[0]]
        header = _commented_header(above, len(dialect.cells(top[0])), dialect)
    if not given.delimiter and dialect.delimiter == "," and "." not in top[start]:
        dialect = _commas_between_whole_numbers(dialect, header, top[start:], body, name)
    dialect = with_decimal(dialect, top[start:], body, name)
    open_header = start > 0 and top[start - 1].rstrip(" ").endswith(dialect.delimiter or ",")
    return Delimited(name, dialect, comments, header, body, numbers[start], open_header, complete)


def _without_comments(text: str) -> tuple[str, dict[int, str]]:
    """Blank out the lines that start with #, and return them by line number."""
    kept, comments, done, number, at = [], {}, 0, 1, 0
    while (mark := text.find("#", at)) >= 0:
        start, end = text.rfind("\n", 0, mark) + 1, text.find("\n", mark)
        at = len(text) if end < 0 else end
        if not text[start:mark].strip() and not text.startswith(_ERROR_VALUES, mark):
            kept.append(text[done:start])
            number += kept[-1].count("\n")
            comments[number], done = text[mark:at].strip(), at
    return "".join([*kept, text[done:]]) if kept else text, comments


def _without_empty_end(body: str, dialect: Dialect) -> tuple[str, bool]:
    """Drop the empty rows that a spreadsheet leaves. Also tell whether the last row was ended."""
    end = len(body)
    while end and body[end - 1] in f" \t\n{dialect.delimiter}":
        end -= 1
    newline = body.find("\n", end)
    return (body + "\n", False) if newline < 0 else (body[: newline + 1], True)


def _first_draw(top: list[str], numbers: list[int], name: str, dialect: Dialect) -> int:
    """Count the lines above the draws: any titles, and then the header."""
    rows = []
    for line in top:
        rows.append(dialect.cells(line))
        if any(kind_of(cell) != "text" for cell in rows[-1]):
            break
    else:
        if len(top) < 2:
            raise PMCError(f"{name} has no draws")
        seen = f"no number in {_quote(top[1].strip())}"
        raise PMCError(f"{name}, line {numbers[1]}: {seen}", remedies=dialect.advice(top[1]))
    start = len(rows) - 1
    if start == 0 and len(top) > 1 and _numbers_columns(top[0], top[1], dialect):
        return 1
    for i in range(start - 1):
        if sum(map(bool, rows[i])) > 1 or len(rows[start - 1]) < 2:
            raise PMCError(
                f"{name}, lines {numbers[i]} and {numbers[start - 1]}: both look like a header; "
                "keep one, or start the other with #",
                remedies=dialect.advice(top[start - 1]),
            )
    return start


def _numbers_columns(first: str, second: str, dialect: Dialect) -> bool:
    """Tell a header that calls the columns 0, 1, 2, ...: the row below it looks different."""
    cells = dialect.cells(first)
    digits = [cell for cell in cells if kind_of(cell) != "text"]
    origins = (0, 1) if len(digits) < len(cells) or '"' in first else (0,)
    counts = any(digits == [str(origin + j) for j in range(len(digits))] for origin in origins)
    return counts and list(map(kind_of, cells)) != list(map(kind_of, dialect.cells(second)))


def _commented_header(comments: list[str], width: int, dialect: Dialect) -> list[str] | None:
    """Find the names that Cobaya and ``numpy.savetxt(header=...)`` write as a last comment."""
    line = comments[-1].lstrip("# ") if comments else ""
    for cells in (dialect.cells(line), [] if dialect.delimiter == "," else line.split()):
        names = all(re.fullmatch(r"\.?[^\W\d][\w.\[\],]*", cell) for cell in cells)
        weighted = producers.positions(producers.ANY_WEIGHTS, cells)
        if len(cells) == width and (names or weighted):
            return cells
    # A known program's header is one even if it does not fit, or its weights would be lost.
    return line.split() if producers.recognise(line.split()) else None


def _commas_between_whole_numbers(
    dialect: Dialect, header: list[str] | None, rows: list[str], body: str, name: str
) -> Dialect:
    """Decide whether rows such as ``0,212`` are two cells, or one number with a decimal comma."""
    if header and len(header) == 1 and all(kind_of(row.strip()) != "text" for row in rows):
        # The header says that there is one column, unless the first is R's row numbers.
        firsts = [int(row.split(",")[0]) for row in rows if re.match(r"\d{1,18},", row)]
        if len(firsts) < max(len(rows), 3) or (np.diff(firsts) <= 0).any():
            return replace(dialect, delimiter=";")
    elif header is None and "." not in body and re.search(r"^-0,|,0\d", body, re.MULTILINE):
        raise PMCError(
            f"{name} has no header, and its commas could separate cells or be decimal marks",
            remedies=[NAME_DECIMAL, Remedy("name the separator", "delimiter=")],
        )
    return dialect


def _are_row_names(first_row: str, column: Column) -> bool:
    """Tell R's row names: quoted, or words, or distinct whole numbers."""
    if first_row.lstrip().startswith('"') or column.dtype.kind == "O":
        return True
    return column.dtype.kind == "i" and len(np.unique(column)) == len(column)


def _quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
