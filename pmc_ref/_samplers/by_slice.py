"""A Gibbs update by slice sampling.

A call of the density has a fixed cost. So when few chains are at work, each tries several points
in one call, and uses those that it turns out to need.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, PointFunction, show
from pmc_ref._core.density import checked_density
from pmc_ref._samplers.lenient import Density
from pmc_ref._samplers.runs import require_inside
from pmc_ref._samplers.updates import Update
from pmc_ref.errors import MixingError, PMCError

#: A slice's interval grows by this factor, at most this many times.
_GROWTH, _MAX_LEVELS = 4.0, 50
#: A vectorised density is given about this many points at least.
_BATCH = 256
_ENDS = np.array([[0.0], [1.0]])


def by_slice(
    log_density: PointFunction, index: int, *, width: float = 1.0, vectorized: bool = True
) -> Update:
    r"""Update one coordinate by slice sampling, which needs no envelope and no tuning.

    Draw a height :math:`u` uniformly below :math:`q(x)`, and grow an interval until both its ends
    leave the slice :math:`\{q > u\}`. Draw from it, shrinking it after each miss. Keep the draw
    only if it would have led to the same interval. This is the doubling procedure of Neal (2003,
    "Slice sampling", Annals of Statistics 31(3)), with a fresh grid for each size of interval.

    Parameters
    ----------
    log_density : callable
        The joint log density, or the coordinate's conditional, as a function of whole points.
    index : int
        The coordinate to update.
    width : float
        A guess at the conditional's width. A wrong guess costs time only as its logarithm.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.

    Returns
    -------
    (index, draw)

    Examples
    --------
    >>> from pmc_ref import gibbs
    >>> update = by_slice(lambda x: -np.abs(x[:, 0] - 5), 0, width=3)
    >>> print(gibbs.sample([update], [0], 300, rng=np.random.default_rng(0)).draws.mean().round())
    5.0
    """
    density = checked_density(log_density, vectorized=vectorized)
    if np.ndim(index) or np.ndim(width) or not 0 < width < np.inf:
        raise PMCError(f"by_slice needs one index and a positive width, not {index!r}, {width!r}")

    def draw(x: Array, rng: np.random.Generator) -> Array:
        # 1. Draw a height under the density.
        require_inside(x, log_q := density(x))
        log_height = log_q - rng.standard_exponential(len(x))
        region = _Slice(density, x, index, log_height, _BATCH if vectorized else 0)
        # 2. Lay ever coarser grids at random, until the cell around x has both ends outside.
        ends, finer = _grow(region, width, rng)
        # 3. Draw from that cell, and shrink it towards x after each miss.
        result = _shrink(region, ends, rng)
        # 4. If a finer grid would have stopped the search from there, there is no way back.
        cells = (result[finer.rows] - finer.origins) // finer.spacings
        new_ends = finer.origins + finer.spacings * (cells + _ENDS)
        if cells.any():
            stay = finer.rows[~region.contains(finer.rows, new_ends).any(axis=0)]
            result[stay] = x[stay, index]
        return result

    return index, draw


@dataclass
class _Slice:
    """For each state, the values of one coordinate at which the density is above a height."""

    density: Density
    x: Array
    index: int
    log_height: Array
    batch: int

    def contains(self, rows: NDArray[np.intp], values: Array) -> NDArray[np.bool_]:
        """Test `values` ``(..., len(rows))``, each against the slice of its row."""
        points = np.empty((*values.shape, self.x.shape[1]))
        points[:] = self.x.take(rows, axis=0)
        points[..., self.index] = values
        log_q = self.density(points.reshape(values.size, -1))
        return log_q.reshape(values.shape) >= self.log_height.take(rows)


class _Grids(NamedTuple):
    """Grids whose cell around a row's state was too short. That cell begins at the origin."""

    rows: NDArray[np.intp]
    origins: Array
    spacings: Array


def _grow(region: _Slice, width: float, rng: np.random.Generator) -> tuple[Array, _Grids]:
    """Return the ends ``(2, n)`` of each row's interval, and the grids that were too fine."""
    now = region.x[:, region.index]
    ends, rows, level = np.empty((2, len(now))), np.arange(len(now)), 0
    finer = []
    while len(rows):
        if level >= _MAX_LEVELS:
            raise MixingError(
                f"the slice through {show(region.x[rows[0]])} has no end along coordinate "
                f"{region.index}, so the density seems improper; log_density must be -inf outside "
                "the support"
            )
        count = min(max(region.batch // (2 * len(rows)), 1), 4)
        spacings = width * _GROWTH ** np.arange(level, level + count)
        offsets = _ENDS[..., np.newaxis] - rng.random((count, len(rows)))
        cells = now.take(rows) + spacings[:, np.newaxis] * offsets
        too_short = np.logical_and.accumulate(region.contains(rows, cells).any(axis=0))
        ends[:, rows] = cells[:, too_short.argmin(axis=0), np.arange(len(rows))]
        levels, columns = too_short.nonzero()
        finer.append((rows.take(columns), cells[0][too_short], spacings.take(levels)))
        rows, level = rows[too_short[-1]], level + count
    return ends, _Grids(*map(np.concatenate, zip(*finer, strict=True)))


def _shrink(region: _Slice, ends: Array, rng: np.random.Generator) -> Array:
    """Return for each row the first point that falls in its slice."""
    now, (low, high) = region.x[:, region.index], ends
    result, rows = np.empty(len(now)), np.arange(len(now))
    while True:
        count = min(max(region.batch // len(rows), 1), 32)
        values = low + (high - low) * rng.random((count, len(rows)))
        hits = region.contains(rows, values) | (values == now)
        result[rows] = values[hits.argmax(axis=0), np.arange(len(rows))]
        (missed,) = (~hits.any(axis=0)).nonzero()
        if not len(missed):
            return result
        rows, now, values = rows.take(missed), now.take(missed), values.take(missed, axis=1)
        low = np.where(values < now, values, low.take(missed)).max(axis=0)
        high = np.where(values > now, values, high.take(missed)).min(axis=0)
