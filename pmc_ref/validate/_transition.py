"""What `check_kernel` and `check_posterior` have in common: from the user's step to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pmc_ref._core.checks import Array, as_count
from pmc_ref._core.progress import progress_bar
from pmc_ref._core.workers import Mapper, open_workers
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._model import DataSets
from pmc_ref.validate._probe import Starts, Traits, probe
from pmc_ref.validate._report import Judge, Report, Verdict
from pmc_ref.validate._stages import Schedule, run_chains
from pmc_ref.validate._step import ONE_POINT, Kernel
from pmc_ref.validate._subject import Exact, Impossible, Layout, affordable

CAUSES = (
    "a missing Hastings term or Jacobian, rejections that are not recorded, proposals redrawn or "
    "clipped at a boundary, an update that reads stale values, a wrong conditional or envelope, or "
    "random numbers shared between rows"
)
#: The default steps of a function that takes one point.
_SINGLE_STEPS = 100_000
#: A step with a `batch` is mostly a library's, and dearer than a few lines of NumPy. By default it
#: gets at most so many steps, and so many calls.
_BATCH_STEPS, _BATCH_CALLS = 400_000, 10_000
#: A fault in a cache or a momentum shows only in the steps after the one that made it.
_STEPS_WITH_STATE = 8
#: A random walk needs about this many steps for each coordinate to meet the default tolerance.
_STEPS_EACH_COORDINATE = 8000


@dataclass(frozen=True)
class Subject:
    """The distribution that a step should keep."""

    layout: Layout
    starts: Starts
    exact: Exact
    #: Gives the quantities at the starts and at the ends of chains, from those and their data.
    measure: Callable[[Array, Array, DataSets | None], tuple[Array, Array]]


def judge_kernel(
    kernel: Kernel,
    subject: Subject,
    judge: Judge,
    steps: int | None,
    seconds: float | None,
    workers: int | Mapper,
    progress: bool,
    rng: np.random.Generator,
) -> Report:
    """Probe the kernel, run the trial, and hold back a verdict that rests on a misunderstanding."""
    size = _default_steps(kernel, subject.layout) if steps is None else as_count(steps, "budget")
    if size < (kernel.batch or 1):
        raise PMCError(f"budget must allow one call of {kernel.batch} rows, not {size} steps")
    with progress_bar("steps", size, show=progress) as report_progress:
        budget = Budget(size, seconds, report_progress)
        try:
            traits = probe(kernel, subject.starts, budget, rng)
        except Impossible as error:
            return judge.impossible(error, budget.spent)
        if traits.ensemble and not kernel.batch:  # an ensemble cannot be left with a few rows
            kernel = replace(kernel, batch=max(64, 4 * subject.layout.dim))

        with open_workers(workers, [kernel]) as pool:

            def run(n: int, length: int) -> tuple[Array, Array]:
                x, data = subject.starts(n)
                return subject.measure(x, kernel.advance(x, data, length, pool, rng), data)

            schedule = _schedule(kernel, traits, subject.layout, judge, size, cheap=steps is None)
            report = run_chains(subject.layout, subject.exact, run, judge, budget, schedule)

    if traits.shares_random_numbers and not report:
        raise PMCError(
            f"step gives every row the same random numbers; draw them for each row, or {ONE_POINT}"
        )
    if traits.shares_proposals:
        finding = (
            "the rows are not independent: copies of one point got the same random proposal. Each "
            "chain alone may be right, but together they are worth fewer than they seem. Draw a "
            "proposal for each row."
        )
        verdict: Verdict = "fail" if report.verdict == "fail" else "inconclusive"
        return judge.report(verdict, finding, report.size)
    if traits.objection and report:
        return judge.report("inconclusive", traits.objection, report.size, report.evidence)
    barely_moves = report.verdict == "inconclusive" and report.resolution > 2
    if barely_moves and kernel.vectorized and not kernel.batch and budget.spent >= 10_000:
        return replace(report, remedies=(*report.remedies, Remedy(ONE_POINT)))
    return report


def _default_steps(kernel: Kernel, layout: Layout) -> int:
    """Return the steps that take about a second if the step is cheap, or that a pass needs."""
    if not kernel.vectorized:
        return _SINGLE_STEPS
    # In many dimensions a second is too little for the default tolerance, so spend up to ten.
    needed = min(_STEPS_EACH_COORDINATE * layout.dim, 150 * affordable(layout))
    steps = round(max(7 * affordable(layout), needed), -4)
    if kernel.batch:
        most = min(steps, _BATCH_STEPS, _BATCH_CALLS * kernel.batch)
        return max(most, _SINGLE_STEPS, 150 * kernel.batch)
    return steps


def _schedule(
    kernel: Kernel, traits: Traits, layout: Layout, judge: Judge, size: int, cheap: bool
) -> Schedule:
    first = int(np.clip(size // 200, 2, _STEPS_WITH_STATE)) if kernel.has_state else 1
    # Given its data a parameter stays where it is, and no longer chain would make it forget.
    longest = 8 if layout.fixed else 64
    return Schedule(
        first=first,
        # A cheap step costs less than measuring its result.
        shortest=max(first, 5 if cheap and kernel.vectorized else 1),
        longest=4 * longest if judge.allowed else longest,
        multiple=kernel.batch or 1,
        ensemble=traits.ensemble,
        stops_early=judge.tolerance is not None,
    )
