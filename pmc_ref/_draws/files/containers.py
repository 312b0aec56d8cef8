"""Files that hold arrays and not a table: NumPy's, JSON and netCDF. None can run code."""

import json
import re
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from pmc_ref._draws.convert import lay_out
from pmc_ref._draws.files.opening import check_size, read_text
from pmc_ref._draws.sheet import Request, Sheet
from pmc_ref.errors import PMCError


def read_npy(path: Path, request: Request) -> Sheet:
    with path.open("rb") as file:
        return lay_out(_array(file, path), str(path), request)


def read_npz(path: Path, request: Request) -> Sheet:
    """Read named arrays. A lone one called ``arr_0`` or ``samples`` is a bare array."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.namelist():
            with archive.open(member) as file:
                arrays[member.removesuffix(".npy")] = _array(file, path)
    keys = list(arrays)
    if len(keys) == 1 and re.fullmatch(r"arr_0|samples?|draws|chains?", keys[0]):
        return lay_out(arrays[keys[0]], str(path), request)
    return _as_table(lay_out(arrays, str(path), request))


def read_json(path: Path, request: Request) -> Sheet:
    """Read an array, an object of named draws, or a list of such objects, one a chain or draw."""
    data = _load_json(path)
    if isinstance(data, dict) and data.get("format") == "pmc-ref summary":
        raise PMCError(f"{path} is a summary, but draws are needed here")
    if isinstance(data, dict) and data and all(isinstance(item, dict) for item in data.values()):
        rows = next(iter(data.values()))  # pandas writes each column as an object, keyed by row
        if all(item.keys() == rows.keys() for item in data.values()):
            data = {key: [item[row] for row in rows] for key, item in data.items()}
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        for index, item in enumerate(data):
            if item.keys() != data[0].keys():
                raise PMCError(f"{path}: item {index} has other names than item 0")
        data = {key: [item[key] for item in data] for key in data[0]}
    if isinstance(data, dict) and any(isinstance(item, dict) for item in data.values()):
        raise PMCError(f"{path} has objects inside objects; each name must hold an array of draws")
    return _as_table(lay_out(data, str(path), request))


def read_netcdf(path: Path, request: Request) -> Sheet:
    """Read ArviZ's groups, or one Dataset."""
    try:
        import xarray

        tree = xarray.open_datatree(path.resolve())
    except (ImportError, ValueError) as error:
        raise PMCError(
            f"{path} cannot be read as netCDF ({str(error).splitlines()[0][:120]}). "
            "If it is whole, install the netcdf extra: pip install xarray h5netcdf h5py"
        ) from None
    with tree:
        posterior = tree.children.get("posterior", tree)
        check_size(8 * sum(variable.size for variable in posterior.data_vars.values()), path)
        return lay_out(tree if tree.children else tree.to_dataset(), str(path), request)


def _as_table(sheet: Sheet) -> Sheet:
    """Give a file with one axis of draws the conventions of the table that it could have been."""
    return replace(sheet, kind="table") if sheet.kind == "variables" and not sheet.shape else sheet


def _array(file: IO[bytes], path: Path) -> Any:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        cause = (
            "it holds Python objects, which are never loaded" if "pickle" in str(error) else error
        )
        raise PMCError(f"{path} is not a whole NumPy array of numbers: {cause}") from None


def _load_json(path: Path) -> Any:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX")]
            if len(members) != 1:
                raise PMCError(f"{path} must hold one JSON file, not {len(members)}")
            check_size(members[0].file_size, path)
            content: str | bytes = archive.read(members[0])
    else:
        content = read_text(path)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise PMCError(f"{path} has the name {key!r} twice in one object")
        return result

    try:
        return json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise PMCError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise PMCError(f"{path} is JSON that is nested too deeply to be draws") from None
