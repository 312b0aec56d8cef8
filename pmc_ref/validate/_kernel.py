"""Does a transition leave its target invariant, and does it move?"""

from typing import Any

import numpy as np

from pmc_ref._checks import Array, as_array, as_count, show
from pmc_ref._draws import as_draws
from pmc_ref.errors import PMCError
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._subject import (
    Function,
    Impossible,
    Layout,
    Points,
    UserStatistics,
    as_points,
    as_target,
    dealer,
    own_stream,
)
from pmc_ref.validate._trial import affordable, run_chains

CAUSES = (
    "a missing Hastings term or Jacobian, rejections that are not recorded, proposals redrawn or "
    "clipped at a boundary, an update that reads stale values, a wrong conditional or envelope, or "
    "random numbers shared between rows (a step for one point needs vectorized=False)"
)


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
       averaged over statistics and stakes, reaches ``1 / alpha``.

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
        The most single-chain steps to spend. The default falls with the dimension, from about a
        million for p = 1 to 160,000 for p = 50; with ``vectorized=False`` it is 50,000.
    tolerance : float, optional
        The largest error that a pass may leave unseen, in standard deviations. The default is 1.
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
    points = Points(as_target(target), statistics, rng)

    def run(n: int, length: int) -> tuple[Array, Array]:
        x, starts = points.exact(n)
        for remaining in reversed(range(length)):
            x = take_step(step, x, (), rng, vectorized)
            if remaining:  # the last state's support is checked as it is measured
                points.log_density(x)
        return starts, points.measure(x)

    budget, lengths = plan(budget, points.layout, vectorized)
    return run_chains(points.layout, lambda n: points.exact(n)[1], run, judge, budget, lengths)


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

    return run_chains(points.layout, lambda n: points.exact(n)[1], run, judge, len(x), (1, 1))


def plan(budget: int | None, layout: Layout, vectorized: bool) -> tuple[int, tuple[int, int]]:
    """Return the steps to spend, and the shortest and longest that a chain may be."""
    shortest = 1
    if budget is None and vectorized:  # a cheap step costs less than measuring its result
        budget, shortest = 5 * affordable(layout), 4
    budget = as_count(50_000 if budget is None else budget, "budget")
    # Given its data a parameter stays where it is, and no longer chain would make it forget.
    longest = min(budget // 1000, 8 if layout.fixed else 64)
    return budget, (shortest, max(longest, shortest))


def take_step(
    step: Function, x: Array, data: tuple[Any, ...], rng: np.random.Generator, vectorized: bool
) -> Array:
    """Call the user's step on copies of its arguments, and check what comes back."""
    n, p = x.shape
    if not callable(step):
        raise PMCError(f"step must be a function, not {type(step).__name__}")
    # With n = p, a function of one point could return the right shape by accident.
    rows = np.r_[:n, 0] if vectorized and n == p else slice(None)
    arguments = [array[rows].copy() for array in (x, *data)]
    if vectorized:
        advice = "; if step takes one point at a time, pass vectorized=False"
        try:
            result = step(*arguments, rng)
        except PMCError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise PMCError(f"step failed on points of shape {x.shape} ({error}){advice}") from error
    else:
        advice = f"; with vectorized=False it must return one point ({p},)"
        result = [
            as_array(step(*row, rng), "the result of step") for row in zip(*arguments, strict=True)
        ]
        result = [point.ravel() for point in result]
    y = as_points(result, arguments[0].shape, "step", advice)[:n]
    if not np.isfinite(y).all():
        row = np.argmin(np.isfinite(y).all(axis=1))
        raise Impossible(f"the step from {show(x[row])} gave {show(y[row])}")
    return y
