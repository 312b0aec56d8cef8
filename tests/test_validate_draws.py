"""`check_draws` on finished output."""

import numpy as np
import pytest
from scipy import stats

from pmc_ref import PMCError, targets
from pmc_ref.validate import check_draws
from pmc_ref.validate.gallery import FAULTS
from tests.kernels import autoregression, run, standard_normal, walk

NORMAL = standard_normal(1)


@pytest.mark.parametrize(
    ("rho", "shape"),
    [(0.9, (1, 20_000, 1)), (0.9, (4, 5000, 2)), (-0.9, (2, 9000, 1)), (0.3, (300, 40, 1))],
)
def test_chains(rho, shape, rng):
    draws, target = autoregression(rho, shape, rng), standard_normal(shape[2])
    report = check_draws(draws, target, rng=rng)
    report.assert_passed()
    assert not report.exact
    assert check_draws(1.3 * draws, target, rng=rng).verdict == "fail"


@pytest.mark.parametrize(("mean", "sd"), [(1e6, 1), (4, 1), (0, 1e-6), (0, 1e6)])
def test_draws_that_are_far_off_fail(mean, sd, rng):
    assert check_draws(rng.normal(mean, sd, 500), NORMAL, rng=rng).verdict == "fail"


def test_a_failure_on_a_few_states_names_a_share(rng):
    draws = rng.choice(3, 5000, p=[0.25, 0.42, 0.33])
    assert "the share of" in check_draws(draws, stats.binom(2, 0.5), rng=rng).reason


def test_slow_chains_have_a_coarser_resolution(rng):
    fast, slow = (autoregression(rho, (4, 5000, 1), rng) for rho in (0, 0.95))
    fine, coarse = (check_draws(x, NORMAL, rng=rng).resolution for x in (fast, slow))
    assert 2 * fine < coarse < 1


def test_a_walk_in_a_heavy_tail_does_not_fail(rng):
    cauchy = targets.from_scipy(stats.cauchy())
    for draws in run(walk(cauchy, 3), cauchy, 40, 3000, rng).reshape(10, 4, -1, 1):
        assert check_draws(draws, cauchy, rng=rng).verdict != "fail"
    cut = stats.cauchy.ppf(rng.uniform(0.02, 0.98, (4, 3000, 1)))
    assert check_draws(cut, cauchy, rng=rng).verdict == "fail"


@pytest.mark.parametrize("name", ["dropped_rejections", "stale_gibbs", "missing_jacobian"])
def test_wrong_kernels_fail_by_their_output_too(name, rng):
    draws = FAULTS[name].draws(rng=rng, chains=32, size=600)
    assert check_draws(draws, FAULTS[name].target, rng=rng).verdict == "fail"


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=3),
        lambda rng: rng.normal(size=60),
        lambda rng: np.zeros(1000),
        lambda rng: autoregression(0.999, (4, 500, 1), rng),
        lambda rng: np.concatenate([rng.normal(size=(7, 500, 1)), np.ones((1, 500, 1))]),
    ],
    ids=["three", "sixty", "constant", "slow", "one stuck"],
)
def test_too_little_is_inconclusive(make, rng):
    assert check_draws(make(rng), NORMAL, rng=rng).verdict == "inconclusive"


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("law", [stats.norm(), stats.poisson(3), stats.bernoulli(0.3)])
def test_copies_are_reported(law, independent, rng):
    draws = law.rvs((4, 1000, 1), random_state=rng)
    assert check_draws(draws, law, rng=rng, independent=independent)
    draws[3] = draws[1]
    assert "chains 1 and 3" in check_draws(draws, law, rng=rng, independent=independent).reason
    again = check_draws(np.tile(draws[0], (3, 1)), law, rng=rng, independent=independent)
    assert again.verdict == "fail"
    assert "from row 1000" in again.reason


def test_one_seed_with_different_starts_is_reported(rng):
    target, seed = standard_normal(3), rng.integers(2**32)
    chains = []
    for start in target.sample(3, rng=rng):
        states, own = [start[np.newaxis]], np.random.default_rng(seed)
        for _ in range(1500):
            states.append(walk(target, 1)(states[-1], own))
        chains.append(np.concatenate(states))
    report = check_draws(np.stack(chains), target, rng=rng)
    assert report.verdict == "fail"
    assert "one seed" in report.reason


def test_chains_that_agree_by_alternating_are_not_copies(rng):
    flips = (np.arange(1000) + np.array([[0], [0], [1], [1]])) % 2
    assert check_draws(flips[:, :, np.newaxis], stats.bernoulli(0.5), rng=rng)


def test_independence_is_assumed_only_on_request_and_then_tested(rng):
    chain = autoregression(0.5, (1, 5000, 1), rng)
    assert check_draws(chain, NORMAL, rng=rng)
    report = check_draws(chain, NORMAL, rng=rng, independent=True)
    assert report.verdict == "fail"
    assert [remedy.means for remedy in report.remedies] == ["independent=True"]


@pytest.mark.parametrize(("law", "point"), [(stats.expon(), -1e-9), (stats.poisson(3), 2.5)])
def test_one_point_outside_the_support_fails(law, point, rng):
    report = check_draws(np.r_[law.rvs(5000, random_state=rng), point], law, rng=rng)
    assert report.verdict == "fail"
    assert "outside the support" in report.reason


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("sizes", [(3000, 30_000), (30_000, 3000)])
def test_reference_draws(sizes, independent, rng):
    draws, reference = (rng.standard_t(2, (n, 2)) for n in sizes)
    options = {"rng": rng, "independent": independent, "independent_reference": independent}
    report = check_draws(draws, reference, **options)
    assert report
    assert report.exact == independent
    assert check_draws(draws + np.array([0, 0.4]), reference, **options).verdict == "fail"


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("has_target", [False, True])
def test_one_dependent_pair_among_twenty_coordinates(has_target, independent, rng):
    draws, reference = rng.normal(size=(2, 15_000, 20))
    target = standard_normal(20) if has_target else reference
    options = {"rng": rng, "independent": independent, "independent_reference": independent}
    assert check_draws(draws, target, **options)
    draws[:, 15] = 0.25 * draws[:, 3] + np.sqrt(1 - 0.25**2) * draws[:, 15]
    assert "x3 and x15" in check_draws(draws, target, **options).reason


def test_a_poor_reference_is_not_blamed_on_the_draws(rng):
    draws = rng.normal(size=5000)
    slow = check_draws(draws, autoregression(0.999, (4, 500, 1), rng), rng=rng)
    assert slow.verdict == "inconclusive"
    assert "reference" in slow.reason
    with pytest.raises(PMCError, match="reference cannot be trusted"):
        check_draws(draws, np.tile(rng.normal(size=(1, 500, 1)), (2, 1, 1)), rng=rng)


def test_named_columns_are_matched_with_the_reference(rng):
    draws = {"b": rng.exponential(size=(2, 2000)), "a": rng.normal(size=(2, 2000))}
    reference = {"a": rng.normal(size=(2, 2000)), "b": rng.exponential(size=(2, 2000))}
    assert check_draws(draws, reference, rng=rng)
    assert "of b" in check_draws(draws | {"b": 2 * draws["b"]}, reference, rng=rng).reason


def test_named_columns_are_matched_with_a_target_that_has_names(rng):
    target = next(t for t in targets.suite().values() if t.names and t.dim > 1)
    x = target.sample(4000, rng=rng)
    backwards = {name: x[np.newaxis, :, j] for j, name in reversed(list(enumerate(target.names)))}
    assert check_draws(backwards, target, rng=rng)
    assert check_draws(x[:, ::-1], target, rng=rng).verdict == "fail"


def test_bad_draws_are_refused_and_good_ones_unchanged(rng):
    with pytest.raises(PMCError, match="2 columns, but the target has 1"):
        check_draws(rng.normal(size=(100, 2)), NORMAL, rng=rng)
    with pytest.raises(PMCError, match="swapaxes"):
        check_draws(autoregression(0.5, (4, 1000, 1), rng).swapaxes(0, 1), NORMAL, rng=rng)
    draws = rng.normal(size=(2000, 1))
    draws.flags.writeable = False
    assert check_draws(draws, NORMAL, rng=rng, independent=True)


def test_the_worst_unmixed_column_is_named(rng):
    draws = rng.normal(size=(4, 1000, 3))
    draws[0] += [1, 3, 1]
    assert "x1 has R-hat" in check_draws(draws, standard_normal(3), rng=rng).reason


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_draws_that_are_not_finite_fail(value, rng):
    draws = rng.normal(size=(1000, 2))
    draws[:120, 1] = value
    report = check_draws(draws, standard_normal(2), rng=rng)
    assert report.verdict == "fail"
    assert "x1 is not finite in 120 of 1,000" in report.reason


@pytest.mark.parametrize(("chains", "has_target"), [(32, True), (32, False), (1, True)])
def test_short_chains_fail_only_if_they_are_far_off(chains, has_target, rng):
    draws = autoregression(0.98, (chains, 100, 2), rng)
    target = standard_normal(2) if has_target else rng.normal(size=(4000, 2))
    for near in (draws, draws / 100, draws + 2):
        assert check_draws(near, target, rng=rng).verdict == "inconclusive"
    report = check_draws(draws + np.array([0, 100]), target, rng=rng)
    assert report.verdict == "fail"
    assert "x1" in report.reason


def test_one_wild_draw_fails_among_independent_ones(rng):
    draws = rng.normal(size=5000)
    draws[17] = 12
    assert check_draws(draws, NORMAL, rng=rng, independent=True).verdict == "fail"
    assert check_draws(np.r_[rng.standard_t(3, 5000), 60], stats.t(3), rng=rng, independent=True)


def test_a_dependence_that_no_pair_shows_names_its_parameters(rng):
    a, b, c = rng.normal(size=(3, 4, 2000))
    draws = {"a": a, "b": b, "c": np.abs(c) * np.sign(a * b)}
    report = check_draws(draws, standard_normal(3), rng=rng)
    assert report.reason.startswith("dependence among")
    assert sorted(report.evidence[0].columns) == [0, 1, 2]


def test_a_few_chains_with_a_stale_cache_never_pass(rng):
    fault = FAULTS["stale_cache"]
    for chains in fault.wrong(rng)[:24].reshape(6, 4, -1, 2):
        assert not check_draws(chains, fault.target, rng=rng)
