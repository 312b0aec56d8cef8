"""Weighted draws: when they can be trusted, and how they become an ordinary chain.

A chain that repeats each draw in proportion to its weight has the weighted averages. Its copies
stand side by side, so every error bar that allows for autocorrelation also counts what the weights
cost, and no estimator needs a second form.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.convergence import normal_scores
from pmc_ref._stats.mixing import MIN_ESS
from pmc_ref._stats.repeats import take_rows
from pmc_ref.errors import PMCError, Remedy

#: Above this Pareto shape, importance sampling converges too slowly to have an error bar (Vehtari,
#: Simpson, Gelman, Yao and Gabry, 2024, "Pareto smoothed importance sampling", JMLR 25).
MAX_PARETO_K = 0.7
#: A long tail of weights does no harm while the largest is under this share of their sum.
HARMLESS_SHARE = 0.01
#: Nested sampling's weights rest on estimated volumes, whose error no single run shows. It adds
#: about as much variance again as the draws' own, so only this share of their worth is claimed.
NESTED_SHARE = 0.4
#: Repeats are written out in full up to this many numbers. Longer chains are thinned evenly.
MAX_NUMBERS = 2**24
#: A chain's weights change about as fast as its slowest column. Those of sorted rows change by
#: less than this share of that.
_SMOOTH_SHARE = 0.1


def unweighted(draws: Draws, name: str) -> Draws:
    """Return weighted draws as a chain without weights, or refuse weights on too few draws."""
    if draws.weights is None or np.ptp(draws.weights) == 0:
        return replace(draws, weights=None)
    weights, (chains, _, p) = draws.weights.ravel(), draws.values.shape
    order, size = np.arange(len(weights)), len(weights)
    if are_repeats(weights):
        size = int(min(weights.sum(), max(MAX_NUMBERS // p, size)))
    else:
        require_sound(weights, name)
        if _is_sorted_output(draws):
            order = np.random.default_rng(0).permutation(size)  # any shuffle will do
            size = int(np.ceil(NESTED_SHARE * kish_size(weights)))
    rows = order[systematic_resample(weights[order], size)]
    return take_rows(draws, rows.reshape(1 if size % chains else chains, -1))


def are_repeats(weights: Array) -> bool:
    """Tell whether weights are whole numbers that count how long a chain stayed at each draw."""
    return bool((weights == np.round(weights)).all() and weights.max() < 2**32)


def systematic_resample(weights: Array, size: int, offset: float = 0.5) -> NDArray[np.intp]:
    """Return `size` indices in rising order, each as often as its weight asks, to within one."""
    ends = np.cumsum(weights / weights.max())
    marks = (np.arange(size) + offset) * (ends[-1] / size)
    return np.asarray(ends.searchsorted(marks, side="right"))


def require_sound(weights: Array, name: str) -> None:
    """Refuse importance weights that rest on a few draws."""
    size = kish_size(weights)
    if size < min(MIN_ESS, len(weights) / 2):
        detail = f"the {len(weights):,} draws are worth {size:.0f}"
    elif weights.max() > HARMLESS_SHARE * weights.sum() and (
        (k := pareto_k(np.log(weights[weights > 0]))) > MAX_PARETO_K
    ):
        detail = f"their tail has Pareto shape {k:.2f}, above {MAX_PARETO_K}"
    else:
        return
    raise PMCError(
        f"the weights of {name} rest on a few draws: {detail}",
        remedies=[Remedy("sample again from a proposal that is closer to the target and wider")],
    )


def kish_size(weights: Array) -> float:
    """Return how many equally weighted draws have the variance of these, (Σw)² / Σw²."""
    scaled = weights / np.abs(weights).max()
    return float(scaled.sum() ** 2 / (scaled**2).sum())


def pareto_k(log_weights: Array) -> float:
    """Return the shape k of a generalised Pareto fit to the largest weights.

    They have moments of order below 1 / k. The fit is that of Zhang and Stephens (2009), "A new
    and efficient estimation method for the generalized Pareto distribution", Technometrics 51(3).
    """
    n = log_weights.size
    largest = np.sort(log_weights, axis=None)[-1 - int(min(n / 5, 3 * np.sqrt(n))) :]
    excess = np.exp(largest[1:] - largest[-1]) - np.exp(largest[0] - largest[-1])
    excess = excess[excess > 1e-100]
    if (count := len(excess)) < 5:
        return -np.inf if largest[0] > largest[-1] - 1 else np.inf  # all equal, or a few huge
    # For a given θ = k / scale, the likeliest k is a mean. Average θ over a grid, by likelihood.
    grid = np.arange(30 + int(np.sqrt(count))) + 0.5
    thetas = (np.sqrt(len(grid) / grid) - 1) / (3 * excess[count // 4]) - 1 / excess[-1]
    thetas = thetas[thetas != 0]
    shapes = np.log1p(np.outer(thetas, excess)).mean(axis=1)
    likelihoods = count * (np.log(thetas / shapes) - shapes - 1)
    return float(np.log1p(special.softmax(likelihoods) @ thetas * excess).mean())


def _is_sorted_output(draws: Draws) -> bool:
    """Tell whether rows were ordered by their density, as in nested sampling, and not by time.

    Then the weights change smoothly from row to row while the points jump about, which no chain
    does.
    """
    assert draws.weights is not None
    if draws.log_density is not None:
        rises = np.diff(draws.log_density)
        if (rises >= 0).all() and rises.any():  # a flat density shows no order
            return True

    def roughness(x: Array) -> float:
        return float(np.mean(np.diff(normal_scores(x)) ** 2))

    slowest = min(map(roughness, np.moveaxis(draws.values, 2, 0)))
    return roughness(draws.weights) < _SMOOTH_SHARE * slowest
