"""A density that is a product of histograms, along the axes that are most nearly independent.

Edges, skew, long tails and humps each cost a mixture of Gaussians a constant factor of its
efficiency, and in many dimensions those factors multiply. Histograms pay almost nothing for them.
They are the grids of VEGAS (Lepage, 1978, "A new algorithm for adaptive multidimensional
integration", Journal of Computational Physics 27), on axes found by independent component analysis.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmc_ref._core.checks import Array
from pmc_ref._stats.weights import kish_size
from pmc_ref.fusion._directions import find_directions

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

    def blurred(self) -> Separable:
        """Return a copy that still covers a long tail if the axes are a little off."""
        p, count = self.masses.shape
        even = min(0.5, 3 / p)  # about three coordinates of a point ignore their histograms
        return replace(self, masses=(1 - even) * self.masses + even / count)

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


def fit_separable(y: Array, weights: Array, typical: Array) -> Separable:
    """Fit histograms to points whose `weights` add up to one, on axes found from `typical` ones."""
    centre, columns = typical.mean(axis=0), np.diag(1 / typical.std(axis=0))
    turned = find_directions(typical).T if len(centre) > 1 else columns
    plain, other = (_histograms(y, weights, centre, axes) for axes in (columns, turned))
    # Axes that are slightly off miss a long tail, so turned ones must pay for their parameters.
    gain = weights @ (other.log_density(y) - plain.log_density(y))
    return other if gain * kish_size(weights) > 2 * turned.size else plain


def _histograms(y: Array, weights: Array, centre: Array, axes: Array) -> Separable:
    count = int(np.clip(2 * np.sqrt(kish_size(weights)), 16, 128))
    cells = _cell((y - centre) @ axes, count)
    masses = np.array([np.bincount(column, weights, count) for column in cells.T])
    masses = ndimage.convolve1d(masses, [0.25, 0.5, 0.25], mode="reflect")
    return Separable(centre, axes, (1 - EVEN_SHARE) * masses + EVEN_SHARE / count)


def _cell(t: Array, count: int) -> NDArray[np.intp]:
    return np.asarray(np.minimum((1 + t / np.sqrt(2 + t**2)) * count / 2, count - 1).astype(int))
