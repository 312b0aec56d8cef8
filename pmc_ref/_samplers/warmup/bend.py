"""A proposal that follows a curved ridge, such as Rosenbrock's.

A straight step soon leaves a thin ridge, and no fitted distribution reaches along a part that
warm-up has not seen. So move one coordinate, the driver, and carry the others along a polynomial
in it.
"""

from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import ReadyMade, pick

_MAX_DEGREE = 6
#: Steps, in the driver's standard deviations. Short ones are accepted even where the curve is off.
_STEP_SIZES = np.array([[1.5], [1.5], [0.3]])
#: A higher degree must shrink the log volume about the curve by this much, to be worth its wilder
#: extrapolation. Any curve at all must halve that volume.
_DEGREE_PRICE, _LEAST_GAIN = 0.03, np.log(2)


@dataclass(frozen=True, repr=False, eq=False)
class Bend(ReadyMade):
    """Step along a polynomial in the driver's standard score, with `coefficients` by rising power.

    The move is a shear, which keeps volume, and the opposite step undoes it. So it is symmetric.
    """

    driver: int
    mean: float
    sd: float
    coefficients: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        t, powers = (x[:, [self.driver]] - self.mean) / self.sd, np.arange(len(self.coefficients))
        step = pick(_STEP_SIZES, len(x), rng) * rng.standard_normal(t.shape)
        y = x + ((t + step) ** powers - t**powers) @ self.coefficients
        y[:, self.driver] = x[:, self.driver] + self.sd * step[:, 0]  # the step back relies on it
        return y, np.zeros(len(x))

    def __repr__(self) -> str:
        return f"Bend(driver={self.driver}, degree={len(self.coefficients) - 1})"


def find(x: Array, effective: float) -> list[Bend]:
    """Fit a bend for each curved ridge, up to four, in states worth `effective` draws."""
    x = x[:: 1 + len(x) // 4000]
    n, p = x.shape
    mean, sd = x.mean(axis=0), x.std(axis=0)
    if not sd.all() or min(effective, n) < 5 * p:
        return []
    z = (x - mean) / sd
    basis = np.linalg.qr(z).Q
    bends = []
    for k in range(p):
        # Take the driver's powers, less their linear part. As far as the other coordinates predict
        # them, the volume about a curve is smaller than that about a line.
        powers = np.vander(z[:, k], _MAX_DEGREE + 1, increasing=True)
        curved = np.linalg.qr(powers).Q[:, 2:]
        unexplained = np.linalg.qr(curved - basis @ (basis.T @ curved)).R
        gains = -np.log(np.abs(np.diag(unexplained)) + 1e-300).cumsum()
        gains -= (_DEGREE_PRICE + p / min(effective, n)) * np.arange(1, _MAX_DEGREE)
        if gains.max() > _LEAST_GAIN:
            coefficients = np.linalg.lstsq(powers[:, : gains.argmax() + 3], z)[0] * sd
            bends.append((gains.max(), Bend(k, mean[k], sd[k], coefficients)))
    return [bend for _, bend in sorted(bends, key=lambda pair: -pair[0])[:4]]
