"""A target's truth comes from its formulas, and never from a sampler that could be under test."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import PMCError, metropolis, targets
from tests.laws import mean_agrees
from tests.tolerance import FALSE_ALARM

LEVELS = np.r_[1e-6, np.linspace(0.013, 0.99, 40), 1 - 1e-6]


class Misdrawn(stats.rv_continuous):
    """A logistic density, with no CDF, whose sampler and quantiles are those of a normal."""

    def _pdf(self, x):
        return special.expit(x) * special.expit(-x)

    def _ppf(self, u):
        return special.ndtri(u)


@pytest.mark.parametrize(
    "law",
    [
        stats.maxwell(),
        stats.gamma(0.05),
        stats.t(0.3),
        stats.lognorm(20),
        stats.expon(scale=1e-200),
        stats.dweibull(0.5),
        stats.vonmises_line(2, scale=2),
        stats.rv_histogram((np.tile([1, 3, 0, 3], 16), np.arange(65.0)))(),
    ],
    ids=lambda law: law.dist.name,
)
def test_tables_match_the_cdf(law):
    target = targets.from_scipy(law)
    x = target.quantile(LEVELS)
    np.testing.assert_allclose(law.cdf(x), LEVELS, rtol=0, atol=2e-9)
    np.testing.assert_allclose(target.cdf(x), LEVELS, rtol=0, atol=2e-9)
    assert target.cdf([-np.inf, np.inf]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "law",
    [stats.poisson(3), stats.binom(10**6, 0.5), stats.skellam(2, 5), stats.betabinom(40, 0.5, 2)],
    ids=lambda law: law.dist.name,
)
def test_discrete_tables_match_the_cdf(law):
    target = targets.from_scipy(law)
    x = target.quantile(LEVELS)
    assert np.array_equal(x, law.ppf(LEVELS))
    np.testing.assert_allclose(target.cdf(x + 0.5), law.cdf(x), rtol=0, atol=2e-9)


def test_draws_owe_nothing_to_rvs_or_ppf(rng):
    law = Misdrawn(name="misdrawn")()
    x = targets.from_scipy(law).sample(5000, rng=rng)[:, 0]
    assert stats.kstest(x, "logistic").pvalue > FALSE_ALARM
    assert stats.kstest(law.rvs(5000, random_state=rng), "logistic").pvalue < FALSE_ALARM


@pytest.mark.parametrize(
    ("law", "median"),
    [
        (stats.t(0.02), 0),
        (stats.binom(2**56, 0.5, loc=2**40), 2**55 + 2**40),
        (stats.pareto([3, 0.001]), [2 ** (1 / 3), 2.0**1000]),
        (stats.make_distribution(stats.pareto)(b=[3, 0.001]), [2 ** (1 / 3), 2.0**1000]),
    ],
    ids=["overflowing CDF", "discrete", "coordinates", "variable"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's samplers overflow
def test_a_law_with_no_table_can_be_drawn_from_but_is_never_the_truth(law, median, rng):
    target = targets.from_scipy(law)
    assert mean_agrees(target.sample(2000, rng=rng) <= np.array(median, dtype=float), 0.5)
    assert target.borrows_sampler
    with pytest.raises(PMCError, match=r"truth|tail|2\*\*53"):
        targets.as_target(target)


def test_a_density_is_too_slow_by_its_work_and_not_by_the_clock():
    class OnSlowMachine(Misdrawn):
        def _pdf(self, x):
            if len(x) == 100:  # for the trial points, two calls take a long time
                np.sin(np.arange(8e6))
            return super()._pdf(x)

    class Laboured(Misdrawn):
        def _pdf(self, x):
            for _ in range(1000 * len(x)):  # many calls take next to none
                abs(0)
            return super()._pdf(x)

    assert targets.as_target(OnSlowMachine()()).cdf(1.0) == pytest.approx(special.expit(1))
    with pytest.raises(PMCError, match="too slow to integrate"):
        targets.as_target(Laboured()())


def test_a_law_with_no_table_is_a_proposal(rng):
    proposal = pickle.loads(pickle.dumps(targets.from_scipy(stats.binom(2**56, 0.5))))
    assert proposal.borrows_sampler

    def upper_half(x):
        return np.where(x[:, 0] > 2**55, proposal.log_density(x), -np.inf)

    step = metropolis.independence(proposal)
    start = np.full((2000, 1), 2.0**55 + 2**20)
    moved = metropolis.step(upper_half, step, start, rng=rng) != start
    assert mean_agrees(moved, 0.5)
    assert not mean_agrees(moved, 0.7)


def test_small_dirichlet_shares_are_not_lost(rng):
    target = targets.as_target(stats.dirichlet([0.05] * 3))
    tiny = target.sample(50_000, rng=rng) < 1e-30
    assert mean_agrees(tiny, special.betainc(0.05, 0.1, 1e-30))
    assert target.marginals[2].cdf(1e-30) == pytest.approx(special.betainc(0.05, 0.1, 1e-30))


def test_scipy_families_with_their_own_conventions(rng):
    shifted = targets.as_target(stats.poisson(3, loc=0.1))
    counts = np.arange(12)
    np.testing.assert_allclose(shifted.log_density(counts + 0.1), stats.poisson(3).logpmf(counts))
    np.testing.assert_allclose(shifted.cdf(counts + 0.1), stats.poisson(3).cdf(counts))
    assert shifted.log_density(3.0) == -np.inf
    for law in (stats.wishart(5, 2), stats.invwishart(5, 2)):
        assert targets.as_target(law).log_density(3.0) == pytest.approx(law.logpdf(3.0))
    joint = targets.as_target(stats.normal_inverse_gamma(1, 2, 9, 4))
    assert mean_agrees(joint.sample(5000, rng=rng), [1, 0.5])
    with pytest.raises(PMCError, match=r"past 2\*\*53"):
        targets.as_target(stats.binom(2**56, 0.5))


@pytest.mark.parametrize(
    ("log_density", "ends", "law"),
    [
        (lambda x: -0.5 * ((x - 1234.5) / 1e-3) ** 2, (), stats.norm(1234.5, 1e-3)),
        (lambda x: -0.5 * (x / 1e20) ** 2, (), stats.norm(0, 1e20)),
        (lambda x: -0.5 * np.log(x) - x, (), stats.gamma(0.5)),
        (lambda x: -0.7 * np.log(x * (1 - x)), (0, 1), stats.beta(0.3, 0.3)),
        (lambda x: -2 * np.log1p(x**2 / 3), (), stats.t(3)),
        (lambda x: 700 - abs(x - 0.123), (), stats.laplace(0.123)),
    ],
)
def test_from_density(log_density, ends, law):
    target = targets.from_density(log_density, *ends)
    x = law.ppf(LEVELS[1:-1])
    np.testing.assert_allclose(target.cdf(x), LEVELS[1:-1], rtol=0, atol=1e-8)
    np.testing.assert_allclose(target.log_density(x), law.logpdf(x), rtol=0, atol=1e-8)
    assert target.mean[0] == pytest.approx(law.mean(), abs=1e-8 * law.std())
    assert target.cov[0, 0] == pytest.approx(law.var(), rel=1e-7)


@pytest.mark.parametrize("law", [stats.t(2.01), stats.pareto(2.01), stats.pareto(1.01)])
def test_moments_that_barely_exist(law):
    target = targets.from_density(lambda x: law.logpdf(x[:, 0]), *law.support())
    assert (target.mean[0], target.cov[0, 0]) == pytest.approx(law.stats(), rel=1e-9, abs=1e-9)


def test_draws_are_rounded_rightly_where_floats_are_coarse():
    u = (np.arange(60_000) + 0.5) / 60_000
    die = targets.from_scipy(stats.randint(10**15, 10**15 + 6)).quantile(u)
    assert np.unique(die, return_counts=True)[1].tolist() == [10_000] * 6
    ones = targets.from_scipy(stats.beta(0.1, 0.1)).quantile(u) == 1
    assert ones.mean() == pytest.approx(special.betainc(0.1, 0.1, 2.0**-54), abs=1 / len(u))


def poisson_3(k):
    return k * np.log(3) - special.gammaln(k + 1)


def test_from_a_mass_function():
    target = pickle.loads(pickle.dumps(targets.from_density(poisson_3, 0, discrete=True)))
    assert target.cdf(2) == pytest.approx(stats.poisson(3).cdf(2))
    assert target.log_density([2, 2.5]) == pytest.approx([stats.poisson(3).logpmf(2), -np.inf])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda x: 0 * x,), "infinite mass"),
        ((lambda x: -np.log(x), 0, 1), "infinite mass at 0"),
        ((lambda x: np.log(x), -2, -1), "no mass"),
        ((lambda x: 0 * x, 1, 1), "low below high"),
    ],
)
def test_from_density_refuses(arguments, message):
    with pytest.raises(PMCError, match=message):
        targets.from_density(*arguments)


def normal_but(p, change):
    return targets.custom(
        lambda x: -0.5 * (x**2).sum(axis=1), lambda size, rng: change(rng.normal(size=(size, p)))
    )


@pytest.mark.parametrize(
    "target",
    [
        normal_but(1, lambda z: 3 + 5 * z),
        normal_but(1, lambda z: 1.1 * z),
        normal_but(2, lambda z: z + np.array([0, 0.1])),
        normal_but(2, lambda z: z @ [[1, 0.3], [0, 0.91**0.5]]),
        normal_but(20, lambda z: 1.1 * z),
        targets.custom(poisson_3, lambda size, rng: rng.poisson(3.2, size), discrete=True),
    ],
)
def test_a_target_that_contradicts_itself_is_refused(target):
    with pytest.raises(PMCError, match="contradicts itself"):
        targets.as_target(target)


def test_a_fault_too_slight_to_see_does_not_reach_the_truth():
    truth = targets.as_target(normal_but(1, lambda z: z.clip(-3, 3)))
    assert truth.quantile(1e-5) == pytest.approx(special.ndtri(1e-5), rel=1e-4)


@pytest.mark.parametrize(
    "law",
    [
        normal_but(3, lambda z: z),
        stats.multinomial(9, [0.2, 0.3, 0.5]),
        stats.vonmises_fisher([0, 0.6, 0.8], 5),
        stats.multivariate_t([0, 0], df=1),
        targets.custom(
            lambda x: np.log(x).sum(axis=1),
            lambda size, rng: rng.dirichlet([2, 2, 2], size),
            support=(0, 1),
        ),
    ],
)
def test_a_consistent_target_is_kept(law):
    assert targets.as_target(law).borrows_sampler


class CutShort(stats.rv_continuous):
    """A Cauchy density, whose CDF is rounded to 0 and 1 far too soon."""

    def _pdf(self, x):
        return stats.cauchy.pdf(x)

    def _cdf(self, x):
        return np.where(abs(x) < 300, stats.cauchy.cdf(x), x > 0)


class Shifted(CutShort):
    def _cdf(self, x):
        return super()._cdf(x - 0.1)


def test_a_cdf_that_breaks_down_gives_way_to_the_density():
    assert targets.as_target(CutShort(name="cut")()).cdf(-1e4) == pytest.approx(1e-4 / np.pi, 1e-4)
    with pytest.raises(PMCError, match="contradicts itself"):
        targets.as_target(Shifted(name="shifted")())


@pytest.mark.parametrize(
    ("log_density", "sample", "options"),
    [
        (lambda x: -x, lambda size, rng: rng.exponential(size=size), {"support": (0, np.inf)}),
        (
            lambda x: np.log([0.2, 0.8])[x.astype(int)],
            lambda size, rng: 1.0 * (rng.random(size) < 0.8),
            {"support": (0, 1), "discrete": True},
        ),
        (
            lambda x: 0.3 * x.sum(axis=1),
            lambda size, rng: np.where(rng.random((size, 3)) < special.expit(0.6), 1, -1),
            {"support": (-1, 1), "discrete": True},
        ),
    ],
)
def test_a_formula_that_outlasts_its_law_needs_a_support(log_density, sample, options):
    with pytest.raises(PMCError, match="support="):
        targets.as_target(targets.custom(log_density, sample, discrete="discrete" in options))
    kept = targets.as_target(targets.custom(log_density, sample, **options))
    assert kept.support[0][0] == options["support"][0]
