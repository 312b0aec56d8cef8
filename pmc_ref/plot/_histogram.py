"""Columns of draws or of a distribution, and histograms of them that share their bins."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from pmc_ref import targets
from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, DrawsLike, as_draws
from pmc_ref._draws.draws import column_names, find_column
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import PMCError
from pmc_ref.fusion import Product
from pmc_ref.plot._style import plain

type Plottable = DrawsLike | targets.TargetLike | Product


def sample(distribution: Plottable, *, name: str = "the distribution") -> Draws:
    """Return the draws that stand for a distribution, or for other draws, in every plot.

    A distribution gives enough draws for smooth curves, always the same ones. Weighted draws are
    repeated in proportion to their weights. To show one distribution in many panels, call this
    once and pass the result to each.

    Parameters
    ----------
    distribution : Target, frozen scipy.stats distribution, fusion.Product or draws
        What is to be shown.
    name : str
        What to call it in messages.

    Returns
    -------
    Draws
        Without weights.

    Examples
    --------
    >>> from pmc_ref import as_draws
    >>> sample(as_draws([0.5, 0.7], weights=[1, 3])).points.ravel()
    array([0.5, 0.7, 0.7, 0.7])
    """
    rng = np.random.default_rng(0)  # fixed, so that a picture depends on its arguments alone
    if isinstance(distribution, Product):
        size = max(20_000, 200_000 // distribution.dim)
        return Draws(distribution.sample(size, rng=rng)[np.newaxis], distribution.names)
    if any(callable(getattr(distribution, key, None)) for key in ("rvs", "icdf", "log_density")):
        # A picture gives no verdict, so it may show a SciPy law that could not be the truth.
        convert = targets.as_target if hasattr(distribution, "log_density") else targets.from_scipy
        target = convert(cast(targets.TargetLike, distribution))
        size = min(500_000, 5_000_000 // target.dim)
        return Draws(target.sample(size, rng=rng)[np.newaxis])
    return unweighted(as_draws(cast(DrawsLike, distribution), name=name), name)


def pick(draws: Draws, column: int | str) -> tuple[int, str]:
    """Return a column's position and its label."""
    p = draws.values.shape[2]
    j = find_column(column, draws.names, p, "draws")
    return j, plain(column_names(draws.names, p)[j])


def matching(j: int, first: Draws, other: Draws, name: str) -> Array:
    """Return the values of `other` for column `j` of `first`: by name, if both have names."""
    p = other.values.shape[2]
    if first.names and other.names:
        return other.points[:, find_column(first.names[j], other.names, p, name)]
    if p != first.values.shape[2]:
        raise PMCError(
            f"{name} has {p} columns, where {first.values.shape[2]} are needed; give all the "
            "same columns, or name them"
        )
    return other.points[:, j]


def window(x: Array) -> tuple[float, float]:
    """Return the range of `x`, without thin or heavy tails that would squash the rest."""
    low, lower, upper, high = np.quantile(x, [0.001, 0.1, 0.9, 0.999])
    pad, reach = (high - low) / 50, 2 * (upper - lower) or np.inf
    return max(x.min(), low - pad, lower - reach), min(x.max(), high + pad, upper + reach)


def bin_edges(columns: Sequence[Array], count: int) -> Array:
    """Return about `count` bins for all of `columns`. Whole numbers are kept off the edges."""
    lows, highs = zip(*map(window, columns), strict=True)
    low, high = min(lows), max(highs)
    if max(-low, high) < 2**50 and all((x == x.round()).all() for x in columns):
        width = max(1, round((high - low) / count))
        return np.asarray(
            np.arange(np.floor(low), np.ceil(high) + width + 1, width, dtype=float) - 0.5
        )
    if high - low <= 1e-13 * abs(high):  # a constant
        pad = abs(high) / 100 or 1
        low, high = low - pad, high + pad
    return np.linspace(low, high, count + 1)


def bin_count(size: int) -> int:
    """Return a number of bins that grows as the cube root of the draws."""
    return int(np.clip(1.3 * size ** (1 / 3), 10, 50))


def heights(x: Array, edges: Array) -> Array:
    """Return each bin's density. Draws out of view still count in the total."""
    return np.asarray(np.histogram(x, edges)[0] / (len(x) * np.diff(edges)))


def centres(edges: Array) -> Array:
    return np.asarray(edges[:-1] + np.diff(edges) / 2)


def with_unseen(label: str, x: Array, edges: Array) -> str:
    """Add to an axis label the share of draws beyond its ends, if that is 1% or more."""
    unseen = np.mean((x < edges[0]) | (x > edges[-1]))
    return f"{label} ({unseen:.0%} out of view)" if unseen >= 0.01 else label
