"""Has it mixed? The one rule, for chains, for the factors of a product, and for the oracle.

A quantity has mixed if its half-chains agree and it has enough effective draws. R-hat of at most
`MAX_RHAT` and an effective size of `AMPLE_ESS` settle that at once. Both are noisy, and a product
has hundreds of columns, so a quantity that misses them gets a second look, which asks whether
chance explains the miss.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.convergence import (
    autocovariance,
    effective_size,
    normal_scores,
    scale_reduction,
    split,
)
from pmc_ref.errors import MixingError, Remedy

#: Half-chains of two draws are the shortest that have a variance.
MIN_DRAWS = 4
#: Half-chains that are ten autocorrelation times long have this R-hat on average.
MAX_RHAT = 1.05
AMPLE_ESS = 100
#: With fewer effective draws, the autocorrelation time itself is uncertain by over a half.
MIN_ESS = 50
#: How often chance alone makes half-chains disagree by more than the second look allows ...
CHANCE = 1e-6
#: ... and how often it does so for half-chains that are only just long enough.
CHANCE_IF_SHORT = 1e-3
#: An estimated autocorrelation time has about this relative error, times 1 / √ESS.
TIME_NOISE = 3.5
#: A chain of this many draws should have crossed its distribution's middle.
_LONG_ENOUGH = 50
#: Chains from one seed agree in more than this share of their moves, net. Walkers of an ensemble
#: are related too, but far less.
_COPIED_SHARE = 0.5
#: For speed, at most so many chains, and so many of their last draws, are searched for copies.
_MOST_CHAINS, _MOST_DRAWS = 256, 4000

RUN_LONGER = Remedy(
    "run the chains for longer, keep the draws in the order in which they were made, and check "
    "that the density is proper and that the chains can travel between its modes"
)


class Assessment(NamedTuple):
    """Why a quantity has not mixed, or None; and how many draws make one independent draw."""

    problem: str | None
    time: float


def require_mixed(draws: Draws, name: str) -> float:
    """Return the autocorrelation time of the slowest column, or raise `MixingError`."""
    problem, time = _assess_all(draws)
    if problem:
        raise MixingError(f"the draws in {name} have not mixed: {problem}", remedies=[RUN_LONGER])
    return time


def _assess_all(draws: Draws) -> Assessment:
    if problem := why_undefined(draws):
        return Assessment(problem, np.nan)
    if (stuck := (draws.values == draws.values[:, :1]).all(axis=(1, 2))).any():
        return Assessment(f"chain {stuck.argmax()} is stuck: it is constant", np.nan)
    times = []
    for j, x in enumerate(np.moveaxis(draws.values, 2, 0)):
        problem, time = assess(np.ascontiguousarray(x))
        if problem:
            return Assessment(f"{draws.column(j)} {problem}", time)
        times.append(time)
    # The largest of many noisy times is too large, by about this share if all are really equal.
    typical = float(np.mean(times))
    excess = TIME_NOISE * np.sqrt(2 * np.log(len(times)) * typical / len(draws.points))
    return Assessment(None, float(max(max(times) / (1 + excess), typical, 1)))


def assess(x: Array) -> Assessment:
    """Judge one quantity in chains ``(chains, draws)``: its centre, its spread and its tails."""
    if np.ptp(x) == 0:
        return Assessment("is constant", np.nan)
    halves = split(x)
    ranks = normal_scores(halves)
    folded = np.abs(ranks)
    bulk_size, folded_size = effective_size(ranks), effective_size(folded)
    lowest, highest = (1.0 * (sign * ranks > special.ndtri(0.95)) for sign in (-1, 1))
    problem = (
        _why_in_step(x)
        or _why_stray(x)
        or why_mean_not_mixed(ranks, bulk_size)
        or why_mean_not_mixed(folded, folded_size, " for its distance from the median")
        # Chains that linger in a tail have seldom seen all of it.
        or _why_disagree(lowest, " for visits to its lowest 5%")
        or _why_disagree(highest, " for visits to its highest 5%")
    )
    size = min(bulk_size, folded_size)
    if size < AMPLE_ESS and not problem:  # a chance disagreement makes the size collapse
        size = min(AMPLE_ESS, _size_within(ranks), _size_within(folded))
    return Assessment(problem, halves.size / size)


def why_mean_not_mixed(halves: Array, size: float, what: str = "") -> str | None:
    """Judge the mean of half-chains whose effective size is `size`."""
    if problem := _why_disagree(halves, what):
        return problem
    # A few draws that are nearly independent are only few, which their error bar shows.
    if size < AMPLE_ESS and _size_within(halves) < min(MIN_ESS, halves.size / 4):
        return f"has {min(size, _size_within(halves)):.0f} effective draws{what}, under {MIN_ESS}"
    return None


def _why_disagree(halves: Array, what: str) -> str | None:
    """Say so if R-hat is high, and higher than each half-chain's own autocorrelation explains."""
    if (rhat := scale_reduction(halves)) <= MAX_RHAT:
        return None
    # R-hat² - 1 is about (τ / n) χ² / (m - 1), for m half-chains of n draws. Chains that are too
    # short for their τ get no more allowance than those that are just long enough.
    count, n = halves.shape
    chi_squared = special.chdtri(count - 1, [CHANCE, CHANCE_IF_SHORT]) / (count - 1)
    time_over_n = np.array([count / _size_within(halves), max(MAX_RHAT**2 - 1, 1 / n)])
    if rhat**2 - (n - 1) / n <= (time_over_n * chi_squared).min():
        return None
    return f"has R-hat {rhat:.3f}{what}, above {MAX_RHAT}"


def _size_within(halves: Array) -> float:
    """Return the effective size that half-chains would have if their means agreed."""
    return effective_size(halves - halves.mean(axis=1, keepdims=True))


def _why_stray(x: Array) -> str | None:
    """Find one chain that keeps apart from the rest. Among many chains, R-hat can miss it."""
    if len(x) == 1 or x.shape[1] < _LONG_ENOUGH:
        return None
    low, median, high = np.quantile(x[:, :: 1 + x.shape[1] // 200], [0.25, 0.5, 0.75])
    least, most = x.min(axis=1), x.max(axis=1)
    if (one_sided := (least > median) | (most < median)).any():
        return f"stays on one side of its median in chain {one_sided.argmax()}"
    if (narrow := (least > low) & (most < high)).any():
        return f"stays between its quartiles in chain {narrow.argmax()}"
    return None


def _why_in_step(x: Array) -> str | None:
    """Say so if chains share random numbers, which makes them worth less than their ESS."""
    if pair := pair_in_step(x, CHANCE):
        which = f"in chains {pair[0]} and {pair[1]}"
    elif _all_in_step(x):
        which = "across the chains"
    else:
        return None
    return (
        f"rises and falls in step {which}, so they share random numbers (give each chain its own "
        "seed; a proposal or draw must make separate ones for each row, as in "
        "rng.normal(size=len(x)))"
    )


def pair_in_step(x: Array, alpha: float, *, independent: bool = False) -> tuple[int, int] | None:
    r"""Find two of ``(chains, draws)`` that rise and fall together, as one seed makes them do.

    For independent draws the signs :math:`s_t` of disjoint differences are symmetric, so
    :math:`\sum s_t s'_t / \sqrt{\sum (s_t s'_t)^2}` exceeds z with probability at most
    :math:`e^{-z^2/2}` (Hoeffding). For chains, Bartlett's formula allows for autocorrelation.
    """
    x = x[:_MOST_CHAINS, -_MOST_DRAWS:]
    count, n = x.shape
    if count < 2 or n < 80:  # too few signs to estimate their autocorrelation
        return None
    signs = np.sign(np.diff(x)[:, ::2])
    if not independent:  # a drift or a cycle makes unrelated chains look alike
        signs -= signs.mean(axis=1, keepdims=True)
    squares = signs**2
    agreement, variance = np.triu(signs @ signs.T, 1), squares @ squares.T
    copied = agreement > _COPIED_SHARE * variance
    if copied.any() and not independent:
        covariance = autocovariance(signs)[: n // 8]
        variance *= 2 * np.square(covariance / covariance[0]).sum() - 1
    pairs = np.argwhere(copied & (agreement**2 > 2 * np.log(count**2 / (2 * alpha)) * variance))
    return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None


def _all_in_step(x: Array) -> bool:
    """Tell whether many chains share enough noise to double the variance of their mean.

    Each pair may share too little to show it.
    """
    # Changes of direction are bounded and nearly uncorrelated in time, whatever the sampler.
    # Among independent chains, the variance of their sum is the sum of their variances.
    turns = np.diff(np.sign(np.diff(x[:, -2000:])[:, ::2]))
    n = np.count_nonzero(turns.any(axis=0))
    # The ratio of the two has a standard deviation of about 2 / √n, and 200 / n leaves it room.
    return bool(n >= 20 and (turns.sum(axis=0) ** 2).sum() >= (2 + 200 / n) * (turns**2).sum())


def why_undefined(draws: Draws) -> str | None:
    """Say why no diagnostic of these chains means anything, if that is so."""
    n = draws.values.shape[1]
    if n < MIN_DRAWS:
        return f"too few draws: each chain has {n}, and diagnostics need at least {MIN_DRAWS}"
    if pair := copied_chains(draws.values):
        return (
            f"chains {pair[0]} and {pair[1]} are copies of each other "
            "(give each chain its own random numbers, or keep one of them)"
        )
    return None


def copied_chains(values: Array) -> tuple[int, int] | None:
    """Find two chains of ``(chains, draws, p)`` that end in the same long path."""
    seen: dict[bytes, int] = {}
    for index, chain in enumerate(values):
        tail = chain[len(chain) // 2 :]
        if (first := seen.setdefault(tail.tobytes(), index)) != index:
            # Short paths on a small lattice can agree by chance.
            moves = (tail[1:] != tail[:-1]).any(axis=1).sum()
            if moves >= 40 or (moves >= 10 and (tail != np.round(tail)).any()):
                return first, index
    return None
