"""Measure the oracle: ``python -m benchmarks.oracle STUDY``.

faults  its verdict on every wrong sampler of the gallery, at the default settings
alarms  its verdicts on right kernels and right draws
power   the steps that it needs for 80% power, beside a two-sample Kolmogorov-Smirnov test
cells   the draws that it needs for 80% power on a discrete law, beside Pearson's chi-squared
single  its verdicts on single runs, right and wrong, that are hard to judge
time    the CPU time of a default check of a cheap kernel
"""

import argparse
import re
import time
from collections import Counter
from functools import partial

import numpy as np
from scipy import special, stats

from pmc_ref import as_draws, targets, validate
from pmc_ref.validate.gallery import CLASSIC, FAULTS
from tests.kernels import autoregression, forwards, run, standard_normal, walk

POWER_ALPHA = 1e-5
#: A test that needs more steps is credited with this many.
MOST_STEPS = 1_000_000


def faults(args, rng):
    for name, fault in FAULTS.items():
        if re.search(args.only, name):
            reports = [fault.check(rng=rng) for _ in range(args.runs or 10)]
            verdicts = dict(Counter(report.verdict for report in reports))
            size = np.median([report.size for report in reports])
            print(f"{name:24}{fault.kind:13}{verdicts!s:22}median size {size:>9,.0f}", flush=True)


def right_cases(budget):
    """Return ``{name: (check, mixes well)}``, where a check takes ``rng`` and ``alpha``."""
    normal, cauchy = standard_normal(1), targets.from_scipy(stats.cauchy())
    clock, poisson = targets.from_scipy(stats.randint(0, 12)), stats.poisson(2)
    banana = targets.banana()

    def kernel(step, target):
        return partial(validate.check_kernel, step, target, budget=budget)

    def draws(sample, target, **options):
        return lambda rng, alpha: validate.check_draws(
            sample(rng), target, rng=rng, alpha=alpha, **options
        )

    def correlated(rho, shape):
        return draws(partial(autoregression, rho, shape), standard_normal(shape[2]))

    def chains(step, target, count, size):
        return draws(partial(run, step, target, count, size), target)

    def right(name):
        return partial(FAULTS[name].check, wrong=False, budget=budget)

    def counts(rng):
        return rng.poisson(2, 3000)

    def reference(rng, alpha):
        first, second = (autoregression(0.7, (4, 4000, 2), rng) for _ in range(2))
        return validate.check_draws(first, second, rng=rng, alpha=alpha)

    def importance(rng):
        x = rng.normal(0.5, 1.5, 4000)
        return as_draws(x, log_weights=(x - 0.5) ** 2 / 4.5 - x**2 / 2)

    def runs(sample):
        return partial(validate.check_runs, sample, normal, runs=30)

    def poles(rng):
        return rng.beta(0.1, 0.1, 5000).astype(np.float32)

    def dice(rng):
        return rng.integers(200, size=5000)

    beta, die = targets.as_target(stats.beta(0.1, 0.1)), targets.as_target(stats.randint(0, 200))
    iid = {"independent": True}
    return {
        "kernel: Metropolis": (kernel(walk(normal, 2.4), normal), True),
        "kernel: Metropolis, tiny steps": (kernel(walk(normal, 0.02), normal), False),
        "kernel: Metropolis, banana": (kernel(walk(banana, 2), banana), False),
        "kernel: Cauchy": (right("growing_steps"), False),
        "kernel: fixed-order Gibbs": (right("stale_gibbs"), True),
        "kernel: one-way walk on 12 states": (kernel(forwards, clock), True),
        "kernel: Ising ring": (right("open_ring"), True),
        "kernel: 50 dimensions": (right("one_of_fifty"), True),
        "posterior: conjugate": (right("last_row_lost"), True),
        "independent: normal": (draws(lambda r: r.normal(size=2000), normal, **iid), True),
        "independent: Poisson": (draws(counts, poisson, **iid), True),
        "independent: Cauchy": (draws(lambda r: r.standard_cauchy(5000), cauchy, **iid), True),
        "independent: 20 dimensions": (
            draws(lambda r: r.normal(size=(3000, 20)), standard_normal(20), **iid),
            True,
        ),
        "independent: 200 values": (draws(dice, die, **iid), True),
        "independent: poles, single precision": (draws(poles, beta, **iid), True),
        "chains: importance weights": (draws(importance, normal), True),
        "runs: importance sampling": (runs(importance), True),
        "runs: correlation 0.9": (runs(partial(autoregression, 0.9, (1, 2000, 1))), True),
        "chains: correlation 0.5": (correlated(0.5, (4, 1000, 1)), True),
        "chains: correlation 0.99": (correlated(0.99, (4, 10_000, 1)), False),
        "chains: 10 dimensions": (correlated(0.8, (8, 2000, 10)), True),
        "chains: one-way walk on 12 states": (chains(forwards, clock, 8, 2000), True),
        "chains: Metropolis": (chains(walk(normal, 2.4), normal, 16, 500), True),
        "chains: Metropolis, Cauchy": (chains(walk(cauchy, 4), cauchy, 16, 2000), False),
        "chains: against reference chains": (reference, True),
    }


def alarms(args, rng):
    cases = {k: case for k, case in right_cases(args.budget).items() if re.search(args.only, k)}
    everything, mixing = Counter(), Counter()
    for name, (check, mixes_well) in cases.items():
        runs = range(args.runs or 50)
        verdicts = Counter(check(rng=rng, alpha=args.alpha).verdict for _ in runs)
        everything += verdicts
        mixing += verdicts if mixes_well else Counter()
        print(f"{name:40}{dict(verdicts)}", flush=True)
    print(f"false alarms at alpha {args.alpha:g}: {everything['fail']} of {everything.total()}")
    print(f"well-mixing runs that pass: {mixing['pass']} of {mixing.total()}")


def kolmogorov_smirnov(fault, length, rng, budget):
    """Gandy and Scott's test: end states against as many exact draws, with Bonferroni's rule."""
    n, target = max(budget // length, 1), fault.target
    x, y = target.sample(n, rng=rng), target.sample(n, rng=rng)
    for _ in range(length):
        x = fault.wrong(x, rng)
    columns = zip(*([*z.T, target.log_density(z)] for z in (x, y)), strict=True)
    return any(p_value(a, b) * (target.dim + 1) <= POWER_ALPHA for a, b in columns)


def p_value(a, b):
    """Return SciPy's exact two-sample p-value or, for large samples, Kolmogorov's limit."""
    if len(a) <= 3000:
        return stats.ks_2samp(a, b).pvalue
    a, b = np.sort(a), np.sort(b)
    both = np.concatenate([a, b])
    gaps = np.searchsorted(a, both, "right") - np.searchsorted(b, both, "right")
    return special.kolmogorov(np.abs(gaps).max() / np.sqrt(2 * len(a)))


def betting(fault, rng, budget):
    return fault.check(rng=rng, alpha=POWER_ALPHA, budget=budget).verdict == "fail"


def steps_for_power(detects, runs, start=100):
    """Find the budget with 80% power by Robbins and Monro's search, after doubling up to it."""
    budget = start
    while not detects(budget):
        if (budget := 2 * budget) > MOST_STEPS:
            return MOST_STEPS
    path = [np.log(budget)]
    for k in range(runs):
        shortfall = 0.8 - detects(int(np.exp(path[-1])))
        path.append(min(path[-1] + shortfall * 5 / (k + 6), np.log(MOST_STEPS)))
    return int(np.exp(np.mean(path[runs // 2 :])))


def power(args, rng):
    ratios, runs = {}, args.runs or 60
    print(f"{'':24}{'ours':>10}{'KS':>11}{'length':>7}{'ratio':>7}")
    for name, fault in FAULTS.items():
        if fault.kind != "kernel" or fault.verdict != "fail" or not re.search(args.only, name):
            continue
        ours = steps_for_power(partial(betting, fault, rng), runs)
        tests = {length: partial(kolmogorov_smirnov, fault, length, rng) for length in (1, 5, 25)}
        # A short search drops hopeless lengths. Taking the best of the rest favours the KS test.
        rough = {length: steps_for_power(test, runs // 6, ours) for length, test in tests.items()}
        close = [length for length in tests if rough[length] < 1.7 * min(rough.values())]
        theirs, best = min((steps_for_power(tests[k], runs, rough[k]), k) for k in close)
        ratios[name] = theirs / ours
        print(f"{name:24}{ours:>10,}{theirs:>11,}{best:>7}{ratios[name]:>7.1f}", flush=True)
    classic = [ratios[fault.name] for fault in CLASSIC if fault.name in ratios]
    for title, values in (("classic", classic), ("all", list(ratios.values()))):
        if values:
            print(f"geometric mean, {title} {len(values)}: {stats.gmean(values):.2f}")


def cells(args, rng):
    alpha, runs = 1e-6, args.runs or 40
    even, poisson = stats.randint(0, 200), stats.poisson(20)
    values = np.arange(200)
    cases = {
        "200 values, each 10% off": (even, 1 + 0.1 * rng.permutation([-1, 1] * 100)),
        "200 values, one missing": (even, values != 77),
        "200 values, tilted": (even, 1 + values / 1000),
        "Poisson, mean 1% off": (poisson, stats.poisson(20.2).pmf(values)),
        "Poisson, one value 20% off": (poisson, poisson.pmf(values) * (1 + 0.2 * (values == 23))),
    }
    print(f"{'':28}{'ours':>10}{'Pearson':>10}{'ratio':>7}")
    for name, (law, weights) in cases.items():
        sample = partial(rng.choice, values, p=weights / weights.sum())
        check = partial(validate.check_draws, target=targets.as_target(law), independent=True)

        def ours(n, sample=sample, check=check):
            return check(sample(n), rng=rng, alpha=alpha).verdict == "fail"

        def pearson(n, sample=sample, law=law):
            edges = np.arange(law.ppf(min(5 / n, 0.001)), law.isf(min(5 / n, 0.001)))
            counts = np.bincount(edges.searchsorted(sample(n)), minlength=len(edges) + 1)
            return stats.chisquare(counts, n * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue < alpha

        needed = steps_for_power(ours, runs, 2000), steps_for_power(pearson, 20 * runs, 2000)
        print(f"{name:28}{needed[0]:>10,}{needed[1]:>10,}{needed[1] / needed[0]:>7.2f}", flush=True)


def single(args, rng):
    def hidden(rho, chains=1, size=5000):
        slow, fast = (autoregression(r, (chains, size, 1), rng) for r in (rho, 0))
        return 0.3 * slow + np.sqrt(0.91) * fast

    normal = standard_normal(1)
    cases = {
        "right, 9% of variance at 0.999": partial(hidden, 0.999),
        "right, 9% of variance at 0.9999": partial(hidden, 0.9999),
        "right, 9% of variance at 0.99999": partial(hidden, 0.99999),
        "right, the same in 20,000 draws": partial(hidden, 0.99999, 1, 20_000),
        "right, the same in two chains": partial(hidden, 0.99999, 2),
        "right, the same in four chains": partial(hidden, 0.99999, 4),
        "wrong by 0.2": lambda: rng.normal(0.2, size=5000),
        "wrong by 0.4": lambda: rng.normal(0.4, size=5000),
        "wrong by 3, with 9% at 0.9999": lambda: hidden(0.9999) + 3,
    }
    for name, sample in cases.items():
        if re.search(args.only, name):
            reports = (
                validate.check_draws(sample(), normal, rng=rng) for _ in range(args.runs or 100)
            )
            print(f"{name:36}{dict(Counter(report.verdict for report in reports))}", flush=True)


def timing(args, rng):
    cases = [standard_normal(1), targets.quadratic(), standard_normal(10), standard_normal(50)]
    for target in cases:
        step = walk(target, 2.4 * np.sqrt(target.cov[0, 0] / target.dim))
        start = time.process_time()
        report = validate.check_kernel(step, target, rng=rng)
        seconds = time.process_time() - start
        print(
            f"p = {target.dim:<3}{seconds:5.2f} s  {report.size:>10,} steps  {report.verdict}, "
            f"resolution {report.resolution:.2g}"
        )


def main():
    studies = {study.__name__: study for study in (faults, alarms, power, cells, single)}
    studies["time"] = timing
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--runs", type=int, help="runs of each case")
    parser.add_argument("--alpha", type=float, default=1e-6, help="for alarms")
    parser.add_argument("--budget", type=int, help="for the kernels of alarms")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    studies[args.study](args, np.random.default_rng(args.seed))


if __name__ == "__main__":
    main()
