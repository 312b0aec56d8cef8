"""The loop of the exact checks of a step: run some short chains, bet on them, and go on.

The sizes and lengths of a stage, and the decision to stop, depend only on earlier stages and the
clock. So they affect power, and never the false-alarm rate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import Remedy
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._families import PARTS, needs_screening
from pmc_ref.validate._outliers import OUTLIER_SHARE, Outliers
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, Exact, Impossible, Layout, affordable
from pmc_ref.validate._trial import Trial, references_each

#: Runs n new chains for some steps, and gives the quantities at their starts and at their ends.
type Run = Callable[[int, int], tuple[Array, Array]]

#: No check stops early while a statistic is this many standard errors beyond its allowance.
_SUSPICIOUS = 4
#: Fewer chains say too little to stop on, or to show that a step never moves.
_ENOUGH = 100


@dataclass(frozen=True)
class Schedule:
    """What the chains of a stage must be like."""

    first: int = 1  # the length to begin with, and the least ever
    shortest: int = 1  # the least length after the first few stages
    longest: int = 1
    multiple: int = 1  # of which a stage's number of chains is one
    #: Whether chains interact. Their ends are then still independent exact draws, but each one
    #: depends on the others' starts, so no payoff may use a start.
    ensemble: bool = False
    stops_early: bool = False  # as soon as the tolerance is met


def run_chains(
    layout: Layout, exact: Exact, run: Run, judge: Judge, budget: Budget, schedule: Schedule
) -> Report:
    """Run stages of new chains, until the bets are won or the budget is spent."""
    pilot, unit = exact(PILOT), schedule.multiple
    # In many dimensions, a first round also screens for where the second should look.
    screens = needs_screening(layout, budget.size) and budget.size >= 2 * PARTS * unit
    # Each round ends at a portion of the budget, and has a share of alpha.
    rounds = [(1 / PARTS, 0.1), (1.0, 0.9)] if screens else [(1.0, 1.0)]
    length, stages = schedule.first, count()
    screened: list[Array] = []
    moved = np.zeros(len(layout.names), dtype=bool)
    outliers = Outliers(layout, budget.size, judge.alpha)  # a chain takes at least one step
    for portion, share in rounds:
        earlier = (np.hstack(screened[::2]), np.hstack(screened[1::2])) if screened else None
        statistics = Statistics(layout, pilot, earlier, judge.allowed)
        trial = Trial(statistics, share * (1 - OUTLIER_SHARE) * judge.alpha)
        memory = np.full(len(statistics.names), 0.5)  # the slope of the end on the start
        while True:
            # 1. Plan the stage. Stages grow, so that a gross error costs few steps.
            total, done = budget.spent + budget.left, trial.bets.count
            room = int(portion * total) - budget.spent
            if room < unit and done:
                break
            # Varying a longer length keeps a periodic kernel from looking still.
            is_odd = next(stages) % 2
            steps = max(min(length + is_odd if length > 2 else length, room // unit), 1)
            left = max(room / steps, unit)
            m = references_each(layout, min(total / steps + 1, 40 * done + 1))
            n = int(min(min(done / 2, left / 8, statistics.batch / m) + 16, left))
            n = max(n // unit, 1) * unit
            m = max(min(m, 2 * statistics.batch // n), 1)

            # 2. Run it, and bet.
            try:
                starts, ends = run(n, steps)
            except Impossible as error:
                return judge.impossible(error, budget.spent + n * steps)
            beta = np.zeros_like(memory) if schedule.ensemble else (m * memory + 1) / (m + 1)
            slope = trial.add_chains(starts, ends, statistics.means(exact(m * n), m), beta, left)
            budget.spend(n * steps)
            if trial.bets.won:
                return trial.conclude(judge, budget.spent)
            outliers.add(ends, ends)
            moved |= (starts != ends).any(axis=1)
            if portion < 1 and done < affordable(layout):
                screened += [starts, ends]
            if schedule.stops_early and is_quiet(trial.bets) and trial.conclude(judge, 0):
                break

            # 3. Choose the next length, from how much the chains remembered of their starts.
            memory += (np.clip(slope, 0, 1) - memory) * n / (n + min(done + 8, 200))
            eased_in = min(schedule.shortest, 1 + 40 * budget.spent // max(total, 1))
            least = max(eased_in, schedule.first)
            most = max(min(schedule.longest, total // 1000), schedule.shortest)
            stretch = _stretch(memory[statistics.core], judge.allowed)
            wanted = int(np.clip(length * stretch, least, most))
            memory, length = memory ** (wanted / length), wanted

    if problem := outliers.why_wrong(exact, judge.allowed):
        return judge.impossible(problem, budget.spent)
    varies = np.isin(np.arange(layout.core), statistics.quantities[statistics.core])
    still = np.flatnonzero(varies & ~moved[: layout.core])
    if still.size and trial.bets.count >= _ENOUGH:
        finding = (
            f"{layout.names[still[0]]} never moved in {judge.counted(budget.spent)}. Standing "
            "still leaves every target invariant, so test a step that updates everything."
        )
        return judge.report("inconclusive", finding, budget.spent, trial.evidence())
    return noting_time(trial.conclude(judge, budget.spent), budget)


def is_quiet(bets: Bets) -> bool:
    """Tell whether there are enough payoffs to go by, and none looks like a failure to come."""
    excess = np.abs(bets.mean) - bets.allowances.ravel()
    suspicious = excess > _SUSPICIOUS * (bets.error + 1 / bets.count)
    return bets.count >= _ENOUGH and not suspicious.any()


def noting_time(report: Report, budget: Budget) -> Report:
    """Say so, if it was for lack of time that a check could not tell."""
    if report.verdict != "inconclusive" or budget.time_used < 0.9:
        return report
    return replace(report, remedies=(Remedy("allow more time", "seconds="), *report.remedies))


def _stretch(memory: Array, allowed: float) -> float:
    """Return the factor on the length that leaves a memory of about 1/2. Less wastes steps.

    To be held against an allowance, though, a bias must have reached nearly its full size.
    """
    typical = np.clip(np.quantile(memory, 0.3), 0.01, 0.99) if memory.size else 0.01
    return float(min(np.log(0.03 if allowed else 0.5) / np.log(typical), 3))
