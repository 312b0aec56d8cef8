"""The mean of h over draws, with its error bar: what the samplers' results report.

The error bar starts from the central limit theorem, as s / √ESS. That is too narrow just when the
draws have seen too little of a tail, which also puts their mean off. So it is widened for a
variance that rests on a few draws. A chain also makes most of its visits to a tail briefly, and a
few at great length. Its error bar allows for the long visits that it has yet to make.
"""

from collections.abc import Callable

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, evaluate_h, show
from pmc_ref._draws import Draws
from pmc_ref._stats.blocks import run_length, widening
from pmc_ref._stats.convergence import mean_ess, split
from pmc_ref._stats.means import (
    UNSEEN_EVENTS,
    effective_draws,
    is_mostly_level,
    require_mean,
    unit_of,
    unseen_error,
)
from pmc_ref._stats.mixing import RUN_LONGER, TIME_NOISE, why_mean_not_mixed
from pmc_ref.errors import MixingError
from pmc_ref.results import Estimate

#: A variance that rests on a few draws is usually too low just when the mean is off. So it is
#: raised as if there were this many more of them, as Agresti and Coull (1998) do for a count.
ADDED_EVENTS = 4
#: A variance that rests on this many is left as it is.
PLENTY_OF_EVENTS = 100
#: From this many visits to a tail on, they show how long a visit can last.
_VISITS_FOR_DURATION = 32
#: A layer of a tail is well seen if this many effective draws lie beyond it.
_VISITS_FOR_LAYER = 16
#: A tail is judged by its outermost layers. Fewer give no slope, and more reach into the bulk.
_FEWEST_LAYERS, _MOST_LAYERS = 2, 5
#: From this growth on, a tail has no fourth moment, so the sample variance is itself unreliable.
_HARMLESS_GROWTH = -0.25
#: The error from beyond the draws, in errors of the last layer, for each unit of growth above that.
#: It is calibrated, so that 95% intervals cover for random walks on power laws and log-normals.
_ERROR_PER_GROWTH = 50
#: Values that were never met are taken to lie, on average, within this many ranges of those that
#: were. Otherwise a bounded function that rises steeply would pass for a very heavy tail.
_FARTHEST_UNSEEN = 6


def average(draws: Draws, h: PointFunction | None, *, independent: bool) -> Estimate:
    """Return the mean of `h` over chains, or over `independent` draws, or say why it has none."""
    size_of: Callable[[Array], float] = np.size if independent else mean_ess
    values = evaluate_h(h, draws.points)
    shape, flat = values.shape[1:], values.reshape(len(values), -1)
    slowest = min(map(size_of, np.moveaxis(draws.values, 2, 0)))
    units, means, variances, errors = np.empty((4, flat.shape[1]))
    for j, column in enumerate(flat.T):
        name = ("h(x)" if h else "x") + (show(np.unravel_index(j, shape)) if shape else "")
        x = column.astype(float).reshape(draws.values.shape[:2])
        units[j] = unit_of(x.ravel())
        x /= units[j]
        size = size_of(x)
        if not independent and (problem := why_mean_not_mixed(split(x), size)):
            raise MixingError(f"{name} has not mixed: it {problem}", remedies=[RUN_LONGER])
        require_mean(x.reshape(-1, 1), None, size, name)
        means[j], variances[j] = (x.mean(), x.var(ddof=1)) if np.ptp(x) else (x[0, 0], 0)
        errors[j] = _standard_error(x, size)
        if not independent:
            errors[j] = np.hypot(errors[j], _error_of_missed_visits(x, size, slowest))
            errors[j] *= widening(2 * size / TIME_NOISE**2)  # the size is itself an estimate

    worth, errors = effective_draws(variances, errors), units * errors
    if is_mostly_level(flat).any():
        errors += unseen_error(h, draws.points, values, slowest)
        worth = worth or float(slowest)
    value, stderr = (units * means).reshape(shape)[()], errors.reshape(shape)[()]
    method = "mean of draws" if independent else "mean over chains"
    return Estimate(value, stderr, method, worth, names=draws.names)


def _standard_error(x: Array, size: float) -> float:
    """Return the standard error of the mean of `x`, which is worth `size` independent draws."""
    if not np.ptp(x):
        return 0.0
    # A few draws can make up the variance. So can a few long excursions, which blocks show.
    blocks = _block_means(x, size)
    rarity = max(_rarity(x, size), _rarity(blocks, len(blocks)))
    return float(np.sqrt(x.var(ddof=1) / size * (1 + ADDED_EVENTS * rarity)))


def _block_means(x: Array, size: float) -> Array:
    """Return the means of nearly independent blocks of chains that are worth `size` draws."""
    n = x.shape[1]
    length = min(run_length(x.size, x.size / size), n)
    return np.asarray(x[:, : n - n % length].reshape(-1, length).mean(axis=1))


def _rarity(x: Array, size: float) -> float:
    """Return 1 / k for a variance that rests on k draws, less its value for plenty of them."""
    return max(_excess_kurtosis(x) / size - 1 / PLENTY_OF_EVENTS, 0)


def _excess_kurtosis(x: Array) -> float:
    """Return the excess kurtosis, which is about n / k for an event that k of n draws met."""
    squares = (x - x.mean()) ** 2
    return float(np.mean((squares / squares.mean()) ** 2) - 3) if squares.any() else 0.0


def _error_of_missed_visits(x: Array, size: float, slowest: float) -> float:
    """Return the error from the long visits to a tail that chains `x` have yet to make.

    They are worth `size` draws, and the slowest coordinate is worth `slowest`.
    """
    if not np.ptp(x):
        return 0.0
    # This is the error from an event that no draw met, if it moves x by its whole range.
    unseen = UNSEEN_EVENTS / slowest * np.ptp(x)
    # A tail that was only grazed is known little better than that, until the visits add up.
    visits = size / kurtosis if (kurtosis := _excess_kurtosis(x)) > 0 else np.inf
    grazed = unseen * max(1 - visits / _VISITS_FOR_DURATION, 0)
    # A heavy tail has more beyond the draws, however many they are.
    beyond = np.hypot(_error_beyond_upper_tail(x, size), _error_beyond_upper_tail(-x, size))
    return float(np.hypot(grazed, min(beyond, _FARTHEST_UNSEEN * unseen)))


def _error_beyond_upper_tail(x: Array, size: float) -> float:
    """Extrapolate the error from the part of the upper tail that the draws have seen well.

    Cut the values at their median, and at each further halving of the tail's probability. They are
    then a sum of layers, whose means each have an error. From one layer to the next that error is
    multiplied by 2^g. The *growth* g is -1/2 for an exponential tail, and k - 1/2 for independent
    draws of Pareto shape k. It is higher if visits last longer the further out they go, as those
    of a random walk do. Above zero, the layers that no draw has reached matter the most.
    """
    # 1. Find the errors of the outermost layers that had enough visits, and of a last one beyond.
    count = max(int(np.log2(size / _VISITS_FOR_LAYER)) - 1, _FEWEST_LAYERS)
    halvings = np.arange(max(count - _MOST_LAYERS, 0) + 1, count + 3)
    levels = np.sort(x, axis=None)[(x.size * (1 - 0.5**halvings)).astype(int)]
    layers = np.diff([_block_means(np.minimum(x, level), size) for level in levels], axis=0)
    *errors, last_error = layers.std(axis=1) / np.sqrt(layers.shape[1])

    # 2. Fit the growth of the well-seen layers, unless ties leave half of them empty.
    filled = np.flatnonzero(errors)
    if 2 * len(filled) <= len(errors):
        return 0.0
    growth = np.polyfit(filled, np.log2(np.take(errors, filled)), 1)[0]

    # 3. Extrapolate from the last layer, which is small if the tail has ended, as at a far mode.
    return float(_ERROR_PER_GROWTH * max(growth - _HARMLESS_GROWTH, 0) * last_error)
