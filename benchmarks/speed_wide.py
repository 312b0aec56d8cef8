"""Time the functions and commands at three sizes: ``python -m benchmarks.speed_wide``.

The columns are a tenth of the usual size, the usual size, and ten times it. The last is the peak
of traced memory at the usual size. Commands run in this process, so start-up is not counted.
A star marks a job that was refused.
"""

import argparse
import io
import re
import time
import tracemalloc
from contextlib import chdir, redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import signal, stats

from pmc_ref import (
    PMCError,
    as_draws,
    cli,
    diagnostics,
    finite,
    fusion,
    gibbs,
    metropolis,
    plot,
    product,
    read_draws,
    rejection,
    targets,
    validate,
)
from pmc_ref.chains import Chains


def normal(x):
    return -0.5 * (x * x).sum(axis=-1)


def costly(x):
    """A one-point density that takes about a millisecond."""
    return normal(x) + 0 * sum(range(50_000))


def sampler_jobs(rng):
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
        ("p=7, gradient", 1000, 7, {"gradient": np.negative}),
        ("p=300, gradient", 300, 300, {"gradient": np.negative}),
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


def reading_jobs(rng):
    def table(n):
        frame = pd.DataFrame(rng.normal(size=(n, 7))).add_prefix("x")
        return frame.assign(chain=np.arange(n) * 4 // n, weight=rng.gamma(5, size=n))

    def saved(suffix, n):
        path = f"{folder}/draws{suffix}"
        if suffix == ".npz":
            np.savez(path, mu=rng.normal(size=(4, n // 4)), beta=rng.normal(size=(4, n // 4, 6)))
        else:
            table(n).to_csv(path, index=False, sep=";", decimal=",")
        return partial(read_draws, path)

    yield "as_draws, array", 30_000, lambda n: partial(as_draws, rng.normal(size=(n, 7)))
    yield "as_draws, weighted table", 30_000, lambda n: partial(as_draws, table(n))
    yield "diagnostics.ess, weighted", 30_000, lambda n: partial(diagnostics.ess, table(n))
    with TemporaryDirectory() as folder:
        for suffix in (".csv", ".npz"):
            yield f"read_draws, {suffix}", 30_000, partial(saved, suffix)


def density_jobs(rng):
    """Products from log densities, stored or evaluated, and the questions put to a product."""

    def skewed(x):
        return (6 * x - np.exp(x)).sum(axis=1)

    def draws(size, p):
        return np.log(rng.gamma(6, size=(size, p)))

    def refine(count, p):
        start = [draws(500, p) for _ in range(max(count, 2))]
        return partial(fusion.refine, start, [skewed] * len(start), rng=rng)

    def stored(size):
        x = draws(size, 6)
        return partial(fusion.summarize, as_draws(x, log_density=skewed(x)), rng=rng)

    yield "fusion.refine, factors", 20, lambda k: refine(k, 6)
    yield "fusion.refine, columns", 10, lambda p: refine(3, min(p, 40))
    yield "fusion.summarize, stored", 10_000, stored
    fused = fusion.fuse([draws(3000, 6) for _ in range(3)], rng=rng)
    for name, result in [("fitted", fused), ("refined", refine(3, 6)())]:
        job = partial(result.sample, rng=rng)
        yield f"Product.sample, {name}", 10_000, lambda n, job=job: partial(job, n)
        job = result.quantiles
        yield f"Product.quantiles, {name}", 30, lambda n, job=job: partial(job, rng.random(n))


def product_jobs(rng):
    def on_factors(function, p=5, **options):
        return lambda n: partial(function, list(rng.gamma(20, size=(4, n, p))), **options)

    parts = {"consensus": product.precision_weighted, "discrepancy": product.anchored_differences}
    for name, regressor in [("ols", product.ols), ("polynomial", product.polynomial(2))]:
        job = on_factors(product.pmc, h=None, regressor=regressor, **parts)
        yield f"product.pmc, {name}", 10_000, job
    for module, names in [
        (product, ["estimate", "quantiles", "summary"]),
        (fusion, ["estimate", "consensus_monte_carlo"]),
    ]:
        for name in names:
            label = f"{module.__name__.split('.')[1]}.{name}"
            yield label, 10_000, on_factors(getattr(module, name), rng=rng)
    yield "fusion.gaussian_product", 10_000, on_factors(fusion.gaussian_product)
    summarize = partial(fusion.summarize, rng=rng)
    yield "fusion.summarize", 10_000, lambda n: partial(summarize, rng.gamma(20, size=(n, 5)))

    def summaries(count):
        return [summarize(rng.normal(size=(2000, 5))) for _ in range(max(count, 2))]

    yield "fusion.combine, factors", 10, lambda k: partial(fusion.combine, summaries(k), rng=rng)
    job = partial(fusion.sample_shards, [normal] * 4, np.zeros(5), rng=rng)
    yield "fusion.sample_shards", 2000, lambda n: partial(job, n)


def oracle_jobs(rng):
    target, walk = targets.gaussian(np.zeros(5), 1), metropolis.random_walk(sd=1)
    step = partial(metropolis.step, normal, walk)

    def kernel(x, rng):
        return step(x, rng=rng)

    def prior(n, rng):
        return rng.normal(size=(n, 5))

    def simulate(theta, rng):
        return rng.normal(theta)

    def check_posterior(budget):
        return validate.check_posterior(
            prior,
            simulate,
            lambda theta, data, rng: rng.normal(data / 2, np.sqrt(0.5)),
            rng=rng,
            budget=budget,
        )

    def check_product(size):
        pair = targets.product([targets.gaussian(0, 1), targets.gaussian(1, 2)])
        return validate.check_product(partial(product.estimate, rng=rng), pair, rng=rng, size=size)

    job = partial(validate.check_draws, target=target, rng=rng)
    yield "validate.check_draws", 1000, lambda n: partial(job, rng.normal(size=(32, n, 5)))
    job = partial(validate.check_kernel, kernel, target, rng=rng)
    yield "validate.check_kernel", 200_000, lambda n: partial(job, budget=n)
    yield "validate.check_posterior", 200_000, lambda n: partial(check_posterior, n)
    yield "validate.check_product", 2000, lambda n: partial(check_product, n)
    job = partial(validate.check_runs, target=target, rng=rng)
    yield "validate.check_runs", 1000, lambda n: partial(job, list(rng.normal(size=(30, n, 5))))
    job = partial(validate.check_draws, target=stats.poisson(40), rng=rng, independent=True)
    yield "validate.check_draws, discrete", 50_000, lambda n: partial(job, rng.poisson(40, n))

    def fit(data, rng):
        return rng.normal(data / 2, np.sqrt(0.5), (200, 5))

    job = partial(validate.check_fit, prior, simulate, fit, rng=rng)
    yield "validate.check_fit", 300, lambda n: partial(job, fits=n)
    state = {"init": lambda x, rng: {"x": x}, "position": lambda state: state["x"], "batch": 256}
    job = partial(validate.check_kernel, lambda s, rng: {"x": kernel(s["x"], rng)}, target, rng=rng)
    yield "validate.check_kernel, state", 200_000, lambda n: partial(job, budget=n, **state)
    job = partial(validate.check_steps, target=target, rng=rng)
    yield "validate.check_steps", 20_000, lambda n: partial(job, *rng.normal(size=(2, n, 5)))

    for name, law in [
        ("quadratic", targets.quadratic()),
        ("gaussian", target),
        ("gaussian_mixture", targets.gaussian_mixture([0.3, 0.7], [0, 5], [1, 2])),
        ("banana", targets.banana()),
        ("funnel", targets.funnel()),
        ("from_scipy", targets.from_scipy(stats.gamma(3))),
        ("from_density", targets.from_density(lambda x: -(x[:, 0] ** 4))),
        ("product", targets.product([targets.from_scipy(stats.t(3, loc)) for loc in (0, 2)])),
    ]:
        yield (
            f"targets.{name}",
            100_000,
            lambda n, t=law: lambda: t.log_density(t.sample(n, rng=rng)),
        )


def plot_jobs(rng):
    from matplotlib.figure import Figure

    def draw(function, data):
        figure = Figure()
        function(data, ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    for shape, names in [
        (lambda n: rng.normal(size=(4, n, 2)), ["trace", "autocorrelation", "marginal", "joint"]),
        (lambda n: list(rng.normal(size=(2, n, 1))), ["factors", "regression"]),
    ]:
        for name in names:
            job = partial(draw, getattr(plot, name))
            yield f"plot.{name}", 10_000, lambda n, job=job, shape=shape: partial(job, shape(n))


def command_jobs(rng):
    def run(line):
        with redirect_stdout(io.StringIO()):
            if (status := cli.main(line.split())) not in (0, 3):
                raise RuntimeError(f"pmc-ref {line} gave status {status}")

    def on_files(line, size):
        for name in "ab":
            np.savetxt(f"{name}.csv", rng.normal(size=(size, 1)), header="x", comments="")
        return partial(run, line)

    with TemporaryDirectory() as folder, chdir(folder):
        for name, rest in [
            ("combine", "a.csv b.csv"),
            ("combine --estimator product", "a.csv b.csv"),
            ("combine --estimator fusion", "a.csv b.csv"),
            ("summarize", "a.csv -o a.json"),
            ("check", "a.csv --target normal"),
        ]:
            yield f"pmc-ref {name}", 10_000, partial(on_files, f"{name} {rest}")
        yield "pmc-ref starts", 10_000, lambda n: partial(run, f"starts --target banana --size {n}")
        for name in ("vectors", "demo"):  # they have no size
            yield f"pmc-ref {name}", None, lambda _, name=name: partial(run, name)


def attempt(call):
    """Return a star if the library refuses the job, as it may at a small size."""
    try:
        call()
    except PMCError:
        return "*"
    return " "


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    groups = (sampler_jobs, reading_jobs, product_jobs, density_jobs, oracle_jobs)
    groups += (plot_jobs, command_jobs)
    for name, usual, make in (job for group in groups for job in group(np.random.default_rng())):
        if not re.search(args.only, name):
            continue
        sizes = (usual // 10, usual, usual * 10) if usual else (None,)
        attempt(make(sizes[0]))  # so that lazy imports are not timed
        line = f"{name:36}{usual or 1:>8,}"
        for size in sizes:
            call, start = make(size), clock()
            mark = attempt(call)
            line += f"{1000 * (clock() - start):9,.0f} ms{mark}"
        call = make(usual)
        tracemalloc.start()
        attempt(call)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{line:83}{peak / 1e6:8.1f} MB", flush=True)


if __name__ == "__main__":
    main()
