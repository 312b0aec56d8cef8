"""Does a transition leave its target invariant, and does it move?"""

from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import as_draws
from pmc_ref.errors import PMCError
from pmc_ref.targets import as_target
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._step import CAUSES, Step, judge_step
from pmc_ref.validate._subject import (
    Function,
    Impossible,
    Points,
    UserStatistics,
    dealer,
    own_stream,
)
from pmc_ref.validate._trial import run_chains


def check_kernel(
    step: Function,
    target: Any,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    budget: int | None = None,
    tolerance: float | None = None,
    statistics: UserStatistics = None,
    vectorized: bool = True,
) -> Report:
    r"""Test whether a Markov transition leaves `target` invariant, and whether it moves.

    1. Start independent chains at exact draws :math:`X`, and step them to :math:`X'`. If the
       kernel is right, reversible or not, :math:`X'` is exact too.
    2. For each bounded statistic :math:`f`, and its mean :math:`\bar f` over new exact draws,
       :math:`Z = f(X') - \beta f(X) - (1 - \beta) \bar f` then has mean zero.
    3. Bet against that, and fail as soon as the wealth :math:`\prod_i (1 + \lambda Z_i)`,
       averaged over statistics and stakes, reaches about ``1 / alpha``.
    4. Spend the last 1% of `alpha` on a rank test, for states far beyond all exact draws.

    The false-alarm rate holds in finite samples. Invariance does not prove convergence.

    Parameters
    ----------
    step : callable
        ``step(x, rng)`` maps states ``(n, p)`` to the next ones. It must have no memory and treat
        rows independently; adaptive and ensemble samplers go through `check_draws`.
    target : Target or frozen scipy.stats distribution
        Only its log density and its exact sampler are used.
    rng : numpy.random.Generator
        The source of randomness.
    alpha : float
        The largest probability that a right kernel fails.
    budget : int, optional
        The most single-chain steps to spend. The default falls with the dimension, from 1.6
        million for p = 1 to 220,000 for p = 50; with ``vectorized=False`` it is 100,000.
    tolerance : float, optional
        The largest error that a pass may leave unseen, in standard deviations. The default is
        a quarter.
    statistics : callable, or list or mapping of callables, optional
        Further quantities to watch. Each maps points ``(n, p)`` to ``(n, ...)``.
    vectorized : bool
        If False, `step` takes and returns one point ``(p,)``.

    Returns
    -------
    Report

    References
    ----------
    Gandy and Scott (2020), "Unit testing for MCMC and other Monte Carlo methods",
    arXiv:2001.06465. Waudby-Smith and Ramdas, "Estimating means of bounded random variables by
    betting", arXiv:2010.09686.

    Examples
    --------
    The step :math:`x' = 0.8 x + s z` keeps a standard normal only if :math:`s = 0.6`.

    >>> from pmc_ref import targets
    >>> normal, rng = targets.gaussian(0, 1), np.random.default_rng(0)
    >>> for s in (0.6, 0.7):
    ...     step = lambda x, rng: 0.8 * x + s * rng.normal(size=x.shape)
    ...     print(check_kernel(step, normal, rng=rng, budget=20_000).verdict)
    pass
    fail
    """
    rng = own_stream(rng)
    judge = Judge(alpha, tolerance, "steps", CAUSES)
    points, move = Points(as_target(target), statistics, rng), Step(step, vectorized)

    def run(n: int, length: int) -> tuple[Array, Array]:
        x, starts = points.exact(n)
        for remaining in reversed(range(length)):
            x = move(x, (), rng)
            if remaining:  # the last state's support is checked as it is measured
                points.log_density(x)
        return starts, points.measure(x)

    example = points.exact(1)[:1]
    return judge_step(move, example, points.layout, points.fresh, run, judge, budget, rng)


def check_steps(
    starts: Any,
    states: Any,
    target: Any,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    tolerance: float | None = None,
    statistics: UserStatistics = None,
) -> Report:
    r"""Run the test of `check_kernel` on steps that another program has already taken.

    If :math:`X \sim \pi` and the kernel leaves :math:`\pi` invariant, then :math:`X' \sim \pi`
    after any fixed number of steps (Gandy and Scott, 2020, arXiv:2001.06465). The false-alarm rate
    holds in finite samples.

    Parameters
    ----------
    starts : array_like or DataFrame, shape (n, p)
        Exact, independent draws from `target`.
    states : array_like or DataFrame, shape (n, p)
        Row i is where a chain got to from row i of `starts`, with random numbers of its own.
    target, rng, alpha, tolerance, statistics
        As in `check_kernel`.

    Returns
    -------
    Report

    Examples
    --------
    >>> from pmc_ref import targets
    >>> normal, rng = targets.gaussian(0, 1), np.random.default_rng(0)
    >>> starts = normal.sample(5000, rng=rng)
    >>> check_steps(starts, starts + rng.normal(size=(5000, 1)), normal, rng=rng).verdict
    'fail'
    """
    rng = own_stream(rng)
    judge = Judge(alpha, tolerance, "chains", CAUSES)
    target = as_target(target)
    first, last = as_draws(starts, "starts"), as_draws(states, "states")
    if first.names and last.names and set(first.names) == set(last.names):
        last = as_draws(last, "states", columns=first.names)
    x, y = first.points, last.points
    if x.shape != y.shape or x.shape[1] != target.dim:
        raise PMCError(
            f"starts has shape {x.shape} and states {y.shape}; both must be (n, {target.dim}), "
            "with row i of states reached from row i of starts"
        )
    points = Points(target, statistics, rng, names=first.names)
    order = rng.permutation(len(x))  # so that sorted rows do no harm
    try:
        deal_starts = dealer(points.measure(x[order]))
    except Impossible as error:
        raise PMCError(f"starts must be exact draws from the target, but {error}") from None
    try:
        deal_ends = dealer(points.measure(y[order]))
    except Impossible as error:
        return judge.impossible(error, len(x))

    def run(n: int, length: int) -> tuple[Array, Array]:
        return deal_starts(n), deal_ends(n)

    return run_chains(points.layout, points.fresh, run, judge, len(x), (1, 1))
