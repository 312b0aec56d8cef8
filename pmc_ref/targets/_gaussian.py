"""Gaussians and their mixtures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Formula, SmoothTarget, parameter


class Gaussian(Formula):
    def __init__(self, mean: Array, cov: Array, name: str = "cov") -> None:
        super().__init__(f"gaussian(mean={show(mean)})", len(mean))
        try:
            root = np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            raise PMCError(f"{name} must be positive definite, but {show(cov)} is not") from None
        self._mean, self._cov = mean, cov
        # Rows times `_colour` have covariance cov; times `whiten`, they are white again.
        self._colour = np.ascontiguousarray(root.T)
        self.whiten = np.ascontiguousarray(linalg.solve_triangular(self._colour, np.eye(self.dim)))
        self._level = -np.log(np.diag(root)).sum() - self.dim * np.log(2 * np.pi) / 2

    def _formula(self, x: Any, xp: Any) -> Any:
        z = xp.dot(x - self._mean, self.whiten)
        return self._level - 0.5 * xp.einsum("ij,ij->i", z, z)

    def _gradient(self, x: Array) -> Array:
        return np.asarray((self._mean - x) @ self.whiten @ self.whiten.T)

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        return np.asarray(np.dot(rng.standard_normal((size, self.dim)), self._colour) + self._mean)

    def _moments(self) -> tuple[Array, Array]:
        return self._mean, self._cov


class GaussianMixture(Formula):
    def __init__(self, log_weights: Array, components: Sequence[Gaussian]) -> None:
        super().__init__(f"mixture of {len(components)} gaussians", components[0].dim)
        self.log_weights = log_weights - np.logaddexp.reduce(log_weights)
        self.components = tuple(components)

    def landmarks(self, draws: Array | None = None) -> Array:
        # A faint component, which no draw reaches, may decide a product.
        return np.concatenate(
            [c.mean + c.cov[0] ** 0.5 * np.arange(-4, 5) for c in self.components]
        )

    def _terms(self, x: Any, xp: Any) -> Any:
        terms = xp.stack([part._formula(x, xp) for part in self.components])
        return terms + self.log_weights[:, np.newaxis]

    def _formula(self, x: Any, xp: Any) -> Any:
        terms = self._terms(x, xp)
        top = terms.max(axis=0)
        return top + xp.log(xp.exp(terms - top).sum(axis=0))

    def _gradient(self, x: Array) -> Array:
        shares = np.exp(self._terms(x, np) - self._log_density(x))
        pairs = zip(shares, self.components, strict=True)
        return np.asarray(sum(share[:, None] * part._gradient(x) for share, part in pairs))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(size, np.exp(self.log_weights))
        pairs = zip(self.components, counts, strict=True)
        x = np.concatenate([part._sample(count, rng) for part, count in pairs])
        return x[rng.permutation(size)]

    def _moments(self) -> tuple[Array, Array]:
        weights = np.exp(self.log_weights)
        means = np.array([part.mean for part in self.components])
        within = np.tensordot(weights, [part.cov for part in self.components], 1)
        centred = means - weights @ means
        return weights @ means, within + (weights * centred.T) @ centred


def gaussian(mean: Any, cov: Any) -> SmoothTarget:
    r"""Return a Gaussian distribution.

    .. math:: \pi(x) = |2 \pi \Sigma|^{-1/2} \exp\left(-(x - \mu)^T \Sigma^{-1} (x - \mu)/2\right)

    Draws are :math:`\mu + L z`, with :math:`L L^T = \Sigma` and :math:`z` standard normal
    (Devroye, 1986, "Non-Uniform Random Variate Generation", chapter XI).

    Parameters
    ----------
    mean : float or array_like, shape (p,)
        The mean :math:`\mu`.
    cov : float or array_like, shape (p,) or (p, p)
        The covariance :math:`\Sigma`, its diagonal, or one variance for every coordinate.
        It is never a standard deviation.

    Returns
    -------
    SmoothTarget

    Examples
    --------
    >>> gaussian([0, 1], [1, 4]).cov
    array([[1., 0.],
           [0., 4.]])
    """
    return _checked(mean, cov, "mean", "cov")


def gaussian_mixture(weights: Any, means: Any, covs: Any) -> SmoothTarget:
    r"""Return a mixture of Gaussians, :math:`\pi(x) = \sum_m w_m N(x; \mu_m, \Sigma_m)`.

    Each draw picks a component, then a point from it (Devroye, 1986, "Non-Uniform Random Variate
    Generation", chapter II).

    Parameters
    ----------
    weights : array_like, shape (M,)
        Positive weights, which are scaled to sum to 1.
    means : array_like, shape (M,) or (M, p)
        The components' means.
    covs : float or array_like, shape (M,), (M, p) or (M, p, p)
        For each component, what `gaussian` takes: variances, never standard deviations.

    Returns
    -------
    SmoothTarget

    Examples
    --------
    >>> print(gaussian_mixture([1, 1], [-3, 3], [1, 1]).cov.round(6))
    [[10.]]
    """
    w = np.atleast_1d(parameter(weights, "weights", max_ndim=1, positive=True))
    centres = np.atleast_1d(parameter(means, "means", max_ndim=2))
    spreads = parameter(covs, "covs", max_ndim=3)
    spreads = np.full(len(w), spreads) if spreads.ndim == 0 else spreads
    if not len(w) == len(centres) == len(spreads):
        raise PMCError(
            f"weights, means and covs have lengths {len(w)}, {len(centres)} and {len(spreads)}; "
            "each needs one entry for each component"
        )
    parts = [_checked(centres[m], spreads[m], f"means[{m}]", f"covs[{m}]") for m in range(len(w))]
    return GaussianMixture(np.log(w), parts)


def _checked(mean: Any, cov: Any, mean_name: str, cov_name: str) -> Gaussian:
    mu, sigma = parameter(mean, mean_name, max_ndim=1), parameter(cov, cov_name, max_ndim=2)
    p = mu.size if mu.ndim else len(np.atleast_1d(sigma))
    if sigma.shape not in ((), (p,), (p, p)):
        raise PMCError(
            f"{cov_name} has shape {sigma.shape}, but {mean_name} has {p} coordinates; "
            f"pass one variance, {p} of them, or a matrix ({p}, {p})"
        )
    if sigma.ndim < 2:
        sigma = np.diag(np.full(p, sigma))
    scale = np.sqrt(np.abs(np.diag(sigma)))
    if (np.abs(sigma - sigma.T) > 1e-6 * np.outer(scale, scale)).any():
        raise PMCError(f"{cov_name} must be a symmetric covariance, not its root: {show(sigma)}")
    return Gaussian(np.full(p, mu), (sigma + sigma.T) / 2, cov_name)
