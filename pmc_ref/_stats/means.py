"""The treatment of h, the same in every estimator: its units, its tails, and events never seen.

`values` is h at n points, as ``(n, q)``. Callers divide it by `unit_of`, so that squares stay in
range whatever its size.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, PointFunction, evaluate_h, unit_of
from pmc_ref._stats.quantiles import weighted_quantiles
from pmc_ref.errors import MixingError, Remedy

__all__ = [
    "effective_draws",
    "is_mostly_level",
    "rarity_widening",
    "require_mean",
    "unit_of",
    "unseen_error",
    "why_no_mean",
]

#: A mean exists below Pareto shape 1, and its error bar fails somewhat before that.
MAX_SHAPE = 0.8
#: Fewer draws do not reach far enough into a tail to tell a power law from mere skew.
DRAWS_FOR_SHAPE = 1000
#: An event that n draws never met has a chance below 3 / n, at 95%. That is two of these errors.
UNSEEN_EVENTS = 1.5
#: From this many meetings on, the draws show an event's size by themselves.
FEW_EVENTS = 10
#: A rare event's error bar is made to hold out to this many standard errors. With fewer, estimates
#: that fall short pass four; with more, the bars of all the others are needlessly wide.
RARE_REACH = 3.0
#: The factors by which draws are pushed outwards, to find what h does beyond them.
_STRETCHES = (1.25, 1.5, 2, 4, 16, 1000)


def require_mean(values: Array, weights: Array | None, effective: float, name: str = "h") -> None:
    """Refuse values whose tails are too heavy for a mean. The points are worth `effective`."""
    for j, column in enumerate(values.T):
        if problem := why_no_mean(column, weights, effective):
            raise MixingError(
                f"{name}{f'[{j}]' if values.shape[1] > 1 else ''} {problem}",
                remedies=[Remedy("estimate a probability, a quantile or a bounded function")],
            )


def why_no_mean(x: Array, weights: Array | None, effective: float) -> str | None:
    """Say so if the values `x`, ``(n,)``, fall off like a power that has no mean.

    If P(|x| > t) falls like t^(-1/k), each quartering of that chance multiplies t by 4^k. All of
    three quarterings must show it, as one leap alone is a light, far mode.
    """
    if effective < DRAWS_FOR_SHAPE:
        return None
    weights = np.ones(len(x)) if weights is None else weights
    few = slice(None, None, 1 + len(x) // 2000)
    sizes = np.abs(x - weighted_quantiles(x[few], weights[few], np.array(0.5)))
    if sizes.max() <= 10 * np.average(sizes, weights=weights):  # no tail to speak of
        return None
    chances = min(10 / effective, 0.003) * np.array([64, 16, 4, 1])
    levels = weighted_quantiles(sizes, weights, 1 - chances)
    if levels[0] == 0:
        return None
    shapes = np.diff(np.log(levels)) / np.log(4)
    if shapes.min() < 0.5 or min(shapes.mean(), shapes[1:].mean()) <= MAX_SHAPE:
        return None
    return (
        f"has tails so heavy (Pareto shape {shapes.mean():.1f}) that its mean rests on a few "
        "extreme points, and may not exist"
    )


def is_mostly_level(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell quickly which entries of h mostly keep one level, as those of a rare event do."""
    few, level = _few_and_level(values)
    return np.asarray((few == level).mean(axis=0) > 0.5)


def rarity_widening(values: Array, weights: Array | None, stderr: Array) -> Array:
    """Return how much to widen the `stderr` of each entry of h that mostly keeps one level.

    An estimate of a rare event that falls short has a small standard error for that very reason.
    As in Wilson's interval, the variance is taken where the truth could be, `RARE_REACH` errors up.
    """
    widening, rare = np.ones(len(stderr)), is_mostly_level(values)
    departures = np.abs(values[:, rare] - _few_and_level(values)[1][rare])
    size = np.average(departures, axis=0, weights=weights) if rare.any() else 0
    half = RARE_REACH / 2 * stderr[rare] / np.maximum(size, stderr[rare] + 1e-300)
    widening[rare] = half + np.hypot(1, half)
    return widening


def _few_and_level(values: NDArray[Any]) -> tuple[Array, Array]:
    """Return about 100 rows, and their median: the value of any entry that seldom changes."""
    few = values[:: 1 + len(values) // 100].astype(float)
    return few, np.median(few, axis=0)


def unseen_error(
    h: PointFunction | None, points: Array, values: NDArray[Any], effective: float
) -> Array:
    """Return the error of each entry of h that has one value at all `points`, or all but a few.

    Such an entry may be a constant, or may differ on an event too rare to have been met. The size
    of that difference is found by looking beyond the points, as the few that met the event may
    have only grazed it. Other entries get 0. `values` is in h's own units.
    """
    flat = values.reshape(len(values), -1)
    level = _few_and_level(flat)[1]
    events = effective * (flat != level).mean(axis=0)
    if values.dtype == bool:  # whatever meets an event shows its whole size
        return np.asarray(UNSEEN_EVENTS / effective * (events == 0))
    x, jumps = points[:: 1 + len(points) // 20_000], np.zeros(len(level))
    unknown = (events < FEW_EVENTS) & (events < effective / 2)
    if not unknown.any():
        return jumps
    centre = np.median(x, axis=0)
    for stretch in _STRETCHES:
        with suppress(Exception):  # h need not be defined out there
            beyond = evaluate_h(h, centre + stretch * (x - centre), finite=False)
            gaps = np.nan_to_num(np.abs(beyond.reshape(len(x), -1) - level), posinf=0)
            found = unknown & gaps.any(axis=0)
            jumps[found] = gaps[:, found].max(axis=0)
            unknown &= ~found
        if not unknown.any():
            break
    jumps[unknown & (level == 0) & (events == 0)] = 1  # most likely an event, written as a number
    return np.asarray(UNSEEN_EVENTS / effective * jumps * np.maximum(1 - events / FEW_EVENTS, 0))


def effective_draws(variance: Array, stderr: Array) -> float | None:
    """Return how many independent draws would give these errors, for the entry that has fewest.

    That is Var(h) / stderr². It is None if every entry is constant.
    """
    varies = (variance > 1e-18 * stderr**2) & (stderr > 0)
    return float((variance[varies] / stderr[varies] ** 2).min()) if varies.any() else None
