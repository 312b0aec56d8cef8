"""Error bars of chains that enter a tail only a few times."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import MixingError, diagnostics, metropolis
from pmc_ref.chains import Chains
from tests.kernels import autoregression
from tests.tolerance import FALSE_ALARM, agrees

#: The share of answers that may be over four standard errors out, on the hardest targets.
FAR_OUT = 0.03


def student_walks(freedom, step, count, rng):
    """Return `count` runs of a plain random walk on Student's t, of two chains each."""

    def log_density(x):
        return -(freedom + 1) / 2 * np.log1p(x[:, 0] ** 2 / freedom)

    options = {"proposal": metropolis.random_walk(sd=step), "chains": 2 * count, "warmup": 500}
    return np.split(metropolis.sample(log_density, [0.0], 2500, rng=rng, **options).draws, count)


def test_the_variance_of_a_heavy_tail_is_covered_or_refused(rng):
    runs, truth = student_walks(2.6, 2, 150, rng), stats.t(2.6).var()
    z = []
    for draws in runs:
        with suppress(MixingError):
            estimate = Chains(draws).estimate(lambda x: x[:, 0] ** 2)
            z.append((estimate.value - truth) / estimate.stderr)
    most = stats.binom.isf(FALSE_ALARM, len(runs), FAR_OUT)
    assert len(z) > len(runs) / 2
    assert np.sum(np.abs(z) > 4) <= most
    # The central limit theorem alone does far worse.
    assert sum(abs(np.mean(x**2) - truth) > 4 * diagnostics.mcse(x**2) for x in runs) > most


def test_a_steep_bounded_function_is_not_taken_for_a_heavy_tail(rng):
    # It rises like exp(5 x) over most of the draws, but they also show where it levels off.
    x = autoregression(0.9, (32, 2000, 1), rng)
    bounded = special.expit(5 * (x - 2))
    assert Chains(bounded).estimate().stderr < 2 * diagnostics.mcse(bounded)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_event_that_was_grazed_is_known_no_better_than_one_never_met(sign, rng):
    x = autoregression(0.95, (8, 5000, 1), rng)
    edge = (sign * x).max()
    grazed = Chains(x).estimate(lambda x: sign * x[:, 0] >= edge)
    missed = Chains(x).estimate(lambda x: sign * x[:, 0] > edge)
    assert grazed.stderr > 0.9 * missed.stderr  # one draw takes about a thirtieth off
    assert diagnostics.mcse(1.0 * (sign * x >= edge)) < 0.1 * missed.stderr


@pytest.mark.parametrize("case", ["mean", "square", "far mode"])
def test_light_tails_keep_the_error_of_the_central_limit_theorem(case, rng):
    rho, shape, share = 0.5, (8, 4000, 1), 0.01
    ratios = []
    for _ in range(20):
        x = autoregression(rho, shape, rng)
        values, variance = x, (1 + rho) / (1 - rho)
        if case == "square":
            values, variance = x**2, 2 * (1 + rho**2) / (1 - rho**2)
        if case == "far mode":
            values = x + 100 * (rng.random(shape) < share)
            variance += 100**2 * share * (1 - share)
        ratios.append(Chains(values).estimate().stderr[0] / np.sqrt(variance / x.size))
    assert agrees(np.mean(ratios), 1, 0.03 / np.sqrt(len(ratios)))  # one ratio is good to 3%
