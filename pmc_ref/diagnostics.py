r"""Convergence diagnostics for Markov chains.

Each function takes chains ``(chains, draws, p)``, one chain ``(draws, p)``, `Chains`, a DataFrame
or a mapping from name to ``(chains, draws, ...)``. Where a diagnostic is undefined (a constant
column, copied chains, fewer than four draws) it raises `PMCError` with the reason.

Weighted draws are judged as the chain that repeats each draw in proportion to its weight.

No diagnostic can see a mode that no chain has visited.

References
----------
Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding, and
localization: an improved R-hat for assessing convergence of MCMC", Bayesian Analysis 16(2).
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from pmc_ref._core.checks import Array, as_count
from pmc_ref._draws import DrawsLike, as_draws
from pmc_ref._stats import convergence, mixing
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import PMCError

__all__ = ["autocorrelation", "ess", "mcse", "rhat"]


def rhat(draws: DrawsLike) -> Array:
    r"""Return the rank-normalised split R-hat of each coordinate.

    Each chain is cut into halves of length :math:`n`, and values are replaced by normal scores.
    With :math:`W` the mean variance within halves and :math:`B` the variance of their means,

    .. math:: \hat R = \sqrt{(n - 1) / n + B / W}.

    The result is the larger of this for the values and for their distances from the median
    (Vehtari et al., 2021). One chain is judged by its two halves. Aim for 1.01 or less.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.

    Returns
    -------
    ndarray, shape (p,)

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    >>> draws[0, :, 1] += 3  # one chain is somewhere else
    >>> rhat(draws) < 1.01
    array([ True, False])
    """
    return _each_column(convergence.rhat, draws)


def ess(draws: DrawsLike, *, method: Literal["bulk", "tail", "mean"] = "bulk") -> Array:
    r"""Return the effective sample size of each coordinate.

    For :math:`N` draws in all, with autocorrelations :math:`\rho_t`,

    .. math:: \mathrm{ESS} = N \big/ \left(1 + 2 \sum_{t \ge 1} \rho_t\right),

    on split chains, with the sum cut off by Geyer's rule (Vehtari et al., 2021).

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.
    method : {"bulk", "tail", "mean"}
        Of the ranks; of the worse of the 5% and 95% quantiles; or of the values themselves.

    Returns
    -------
    ndarray, shape (p,)

    Examples
    --------
    Repeating each of 4,000 independent draws ten times adds nothing.

    >>> draws = np.random.default_rng(0).normal(size=(4, 1000, 1)).repeat(10, axis=1)
    >>> ess(draws).round(-3)
    array([4000.])
    """
    methods = {
        "bulk": convergence.bulk_ess,
        "tail": convergence.tail_ess,
        "mean": convergence.mean_ess,
    }
    if method not in methods:
        raise PMCError(f"method must be 'bulk', 'tail' or 'mean', not {method!r}")
    return _each_column(methods[method], draws)


def mcse(draws: DrawsLike) -> Array:
    r"""Return the Monte Carlo standard error of each coordinate's mean.

    It is :math:`s / \sqrt{\mathrm{ESS}}`, with :math:`s` the standard deviation of all draws and
    the effective size of the values themselves (Vehtari et al., 2021).

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.

    Returns
    -------
    ndarray, shape (p,)

    Examples
    --------
    >>> mcse(np.random.default_rng(0).normal(size=(4, 2500, 1))).round(3)
    array([0.01])
    """
    return _each_column(convergence.mcse, draws)


def autocorrelation(draws: DrawsLike, *, max_lag: int | None = None) -> Array:
    r"""Return each coordinate's autocorrelation at lags 0, 1, ...

    It is :math:`\rho_t = \gamma_t / \gamma_0`, where
    :math:`\gamma_t = \frac1n \sum_i (x_i - \bar x)(x_{i+t} - \bar x)` is averaged over chains
    (Geyer, 1992, "Practical Markov chain Monte Carlo", Statistical Science 7(4)).

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.
    max_lag : int, optional
        The last lag to return. By default all are returned.

    Returns
    -------
    ndarray, shape (lags, p)

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=20_000).repeat(2)
    >>> autocorrelation(draws, max_lag=1).round(1)
    array([[1. ],
           [0.5]])
    """
    stop = None if max_lag is None else as_count(max_lag, "max_lag", minimum=0) + 1

    def correlation(x: Array) -> Array:
        if not np.ptp(x, axis=1).any():
            raise PMCError("autocorrelation is undefined: a column is constant in every chain")
        covariance = convergence.autocovariance(x / np.ptp(x))
        return np.asarray(covariance[:stop] / covariance[0])

    return _each_column(correlation, draws).T


def _each_column(statistic: Callable[[Array], Any], draws: DrawsLike) -> Array:
    chains = unweighted(as_draws(draws), "the draws")
    if reason := mixing.why_undefined(chains):
        raise PMCError(reason)
    results = []
    for j in range(chains.values.shape[2]):
        x = np.ascontiguousarray(chains.values[:, :, j])
        if np.ptp(x) == 0:
            raise PMCError(
                f"diagnostics are undefined: {chains.column(j)} is constant at {x[0, 0]:g}. "
                "Either the sampler is stuck, or the column is fixed and should be left out"
            )
        results.append(statistic(x))
    return np.array(results)
