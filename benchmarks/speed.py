"""Speed against peers in the same run: ``python -m benchmarks.speed``.

It needs the ``benchmarks`` extra, and prints the table of docs/speed.rst. Each ratio is how many
times faster pmc_ref is than the peer.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks import speed_gradients, speed_samplers
from pmc_ref import diagnostics, gibbs, rejection, targets


class Stopwatch:
    def __init__(self, clock):
        self.clock = clock

    def __call__(self, function, *args, **kwargs):
        """Return the seconds that a call takes, and its result."""
        start = self.clock()
        result = function(*args, **kwargs)
        return self.clock() - start, result

    def race(self, ours, peer, repeats=5):
        """Return the median seconds of two jobs that take turns, after one untimed call each."""
        times = [[self(job)[0] for job in (ours, peer)] for _ in range(repeats + 1)]
        return np.median(times[1:], axis=0)


WIDTHS = (26, 14, 28, 14, 7)
RULE = ["=" * width for width in WIDTHS]


def print_row(*cells):
    print(" ".join(map(str.ljust, cells, WIDTHS, strict=True)).rstrip(), flush=True)


def report(job, ours, peer_name, peer, ratio):
    print_row(job, ours, peer_name, peer, f"{ratio:.{1 + (ratio < 1)}f}")


def report_times(job, peer_name, times):
    ours, peer = (f"{1000 * seconds:,.0f} ms" for seconds in times)
    report(job, ours, peer_name, peer, times[1] / times[0])


def report_rates(job, ours, peers):
    for name, rate in peers.items():
        report(job, f"{ours:,.0f} ESS/s", name, f"{rate:,.0f} ESS/s", ours / rate)


def both_ways(name, rates):
    """Label a pair of JAX rates, with and without the time to compile."""
    return dict(zip((name, f"{name}, compiled"), rates, strict=True))


def metropolis_rows(rng, timed):
    for problem in speed_samplers.problems(rng):
        # Taking turns spreads the machine's slow spells over both sides.
        rates, emcee, peers = [], [], {}
        for _ in range(3 if problem.suits_emcee else 1):
            rate, draws = speed_samplers.time_ours(problem, rng, timed)
            rates.append(rate)
            if problem.suits_emcee:
                emcee.append(speed_samplers.time_emcee(problem, rng, timed))
        if emcee:
            rate, move = sorted(emcee)[1]
            peers[f"emcee, {move}"] = rate
        peers |= both_ways(
            "BlackJAX walk", speed_samplers.time_blackjax(problem, draws, rng, timed)
        )
        report_rates(f"metropolis {problem.name}", np.median(rates), peers)


def gradient_rows(rng, timed):
    for problem, gradient, dense in speed_gradients.problems(rng):
        ours = partial(speed_samplers.time_ours, problem, rng, timed, gradient)
        runs = [ours() for _ in range(3)]
        hmc = speed_gradients.time_hmc(problem, runs[0][1], dense, rng, timed)
        runs += [ours() for _ in range(2)]
        nuts = speed_gradients.time_nuts(problem, dense, rng, timed)
        peers = both_ways("BlackJAX HMC", hmc) | both_ways("BlackJAX NUTS", nuts)
        report_rates(f"gradient {problem.name}", np.median([rate for rate, _ in runs]), peers)


def rejection_rows(rng, timed):
    q, g, size = targets.quadratic(), targets.uniform([0, 0], [1, 1]), 1_000_000
    times = timed.race(
        lambda: rejection.sample(q.log_density, g, size, rng=rng, log_bound=np.log(3)),
        lambda: rng.random((3 * size, 3)),  # three tries a draw, three uniforms a try
        repeats=9,
    )
    report_times("rejection, 1e6 draws", "its uniforms alone", times)


def textbook_gibbs(size, uniform):
    """One chain, one number at a time, as tutorials write it."""
    x, draws = [0.5, 0.5], np.empty((size, 2))
    for i in range(size):
        for j in (0, 1):
            while True:
                x[j] = uniform()
                if 3 * uniform() < 6 * ((x[0] - 0.5) ** 2 + (x[1] - 0.5) ** 2):
                    break
        draws[i] = x
    return draws


def gibbs_rows(rng, timed):
    q, g, total = targets.quadratic(), targets.uniform(0, 1), 1_000_000
    updates = [gibbs.by_rejection(q.log_density, j, g, log_bound=np.log(3)) for j in (0, 1)]
    # rng.random gives the same numbers as rng.uniform, with less overhead.
    for chains, uniform in [
        (2000, rng.uniform),
        (2000, rng.random),
        (32, rng.uniform),
        (1, rng.uniform),
    ]:
        # Both run a part of the million draws where the time is simply proportional to it.
        size = min(total // chains, 10_000)
        times = timed.race(
            partial(gibbs.sample, updates, [0.5, 0.5], size, rng=rng, chains=chains),
            partial(textbook_gibbs, 20_000, uniform),
            repeats=3,
        )
        times *= total / np.array([chains * size, 20_000])
        job = f"gibbs, {chains:,} chain{'s' * (chains > 1)}"
        report_times(job, f"scalar loop, rng.{uniform.__name__}", times)
    slices, sweeps = [gibbs.by_slice(q.log_density, j) for j in (0, 1)], 1000
    times = timed.race(
        partial(gibbs.sample, slices, [0.1, 0.1], sweeps, rng=rng),
        partial(textbook_gibbs, 20_000, rng.uniform),
        repeats=3,
    )
    times *= total / np.array([32 * sweeps, 20_000])
    report_times("gibbs by slice, 32 chains", "scalar loop, rng.uniform", times)


def diagnostics_rows(rng, timed):
    with warnings.catch_warnings(record=True):  # its notice would break the table
        import arviz
    from scipy import signal

    draws = signal.lfilter([1], [1, -0.8], rng.normal(size=(64, 10_000, 10)), axis=1)
    dataset = arviz.convert_to_dataset(draws)
    times = timed.race(
        lambda: (diagnostics.ess(draws), diagnostics.rhat(draws)),
        lambda: (arviz.ess(dataset), arviz.rhat(dataset)),
        repeats=1,
    )
    report_times("ess and rhat", "ArviZ", times)


def product_rows(rng, timed):
    from statsmodels.regression.linear_model import OLS

    from pmc_ref import product

    samples = rng.normal(size=(1_000_000, 2, 10))
    parts = {
        "consensus": product.mean,
        "discrepancy": product.anchored_differences,
        "regressor": product.ols,
    }

    def peer():
        design = np.column_stack([np.ones(len(samples)), samples[:, 1] - samples[:, 0]])
        return OLS(samples.mean(axis=1), design).fit().params[0]

    np.testing.assert_allclose(product.pmc(samples, None, **parts), peer(), atol=1e-10)
    times = timed.race(lambda: product.pmc(samples, None, **parts), peer, repeats=3)
    report_times("product.pmc, OLS", "statsmodels", times)


def children_time():
    times = os.times()
    return times.children_user + times.children_system


def startup_rows(rng, timed):
    def python(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    for job, ours in [
        ("import metropolis", python("-c", "from pmc_ref import metropolis")),
        ("pmc-ref --help", python("-m", "pmc_ref", "--help")),
    ]:
        times = Stopwatch(children_time).race(ours, python("-c", "import scipy.stats"))
        report_times(job, "import scipy.stats", times)


GROUPS = {
    "metropolis": metropolis_rows,
    "gradient": gradient_rows,
    "rejection": rejection_rows,
    "gibbs": gibbs_rows,
    "diagnostics": diagnostics_rows,
    "product": product_rows,
    "startup": startup_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--seed", type=int, help="by default, a fresh one")
    parser.add_argument("--elapsed", action="store_true", help="count elapsed time, not CPU time")
    args = parser.parse_args()
    timed = Stopwatch(time.perf_counter if args.elapsed else time.process_time)
    for row in (RULE, ("Job", "pmc_ref", "Peer", "Peer's figure", "Ratio"), RULE):
        print_row(*row)
    for name in args.only:
        GROUPS[name](np.random.default_rng(args.seed), timed)
    print_row(*RULE)


if __name__ == "__main__":
    main()
