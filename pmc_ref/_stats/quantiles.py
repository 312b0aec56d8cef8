"""Quantiles and standard deviations, with their errors, from whatever can estimate a mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, PointFunction, as_array
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate

_Z = 1.96
#: A probability that is out by one of these `STEPS`, in standard errors, puts its quantile out by
#: no more than `LOPSIDED` times as many.
STEPS, LOPSIDED = (-4, -2, 2, 4), 1.25


def as_probabilities(probabilities: Any) -> Array:
    """Return one probability, or a list of them, as an array strictly between 0 and 1."""
    levels = as_array(probabilities, "probabilities")
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise PMCError(f"probabilities must lie strictly between 0 and 1, not {probabilities!r}")
    return levels


def weighted_quantiles(x: Array, weights: Array, levels: Array) -> Array:
    """Return the quantiles of the values `x`, ``(n,)``, in the shape of `levels`.

    Weights may be negative, as a regression's are. The distribution function is then sorted, so
    quantiles never cross (Chernozhukov, Fernández-Val and Galichon, 2010, Econometrica 78(3)).
    """
    order = np.argsort(x)
    shares = weights[order] / weights.sum()
    below = np.sort(np.cumsum(shares) - shares / 2, stable=True)
    return np.asarray(np.interp(levels, below, x[order]))


def quantile_errors(inverse: Callable[[Array], Array], levels: Array, errors: Array) -> Array:
    """Carry the `errors` of the probabilities `levels` through the quantile function `inverse`.

    This is the method of Woodruff (1952), "Confidence intervals for medians and other position
    measures", JASA 47. Beside a gap or an atom a quantile jumps, and one interval does not show it.
    So the error bar must also hold the jumps that larger errors would bring.
    """
    low, value, high = (inverse(levels + z * errors) for z in (-_Z, 0, _Z))
    # Long steps are taken in normal scores, so that they do not run off the end of a tail.
    scores = special.ndtri(levels)
    steps = errors * np.sqrt(2 * np.pi) * np.exp(np.minimum(scores**2, 400) / 2)
    jumps = [np.abs(inverse(special.ndtr(scores + z * steps)) - value) / abs(z) for z in STEPS]
    return np.asarray(np.max([(high - low) / (2 * _Z), np.max(jumps, axis=0) / LOPSIDED], axis=0))


def mean_and_sd(
    estimate: Callable[[PointFunction], Estimate], origin: Array
) -> tuple[Estimate, Estimate]:
    """Estimate each coordinate's mean and standard deviation. `origin` is a point near the mean."""
    both = estimate(lambda x: np.stack([x - origin, (x - origin) ** 2], axis=1))
    (shift, square), (shift_error, square_error) = both.value, both.stderr
    variance = np.maximum(square - shift**2, 0)
    variance_error = np.hypot(square_error, 2 * shift * shift_error)
    sd = np.sqrt(variance)
    # The delta method, in a form that stays finite as the variance nears zero.
    sd_error = (np.sqrt(variance + 2 * variance_error) - sd) / 2
    return (
        replace(both, value=origin + shift, stderr=shift_error),
        replace(both, value=sd, stderr=sd_error),
    )
