"""product.estimate against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, signal, special, stats

from pmc_ref import MixingError, OverlapError, PMCError, product
from tests.tolerance import agrees, covers

SIZE = 10_000


def two_moments(x):
    return np.stack([x, x**2], axis=1)


def draw(laws, rng, size=SIZE):
    return [law.rvs(size=size, random_state=rng) for law in laws]


def moments_by_quadrature(laws, low, high):
    x = np.linspace(low, high, 200_001)
    density = np.prod([law.pdf(x) for law in laws], axis=0)
    total, *moments = (integrate.simpson(density * x**n, x=x) for n in range(3))
    return np.array(moments)[:, None] / total


def chains(rng, shape, rho):
    """Stationary AR(1) chains with standard normal margins."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


@given(st.integers(0, 2**32 - 1), st.integers(2, 5), st.integers(1, 4))
def test_gaussian_product_in_closed_form(seed, count, p):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, p, p + 2))
    covs = roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(p)
    means = rng.normal(size=p) + 0.3 * np.einsum(
        "kij,kj->ki", roots, rng.normal(size=(count, p + 2))
    )
    cov = np.linalg.inv(np.linalg.inv(covs).sum(axis=0))
    mean = cov @ np.linalg.solve(covs, means[:, :, None]).sum(axis=0)[:, 0]
    samples = [rng.multivariate_normal(m, c, 4000) for m, c in zip(means, covs, strict=True)]

    def h(x):
        squares = (x[:, :, None] * x[:, None]).reshape(len(x), -1)
        return np.hstack([x, squares, x > mean + np.sqrt(np.diag(cov))])

    truth = np.r_[mean, np.ravel(cov + np.outer(mean, mean)), np.full(p, stats.norm.sf(1))]
    result = product.estimate(samples, h, rng=rng)
    assert covers(result, truth)
    assert (result.stderr[:p] < 0.2 * np.sqrt(np.diag(cov))).all()


def test_the_plain_recipe_misses_a_second_moment_that_the_default_gets(rng):
    x = rng.normal(0, [[1], [2]], size=(SIZE, 2, 1))
    parts = {"consensus": product.mean, "discrepancy": product.anchored_differences}
    result = product.estimate(x, np.square, rng=rng)
    assert covers(result, 0.8)
    plain = product.pmc(x, np.square, **parts, regressor=product.ols)
    assert not agrees(plain, 0.8, result.stderr)
    with pytest.raises(PMCError, match="lack of fit"):
        product.estimate(x, np.square, rng=rng, **parts, regressor=product.ols)


@pytest.mark.parametrize(
    ("laws", "low", "high"),
    [
        pytest.param([stats.gamma(3), stats.gamma(5, scale=0.5)], 0, 40, id="skewed"),
        pytest.param([stats.expon(), stats.expon(scale=0.5)], 0, 20, id="edge"),
        pytest.param([stats.beta(2, 5), stats.beta(1, 3), stats.beta(2, 2)], 0, 1, id="bounded"),
        pytest.param([stats.dweibull(3), stats.norm(0.8)], -8, 8, id="two modes"),
        pytest.param([stats.cauchy(), stats.t(3, 2)], -500, 500, id="heavy tails"),
    ],
)
def test_shapes_that_defeat_a_straight_line(laws, low, high, rng):
    samples, truth = draw(laws, rng, 3 * SIZE), moments_by_quadrature(laws, low, high)
    result = product.estimate(samples, two_moments, rng=rng)
    assert covers(result, truth)
    parts = {"consensus": product.precision_weighted, "discrepancy": product.anchored_differences}
    straight = product.pmc(samples, two_moments, **parts, regressor=product.ols)
    assert not agrees(straight, truth, result.stderr)


def test_discrete_factors_stay_on_their_lattice(rng):
    laws, k = [stats.poisson(3), stats.poisson(6)], np.arange(60)
    mass = laws[0].pmf(k) * laws[1].pmf(k)
    result = product.estimate(draw(laws, rng), lambda x: x == [3, 4, 5], rng=rng)
    assert result.method == "exact ties"
    assert covers(result, mass[3:6] / mass.sum())
    assert not covers(result, laws[0].pmf(k[3:6]))


def test_a_discrete_column_beside_a_continuous_one(rng):
    def factor(share):
        label = rng.random(SIZE) < share
        return np.column_stack([label, rng.normal(2 * label)])

    result = product.estimate([factor(0.3), factor(0.6)], rng=rng)
    share = 0.3 * 0.6 / (0.3 * 0.6 + 0.7 * 0.4)
    assert covers(result, [share, 2 * share])
    assert not covers(result, [0.45, 0.9])


def test_h_is_not_called_for_points_outside_its_domain(rng):
    # Opposite correlations give matrix weights that carry the consensus below zero.
    covs = [np.array([[1, r], [r, 1]]) / 2 for r in (0.9, -0.5)]
    samples = [np.exp(rng.multivariate_normal([0, 0], cov, SIZE)) for cov in covs]
    assert (product.precision_weighted(np.stack(samples, axis=1)) < 0).any()
    result = product.estimate(samples, np.log, rng=rng)
    # The second density's Jacobian 1 / x tilts the product of the logs.
    assert covers(result, -np.linalg.inv(np.linalg.inv(covs).sum(axis=0)).sum(axis=1))
    assert not covers(result, 0)


@pytest.mark.parametrize("kind", [bool, float])
def test_an_event_never_seen_keeps_an_error_bar(kind, rng):
    samples = rng.normal(size=(1000, 2, 1))
    result = product.estimate(samples, lambda x: (x[:, 0] > 3.5).astype(kind), rng=rng)
    assert result.value == 0
    assert covers(result, stats.norm.sf(3.5 * np.sqrt(2)))


def test_a_constant_is_known_exactly(rng):
    result = product.estimate(rng.gamma(3, size=(1000, 2, 1)), lambda x: 0 * x + [1, 7], rng=rng)
    assert_allclose([result.value, result.stderr], [[1, 7], [0, 0]], atol=1e-12)


@pytest.mark.parametrize(("count", "p", "size"), [(100, 1, 2000), (2, 200, 4000)])
def test_many_factors_and_many_columns(count, p, size, rng):
    means = 0.3 * rng.normal(size=(count, p))
    result = product.estimate(means + rng.normal(size=(size, count, p)), rng=rng)
    assert covers(result, means.mean(axis=0))
    assert not covers(result, means.mean(axis=0) + 2 / np.sqrt(count))


def test_units_and_origin_change_nothing(rng):
    x = rng.gamma(4, size=(2000, 3, 2))
    scale, origin = np.array([1e-8, 1e7]), np.array([-1e-7, 1e10])
    plain, scaled = (
        product.estimate(y, rng=np.random.default_rng(0)) for y in (x, x * scale + origin)
    )
    assert_allclose((scaled.value - origin) / scale, plain.value, rtol=1e-6)
    assert_allclose(scaled.stderr / scale, plain.stderr, rtol=1e-6)


def test_pure_and_reproducible_in_every_form_of_input(rng):
    x = rng.normal(size=(500, 2, 2)).astype(np.float32).astype(float)
    x.flags.writeable = False
    first, second = x[:, 0], x[:, 1]
    tables = [pd.DataFrame(first, columns=["a", "b"]), pd.DataFrame(second, columns=["a", "b"])]
    forms = [
        x,
        x.astype(np.float32),
        [first, second],
        [tables[0], tables[1][["b", "a"]]],
        [{"a": f[None, :, 0], "b": f[None, :, 1]} for f in (first, second)],
    ]
    results = [product.estimate(form, rng=np.random.default_rng(0)) for form in forms]
    for result in results:
        assert_array_equal([result.value, result.stderr], [results[0].value, results[0].stderr])
    local = [table.assign(own=1.0) for table in tables]
    chosen = product.estimate(local, rng=np.random.default_rng(0), columns=["a", "b"])
    assert chosen.names == ("a", "b")
    assert_array_equal(chosen.value, results[0].value)


def test_the_result_explains_itself(rng):
    result = product.estimate(rng.normal([[0], [2]], size=(SIZE, 2, 1)), rng=rng)
    assert result.method
    assert_allclose(result.effective_draws, 0.5 / result.stderr[0] ** 2, rtol=0.3)
    assert_allclose(result.overlap, 2 * stats.norm.sf(1), atol=0.05)
    assert not result.extrapolated
    assert product.estimate(rng.normal(size=(2000, 4, 20)), rng=rng).extrapolated


def test_quantiles_and_sd_of_a_gamma_product(rng):
    levels, exact = [0.025, 0.5, 0.975], stats.gamma(5, scale=0.5)
    table = product.summary(rng.gamma(3, size=(SIZE, 2, 1)), rng=rng, probabilities=levels)
    assert covers(table["mean"], exact.mean())
    assert covers(table["sd"], exact.std())
    assert covers(table["quantiles"], exact.ppf(levels)[:, None])
    assert not covers(table["quantiles"], stats.gamma(6, scale=0.5).ppf(levels)[:, None])


def test_quantiles_of_an_extrapolated_gaussian_product(rng):
    means = 0.5 * rng.normal(size=(4, 12))
    result = product.quantiles(means + rng.normal(size=(SIZE, 4, 12)), 0.9, rng=rng)
    assert covers(result, stats.norm.ppf(0.9, means.mean(axis=0), 0.5))
    assert not covers(result, stats.norm.ppf(0.9, means.mean(axis=0), 1))


def test_a_quantile_beyond_the_draws_is_refused(rng):
    with pytest.raises(PMCError, match="less extreme"):
        product.quantiles(rng.normal(size=(500, 2, 1)), 1e-6, rng=rng)
    with pytest.raises(PMCError, match="between 0 and 1"):
        product.quantiles(rng.normal(size=(500, 2, 1)), 95, rng=rng)


def test_distant_gaussians_are_refused_unless_asked_to_extrapolate(rng):
    x = rng.normal([[0], [0], [15]], size=(SIZE, 3, 1))
    with pytest.raises(OverlapError, match=r"factor 2 do not overlap.*extrapolate=True") as error:
        product.estimate(x, rng=rng)
    assert 2 in error.value.factors
    for parts in ({}, {"regressor": product.ols}):
        result = product.estimate(x, rng=rng, extrapolate=True, **parts)
        assert result.extrapolated
        assert covers(result, 5)
        assert not covers(result, 7.5)
    table = product.summary(x, rng=rng, extrapolate=True)
    assert covers(table["sd"], 3**-0.5)
    assert covers(table["quantiles"], stats.norm.ppf([[0.025], [0.5], [0.975]], 5, 3**-0.5))
    assert covers(product.quantiles(x, 0.5, rng=rng, extrapolate=True), 5)


def test_naming_a_regressor_leaves_the_overlap_check_on(rng):
    samples = draw([stats.norm(), stats.t(30, loc=16)], rng)
    with pytest.raises(OverlapError):
        product.estimate(samples, rng=rng, regressor=product.polynomial(1))


def test_heavy_tails_are_not_extrapolated(rng):
    # The product has a mode near each factor, where a straight line puts one between them.
    laws = [stats.t(5), stats.t(5, 11)]
    truth, refusals = moments_by_quadrature(laws, -300, 300), 0
    for _ in range(20):
        try:
            assert covers(product.estimate(draw(laws, rng), two_moments, rng=rng), truth)
        except OverlapError:
            refusals += 1
    assert refusals


def test_a_centre_in_a_hole_is_refused(rng):
    two_modes = rng.normal(rng.choice([-8, 8], SIZE))
    with pytest.raises(OverlapError, match="no place where all"):
        product.estimate([two_modes, rng.normal(0, 0.5, SIZE)], rng=rng)


def test_chains_that_have_not_mixed_are_refused(rng):
    apart = chains(rng, (4, 500, 1), 0.5) + np.array([0, 0, 0, 6])[:, None, None]
    with pytest.raises(MixingError, match="factor 1"):
        product.estimate([rng.normal(size=2000), apart], rng=rng)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: np.where(x == x[7, 2], np.nan, x), "factor 1 has NaN in column 2"),
        (lambda x: x * [1, 0, 1], "factor 1 is constant in column 1"),
        (lambda x: x @ [[1, 0, 1], [0, 1, 1], [0, 0, 0]], "factor 1, column 2 is a linear comb"),
        (lambda x: x[:3], "factor 1 has too few draws"),
        (lambda x: x[:20], "factor 1 has too few draws"),
        (lambda x: x[:, :2], "different numbers of columns"),
        (lambda x: x.reshape(250, 2, 3), r"\(chains, draws, p\)"),
    ],
)
def test_a_bad_factor_is_named(spoil, message, rng):
    good, bad = rng.normal(size=(2, 500, 3))
    with pytest.raises(PMCError, match=message):
        product.estimate([good, spoil(bad)], rng=rng)


@given(st.integers(0, 2**32 - 1), st.integers(3, 8))
def test_every_singular_factor_is_noticed(seed, p):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, 200, p)) * 10 ** rng.uniform(-2, 2, size=p)
    x[0, :, -1] = x[0, :, 0] + x[0, :, 1]
    with pytest.raises(PMCError, match=f"factor 0, column {p - 1} is a linear combination"):
        product.estimate(list(x), rng=rng)


def test_other_bad_arguments_are_named(rng):
    x = rng.normal(size=(500, 2, 2))
    with pytest.raises(PMCError, match=r"\(S, K, p\).*list of the K factors"):
        product.estimate(x.swapaxes(0, 1), rng=rng)
    with pytest.raises(PMCError, match="at least two factors"):
        product.estimate([x[:, 0]], rng=rng)
    with pytest.raises(PMCError, match=r"x\[:, 0\]"):
        product.estimate(x, lambda point: point[0] + point[1], rng=rng)
    with pytest.raises(PMCError, match="h returned nan"):
        product.estimate(x, np.log, rng=rng)
    with pytest.raises(TypeError, match="default_rng"):
        product.estimate(x, rng=0)


def test_the_product_of_logs_is_another_question(rng):
    x = rng.gamma(3, size=(SIZE, 2, 1))
    assert covers(product.estimate(x, np.log, rng=rng), special.digamma(5) - np.log(2))
    assert covers(product.estimate(np.log(x), rng=rng), special.digamma(6) - np.log(2))
