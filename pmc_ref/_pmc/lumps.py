"""Holes and peaks in the factors, which no moment shows and no axis passes through.

Both are looked for in coordinates that are Gaussian whenever the global fits or the windows are
exact, such as the normal scores of the draws' ranks along the axes.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.peak_search import find_peak
from pmc_ref._stats.peaks import Peak, log_gaussian

#: What a peak does to the product is found from this many points, to a few percent.
PEAK_POINTS = 2000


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


def shared_peak(whitened: Sequence[tuple[Array, Array]]) -> tuple[float, float]:
    """Return the χ² divergence that any peak adds to the product, up to 1, and its width there.

    `whitened` holds each factor's independent draws ``(p, n)``, and the product's centre among
    them. They are pooled, as a peak that the factors share matters most.
    """
    z, count = np.hstack([draws for draws, _ in whitened]).T, len(whitened)
    centres = np.array([centre for _, centre in whitened])
    if not (peak := find_peak(z, log_gaussian(z), 1)):
        return 0.0, 1.0
    # Wherever it is, it stands for a shape that no fit follows, such as the rim of a ring. One
    # within the product is raised to the power K in full, and a wider one only tilts it.
    width = peak.sd * np.sqrt(count)
    power = count**2 / (1 + (count - 1) * min(width, 1) ** 2)
    as_shape = power * peak.divergence(z, log_gaussian(z))
    return min(max(as_shape, peak.certainty * _moved_by(peak, centres)), 1), width


def _moved_by(peak: Peak, centres: Array) -> float:
    """Return the χ² divergence by which the peak itself moves a product of Gaussians, up to 1."""
    # Sample that product about its centre, and the places where the factors' peaks fall in it.
    count, p = centres.shape
    plain, along = np.eye(p) / count, peak.axes.T @ peak.axes
    means = np.vstack([np.zeros(p), peak.centre @ peak.axes - centres @ along])
    covs = np.array([plain, *[plain + (peak.sd**2 - 1 / count) * along] * count])
    both = Mixture(np.r_[0.5, np.full(count, 0.5 / count)], means, covs)
    y = both.sample(PEAK_POINTS, rng=np.random.default_rng(0))  # any points will do
    without = special.log_softmax(log_gaussian(y * np.sqrt(count)) - both.log_density(y))
    rises = (peak.log_ratio(centre + y, log_gaussian(centre + y)) for centre in centres)
    with_peak = special.log_softmax(without + sum(rises))
    return float(np.expm1(min(special.logsumexp(2 * with_peak - without), np.log(2))))
