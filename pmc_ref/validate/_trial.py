r"""The finite-sample comparison of a sampler's states with exact ones.

For a statistic :math:`f`, a state :math:`X'` that was reached from an exact start :math:`X`, and
fresh exact draws :math:`Y_1, \dots, Y_m`, the payoff

.. math:: Z = f(X') - \beta f(X) - (1 - \beta) \tfrac1m \textstyle\sum_k f(Y_k)

is bounded, and has mean zero if :math:`X'` is exact too. That needs no reversibility, and holds
for every :math:`\beta` in [0, 1] that was chosen beforehand. The best one cancels what the state
remembers of its start. Independent draws have no start, and :math:`\beta = 0`.
"""

from collections.abc import Callable
from itertools import count
from typing import TypeAlias

import numpy as np

from pmc_ref._checks import Array
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._statistics import FEW, Single, Statistics
from pmc_ref.validate._subject import PILOT, Impossible, Layout

#: Gives the quantities ``(quantities, n)`` of n fresh exact draws.
Exact: TypeAlias = Callable[[int], Array]
#: Runs n new chains for some steps, and gives the quantities at their starts and at their ends.
Run: TypeAlias = Callable[[int, int], tuple[Array, Array]]


def affordable(layout: Layout) -> int:
    """Return how many states can be measured in a fraction of a second."""
    return max(2_000_000 // (len(layout.names) + layout.baggage + 4), PILOT)


def references_each(layout: Layout, planned: float) -> int:
    """Return how many exact draws to set against each of `planned` states."""
    return int(np.clip(affordable(layout) / planned, 1, 24))


class Trial:
    """Bets on every statistic, and what they have shown so far."""

    def __init__(self, statistics: Statistics, alpha: float) -> None:
        self.statistics = statistics
        self.bets = Bets(statistics.shares, alpha, (statistics.sd / statistics.widths) ** 2)
        self.reached = np.zeros(len(statistics.names))  # the sum over chains of 1 - memory
        self.exact_sum = PILOT * statistics.expected
        self.states = statistics.pilot[:, :0]  # the latest few, to describe a failure

    def add(
        self, states: Array, values: Single, baseline: Single, reached: Array | int, planned: float
    ) -> None:
        """Bet that the statistics' `values` at some states have the same mean as `baseline`."""
        widths = self.statistics.widths.astype(np.float32)[:, np.newaxis]
        self.bets.add((values - baseline) / widths, planned)
        self.reached += reached
        self.exact_sum += baseline.sum(axis=1)
        self.states = np.hstack([states, self.states])[:, :PILOT]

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
            unseen = (np.abs(bets.mean) + bets.margin) * bets.count / self.reached
        return judge.accept(self.evidence(), size, *statistics.coarsest(unseen * statistics.widths))


def run_chains(
    layout: Layout, exact: Exact, run: Run, judge: Judge, budget: int, lengths: tuple[int, int]
) -> Report:
    """Run stages of new chains, until the bets are won or `budget` steps are spent."""
    pilot = exact(PILOT)
    # In many dimensions, a first round also scouts for where the second should look.
    scouting = layout.dim > FEW and budget >= 1000
    rounds = [(budget // 8, 0.1), (budget, 0.9)] if scouting else [(budget, 1.0)]
    spent, length, stages = 0, lengths[0], count()
    scouted: list[Array] = []
    moved = np.zeros(len(layout.names), dtype=bool)
    for limit, share in rounds:
        earlier = (np.hstack(scouted[::2]), np.hstack(scouted[1::2])) if scouted else None
        statistics = Statistics(layout, pilot, earlier)
        trial, allowance = Trial(statistics, share * judge.alpha), limit - spent
        memory = np.full(len(statistics.names), 0.5)  # the correlation of start and end
        while spent < limit and not trial.bets.won:
            # Varying a longer length keeps a periodic kernel from looking still.
            steps = min(length + (length > 2) * (next(stages) % 2), limit - spent)
            planned = allowance / steps
            m = references_each(layout, budget / steps)
            n = int(min(trial.bets.count + 24, planned / 12 + 24, statistics.batch / m + 24))
            n = min(n, (limit - spent) // steps)
            spent += n * steps
            try:
                starts, ends = run(n, steps)
            except Impossible as error:
                return judge.impossible(error, spent)
            before, after = statistics(starts), statistics(ends)
            beta = ((m * memory + 1) / (m + 1)).astype(np.float32)[:, np.newaxis]
            baseline = beta * before + (1 - beta) * statistics.means(exact(m * n), m)
            change = np.square(after - before).sum(axis=1) / (2 * statistics.sd**2 + 1e-12)
            trial.add(ends, after, baseline, np.minimum(change, n), planned)

            moved |= (starts != ends).any(axis=1)
            scouted += [starts, ends] if limit < budget else []
            memory = (np.maximum(n - change, 0) + 32 * memory) / (n + 32)
            longer = _next_length(length, memory[statistics.core], lengths)
            memory, length = memory ** (longer / length), longer
        if trial.bets.won:
            return trial.conclude(judge, spent)
    varies = np.isin(np.arange(layout.core), statistics.quantities[statistics.core])
    if (still := np.flatnonzero(varies & ~moved[: layout.core])).size:
        reason = (
            f"{layout.names[still[0]]} never moved in {spent:,} {judge.unit}. Standing still "
            "leaves every target invariant, so test a step that updates everything."
        )
        return judge.report("inconclusive", reason, spent, trial.evidence())
    return trial.conclude(judge, spent)


def _next_length(length: int, memory: Array, lengths: tuple[int, int]) -> int:
    """Aim for chains that keep a correlation of 0.6 with their start: longer ones waste steps."""
    typical = np.clip(np.median(memory), 0.01, 0.99) if memory.size else 0.01
    return int(np.clip(length * min(np.log(0.6) / np.log(typical), 3) + 0.25, *lengths))
