"""A Gibbs update that draws from its conditional by rejection."""

from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, as_array, as_block, show
from pmc_ref._core.density import checked_density
from pmc_ref._samplers import envelope
from pmc_ref._samplers.distribution import as_distribution
from pmc_ref._samplers.updates import Block, Update, overwrite
from pmc_ref.errors import PMCError
from pmc_ref.targets import Target, TargetLike

#: The proposals that one conditional draw may take.
_MAX_TRIES = 10**6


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
    checked_density(log_density)
    bound = log_bound if callable(log_bound) else envelope.as_log_bound(log_bound)
    g = as_distribution(proposal, "proposal")
    return block, RejectionDraw(log_density, vectorized, block, g, bound)


@dataclass(frozen=True, eq=False)
class RejectionDraw:
    """The draw of `by_rejection`. Before a run, `gibbs.sample` has it check its envelope."""

    log_density: PointFunction
    vectorized: bool
    block: Block
    proposal: Target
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
            points = overwrite(x.take(rows, axis=0), block, y)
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

    def check_envelope(self, x: Array) -> None:
        """Maximise the first chain's ratio, as proposed points can miss a narrow peak."""
        block = as_block(self.block, x.shape[1])
        raw = checked_density(self.log_density, vectorized=self.vectorized, check_values=False)

        def whole(y: Array) -> Array:
            return overwrite(x[:1].repeat(len(y), axis=0), block, y)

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
