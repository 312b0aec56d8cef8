"""Independent draws against their target, with a false-alarm rate that holds in finite samples."""

from dataclasses import replace

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import Remedy
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._counts import count_cells
from pmc_ref.validate._families import PARTS, needs_screening
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, dealer
from pmc_ref.validate._trial import Trial, references_each
from pmc_ref.validate._truth import Truth

#: How alpha is divided among the tests of independence, of cells and of smooth statistics.
_SERIAL, _CELLS, _SMOOTH = 0.02, 0.6, 0.38


def compare_independent(truth: Truth, quantities: Array, judge: Judge, alpha: float) -> Report:
    """Test that draws are independent, then their smooth statistics, and then their cells."""
    layout, size = truth.points.layout, quantities.shape[1]
    shuffled = truth.points.rng.permutation(quantities, axis=1)
    exact, deal, left = truth.source(), dealer(shuffled), size
    if truth.available:
        pilot = exact(min(PILOT, truth.available // 4))
        available = truth.available - pilot.shape[1]
    else:
        pilot, available = exact(PILOT), size * references_each(layout, size)
    screened = None
    if needs_screening(layout, size):
        screened, left = (pilot, deal(size // PARTS)), size - size // PARTS
    statistics = Statistics(layout, pilot, screened, judge.allowed)

    serial = _serial_evidence(statistics, quantities, _SERIAL * alpha)
    if max(item.strength for item in serial) >= 1:
        remedy = Remedy("for a chain, drop the claim of independence made", "independent=True")
        causes = "draws from a chain, or sorted or repeated ones"
        return replace(judge, causes=causes).fail(serial, size, remedies=[remedy])

    # Bet on groups of draws against groups of exact ones, each used once.
    trial, groups = Trial(statistics, _SMOOTH * alpha), min(left, available)
    while remaining := groups - trial.bets.count:
        k, m = left // remaining, available // remaining
        n = min(remaining, min(trial.bets.count, remaining // 8, statistics.batch // max(k, m)) + 8)
        states = deal(k * n)
        values, baseline = statistics.means(states, k), statistics.means(exact(m * n), m)
        trial.add(states, values, baseline, n, remaining)
        left, available = left - k * n, available - m * n
        if trial.bets.won:
            break
    is_plain = (statistics.core | statistics.is_share)[np.argmax(trial.bets.strength)]
    if judge.allowed or (trial.bets.won and is_plain):
        return trial.conclude(judge, size - left)

    # The smallest bias moves cells, so they say nothing where some is allowed. Otherwise they
    # describe a fault better than any statistic but a location, a scale or a share.
    cells = count_cells(truth, shuffled, _CELLS * alpha)
    if any(item.strength >= 1 for item in cells):
        return judge.fail(cells, size)
    return trial.conclude(judge, size - left)


def _serial_evidence(statistics: Statistics, quantities: Array, alpha: float) -> list[Evidence]:
    """Bet that a draw is as far from the next as from a distant one, as independence implies."""
    p, names = statistics.layout.dim, statistics.layout.names
    z = statistics.scores(quantities[:, :30_000]).location[:p]
    n, width = z.shape[1] // 3, 4  # the scores lie in [-2, 2]
    first, second, distant = z[:, : 2 * n : 2], z[:, 1 : 2 * n : 2], z[:, -n:]
    near, far = np.abs(first - second), np.abs(first - distant)
    bets = Bets(np.full(p, 1 / p), alpha, guess=np.full(p, 0.06))
    bets.add((near - far) / width, n)
    rows = np.column_stack([far.mean(axis=1), near.mean(axis=1), width * bets.error, bets.strength])
    return [
        Evidence(f"distance between successive draws of {names[j]}", apart, seen, error, won, (j,))
        for j, (apart, seen, error, won) in enumerate(rows.tolist())
    ]
