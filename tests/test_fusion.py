"""Fusion against products known in closed form, and the problems that it must refuse."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

from pmc_ref import MixingError, OverlapError, PMCError, as_draws, fusion, validate
from tests.tolerance import FALSE_ALARM, agrees, covers

SIZE = 10_000


def moments(x):
    return np.stack([x, x**2], axis=1)


def draw(laws, rng, size=SIZE):
    return [law.rvs(size, random_state=rng) for law in laws]


def normal_product(means, covs):
    precisions = np.linalg.inv(covs)
    cov = np.linalg.inv(precisions.sum(axis=0))
    return cov @ np.einsum("kij,kj->i", precisions, means), cov


def two_humps(rng, weight, gap=4.0):
    return rng.normal(np.where(rng.random(SIZE) < weight, gap, -gap))


CLOSED_FORMS = {  # the factors, their bounds, and their product
    "normal": ([stats.norm(0, 1), stats.norm(1, 2)], None, stats.norm(0.2, 0.8**0.5)),
    "beta": ([stats.beta(2, 5), stats.beta(3, 2)], (0, 1), stats.beta(4, 6)),
    "beta with a pole": ([stats.beta(0.6, 2), stats.beta(2, 3)], (0, 1), stats.beta(1.6, 4)),
    "three gammas": ([stats.gamma(3)] * 3, (0, None), stats.gamma(7, scale=1 / 3)),
    "bounds not given": ([stats.expon(), stats.expon()], None, stats.expon(scale=0.5)),
    "uniform": ([stats.uniform(2, 3), stats.uniform(3, 4)], None, stats.uniform(3, 2)),
    "student": ([stats.t(3), stats.t(3)], None, stats.t(7, scale=(3 / 7) ** 0.5)),
    "log gamma": ([stats.loggamma(2), stats.loggamma(3)], None, stats.loggamma(5, -np.log(2))),
}


@pytest.mark.parametrize("case", CLOSED_FORMS)
def test_moments_and_quantiles_match_the_closed_form(case, rng):
    laws, bounds, truth = CLOSED_FORMS[case]
    product = fusion.fuse(draw(laws, rng), rng=rng, bounds=bounds)
    assert covers(product.estimate(moments), [[truth.mean()], [truth.moment(2)]])
    levels = np.array([0.1, 0.5, 0.9])
    assert covers(product.quantiles(levels), truth.ppf(levels)[:, None])
    assert not covers(product.estimate(), truth.mean() + 0.15 * truth.std())


def test_bounds_carry_their_jacobian(rng):
    """Multiplying the logits' densities would give Beta(4, 10), and not Beta(3, 9)."""
    result = fusion.estimate(draw([stats.beta(2, 5)] * 2, rng), rng=rng, bounds=(0, 1))
    assert covers(result, 3 / 12)
    assert not covers(result, 4 / 14)


def test_correlated_gaussians_in_far_apart_units(rng):
    means, covs = rng.normal(0, 0.3, (3, 4)), stats.wishart(20, np.eye(4) / 20).rvs(3, rng)
    units = np.array([1e-8, 1, 1e7, 1])
    samples = [units * rng.multivariate_normal(*law, SIZE) for law in zip(means, covs, strict=True)]
    mean, cov = normal_product(means, covs)
    result = fusion.estimate(samples, lambda x: np.einsum("ni,nj->nij", x, x), rng=rng)
    assert covers(result, (cov + np.outer(mean, mean)) * np.outer(units, units))
    assert not covers(result, (covs[0] + np.outer(mean, mean)) * np.outer(units, units))


def test_many_skewed_shards_beat_the_gaussian_product(rng):
    """Log-gamma columns, turned by a rotation: the product's mean is a digamma."""
    shapes = 1.0 + rng.poisson(2, size=(8, 4))
    rotation = stats.ortho_group.rvs(4, random_state=rng)
    samples = [np.log(rng.gamma(a, size=(SIZE, 4))) @ rotation for a in shapes]
    truth = (special.digamma(shapes.sum(axis=0)) - np.log(8)) @ rotation
    result = fusion.estimate(samples, rng=rng)
    assert covers(result, truth)
    assert not agrees(fusion.gaussian_product(samples).mean, truth, result.stderr)


def test_skew_too_slight_to_fit_is_in_the_error_bar(rng):
    """Evenly spaced quantiles have no noise, so all the error is the Gaussian model's."""
    levels = (np.arange(SIZE) + 0.5) / SIZE
    samples = [rng.permutation(stats.loggamma.ppf(levels, a)) for a in (360, 440)]
    result = fusion.estimate(samples, rng=rng)
    truth = special.digamma(800) - np.log(2)
    assert result.method == "fusion: Gaussian"
    assert abs(result.value - truth) < 2 * result.stderr
    assert abs(result.value - truth) > result.stderr / 2  # and it is no wider than it need be


def test_every_mode_gets_its_weight(rng):
    product = fusion.fuse([two_humps(rng, 0.3), two_humps(rng, 0.2)], rng=rng)
    share = 0.3 * 0.2 / (0.3 * 0.2 + 0.7 * 0.8)
    result = product.estimate(lambda x: x[:, 0] > 0)
    assert covers(result, share)
    assert not covers(result, 0)
    drawn = (product.sample(SIZE, rng=rng) > 0).mean()
    assert agrees(drawn, result.value, np.sqrt(share * (1 - share) / SIZE) + result.stderr)


def test_draws_follow_the_product(rng):
    product = fusion.fuse(draw([stats.gamma(3)] * 2, rng, 200_000), rng=rng, bounds=(0, None))
    x = product.sample(2000, rng=rng)
    assert stats.kstest(x[:, 0], stats.gamma(5, scale=0.5).cdf).pvalue > FALSE_ALARM
    wrong = validate.check_draws(x, stats.gamma(6, scale=0.5), rng=rng, independent=True)
    assert wrong.verdict == "fail"


@pytest.mark.parametrize(
    ("kind", "variance"), [("independent", 1 / 2), ("shared seed", 1), ("autocorrelated", 19 / 2)]
)
def test_the_standard_error_of_a_mean_matches_theory(kind, variance, rng):
    """The product of two N(0, 1) has the average of the two sample means as its mean."""
    noise = rng.normal(size=(2, 4, SIZE, 1))
    samples = {
        "independent": noise,
        "shared seed": noise[[0, 0]],
        "autocorrelated": signal.lfilter([0.19**0.5], [1, -0.9], noise, axis=2),
    }[kind]
    result = fusion.estimate(list(samples), rng=rng)
    assert covers(result, 0)
    # 64 blocks set the lower limit. The model's error may only add to it.
    least = np.sqrt(stats.chi2.ppf(FALSE_ALARM, 63) / 63)
    assert least < result.stderr[0] / np.sqrt(variance / (4 * SIZE)) < 4


def test_a_shared_prior_is_counted_once(rng):
    """Three Beta-binomial posteriors, each with the whole of a Beta(5, 5) prior."""
    laws = [stats.beta(5 + k, 5 + 20 - k) for k in (3, 5, 4)]
    summaries = [fusion.summarize(x, rng=rng, bounds=(0, 1)) for x in draw(laws, rng)]
    once = fusion.combine(
        summaries, rng=rng, shared_prior=lambda x: stats.beta.logpdf(x[:, 0], 5, 5)
    )
    assert covers(once.estimate(), 17 / 70)
    assert not covers(fusion.combine(summaries, rng=rng).estimate(), 17 / 70)


@pytest.mark.parametrize(
    "prior",
    [
        lambda x: -(x[:, 0] ** 2),
        lambda x: -0.75 * x[:, 0] ** 2,
        lambda x: np.where(x[:, 0] > 0, 0.0, -np.inf),
    ],
    ids=["improper", "flat", "wrong support"],
)
def test_a_prior_that_the_factors_cannot_contain_is_refused(prior, rng):
    with pytest.raises(PMCError, match="shared_prior"):
        fusion.fuse(rng.normal(size=(SIZE, 3, 1)), rng=rng, shared_prior=prior)


def test_columns_are_matched_by_name(rng):
    first = pd.DataFrame({"mu": rng.normal(5, 1, SIZE), "rate": rng.gamma(3, size=SIZE)})
    second = pd.DataFrame({"rate": rng.gamma(3, size=SIZE), "mu": rng.normal(6, 1, SIZE)})
    summaries = [fusion.summarize(x, rng=rng, bounds={"rate": (0, None)}) for x in (first, second)]
    product = fusion.combine(summaries, rng=rng)
    assert product.names == ("mu", "rate")
    assert covers(product.estimate(), [5.5, 2.5])


def test_summaries_that_do_not_match_are_refused(rng):
    def summary(names="ab", **options):
        frame = pd.DataFrame(rng.beta(5, 5, (500, len(names))), columns=list(names))
        return fusion.summarize(frame, rng=rng, **options)

    first = summary()
    for others, message in [
        ([summary("ac")], "same columns"),
        ([summary("a")], "same columns"),
        ([summary(bounds={"b": (0, 1)})], "column 'b' has bounds"),
        ([np.zeros((9, 2))], "item 1 is a ndarray"),
        ([], "at least two"),
    ]:
        with pytest.raises(PMCError, match=message):
            fusion.combine([first, *others], rng=rng)
    with pytest.raises(PMCError, match=r"use fusion\.combine"):
        fusion.estimate([first, first], rng=rng)


def test_factors_that_do_not_overlap_are_named(rng):
    with pytest.raises(OverlapError) as caught:
        fusion.fuse([rng.normal(mean, 1, SIZE) for mean in (0, 6, 12)], rng=rng)
    assert caught.value.factors == (0, 2)


def test_a_product_in_the_gap_between_modes_is_refused(rng):
    with pytest.raises(OverlapError, match="factor 0 has no draws"):
        fusion.fuse([two_humps(rng, 0.5, gap=8), rng.normal(0, 0.3, SIZE)], rng=rng)


@pytest.mark.parametrize(
    ("make", "bounds", "error", "message"),
    [
        (lambda rng: rng.poisson(4, 2000), None, PMCError, "discrete"),
        (lambda rng: rng.normal(size=2000), (0, None), PMCError, "outside its bounds"),
        (lambda rng: rng.random(2000), (1, 0), PMCError, "low < high"),
        (lambda rng: rng.normal(size=30), None, PMCError, "too few draws"),
        (lambda rng: rng.normal(size=(2000, 101)), None, PMCError, "at most 100"),
        (lambda rng: np.sort(rng.normal(size=2000)), None, MixingError, "not mixed"),
        (lambda rng: rng.normal([[[0]], [[4]]], 1, (2, 999, 1)), None, MixingError, "R-hat"),
    ],
)
def test_bad_draws_are_refused(make, bounds, error, message, rng):
    with pytest.raises(error, match=message):
        fusion.summarize(make(rng), rng=rng, bounds=bounds)


def test_an_h_with_no_mean_is_refused(rng):
    product = fusion.fuse(rng.normal(size=(SIZE, 2, 1)), rng=rng)
    with pytest.raises(PMCError, match="may not exist"):
        product.estimate(lambda x: x**-2.0)
    with pytest.raises(PMCError, match="give bounds"), np.errstate(invalid="ignore"):
        product.estimate(np.log)


def test_one_seed_gives_one_result_and_the_draws_are_unchanged(rng):
    samples = rng.beta(1, 3, size=(2000, 2, 2))
    before = samples.copy()
    first, second = (fusion.estimate(samples, rng=np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first.value, second.value)
    assert np.array_equal(samples, before)


def test_the_baselines_are_exact_for_gaussians(rng):
    means, covs = np.array([[0, 1], [1, 0]]), np.array([[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 1]]])
    samples = [rng.multivariate_normal(*law, SIZE) for law in zip(means, covs, strict=True)]
    mean, cov = normal_product([x.mean(axis=0) for x in samples], [np.cov(x.T) for x in samples])
    target = fusion.gaussian_product(samples)
    assert np.allclose(target.mean, mean)
    assert np.allclose(target.cov, cov, rtol=2 / SIZE)
    x = fusion.consensus_monte_carlo(samples, rng=rng)
    assert np.allclose(x.mean(axis=0), mean)
    stderr = np.sqrt((cov**2 + np.outer(np.diag(cov), np.diag(cov))) / SIZE)
    assert agrees(np.cov(x.T), cov, stderr)
    assert not agrees(np.cov(np.mean(samples, axis=0).T), cov, stderr)


def test_consensus_monte_carlo_undoes_a_shared_seed(rng):
    x = rng.normal(size=SIZE)
    variance = fusion.consensus_monte_carlo([x, x], rng=rng).var()
    assert agrees(variance, 0.5, np.sqrt(1 / SIZE))
    assert not agrees(variance, 1, np.sqrt(1 / SIZE))


def test_the_baselines_use_weights(rng):
    """Draws of N(0, 3²), weighted for N(1, 1) and N(2, 1)."""
    samples = [
        as_draws(x, log_weights=x**2 / 18 - (x - mean) ** 2 / 2)
        for mean, x in zip((1, 2), rng.normal(0, 3, (2, SIZE)), strict=True)
    ]
    stderr = 2 / np.sqrt(SIZE)  # a quarter of the draws, at least, are effective
    assert agrees(fusion.gaussian_product(samples).mean, 1.5, stderr)
    assert agrees(fusion.consensus_monte_carlo(samples, rng=rng).mean(), 1.5, stderr)
