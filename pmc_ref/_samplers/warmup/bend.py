"""A proposal that follows a curved ridge, such as Rosenbrock's.

A straight step soon leaves a thin ridge, and no fitted distribution reaches along a part that
warm-up has not seen. So move one coordinate, the driver, and carry the others along a parabola
in it.
"""

from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.proposals import ReadyMade


@dataclass(frozen=True, repr=False, eq=False)
class Bend(ReadyMade):
    """Step along the curve ``linear * t + square * t**2``, with t the driver's standard score.

    The move is a shear, which keeps volume, and the opposite step undoes it. So it is symmetric.
    """

    driver: int
    mean: float
    sd: float
    linear: Array
    square: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        t = (x[:, [self.driver]] - self.mean) / self.sd
        step = 1.5 * rng.standard_normal(t.shape)
        return x + step * (self.linear + (2 * t + step) * self.square), np.zeros(len(x))

    def __repr__(self) -> str:
        return f"Bend(driver={self.driver})"


def find(x: Array, effective: float) -> list[Bend]:
    """Fit a bend for each curved ridge, up to four, in states worth `effective` draws."""
    x = x[:: 1 + len(x) // 4000]
    n, p = x.shape
    mean, sd = x.mean(axis=0), x.std(axis=0)
    if not sd.all() or min(effective, n) < 5 * p:
        return []
    z = (x - mean) / sd
    # A coordinate drives a ridge if the others predict its square, beyond what it does itself.
    skews = (z**3).mean(axis=0)
    squares = z**2 - 1 - skews * z
    total = (squares**2).sum(axis=0)
    left = ((squares - z @ np.linalg.lstsq(z, squares, rcond=None)[0]) ** 2).sum(axis=0)
    drivers = np.flatnonzero((left < 0.3 * total) & (total > 1e-6 * n))
    bends = []
    for k in drivers[np.argsort(left[drivers] / total[drivers])][:4]:
        square = squares[:, k] @ z / total[k]
        linear = z[:, k] @ z / n - skews[k] * square
        square[k], linear[k] = 0, 1  # exactly, as the step back relies on it
        bends.append(Bend(int(k), mean[k], sd[k], linear * sd, square * sd))
    return bends
