"""Awkward targets with exact samplers, for judging the default warm-up: see `benchmarks.warmup`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref import targets


@dataclass
class Shape:
    log_density: Callable
    #: Maps ``(size, rng)`` to exact draws, which give the truth.
    draw: Callable
    start: np.ndarray


def normal(x, mean=0.0, sd=1.0):
    """Return the log density of independent normals, summed over the last axis."""
    return (-(((x - mean) / sd) ** 2) / 2 - np.log(sd)).sum(axis=-1)


def inside(allowed, values):
    return np.where(allowed.all(axis=1), values, -np.inf)


def of(target, start):
    return Shape(target.log_density, lambda n, rng: target.sample(n, rng=rng), np.array(start))


def resampled(propose, log_weight):
    """Return a sampler that resamples ten times as many proposals by their weights."""

    def draw(n, rng):
        x = propose(10 * n, rng)
        return rng.choice(x, n, p=special.softmax(log_weight(x)))

    return draw


def chain(links, start):
    """Make each coordinate normal, with the mean and sd that its link takes from earlier ones."""

    def log_density(x):
        laws = (link(*x.T[:j, :, None]) for j, link in enumerate(links))
        total = sum(normal(x[:, [j]], *law) for j, law in enumerate(laws))
        return np.fmax(total, -np.inf)  # far out, an sd underflows

    def draw(n, rng):
        columns = []
        for link in links:
            columns.append(rng.normal(*link(*columns), n))
        return np.column_stack(columns)

    return Shape(log_density, draw, np.array(start))


def schools(form):
    """Rubin's eight schools: a mean, a half-Cauchy scale or its log, and eight effects."""
    y, sd = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def parts(x):
        mean, scale = x[:, :1], x[:, 1:2] if form == "positive" else np.exp(x[:, 1:2])
        return mean, scale, mean + scale * x[:, 2:] if form == "non-centred" else x[:, 2:]

    def log_density(x):
        mean, scale, effects = parts(x)
        prior = normal(x[:, 2:]) if form == "non-centred" else normal(effects, mean, scale)
        prior += normal(mean, 0, 5) - np.log1p(scale[:, 0] ** 2 / 25)
        total = prior + (form != "positive") * x[:, 1] + normal(y, effects, sd)
        return inside(scale > 0, np.fmax(total, -np.inf))

    def prior(n, rng):
        mean, scale = rng.normal(0, 5, (n, 1)), 5 * np.abs(rng.standard_cauchy((n, 1)))
        z = rng.normal(size=(n, 8))
        second = scale if form == "positive" else np.log(scale)
        return np.c_[mean, second, z if form == "non-centred" else mean + scale * z]

    return Shape(log_density, resampled(prior, lambda x: normal(y, parts(x)[2], sd)), np.ones(10))


def posterior(log_likelihood, p):
    """Put a likelihood under a standard normal prior."""
    draw = resampled(lambda n, rng: rng.normal(size=(n, p)), log_likelihood)
    return Shape(lambda x: normal(x) + log_likelihood(x), draw, np.full(p, 0.5))


def gammas(shapes):
    a = np.array(shapes)
    return Shape(
        lambda x: inside(x > 0, ((a - 1) * np.log(x) - x).sum(axis=1)),
        lambda n, rng: rng.gamma(a, size=(n, len(a))),
        np.ones(len(a)),
    )


def dirichlet(counts):
    def log_density(x):
        shares = np.c_[x, 1 - x.sum(axis=1)]
        return inside(shares > 0, np.log(shares) @ (np.array(counts) - 1))

    start = np.full(len(counts) - 1, 1 / len(counts))
    return Shape(log_density, lambda n, rng: rng.dirichlet(counts, n)[:, :-1], start)


def circle(concentration, mode, p):
    """An angle in (-π, π), beside p - 1 normals."""
    return Shape(
        lambda x: inside(
            abs(x[:, :1]) < np.pi, concentration * np.cos(x[:, 0] - mode) + normal(x[:, 1:])
        ),
        lambda n, rng: np.c_[rng.vonmises(mode, concentration, n), rng.normal(size=(n, p - 1))],
        np.r_[mode, np.zeros(p - 1)],
    )


def two_humps(p, weight, gap, sd):
    """Start on a hump of this weight and sd, `gap` away from a standard normal."""
    means = np.outer([0, gap], np.ones(p) / np.sqrt(p))
    covs = [sd**2 * np.eye(p), np.eye(p)]
    return of(targets.gaussian_mixture([weight, 1 - weight], means, covs), np.zeros(p))


def standard(*earlier):
    return 0, 1


TIMES = np.linspace(0.2, 3, 6)
#: Targets whose mass is all in one piece.
CONNECTED = {
    "correlated": chain([standard] + [lambda *x: (0.95 * x[-1], 0.3)] * 11, np.ones(12)),
    "student": Shape(
        lambda x: -6 * np.log1p((x * x).sum(axis=1) / 4),
        lambda n, rng: rng.normal(size=(n, 8)) / np.sqrt(rng.chisquare(4, (n, 1)) / 4),
        np.ones(8),
    ),
    "laplace": Shape(
        lambda x: -abs(x).sum(axis=1), lambda n, rng: rng.laplace(size=(n, 15)), np.zeros(15)
    ),
    "log-normal": Shape(
        lambda x: inside(x > 0, normal(np.log(x)) - np.log(x).sum(axis=1)),
        lambda n, rng: rng.lognormal(size=(n, 6)),
        np.ones(6),
    ),
    "gammas": gammas([1, 1.5, 2, 3, 5, 8] * 2),
    "poles": gammas([0.3, 0.6, 2]),
    "simplex": dirichlet([1, 2, 1.5, 6, 3, 1]),
    "sparse simplex": dirichlet([0.5, 0.6, 4, 2]),
    "ring": posterior(lambda x: normal(np.linalg.norm(x, axis=1, keepdims=True), 2, 0.1), 2),
    "product": posterior(lambda x: normal(x[:, :1] * x[:, 1:2] + x[:, 2:], 1, 0.1), 3),
    "decay": posterior(
        lambda x: normal(np.exp(x[:, :1] - np.exp(x[:, 1:2]) * TIMES), np.exp(-TIMES), 0.2), 2
    ),
    "saturation": posterior(
        lambda x: normal(np.exp(x[:, :1]) / (1 + np.exp(x[:, 1:2]) / TIMES), TIMES / 4, 0.1), 2
    ),
    "sine": chain([standard, lambda a: (np.sin(2 * a), 0.1)], [0, 0]),
    "exponential ridge": chain(
        [standard, lambda a: (np.exp(a), 0.15), lambda a, b: (a - b, 0.5)], [0, 1, 0]
    ),
    "two parabolas": chain(
        [standard, lambda a: (a * a, 0.2), standard, lambda a, b, c: (a + c - c * c, 0.1)], [0] * 4
    ),
    "few observations": chain(
        [lambda: (0, 0.8)] + [lambda *x: (x[-1] / 2, np.exp(x[0]))] * 4, np.ones(5)
    ),
    "two scales": chain(
        [standard] * 2 + [lambda *x: (0, np.exp(x[0])), lambda *x: (0, np.exp(x[1]))] * 3, [1] * 8
    ),
    "centred schools": schools("centred"),
    "positive schools": schools("positive"),
    "non-centred schools": schools("non-centred"),
    "banana": of(targets.banana(), [0, 0]),
    "funnel": of(targets.funnel(10), np.zeros(10)),
}
#: Targets with mass beyond a valley, or outside a narrow peak, as seen from the start.
HIDDEN = {
    "angle": circle(20, 3, 1),
    "sharp angle": circle(400, -3.1, 1),
    "angle in 8-D": circle(50, 3.05, 8),
    "spike in 10-D": two_humps(10, 0.3, 0, 0.1),
    "needle in 5-D": two_humps(5, 0.5, 0, 0.003),
    "spike in 25-D": two_humps(25, 0.2, 0, 0.2),
    "spike aside": two_humps(6, 0.6, 2, 0.05),
    "modes in 1-D": two_humps(1, 0.7, 30, 1),
    "modes in 3-D": two_humps(3, 0.4, 12, 1),
    "modes in 10-D": two_humps(10, 0.5, 12, 1),
    "empty mode": two_humps(4, 1 - 1e-9, 12, 1),
}
