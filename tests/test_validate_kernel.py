"""`check_kernel`, `check_steps` and `check_posterior` on steps as users write them."""

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import PMCError, targets
from pmc_ref.validate import check_kernel, check_posterior, check_steps
from pmc_ref.validate.gallery._fault import accept
from tests.kernels import shrink, standard_normal, walk

NORMAL, PLANE = standard_normal(1), standard_normal(2)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (stats.levy(), stats.levy(scale=1.3)),
        (stats.gamma(0.01), stats.gamma(0.012)),
        (stats.bernoulli(0.02), stats.bernoulli(0.05)),
        (stats.zipf(1.5), stats.zipf(1.6)),
        (stats.dirichlet([1, 2, 3]), stats.dirichlet([1.2, 2.4, 3.6])),
        (stats.multivariate_t([0, 0], df=1), stats.cauchy([0, 0])),  # the margins are the same
        (stats.norm(1e9, 1e-3), stats.norm(1e9, 1.2e-3)),
    ],
)
def test_awkward_targets(right, wrong, rng):
    def lazy(law):
        draw = targets.from_scipy(law).sample
        return lambda x, rng: np.where(rng.random((len(x), 1)) < 0.3, x, draw(len(x), rng=rng))

    check_kernel(lazy(right), right, rng=rng, budget=30_000).assert_passed()
    assert check_kernel(lazy(wrong), right, rng=rng, budget=30_000).verdict == "fail"


def test_one_dependent_pair_among_forty_coordinates(rng):
    def step(x, rng):
        y = rng.normal(size=x.shape)
        y[:, 30] = 0.2 * y[:, 4] + np.sqrt(0.96) * y[:, 30]
        return y

    assert "x4 and x30" in check_kernel(step, standard_normal(40), rng=rng).reason


def test_rare_wild_points(rng):
    def step(x, rng):
        return np.where(rng.random(x.shape) < 2e-4, 50, shrink(x, rng))

    assert "outliers" in check_kernel(step, NORMAL, rng=rng).reason


def test_tails_that_are_clipped_far_out(rng):
    def step(x, rng):
        return np.clip(shrink(x, rng), -3.2, 3.2)

    assert check_kernel(step, NORMAL, rng=rng).verdict == "fail"


def test_a_users_statistic_sees_what_the_defaults_cannot(rng):
    def step(x, rng):  # the fifth decimal is always even
        y = rng.normal(size=x.shape)
        return y - np.floor(1e5 * y) % 2 / 1e5

    def digit(x):
        return np.floor(1e5 * x[:, 0]) % 2

    assert check_kernel(step, NORMAL, rng=rng, budget=3000)
    assert "of digit" in check_kernel(step, NORMAL, rng=rng, budget=3000, statistics=digit).reason


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x, rng: x, "x0 never moved"),
        (lambda x, rng: np.column_stack([rng.normal(size=len(x)), x[:, 1]]), "x1 never moved"),
        (lambda x, rng: -x, "log density never moved"),
        (walk(PLANE, 1e-5), "next to nothing"),
    ],
)
def test_standing_still_is_no_pass(step, reason, rng):
    report = check_kernel(step, PLANE, rng=rng, budget=20_000)
    assert report.verdict == "inconclusive"
    assert reason in report.reason


@pytest.mark.parametrize("budget", [1, 7, 500, 10_000, 23_456])
@pytest.mark.parametrize("p", [1, 8])
def test_the_budget_is_kept(budget, p, rng):
    calls = []

    def step(x, rng):
        calls.append(len(x))
        return shrink(x, rng)

    report = check_kernel(step, standard_normal(p), rng=rng, budget=budget)
    assert sum(calls) == report.size == budget
    assert report.verdict != "fail"


def one_point_metropolis(x, rng, temperature=1):
    y = x + 2 * rng.normal(size=x.shape)
    return y if np.log(rng.random()) < np.sum(x**2 - y**2) / (2 * temperature) else x


def test_a_step_for_one_point(rng):
    options = {"rng": rng, "budget": 15_000, "vectorized": False}
    check_kernel(one_point_metropolis, PLANE, **options).assert_passed()
    hot = check_kernel(lambda x, rng: one_point_metropolis(x, rng, 1.5), PLANE, **options)
    assert hot.verdict == "fail"
    assert check_kernel(lambda x, rng: 0.6 * x[0] + 0.8 * rng.normal(), NORMAL, **options)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, rng: 0.6 * x + 0.8 * rng.normal(size=2),
        lambda x, rng: rng.normal(size=2),
        lambda x, rng: x if x[0] > 0 else -x,
    ],
)
def test_a_step_for_one_point_without_the_option(step, rng):
    with pytest.raises(PMCError, match="vectorized=False"):
        check_kernel(step, PLANE, rng=rng)


def test_one_decision_for_all_rows_is_no_pass(rng):
    report = check_kernel(one_point_metropolis, PLANE, rng=rng)
    assert not report
    assert "vectorized=False" in report.reason or "shared between rows" in report.reason


def test_rows_may_share_a_choice_among_right_kernels(rng):
    def step(x, rng):
        x[:, rng.integers(2)] = rng.normal(size=len(x))  # also edits in place
        return x

    check_kernel(step, PLANE, rng=rng, budget=30_000).assert_passed()


def test_a_step_with_a_memory_is_no_pass(rng):
    variance = 1.0

    def step(x, rng):
        nonlocal variance
        y = walk(NORMAL, 2.4 * np.sqrt(variance + 0.01))(x[np.newaxis], rng)[0]
        variance = 0.7 * variance + 0.3 * y[0] ** 2
        return y

    report = check_kernel(step, NORMAL, rng=rng, budget=10_000, vectorized=False)
    assert report.verdict == "inconclusive"
    assert "check_draws" in report.reason


def test_a_step_that_seeds_itself_at_every_call_is_no_pass(rng):
    def step(x, rng):
        return shrink(x, np.random.default_rng(0))

    assert not check_kernel(step, NORMAL, rng=rng, budget=10_000)


def test_a_step_may_bring_its_own_generator(rng):
    assert check_kernel(lambda x, _: shrink(x, rng), NORMAL, rng=rng, budget=10_000)


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x, rng: None, "returned None"),
        (lambda x, rng: (x, True), "returned a tuple"),
        (lambda x, rng: x[..., :1], "returned shape"),
        (3, "must be a function"),
    ],
)
def test_unusable_results(step, message, vectorized, rng):
    with pytest.raises(PMCError, match=message):
        check_kernel(step, PLANE, rng=rng, vectorized=vectorized)


def test_impossible_points_fail(rng):
    nan = check_kernel(lambda x, rng: np.where(x > 3, np.nan, shrink(x, rng)), NORMAL, rng=rng)
    outside = check_kernel(lambda x, rng: x + rng.normal(size=x.shape), stats.expon(), rng=rng)
    assert nan.verdict == outside.verdict == "fail"
    assert "gave [nan]" in nan.reason
    assert "outside the support" in outside.reason


def test_too_many_coordinates_are_refused(rng):
    with pytest.raises(PMCError, match="2,500 quantities"):
        check_kernel(shrink, stats.laplace(np.zeros(3000)), rng=rng)


def test_steps_taken_elsewhere(rng):
    starts = np.sort(NORMAL.sample(5000, rng=rng), axis=0)
    assert check_steps(starts, shrink(starts, rng), NORMAL, rng=rng)
    assert check_steps(starts, 1.2 * shrink(starts, rng), NORMAL, rng=rng).verdict == "fail"
    assert check_steps(starts, starts, NORMAL, rng=rng).verdict == "inconclusive"
    with pytest.raises(PMCError, match="both must be"):
        check_steps(starts, starts[1:], NORMAL, rng=rng)
    with pytest.raises(PMCError, match="starts must be exact"):
        check_steps(starts, starts, stats.expon(), rng=rng)


def test_saved_steps_are_judged_as_finished_draws_are(rng):
    law, (starts, states) = stats.beta(1.5, 1.5), rng.beta(1.5, 1.5, (2, 20_000))
    assert states.round(2).max() == 1  # where the density is zero
    assert check_steps(starts, states.round(2), law, rng=rng)
    assert check_steps(starts, (states**1.2).round(2), law, rng=rng).verdict == "fail"
    assert "is rounded to" in check_steps(starts, states.round(1), law, rng=rng).reason
    states[7] = np.nan
    assert "NaN in row 7" in check_steps(starts, states, law, rng=rng).reason


def metropolis(log_posterior, scale):
    def step(theta, y, rng):
        proposed = theta + scale * rng.normal(size=theta.shape)
        return accept(lambda t: log_posterior(t, y), theta, proposed, rng)

    return step


def normal_prior(n, rng):
    return rng.normal(size=(n, 2))


def logistic(mistake):
    design = np.column_stack([np.ones(30), np.linspace(-2, 2, 30)])

    def simulate(theta, rng):
        return rng.random((len(theta), 30)) < special.expit(theta @ design.T)

    def log_posterior(theta, y):
        eta = theta @ design.T
        likelihood = (y * eta - np.logaddexp(0, eta)).sum(axis=1)
        return (1 - 0.3 * mistake) * likelihood - (theta**2).sum(axis=1) / 2

    return normal_prior, simulate, metropolis(log_posterior, 0.6)


def counts(mistake):
    return (
        lambda n, rng: rng.gamma(2, size=n),
        lambda theta, rng: rng.poisson(theta, (len(theta), 5)),
        lambda theta, y, rng: rng.gamma(2 + 0.5 * mistake + y.sum(axis=1), 1 / 6),
    )


def heavy_prior(mistake):
    def log_posterior(theta, y):
        return -((y - theta) ** 2).sum(axis=1) / (2 + mistake) - np.log1p(theta[:, 0] ** 2)

    return (
        lambda n, rng: rng.standard_cauchy((n, 1)),
        lambda theta, rng: rng.normal(theta, size=(len(theta), 3)),
        metropolis(log_posterior, 1),
    )


def hidden_sign(mistake):
    def log_posterior(theta, y):
        return (-(1 - mistake) * (y - theta**2) ** 2 / 0.18 - theta**2 / 2)[:, 0]

    return (
        lambda n, rng: rng.normal(size=(n, 1)),
        lambda theta, rng: rng.normal(theta**2, 0.3),
        metropolis(log_posterior, 1),
    )


def switch(mistake):
    log_odds = special.logit(0.3 + 0.15 * mistake)
    return (
        lambda n, rng: rng.random(n) < 0.3,
        lambda theta, rng: rng.normal(2 * theta[:, 0]),
        lambda theta, y, rng: rng.random(len(y)) < special.expit(log_odds + 2 * y - 2),
    )


@pytest.mark.parametrize("model", [logistic, counts, heavy_prior, hidden_sign, switch])
def test_posteriors(model, rng):
    check_posterior(*model(mistake=0), rng=rng, budget=40_000, tolerance=1).assert_passed()
    assert check_posterior(*model(mistake=1), rng=rng, budget=40_000).verdict == "fail"


def test_the_log_likelihood_sees_what_no_regression_predicts(rng):
    times = np.linspace(0, 10, 50)

    def simulate(theta, rng):
        return rng.normal(np.sin(theta * times), 0.5)

    def log_likelihood(theta, y):
        return -2 * ((y - np.sin(theta * times)) ** 2).sum(axis=1)

    def prior(n, rng):
        return rng.normal(size=(n, 1))

    step = metropolis(lambda theta, y: 0.3 * log_likelihood(theta, y) - theta[:, 0] ** 2 / 2, 0.06)
    report = check_posterior(prior, simulate, step, rng=rng, statistics=log_likelihood)
    assert report.verdict == "fail"


def test_a_posterior_step_for_one_point_and_one_that_stands_still(rng):
    prior, simulate, _ = counts(mistake=0)

    def step(theta, y, rng):
        return rng.gamma(2 + y.sum(), 1 / 6)

    assert check_posterior(prior, simulate, step, rng=rng, budget=5000, vectorized=False)
    still = check_posterior(prior, simulate, lambda theta, y, rng: theta, rng=rng, budget=5000)
    assert still.verdict == "inconclusive"


@pytest.mark.parametrize(("shape", "verdict"), [(2, "pass"), (4, "fail")])
def test_a_distribution_as_the_prior(shape, verdict, rng):
    _, simulate, step = counts(mistake=0)
    report = check_posterior(stats.gamma(shape), simulate, step, rng=rng, budget=10_000)
    assert report.verdict == verdict


def test_an_unusable_model(rng):
    prior, simulate, step = counts(mistake=0)
    with pytest.raises(PMCError, match="simulate must be a function"):
        check_posterior(prior, np.zeros(5), step, rng=rng)
    with pytest.raises(PMCError, match="simulate returned shape"):
        check_posterior(prior, lambda theta, rng: np.zeros(5), step, rng=rng)
    with pytest.raises(PMCError, match="prior returned shape"):
        check_posterior(lambda n, rng: np.ones(3), simulate, step, rng=rng)


def test_a_single_step_is_counted_in_the_singular(rng):
    assert " 1 step at " in check_kernel(shrink, NORMAL, rng=rng, budget=1).reason
