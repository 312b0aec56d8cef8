"""A Gibbs update that draws from its conditional by rejection."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, PointFunction, as_array, as_block, show
from pmc_ref._core.density import checked_density
from pmc_ref._samplers import envelope
from pmc_ref._samplers.proposals import as_distribution
from pmc_ref._samplers.updates import Block, Update, as_index
from pmc_ref.errors import PMCError
from pmc_ref.targets import Target, TargetLike

#: The proposals that one conditional draw may take.
_MAX_TRIES = 10**6
#: During a run, proposals are made this many numbers at a time.
_RESERVE = 2**14


def by_rejection(
    log_density: PointFunction,
    block: Block,
    proposal: TargetLike,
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
    checked_density(log_density)  # to refuse a wrong type at once
    bound = log_bound if callable(log_bound) else envelope.as_log_bound(log_bound)
    g = as_distribution(proposal, "proposal")
    return block, RejectionDraw(log_density, vectorized, block, g, bound)


@dataclass(frozen=True, eq=False)
class RejectionDraw:
    """The draw of `by_rejection`. For a whole run, `gibbs.sample` calls `start` instead."""

    log_density: PointFunction
    vectorized: bool
    block: Block
    proposal: Target
    log_bound: float | PointFunction

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        return ConditionalSampler(self, x.shape[1], reserve=0)(x, rng)

    def start(self, x: Array) -> ConditionalSampler:
        """Return the draw for a run that starts from `x`."""
        sampler = ConditionalSampler(self, x.shape[1], reserve=_RESERVE)
        self._check_envelope(x)
        return sampler

    def _check_envelope(self, x: Array) -> None:
        """Maximise the first chain's ratio, as proposed points can miss a narrow peak."""
        block = as_block(self.block, x.shape[1])
        raw = checked_density(self.log_density, vectorized=self.vectorized, check_values=False)

        def whole(y: Array) -> Array:
            points = x[:1].repeat(len(y), axis=0)
            points[:, block] = y
            return points

        # The search only decides whether to raise, so it need not use up the caller's numbers.
        search = envelope.Search(
            lambda y: raw(whole(y)),
            self.proposal,
            np.random.default_rng(0),
            vectorized=self.vectorized,
        )
        point, log_ratio = search.maximum()
        if log_ratio > (bound := np.max(self.bounds(x[:1]))) + envelope.SLACK:
            raise envelope.too_low(whole(point[np.newaxis])[0], log_ratio, bound)
        search.require_cover(10_000)

    def bounds(self, x: Array, repeats: int = 1) -> Array | float:
        """Return log C: one number, or each state's own, repeated."""
        if not callable(self.log_bound):
            return self.log_bound
        bounds = as_array(self.log_bound(x.copy()), "the result of log_bound")
        if bounds.shape != (len(x),) or not np.isfinite(bounds).all():
            raise PMCError(f"log_bound must map (n, p) to (n,) finite numbers, not {show(bounds)}")
        return bounds.repeat(repeats)


class ConditionalSampler:
    """Rejection sampling for every chain at once.

    Every call has a fixed cost. So each chain gets several tries in one call of the density, and
    proposals, which do not depend on the state, are made ahead: at least `reserve` numbers at once.
    """

    def __init__(self, update: RejectionDraw, p: int, *, reserve: int) -> None:
        self.update, self.block = update, as_block(update.block, p)
        if update.proposal.dim != len(self.block):
            raise PMCError(
                f"the proposal has {update.proposal.dim} coordinates, but block {self.block} has "
                f"{len(self.block)}"
            )
        self.density = checked_density(update.log_density, vectorized=update.vectorized)
        self.columns, self.reserve = as_index(self.block), reserve // len(self.block)
        #: The tries at first, which adapt so that nine calls in ten need no more.
        self.first_tries = 16.0
        self.y, self.log_g, self.log_u, self.used = np.empty(0), np.empty(0), np.empty(0), 0

    def __call__(self, x: Array, rng: np.random.Generator) -> Array:
        result, done = self._try(x, self._affordable(self.first_tries, len(x), 0), rng)
        if np.count_nonzero(done) == len(x):
            self.first_tries = max(0.99 * self.first_tries, 1)
            return result
        self.first_tries = min(1.1 * self.first_tries, 64)
        waiting, tries = np.flatnonzero(~done), 0
        while len(waiting):
            each = self._affordable(32 + tries, len(waiting), tries)
            result[waiting], done = self._try(x.take(waiting, axis=0), each, rng)
            waiting, tries = waiting.compress(~done), tries + each
            # Many chains that all wait are given up on sooner than one.
            if tries * len(waiting) ** 0.5 > _MAX_TRIES:
                raise PMCError(
                    f"no proposal for block {self.block} was accepted in {tries:,} tries from the "
                    f"state {show(x[waiting[0]])}; use a closer proposal or a tighter log_bound"
                )
        return result

    def _try(
        self, x: Array, each: int, rng: np.random.Generator
    ) -> tuple[Array, NDArray[np.bool_]]:
        """Give each state `each` tries. Return its first success, and whether it had one."""
        # 1. Propose.
        y, log_g, log_u = self._take(len(x) * each, rng)
        points = x.repeat(each, axis=0)
        points[:, self.columns] = y
        log_c = self.update.bounds(x, each)
        log_chance = self.density(points) - log_g - log_c
        # 2. Check the envelope.
        if log_chance[top := log_chance.argmax()] > envelope.SLACK:
            bound = np.broadcast_to(log_c, len(points))[top]
            raise envelope.too_low(points[top], log_chance[top] + bound, bound)
        # 3. Keep a point if u < q / (C g).
        keep = log_u < log_chance
        first = keep.reshape(-1, each).argmax(axis=1) + np.arange(0, len(keep), each)
        return y.take(first, axis=0), keep.take(first)

    def _take(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return fresh proposals, their log densities, and the logs of as many uniforms."""
        if self.used + size > len(self.y):
            self.y = self.update.proposal.sample(max(size, self.reserve), rng=rng)
            self.log_g = self.update.proposal.log_density(self.y)
            self.log_u, self.used = np.log(1 - rng.random(len(self.y))), 0
        part = slice(self.used, self.used + size)
        self.used += size
        return self.y[part], self.log_g[part], self.log_u[part]

    def _affordable(self, wanted: float, rows: int, tries: int) -> int:
        """Limit each row's tries in one call, so that few evaluations are wasted."""
        batch = min(2500 + 8 * tries, 2**16) if self.update.vectorized else 0
        return min(int(wanted), 1 + batch // rows)
