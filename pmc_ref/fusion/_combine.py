"""From summaries that match to their product."""

from collections.abc import Iterable

import numpy as np

from pmc_ref._core.checks import PointFunction, brief, check_rng
from pmc_ref.errors import PMCError
from pmc_ref.fusion._fitted import multiply
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary


def combine(
    summaries: Iterable[Summary],
    *,
    rng: np.random.Generator,
    shared_prior: PointFunction | None = None,
) -> Product:
    r"""Multiply the densities that `summarize` fitted.

    .. math:: \pi^*(x) \propto f_1(x) \cdots f_K(x) \big/ \mathrm{prior}(x)^{K - 1}

    is integrated by importance sampling, from a mixture that starts at every mode of the product
    and adapts to it.

    Parameters
    ----------
    summaries : sequence of Summary
        Two or more, with the same columns, in any order if named, and the same bounds.
    rng : numpy.random.Generator
        The source of randomness.
    shared_prior : callable, optional
        A log density, from ``(n, p)`` to ``(n,)``, that every factor contains whole. Leave it out
        if each shard took the prior to the power 1/K.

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
    """
    check_rng(rng)
    factors = list(summaries) if isinstance(summaries, Iterable) else [summaries]
    for k, summary in enumerate(factors):
        if not isinstance(summary, Summary):
            raise PMCError(
                f"summaries must hold Summary objects, but item {k} is a {type(summary).__name__}; "
                "use summarize for draws and Summary.load for a file"
            )
        _require_match(factors[0], summary, k)
    if len(factors) < 2:
        raise PMCError(f"a product needs at least two summaries, not {len(factors)}")
    return multiply(factors, [], shared_prior, rng)


def _require_match(first: Summary, other: Summary, k: int) -> None:
    def columns(summary: Summary) -> str:
        return (
            f"columns {brief(summary.names)}" if summary.names else f"{summary.dim} unnamed columns"
        )

    if first.dim != other.dim or set(first.names or ()) != set(other.names or ()):
        raise PMCError(
            f"summary 0 has {columns(first)}, but summary {k} has {columns(other)}; "
            "summarize every factor with the same columns"
        )
    for j, label in enumerate(first.names or range(first.dim)):
        ours, theirs = first.bounds[j], other.bounds[other.names.index(label) if other.names else j]
        if (ours != theirs).any():
            raise PMCError(
                f"column {label!r} has bounds {tuple(ours.tolist())} in summary 0, but "
                f"{tuple(theirs.tolist())} in summary {k}; "
                "summarize every factor with the same bounds"
            )
