"""The default Metropolis warm-up on awkward targets: ``python -m benchmarks.warmup``.

Each run starts from one point, and estimates the chance that each coordinate is below its true
2%, 50% and 98% points. A row gives the runs that were refused, the worst error of the others in
standard errors, and the median effective draws for each second of processor time.
"""

import argparse
import time
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np

from benchmarks import shapes
from pmc_ref import MixingError, metropolis

LEVELS, EXACT_DRAWS = np.array([0.02, 0.5, 0.98]), 400_000
WARMUP = "pmc_ref._samplers.warmup."
#: For each special move, the function that finds it, and what that returns if it finds nothing.
MOVES = {
    "bend": (WARMUP + "bend.find", []),
    "slide": (WARMUP + "slide.find", []),
    "warp": (WARMUP + "student.fit_warped", None),
    "bands": (WARMUP + "student.fit_bands", None),
    "spread": (WARMUP + "stages.spread", None),
}


def differences(log_density, x):
    """Stand in for a gradient. Speeds then say little, but the answers are the same."""
    moves = 1e-6 * np.eye(x.shape[1])[:, None] * np.array([1, -1])[:, None, None, None]
    up, down = log_density((x + moves).reshape(-1, x.shape[1])).reshape(2, -1, len(x))
    return (up - down).T / 2e-6


def score(shape, cuts, size, rng, with_gradient):
    """Return one run's worst error in standard errors (NaN if refused), and its speed."""
    gradient = partial(differences, shape.log_density) if with_gradient else None
    start = time.process_time()
    try:
        chains = metropolis.sample(shape.log_density, shape.start, size, rng=rng, gradient=gradient)
        seconds = time.process_time() - start
        estimate = chains.estimate(lambda x: x[:, :, None] < cuts)
    except MixingError:
        return np.nan, 0.0
    # Resampled exact draws are worth at least a quarter of their number.
    variances = LEVELS * (1 - LEVELS)
    errors = (estimate.value - LEVELS) / np.sqrt(estimate.stderr**2 + 4 * variances / EXACT_DRAWS)
    return np.abs(errors).max(), (variances / estimate.stderr**2).min() / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = shapes.CONNECTED | shapes.HIDDEN
    parser.add_argument("--only", nargs="+", choices=every, default=list(every), metavar="TARGET")
    parser.add_argument("--without", nargs="+", choices=MOVES, default=[], help="a column for each")
    parser.add_argument("--gradient", action="store_true")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--size", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(" " * 20 + "".join(f"{name:>19}" for name in ["default", *args.without]))
    for name in args.only:
        exact = every[name].draw(EXACT_DRAWS, np.random.default_rng(args.seed))
        cuts, cells = np.quantile(exact, LEVELS, axis=0).T, []
        for move in [None, *args.without]:
            with mock.patch(MOVES[move][0], return_value=MOVES[move][1]) if move else nullcontext():
                rngs = np.random.default_rng(args.seed).spawn(args.runs)
                runs = [score(every[name], cuts, args.size, rng, args.gradient) for rng in rngs]
            errors, speeds = np.transpose(runs)
            worst = np.fmax.reduce(errors)
            cells.append(f"{np.isnan(errors).sum():>5} {worst:>5.1f} {np.median(speeds):>7.0f}")
        print(f"{name:<20}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
