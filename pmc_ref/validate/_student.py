r"""The one asymptotic test: Student's t, for draws whose dependence is not known.

A statistic's mean over a sample is compared with its mean under the target. Its variance comes
from :math:`\nu` *contrasts*: combinations of the sample's parts that have mean zero and the same
variance as the mean itself. If the mean and the contrasts are independent and normal, the error
over the root of the contrasts' mean square is Student's t with :math:`\nu` degrees of freedom.
Bonferroni's rule divides alpha among the statistics.

A sample that has seldom visited a tail shows too little variance there, just when its mean is off.
So, as in a score test, a statistic is given at least its variance under the target.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.errors import Remedy
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._spectrum import Spectrum
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, Exact, affordable

#: Statistics are of order one, in single precision. A smaller variance than this is rounding.
LEAST_SPREAD = 1e-10
#: A statistic with under this share of its right variance has hardly visited its region.
_HARDLY_VISITED = 0.25


class Average(NamedTuple):
    """Each statistic's mean over a sample, and how well that is known."""

    mean: Array
    spread: Array  # the variance of one draw
    share: Array  # the variance of the mean, as a share of that: one over the effective size
    spectrum: Spectrum | None = None  # for all but exact draws

    @property
    def freedom(self) -> Array | int:
        """The degrees of freedom of the variance."""
        return self.spectrum.freedom if self.spectrum else 1 / self.share


def average(
    statistics: Statistics,
    mean: Array,
    spread: Array,
    spectrum: Spectrum,
    least_share: Array | float,
) -> Average:
    """Describe a sample from the spectrum of its contrasts.

    `least_share` bounds each statistic's share from below, for one that never varied.
    """
    varies = spread > LEAST_SPREAD
    share = spectrum.variance / np.where(varies, spread, np.inf)
    share = np.maximum(share, least_share)
    # A slow component that shows in a coordinate's location may be all but constant in its scale,
    # or in a function of several coordinates. They are given its share.
    slow = np.zeros(len(statistics.layout.names))
    np.maximum.at(slow, statistics.quantities, share * (statistics.core & spectrum.is_peaked))
    slow[statistics.layout.dim :] = slow.max()
    share = np.maximum(share, slow[statistics.quantities])
    # A region that was hardly visited cannot show how long its visits last. It is taken to mix
    # as slowly as the slowest statistic of its quantity.
    slowest = np.zeros(len(statistics.layout.names))
    np.maximum.at(slowest, statistics.quantities, share)
    is_typical = statistics.core & (spread > _HARDLY_VISITED * statistics.sd**2)
    share = np.where(is_typical, share, slowest[statistics.quantities])
    return Average(mean, spread, share, spectrum)


def exact_average(statistics: Statistics, exact: Exact, beside: Average) -> Average:
    """Average over enough exact draws that their noise adds little to that of a sample."""
    effective = max(1 / beside.share.min(), PILOT)
    wanted = np.clip(affordable(statistics.layout), min(effective, 1e6), 10 * effective)
    rounds = int(wanted // statistics.batch) + 1
    size = int(wanted // rounds)
    means, sds = np.swapaxes([statistics.moments(exact(size)) for _ in range(rounds)], 0, 1)
    spread, total = np.mean(sds**2, axis=0) + means.var(axis=0), rounds * size
    return Average(means.mean(axis=0), spread, np.full_like(spread, 1 / total))


class Comparison:
    """The t tests of a sample against right draws, which together spend `alpha`."""

    def __init__(self, statistics: Statistics, seen: Average, right: Average, alpha: float) -> None:
        self.statistics, self.seen, self.right = statistics, seen, right
        self.gap, self.levels = seen.mean - right.mean, alpha * statistics.shares / 2
        # The last term is what one more effective draw of an event never seen would add.
        spread = np.maximum(seen.spread, right.spread)
        parts = [
            side.share * (spread + side.share * statistics.widths**2) for side in (seen, right)
        ]
        variance = parts[0] + parts[1]
        self.error, self.parts = np.sqrt(variance), parts
        # Welch's degrees of freedom.
        self.freedom = variance**2 / (parts[0] ** 2 / seen.freedom + parts[1] ** 2 / right.freedom)
        self.margin = -special.stdtrit(self.freedom, self.levels) * self.error

    def strength(self, excused: Array | float = 0) -> Array:
        """Return the evidence beyond the allowances and `excused`, where 1 is enough to fail."""
        excess = np.abs(self.gap) - self.statistics.allowances - excused
        return np.asarray((np.maximum(excess, 0) / self.margin) ** 2)

    def chance_if_slow(self) -> Array:
        """Return the probability of each gap, if either sample may hide a slow component."""
        excess = np.maximum(np.abs(self.gap) - self.statistics.allowances, 0)[:, np.newaxis]
        chance = np.zeros(len(excess))
        for side, part in zip((self.seen, self.right), self.parts, strict=True):
            if spectrum := side.spectrum:
                added = part[:, np.newaxis] * (spectrum.multiples - 1)
                errors = np.sqrt(self.error[:, np.newaxis] ** 2 + added)
                tails = 2 * special.stdtr(self.freedom[:, np.newaxis], -excess / errors)
                chance += np.sum(spectrum.probabilities * tails, axis=1)
        return chance

    def own_bias(self, noncentrality: float) -> Array:
        """Return what the margins gain if the sample's mean may be off by so many of its errors."""
        from scipy import stats

        shift = noncentrality * np.sqrt(self.parts[0]) / self.error
        gain = shift * self.error
        # That error is an estimate, so the quantile is the noncentral t's. It matters only here.
        close = np.abs(self.gap) > self.margin + gain
        quantile = stats.nct.isf(self.levels[close], self.freedom[close], shift[close])
        gain[close] = quantile * self.error[close] - self.margin[close]
        return np.asarray(gain)

    def reweighting(self, least: float, most: float) -> Array:
        """Return how much of each gap is explained by a density ratio between these two."""
        values = self.statistics(self.statistics.pilot[:, : self.statistics.batch])
        above = np.maximum(self.right.mean - values.min(axis=1), 0)  # the mean's room to fall
        below = np.maximum(self.statistics.widths - above, 0)
        gains, losses = np.where(self.gap > 0, [above, below], [below, above])
        return np.asarray(np.minimum((most - 1) * gains, (1 - least) * losses))

    def evidence(self, strength: Array) -> list[Evidence]:
        """Describe every statistic."""
        return self.statistics.evidence(self.right.mean, self.gap, self.error, strength)

    def unproven(
        self, judge: Judge, strength: Array, why: str, size: int, *remedies: Remedy
    ) -> Report:
        """Report a gap that would fail, but that a right sampler could have. `why` says how."""
        evidence = self.evidence(strength)
        finding = f"{evidence[np.argmax(strength)]}. But {why}."
        return judge.report("inconclusive", finding, size, evidence, remedies=remedies)

    def conclude(self, judge: Judge, strength: Array, states: Array, size: int) -> Report:
        """Give the verdict. `states` holds some of the sample, to describe a failure."""
        statistics, evidence = self.statistics, self.evidence(strength)
        if strength.max() >= 1:
            # A parameter's location or scale is the easiest to act on, if it is enough to fail.
            plain = strength * (statistics.core & (statistics.quantities < statistics.layout.dim))
            lead = int(np.argmax(plain if plain.max() >= 1 else strength))
            return judge.fail(evidence, size, statistics.in_own_units(lead, states), lead=lead)
        return judge.accept(evidence, size, *statistics.coarsest(np.abs(self.gap) + self.margin))
