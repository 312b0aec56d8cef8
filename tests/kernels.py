"""Small right samplers for the oracle to judge. None uses the library's samplers."""

import numpy as np
from scipy import signal

from pmc_ref import targets
from pmc_ref.validate.gallery._fault import accept


def standard_normal(p):
    return targets.gaussian(np.zeros(p), np.eye(p))


def walk(target, scale):
    """Return a random-walk Metropolis step."""
    return lambda x, rng: accept(target.log_density, x, x + scale * rng.normal(size=x.shape), rng)


def shrink(x, rng):
    """Keep a standard normal, with a correlation of 0.6."""
    return 0.6 * x + 0.8 * rng.normal(size=x.shape)


def forwards(x, rng):
    """Walk one way round twelve states, which is not reversible."""
    return (x + rng.integers(0, 3, size=x.shape)) % 12


def autoregression(rho, shape, rng):
    """Return standard normal chains ``(chains, draws, p)`` with lag-one correlation `rho`."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def run(step, target, chains, size, rng):
    """Return chains from exact starts."""
    states = [target.sample(chains, rng=rng)]
    for _ in range(size - 1):
        states.append(step(states[-1], rng))
    return np.stack(states, axis=1)
