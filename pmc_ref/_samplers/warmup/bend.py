"""A proposal that follows a curved ridge, such as Rosenbrock's.

A straight step soon leaves a thin ridge, and no fitted distribution reaches along a part that
warm-up has not seen. So move one coordinate, the driver, and carry the others along a polynomial
in it.
"""

from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import Proposal, RandomWalk, pick
from pmc_ref._samplers.warmup.tails import DrivenMove, Driver

_MAX_DEGREE = 6
#: Steps, in the driver's standard deviations. Short ones are accepted even where the curve is off.
_STEP_SIZES = np.array([1.5, 1.5, 0.3])
#: A higher degree must shrink the log volume about the curve by this much, to be worth its wilder
#: extrapolation. Any curve at all must halve that volume.
_DEGREE_PRICE, _LEAST_GAIN = 0.03, np.log(2)


@dataclass(frozen=True, repr=False, eq=False)
class Bend(DrivenMove):
    """Step along a polynomial in the driver's standard score, with `coefficients` by falling power.

    The move is a shear, which keeps volume, and the opposite step undoes it. So it is symmetric.
    """

    coefficients: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        t = self.driver.score(x)
        step = pick(_STEP_SIZES, len(x), rng) * rng.standard_normal(len(x))
        y = x + self.curve(t + step) - self.curve(t)
        y[:, self.driver.index] = self.driver.moved(x, step)  # the step back relies on it
        return y, np.zeros(len(x))

    def curve(self, t: Array) -> Array:
        return np.asarray(np.vander(t, len(self.coefficients)) @ self.coefficients)

    def refitted(self, x: Array, effective: float) -> Bend:
        return _fit(self.driver, x, effective)

    def across(self, x: Array) -> Proposal:
        residuals = x - self.curve(self.driver.score(x))
        root = np.linalg.qr(residuals - residuals.mean(axis=0)).R.T
        return RandomWalk(root * 2 / np.sqrt(x.size))

    def tails(self) -> tuple[int, ...]:
        return -1, 1

    def __repr__(self) -> str:
        return f"Bend(driver={self.driver.index}, degree={len(self.coefficients) - 1})"


def find(x: Array, effective: float) -> list[Bend]:
    """Fit a bend for each curved ridge, up to four, in states worth `effective` draws."""
    x = x[:: 1 + len(x) // 4000]
    n, p = x.shape
    mean, sd = x.mean(axis=0), x.std(axis=0)
    if not sd.all() or min(effective, n) < 5 * p:
        return []
    drivers, basis = [Driver(k, mean[k], sd[k]) for k in range(p)], np.linalg.qr(x - mean).Q
    gains = np.array([_gains(driver.score(x), basis, effective).max() for driver in drivers])
    return [
        _fit(drivers[k], x, effective) for k in np.argsort(-gains)[:4] if gains[k] > _LEAST_GAIN
    ]


def _gains(t: Array, basis: Array, effective: float) -> Array:
    """Return how much each degree, from 2 up, shrinks the log volume about a curve in `t`.

    Take the powers of `t`, less their linear part. As far as the coordinates, whose orthonormal
    `basis` is given, predict them, the volume about a curve is smaller than that about a line.
    """
    n, p = basis.shape
    curved = np.linalg.qr(np.vander(t, _MAX_DEGREE + 1, increasing=True)).Q[:, 2:]
    unexplained = np.linalg.qr(curved - basis @ (basis.T @ curved)).R
    gains = -np.log(np.abs(np.diag(unexplained)) + 1e-300).cumsum()
    return np.asarray(gains - (_DEGREE_PRICE + p / min(effective, n)) * np.arange(1, _MAX_DEGREE))


def _fit(driver: Driver, x: Array, effective: float) -> Bend:
    t, basis = driver.score(x), np.linalg.qr(x - x.mean(axis=0)).Q
    degree = 2 + int(_gains(t, basis, effective).argmax())
    return Bend(driver, np.asarray(np.linalg.lstsq(np.vander(t, degree + 1), x)[0], dtype=float))
