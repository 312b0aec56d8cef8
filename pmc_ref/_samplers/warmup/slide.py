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
from pmc_ref._samplers.proposals import ReadyMade

#: The slopes to try: of a log spread, for each standard deviation of the driver.
_SLOPES = np.linspace(0, 2.4, 25)


@dataclass(frozen=True, repr=False, eq=False)
class Slide(ReadyMade):
    """Add a step s to the driver, or to its log, and multiply residual j by exp(slopes[j] s).

    The residuals are ``x @ to_residuals - offsets``. The step -s undoes the move, so the Hastings
    ratio is its Jacobian.
    """

    driver: int
    in_logs: bool
    sd: float
    slopes: Array
    offsets: Array
    to_residuals: Array
    from_residuals: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        step = self.sd * rng.standard_normal(len(x))
        residuals = x @ self.to_residuals - self.offsets
        y = x + (residuals * np.expm1(np.outer(step, self.slopes))) @ self.from_residuals
        now = x[:, self.driver]
        y[:, self.driver] = now * np.exp(step) if self.in_logs else now + step
        return y, step * (self.slopes.sum() + self.in_logs)

    def __repr__(self) -> str:
        return f"Slide(driver={self.driver})"


def find(records: Array, effective: float) -> list[Slide]:
    """Fit a slide for each funnel, up to four, in states whose last column is the log density."""
    x, log_q = records[:, :-1], records[:, -1]
    # A coordinate that comes close to zero, and stays positive, acts through its logarithm.
    in_logs = (x.min(axis=0) > 0) & (x.min(axis=0) < 0.3 * np.median(x, axis=0))
    z = np.where(in_logs, np.log(np.where(in_logs, x, 1)), x)
    # The density rises towards a neck.
    links = _standard(log_q) @ _standard(z) / len(z)
    slides = (
        _fit(x, int(k), bool(in_logs[k]), z[:, k], -np.sign(links[k]), min(effective, len(x)))
        for k in np.argsort(-np.abs(links))[:4]
        if abs(links[k]) > 0.25 and z[:, k].std() > 0  # which can underflow
    )
    # At a pole, a step in the logarithm is worth having even if it rescales nothing else.
    at_pole = poles(x)
    return [slide for slide in slides if slide.slopes.any() or at_pole[slide.driver]]


def poles(x: Array) -> Any:
    """Tell which coordinates are positive and pile up at zero, over many orders of magnitude."""
    least, low, median = np.sort(x, axis=0)[[0, len(x) // 20, len(x) // 2]]
    return (least > 0) & (low < 0.02 * median)  # under a flat density, the ratio is 0.1


def _fit(x: Array, driver: int, in_logs: bool, z: Array, sign: float, effective: float) -> Slide:
    """Regress each coordinate on those before it, with a spread that is exponential in `z`."""
    p, sd = x.shape[1], float(z.std())
    rest = np.delete(np.arange(p), driver)
    # Use the narrower half of the states, and most of all the very narrowest.
    ranks = np.unique((np.linspace(0, 1, 1000) ** 3 * len(z) / 2).astype(int))
    narrow = np.argsort(sign * z)[ranks]
    points, height = x[narrow][:, rest], np.maximum(sign * (z[narrow] - z.mean()) / sd, -10)
    height -= height.mean()
    costs, fits = [], []
    for slope in _SLOPES:
        weights = np.exp(-2 * slope * height) / len(narrow)
        mean = weights @ points / weights.sum()
        centred = (points - mean) * np.sqrt(weights[:, np.newaxis])
        cov = centred.T @ centred
        root = np.linalg.cholesky(cov + np.diag(1e-12 * np.diag(cov) + 1e-200))
        rows = np.linalg.inv(root / np.diag(root))
        # Minus the log likelihood of each coordinate, and a price for any slope but 0.
        costs.append(np.log(np.diag(root)) + (0.02 + 5 / effective) * (slope > 0))
        fits.append(np.column_stack([rows, rows @ mean]))
    best = np.argmin(costs, axis=0)
    chosen = np.array(fits)[best, np.arange(p - 1)]
    slopes, offsets, matrix = np.zeros(p), np.zeros(p), np.eye(p)
    slopes[rest], offsets[rest] = sign * _SLOPES[best] / sd, chosen[:, -1]
    matrix[np.ix_(rest, rest)] = chosen[:, :-1].T
    inverse = np.asarray(np.linalg.inv(matrix), dtype=float)
    step = min(1.2 * sd, 30) if in_logs else 1.2 * sd  # or its exponential could overflow
    return Slide(driver, in_logs, step, slopes, offsets, matrix, inverse)


def _standard(values: Array) -> Array:
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300))
