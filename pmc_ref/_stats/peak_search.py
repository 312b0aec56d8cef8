"""Do the draws crowd somewhere, beyond what a density explains? One rule for both estimators."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import spatial, special

from pmc_ref._core.checks import Array
from pmc_ref._stats.peaks import MOST_SHARE, Peak, fit_peak, log_gaussian, squared_norms

#: The search for a spot tries this many places, among no more than this many draws.
PLACES, MOST_DRAWS = 150, 3000
#: It counts this many neighbours about each.
NEIGHBOURS = (8, 32, 128)
#: Neighbours are first found in this many columns, past which a k-d tree is slow.
MOST_COLUMNS_FOR_TREE = 4
#: The search for a ridge scans this many directions with bins this wide, and follows up so many.
DIRECTIONS, BIN_WIDTH, FOLLOWED = 400, 0.5, 60
#: It then narrows a kernel through these standard deviations.
KERNEL_SDS = np.geomspace(0.25, 0.025, 14)
#: The search for a tube starts from the slabs of this kernel, which are still many. Narrower ones
#: have mostly locked on to noise.
TUBE_KERNEL = 3
#: It takes this many steps of EM, in no more than so many columns: past them it finds little.
TUBE_STEPS, MOST_COLUMNS_FOR_TUBE = 40, 12
#: A trial starts with this share of the draws. It stays this wide, lest a few draws collapse it.
TUBE_FIRST_SHARE, TUBE_LEAST_SD = 0.03, 0.01
#: Weights above e to this power would make a few stray draws look like a crowd.
MOST_LOG_WEIGHT = 0.5
#: A bump that is wider than this, in standard deviations, is a smooth shape that moments show.
WIDEST = 0.4
#: A peak must gain this much log likelihood, besides the log of the number of places where one so
#: narrow could be. Gaussian draws then show one about once in a hundred times.
PRICE = 8.0
#: Draws are thinned until this share repeat the one before. Dropping so few makes no false peak.
MOST_COPIES = 0.05


def find_peak(z: Array, log_density: Array, time: float, axes: Sequence[int] = ()) -> Peak | None:
    """Return the peak that a normalised density misses, if there clearly is one.

    `z` ``(n, p)`` holds standardised draws with this autocorrelation `time`, and `log_density` its
    values there. If a spline has evened out some `axes`, no bin shows a ridge that lies across one,
    so each is also searched alone.
    """
    # 1. Keep the draws that are about independent.
    rows = distinct_rows(z, len(z) / time)
    z, log_density = z[rows], log_density[rows]
    # 2. Find the most crowded balls, slabs and tubes, and fit a peak to each.
    p, few = z.shape[1], np.linspace(0, len(z) - 1, min(len(z), MOST_DRAWS), dtype=int)
    ridge, slabs = _ridge(z, log_density)
    seeds = [ridge, *(_tightest_run(z, j) for j in (axes if p > 1 else [0]))]
    if p > 1:  # on a line, a ball is a slab
        seeds += _spots(z[few], log_density[few])
    if 2 < p <= MOST_COLUMNS_FOR_TUBE:
        seeds += _tubes([ridge, *slabs], z[few], log_density[few])
    peaks = [fit_peak(seed, z, log_density) for seed in seeds]
    if not (peaks := [peak for peak in peaks if peak.sd < WIDEST]):
        return None
    # 3. The best must pay for the search. It may still be chance, unless it pays well over.
    surpluses = [peak.log_ratio(z, log_density).sum() - _price(peak) for peak in peaks]
    best, surplus = peaks[np.argmax(surpluses)], max(surpluses)
    return replace(best, certainty=min(surplus / PRICE, 1) ** 2) if surplus > 0 else None


def _price(peak: Peak) -> float:
    """Return the log likelihood that a peak must gain.

    Each number that places it, along its axes or by turning them, is fixed to about its width. A
    spot or a ridge takes p numbers. A tube takes more, and each of those gains ½ by chance.
    """
    narrow, p = peak.axes.shape
    numbers = narrow * (1 + p - narrow)
    return float(PRICE - numbers * np.log(peak.sd) + (numbers - p) / 2)


def distinct_rows(x: Array, count: float) -> NDArray[np.intp]:
    """Return at most `count` evenly spaced rows of the draws ``(n, p)``, with no two the same.

    A chain that lingers would otherwise make a peak of its own. But copies are part of the
    distribution: without them, a Metropolis chain or resampled draws have too much in the tails. So
    the rows are spaced until copies are rare, and only those that remain are dropped.
    """
    # A number for each row. With irrational weights, rounded rows that differ do not share one.
    keys = (x * np.geomspace(1, np.e, x.shape[1])).sum(axis=1)
    count = int(min(count, len(x)))
    while True:
        rows = np.linspace(0, len(x) - 1, count, dtype=int)
        if (np.diff(keys[rows]) == 0).sum() <= MOST_COPIES * count:
            return np.asarray(rows[np.sort(np.unique(keys[rows], return_index=True)[1])])
        count = count * 9 // 10


def ridge_direction(z: Array) -> Array:
    """Return the direction across which standardised draws ``(n, p)`` look most like a ridge."""
    log_density = log_gaussian(z)
    return np.asarray(fit_peak(_ridge(z, log_density)[0], z, log_density).axes[0])


def _spots(z: Array, log_density: Array) -> Iterator[Peak]:
    """Yield, for each number of neighbours, the ball that should hold the fewest."""
    n, p = z.shape
    counts = np.minimum(NEIGHBOURS, n - 1)
    # A tree is quick in a few columns, and tells which draws are worth trying in all of them.
    shadow = z[:, :MOST_COLUMNS_FOR_TREE]
    radii = spatial.KDTree(shadow).query(shadow, [counts[0] + 1])[0][:, 0] + 1e-12
    places = z[np.argsort(shadow.shape[1] * np.log(radii) + log_gaussian(shadow))[:PLACES]]
    squares = squared_norms(z) - 2 * places @ z.T + np.c_[squared_norms(places)]
    nearest = np.argpartition(squares, counts[-1], axis=1)[:, : counts[-1] + 1]
    order = np.take_along_axis(squares, nearest, axis=1).argsort(axis=1)
    nearest = np.take_along_axis(nearest, order, axis=1)
    for count in counts:
        radii = np.sqrt(squares[np.arange(len(places)), nearest[:, count]].clip(1e-12))
        i = np.argmin(p * np.log(radii) + log_density[nearest[:, : count + 1]].mean(axis=1))
        yield Peak(count / (2 * n), np.eye(p), places[i], radii[i] / np.sqrt(p + 2))


def _tightest_run(z: Array, j: int) -> Peak:
    """Return the narrowest slab across column `j` that holds a middling number of neighbours."""
    ordered, count = np.sort(z[:, j]), min(NEIGHBOURS[1], len(z) - 1)
    widths = ordered[count:] - ordered[:-count]
    i, axis = widths.argmin(), np.eye(z.shape[1])[[j]]
    return Peak(count / (2 * len(z)), axis, ordered[[i + count // 2]], widths[i] + 1e-12)


def _ridge(z: Array, log_density: Array) -> tuple[Peak, list[Peak]]:
    """Return the slab whose draws most exceed what the density explains, and some wide rivals.

    A ridge looks wide from a direction that is slightly off. So a kernel narrows step by step,
    while Newton's method turns and moves it to cover the most draws.
    """
    # Weighted so, the draws are nowhere denser than a Gaussian's, unless the density is wrong.
    weights = np.exp(np.minimum(log_gaussian(z) - log_density, MOST_LOG_WEIGHT))
    z, weights = _single(z), _single(weights)
    directions, centres = _crowded_bins(z, weights)
    found = []
    for step, sd in enumerate(KERNEL_SDS.tolist()):
        t = (directions @ z.T - np.c_[centres]) / sd
        squares = np.minimum(t * t, 60)
        kernel, variance = weights * np.exp(-squares / 2), 1 + sd**2
        expected = len(z) * sd / variance**0.5 * np.exp(-(centres**2) / (2 * variance))
        excess = kernel.sum(axis=1) - expected
        scores = excess / np.sqrt(expected + 4)  # a handful of draws far out is no ridge
        i = scores.argmax()
        share = min(max(excess[i], 1) / len(z), MOST_SHARE)
        found.append((scores[i], Peak(share, directions[[i]], centres[[i]], sd)))
        if step == TUBE_KERNEL:
            pairs = zip(directions[:, None], centres[:, None], strict=True)
            rivals = [Peak(TUBE_FIRST_SHARE, *pair, sd) for pair in pairs]
        # The excess has these slopes and this curvature, in units of the kernel's width.
        pulls = kernel * t
        turns, moves = pulls @ z, pulls.sum(axis=1) + expected * centres * sd / variance
        turns -= np.c_[(turns * directions).sum(axis=1)] * directions
        curvature = np.maximum((kernel * (1 - squares)).sum(axis=1), np.abs(excess) / 2 + 1)
        directions = _unit(directions - sd * turns / np.c_[curvature])
        centres = centres + sd * (moves / curvature).clip(-1, 1)
        best = np.argsort(-scores)[: max(len(scores) * 3 // 4, 3)]
        directions, centres = directions[best], centres[best]
    return max(found, key=lambda pair: pair[0])[1], rivals


def _crowded_bins(z: Array, weights: Array) -> tuple[Array, Array]:
    """Return the directions that have a bin most above a Gaussian's count, and its centre."""
    (n, p), rng = z.shape, np.random.default_rng(0)  # any directions will do, besides the axes
    slanted = _unit(rng.normal(size=(min(DIRECTIONS, 6**p) if p > 1 else 0, p)))
    directions = _single(np.vstack([np.eye(p), slanted]))
    # Each bin is made of two halves, so that some bin holds any ridge whole.
    edges = np.arange(-4, 4 + BIN_WIDTH, BIN_WIDTH / 2)
    places = (((directions @ z.T).clip(-4, 4) + 4) * (2 / BIN_WIDTH)).astype(int)
    halves = np.array([np.bincount(row, weights, len(edges) - 1) for row in places])
    below = n * special.ndtr(edges)
    excess = np.sqrt(halves[:, 1:] + halves[:, :-1] + 1) - np.sqrt(below[2:] - below[:-2] + 1)
    excess, centres = excess[:, 2:-2], _single(edges[3:-3])  # the ends hold the far tails
    best = np.argsort(-excess.max(axis=1))[:FOLLOWED]
    return directions[best], centres[excess[best].argmax(axis=1)]


def _tubes(slabs: Sequence[Peak], z: Array, log_density: Array) -> Iterator[Peak]:
    """Yield peaks that are narrow in some directions only, as one in a few of the columns is.

    No ball fits such a peak, and it is faint in any slab. So each of the `slabs` becomes a trial
    Gaussian of any shape, and EM narrows it wherever it can.
    """
    n, p = z.shape
    shares = np.full(len(slabs), TUBE_FIRST_SHARE)
    means = np.array([slab.centre @ slab.axes for slab in slabs])
    covs = np.array([np.eye(p) - (1 - slab.sd**2) * slab.axes.T @ slab.axes for slab in slabs])
    # A Gaussian's log density is linear in these terms, and its moments are their means.
    i, j = np.triu_indices(p)
    terms = np.vstack([np.ones(n), z.T, z.T[i] * z.T[j]])
    for _ in range(TUBE_STEPS):
        # E step: the odds that each draw is a trial's.
        precisions = np.linalg.inv(covs)
        slopes, curvatures = np.matvec(precisions, means), precisions[:, i, j] / (1 + (i == j))
        falls = (np.linalg.slogdet(2 * np.pi * covs)[1] + np.vecdot(slopes, means)) / 2
        coefficients = np.c_[special.logit(shares) - falls, slopes, -curvatures]
        odds = np.exp((coefficients @ terms - log_density).clip(-30, 30))
        # Drop the trial with the least likelihood, until a few are left.
        gains = np.log(1 + odds).sum(axis=1) + n * np.log1p(-shares)
        best = np.argsort(-gains)[: max(len(gains) - 1, 3)]
        # M step. Each trial also gets one imaginary draw of its own shape.
        sums = odds[best] / (1 + odds[best]) @ terms.T
        sizes, scatters = sums[:, 0], np.empty((len(best), p, p))
        shares, means = np.minimum((sizes + 1) / n, MOST_SHARE), sums[:, 1 : p + 1] / np.c_[sizes]
        scatters[:, i, j] = scatters[:, j, i] = sums[:, p + 1 :] - sums[:, 1 + i] * means[:, j]
        covs = (scatters + covs[best]) / (sizes + 1)[:, None, None]
        covs += TUBE_LEAST_SD**2 * np.eye(p)
    variances, axes = np.linalg.eigh(covs[0])
    for count in range(1, 1 + (variances < WIDEST**2).sum()):
        narrow = axes.T[:count]
        yield Peak(shares[0], narrow, narrow @ means[0], np.sqrt(variances[:count].mean()))


def _single(values: Array) -> NDArray[Any]:
    """Return single precision, which is twice as fast, and enough for a search."""
    return values.astype(np.float32)


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.c_[np.sqrt(squared_norms(rows))])
