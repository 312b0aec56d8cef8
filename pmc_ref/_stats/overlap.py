"""Where a factor's draws lie, and the rule that the product must lie among those of every one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array, brief
from pmc_ref._core.linalg import mahalanobis
from pmc_ref._draws import Draws
from pmc_ref.errors import OverlapError, PMCError, Remedy

#: A cloud keeps the distances from its mean that these shares of its draws exceed.
TAIL_SHARES = np.array([1, 0.99, 0.9, 0.75, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0002, 0])

#: A column is suspect if the columns before it explain all but this share of its variance ...
SUSPECT_SHARE = 1e-3
#: ... and beyond doubt derived from them at this share, or if the rest is only rounding.
SINGULAR_SHARE = 1e-10

#: This works whatever the factors' shapes, and however far apart they are.
REFINE = Remedy("use the factors' log densities", "fusion.refine")
#: What to do when the draws say too little about the product.
OVERLAP_REMEDIES = (REFINE, Remedy("split the data at random into fewer shards"))


@dataclass(frozen=True, eq=False)
class Cloud:
    """Where a factor's draws lie: their moments, Mahalanobis radii at `TAIL_SHARES`, and range."""

    mean: Array
    cov: Array
    radii: Array
    low: Array
    high: Array


def describe(draws: Draws, name: str) -> Cloud:
    """Return the cloud of a factor's draws, or refuse a singular one."""
    mean, cov = moments(draws, name)
    x = draws.points
    radii = np.quantile(mahalanobis(x, mean, cov), 1 - TAIL_SHARES)
    return Cloud(mean, cov, radii, x.min(axis=0), x.max(axis=0))


def moments(draws: Draws, name: str) -> tuple[Array, Array]:
    """Return a factor's mean and covariance, or say which column makes the latter singular."""
    x = draws.points
    n, p = x.shape
    if n <= p + 1:
        raise PMCError(
            f"{name} has too few draws: {n}, for {p} columns; it needs many more draws than "
            "dimensions"
        )
    leave_out = [Remedy("leave that column out", "columns=")]
    if (constant := np.flatnonzero((x == x[0]).all(axis=0))).size:
        raise PMCError(
            f"{name} is constant in {draws.column(int(constant[0]))}, so it has no density there",
            remedies=leave_out,
        )
    mean = x.mean(axis=0)
    centred = x - mean
    covariance = centred.T @ centred / (n - 1)
    if (j := _derived_column(x, covariance)) is not None:
        raise PMCError(
            f"in {name}, {draws.column(j)} is a linear combination of the columns before it, to "
            "within rounding, so the factor has no density",
            remedies=leave_out,
        )
    return mean, covariance


def _derived_column(x: Array, covariance: Array) -> int | None:
    """Find the first column that a regression on the earlier ones fits, apart from rounding."""
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(scale, scale)
    # A squared Cholesky pivot is the share of a column's variance that earlier ones do not explain.
    root, failed = linalg.lapack.dpotrf(correlation, lower=True)
    shares = np.diag(root) ** 2
    if failed:
        shares[failed - 1] = 0
    for j in np.flatnonzero(shares < SUSPECT_SHARE):
        if shares[j] < SINGULAR_SHARE:
            return int(j)
        slopes = np.append(linalg.cho_solve((root[:j, :j], True), correlation[:j, j]), 1)
        rounding = slopes * _last_place(x[:100, : j + 1]) / scale[: j + 1]
        if shares[j] < rounding @ rounding / 4:  # a rounding error is at most half a step
            return int(j)
    return None


def _last_place(x: Array) -> Array:
    """Return the step to which each column's largest values were rounded, as text or as float32."""
    with np.errstate(over="ignore"):
        is_single = (x == x.astype(np.float32)).all(axis=0)
    steps = is_single * np.abs(x).max(axis=0) * np.finfo(np.float32).eps
    leading = 10 ** np.floor(np.log10(np.where(x == 0, np.abs(x).max(axis=0), np.abs(x)) + 1e-300))
    for digits in range(10, 0, -1):
        step = leading / 10 ** (digits - 1)
        is_whole = (np.abs(x / step - np.round(x / step)) < 1e-4).all(axis=0)
        steps = np.where(is_whole, np.maximum(steps, step.max(axis=0)), steps)
    return np.asarray(steps)


def overlap(clouds: Sequence[Cloud], centre: Array) -> Array:
    """Return the share of each factor's draws that lie further from its mean than `centre`."""
    return np.array([np.interp(_distance(c, centre), c.radii, TAIL_SHARES) for c in clouds])


def require_common_range(clouds: Sequence[Cloud], names: Sequence[str] | None) -> None:
    """Raise `OverlapError` if two factors' draws share no interval in some column."""
    low, high = np.array([c.low for c in clouds]), np.array([c.high for c in clouds])
    for j in np.flatnonzero(low.max(axis=0) > high.min(axis=0)):
        below, above = int(high[:, j].argmin()), int(low[:, j].argmax())
        gap = clouds[above].mean[j] - clouds[below].mean[j]
        spread = np.sqrt(clouds[above].cov[j, j] + clouds[below].cov[j, j])
        column = repr(names[int(j)]) if names else j
        raise OverlapError(
            f"factor {below} and factor {above} do not overlap in column {column}: one's draws end "
            f"at {high[below, j]:.4g} and the other's begin at {low[above, j]:.4g}; their means "
            f"are {gap / spread:.1f} standard deviations apart",
            sorted((below, above)),
            remedies=OVERLAP_REMEDIES,
        )


def require_overlap(clouds: Sequence[Cloud], centre: Array) -> Array:
    """Return `overlap`, or raise `OverlapError` if `centre` is outside any factor's cloud."""
    distances = [_distance(cloud, centre) for cloud in clouds]
    reaches = [cloud.radii[-2] for cloud in clouds]  # not the last: one outlier must not set it
    outside = [k for k in range(len(clouds)) if not distances[k] <= reaches[k]]
    if outside:
        details = [
            f"{distances[k]:.1f} standard deviations from the mean of factor {k}, whose draws "
            f"reach {reaches[k]:.1f}"
            for k in outside
        ]
        raise OverlapError(
            f"the factors do not overlap: the product's centre is {brief(details, 3)}",
            outside,
            remedies=OVERLAP_REMEDIES,
        )
    return overlap(clouds, centre)


def _distance(cloud: Cloud, point: Array) -> float:
    return float(mahalanobis(point[np.newaxis], cloud.mean, cloud.cov)[0])
