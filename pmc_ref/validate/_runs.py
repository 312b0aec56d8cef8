"""Do a sampler's independent runs follow the target, on average?"""

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np

from pmc_ref._core.checks import as_count
from pmc_ref._core.progress import progress_bar
from pmc_ref._core.workers import Mapper, open_workers
from pmc_ref._draws import Draws, DrawsLike, as_draws
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import TargetLike
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._replicates import FEWEST_RUNS, Replicates
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._subject import Impossible, UserStatistics, own_stream
from pmc_ref.validate._truth import find_truth, simplify_weights

type Sampler = Callable[[np.random.Generator], DrawsLike]

_DEFAULT_RUNS = 100
#: A check may stop after this many runs, and after each doubling of that.
_FIRST_LOOK = 12
#: The share of alpha for all those early looks. The last look has the rest.
_EARLY_SHARE = 0.1
_CAUSES = (
    "wrong or missing weights, a kernel that is not invariant, warm-up that was kept, a region "
    "that no run finds, or runs so short that they are biased"
)
#: An early look after more than this share of the runs would save too little for its alpha.
_LATEST_LOOK = 0.75


def check_runs(
    run: Sampler | Iterable[DrawsLike],
    target: TargetLike | DrawsLike,
    *,
    rng: np.random.Generator,
    runs: int | None = None,
    alpha: float = 1e-6,
    tolerance: float | None = None,
    allowed: float = 0,
    statistics: UserStatistics = None,
    seconds: float | None = None,
    workers: int | Mapper = 1,
    progress: bool = False,
) -> Report:
    r"""Test any sampler by independent runs: SMC, nested or importance sampling, adaptive chains.

    1. Each run gives one estimate :math:`\sum_i w_i f(X_i) / \sum_i w_i` of each bounded statistic
       :math:`f`. How its draws depend on each other does not matter.
    2. The estimates of :math:`R` runs are independent, so their spread :math:`s` gives their
       mean's standard error :math:`s / \sqrt R`, with no estimate of autocorrelation.
    3. Student's t test compares that mean with the target's.

    A right sampler's run has a bias of order 1 / n for n effective draws, and a standard deviation
    of order :math:`1 / \sqrt n`. The check assumes that the bias is at most half the standard
    deviation. The false-alarm rate is then `alpha` if the mean over runs is normal, so it is
    asymptotic in the number of runs, or in their length. Runs may all miss a region that a right
    sampler could miss so often; that is no failure.

    Parameters
    ----------
    run : callable, or sequence of draws
        ``run(rng)`` returns one whole run's draws, without warm-up, in any form that
        `pmc_ref.as_draws` takes. Give weights as in ``as_draws(x, log_weights=w)``. Or finished,
        independent runs.
    target, rng, alpha, allowed, statistics
        As in `check_draws`.
    runs : int, optional
        The most runs to take: by default 100, or all finished ones. A clear failure stops sooner.
    tolerance : float, optional
        As in `check_draws`. If it is given, the check stops once it is met.
    seconds : float, optional
        Start no run after this time, and judge those that have been made.
    workers : int or callable
        Processes to run in, -1 for every core, or a ``map``. The verdict does not depend on it.
    progress : bool
        Whether to draw a progress bar on standard error.

    Returns
    -------
    Report
        Its size counts runs.

    Examples
    --------
    Importance sampling of N(0, 1) from N(0, 4), with the proposal's density and without it:

    >>> from scipy import stats
    >>> def run(rng, power):
    ...     x = rng.normal(0, 2, size=500)
    ...     return as_draws(x, log_weights=-x**2 / 2 + power * x**2 / 8)
    >>> rng = np.random.default_rng(0)
    >>> [check_runs(partial(run, power=k), stats.norm(), rng=rng).verdict for k in (1, 0)]
    ['pass', 'fail']
    """
    rng = own_stream(rng)
    longer = (Remedy("make each run longer"),)
    judge = Judge(alpha, tolerance, "runs", _CAUSES, exact=False, remedies=longer, allowed=allowed)
    planned = _DEFAULT_RUNS if runs is None else as_count(runs, "runs", minimum=FEWEST_RUNS)
    if callable(run):
        outputs = _make_runs(run, rng.spawn(planned), workers, Budget(planned, seconds))
    else:
        finished = _finished(run)[: None if runs is None else planned]
        planned, outputs = len(finished), (_read(x, k) for k, x in enumerate(finished))
    looks = [k for k in _FIRST_LOOK * 2 ** np.arange(30) if k < _LATEST_LOOK * planned]

    with closing(outputs), progress_bar("runs", planned, show=progress) as show_progress:
        first = next(outputs)
        truth = find_truth(target, first, statistics, rng, approximate=bool(allowed))
        replicates = Replicates(truth, judge, planned)
        try:
            for draws in chain([first], outputs):
                replicates.add(draws)
                show_progress(replicates.count)
                if replicates.count in looks:
                    report = replicates.conclude(_EARLY_SHARE * alpha / len(looks))
                    if report.verdict == "fail" or (report and tolerance):
                        return report
            return replicates.conclude((1 - _EARLY_SHARE) * alpha)
        except Impossible as error:
            return judge.impossible(error, replicates.count)


def _finished(runs: Iterable[DrawsLike]) -> list[DrawsLike]:
    """Return finished runs as a list, or refuse what is plainly one run."""
    is_flat = getattr(runs, "ndim", 2) < 2
    is_one = is_flat or isinstance(runs, Mapping | str) or hasattr(runs, "columns")
    if is_one or not isinstance(runs, Iterable) or not (listed := list(runs)):
        raise PMCError(
            f"run must be a function of rng or a list of finished runs, not {type(runs).__name__}",
            remedies=[Remedy("judge one run", "check_draws")],
        )
    return listed


def _make_runs(
    run: Sampler, streams: list[np.random.Generator], workers: int | Mapper, budget: Budget
) -> Generator[Draws]:
    """Yield a run for each stream, as many at a time as there are workers, while time is left."""
    with open_workers(workers, [run]) as pool:
        for start in range(0, len(streams), pool.width):
            indices = range(len(streams))[start : start + pool.width]
            yield from pool.run([partial(_make_run, streams[k], k) for k in indices])
            if budget.time_used >= 1:
                return


def _make_run(rng: np.random.Generator, index: int, run: Sampler) -> Draws:
    return _read(run(rng), index)


def _read(output: DrawsLike, index: int) -> Draws:
    if isinstance(output, tuple) and not hasattr(output, "_fields"):
        raise PMCError(
            f"run {index} is a tuple, which could mean several things",
            remedies=[Remedy("attach weights to draws", "pmc_ref.as_draws(x, weights=w)")],
        )
    chains = None
    if isinstance(output, np.ndarray):  # the order of a run's draws does not matter
        chains = 1
        if output.ndim == 3:
            output = output.reshape(-1, output.shape[2])
    return simplify_weights(as_draws(output, name=f"run {index}", chains=chains, finite=False))
