"""The exact product, for factors whose log densities can be evaluated."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, PointFunction, as_array, as_count, brief, check_rng
from pmc_ref._core.density import checked_density
from pmc_ref._core.workers import Mapper, Workers, open_workers
from pmc_ref._draws import Columns, DrawsLike
from pmc_ref._stats.weights import systematic_resample
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion._bounds import Bounds
from pmc_ref.fusion._integrate import integrate
from pmc_ref.fusion._known import Known, as_log_density, is_known
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._search import MOST_MISSED, ModeSearch
from pmc_ref.fusion._start import Start, as_start
from pmc_ref.fusion._summary import Summary
from pmc_ref.results import Estimate

#: The points of the last round, by default. They give errors near 0.002 standard deviations.
SIZE = 2**15
#: If the weights are not sound by then, more rounds seldom help.
MOST_ROUNDS = 24
#: An improper product can look sound by chance, after the proposal has chased it for this long.
SUSPECT_ROUNDS = 10
#: Its tail is then probed at these multiples of the points' distances. Between the two, a tail that
#: has any mass to speak of loses more than `LEAST_FALL` in log mass.
STRETCHES, LEAST_FALL = (30, 900), 0.1
#: A log density is handed at most this many points at once, as it may hold points × rows numbers.
POINTS_PER_CALL = 4096


def refine(
    start: Product | Sequence[Summary | DrawsLike],
    log_densities: Iterable[Known],
    *,
    rng: np.random.Generator,
    size: int = SIZE,
    shared_prior: PointFunction | None = None,
    workers: int | Mapper = 1,
    columns: Columns = None,
    bounds: Bounds = None,
    vectorized: bool = True,
) -> Product:
    r"""Find the product of factors from their log densities, by adaptive importance sampling.

    In each round all shards evaluate the same points, and return one number a point:

    1. Draw points :math:`x_i` from a proposal :math:`q`, at first the Gaussian product.
    2. Weigh them by :math:`w_i = \prod_k \pi_k(x_i) / q(x_i)`.
    3. Refit :math:`q` to the weighted points, and repeat until the weights are sound.

    Then :math:`E^*[h] \approx \sum_i w_i h(x_i) / \sum_i w_i`, with plain sampling error.

    Parameters
    ----------
    start : Product, or list of Summary or of draws
        It only says where to look. The factors need not overlap, and their chains need not have
        mixed, so long as each mode was found by one of them.
    log_densities : sequence of callable or distribution
        One for each factor, from points ``(n, p)`` to ``(n,)``, with -inf outside its support.
        The points have the columns of the first entry of `start`, in that order.
    rng : numpy.random.Generator
        The source of randomness.
    size : int
        The points in the last round. A hard product gets more.
    shared_prior : callable, optional
        A log density that every one of `log_densities` contains whole. Leave it out if each shard
        took the prior to the power 1/K.
    workers : int or map-like callable
        A number of processes (-1 for every core), or a map such as a Dask ``client.map``. It does
        not change the result.
    columns : str, int or sequence of them, optional
        The columns of `start` that the log densities take, by name or index.
    bounds : pair, sequence of pairs or mapping, optional
        As in `summarize`. No point is outside them, or outside the bounds of a summary.
    vectorized : bool
        False if the log densities take one point ``(p,)`` at a time.

    Returns
    -------
    Product
        With ``log_normalizer`` and ``rounds`` too.

    Raises
    ------
    ShardError
        If a log density raises an error.
    PMCError
        If the weights never become sound, as when the product is improper, or if it has too many
        separate modes to reach them all.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance sampling in general mixture
    classes", Statistics and Computing 18.

    Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling", Journal
    of Machine Learning Research 25.

    Examples
    --------
    N(0, 1) and N(20, 1) do not overlap at all. Their product is N(10, 1/2).

    >>> rng = np.random.default_rng(0)
    >>> draws = [rng.normal(centre, 1, 200) for centre in (0, 20)]
    >>> shards = [lambda x, c=c: -0.5 * (x[:, 0] - c) ** 2 for c in (0, 20)]
    >>> product = refine(draws, shards, rng=rng)
    >>> print(product.estimate().value.round(2), product.log_normalizer.value.round(2))
    [10.] -99.43
    """
    check_rng(rng)
    shards = list(log_densities) if isinstance(log_densities, Iterable) else []
    if not shards or not all(map(is_known, shards)):
        raise PMCError("log_densities must be a list of functions or distributions, one a factor")
    begin = as_start(start, columns, bounds)
    functions = [as_log_density(s, len(begin.bounds), f"factor {k}") for k, s in enumerate(shards)]
    with open_workers(workers, functions) as pool:
        evaluate = partial(evaluate_shards, pool, len(shards), vectorized)
        return refine_from(begin, evaluate, rng, size, shared_prior)


def refine_with(
    start: Product | Sequence[Summary | DrawsLike],
    evaluate: Callable[[Array], ArrayLike],
    *,
    rng: np.random.Generator,
    size: int = SIZE,
    shared_prior: PointFunction | None = None,
    columns: Columns = None,
    bounds: Bounds = None,
) -> Product:
    """Do as `refine`, but reach the shards by your own means, such as files or MPI.

    Parameters
    ----------
    start, rng, size, shared_prior, columns, bounds
        As in `refine`.
    evaluate : callable
        Called once a round. It maps points ``(n, p)`` to all K shards' log densities, ``(K, n)``.
        The same seed and the same values lead to the same points.

    Returns
    -------
    Product

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> def evaluate(x):
    ...     return [-0.5 * (x[:, 0] - centre) ** 2 for centre in (1, 3)]
    >>> print(refine_with([rng.normal(size=100)], evaluate, rng=rng).estimate().value.round(2))
    [2.]
    """
    check_rng(rng)
    return refine_from(as_start(start, columns, bounds), evaluate, rng, size, shared_prior)


def refine_from(
    start: Start,
    evaluate: Callable[[Array], ArrayLike],
    rng: np.random.Generator,
    size: int,
    shared_prior: PointFunction | None,
) -> Product:
    """Find the modes, integrate, and refuse weights that are not sound."""
    size, terms = as_count(size, "size"), _Terms(evaluate, shared_prior)
    try:
        points = _search_and_integrate(terms, start, rng, size)
        problem = points.why_untrusted()
        if not problem and terms.rounds > SUSPECT_ROUNDS and not _falls_off(terms, points, start):
            problem = "the mass does not fall off with distance"
    except np.linalg.LinAlgError:
        if terms.busy:
            raise
        problem = "the proposal ran off to infinity, or collapsed onto a line"
    if problem:
        prior = " once the extra priors are divided out" if shared_prior else ""
        raise PMCError(
            f"the weights are not sound after {terms.rounds} rounds: {problem}. The product may be "
            f"improper{prior}, or very far from Gaussian",
            remedies=[
                Remedy("say where its support ends", "bounds="),
                Remedy("give the shards a proper prior"),
                Remedy("use more points", "size= in refine"),
            ],
        )
    method = f"refined in {terms.rounds} rounds, to {points.effective:,.0f} effective points"
    return Product(
        names=start.names,
        method=method,
        summaries=start.summaries,
        log_normalizer=Estimate(*points.log_total(), method),
        rounds=terms.rounds,
        _points=replace(points, source=None),  # the shards will be out of reach
        _bounds=start.bounds,
    )


def _search_and_integrate(
    terms: _Terms, start: Start, rng: np.random.Generator, size: int
) -> WeightedPoints:
    """Integrate from the centre, or from the modes that the search finds apart from it."""
    search = ModeSearch(start.centre, start.outlines, start.draws, start.bounds)
    searched = np.full((1, len(search.points)), -np.inf)

    def log_density(x: Array) -> Array:
        """Send the search's points with the first round, so that one mode costs no extra round."""
        nonlocal searched
        if terms.rounds:
            return terms(x)
        values, searched = np.hsplit(terms(np.vstack([x, search.points])), [len(x)])
        return values

    low, high = start.bounds.T
    points = integrate(
        log_density,
        start.centre,
        low,
        high,
        rng,
        size=size,
        wide=start.wide,
        rounds=MOST_ROUNDS,
        find_modes=lambda: search.modes(searched),
    )
    if (missed := search.missed_mass(searched, terms, points)) > MOST_MISSED:
        raise PMCError(
            f"the product has too many separate modes: some that hold about {missed:.1%} of its "
            "mass were seen, but not reached",
            remedies=[Remedy("keep to some of them, as by symmetry", "bounds=")],
        )
    return points


def _falls_off(terms: _Terms, points: WeightedPoints, start: Start) -> bool:
    """Tell whether ever larger shells hold less mass, in the columns that have no bound."""
    x = points.x[systematic_resample(points.weights, 100)]
    is_free = np.isinf(start.bounds).all(axis=1)
    if not is_free.any():
        return True
    steps = is_free * (x - np.median(x, axis=0))
    values = terms(np.vstack([x + (stretch - 1) * steps for stretch in STRETCHES]))
    log_volume = is_free.sum() * np.log(STRETCHES[1] / STRETCHES[0])
    with np.errstate(invalid="ignore", over="ignore"):
        near, far = values.sum(axis=0).reshape(2, -1)
        return bool(np.mean(far + log_volume - near > -LEAST_FALL) < 0.5)


class _Terms:
    """The shards' log densities ``(K, n)``, with the extra priors taken out. It counts rounds."""

    def __init__(
        self, evaluate: Callable[[Array], ArrayLike], shared_prior: PointFunction | None
    ) -> None:
        self.evaluate, self.rounds, self.busy = evaluate, 0, False
        self.prior = shared_prior and checked_density(shared_prior, name="shared_prior")

    def __call__(self, x: Array) -> Array:
        self.rounds, self.busy = self.rounds + 1, True
        values = as_array(self.evaluate(x.copy()), "the result of evaluate")
        self.busy = False
        if values.ndim != 2 or values.shape[1] != len(x) or not len(values):
            raise PMCError(f"evaluate must return shape (K, {len(x)}), not {values.shape}")
        if not self.prior:
            return values
        log_prior = self.prior(x)  # where the prior is zero, so is every factor
        share = (len(values) - 1) / len(values)
        with np.errstate(invalid="ignore"):
            return np.where(log_prior > -np.inf, values - share * log_prior, -np.inf)


class ShardError(PMCError):
    """Some shards could not finish. The work that was done is kept here.

    Attributes
    ----------
    summaries : list of Summary or None
        From `sample_shards`: one entry for each shard, None where it has no summary. To resume,
        pass it as ``done``.
    failures : dict of int to Exception
        What went wrong in each failed shard. It is empty if only combining them failed.
    """

    def __init__(
        self,
        message: str,
        summaries: Sequence[Summary | None] = (),
        failures: dict[int, Exception] | None = None,
    ) -> None:
        super().__init__(message, sorted(failures or ()))
        self.summaries, self.failures = list(summaries), failures or {}


def require_success(outcomes: dict[int, object]) -> None:
    """Raise `ShardError` if any shard's outcome is an exception."""
    if failures := {k: e for k, e in outcomes.items() if isinstance(e, Exception)}:
        reasons = [f"shard {k} failed ({type(e).__name__}: {e})" for k, e in failures.items()]
        raise ShardError(brief(reasons, 3), failures=failures) from failures[min(failures)]


def evaluate_shards(pool: Workers, count: int, vectorized: bool, x: Array) -> Array:
    """Have each of the `count` log densities that `pool` holds evaluate the points `x`."""
    outcomes = pool.submit([(k, partial(_evaluate, x, vectorized)) for k in range(count)])
    require_success(dict(enumerate(outcomes)))
    return np.array(outcomes)


def _evaluate(x: Array, vectorized: bool, log_density: PointFunction) -> Array:
    density = checked_density(log_density, vectorized=vectorized, check_values=False)
    starts = range(0, len(x), POINTS_PER_CALL)
    return np.concatenate([density(x[i : i + POINTS_PER_CALL]) for i in starts])
