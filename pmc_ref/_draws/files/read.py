"""Reading one distribution's draws from a file, or from a folder of its chains."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pmc_ref._core.checks import brief
from pmc_ref._draws.draws import Columns, Draws, join
from pmc_ref._draws.files import coda, containers, delimited, getdist, stan
from pmc_ref._draws.files.dialect import Dialect
from pmc_ref._draws.files.opening import check_size, explained, read_text, suffix_of
from pmc_ref._draws.producers import NotDrawsError
from pmc_ref._draws.roles import finish
from pmc_ref._draws.sheet import Request, Sheet
from pmc_ref._draws.tables import RawTable, from_table
from pmc_ref.errors import PMCError

#: Any other suffix is a table of text.
_CONTAINERS: dict[str, Callable[[Path, Request], Sheet]] = {
    ".npy": containers.read_npy,
    ".npz": containers.read_npz,
    ".json": containers.read_json,
    **dict.fromkeys((".nc", ".nc4", ".netcdf"), containers.read_netcdf),
}
_FOREIGN = r"\.(xlsx?|ods|rds|rdata|rda|h5|hdf5|parquet|feather|pkl|pickle|pt|mat|jld2|zip|bz2|xz)"
#: A folder's chains are its files of the first group that it has: samplers leave logs beside them.
_GROUPS = (
    (".csv", ".tsv", ".npy"),
    (".nc",),
    (".npz",),
    (".p",),
    (".txt", ".dat", ".json"),
    (".log",),
)
#: Hidden files, a spreadsheet's lock files, and the best fits that Cobaya writes beside its chains.
_NO_CHAIN = r"(\.|~\$).*|.*\.(minimum|bestfit)\.txt"


@dataclass(frozen=True)
class Source:
    """Draws, with the files that they came from and the Stan runs that those record."""

    draws: Draws
    files: tuple[Path, ...]
    runs: tuple[stan.StanRun, ...] = ()

    def describe(self) -> str:
        files = f" in {brief([f.name for f in self.files], 6)}" if len(self.files) > 1 else ""
        return "; ".join([self.draws.size_in_words() + files, *self.draws.notes])


def read_draws(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    columns: Columns = None,
    warmup: int = 0,
    weights: str | int | Literal[False] | None = None,
    log_weights: str | int | None = None,
    log_density: str | int | None = None,
    chains: int | None = None,
    finite: bool = True,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Draws:
    r"""Read draws from a file, or from a folder of chains, exactly as the command line does.

    :doc:`/draws` lists the formats and their limits.

    Parameters
    ----------
    path : path, or sequence of paths
        A file, a folder with a file for each chain, or several of them for one distribution.
    columns, weights, log_weights, log_density, chains, finite
        As in `as_draws`. Weights and log densities are columns, by name or position.
    warmup : int
        How many rows to drop from the start of each chain. Warm-up that the file marks is always
        dropped, and counts towards these.
    delimiter, decimal : str, optional
        A table's separator and decimal mark. By default they are found from the file.
    encoding : str
        A table's text encoding.

    Returns
    -------
    Draws

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "draws.csv")
    ...     _ = file.write_text("mu;sigma\n9,5;1,25\n0,5;1,5\n0,25;2\n")
    ...     draws = read_draws(file, warmup=1)
    >>> draws.names, draws.points.tolist()
    (('mu', 'sigma'), [[0.5, 1.5], [0.25, 2.0]])
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise PMCError("path is an empty list; name a file of draws")
    dialect = Dialect(delimiter, decimal, encoding)
    options = {"weights": weights, "log_weights": log_weights, "log_density": log_density}
    options |= {"chains": chains, "warmup": warmup, "finite": finite}
    sources = [read_source(Path(p).expanduser(), dialect, columns, **options) for p in paths]
    return join_sources(sources).draws


def read_source(
    path: Path, dialect: Dialect | None = None, columns: Columns = None, **options: Any
) -> Source:
    """Read a file, or a folder with one file for each chain. The options are a `Request`'s."""
    request, sources = Request(columns, **options), []
    skipped: list[str] = []
    with explained(path):
        files = _chain_files(path)
    for file in files:
        try:
            with explained(file):
                sources.append(_read_file(file, dialect or Dialect(), request))
        except NotDrawsError:
            skipped.append(file.name)
            if len(skipped) == len(files):
                raise
    source = join_sources(sources)
    notes = [f"passed over, as they hold no draws: {brief(skipped, 4)}"] if skipped else []
    return replace(source, draws=replace(source.draws, notes=(*source.draws.notes, *notes)))


def join_sources(sources: Sequence[Source]) -> Source:
    """Treat sources as chains of one distribution."""
    if len(sources) == 1:
        return sources[0]
    return Source(
        join([source.draws for source in sources], [str(source.files[0]) for source in sources]),
        tuple(file for source in sources for file in source.files),
        tuple(run for source in sources for run in source.runs),
    )


def _chain_files(path: Path) -> list[Path]:
    """Return the files that a path stands for, with chain 2 before chain 10."""
    if path.is_dir():
        files = [f for f in path.iterdir() if f.is_file() and not re.fullmatch(_NO_CHAIN, f.name)]
        groups = [[file for file in files if suffix_of(file) in group] for group in _GROUPS]
        indexed = {chain for file in files for chain in coda.chains_of(file)}
        groups[1:1] = [list(indexed), list(filter(getdist.names_file, files))]
        if not (found := next(filter(None, groups), None)):
            raise PMCError(
                f"{path} is a folder with no file of draws ({', '.join(sum(_GROUPS, ()))})"
            )
    else:
        found = coda.chains_of(path) or [path]
    return sorted(found, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))


def _read_file(path: Path, dialect: Dialect, request: Request) -> Source:
    suffix = suffix_of(path)
    if re.fullmatch(_FOREIGN, suffix):
        raise PMCError(
            f"{path}: {suffix} files are not read; save the draws as CSV, .npy or netCDF"
        )
    check_size(path.stat().st_size, path)
    if suffix in _CONTAINERS:
        return Source(finish(_CONTAINERS[suffix](path, request), request), (path,))
    spaced = suffix in (".txt", ".dat", ".out")
    text = delimited.split(read_text(path, dialect.codec), str(path), dialect, spaced=spaced)
    run = stan.read_comments(text)
    sheet = from_table(_as_table(path, text, request), request)
    if run:
        request = replace(request, warmup=max(request.warmup, run.skipped))
        sheet = replace(sheet, kind="model")
        if run.variational:
            sheet = replace(sheet, first_rows="first rows, with the variational mean,")
    return Source(finish(sheet, request), (path,), (run,) if run else ())


def _as_table(path: Path, text: delimited.Delimited, request: Request) -> RawTable:
    """Name the columns: by the header, or by a file that CODA or GetDist keeps beside this one."""
    labels, columns = text.labels(), text.columns
    text.require_whole_rows()
    named = text.header is not None
    may_be_coda = not named and len(columns) == 2
    if may_be_coda and (table := coda.unstack(path, columns[0], columns[1], request.columns)):
        return table
    if not named and (names := getdist.labels(path, columns, request)):
        labels, named = names, True

    def explain(row: int, j: int) -> PMCError:
        return text.bad_cell(row, j, labels[j] if named else None)

    return RawTable(str(path), labels, columns, explain, named=named)
