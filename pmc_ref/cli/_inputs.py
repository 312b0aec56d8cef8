"""What the commands share about their input: reading it, and refusing what would mislead."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref._core.progress import progress_bar
from pmc_ref._draws.draws import find_columns, variable_of
from pmc_ref._draws.files import Dialect, Source, join_sources, read_source
from pmc_ref.cli._output import on_terminal
from pmc_ref.errors import PMCError

#: By convention, these are computed from a fit's own data.
_DERIVED = re.compile(r"log_?lik\w*|lp|lprior|deviance|\w+_(rep|pred|ppc)|yrep")


def read(path: Path, options: Namespace, **changes: Any) -> Source:
    """Read a file or a folder as the options say, but for `changes` to them."""
    keys = ("columns", "weights", "log_weights", "log_density", "chains", "warmup")
    dialect = Dialect(options.delimiter, options.decimal, options.encoding)
    return read_source(path, dialect, **{key: getattr(options, key) for key in keys} | changes)


def read_chains(paths: Sequence[Path], options: Namespace, **changes: Any) -> Source:
    """Read files or folders as the chains of one distribution."""
    sources = []
    with progress_bar("reading", len(paths), show=on_terminal()) as report:
        for path in paths:
            sources.append(read(path, options, **changes))
            report(len(sources))
    return join_sources(sources)


def require_shared(source: Source, path: Path) -> None:
    """Ask for ``--columns`` where some columns may belong to one shard alone."""
    names = source.draws.names or ()
    sizes = Counter(map(variable_of, names))
    sampled = source.runs[0].parameters if source.runs else None
    if derived := [variable for variable in sizes if _DERIVED.fullmatch(variable)]:
        cause = f"{brief(derived)} cannot be shared between shards"
    elif source.runs and len(sizes) > 1 and sampled and sampled < len(names):
        cause = f"only {sampled} were sampled, and the rest are derived from them"
    elif source.runs and len(sizes) > 1 and any(variable not in names for variable in sizes):
        cause = "Stan does not record which arrays are local to a shard"
    else:
        return
    listed = [v if size == 1 else f"{v} ({size} columns)" for v, size in sizes.items()]
    example = ",".join([variable for variable in sizes if variable not in derived][:3]) or "NAME"
    raise PMCError(
        f"{path} has the columns {brief(listed, 30)}; {cause}. Name the parameters that all "
        f"shards share, as in --columns {example}"
    )


def bounds(options: Namespace, names: Sequence[str] | None, p: int) -> Array:
    """Return ``--bounds`` as ``(p, 2)``. A named column overrides a pair for all."""
    result = np.full((p, 2), [-np.inf, np.inf])
    given = sorted(options.bounds or (), key=lambda item: bool(item[0]))
    if len({name for name, _, _ in given}) < len(given):
        raise PMCError("--bounds is given twice for one column; name each, as in sigma=0,inf")
    for name, low, high in given:
        columns = find_columns([name], names, p, "--bounds: the input") if name else slice(None)
        result[columns] = low, high
    return result
