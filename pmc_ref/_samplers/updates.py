"""Ready-made Gibbs updates, for conditionals that have no sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pmc_ref import metropolis
from pmc_ref._core.checks import Array, PointFunction, as_array, show
from pmc_ref._core.density import checked_density
from pmc_ref._samplers import envelope
from pmc_ref._samplers.distribution import Distribution, as_distribution
from pmc_ref._samplers.proposals import Proposal, propose
from pmc_ref._samplers.runs import require_inside
from pmc_ref.errors import MixingError, PMCError

Draw: TypeAlias = Callable[[Array, np.random.Generator], Any]
Update: TypeAlias = tuple[Any, Draw]

#: The proposals that one conditional draw by rejection may take.
_MAX_TRIES = 10**6
#: A slice's interval grows by this factor, at most this many times.
_GROWTH, _MAX_LEVELS = 4.0, 50
_ENDS = np.array([[0], [1]])


def as_block(block: Any, p: int) -> list[int]:
    """Return an index, indices or a slice as a list of distinct coordinates."""
    indices = np.arange(p)[block] if isinstance(block, slice) else np.atleast_1d(block)
    if indices.ndim == 1 and indices.dtype.kind in "iu":
        columns = [j % p for j in indices.tolist() if -p <= j < p]
        if len(set(columns)) == len(indices) > 0:
            return columns
    raise PMCError(f"a block must be an index below {p}, or a list of distinct ones, not {block!r}")


def by_rejection(
    log_density: PointFunction,
    block: Any,
    proposal: Any,
    *,
    log_bound: float | PointFunction,
    vectorized: bool = True,
) -> Update:
    r"""Update `block` exactly, by rejection under a checked envelope.

    Draw :math:`y_b \sim g` until :math:`u\, C\, g(y_b) < q(y_b, x_{-b})` for a uniform :math:`u`
    (Devroye, 1986, "Non-Uniform Random Variate Generation", II.3). The envelope is checked at
    every proposed point, and `sample` first maximises the ratio at the start.

    Parameters
    ----------
    log_density : callable
        The joint log density, or the block's conditional, as a function of whole points.
    block : int or sequence of int
        The coordinates to update.
    proposal : Target or frozen scipy.stats distribution
        The distribution :math:`g`, over the block alone.
    log_bound : float or callable
        :math:`\log C`, or a function that gives it for states ``(n, p)`` from the coordinates
        outside the block.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.

    Returns
    -------
    (block, draw)

    Examples
    --------
    >>> from pmc_ref import gibbs, targets
    >>> q, g = targets.quadratic(), targets.uniform(0, 1)
    >>> updates = [by_rejection(q.log_density, j, g, log_bound=np.log(3)) for j in (0, 1)]
    >>> chains = gibbs.sample(updates, [0.1, 0.1], 300, rng=np.random.default_rng(0))
    >>> print(chains.draws.var().round(2))  # 7/60
    0.12
    """
    checked_density(log_density)
    bound = log_bound if callable(log_bound) else envelope.as_log_bound(log_bound)
    g = as_distribution(proposal, "proposal")
    return block, _RejectionDraw(log_density, vectorized, block, g, bound)


@dataclass(frozen=True, eq=False)
class _RejectionDraw:
    log_density: PointFunction
    vectorized: bool
    block: Any
    proposal: Distribution
    log_bound: float | PointFunction

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        density = checked_density(self.log_density, vectorized=self.vectorized)
        block, bounds = as_block(self.block, x.shape[1]), self._bounds(x)
        result = np.empty((len(x), len(block)))
        waiting, tries = np.arange(len(x)), 0
        while len(waiting):
            # A call has a fixed cost, so when few rows are waiting each gets several tries.
            batch = min(2500 + 8 * tries, 2**16) if self.vectorized else 0
            each = min(1 + batch // len(waiting), 32 + tries)
            rows = waiting.repeat(each) if each > 1 else waiting
            y = self.proposal.sample(len(rows), rng=rng)
            points = _replace(x.take(rows, axis=0), block, y)
            log_chance = density(points) - self.proposal.log_density(y) - bounds.take(rows)
            if log_chance[worst := log_chance.argmax()] > envelope.SLACK:
                bound = bounds[rows[worst]]
                raise envelope.too_low(points[worst], log_chance[worst] + bound, bound)
            (accepted,) = (-rng.standard_exponential(len(rows)) < log_chance).nonzero()
            # Accepted points are independent and exact, so it does not matter which a row keeps.
            result[rows.take(accepted)] = y.take(accepted, axis=0)
            unlucky = np.ones(len(waiting), dtype=bool)
            unlucky[accepted // each] = False
            waiting, tries = waiting.compress(unlucky), tries + each
            if len(waiting) and tries * len(waiting) ** 0.5 > _MAX_TRIES:
                raise PMCError(
                    f"no proposal for block {block} was accepted in {tries:,} tries from the "
                    f"state {show(x[waiting[0]])}; use a closer proposal or a tighter log_bound"
                )
        return result

    def check_start(self, x: Array) -> None:
        """Maximise the first chain's ratio, as proposed points can miss a narrow peak."""
        block = as_block(self.block, x.shape[1])
        raw = checked_density(self.log_density, vectorized=self.vectorized, check_values=False)

        def whole(y: Array) -> Array:
            return _replace(x[:1].repeat(len(y), axis=0), block, y)

        # The search only decides whether to raise, so it need not use up the caller's numbers.
        search = envelope.Search(
            lambda y: raw(whole(y)),
            self.proposal,
            np.random.default_rng(0),
            vectorized=self.vectorized,
        )
        point, log_ratio = search.maximum()
        if log_ratio > (bound := self._bounds(x[:1])[0]) + envelope.SLACK:
            raise envelope.too_low(whole(point[np.newaxis])[0], log_ratio, bound)
        search.require_cover(10_000)

    def _bounds(self, x: Array) -> Array:
        if not callable(self.log_bound):
            return np.full(len(x), self.log_bound)
        bounds = as_array(self.log_bound(x.copy()), "the result of log_bound")
        if bounds.shape != (len(x),) or not np.isfinite(bounds).all():
            raise PMCError(f"log_bound must map (n, p) to (n,) finite numbers, not {show(bounds)}")
        return bounds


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
        n, now = len(x), x[:, index]
        require_inside(x, log_q := density(x))
        log_height = log_q - rng.standard_exponential(n)

        def in_slice(rows: Any, values: Array) -> Any:
            points = x.take(rows, axis=0)
            points[:, index] = values
            return density(points) >= log_height[rows]

        # 1. Lay ever coarser grids at random, until the cell around x has both ends outside.
        ends, rows = np.empty((2, n)), np.arange(n)
        grids: list[tuple[Any, Array, float]] = []
        while len(rows):
            if len(grids) == _MAX_LEVELS:
                raise MixingError(
                    f"the slice through {show(x[rows[0]])} has no end along coordinate {index}, "
                    "so the density seems improper; log_density must be -inf outside the support"
                )
            spacing = width * _GROWTH ** len(grids)
            ends[:, rows] = cell = now[rows] + spacing * (_ENDS - rng.random(len(rows)))
            too_short = in_slice(np.tile(rows, 2), cell.ravel()).reshape(2, -1).any(axis=0)
            rows = rows[too_short]
            grids.append((rows, cell[0, too_short], spacing))

        # 2. Draw, and shrink the interval towards the current point after each miss.
        result, rows = np.empty(n), np.arange(n)
        while len(rows):
            low, high = ends[:, rows]
            result[rows] = values = low + (high - low) * rng.random(len(rows))
            rows = rows[~in_slice(rows, values) & (values != now[rows])]
            ends[1 * (result[rows] > now[rows]), rows] = result[rows]

        # 3. If a finer grid would have stopped the search from the new point, there is no way back.
        for rows, origin, spacing in grids[:-1]:
            cell = origin + spacing * (_ENDS + (result[rows] - origin) // spacing)
            inside = in_slice(np.tile(rows, 2), cell.ravel()).reshape(2, -1)
            stay = rows[~inside.any(axis=0)]
            result[stay] = now[stay]
        return result

    return index, draw


def by_metropolis(
    log_density: PointFunction, block: Any, proposal: Proposal, *, vectorized: bool = True
) -> Update:
    r"""Update `block` by one Metropolis-Hastings step on :math:`q(x_b \mid x_{-b})`.

    The density of the current state is computed afresh each time, because the other blocks have
    moved since the last visit (Tierney, 1994, Annals of Statistics 22(4), section 2.4).

    Parameters
    ----------
    log_density : callable
        The joint log density, or the block's conditional, as a function of whole points.
    block : int or sequence of int
        The coordinates to update.
    proposal : callable
        A Metropolis-Hastings proposal, which sees the block's coordinates alone.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.

    Returns
    -------
    (block, draw)

    Examples
    --------
    >>> from pmc_ref import gibbs
    >>> walk = metropolis.random_walk(sd=3)
    >>> update = by_metropolis(lambda x: -np.abs(x[:, 0] - 5), 0, walk)
    >>> print(gibbs.sample([update], [0], 300, rng=np.random.default_rng(0)).draws.mean().round())
    5.0
    """

    def draw(x: Array, rng: np.random.Generator) -> Array:
        columns = as_block(block, x.shape[1])

        def move_block(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
            y, log_hastings = propose(proposal, x[:, columns], rng)
            return _replace(x, columns, y), log_hastings

        moved = metropolis.step(log_density, move_block, x, rng=rng, vectorized=vectorized)
        return moved[:, columns]

    return block, draw


def _replace(points: Array, block: list[int], values: Array) -> Array:
    """Overwrite a block of `points`."""
    if values.shape[1] != len(block):
        raise PMCError(
            f"the proposal has {values.shape[1]} coordinates, but block {block} has {len(block)}"
        )
    points[:, block] = values
    return points
