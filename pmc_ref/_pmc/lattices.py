"""Recognising discrete columns, and the values that they take."""

from collections.abc import Sequence

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.repeats import column_kind, spikes
from pmc_ref.errors import PMCError


def discrete_columns(factors: Sequence[Draws]) -> dict[int, bool]:
    """Find the columns whose values keep coming back, other than as copies of one draw.

    Each maps to whether it has a spike, such as inflated zeros, which smoothing would blur.
    """
    found = {}
    for j in range(factors[0].points.shape[1]):
        a, b = (factor.points[:20_000, j] for factor in factors[:2])
        kinds = {column_kind(a, b), column_kind(b, a)}
        if kinds <= {"discrete", "rounded"}:
            found[j] = bool(np.intersect1d(spikes(a), spikes(b)).size)
        elif "atom" in kinds and (atoms := np.intersect1d(spikes(a), spikes(b))).size:
            raise PMCError(
                f"{factors[0].column(j)} has an atom at {atoms[0]:g} among continuous values, so "
                "the factors have no density, and their product would depend on the units. If "
                "the draws were clipped, sample without that; otherwise combine the atom's "
                "probability and the continuous part separately"
            )
    return found


def lattice(factors: Sequence[Draws], j: int, sd: float) -> Array:
    """Return column `j`'s sorted values. Of those that differ only by rounding, keep the least."""
    values = np.unique(np.concatenate([factor.points[:, j] for factor in factors]))
    rounding = np.minimum(1e-5 * np.abs(values), 1e-3 * sd) + 1e-12 * sd
    distinct = np.r_[True, np.diff(values) > rounding[1:]]
    # On a very fine lattice, long runs of neighbours are that close.
    is_rounding = (values - values[distinct][np.cumsum(distinct) - 1] <= rounding).all()
    return values[distinct] if is_rounding else values
