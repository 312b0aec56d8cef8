"""Fusion's error bars: replicated calibration, and shapes that are easy to get wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pmc_ref import OverlapError, fusion
from tests.tolerance import FALSE_ALARM, agrees, covers


def test_error_bars_are_calibrated(rng):
    """The second factor is so wide that the product's means are nearly independent."""
    results = [
        fusion.estimate([rng.normal(0, sd, (400, 15)) for sd in (1, 30)], rng=rng)
        for _ in range(40)
    ]
    z = np.ravel([result.value / result.stderr for result in results])
    low, high = stats.chi2(z.size).interval(1 - FALSE_ALARM)
    assert low / 1.3**2 < z @ z < high  # the allowance for bias may widen them a little
    assert not (z / 0.7) @ (z / 0.7) < high


@settings(max_examples=12)
@given(st.integers(2, 6), st.integers(1, 4), st.integers(-6, 6), st.floats(0, 0.7), st.integers(0))
def test_any_gaussians_give_the_closed_form(count, p, exponent, disagreement, seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** (exponent * rng.uniform(-1, 1, p))
    rows = rng.normal(size=(count, 3 * p + 5, p))
    covs = rows.swapaxes(1, 2) @ rows
    means = disagreement * (np.linalg.cholesky(covs) @ rng.normal(size=(count, p, 1)))[..., 0]
    cov = np.linalg.inv(np.linalg.inv(covs).sum(axis=0))
    mean, sd = cov @ np.linalg.solve(covs, means[..., None]).sum(axis=0)[:, 0], np.diag(cov) ** 0.5
    samples = [units * rng.multivariate_normal(*law, 6000) for law in zip(means, covs, strict=True)]
    results = fusion.fuse(samples, rng=rng).summary([0.1, 0.9])
    assert covers(results["mean"], units * mean)
    assert covers(results["sd"], units * sd)
    assert covers(results["quantiles"], units * stats.norm.ppf([[0.1], [0.9]], mean, sd))
    assert not covers(results["mean"], units * (mean + sd))


def test_two_humps_along_a_diagonal(rng):
    """No column shows them, and a Gaussian fit gives the mean square 0.33."""
    frame = np.linalg.qr(np.column_stack([np.ones(5), np.eye(5)[:, 1:]]))[0]
    hidden = rng.normal(0, [1, 1.8, 1.8, 1.8, 1.8], (10, 4000, 5))
    hidden[:, :, 0] += rng.choice([-1.5, 1.5], (10, 4000))
    result = fusion.estimate(list(hidden @ frame.T), lambda x: x.sum(axis=1) ** 2 / 5, rng=rng)
    u = np.linspace(-5, 5, 2001)
    truth = np.average(u**2, weights=(stats.norm.pdf(u, 1.5) + stats.norm.pdf(u, -1.5)) ** 10)
    assert covers(result, truth)
    assert not covers(result, 0.33)


def test_a_kink_in_twenty_factors(rng):
    """The product is Laplace with scale 1/20. Smoothing each kink a little would widen it a lot."""
    product = fusion.fuse(list(rng.laplace(size=(20, 2000))), rng=rng)
    result = product.estimate(lambda x: x**2)
    assert covers(result, 2 / 20**2)
    assert not covers(result, 0.03)


def test_edges_along_diagonals(rng):
    rotation = stats.ortho_group.rvs(3, random_state=rng)
    samples = list(rng.exponential(size=(5, 4000, 3)) @ rotation)
    result = fusion.estimate(samples, lambda x: x @ rotation.T, rng=rng)
    assert covers(result, 1 / 5)
    assert not covers(result, 0.3)


def test_narrow_modes_far_apart_keep_their_weights(rng):
    samples = [rng.normal(rng.choice([-50, 50], (4000, 3), p=[0.4, 0.6]), 0.1) for _ in range(2)]
    product = fusion.fuse(samples, rng=rng)
    assert covers(product.estimate(lambda x: x > 0), 0.36 / 0.52)
    spread = product.estimate(lambda x: (np.abs(x) - 50) ** 2)
    assert covers(spread, 0.005)
    assert not covers(spread, 0.01)


def test_kinks_on_either_side_of_a_vast_gap(rng):
    """The splines' knots must close in on each mode from the gap's side too."""
    x = rng.laplace(rng.choice([-1e4, 1e4], (3, 2000)))
    samples = list(np.dstack([x, rng.gamma(3, size=x.shape), rng.normal(size=x.shape)]))
    result = fusion.estimate(samples, lambda x: (np.abs(x[:, 0]) - 1e4) ** 2, rng=rng)
    assert covers(result, 2 / 9)
    assert not covers(result, 0.4)


def test_a_smooth_tail_that_ends_near_zero_is_no_bound(rng):
    """These draws all happen to be positive, but a product with other factors need not be."""
    skewed = rng.gamma(30, size=2000)
    summary = fusion.summarize(skewed - skewed.min() + 0.5, rng=rng)
    assert np.isinf(summary._fit.warp.support).all()
    assert fusion.summarize(rng.exponential(size=2000), rng=rng)._fit.warp.support[0, 0] == 0


def test_h_need_not_be_defined_past_a_zero_that_no_factor_crosses(rng):
    result = fusion.estimate(list(rng.gamma(2, size=(2, 300))), np.log, rng=rng)
    assert covers(result, special.digamma(3) - np.log(2))
    assert not covers(result, 1)


def test_a_bend_that_two_splines_mimic(rng):
    """Seven columns bend with the first, so that two diagonal directions look independent."""
    z = rng.normal(size=(3, 10_000, 8))
    z[..., 1:] += 0.23 * z[..., :1] ** 2
    result = fusion.estimate(list(z), lambda x: x[:, 0] ** 2, rng=rng)
    assert covers(result, 1 / 3)
    assert not covers(result, 1)


def test_small_logistic_shards_allow_for_the_curvature_that_they_all_miss(rng):
    """Each factor is nine independent posteriors of a log odds, after 3 events in 8 trials."""
    rotation = stats.ortho_group.rvs(9, random_state=rng)
    samples = list(special.logit(rng.beta(3, 5, (10, 1500, 9))) @ rotation)
    mean = special.digamma(30) - special.digamma(50)
    result = fusion.estimate(
        samples, lambda x: ((x @ rotation.T - mean) ** 2).mean(axis=1), rng=rng
    )
    truth = special.polygamma(1, 30) + special.polygamma(1, 50)
    assert covers(result, truth)
    assert not covers(result, 2 * truth)


def test_a_curved_ridge(rng):
    """x is N(0, 1), and y is normal about x² / 2."""
    x, noise = rng.normal(size=(2, 3, 4000))
    result = fusion.estimate(list(np.dstack([x, x**2 / 2 + noise / 2])), rng=rng)
    assert covers(result, [0, 1 / 6])
    assert not covers(result, [0, 1 / 3])


def test_a_curved_ridge_with_heavy_tails(rng):
    """x is Student t with 3 degrees of freedom, and the product of three has the variance 1/3."""
    for _ in range(3):
        x, noise = rng.standard_t(3, (3, 3000)), rng.gamma(3, size=(3, 3000))
        result = fusion.estimate(list(np.dstack([x, x**2 / 5 + noise])), rng=rng)
        assert covers(result, [0, 1 / 15 + 7 / 3])
        assert not covers(result, [0, 3.6])


def test_mass_just_inside_the_last_of_many_edges_is_not_ruled_out(rng):
    """The fitted product may begin only at the greatest of the factors' least draws."""
    product = fusion.fuse(list(5 + rng.exponential(size=(10, 2000))), rng=rng)
    result = product.estimate(lambda x: x < 5.0005)
    assert covers(result, stats.expon.cdf(0.0005, scale=1 / 10))
    assert not covers(result, 0.9)


def test_one_wild_draw_changes_nothing(rng):
    samples = [np.vstack([rng.normal(size=(3000, 2)), [1e6, 0]]) for _ in range(2)]
    result = fusion.estimate(samples, lambda x: x**2, rng=rng)
    assert covers(result, 1 / 2)
    assert not covers(result, 1)


def test_rounded_draws_give_a_median_between_their_values(rng):
    samples = list(rng.normal(0.0103, 0.002, (10, 4000)).round(3))
    result = fusion.fuse(samples, rng=rng).quantiles(0.5)
    assert covers(result, 0.0103)
    assert not covers(result, 0.01)


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_shards_with_no_event_under_a_whole_prior(bounds, rng):
    result = fusion.estimate(
        list(rng.beta(1, 9 + 50, (6, 10_000))),
        rng=rng,
        bounds=bounds,
        shared_prior=lambda x: stats.beta.logpdf(x[:, 0], 1, 9),
    )
    assert covers(result, stats.beta(1, 309).mean())
    assert not covers(result, stats.beta(1, 150).mean())


def test_an_answer_worth_a_handful_of_draws_is_refused(rng):
    """Each factor has only a few draws in the range where the product lies."""
    with pytest.raises(OverlapError, match=r"worth|no draws"):
        fusion.fuse(list(rng.laplace(size=(60, 200))), rng=rng)


def test_factors_pool_a_skew_that_none_of_them_can_show(rng):
    """Each is skewed by 0.06 along the same eight directions, which biases Gaussian fits."""
    count, shape, rotation = 30, 300, stats.ortho_group.rvs(8, random_state=rng)
    samples = list(np.log(rng.gamma(shape, size=(count, 3000, 8))) @ rotation)
    truth = special.digamma(count * shape) - np.log(count)
    result = fusion.estimate(samples, lambda x: (x @ rotation.T).mean(axis=1), rng=rng)
    gaussian = (fusion.gaussian_product(samples).mean @ rotation.T).mean()
    assert covers(result, truth)
    assert not agrees(gaussian, truth, result.stderr)


def test_an_error_bar_does_not_vanish_where_first_order_errors_cancel(rng):
    """An error ε in the product's mean moves that of the square about it by ε², not by zero."""
    fused = fusion.fuse([rng.normal(mean, 1, 300) for mean in (-1.5, 1.5)], rng=rng)
    points, uncertainty = fused._points, fused._model_error
    squares = (points.x - points.mean(points.x)) ** 2
    squares -= points.mean(squares)
    added = uncertainty.variance(squares)[0] - uncertainty._in_all(squares)
    # For a normal ε, the mean of ε⁴ is three times the square of its variance.
    assert np.sqrt(added) > 0.9 * np.sqrt(3) * fused.estimate().stderr ** 2
    assert uncertainty._second_order(0 * squares) == 0


def test_a_spline_does_not_depend_on_the_units(rng):
    draws = rng.laplace(size=(2, 5000))

    def square(unit):
        same = np.random.default_rng(0)
        return fusion.estimate(list(unit * draws), lambda x: (x / unit) ** 2, rng=same).value

    assert square(1e140) == pytest.approx(square(1), rel=1e-4)
