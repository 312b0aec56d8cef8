"""Are an estimator's error bars honest on random problems?

python -m benchmarks.calibration product --seeds 0 200 --rows product.jsonl
python -m benchmarks.calibration fusion --seeds 100000 100500 --held-out

Seeds below 100,000 are for tuning, and the rest for reporting. Each problem's result is one line of
the --rows file, so an interrupted run resumes, and a finished one prints its table at once.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import special

from benchmarks import random_products
from benchmarks.structures import PROBABILITIES
from pmc_ref import PMCError, fusion, product
from pmc_ref._pmc import calibration

KINDS = ("moments", "quantiles")


def by_product(problem, factors, h, rng):
    """Return a function for each of `KINDS`, which gives its `Estimate` or refuses."""
    return (
        lambda: product.estimate(factors, h, rng=rng),
        lambda: product.quantiles(factors, PROBABILITIES, rng=rng),
    )


def by_fusion(problem, factors, h, rng):
    fused = fusion.fuse(factors, rng=rng)
    return lambda: fused.estimate(h), lambda: fused.quantiles(PROBABILITIES)


def by_refine(problem, factors, h, rng):
    refined = fusion.refine(factors, problem.log_densities, rng=rng)
    return lambda: refined.estimate(h), lambda: refined.quantiles(PROBABILITIES)


ESTIMATORS = {"product": by_product, "fusion": by_fusion, "refine": by_refine}


def score(problem, estimator):
    """Return a problem's row: errors and standard errors, in the product's standard deviations."""
    truth, factors, rng = problem.truth, problem.draw(), np.random.default_rng([problem.seed, 2])
    row = {name: getattr(problem, name) for name in ("seed", "count", "p", "size", "sampler")}
    row |= {"mapping": problem.mapping, "families": problem.hidden.name}
    row |= {"ordinary": problem.is_ordinary}
    exact = {"moments": ([[0], [1]], 1), "quantiles": (truth.quantiles, truth.sd)}
    start = time.process_time()
    try:
        calls = estimator(problem, factors, truth.standard_moments, rng)
    except PMCError as error:
        row["refusal"], calls = str(error), ()
    for kind, call in zip(KINDS, calls, strict=False):
        try:
            estimate, (value, unit) = call(), exact[kind]
        except PMCError as error:
            row.setdefault("refusal", str(error))
            continue
        row[kind] = {
            "error": ((estimate.value - value) / unit).tolist(),
            "stderr": (estimate.stderr / unit).tolist(),
            "method": estimate.method,
        }
    return row | {"seconds": time.process_time() - start}


def z_scores(answer):
    return np.abs(answer["error"]) / np.maximum(answer["stderr"], 1e-300)


def measures(rows, kind):
    """Return the lines of the table. Every problem counts equally, whatever its dimension."""
    answers = [row[kind] for row in rows if kind in row]
    if not answers:
        return {"Answered": "none"}
    scores = [z_scores(answer) for answer in answers]
    worst = np.array([z.max() for z in scores])
    covered = np.mean([np.mean(z <= special.ndtri(0.975)) for z in scores])
    # The median of |z| is 0.674 where the standard error equals the real error.
    shares = np.concatenate([np.full(z.size, 1 / z.size) for z in scores])
    pooled = np.concatenate([z.ravel() for z in scores])
    median = np.quantile(pooled, 0.5, weights=shares, method="inverted_cdf")
    errors = [np.sqrt(np.mean(np.square(answer["error"]))) for answer in answers]
    ordinary = [kind in row for row in rows if row["ordinary"]]
    return {
        "Answered": f"{len(answers)} of {len(rows)}",
        "Answered, of K ≤ 20, p ≤ 8 and 1,000 draws or more": f"{np.mean(ordinary or [0]):.1%}",
        "Answers with any error over 4 standard errors": f"{np.mean(worst > 4):.2%}",
        "Worst error, in standard errors": f"{worst.max():.1f}",
        "Coverage of 95% intervals": f"{covered:.1%}",
        "Median standard error over the real error": f"{special.ndtri(0.75) / median:.2f}",
        "Median RMS error, in standard deviations": f"{np.median(errors):.4f}",
    }


def report(rows, worst=0):
    tables = [measures(rows, kind) for kind in KINDS]
    print(f"{'':52}{KINDS[0]:>14}{KINDS[1]:>14}")
    for line in max(tables, key=len):
        print(f"{line:52}" + "".join(f"{table.get(line, ''):>14}" for table in tables))
    print(f"CPU seconds a problem: {np.mean([row['seconds'] for row in rows]):.2f}")
    found = [
        (z_scores(row[kind]).max(), kind, row) for row in rows for kind in KINDS if kind in row
    ]
    for z, kind, row in sorted(found, key=lambda item: -item[0])[:worst]:
        names = ("seed", "count", "p", "size", "sampler", "mapping", "families")
        print(f"z {z:5.1f} in {kind}:", *(f"{name}={row[name]}" for name in names))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("estimator", choices=ESTIMATORS)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 200), metavar=("FIRST", "END"))
    parser.add_argument("--held-out", action="store_true", help="the families kept from tuning")
    parser.add_argument("--dependent", action="store_true", help="funnels, bananas, crossed humps")
    parser.add_argument("--solids", action="store_true", help="balls, shells, copulas, spikes")
    parser.add_argument("--composite", action="store_true", help="blocks of columns, side by side")
    parser.add_argument("--metropolis", action="store_true", help="draw by a random walk")
    parser.add_argument("--family", default="", help="only the problems that have this one")
    parser.add_argument("--ordinary", action="store_true", help="skip the largest and smallest")
    parser.add_argument("--rows", type=Path, help="a file that keeps each problem's result")
    parser.add_argument("--worst", type=int, default=5, help="how many of the worst to list")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change one of product's constants",
    )
    options = parser.parse_args()
    for name, value in (setting.split("=") for setting in options.set):
        if not hasattr(calibration, name):
            parser.error(f"pmc_ref/_pmc/calibration.py has no {name}")
        setattr(calibration, name, float(value))
    kept = options.rows.read_text().splitlines() if options.rows and options.rows.exists() else []
    kind = {k: getattr(options, k) for k in ("held_out", "dependent", "solids", "composite")}
    study = [options.estimator, *kind.values(), options.metropolis]
    done = {row["seed"]: row for row in map(json.loads, kept) if row["study"] == study}
    rows = []
    for seed in range(*options.seeds):
        problem = random_products.problem(seed, **kind)
        if options.metropolis:
            problem = replace(problem, sampler="metropolis")
        if options.family not in problem.hidden.name:
            continue
        if options.ordinary and not problem.is_ordinary:
            continue
        if not (row := done.get(seed)):
            if np.isnan(problem.truth.sd).any():  # it is not known closely enough
                continue
            row = {"study": study}
            row |= score(problem, ESTIMATORS[options.estimator])
            if options.rows:
                with options.rows.open("a") as file:
                    print(json.dumps(row), file=file)
        rows.append(row)
    report(rows, options.worst)


if __name__ == "__main__":
    main()
