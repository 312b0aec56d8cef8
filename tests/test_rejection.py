import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pmc_ref import EnvelopeError, PMCError, rejection, targets
from tests.laws import QUADRATIC, mean_agrees, quadratic, quadratic_features, standard_normal
from tests.tolerance import FALSE_ALARM, agrees, covers

SQUARE = targets.uniform([0, 0], [1, 1])


def log_pdf(distribution):
    return lambda x: distribution.logpdf(x).sum(axis=1)


def on_unit_interval(log_density):
    return lambda x: np.where(abs(x[:, 0] - 0.5) <= 0.5, log_density(x[:, 0]), -np.inf)


@pytest.mark.parametrize("log_bound", [np.log(3), None])
def test_quadratic_density(rng, log_bound):
    result = rejection.sample(quadratic, SQUARE, 100_000, rng=rng, log_bound=log_bound)
    assert result.draws.shape == (100_000, 2)
    assert result.log_bound == pytest.approx(np.log(3), abs=2e-4)
    assert agrees(result.acceptance_rate, 1 / 3, np.sqrt(2 / 9 / result.proposals))
    assert mean_agrees(quadratic_features(result.draws), QUADRATIC)
    assert covers(result.estimate(quadratic_features), QUADRATIC)
    assert covers(result.normalizer, 1)
    assert not covers(result.normalizer, 1.05)


def test_the_same_check_fails_a_clipped_density(rng):
    result = rejection.sample(
        lambda x: np.minimum(quadratic(x), np.log(1.5)), SQUARE, 100_000, rng=rng
    )
    assert not mean_agrees(quadratic_features(result.draws), QUADRATIC)


@given(st.floats(1, 20), st.floats(1, 20), st.floats(-5000, 5000), st.integers(0, 2**32))
def test_any_beta_with_any_constant(a, b, constant, seed):
    # No guard for the support: the proposal never leaves it.
    def log_density(x):
        return special.xlogy(a - 1, x[:, 0]) + special.xlog1py(b - 1, -x[:, 0]) + constant

    def guarded(x):
        return np.where(abs(x[:, 0] - 0.5) <= 0.5, log_density(x), -np.inf)

    density = log_density if a % 1 and b % 1 else guarded
    result = rejection.sample(density, stats.uniform(), 4000, rng=np.random.default_rng(seed))
    assert stats.kstest(result.draws[:, 0], stats.beta(a, b).cdf).pvalue > FALSE_ALARM
    assert covers(result.log_normalizer, special.betaln(a, b) + constant)


def test_normalizer_has_the_error_that_it_states(rng):
    results = [rejection.sample(quadratic, SQUARE, 2000, rng=rng) for _ in range(100)]
    squares = sum(((r.normalizer.value - 1) / r.normalizer.stderr) ** 2 for r in results)
    low, high = stats.chi2.ppf([FALSE_ALARM / 2, 1 - FALSE_ALARM / 2], len(results))
    assert low < squares < high
    assert not low < squares * 9 < high


@pytest.mark.parametrize(
    ("target", "proposal", "bound"),
    [
        (stats.norm(), stats.norm(), 1),
        (stats.norm(), stats.laplace(), np.sqrt(2 * np.e / np.pi)),
        (stats.norm(), stats.cauchy(), np.sqrt(2 * np.pi / np.e)),
        (stats.logistic(), stats.laplace(), 2),  # reached only at infinity
        (stats.t(3, scale=2), stats.t(3), 8),
        (stats.gamma(0.5), stats.gamma(0.5, scale=2), np.sqrt(2)),  # a pole in both
        (stats.norm(1e8, 0.01), stats.norm(1e8, 0.02), 2),
        (stats.norm(np.zeros(6)), stats.multivariate_normal(np.zeros(6), 1.5), 1.5**3),
    ],
)
def test_finds_and_accepts_the_closed_form_bound(rng, target, proposal, bound):
    found = rejection.sample(log_pdf(target), proposal, 3000, rng=rng)
    assert found.log_bound == pytest.approx(np.log(bound), abs=1e-3)
    given = rejection.sample(log_pdf(target), proposal, 3000, rng=rng, log_bound=np.log(bound))
    for result in (found, given):
        assert stats.kstest(target.cdf(result.draws).ravel(), "uniform").pvalue > FALSE_ALARM


def test_a_discrete_target(rng):
    def log_density(x):
        return x[:, 0] * np.log(3) - special.gammaln(x[:, 0] + 1)

    result = rejection.sample(log_density, stats.geom(0.25, loc=-1), 20_000, rng=rng)
    assert mean_agrees(result.draws == np.arange(6), stats.poisson.pmf(np.arange(6), 3))
    assert covers(result.log_normalizer, 3)


def test_a_sharp_finite_peak_is_not_a_pole(rng):
    result = rejection.sample(on_unit_interval(lambda x: -(x**0.2)), stats.uniform(), 10, rng=rng)
    assert result.log_bound == pytest.approx(0, abs=0.01)


def test_a_mode_far_out_in_the_proposals_tail_is_found(rng):
    target = targets.gaussian_mixture([0.7, 0.3], [0, 12], [1, 0.25])
    with pytest.raises(PMCError, match=r"ratio is highest at \[12\.[78]"):  # 12 × 4 / 3.75
        rejection.sample(target.log_density, stats.norm(0, 2), 1000, rng=rng)
    result = rejection.sample(target.log_density, stats.cauchy(), 1000, rng=rng)
    assert mean_agrees(result.draws > 6, 0.3)


def test_the_search_follows_a_thin_ridge(rng):
    def log_density(x):
        return SQUARE.log_density(x) + x[:, 0] - ((x[:, 0] - x[:, 1]) / 0.003) ** 2

    assert rejection.sample(log_density, SQUARE, 1, rng=rng).log_bound == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: np.log(np.cosh(x[0])) - x[0] ** 2 / 2,
        lambda x: math.log(math.cosh(x[0])) - x[0] ** 2 / 2,
        lambda x: np.log(np.exp(-((x[0] - 1) ** 2) / 2) + np.exp(-((x[0] + 1) ** 2) / 2) + 1e-300),
    ],
)
def test_arithmetic_that_fails_where_only_the_search_goes_is_harmless(rng, log_density):
    result = rejection.sample(log_density, stats.norm(0, 2), 3000, rng=rng, vectorized=False)
    assert mean_agrees(result.draws**2, 2)


def test_a_peak_that_the_search_misses_restarts_or_raises(rng):
    # The search sees about 30,000 points, and the sampler millions.
    spike = on_unit_interval(lambda x: np.log(4) * (abs(x - 0.7) < 3e-6))
    result = rejection.sample(spike, stats.uniform(), 3_000_000, rng=rng)
    assert result.log_bound == pytest.approx(np.log(4), abs=1e-3)
    assert agrees(result.acceptance_rate, 1 / 4, np.sqrt(3 / 16 / result.proposals))
    with pytest.raises(EnvelopeError, match="is 4, above the bound 1"):
        rejection.sample(spike, stats.uniform(), 3_000_000, rng=rng, log_bound=0)


def test_a_low_envelope_is_refused_with_the_point_and_the_ratio(rng):
    with pytest.raises(EnvelopeError, match=re.escape("[0.166667]") + r".* 2\.81"):
        rejection.sample(log_pdf(stats.beta(2, 6)), stats.uniform(), 1, rng=rng, log_bound=0)
    with pytest.raises(EnvelopeError, match="too low"):  # only the very corners are above it
        rejection.sample(quadratic, SQUARE, 1, rng=rng, log_bound=np.log(2.9999))


@pytest.mark.parametrize("log_bound", [None, 0, 1000])
@pytest.mark.parametrize(
    ("log_density", "proposal"),
    [
        (log_pdf(stats.beta(0.5, 0.5)), stats.uniform()),
        (targets.from_scipy(stats.beta(0.5, 0.5)).log_density, stats.uniform()),
        (on_unit_interval(lambda x: -0.1 * np.log(abs(x - 0.3) + 1e-300)), stats.uniform()),
        (standard_normal, stats.norm(0, 0.99)),
        (standard_normal, stats.norm(0, [2, 2, 0.9])),
        (log_pdf(stats.t(3)), stats.t(4)),
        (log_pdf(stats.gamma(3)), stats.expon()),
        # These fall at first, and rise again only where the proposal never goes.
        (log_pdf(stats.t(30)), stats.norm(0, 2)),
        (log_pdf(stats.laplace()), stats.norm(0, 10)),
        (log_pdf(stats.gamma(3)), stats.lognorm(1, scale=2.5)),
        (on_unit_interval(lambda x: np.log(x * (1 - x) + 1e-5 / np.sqrt(x))), stats.uniform()),
        # Only along the diagonal is this target the wider one.
        (targets.gaussian(0, np.eye(8) + 0.1).log_density, targets.gaussian(np.zeros(8), 1.7)),
    ],
)
def test_an_unbounded_ratio_is_refused(rng, log_density, proposal, log_bound):
    with pytest.raises(EnvelopeError, match="unbounded"):
        rejection.sample(log_density, proposal, 1, rng=rng, log_bound=log_bound)


def test_a_proposal_must_cover_all_of_the_target_that_matters(rng):
    for log_density, proposal in [
        (standard_normal, stats.uniform(-3, 6)),
        (standard_normal, stats.expon()),
        (lambda x: np.log(((x - 0.5) ** 2).sum(axis=1)), SQUARE),  # improper
    ]:
        with pytest.raises(EnvelopeError, match="never draws"):
            rejection.sample(log_density, proposal, 100, rng=rng)
    result = rejection.sample(standard_normal, stats.uniform(-7, 14), 10_000, rng=rng)
    assert mean_agrees(result.draws**2, 1)


@pytest.mark.parametrize(("size", "log_bound"), [(1, None), (1000, None), (1000, 30)])
def test_a_proposal_that_misses_the_support_gives_up(rng, size, log_bound):
    far = targets.uniform(7, 7.1).log_density
    with pytest.raises(PMCError, match=r"only 0 of .* were accepted"):
        rejection.sample(far, stats.norm(), size, rng=rng, log_bound=log_bound)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"log_density": lambda x: 2 * np.log(x[:, 0]) - x[:, 0] ** 2},
            r"nan at the point .* -inf",
        ),
        ({"log_density": lambda x: x[0] ** 2}, "vectorized=False"),
        ({"proposal": lambda x, rng: x}, "proposal: .*Target, or a frozen"),
        ({"size": 0}, "size must be"),
        ({"log_bound": np.inf}, "log_bound must be"),
        ({"max_proposals": 10}, "max_proposals=10"),
        ({"names": ["a", "b"]}, "names must be 1"),
    ],
)
def test_bad_input(rng, change, message):
    arguments = {"log_density": standard_normal, "proposal": stats.cauchy(), "size": 100}
    with pytest.raises(PMCError, match=message):
        rejection.sample(**(arguments | change), rng=rng)


def test_the_same_draws_however_the_density_is_written():
    def run(log_density, **options):
        rng = np.random.default_rng(1)
        return rejection.sample(log_density, stats.norm(0, [2, 2]), 500, rng=rng, **options).draws

    def editing(x):
        x *= x
        return -0.5 * x.sum(axis=1)

    expected = run(standard_normal)
    np.testing.assert_array_equal(run(editing), expected)
    np.testing.assert_array_equal(run(standard_normal, workers=2), expected)
    np.testing.assert_array_equal(run(lambda x: -0.5 * (x * x).sum(), vectorized=False), expected)
    shifted = run(lambda x: standard_normal(x) + 500, log_bound=504)
    np.testing.assert_array_equal(shifted[:100], run(standard_normal, log_bound=4)[:100])
