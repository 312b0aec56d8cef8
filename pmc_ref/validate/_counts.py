r"""Exact tests on the counts of independent draws in cells.

Every count that is tested is binomial.

* Where the cells' probabilities are known, a cell's count is binomial. So is its count among the
  draws that the cells before it have left, and those counts are independent.
* Otherwise the draws are pooled with right ones. If both samples have Poisson sizes, then each
  pooled point is one of the draws with the same probability, independently of all else.

A binomial count's randomised quantile is uniform, so the sum of the squares of the cells' normal
scores is exactly :math:`\chi^2`. For large counts that sum is Pearson's statistic. Single cells,
tails and atoms are also tested one by one, with Bonferroni's rule.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.validate._cells import Axis, axes
from pmc_ref.validate._precision import DOUBLE
from pmc_ref.validate._report import Evidence
from pmc_ref.validate._subject import PILOT
from pmc_ref.validate._truth import Truth

#: With fewer draws in a cell, randomising its count would cost power.
_DRAWS_PER_CELL = 8
#: Limits for speed and memory: the cells on all axes, and the numbers in the right draws.
_MOST_CELLS, _MOST_NUMBERS = 2**14, 2**24
#: How alpha is divided. Chi-squared on the finest cells gets most, to be as sharp as it is alone.
_FINEST, _COARSER, _SINGLES, _TAILS, _ATOMS = 0.7, 0.1, 0.1, 0.05, 0.05
#: A target's CDF is good to this much.
_CDF_ERROR = 1e-9
#: A generator that transforms 23 random bits gives each value about a tenth of this probability.
#: An atom that is no heavier is no fault.
_GRAIN = 1e-6


class Counts(NamedTuple):
    """The draws in some cells, each binomial with so many trials and such a chance."""

    seen: Array
    trials: Array
    chance: Array

    def tails(self) -> tuple[Array, Array]:
        """Return the probabilities of at most, and of at least, so many."""
        k, n = self.seen, self.trials
        at_most = np.where(k < n, special.betainc(np.maximum(n - k, 1), k + 1, 1 - self.chance), 1)
        at_least = np.where(k > 0, special.betainc(np.maximum(k, 1), n - k + 1, self.chance), 1)
        return at_most, at_least

    def normal_scores(self, rng: np.random.Generator) -> Array:
        """Return the normal scores of the randomised quantiles, which are standard normal."""
        at_most, at_least = self.tails()
        below = self._replace(seen=np.maximum(self.seen - 1, 0)).tails()[0] * (self.seen > 0)
        more = np.minimum(self.seen + 1, self.trials)
        above = self._replace(seen=more).tails()[1] * (self.seen < self.trials)
        u = rng.random(len(self.seen))
        lower, upper = below + u * (at_most - below), at_least - u * (at_least - above)
        return np.asarray(special.ndtri(np.maximum(np.minimum(lower, upper), 1e-300)))


class Tally(NamedTuple):
    """The sorted places of draws on one axis, with its CDF or with those of right draws."""

    axis: Axis
    places: Array
    guide: Array  # sorted places that set the edges. Without a CDF, they are the pooled sample.
    cdf: Callable[[Array], Array] | None
    chance: float  # without a CDF, that a pooled point is one of the draws

    def counts(self, low: Array, high: Array, least: float = _CDF_ERROR) -> Counts:
        """Count the draws in each cell, whose probability is at least `least`."""
        seen = _between(self.places, low, high)
        if self.cdf is None:
            return Counts(seen, _between(self.guide, low, high), np.full(len(seen), self.chance))
        chance = np.clip(self.cdf(high) - self.cdf(low), least, 1 - _CDF_ERROR)
        return Counts(seen, np.full(len(seen), float(len(self.places))), chance)

    def independent_counts(self, low: Array, high: Array) -> Counts:
        """Return independent counts for cells that cover the line."""
        seen, trials, chance = self.counts(low, high)
        if self.cdf is None:
            return Counts(seen, trials, chance)
        left, mass_left = (np.cumsum(x[::-1])[::-1] for x in (seen, chance))
        return Counts(seen[:-1], left[:-1], (chance / mass_left)[:-1])

    def evidence(self, low: float, high: float, strength: float) -> Evidence:
        """Describe one cell."""
        (seen,), (trials,), (chance,) = self.counts(np.array([low]), np.array([high]))
        n = len(self.places)
        if self.cdf is None:
            expected = (trials - seen) / (len(self.guide) - n)
            error = np.sqrt(trials / (n * (len(self.guide) - n)))
        else:
            expected, error = chance, np.sqrt(max(chance * (1 - chance), seen / n**2) / n)
        name = self.axis.describe(low, high, self.guide)
        return Evidence(name, float(expected), seen / n, float(error), strength, self.axis.columns)


def count_cells(truth: Truth, quantities: Array, alpha: float) -> list[Evidence]:
    """Test independent draws, in random order. A strength of 1 has probability at most `alpha`."""
    tallies = list(_tallies(truth, quantities))
    rng = truth.points.rng
    count = len(tallies)
    cells = min(quantities.shape[1] // _DRAWS_PER_CELL, max(_MOST_CELLS // max(count, 1), 64))
    return [item for tally in tallies for item in _test(tally, cells, alpha / count, rng)]


def _test(tally: Tally, cells: int, alpha: float, rng: np.random.Generator) -> Iterator[Evidence]:
    """Test one axis: each partition as a whole, and its most surprising cell, tail and atom."""
    axis, n = tally.axis, len(tally.places)
    finest = axis.edges(tally.guide, cells)
    strides = [4**k for k in range(7) if 4**k <= len(finest)]
    for stride in strides:
        edges = np.r_[-np.inf, finest[stride - 1 :: stride], np.inf]
        low, high = edges[:-1], edges[1:]
        scores = tally.independent_counts(low, high).normal_scores(rng)
        statistic, freedom = float(scores @ scores), len(scores)
        level = alpha * (_FINEST if stride == 1 else _COARSER / len(strides))
        worst = _most_surprising(tally, low, high, alpha * _SINGLES / len(strides))
        yield worst
        yield Evidence(
            f"chi-squared of {len(low):,} cells (the worst is the {worst.name})",
            freedom,
            statistic,
            float(np.sqrt(2 * freedom)),
            _strength(special.chdtrc(freedom, statistic), level),
            axis.columns,
        )
    if len((tails := axis.tails(tally.guide))[0]):
        yield _most_surprising(tally, *tails, alpha * _TAILS)
    # Any one of the draws might have marked an atom. It does not count itself.
    for low, high in zip(*axis.atoms(tally.places.take(rng.permutation(n))), strict=True):
        seen, trials, chance = tally.counts(np.array([low]), np.array([high]), _GRAIN)
        at_least = Counts(seen - 1, trials - 1, chance).tails()[1][0]
        yield tally.evidence(low, high, _strength(n * at_least, alpha * _ATOMS))


def _most_surprising(tally: Tally, low: Array, high: Array, alpha: float) -> Evidence:
    p_values = 2 * len(low) * np.minimum(*tally.counts(low, high).tails())
    k = np.argmin(p_values)
    return tally.evidence(low[k], high[k], _strength(p_values[k], alpha))


def _strength(p_value: float, alpha: float) -> float:
    return float(np.log(np.clip(p_value, 1e-300, 1)) / np.log(alpha)) + 0.0  # and never -0.0


def _between(ordered: Array, low: Array, high: Array) -> Array:
    return (ordered.searchsorted(high, "right") - ordered.searchsorted(low, "right")).astype(float)


def _tallies(truth: Truth, quantities: Array) -> Iterator[Tally]:
    """Lay the draws out on each axis, beside its CDF or beside right draws."""
    points, n = truth.points, quantities.shape[1]
    lines, target = axes(points), points.target
    marginals = target.marginals if target and not target.borrows_sampler else ()
    # A marginal's CDF knows nothing of rounding, or of the joint value.
    cdfs = [
        marginals[axis.columns[0]].cdf
        if marginals and len(axis.columns) == 1 and axis.form == DOUBLE
        else None
        for axis in lines
    ]
    # Right draws set the edges. Where there is no CDF they are also the measure, so many more.
    wanted = min(n, _DRAWS_PER_CELL * _MOST_CELLS) if all(cdfs) else 20 * n
    size = truth.available or max(min(wanted, _MOST_NUMBERS // (len(lines) + 6)), PILOT)
    right = truth.source()(size) if truth.available else points.fresh_points(size).T
    # A Poisson size with this mean is nearly always at hand. If not, a test is left out.
    means = np.maximum([k - 4 * np.sqrt(k) for k in (n, size)], 0)
    ours, theirs = points.rng.poisson(means)
    for axis, cdf in zip(lines, cdfs, strict=True):
        places, others = axis.place(quantities), axis.place(right)
        if cdf:
            yield Tally(axis, np.sort(places), np.sort(others), cdf, np.nan)
        elif 4 < ours <= n and 4 < theirs <= size:
            pooled = np.sort(np.concatenate([places[:ours], others[:theirs]]))
            yield Tally(axis, np.sort(places[:ours]), pooled, None, means[0] / means.sum())
