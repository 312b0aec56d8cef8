"""Writing points in the forms that `read_source` reads back exactly."""

import csv
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from pmc_ref._core.atomic import replacing
from pmc_ref._core.checks import Array
from pmc_ref._draws.draws import column_names

_DELIMITERS = {".tsv": "\t", ".txt": " ", ".dat": " "}


def write_points(path: Path | None, points: Array, names: Sequence[str] | None) -> None:
    """Write ``(n, p)`` as .npy or as a table, by the file's suffix. None is standard output."""
    suffix = path.suffix.lower() if path else ""
    if path and suffix == ".npy":
        with replacing(path, binary=True) as binary:
            np.save(binary, points)
        return
    # An apostrophe stops a spreadsheet from running a name as a formula.
    header = [re.sub(r"^(?=[=+@-])", "'", name) for name in column_names(names, points.shape[1])]
    delimiter = _DELIMITERS.get(suffix, ",")
    quoting: Any = csv.QUOTE_ALL if header[0].startswith("#") else csv.QUOTE_MINIMAL
    with replacing(path) if path else nullcontext(sys.stdout) as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting).writerow(header)
        for start in range(0, len(points), 10_000):
            block = points[start : start + 10_000]
            whole = (block == np.round(block)).all() and np.abs(block).max() < 2**53
            rows = (block.astype(np.int64) if whole else block).tolist()
            file.writelines(delimiter.join(map(repr, row)) + "\n" for row in rows)
