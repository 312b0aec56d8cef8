"""Reading one distribution's draws from a file, or from a folder of its chains."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from pmc_ref._core.checks import brief
from pmc_ref._draws.convert import Draws, as_draws, join_chains
from pmc_ref._draws.files.stan import StanRun
from pmc_ref._draws.files.table import Dialect, Table, by_name_or_index, read_table
from pmc_ref.errors import PMCError

#: The most that one file may hold, after decompression.
MAX_BYTES = 2**30

DELIMITERS = {".tsv": "\t", ".txt": " ", ".dat": " "}
#: A folder's chains are its files of the first group that it has: Stan leaves logs beside them.
_GROUPS = ((".csv", ".tsv", ".npy"), (".txt", ".dat", ".json"))
_FOREIGN = re.compile(
    r"\.(xlsx?|ods|rds|rdata|rda|nc|h5|npz|parquet|feather|pkl|pickle|pt|mat|jld2|zip|bz2|xz)"
)
#: What the libraries raise for a file that is missing, cut short, corrupt or encrypted.
_DAMAGE = (OSError, EOFError, OverflowError, RuntimeError, csv.Error, zipfile.error, zlib.error)


@dataclass(frozen=True)
class Source:
    """Draws, with the files that they came from and what was left out of those."""

    draws: Draws
    files: tuple[Path, ...]
    runs: tuple[StanRun, ...] = ()
    notes: tuple[str, ...] = ()

    def describe(self) -> str:
        chains, draws, _ = self.draws.values.shape
        size = f"{chains} chains of {draws:,} draws" if chains > 1 else f"{draws:,} draws"
        files = f" in {brief([f.name for f in self.files], 6)}" if len(self.files) > 1 else ""
        return "; ".join([size + files, *self.notes])


def read_source(
    path: Path, dialect: Dialect | None = None, columns: Sequence[str] | None = None
) -> Source:
    """Read a file, or a folder with one file for each chain, and keep only `columns`."""
    sources = []
    for file in _chain_files(path) if path.is_dir() else [path]:
        table = _read_file(file, dialect or Dialect(), columns)
        runs = (table.run,) if table.run else ()
        sources.append(Source(table.draws, (file,), runs, tuple(table.notes)))
    return join(sources)


def join(sources: Sequence[Source]) -> Source:
    """Treat sources as chains of one distribution, matching their columns by name."""
    if len(sources) == 1:
        return sources[0]
    first, chains = sources[0], []
    for source in sources:
        draws, names = source.draws, first.draws.names
        same = sorted(draws.names or ()) == sorted(names or ())
        if not same or draws.values.shape[2] != first.draws.values.shape[2]:
            has, wanted = (
                brief(d.names) if d.names else f"{d.values.shape[2]} without names"
                for d in (draws, first.draws)
            )
            raise PMCError(
                f"{source.files[0]} has the columns {has}, but {first.files[0]} has {wanted}; "
                "chains of one distribution must have the same"
            )
        chains += list(as_draws(draws, columns=None if draws.names == names else names).values)
    notes = [note for source in sources for note in source.notes]
    if len({len(chain) for chain in chains}) > 1:
        notes.append("chains of unequal length laid end to end")
    return Source(
        Draws(join_chains(chains), first.draws.names),
        tuple(file for source in sources for file in source.files),
        tuple(run for source in sources for run in source.runs),
        tuple(dict.fromkeys(notes)),
    )


def _suffix(path: Path) -> str:
    return Path(re.sub(r"\.gz$|(?<=\.json)\.zip$", "", path.name.lower())).suffix


def _chain_files(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if f.is_file() and not f.name.startswith((".", "~$"))]
    for group in _GROUPS:
        if found := [file for file in files if _suffix(file) in group]:
            return sorted(found, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))
    raise PMCError(f"{folder} is a folder with no file of draws ({', '.join(sum(_GROUPS, ()))})")


def _read_file(path: Path, dialect: Dialect, columns: Sequence[str] | None) -> Table:
    name, suffix = str(path), _suffix(path)
    if _FOREIGN.fullmatch(suffix):
        raise PMCError(f"{name}: {suffix} files are not read; save the draws as CSV or .npy")
    try:
        _check_size(path.stat().st_size, name)
        if suffix in (".npy", ".json"):
            draws = as_draws(_npy(path) if suffix == ".npy" else _json(path), name)
            return Table(as_draws(draws, name, columns=by_name_or_index(columns, draws.names)))
        dialect = replace(dialect, delimiter=dialect.delimiter or DELIMITERS.get(suffix, ","))
        if dialect.delimiter == dialect.decimal:
            raise PMCError("--decimal ',' needs another delimiter, such as --delimiter ';'")
        with _open(path, dialect.encoding) as text:
            return read_table(_lines(text, name), name, dialect, columns)
    except UnicodeError as error:
        raise PMCError(
            f"{name} is not {dialect.encoding.removesuffix('-sig')} text ({error}); save it as "
            "UTF-8, or name its encoding, as in --encoding utf-16 or --encoding cp1252"
        ) from None
    except json.JSONDecodeError as error:
        raise PMCError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise PMCError(f"{name} is JSON that is nested too deeply to be draws") from None
    except _DAMAGE as error:
        raise PMCError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise PMCError(
            f"{name} is over the limit of {MAX_BYTES // 2**20:,} MiB for one file; thin the "
            "draws, save fewer columns, or split it into a folder of chains"
        )


def _open(path: Path, encoding: str) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def _lines(text: IO[str], name: str) -> Iterator[str]:
    """Yield lines up to the size limit, which a pipe or a compressed file shows only now."""
    size = 0
    while block := text.read(2**20) + text.readline(MAX_BYTES):
        _check_size(size := size + len(block), name)
        yield from io.StringIO(block)


def _npy(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        cause = (
            "it holds Python objects, which are never loaded" if "pickle" in str(error) else error
        )
        raise PMCError(f"{path} is not a whole .npy array of numbers: {cause}") from None
    return {key: array[key] for key in array.dtype.names} if array.dtype.names else array


def _json(path: Path) -> Any:
    """Read an array, an object of named draws, or a list of such objects, one a chain or draw."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX")]
            if len(members) != 1:
                raise PMCError(f"{path} must hold one JSON file, not {len(members)}")
            _check_size(members[0].file_size, str(path))
            content: str | bytes = archive.read(members[0])
    else:
        with _open(path, "utf-8-sig") as text:
            content = "".join(_lines(text, str(path)))

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        key, count = next(iter(Counter(key for key, _ in pairs).most_common(1)), ("", 0))
        if count > 1:
            raise PMCError(f"{path} has the name {key!r} twice in one object")
        return dict(pairs)

    data = json.loads(content, object_pairs_hook=unique)
    if isinstance(data, dict) and data.get("format") == "pmc-ref summary":
        raise PMCError(f"{path} is a summary, but draws are needed here")
    if not (isinstance(data, list) and data and all(isinstance(item, dict) for item in data)):
        return data
    for index, item in enumerate(data):
        if item.keys() != data[0].keys():
            raise PMCError(f"{path}: item {index} has other names than item 0")
    return {key: [item[key] for item in data] for key in data[0]}
