import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pmc_ref import PMCError, targets
from tests.tolerance import FALSE_ALARM


def hidden(distribution):
    """The same law as a custom target, so that no closed form and no support is known."""
    target = targets.from_scipy(distribution)
    return targets.custom(target.log_density, target.sample, discrete=target.discrete)


# Factors that take the numerical route, and their product as a SciPy distribution.
KNOWN = {
    "normals": ([hidden(stats.norm()), stats.norm(1, 2)], stats.norm(0.2, 0.8**0.5)),
    "distant": ([hidden(stats.norm()), stats.norm(2000)], stats.norm(1000, 0.5**0.5)),
    "narrow": ([hidden(stats.norm(5, 1e-5)), stats.norm(0, 1e6)], stats.norm(5, 1e-5)),
    "tiny": ([hidden(stats.norm(0, 1e-30))] * 4, stats.norm(0, 0.5e-30)),
    "edge": ([stats.expon(), stats.norm()], stats.truncnorm(1, np.inf, -1)),
    "poles": ([stats.beta(0.5, 0.5), stats.uniform()], stats.beta(0.5, 0.5)),
    "unannounced pole": ([hidden(stats.gamma(0.5)), stats.expon()], stats.gamma(0.5, scale=0.5)),
    "barely proper": ([stats.chi2(1.1), stats.chi2(1)], stats.gamma(0.05)),
    "inner pole": ([stats.dgamma(0.7)] * 2, stats.dgamma(0.4, scale=0.5)),
    "cauchy": ([stats.cauchy()] * 2, stats.t(3, scale=3**-0.5)),
    "slow variance": ([stats.t(0.6)] * 2, stats.t(2.2, scale=(0.6 / 2.2) ** 0.5)),
    "infinite variance": ([stats.pareto(0.1)] * 2, stats.pareto(1.2)),
    "lognormal": ([stats.lognorm(3)] * 2, stats.lognorm(4.5**0.5, scale=np.exp(-4.5))),
    "twenty": ([stats.t(5)] * 20, stats.t(119, scale=(5 / 119) ** 0.5)),
    "sliver": ([hidden(stats.uniform()), hidden(stats.uniform(0.999))], stats.uniform(0.999, 1e-3)),
    "gap": (
        [stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]))] * 2,
        stats.rv_histogram(([1, 0, 9], [0, 1, 2, 3]))(),
    ),
    "geometric": ([stats.geom(0.1), hidden(stats.geom(0.2))], stats.geom(0.28)),
    "both sides": ([stats.dlaplace(0.3)] * 2, stats.dlaplace(0.6)),
    "zipf": ([stats.zipf(2)] * 2, stats.zipf(4)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_numerical_products_match_scipy(name, rng):
    factors, truth = KNOWN[name]
    target = targets.product(factors)
    low, high = truth.ppf([0.1, 0.9])
    assert target.mean[0] == pytest.approx(truth.mean(), rel=1e-9, abs=1e-9 * (high - low))
    assert target.cov[0, 0] == pytest.approx(truth.var(), rel=1e-9, abs=0)
    points = truth.ppf([0.05, 0.6, 0.95])
    expected = truth.logpmf(points) if target.discrete else truth.logpdf(points)
    np.testing.assert_allclose(target.log_density(points), expected, atol=1e-8)

    np.testing.assert_allclose(target.cdf(points), truth.cdf(points), atol=2e-9)

    x = target.sample(20_000, rng=rng)[:, 0]
    levels = truth.cdf(x) - (rng.random(len(x)) * truth.pmf(x) if target.discrete else 0)
    assert stats.kstest(levels, "uniform", method="asymp").pvalue > FALSE_ALARM
    assert stats.kstest(levels**1.2, "uniform", method="asymp").pvalue < FALSE_ALARM


def test_strong_poles_at_shifted_edges():
    truth = stats.beta(0.2, 0.1, 3, 7)
    target = targets.product([truth, stats.uniform(0, 100)])
    assert (target.mean[0], target.cov[0, 0]) == pytest.approx(truth.stats(), rel=1e-6)


@pytest.mark.parametrize("rates", [(3, 5), (10, 1e9)])
def test_poissons_match_bessel_functions(rates):
    root = np.sqrt(np.prod(rates))
    mean = root * special.ive(1, 2 * root) / special.ive(0, 2 * root)
    assert targets.product(map(stats.poisson, rates)).mean[0] == pytest.approx(mean, rel=1e-9)


def test_listed_points_and_shifted_lattices():
    table = stats.rv_discrete(values=([0, 0.5, 3], [0.2, 0.3, 0.5]))
    assert targets.product([stats.randint(0, 9), table]).mean == pytest.approx(15 / 7)
    shifted = [stats.geom(0.1, loc=0.5), stats.geom(0.2, loc=0.5)]
    assert targets.product(shifted).mean == pytest.approx(1 / 0.28 + 0.5)


@given(st.integers(2, 6), st.integers(1, 5), st.integers(0, 2**32))
def test_gaussians_add_their_precisions(count, p, seed):
    rng = np.random.default_rng(seed)
    means, roots = 30 * rng.normal(size=(count, p)), rng.normal(size=(count, p, p + 2))
    covs = roots @ roots.swapaxes(1, 2)
    factors = tuple(map(targets.gaussian, means, covs, strict=True))
    target = targets.product(factors)
    precisions = np.linalg.inv(covs)
    cov = np.linalg.inv(precisions.sum(axis=0))
    np.testing.assert_allclose(target.cov, cov, atol=1e-9)
    np.testing.assert_allclose(target.mean, cov @ np.einsum("kij,kj->i", precisions, means))
    assert target.factors == factors
    assert factors[0].factors == ()


@given(st.integers(2, 3), st.floats(0, 3), st.floats(0, 3), st.integers(0, 2**32))
def test_closed_form_and_quadrature_agree_on_mixtures(count, distance, narrowness, seed):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(count, 3)) * 10**distance / 4
    variances = 10 ** rng.uniform(-narrowness, 1, (count, 3))
    factors = list(
        map(
            targets.gaussian_mixture,
            rng.uniform(0.1, 1, (count, 3)),
            means,
            variances,
            strict=True,
        )
    )
    closed, numerical = (
        targets.product([f, *factors[1:]]) for f in (factors[0], hidden(factors[0]))
    )
    assert numerical.mean[0] == pytest.approx(closed.mean[0], abs=1e-7 * closed.cov[0, 0] ** 0.5)
    assert numerical.cov[0, 0] == pytest.approx(closed.cov[0, 0], rel=1e-7)


def test_a_faint_narrow_component_can_decide_the_product():
    faint = targets.gaussian_mixture([1, 1e-9], [0, 50], [1, 1e-8])
    assert targets.product([faint, hidden(stats.norm(50))]).mean == pytest.approx(50)


@pytest.mark.parametrize(
    "factors",
    [
        [stats.beta(2, 5), stats.beta(0.8, 1.5), stats.beta(4, 2)],
        [stats.beta(2, 5, 1, 3), stats.beta(a=3, b=3, loc=1, scale=3)],
        [stats.beta(2, 5), stats.beta(2, 2, scale=0.5)],
        [stats.gamma(3, scale=2), stats.gamma(1.5, 0, 0.5), stats.expon()],
        [stats.gamma(3), stats.gamma(3, loc=1)],
        [stats.uniform(0, 2), stats.uniform(1, 5)],
    ],
)
def test_products_are_normalised_and_proportional_to_their_factors(factors):
    target = targets.product(factors)
    (low,), (high,) = target.support
    total = integrate.quad(lambda x: np.prod([f.pdf(x) for f in factors]), low, high)[0]
    x = low + np.array([0.1, 0.3])
    expected = np.prod([f.pdf(x) for f in factors], axis=0) / total
    np.testing.assert_allclose(np.exp(target.log_density(x)), expected, rtol=1e-7)


def log_of_laplace(centre):
    return targets.custom(
        lambda x: np.log(np.exp(-abs(x[:, 0] - centre))), lambda n, rng: rng.laplace(centre, size=n)
    )


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([], "one or more"),
        (targets.quadratic(), "a list"),
        ([targets.quadratic(), stats.norm()], "share a dimension"),
        ([targets.quadratic()] * 2, "more than one dimension"),
        ([stats.poisson(3), stats.norm()], "all discrete"),
        ([stats.poisson(3), stats.poisson(3, loc=0.5)], "one lattice"),
        ([stats.uniform(), stats.uniform(1)], "do not overlap"),
        ([hidden(stats.uniform()), hidden(stats.uniform(2))], "no mass"),
        ([stats.beta(0.5, 0.5)] * 2, "infinite mass"),
        ([stats.chi2(1)] * 2, "infinite mass at 0"),
        ([stats.dgamma(0.4, loc=1)] * 2, "near 1"),
        ([log_of_laplace(0), log_of_laplace(1000)], "underflows"),
    ],
)
def test_refusals(factors, message):
    with pytest.raises(PMCError, match=message):
        targets.product(factors)
