"""R-hat, effective sample size and Monte Carlo error, for one quantity in ``(chains, draws)``.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
"Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of
MCMC", Bayesian Analysis 16(2), sections 3 and 4.
"""

from functools import lru_cache

import numpy as np
from scipy import fft, special

from pmc_ref._core.checks import Array, unit_of


def rhat(x: Array) -> float:
    """Return the larger split R-hat of the ranks, and of the ranks folded about the median."""
    halves = split(x)
    bulk, tail = normal_scores(halves), normal_scores(fold(halves))
    return max(scale_reduction(bulk), scale_reduction(tail))


def split(x: Array) -> Array:
    """Cut each chain in two, so that a drift shows as disagreement between chains."""
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def fold(x: Array) -> Array:
    """Return distances from the median, so that chains of unequal spread disagree in their mean."""
    return np.asarray(np.abs(x - np.median(x)))


def normal_scores(x: Array) -> Array:
    """Replace each value by the normal quantile of its rank. Ties share their mean rank."""
    order = np.argsort(x, axis=None)
    ordered = x.take(order)
    # Equal values fill the sorted places from one edge up to the next.
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    twice_rank = edges[:-1] + 1 + edges[1:]
    scores = np.empty(x.size)
    scores[order] = _scores_by_twice_rank(x.size).take(twice_rank).repeat(np.diff(edges))
    return scores.reshape(x.shape)


@lru_cache(maxsize=1)  # every column of a sample needs the same table
def _scores_by_twice_rank(n: int) -> Array:
    ranks = np.arange(2 * n + 1) / 2
    return np.asarray(special.ndtri(np.abs(ranks - 3 / 8) / (n + 1 / 4)))


def scale_reduction(x: Array) -> float:
    """Return plain R-hat: the root of the total variance over the variance within chains."""
    if not np.ptp(x, axis=1).any():  # no chain moves
        return np.inf if np.ptp(x) else 0.0
    n = x.shape[1]
    within = x.var(axis=1, ddof=1).mean()
    between = x.mean(axis=1).var(ddof=1)
    return float(np.sqrt((n - 1) / n + between / within))


def autocovariance(x: Array) -> Array:
    """Return the autocovariance at every lag, averaged over chains."""
    n = x.shape[1]
    length = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(x - x.mean(axis=1, keepdims=True), length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=0)
    return np.asarray(fft.irfft(power, length)[:n] / n)


def effective_size(x: Array) -> float:
    """Return the effective size for the mean of `x`, by Geyer's initial monotone sequence."""
    chains, n = x.shape
    spread = np.ptp(x)
    if spread == 0:
        return float(x.size)
    x = x / spread
    covariance = autocovariance(x)
    within = covariance[0] * n / (n - 1)
    total = covariance[0] + (x.mean(axis=1).var(ddof=1) if chains > 1 else 0)
    rho = 1 - (within - covariance) / total
    rho[0] = 1
    # Sums of neighbouring autocorrelations are positive and falling, until noise takes over.
    pairs = rho[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    last = int(np.argmax(pairs <= 0)) if (pairs <= 0).any() else len(pairs) - 1
    remainder = rho[2 * last] if pairs[last] >= 0 else max(rho[2 * last], 0)
    time = -1 + 2 * np.minimum.accumulate(pairs[:last]).sum() + remainder
    return float(x.size / max(time, 1 / np.log10(x.size)))


def bulk_ess(x: Array) -> float:
    """Return the effective size of the ranks."""
    return effective_size(normal_scores(split(x)))


def tail_ess(x: Array) -> float:
    """Return the smaller effective size of the 5% and 95% quantiles."""
    # Where a quantile is the largest value, all draws are at or below it. Only "below" varies.
    events = [x <= q if q < x.max() else x < q for q in np.quantile(x, [0.05, 0.95])]
    return min(effective_size(split(1.0 * event)) for event in events)


def mean_ess(x: Array) -> float:
    """Return the effective size of the values as they are."""
    return effective_size(split(x))


def standard_deviation(x: Array) -> float:
    """Return the standard deviation of all values, even where their squares are out of range."""
    unit = unit_of(x.ravel())
    return float(unit * (x / unit).std(ddof=int(x.size > 1)))


def mcse(x: Array) -> float:
    """Return the standard error of the mean."""
    return float(standard_deviation(x) / np.sqrt(mean_ess(x)))
