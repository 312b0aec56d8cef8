"""How a table is written: its separator and its decimal mark."""

import codecs
import csv
import re
from dataclasses import dataclass, replace

from pmc_ref._draws.files.opening import NAME_ENCODING
from pmc_ref.errors import PMCError, Remedy

#: Where a row holds several of these, the first is its separator: a comma may be a decimal mark.
#: Spaces count before commas in the files that usually have them, such as .txt.
SEPARATORS = {False: "\t;|, ", True: "\t;| ,"}
NAME_DECIMAL = Remedy("if a comma is the decimal mark, say so", "decimal=','")

#: A missing value counts as a number here, so that its row is not taken for a header.
_NUMBER = re.compile(
    r"(?P<whole>[-+]?\d+)|[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|true|false"
    r"|[-+]?(nan|inf|infinity|na|null|none|missing)|#[A-Z/0]{3,}[!?]?",
    re.IGNORECASE,
)
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
#: A comma that cannot be between thousands, as in 0,125 or 1,25 or 1234,567.
_NOT_THOUSANDS = r"(0?,\d|\d{4,},\d|\d+,(\d{1,2}(?!\d)|\d{4}|\d+[eE]))"


@dataclass(frozen=True)
class Dialect:
    """A table's marks. None is yet to be found, and a space is any run of spaces and tabs."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        mark = self.delimiter
        if mark is not None and not re.fullmatch(r"[\t !$-*,/:-@\[-`{-~]", mark):
            raise PMCError(f"the delimiter must be a mark such as ';', tab or space, not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise PMCError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise PMCError(f"{self.encoding!r} is not a known text encoding") from None

    @property
    def codec(self) -> str:
        """The encoding, with UTF-8's byte-order mark allowed."""
        return "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding

    def all_cells(self, line: str) -> list[str]:
        line = line.strip().replace("\t", " ") if self.delimiter == " " else line
        row = next(csv.reader([line], delimiter=self.delimiter or ",", skipinitialspace=True), [])
        return list(map(str.strip, row))

    def cells(self, line: str) -> list[str]:
        """Split a line, leaving out the empty cells at its end."""
        row = self.all_cells(line)
        while row and not row[-1]:
            row.pop()
        return row

    def advice(self, text: str) -> list[Remedy]:
        """Name the option that would read `text`, if it looks like numbers in another dialect."""
        if "\0" in text:
            return [Remedy("the file is UTF-16 or binary: save it as UTF-8"), NAME_ENCODING]
        if _WITH_COMMA.fullmatch(text.strip()) and self.decimal != ",":
            return [NAME_DECIMAL]
        if re.fullmatch(r"[-+]?\d+(?=[.,' ])([.,' ]\d{3})*([.,]\d+)?", text.strip()):
            return [Remedy("write all numbers with one decimal mark, and none between thousands")]
        if re.search(r"[\d\"][^\w.+\"-]+[-+\"\d]", text):
            return [Remedy("if that is several cells, name their separator", "delimiter=")]
        return []


def kind_of(cell: str) -> str:
    """Classify a cell as "whole", "number" or "text"."""
    if not (match := _NUMBER.fullmatch(cell)) or cell in ("na", "Na"):
        return "text"
    return "whole" if match["whole"] else "number"


def with_separator(dialect: Dialect, top: list[str], *, spaced: bool) -> Dialect:
    """Find the separator from the `top` lines. A `spaced` file may mix tabs and spaces."""
    if dialect.delimiter:
        return dialect
    # Titles and headers have marks of their own, so the sample is one of the rows below them.
    sample = max(top[len(top) // 2 :], key=len).strip()[:1000]
    sample = re.sub(r" *,\s*", ",", sample)  # spaces around a comma only pad it
    sniffer = csv.Sniffer()
    sniffer.preferred = [m for m in SEPARATORS[spaced] if m != dialect.decimal or '"' in sample]
    try:
        mark = sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter
    except csv.Error:  # there is one column
        mark = ";" if any("," in line for line in top[1:]) or not spaced else " "
    if mark == "\t" and spaced and len({line.rstrip().count("\t") for line in top}) > 1:
        mark = " "
    return replace(dialect, delimiter=mark)


def with_decimal(dialect: Dialect, rows: list[str], body: str, name: str) -> Dialect:
    """Take a comma inside the numbers of the first `rows` for the decimal mark, if it must be."""
    if dialect.decimal:
        return dialect
    inside = '"' if dialect.delimiter == "," else ","  # what a row with such a number must hold
    cells = (cell for row in rows if inside in row for cell in dialect.cells(row))
    example = next(filter(_WITH_COMMA.fullmatch, cells), None)
    start = '"[-+]?' if dialect.delimiter == "," else r"(?<![\w\[,])"
    if example and not re.search(start + _NOT_THOUSANDS, body):
        raise PMCError(
            f"{name} has numbers such as {example}, whose comma could be a decimal mark or a mark "
            "between thousands",
            remedies=[NAME_DECIMAL, Remedy("write them without it")],
        )
    return replace(dialect, decimal="," if example else ".")
