r"""The finite-sample comparison of a sampler's states with exact ones.

For a statistic :math:`f`, a state :math:`X'` that was reached from an exact start :math:`X`, and
fresh exact draws :math:`Y_1, \dots, Y_m`, the payoff

.. math:: Z = f(X') - \beta f(X) - (1 - \beta) \tfrac1m \textstyle\sum_k f(Y_k)

is bounded, and has mean zero if :math:`X'` is exact too. That needs no reversibility, and holds
for every :math:`\beta` in [0, 1] that was chosen beforehand. The best one cancels what the state
remembers of its start. Independent draws have no start, and :math:`\beta = 0`.

If a bias is allowed, the mean of :math:`Z` is the bias of :math:`f(X')`. A chain from an exact
start is taken to be no more biased than it is in the long run.
"""

from collections.abc import Callable
from itertools import count
from typing import TypeAlias

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._families import FEW
from pmc_ref.validate._outliers import OUTLIER_SHARE, Outliers
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._scores import Single
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, Exact, Impossible, Layout, affordable

#: Runs n new chains for some steps, and gives the quantities at their starts and at their ends.
Run: TypeAlias = Callable[[int, int], tuple[Array, Array]]


def references_each(layout: Layout, planned: float) -> int:
    """Return how many exact draws to set against each of `planned` states."""
    return int(np.clip(affordable(layout) / planned, 1, 48))


class Trial:
    """Bets on every statistic, and what they have shown so far."""

    def __init__(self, statistics: Statistics, alpha: float) -> None:
        self.statistics = statistics
        guess = (statistics.sd / statistics.widths) ** 2
        self.bets = Bets(statistics.shares, alpha, guess, statistics.allowances / statistics.widths)
        self.reached = np.zeros(len(statistics.names))  # the sum over chains of 1 - memory
        self.exact_sum = PILOT * statistics.expected
        self.states = statistics.pilot[:, :0]  # the latest few, to describe a failure

    def add(
        self, states: Array, values: Single, baseline: Single, reached: Array | int, left: float
    ) -> None:
        """Bet that the statistics' `values` at some states have the same mean as `baseline`."""
        widths = self.statistics.widths.astype(np.float32)[:, np.newaxis]
        self.bets.add((values - baseline) / widths, left)
        self.reached += reached
        self.exact_sum += baseline.sum(axis=1)
        self.states = np.hstack([states, self.states])[:, :PILOT]

    def add_chains(
        self, starts: Array, ends: Array, exact: Single, beta: Array, left: float
    ) -> Array:
        """Bet on chains, and return each statistic's regression slope of end on start."""
        statistics, n = self.statistics, starts.shape[1]
        before, after = statistics(starts), statistics(ends)
        change, variance = after - before, statistics.sd**2 + 1e-12
        reached = np.einsum("jn,jn->j", change, change) / (2 * variance)
        baseline = exact + beta.astype(np.float32)[:, np.newaxis] * (before - exact)
        self.add(ends, after, baseline, reached, left)
        pull = np.einsum("jn,jn->j", change, before) - statistics.expected * change.sum(axis=1)
        return np.asarray(1 + pull / (n * variance))

    def evidence(self) -> list[Evidence]:
        """Describe every statistic."""
        bets, widths = self.bets, self.statistics.widths
        expected = self.exact_sum / (bets.count + PILOT)
        gap, error = bets.mean * widths, bets.error * widths
        return self.statistics.evidence(expected, gap, error, bets.strength)

    def conclude(self, judge: Judge, size: int) -> Report:
        """Give the verdict."""
        bets, statistics = self.bets, self.statistics
        if bets.won:
            detail = statistics.in_own_units(int(np.argmax(bets.strength)), self.states)
            return judge.fail(self.evidence(), size, detail)
        # A chain shows only the share of a long-run error that it has had the time to reach.
        with np.errstate(divide="ignore"):
            unseen = (np.abs(bets.mean) + bets.margin) / np.minimum(self.reached / bets.count, 1)
        return judge.accept(self.evidence(), size, *statistics.coarsest(unseen * statistics.widths))


def run_chains(
    layout: Layout,
    exact: Exact,
    run: Run,
    judge: Judge,
    budget: int,
    lengths: tuple[int, int],
    spent: int = 0,
) -> Report:
    """Run stages of new chains, until the bets are won or `budget` steps are spent.

    After the first few stages, the chains' lengths stay between the two `lengths`.
    """
    pilot = exact(PILOT)
    # In many dimensions, a first round also screens for where the second should look.
    screening = layout.dim > FEW and budget >= 1000
    rounds = [(budget // 8, 0.1), (budget, 0.9)] if screening else [(budget, 1.0)]
    length, stages = 1, count()
    screened: list[Array] = []
    moved = np.zeros(len(layout.names), dtype=bool)
    outliers = Outliers(layout, budget, judge.alpha)  # a chain takes at least one step
    for limit, share in rounds:
        earlier = (np.hstack(screened[::2]), np.hstack(screened[1::2])) if screened else None
        statistics = Statistics(layout, pilot, earlier, judge.allowed)
        trial = Trial(statistics, share * (1 - OUTLIER_SHARE) * judge.alpha)
        memory = np.full(len(statistics.names), 0.5)  # the slope of the end on the start
        while spent < limit:
            # Varying a longer length keeps a periodic kernel from looking still.
            steps = min(length + (length > 2) * (next(stages) % 2), limit - spent)
            left, done = (limit - spent) / steps, trial.bets.count
            m = references_each(layout, min(budget / steps, 40 * done + 1))
            n = int(min(min(done / 2, left / 8, statistics.batch / m) + 16, left))
            spent += n * steps
            try:
                starts, ends = run(n, steps)
            except Impossible as error:
                return judge.impossible(error, spent)
            beta = (m * memory + 1) / (m + 1)
            slope = trial.add_chains(starts, ends, statistics.means(exact(m * n), m), beta, left)
            if trial.bets.won:
                return trial.conclude(judge, spent)

            outliers.add(ends, ends)
            moved |= (starts != ends).any(axis=1)
            if limit < budget and done < affordable(layout):
                screened += [starts, ends]
            memory += (np.clip(slope, 0, 1) - memory) * n / (n + min(done + 8, 200))
            shortest = min(lengths[0], 1 + 40 * spent // budget)
            stretch = _stretch(memory[statistics.core], judge.allowed)
            wanted = int(np.clip(length * stretch, shortest, lengths[1]))
            memory, length = memory ** (wanted / length), wanted

    if problem := outliers.why_wrong(exact, judge.allowed):
        return judge.impossible(problem, spent)
    varies = np.isin(np.arange(layout.core), statistics.quantities[statistics.core])
    still = np.flatnonzero(varies & ~moved[: layout.core])
    if still.size and trial.bets.count >= 100:
        reason = (
            f"{layout.names[still[0]]} never moved in {spent:,} {judge.unit}. Standing still "
            "leaves every target invariant, so test a step that updates everything."
        )
        return judge.report("inconclusive", reason, spent, trial.evidence())
    return trial.conclude(judge, spent)


def _stretch(memory: Array, allowed: float) -> float:
    """Return the factor on the length that leaves a memory of about 1/2. Less wastes steps.

    To be held against an allowance, though, a bias must have reached nearly its full size.
    """
    typical = np.clip(np.quantile(memory, 0.3), 0.01, 0.99) if memory.size else 0.01
    return float(min(np.log(0.03 if allowed else 0.5) / np.log(typical), 3))
