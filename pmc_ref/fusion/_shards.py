"""Summarising every factor, wherever `workers` puts it, and combining the results."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pmc_ref._core.checks import PointFunction, as_array, as_count, brief, check_rng
from pmc_ref._core.workers import Mapper, attempt_all
from pmc_ref._draws import Columns, as_draws
from pmc_ref._draws.factors import as_factors
from pmc_ref.errors import PMCError
from pmc_ref.fusion._combine import combine
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary, fit_summary
from pmc_ref.results import Estimate


class ShardError(PMCError):
    """`sample_shards` could not finish. The work that was done is kept here.

    Attributes
    ----------
    summaries : list of Summary or None
        One entry for each shard, None where it failed.
    failures : dict of int to Exception
        What went wrong in each failed shard. It is empty if only combining them failed.
    """

    def __init__(
        self,
        message: str,
        summaries: Sequence[Summary | None] = (),
        failures: dict[int, Exception] | None = None,
    ) -> None:
        super().__init__(message)
        self.summaries, self.failures = list(summaries), failures or {}


def fuse(
    samples: Any,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    bounds: Any = None,
    shared_prior: PointFunction | None = None,
    workers: int | Mapper = 1,
) -> Product:
    r"""Return the product :math:`\pi^* \propto \pi_1 \cdots \pi_K` of factors given by draws.

    It runs `summarize` on each factor and `combine` on the results. The arguments are those of
    `estimate`; use this form to ask one product several questions, or to draw from it.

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
        for k, (draws, child) in enumerate(zip(factors, _spawn(rng, len(factors)), strict=True))
    ]
    summaries = attempt_all(jobs, workers)
    for summary in summaries:
        if isinstance(summary, Exception):
            raise summary
    return combine(summaries, rng=rng, shared_prior=shared_prior)


def estimate(
    samples: Any,
    h: PointFunction | None = None,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    bounds: Any = None,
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


def sample_shards(
    log_densities: Sequence[PointFunction | Summary],
    initial: Any,
    size: int,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    bounds: Any = None,
    shared_prior: PointFunction | None = None,
    workers: int | Mapper = 1,
    **options: Any,
) -> Product:
    r"""Sample and summarise each shard where it runs, and return :math:`\prod_k \pi_k`.

    Each shard runs `pmc_ref.metropolis.sample` and `summarize` with a generator of its own, so
    the result does not depend on `workers`. Only summaries come back, for `combine`.

    Parameters
    ----------
    log_densities : sequence of callable or Summary
        One log density for each shard, with the prior to the power 1/K unless `shared_prior` is
        given. A `Summary` stands for a shard that is already done.
    initial : array_like
        Where every shard's chains start: ``(p,)`` or ``(chains, p)``.
    size : int
        The draws to keep from each chain.
    rng : numpy.random.Generator
        The source of randomness.
    columns, bounds, shared_prior
        As in `estimate`.
    workers : int or map-like callable
        A number of processes (-1 for every core), or a map such as a Dask ``client.map``.
    **options
        Passed to `pmc_ref.metropolis.sample`, such as ``chains`` or ``vectorized``.

    Returns
    -------
    Product

    Raises
    ------
    ShardError
        If a shard fails, or the summaries cannot be combined. It holds the finished summaries.

    References
    ----------
    Neiswanger, Wang and Xing (2014), "Asymptotically exact, embarrassingly parallel MCMC",
    Uncertainty in Artificial Intelligence 30.

    Examples
    --------
    >>> shards = [lambda x, c=c: -0.5 * (x[:, 0] - c) ** 2 for c in (0, 1, 2)]
    >>> product = sample_shards(shards, [0.0], 500, rng=np.random.default_rng(0))
    >>> print(product.estimate().value.round(1))
    [1.]
    """
    check_rng(rng)
    shards = [log_densities] if callable(log_densities) else list(log_densities)
    if len(shards) < 2 or not all(callable(s) or isinstance(s, Summary) for s in shards):
        raise PMCError("log_densities must be a list of two or more functions, one for each shard")
    settings = as_array(initial, "initial"), as_count(size, "size"), columns, bounds, options
    jobs = {
        k: partial(_sample_shard, shard, child, f"shard {k}", *settings)
        for k, (shard, child) in enumerate(zip(shards, _spawn(rng, len(shards)), strict=True))
        if not isinstance(shard, Summary)
    }
    done: list[Any] = shards.copy()
    failures: dict[int, Exception] = {}
    for k, outcome in zip(jobs, attempt_all(list(jobs.values()), workers), strict=True):
        done[k] = outcome
        if isinstance(outcome, Exception):
            done[k], failures[k] = None, outcome
    kept = "The finished summaries are in this error's .summaries"
    if failures:
        reasons = [f"shard {k} failed ({type(e).__name__}: {e})" for k, e in failures.items()]
        cause = failures[min(failures)]
        raise ShardError(f"{brief(reasons, 3)}. {kept}", done, failures) from cause
    try:
        return combine(done, rng=rng, shared_prior=shared_prior)
    except Exception as error:
        raise ShardError(f"the shards cannot be combined: {error}. {kept}", done) from error


def _sample_shard(
    log_density: PointFunction,
    rng: np.random.Generator,
    name: str,
    initial: Any,
    size: int,
    columns: Columns,
    bounds: Any,
    options: dict[str, Any],
) -> Summary:
    from pmc_ref import metropolis

    chains = metropolis.sample(log_density, initial, size, rng=rng, **options)
    return fit_summary(as_draws(chains, name, columns=columns), bounds, rng, name)


def _spawn(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """Spawn generators that depend on the state of `rng` alone, not on what it spawned before."""
    return np.random.default_rng(rng.integers(2**63, size=4)).spawn(count)
