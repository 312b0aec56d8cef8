"""`check_runs`, and the weighted draws and single runs that `check_draws` sends to it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import fft, stats

from pmc_ref import PMCError, as_draws, targets
from pmc_ref.validate import check_draws, check_runs
from tests.kernels import autoregression, run, standard_normal, walk
from tests.tolerance import FALSE_ALARM

NORMAL = standard_normal(1)


def importance(rng, size=500, mean=0.0, p=1):
    x = rng.normal(0, 1.5, (size, p))
    return as_draws(x, log_weights=(x**2 / 4.5 - (x - mean) ** 2 / 2).sum(axis=1))


def two_modes(rng, right=0.5, size=2000):
    return rng.normal(np.where(rng.random(size) < right, 5, -5))


def modes(right):
    def log_density(x):
        return np.logaddexp(np.log1p(-right) - (x + 5) ** 2 / 2, np.log(right) - (x - 5) ** 2 / 2)

    return targets.from_density(log_density, -15, 15)


def means(report):
    return [remedy.means for remedy in report.remedies]


@pytest.mark.parametrize("p", [1, 8])
def test_importance_sampling(p, rng):
    target = standard_normal(p)
    check_runs(partial(importance, p=p), target, rng=rng, runs=40).assert_passed()
    report = check_runs(partial(importance, p=p, mean=0.2), target, rng=rng)
    assert report.verdict == "fail"
    assert report.size < 100
    assert check_runs(partial(importance, p=p, mean=0.2), target, rng=rng, runs=40, allowed=0.25)


def test_the_bias_of_a_short_right_run_is_no_failure(rng):
    def short(rng):
        x = rng.normal(1, 1.5, 4)
        return as_draws(x, log_weights=(x - 1) ** 2 / 4.5 - x**2 / 2)

    report = check_runs(short, NORMAL, rng=rng, runs=1500)
    assert report
    location = next(item for item in report.evidence if item.name == "location of x0")
    assert location.observed - location.expected > 5 * location.error


def test_draws_of_no_weight_may_lie_outside_the_support(rng):
    def positive(rng):
        x = rng.normal(size=1000)
        return as_draws(x, weights=1.0 * (x > 0))

    assert check_runs(positive, stats.halfnorm(), rng=rng, runs=20)
    assert check_draws(positive(rng), stats.halfnorm(), rng=rng).verdict != "fail"


def test_runs_that_each_stay_in_one_mode(rng):
    target = modes(0.05)
    runs = [two_modes(rng, 0) for _ in range(20)]  # as 20 right runs do, a third of the time
    report = check_runs(runs, target, rng=rng)
    assert (report.verdict, means(report)) == ("inconclusive", ["runs="])
    assert check_runs(partial(two_modes, right=0), modes(0.5), rng=rng).verdict == "fail"


def test_random_mode_weights_need_several_runs(rng):
    def nested(rng, right):  # resampled particles
        return rng.choice(two_modes(rng, right), 4000)

    target = modes(0.5)
    report = check_draws(nested(rng, 0.7), target, rng=rng)
    assert report.verdict == "inconclusive"
    assert "check_runs" in means(report)
    assert check_runs(lambda g: nested(g, g.uniform(0.4, 0.6)), target, rng=rng, runs=40)
    wrong = check_runs(lambda g: nested(g, g.uniform(0.6, 0.8)), target, rng=rng, runs=40)
    assert wrong.verdict == "fail"


def test_finished_chains_against_a_reference(rng):
    runs = [pd.DataFrame(x, columns=["b", "a"]) for x in autoregression(0.8, (20, 2000, 2), rng)]
    reference = pd.DataFrame(rng.normal(size=(10_000, 2)), columns=["a", "b"])
    assert check_runs(runs, reference, rng=rng)
    report = check_runs([x.assign(a=x.a + 0.4) for x in runs], reference, rng=rng)
    assert report.reason.startswith("location of a")


@pytest.mark.parametrize(
    ("sampler", "words"),
    [
        (lambda rng: np.random.default_rng(0).normal(size=100), "copies"),
        (lambda rng: np.r_[rng.normal(size=100), np.nan], "NaN"),
        (lambda rng: rng.normal(100, size=100), "no density"),
    ],
)
def test_gross_faults_fail_within_a_few_runs(sampler, words, rng):
    report = check_runs(sampler, NORMAL, rng=rng, runs=4)
    assert report.verdict == "fail"
    assert words in report.reason


def test_stopping_early(rng, capsys):
    report = check_runs(importance, NORMAL, rng=rng, runs=1000, tolerance=0.2, progress=True)
    assert report
    assert report.size < 50
    assert f"{report.size}/1,000" in capsys.readouterr().err
    hurried = check_runs(importance, NORMAL, rng=rng, seconds=1e-9)
    assert (hurried.verdict, hurried.size) == ("inconclusive", 1)


def test_only_so_many_finished_runs_are_used(rng):
    assert check_runs(rng.normal(size=(20, 100, 1)), NORMAL, rng=rng, runs=1e1).size == 10


def test_workers_change_nothing():
    first, second = (
        check_runs(importance, NORMAL, rng=np.random.default_rng(1), runs=9, workers=workers)
        for workers in (1, 2)
    )
    assert first == second


@pytest.mark.parametrize(
    ("sampler", "options", "words"),
    [
        (np.zeros(50), {}, "list of finished runs"),
        ([], {}, "list of finished runs"),
        (lambda rng: (np.zeros(5), np.ones(5)), {}, "weights=w"),
        (importance, {"runs": 1}, "runs"),
        (importance, {"seconds": 0}, "seconds"),
        (importance, {"allowed": -1}, "allowed"),
    ],
)
def test_bad_arguments_are_named(sampler, options, words, rng):
    with pytest.raises(PMCError, match=words):
        check_runs(sampler, NORMAL, rng=rng, **options)


@pytest.mark.parametrize("independent", [False, True])
def test_check_draws_uses_importance_weights(independent, rng):
    draws = importance(rng, 10_000, mean=1)
    report = check_draws(draws, stats.norm(1), rng=rng, independent=independent)
    assert report
    assert not report.exact
    unweighted = check_draws(draws, stats.norm(0, 1.5), rng=rng, independent=independent)
    assert unweighted.verdict == "fail"
    with pytest.raises(PMCError, match="rest on a few draws"):
        check_draws(importance(rng, 300, mean=8), NORMAL, rng=rng, independent=independent)


def test_check_draws_uses_counts_of_repeats(rng):
    chain = run(walk(NORMAL, 4), NORMAL, 40, 1000, rng).ravel()
    starts = np.flatnonzero(np.r_[True, np.diff(chain) != 0])
    table = pd.DataFrame({"weight": np.diff(np.r_[starts, len(chain)]), "x": chain[starts]})
    assert check_draws(table, NORMAL, rng=rng)
    assert check_draws(table, stats.norm(0, 1.3), rng=rng).verdict == "fail"


def test_one_chain_with_a_hidden_slow_part_is_not_failed(rng):
    slow, fast = autoregression(0.999, (60, 5000, 1), rng), rng.normal(size=(60, 5000, 1))
    chains = 0.3 * slow + np.sqrt(0.91) * fast
    worst = chains[np.argsort(-np.abs(chains.mean(axis=(1, 2))))[:30]]
    assert (np.abs(worst.mean(axis=(1, 2))) * np.sqrt(5000) > 5).all()  # naive standard errors
    failures = sum(check_draws(chain, NORMAL, rng=rng).verdict == "fail" for chain in worst)
    assert failures <= stats.binom.isf(FALSE_ALARM, 60, 1 / 500)
    assert check_draws(white_noise((1, 5000), rng) + 0.6, NORMAL, rng=rng).verdict == "fail"


def white_noise(shape, rng, drift=1):
    """Return chains whose slow cosines have their expected size, times `drift` for the slowest."""
    cosines = rng.normal(size=(*shape, 1))
    cosines[:, :50] = np.sign(cosines[:, :50])
    cosines[:, 0] = 0
    cosines[:, 1] *= drift
    return fft.idct(cosines, axis=1, norm="ortho")


@pytest.mark.parametrize("against_reference", [False, True])
def test_one_chain_that_is_seen_to_drift_fails_only_if_it_is_far_off(against_reference, rng):
    # A component with 30% of the variance, at autocorrelation 0.99999, is often 0.8 from its mean.
    # Its spectrum is 2 v (1 - ρ) / ω², and the slowest cosine has ω = π / n.
    drift = np.sqrt(1 + 2 * 0.3 * 1e-5 * (5000 / np.pi) ** 2 / 0.7)
    target = rng.normal(size=(4, 5000, 1)) if against_reference else NORMAL
    drifting = 0.8 + np.sqrt(0.7) * white_noise((1, 5000), rng, drift)
    report = check_draws(drifting, target, rng=rng)
    assert report.verdict == "inconclusive"
    assert "slow component" in report.finding
    far_off = check_draws(drifting + 4, target, rng=rng)
    assert far_off.verdict == "fail"
    assert "one chain" not in far_off.finding


def test_a_failure_of_one_chain_says_what_it_assumes(rng):
    chains = 0.8 + white_noise((4, 5000), rng)
    one, four = (check_draws(x, NORMAL, rng=rng) for x in (chains[:1], chains))
    assert one.verdict == four.verdict == "fail"
    assert "cannot be told from a bias. Run 4 or more chains" in one.reason
    assert "cannot be told" not in four.reason
