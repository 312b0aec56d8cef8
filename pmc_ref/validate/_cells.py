"""Cells: intervals of one coordinate, or runs of a discrete target's points, to count draws in.

Smooth statistics cannot see one value that never comes, an atom, or a tail that is cut off.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, brief
from pmc_ref._stats.repeats import moves
from pmc_ref.validate._families import Family
from pmc_ref.validate._points import Points
from pmc_ref.validate._precision import DOUBLE, Format
from pmc_ref.validate._scores import Scores

#: How many of the most repeated values of a continuous coordinate are tested as atoms.
_ATOMS = 3
#: Among the statistics of chains, a cell holds at least this many effective draws, so that an empty
#: one is seven standard errors short. The numbers of cells are limited for speed.
_EFFECTIVE_PER_CELL, _MOST_DISCRETE, _MOST_CONTINUOUS = 50, 512, 64


class Axis(NamedTuple):
    """A line to count along. A cell is an interval ``(low, high]`` of it."""

    name: str
    columns: tuple[int, ...]
    #: Maps quantities ``(quantities, n)`` to places on the line, and a place to words.
    place: Callable[[Array], Array]
    spell: Callable[[float], str]
    discrete: bool
    form: Format = DOUBLE

    def edges(self, guide: Array, count: int) -> Array:
        """Return the edges of about `count` cells that share the sorted places `guide` evenly."""
        return self._just_above(guide[np.arange(1, count) * len(guide) // count], guide)

    def tails(self, guide: Array) -> tuple[Array, Array]:
        """Return the ends of tails that hold 1, 2, 4, ... of the sorted places `guide`."""
        ranks = 2 ** np.arange(int(np.log2(len(guide))) - 1)
        low, high = (self._just_above(guide[k], guide) for k in (ranks - 1, -ranks))
        return (
            np.r_[np.full_like(low, -np.inf), high],
            np.r_[low, np.full_like(high, np.inf)],
        )

    def atoms(self, places: Array) -> tuple[Array, Array]:
        """Return the ends of the narrowest cells around the values that recur most."""
        values, counts = np.unique(moves(places), return_counts=True)
        most = np.argsort(counts)[-_ATOMS:]
        values = values[most[(counts[most] > 2) & (not self.discrete)]]
        reach = np.maximum(self.form.noise * np.abs(values), self.form.tiny)
        return values - reach, values + reach

    def describe(self, low: float, high: float, guide: Array) -> str:
        """Name the share of draws in a cell."""
        if self.discrete:
            inside = guide[slice(*guide.searchsorted([low, high], "right"))]
            first, last = map(self.spell, inside[[0, -1]] if inside.size else (low, high))
            if low == -np.inf or high == np.inf:
                where = f"up to {last}" if low == -np.inf else f"from {first} on"
            else:
                where = f"at {first}" if first == last else f"from {first} to {last}"
        elif low == -np.inf or high == np.inf:
            where = f"below {high:.6g}" if low == -np.inf else f"above {low:.6g}"
        elif high - low <= 3 * max(self.form.noise * abs(high), self.form.tiny):
            where = f"at exactly {(low + high) / 2:.8g}"
        else:
            where = f"between {low:.6g} and {high:.6g}"
        return f"share of {self.name} {where}"

    def _just_above(self, places: Array, guide: Array) -> Array:
        """Return edges that no error in the last digits can move many draws across."""
        if self.discrete:
            gaps = np.diff(guide)
            return np.unique(places + gaps.min(where=gaps > 0, initial=1) / 4)
        # The edges lie on a grid that is coarser than the noise, and away from round numbers.
        mantissa, exponent = np.frexp(places[np.abs(places) > self.form.tiny])
        cells = np.floor(mantissa / self.form.noise) + np.sqrt(0.5)
        return np.unique(np.ldexp(cells * self.form.noise, exponent))


def axes(points: Points) -> list[Axis]:
    """Return an axis for each coordinate and one for the joint value of discrete ones."""

    def coordinate(j: int) -> Axis:
        name, discrete, form = points.layout.names[j], points.discrete[j], points.precision[j]
        return Axis(name, (j,), lambda x: x[j], "{:.15g}".format, bool(discrete), form)

    found = [coordinate(j) for j in range(points.layout.dim)]
    return [*found, _joint(points)] if points.discrete.sum() > 1 else found


def _joint(points: Points) -> Axis:
    """Return the axis that numbers discrete points in dictionary order."""
    columns = np.flatnonzero(points.discrete)
    levels = [np.unique(points.examples[:, j]) for j in columns]
    used = np.cumsum(np.log2([len(values) for values in levels])) < 50  # as many as a double holds
    columns, levels = columns[used], levels[: used.sum()]
    shape = [len(values) for values in levels]

    def place(x: Array) -> Array:
        codes = np.zeros(x.shape[1])
        for j, values in zip(columns, levels, strict=True):
            codes = codes * len(values) + values[:-1].searchsorted(x[j])
        return codes

    def spell(code: float) -> str:
        digits = np.unravel_index(int(np.clip(code, 0, np.prod(shape) - 1)), shape)
        return f"({brief([f'{v[k]:g}' for v, k in zip(levels, digits, strict=True)])})"

    name = f"({brief([points.layout.names[j] for j in columns])})"
    return Axis(name, tuple(columns.tolist()), place, spell, True)


def cell_families(points: Points, pilot: Array, seen: Array, effective: float) -> list[Family]:
    """Return the shares of cells, tails and atoms as statistics, for dependent draws.

    `seen` holds the draws' quantities, and is used only to find values that recur.
    """
    lines = axes(points)

    def family(axis: Axis) -> Family:
        guide = np.sort(axis.place(pilot))
        most = _MOST_DISCRETE if axis.discrete else _MOST_CONTINUOUS
        most //= points.layout.dim if len(axis.columns) == 1 else 1
        edges = axis.edges(guide, int(min(effective / _EFFECTIVE_PER_CELL, most)))
        cells = [(edges[:-1], edges[1:]), axis.tails(guide), axis.atoms(axis.place(seen))]
        low, high = np.hstack(cells)[:, :, np.newaxis]
        names = [axis.describe(a, b, guide) for a, b in np.hstack(cells).T]

        def compute(scores: Scores) -> NDArray[np.bool_]:
            places = axis.place(scores.raw)
            return np.asarray((places > low) & (places <= high))

        about = [axis.columns] * len(names)
        return Family(names, about, 3 / len(lines), 1, compute, magnifies=True, is_share=True)

    return [family(axis) for axis in lines]
