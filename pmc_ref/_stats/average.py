"""The mean of h over draws, with its error bar: what the samplers' results report."""

from collections.abc import Callable

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, evaluate_h, show
from pmc_ref._draws import Draws
from pmc_ref._stats.blocks import run_length, widening
from pmc_ref._stats.convergence import mean_ess, split
from pmc_ref._stats.means import (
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


def average(draws: Draws, h: PointFunction | None, *, independent: bool) -> Estimate:
    """Return the mean of `h` over chains, or over `independent` draws, or say why it has none."""
    size_of: Callable[[Array], float] = np.size if independent else mean_ess
    values = evaluate_h(h, draws.points)
    shape, flat = values.shape[1:], values.reshape(len(values), -1)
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
        errors[j] = _standard_error(x, variances[j], size)
        if not independent:  # the effective size is itself an estimate
            errors[j] *= widening(2 * size / TIME_NOISE**2)

    worth, errors = effective_draws(variances, errors), units * errors
    if is_mostly_level(flat):
        slowest = min(map(size_of, np.moveaxis(draws.values, 2, 0)))
        errors += unseen_error(h, draws.points, values, slowest)
        worth = worth or float(slowest)
    value, stderr = (units * means).reshape(shape)[()], errors.reshape(shape)[()]
    method = "mean of draws" if independent else "mean over chains"
    return Estimate(value, stderr, method, worth, names=draws.names)


def _standard_error(x: Array, variance: float, size: float) -> float:
    """Return the standard error of the mean of `x`, which is worth `size` independent draws."""
    if variance == 0:
        return 0.0
    # A few draws can make up the variance. So can a few long excursions, which blocks show.
    n = x.shape[1]
    length = min(run_length(x.size, x.size / size), n)
    blocks = x[:, : n - n % length].reshape(-1, length).mean(axis=1)
    rarity = max(_rarity(x, size), _rarity(blocks, len(blocks)))
    return float(np.sqrt(variance / size * (1 + ADDED_EVENTS * rarity)))


def _rarity(x: Array, size: float) -> float:
    """Return the excess kurtosis over `size`, which is 1 / k for an event that was seen k times."""
    squares = (x - x.mean()) ** 2
    if not squares.any():
        return 0.0
    kurtosis = np.mean((squares / squares.mean()) ** 2)
    return float(max((kurtosis - 3) / size - 1 / PLENTY_OF_EVENTS, 0))
