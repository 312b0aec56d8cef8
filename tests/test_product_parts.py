"""The definition of PMC and its parts: exact properties, and statsmodels as the oracle."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from pmc_ref import PMCError, product

PLAIN = {
    "consensus": product.mean,
    "discrepancy": product.anchored_differences,
    "regressor": product.ols,
}
DISCREPANCIES = [product.anchored_differences, product.consecutive_differences, product.norm]

seeds = st.integers(0, 2**32 - 1)
factor_counts, dimensions = st.integers(2, 5), st.integers(1, 4)
numbers = st.floats(-1e100, 1e100)


def skewed_tuples(seed, count, p, size=200):
    rng = np.random.default_rng(seed)
    return rng.gamma(2, size=(size, count, p)) * rng.uniform(0.5, 2, size=(count, p))


def random_weights(seed, count, p):
    weights = np.random.default_rng(seed).normal(size=(count, p, p))
    weights[0] += np.eye(p) - weights.sum(axis=0)
    return weights


@given(seeds, factor_counts, dimensions)
def test_pmc_is_the_intercept_of_statsmodels(seed, count, p):
    x = skewed_tuples(seed, count, p)
    design = sm.add_constant(np.hstack([x[:, k] - x[:, 0] for k in range(1, count)]))
    expected = [sm.OLS(y, design).fit().params[0] for y in x.mean(axis=1).T ** 2]
    assert_allclose(product.pmc(x, np.square, **PLAIN), expected, rtol=1e-10)


@given(seeds, st.integers(1, 4))
def test_polynomial_is_numpys_polynomial_at_zero(seed, degree):
    d, y = np.random.default_rng(seed).normal(1, 1, size=(2, 50))
    expected = np.polynomial.Polynomial.fit(d, y, degree)(0)
    assert_allclose(product.polynomial(degree)(d[:, None], y[:, None]), [expected], atol=1e-9)


def test_polynomial_has_the_cross_terms(rng):
    d = rng.normal(1, 1, size=(50, 2))
    y = 7 + d[:, :1] * d[:, 1:]
    assert_allclose(product.polynomial(2)(d, y), [7])
    assert not np.allclose(product.ols(d, y), 7)


@given(arrays(float, st.tuples(st.integers(1, 5), dimensions), elements=numbers), factor_counts)
def test_the_consensus_of_equal_points_is_exactly_that_point(points, count):
    diagonal = np.repeat(points[:, None], count, axis=1)
    matrices = product.weighted_average(random_weights(count, count, points.shape[1]))
    for consensus in (product.mean, matrices, product.precision_weighted):
        assert_array_equal(consensus(diagonal), points)


@given(seeds, factor_counts, dimensions)
def test_precision_weights_keep_a_diagonal_row_among_others(seed, count, p):
    x = skewed_tuples(seed, count, p)
    x[0] = x[0, 0]
    assert_array_equal(product.precision_weighted(x)[0], x[0, 0])


@given(seeds, factor_counts, dimensions)
def test_weighted_consensus_follows_its_formula(seed, count, p):
    x, weights = skewed_tuples(seed, count, p), random_weights(seed, count, p)
    expected = np.einsum("kij,skj->si", weights, x)
    assert_allclose(product.weighted_average(weights)(x), expected, atol=1e-9)
    precisions = np.linalg.inv([np.atleast_2d(np.cov(x[:, k].T)) for k in range(count)])
    expected = np.linalg.solve(precisions.sum(axis=0), np.einsum("kij,skj->is", precisions, x)).T
    assert_allclose(product.precision_weighted(x), expected, atol=1e-9)


@pytest.mark.parametrize("discrepancy", DISCREPANCIES)
@given(arrays(float, st.tuples(st.just(4), factor_counts, dimensions), elements=numbers))
def test_a_discrepancy_is_zero_exactly_on_the_diagonal(discrepancy, x):
    x[0], x[1] = x[0, 0], x[1, 0]
    x[1, -1, -1] = np.nextafter(x[1, -1, -1], np.inf)
    assert_array_equal(~discrepancy(x).any(axis=1), (x == x[:, :1]).all(axis=(1, 2)))


def test_discrepancies_follow_upstreams_conventions():
    x = [[[1, 2], [4, 6], [1, 14]]]
    assert product.anchored_differences(x).tolist() == [[3, 4, 0, 12]]
    assert product.consecutive_differences(x).tolist() == [[3, 4, -3, 8]]
    assert_allclose(product.norm(x), [[13]])
    assert_allclose(product.norm(x, ord=1), [[19]])


@pytest.mark.parametrize("consensus", [product.mean, product.precision_weighted])
@given(seeds, factor_counts, dimensions)
def test_pmc_is_affine_equivariant(consensus, seed, count, p):
    x, rng = skewed_tuples(seed, count, p), np.random.default_rng(seed)
    matrix, shift = 4 * np.eye(p) + rng.uniform(-1, 1, size=(p, p)), rng.normal(size=p)
    parts = PLAIN | {"consensus": consensus}
    moved = product.pmc(x @ matrix + shift, None, **parts)
    assert_allclose(moved, product.pmc(x, None, **parts) @ matrix + shift, atol=1e-8)


def test_pmc_gives_the_shape_of_h_and_takes_a_list(rng):
    x = rng.normal(size=(100, 3, 2))
    outer = product.pmc(x, lambda c: c[:, :, None] * c[:, None], **PLAIN)
    assert outer.shape == (2, 2)
    assert product.pmc(x, lambda c: c[:, 0] > 0, **PLAIN).shape == ()
    assert_allclose(product.pmc(list(x.swapaxes(0, 1)), np.square, **PLAIN), np.diag(outer))


def test_parts_that_edit_their_argument_are_harmless(rng):
    x = rng.normal(size=(100, 2, 2))
    before = x.copy()

    def consensus(tuples):
        tuples /= 2
        return tuples.sum(axis=1)

    def h(points):
        points **= 2
        return points

    value = product.pmc(x, h, **PLAIN | {"consensus": consensus})
    assert_array_equal(x, before)
    assert_allclose(value, product.pmc(x, np.square, **PLAIN))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"consensus": lambda x: x.mean(axis=0)}, "consensus returned shape"),
        ({"consensus": "mean"}, "consensus must be a function"),
        ({"discrepancy": lambda x: np.log(x[:, 0] / x[:, 1])}, "discrepancy is not finite"),
        ({"regressor": lambda d, y: y}, "its fit at zero"),
        ({"regressor": "ols"}, "fit and predict"),
        ({"consensus": product.weighted_average([0.2, 0.3, 0.5])}, r"\(K, p\) is \(2, 1\)"),
    ],
)
def test_a_bad_part_is_named(parts, message, rng):
    with pytest.raises(PMCError, match=message):
        product.pmc(rng.normal(size=(100, 2, 1)), None, **PLAIN | parts)


def test_other_bad_arguments_are_named(rng):
    with pytest.raises(PMCError, match="sum to the identity"):
        product.weighted_average([0.5, 0.6])
    with pytest.raises(PMCError, match="equally many draws"):
        product.pmc([rng.normal(size=50), rng.normal(size=60)], None, **PLAIN)
    with pytest.raises(PMCError, match="too few draws"):
        product.pmc(rng.normal(size=(5, 2, 6)), None, **PLAIN)
    with pytest.raises(PMCError, match="lower the degree"):
        product.polynomial(5)(rng.normal(size=(100, 30)), rng.normal(size=(100, 1)))
