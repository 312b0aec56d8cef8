"""Refining against closed forms and quadrature, and the products that it must refuse."""

import dataclasses
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pmc_ref import PMCError, fusion, targets
from pmc_ref.fusion._search import valleys
from tests.tolerance import FALSE_ALARM, agrees, covers


def moments(x):
    return np.stack([x, x**2], axis=1)


def in_every_column(law, x):
    return law.logpdf(x).sum(axis=1)


def refine_laws(laws, rng, p=1, **options):
    draws = [law.rvs((400, p), random_state=rng) for law in laws]
    return fusion.refine(draws, [partial(in_every_column, law) for law in laws], rng=rng, **options)


def by_quadrature(laws, low, high):
    """Return the product's first two moments, and the log of its integral."""
    x, step = np.linspace(low, high, 400_001, retstep=True)
    log_density = sum(law.logpdf(x) for law in laws)
    weights = special.softmax(log_density)
    return np.array([[weights @ x], [weights @ x**2]]), special.logsumexp(log_density, b=step)


HARD = {  # the factors, the number of independent columns, and a range that holds the product
    "far apart": ([stats.norm(0, 1), stats.norm(200, 2)], 3, (30, 50)),
    "no overlap and not Gaussian": ([stats.norm(), stats.t(30, loc=16)], 2, (-10, 20)),
    "two modes between the factors": ([stats.t(3), stats.t(3, loc=30)], 1, (-500, 500)),
    "edges": ([stats.expon(), stats.expon(0.5), stats.expon(-1, 2)], 6, (0.5, 20)),
    "a sliver": ([stats.uniform(a, 1) for a in np.linspace(0, 0.9, 10)], 4, (0.9, 1)),
    "log-normal tails": ([stats.lognorm(1.2)] * 2, 3, (1e-9, 300)),
    "kinks": ([stats.laplace()] * 20, 2, (-2, 2)),
    "Cauchy factors": ([stats.cauchy(c) for c in (0, 1, 2, 5)], 2, (-300, 300)),
}


@pytest.mark.parametrize("case", HARD)
def test_moments_and_the_normalizer_match_quadrature(case, rng):
    laws, p, span = HARD[case]
    truth, log_total = by_quadrature(laws, *span)
    product = refine_laws(laws, rng, p)
    result, sd = product.estimate(moments), np.sqrt(truth[1] - truth[0] ** 2)
    assert covers(result, truth)
    assert covers(product.log_normalizer, p * log_total)
    assert not covers(product.estimate(), truth[0] + 0.15 * sd)
    assert not covers(product.log_normalizer, p * log_total + 0.2)


def test_error_bars_are_calibrated(rng):
    """Log-gamma columns: the product's mean is a digamma, and its integral a gamma function."""
    laws = [stats.loggamma(2), stats.loggamma(3)]
    shards = [lambda x, a=a: (a * x - np.exp(x)).sum(axis=1) for a in (2, 3)]
    start = [law.rvs((200, 3), random_state=rng) for law in laws]
    truth, z = stats.loggamma(5, -np.log(2)), []
    for _ in range(150):
        product = fusion.refine(start, shards, rng=rng, size=2048)
        exact = truth.mean(), truth.median(), 3 * (special.gammaln(5) - 5 * np.log(2))
        results = product.estimate(), product.quantiles(0.5), product.log_normalizer
        z += [(r.value - t) / r.stderr for r, t in zip(results, exact, strict=True)]
    z = np.hstack(z)
    # The bars are widened for their own noise, so z may be up to a sixth below a normal's.
    low, high = stats.chi2(z.size).interval(1 - FALSE_ALARM)
    assert low / 1.2**2 < z @ z < high
    assert not (z / 0.7) @ (z / 0.7) < high


@pytest.mark.parametrize("p", [1, 8])
def test_modes_that_each_shard_missed_are_found(p, rng):
    """Every shard has three far modes, but the chains of each stayed in one."""
    centres, weights = 25 * np.outer([-1, 0.2, 1], np.ones(p)), np.array([0.4, 0.25, 0.35])
    shifts = rng.normal(size=(6, p))

    def shard(shift, x):
        squares = ((x[:, None] - centres - shift) ** 2).sum(axis=2)
        return special.logsumexp(-squares / 2, b=weights, axis=1)

    draws = [centres[k % 3] + shifts[k] + rng.normal(size=(500, p)) for k in range(6)]
    product = fusion.refine(draws, [partial(shard, shift) for shift in shifts], rng=rng)
    shares = product.estimate(lambda x: np.abs(x[:, :1] - centres[:, 0]) < 7)
    assert covers(shares, weights**6 / (weights**6).sum())
    assert not covers(shares, weights)


def test_a_near_mode_that_every_shard_missed_is_found(rng):
    law = targets.gaussian_mixture([0.5, 0.5], [[0], [7]], [[[1]], [[1]]])
    product = fusion.refine(rng.normal(size=(500, 2, 1)), [law, law], rng=rng)
    assert covers(product.estimate(), 3.5)


def rotated_humps(count, p, axes, minor, gap, rng):
    """Return draws of `count` equal factors, their summed log density, and the hidden axes.

    Along each of those axes a factor is (1 - w) N(0, 1) + w N(gap, 1). The humps barely overlap, so
    the product's odds are (w / (1 - w)) ** count, and w is such that its far hump holds `minor`.
    """
    w = special.expit(special.logit(minor) / count)
    rotation = stats.ortho_group.rvs(p, random_state=rng)
    u = rng.normal(size=(count, 1000, p))
    u[..., :axes] += gap * (rng.random((count, 1000, axes)) < w)

    def evaluate(x):
        u = x @ rotation.T
        far = np.logaddexp(0, special.logit(w) + gap * (u[:, :axes] - gap / 2))
        return [count * (far.sum(axis=1) - (u**2).sum(axis=1) / 2)]

    return list(u @ rotation), evaluate, rotation[:axes].T


@pytest.mark.parametrize(
    ("count", "p", "axes", "minor"), [(10, 20, 1, 0.01), (3, 12, 1, 1e-4), (20, 6, 3, 0.002)]
)
def test_light_modes_along_hidden_axes_are_found(count, p, axes, minor, rng):
    draws, evaluate, hidden = rotated_humps(count, p, axes, minor, 10, rng)
    shares = fusion.refine_with(draws, evaluate, rng=rng).estimate(lambda x: x @ hidden > 5)
    assert covers(shares, minor)
    assert not covers(shares, minor / 2)


def test_a_vague_factor_does_not_hide_a_light_mode(rng):
    draws, evaluate, hidden = rotated_humps(5, 12, 1, 0.001, 10, rng)
    vague = rng.normal(0, 1e4, (1000, 12))  # flat, to within 1e-6, where the modes are
    product = fusion.refine_with(
        [vague, *draws], lambda x: [-((x / 1e4) ** 2).sum(axis=1) / 2, *evaluate(x)], rng=rng
    )
    shares = product.estimate(lambda x: x @ hidden > 5)
    assert covers(shares, 0.001)
    assert not covers(shares, 0.0005)


def test_modes_too_many_to_reach_are_refused(rng):
    draws, evaluate, _ = rotated_humps(2, 12, 12, 0.06, 10, rng)  # 4,096 modes
    with pytest.raises(PMCError, match="too many separate modes"):
        fusion.refine_with(draws, evaluate, rng=rng, size=2048)


def test_the_search_for_modes_costs_a_gaussian_product_no_round(rng):
    assert refine_laws([stats.norm(), stats.norm(1)], rng, 3).rounds == 2


def test_a_valley_is_the_lowest_point_between_two_clear_humps():
    heights = np.array([-9, 5, 1, 1.2, 0, 4, 3.8, 4.1, -9])
    assert list(valleys(heights, 0.5)) == [4]
    assert list(valleys(heights, 0.1)) == [2, 4, 6]
    assert list(valleys(heights, 5)) == []


def test_rotated_log_normal_tails_are_covered(rng):
    law, rotation = stats.lognorm(1), stats.ortho_group.rvs(4, random_state=rng)
    draws = [law.rvs((1000, 4), random_state=rng) @ rotation for _ in range(2)]
    product = fusion.refine(draws, [lambda x: in_every_column(law, x @ rotation.T)] * 2, rng=rng)
    result = product.estimate(lambda x: (x @ rotation.T) ** 2)
    assert covers(result, stats.lognorm(0.5**0.5, scale=np.exp(-0.5)).moment(2))
    assert (result.stderr < 0.05).all()


def test_chains_that_have_not_mixed_still_show_where_to_look(rng):
    law = targets.gaussian_mixture([0.7, 0.3], [[-30, 0], [30, 0]], [np.eye(2)] * 2)
    chains = rng.normal(size=(4, 300, 2)) + np.array([[[-30, 0]]] * 3 + [[[30, 0]]])
    product = fusion.refine([chains, chains[::-1]], [law, law], rng=rng)
    assert covers(product.estimate(lambda x: x[:, 0] > 0), 0.09 / (0.09 + 0.49))


def test_fifty_correlated_columns_from_a_poor_start(rng):
    p, shapes = 50, (80, 120)
    rotation = stats.ortho_group.rvs(p, random_state=rng) * np.geomspace(0.1, 10, p)
    back = np.linalg.inv(rotation)
    shards = [lambda x, a=a: (a * (x @ back) - np.exp(x @ back)).sum(axis=1) for a in shapes]
    draws = [np.log(rng.gamma(a, size=(1000, p))) @ rotation + 0.1 for a in shapes]
    result = fusion.refine(draws, shards, rng=rng).estimate(lambda x: x @ back)
    truth = stats.loggamma(200, -np.log(2))
    assert covers(result, truth.mean())
    assert result.stderr.max() < 0.01 * truth.std()


def test_every_kind_of_start_gives_the_product(rng):
    laws = [stats.gamma(3), stats.gamma(4)]
    draws = [law.rvs(2000, random_state=rng) for law in laws]
    summaries = [fusion.summarize(x, rng=rng, bounds=(0, None)) for x in draws]

    def unguarded(shape, x):
        assert (x > 0).all()
        return (shape - 1) * np.log(x[:, 0]) - x[:, 0]

    shards = [partial(unguarded, 3), partial(unguarded, 4)]
    first = fusion.refine(summaries, shards, rng=rng)
    for start in [first, fusion.combine(summaries, rng=rng), [summaries[0], draws[1]]]:
        assert covers(fusion.refine(start, shards, rng=rng).estimate(), 3)
    assert covers(fusion.refine(draws, shards, rng=rng, bounds=(0, None)).estimate(), 3)
    assert covers(fusion.refine(np.stack(draws, axis=1)[..., None], laws, rng=rng).estimate(), 3)


def test_points_have_the_first_factors_columns_whatever_their_units(rng):
    units = np.array([1e-8, 1e7])
    first = pd.DataFrame(units * rng.normal([1, 5], 1, (300, 2)), columns=["a", "b"])
    second = pd.DataFrame(units * rng.normal([3, 5], 1, (300, 2)), columns=["a", "b"])[["b", "a"]]
    shards = [lambda x, c=c: -((x / units - [c, 5]) ** 2).sum(axis=1) / 2 for c in (1, 3)]
    product = fusion.refine([first, second], shards, rng=rng)
    assert product.names == ("a", "b")
    assert covers(product.estimate(), units * [2, 5])
    with pytest.raises(PMCError, match="factor 1 has a, c") as caught:
        fusion.refine([first, first.rename(columns={"b": "c"})], shards, rng=rng)
    assert caught.value.factors == (0, 1)


def test_a_shared_prior_is_counted_once(rng):
    """Six shards saw no event in 50 trials, each under the whole of a Beta(1, 9) prior."""
    prior = partial(in_every_column, stats.beta(1, 9))
    product = refine_laws([stats.beta(1, 59)] * 6, rng, shared_prior=prior)
    assert covers(product.estimate(), 1 / 310)
    assert covers(product.log_normalizer, 6 * np.log(59) - 5 * np.log(9) - np.log(309))
    assert not covers(product.estimate(), 1 / 350)


def test_draws_and_the_summary_follow_the_product(rng):
    product = refine_laws([stats.gamma(3)] * 2, rng)
    truth = stats.gamma(5, scale=0.5)
    x = product.sample(5000, rng=rng)[:, 0]
    assert len(set(x)) == 5000
    assert stats.kstest(x, truth.cdf).pvalue > FALSE_ALARM
    assert stats.kstest(x, stats.gamma(5.5, scale=0.5).cdf).pvalue < FALSE_ALARM
    assert agrees(np.corrcoef(x[1:], x[:-1])[0, 1], 0, 5000**-0.5)
    summary = product.summary()
    assert covers(summary["mean"], truth.mean())
    assert covers(summary["sd"], truth.std())
    assert covers(summary["quantiles"], truth.ppf([[0.025], [0.5], [0.975]]))
    assert product.quantiles(0.5).value.shape == (1,)
    with pytest.raises(dataclasses.FrozenInstanceError):
        product.names = ("x",)


def test_many_quantiles_take_little_memory(rng):
    product = fusion.fuse(rng.normal(size=(2000, 2, 10)), rng=rng)
    levels = np.arange(1, 1000) / 1000
    tracemalloc.start()
    result = product.quantiles(levels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert covers(result, stats.norm(0, 0.5**0.5).ppf(levels)[:, None])
    assert result.stderr[499] == pytest.approx(product.quantiles(0.5).stderr, rel=0.01)


def test_all_shards_see_the_same_points_once_a_round(rng):
    seen = []

    def evaluate(x):
        seen.append(len(x))
        return [-((x - c) ** 2).sum(axis=1) / 2 for c in (0, 1)]

    product = fusion.refine_with(rng.normal(size=(500, 2, 10)), evaluate, rng=rng)
    assert product.rounds == len(seen) <= 8
    assert sum(seen) <= 60_000
    assert covers(product.estimate(), 0.5)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: -(x[:, 0] ** 2), "not sound"),
        (lambda x: -((x[:, 0] - x[:, 1]) ** 2), "not sound"),
        (lambda x: -np.log1p((x**2).sum(axis=1)) / 2, "not sound"),
        (lambda x: np.full(len(x), -np.inf), "zero at every point"),
        (lambda x: np.log(x[:, 0]) - (x**2).sum(axis=1), "is nan at the point"),
        (lambda x: -(x**2), "returned shape"),
    ],
    ids=["flat column", "ridge", "infinite mass", "no mass", "nan", "shape"],
)
def test_a_product_that_is_no_distribution_is_refused(log_density, message, rng):
    with pytest.raises(PMCError, match=message):
        fusion.refine(rng.normal(size=(300, 2, 2)), [log_density] * 2, rng=rng, size=2048)


def test_a_mass_that_grows_only_like_a_logarithm_is_always_refused(rng):
    for _ in range(4):
        with pytest.raises(PMCError, match="not sound"):
            fusion.refine(
                [rng.normal(size=(300, 2))],
                [lambda x: -np.log1p((x**2).sum(axis=1))],
                rng=rng,
                size=2048,
            )


def test_overflow_far_from_the_mass_is_harmless(rng):
    def naive(x):
        chance = 1 / (1 + np.exp(-x[:, 0]))
        return 3 * np.log(chance) + 4 * np.log(1 - chance) + 0 * np.log(1 - chance)

    draws = special.logit(rng.beta(3, 4, (2, 500)))
    result = fusion.refine(list(draws), [naive] * 2, rng=rng).estimate(special.expit)
    assert covers(result, 6 / 14)


def test_an_h_with_no_mean_is_refused(rng):
    with pytest.raises(PMCError, match="may not exist"):
        refine_laws([stats.norm()] * 2, rng).estimate(lambda x: x**-2.0)
    cauchy = refine_laws([stats.cauchy()], rng)
    assert covers(cauchy.quantiles(0.75), 1)
    with pytest.raises(PMCError, match="may not exist"):
        cauchy.estimate()


def test_bad_arguments_are_refused(rng):
    draws, law = [rng.normal(size=300)] * 2, stats.norm()
    for start, shards, message in [
        (draws, law, "list of functions"),
        (draws, draws, "list of functions"),
        ([], [law], "start is empty"),
        (draws[0], [law], "single ndarray"),
        ([rng.poisson(4, 300)], [law], "discrete in column 0"),
        (draws, [stats.poisson(3).logpmf, targets.quadratic()], "factor 1 has dimension 2"),
    ]:
        with pytest.raises(PMCError, match=message):
            fusion.refine(start, shards, rng=rng)


def test_a_failing_shard_is_named(rng):
    def broken(x):
        raise OSError("the disk is gone")

    with pytest.raises(fusion.ShardError, match=r"shard 1 failed.*disk") as caught:
        fusion.refine([rng.normal(size=300)], [stats.norm(), broken], rng=rng)
    assert caught.value.factors == (1,)


@pytest.mark.parametrize(
    "known",
    [
        stats.multivariate_normal([1, 0], np.diag([0.01, 4])),
        targets.gaussian([1, 0], np.diag([0.01, 4])),
        lambda x: -50 * (x[:, 0] - 1) ** 2 - x[:, 1] ** 2 / 8,
    ],
    ids=["scipy", "target", "function"],
)
def test_a_known_factor_multiplies_a_summary(known, rng):
    summary = fusion.summarize(rng.normal(size=(5000, 2)), rng=rng)
    result = fusion.combine([known, summary], rng=rng).estimate(moments)
    mean, variance = np.array([100 / 101, 0]), np.array([1 / 101, 4 / 5])
    assert covers(result, [mean, variance + mean**2])
    assert not covers(result, [mean, [1 / 101 + mean[0] ** 2, 1.1]])


def test_a_known_factor_swaps_the_sites_own_priors_for_one(rng):
    priors, events = [(1, 1), (6, 6)], [(12, 28), (9, 31)]
    summaries = [
        fusion.summarize(rng.beta(a + k, b + m, 20_000), rng=rng, bounds=(0, 1))
        for (a, b), (k, m) in zip(priors, events, strict=True)
    ]

    def correction(x):
        own = sum(stats.beta.logpdf(x[:, 0], *prior) for prior in priors)
        return stats.beta.logpdf(x[:, 0], 2, 2) - own

    assert covers(fusion.combine([*summaries, correction], rng=rng).estimate(), 23 / 84)
    assert not covers(fusion.combine(summaries, rng=rng).estimate(), 23 / 84)


def test_a_known_factor_beyond_the_draws_is_refused(rng):
    summary = fusion.summarize(rng.normal(size=5000), rng=rng)
    with pytest.raises(PMCError, match="do not overlap") as caught:
        fusion.combine([stats.norm(9, 0.1), summary], rng=rng)
    assert caught.value.factors == (1,)
    with pytest.raises(PMCError, match=r"fusion\.refine"):
        fusion.combine([stats.norm(), stats.norm()], rng=rng)
