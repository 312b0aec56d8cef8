"""GetDist's chains: rows of weight, minus log density and parameters, named in another file."""

import re
from pathlib import Path

from pmc_ref._draws.files.opening import read_text
from pmc_ref._draws.long import Column
from pmc_ref._draws.roles import NAME_WEIGHTS, NO_WEIGHTS
from pmc_ref._draws.sheet import Request
from pmc_ref.errors import PMCError, Remedy

_CHAIN = re.compile(r"(.*?)([._]\d+|_equal_weights)?\.txt(\.gz)?")
_NO_WEIGHTS = Remedy("say that it has no weights", NO_WEIGHTS.means)


def names_file(chain: Path) -> Path | None:
    """Return the ``root.paramnames`` beside ``root_1.txt``, ``root.1.txt`` or ``root.txt``."""
    match = _CHAIN.fullmatch(chain.name)
    roots = [match[1] + (match[2] or ""), match[1]] if match else []
    return next(filter(Path.is_file, (chain.parent / f"{r}.paramnames" for r in roots)), None)


def labels(chain: Path, columns: list[Column], request: Request) -> list[str] | None:
    """Name the columns of a table without a header, if it is a GetDist chain."""
    if (file := names_file(chain)) is None:
        if request.weights is None and request.log_weights is None and _looks_like(chain, columns):
            raise PMCError(
                f"{chain} looks like a GetDist chain, whose first column counts repeats, but has "
                "no .paramnames file beside it",
                remedies=[Remedy("put that file there"), NAME_WEIGHTS, _NO_WEIGHTS],
            )
        return None
    # A line holds a name, with a star if the parameter is derived, and then its LaTeX.
    lines = [line.split() for line in read_text(file).splitlines()]
    names = [words[0].rstrip("*") for words in lines if words and not words[0].startswith("#")]
    if len(names) + 2 != len(columns):
        raise PMCError(
            f"{file} names {len(names)} parameters, so with the weight and the log density {chain} "
            f"should have {len(names) + 2} columns, not {len(columns)}"
        )
    return ["weight", "minuslogpost", *names]


def _looks_like(chain: Path, columns: list[Column]) -> bool:
    """Tell a numbered file that starts with a column of counts and one of real numbers."""
    match = _CHAIN.fullmatch(chain.name)
    is_numeric = all(column.dtype.kind in "fi" for column in columns)
    if not (match and match[2] and is_numeric and len(columns) >= 3):
        return False
    counts, densities = columns[:2]
    are_counts = counts.min() == 1 and (counts == counts.round()).all()
    return bool(are_counts and (densities != densities.round()).any())
