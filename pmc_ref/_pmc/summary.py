"""Standard deviations and quantiles under the product, from estimates of means."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, as_array
from pmc_ref._pmc.estimator import Estimator
from pmc_ref._pmc.pairing import random_pairings
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate


def as_probabilities(probabilities: Any) -> Array:
    """Return probabilities as an array, all strictly between 0 and 1."""
    levels = as_array(probabilities, "probabilities")
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise PMCError(f"probabilities must lie strictly between 0 and 1, not {probabilities!r}")
    return levels


def mean_and_sd(estimator: Estimator) -> tuple[Estimate, Estimate]:
    """Estimate each coordinate's mean and standard deviation."""
    origin = _rough_draws(estimator).mean(axis=0)
    both = estimator.estimate(lambda x: np.stack([x - origin, (x - origin) ** 2], axis=1)).estimate
    (shift, square), (shift_error, square_error) = both.value, both.stderr
    variance = np.maximum(square - shift**2, 0)
    error = np.hypot(square_error, 2 * shift * shift_error)
    sd = np.sqrt(variance)
    return (
        replace(both, value=origin + shift, stderr=shift_error),
        replace(both, value=sd, stderr=np.sqrt(variance + 2 * error) / 2 - sd / 2),
    )


def quantiles(estimator: Estimator, levels: Array) -> Estimate:
    """Invert the estimated distribution function, and its error bar with it (Woodruff, 1952).

    Rough draws of the product give a first guess, and the function's shape near that guess.
    """
    rough = np.sort(_rough_draws(estimator), axis=0)
    n, columns = len(rough), np.arange(rough.shape[1])
    wanted = np.repeat(levels.reshape(-1, 1), len(columns), axis=1)

    def probit(share: Array) -> Array:
        return np.asarray(special.ndtri(np.clip(share, 0.25 / n, 1 - 0.25 / n)))

    def point(score: Array) -> Array:
        return np.asarray(rough[np.minimum(special.ndtr(score) * n, n - 1).astype(int), columns])

    score = probit(wanted)
    for _ in range(3):
        guess = point(score)
        below = estimator.estimate(lambda x, at=guess: x[:, np.newaxis] <= at).estimate  # type: ignore[misc]
        seen = np.array([np.searchsorted(rough[:, j], guess[:, j], "right") / n for j in columns]).T
        # At an atom that ends the support both are 1, and say nothing about the offset.
        offset = np.where(seen < 1, probit(seen) - probit(below.value), 0)
        score = probit(wanted) + offset
        if (np.abs(below.value - seen) < 5 * below.stderr).all():
            break
    if (lost := np.minimum(wanted, 1 - wanted) < below.stderr / 2).any():
        raise PMCError(
            f"too few draws count for the quantile at {wanted[lost][0]:g}: the distribution "
            f"function there is known only to ±{below.stderr[lost][0]:.2g}; ask for a less extreme "
            "probability, or use more draws"
        )
    value = point(score)
    low, high = (point(probit(wanted + z * below.stderr) + offset) for z in (-1.96, 1.96))
    # Beside a gap or an atom the interval is lopsided, and only its longer side is safe.
    longer = np.maximum(high - value, value - low)
    stderr = np.where(longer > 0.75 * (high - low), longer, (high - low) / 2) / 1.96
    shape = (*levels.shape, len(columns))
    return replace(below, value=value.reshape(shape), stderr=stderr.reshape(shape))


def _rough_draws(estimator: Estimator) -> Array:
    """Return consensus points that follow the product roughly: of near tuples, if there are any."""
    count = 1 + min(20_000 // max(estimator.sizes), 7)
    near = list(estimator.near_pairings(count))
    rows = np.hstack(near or list(random_pairings(estimator.sizes, count, estimator.rng)))
    rows = rows[:, :: 1 + rows.shape[1] // 200_000]
    batches = np.array_split(rows, 1 + rows.size * len(estimator.shape.centre) // 2**20, axis=1)
    draws = np.concatenate([estimator.shape.read(estimator.tuples(part))[0] for part in batches])
    return draws if near else draws - draws.mean(axis=0) + estimator.shape.centre
