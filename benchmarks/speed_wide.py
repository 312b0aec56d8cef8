"""Time each sampler and diagnostic at three sizes: ``python -m benchmarks.speed_wide``.

The columns are a tenth of the usual size, the usual size, and ten times it. The last is the peak
of traced memory at the usual size, beside the size of the draws that go in or come out.
"""

import argparse
import re
import time
import tracemalloc
from functools import partial

import numpy as np
from scipy import signal, stats

from pmc_ref import diagnostics, finite, gibbs, metropolis, rejection, targets
from pmc_ref.chains import Chains


def normal(x):
    return -0.5 * (x * x).sum(axis=-1)


def costly(x):
    """A one-point density that takes about a millisecond."""
    return normal(x) + 0 * sum(range(50_000))


def jobs(rng):
    """Yield each job's name, its usual size, and a function from a size to a call."""

    def sampler(sample, *arguments, **options):
        return lambda size: partial(sample, *arguments, size, rng=rng, **options)

    walk, q = metropolis.random_walk(sd=0.7), targets.quadratic().log_density
    for name, size, p, options in [
        ("p=10", 1000, 10, {}),
        ("p=10, 1 chain", 1000, 10, {"chains": 1}),
        ("p=10, 1,000 chains", 200, 10, {"chains": 1000}),
        ("p=10, one-point", 1000, 10, {"vectorized": False}),
        ("p=50", 1000, 50, {}),
        ("textbook, 1 chain", 10_000, 10, {"chains": 1, "proposal": walk, "warmup": 0}),
    ]:
        yield f"metropolis {name}", size, sampler(metropolis.sample, normal, np.ones(p), **options)
    for workers in (1, 2):
        options = {"proposal": walk, "warmup": 0, "chains": 32, "vectorized": False}
        job = sampler(metropolis.sample, costly, [0, 0], workers=workers, **options)
        yield f"metropolis costly, workers={workers}", 10, job
    step = partial(metropolis.step, normal, walk, rng=rng)
    yield "metropolis.step", 100_000, lambda n: partial(step, np.ones((n, 10)))

    unit, bound = targets.uniform(0, 1), np.log(3)
    for name, update in [
        ("own draws", lambda j: (j, lambda x, rng: rng.normal(x[:, 1 - j] / 2))),
        ("by_rejection", lambda j: gibbs.by_rejection(q, j, unit, log_bound=bound)),
        ("by_slice", lambda j: gibbs.by_slice(q, j)),
        ("by_metropolis", lambda j: gibbs.by_metropolis(q, j, walk)),
    ]:
        for chains in (1, 100):
            job = sampler(gibbs.sample, [update(0), update(1)], [0.2, 0.2], chains=chains)
            yield f"gibbs {name}, {chains}", 300, job

    yield "rejection", 100_000, sampler(rejection.sample, q, targets.uniform([0, 0], 1))
    yield "rejection, SciPy", 100_000, sampler(rejection.sample, normal, stats.laplace())
    wide = targets.gaussian(np.zeros(10), 1.3)
    yield "rejection p=10", 100_000, sampler(rejection.sample, normal, wide)
    job = sampler(rejection.sample, normal, stats.laplace(), vectorized=False)
    yield "rejection, one-point", 10_000, job

    def on_chains(function):
        def make(size):
            draws = signal.lfilter([1], [1, -0.3], rng.normal(size=(32, size, 10)), axis=1)
            return partial(function, Chains(draws))

        return make

    for name in diagnostics.__all__:
        yield f"diagnostics.{name}", 1000, on_chains(getattr(diagnostics, name))
    for method in (Chains.estimate, Chains.summary):
        yield method.__qualname__, 1000, on_chains(method)

    def kernel(n):
        return rng.dirichlet(np.ones(n), n)

    yield "finite.stationary", 100, lambda n: partial(finite.stationary, kernel(n))
    matrix = finite.metropolis_matrix
    yield "finite.metropolis_matrix", 100, lambda n: partial(matrix, rng.random(n), kernel(n))
    yield "finite.gibbs_matrix", 100, lambda n: partial(finite.gibbs_matrix, np.ones((n // 5, 5)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    for name, usual, make in jobs(np.random.default_rng()):
        if not re.search(args.only, name):
            continue
        make(usual // 10)()  # so that lazy imports are not timed
        line = f"{name:32}{usual:>8,}"
        for size in (usual // 10, usual, usual * 10):
            call, start = make(size), clock()
            call()
            line += f"{1000 * (clock() - start):10,.0f} ms"
        call = make(usual)
        tracemalloc.start()
        result = call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        draws = next((x.draws for x in (result, *call.args) if hasattr(x, "draws")), result)
        print(f"{line}{peak / 1e6:8.1f} MB for {draws.nbytes / 1e6:.1f}", flush=True)


if __name__ == "__main__":
    main()
