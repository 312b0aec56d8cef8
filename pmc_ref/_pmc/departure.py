"""How far the factors depart from each fit's assumptions, as the bias to expect along each axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import pseudo_inverse
from pmc_ref._pmc import calibration
from pmc_ref._pmc.axes import ExaminedAxis
from pmc_ref._pmc.factors import Factors


@dataclass(frozen=True, eq=False)
class Departure:
    """Three sources of bias, each ``(p,)``, in standard deviations of the product."""

    shape: Array  # the factors are not Gaussian along the axis
    dependence: Array  # the axes depend on each other, in ways that no correlation describes
    correlation: Array  # the axis is correlated with others, or misaligned


def departure(
    factors: Factors, axes: Sequence[ExaminedAxis], turn: float, *, extrapolate: bool
) -> Departure:
    """Measure each factor's departures, less what chance gives, and average them over the factors.

    An error in a log density grows like a power of the distance from the factor's mean, so each
    counts for more the further out the product lies, unless the user vouches for the tails.
    `turn` is the standard error of the angle between two axes.
    """
    p, geometry = factors.dim, factors.geometry
    shape, unseen, dependence, correlation, offsets = np.zeros((5, p))
    for k, effective in enumerate(factors.effective):
        weights = np.array([axis.line.weights[k] for axis in axes])
        u = np.array([axis.line.draws[k] for axis in axes])
        mean, sd = u.mean(axis=1), u.std(axis=1)
        offset = geometry.offsets[k] @ geometry.precisions[k] @ geometry.offsets[k] / p
        reach, reach_along = (1, 1) if extrapolate else (1 + offset, 1 + (mean / sd) ** 2)

        distance = _distance_from_gaussian((u - mean[:, np.newaxis]) / sd[:, np.newaxis])
        shape += weights * reach_along**2 * (distance - 2 / effective)
        offsets += weights * offset
        unseen += weights * reach**3 / effective
        if p > 1:
            pairs, skewness, kurtosis = _dependence(
                [axis.line.orders[k] for axis in axes], effective
            )
            nonlinear = calibration.SKEWNESS**2 * skewness + calibration.KURTOSIS**2 * kurtosis
            dependence += weights * reach**2 * nonlinear
            correlation += weights * reach * pairs
    shape = calibration.SHAPE**2 * shape.clip(0) + calibration.UNSEEN_SHAPE**2 * unseen
    # The smooth measure of shape misses a spike, which can hold any share of the product.
    shape = np.maximum(shape, [axis.spike < np.inf for axis in axes])
    # A turned axis takes in some of the others: their spread and offsets. Its shape is blurred.
    misaligned = turn**2 * (2 + (p - 1) * (offsets + len(factors) * shape))
    correlation = (
        calibration.CORRELATION**2 * correlation.clip(0) + calibration.MISALIGNMENT**2 * misaligned
    )
    return Departure(np.sqrt(shape), np.sqrt(dependence.clip(0)), np.sqrt(correlation))


def _distance_from_gaussian(z: Array) -> Array:
    """Return the chi-squared distance of each standardised row of `z`, along two functions.

    They stand for skewness and kurtosis, but are bounded, so that long tails do not swamp them
    (Hyvärinen, 1998, "New approximations of differential entropy for independent component analysis
    and projection pursuit"). Each is scaled to have variance 1 for a Gaussian.
    """
    bump = np.exp(-np.minimum(z**2, 100) / 2)
    odd, even = (z * bump).mean(axis=1), bump.mean(axis=1) - np.sqrt(0.5)
    return np.asarray(72 / (8 * 3**0.5 - 9) * odd**2 + 48 / (16 * 3**0.5 - 27) * even**2)


def _dependence(orders: Sequence[Array], effective: float) -> tuple[Array, float, float]:
    """Return the squared correlations, skewness and kurtosis of normal scores, less chance's share.

    Replacing each coordinate by the normal score of its rank removes its own shape, so whatever is
    then not standard normal is dependence. The last two are Mardia's kind, averaged over the axes.
    """
    p, n = len(orders), len(orders[0])
    scores = special.ndtri((np.arange(n) + 0.5) / n)
    scores /= scores.std()
    y = np.empty((p, n))
    for row, order in zip(y, orders, strict=True):
        row[order] = scores
    correlations = y @ y.T / n
    solved = pseudo_inverse(correlations) @ y
    squares = np.einsum("pn,pn->n", y, solved)  # each draw's squared Mahalanobis distance
    skewness = (y @ squares) @ (solved @ squares) / n**2 / p
    gaussian = (p - 1 + np.mean(scores**4)) - 2 * (p + 2) / effective
    kurtosis = np.mean(((y * solved) @ squares / n - gaussian) ** 2)
    chance = (p - 1) / effective
    return (correlations**2).sum(axis=1) - 1 - chance, skewness - 2 * chance, kurtosis - 4 * chance
