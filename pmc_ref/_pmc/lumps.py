"""Holes and peaks in the factors, which no moment shows and no axis passes through.

Both are looked for in the normal scores of the draws' ranks along the axes. Those are Gaussian
whenever the global fits or the windows are exact.
"""

from collections.abc import Sequence

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._stats.peaks import find_peak, log_gaussian


def hole_depth(z: Array, fourth: Array, centre: Array, effective: float, count: int) -> float:
    """Return the squared log of how far one of `count` factors clearly lacks draws at `centre`.

    `z` ``(p, n)`` holds its uncorrelated scores, and `fourth` is E[z z' |z|²]. A ring has such a
    hole at its mean. The fits put the product there, and agree in doing so.
    """
    # Other columns would dilute the hole of a ring, so the flattest plane is also tried alone.
    flattest_first = np.linalg.eigh(fourth)[1].T
    centre = flattest_first @ centre
    squares = (flattest_first @ z - np.c_[centre]) ** 2
    return max(
        _shortfall(squares[:dim].sum(axis=0), centre[:dim], effective, count) for dim in {2, len(z)}
    )


def _shortfall(squares: Array, centre: Array, effective: float, count: int) -> float:
    """Do as `hole_depth`, given the draws' squared distances from `centre` in some of the axes."""

    def expected(precisions: Array) -> Array:
        """Return the log of each Gaussian kernel's mean, were the scores Gaussian."""
        offset = centre @ centre * precisions / (1 + precisions)
        return np.asarray(-(len(centre) * np.log1p(precisions) + offset) / 2)

    # Start from the kernel that the other factors make, and widen it until it holds enough draws.
    precisions = (count - 1) * 0.7 ** np.arange(25)
    noise = np.expm1((expected(2 * precisions) - 2 * expected(precisions)).clip(max=50)) / effective
    i = np.argmax(noise < 1 / calibration.FEWEST_DRAWS)
    observed = np.log(np.exp(-precisions[i] * squares / 2).mean() + 1e-100)
    shortfall = max(expected(precisions)[i] - observed, 0)
    return float(max(shortfall**2 - calibration.CLEAR_HOLE**2 * noise[i], 0))


def shared_peak(whitened: Sequence[Array]) -> tuple[float, float]:
    """Return the χ² divergence of any peak, and its width in the product's standard deviations.

    `whitened` holds each factor's uncorrelated scores ``(p, n)``.
    They are independent draws, and are pooled, as a peak that they share matters most.
    """
    z = np.hstack(whitened).T
    log_density = log_gaussian(z)
    if not (peak := find_peak(z, log_density, 1)):
        return 0.0, 1.0
    # A peak within the product is raised to the power K in full. A wider one only tilts it.
    count, width = len(whitened), peak.sd * np.sqrt(len(whitened))
    power = count**2 / (1 + (count - 1) * min(width, 1) ** 2)
    return min(power * peak.divergence(z, log_density), 1), width
