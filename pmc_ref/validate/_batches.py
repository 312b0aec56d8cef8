"""The asymptotic comparison of chains with their target, by means over blocks of draws."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats import convergence, mixing
from pmc_ref.validate._families import FEW
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import PILOT, Exact, Layout, affordable


class Average(NamedTuple):
    """Each statistic's mean over a sample, and how well that is known."""

    mean: Array
    variance: Array  # of the mean
    freedom: Array  # the degrees of freedom of that variance
    slack: Array  # for errors that the variance cannot show


def why_unmixed(layout: Layout, chains: Array, pilot: Array) -> str | None:
    """Say why chains ``(quantities, chains, draws)`` give no honest error bar, if that is so."""
    if (n := chains.shape[2]) < 2 * mixing.MIN_DRAWS:
        return f"too few draws: each chain has {n}. If they are independent, say so."
    problems = []
    for name, x, exact in zip(layout.names[: layout.dim], _thinned(chains), pilot, strict=False):
        rarely_varies = np.mean(exact == np.median(exact)) > 0.99
        if not rarely_varies and (problem := mixing.assess(x).problem):
            problems.append((convergence.rhat(x), f"{name} {problem}"))
    if problems:
        return (
            f"the chains have not mixed, or have too few effective draws: {max(problems)[1]}. "
            "Run them for longer."
        )
    return None


def _thinned(chains: Array) -> Array:
    """Return enough of long chains to judge their mixing by."""
    _, count, n = chains.shape
    return chains[:, :, :: max(n // max(20_000 // count, 200), 1)]


def compare_chains(
    layout: Layout,
    chains: Array,
    pilot: Array,
    exact: Exact,
    trusted: Array | None,
    judge: Judge,
    share: float,
) -> Report:
    """Compare chains with `trusted` ones or, if there are none, with `exact` draws.

    The comparison spends only `share` of the false-alarm rate.
    """
    _, count, n = chains.shape
    screened = None
    if layout.dim > FEW and count * n >= 1000 and n >= 16:
        # The first eighth screens for where to look, and takes no part in the test.
        early, chains = _split_early(chains, affordable(layout))
        known, trusted = (pilot, None) if trusted is None else _split_early(trusted, PILOT)
        screened = (known, early)
    statistics = Statistics(layout, pilot, screened, judge.allowed)
    seen = _average(statistics, chains, pilot)
    if trusted is None:
        core = statistics.core
        effective = np.max(statistics.sd[core] ** 2 / seen.variance[core], initial=PILOT)
        right = _exact_average(statistics, exact, min(effective, count * n))
    else:
        right = _average(statistics, trusted, chains.reshape(len(chains), -1))

    gap, variance = seen.mean - right.mean, seen.variance + right.variance
    error, slack = np.sqrt(variance), seen.slack + right.slack
    # Welch's degrees of freedom, and Bonferroni's split of alpha.
    freedom = variance**2 / (seen.variance**2 / seen.freedom + right.variance**2 / right.freedom)
    margin = slack - special.stdtrit(freedom, share * judge.alpha * statistics.shares / 2) * error
    strength = (np.maximum(np.abs(gap) - statistics.allowances, 0) / margin) ** 2
    evidence = statistics.evidence(right.mean, gap, error, strength)
    if strength.max() >= 1:
        detail = statistics.in_own_units(int(np.argmax(strength)), chains.reshape(len(chains), -1))
        return judge.fail(evidence, count * n, detail)
    return judge.accept(evidence, count * n, *statistics.coarsest(np.abs(gap) + margin))


def _split_early(chains: Array, most: int) -> tuple[Array, Array]:
    """Return at most `most` draws from the first eighth of the chains, and the rest of them."""
    cut = chains.shape[2] // 8
    early = chains[:, :, :cut].reshape(len(chains), -1)
    return early[:, :: early.shape[1] // most + 1], chains[:, :, cut:]


def _exact_average(statistics: Statistics, exact: Exact, effective: float) -> Average:
    """Average over enough exact draws that their noise adds little to the chains'."""
    wanted = np.clip(affordable(statistics.layout), effective, 10 * effective)
    rounds = int(wanted // statistics.batch) + 1
    size = int(wanted // rounds)
    mean = np.mean([statistics(exact(size)).mean(axis=1) for _ in range(rounds)], axis=0)
    total = rounds * size
    variance = statistics.sd**2 / total + (statistics.widths / total) ** 2
    return Average(mean.astype(float), variance, np.full_like(variance, total), 0 * variance)


def _average(statistics: Statistics, chains: Array, others: Array) -> Average:
    """Average over chains, erring towards too large a variance. `others` is the other sample."""
    _, count, n = chains.shape
    blocks, spread = _block_means(statistics, chains)
    mean, total = blocks.mean(axis=(1, 2)), count * n
    variance, freedom = np.array([_variance_of_mean(x) for x in blocks]).T
    time = total * variance / (spread + 1e-12)
    # Far from the target a statistic saturates, and only the chains' own ranks show how they mix.
    for k in np.flatnonzero(statistics.core & (spread < statistics.sd**2 / 4)):
        if np.ptp(x := _thinned(chains)[statistics.quantities[k]]):
            ranks = convergence.normal_scores(x)
            noise, freedom[k] = _variance_of_mean(ranks)
            time[k] = total * noise / ranks.var()
    # A tail that is seldom visited can look as if it mixed fast. Trust no statistic to mix faster
    # than the location and scale of its quantity, or to vary less than under the target.
    slowest = np.ones(len(chains))
    np.maximum.at(slowest, statistics.quantities[statistics.core], time[statistics.core])
    time = np.maximum(time, slowest[statistics.quantities])
    variance = np.maximum(spread, statistics.sd**2) * time / total
    variance += (statistics.widths * time / total) ** 2
    # Chains that linger at their edges, as a random walk does in a heavy tail, may be waiting for
    # a longer excursion still. It would be a few times the mass that they have never reached.
    lingering = np.array([_longest_stay(x) for x in chains]) / total
    low, high = chains.min(axis=(1, 2))[:, np.newaxis], chains.max(axis=(1, 2))[:, np.newaxis]
    unreached = (((others < low) | (others > high)).sum(axis=1) + 1) / others.shape[1]
    missed = np.minimum(10 * lingering, 3 * unreached)[statistics.quantities]
    start = statistics.sd * time / n  # what a chain remembers of its start
    return Average(mean, variance, freedom, start + statistics.widths * missed)


def _longest_stay(x: Array) -> int:
    """Return the longest run of draws among the lowest or highest 5% of ``(chains, draws)``."""
    low, high = np.quantile(x, [0.05, 0.95])
    edges = [edge for edge in (x <= low, x >= high) if edge.mean() < 0.25]
    breaks = [np.flatnonzero(~np.pad(edge, [(0, 0), (1, 1)])) for edge in edges]
    return max((int(np.diff(places).max()) - 1 for places in breaks), default=0)


def _block_means(statistics: Statistics, chains: Array) -> tuple[Array, Array]:
    """Return means ``(statistics, groups of chains, periods)``, and the draws' variance."""
    _, count, n = chains.shape
    groups = min(count, 64)
    periods = min(n, max(2048 // groups, 32))
    cells = (np.arange(count) * groups // count)[:, np.newaxis] * periods + np.arange(
        n
    ) * periods // n
    order = np.argsort(cells, axis=None, kind="stable")
    cells, flat = cells.ravel()[order], chains.reshape(len(chains), -1)
    sums, squares = np.zeros((len(statistics.names), groups * periods)), 0
    centre = statistics.expected.astype(np.float32)[:, np.newaxis]
    for start in range(0, count * n, statistics.batch):
        part = slice(start, start + statistics.batch)
        values = statistics(flat[:, order[part]]) - centre
        present, edges = np.unique(cells[part], return_index=True)
        sums[:, present] += np.add.reduceat(values, edges, axis=1)
        squares += np.square(values).sum(axis=1).astype(float)
    spread = np.maximum(squares / (count * n) - (sums.sum(axis=1) / (count * n)) ** 2, 0)
    return (sums / np.bincount(cells) + centre).reshape(-1, groups, periods), spread


def _variance_of_mean(x: Array) -> tuple[float, float]:
    """Return the variance of the mean of ``(groups, periods)``, and its degrees of freedom."""
    squares = (x - x.mean()) ** 2
    if squares.max() < 1e-14:
        return 0.0, 1.0
    effective = min(convergence.mean_ess(x), x.size)
    variance = squares.mean() / effective
    if len(x) > 1:  # walkers of an ensemble, or chains on one seed, are not independent
        pooled = x.mean(axis=0, keepdims=True)
        together = pooled.var() / convergence.mean_ess(pooled)
        variance = together if together > 1.5 * variance else variance
    # A variance that rests on a few long excursions is poorly known, and the kurtosis shows it.
    kurtosis = (squares**2).mean() / squares.mean() ** 2
    return variance, max(effective / (2 * max(kurtosis - 1, 2)), 1.0)
