"""Finding a hole in a cloud. A centre can lie between a factor's draws with none near it."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from pmc_ref._core.checks import Array
from pmc_ref._pmc.geometry import Geometry
from pmc_ref._stats.overlap import OVERLAP_REMEDIES, Cloud, mahalanobis
from pmc_ref.errors import OverlapError


def require_no_hole(points: Sequence[Array], clouds: Sequence[Cloud], shape: Geometry) -> None:
    """Raise `OverlapError` if a factor has far fewer draws near the centre than a Gaussian."""
    cov = shape.root @ shape.root.T
    p = len(cov)
    for k, (x, cloud) in enumerate(zip(points, clouds, strict=True)):
        x = x[:: 1 + len(x) // 50_000]
        # Look in slabs, across each column and across where this factor is widest ...
        axes = np.hstack([np.eye(p), linalg.eigh(cloud.cov, cov)[1][:, -3:]])
        reach, sd = (np.sqrt((axes * (c @ axes)).sum(axis=0)) for c in (cov, cloud.cov))
        offset = shape.offsets[k] @ axes
        seen = (np.abs((x - shape.centre) @ axes) < reach).sum(axis=0)
        share = special.ndtr((offset + reach) / sd) - special.ndtr((offset - reach) / sd)
        # ... and in the ball that would hold 3% of its draws.
        distance = mahalanobis(shape.centre[np.newaxis], cloud.mean, cloud.cov)[0]
        radius = np.sqrt(special.chndtrix(0.03, p, distance**2))
        seen = np.append(seen, (mahalanobis(x, shape.centre, cloud.cov) < radius).sum())
        expected = len(x) * np.append(share, 0.03)
        for j in np.flatnonzero((expected > 30) & (seen < expected / 20)):
            raise OverlapError(
                f"the factors do not overlap: factor {k} has {seen[j]} draws near the product's "
                f"centre, where its mean and covariance would put {expected[j]:.0f}, so a fit "
                f"would have to guess its shape there",
                [k],
                remedies=OVERLAP_REMEDIES,
            )
