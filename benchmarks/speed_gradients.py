"""``metropolis.sample(gradient=)`` against BlackJAX's HMC and NUTS. Run it through `speed`.

The job is that of `speed_samplers`. Our gradients are written by hand, and JAX derives its own.
"""

from itertools import product

import numpy as np
from scipy import special

from benchmarks.speed_samplers import (
    CHAINS,
    Problem,
    jax_density,
    progress,
    run_chains,
    time_compiled,
)


def softplus(xp, t):
    return xp.maximum(t, 0) + xp.log1p(xp.exp(-abs(t)))


def problems(rng):
    """Return problems, each with its gradient and whether a dense metric suits it."""

    def independent(xp, x):
        return -(abs(x) + 2 * xp.log1p(xp.exp(-abs(x)))).sum(axis=-1)

    lags = abs(np.arange(50) - np.arange(50)[:, None])
    design = rng.multivariate_normal(np.zeros(50), 0.9**lags, 1000)
    outcomes = rng.logistic(size=1000) < design @ rng.normal(0, 0.2, 50)
    signed = np.ascontiguousarray(design.T * np.where(outcomes, -1, 1))

    def regression(xp, x):
        return -softplus(xp, x @ signed).sum(axis=-1) - (x * x).sum(axis=-1) / 8

    def regression_gradient(x):
        return -1 / (1 + np.exp(-x @ signed)) @ signed.T - x / 4

    # Binomial counts in 60 groups, whose log odds are mean + exp(log_scale) * z.
    trials = rng.integers(5, 40, 60)
    counts = rng.binomial(trials, special.expit(rng.normal(-1, 0.6, 60)))

    def hierarchy(xp, x):
        mean, log_scale, z = x[..., :1], x[..., 1:2], x[..., 2:]
        odds = mean + xp.exp(log_scale) * z
        prior = -(x * x).sum(axis=-1) / 2
        return prior + (counts * odds - trials * softplus(xp, odds)).sum(axis=-1)

    def hierarchy_gradient(x):
        mean, scale, z = x[:, :1], np.exp(x[:, 1:2]), x[:, 2:]
        residuals = counts - trials / (1 + np.exp(-mean - scale * z))
        scaled = scale * residuals
        return np.column_stack([residuals.sum(axis=1), (scaled * z).sum(axis=1), scaled]) - x

    def start(p):
        return rng.normal(0, 0.1, (CHAINS, p))

    return [
        (Problem("(e) 100-D", independent, start(100)), lambda x: -np.tanh(x / 2), False),
        (Problem("(f) regression", regression, start(50)), regression_gradient, True),
        (Problem("(g) hierarchy", hierarchy, start(62)), hierarchy_gradient, False),
    ]


def time_hmc(problem, draws, dense, rng, timed):
    """Return the rates of BlackJAX's HMC with and without compilation.

    It is tuned for free. It starts from the end of `draws` and takes its metric from them, and
    pilot runs pick the step size and count that do most of the job for each gradient.
    """
    import blackjax
    import jax

    density, points = jax_density(problem), draws.reshape(-1, draws.shape[2])
    metric = np.cov(points.T) if dense else points.var(axis=0)

    def run(key, size, step_size, steps):
        hmc = blackjax.hmc(density, step_size, metric, steps)
        return run_chains(hmc.step, jax.vmap(hmc.init)(draws[:, -1]), key, size)

    pilot = jax.jit(run, static_argnums=1)

    def efficiency(setting):
        positions = np.asarray(pilot(jax.random.key(0), 200, *setting)).swapaxes(0, 1)
        moved = (positions[:, 0] != positions[:, -1]).all()
        return progress(positions)[1] / setting[1] if moved else 0

    grid = product((0.2, 0.3, 0.45, 0.6), (1.2, 1.6, 2.2))
    best = max({(size, round(length / size)) for size, length in grid}, key=efficiency)
    return time_compiled(lambda key, size: run(key, size, *best), 300, rng, timed)


def time_nuts(problem, dense, rng, timed):
    """Return the rates of BlackJAX's NUTS, warm-up included, with and without compilation.

    One chain takes 1,000 steps of window adaptation, and all the chains go on from its end.
    """
    import blackjax
    import jax

    density = jax_density(problem)
    adaptation = blackjax.window_adaptation(blackjax.nuts, density, not dense)

    def run(key, size):
        first, second = jax.random.split(key)
        (state, settings), _ = adaptation.run(first, jax.numpy.asarray(problem.start[0]), 1000)
        states = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * CHAINS), state)
        return run_chains(blackjax.nuts(density, **settings).step, states, second, size)

    return time_compiled(run, 400, rng, timed)
