"""Kernels with state, ensembles, named parameters, and costly steps."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy import stats

from pmc_ref import PMCError
from pmc_ref.validate import _budget, check_kernel, check_posterior
from pmc_ref.validate.gallery._fault import accept
from tests.kernels import shrink, standard_normal

NORMAL, PLANE = standard_normal(1), standard_normal(2)


def cached_gradient(x, rng):
    return {"x": x, "gradient": -x}


def point(state):
    return state["x"]


def langevin(state, rng, stale=False, h=0.5):
    x, gradient = state["x"], state["gradient"]
    y = x + h * gradient + np.sqrt(2 * h) * rng.normal(size=x.shape)
    forwards, backwards = (y - x - h * gradient) ** 2, (x - y + h * y) ** 2
    accept = np.log(rng.random(x.shape)) < (x**2 - y**2) / 2 + (forwards - backwards) / (4 * h)
    return {
        "x": np.where(accept, y, x),
        "gradient": gradient if stale else np.where(accept, -y, gradient),
    }


@pytest.mark.parametrize("options", [{}, {"batch": 100}, {"vectorized": False}])
def test_a_stale_gradient_fails(options, rng):
    check = partial(check_kernel, init=cached_gradient, position=point, rng=rng, **options)
    check(langevin, NORMAL, budget=30_000).assert_passed()
    assert check(partial(langevin, stale=True), NORMAL).verdict == "fail"


def test_an_init_that_loses_its_start_is_refused(rng):
    with pytest.raises(PMCError, match="must give x back"):
        check_kernel(
            langevin,
            NORMAL,
            rng=rng,
            init=lambda x, rng: cached_gradient(0 * x, rng),
            position=point,
        )


@pytest.mark.parametrize(("batch", "budget"), [(1, 2000), (2, 999), (64, 20_000), (5e3, 12_000)])
def test_a_batch_is_the_only_size(batch, budget, rng):
    sizes = []

    def step(x, rng):
        sizes.append(len(x))
        return shrink(x, rng)

    report = check_kernel(step, PLANE, rng=rng, batch=batch, budget=budget)
    assert set(sizes) == {batch}
    assert budget - batch < sum(sizes) == report.size <= budget
    assert report.verdict != "fail"


def stretch(x, rng, power):
    """Goodman and Weare's move for a standard normal. The right power is p - 1."""
    for moving, others in (np.s_[::2], np.s_[1::2]), (np.s_[1::2], np.s_[::2]):
        here = x[moving]
        partners, z = rng.choice(x[others], len(here)), (1 + rng.random((len(here), 1))) ** 2 / 2
        there = partners + z * (here - partners)
        log_ratio = power * np.log(z) + (here**2 - there**2).sum(axis=1, keepdims=True) / 2
        x[moving] = np.where(np.log(rng.random(z.shape)) < log_ratio, there, here)
    return x


@pytest.mark.parametrize("batch", [64, None])
def test_ensembles(batch, rng):
    check = partial(check_kernel, target=PLANE, rng=rng, batch=batch, budget=200_000)
    check(partial(stretch, power=1)).assert_passed()
    assert check(partial(stretch, power=2)).verdict == "fail"


def test_an_ensemble_whose_rows_conspire_raises_no_false_alarms(rng):
    def step(x, rng):  # reflects the ensemble's mean, which keeps independent normals
        return x - 2 * x.mean(axis=0)

    # Taken for independent rows, the changes would look far less noisy than their sum is.
    reports = [
        check_kernel(step, NORMAL, rng=rng, batch=32, budget=4000, alpha=0.01) for _ in range(20)
    ]
    assert sum(report.verdict == "fail" for report in reports) <= stats.binom.isf(1e-7, 20, 0.01)


def test_an_allowed_bias(rng):
    def unadjusted(x, rng):  # its standard deviation is 1 / sqrt(1 - h / 2) = 1.085
        return 0.7 * x + np.sqrt(0.6) * rng.normal(size=x.shape)

    verdicts = [check_kernel(unadjusted, NORMAL, rng=rng, allowed=a).verdict for a in (0.02, 0.1)]
    assert verdicts == ["fail", "pass"]


def test_a_tolerance_that_is_met_stops_the_check(rng):
    report = check_kernel(shrink, PLANE, rng=rng, tolerance=0.2)
    assert report
    assert 0.1 < report.resolution <= 0.2
    assert report.size < 50_000

    def correlated(x, rng):  # no location or scale is wrong
        return rng.normal(size=x.shape) @ [[1, 0.6], [0, 0.8]]

    assert check_kernel(correlated, PLANE, rng=rng, tolerance=0.5).verdict == "fail"


def test_seconds_and_progress(rng, monkeypatch, capsys):
    steps = itertools.count()
    now = 0.0

    def costly(x, rng):  # each step takes a tenth of a second on a clock of our own
        nonlocal now
        now = next(steps) / 10
        return shrink(x, rng)

    monkeypatch.setattr(_budget, "time", type("Clock", (), {"monotonic": lambda: now}))
    report = check_kernel(costly, NORMAL, rng=rng, vectorized=False, seconds=30, progress=True)
    assert 27 < now < 33
    assert report.verdict == "inconclusive"
    assert "seconds=" in report.reason
    assert f"{report.size}/100,000" in capsys.readouterr().err


def test_workers_never_change_the_result():
    options = {"init": cached_gradient, "position": point, "budget": 50_000}
    one, two = (
        check_kernel(langevin, NORMAL, rng=np.random.default_rng(1), workers=workers, **options)
        for workers in (1, 2)
    )
    assert one == two


PRIOR = {"level": stats.norm(), "rates": stats.gamma([2, 2])}


def simulate(theta, rng):
    return {"y": rng.normal(theta["level"]), "counts": rng.poisson(theta["rates"]), "noise": 1.0}


def gibbs(theta, data, rng, extra=0):
    level = rng.normal(data["y"] / 2, data["noise"] * 0.5**0.5)
    return {"level": level, "rates": rng.gamma(2 + data["counts"] + [0, extra], 1 / 2)}


@pytest.mark.parametrize("vectorized", [True, False])
def test_named_parameters_and_data(vectorized, rng):
    def misfit(theta, data):
        return (data["y"] - theta["level"]) ** 2

    options = {"rng": rng, "budget": 6000, "vectorized": vectorized, "statistics": misfit}
    check_posterior(PRIOR, simulate, gibbs, **options).assert_passed()
    report = check_posterior(PRIOR, simulate, partial(gibbs, extra=1), **options)
    assert report.verdict == "fail"
    assert "rates[1]" in report.evidence[0].name
    with pytest.raises(PMCError, match="mapping with level, rates"):
        check_posterior(PRIOR, simulate, lambda theta, data, rng: {"level": 0}, **options)


def test_a_posterior_step_with_a_state(rng):
    def init(theta, data, rng):
        return theta, 0

    def step(state, data, rng, goes_wrong):
        return gibbs(state[0], data, rng, extra=state[1] >= goes_wrong), state[1] + 1

    options = {"rng": rng, "budget": 40_000, "init": init, "position": lambda state: state[0]}
    assert check_posterior(PRIOR, simulate, partial(step, goes_wrong=np.inf), **options)
    assert (
        check_posterior(PRIOR, simulate, partial(step, goes_wrong=5), **options).verdict == "fail"
    )


def test_one_proposal_for_all_rows_is_named(rng):
    def step(x, rng):
        return accept(PLANE.log_density, x, x + 0.7 * rng.normal(size=2), rng)

    try:
        message = check_kernel(step, PLANE, rng=rng, batch=200).reason
    except PMCError as error:  # if every trial proposal went uphill, all rows moved alike
        message = str(error)
    assert "same random" in message
