"""How far the factors depart from each fit's assumptions, as the bias to expect along each axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._pmc.axes import MOST_COLUMNS, ExaminedAxis
from pmc_ref._pmc.factors import Factors

#: One over the variances of the two `_contrasts` of a Gaussian.
_ODD, _EVEN = 72 / (8 * 3**0.5 - 9), 48 / (16 * 3**0.5 - 27)


@dataclass(frozen=True, eq=False)
class Departure:
    """The sources of bias, each ``(p,)``, in standard deviations of the product."""

    shape: Array  # the factors are not Gaussian along the axis
    dependence: Array  # the axes depend on each other, in ways that no correlation describes
    beyond_quadratic: Array  # the part of that which a quadratic fit leaves
    correlation: Array  # the axis is correlated with others, or misaligned


def departure(
    factors: Factors, axes: Sequence[ExaminedAxis], turn: float, *, extrapolate: bool
) -> Departure:
    """Measure each factor's departures, less what chance gives, and average them over the factors.

    An error in a log density grows like a power of the distance from the factor's mean, so each
    counts for more the further out the product lies, unless the user vouches for the tails.
    `turn` is the standard error of the angle between two axes.
    """
    p, geometry, lines = factors.dim, factors.geometry, [axis.line for axis in axes]
    # Arrays have a row for each factor, and a column for each axis.
    weights, chance = np.transpose([line.weights for line in lines]), 1 / np.c_[factors.effective]
    offset = np.c_[
        np.einsum("ki,kij,kj->k", geometry.offsets, geometry.precisions, geometry.offsets)
    ]
    along = [np.array(draws) for draws in zip(*(line.draws for line in lines), strict=True)]
    distance, offset_along = np.stack(list(map(_shapes, along)), axis=1)
    reach, reach_along = (1, 1) if extrapolate else (1 + offset / p, 1 + offset_along)

    def average(terms: Array) -> Array:
        return np.asarray((weights * terms).sum(axis=0).clip(0))

    shape = calibration.SHAPE**2 * average(reach_along**2 * (distance - 2 * chance))
    shape += calibration.UNSEEN_SHAPE**2 * average(reach**3 * chance)
    # That smooth measure misses a spike, which can hold any share of the product.
    shape = np.maximum(shape, [axis.spike < np.inf for axis in axes])
    if p == 1:
        return Departure(np.sqrt(shape), *np.zeros((3, 1)))

    # Among very many columns, chance alone would make some look dependent.
    threshold = calibration.CLEAR * max(np.log(p) / np.log(MOST_COLUMNS), 1) ** 2

    def clear(squares: Array, noise: Array, freedom: int) -> Array:
        """Average chi-squared terms of mean `noise`, and keep what is clearly more than that."""
        scatter = np.sqrt(2 / freedom * ((weights * reach**2 * noise) ** 2).sum(axis=0))
        excess = average(reach**2 * (squares - noise)) - threshold * scatter
        return np.asarray(excess.clip(0))

    orders = zip(*(line.orders for line in lines), strict=True)
    pairs, skew, kurtosis, radial = np.stack(
        list(map(_cumulants, orders, factors.effective)), axis=1
    )
    noise = (p - 1) * chance
    # Skews of one sign add up over the factors. Others count only where the product is off centre.
    shared = (np.sqrt(weights) * skew).sum(axis=0) ** 2 - threshold**2 * average(2 * noise)
    skewness = np.maximum(shared, clear(skew**2, 2 * noise, 1))
    # So does a kurtosis that all axes share, as those of a multivariate t do.
    shared = (weights * radial).sum(axis=0) ** 2 - threshold**2 * average(weights * 8 * noise / p)
    tails = np.maximum(shared, clear(kurtosis, (2 * p + 12) * noise, p))
    smooth = calibration.SKEWNESS**2 * skewness + calibration.KURTOSIS**2 * tails / (1 + tails)
    hidden = reach**2 * np.array(list(map(_shape_off_the_axes, along, factors.effective)))
    hidden = calibration.HIDDEN_SHAPE**2 * hidden.mean(axis=0)
    # A quadratic fit removes skewness and kurtosis to first order, so slight ones almost wholly.
    kept = np.clip(np.sqrt(smooth), calibration.LEAST_SHARE, calibration.QUADRATIC_SHARE)
    left = kept**2 * smooth + calibration.QUADRATIC_SHARE**2 * hidden

    # A turned axis takes in some of the others' spread and offsets, and its own shape is blurred.
    misaligned = turn**2 * (2 + (p - 1) * (average(offset / p) + len(factors) * shape))
    correlation = calibration.CORRELATION**2 * average(reach * (pairs - noise))
    correlation += calibration.MISALIGNMENT**2 * misaligned
    return Departure(*np.sqrt([shape, smooth + hidden, left, correlation]))


def _shapes(u: Array) -> Array:
    """Return each row's chi-squared distance from a Gaussian, and the squared z-score of zero."""
    mean, sd = u.mean(axis=1), u.std(axis=1)
    odd, even, _ = _contrasts((u - np.c_[mean]) / np.c_[sd])
    return np.array([_ODD * odd**2 + _EVEN * even**2, (mean / sd) ** 2])


def _contrasts(z: Array) -> tuple[Array, Array, Array]:
    """Return the means of z b(z) and of b(z), less a Gaussian's, and the bump b(z) = exp(-z² / 2).

    They stand for skewness and kurtosis, but long tails do not swamp them (Hyvärinen, 1998, "New
    approximations of differential entropy for independent component analysis and projection
    pursuit").
    """
    bump = np.exp(-np.minimum(z**2, 100) / 2)
    return (z * bump).mean(axis=1), bump.mean(axis=1) - np.sqrt(0.5), bump


def _shape_off_the_axes(u: Array, effective: float) -> Array:
    """Return how much less Gaussian one factor is in its own worst direction than along any axis.

    The excess is shared among the axes that the direction mixes. The search is FastICA's iteration,
    from the factor's widest directions.
    """
    u = u[:, :: 1 + u.shape[1] // 4000]
    variances, vectors = np.linalg.eigh(np.cov(u))
    white = vectors.T @ (u - np.c_[u.mean(axis=1)]) / np.c_[np.sqrt(variances.clip(1e-12))]
    directions = np.eye(len(u))[-3:]
    for _ in range(6):
        z = directions @ white
        odd, even, bump = _contrasts(z)
        a, b = np.c_[_ODD * odd], np.c_[_EVEN * even]
        slope, bend = (
            (a * (1 - z * z) - b * z) * bump,
            (a * z * (z * z - 3) + b * (z * z - 1)) * bump,
        )
        directions = slope @ white.T / z.shape[1] - np.c_[bend.mean(axis=1)] * directions
        directions /= np.c_[np.linalg.norm(directions, axis=1)]
    distances, along_axes = _shapes(directions @ white)[0], _shapes(u)[0].max()
    # A search over p directions finds some shape by chance.
    chance = calibration.SEARCH_CHANCE * (len(u) + 2) / min(effective, u.shape[1])
    mixed = (vectors @ directions[distances.argmax()]) ** 2
    return np.asarray(max(distances.max() - along_axes - chance, 0) * mixed)


def _cumulants(orders: Sequence[NDArray[np.intp]], effective: float) -> Array:
    """Return each axis's squared correlations, skewness and squared kurtosis, and mean kurtosis.

    Replacing each coordinate by the normal score of its rank removes its own shape, so whatever is
    then not standard normal is dependence. The skewness is E[z |z|²], and the kurtosis is the
    excess in E[z z' |z|²], as in Móri, Rohatgi and Székely (1994), Theory of Probability and
    its Applications 38(3).
    """
    p, n = len(orders), len(orders[0])
    scores = special.ndtri((np.arange(n) + 0.5) / n)
    scores /= scores.std()
    y = np.empty((p, n))
    for row, order in zip(y, orders, strict=True):
        row[order] = scores
    correlations = y @ y.T / n
    values, vectors = np.linalg.eigh(correlations)
    z = vectors / np.sqrt(values.clip(1e-12)) @ vectors.T @ y
    squares = np.einsum("pn,pn->n", z, z)
    independent = p - 1 + np.mean(scores**4) - 2 * (p + 2) / effective
    excess = (z * squares) @ z.T / n - independent * np.eye(p)
    pairs, radial = (correlations**2).sum(axis=1) - 1, np.full(p, np.trace(excess) / p)
    return np.array([pairs, z @ squares / n, (excess**2).sum(axis=1), radial])
