r"""Chains against their target: the contrasts that Student's test needs, and when to trust them.

Take the cosine transform of a statistic's values, along each chain and across the chains. The first
coefficient is the mean. Those of low frequency are nearly independent of it and share its variance,
so they are the contrasts (Lazarus, Lewis, Stock and Watson, 2018, "HAR inference: recommendations
for practice", Journal of Business & Economic Statistics 36(4)). The lowest are the differences
between chains, which are right however slowly the chains mix.

The band of frequencies widens with the effective size. `_spectrum` allows for a peak within it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from pmc_ref._core.checks import Array
from pmc_ref._stats import convergence, mixing
from pmc_ref.errors import Remedy
from pmc_ref.validate._cells import cell_families
from pmc_ref.validate._families import PARTS, needs_screening
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._spectrum import Spectrum, drift_evidence, fit_spectrum
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._student import LEAST_SPREAD, Average, Comparison, average, exact_average
from pmc_ref.validate._subject import PILOT, Layout, affordable
from pmc_ref.validate._truth import Truth

#: One contrast for so many effective draws. Over that band, the spectrum of an autoregression is
#: on average 3% below its value at zero.
_EFFECTIVE_PER_CONTRAST = 5
#: More contrasts would gain nothing: Student's quantile is then within 2% of the normal one.
_MOST_CONTRASTS = 512
#: The chance that independent chains are taken to move together.
_FALSE_TOGETHER = 1e-3
#: A gap proves nothing if a hidden slow component would give it with more than this probability.
#: Asking for alpha itself would leave one chain next to no power.
SLOW_CHANCE = 3e-4
#: A drift shows if it makes the draws this many times as likely. A few percent of chains without
#: one then seem to have one, and at worst that turns a failure into no verdict.
_DRIFT_SHOWS = 2
#: Fewer chains too often agree by chance on a component that is constant in each of them.
_ENOUGH_CHAINS = 4
#: Particles share ancestors, so a run's error does not show in their order: nested sampling, for
#: one, gives each mode a random weight. Only a region whose weight is off by more than this factor
#: proves a fault.
PARTICLE_FACTOR = 3
#: A cell stands out if it has this many times the evidence of every location and scale.
_STANDS_OUT = 2
#: Where the target puts more than this share on one value, right chains may never leave it.
_ALL_BUT_CONSTANT = 0.99
CHECK_RUNS = Remedy("judge several independent runs", "check_runs")
CLAIM_INDEPENDENCE = Remedy("if the draws are independent, say so", "independent=True")
_MORE_CHAINS = Remedy(f"run {_ENOUGH_CHAINS} or more chains from independent starts")


class Traces(NamedTuple):
    """Quantities ``(quantities, chains, draws)``, with their autocorrelation times."""

    quantities: Array
    times: Array
    problem: str | None  # why they have not mixed

    @property
    def flat(self) -> Array:
        """The chains laid end to end, ``(quantities, n)``."""
        return self.quantities.reshape(len(self.quantities), -1)

    @property
    def effective(self) -> float:
        """The effective size of the slowest quantity."""
        return float(self.quantities[0].size / max(self.times.max(), 1))


def assess_chains(layout: Layout, quantities: Array, pilot: Array) -> Traces:
    """Apply the package's rule for mixing to each coordinate that the target lets vary."""
    times = np.ones(len(quantities))
    if (n := quantities.shape[2]) < 2 * mixing.MIN_DRAWS:
        return Traces(quantities, times, f"too few draws: each chain has {n}")
    problems = []
    for j, (x, exact) in enumerate(zip(quantities, pilot, strict=True)):
        problem, time = mixing.assess(x)
        times[j] = time if np.isfinite(time) else 1
        if problem and j < layout.dim and np.mean(exact == np.median(exact)) <= _ALL_BUT_CONSTANT:
            problems.append((convergence.rhat(x), f"{layout.names[j]} {problem}"))
    problem = f"the chains have not mixed: {max(problems)[1]}" if problems else None
    return Traces(quantities, times, problem)


def compare_chains(
    truth: Truth,
    tested: Traces,
    trusted: Traces | None,
    pilot: Array,
    judge: Judge,
    alpha: float,
    size: int,
    *,
    are_particles: bool,
    independent: bool,
) -> Report:
    """Compare chains with `trusted` ones or, if there are none, with exact draws.

    `size` is the number of draws before their weights became copies.
    """
    layout, length = truth.points.layout, tested.flat.shape[1]
    screened = None
    if needs_screening(layout, length) and tested.quantities.shape[2] >= 2 * PARTS:
        early, tested = _split_early(tested, affordable(layout))
        known, trusted = (pilot, None) if trusted is None else _split_early(trusted, PILOT)
        screened = (known, early)
    cells = cell_families(truth.points, pilot, tested.flat, length / tested.times.max())
    statistics = Statistics(layout, pilot, screened, judge.allowed, cells)
    seen = chain_average(statistics, tested)
    if trusted is None:
        right = exact_average(statistics, truth.points.fresh, seen)
    else:
        right = chain_average(statistics, trusted)

    comparison = Comparison(statistics, seen, right, alpha)
    strength = comparison.strength()
    if strength.max() < 1:
        if are_particles:
            judge = replace(judge, remedies=(*judge.remedies, CHECK_RUNS))
        return comparison.conclude(judge, strength, tested.flat, size)
    if are_particles:
        proven = comparison.strength(comparison.reweighting(1 / PARTICLE_FACTOR, PARTICLE_FACTOR))
        certain = proven
        why = "these draws are weighted or resampled, and one right run can be that far off"
        remedies = [CHECK_RUNS, CLAIM_INDEPENDENCE]
    else:
        # A slow component moves locations or scales. It does not make one cell stand out from them.
        strongest_core = strength[statistics.core].max(initial=0)
        stands_out = statistics.is_share & (strength > _STANDS_OUT * strongest_core)
        # However slow a right chain is, it spends k times its due in a region with probability at
        # most 1 / k, by Markov's inequality.
        far_off = comparison.strength(comparison.reweighting(0, 1 / SLOW_CHANCE)) >= 1
        certain = strength * (stands_out | far_off)
        proven = np.where(comparison.chance_if_slow() < SLOW_CHANCE, strength, certain)
        why = "a slow component, which so few chains can hide, could do that to a right sampler"
        remedies = [_MORE_CHAINS, CHECK_RUNS, CLAIM_INDEPENDENCE]
    if proven.max() < 1:
        return comparison.unproven(judge, strength, why, size, *remedies)
    report = comparison.conclude(judge, proven, tested.flat, size)
    count = tested.quantities.shape[1]
    if independent or count >= _ENOUGH_CHAINS or certain.max() >= 1:
        return report
    caveat = (
        f"With only {'one chain' if count == 1 else f'{count} chains'}, a component that stays "
        "all but constant over the run cannot be told from a bias."
    )
    return replace(report, finding=f"{report.finding} {caveat}", remedies=tuple(remedies))


def chain_average(statistics: Statistics, chains: Traces) -> Average:
    """Return each statistic's mean over chains, with its variance from low frequencies."""
    mean, spread, sums = _block_sums(statistics, chains.quantities)
    _, groups, periods = sums.shape
    size = chains.flat.shape[1]
    wanted = int(np.clip(chains.effective / _EFFECTIVE_PER_CONTRAST, 1, _MOST_CONTRASTS))
    # The scale gives each coefficient the variance of the mean.
    cosines = fft.dctn(sums, axes=(1, 2), norm="ortho") * np.sqrt(groups * periods) / size
    band = cosines[statistics.core & (spread > LEAST_SPREAD), :, 1 : max(2 * wanted // groups, 8)]
    if _move_together(band):  # then only their average is used, as one chain
        cosines, wanted, groups = cosines[:, :1], max(wanted // groups, 1), 1
    contrasts = cosines.transpose(0, 2, 1).reshape(len(cosines), -1)
    contrasts = contrasts[:, 1 : max(wanted + 1, groups)]
    frequencies = np.arange(1, contrasts.shape[1] + 1) // groups
    spectrum = _spectrum_with_drifts(statistics, contrasts, frequencies)
    return average(statistics, mean, spread, spectrum, chains.times[statistics.quantities] / size)


def _spectrum_with_drifts(statistics: Statistics, contrasts: Array, frequencies: Array) -> Spectrum:
    """Fit each statistic's spectrum, and allow it a drift if a location or scale shows one."""
    evidence, owners = drift_evidence(contrasts, frequencies), statistics.quantities

    def shows(among: NDArray[np.bool_] | bool) -> bool:
        # A mean of Bayes factors is itself one, so many statistics do not add up to a false sign.
        factors = evidence[statistics.core & among]
        return bool(factors.sum() > _DRIFT_SHOWS * len(factors))

    # A drift that shows in the coordinates as a whole may be all but constant in any statistic.
    may_drift = np.full(len(owners), shows(owners < statistics.layout.dim) or shows(True))
    model = np.arange(len(owners))
    for own in owners == np.unique(owners)[:, np.newaxis]:
        if shows(own):
            may_drift |= own
            # A tail or a cell sees too few draws to rule it out, so it takes the clearest shape.
            model[own & ~statistics.core] = np.argmax(evidence * (own & statistics.core))
    spectrum = fit_spectrum(contrasts, frequencies, may_drift)
    return spectrum._replace(
        probabilities=spectrum.probabilities[model], multiples=spectrum.multiples[model]
    )


def _move_together(cosines: Array) -> bool:
    """Tell, by an F test, whether the chains' average varies more than their differences do.

    The walkers of an ensemble may, and so do chains that drift from a common start.
    """
    common, rest = cosines[:, :1], cosines[:, 1:]
    if not rest.size:
        return False
    ratios = np.mean(common**2, axis=(1, 2)) / (np.mean(rest**2, axis=(1, 2)) + 1e-20)
    chance = special.fdtrc(common[0].size, rest[0].size, ratios.max())
    return bool(len(ratios) * chance < _FALSE_TOGETHER)


def _block_sums(statistics: Statistics, chains: Array) -> tuple[Array, Array, Array]:
    """Return each statistic's mean and variance, and its centred sums over blocks of draws.

    The sums are ``(statistics, groups of chains, periods)``. They keep the low frequencies.
    """
    _, count, n = chains.shape
    groups = min(count, _MOST_CONTRASTS // 2)
    periods = min(n, max(4 * _MOST_CONTRASTS // groups, 16))
    group, period = np.arange(count) * groups // count, np.arange(n) * periods // n
    blocks = np.add.outer(group * periods, period).ravel()
    order = np.argsort(blocks, stable=True)
    blocks, flat = blocks[order], chains.reshape(len(chains), -1)

    sums = np.zeros((len(statistics.names), groups * periods))
    squares = np.zeros(len(sums))
    centre = statistics(flat[:, order[:: len(order) // 256 + 1]]).mean(axis=1, keepdims=True)
    for start in range(0, count * n, statistics.batch):
        part = slice(start, start + statistics.batch)
        values = statistics(flat[:, order[part]]) - centre
        present, edges = np.unique(blocks[part], return_index=True)
        sums[:, present] += np.add.reduceat(values, edges, axis=1)
        squares += np.square(values).sum(axis=1).astype(float)
    offset = sums.sum(axis=1) / (count * n)
    sums -= np.outer(offset, np.bincount(blocks))
    spread = np.maximum(squares / (count * n) - offset**2, 0)
    return centre[:, 0] + offset, spread, sums.reshape(-1, groups, periods)


def _split_early(chains: Traces, most: int) -> tuple[Array, Traces]:
    """Return at most `most` draws from the first part of the chains, and the rest of them."""
    early, rest = np.split(chains.quantities, [chains.quantities.shape[2] // PARTS], axis=2)
    early = early.reshape(len(early), -1)
    return early[:, :: early.shape[1] // most + 1], chains._replace(quantities=rest.copy())
