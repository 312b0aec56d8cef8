"""Run the oracle on SciPy's and NumPy's generators: ``python -m benchmarks.generators``.

Each failure is confirmed on new draws, by a calculation that uses none of the oracle. A line is
printed for every case that does not pass. It needs a system with ``fork``.
"""

import argparse
import multiprocessing
import re
import signal
import time
import warnings
import zlib
from collections import Counter
from itertools import pairwise

import numpy as np
import scipy
from scipy import integrate, stats

from benchmarks.generator_cases import all_cases
from pmc_ref import PMCError, validate

#: A confirmation has at most this p-value, after Bonferroni's rule.
CONFIRMING = 1e-7


def draw(case, size, seconds, rng):
    """Return `size` draws or, from a slow generator, those that come in about `seconds`."""
    parts, count, end = [], 25, time.process_time() + seconds
    while (left := size - sum(map(len, parts))) and time.process_time() < end:
        parts.append(np.asarray(case.draw(count := min(2 * count, max(left, 2)), rng))[:left])
    return np.concatenate(parts)


def judge(case, size, seconds, rng):
    """Return the outcome of one case, and what there is to say about it."""
    try:
        draws = draw(case, size, seconds / 5, rng)
    except Exception as error:
        return "generator raised", repr(error)
    try:
        report = validate.check_draws(draws, case.law, rng=rng, independent=True)
    except PMCError as error:
        return "target refused", str(error)
    if report.verdict != "fail":
        return report.verdict, report.reason
    finding = report.finding.partition(" Usual causes")[0]
    proof = confirm(case.law, draws, draw(case, 3 * size, seconds / 4, rng))
    return ("fail, confirmed", proof) if proof else ("FAIL, UNCONFIRMED", finding)


def confirm(law, first, draws):
    """Show that `draws` do not follow `law`. The `first` draws only say where to look."""
    if draws.ndim == 2:  # only a Dirichlet law has been seen to fail; its marginals are betas
        marginals = [stats.beta(a, law.alpha.sum() - a) for a in getattr(law, "alpha", ())]
        proofs = [confirm(m, first[:, j], draws[:, j]) for j, m in enumerate(marginals)]
        return next((f"in column {j}, {proof}" for j, proof in enumerate(proofs) if proof), None)

    x, both, (low, high) = draws.astype(float), np.r_[first, draws], law.support()
    outside = (both < low - 1e-9 * abs(low)) | (both > high + 1e-9 * abs(high))
    if (bad := outside | ~np.isfinite(both)).any():
        return f"{bad.mean():.3g} of draws are outside the support, such as {both[bad][0]:g}"

    # Count the draws below many points. Points that rounding could blur are left out.
    is_discrete = hasattr(law, "pmf")
    levels = stats.norm.cdf(np.linspace(-3.7, 3.7, 75))
    points = np.quantile(first[np.isfinite(first)], levels, method="lower").astype(float)
    if not is_discrete:
        blur = 1000 * np.finfo(draws.dtype).eps
        value, copies = stats.mode(x)
        if copies > 10 and len(x) * law.pdf(value) * max(blur * abs(value), 1e-300) < 0.01:
            return (
                f"{copies / len(x):.2%} of draws are exactly {value:g}, where the density is finite"
            )
        fixed = np.r_[1e-200, 1e-30, law.ppf([0.001, 0.999])]
        points = np.r_[points * (1 - blur), points * (1 + blur), fixed]
        points = points[np.abs(points) > 1000 * np.finfo(draws.dtype).tiny]
    points = np.unique(points[np.isfinite(points)])
    below, cdf = np.sort(x).searchsorted(points, "right"), law.cdf(points)
    # An interval runs from minus infinity, or from the point before.
    starts, ends = np.r_[np.full(len(points), -np.inf), points[:-1]], np.r_[points, points[1:]]
    counts, masses = np.r_[below, np.diff(below)], np.r_[cdf, np.diff(cdf)].clip(1e-9, 1 - 1e-9)
    binomial = stats.binom(len(x), masses)
    p_values = 2 * len(counts) * np.minimum(binomial.cdf(counts), binomial.sf(counts - 1))
    if not (p_values < CONFIRMING).any():
        return None
    k = np.nanargmin(p_values - 1e-200 * np.abs(counts / len(x) - masses))
    start, end = max(starts[k], low - is_discrete), ends[k]
    proof = f"{counts[k] / len(x):.4g} of draws are in ({starts[k]:.6g}, {end:.6g}]"
    proof += f", where the CDF gives {masses[k]:.4g}"
    # The density is a second witness, in case it is the CDF that is wrong.
    if not is_discrete:
        cuts = [start, *points[(points > start) & (points < end)][::8], end]
        if 0 <= 100 * start < end:  # a pole at zero spreads its mass over many decades
            cuts = sorted([*cuts, *np.geomspace(max(start, 1e-300), end, 150)])
        mass = sum(integrate.quad(law.pdf, a, b, limit=30)[0] for a, b in pairwise(cuts))
        return f"{proof} and the density {mass:.4g}"
    if end - start < 1e6:
        return f"{proof} and the mass function {law.pmf(np.arange(start, end) + 1).sum():.4g}"
    return proof


def in_child(case, args, pipe):
    signal.setitimer(signal.ITIMER_PROF, args.seconds)  # its signal ends even a loop in C
    rng = np.random.default_rng([args.seed, zlib.crc32(case.name.encode())])
    try:
        pipe.send(judge(case, args.size, args.seconds, rng))
    except Exception as error:
        pipe.send(("CHECK RAISED", repr(error)))


def with_time_limit(case, args):
    """Judge a case in a process of its own, which may hang or crash."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=in_child, args=(case, args, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        child.join()
        return ("out of time", "") if child.exitcode == -signal.SIGPROF else ("crashed", "")
    finally:
        child.join()
        ours.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--size", type=int, default=20_000, help="draws of each generator")
    parser.add_argument("--seconds", type=float, default=3, help="CPU time for each case")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}")
    cases = all_cases()
    judge(
        cases["stats.norm()"], 1000, 1, np.random.default_rng(0)
    )  # so that children import nothing
    outcomes = Counter()
    for name, case in cases.items():
        if re.search(args.only, name):
            outcome, words = with_time_limit(case, args)
            outcomes["SciPy" if name.startswith("stats") else "NumPy", outcome] += 1
            if outcome != "pass":
                print(f"{outcome}: {name}: {words}", flush=True)
    for (library, outcome), count in sorted(outcomes.items()):
        print(f"{library:8}{outcome:20}{count:6}")


if __name__ == "__main__":
    main()
