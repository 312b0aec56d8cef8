"""The directions in which a factor is skewed."""

from math import comb

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture


def skew_axes(base: Mixture, z: Array, effective: float) -> Array:
    """Return the rotation that puts the skew of the whitened draws along its rows.

    With many columns, high powers are affordable only along p axes, and these are the ones that
    need them. It is the FastICA iteration (Hyvärinen, 1999) on third moments. Without clear skew,
    the axes stay as they are.
    """
    n, p = z.shape
    axes = np.eye(p)
    if not 2 < p <= 40:
        return axes
    u = base.evaluate(z[:: -(-n // 20_000)])[2][:, 0]
    moments = np.array([(u * row) @ u.T for row in u]) / u.shape[1]
    noise = 6 * comb(p + 2, 3) / min(effective, u.shape[1])
    if (moments**2).sum() > noise * (1 + 12 / p):
        for _ in range(30):
            left, _, right = np.linalg.svd(np.einsum("ijk,kj->ki", moments @ axes.T, axes))
            axes = left @ right
    return axes
