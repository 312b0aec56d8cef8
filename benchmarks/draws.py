"""Bringing draws in: coverage on weighted factors, and the time to read a table.

Run ``python -m benchmarks.draws coverage`` or ``python -m benchmarks.draws reading``.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from pmc_ref import PMCError, as_draws, fusion, product, read_draws

SIZE = 4000


def importance(factor, rng):
    """Weighted draws from a Student t that is too wide, and off centre."""
    proposal = stats.t(5, factor.mean() + factor.std() / 2, 2 * factor.std())
    x = proposal.rvs(SIZE, random_state=rng)
    return as_draws(x, log_weights=factor.logpdf(x) - proposal.logpdf(x))


def repeats(factor, rng):
    """An independence Metropolis chain, saved as its distinct states and their counts."""
    proposal = stats.t(5, factor.mean(), 3 * factor.std())
    x = np.append(factor.rvs(random_state=rng), proposal.rvs(2 * SIZE, random_state=rng))
    ratios, thresholds = factor.logpdf(x) - proposal.logpdf(x), np.log(rng.random(len(x)))
    accepted = [0]
    for i in range(1, len(x)):
        if thresholds[i] < ratios[i] - ratios[accepted[-1]]:
            accepted.append(i)
    return as_draws(x[accepted], weights=np.diff([*accepted, len(x)]))


def nested(factor, rng):
    """Nested sampling with a flat prior: points by rising density, with their expected volumes."""
    live = SIZE // 8
    grid = factor.mean() + factor.std() * np.linspace(-8, 8, 20_001)
    heights = factor.logpdf(grid)
    # Rank points by the prior volume above their density, which shrinks by a Beta at each step.
    volumes = np.exp(-rng.exponential(1 / live, SIZE).cumsum())
    order = np.argsort(-heights, kind="stable")
    ranks = (volumes * (len(grid) - 1)).astype(int)
    dead = grid[order[ranks]] + (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, SIZE)
    return as_draws(dead, log_weights=factor.logpdf(dead) - np.arange(SIZE) / live)


def plain(factor, rng):
    return factor.rvs(SIZE, random_state=rng)


#: Factors, and the product's first two moments.
PROBLEMS = [
    ([stats.norm(1, 1), stats.norm(2, 1)], [1.5, 2.75]),
    ([stats.norm(0, 1), stats.norm(1, 2), stats.norm(-1, 2)], [0, 2 / 3]),
    ([stats.gamma(4), stats.gamma(6)], [4.5, 22.5]),
    ([stats.beta(4, 8), stats.beta(6, 6)], [9 / 22, 9 * 10 / (22 * 23)]),
]


def coverage(replicates, seed, only):
    """Print how often the 95% intervals for x and x² hold the truth."""
    print(
        f"{'draws':12}{'estimator':10}{'intervals':>10}{'refused':>9}{'coverage':>10}{'worst z':>9}"
    )
    for sampler in (plain, importance, repeats, nested):
        if only not in sampler.__name__:
            continue
        for name, estimate in (("product", product.estimate), ("fusion", fusion.estimate)):
            rng, scores, refused = np.random.default_rng(seed), [], 0
            for factors, truth in PROBLEMS * replicates:
                samples = [sampler(factor, rng) for factor in factors]
                try:
                    result = estimate(samples, lambda x: np.hstack([x, x**2]), rng=rng)
                except PMCError:
                    refused += 1
                    continue
                scores.extend(np.abs(result.value - truth) / result.stderr)
            covered = np.mean(np.array(scores) < special.ndtri(0.975))
            print(
                f"{sampler.__name__:12}{name:10}{len(scores):10}{refused:9}{covered:10.1%}"
                f"{max(scores):9.1f}",
                flush=True,
            )


def reading():
    """Print the CPU time of `read_draws` as a multiple of that of `pandas.read_csv`."""

    def seconds(function):
        start = time.process_time()
        function()
        return time.process_time() - start

    rng = np.random.default_rng(0)
    shapes = [(1000, 5, 1), (4000, 20, 1), (500_000, 1, 1), (100_000, 10, 4), (1000, 1000, 1)]
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns, chains in shapes:
            frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
            if chains > 1:
                frame["draw"], frame["chain"] = np.divmod(np.arange(rows), chains)
            frame.to_csv(file := Path(folder, "x.csv"), index=False, float_format="%.6g")
            theirs, ours = (
                min(seconds(partial(read, file)) for _ in range(7))
                for read in (pd.read_csv, read_draws)
            )
            print(f"{rows:>8,} x {columns:<5} {1e3 * ours:6.1f} ms  {ours / theirs:.1f}x pandas")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "reading"])
    parser.add_argument("--replicates", type=int, default=100, help="for each of four problems")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="one kind of draws, such as nested")
    options = parser.parse_args()
    coverage(
        options.replicates, options.seed, options.only
    ) if options.study == "coverage" else reading()
