"""How the time and peak memory of an estimator grow, on Gaussian factors with h = (x, x²).

python -m benchmarks.growth [--estimator fusion]
"""

import argparse
import time
import tracemalloc

import numpy as np

from benchmarks import problems
from benchmarks.accuracy import estimator
from pmc_ref import PMCError

#: Draws of each factor, factors and dimensions.
SHAPES = [
    (10_000, 2, 1),
    (100_000, 2, 1),
    (1_000_000, 2, 1),
    (100_000, 2, 10),
    (1_000_000, 2, 10),
    (10_000, 10, 1),
    (10_000, 100, 1),
    (10_000, 2, 100),
    (10_000, 2, 1000),
]


def measure(run, size, count, p, rng):
    """Return CPU seconds, peak and input megabytes, and the RMS of error / standard error."""
    means = rng.normal(0, 0.3, size=(count, p))
    samples = [mean + rng.normal(size=(size, p)) for mean in means]
    truth = [means.mean(axis=0), means.mean(axis=0) ** 2 + 1 / count]
    seconds = []
    while sum(seconds) < 1:
        start = time.process_time()
        estimate = run(samples, problems.two_moments, rng)
        seconds.append(time.process_time() - start)
    tracemalloc.start()  # apart from the timing, which it would slow
    run(samples, problems.two_moments, rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    score = np.sqrt(np.mean(((estimate.value - truth) / estimate.stderr) ** 2))
    return np.median(seconds), peak / 1e6, 8 * size * count * p / 1e6, score


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--estimator", choices=["product", "fusion"], default="product")
    run, rng = estimator(parser.parse_args().estimator), np.random.default_rng(0)
    print("        S    K     p  seconds  peak MB  input MB  error/se")
    for size, count, p in SHAPES:
        try:
            row = "{:8.3f} {:8.0f} {:9.1f} {:9.2f}".format(*measure(run, size, count, p, rng))
        except PMCError as error:
            row = f" refused: {error}"
        print(f"{size:9} {count:4} {p:5} {row}", flush=True)


if __name__ == "__main__":
    main()
