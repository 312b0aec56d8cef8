"""The classical ways to combine shards, which are exact only for Gaussian factors."""

from typing import TYPE_CHECKING

import numpy as np

from pmc_ref._core.checks import Array, check_rng
from pmc_ref._core.linalg import multiply_gaussians, precision_weights
from pmc_ref._draws import Columns, Draws, FactorsLike
from pmc_ref._draws.factors import as_factors
from pmc_ref._stats.overlap import moments
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import concerning

if TYPE_CHECKING:
    from pmc_ref.targets import Target


def consensus_monte_carlo(
    samples: FactorsLike, *, rng: np.random.Generator, columns: Columns = None
) -> Array:
    r"""Average one draw of each factor, weighted by the factors' precisions.

    .. math:: x = \Big(\sum_k \Sigma_k^{-1}\Big)^{-1} \sum_k \Sigma_k^{-1} x_k

    Each factor is shuffled first, in case they shared a seed. This is a baseline: it is biased
    unless the factors are Gaussian, has no error bar, and does not check overlap.

    Parameters
    ----------
    samples, rng, columns
        As in `estimate`.

    Returns
    -------
    ndarray, shape (S, p)
        As many draws as the smallest factor has.

    References
    ----------
    Scott, Blocker, Bonassi, Chipman, George and McCulloch (2016), "Bayes and big data: the
    consensus Monte Carlo algorithm", Int. J. of Management Science and Engineering Management 11.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> samples = [rng.normal(0, 1, 10_000), rng.normal(0, 2, 10_000)]
    >>> print(consensus_monte_carlo(samples, rng=rng).var().round(1))
    0.8
    """
    check_rng(rng)
    points, covs = _draws_and_covariances(as_factors(samples, columns))
    size, pairs = min(map(len, points)), zip(points, precision_weights(covs)[0], strict=True)
    return np.asarray(sum(rng.permutation(x)[:size] @ weight.T for x, weight in pairs))


# The name is quoted so that `inspect.signature` works before the targets are imported.
def gaussian_product(samples: FactorsLike, *, columns: Columns = None) -> "Target":  # noqa: UP037
    r"""Multiply Gaussians that have the factors' means and covariances.

    .. math:: \Sigma = \Big(\sum_k \Sigma_k^{-1}\Big)^{-1}, \qquad
              \mu = \Sigma \sum_k \Sigma_k^{-1} \mu_k

    This is a baseline: it is biased unless the factors are Gaussian, has no error bar, and does
    not check overlap.

    Parameters
    ----------
    samples, columns
        As in `estimate`.

    Returns
    -------
    Target
        With ``mean``, ``cov``, ``log_density`` and ``sample``.

    References
    ----------
    Neiswanger, Wang and Xing (2014), "Asymptotically exact, embarrassingly parallel MCMC",
    Uncertainty in Artificial Intelligence 30.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> print(gaussian_product([rng.normal(0, 1, 10_000), rng.normal(2, 1, 10_000)]).mean.round(1))
    [1.]
    """
    from pmc_ref import targets

    points, covs = _draws_and_covariances(as_factors(samples, columns))
    return targets.gaussian(*multiply_gaussians(np.array([x.mean(axis=0) for x in points]), covs))


def _draws_and_covariances(factors: list[Draws]) -> tuple[list[Array], Array]:
    """Return each factor's draws without weights, and their covariances ``(K, p, p)``."""
    points, covs = [], []
    for k, factor in enumerate(factors):
        with concerning(k) as name:
            draws = unweighted(factor, name)
            covs.append(moments(draws, name)[1])
        points.append(draws.points)
    return points, np.array(covs)
