"""Points out and log densities back, by files.

Round r is the subfolder ``round-r``. It holds ``points.csv``, with an id for each point, and then
one CSV file from each site, with the columns ``id`` and ``log_density``. Ids differ between rounds
and between runs, so values for any other points are recognised.
"""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws.files import write_points
from pmc_ref.errors import PMCError, Remedy

#: No file needs more than this many bytes for each of its numbers.
BYTES_PER_NUMBER = 200


class AwaitingSites(Exception):
    """Some sites have yet to return their log densities for these points."""

    def __init__(self, number: int, points: Path, size: int, received: list[str]) -> None:
        self.number, self.points, self.size, self.received = number, points, size, received


class Exchange:
    """Stands in for the sites: each call returns the next round's values, if they have all come."""

    def __init__(self, folder: Path, names: list[str], count: int) -> None:
        if "id" in names:
            raise PMCError(
                "a parameter is named id, as is the column that numbers the points",
                remedies=[Remedy("rename the parameter")],
            )
        self.folder, self.names, self.count = folder, names, count
        self.number = 0
        self.sites: list[Path] = []

    def __call__(self, x: Array) -> Array:
        self.number += 1
        points = self.folder / f"round-{self.number}" / "points.csv"
        ids = self._ids(points, x)
        files = sorted(
            file
            for file in points.parent.iterdir()
            if file.suffix.lower() == ".csv" and file != points and not file.name.startswith(".")
        )
        names = [file.name for file in files]
        expected = [site.name for site in self.sites]
        if len(files) > self.count or (expected and not set(names) <= set(expected)):
            wanted = f"the sites of round 1 were {brief(expected)}" if expected else ""
            raise PMCError(
                f"{points.parent} has the files {brief(names)}, but "
                + (wanted or f"there are {self.count} sites"),
                remedies=[Remedy("keep one file for each site, named alike in every round")],
            )
        values = [_read_values(file, ids, points) for file in files]
        if len(files) < self.count:
            raise AwaitingSites(self.number, points, len(x), names)
        _require_distinct(files, values)
        self.sites = files
        return np.array(values)

    def _ids(self, points: Path, x: Array) -> Array:
        """Write the points unless they are there already, and return their ids."""
        if not points.exists():
            # They stay below 2³¹, so that every language reads them as whole numbers.
            ids = zlib.crc32(x.tobytes()) % 10**9 + 10**9 + np.arange(len(x), dtype=float)
            points.parent.mkdir(parents=True, exist_ok=True)
            write_points(points, np.column_stack([ids, x]), ["id", *self.names])
            return ids
        saved = _read_table(points, x.size + len(x), None)
        same_shape = saved.shape == (len(x), 1 + x.shape[1])
        if not same_shape or not (np.abs(saved[:, 1:] - x) <= 1e-6 * np.ptp(x, axis=0)).all():
            raise PMCError(
                f"{points} does not hold the points that this command leads to; the factors, the "
                "options or an earlier round's values have changed",
                remedies=[Remedy("restore them"), Remedy("start again in an empty folder")],
            )
        return saved[:, 0]


def _read_values(file: Path, ids: Array, points: Path) -> Array:
    """Return a site's log densities in the order of `ids`."""
    found, values = _read_table(file, 2 * len(ids), ["id", "log_density"]).T
    again = [Remedy(f"return one row for each point of {points}, with its id written in full")]
    if len(found) and not np.isin(found, ids).any():
        raise PMCError(f"{file} has values for the points of another round or run", remedies=again)
    if len(found) != len(ids):
        raise PMCError(f"{file} has {len(found):,} values for {len(ids):,} points", remedies=again)
    if missing := np.setdiff1d(ids, found).tolist():
        raise PMCError(f"{file} has no value for the id {missing[0]:.0f}", remedies=again)
    return np.asarray(values[np.argsort(found)])


def _read_table(file: Path, numbers: int, columns: list[str] | None) -> Array:
    if file.stat().st_size > BYTES_PER_NUMBER * numbers + 2**20:
        raise PMCError(f"{file} is far too large for its round's points")
    try:
        table = pd.read_csv(file, usecols=columns, dtype=float, index_col=False)
    except ValueError as error:
        wanted = " with the columns id and log_density" if columns else ""
        raise PMCError(
            f"{file} must be a table of numbers{wanted}, split by commas: {error}"
        ) from None
    return np.asarray((table[columns] if columns else table).to_numpy())


def _require_distinct(files: list[Path], values: list[Array]) -> None:
    seen: dict[bytes, Path] = {}
    for file, row in zip(files, values, strict=True):
        if (first := seen.setdefault(row.tobytes(), file)) != file:
            raise PMCError(f"{first} and {file} have the same values; give each site's once")
