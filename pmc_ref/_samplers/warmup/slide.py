"""A proposal that slides along a funnel, as in a hierarchical model written in centred form.

One coordinate, the driver, sets the spread of some others. A step in the driver alone must be
tiny, and no fitted distribution reaches down a neck that warm-up has not seen. So move the driver
and rescale the others with it, which is a step in the non-centred form (Yu and Meng, 2011, "To
center or not to center", Journal of Computational and Graphical Statistics 20(3)).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import Proposal
from pmc_ref._samplers.warmup.tails import DrivenMove, Driver

#: The slopes to try: of a log spread, for each standard deviation of the driver.
_SLOPES = np.linspace(0, 2.4, 25)
#: The log likelihood that a slope must gain for each state. A slope of about a third gains this.
_SLOPE_PRICE = 0.04
#: The step, in the driver's standard deviations. It is the best for a walk in one dimension.
_STEP = 2.4


@dataclass(frozen=True, repr=False, eq=False)
class Slide(DrivenMove):
    """Add a step s to the driver's score, and multiply residual j by exp(slopes[j] s).

    The score is lowest in the neck. The residuals are ``x @ to_residuals - offsets``. The step -s
    undoes the move, so the Hastings ratio is its Jacobian.
    """

    slopes: Array
    offsets: Array
    to_residuals: Array
    from_residuals: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        step = _STEP * rng.standard_normal(len(x))
        y = x + (self.residuals(x) * np.expm1(np.outer(step, self.slopes))) @ self.from_residuals
        y[:, self.driver.index] = self.driver.moved(x, step)
        return y, step * (self.slopes.sum() + self.driver.sd * self.driver.in_logs)

    def residuals(self, x: Array) -> Array:
        return np.asarray(x @ self.to_residuals - self.offsets)

    def refitted(self, x: Array, effective: float) -> Slide:
        return _fit(self.driver, x, effective)

    def across(self, x: Array) -> Proposal:
        def widths(x: Array) -> Array:
            return np.exp(np.outer(self.driver.score(x), self.slopes))

        sds = (self.residuals(x) / widths(x)).std(axis=0) * 2 / np.sqrt(x.shape[1])
        sds[self.driver.index] = 0  # the widths are then the same on the way back
        return lambda x, rng: (x + rng.normal(0, sds * widths(x)) @ self.from_residuals, 0)

    def tails(self) -> tuple[int, ...]:
        return (-1,) if self.slopes.any() else ()

    def __repr__(self) -> str:
        return f"Slide(driver={self.driver.index})"


def find(records: Array, effective: float) -> list[Slide]:
    """Fit a slide for each funnel, up to four, in states whose last column is the log density."""
    x, log_q = records[:, :-1], records[:, -1]
    # A coordinate that comes close to zero, and stays positive, acts through its logarithm.
    in_logs = (x.min(axis=0) > 0) & (x.min(axis=0) < 0.3 * np.median(x, axis=0))
    z = np.where(in_logs, np.log(np.where(in_logs, x, 1)), x)
    # The density rises towards a neck.
    correlations = _standard(log_q) @ _standard(z) / len(z)
    sds = np.minimum(z.std(axis=0), np.where(in_logs, 12, np.inf))  # or a step could overflow
    drivers = [
        Driver(int(k), z[:, k].mean(), -np.sign(correlations[k]) * sds[k], bool(in_logs[k]))
        for k in np.argsort(-np.abs(correlations))[:4]
        if abs(correlations[k]) > 0.25 and sds[k] > 0  # which can underflow
    ]
    slides = [_fit(driver, x, effective) for driver in drivers]
    # At a pole, a step in the logarithm is worth having even if it rescales nothing else.
    at_pole = poles(x)
    return [slide for slide in slides if slide.slopes.any() or at_pole[slide.driver.index]]


def poles(x: Array) -> Any:
    """Tell which coordinates are positive and pile up at zero, over many orders of magnitude."""
    least, low, median = np.sort(x, axis=0)[[0, len(x) // 20, len(x) // 2]]
    return (least > 0) & (low < 0.02 * median)  # under a flat density, the ratio is 0.1


def _fit(driver: Driver, x: Array, effective: float) -> Slide:
    """Regress each coordinate on those before it, with a log spread linear in the driver."""
    p = x.shape[1]
    rest = np.delete(np.arange(p), driver.index)
    # Use the narrower half of the states, and most of all the very narrowest.
    ranks = np.unique((np.linspace(0, 1, 1000) ** 3 * len(x) / 2).astype(int))
    narrow = x[np.argsort(driver.score(x))[ranks]]
    points, scores = narrow[:, rest], np.maximum(driver.score(narrow), -10)
    scores -= scores.mean()
    price = _SLOPE_PRICE + 5 / min(effective, len(x))
    costs, fits = [], []
    for slope in _SLOPES:
        widths = np.exp(slope * scores)
        matrix, offsets = _regressions(points, widths**-2)
        # Minus a Laplace log likelihood, which outliers sway little, and a price for any slope.
        spreads = (np.abs(points @ matrix.T - offsets) / widths[:, np.newaxis]).mean(axis=0)
        costs.append(np.log(spreads + 1e-300) + price * (slope > 0))
        fits.append(np.column_stack([matrix, offsets]))
    # In the neck, the rescaled coordinates are too small to show their effect on the others.
    fits[0] = np.column_stack(_regressions(x[:, rest], np.ones(len(x))))
    best = np.argmin(costs, axis=0)
    chosen = np.array(fits)[best, np.arange(p - 1)]
    slopes, offsets, matrix = np.zeros(p), np.zeros(p), np.eye(p)
    slopes[rest], offsets[rest] = _SLOPES[best], chosen[:, -1]
    matrix[np.ix_(rest, rest)] = chosen[:, :-1].T
    return Slide(driver, slopes, offsets, matrix, np.asarray(np.linalg.inv(matrix), dtype=float))


def _regressions(x: Array, weights: Array) -> tuple[Array, Array]:
    """Regress each coordinate on those before it. The residuals are ``x @ matrix.T - offsets``."""
    mean = np.average(x, axis=0, weights=weights)
    cov = (x - mean).T * weights @ (x - mean)
    root = np.linalg.cholesky(cov + np.diag(1e-12 * np.diag(cov) + 1e-200))
    matrix = np.asarray(np.linalg.inv(root / np.diag(root)), dtype=float)
    return matrix, matrix @ mean


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300))
