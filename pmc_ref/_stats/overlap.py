"""The rule on extrapolation: the product's centre must lie inside every factor's cloud."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws import Draws
from pmc_ref._draws.factors import moments
from pmc_ref.errors import OverlapError

#: A cloud keeps the distances from its mean that these shares of its draws exceed.
TAIL_SHARES = np.array([1, 0.99, 0.9, 0.75, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0002, 0])

OVERLAP_ADVICE = (
    "More draws, fewer factors, or shards that are split at random would help. If you know that "
    "the factors are Gaussian, product.estimate(..., regressor=product.ols) extrapolates"
)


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


def mahalanobis(x: Array, mean: Array, cov: Array) -> Array:
    """Return the distance of each of the points `x` from `mean`, in standard deviations."""
    root = np.linalg.cholesky(cov)
    z = linalg.solve_triangular(root, (x - mean).T, lower=True, overwrite_b=True)
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", z, z)))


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
            f"are {gap / spread:.1f} standard deviations apart. {OVERLAP_ADVICE}",
            sorted((below, above)),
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
            f"the factors do not overlap: the product's centre is {brief(details, 3)}. "
            + OVERLAP_ADVICE,
            outside,
        )
    return overlap(clouds, centre)


def _distance(cloud: Cloud, point: Array) -> float:
    return float(mahalanobis(point[np.newaxis], cloud.mean, cloud.cov)[0])
