"""Does a transition leave its target invariant, and does it move?"""

import numpy as np

from pmc_ref._core.checks import Array, Function
from pmc_ref._core.workers import Mapper
from pmc_ref._draws import DrawsLike, as_draws
from pmc_ref.errors import PMCError
from pmc_ref.targets import TargetLike, as_target
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._model import Parameters
from pmc_ref.validate._points import Points
from pmc_ref.validate._precision import precision_of
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._stages import Schedule, run_chains
from pmc_ref.validate._step import Kernel
from pmc_ref.validate._subject import Impossible, UserStatistics, dealer, own_stream
from pmc_ref.validate._transition import CAUSES, Subject, judge_kernel
from pmc_ref.validate._truth import Truth, require_finite


def check_kernel(
    step: Function,
    target: TargetLike,
    *,
    rng: np.random.Generator,
    init: Function | None = None,
    position: Function | None = None,
    batch: int | None = None,
    alpha: float = 1e-6,
    allowed: float = 0,
    tolerance: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    statistics: UserStatistics = None,
    vectorized: bool = True,
    workers: int | Mapper = 1,
    progress: bool = False,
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
        ``step(x, rng)`` maps points ``(n, p)``, or the states that `init` makes, to the next
        ones. Whatever it remembers must be in the state. Samplers that adapt go through
        `check_runs`.
    target : Target or frozen scipy.stats distribution
        Only its log density and its exact draws are used.
    rng : numpy.random.Generator
        The source of randomness.
    init : callable, optional
        ``init(x, rng)`` returns a state of any kind at the points ``(n, p)``: with a cached
        gradient, say, or a momentum drawn from its own law. Chains then take at least 8 steps.
    position : callable, optional
        ``position(state)`` returns a state's points ``(n, p)``.
    batch : int, optional
        The one number of rows that `step` is ever called with, so that JAX compiles it once. For
        an ensemble sampler, the number of walkers: the rows of a call may interact, and
        :math:`\beta` is 0 unless a few trial steps show that they do not.
    alpha : float
        The largest probability that a right kernel fails.
    allowed : float
        A bias of up to this many standard deviations is no failure.
    tolerance : float, optional
        The largest error that a pass may leave unseen, in standard deviations. If you give one,
        the check stops as soon as it is met. The default is a quarter, with the budget spent.
    budget : int, optional
        The most single-chain steps to spend. The default is 1.6 million for p = 1, and from
        p = 40 to 150 it is 8,000 a coordinate. It is less for a small `batch`, down to the
        100,000 of ``vectorized=False``.
    seconds : float, optional
        About the most time to take. The result then depends on the machine's speed.
    statistics : callable, or list or mapping of callables, optional
        Further quantities to watch. Each maps points ``(n, p)`` to ``(n, ...)``.
    vectorized : bool
        If False, `step`, `init` and `position` deal with one point ``(p,)``.
    workers : int or map-like callable
        Processes to run the chains in, -1 for every core, or a ``map``. It never changes the
        result. The functions must be picklable, but the states need not be.
    progress : bool
        Whether to show a progress bar on standard error.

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
    judge = Judge(alpha, tolerance, "steps", CAUSES, allowed=allowed)
    points = Points(as_target(target), statistics, rng)
    subject = Subject(
        points.layout,
        starts=lambda n: (points.exact(n)[0], None),
        exact=points.fresh,
        measure=lambda starts, ends, _: (points.measure(starts), points.measure(ends)),
    )
    kernel = Kernel(step, init, position, Parameters(points.layout.dim), vectorized, batch)
    return judge_kernel(kernel, subject, judge, budget, seconds, workers, progress, rng)


def check_steps(
    starts: DrawsLike,
    states: DrawsLike,
    target: TargetLike,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    allowed: float = 0,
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
        They are judged at their own precision, as in `check_draws`.
    target, rng, alpha, allowed, tolerance, statistics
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
    judge = Judge(alpha, tolerance, "chains", CAUSES, allowed=allowed)
    target = as_target(target)
    first = as_draws(starts, name="starts", chains=1)
    last = as_draws(states, name="states", chains=1, finite=False)
    if first.weights is not None or last.weights is not None:
        raise PMCError("starts and states are paired row by row, so they cannot have weights")
    if first.names and last.names and set(first.names) == set(last.names):
        last = as_draws(last, name="states", columns=first.names, finite=False)
    x, y = first.points, last.points
    if x.shape != y.shape or x.shape[1] != target.dim:
        raise PMCError(
            f"starts has shape {x.shape} and states {y.shape}; both must be (n, {target.dim}), "
            "with row i of states reached from row i of starts"
        )
    points = Points(target, statistics, rng, first.names, precision_of(y))
    order = rng.permutation(len(x))  # so that sorted rows do no harm
    try:
        deal_starts = dealer(points.measure(x[order]))
    except Impossible as error:
        raise PMCError(f"starts must be exact draws from the target, but {error}") from None
    try:
        require_finite(y, points.layout.names)
        deal_ends = dealer(points.measure(y[order]))
    except Impossible as error:
        return judge.impossible(error, len(x))

    def run(n: int, length: int) -> tuple[Array, Array]:
        return deal_starts(n), deal_ends(n)

    report = run_chains(points.layout, points.fresh, run, judge, Budget(len(x)), Schedule())
    return Truth(points).unless_too_coarse(report)
