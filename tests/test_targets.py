import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pmc_ref import PMCError, targets
from tests.tolerance import FALSE_ALARM, agrees

COV = np.array([[2.0, -0.9], [-0.9, 1.0]])
SMOOTH = {
    "gaussian": targets.gaussian([1, -2], COV),
    "mixture": targets.gaussian_mixture([1, 3], [[0, 0], [2, 1]], [np.eye(2), COV]),
    "banana": targets.banana(0.4, 1.5),
    "funnel": targets.funnel(2, 0.7),
}
ALL = SMOOTH | {
    "quadratic": targets.quadratic(),
    "cube": targets.uniform(-1, [3, 3]),
    "box": targets.uniform([0, -1], [1, 5]),
    "funnel of 4": targets.funnel(4, 0.5),
    "gamma": targets.from_scipy(stats.gamma(3, scale=2)),
    "two betas": targets.from_scipy(stats.beta([2, 3], 4)),
    "poisson": targets.from_scipy(stats.poisson(3)),
    "shifted poisson": targets.from_scipy(stats.poisson(3, loc=0.5)),
    "table": targets.from_scipy(stats.rv_discrete(values=([0, 0.5, 3], [0.2, 0.3, 0.5]))),
    "dirichlet": targets.from_scipy(stats.dirichlet([1, 2, 3])),
    "multinomial": targets.from_scipy(stats.multinomial(9, [0.2, 0.3, 0.5])),
    "hypergeometric": targets.from_scipy(stats.multivariate_hypergeom([5, 6, 7], 8)),
    "multivariate t": targets.from_scipy(stats.multivariate_t([1, 2], COV, df=30)),
    "line t": targets.from_scipy(stats.multivariate_t([1], df=30)),
    "integrated": targets.product([stats.t(9), stats.gamma(2)]),
    "summed": targets.product([stats.poisson(3), stats.geom(0.1)]),
}


def mean_is(values, truth):
    return agrees(values.mean(axis=0), truth, values.std(axis=0) / np.sqrt(len(values)))


def follows(x, cdf):
    return stats.kstest(x, cdf, method="asymp").pvalue > FALSE_ALARM


@pytest.mark.parametrize("name", ALL)
def test_draws_have_the_stated_moments(name, rng):
    target = ALL[name]
    x = target.sample(40_000, rng=rng)
    centred = x - target.mean
    products = centred[:, :, None] * centred[:, None]
    assert mean_is(x, target.mean)
    assert mean_is(products, target.cov)
    assert not mean_is(products, 1.2 * target.cov)
    assert np.isfinite(target.log_density(x)).all()
    assert ((target.support[0] <= x) & (x <= target.support[1])).all()


@pytest.mark.parametrize("name", ALL)
def test_shapes_pickling_and_purity(name):
    target = ALL[name]
    copy = pickle.loads(pickle.dumps(target))
    for size in (0, 1, target.dim, 5):
        x = target.sample(size, rng=np.random.default_rng(size))
        assert (x.shape, x.dtype) == ((size, target.dim), np.float64)
        assert np.array_equal(x, copy.sample(size, rng=np.random.default_rng(size)))
        x.flags.writeable = False
        assert target.log_density(x).shape == (size,)
        assert np.array_equal(target.log_density(x), copy.log_density(x))
    assert target.log_density(x[0]) == pytest.approx(target.log_density(x)[0])
    target.mean[:] = target.cov[:] = 99
    assert np.array_equal(target.mean, copy.mean)
    assert np.array_equal(target.cov, copy.cov)
    far = np.outer([-np.inf, np.inf], np.ones(target.dim))
    assert (target.log_density(far) == -np.inf).all()


def test_log_densities_match_scipy(rng):
    x = rng.normal(size=(50, 2))
    a, b = x.T
    normal = stats.multivariate_normal
    expected = {
        "gaussian": normal([1, -2], COV).pdf(x),
        "mixture": normal([0, 0]).pdf(x) / 4 + 3 * normal([2, 1], COV).pdf(x) / 4,
        "banana": stats.norm(0, 1.5).pdf(a) * stats.norm(0.4 * (2.25 - a**2)).pdf(b),
        "funnel": stats.norm(0, 0.7).pdf(a) * stats.norm(0, np.exp(a / 2)).pdf(b),
        "box": stats.uniform().pdf(a) * stats.uniform(-1, 6).pdf(b),
        "two betas": stats.beta(2, 4).pdf(a) * stats.beta(3, 4).pdf(b),
    }
    for name, density in expected.items():
        np.testing.assert_allclose(np.exp(ALL[name].log_density(x)), density, rtol=1e-12)
    assert ALL["dirichlet"].log_density([[0.2, 0.3, 0.5], [0.2, 0.3, 0.6]]) == pytest.approx(
        [stats.dirichlet([1, 2, 3]).logpdf([0.2, 0.3, 0.5]), -np.inf]
    )
    assert ALL["multinomial"].log_density([[2, 3, 4], [2, 3, 5], [2.5, 3, 4]]) == pytest.approx(
        [float(stats.multinomial(9, [0.2, 0.3, 0.5]).logpmf([2, 3, 4])), -np.inf, -np.inf]
    )


@pytest.mark.parametrize("name", SMOOTH)
def test_gradient_matches_finite_differences_and_the_draws(name, rng):
    target = SMOOTH[name]
    x = target.sample(40_000, rng=rng)
    gradient = target.grad_log_density(x)
    for j, step in enumerate(1e-6 * np.eye(2)):
        slope = (target.log_density(x[:50] + step) - target.log_density(x[:50] - step)) / 2e-6
        np.testing.assert_allclose(gradient[:50, j], slope, atol=1e-6)
    # Stein's identity ties the sampler to the density.
    assert mean_is(gradient[:, :, None] * x[:, None], -np.eye(2))
    assert not mean_is(target.grad_log_density(1.1 * x)[:, :, None] * 1.1 * x[:, None], -np.eye(2))


def test_quadratic_matches_quadrature():
    target = targets.quadratic()

    def q(a, b):
        return np.exp(target.log_density([a, b]))

    assert integrate.dblquad(q, 0, 1, 0, 1)[0] == pytest.approx(1)
    assert integrate.dblquad(q, 0, 1, 0, 0.3)[0] == pytest.approx(target.marginal_cdf(0.3))
    part, whole = (integrate.quad(q, 0, end, args=(0.9,))[0] for end in (0.3, 1))
    assert target.conditional_cdf(0.3, 0.9) == pytest.approx(part / whole)
    assert target.marginal_cdf([-1, 2]).tolist() == [0, 1]
    assert np.exp(target.log_density([[0, 1], [0.5, 0.5], [-1e-20, 0]])) == pytest.approx([3, 0, 0])


def test_quadratic_draws_have_the_joint_law(rng):
    target = targets.quadratic()
    a, b = target.sample(100_000, rng=rng).T
    central = abs(b - 0.5) < 0.2
    assert follows(b, target.marginal_cdf)
    assert follows(target.conditional_cdf(a, b)[central], "uniform")
    assert not follows(target.conditional_cdf(rng.permutation(a), b)[central], "uniform")


@given(st.integers(1, 6), st.integers(0, 8), st.integers(0, 2**32))
def test_gaussian_in_any_units_matches_scipy(p, decades, seed):
    rng = np.random.default_rng(seed)
    root, z = rng.normal(size=(p, p + 2)), rng.normal(size=(5, p))
    units = 10.0 ** rng.uniform(-decades, decades, p)
    target = targets.gaussian(np.zeros(p), root @ root.T * np.outer(units, units))
    expected = stats.multivariate_normal(cov=root @ root.T).logpdf(z) - np.log(units).sum()
    np.testing.assert_allclose(target.log_density(z * units), expected, rtol=1e-8)


def test_mixture_rows_are_in_random_order(rng):
    x = targets.gaussian_mixture([1, 1], [-5, 5], 1).sample(10_000, rng=rng)
    assert mean_is(x[:2000], 0)
    assert not mean_is(np.sort(x, axis=0)[:2000], 0)


def test_draws_that_round_onto_a_pole_have_a_finite_density(rng):
    target = targets.from_scipy(stats.beta(0.01, 0.01))
    x = target.sample(1000, rng=rng)
    assert (x == 1).any()
    assert np.isfinite(target.log_density(x)).all()


def test_scipy_random_variables_match_its_frozen_distributions(rng):
    pairs = [
        (stats.Normal(mu=[1, 2], sigma=3), stats.norm([1, 2], 3)),
        (stats.Binomial(n=9, p=0.3), stats.binom(9, 0.3)),
        (stats.truncate(stats.Normal(), 0, 2), stats.truncnorm(0, 2)),
        (stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=2)]), stats.uniform(0, 2)),
    ]
    for variable, frozen in pairs:
        new, old = targets.from_scipy(variable), targets.from_scipy(frozen)
        x = np.vstack([new.sample(20, rng=rng), np.full((2, new.dim), [[-5], [0.5]])])
        assert (new.dim, new.discrete) == (old.dim, old.discrete)
        assert np.allclose(new.log_density(x), old.log_density(x))
        assert np.allclose([*new.mean, *new.cov.flat], [*old.mean, *old.cov.flat])


def test_scipy_normals_have_gradients_and_missing_moments_are_not_finite():
    assert targets.from_scipy(stats.norm(1, 2)).grad_log_density([[3]]) == pytest.approx(-0.5)
    assert np.allclose(targets.from_scipy(stats.multivariate_normal([0, 0], COV)).cov, COV)
    assert not hasattr(targets.quadratic(), "grad_log_density")
    assert np.isnan(targets.from_scipy(stats.cauchy()).mean).all()
    assert np.isnan(targets.from_scipy(stats.multivariate_t([0, 0], df=2)).cov).all()


def test_custom(rng):
    target = targets.custom(
        lambda x: 2 * np.log(x[0]) - x[0],
        lambda size, rng: rng.gamma(3, size=size),
        support=(0, np.inf),
        mean=3,
        grad_log_density=lambda x: 2 / x - 1,
        vectorized=False,
    )
    assert target.log_density([[-1], [1]]).tolist() == [-np.inf, -1]
    assert target.grad_log_density([[1], [2]]).tolist() == [[1], [0]]
    assert target.sample(4, rng=rng).shape == (4, 1)
    assert target.mean == 3
    assert np.isnan(target.cov).all()


def normal_draws(size, rng):
    return rng.normal(size=(size, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: targets.uniform(1, 1), "below high"),
        (lambda: targets.uniform(0, np.inf), "high must be finite"),
        (lambda: targets.uniform([0, 0], [1, 1, 1]), "must match"),
        (lambda: targets.gaussian(0, -1), "positive definite"),
        (lambda: targets.gaussian([0, 0], np.eye(3)), "2 coordinates"),
        (lambda: targets.gaussian([0, 0], np.linalg.cholesky(COV)), "not its root"),
        (lambda: targets.gaussian_mixture([1, -1], [0, 1], 1), "positive"),
        (lambda: targets.gaussian_mixture([1, 1], [0, 1, 2], 1), "each component"),
        (lambda: targets.funnel(1), "at least 2"),
        (lambda: targets.banana(scale=0), "positive"),
        (lambda: targets.from_scipy(stats.gamma), "frozen"),
        (lambda: targets.from_scipy(stats.gamma(-1)), "out of range"),
        (lambda: targets.from_scipy(stats.vonmises(2)), "vonmises_line"),
        (lambda: targets.from_scipy(stats.wishart(3, np.eye(2))), "points are vectors"),
        (lambda: targets.quadratic().log_density(np.zeros((2, 3))), r"\(n, 2\)"),
        (lambda: targets.quadratic().conditional_cdf(0.5, 2), "between 0 and 1"),
        (lambda: targets.custom(lambda x: x[0] ** 2 + x[1] ** 2, normal_draws), "vectorized=False"),
        (lambda: targets.custom(lambda x: x[:, 0], lambda size: size), r"sample\(size, rng\)"),
        (lambda: targets.custom(lambda x: x[:, 0], normal_draws, support=(0, 1)), "same law"),
        (lambda: targets.custom(lambda x: x[:, 0], normal_draws, dim=3), "shape"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(PMCError, match=message):
        make()


def test_sample_needs_a_generator():
    with pytest.raises(TypeError, match="default_rng"):
        targets.quadratic().sample(3, rng=0)


def test_import_leaves_out_scipy_stats_and_the_samplers():
    code = "import sys, pmc_ref.targets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pmc_ref.targets" in loaded
    assert not {"scipy.stats", "pmc_ref.rejection", "pmc_ref.metropolis"} & set(loaded)
