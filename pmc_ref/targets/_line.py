"""Targets on the line whose truth comes from a density alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, as_array
from pmc_ref._core.density import checked_density
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target, in_box
from pmc_ref.targets._integrated import add_up, integrate, listed
from pmc_ref.targets._knots import scan
from pmc_ref.targets._table import InverseTable, shifted

#: A point this near to a lattice is on it: adding a fractional offset leaves some rounding.
_ROUNDING = 1e-9


class Integrated(Target):
    """A density that is normalised by quadrature or summation, and drawn from by inversion.

    `landmarks` are points near its features. A discrete law lies on the lattice with steps of 1
    through them or, if they are `complete`, on them alone.
    """

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        name: str,
        support: tuple[float, float],
        landmarks: Array,
        *,
        discrete: bool = False,
        complete: bool = False,
    ) -> None:
        super().__init__(name, 1, *support)
        self.discrete, self._unnormalised, self._offset = discrete, log_density, 0.0
        low, high = support
        if complete:
            integral = listed(self._on_line, landmarks, name)
        elif discrete:
            self._offset = float(landmarks[np.abs(landmarks).argmin()] % 1)
            steps = landmarks - self._offset
            if not np.allclose(steps, np.round(steps), rtol=1e-15, atol=_ROUNDING):
                raise PMCError(
                    f"{name} must lie on one lattice with steps of 1, or list its points, as "
                    "stats.rv_discrete(values=...) does"
                )
            low = np.ceil(low - self._offset - _ROUNDING)
            high = np.floor(high - self._offset + _ROUNDING)
            integral = add_up(self._on_line, low, high, steps, name)
        else:
            integral = integrate(self._on_line, low, high, landmarks, name)
        self.integral = integral
        self._table = InverseTable(shifted(integral.table.cells, self._offset), discrete=discrete)

    def _on_line(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._inside((x + self._offset).reshape(-1, 1)).reshape(x.shape)

    def _inside(self, x: Array) -> Array:
        values, inside = np.full(len(x), -np.inf), in_box(x, *self.support) & np.isfinite(x[:, 0])
        if inside.any():  # a formula can give NaN at an edge, or far out in a tail
            values[inside] = np.fmax(self._unnormalised(x[inside]), -np.inf)
        return values

    def _log_density(self, x: Array) -> Array:
        values = self._beside_poles(self._inside, x) - self.integral.log_total
        if self.discrete:  # a formula for whole numbers may be finite between them too
            nearest = self._table.left[np.searchsorted(self._table.left, x[:, 0] + _ROUNDING) - 1]
            steps = x[:, 0] - nearest
            values[np.abs(steps - np.round(steps)) > 1e-6] = -np.inf
        return values

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._table.quantile(rng.random(size))[:, np.newaxis]

    def _moments(self) -> tuple[float, float]:
        return self.integral.mean + self._offset, self.integral.variance


def _user_density(log_density: PointFunction, vectorized: bool, x: Array) -> Array:
    """Call a user's log density, allowing it poles."""
    return checked_density(log_density, vectorized=vectorized, check_values=False)(x)


def from_density(
    log_density: PointFunction,
    low: float = -np.inf,
    high: float = np.inf,
    *,
    discrete: bool = False,
    vectorized: bool = True,
    name: str = "the density",
) -> Target:
    r"""Return a target on the line, from its log density :math:`\log \pi(x) + c` alone.

    Quadrature gives its constant, moments and CDF, and its draws invert that CDF. Probabilities
    are right to about 1e-9. Edges, gaps, heavy tails, and poles at an edge or at zero are followed.

    The density is first looked at on a grid, whose steps are 1/2048 of a finite interval, 0.1
    within 50 of zero or an edge, and 15% of the distance farther out. Every peak that the grid
    shows is climbed. A spike that leaves no trace on the grid is missed: keep the ends tight.

    Parameters
    ----------
    log_density : callable
        Maps points ``(n, 1)`` to ``(n,)``. It may be unnormalised. NaN counts as no mass.
    low, high : float
        The ends of the support, which may be infinite.
    discrete : bool
        Whether it is the log of a mass function on the whole numbers.
    vectorized : bool
        If False, the density takes one point ``(1,)``.
    name : str
        What messages call the target.

    Returns
    -------
    Target

    Raises
    ------
    PMCError
        If the density has no mass, or infinite mass.

    Examples
    --------
    >>> gamma = from_density(lambda x: 2 * np.log(x[:, 0]) - x[:, 0], 0, np.inf)
    >>> print(gamma.mean.round(9), gamma.cdf(2.0).round(6))
    [3.] 0.323324
    """
    checked_density(log_density)  # refuses what is not a function
    ends = as_array([low, high], "low and high")
    if ends.size != 2 or not ends.flat[0] < ends.flat[1]:
        raise PMCError(f"low and high must be numbers with low below high, not {low} and {high}")
    low, high = ends.ravel().tolist()
    landmarks = np.round(scan(low, high)) if discrete else scan(low, high)
    function = partial(_user_density, log_density, vectorized)
    return Integrated(function, name, (low, high), landmarks, discrete=discrete)
