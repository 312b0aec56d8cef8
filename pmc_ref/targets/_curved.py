"""Two shapes that no single covariance fits: the banana and the funnel."""

from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_count
from pmc_ref.targets._base import Formula, SmoothTarget, parameter


class Banana(Formula):
    def __init__(self, curvature: float, scale: float) -> None:
        super().__init__(f"banana(curvature={curvature:g}, scale={scale:g})", 2)
        self._curvature, self._scale = curvature, scale

    def _ridge(self, x: Array) -> Array:
        return self._curvature * (self._scale**2 - x[:, 0] ** 2)

    def _formula(self, x: Any, xp: Any) -> Any:
        squares = (x[:, 0] / self._scale) ** 2 + (x[:, 1] - self._ridge(x)) ** 2
        return -0.5 * squares - np.log(2 * np.pi * self._scale)

    def _gradient(self, x: Array) -> Array:
        gap = self._ridge(x) - x[:, 1]
        return np.column_stack([x[:, 0] * (2 * self._curvature * gap - self._scale**-2), gap])

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = rng.standard_normal((size, 2))
        x[:, 0] *= self._scale
        x[:, 1] += self._ridge(x)
        return x

    def _moments(self) -> tuple[Array, Array]:
        return np.zeros(2), np.diag([self._scale**2, 1 + 2 * self._curvature**2 * self._scale**4])


class Funnel(Formula):
    def __init__(self, dim: int, scale: float) -> None:
        super().__init__(f"funnel(scale={scale:g})", dim)
        self._scale = scale

    def _whitened(self, x: Any, xp: Any) -> Any:
        # The cap keeps 0 times an overflow at 0, deep in the neck.
        return x[:, 1:] * xp.exp(xp.minimum(-x[:, :1] / 2, 700))

    def _formula(self, x: Any, xp: Any) -> Any:
        v, z = x[:, 0], self._whitened(x, xp)
        squares = (v / self._scale) ** 2 + xp.einsum("ij,ij->i", z, z)
        level = self.dim * np.log(2 * np.pi) / 2 + np.log(self._scale)
        return -0.5 * (squares + (self.dim - 1) * v) - level

    def _gradient(self, x: Array) -> Array:
        v, z = x[:, 0], self._whitened(x, np)
        along = ((z**2).sum(axis=1) - (self.dim - 1)) / 2 - v / self._scale**2
        return np.column_stack([along, -z * np.exp(-v / 2)[:, None]])

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = rng.standard_normal((size, self.dim))
        x[:, 0] *= self._scale
        x[:, 1:] *= np.exp(x[:, :1] / 2)
        return x

    def _moments(self) -> tuple[Array, Array]:
        others = np.full(self.dim - 1, np.exp(self._scale**2 / 2))
        return np.zeros(self.dim), np.diag(np.r_[self._scale**2, others])


def banana(curvature: float = 0.03, scale: float = 10.0) -> SmoothTarget:
    r"""Return a Gaussian bent along a parabola, in two dimensions.

    .. math:: x_1 \sim N(0, s^2), \qquad x_2 \mid x_1 \sim N\left(b (s^2 - x_1^2), 1\right)

    The defaults give the moderately twisted Gaussian of Haario, Saksman and Tamminen (1999,
    "Adaptive proposal distribution for random walk Metropolis algorithm").

    Parameters
    ----------
    curvature : float
        The bend :math:`b`. At 0 the target is Gaussian.
    scale : float
        The standard deviation :math:`s` of the first coordinate.

    Returns
    -------
    SmoothTarget

    Examples
    --------
    >>> np.diag(banana().cov)
    array([100.,  19.])
    """
    return Banana(
        float(parameter(curvature, "curvature", max_ndim=0)),
        float(parameter(scale, "scale", max_ndim=0, positive=True)),
    )


def funnel(dim: int = 10, scale: float = 3.0) -> SmoothTarget:
    r"""Return a funnel, whose first coordinate is the log variance of the others.

    .. math:: x_1 \sim N(0, s^2), \qquad x_j \mid x_1 \sim N(0, e^{x_1}), \quad j = 2, \dots, p

    The defaults are those of Neal (2003, "Slice sampling", Annals of Statistics 31(3)).

    Parameters
    ----------
    dim : int
        The number of coordinates :math:`p`, at least 2.
    scale : float
        The standard deviation :math:`s` of the first coordinate.

    Returns
    -------
    SmoothTarget

    Examples
    --------
    >>> np.diag(funnel(dim=2).cov).round(1)
    array([ 9., 90.])
    """
    return Funnel(
        as_count(dim, "dim", minimum=2), float(parameter(scale, "scale", max_ndim=0, positive=True))
    )
