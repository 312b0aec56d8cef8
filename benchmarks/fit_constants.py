"""Fit the constants that size an estimator's biases, on the tuning seeds of the random products.

python -m benchmarks.fit_constants product --problems 1500
python -m benchmarks.fit_constants fusion --problems 900

Each problem is fitted once, and its error bars are then worked out afresh under each trial set of
constants. The loss is minus the normal log likelihood of the errors, plus a penalty on the largest.
The output is the best constants, and what happens when each is switched off.
"""

import argparse
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
from scipy import special, stats

from benchmarks import random_products
from benchmarks.structures import PROBABILITIES
from pmc_ref import PMCError, fusion
from pmc_ref._pmc import calibration, estimator
from pmc_ref._pmc.blend import blend
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.fits import Fitter
from pmc_ref._stats import means
from pmc_ref.fusion import _constants, _uncertainty

#: Each estimator's table, and the constants that are fitted, with the values that switch them off.
TABLES = {
    "product": (
        calibration,
        dict.fromkeys(["SHAPE", "UNSEEN_SHAPE", "SKEWNESS", "KURTOSIS"], 0)
        | dict.fromkeys(["HOLE", "PEAK", "CORRELATION", "MISALIGNMENT"], 0)
        | {"QUADRATIC_SHARE": 1, "GLOBAL_WIDTH": 1e9}
        | {"UNCOUPLING": 1, "SURPRISE": 1e-9},
    ),
    "fusion": (
        _constants,
        dict.fromkeys(["DIRECTION_VARIANCE", "FLEXIBLE_BIAS", "RICHER_BIAS", "HIDDEN_BIAS"], 0)
        | dict.fromkeys(["CURVATURE_BIAS", "MIXTURE_BIAS", "END_ERROR"], 0),
    ),
}
#: These are shares, and cannot exceed 1.
SHARES = ("QUADRATIC_SHARE",)
#: Each standard error by which a problem's worst error passes 3, squared, costs this much.
TAIL_PRICE = {"product": 4.0, "fusion": 1.0}


def product_cases(problem, rng):
    """Yield a function for the moments and one for the quantiles, which give errors and bars."""
    truth, fitter = problem.truth, Fitter(Factors(problem.draw(), rng), rng, extrapolate=False)
    fits = estimator.Estimator(fitter, fitter.default_fits(3 * problem.p))

    def replay(results, exact):
        blended = blend(results)
        error, stderr = blended.value - exact, blended.stderr
        # Other constants may answer what these refuse, so such cases stay, but without a penalty.
        if (blended.spread**2 < calibration.FEWEST_EFFECTIVE * stderr**2).any():
            error = error.clip(-3 * stderr, 3 * stderr)
        return error, stderr

    for read, question, exact in [
        (fits.means, truth.standard_moments, np.repeat([0, 1], problem.p)),
        (fits.quantiles, np.array(PROBABILITIES), truth.quantiles.ravel()),
    ]:
        with mock.patch.object(estimator, "blend", wraps=blend) as spy:
            answer = read(question)
        (results,) = spy.call_args.args
        units = answer.estimate.stderr.ravel() / blend(results).stderr
        yield partial(replay, results, exact / units)


def fusion_cases(problem, rng):
    """Yield one such function, for the moments and the probabilities below the exact quantiles."""
    truth, fused = problem.truth, fusion.fuse(problem.draw(), rng=rng)

    def h(x):
        return np.hstack([truth.standard_moments(x), x[:, None] <= truth.quantiles])

    variance_of = _uncertainty.variance_of
    with (
        mock.patch.object(_uncertainty, "variance_of", wraps=variance_of) as spy,
        mock.patch.object(means, "RARE_REACH", 0),  # these events stand for quantiles
    ):
        estimate = fused.estimate(h)
    # A probability's error bar suits its own size, so its error is taken in normal scores.
    scores = special.ndtri(estimate.value[2:].clip(1e-5, 1 - 1e-5))
    misses = (scores - special.ndtri(np.c_[list(PROBABILITIES)])) * stats.norm.pdf(scores)
    errors = np.vstack([estimate.value[:2] - [[0], [1]], misses]).ravel()
    shifts = spy.call_args.args
    rest = np.maximum(estimate.stderr.ravel() ** 2 - variance_of(*shifts), 1e-12)
    yield lambda: (errors, np.sqrt(rest + variance_of(*shifts)))


def gather(cases_of, count):
    """Return the cases of `count` problems, of which a third have dependent axes or none."""
    cases = []
    for seed in range(count):
        problem = random_products.problem(seed, dependent=seed % 6 == 0, solids=seed % 6 == 1)
        with suppress(PMCError):
            cases.extend(cases_of(problem, np.random.default_rng([seed, 2])))
    return cases


def score_of(name, cases, constants):
    """Return the loss, and each case's worst error in standard errors."""
    with mock.patch.multiple(TABLES[name][0], **constants):
        results = [case() for case in cases]
    losses = [np.mean(np.log(stderr) + (error / stderr) ** 2 / 2) for error, stderr in results]
    worst = np.array([np.abs(error / stderr).max() for error, stderr in results])
    return np.mean(losses + TAIL_PRICE[name] * np.maximum(worst - 3, 0) ** 2), worst


def fit(score, constants, least_gain=3e-4):
    """Scale one constant at a time, for as long as that pays, by ever smaller factors."""
    best = score(constants)[0]
    for step in (1.5, 1.2, 1.2, 1.1):
        for name in constants:
            for factor in (step, 1 / step):
                start = best
                while True:
                    value = min(factor * constants[name], 1 if name in SHARES else np.inf)
                    trial = constants | {name: float(f"{value:.2g}")}
                    if not (loss := score(trial)[0]) < best - least_gain:
                        break
                    constants, best = trial, loss
                if best < start:
                    break
    return constants


def report(score, constants, switched_off):
    best, worst = score(constants)
    print(f"{len(worst)} answers: {np.mean(worst > 4):.2%} over 4, the worst {worst.max():.1f}")
    print("constant             value   switched off: rise in loss   over 4   worst")
    for name, value in constants.items():
        loss, worst = score(constants | {name: switched_off[name]})
        print(
            f"{name:18}{value:8.2g}{loss - best:29.3f}{np.mean(worst > 4):9.2%}{worst.max():8.1f}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("estimator", choices=TABLES)
    parser.add_argument("--problems", type=int, default=1500)
    options = parser.parse_args()
    cases_of = {"product": product_cases, "fusion": fusion_cases}[options.estimator]
    score = partial(score_of, options.estimator, gather(cases_of, options.problems))
    table, switched_off = TABLES[options.estimator]
    constants = fit(score, {name: getattr(table, name) for name in switched_off})
    report(score, constants, switched_off)


if __name__ == "__main__":
    main()
