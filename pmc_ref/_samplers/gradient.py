"""Calling a user's gradient, and holding it against the density."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, PointFunction, as_argument, as_array, check_function, show
from pmc_ref._samplers.lenient import Density
from pmc_ref.errors import PMCError

_SHAPE_ADVICE = (
    "it must map points (n, p) to (n, p), so index coordinates as x[:, 0]; "
    "if it takes one point at a time, pass vectorized=False"
)
#: Steps for finite differences, in units of a coordinate's scale. The short one is the more exact,
#: and the long one is safe from noise in the density. A gradient must fail at both.
_STEPS = (1e-3, 2e-2)


@dataclass(frozen=True)
class Gradient:
    """A user's gradient, which sees a copy of the points and must return their shape."""

    function: PointFunction
    vectorized: bool

    def __post_init__(self) -> None:
        check_function(self.function, "gradient")

    def __call__(self, x: Array) -> Array:
        if not self.vectorized:
            return np.array([self._at_point(point) for point in x.copy()])
        (n, p), points = x.shape, as_argument(x)
        try:
            values = as_array(self.function(points), "the result of gradient")
        except (IndexError, TypeError, ValueError) as error:
            raise PMCError(
                f"gradient failed on points of shape {points.shape} ({error}); {_SHAPE_ADVICE}"
            ) from error
        if values.shape != points.shape and (p, values.shape) != (1, (len(points),)):
            raise PMCError(
                f"gradient returned shape {values.shape} for points {points.shape}; {_SHAPE_ADVICE}"
            )
        return values.reshape(-1, p)[:n]

    def _at_point(self, point: Array) -> Array:
        try:
            values = as_array(self.function(point), "the result of gradient")
        except ArithmeticError:  # Python's floats raise where NumPy's overflow
            return np.full(len(point), np.nan)
        if values.size != len(point):
            raise PMCError(
                f"with vectorized=False, gradient must return {len(point)} numbers for a point, "
                f"not shape {values.shape}"
            )
        return values.flatten()


class GradientCache:
    """The gradient at the chains' states. Each chain is where its last path began, or ended.

    It lasts for one run only. Between calls of `metropolis.step` the density may change, as within
    a Gibbs sweep, and a remembered gradient would then be wrong.
    """

    def __init__(self, gradient: Gradient) -> None:
        self.gradient = gradient
        self.x = self.values = self.ends = self.end_values = np.empty(0)

    def __call__(self, x: Array) -> Array:
        if x is self.x:
            return self.values
        if x.shape == self.x.shape == self.ends.shape:
            moved = (x != self.x).any(axis=1, keepdims=True)
            if (x == np.where(moved, self.ends, x)).all():
                self.x, self.values = x, np.where(moved, self.end_values, self.values)
                return self.values
        self.x, self.values = x, self.gradient(x).copy()
        return self.values

    def expect(self, ends: Array, values: Array) -> None:
        """Note the gradient at the ends of the paths, to which the chains may move."""
        self.ends, self.end_values = ends, values.copy()


def require_agreement(gradient: Gradient, density: Density, x: Array, scales: Array) -> None:
    """Refuse a gradient that is not the density's, near the states `x`.

    A start is often a point of symmetry, where wrong terms vanish, so look a little way off it.
    `scales` holds the distance over which the density changes along each coordinate.
    """
    # The check only decides whether to raise, so it need not use up the caller's random numbers.
    offsets = scales * np.random.default_rng(0).normal(0, 0.7, (8, x.shape[1]))
    starts = x[np.arange(8) % len(x)]
    points = np.concatenate([starts + offsets, starts + offsets / 30, starts])
    log_q = density(points)
    for k in np.flatnonzero(log_q > -np.inf)[:3]:
        with np.errstate(all="ignore"):
            claimed = gradient(points[[k]])[0]
        suspects = np.arange(x.shape[1])  # the coordinates that have failed at every step so far
        for step in _STEPS:
            low, high = _slope_range(density, points[k], log_q[k], suspects, step * scales)
            wrong = ~((low <= claimed[suspects]) & (claimed[suspects] <= high))
            if not len(suspects := suspects[wrong]):
                break
        else:
            j, slope = suspects[0], (low[wrong][0] + high[wrong][0]) / 2
            raise PMCError(
                f"gradient disagrees with log_density in coordinate {j}: at the point "
                f"{show(points[k])} it is {claimed[j]:.6g}, but the slope there is {slope:.4g}; it "
                "must be the gradient of the log density itself, with the same sign and every term"
            )


def _slope_range(
    density: Density, point: Array, log_q: float, coordinates: NDArray[np.intp], steps: Array
) -> tuple[Array, Array]:
    """Bound the density's slope along each of `coordinates`.

    A slope lies between the backward and forward differences, whatever the curvature and even at
    a kink. Widen that range for rounding, and for an inflection.
    """
    steps = steps[coordinates]
    moves = np.zeros((len(coordinates), len(point)))
    moves[np.arange(len(coordinates)), coordinates] = steps
    values = density(np.concatenate([point + moves, point - moves])).reshape(2, -1)
    slopes = np.array([values[0] - log_q, log_q - values[1]]) / steps
    with np.errstate(over="ignore"):
        precision = 1e-6 if (values == values.astype(np.float32)).all() else 1e-14
    slopes[:, ~np.isfinite(slopes).all(axis=0)] = [[-1e300], [1e300]]  # at an edge of the support
    slack = 2e-3 * np.abs(slopes).max(axis=0) + (1e-5 + precision * abs(log_q)) / steps
    return slopes.min(axis=0) - slack, slopes.max(axis=0) + slack
