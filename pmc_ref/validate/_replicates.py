"""Independent runs against their target. The contrasts for Student's test are between runs."""

import hashlib

import numpy as np
from scipy import fft

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.mixing import RUN_LONGER
from pmc_ref._stats.weights import kish_size, systematic_resample
from pmc_ref.errors import Remedy
from pmc_ref.validate._cells import cell_families
from pmc_ref.validate._chains import assess_chains, chain_average
from pmc_ref.validate._copies import is_varied
from pmc_ref.validate._families import FEW
from pmc_ref.validate._improbable import IMPROBABLE_SHARE, MOST_DRAWS, why_improbable
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._spectrum import flat_spectrum
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._student import Average, Comparison, average, exact_average
from pmc_ref.validate._subject import PILOT, Impossible
from pmc_ref.validate._truth import Truth, require_finite

FEWEST_RUNS = 3
#: The bias that a right run may have, in its own standard deviations. That adds a quarter to its
#: mean squared error.
OWN_BIAS = 0.5
#: So many equally weighted draws are kept of each run, to describe a failure.
_KEPT = 128
#: The share of alpha for right runs that all miss a region.
_MISS_SHARE = 0.1
#: The edges of the bins of normal scores in which to look for regions that the runs have missed.
_BINS = np.linspace(-3, 3, 25)
#: A bin that has had less than this share of its due counts as missed.
_MISSED = 0.1


class Replicates:
    """Each run's estimate of each statistic."""

    def __init__(self, truth: Truth, judge: Judge, planned: int) -> None:
        self.truth, self.judge, self.planned, self.count = truth, judge, planned, 0
        self.pilot = truth.pilot()
        self.moments: list[tuple[Array, Array]] = []  # each run's means and standard deviations
        self.sizes: list[float] = []
        self.kept: list[Array] = []
        self.histograms: list[Array] = []
        self.digests: dict[bytes, int] = {}
        self.right: Average | None = None

    def add(self, draws: Draws) -> None:
        """Take in one more run, or raise `Impossible`."""
        points, index = self.truth.points, self.count
        x, self.count = self.truth.matched(draws).points, index + 1
        try:
            require_finite(x, points.layout.names)
            quantities = points.measure(x)
        except Impossible as error:
            raise Impossible(f"in run {index}, {error}") from None
        twin = self.digests.setdefault(hashlib.sha256(x.tobytes()).digest(), index)
        if twin != index and is_varied(x):
            raise Impossible(f"runs {twin} and {index} are copies of each other, as from one seed")

        weights = np.ones(len(x)) if draws.weights is None else draws.weights.ravel()
        if index == 0:
            screens = points.layout.dim > FEW and self.planned > 2 * FEWEST_RUNS
            self._choose_statistics(quantities, weights, screens)
            if screens:  # a run that has shown where to look takes no part in the test
                return
        self.moments.append(self.statistics.moments(quantities, weights))
        self.sizes.append(kish_size(weights))
        self.kept.append(quantities[:, systematic_resample(weights, _KEPT)])
        self.histograms.append(self._histogram(quantities, weights))

    def conclude(self, alpha: float) -> Report:
        """Give the verdict on the runs so far. A right sampler fails with probability `alpha`."""
        judge, statistics, runs = self.judge, self.statistics, len(self.moments)
        if runs < FEWEST_RUNS:
            finding, remedy = f"too few runs: only {self.count}.", Remedy("take twenty or more")
            return judge.report("inconclusive", finding, self.count, remedies=[remedy])
        states, points = np.hstack(self.kept), self.truth.points
        x = states[: points.layout.dim].T
        if problem := why_improbable(points, x, alpha, share=MOST_DRAWS):
            raise Impossible(problem)

        means, sds = np.transpose(self.moments, (1, 2, 0))
        spread = np.mean(sds**2, axis=1) + means.var(axis=1)
        contrasts = fft.dct(means, norm="ortho")[:, 1:] / np.sqrt(runs)
        spectrum = flat_spectrum(contrasts)
        seen = average(statistics, means.mean(axis=1), spread, spectrum, 1 / sum(self.sizes))
        if self.right is None and self.truth.reference is not None:
            trusted = assess_chains(points.layout, self.truth.reference, self.pilot)
            if trusted.problem:
                finding = f"in the reference, {trusted.problem}."
                return judge.report("inconclusive", finding, self.count, remedies=[RUN_LONGER])
            self.right = chain_average(statistics, trusted)
        elif self.right is None:  # enough exact draws for all the runs that are planned
            in_the_end = seen._replace(share=seen.share * runs / self.planned)
            self.right = exact_average(statistics, points.fresh, in_the_end)
        level = (1 - IMPROBABLE_SHARE - _MISS_SHARE) * alpha
        comparison = Comparison(statistics, seen, self.right, level)

        # A right sampler may give each run to one region. Its runs all miss a region of mass m
        # with probability (1 - m)^runs, and then their spread says nothing about it.
        bias = comparison.own_bias(OWN_BIAS * np.sqrt(runs))
        missed = min(self._missed(), 1 - (_MISS_SHARE * alpha) ** (1 / runs))
        strength = comparison.strength(bias + comparison.reweighting(0, 1 / (1 - missed)))
        report = comparison.conclude(judge, strength, states, self.count)
        if report.verdict != "fail" and (unproven := comparison.strength(bias)).max() >= 1:
            why = f"the runs have missed {missed:.2%} of the target, as {runs} right ones can"
            needed = max(1.2 * np.log(_MISS_SHARE * alpha) / np.log1p(-missed), 2 * runs)
            remedy = Remedy(f"take about {float(f'{needed:.2g}'):,.0f} runs", "runs=")
            return comparison.unproven(judge, unproven, why, self.count, remedy)
        return self.truth.unless_too_coarse(report)

    def _choose_statistics(self, quantities: Array, weights: Array, screens: bool) -> None:
        points, pilot = self.truth.points, self.pilot
        seen = quantities[:, systematic_resample(weights, min(len(weights), PILOT))]
        cells = cell_families(points, pilot, pilot, self.planned * kish_size(weights))
        screened = (pilot, seen) if screens else None
        self.statistics = Statistics(points.layout, pilot, screened, self.judge.allowed, cells)

    def _histogram(self, quantities: Array, weights: Array) -> Array:
        """Return the share of the weight in each bin of each coordinate's normal scores."""
        z = self.statistics.scores(quantities).z[: self.truth.points.layout.dim]
        counts = [np.bincount(_BINS.searchsorted(row), weights, len(_BINS) + 1) for row in z]
        return np.asarray(np.array(counts) / weights.sum())

    def _missed(self) -> float:
        """Return the mass of the target where the runs have hardly been."""
        due = self._histogram(self.pilot, np.ones(self.pilot.shape[1]))
        seen = np.mean(self.histograms, axis=0)
        return float(np.sum(due - seen, axis=1, where=seen < _MISSED * due).max())
