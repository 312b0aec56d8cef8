"""CODA, from JAGS and BUGS: each chain's file stacks the variables, and an index says where."""

import re
from pathlib import Path

import numpy as np

from pmc_ref._core.checks import brief
from pmc_ref._draws.draws import Columns, find_columns
from pmc_ref._draws.files.opening import read_text
from pmc_ref._draws.long import Column
from pmc_ref._draws.tables import RawTable, counts_rows
from pmc_ref.errors import PMCError, Remedy

#: The ends of an index's name and of its chains' names, after a stem that they share.
_ENDINGS = ((r"index\.txt", r"(chain)?\d+\.txt"), (r"\.ind", r"\d*\.out"))


def chains_of(index: Path) -> list[Path]:
    """Return the chains' files, if `index` is a CODA index."""
    for index_end, chain_end in _ENDINGS:
        if stem := re.fullmatch(f"(.*){index_end}", index.name, re.IGNORECASE):
            pattern = re.compile(re.escape(stem[1]) + chain_end, re.IGNORECASE)
            return [file for file in index.parent.iterdir() if pattern.fullmatch(file.name)]
    return []


def index_of(chain: Path) -> Path | None:
    """Return the index that lies beside a chain's file."""
    if not any(re.search(f"{end}$", chain.name, re.IGNORECASE) for _, end in _ENDINGS):
        return None
    return next((file for file in sorted(chain.parent.iterdir()) if chain in chains_of(file)), None)


def unstack(path: Path, iterations: Column, values: Column, columns: Columns) -> RawTable | None:
    """Return a column for each variable, or None if the two columns are not CODA."""
    if (index := index_of(path)) is None:
        if counts_rows(iterations) and iterations[1:].min() == iterations[0]:
            raise PMCError(
                f"{path} looks like CODA, with variables stacked in one column, but has no index "
                "beside it; keep CODAindex.txt with CODAchain1.txt, under the names that they had"
            )
        return None
    spans = _read_index(index, len(values), path)
    names = list(spans)
    # Variables may have been monitored at different iterations, and only those asked for matter.
    first = names[0 if columns is None else find_columns(columns, names, len(names), str(path))[0]]
    together = [n for n in names if np.array_equal(iterations[spans[n]], iterations[spans[first]])]
    if columns is None and (apart := [n for n in names if n not in together]):
        raise PMCError(
            f"in {path}, {brief(apart, 4)} and {first} were saved at different iterations",
            remedies=[Remedy("name variables that were saved together", "columns=")],
        )
    return RawTable(str(path), together, [values[spans[name]] for name in together])


def _read_index(index: Path, size: int, chain: Path) -> dict[str, slice]:
    spans = {}
    for number, line in enumerate(read_text(index).splitlines(), 1):
        if entry := re.fullmatch(r'\s*"?(\S+?)"?\s+(\d+)\s+(\d+)\s*', line):
            spans[entry[1]] = slice(int(entry[2]) - 1, int(entry[3]))
        elif line.strip():
            raise PMCError(
                f"{index}, line {number}: a CODA index has a name, a first row and a last"
            )
    if (last := max((span.stop for span in spans.values()), default=0)) != size:
        raise PMCError(f"{index} lists {last:,} rows, but {chain} has {size:,}")
    return spans
