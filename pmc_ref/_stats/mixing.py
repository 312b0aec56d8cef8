"""The statistics behind `diagnostics`, for one quantity in chains ``(chains, draws)``."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft, special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws

MIN_DRAWS = 4
#: Past these limits the error bar of a mean cannot be trusted.
MAX_RHAT = 1.05
MIN_ESS = 100


def split(x: Array) -> Array:
    """Cut each chain in two, so that a drift shows as disagreement between chains."""
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def normal_scores(x: Array) -> Array:
    """Replace each value by the normal quantile of its rank; ties share their mean rank."""
    return _scores(*_sort(x)).reshape(x.shape)


def _sort(x: Array) -> tuple[Array, Any]:
    """Return all values in order, and their flat indices.

    A comparison sort would be most of the cost of a diagnostic, and is very slow on some
    processors. So sort 32-bit roundings by radix, and leave it only the few that they tie.
    """
    x = x.ravel()
    bits = ((x - x[-1]) / (np.ptp(x) or 1)).astype(np.float32).view(np.int32)
    bits ^= (bits >> 31) & 0x7FFFFFFF  # the bits of a negative float count the wrong way
    order = np.lexsort((bits.astype(np.uint16), (bits >> 16).astype(np.int16)))
    nearly = x.take(order)
    mended = nearly.argsort(kind="stable")
    return nearly.take(mended), order.take(mended)


def _scores(ordered: Array, order: Any) -> Array:
    """Return the normal scores of sorted values, each at the place that `order` gives it."""
    n = len(ordered)
    table = _kept_table(n) if n <= 2**20 else _score_table(n)
    is_new = np.r_[True, ordered[1:] != ordered[:-1], True]
    scores = np.empty(n)
    if is_new.all():
        scores[order] = table[::2]
    else:
        edges = np.flatnonzero(is_new)
        scores[order] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores


def _score_table(n: int) -> Array:
    """Return the normal scores of the ranks 1, 1.5, 2, ..., n."""
    lower = special.ndtri((np.arange(2, n + 2) / 2 - 3 / 8) / (n + 1 / 4))
    return np.concatenate([lower, -lower[-2::-1]])


_kept_table = lru_cache(maxsize=1)(_score_table)  # every coordinate needs the same one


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
    return min(effective_size(split(1.0 * (x <= q))) for q in np.quantile(x, [0.05, 0.95]))


def mean_ess(x: Array) -> float:
    """Return the effective size of the values as they are."""
    return effective_size(split(x))


def mcse(x: Array) -> float:
    """Return the standard error of the mean."""
    return float(x.std(ddof=1) / np.sqrt(mean_ess(x)))


def standard_error(x: Array, size: float) -> float:
    """Return the standard error of the mean of `x`, which is worth `size` independent draws.

    When the variance rests on a few draws, it is usually too low just when the mean is off. So it
    is raised as if there were four more of them, as Agresti and Coull (1998) do for a count.
    """
    spread = np.ptp(x)
    if spread == 0:
        return 0.0
    squares = ((x - x.mean()) / spread) ** 2
    variance = squares.sum() / (x.size - 1)
    share = (np.mean(squares**2) / variance**2 - 3) / size  # 1 / k for an event seen k times
    return float(spread * np.sqrt(variance / size * (1 + 4 * max(share - 0.01, 0))))


def rhat(x: Array) -> float:
    """Return the larger split R-hat of the ranks and of the ranks folded about the median."""
    halves = split(x)
    (ordered, order), middle = _sort(halves), halves.size // 2
    bulk = _scores(ordered, order)
    # Distances from the median are two sorted runs, which a stable sort only has to merge.
    distances = np.abs(ordered - (ordered[middle - 1] + ordered[middle]) / 2)
    for array in (distances, order):
        array[:middle] = array[:middle][::-1]
    merged = np.argsort(distances, kind="stable")
    folded = _scores(distances.take(merged), order.take(merged))
    return max(scale_reduction(scores.reshape(halves.shape)) for scores in (bulk, folded))


def scale_reduction(x: Array) -> float:
    if not np.ptp(x, axis=1).any():  # no chain moves
        return np.inf if np.ptp(x) else 0.0
    n = x.shape[1]
    return float(np.sqrt((n - 1) / n + x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean()))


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


def why_undefined(draws: Draws) -> str | None:
    """Say why no diagnostic of these chains means anything, if that is so."""
    n = draws.values.shape[1]
    if n < MIN_DRAWS:
        return f"too few draws: each chain has {n}, and diagnostics need at least {MIN_DRAWS}"
    if pair := copied_chains(draws.values):
        return (
            f"chains {pair[0]} and {pair[1]} are copies of each other; "
            "give each chain its own random numbers, or keep one of them"
        )
    return None


def why_not_mixed(x: Array) -> str | None:
    """Say why the mean of `x` has no trustworthy error bar, if that is so."""
    if np.ptp(x) == 0:
        return "is constant"
    low, median, high = np.quantile(x[:, :: 1 + x.shape[1] // 200], [0.25, 0.5, 0.75])
    apart = np.flatnonzero((x.min(axis=1) > median) | (x.max(axis=1) < median))
    if apart.size and x.shape[1] >= 50:  # R-hat can miss one stray chain among many
        return f"stays on one side of its median in chain {apart[0]}, with R-hat {rhat(x):.3f}"
    inner = np.flatnonzero((x.min(axis=1) > low) & (x.max(axis=1) < high))
    if inner.size and x.shape[1] >= 50:
        return f"stays between its quartiles in chain {inner[0]}, with R-hat {rhat(x):.3f}"
    if (value := rhat(x)) > MAX_RHAT:
        return f"has R-hat {value:.3f}, above {MAX_RHAT}"
    if (value := bulk_ess(x)) < MIN_ESS:
        return f"has {value:.0f} effective draws, fewer than {MIN_ESS}"
    return None


def why_tails_not_mixed(x: Array) -> str | None:
    """Say which tail a few chains linger in. Such chains have seldom seen all of it."""
    low, high = np.quantile(x[:, :: 1 + x.shape[1] // 200], [0.05, 0.95])
    for side, beyond in (("lowest", x < low), ("highest", x > high)):
        if len(x) > 1 and (value := scale_reduction(split(1.0 * beyond))) > MAX_RHAT:
            return f"has R-hat {value:.3f} for visits to its {side} 5%, above {MAX_RHAT}"
    return None


def why_in_step(x: Array) -> str | None:
    """Say so if chains share random numbers, which makes them worth less than their ESS."""
    # Changes of direction are bounded and nearly uncorrelated in time, whatever the sampler.
    # Among independent chains, the variance of their sum is the sum of their variances.
    turns = np.diff(np.sign(np.diff(x[:, -2000:])[:, ::2]))
    n = np.count_nonzero(turns.any(axis=0))
    if n < 20 or (turns.sum(axis=0) ** 2).sum() < (2 + 200 / n) * (turns**2).sum():
        return None
    return (
        "rises and falls in step across the chains, so they share random numbers; a proposal or "
        "draw must make separate ones for each row, as in rng.normal(size=len(x))"
    )


def why_no_error_bar(x: Array, size: float) -> str | None:
    """Say why values of h, worth `size` independent draws, give no error bar, if that is so.

    It is the cheap partner of `why_not_mixed`, as h may have thousands of entries.
    """
    if len(x) > 1 and (value := scale_reduction(split(x))) > MAX_RHAT:
        return f"has not mixed: its R-hat is {value:.3f}, above {MAX_RHAT}; run for longer"
    if size < min(MIN_ESS, x.size / 2):
        return f"has not mixed: it has {size:.0f} effective draws; run for longer"
    # If P(|h| > t) falls like t^(-1/k), each quartering of that chance multiplies t by 4^k.
    # The mean exists only for k < 1, and its error bar fails well before that.
    chances = min(10 / size, 0.003) * np.array([64, 16, 4, 1])
    sizes = np.sort(np.abs(x - np.median(x[:, :: 1 + x.shape[1] // 100])), axis=None)
    levels = sizes[(x.size * (1 - chances)).astype(int)]
    if size >= 1000 and levels[0] > 0:
        shapes = np.diff(np.log(levels)) / np.log(4)
        if shapes.min() > 0.5 and min(shapes.mean(), shapes[1:].mean()) > 0.8:
            return (
                f"has tails so heavy (Pareto shape {shapes.mean():.1f}) that its mean may not "
                "exist, and has no error bar; estimate a probability or a bounded function instead"
            )
    return None
