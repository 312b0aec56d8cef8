"""Divide and conquer from start to finish: sample every shard, and multiply them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, PointFunction, as_array, as_count, check_rng
from pmc_ref._core.workers import Mapper, Workers, open_workers
from pmc_ref._draws import Columns, as_draws, find_columns
from pmc_ref.errors import PMCError
from pmc_ref.fusion._bounds import Bounds, as_bounds
from pmc_ref.fusion._combine import combine
from pmc_ref.fusion._fuse import spawn
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._refine import SIZE, ShardError, evaluate_shards, refine_from, require_success
from pmc_ref.fusion._start import Sketch, as_start, sketch_draws
from pmc_ref.fusion._summary import Summary, fit_summary


def sample_shards(
    log_densities: Sequence[PointFunction | Summary],
    initial: ArrayLike,
    size: int,
    *,
    rng: np.random.Generator,
    gradients: Sequence[PointFunction | None] | None = None,
    columns: Columns = None,
    bounds: Bounds = None,
    shared_prior: PointFunction | None = None,
    refine: bool = True,
    done: Sequence[Summary | None] | None = None,
    workers: int | Mapper = 1,
    **options: Any,
) -> Product:
    r"""Sample each shard where it runs, and return :math:`\prod_k \pi_k`.

    1. Each shard runs `pmc_ref.metropolis.sample` and `summarize`, with a generator of its own.
    2. `refine` starts from the summaries, and finds the exact product from the log densities.

    If `columns` leaves out local parameters, the shared ones have no log density to evaluate. Then
    step 2 is `combine`, and the result's ``method`` says so.

    Parameters
    ----------
    log_densities : sequence of callable or Summary
        One log density for each shard, with the prior to the power 1/K unless `shared_prior` is
        given. A `Summary` stands for a shard that is out of reach, and rules out refining.
    initial : array_like
        Where every shard's chains start: ``(p,)`` or ``(chains, p)``.
    size : int
        The draws to keep from each chain.
    rng : numpy.random.Generator
        The source of randomness.
    gradients : sequence of callable, optional
        The gradient of each log density, for Hamiltonian Monte Carlo.
    columns, bounds, shared_prior
        As in `estimate`.
    refine : bool
        False works from the draws alone.
    done : sequence of Summary or None, optional
        The ``summaries`` of a `ShardError`. Those shards are not sampled again, and with the same
        seed the result is that of an uninterrupted run.
    workers : int or map-like callable
        A number of processes (-1 for every core), or a map such as a Dask ``client.map``. It does
        not change the result.
    **options
        Passed to `pmc_ref.metropolis.sample`, such as ``chains`` or ``vectorized``.

    Returns
    -------
    Product

    Raises
    ------
    ShardError
        If a shard fails, or the shards cannot be combined. It holds the finished summaries.

    References
    ----------
    Neiswanger, Wang and Xing (2014), "Asymptotically exact, embarrassingly parallel MCMC",
    Uncertainty in Artificial Intelligence 30.

    Examples
    --------
    >>> shards = [lambda x, c=c: -0.5 * (x[:, 0] - c) ** 2 for c in (0, 1, 2)]
    >>> product = sample_shards(shards, [0.0], 500, rng=np.random.default_rng(0))
    >>> print(product.estimate().value.round(2))
    [1.]
    """
    check_rng(rng)
    given = [log_densities] if callable(log_densities) else list(log_densities)
    if len(given) < 2 or not all(callable(s) or isinstance(s, Summary) for s in given):
        raise PMCError("log_densities must be a list of two or more functions, one for each shard")
    gradients = _one_each(options.pop("gradient", gradients), "gradients", len(given))
    finished = _one_each(done, "done", len(given))
    if not all(summary is None or isinstance(summary, Summary) for summary in finished):
        raise PMCError("done must hold a Summary or None for each shard")
    finished = [s if isinstance(s, Summary) else d for s, d in zip(given, finished, strict=True)]

    start = np.atleast_1d(as_array(initial, "initial"))
    p = start.shape[-1]
    shared = list(range(p))
    if columns is not None:
        shared = find_columns(columns, options.get("names"), p, "each shard")
    obstacles = {
        "as some parameters are local": len(shared) < p,
        "as some shards were given as summaries": not all(map(callable, given)),
        "as asked": not refine,
    }
    obstacle = next((reason for reason, holds in obstacles.items() if holds), None)
    job = _Sampling(start, as_count(size, "size"), columns, bounds, not obstacle, options)

    shards = [_Shard(s if callable(s) else None, g) for s, g in zip(given, gradients, strict=True)]
    try:
        with open_workers(workers, shards) as pool:
            _sample_unfinished(pool, job, finished, rng)
            if not obstacle:
                evaluate = partial(evaluate_shards, pool, len(shards), job.vectorized)
                begin, order = as_start(finished, None, bounds), np.argsort(shared)
                return refine_from(begin, lambda x: evaluate(x[:, order]), rng, SIZE, shared_prior)
        product = combine(finished, rng=rng, shared_prior=shared_prior)
        return replace(product, method=f"{product.method}; from draws alone, {obstacle}")
    except Exception as error:
        summaries = [s if isinstance(s, Summary) else None for s in finished]
        kept = "The finished summaries are in this error's .summaries"
        if isinstance(error, ShardError):
            raise ShardError(f"{error}. {kept}", summaries, error.failures) from error.__cause__
        if not all(finished):
            raise
        raise ShardError(f"the shards cannot be combined: {error}. {kept}", summaries) from error


@dataclass(frozen=True)
class _Shard:
    """What a worker keeps of one shard. It stands for the shard's log density."""

    log_density: Any
    gradient: PointFunction | None

    def __call__(self, x: Array) -> Any:
        return self.log_density(x)


@dataclass(frozen=True)
class _Sampling:
    """How every shard is sampled and summarised."""

    initial: Array
    size: int
    columns: Columns
    bounds: Bounds
    will_refine: bool
    options: dict[str, Any]

    @property
    def vectorized(self) -> bool:
        return bool(self.options.get("vectorized", True))

    def __call__(self, name: str, rng: np.random.Generator, shard: _Shard) -> Summary | Sketch:
        from pmc_ref import metropolis

        options: dict[str, Any] = {**self.options, "gradient": shard.gradient}
        chains = metropolis.sample(shard.log_density, self.initial, self.size, rng=rng, **options)
        if chains.trapped_at is not None:  # they may not even show where to look
            chains.estimate()  # raises, with the cause
        draws = as_draws(chains, name=name, columns=self.columns)
        as_bounds(self.bounds, draws, name)  # draws outside the bounds are a failure in any case
        try:
            return fit_summary(draws, self.bounds, rng, name)[0]
        except PMCError:
            if not self.will_refine:
                raise
            # Too poor to fit, they still show where to look. The draws themselves never travel.
            return replace(sketch_draws(draws, name), draws=None)


def _sample_unfinished(
    pool: Workers, job: _Sampling, finished: list[Any], rng: np.random.Generator
) -> None:
    """Fill the gaps in `finished`. Every shard gets a generator, so that resuming changes none."""
    children = spawn(rng, len(finished))
    todo = [k for k, summary in enumerate(finished) if summary is None]
    tasks = [(k, partial(job, f"shard {k}", children[k])) for k in todo]
    outcomes = dict(zip(todo, pool.submit(tasks), strict=True))
    for k, outcome in outcomes.items():
        finished[k] = None if isinstance(outcome, Exception) else outcome
    require_success(outcomes)


def _one_each(values: Any, name: str, count: int) -> list[Any]:
    if values is None:
        return [None] * count
    if not isinstance(values, list | tuple) or len(values) != count:
        raise PMCError(f"{name} must be a list with one entry for each of the {count} shards")
    return list(values)
