"""Reading a mean or a quantile off one fit, with its noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import spatial, special

from pmc_ref._core.checks import Array, PointFunction, evaluate_h
from pmc_ref._pmc import calibration
from pmc_ref._pmc.blocks import widening_of
from pmc_ref._pmc.regression import TupleFit
from pmc_ref._stats.means import UNSEEN_EVENTS
from pmc_ref._stats.quantiles import quantile_errors, weighted_quantiles

#: Responses are worked on about this many numbers at a time, which keeps memory small.
BATCH = 2**20
#: A fit's quantile function is tabulated at these probabilities, and at those asked for.
_LEVELS = special.ndtr(np.linspace(-5, 5, 501))


@dataclass(frozen=True, eq=False)
class Reading:
    """One fit's result for q responses."""

    value: Array
    stderr: Array  # from noise alone
    spread: Array  # the standard deviation of the responses, in which biases are measured
    sums: Array  # (q, blocks): the blocks' influence, which gives the covariance with other fits


def read_means(fit: TupleFit, responses: Array) -> Reading:
    """Read the means of `responses` ``(q, n)`` at D = 0."""
    parts, weights = [], fit.weights
    for batch in _batches(*responses.shape):
        first = responses[batch, 0]
        gaps = responses[batch] - first[:, np.newaxis]  # so that a constant comes back exactly
        parts.append((first + gaps @ weights, gaps.std(axis=1), *fit.influence(gaps)))
    value, spread, sums, variance = map(np.concatenate, zip(*parts, strict=True))
    widening = widening_of(sums)
    return Reading(value, widening * np.sqrt(variance), spread, widening[:, np.newaxis] * sums)


def read_quantiles(fit: TupleFit, x: Array, groups: Sequence[Array]) -> Iterator[Reading]:
    """Read the quantiles of the coordinates `x` ``(p, n)``, at each group of levels in turn."""
    grid, weights = np.union1d(_LEVELS, np.concatenate(groups)), fit.weights
    tables = [weighted_quantiles(row, weights, grid) for row in x]

    def inverse(chances: Array) -> Array:
        return np.transpose([np.interp(c, grid, t) for c, t in zip(chances.T, tables, strict=True)])

    return (_read_levels(fit, x, inverse, levels) for levels in groups)


def _read_levels(
    fit: TupleFit, x: Array, inverse: Callable[[Array], Array], levels: Array
) -> Reading:
    """Read some levels off the quantile function `inverse`. They vary slowest in the result."""
    wanted = np.repeat(levels[:, np.newaxis], len(x), axis=1)
    value, sd = inverse(wanted), x.std(axis=1)
    batches = _batches(value.size, x.shape[1])
    events = (x[batch % len(x)] <= value.flat[batch][:, np.newaxis] for batch in batches)
    sums, variance = map(np.concatenate, zip(*map(fit.influence, events), strict=True))
    errors = (np.sqrt(variance) * widening_of(sums)).reshape(value.shape).clip(1 / x.shape[1])
    if (is_last := value >= x.max(axis=1)).any():  # to pass it is then an event never seen
        errors[is_last] = UNSEEN_EVENTS / fit.effective

    # Where few draws lie beyond a quantile, they cannot show how long the tail is.
    scores = special.ndtri(wanted)
    normal_error = errors * sd * np.sqrt(2 * np.pi) * np.exp(np.minimum(scores**2, 400) / 2)
    unknown = calibration.TAIL_NOISE * np.minimum(errors / np.minimum(wanted, 1 - wanted), 1)
    stderr = np.hypot(quantile_errors(inverse, wanted, errors), unknown * normal_error)
    spread = sd * (1 + calibration.TAIL_BIAS * np.abs(scores))
    slopes = stderr.ravel() / np.sqrt(variance + 1e-100)
    return Reading(value.ravel(), stderr.ravel(), spread.ravel(), slopes[:, np.newaxis] * sums)


def _batches(count: int, size: int) -> list[NDArray[np.intp]]:
    """Share out the numbers of `count` rows, each of this `size`."""
    return np.array_split(np.arange(count), min(1 + count * size // BATCH, count))


def evaluate_near(
    h: PointFunction | None, points: Array, draws: Sequence[Array]
) -> NDArray[np.generic]:
    """Return h at consensus `points`. Where one has left h's domain, the nearest draw stands in.

    That changes nothing at D = 0. If h fails at the nearest draw of every factor, it is an error.
    """
    y = evaluate_h(h, points, finite=False)
    if np.isfinite(y).all():
        return y
    y, scale = y.copy(), draws[0].std(axis=0)
    for k, x in enumerate(draws):
        if (outside := ~np.isfinite(y).reshape(len(y), -1).all(axis=1)).any():
            x = x[:: 1 + len(x) // 2000]
            nearest = spatial.KDTree(x / scale).query(points[outside] / scale, eps=1)[1]
            y[outside] = evaluate_h(h, x[nearest], finite=k == len(draws) - 1)
    return y
