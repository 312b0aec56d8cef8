"""Mistakes that tutorials and bug reports really contain."""

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from pmc_ref import targets
from pmc_ref._core.checks import Array
from pmc_ref.validate.gallery._fault import Fault, accept

QUADRATIC = targets.quadratic()
NORMAL = targets.gaussian(0, 1)
GAMMA = targets.from_scipy(stats.gamma(3))
EXPONENTIAL = targets.from_scipy(stats.expon())
BETA = targets.from_scipy(stats.beta(3, 9))


def dropped_rejections(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Metropolis keeps only the accepted points, and does not record a rejection."""
    y, waiting = x.copy(), np.ones(len(x), dtype=bool)
    while waiting.any():
        proposed = x[waiting] + 0.5 * rng.normal(size=x[waiting].shape)
        y[waiting] = accept(QUADRATIC.log_density, x[waiting], proposed, rng)
        waiting = (y == x).all(axis=1) & wrong  # try again until the chain moves
    return y


def _conditional(given: Array, rng: Generator, bound: float = 3) -> Array:
    """Draw one coordinate of the quadratic density given the other, by rejection under `bound`."""
    b2, x, waiting = (given - 0.5) ** 2, np.empty(len(given)), np.arange(len(given))
    while len(waiting):
        x[waiting] = rng.random(len(waiting))
        density = ((x[waiting] - 0.5) ** 2 + b2[waiting]) / (b2[waiting] + 1 / 12)
        waiting = waiting[bound * rng.random(len(waiting)) >= density]
    return x


def low_envelope(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Gibbs draws its conditionals by rejection under 1.5, though they reach 3."""
    bound = 1.5 if wrong else 3
    first = _conditional(x[:, 1], rng, bound)
    return np.column_stack([first, _conditional(first, rng, bound)])


def stale_gibbs(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Gibbs draws the second coordinate given the old value of the first."""
    first = _conditional(x[:, 1], rng)
    return np.column_stack([first, _conditional(x[:, 0] if wrong else first, rng)])


def no_hastings_term(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A multiplicative proposal is treated as if it were symmetric."""
    y = x * np.exp(0.8 * rng.normal(size=x.shape))
    return accept(GAMMA.log_density, x, y, rng, 0 if wrong else np.log(y / x)[:, 0])


def redrawn_proposals(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A proposal outside the support is drawn again, where it should be rejected."""
    y = x + rng.normal(size=x.shape)
    while wrong and (outside := y < 0).any():
        y[outside] = x[outside] + rng.normal(size=outside.sum())
    return accept(EXPONENTIAL.log_density, x, y, rng)


def everything_accepted(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """Every proposal is accepted, which leaves a plain random walk."""
    y = x + rng.normal(size=x.shape)
    return y if wrong else accept(NORMAL.log_density, x, y, rng)


def missing_jacobian(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """A walk on the logit scale leaves out the Jacobian of the transform."""
    y = special.expit(special.logit(x) + rng.normal(size=x.shape))
    jacobian = np.log(y * (1 - y) / (x * (1 - x)))[:, 0]
    return accept(BETA.log_density, x, y, rng, 0 if wrong else jacobian)


def endless_adaptation(rng: Generator, *, wrong: bool) -> Array:
    """The step size keeps following the chain's recent past, after warm-up too."""
    x, variance, states = rng.normal(size=(64, 1)), np.ones((64, 1)), []
    for t in range(2200):
        y = x + 2.4 * np.sqrt(variance + 0.01) * rng.normal(size=x.shape)
        x = accept(NORMAL.log_density, x, y, rng)
        if wrong or t < 100:
            variance = 0.7 * variance + 0.3 * x**2
        states.append(x)
    return np.stack(states[200:], axis=1)


def _wedge_density(point: Array) -> Array:
    x, y = point.T
    return np.asarray(
        np.where((x > 0.1) & (x < 10) & (y > 0) & (y < x), -np.log(np.abs(x)), -np.inf)
    )


def _wedge_sample(size: int, rng: Generator) -> Array:
    x = rng.uniform(0.1, 10, size)
    return np.column_stack([x, x * rng.random(size)])


WEDGE = targets.custom(_wedge_density, _wedge_sample, name="x ~ U(0.1, 10), y ~ U(0, x)")


def stale_cache(rng: Generator, *, wrong: bool) -> Array:
    """Two Metropolis blocks each cache the log density, and miss the other's moves."""
    x, states = WEDGE.sample(64, rng=rng), []
    cached = [_wedge_density(x), _wedge_density(x)]
    for _ in range(4200):
        for block in (0, 1):
            y = x.copy()
            y[:, block] += 2 * rng.normal(size=len(x))
            old, new = cached[block] if wrong else _wedge_density(x), _wedge_density(y)
            moves = -rng.exponential(size=len(x)) < new - old
            x, cached[block] = np.where(moves[:, np.newaxis], y, x), np.where(moves, new, old)
        states.append(x)
    return np.stack(states[200:], axis=1)


def prior_as_posterior(theta: Array, y: Array, rng: Generator, *, wrong: bool) -> Array:
    """The step ignores the data, so it samples the prior."""
    return rng.normal(size=theta.shape) if wrong else rng.normal(y / 2, np.sqrt(0.5))


def never_moves(x: Array, rng: Generator, *, wrong: bool) -> Array:
    """The step returns the old state, which leaves every target invariant."""
    y = accept(NORMAL.log_density, x, x + 2.4 * rng.normal(size=x.shape), rng)
    return x if wrong else y


def copied_chains(rng: Generator, *, wrong: bool) -> Array:
    """Four chains share one seed, so they agree perfectly and count four times."""
    seeds = rng.integers(2**63, size=4)
    chains = []
    for seed in seeds:
        own = np.random.default_rng(seeds[0] if wrong else seed)
        states = [own.normal(size=(1, 1))]
        for _ in range(1500):
            x = states[-1]
            states.append(accept(NORMAL.log_density, x, x + 2.4 * own.normal(size=x.shape), own))
        chains.append(np.concatenate(states))
    return np.stack(chains)


CLASSIC = (
    Fault(dropped_rejections, QUADRATIC),
    Fault(low_envelope, QUADRATIC),
    Fault(stale_gibbs, QUADRATIC),
    Fault(no_hastings_term, GAMMA),
    Fault(redrawn_proposals, EXPONENTIAL),
    Fault(everything_accepted, NORMAL),
    Fault(missing_jacobian, BETA),
    Fault(endless_adaptation, NORMAL, "chains"),
    Fault(stale_cache, WEDGE, "chains"),
    Fault(prior_as_posterior, NORMAL, "posterior", lambda theta, rng: rng.normal(theta)),
    Fault(never_moves, NORMAL, verdict="inconclusive"),
    Fault(copied_chains, NORMAL, "chains"),
)
