"""Discrete and rounded columns: the values that they take, and whether only ties will do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.repeats import FEW_VALUES, column_kind, grid_step, spikes
from pmc_ref.errors import PMCError, Remedy

#: A lattice whose step is below this many of the product's standard deviations counts as a line.
FINE_STEP = 0.15


@dataclass(frozen=True, eq=False)
class Lattice:
    """The sorted values of one column."""

    values: Array
    needs_ties: bool  # it is coarse, or has a spike such as inflated zeros, which a fit would blur
    rounding: float  # the step, if the values were rounded from continuous ones, and otherwise 0

    def nearest(self, x: Array) -> NDArray[np.intp]:
        """Return the place in `values` of the value nearest to each of `x`."""
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, x)


def find_lattices(factors: Sequence[Draws], sds: Array) -> dict[int, Lattice]:
    """Find the columns whose values keep coming back, other than as copies of one draw."""
    found = {}
    for j, sd in enumerate(sds):
        a, b = (factor.points[:20_000, j] for factor in factors[:2])
        kinds = {column_kind(a, b), column_kind(b, a)}
        if kinds <= {"discrete", "rounded"}:
            values = _distinct(np.concatenate([factor.points[:, j] for factor in factors]), sd)
            is_coarse = len(values) <= FEW_VALUES or np.median(np.diff(values)) > FINE_STEP * sd
            needs_ties = bool(is_coarse or np.intersect1d(spikes(a), spikes(b)).size)
            found[j] = Lattice(values, needs_ties, grid_step(values) * ("discrete" not in kinds))
        elif "atom" in kinds and (atoms := np.intersect1d(spikes(a), spikes(b))).size:
            raise PMCError(
                f"{factors[0].column(j)} has an atom at {atoms[0]:g} among continuous values, so "
                "the factors have no density, and their product would depend on the units",
                remedies=[
                    Remedy("if the draws were clipped, sample without that"),
                    Remedy("combine the atom's probability and the continuous part separately"),
                ],
            )
    return found


def _distinct(column: Array, sd: float) -> Array:
    """Return a column's sorted values. Of those that differ only by rounding, keep the least."""
    values = np.unique(column)
    rounding = np.minimum(1e-5 * np.abs(values), 1e-3 * sd) + 1e-12 * sd
    distinct = np.r_[True, np.diff(values) > rounding[1:]]
    # On a very fine lattice, long runs of neighbours are that close.
    is_rounding = (values - values[distinct][np.cumsum(distinct) - 1] <= rounding).all()
    return values[distinct] if is_rounding else values
