"""Fusion from stored log densities, beside fusion from the same draws alone.

python -m benchmarks.stored magic magic04.data
python -m benchmarks.stored regressions
python -m benchmarks.stored random --runs 100

Draws and log densities are first rounded to six digits, as Stan writes them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import problems, random_products, regressions
from pmc_ref import PMCError, as_draws, fusion


def six_digits(x):
    unit = 10.0 ** (np.floor(np.log10(np.abs(x) + 1e-300)) - 5)
    return np.round(x / unit) * unit


def magic_jobs(options):
    """Yield each job's shards, their log densities, the true mean, its error, and a unit."""
    rows = problems.magic_model(options.path)

    def posterior(index, variance):
        return regressions.Regression(rows[index], np.ones(len(index)), False, 1 / variance)

    file = options.cache / "magic_moments.npy"
    if not file.exists():
        whole = posterior(np.arange(len(rows)), 4.0)
        np.save(file, regressions.true_moments(whole, np.random.default_rng(0)))
    mean, _, error = np.load(file)
    members = np.random.default_rng(91001).permutation(len(rows)).reshape(10, -1)
    for run in range(options.first, options.first + options.runs):
        shards = problems.magic_shards(options.path, run, options.cache, size=4000)
        yield shards, [posterior(index, 40.0) for index in members], mean, error, 1


def regression_jobs(options):
    for job in regressions.jobs(options.cache, [options.first]):
        yield job.draws, job.log_densities, job.mean, job.truth_error, job.sd


def random_jobs(options):
    for seed in range(options.first, options.first + options.runs):
        problem = random_products.problem(seed)
        if problem.is_ordinary and problem.sampler in ("independent", "chains", "sticky"):
            shards, truth = [draws.values for draws in problem.draw()], problem.truth
            yield shards, problem.log_densities, truth.mean, 1e-4 * truth.sd, truth.sd


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    studies = {"magic": magic_jobs, "regressions": regression_jobs, "random": random_jobs}
    parser.add_argument("study", choices=studies)
    parser.add_argument("path", nargs="?", help="the MAGIC data file")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--cache", type=Path, default=Path(tempfile.gettempdir()) / "pmc_ref_stored"
    )
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    scores = {"draws alone": [], "stored": []}
    for number, (shards, densities, mean, error, unit) in enumerate(
        studies[options.study](options)
    ):
        plain = [six_digits(x) for x in shards]
        values = [
            six_digits(f(x.reshape(-1, x.shape[2]))) for f, x in zip(densities, shards, strict=True)
        ]
        stored = [
            as_draws(x, log_density=v.reshape(x.shape[:2]))
            for x, v in zip(plain, values, strict=True)
        ]
        line = f"{number:3}"
        for label, factors in zip(scores, (plain, stored), strict=True):
            product = None
            try:
                product = fusion.fuse(factors, rng=np.random.default_rng(number))
                result = product.estimate()
            except PMCError:
                line += f"   {label}: refused"
                continue
            z = np.abs(result.value - mean) / np.hypot(result.stderr, error)
            rms = np.sqrt(np.mean(((result.value - mean) / unit) ** 2))
            scores[label].append([rms, z.max(), np.mean(z < 1.96), np.sqrt(np.mean(z**2))])
            line += f"   {label}: RMS {rms:.5f}, worst z {z.max():.1f}"
        used = sum(summary.stored == "used" for summary in product.summaries) if product else 0
        line += f", used in {used} of {len(shards)}"
        print(line, flush=True)
    for label, rows in scores.items():
        rms, worst, coverage, typical = np.transpose(rows)
        print(
            f"{label}: answered {len(rows)}, median RMS error {np.median(rms):.5f}, worst z "
            f"{worst.max():.1f}, median RMS of z {np.median(typical):.2f}, "
            f"coverage {coverage.mean():.1%}"
        )


if __name__ == "__main__":
    main()
