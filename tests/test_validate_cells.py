"""Missing values, atoms and missing tails fail; the precision of right draws does not."""

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import PMCError, targets
from pmc_ref._draws import as_draws
from pmc_ref.validate import check_draws
from pmc_ref.validate._counts import Counts, count_cells
from pmc_ref.validate._precision import format_of
from pmc_ref.validate._truth import find_truth
from tests.kernels import standard_normal
from tests.tolerance import FALSE_ALARM

NORMAL = standard_normal(1)
either_way = pytest.mark.parametrize("independent", [False, True])


@either_way
def test_one_value_of_two_hundred_never_comes(independent, rng):
    draws, target = rng.integers(200, size=50_000), stats.randint(0, 200)
    assert check_draws(draws, target, rng=rng, independent=independent)
    report = check_draws(draws[draws != 77], target, rng=rng, independent=independent)
    assert report.verdict == "fail"
    assert "77" in report.reason


@either_way
def test_no_odd_values(independent, rng):
    draws = rng.binomial(10**6, 0.5, 5000) // 2 * 2
    report = check_draws(draws, stats.binom(10**6, 0.5), rng=rng, independent=independent)
    assert (report.verdict, report.evidence[0].name) == ("fail", "share of odd values of x0")


@either_way
@pytest.mark.parametrize(
    "spoil",
    [lambda z: z.clip(-3, 3), lambda z: z[np.abs(z) < 3], lambda z: np.where(z > 2.8, 0.3, z)],
    ids=["clipped", "truncated", "atom"],
)
def test_atoms_and_missing_tails(spoil, independent, rng):
    draws = spoil(rng.normal(size=100_000))
    assert check_draws(draws, NORMAL, rng=rng, independent=independent).verdict == "fail"


def test_ten_copies_of_one_value_are_an_atom(rng):
    draws = rng.normal(size=10_000)
    draws[::1000] = 0.25
    assert "at exactly 0.25" in check_draws(draws, NORMAL, rng=rng, independent=True).reason


@either_way
def test_a_point_that_is_missing_from_a_joint_law_is_named(independent, rng):
    draws, reference = rng.integers(6, size=(2, 40_000, 3))
    options = {"rng": rng, "independent": independent, "independent_reference": True}
    assert check_draws(draws, reference, **options)
    report = check_draws(draws[(draws != [4, 1, 3]).any(axis=1)], reference, **options)
    assert report.verdict == "fail"
    assert "(4, 1, 3)" in report.reason


def test_counts_are_as_sharp_as_chi_squared(rng):
    target, alpha = targets.from_scipy(stats.randint(0, 100)), 1e-6
    chances = (1 + 0.15 * rng.permutation([-1, 1] * 50)) / 100
    ours = theirs = 0
    for _ in range(60):
        draws = rng.choice(100, (4000, 1), p=chances).astype(float)
        truth = find_truth(target, as_draws(draws), None, rng)
        ours += max(item.strength for item in count_cells(truth, draws.T, 0.6 * alpha)) >= 1
        theirs += stats.chisquare(np.bincount(draws[:, 0].astype(int))).pvalue < alpha
    assert 10 < theirs < 55
    assert ours >= theirs - 12  # a test that needed a fifth more draws would lose about 20


@pytest.mark.parametrize(("trials", "chance"), [(3, 0.5), (40, 0.02), (10**6, 0.3), (0, 0.5)])
def test_randomised_scores_of_binomial_counts_are_normal(trials, chance, rng):
    def p_value(true_chance):
        seen = rng.binomial(trials, true_chance, 20_000).astype(float)
        scores = Counts(seen, np.full(20_000, float(trials)), np.full(20_000, chance))
        return stats.kstest(scores.normal_scores(rng) ** 2, stats.chi2(1).cdf).pvalue

    assert p_value(chance) > FALSE_ALARM
    assert p_value(1.6 * chance) < FALSE_ALARM or not trials


def _printed(pattern):
    return lambda x: np.char.mod(pattern, x).astype(float)


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (np.asarray, "double precision"),
        (np.float32, "single precision"),
        (np.float16, "half precision"),
        (lambda x: np.float32(x).astype(str).astype(float), "single precision"),
        (_printed("%.6g"), "6 significant digits"),
        (_printed("%.3f"), "multiples of 0.001"),
    ],
)
def test_draws_are_judged_at_their_own_precision(save, name, rng):
    draws = save(rng.beta(0.1, 0.1, 20_000))
    assert format_of(draws.astype(float)).name == name
    for independent in (False, True):
        check_draws(draws, stats.beta(0.1, 0.1), rng=rng, independent=independent).assert_passed()
    assert check_draws(draws, stats.beta(0.12, 0.12), rng=rng, independent=True).verdict == "fail"


def test_half_a_million_draws_in_single_precision(rng):
    draws = rng.beta(0.5, 0.5, 500_000).astype(np.float32)
    assert (draws == 1).sum() > 20
    assert check_draws(draws, stats.beta(0.5, 0.5), rng=rng)


def test_rounding_onto_the_edge_of_the_support_is_no_fault(rng):
    draws = rng.beta(1.5, 1.5, 30_000).round(2)
    assert draws.max() == 1
    assert check_draws(draws, stats.beta(1.5, 1.5), rng=rng, independent=True)
    draws[0] = 1.05
    assert "outside the support" in check_draws(draws, stats.beta(1.5, 1.5), rng=rng).reason


def test_a_rounded_reference_is_no_fault(rng):
    draws, reference = rng.beta(0.1, 0.1, (2, 20_000))
    options = {"rng": rng, "independent": True, "independent_reference": True}
    assert check_draws(draws, _printed("%.6g")(reference), **options)


@pytest.mark.parametrize(("mean", "sd", "pattern"), [(0, 1, "%.1f"), (2000, 0.02, "%.6g")])
def test_coarse_rounding_cannot_pass(mean, sd, pattern, rng):
    draws = _printed(pattern)(rng.normal(mean, sd, 5000))
    report = check_draws(draws, stats.norm(mean, sd), rng=rng)
    assert report.verdict == "inconclusive"
    assert "is rounded to" in report.reason


@either_way
def test_a_dirichlet_sampler_in_log_space(independent, rng):
    shape, target = (20_000, 3), stats.dirichlet([0.05] * 3)
    logs = np.log(rng.gamma(1.05, size=shape)) + np.log(rng.random(shape)) / 0.05
    draws = np.exp(logs - special.logsumexp(logs, axis=1, keepdims=True))
    assert check_draws(draws, target, rng=rng, independent=independent)
    draws[:, 2] = np.maximum(1 - draws[:, :2].sum(axis=1), 0)  # loses all shares under 1e-16
    report = check_draws(draws, target, rng=rng, independent=independent)
    assert report.verdict == "fail"
    assert "x2" in report.reason


def test_whole_numbers_that_a_double_cannot_hold_are_refused(rng):
    with pytest.raises(PMCError, match=r"2\*\*53"):
        check_draws(rng.binomial(2**56, 0.5, 1000), stats.binom(2**56, 0.5), rng=rng)
