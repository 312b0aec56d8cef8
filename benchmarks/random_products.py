"""Random products with exact answers: ``problem(seed)``.

A problem has K factors in p dimensions. In hidden coordinates u they have one of the `structures`.
The visible coordinates are x = shift + matrix @ u, where the matrix may rotate. In a curved problem
u₁ first gains a multiple of u₀². No truth uses the package's code.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import signal, special, stats

from benchmarks.composites import Composite
from benchmarks.solids import HELD_OUT, TUNING, Solids
from benchmarks.structures import Conditional, CrossedHumps, Gaussian, Separable, Spherical
from pmc_ref._draws import Draws


@dataclass(frozen=True)
class Truth:
    mean: np.ndarray  # (p,)
    sd: np.ndarray  # (p,)
    quantiles: np.ndarray  # (3, p), at structures.PROBABILITIES
    log_normalizer: float  # of the product of the K normalised densities

    @property
    def second_moment(self):
        return self.mean**2 + self.sd**2

    def standard_moments(self, x):
        """Return z and z² of the standardised points, whose exact means are 0 and 1."""
        z = (x - self.mean) / self.sd
        return np.stack([z, z**2], axis=1)


@dataclass(frozen=True)
class Problem:
    """K factors' draws and log densities, and the truth about their product."""

    seed: int
    count: int  # K
    p: int
    size: int  # rows of each factor
    sampler: str  # "independent", "chains", "sticky", "counts", "weights" or "metropolis"
    mapping: str  # "plain", "rotated" or "curved"
    hidden: Separable | Gaussian | Spherical | Conditional | CrossedHumps | Solids | Composite
    shift: np.ndarray
    matrix: np.ndarray
    bend: float

    @property
    def is_ordinary(self):
        return self.count <= 20 and self.p <= 8 and self.size >= 1000

    @cached_property
    def truth(self):
        mean, sd, quantiles, log_mass = self.hidden.truth(self.matrix, self.bend)
        log_mass -= (self.count - 1) * np.linalg.slogdet(self.matrix)[1]
        return Truth(self.shift + mean, sd, self.shift + quantiles, float(log_mass))

    @property
    def log_densities(self):
        """Each factor's normalised log density, from points (n, p) to (n,)."""
        return [partial(self.log_density, k) for k in range(self.count)]

    def log_density(self, k, x):
        u = np.linalg.solve(self.matrix, (x - self.shift).T).T
        if self.bend:
            u[:, 1] -= self.bend * u[:, 0] ** 2
        return self.hidden.logpdf(k, u) - np.linalg.slogdet(self.matrix)[1]

    def draw(self, replicate=0):
        """Return the K factors, as `Draws`. Each replicate is an independent set."""
        rng = np.random.default_rng([self.seed, 1, replicate])
        factors = []
        for k in range(self.count):
            z, weights = normal_scores(self.sampler, self.size, self.p, rng)
            u = self.hidden.from_scores(k, z)
            if self.bend:
                u[..., 1] += self.bend * u[..., 0] ** 2
            factors.append(Draws(self.shift + u @ self.matrix.T, weights=weights))
        return factors


def normal_scores(sampler, size, p, rng):
    """Return draws (chains, draws, p) of N(0, I) as the sampler makes them, and any weights."""
    z = rng.normal(size=(1, size, p))
    if sampler == "weights":  # importance sampling from a wider normal
        wider = 1 + 0.6 / np.sqrt(p)
        return wider * z, np.exp((1 - wider**2) * (z**2).sum(axis=2) / 2)
    if sampler == "counts":  # each state of a chain, with the number of steps that it was kept
        return z, rng.geometric(0.4, size=(1, size)).astype(float)
    if sampler == "sticky":  # those steps written out
        return z[:, np.cumsum(rng.random(size) < 0.4)].reshape(4, -1, p), None
    if sampler == "metropolis":
        return random_walk(size // 4, p, rng), None
    if sampler == "chains":
        z, correlation = z.reshape(4, -1, p), rng.uniform(0.3, 0.8)
        z[:, 1:] *= np.sqrt(1 - correlation**2)
        return signal.lfilter([1], [1, -correlation], z, axis=1), None
    return z, None


def random_walk(length, p, rng):
    """Return four Metropolis chains on N(0, I). How long they stay depends on where they are."""
    thinning = (p + 1) // 2
    steps = rng.normal(0, 2.4 / np.sqrt(p), (length * thinning, 4, p))
    z, states = rng.normal(size=(4, p)), []
    for step, allowed in zip(steps, rng.exponential(size=(len(steps), 4, 1)), strict=True):
        fall = (step * (z + step / 2)).sum(axis=1, keepdims=True)
        states.append(z := z + step * (fall < allowed))
    return np.stack(states[::thinning], axis=1)


def problem(seed, *, held_out=False, dependent=False, solids=False, composite=False):
    """Return the problem of a seed.

    With `held_out`, its families are those kept from tuning. With `dependent`, no choice of axes
    makes the coordinates independent in all the factors. With `solids`, they are not even Gaussian
    given one of them. A `composite` has independent blocks of such columns.
    """
    rng = np.random.default_rng([seed, 0, held_out])

    def pick(odds):
        return list(odds)[rng.choice(len(odds), p=special.softmax(np.log(list(odds.values()))))]

    count = pick({2: 22, 3: 18, 4: 12, 5: 12, 8: 10, 10: 11, 20: 11, 50: 4})
    p = pick({1: 24, 2: 22, 3: 18, 5: 16, 8: 12, 12: 4, 20: 4})
    size = pick({500: 10, 1000: 22, 2000: 26, 4000: 24, 10_000: 18})
    sampler = pick({"independent": 60, "chains": 20, "sticky": 5, "counts": 5, "weights": 10})
    structure = pick({"separable": 86, "gaussian": 8, "spherical": 6})
    mapping = pick({"plain": 48, "rotated": 46, "curved": 6}) if p > 1 else "plain"
    if composite:
        count, mapping = min(count, 10), pick({"plain": 50, "rotated": 50})
        hidden = Composite(count, rng, held_out)
        p = hidden.p
    elif solids:
        p, mapping = pick({2: 45, 3: 35, 5: 20}), pick({"plain": 50, "rotated": 50})
        count = min(count, 10)
        hidden = Solids(count, p, rng, HELD_OUT if held_out else TUNING)
    elif dependent:
        p, mapping = max(p, 2), pick({"plain": 50, "rotated": 50})
        hidden = pick({Conditional: 70, CrossedHumps: 30})(count, p, rng)
    elif structure == "gaussian":
        hidden, mapping = Gaussian(count, p, rng), "plain"
    elif structure == "spherical" and p > 1:
        hidden, mapping = Spherical(count, p, rng), "plain"
    else:
        hidden = Separable(count, p, rng, held_out)
    rotation = np.eye(p) if mapping == "plain" else stats.ortho_group.rvs(p, random_state=rng)
    units = np.exp(rng.normal(size=p))
    matrix = units[:, None] * rotation * np.exp(0.3 * rng.normal(size=p))
    bend = rng.uniform(0.05, 0.3) if mapping == "curved" else 0.0
    shift = units * rng.normal(size=p)
    return Problem(seed, count, p, size, sampler, mapping, hidden, shift, matrix, bend)
