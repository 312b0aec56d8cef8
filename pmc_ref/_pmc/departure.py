"""How far the factors depart from each fit's assumptions, as the bias to expect along each axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root
from pmc_ref._pmc import calibration
from pmc_ref._pmc.axes import MOST_COLUMNS, ExaminedAxis
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.lumps import hole_depth, shared_peak
from pmc_ref._pmc.windows import Line
from pmc_ref._stats.echoes import are_echoes
from pmc_ref._stats.peak_search import distinct_rows

#: The search for a peak pools about this many numbers.
POOLED_NUMBERS = 100_000
#: One over the variances of the two contrasts in `_shapes`, for a Gaussian.
_ODD, _EVEN = 72 / (8 * 3**0.5 - 9), 48 / (16 * 3**0.5 - 27)


@dataclass(frozen=True, eq=False)
class Departure:
    """The sources of bias along each axis, ``(p,)``, as squared distances."""

    shape: Array  # the factors are not Gaussian along the axis
    chance: Array  # the noise in that measure, within which a shape can hide
    has_spike: NDArray[np.bool_]
    # The axes depend on each other in ways that no correlation describes:
    skewness: Array
    kurtosis: Array
    hole: float  # some factors have too few draws where the product should be
    peak: float  # they crowd in some spot ...
    peak_width: float  # ... which is this wide
    # These matter only to a fit that takes the axes for independent:
    correlation: Array
    misalignment: Array
    misfit: float = 0.0  # a bias that even Gaussian factors would have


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
    directions = np.array([axis.direction for axis in axes])
    distance, offset_along = np.stack(list(map(_shapes, factors.along(directions))), axis=1)
    reach, reach_along = (1, 1) if extrapolate else (1 + offset / p, 1 + offset_along)

    def average(terms: Array) -> Array:
        return np.asarray((weights * terms).sum(axis=0).clip(0))

    # Among very many columns, chance alone would make some look shaped or dependent.
    multiplicity = max(np.log(p) / np.log(MOST_COLUMNS), 1) ** 2
    shape = average(reach_along**2 * (distance - 2 * multiplicity * chance))
    unseen = average(reach**3 * chance)
    has_spike = np.array([axis.spike < np.inf for axis in axes])
    if p == 1:
        none = np.zeros(1)
        return Departure(shape, unseen, has_spike, none, none, 0.0, 0.0, 1.0, none, none)

    threshold = calibration.CLEAR * multiplicity

    def clear(squares: Array, noise: Array, freedom: int) -> Array:
        """Average chi-squared terms of mean `noise`, and keep what is clearly more than that."""
        scatter = np.sqrt(2 / freedom * ((weights * reach**2 * noise) ** 2).sum(axis=0))
        excess = average(reach**2 * (squares - noise)) - threshold * scatter
        return np.asarray(excess.clip(0))

    # Ranks flatten a peak's shadow on each axis, so its search does without them if it can.
    needs_ranks = (distance - 2 * chance).mean(axis=0).sum() >= calibration.GAUSSIAN_AXES
    cumulants, hole, for_peak, echoes = [], 0.0, [], are_echoes(factors.points)
    for k, u in enumerate(factors.along(directions)):
        effective, (scores, centre) = factors.effective[k], _normal_scores(lines, k)
        correlations = scores @ scores.T / scores.shape[1]
        whitener = inverse_root(correlations)
        whitened, centre = whitener @ scores, whitener @ centre
        third, fourth = _radial_moments(whitened)
        cumulants.append(
            _cumulants(correlations, third, fourth, np.mean(scores[0] ** 4), effective)
        )
        hole += hole_depth(whitened, fourth, centre, effective, len(factors))
        # Copies of a draw differ in rank, so the draws themselves tell them. An echo adds no draws.
        size = min(effective, POOLED_NUMBERS / (p * len(factors)) + 2)
        rows = distinct_rows(factors.points[k], 0 if echoes[k] else size)
        z, middle = (whitened, centre) if needs_ranks else _whitened(u)
        for_peak.append((z[:, rows], middle))
    pairs, skew, kurtosis, radial = np.stack(cumulants, axis=1)
    peak, peak_width = shared_peak(for_peak)
    noise = (p - 1) * chance
    # Skews of one sign add up over the factors. Others count only where the product is off centre.
    shared = (np.sqrt(weights) * skew).sum(axis=0) ** 2 - threshold**2 * average(2 * noise)
    skewness = np.maximum(shared, clear(skew**2, 2 * noise, 1))
    # So does a kurtosis that all axes share, as those of a multivariate t do.
    shared = (weights * radial).sum(axis=0) ** 2 - threshold**2 * average(weights * 8 * noise / p)
    tails = np.maximum(shared, clear(kurtosis, (2 * p + 12) * noise, p))
    # A turned axis takes in some of the others' spread and offsets, and its own shape is blurred.
    leaks = average(offset / p) + len(factors) * np.maximum(shape / 2, has_spike)
    return Departure(
        shape,
        unseen,
        has_spike,
        skewness,
        kurtosis=tails / (1 + tails),
        hole=0.0 if extrapolate else hole,
        peak=peak,
        peak_width=peak_width,
        correlation=average(reach * (pairs - noise)),
        misalignment=turn**2 * (2 + (p - 1) * leaks),
    )


def _shapes(u: Array) -> Array:
    """Return each row's chi-squared distance from a Gaussian, and the squared z-score of zero.

    The means of z b(z) and of the bump b(z) = exp(-z² / 2) stand for skewness and kurtosis, but
    long tails do not swamp them (Hyvärinen, 1998, "New approximations of differential entropy for
    independent component analysis and projection pursuit").
    """
    shapes = []
    for row in u:
        mean, sd = row.mean(), row.std()
        z = (row - mean) / sd
        bump = np.exp(-np.minimum(z**2, 100) / 2)
        odd, even = (z * bump).mean(), bump.mean() - np.sqrt(0.5)
        shapes.append([_ODD * odd**2 + _EVEN * even**2, (mean / sd) ** 2])
    return np.transpose(shapes)


def _normal_scores(lines: Sequence[Line], k: int) -> tuple[Array, Array]:
    """Return the normal scores of factor k's ranks along each axis ``(p, n)``, and the centre's.

    They have no shape of their own, so whatever in them is not standard normal is dependence.
    """
    n = len(lines[0].orders[k])
    by_rank = special.ndtri((np.arange(n) + 0.5) / n)
    by_rank /= by_rank.std()
    scores = np.empty((len(lines), n))
    for row, line in zip(scores, lines, strict=True):
        row[line.orders[k]] = by_rank
    return scores, by_rank.take([line.sorted[k].searchsorted(0) for line in lines], mode="clip")


def _whitened(u: Array) -> tuple[Array, Array]:
    """Return one factor's whitened coordinates ``(p, n)``, and those of the product's centre."""
    mean, whitener = u.mean(axis=1), inverse_root(np.cov(u))
    return whitener @ (u - np.c_[mean]), -whitener @ mean


def _radial_moments(z: Array) -> tuple[Array, Array]:
    """Return E[z |z|²] and E[z z' |z|²] of whitened scores ``(p, n)``."""
    squares, n = np.einsum("pn,pn->n", z, z), z.shape[1]
    return z @ squares / n, (z * squares) @ z.T / n


def _cumulants(
    correlations: Array, third: Array, fourth: Array, own_fourth: float, effective: float
) -> Array:
    """Return each axis's squared correlations, skewness and squared kurtosis, and mean kurtosis.

    The skewness is the `third` of the `_radial_moments`, and the kurtosis is the excess in the
    `fourth`, as in Móri, Rohatgi and Székely (1994), Theory of Probability and its Applications
    38(3). `own_fourth` is the fourth moment of one axis's scores.
    """
    p = len(third)
    independent = p - 1 + own_fourth - 2 * (p + 2) / effective
    excess = fourth - independent * np.eye(p)
    pairs, radial = (correlations**2).sum(axis=1) - 1, np.full(p, np.trace(excess) / p)
    return np.array([pairs, third, (excess**2).sum(axis=1), radial])
