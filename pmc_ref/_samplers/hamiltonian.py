"""Hamiltonian Monte Carlo, as a Metropolis-Hastings proposal.

Give each state a normal momentum r of covariance ``inv(S)``, and follow the flow that keeps the
energy ``-log q(x) + r' S r / 2``. Leapfrog steps keep volume, and retrace their path when r is
reversed. So the Hastings ratio is the ratio of the momentum's densities at the two ends, and the
accept rule corrects for whatever energy the steps have gained or lost.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmc_ref._core.checks import Array, PointFunction, as_array, as_count, show
from pmc_ref._core.linalg import whitener
from pmc_ref._samplers.gradient import Gradient, GradientCache
from pmc_ref._samplers.proposals import MixedProposal, Proposal, ReadyMade, as_root, pick, stretch
from pmc_ref._samplers.runs import Step
from pmc_ref.errors import PMCError

#: A path that gains this much energy has diverged. A stable one gains about 1, and an unstable
#: one gains energy exponentially, so the exact level matters little. This one is Stan's.
DIVERGENCE = 1000
#: Past this gain in energy, the density is not even asked about the end of the path.
_OVERFLOW = 1e100
#: A lone divergence is bad luck, as when a path grazes an edge. This many from one state mean that
#: the steps are too long to leave it, and so, being reversible, too long to come near it.
_TRAPPED = 5


class Point(NamedTuple):
    """Positions, their momenta, and the gradient there, each ``(n, p)``."""

    x: Array
    momentum: Array
    force: Array


class Metric:
    """The inverse mass matrix S, from standard deviations or from a Cholesky factor."""

    def __init__(self, root: Array) -> None:
        self.root, self.is_dense = root, root.ndim == 2
        self._matrix = root @ root.T if self.is_dense else root**2
        self._mass_root = whitener(root).T if self.is_dense else 1 / root

    def velocity(self, momentum: Array) -> Array:
        return stretch(momentum, self._matrix)

    def momentum(self, standard: Array) -> Array:
        """Turn standard normal draws into momenta."""
        return stretch(standard, self._mass_root)

    def standard(self, momentum: Array) -> Array:
        """Turn momenta back. Half of the result's squared length is the kinetic energy."""
        return stretch(momentum, self.root.T)


def leapfrog(
    gradient: PointFunction, start: Point, kick: Array, drift: Array, steps: int, metric: Metric
) -> Point:
    """Take leapfrog steps. The textbook has one step size for both `kick` and `drift`.

    A path that meets a gradient that is not finite stops there.
    """
    x, momentum, force = start
    for i in range(steps + 1):
        if i > 0:
            x = x + drift * metric.velocity(momentum)
            force = gradient(x)
        push = force
        if not math.isfinite(np.vdot(force, force)):
            going = np.isfinite(force).all(axis=1, keepdims=True)
            push, drift = np.where(going, force, 0), np.where(going, drift, 0)
        # The momentum is half a step ahead of the position, so its first and last kicks are halves.
        momentum = momentum + (kick if 0 < i < steps else kick / 2) * push
    return Point(x, momentum, force)


@dataclass(frozen=True, repr=False, eq=False)
class Hamiltonian(ReadyMade):
    """The end of a leapfrog path.

    Each path's step size is multiplied by one of `multipliers`, picked at random. In warm-up,
    `step_size` has a row for each chain. Only a run in progress has a `cache`.
    """

    gradient: Gradient
    step_size: float | Array
    steps: int
    metric: Metric
    multipliers: Array
    matched: bool
    cache: GradientCache | None = None

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        size = self.step_size * pick(self.multipliers, len(x), rng)[:, np.newaxis]
        drift = size / (1 + size**2 / 4) if self.matched else size
        with np.errstate(all="ignore"):  # a divergent path overflows
            # 1. Draw a momentum.
            before = rng.standard_normal(x.shape)
            start = Point(x, self.metric.momentum(before), (self.cache or self.gradient)(x))
            # 2. Follow the flow.
            end = leapfrog(self.gradient, start, size, drift, self.steps, self.metric)
            # 3. The Hastings ratio is the fall in kinetic energy.
            after = self.metric.standard(end.momentum)
            gain = np.fmin((np.vecdot(after, after) - np.vecdot(before, before)) / 2, _OVERFLOW)
            lost = (gain == _OVERFLOW) | ~np.isfinite(end.force.sum(axis=1))
        if np.count_nonzero(lost):
            # Either way the path is rejected. Unless it was exploding, it has left the support.
            end.x[lost], gain[lost & (gain <= DIVERGENCE)] = x[lost], np.inf
        if self.cache:
            self.cache.expect(end.x, end.force)
        return end.x, -gain

    def cached(self) -> Hamiltonian:
        """Return the same proposal for one run, in which it saves a gradient on each path."""
        return replace(self, cache=GradientCache(self.gradient))

    def __repr__(self) -> str:
        metric = "dense" if self.metric.is_dense else "diagonal"
        size = np.median(self.step_size)
        return f"Hamiltonian({self.steps} steps of {size:.3g}, {metric} metric)"


def hamiltonian(
    gradient: PointFunction,
    *,
    step_size: float = 0.1,
    steps: int = 10,
    sd: ArrayLike | None = None,
    cov: ArrayLike | None = None,
    jitter: float = 0.0,
    matched: bool = False,
    vectorized: bool = True,
) -> Proposal:
    r"""Propose the end of a leapfrog path, from a fresh momentum :math:`r \sim N(0, \Sigma^{-1})`.

    Each step of size :math:`\epsilon` is

    .. math:: r \leftarrow r + \tfrac{\epsilon}{2} \nabla \log q(x), \quad
              x \leftarrow x + \epsilon \Sigma r, \quad
              r \leftarrow r + \tfrac{\epsilon}{2} \nabla \log q(x).

    The log Hastings ratio is the fall in :math:`r^T \Sigma r / 2` (Neal, 2011, "MCMC using
    Hamiltonian dynamics", Handbook of Markov Chain Monte Carlo). One step is the Langevin proposal.
    A path is rejected if it diverges, ends outside the support, or meets a non-finite gradient.
    To have all this tuned, pass ``gradient=`` to `sample` instead.

    Parameters
    ----------
    gradient : callable
        :math:`\nabla \log q`, from ``(n, p)`` to ``(n, p)``.
    step_size : float
        :math:`\epsilon`.
    steps : int
        The leapfrog steps in a path.
    sd, cov : array_like, optional
        The metric :math:`\Sigma`, which is the inverse mass matrix: a guess at the target's
        standard deviations, or at its covariance. By default it is the identity.
    jitter : float
        From 0 to 1. Each path's step size is picked at random, within this share of `step_size`,
        so that no path keeps coming back to where it began.
    matched : bool
        Move :math:`x` by :math:`\epsilon / (1 + \epsilon^2 / 4)` in place of :math:`\epsilon`. A
        step is then an exact rotation for a normal target of covariance :math:`\Sigma`, so for one
        that is nearly so, steps can be much longer. The tuned proposal does this.
    vectorized : bool
        If false, `gradient` takes one point ``(p,)``.

    Examples
    --------
    >>> from pmc_ref import metropolis
    >>> proposal = hamiltonian(lambda x: -x, step_size=0.5, steps=3)
    >>> proposal
    Hamiltonian(3 steps of 0.5, diagonal metric)
    >>> rng = np.random.default_rng(0)
    >>> chains = metropolis.sample(lambda x: -x**2 / 2, [0], 1000, rng=rng, proposal=proposal)
    >>> print(chains.draws.var().round(1), round(chains.acceptance_rate, 2))
    1.0 0.98
    """
    size, share = as_array(step_size, "step_size"), as_array(jitter, "jitter")
    if size.ndim or not 0 < size < np.inf:
        raise PMCError(
            f"step_size must be one positive number, not {show(size)}; "
            "give each coordinate's scale with sd="
        )
    if share.ndim or not 0 <= share <= 1:
        raise PMCError(f"jitter must be a number from 0 to 1, not {show(share)}")
    metric = Metric(as_root(1.0 if sd is None and cov is None else sd, cov))
    checked, multipliers = Gradient(gradient, vectorized), np.linspace(1 - share, 1 + share, 100)
    return Hamiltonian(checked, float(size), as_count(steps, "steps"), metric, multipliers, matched)


def gradients_in(proposal: Proposal | None) -> list[Gradient]:
    """Return the gradients that a proposal follows, alone or as part of a mixture."""
    if isinstance(proposal, MixedProposal):
        return [gradient for part in proposal.proposals for gradient in gradients_in(part)]
    return [proposal.gradient] if isinstance(proposal, Hamiltonian) else []


def diverged(log_ratio: Array) -> NDArray[np.bool_]:
    """Tell which paths diverged, from their log acceptance ratios: minus the energy gained.

    A ratio of zero means that the path left the support, which is no divergence.
    """
    return (-np.inf < log_ratio) & (log_ratio < -DIVERGENCE)


class StepCounts:
    """Counts of accepted steps and of divergent `paths`, and where those trapped a chain."""

    def __init__(self, chains: int, *, paths: bool) -> None:
        self.accepted, self.divergences = 0, 0 if paths else None
        self.trapped_at: Array | None = None
        self._from_this_state = np.zeros(chains, dtype=int)

    def add(self, step: Step) -> None:
        self.accepted += int(np.count_nonzero(step.accept))
        if self.divergences is None:
            return
        self._from_this_state[step.accept] = 0
        if count := np.count_nonzero(new := diverged(step.log_ratio)):
            self.divergences += int(count)
            self._from_this_state += new
            if self._from_this_state.max() >= _TRAPPED:
                self.trapped_at = step.x[self._from_this_state.argmax()]
