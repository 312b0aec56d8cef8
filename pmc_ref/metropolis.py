r"""Metropolis-Hastings: propose a move, then accept it or stay.

From :math:`x`, propose :math:`y \sim g(\cdot \mid x)` and move there with probability

.. math:: \min\left(1, \frac{q(y)\, g(x \mid y)}{q(x)\, g(y \mid x)}\right).

Otherwise record :math:`x` again. A proposal is any function ``proposal(x, rng)`` that maps states
``(n, p)`` to the pair ``(y, log g(x|y) - log g(y|x))``.

References
----------
Hastings (1970), "Monte Carlo sampling methods using Markov chains and their applications",
Biometrika 57(1).
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, PointFunction, as_count, check_rng
from pmc_ref._core.density import checked_density
from pmc_ref._core.workers import Mapper, Workers, share
from pmc_ref._samplers import runs
from pmc_ref._samplers.gradient import Gradient, require_agreement
from pmc_ref._samplers.hamiltonian import Hamiltonian, StepCounts, gradients_in, hamiltonian
from pmc_ref._samplers.lenient import Density, nan_as_outside
from pmc_ref._samplers.proposals import (
    Proposal,
    independence,
    log_walk,
    mixture,
    propose,
    random_walk,
)
from pmc_ref._samplers.warmup import tune
from pmc_ref.chains import Chains
from pmc_ref.errors import PMCError

__all__ = ["hamiltonian", "independence", "log_walk", "mixture", "random_walk", "sample", "step"]


def _transition(
    density: Density, proposal: Proposal, x: Array, log_q: Array, rng: np.random.Generator
) -> runs.Step:
    """Take one step in every chain."""
    # 1. Propose.
    y, log_hastings = propose(proposal, x, rng)
    log_q_y = density(y)
    # 2. Accept if log u < the log ratio. For a uniform u, -log u is exponential.
    log_ratio = log_q_y - log_q + log_hastings
    accept = -rng.standard_exponential(len(x)) < log_ratio
    # 3. A chain that rejects stays where it is, and that state counts again.
    x, log_q = np.where(accept[:, np.newaxis], y, x), np.where(accept, log_q_y, log_q)
    return runs.Step(x, log_q, accept, log_ratio)


def step(
    log_density: PointFunction,
    proposal: Proposal,
    x: ArrayLike,
    *,
    rng: np.random.Generator,
    vectorized: bool = True,
) -> Array:
    r"""Take one Metropolis-Hastings step from each row of `x`, independently.

    A row moves to its proposal :math:`y` with probability
    :math:`\min(1, q(y) g(x|y) / (q(x) g(y|x)))` (Hastings, 1970).

    Parameters
    ----------
    log_density : callable
        :math:`\log q` up to a constant: ``(n, p)`` to ``(n,)``, ``-inf`` outside the support.
    proposal : callable
        Maps ``(x, rng)`` to ``(y, log g(x|y) - log g(y|x))``.
    x : array_like, shape (n, p)
        The current states.
    rng : numpy.random.Generator
        The source of randomness.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.

    Returns
    -------
    ndarray, shape (n, p)

    Examples
    --------
    On a flat density over (0, 1), a move is accepted exactly when it stays inside.

    >>> def flat(x):
    ...     return np.where((0 < x[:, 0]) & (x[:, 0] < 1), 0, -np.inf)
    >>> step(flat, lambda x, rng: (x + 0.5, 0), [[0.25], [0.8]], rng=np.random.default_rng(0))
    array([[0.75],
           [0.8 ]])
    """
    check_rng(rng)
    x = runs.as_states(x, "x")
    density, log_q = _begin(log_density, x, vectorized, None, bool(gradients_in(proposal)))
    return _transition(density, proposal, x, log_q, rng).x


def sample(
    log_density: PointFunction,
    initial: ArrayLike | Chains,
    size: int,
    *,
    rng: np.random.Generator,
    proposal: Proposal | None = None,
    gradient: PointFunction | None = None,
    warmup: int | None = None,
    chains: int | None = None,
    thin: int = 1,
    names: Sequence[str] | None = None,
    vectorized: bool = True,
    workers: int | Mapper = 1,
    progress: bool = False,
) -> Chains:
    r"""Run Metropolis-Hastings chains, all in one array.

    Each step moves to a proposal :math:`y` with probability
    :math:`\min(1, q(y) g(x|y) / (q(x) g(y|x)))`, and otherwise repeats :math:`x` (Hastings, 1970).

    Parameters
    ----------
    log_density : callable
        :math:`\log q` up to a constant: ``(n, p)`` to ``(n,)``, ``-inf`` outside the support.
    initial : array_like or Chains
        A start for each chain ``(chains, p)``, or one point ``(p,)`` for all of them. Pass a
        finished run to continue it, with its proposal and no new warm-up.
    size : int
        The draws to keep from each chain.
    rng : numpy.random.Generator
        The source of randomness.
    proposal : callable, optional
        Maps ``(x, rng)`` to ``(y, log g(x|y) - log g(y|x))``. By default, a mixture of a random
        walk and an independence proposal is fitted in warm-up, and then frozen.
    gradient : callable, optional
        :math:`\nabla \log q`, from ``(n, p)`` to ``(n, p)``. The proposal is then `hamiltonian`,
        with its step size, path length and metric tuned in warm-up, and then frozen.
    warmup : int, optional
        The steps to discard first. By default, as many as the problem turns out to need.
    chains : int, optional
        How many chains to start from one point: by default 32, or 4 with ``vectorized=False``.
    thin : int
        Keep one state in every `thin`.
    names : sequence of str, optional
        The coordinates' names.
    vectorized : bool
        If false, `log_density` and `gradient` take one point ``(p,)``.
    workers : int or callable
        Processes, or a ``map``, that share the points of a costly density. A gradient is
        evaluated in this process.
    progress : bool
        Whether to show progress on standard error.

    Returns
    -------
    Chains
        With the frozen ``proposal`` and its ``acceptance_rate``.

    Raises
    ------
    PMCError
        If a gradient disagrees with `log_density` near the start. It names the coordinate.

    Examples
    --------
    >>> def log_density(x):
    ...     return -0.5 * ((x[:, 0] - 3) / 2) ** 2
    >>> chains = sample(log_density, [0.0], 2000, rng=np.random.default_rng(0))
    >>> chains.draws.shape
    (32, 2000, 1)
    >>> print(chains.estimate(lambda x: x[:, 0]).value.round(1))
    3.0

    With the gradient:

    >>> rng = np.random.default_rng(0)
    >>> sample(log_density, [0.0], 500, rng=rng, gradient=lambda x: (3 - x) / 4).proposal
    Hamiltonian(... steps of ..., diagonal metric)
    """
    check_rng(rng)
    size, thin = as_count(size, "size"), as_count(thin, "thin")
    warmup = None if warmup is None else as_count(warmup, "warmup", minimum=0)
    x = runs.as_start(initial, chains, runs.DEFAULT_CHAINS if vectorized else 4)
    names = runs.as_names(names, initial, x.shape[1])
    if proposal is not None and gradient is not None:
        raise PMCError(
            "give a proposal or a gradient, not both: with a gradient the proposal is tuned for "
            "you, and metropolis.hamiltonian(gradient) makes one that you tune yourself"
        )
    if isinstance(initial, Chains) and (gradient is None or gradients_in(initial.proposal)):
        proposal = proposal or initial.proposal
        warmup = (warmup or 0) if proposal else warmup
    given = None if gradient is None else Gradient(gradient, vectorized)
    gradients = [given] if given else gradients_in(proposal)

    with share(log_density, workers) as mapper:
        density, log_q = _begin(log_density, x, vectorized, mapper, bool(gradients))
        if proposal is None or gradients:
            scales = runs.probe(density, x[log_q.argmax()], log_q.max())
        for each in gradients:
            require_agreement(each, density, x, scales)

        def advance(move: Proposal, counts: StepCounts) -> Array:
            nonlocal x, log_q
            x, log_q, _, _ = outcome = _transition(density, move, x, log_q, rng)
            counts.add(outcome)
            return x

        if proposal is None:
            transition = partial(_transition, rng=rng)
            proposal, x, log_q, warmup = tune(
                transition, density, given, x, log_q, scales, warmup, size * thin, rng, progress
            )
        else:
            discard = partial(advance, proposal, StepCounts(len(x), paths=False))
            warmup = runs.warm_up(discard, warmup, size * thin, progress=progress)
        move = proposal.cached() if isinstance(proposal, Hamiltonian) else proposal
        counts = StepCounts(len(x), paths=isinstance(proposal, Hamiltonian))
        draws = runs.keep(partial(advance, move, counts), x.shape, size, thin, progress=progress)
    rate = counts.accepted / (len(x) * size * thin)
    return Chains(draws, warmup, proposal, rate, names, counts.divergences, counts.trapped_at)


def _begin(
    log_density: PointFunction, x: Array, vectorized: bool, mapper: Workers | None, paths: bool
) -> tuple[Density, Array]:
    """Return the checked density, and its values at the start.

    Divergent `paths` end where arithmetic overflows, so for them NaN is a rejection, not an error.
    """
    check = partial(checked_density, log_density, vectorized=vectorized, mapper=mapper)
    runs.require_inside(x, log_q := check()(x))
    return nan_as_outside(check(check_values=False)) if paths else check(), log_q
