"""Fit the constants that size product.estimate's biases, on the tuning seeds of random products.

python -m benchmarks.fit_constants --problems 1500

Each problem's fits are made once, and are then blended afresh under each trial set of constants.
The loss is minus the normal log likelihood of the errors, plus a penalty on the largest. The output
is the constants for ``pmc_ref/_pmc/calibration.py``, and how much the loss rises without each.
"""

import argparse
from contextlib import suppress
from unittest import mock

import numpy as np

from benchmarks import random_products
from benchmarks.structures import PROBABILITIES
from pmc_ref import PMCError
from pmc_ref._pmc import calibration, estimator
from pmc_ref._pmc.blend import blend
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.fits import Fitter

#: The constants that are fitted, each with the value that switches it off.
SWITCHED_OFF = {
    "SHAPE": 0,
    "UNSEEN_SHAPE": 0,
    "SKEWNESS": 0,
    "KURTOSIS": 0,
    "HIDDEN_SHAPE": 0,
    "CORRELATION": 0,
    "MISALIGNMENT": 0,
    "QUADRATIC_SHARE": 1,
    "LEAST_SHARE": 1,
    "GLOBAL_WIDTH": 1e9,
    "LIKENESS": 0,
    "ACROSS_KINDS": 1,
    "SURPRISE": 1e-9,
}
#: Those that are shares, and cannot exceed 1.
SHARES = ("QUADRATIC_SHARE", "ACROSS_KINDS")
#: Each standard error by which a problem's worst error passes 3, squared, costs this much.
TAIL_PRICE = 1.0


def cases_of(problem):
    """Yield the evidence and the truth, in the evidence's units, for moments and for quantiles."""
    truth, rng = problem.truth, np.random.default_rng([problem.seed, 2])
    fitter = Fitter(Factors(problem.draw(), rng), rng, extrapolate=False)
    fits = estimator.Estimator(fitter, fitter.default_fits(3 * problem.p))
    for read, question, exact in [
        (fits.means, truth.standard_moments, np.repeat([0, 1], problem.p)),
        (fits.quantiles, np.array(PROBABILITIES), truth.quantiles.ravel()),
    ]:
        with mock.patch.object(estimator, "blend", wraps=blend) as spy:
            answer = read(question)
        if not answer.refusals:
            (evidence,) = spy.call_args.args
            yield evidence, exact * blend(evidence).stderr / answer.estimate.stderr.ravel()


def gather(count):
    """Return the cases of `count` problems, of which every fourth has dependent axes."""
    cases = []
    for seed in range(count):
        with suppress(PMCError):
            cases.extend(cases_of(random_products.problem(seed, dependent=seed % 4 == 0)))
    return cases


def score(cases, constants):
    """Return the loss, and each case's worst error in standard errors."""
    losses, worst = [], []
    with mock.patch.multiple(calibration, **constants):
        for evidence, exact in cases:
            blended = blend(evidence)
            z = np.abs(blended.value - exact) / blended.stderr
            losses.append(np.mean(np.log(blended.stderr) + z**2 / 2))
            worst.append(z.max())
    worst = np.array(worst)
    return np.mean(losses + TAIL_PRICE * np.maximum(worst - 3, 0) ** 2), worst


def fit(cases, constants, least_gain=3e-4):
    """Scale one constant at a time, for as long as that pays, by ever smaller factors."""
    best = score(cases, constants)[0]
    for step in (1.5, 1.2, 1.2, 1.1):
        for name in constants:
            for factor in (step, 1 / step):
                start = best
                while True:
                    value = min(factor * constants[name], 1 if name in SHARES else np.inf)
                    trial = constants | {name: float(f"{value:.2g}")}
                    if not (loss := score(cases, trial)[0]) < best - least_gain:
                        break
                    constants, best = trial, loss
                if best < start:
                    break
    return constants


def report(cases, constants):
    best, worst = score(cases, constants)
    print(f"{len(cases)} answers: {np.mean(worst > 4):.2%} over 4, the worst {worst.max():.1f}")
    print("constant           value   switched off: rise in loss   over 4   worst")
    for name, value in constants.items():
        loss, worst = score(cases, constants | {name: SWITCHED_OFF[name]})
        print(
            f"{name:16}{value:8.2g}{loss - best:29.3f}{np.mean(worst > 4):9.2%}{worst.max():8.1f}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--problems", type=int, default=1500)
    cases = gather(parser.parse_args().problems)
    report(cases, fit(cases, {name: getattr(calibration, name) for name in SWITCHED_OFF}))


if __name__ == "__main__":
    main()
