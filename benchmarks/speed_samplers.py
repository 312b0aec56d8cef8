"""Effective draws per second of ``metropolis.sample``, emcee and BlackJAX. Run it through `speed`.

Every sampler gets the same 64 starting points and the same vectorised density. Its job is 10,000
effective draws in the worst coordinate, with R-hat at most 1.01, warm-up included.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pmc_ref import diagnostics, metropolis

CHAINS, ESS, RHAT = 64, 10_000, 1.01


@dataclass
class Problem:
    name: str
    #: Takes NumPy or jax.numpy, and points in the last axis.
    log_density: Callable
    start: np.ndarray
    #: Whether emcee can finish the job in reasonable time.
    suits_emcee: bool = False


def problems(rng):
    def quadratic(xp, x):
        a, b = x[..., 0] - 0.5, x[..., 1] - 0.5
        return xp.where(xp.maximum(abs(a), abs(b)) <= 0.5, xp.log(6 * (a * a + b * b)), -xp.inf)

    lags, scales = abs(np.arange(10) - np.arange(10)[:, None]), np.geomspace(0.1, 10, 10)
    precision = np.linalg.inv(0.9**lags * np.outer(scales, scales))

    def gaussian(xp, x):
        return -0.5 * ((x @ precision) * x).sum(axis=-1)

    design = np.c_[np.ones(1000), rng.multivariate_normal(np.zeros(10), 0.5**lags, 1000)]
    outcomes = rng.logistic(size=1000) < design @ rng.normal(0, 0.5, 11)
    signed = np.ascontiguousarray(design.T * np.where(outcomes, -1, 1))

    def logistic(xp, x):
        t = x @ signed
        losses = xp.maximum(t, 0) + xp.log1p(xp.exp(-abs(t)))
        return -losses.sum(axis=-1) - (x * x).sum(axis=-1) / 8

    series, variance = rng.normal(size=1000), 1.0
    for t in range(len(series)):
        series[t] *= np.sqrt(variance)
        variance = 0.2 + 0.3 * series[t] ** 2 + 0.5 * variance

    def garch(xp, x):
        level, shock, memory = (1 / (1 + xp.exp(-x[..., j])) for j in range(3))

        def observe(state, square):
            variance, loss = state
            loss = loss + xp.log(variance) + square / variance
            return (level + shock * square + memory * variance, loss), None

        state = 1 + 0 * level, (x * x).sum(axis=-1)
        if xp is np:
            for square in series**2:
                state, _ = observe(state, square)
        else:
            from jax import lax

            state, _ = lax.scan(observe, state, series**2)
        return -state[1] / 2

    return [
        Problem("(a) quadratic", quadratic, rng.random((CHAINS, 2)), True),
        Problem("(b) Gaussian", gaussian, rng.normal(0, 0.1, (CHAINS, 10)), True),
        Problem("(c) logistic", logistic, rng.normal(0, 0.1, (CHAINS, 11)), True),
        Problem("(d) GARCH", garch, rng.normal(0, 0.1, (CHAINS, 3))),
    ]


def progress(draws):
    """Return the effective draws, and the share of the job that they complete."""
    ess, rhat = diagnostics.ess(draws).min(), diagnostics.rhat(draws).max()
    return ess, min(ess / ESS, (RHAT - 1) / max(rhat - 1, 1e-9))


def after_burn_in(draws):
    """Give a peer the burn-in that suits it best, chosen with hindsight."""
    cuts = (int(share * draws.shape[1]) for share in (0.03, 0.1, 0.3))
    return max((progress(draws[:, cut:]) for cut in cuts), key=lambda result: result[1])


def lengthen(size, done):
    return int(size * min(1.05 / done, 8)) + 1


def time_ours(problem, rng, timed, gradient=None):
    """Find the length that just finishes the job. Return that run's rate and draws."""
    size, density = 400, partial(problem.log_density, np)
    while True:
        seconds, chains = timed(
            metropolis.sample, density, problem.start, size, rng=rng, gradient=gradient
        )
        ess, done = progress(chains)
        if 1 <= done < 1.3:
            return ess / seconds, chains.draws
        size = lengthen(size, done / 1.05)


def time_emcee(problem, rng, timed):
    """Return the rate of the better of emcee's two moves, and that move's name."""
    import emcee

    best, quickest = (0.0, ""), np.inf
    for move in (emcee.moves.DEMove(), emcee.moves.StretchMove()):
        density = partial(problem.log_density, np)
        sampler = emcee.EnsembleSampler(*problem.start.shape, density, moves=move, vectorize=True)
        sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        state, size, seconds, done = problem.start, 2000, 0.0, 0.0
        while done < 1 and seconds < quickest:  # a move that has already lost need not finish
            extra, state = timed(sampler.run_mcmc, state, size - sampler.iteration)
            seconds += extra
            ess, done = after_burn_in(sampler.get_chain().swapaxes(0, 1))
            size = min(lengthen(size, done), 2 * size)
        if done >= 1:
            best, quickest = max(best, (ess / seconds, type(move).__name__)), seconds
    return best


def jax_density(problem):
    import jax

    jax.config.update("jax_enable_x64", True)
    return partial(problem.log_density, jax.numpy)


def time_compiled(run, size, rng, timed):
    """Lengthen ``run(key, size)``, which returns draws ``(size, chains, p)``, until it finishes the
    job. Return its rates with and without the time to compile it."""
    import jax

    done = 0.0
    while done < 1:
        key = jax.random.key(rng.integers(2**31))
        jax.clear_caches()
        compiling, job = timed(
            lambda k, n: jax.jit(partial(run, size=n)).lower(k).compile(), key, size
        )
        calls = [timed(lambda f, k: np.asarray(f(k)), job, key) for _ in range(2)]
        seconds = min(seconds for seconds, _ in calls)
        ess, done = after_burn_in(calls[0][1].swapaxes(0, 1))
        size = lengthen(size, done / 1.05)
    return ess / (compiling + seconds), ess / seconds


def run_chains(step, states, key, size):
    """Return the positions of `size` steps of a BlackJAX kernel, in every chain."""
    import jax

    def advance(states, key):
        states, _ = jax.vmap(step)(jax.random.split(key, CHAINS), states)
        return states, states.position

    return jax.lax.scan(advance, states, jax.random.split(key, size))[1]


def time_blackjax(problem, draws, rng, timed):
    """Return the rates of BlackJAX's random walk, with and without compilation.

    It is tuned for free: its steps have the covariance of `draws`, times 2.38² / p.
    """
    import blackjax
    import jax

    p = draws.shape[2]
    root = np.linalg.cholesky(np.cov(draws.reshape(-1, p).T) * 2.38**2 / p)
    walk = blackjax.normal_random_walk(jax_density(problem), root)

    def run(key, size):
        return run_chains(walk.step, jax.vmap(walk.init)(problem.start), key, size)

    return time_compiled(run, 2000, rng, timed)
