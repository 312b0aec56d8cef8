"""Accuracy and coverage of product.estimate and fusion.estimate, on default settings.

python -m benchmarks.accuracy grid --replicates 400
python -m benchmarks.accuracy own --estimator fusion
python -m benchmarks.accuracy magic magic04.data

The MAGIC data are at https://archive.ics.uci.edu/dataset/159/magic+gamma+telescope.
"""

import argparse
import re
import tempfile
import time
import zlib
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks import problems
from pmc_ref import PMCError


def estimator(name):
    estimate = import_module(f"pmc_ref.{name}").estimate

    def run(samples, h, rng, bounds=None):
        return estimate(samples, h, rng=rng, **({"bounds": bounds} if name == "fusion" else {}))

    return run


def replicate(problem, run, options):
    """Return errors and standard errors (replicates, 2, p), and the mean CPU time."""
    rng = np.random.default_rng([options.seed, zlib.crc32(problem.name.encode())])
    errors, stderrs, seconds = [], [], 0.0
    for _ in range(options.replicates):
        samples = problem.draw(rng)
        start = time.process_time()
        try:
            estimate = run(samples, problems.two_moments, rng, problem.bounds)
            errors.append(estimate.value - problem.truth)
            stderrs.append(estimate.stderr)
        except PMCError:
            pass  # counted as refused
        seconds += time.process_time() - start
    return np.array(errors), np.array(stderrs), seconds / options.replicates


def efficiency_bound(problem):
    """Σ_k E*[(h - θ)² π*/π_k] / S for x and x²: the least variance with no model of the factors."""
    x = problem.grid
    densities = np.array([density(x) for density in problem.densities])
    product = densities.prod(axis=0)
    product /= product.sum() * (x[1] - x[0])
    weights = (product**2 / densities).sum(axis=0) * (x[1] - x[0])
    return (np.array([x, x**2]) - problem.truth) ** 2 @ weights / problems.SIZE


def study(chosen, run, options):
    print(f"{'problem':38}  MSE of x, x²       bound for x, x²    cover se/rms refused     ms")
    coverages, widths, ratios = [], [], {}
    for problem in chosen:
        if not re.search(options.only, problem.name):
            continue
        errors, stderrs, seconds = replicate(problem, run, options)
        if not len(errors):
            print(f"{problem.name:38}  always refused")
            continue
        squares = np.mean(errors**2, axis=0)
        mse = squares.sum(axis=1)
        coverages.append(np.mean(np.abs(errors) <= stats.norm.ppf(0.975) * stderrs))
        widths.append(np.median(stderrs / np.sqrt(squares), axis=(0, 2)).max())
        bound = efficiency_bound(problem) if problem.densities else [np.nan, np.nan]
        for method, published in problem.published.items():
            ratios.setdefault(method, []).extend(published / mse)
        print(
            f"{problem.name:38}  {mse[0]:8.2e} {mse[1]:8.2e}  {bound[0]:8.2e} {bound[1]:8.2e}  "
            f"{coverages[-1]:5.1%} {widths[-1]:6.2f} {options.replicates - len(errors):7} "
            f"{1000 * seconds:6.0f}",
            flush=True,
        )
    print(f"coverage: pooled {np.mean(coverages):.1%}, least {min(coverages):.1%}")
    print(f"median standard error / RMS error: at most {max(widths):.2f}")
    for method, values in ratios.items():
        print(f"published MSE of {method} / ours, geometric mean: {stats.gmean(values):.2f}")


def consensus_monte_carlo(shards):
    points = [shard.reshape(-1, shard.shape[-1]) for shard in shards]
    precisions = [np.linalg.inv(np.cov(x.T)) for x in points]
    pull = sum(precision @ x.mean(axis=0) for precision, x in zip(precisions, points, strict=True))
    return np.linalg.solve(sum(precisions), pull)


def magic(run, options):
    options.cache.mkdir(exist_ok=True)
    truth = problems.magic_truth(options.path, options.cache)
    for size in (40_000, 4_000):
        errors, stderrs, baseline, seconds = [], [], [], []
        for index in range(5 * options.seed, 5 * options.seed + 5):
            shards = problems.magic_shards(options.path, index, options.cache)
            shards = [shard[:, : size // 4] for shard in shards]
            start = time.process_time()
            estimate = run(shards, None, np.random.default_rng(index))
            seconds.append(time.process_time() - start)
            errors.append(estimate.value - truth)
            stderrs.append(estimate.stderr)
            baseline.append(consensus_monte_carlo(shards) - truth)
        rms = [
            np.sqrt(np.mean(np.square(x))) for x in (errors, np.divide(errors, stderrs), baseline)
        ]
        print(
            f"{size} draws a shard: RMS error {rms[0]:.4f}, RMS of error / standard error "
            f"{rms[1]:.2f}, {np.mean(seconds):.1f} s; consensus Monte Carlo {rms[2]:.4f}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=["grid", "own", "magic"])
    parser.add_argument("path", nargs="?", help="the MAGIC data file")
    parser.add_argument("--estimator", choices=["product", "fusion"], default="product")
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--only", default="", help="a regular expression for problem names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "pmc_ref_magic")
    options = parser.parse_args()
    if options.study == "magic" and not options.path:
        parser.error("magic needs the path of magic04.data")
    run = estimator(options.estimator)
    if options.study == "magic":
        magic(run, options)
    elif options.study == "grid":
        study(problems.published_grid(), run, options)
    else:
        study(problems.own_problems(), run, options)


if __name__ == "__main__":
    main()
