"""From summaries that match to their product."""

from collections.abc import Iterable

import numpy as np

from pmc_ref._core.checks import PointFunction, brief, check_rng
from pmc_ref._core.density import checked_density
from pmc_ref.errors import PMCError, concerning
from pmc_ref.fusion._fitted import multiply
from pmc_ref.fusion._known import Known, as_log_density, is_known
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary


def combine(
    factors: Iterable[Summary | Known],
    *,
    rng: np.random.Generator,
    shared_prior: PointFunction | None = None,
) -> Product:
    r"""Multiply the densities that `summarize` fitted, and any that are known exactly.

    .. math:: \pi^*(x) \propto f_1(x) \cdots f_K(x) \big/ \mathrm{prior}(x)^{K - 1}

    is integrated by importance sampling, from a mixture that starts at every mode of the product
    and adapts to it.

    Parameters
    ----------
    factors : sequence of Summary, callable or distribution
        Two or more, of which at least one is a `Summary`. Summaries have the same columns, in any
        order if named, and the same bounds. A known factor is a log density from ``(n, p)`` to
        ``(n,)``, a frozen SciPy distribution or a `Target`, in the first summary's columns.
    rng : numpy.random.Generator
        The source of randomness.
    shared_prior : callable, optional
        A log density, from ``(n, p)`` to ``(n,)``, that each of the K summaries contains whole.
        Leave it out if each shard took the prior to the power 1/K.

    Returns
    -------
    Product
        With ``estimate(h)``, ``quantiles(probabilities)`` and ``sample(size, rng=rng)``.

    Raises
    ------
    OverlapError
        If the product lies outside some factor's draws, or is improper.
    PMCError
        If the summaries do not match, or dividing by `shared_prior` is unstable.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance sampling in general mixture
    classes", Statistics and Computing 18.

    Examples
    --------
    The product of N(0, 1) and N(2, 1) has mean 1.

    >>> from pmc_ref.fusion import summarize
    >>> rng = np.random.default_rng(0)
    >>> summaries = [summarize(rng.normal(mean, 1, 10_000), rng=rng) for mean in (0, 2)]
    >>> print(combine(summaries, rng=rng).estimate().value.round(1))
    [1.]

    A published measurement of 4 ± 1 moves it to 2.

    >>> from scipy import stats
    >>> print(combine([*summaries, stats.norm(4, 1)], rng=rng).estimate().value.round(1))
    [2.]
    """
    check_rng(rng)
    given = list(factors) if isinstance(factors, Iterable) else [factors]
    summaries = {k: factor for k, factor in enumerate(given) if isinstance(factor, Summary)}
    for k, factor in enumerate(given):
        if k not in summaries and not is_known(factor):
            raise PMCError(
                f"factors must be summaries, log densities or distributions, but item {k} is a "
                f"{type(factor).__name__}; use summarize for draws and Summary.load for a file",
                [k],
            )
    if len(given) < 2 or not summaries:
        raise PMCError(
            f"a product needs at least two factors, and a summary among them, not {len(given)} "
            f"with {len(summaries)}; for log densities alone, use fusion.refine"
        )
    places, first = list(summaries), min(summaries)
    for k in places:
        _require_match(summaries, first, k)
    known = []
    for k, factor in enumerate(given):
        if not isinstance(factor, Summary):
            with concerning(k) as name:
                log_density = as_log_density(factor, summaries[first].dim, name)
            known.append(checked_density(log_density, name=f"the log density of {name}"))
    try:
        return multiply(list(summaries.values()), known, shared_prior, rng)
    except PMCError as error:
        if error.factors and places[-1] >= len(places):  # a known factor comes before a summary
            error.cause = f"counting only the summaries, {error.cause}"
            error.factors = tuple(places[k] for k in error.factors)
        raise


def _require_match(summaries: dict[int, Summary], i: int, k: int) -> None:
    first, other = summaries[i], summaries[k]

    def columns(summary: Summary) -> str:
        return (
            f"columns {brief(summary.names)}" if summary.names else f"{summary.dim} unnamed columns"
        )

    if first.dim != other.dim or set(first.names or ()) != set(other.names or ()):
        raise PMCError(
            f"summary {i} has {columns(first)}, but summary {k} has {columns(other)}; "
            "summarize every factor with the same columns",
            [i, k],
        )
    for j, label in enumerate(first.names or range(first.dim)):
        ours, theirs = first.bounds[j], other.bounds[other.names.index(label) if other.names else j]
        if (ours != theirs).any():
            raise PMCError(
                f"column {label!r} has bounds {tuple(ours.tolist())} in summary {i}, but "
                f"{tuple(theirs.tolist())} in summary {k}; "
                "summarize every factor with the same bounds",
                [i, k],
            )
