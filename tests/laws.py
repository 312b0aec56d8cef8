"""Closed forms that the samplers' tests compare draws with."""

import numpy as np
from scipy import stats

from tests.tolerance import FALSE_ALARM, agrees

_EDGES = np.linspace(0, 1, 5)
#: The quadratic density's mass in each cell of a 4 by 4 grid, by integrating 6 (a² + b²).
_STRIPS = 2 * np.diff((_EDGES - 0.5) ** 3) / 4
CELLS = (_STRIPS[:, None] + _STRIPS).ravel()
#: E[a² b²] = 12 × (1/80) × (1/12), which makes the correlation of a² and b² equal to -0.185.
QUADRATIC = np.r_[0.5, 0.5, 7 / 60, 7 / 60, 0, 1 / 80, [11 / 32] * 2, CELLS]


def quadratic(x):
    squares = (x - 0.5) ** 2
    return np.where(squares.max(axis=1) <= 0.25, np.log(6 * squares.sum(axis=1)), -np.inf)


def quadratic_features(x):
    """Moments, marginal CDFs at 1/4, and the joint law's cells; their means are QUADRATIC."""
    a, b = (x - 0.5).T
    cells = np.minimum(4 * x, 3).astype(int) @ [4, 1]
    return np.c_[x, a * a, b * b, a * b, (a * b) ** 2, x <= 0.25, cells[:, None] == np.arange(16)]


def standard_normal(x):
    return -0.5 * (x * x).sum(axis=1)


def mean_agrees(values, truth):
    """Tell whether independent `values` ``(n, ...)``, n in the thousands, have mean `truth`."""
    return agrees(values.mean(axis=0), truth, values.std(axis=0, ddof=1) / np.sqrt(len(values)))


def chains_agree(chains, h, truth):
    """The same by Student's t on the chains' means, which uses none of our diagnostics."""
    means = np.array([h(chain).mean(axis=0) for chain in chains.draws])
    t = (means.mean(axis=0) - truth) / stats.sem(means)
    return bool(np.all(np.abs(t) <= stats.t.isf(FALSE_ALARM / (2 * t.size), len(means) - 1)))


def counts_agree(counts, chances):
    """Tell whether multinomial `counts` fit `chances`, by exact binomial tails."""
    law = stats.binom(counts.sum(), np.clip(chances, 0, 1))
    return bool(
        np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > FALSE_ALARM / 2 / len(counts)
    )
