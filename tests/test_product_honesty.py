"""Error bars against replicates, and shapes that hide from a global fit."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import fit_constants, problems, random_products
from pmc_ref import MixingError, OverlapError, product
from pmc_ref._pmc.bias import CELLS, Design
from pmc_ref._pmc.blocks import TupleBlocks
from pmc_ref._pmc.components import independent_components
from pmc_ref._pmc.readings import read_quantiles
from pmc_ref._pmc.regression import TupleFit, TupleSample
from pmc_ref._stats.means import RARE_REACH, rarity_widening
from tests.test_product import chains, two_moments
from tests.tolerance import FALSE_ALARM, agrees, covers

LEVELS = np.array([[0.025], [0.5], [0.975]])


def standard_scores(case, rng):
    """Return error / stderr of one replicate, for x and x² in three independent columns."""
    z = chains(rng, (2, 1000, 3), 0.7 if case == "chains" else 0)
    if case == "skewed":
        factors, law = list(rng.gamma(3, size=z.shape)), stats.gamma(5, scale=0.5)
    elif case == "bounded":
        factors, law = list(rng.beta(2, 2, z.shape)), stats.beta(3, 3)
    else:
        second = z[0] if case == "shared seed" else z[1, : 300 if case == "unequal" else None]
        factors, law = [z[0], 1 + 2 * second], stats.norm(0.2, np.sqrt(0.8))
    result = product.estimate(factors, lambda x: two_moments(x - law.mean()), rng=rng)
    return (result.value - [[0], [law.var()]]) / result.stderr


def test_error_bars_match_the_scatter_of_replicates(rng):
    cases = ["independent", "chains", "shared seed", "unequal", "skewed", "bounded"]
    z = np.array([[standard_scores(case, rng) for _ in range(30)] for case in cases])

    def is_calibrated(z):  # never too narrow, and at most 1.6 times too wide
        low, high = stats.chi2(z.size).interval(1 - FALSE_ALARM)
        return low / 1.6**2 < np.sum(z**2) < high

    assert all(map(is_calibrated, z))
    assert is_calibrated(z)
    assert not is_calibrated(z / 0.7)
    assert not is_calibrated(z / 2)


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_truth_of_a_random_problem_agrees_with_importance_sampling(seed, dependent, rng):
    seeds = range(100 * seed, 100 * seed + 100)
    candidates = (random_products.problem(s, dependent=dependent) for s in seeds)
    problem = next(p for p in candidates if p.count <= 3 and 1 < p.p <= 3)
    truth = problem.truth
    proposal = stats.multivariate_t(truth.mean, np.diag(2 * truth.sd**2), df=3)
    x = proposal.rvs(40_000, random_state=rng)
    log_weights = sum(f(x) for f in problem.log_densities) - proposal.logpdf(x)
    weights = np.exp(log_weights - truth.log_normalizer)[:, None]
    below = (x[:, None] < truth.quantiles).reshape(len(x), -1)
    terms = weights * np.c_[np.ones(len(x)), x, x**2, below]
    exact = np.r_[1, truth.mean, truth.second_moment, LEVELS.repeat(problem.p)]
    error = terms.std(axis=0) / np.sqrt(len(x))
    assert agrees(terms.mean(axis=0), exact, error)
    assert not agrees(terms.mean(axis=0), 1.2 * exact, error)


@pytest.mark.parametrize("name", ["product", "fusion"])
def test_the_fit_of_the_constants_replays_the_error_bars(name):
    cases = fit_constants.gather(getattr(fit_constants, f"{name}_cases"), 4)
    table, switched_off = fit_constants.TABLES[name]
    constants = {constant: getattr(table, constant) for constant in switched_off}
    loss, worst = fit_constants.score_of(name, cases, constants)
    assert agrees(worst, 0, 1)
    inflated = {c: 1e4 * value for c, value in constants.items() if switched_off[c] == 0}
    assert fit_constants.score_of(name, cases, constants | inflated)[0] > loss


def test_weights_from_half_the_draws_leave_many_columns_their_spread(rng):
    result = product.estimate(
        list(rng.normal(size=(2, 1000, 100))), lambda x: (x**2).mean(axis=1), rng=rng
    )
    assert covers(result, 1 / 2)
    assert not covers(result, 1)


def test_the_search_finds_rotated_axes(rng):
    mixing = stats.ortho_group.rvs(4, random_state=rng) * [1, 2, 3, 4]
    sources = [rng.uniform, rng.laplace, rng.exponential, rng.normal]
    points = [(mixing @ [draw(size=4000) for draw in sources]).T for _ in range(3)]
    axes = independent_components(points, np.cov(points[0].T))
    # An angle's standard error is about one over the root of the 12,000 draws.
    for found, is_right in ((axes, True), (np.eye(4), False)):
        shares = (found @ mixing * np.sqrt([1 / 12, 2, 1, 1])) ** 2
        leaks = np.sqrt(1 - shares.max(axis=1) / shares.sum(axis=1))
        assert agrees(leaks, 0, np.sqrt(3 / 12_000)) == is_right


def test_two_humps_along_the_diagonal(rng):
    diagonal = np.ones(5) / np.sqrt(5)
    x = 1.8 * rng.normal(size=(10, 3000, 5))
    along = rng.normal(rng.choice([-1.5, 1.5], (10, 3000)))
    x += (along - x @ diagonal)[..., None] * diagonal
    u = np.linspace(-6, 6, 2001)
    truth = np.average(u**2, weights=(stats.norm.pdf(u, -1.5) + stats.norm.pdf(u, 1.5)) ** 10)
    result = product.estimate(list(x), lambda x: (x @ diagonal) ** 2, rng=rng)
    assert covers(result, truth)
    assert not covers(result, 0.325)  # what Gaussian factors would give


def test_a_bend_that_all_factors_share_is_allowed_for(rng):
    z = rng.normal(size=(5, 4000, 4))
    z[..., 1:] += 0.3 * z[..., :1] ** 2  # no axes make these independent
    result = product.estimate(list(z), rng=rng)
    assert covers(result, [0, *[0.3 / 5] * 3])
    assert not covers(result, 1)


def test_humps_that_point_another_way_in_each_factor_are_allowed_for(rng):
    problem = problems.crossed_humps("", 4, 5, 3)
    result = product.estimate(problem.draw(rng), two_moments, rng=rng)
    assert covers(result, problem.truth)
    assert not covers(result, problem.truth + 1)


def test_twenty_kinks(rng):
    result = product.estimate(list(rng.laplace(size=(20, 2000))), np.square, rng=rng)
    assert covers(result, 2 / 20**2)
    assert not covers(result, 2 / 20)


def test_a_shared_spike_is_measured_on_a_line_and_refused_beside_other_columns(rng):
    x = rng.normal(size=(3, 2000, 2))
    x[..., 0] = np.where(rng.random((3, 2000)) < 0.03, 5 + 0.02 * x[..., 0], x[..., 0])
    u = np.linspace(-6, 6, 20_001)
    density = 0.97 * stats.norm.pdf(u) + 0.03 * stats.norm.pdf(u, 5, 0.02)
    assert covers(product.estimate(list(x[..., 0]), rng=rng), np.average(u, weights=density**3))
    for rotation in (np.eye(2), [[1, 1], [-1, 1]]):
        with pytest.raises(OverlapError, match=r"spike.*fusion\.refine"):
            product.estimate(list(x @ rotation), rng=rng)


def test_an_answer_worth_a_handful_of_draws_is_refused(rng):
    z = rng.gamma(3, size=(40, 150, 2))  # skewed, and too few for any local fit
    with pytest.raises(OverlapError, match=r"worth only.*fusion\.refine"):
        product.estimate(list(z), rng=rng)
    assert product.estimate(list(z), rng=rng, extrapolate=True).effective_draws < 10


def test_an_h_with_no_mean_is_refused(rng):
    with pytest.raises(MixingError, match="tails so heavy"):
        product.estimate(list(rng.normal(size=(2, 4000))), lambda x: x**-2.0, rng=rng)


def test_an_event_never_seen_has_an_error_in_the_units_of_h(rng):
    missed = stats.truncnorm(-4, 4).rvs((2, 4000), random_state=rng) * np.sqrt(2)
    result = product.estimate(list(missed), lambda x: 1e6 * np.maximum(x - 4, 0), rng=rng)
    assert covers(result, 1e6 * (stats.norm.pdf(4) - 4 * stats.norm.sf(4)))
    assert not covers(result, 1e5)


def test_an_event_that_the_tuples_only_graze_is_refused_or_covered(rng):
    for _ in range(15):
        factors = list(rng.normal(0, np.sqrt(2), (2, 10_000)))
        with suppress(OverlapError):
            result = product.estimate(factors, lambda x: np.maximum(x - 4, 0), rng=rng)
            assert covers(result, stats.norm.pdf(4) - 4 * stats.norm.sf(4))
            assert not covers(result, 0.01)


def test_quantiles_of_spherical_t_factors(rng):
    law = stats.multivariate_t(np.zeros(10), df=10)
    result = product.quantiles([law.rvs(2000, random_state=rng) for _ in range(4)], rng=rng)
    # The fourth power of this density is a t density with 70 degrees of freedom.
    assert covers(result, stats.t(70, scale=np.sqrt(10 / 70)).ppf(LEVELS))
    assert (result.value[0] < -0.5).all()


def test_a_quantile_at_the_last_of_a_few_near_tuples_keeps_its_error(rng):
    points = rng.normal(size=(20, 1)).repeat(100, axis=0)
    blocks = TupleBlocks([20, 20], [1, 1]).membership([np.tile(np.arange(20).repeat(100), (2, 1))])
    fit = TupleFit(Design(CELLS), TupleSample(points, blocks))
    (reading,) = read_quantiles(fit, points.T, [np.array([0.975])])
    assert reading.value == points.max()
    assert reading.stderr > 0.1 * points.std()


def test_quantiles_where_each_factor_fixes_one_column(rng):
    factors = [rng.normal(0, sds, (2000, 2)) for sds in ([1, 100], [100, 1])]
    result = product.quantiles(factors, rng=rng)
    assert covers(result, stats.norm.ppf(LEVELS))
    assert not covers(result, 1.5 * stats.norm.ppf(LEVELS))


def test_the_median_of_twenty_factors(rng):
    result = product.quantiles(list(rng.normal(size=(20, 1000))), 0.5, rng=rng)
    assert covers(result, 0)
    assert not covers(result, -0.2)


def test_the_median_of_rounded_draws_lies_between_their_values(rng):
    result = product.quantiles(list(rng.normal(0.0103, 0.002, (10, 2000)).round(3)), 0.5, rng=rng)
    assert covers(result, 0.0103)
    assert not covers(result, 0.013)


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.integers(2, 8))
def test_quantiles_never_cross(seed, count):
    rng = np.random.default_rng(seed)
    levels = rng.permutation(np.linspace(0.02, 0.98, 49))
    factors = list(rng.standard_t(4, size=(count, 300, 2)))
    result = product.quantiles(factors, levels, rng=rng, extrapolate=True)
    assert (np.diff(result.value[levels.argsort()], axis=0) >= 0).all()


def test_many_quantiles_keep_their_places(rng):
    levels = rng.permutation(np.linspace(0.1, 0.9, 150))
    result = product.quantiles(list(rng.normal(0, [1, 2, 3], (2, 1000, 3))), levels, rng=rng)
    exact = stats.norm.ppf(levels[:, None], 0, [1, 2, 3]) / np.sqrt(2)
    assert covers(result, exact)
    assert not covers(result, exact[::-1])


def test_summary_answers_what_can_be_answered(rng):
    table = product.summary(list(rng.random((10, 1000))), rng=rng)
    assert covers(table["mean"], 0.5)
    assert covers(table["sd"], np.sqrt(1 / 12))
    assert covers(table["quantiles"], LEVELS)

    table = product.summary(rng.normal(size=(500, 2, 1)), rng=rng, probabilities=[1e-7, 0.5])
    assert covers(table["mean"], 0)
    assert np.isnan(table["quantiles"].value).tolist() == [[True], [False]]
    assert np.isinf(table["quantiles"].stderr).tolist() == [[True], [False]]


def test_estimated_weights_do_not_shrink_a_spread_in_many_columns(rng):
    """Weights from the same draws would make every variance too small by about p / S."""
    count, size, p = 3, 1000, 60
    samples = list(rng.normal(size=(count, size, p)))
    result = product.estimate(samples, lambda x: (x**2).sum(axis=1), rng=rng)
    assert covers(result, p / count)
    assert not covers(result, p / count * (1 - 2 * p / size))


def test_a_rare_event_is_widened_to_the_end_of_its_score_interval():
    """Eight events in 10,000 draws, beside an h that varies and a constant."""
    size = 10_000
    values = np.c_[np.arange(size) % 1250 == 7, np.linspace(0, 1, size), np.ones(size)]
    stderr = values.std(axis=0) / np.sqrt(size)
    widened = stderr * rarity_widening(values, None, stderr)
    level = 1 - 2 * stats.norm.sf(RARE_REACH)
    upper = stats.binomtest(8, size).proportion_ci(level, "wilson").high
    assert 8 / size + RARE_REACH * widened[0] == pytest.approx(upper, rel=0.005)
    assert widened[1:].tolist() == stderr[1:].tolist()


def test_tail_probabilities_that_fall_short_are_still_covered(rng):
    """Five Beta(2, 4) factors make Beta(6, 16). Each event rests on a handful of their draws."""
    chances, replicates = np.array([0.002, 0.005, 0.995, 0.998]), 60
    ends, misses, shifted = stats.beta(6, 16).ppf(chances), 0, 0
    for _ in range(replicates):
        result = product.estimate(list(rng.beta(2, 4, (5, 700, 1))), lambda x: x < ends, rng=rng)
        misses += np.sum(np.abs(result.value - chances) > 3 * result.stderr)
        shifted += np.sum(np.abs(result.value - chances - 0.02) > 3 * result.stderr)
    allowed = stats.binom.isf(FALSE_ALARM, 4 * replicates, 2 * stats.norm.sf(3))
    assert misses <= allowed < shifted
