"""How honest is ``Chains.estimate`` where a plain random walk seldom enters a tail?

Run ``python -m benchmarks.tails``. The error bar's constants were chosen on these targets, with
other seeds, except for the group "held out".
"""

import argparse
import re
from collections import defaultdict

import numpy as np
from scipy import special, stats

from pmc_ref import MixingError, metropolis
from pmc_ref.chains import Chains

#: Each target is run as so many chains of so many draws.
SHAPES = [(32, 2000), (4, 5000), (1, 10_000)]


def on_the_line(law, step):
    """Return a log density, a start, a step size, and each kind of h with its true mean."""
    quantities = [("moments", lambda x: x[:, 0], law.mean())]
    if law.support()[0] < 0:
        quantities.append(("moments", lambda x: np.abs(x[:, 0]), law.expect(abs)))
    if np.isfinite(law.var()):
        quantities.append(("moments", lambda x: x[:, 0] ** 2, law.moment(2)))
    levels = law.isf([0.01, 0.001])
    quantities += [("events", lambda x, q=q: x[:, 0] > q, law.sf(q)) for q in levels]
    return lambda x: law.logpdf(x[:, 0]), [law.median()], step, quantities


def steep_functions(step):
    """Return the same for a standard normal, with kinds of h that could pass for a heavy tail."""
    law = stats.norm()
    functions = [
        lambda x: special.expit(5 * (x - 2)),
        lambda x: np.maximum(x - 2, 0),
        lambda x: x + 100 * (x > 2.3),
        lambda x: np.exp(-200 * x**2),
    ]
    grid = law.ppf((np.arange(10**6) + 0.5) / 10**6)
    quantities = [("moments", lambda x, f=f: f(x[:, 0]), f(grid).mean()) for f in functions]
    return lambda x: -(x[:, 0] ** 2) / 2, [0.0], step, quantities


def funnel(sd, width, step):
    """Return the same for Neal's funnel: v is N(0, sd²), and `width` others are N(0, exp v)."""

    def log_density(x):
        v, squares = x[:, 0], np.square(x[:, 1:]).sum(axis=1)
        return -((v / sd) ** 2 + width * v + squares * np.exp(-v)) / 2

    quantities = [
        ("moments", lambda x: x[:, 0], 0),
        ("moments", lambda x: x[:, 0] ** 2, sd**2),
        ("moments", lambda x: np.abs(x[:, 1]), np.exp(sd**2 / 8) * np.sqrt(2 / np.pi)),
        ("moments", lambda x: x[:, 1] ** 2, np.exp(sd**2 / 2)),
        ("events", lambda x: x[:, 0] > 2 * sd, special.ndtr(-2)),
        ("events", lambda x: x[:, 0] < -2 * sd, special.ndtr(-2)),
        ("events", lambda x: x[:, 0] < -2.7 * sd, special.ndtr(-2.7)),
    ]
    return log_density, np.full(width + 1, 0.1), step, quantities


def targets():
    """Return the targets of each group. With no step size, the proposal is the default one."""
    return {
        "light": [
            on_the_line(stats.norm(3, 2), 4),
            on_the_line(stats.norm(), 0.3),
            on_the_line(stats.beta(2, 5), 0.35),
            on_the_line(stats.gamma(6), 4),
            on_the_line(stats.logistic(), 4),
        ],
        "steep": [steep_functions(2.4)],
        "heavy": [
            on_the_line(stats.t(2), 2.5),
            on_the_line(stats.t(3), 1),
            on_the_line(stats.t(4), 2),
            on_the_line(stats.t(7), 1.5),
            on_the_line(stats.lognorm(0.7), 0.8),
            on_the_line(stats.lognorm(1.3), 3),
            on_the_line(stats.lomax(3.5), 0.8),
            on_the_line(stats.invgamma(3), 0.7),
        ],
        "funnel": [funnel(2, 2, 1), funnel(3, 4, 1)],
        "held out": [
            on_the_line(stats.t(2.5), 1.5),
            on_the_line(stats.weibull_min(0.6), 2),
            on_the_line(stats.fisk(3), 1),
            funnel(1.5, 3, 0.8),
        ],
        "default funnel": [funnel(3, 4, None)],
    }


def runs_of(log_density, start, step, shape, count, rng):
    """Return `count` independent runs. Those of a fixed proposal advance in one array."""
    chains, size = shape
    if step is None:
        return [metropolis.sample(log_density, start, size, rng=rng) for _ in range(count)]
    options = {"proposal": metropolis.random_walk(sd=step), "warmup": 1000}
    every = metropolis.sample(log_density, start, size, rng=rng, chains=count * chains, **options)
    return [Chains(draws) for draws in np.split(every.draws, count)]


def outcome(run, h, truth):
    """Return the error of an estimate and its standard error, which are NaN for a refusal."""
    try:
        estimate = run.estimate(h)
    except MixingError:
        return np.nan, np.nan
    return estimate.value - truth, estimate.stderr


def describe(cases):
    """Summarise outcomes ``(cases, runs, 2)``."""
    errors, stderrs = np.moveaxis(cases, 2, 0)
    answered = ~np.isnan(errors)
    z = np.abs(errors / stderrs)[answered]
    ratios = [
        np.median(stderr[kept]) / np.sqrt(np.mean(error[kept] ** 2))
        for error, stderr, kept in zip(errors, stderrs, answered, strict=True)
        if kept.sum() >= 10
    ]
    return (
        f"{errors.size:>7,}{1 - answered.mean():>9.1%}{np.mean(z < 1.96):>9.1%}"
        f"{np.mean(z > 4):>9.2%}{np.mean(z > 7):>9.2%}{np.median(ratios):>12.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the groups' names")
    parser.add_argument("--runs", type=int, default=50, help="runs of each target and shape")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(f"{'':24}  cases  refused  covered  |z| > 4  |z| > 7  SE / error")
    for group, members in targets().items():
        if not re.search(args.only, group):
            continue
        rng, results = np.random.default_rng(args.seed), defaultdict(list)
        for log_density, start, step, quantities in members:
            for shape in SHAPES if step else SHAPES[:1]:
                runs = runs_of(log_density, start, step, shape, args.runs, rng)
                for kind, h, truth in quantities:
                    results[kind].append([outcome(run, h, truth) for run in runs])
        for kind, cases in results.items():
            print(f"{f'{group}, {kind}':24}{describe(np.array(cases))}", flush=True)


if __name__ == "__main__":
    main()
