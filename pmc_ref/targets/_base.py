"""What every target offers, with the checks on its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np

from pmc_ref._core.checks import Array, as_array, as_count, check_rng, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._integrated import integrate
from pmc_ref.targets._table import InverseTable


class Target(ABC):
    """A distribution with a log density and an exact sampler.

    Attributes
    ----------
    name : str
        The family and its parameters.
    dim : int
        The number of coordinates, p.
    support : tuple of ndarray
        The corners ``(low, high)`` of a box that holds all the mass, each ``(p,)``.
    discrete : bool
        Whether `log_density` gives probabilities of single points.
    names : tuple of str or None
        What the coordinates are called, if they have names.
    factors : tuple of Target
        For the result of `product`, its factors. Otherwise empty.
    borrows_sampler : bool
        Whether its draws come from code outside this package, which `as_target` has to test.

    Examples
    --------
    >>> from pmc_ref import targets
    >>> target = targets.uniform([0, 0], [1, 4])
    >>> target.sample(5, rng=np.random.default_rng(0)).shape
    (5, 2)
    >>> np.exp(target.log_density([[0.5, 3.0], [0.5, 5.0]]))
    array([0.25, 0.  ])
    """

    discrete = False
    names: tuple[str, ...] | None = None
    borrows_sampler = False
    factors: tuple[Target, ...] = ()

    def __init__(self, name: str, dim: int, low: Any = -np.inf, high: Any = np.inf) -> None:
        self.name, self.dim = name, dim
        self.support = (np.full(dim, low, dtype=float), np.full(dim, high, dtype=float))

    @property
    def mean(self) -> Array:
        """The exact mean ``(p,)``; not finite where it is unknown or does not exist."""
        return np.array(self._moments()[0], dtype=float).reshape(self.dim)

    @property
    def cov(self) -> Array:
        """The exact covariance ``(p, p)``; not finite where it is unknown or does not exist."""
        return np.array(self._moments()[1], dtype=float).reshape(self.dim, self.dim)

    def log_density(self, x: Any) -> Array:
        """Return the log density of points ``(n, p)`` as ``(n,)``, or of one point ``(p,)``.

        It is ``-inf`` outside the support, and normalised unless the user supplied it.
        """
        x = as_array(x, "x")
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            values = self._log_density(self._points(x))
        return values[0] if x.ndim < min(self.dim, 2) else values

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return `size` exact, independent draws as ``(size, p)``."""
        check_rng(rng)
        return self._sample(as_count(size, "size", minimum=0), rng)

    @property
    def marginals(self) -> tuple[Target, ...]:
        """The distribution of each coordinate, or none if they are not known."""
        return (self,) if self.dim == 1 else ()

    def cdf(self, x: Any) -> Array:
        """Return :math:`P(X \\le x)` elementwise, to about 1e-9. The target must be on the line."""
        x = as_array(x, "x")
        return cast(Array, self._line().cdf(x.ravel()).reshape(x.shape)[()])

    def quantile(self, probabilities: Any) -> Array:
        """Return the inverse of `cdf`, elementwise."""
        u = as_array(probabilities, "probabilities")
        if not ((u >= 0) & (u <= 1)).all():
            raise PMCError(f"probabilities must lie between 0 and 1, not {show(u)}")
        return self._line().quantile(u.ravel()).reshape(u.shape)[()]

    def raw_log_density(self, x: Array) -> Array:
        """Return the log density of points ``(n, p)``, with no objection to poles or NaN.

        :meta private:
        """
        return self.log_density(x)

    def landmarks(self, draws: Array | None = None) -> Array:
        """Return points that mark out the bulk and the peaks of a target on the line.

        :meta private:
        """
        if draws is None:  # they only say where to look, so a fixed seed hides no randomness
            draws = self.sample(4096, rng=np.random.default_rng(0))
        x = np.unique(draws[np.abs(draws) < 1e100])
        heights = np.r_[-np.inf, self.raw_log_density(x[:, np.newaxis]), -np.inf]
        peaks = x[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]
        return np.append(peaks[:256], x[np.linspace(0, len(x) - 1, 64).astype(int)])

    def _line(self) -> InverseTable:
        if self.dim > 1:
            raise PMCError(f"{self.name} has {self.dim} coordinates; take one of its marginals")
        return self._table

    @cached_property
    def _table(self) -> InverseTable:
        def on_line(x: Array) -> Array:
            return np.fmax(self.raw_log_density(x.reshape(-1, 1)), -np.inf).reshape(x.shape)

        if self.discrete:
            raise PMCError(f"{self.name} has no CDF; targets.from_density makes one")
        (low,), (high,) = self.support
        return integrate(on_line, low, high, self.landmarks(), self.name).table

    def _beside_poles(self, log_density: Callable[[Array], Array], x: Array) -> Array:
        """Give a point that was rounded onto a pole or an edge the density just beside it."""
        values, (low, high) = log_density(x), self.support
        if self.discrete or np.isfinite(values).all():
            return values
        rows = np.flatnonzero(
            (values == np.inf) | ((values == -np.inf) & ((x == low) | (x == high))[:, 0])
        )
        if rows.size:
            step = np.maximum(4 * np.spacing(np.abs(x[rows])), 1e-300)
            beside = np.maximum(log_density(x[rows] + step), log_density(x[rows] - step))
            # An edge stays out of the support if next to no mass could be rounded onto it.
            reached = (values[rows] > 0) | (beside + np.log(step[:, 0]) > -40)
            values[rows] = np.where(reached, beside, -np.inf)
        return values

    def __repr__(self) -> str:
        return f"Target({self.name}, dim={self.dim})"

    def _points(self, x: Any) -> Any:
        if x.shape[1:] == (self.dim,):
            return x
        if x.ndim < 2 and self.dim in (1, x.size):
            return x.reshape(-1, self.dim)
        raise PMCError(f"x has shape {x.shape}, but {self.name} takes points (n, {self.dim})")

    @abstractmethod
    def _log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def _sample(self, size: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _moments(self) -> tuple[Any, Any]: ...


class SmoothTarget(Target):
    """A `Target` that also gives its gradient, for testing Hamiltonian and Langevin samplers.

    Examples
    --------
    >>> from pmc_ref import targets
    >>> targets.gaussian(1, 4).grad_log_density([[3.0]])
    array([[-0.5]])
    """

    def grad_log_density(self, x: Any) -> Array:
        """Return the gradient of the log density, in the shape of the points ``(n, p)``."""
        x = as_array(x, "x")
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            return self._gradient(self._points(x)).reshape(x.shape)

    @abstractmethod
    def _gradient(self, x: Array) -> Array: ...


class Formula(SmoothTarget):
    """A log density that is written once, for the arrays of NumPy and of JAX alike."""

    def log_density(self, x: Any) -> Any:
        """Return the log density. A JAX array stays one, so `jax.grad` and `jax.jit` apply."""
        xp = x.__array_namespace__() if hasattr(x, "__array_namespace__") else np
        if xp.__name__ != "jax.numpy":
            return super().log_density(x)
        values = self._formula(self._points(x * 1.0), xp)
        return values[0] if x.size == self.dim and x.ndim < 2 else values

    def _log_density(self, x: Array) -> Array:
        # fmax turns the NaN of an infinite point into -inf.
        return np.asarray(np.fmax(self._formula(x, np), -np.inf))

    @abstractmethod
    def _formula(self, x: Any, xp: Any) -> Any:
        """Return the log density of points ``(n, p)``, by the functions of the module `xp`."""


def parameter(value: Any, name: str, *, max_ndim: int, positive: bool = False) -> Array:
    """Return a finite copy of a parameter, so that later edits by the caller change nothing."""
    array = as_array(value, name).copy()
    if array.ndim > max_ndim or array.size == 0:
        wanted = f"have 0 to {max_ndim} dimensions and not be empty" if max_ndim else "be a number"
        raise PMCError(f"{name} has shape {array.shape}; it must {wanted}")
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        wanted = "finite and positive" if positive else "finite"
        raise PMCError(f"{name} must be {wanted}, not {show(array)}")
    return array


def in_box(x: Array, low: Any, high: Any) -> Any:
    """Tell which rows lie in a closed box. NumPy is slow along short rows, so go by columns."""
    inside = np.ones(len(x), dtype=bool)
    if len(x) and max(low) <= x.item(x.argmin()) and x.item(x.argmax()) <= min(high):
        return inside
    for column, a, b in zip(x.T, low, high, strict=True):
        inside &= column >= a
        inside &= column <= b
    return inside
