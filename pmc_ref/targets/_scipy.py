"""SciPy's frozen distributions as targets."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._gaussian import gaussian
from pmc_ref.targets._uniform import uniform

_ARGUMENTS = {"multinomial": ("n", "p"), "multivariate_hypergeom": ("m", "n")}


class Univariate(Target):
    """A distribution on the line; with arrays as parameters, independent coordinates."""

    def __init__(self, frozen: Any) -> None:
        self.frozen, self.family = frozen, str(frozen.dist.name)
        self.discrete = hasattr(frozen.dist, "logpmf")
        labels = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = dict(zip(labels, frozen.args, strict=False)) | frozen.kwds
        self.parameters = {"loc": 0.0} | given
        shown = (f"{key}={show(value)}" for key, value in given.items())
        name = f"{self.family}({', '.join(shown)})"
        with np.errstate(invalid="ignore"):
            low, high = np.broadcast_arrays(*frozen.support())
        if np.isnan(low).any() or low.ndim > 1:
            raise PMCError(f"{name} has parameters that are out of range, or not numbers or rows")
        # Shape parameters alone may make the coordinates, while the support stays scalar.
        dim = low.size if low.size > 1 else np.size(self._scipy_log_density(0.0))
        super().__init__(name, dim, low, high)

    def _scipy_log_density(self, x: Any) -> Any:
        return self.frozen.logpmf(x) if self.discrete else self.frozen.logpdf(x)

    def _log_density(self, x: Array) -> Array:
        return _joint(self._scipy_log_density, x)

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        # SciPy rounds discrete draws after shifting them, which loses a fractional loc.
        unshifted = {key: value for key, value in self.parameters.items() if key != "loc"}
        x = self.frozen.dist.rvs(**unshifted, size=(size, self.dim), random_state=rng)
        return np.asarray(x + np.asarray(self.parameters["loc"]), dtype=float)

    @cached_property
    def _stats(self) -> Any:  # some families integrate to find them
        return self.frozen.stats("mv")

    def _moments(self) -> tuple[Any, Array]:
        return self._stats[0], np.diag(np.atleast_1d(self._stats[1]))


class RandomVariable(Target):
    """One of SciPy's random variables, such as ``stats.Normal()`` or a ``stats.Mixture``."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.discrete = any(c.__name__ == "DiscreteDistribution" for c in type(variable).__mro__)
        name, (low, high) = " ".join(str(variable).split()), variable.support()
        if np.isnan(low).any() or np.ndim(low) > 1:
            raise PMCError(f"{name} has parameters that are out of range, or not numbers or rows")
        super().__init__(name, np.size(low), low, high)

    def _log_density(self, x: Array) -> Array:
        return _joint(self.variable.logpmf if self.discrete else self.variable.logpdf, x)

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.variable.sample(size, rng=rng), dtype=float).reshape(size, self.dim)

    def _moments(self) -> tuple[Any, Array]:
        return self.variable.mean(), np.diag(np.atleast_1d(self.variable.variance()))


def _joint(log_density: Callable[[Array], Array], x: Array) -> Array:
    """Add up the log densities of independent coordinates."""
    values = log_density(x)
    if (poles := values == np.inf).any():
        # A draw can round onto a pole, so it takes the density of the float beside it.
        step = np.maximum(np.spacing(np.abs(x)) * 4, 1e-300)
        values = np.where(poles, np.maximum(log_density(x + step), log_density(x - step)), values)
    return np.asarray(np.fmax(values.sum(axis=1), -np.inf))


class Multivariate(Target):
    """A distribution of vectors, with the moments that SciPy gives for it."""

    def __init__(self, frozen: Any, family: str) -> None:
        self.frozen, self._family = frozen, family
        self.discrete = hasattr(frozen, "logpmf")
        shape = np.shape(frozen.rvs(size=3, random_state=np.random.default_rng(0)))
        if len(shape) > 2:
            raise PMCError(f"{family} draws arrays of shape {shape[1:]}, but points are vectors")
        low = 0 if self.discrete or family == "dirichlet" else -np.inf
        super().__init__(family, (*shape, 1)[1], low, 1 if family == "dirichlet" else np.inf)

    def __getstate__(self) -> dict[str, Any]:
        # Two of SciPy's frozen families hold a closure, which pickle refuses.
        arguments = _ARGUMENTS.get(self._family)
        if arguments is None:
            return self.__dict__
        return self.__dict__ | {"frozen": tuple(getattr(self.frozen, a) for a in arguments)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(self.frozen, tuple):
            from scipy import stats

            self.frozen = getattr(stats, self._family)(*self.frozen)

    def _log_density(self, x: Array) -> Array:
        usable = np.isfinite(x).all(axis=1)
        if self.discrete:
            usable &= ((x == np.round(x)) & (x >= 0) & (x < 2**62)).all(axis=1)
        values = np.full(len(x), -np.inf)
        if usable.any():
            x = x[usable]
            found = self.frozen.logpmf(x.astype(int)) if self.discrete else self.frozen.logpdf(x)
            values[usable] = np.fmax(np.ravel(found), -np.inf)
        return values

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = self.frozen.rvs(size=size, random_state=rng) if size else []
        return np.asarray(x, dtype=float).reshape(size, self.dim)

    def _moments(self) -> tuple[Any, Any]:
        frozen, unknown = self.frozen, np.full((self.dim, self.dim), np.nan)
        if self._family == "multivariate_t":
            inflation = 1 / (1 - 2 / frozen.df) if frozen.df > 2 else np.nan
            return frozen.loc if frozen.df > 1 else unknown[0], frozen.shape * inflation
        return (
            frozen.mean() if hasattr(frozen, "mean") else unknown[0],
            frozen.cov() if hasattr(frozen, "cov") else unknown,
        )


class Dirichlet(Multivariate):
    """SciPy's density wants points in columns, and raises off the simplex."""

    def _log_density(self, x: Array) -> Array:
        alpha = self.frozen.alpha
        level = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        inside = (x >= 0).all(axis=1) & (np.abs(x.sum(axis=1) - 1) <= 1e-6 * self.dim)
        return np.where(inside, level + np.log(np.maximum(x, 1e-300)) @ (alpha - 1), -np.inf)


def from_scipy(frozen: Any) -> Target:
    r"""Return a frozen `scipy.stats` distribution as a target.

    The log density is its ``logpdf`` or ``logpmf``, and the sampler its ``rvs`` (Virtanen et al.,
    2020, "SciPy 1.0", Nature Methods 17). Independent coordinates have
    :math:`\log \pi(x) = \sum_j \log f_j(x_j)`. Normal distributions also get their gradient.

    Parameters
    ----------
    frozen : frozen distribution
        Continuous or discrete, of numbers or of vectors. A distribution of numbers whose
        parameters are arrays ``(p,)`` gives p independent coordinates. Random variables such as
        ``stats.Normal()`` are accepted too. A `Target` is returned as it is.

    Returns
    -------
    Target

    Examples
    --------
    >>> from scipy import stats
    >>> from_scipy(stats.beta(3, 9)).mean
    array([0.25])
    >>> from_scipy(stats.poisson([2, 5]))
    Target(poisson(mu=[2, 5]), dim=2)
    """
    if isinstance(frozen, Target):
        return frozen
    if hasattr(frozen, "iccdf") and not isinstance(frozen, type):
        return RandomVariable(frozen)
    if getattr(frozen, "numargs", None) == 0:  # such as stats.norm, or an rv_histogram
        frozen = frozen()
    family = type(frozen).__name__.removesuffix("_frozen")
    has_density = hasattr(frozen, "logpdf") or hasattr(frozen, "logpmf")
    if callable(frozen) or not (has_density and hasattr(frozen, "rvs")):
        raise PMCError(
            "expected a Target, or a frozen scipy.stats distribution with rvs and a density such "
            f"as stats.gamma(3), not {family}; for anything else use targets.custom"
        )
    if family == "multivariate_normal":
        return gaussian(frozen.mean, frozen.cov)
    if not hasattr(frozen, "dist"):
        return (Dirichlet if family == "dirichlet" else Multivariate)(frozen, family)
    target = Univariate(frozen)
    if target.family == "vonmises":
        raise PMCError("the density of vonmises repeats along the line; use stats.vonmises_line")
    if target.family == "norm":
        return gaussian(target.mean, target.cov)
    return uniform(*target.support) if target.family == "uniform" else target
