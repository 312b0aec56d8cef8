"""Printing, whatever the terminal's encoding, and guarding the files that are written."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from pmc_ref.errors import PMCError, Remedy

#: For each means of a `Remedy`, the option that stands for it. Others can be used only in Python.
OPTIONS = {
    "bounds=": "--bounds",
    "columns=": "--columns",
    "chains= in as_draws or read_draws": "--chains",
    "weights= or log_weights= in as_draws or read_draws": "--weights or --log-weights",
    "weights=False in as_draws or read_draws": "--no-weights",
    "decimal=','": "--decimal ','",
    "delimiter=": "--delimiter",
    "encoding=": "--encoding",
    "shared_prior=": "--shared-prior",
    "fusion.estimate": "--estimator fusion",
    "product.estimate": "--estimator product",
    "fusion.refine": "pmc-ref refine",
    "extrapolate=True": "--extrapolate",
    "size= in refine": "--points",
    "check_kernel": "--starts",
    "check_runs": "--runs",
    "runs=": "--runs",
    "independent=True": "--independent",
    "independent_reference=True": "--independent-reference",
    "tolerance=": "--tolerance",
    "allowed=": "--allowed",
}


def printable(text: str, stream: TextIO | None = None) -> str:
    """Escape control characters, and whatever the stream cannot encode."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    if not "±".encode(encoding, "ignore").decode(encoding):
        text = text.replace("±", "+/-")
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda c: f"\\x{ord(c[0]):02x}", text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)))


def say_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def as_option(remedy: Remedy) -> str:
    """Put a remedy in the command line's terms."""
    if remedy.means in OPTIONS:
        return f"{remedy.action} with {OPTIONS[remedy.means]}"
    return f"{remedy} in Python" if remedy.means else remedy.action


def complain(message: str) -> None:
    """Print an error as one line."""
    line = message.replace("\n", " ")
    print(printable(f"pmc-ref: {line}", sys.stderr), file=sys.stderr)


def table(rows: Sequence[Sequence[str]], *, left: int = 1) -> list[str]:
    """Lay out rows, with the first `left` columns aligned left and the rest right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [f"{'<' if j < left else '>'}{width}" for j, width in enumerate(widths)]
    return ["   ".join(map(format, row, aligns, strict=True)).rstrip() for row in cells]


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def check_output(
    output: Path | None,
    inputs: Iterable[Path] = (),
    *,
    points: bool = False,
    option: str = "--output",
) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be written."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        cause = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        raise PMCError(f"cannot write {output}: {cause}")
    if points and output.suffix.lower() not in ("", ".csv", ".tsv", ".txt", ".dat", ".npy"):
        raise PMCError(f"cannot write {output}: draws are written as .csv, .tsv, .txt or .npy")
    for path in inputs:
        files = path.iterdir() if path.is_dir() else [path]
        if output.exists() and any(file.exists() and output.samefile(file) for file in files):
            raise PMCError(f"{option} {output} would overwrite an input; choose another name")
        if points and path.is_dir() and output.parent.samefile(path):
            raise PMCError(f"--output {output} would later be read as a chain of {path}")
