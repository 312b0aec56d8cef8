"""A proposal that follows a curved ridge, such as Rosenbrock's.

A straight step soon leaves a thin ridge, and no fitted distribution reaches along a part that
warm-up has not seen. So move one coordinate, the driver, and carry the others along a polynomial
in it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import Proposal, RandomWalk, ReadyMade, pick
from pmc_ref._samplers.warmup.settle import Run
from pmc_ref._samplers.warmup.tails import follow

_MAX_DEGREE = 6
#: Steps, in the driver's standard deviations. Short ones are accepted even where the curve is off.
_STEP_SIZES = np.array([1.5, 1.5, 0.3])
#: A higher degree must shrink the log volume about the curve by this much, to be worth its wilder
#: extrapolation. Any curve at all must halve that volume.
_DEGREE_PRICE, _LEAST_GAIN = 0.03, np.log(2)


@dataclass(frozen=True, repr=False, eq=False)
class Bend(ReadyMade):
    """Step along a polynomial in the driver's standard score, with `coefficients` by falling power.

    The move is a shear, which keeps volume, and the opposite step undoes it. So it is symmetric.
    """

    driver: int
    mean: float
    sd: float
    coefficients: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        t = self.score(x)
        step = pick(_STEP_SIZES, len(x), rng) * rng.standard_normal(len(x))
        y = x + self.curve(t + step) - self.curve(t)
        y[:, self.driver] = x[:, self.driver] + self.sd * step  # the step back relies on it
        return y, np.zeros(len(x))

    def score(self, x: Array) -> Array:
        return (x[:, self.driver] - self.mean) / self.sd

    def curve(self, t: Array) -> Array:
        return np.vander(t, len(self.coefficients)) @ self.coefficients

    def across(self, states: Array) -> Proposal:
        """Return a walk with the shape of the states' scatter about the curve."""
        residuals = states - self.curve(self.score(states))
        root = np.linalg.qr(residuals - residuals.mean(axis=0)).R.T
        return RandomWalk(root * 2 / np.sqrt(states.size))

    def __repr__(self) -> str:
        return f"Bend(driver={self.driver}, degree={len(self.coefficients) - 1})"


def find(x: Array, effective: float) -> list[Bend]:
    """Fit a bend for each curved ridge, up to four, in states worth `effective` draws."""
    x = _thinned(x)
    n, p = x.shape
    mean, sd = x.mean(axis=0), x.std(axis=0)
    if not sd.all() or min(effective, n) < 5 * p:
        return []
    basis = np.linalg.qr((x - mean) / sd).Q
    gains = [_gains((x[:, k] - mean[k]) / sd[k], basis, effective).max() for k in range(p)]
    return [
        _fit(x, int(k), mean[k], sd[k], effective)
        for k in np.argsort(gains)[::-1][:4]
        if gains[k] > _LEAST_GAIN
    ]


def extend(bend: Bend, run: Run, x: Array, effective: float, draws: int) -> Bend:
    """Refit a bend to the states `x`, and to others as far along the ridge as `draws` need."""
    refit = partial(_fit, driver=bend.driver, mean=bend.mean, sd=bend.sd, effective=effective)
    score = bend.score
    bend, x = follow(run, bend, _thinned(x), score, refit, draws)
    return follow(run, bend, x, lambda x: -score(x), refit, draws)[0]


def _thinned(x: Array) -> Array:
    return x[:: 1 + len(x) // 4000]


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


def _fit(x: Array, driver: int, mean: float, sd: float, effective: float) -> Bend:
    t, basis = (x[:, driver] - mean) / sd, np.linalg.qr(x - x.mean(axis=0)).Q
    degree = 2 + int(_gains(t, basis, effective).argmax())
    coefficients = np.linalg.lstsq(np.vander(t, degree + 1), x)[0]
    return Bend(driver, mean, sd, np.asarray(coefficients, dtype=float))
