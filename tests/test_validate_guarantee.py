"""The premises of the finite-sample guarantee, the rate itself, and what a report means."""

import json
import math
from dataclasses import FrozenInstanceError
from itertools import product

import numpy as np
import pytest
from scipy import stats

from pmc_ref import PMCError, targets, validate
from pmc_ref.validate import Report
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._points import Points
from pmc_ref.validate._statistics import Statistics
from tests.kernels import autoregression, forwards, shrink, standard_normal
from tests.tolerance import FALSE_ALARM

NORMAL = standard_normal(1)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-1, 0.02), (-0.05, 1), (-0.3, 0.3)])
@pytest.mark.parametrize("left", [3, 1000])
def test_expected_wealth_is_at_most_one_over_every_path(low, high, left):
    def expected_wealth(chance):
        total = 0
        for path in product([low, high], repeat=6):
            bets = Bets(np.ones(1), 0.01, np.array([0.1]))
            for stage in (path[:1], path[1:3], path[3:]):
                bets.add(np.array([stage], dtype=float), left)
            probability = np.prod(np.where(np.array(path) == high, chance, 1 - chance))
            total += probability * np.exp(bets.log_wealth).sum()
        return total

    fair = low / (low - high)
    assert expected_wealth(fair) <= 1 + 1e-12
    assert expected_wealth(0.5 if abs(fair - 0.5) > 0.4 else 0.99) > 1


@pytest.mark.parametrize(
    "target",
    [NORMAL, targets.banana(), targets.funnel(8), targets.from_scipy(stats.poisson([0.1, 3, 40]))],
    ids=repr,
)
def test_statistics_stay_within_their_stated_widths(target, rng):
    points = Points(target, None, rng)
    pilot = points.fresh(2000)
    statistics = Statistics(points.layout, pilot, (points.fresh(500), points.fresh(500)))
    wild = rng.standard_cauchy(pilot.shape) * 10.0 ** rng.integers(-2, 100, pilot.shape[1])
    values = statistics(np.hstack([pilot, rng.permuted(pilot, axis=1), wild]))
    assert (np.ptp(values, axis=1) <= statistics.widths * (1 + 1e-6)).all()
    assert statistics.shares.sum() == pytest.approx(1)


def _clock(rng, **options):
    return validate.check_kernel(forwards, stats.randint(0, 12), rng=rng, budget=150, **options)


def _ties(rng, **options):
    coins = rng.random(60) < 0.1
    return validate.check_draws(coins, stats.bernoulli(0.1), rng=rng, independent=True, **options)


def _chains(rng, **options):
    return validate.check_draws(autoregression(0.7, (4, 400, 1), rng), NORMAL, rng=rng, **options)


def _runs(rng, **options):
    return validate.check_runs(autoregression(0.7, (10, 100, 1), rng), NORMAL, rng=rng, **options)


def _slightly_wrong(rng, **options):
    draws = rng.normal(0.2, size=300)
    return validate.check_draws(draws, NORMAL, rng=rng, independent=True, **options)


@pytest.mark.parametrize("check", [_clock, _ties, _chains, _runs, _slightly_wrong])
def test_false_alarms_stay_within_alpha(check, rng):
    # A large alpha lets few checks tell it from twice itself.
    alpha, count = 0.45, 60
    limit = stats.binom.isf(FALSE_ALARM, count, alpha)
    assert stats.binom.cdf(limit, count, 2 * alpha) < 0.01
    alarms = sum(check(rng, alpha=alpha).verdict == "fail" for _ in range(count))
    assert (alarms <= limit) == (check is not _slightly_wrong)


@pytest.mark.parametrize(("mean", "allowance"), [(0, 0), (0.05, 0.05), (0.05, 0.04)])
def test_gamblers_win_no_more_often_than_alpha(mean, allowance, rng):
    alpha, count, stages, size = 0.1, 2000, 10, 32
    bets = Bets(np.ones(count), alpha, np.full(count, 0.04), allowance)
    won = np.zeros(count, dtype=bool)
    for stage in range(stages):
        bets.add(mean + rng.choice([-0.1, 0.1], (count, size)), (stages - stage) * size)
        won |= bets.strength >= 1
    assert (won.sum() <= stats.binom.isf(FALSE_ALARM, count, alpha)) == (mean <= allowance)


def test_the_bets_are_won_just_when_the_wealth_reaches_one_over_alpha():
    bets = Bets(np.ones(1), 1e-3, np.array([0.1]))
    while np.exp(bets.log_wealth).sum() < 1000:
        assert not bets.won
        bets.add(np.array([[0.1]]), 1000)
    assert bets.won


@pytest.mark.parametrize("rho", [0, 0.9])
def test_an_error_of_twice_the_resolution_is_found(rho, rng):
    def check(shift):
        def step(x, rng):
            return shift + rho * (x - shift) + np.sqrt(1 - rho**2) * rng.normal(size=x.shape)

        return validate.check_kernel(step, NORMAL, rng=rng, budget=50_000)

    resolution = check(0).resolution
    assert check(2 * resolution).verdict == "fail"
    assert check(resolution / 50).verdict == "pass"


def test_a_coarse_pass_says_how_many_draws_it_needs(rng):
    def check(size):
        draws = rng.normal(size=size)
        return validate.check_draws(draws, NORMAL, rng=rng, independent=True, tolerance=0.05)

    coarse = check(2000)
    assert coarse.verdict == "inconclusive"
    assert coarse.resolution > 0.05
    needed = coarse.needed
    assert 2000 < needed < 500_000
    assert check(2 * needed).resolution <= 0.05


@pytest.mark.parametrize("verdict", ["fail", "inconclusive"])
def test_only_a_pass_is_true(verdict):
    report = Report(verdict, "the reason", math.inf, 1e-6, 10, True)
    assert not report
    with pytest.raises(AssertionError, match=f"{verdict}: the reason"):
        report.assert_passed()
    with pytest.raises(FrozenInstanceError):
        report.verdict = "pass"
    assert Report("pass", "", 0.1, 1e-6, 10, True)


def test_a_failure_names_the_statistic_and_the_causes(rng):
    def step(x, rng):
        return rng.normal(size=x.shape) + np.array([0, 0.3])

    report = validate.check_kernel(step, standard_normal(2), rng=rng)
    worst = report.evidence[0]
    assert "x1" in worst.name
    assert worst.strength == max(item.strength for item in report.evidence)
    assert report.reason.startswith(f"{worst.name}: expected")
    assert "Usual causes" in report.reason
    assert report.size < 10_000
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (plain["verdict"], plain["resolution"], plain["exact"]) == ("fail", None, True)


def test_the_same_seed_gives_the_same_report():
    first, second = (
        validate.check_kernel(shrink, NORMAL, rng=np.random.default_rng(1), budget=2000)
        for _ in range(2)
    )
    assert first == second


def test_draws_from_the_oracles_own_seed_are_judged_fairly():
    draws = NORMAL.sample(5000, rng=np.random.default_rng(1))
    assert validate.check_draws(draws, NORMAL, rng=np.random.default_rng(1), independent=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [("alpha", 0), ("alpha", 5), ("tolerance", -1), ("budget", 0), ("statistics", [3])],
)
def test_bad_options_are_named(name, value, rng):
    with pytest.raises(PMCError, match=name):
        validate.check_kernel(shrink, NORMAL, rng=rng, **{name: value})


def test_a_seed_is_not_a_generator():
    with pytest.raises(TypeError, match="default_rng"):
        validate.check_kernel(shrink, NORMAL, rng=0)
