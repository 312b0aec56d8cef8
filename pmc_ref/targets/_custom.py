"""A user's own log density with its exact sampler."""

from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, Function, PointFunction, as_array, as_count
from pmc_ref._core.density import checked_density
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import SmoothTarget, Target, in_box


class Custom(Target):
    borrows_sampler = True
    density: PointFunction
    sampler: Function
    vectorized: bool
    moments: tuple[Array, Array]

    def _log_density(self, x: Array) -> Array:
        return self._inside(x, check_values=True)

    def raw_log_density(self, x: Array) -> Array:
        return self._inside(x, check_values=False)

    def _inside(self, x: Array, check_values: bool) -> Array:
        values, inside = np.full(len(x), -np.inf), in_box(x, *self.support)
        density = checked_density(
            self.density, vectorized=self.vectorized, check_values=check_values
        )
        if inside.any():
            values[inside] = density(x[inside])
        return values

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        return _shaped(self.sampler(size, rng=rng), (size, self.dim), "the result of sample")

    def _moments(self) -> tuple[Array, Array]:
        return self.moments


class SmoothCustom(Custom, SmoothTarget):
    gradient: PointFunction

    def _gradient(self, x: Array) -> Array:
        values = self.gradient(x.copy()) if self.vectorized else list(map(self.gradient, x.copy()))
        return _shaped(values, x.shape, "the result of grad_log_density")


def custom(
    log_density: PointFunction,
    sample: Function,
    *,
    dim: int | None = None,
    support: tuple[Any, Any] = (-np.inf, np.inf),
    mean: Any = None,
    cov: Any = None,
    grad_log_density: PointFunction | None = None,
    discrete: bool = False,
    vectorized: bool = True,
    name: str = "custom",
) -> Target:
    r"""Return a target made of your own log density :math:`\log \pi(x) + c` and exact sampler.

    The checks in `validate` first test the sampler against the density, as `as_target` describes.
    That test is coarser than they are, so the sampler should not be the one under test. In one
    dimension, `from_density` needs no sampler.

    Parameters
    ----------
    log_density : callable
        Maps points ``(n, p)`` to ``(n,)``. It may be unnormalised.
    sample : callable
        ``sample(size, rng)`` returns exact, independent draws ``(size, p)``. The generator is
        passed by its name, ``rng``.
    dim : int, optional
        The number of coordinates. By default it is read from a few draws.
    support : pair of float or array_like
        The corners ``(low, high)`` of a box outside which the density is zero, and is not called.
        Give it wherever the formula would be finite, or fail, outside the support.
    mean, cov : array_like, optional
        The exact moments, if they are known. Otherwise they are NaN.
    grad_log_density : callable, optional
        Maps points ``(n, p)`` to gradients ``(n, p)``. It makes the result a `SmoothTarget`.
    discrete : bool
        Whether the density gives probabilities of single points.
    vectorized : bool
        If False, the density and its gradient take one point ``(p,)``.
    name : str
        What messages call the target.

    Returns
    -------
    Target
        It can be pickled if the functions can.

    Examples
    --------
    >>> laplace = custom(lambda x: -abs(x[:, 0]), lambda size, rng: rng.laplace(size=size))
    >>> laplace.sample(3, rng=np.random.default_rng(0)).shape
    (3, 1)
    """
    checked_density(log_density)  # refuses what is not a function
    try:
        # These draws show only shapes and the support, so a fixed seed hides no randomness.
        probe = as_array(sample(7, rng=np.random.default_rng(0)), "the result of sample")
    except TypeError as error:
        raise PMCError(f"sample must be a function sample(size, rng): {error}") from error
    p = as_count(dim, "dim") if dim is not None else probe.shape[1] if probe.ndim == 2 else 1
    corners = [as_array(corner, "support") for corner in support]
    if len(corners) != 2 or any(corner.shape not in ((), (p,)) for corner in corners):
        raise PMCError(f"support must be (low, high), each a number or {p} of them, not {support}")
    target = Custom(name, p, *corners)
    if grad_log_density is not None:
        target = SmoothCustom(name, p, *corners)
        target.gradient = grad_log_density
    target.density, target.sampler = log_density, sample
    target.discrete, target.vectorized = discrete, vectorized
    target.moments = (
        np.full(p, np.nan) if mean is None else _shaped(mean, (p,), "mean"),
        np.full((p, p), np.nan) if cov is None else _shaped(cov, (p, p), "cov"),
    )
    if not target.raw_log_density(_shaped(probe, (7, p), "the result of sample")).min() > -np.inf:
        raise PMCError(
            "sample drew a point where log_density is -inf or NaN; they must be the same law"
        )
    return target


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """Return a copy in `shape`, allowing axes of length 1 to be left out."""
    array = as_array(value, name)
    if array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise PMCError(f"{name} has shape {array.shape}, where {shape} is needed")
    if np.isnan(array).any():
        raise PMCError(f"{name} has NaN")
    return array.reshape(shape).copy()
