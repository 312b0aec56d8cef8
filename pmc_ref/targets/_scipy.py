"""SciPy's frozen distributions as targets."""

from typing import Any, Protocol

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._gaussian import gaussian
from pmc_ref.targets._uniform import uniform
from pmc_ref.targets._univariate import of_frozen, of_variable

_ARGUMENTS = {"multinomial": ("n", "p"), "multivariate_hypergeom": ("m", "n")}


class ScipyDistribution(Protocol):
    """A frozen distribution or a random variable from `scipy.stats`. All have an entropy."""

    @property
    def entropy(self) -> Any: ...


class Multivariate(Target):
    """A distribution of vectors, with the moments that SciPy gives for it."""

    borrows_sampler = True

    def __init__(self, frozen: Any, family: str) -> None:
        self.frozen, self._family = frozen, family
        self.discrete = hasattr(frozen, "logpmf")
        shape = np.shape(self._rvs(3, np.random.default_rng(0)))
        if len(shape) > 2:
            raise PMCError(f"{family} draws arrays of shape {shape[1:]}, but points are vectors")
        low = 0 if self.discrete or family == "dirichlet" else -np.inf
        super().__init__(family, (*shape, 1)[1], low, 1 if family == "dirichlet" else np.inf)

    def _rvs(self, size: int, rng: np.random.Generator) -> Any:
        return self.frozen.rvs(size=size, random_state=rng)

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
        if self._family == "vonmises_fisher":  # SciPy raises off the sphere
            usable &= np.abs(np.linalg.norm(x, axis=1) - 1) < 1e-5
        values = np.full(len(x), -np.inf)
        if usable.any():
            x = x[usable]
            found = self.frozen.logpmf(x.astype(int)) if self.discrete else self.frozen.logpdf(x)
            values[usable] = np.fmax(np.ravel(found), -np.inf)
        return values

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = self._rvs(size, rng) if size else []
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
    """SciPy's density raises off the simplex, and its sampler loses the smallest shares."""

    borrows_sampler = False

    @property
    def marginals(self) -> tuple[Target, ...]:
        from scipy import stats

        alpha = self.frozen.alpha
        return from_scipy(stats.beta(alpha, alpha.sum() - alpha)).marginals

    def _rvs(self, size: int, rng: np.random.Generator) -> Any:
        # Gamma(a) is Gamma(a + 1) U^(1/a). In logs that cannot underflow.
        alpha = self.frozen.alpha
        shape = (size, len(alpha))
        logs = np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha
        return special.softmax(logs, axis=1)

    def _log_density(self, x: Array) -> Array:
        alpha = self.frozen.alpha
        level = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        inside = (x >= 0).all(axis=1) & (np.abs(x.sum(axis=1) - 1) <= 1e-6 * self.dim)
        return np.asarray(
            np.where(inside, level + np.log(np.maximum(x, 1e-300)) @ (alpha - 1), -np.inf)
        )


class NormalInverseGamma(Multivariate):
    """SciPy keeps its two coordinates, a mean and a variance, in separate arrays."""

    def _rvs(self, size: int, rng: np.random.Generator) -> Any:
        return np.stack(self.frozen.rvs(size=size, random_state=rng), axis=-1)

    def _log_density(self, x: Array) -> Array:
        values = np.fmax(self.frozen.logpdf(*x.T), -np.inf)
        return np.asarray(np.where(x[:, 1] > 0, values, -np.inf))

    def _moments(self) -> tuple[Any, Any]:
        return self.frozen.mean(), np.diag(np.ravel(self.frozen.var()))


def from_scipy(frozen: Any) -> Target:
    r"""Return a frozen `scipy.stats` distribution as a target.

    The log density is its ``logpdf`` or ``logpmf``. On the line, draws invert a table of its CDF,
    or of its density where SciPy has no formula for the CDF. So ``rvs`` and ``ppf`` can be tested
    against them. The table is made at the first draw. If none can be made, as for ``levy_stable``,
    draws come from ``rvs`` and ``borrows_sampler`` is true: such a law can be a proposal, but
    `as_target`, and so every check, refuses it. Distributions of vectors draw with ``rvs``, which
    `as_target` tests against the density. Normal distributions also get their gradient.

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
        return of_variable(frozen)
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
    if family in ("wishart", "invwishart") and frozen.dim == 1:
        from scipy import stats

        df, scale = frozen.df, frozen.scale.item()
        if family == "wishart":
            return from_scipy(stats.gamma(df / 2, scale=2 * scale))
        return from_scipy(stats.invgamma(df / 2, scale=scale / 2))
    if not hasattr(frozen, "dist"):
        kinds = {"dirichlet": Dirichlet, "normal_inverse_gamma": NormalInverseGamma}
        return kinds.get(family, Multivariate)(frozen, family)
    if frozen.dist.name == "vonmises":
        raise PMCError("the density of vonmises repeats along the line; use stats.vonmises_line")
    target = of_frozen(frozen)
    if frozen.dist.name == "norm":
        return gaussian(target.mean, target.cov)
    return uniform(*target.support) if frozen.dist.name == "uniform" else target
