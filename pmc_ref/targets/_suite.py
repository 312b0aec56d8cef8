"""Targets that are each hard in a different way, for one parametrised test."""

from typing import Any

import numpy as np
from scipy import linalg, special

from pmc_ref._core.checks import Array
from pmc_ref.targets._base import Formula, SmoothTarget
from pmc_ref.targets._curved import banana, funnel
from pmc_ref.targets._gaussian import gaussian, gaussian_mixture
from pmc_ref.targets._posteriors import Bioassay, EightSchools, Pumps, StackLoss


class HeavyTails(Formula):
    """A spherical Student t."""

    DF = 3

    def __init__(self) -> None:
        super().__init__("heavy_tails", 3)

    def _formula(self, x: Any, xp: Any) -> Any:
        power = (self.DF + self.dim) / 2
        level = special.gammaln(power) - special.gammaln(self.DF / 2)
        level -= self.dim / 2 * np.log(np.pi * self.DF)
        return level - power * xp.log1p((x**2).sum(axis=1) / self.DF)

    def _gradient(self, x: Array) -> Array:
        return np.asarray(-(self.DF + self.dim) * x / (self.DF + (x**2).sum(axis=1, keepdims=True)))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        precisions = rng.chisquare(self.DF, (size, 1)) / self.DF
        return np.asarray(rng.standard_normal((size, self.dim)) / np.sqrt(precisions))

    def _moments(self) -> tuple[Array, Array]:
        return np.zeros(self.dim), np.eye(self.dim) * self.DF / (self.DF - 2)


class Ring(Formula):
    """A uniform angle, and a squared radius that is Gamma(25, rate 25)."""

    SHAPE = 25

    def __init__(self) -> None:
        super().__init__("ring", 2)

    def _formula(self, x: Any, xp: Any) -> Any:
        a, square = self.SHAPE, (x**2).sum(axis=1)
        level = a * np.log(a) - special.gammaln(a) - np.log(np.pi)
        return level + (a - 1) * xp.log(square) - a * square

    def _gradient(self, x: Array) -> Array:
        a, square = self.SHAPE, (x**2).sum(axis=1, keepdims=True)
        return np.asarray(2 * x * ((a - 1) / square - a))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        angle = rng.uniform(0, 2 * np.pi, size)
        radius = np.sqrt(rng.gamma(self.SHAPE, 1 / self.SHAPE, size))
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

    def _moments(self) -> tuple[Array, Array]:
        return np.zeros(2), np.eye(2) / 2


class Edges(Formula):
    """A standard normal that is cut down to the positive quadrant, with its mode in the corner."""

    def __init__(self) -> None:
        super().__init__("edges", 2, low=0)

    def _formula(self, x: Any, xp: Any) -> Any:
        return xp.where((x >= 0).all(axis=1), np.log(2 / np.pi) - (x**2).sum(axis=1) / 2, -np.inf)

    def _gradient(self, x: Array) -> Array:
        return -x

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        return np.abs(rng.standard_normal((size, 2)))

    def _moments(self) -> tuple[Array, Array]:
        return np.full(2, np.sqrt(2 / np.pi)), np.eye(2) * (1 - 2 / np.pi)


def suite() -> dict[str, SmoothTarget]:
    """Return thirteen targets with exact draws, moments and gradients, each under its name.

    Their log densities are normalised, and also take JAX arrays, so ``jax.grad`` applies to them.
    All but ``edges`` have the whole of space as their support.

    =================== == ==================================================================
    Name                p  What is hard about it
    =================== == ==================================================================
    ``correlated``      5  Gaussian, with a correlation of 0.95 between neighbours
    ``badly_scaled``    5  Gaussian, with standard deviations from 0.01 to 100
    ``many_dimensions`` 30 Standard Gaussian
    ``banana``          2  A curved ridge; see `banana`
    ``funnel``          10 A scale that varies over orders of magnitude; see `funnel`
    ``two_modes``       2  Modes of unequal weight and width, far apart
    ``heavy_tails``     3  Student's t with 3 degrees of freedom
    ``ring``            2  No mass near its mean
    ``edges``           2  A standard Gaussian on the positive quadrant
    ``eight_schools``   10 The centred hierarchical model, whose posterior is a funnel
    ``pumps``           11 Hierarchical Poisson rates, some of them very skewed
    ``stack_loss``      5  A linear regression on raw covariates, with unknown noise
    ``bioassay``        2  A logistic regression on twenty animals
    =================== == ==================================================================

    The last four are posteriors of real data, and have ``names``. The data are those of Rubin
    (1981), "Estimation in parallel randomized experiments"; Gaver and O'Muircheartaigh (1987),
    "Robust empirical Bayes analyses of event rates"; Brownlee (1965), "Statistical Theory and
    Methodology in Science and Engineering"; and Racine, Grieve, Flühler and Smith (1986),
    "Bayesian methods in practice".

    Returns
    -------
    dict of str to SmoothTarget

    Examples
    --------
    >>> schools = suite()["eight_schools"]
    >>> print(schools.names[1], schools.mean[1].round(2))
    mu 4.4
    """
    made = {
        "correlated": gaussian(np.zeros(5), linalg.toeplitz(0.95 ** np.arange(5))),
        "badly_scaled": gaussian(np.zeros(5), np.geomspace(0.01, 100, 5) ** 2),
        "many_dimensions": gaussian(np.zeros(30), 1),
        "banana": banana(),
        "funnel": funnel(),
        "two_modes": gaussian_mixture([0.7, 0.3], [[-3, 0], [3, 2]], [1, 0.25]),
    }
    for name, target in made.items():
        target.name = name
    others = (HeavyTails(), Ring(), Edges(), EightSchools(), Pumps(), StackLoss(), Bioassay())
    return made | {target.name: target for target in others}
