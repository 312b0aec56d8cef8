"""Summarising every factor, wherever `workers` puts it, and combining the results."""

from dataclasses import replace
from functools import partial

import numpy as np

from pmc_ref._core.checks import PointFunction, check_rng
from pmc_ref._core.workers import Mapper, attempt_all, results
from pmc_ref._draws import Columns, FactorsLike
from pmc_ref._draws.factors import as_factors, notes_on
from pmc_ref.errors import PMCError, concerning
from pmc_ref.fusion._bounds import Bounds
from pmc_ref.fusion._fitted import multiply
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary, fit_summary
from pmc_ref.results import Estimate


def fuse(
    samples: FactorsLike,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    bounds: Bounds = None,
    shared_prior: PointFunction | None = None,
    workers: int | Mapper = 1,
) -> Product:
    r"""Return the product :math:`\pi^* \propto \pi_1 \cdots \pi_K` of factors given by draws.

    It does what `summarize` on each factor and `combine` on the results would. As it has all the
    draws, its error bars also allow for features that only show in them together. The arguments
    are those of `estimate`; use this form to ask one product several questions, or to draw from it.

    References
    ----------
    Neiswanger, Wang and Xing (2014), "Asymptotically exact, embarrassingly parallel MCMC",
    Uncertainty in Artificial Intelligence 30.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> product = fuse([rng.gamma(3, size=10_000), rng.gamma(3, size=10_000)], rng=rng)
    >>> print(product.estimate().value.round(1), product.sample(100, rng=rng).shape)
    [2.5] (100, 1)
    """
    check_rng(rng)
    if isinstance(samples, list | tuple) and any(isinstance(s, Summary) for s in samples):
        raise PMCError("samples must hold draws; for summaries, use fusion.combine")
    factors = as_factors(samples, columns)
    jobs = [
        partial(fit_summary, draws, bounds, child, f"factor {k}")
        for k, (draws, child) in enumerate(zip(factors, spawn(rng, len(factors)), strict=True))
    ]
    outcomes = attempt_all(jobs, workers)
    for k, outcome in enumerate(outcomes):
        with concerning(k):
            results([outcome])
    summaries, fitted = zip(*outcomes, strict=True)
    product = multiply(summaries, [], shared_prior, rng, fitted)
    return replace(product, notes=notes_on(factors))


def estimate(
    samples: FactorsLike,
    h: PointFunction | None = None,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    bounds: Bounds = None,
    shared_prior: PointFunction | None = None,
    workers: int | Mapper = 1,
) -> Estimate:
    r"""Estimate an expectation under a product, by fitting each factor's density to its draws.

    .. math:: \hat\theta = \int h \prod_k \hat f_k \Big/ \int \prod_k \hat f_k

    The standard error covers sampling, autocorrelation, a shared seed and the fits' own error.
    `summarize` and `combine` describe the two steps.

    Parameters
    ----------
    samples : array_like or list
        An array ``(S, K, p)``, or a list of the K factors: each ``(S_k,)``, ``(S_k, p)``, chains,
        a DataFrame or a mapping.
    h : callable, optional
        Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.
    rng : numpy.random.Generator
        The source of randomness.
    columns : str, int or sequence of them, optional
        The shared parameters, by name or index.
    bounds : pair, sequence of pairs or mapping, optional
        ``(low, high)`` for every kept column, for each one, or for those that a mapping names.
    shared_prior : callable, optional
        A log density that every factor contains whole; the K - 1 extra copies are divided out.
    workers : int or map-like callable
        Where the factors are summarised. It does not change the result.

    Returns
    -------
    Estimate

    Raises
    ------
    OverlapError
        If the product lies outside some factor's draws.

    References
    ----------
    Neiswanger, Wang and Xing (2014), "Asymptotically exact, embarrassingly parallel MCMC",
    Uncertainty in Artificial Intelligence 30.

    Examples
    --------
    Beta(2, 5) times Beta(2, 5) is Beta(3, 9), whose mean is 1/4.

    >>> rng = np.random.default_rng(0)
    >>> samples = [rng.beta(2, 5, size=10_000), rng.beta(2, 5, size=10_000)]
    >>> print(estimate(samples, rng=rng, bounds=(0, 1)).value.round(2))
    [0.25]
    """
    return fuse(
        samples, rng=rng, columns=columns, bounds=bounds, shared_prior=shared_prior, workers=workers
    ).estimate(h)


def spawn(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Spawn generators that depend on the state of `rng` alone, not on what it spawned before."""
    return np.random.default_rng(rng.integers(2**63, size=4)).spawn(count)
