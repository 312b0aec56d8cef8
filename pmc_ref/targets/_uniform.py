"""The uniform distribution on a box."""

from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target, in_box, parameter


class Uniform(Target):
    def __init__(self, low: Array, high: Array) -> None:
        super().__init__(f"uniform({show(low)}, {show(high)})", len(low), low, high)
        self._width = high - low
        self._level = -float(np.log(self._width).sum())
        # Arithmetic with a scalar is several times faster than with a short row.
        cube = np.ptp(low) == np.ptp(high) == 0
        self._shift: Any = low[0] if cube else low
        self._stretch: Any = self._width[0] if cube else self._width

    def _log_density(self, x: Array) -> Array:
        return np.asarray(np.where(in_box(x, *self.support), self._level, -np.inf))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = rng.random((size, self.dim))
        x *= self._stretch
        x += self._shift
        return x

    def _moments(self) -> tuple[Array, Array]:
        return self.support[0] + self._width / 2, np.diag(self._width**2 / 12)


def uniform(low: Any, high: Any) -> Target:
    r"""Return the uniform distribution on a closed box.

    Its density is :math:`1 / \prod_j (b_j - a_j)` where every :math:`a_j \le x_j \le b_j`
    (Devroye, 1986, "Non-Uniform Random Variate Generation").

    Parameters
    ----------
    low, high : float or array_like, shape (p,)
        The box's corners :math:`a` and :math:`b`. A single number serves every coordinate.

    Returns
    -------
    Target

    Examples
    --------
    >>> uniform(0, [1, 4]).mean
    array([0.5, 2. ])
    """
    a, b = parameter(low, "low", max_ndim=1), parameter(high, "high", max_ndim=1)
    if a.size != b.size and min(a.size, b.size) > 1:
        raise PMCError(f"low has {a.size} coordinates and high has {b.size}; they must match")
    a, b = np.broadcast_arrays(np.atleast_1d(a), np.atleast_1d(b))
    if not (a < b).all():
        raise PMCError(f"low must be below high in every coordinate, not {show(a)} and {show(b)}")
    return Uniform(a.copy(), b.copy())
