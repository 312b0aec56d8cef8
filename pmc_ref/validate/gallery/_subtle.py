"""Mistakes whose output looks right: small biases, exact marginals, one bad coordinate of many."""

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from pmc_ref import targets
from pmc_ref._core.checks import Array, PointFunction
from pmc_ref.validate.gallery._classic import EXPONENTIAL, NORMAL
from pmc_ref.validate.gallery._fault import Fault, accept


def _standard_normal(p: int) -> targets.SmoothTarget:
    return targets.gaussian(np.zeros(p), np.eye(p))


CORRELATED = targets.gaussian([0, 0], [[1, 0.3], [0.3, 1]])
NORMAL_5, NORMAL_10, NORMAL_50 = map(_standard_normal, (5, 10, 50))
CAUCHY = targets.from_scipy(stats.cauchy())
POISSON = targets.from_scipy(stats.poisson(4))
BETA_2_2 = targets.from_scipy(stats.beta(2, 2))


def unadjusted_langevin(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Langevin steps skip the Metropolis correction, and overstate the variance by 7%."""

    def drifted(x: Array) -> Array:
        return x + 0.5**2 / 2 * NORMAL.grad_log_density(x)

    y = drifted(x) + 0.5 * rng.normal(size=x.shape)
    hastings = ((y - drifted(x)) ** 2 - (x - drifted(y)) ** 2)[:, 0] / (2 * 0.5**2)
    return y if wrong else accept(NORMAL.log_density, x, y, rng, hastings)


def lopsided_leapfrog(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Hamiltonian Monte Carlo ends its trajectory with a whole momentum step, not a half."""
    size, start = 0.2, rng.normal(size=x.shape)
    y, momentum = x, start + size / 2 * NORMAL_5.grad_log_density(x)
    for last in [False] * 5 + [True]:
        y = y + size * momentum
        share = 0.5 if last and not wrong else 1
        momentum = momentum + share * size * NORMAL_5.grad_log_density(y)
    return accept(NORMAL_5.log_density, x, y, rng, (start**2 - momentum**2).sum(axis=1) / 2)


def centred_slice(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A slice sampler's bracket is centred on the state, then shifted to fit the support."""
    level = EXPONENTIAL.log_density(x) - rng.exponential(size=len(x))
    low = np.maximum(x - 1, 0) if wrong else x - 2 * rng.random(x.shape)
    high, y, waiting = low + 2, x.copy(), np.ones(len(x), dtype=bool)
    while waiting.any():
        y[waiting] = rng.uniform(low[waiting], high[waiting])
        waiting[waiting] = EXPONENTIAL.log_density(y[waiting]) < level[waiting]
        low, high = np.where(y < x, y, low), np.where(y > x, y, high)
    return y


def variance_as_deviation(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Gibbs passes the conditional variance, 0.91, where the standard deviation belongs."""
    scale = 0.91 if wrong else np.sqrt(0.91)
    first = rng.normal(0.3 * x[:, 1], scale)
    return np.column_stack([first, rng.normal(0.3 * first, scale)])


def greedy_scan(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Random-scan Gibbs slightly prefers the coordinate that is further out."""
    lean = 0.05 * np.sign(np.abs(x[:, 1]) - np.abs(x[:, 0])) if wrong else 0
    rows, chosen = np.arange(len(x)), (rng.random(len(x)) < 0.5 + lean).astype(int)
    y = x.copy()
    y[rows, chosen] = rng.normal(0.3 * x[rows, 1 - chosen], np.sqrt(0.91))
    return y


def second_try(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A rejected chain gets a second proposal, judged by the plain Metropolis ratio."""
    y = accept(BETA_2_2.log_density, x, x + 0.3 * rng.normal(size=x.shape), rng)
    again = accept(BETA_2_2.log_density, y, y + 0.3 * rng.normal(size=x.shape), rng)
    return np.where(y == x, again, y) if wrong else again


def growing_steps(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Steps grow a little in a Cauchy's tails, with no Hastings term for their change."""

    def scale(x: Array) -> Array:
        return 3 * (1 + x**2) ** 0.05

    y = x + scale(x) * rng.normal(size=x.shape)
    back, forth = (-np.log(scale(s)) - ((y - x) / scale(s)) ** 2 / 2 for s in (y, x))
    return accept(CAUCHY.log_density, x, y, rng, 0 if wrong else (back - forth)[:, 0])


def bounce_at_zero(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A walk on the counts always proposes 1 from 0, as if that were symmetric."""
    y = x + rng.choice([-1, 1], size=x.shape)
    return accept(POISSON.log_density, x, np.abs(y) if wrong else y, rng)


def _ring_density(spins: Array) -> Array:
    energy = 0.3 * (spins * np.roll(spins, 1, axis=1)).sum(axis=1)
    return np.asarray(np.where((np.abs(spins) == 1).all(axis=1), energy, -np.inf))


def _ring_sample(size: int, rng: Generator) -> Array:
    states = 2.0 * (np.arange(2**10)[:, np.newaxis] >> np.arange(10) & 1) - 1
    return np.asarray(states[rng.choice(2**10, size, p=special.softmax(_ring_density(states)))])


RING = targets.custom(_ring_density, _ring_sample, discrete=True, name="Ising ring of 10 spins")


def open_ring(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Gibbs on a ring of spins forgets that the last one has the first as a neighbour."""
    x = x.copy()
    for j in range(10):
        field = x[:, j - 1] + (0 if wrong and j == 9 else x[:, (j + 1) % 10])
        x[:, j] = np.where(rng.random(len(x)) < special.expit(0.6 * field), 1, -1)
    return x


def shared_uniform(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Ten coordinates are accepted or rejected with one uniform. Every marginal stays exact."""
    y = x + 2.4 * rng.normal(size=x.shape)
    log_uniform = -rng.exponential(size=(len(x), 1) if wrong else x.shape)
    return np.where(log_uniform < (x**2 - y**2) / 2, y, x)


def one_of_fifty(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """One coordinate of fifty gets 5% too much noise."""
    noise = 0.8 * rng.normal(size=x.shape)
    noise[:, 37] *= 1.05 if wrong else 1
    return np.asarray(0.6 * x + noise)


def twelve_uniforms(rng: Generator, *, wrong: bool) -> Array:
    """A normal is made by adding twelve uniforms, so its tails are a little thin."""
    shape = (1_000_000, 1)
    if not wrong:
        return rng.normal(size=shape)
    return np.asarray(sum(rng.random(shape) for _ in range(12)) - 6)


def transposed_root(rng: Generator, *, wrong: bool) -> Array:
    """Normal draws are multiplied by the Cholesky factor on the wrong side."""
    root = np.linalg.cholesky(CORRELATED.cov)
    return np.asarray(rng.normal(size=(50_000, 2)) @ (root if wrong else root.T))


def last_row_lost(theta: Array, y: Array, rng: Generator, *, wrong: bool) -> Array:
    """A conjugate update reads only nineteen of twenty observations."""
    seen = y[:, :-1] if wrong else y
    precision = 1 + seen.shape[1]
    return np.asarray(rng.normal(seen.sum(axis=1, keepdims=True) / precision, precision**-0.5))


def unweighted_consensus(samples: Array, h: PointFunction, *, wrong: bool) -> Array:
    """A straight line is fitted to h of the plain mean, which is right only for linear h."""
    weights = np.ones(2) if wrong else 1 / samples[:, :, 0].var(axis=0)
    consensus = np.average(samples, axis=1, weights=weights)
    design = np.column_stack([np.ones(len(samples)), samples[:, 1] - samples[:, 0]])
    return np.asarray(np.linalg.lstsq(design, h(consensus), rcond=None)[0][0])


def _twenty_observations(theta: Array, rng: Generator) -> Array:
    return rng.normal(theta, size=(len(theta), 20))


SUBTLE = (
    Fault(unadjusted_langevin, NORMAL),
    Fault(lopsided_leapfrog, NORMAL_5),
    Fault(centred_slice, EXPONENTIAL),
    Fault(variance_as_deviation, CORRELATED),
    Fault(greedy_scan, CORRELATED),
    Fault(second_try, BETA_2_2),
    Fault(growing_steps, CAUCHY),
    Fault(bounce_at_zero, POISSON),
    Fault(open_ring, RING),
    Fault(shared_uniform, NORMAL_10),
    Fault(one_of_fifty, NORMAL_50),
    Fault(twelve_uniforms, NORMAL, "independent"),
    Fault(transposed_root, CORRELATED, "independent"),
    Fault(last_row_lost, NORMAL, "posterior", _twenty_observations),
    Fault(unweighted_consensus, targets.product([NORMAL, targets.gaussian(0, 4)]), "product"),
)
