"""A density that is a product of histograms, along the axes that are most nearly independent.

Edges, skew, long tails and humps each cost a mixture of Gaussians a constant factor of its
efficiency, and in many dimensions those factors multiply. Histograms pay almost nothing for them.
They are the grids of VEGAS (Lepage, 1978, "A new algorithm for adaptive multidimensional
integration", Journal of Computational Physics 27), on axes found by independent component analysis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import from_shares
from pmc_ref._stats.weights import kish_size

#: Each axis spreads this share evenly over its cells, so that none is ever left unvisited.
EVEN_SHARE = 0.04


@dataclass(frozen=True, eq=False)
class Separable:
    """The coordinates ``(y - centre) @ axes`` are independent.

    Each is cut into cells that are equally likely under a Student t with two degrees of freedom,
    and has that t's shape within a cell. `masses` ``(p, cells)`` holds the cells' probabilities.
    """

    centre: Array
    axes: Array
    masses: Array

    def from_uniform(self, uniform: Array) -> Array:
        """Map uniform points ``(n, p)`` to points of this density."""
        edges = np.linspace(0, 1, self.masses.shape[1] + 1)
        columns = zip(uniform.T, self.masses, strict=True)
        v = np.column_stack([np.interp(u, np.append(0, m.cumsum()), edges) for u, m in columns])
        v = v.clip(2.0**-40, 1 - 2.0**-40)
        t = (2 * v - 1) / np.sqrt(2 * v * (1 - v))
        return np.asarray(self.centre + t @ np.linalg.inv(self.axes))

    def log_density(self, y: Array) -> Array:
        """Return the log density at points ``(n, p)``."""
        t, (p, count) = (y - self.centre) @ self.axes, self.masses.shape
        heights = count * self.masses[np.arange(p), _cell(t, count)]
        log_t = -1.5 * np.log(2 + t**2)
        return np.asarray((np.log(heights) + log_t).sum(axis=1) + np.linalg.slogdet(self.axes)[1])


def fit_separable(y: Array, weights: Array, previous: Separable | None) -> Separable:
    """Fit the axes and the histograms to points whose `weights` add up to one."""
    frame = from_shares(y, weights[None])
    centre, root, whitener = frame.means[0], frame.roots[0], frame.whiteners[0]
    start = np.diag(np.diag(frame.covs[0]) ** -0.5) if previous is None else previous.axes
    axes = whitener.T @ _independent_axes((y - centre) @ whitener.T, weights, root.T @ start)
    count = int(np.clip(2 * np.sqrt(kish_size(weights)), 16, 128))
    cells = _cell((y - centre) @ axes, count)
    masses = np.array([np.bincount(column, weights, count) for column in cells.T])
    masses = ndimage.convolve1d(masses, [0.25, 0.5, 0.25], mode="reflect")
    return Separable(centre, axes, (1 - EVEN_SHARE) * masses + EVEN_SHARE / count)


def _independent_axes(z: Array, weights: Array, axes: Array, steps: int = 20) -> Array:
    """Turn `axes` until whitened points look as little Gaussian along each as they can.

    This is FastICA (Hyvärinen, 1999, IEEE Transactions on Neural Networks 10), maximising the
    squared means of an odd and an even function, which respond to skew and to tail weight.
    """
    axes = _nearest_rotation(axes)
    for _ in range(steps):
        u = z @ axes
        bell = np.exp(-(u**2) / 2)
        odd, even = u * bell, (1 - u**2) * bell  # the latter is the former's slope
        skew, tails = 7.4 * (weights @ odd), 33.7 * (weights @ bell - np.sqrt(0.5))
        slopes = skew * even - tails * odd
        curvatures = skew * (weights @ (odd * (u**2 - 3))) - tails * (weights @ even)
        axes = _nearest_rotation((z.T * weights) @ slopes - curvatures * axes)
    return axes


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def _cell(t: Array, count: int) -> Array:
    return np.asarray(np.minimum((1 + t / np.sqrt(2 + t**2)) * count / 2, count - 1).astype(int))
