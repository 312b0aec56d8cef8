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

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._scores import Single
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, Layout, affordable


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
        products = np.einsum("jn,jn->j", change, before) - statistics.expected * change.sum(axis=1)
        return np.asarray(1 + products / (n * variance))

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
