"""The default proposal, on targets that break naive tuning."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pmc_ref import MixingError, diagnostics, metropolis, targets, validate
from pmc_ref._samplers.warmup import student
from pmc_ref._samplers.warmup.bend import find as find_bends
from pmc_ref._samplers.warmup.choice import choose
from pmc_ref._samplers.warmup.settle import Run
from pmc_ref._samplers.warmup.slide import Slide
from pmc_ref._samplers.warmup.slide import find as find_slides
from tests.laws import chains_agree, mean_agrees, standard_normal
from tests.tolerance import FALSE_ALARM, covers


def autoregressive(scales, rho):
    lags = abs(np.arange(len(scales)) - np.arange(len(scales))[:, None])
    return rho**lags * np.outer(scales, scales)


def sample_whitened(mean, root, initial, size, rng, **options):
    """Sample N(mean, root root'), and check its first two moments in standard units."""
    whitener = np.linalg.inv(root).T
    chains = metropolis.sample(
        lambda x: standard_normal((x - mean) @ whitener), initial, size, rng=rng, **options
    )
    assert covers(chains.estimate(lambda x: (x - mean) @ whitener), 0)
    squares = chains.estimate(lambda x: ((x - mean) @ whitener) ** 2)
    assert covers(squares, 1)
    assert not covers(squares, 1.25)
    return chains


MODES = np.array([[-100.0, 0], [100, 0], [0, 300]])
HARD = {
    "banana": (targets.banana(), [0, 0]),
    "mixture": (
        targets.gaussian_mixture([0.02, 0.28, 0.7], MODES, [np.eye(2) * v for v in (1, 0.01, 9)]),
        np.tile(MODES, (10, 1)),
    ),
    "student": (targets.from_scipy(stats.multivariate_t(np.zeros(3), df=3)), [1, 1, 1]),
    "bounded": (targets.from_scipy(stats.beta([0.7, 2, 30], [3, 1, 2])), [0.5, 0.5, 0.5]),
    "50-D": (targets.gaussian(0, autoregressive(np.geomspace(0.1, 10, 50), 0.5)), np.ones(50)),
}


@pytest.mark.parametrize("name", HARD)
def test_default_runs_pass_the_oracle(rng, name):
    target, initial = HARD[name]
    chains = metropolis.sample(target.log_density, initial, 1500, rng=rng)
    validate.check_draws(chains, target, rng=rng).assert_passed()
    if target.dim < 10:
        assert validate.check_draws(1.3 * chains.draws, target, rng=rng).verdict == "fail"


@settings(max_examples=8)
@given(st.integers(1, 6), st.floats(0, 6), st.floats(0, 4), st.integers(0, 2**32))
def test_any_gaussian_with_scales_far_apart_from_any_distance(p, spread, distance, seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(p, p)))[0]
    root, mean = rotation * np.logspace(-spread / 2, spread / 2, p), rng.normal(size=p)
    chains = sample_whitened(mean, root, mean + 10**distance, 600, rng)
    assert diagnostics.ess(chains).min() > 0.15 * 32 * 600


def test_warm_up_is_longer_from_a_far_start_and_with_scales_a_million_apart(rng):
    root = np.linalg.cholesky(autoregressive(np.geomspace(1e-3, 1e3, 8), 0.9))
    easy = sample_whitened(0, np.eye(8), np.zeros(8), 600, rng)
    hard = sample_whitened(0, root, np.full(8, 1e4), 600, rng)
    assert 2 * easy.warmup < hard.warmup


def test_one_chain_is_tuned_as_well_as_many(rng):
    root = np.linalg.cholesky(autoregressive(np.geomspace(0.1, 10, 10), 0.9))
    chains = sample_whitened(0, root, np.ones(10), 8000, rng, chains=1)
    assert chains.draws.shape == (1, 8000, 10)
    assert diagnostics.ess(chains).min() > 0.15 * 8000


def test_a_light_mode_that_one_chain_of_64_starts_in_gets_its_weight(rng):
    weight, means = 0.01, np.outer([0, 10], np.ones(5))
    target = targets.gaussian_mixture([1 - weight, weight], means, [np.eye(5)] * 2)
    chains = metropolis.sample(target.log_density, means[1 * (np.arange(64) == 7)], 5000, rng=rng)
    estimate = chains.estimate(lambda x: x[:, 0] > 5)
    assert covers(estimate, weight)
    assert not covers(estimate, 0)


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize(("concentration", "mode", "p"), [(20, 3, 1), (300, -3.1, 4)])
def test_chains_from_one_start_find_the_far_end_of_an_angle(
    rng, concentration, mode, p, with_gradient
):
    def log_density(x):
        values = concentration * np.cos(x[:, 0] - mode) + standard_normal(x[:, 1:])
        return np.where(abs(x[:, 0]) < np.pi, values, -np.inf)

    def gradient(x):
        return np.c_[concentration * np.sin(mode - x[:, 0]), -x[:, 1:]]

    start, options = mode * np.eye(p)[0], {"gradient": gradient} if with_gradient else {}
    chains = metropolis.sample(log_density, start, 1000, rng=rng, **options)
    estimate = chains.estimate(lambda x: np.sin(x[:, 0]))
    truth = np.sin(mode) * special.i1e(concentration) / special.i0e(concentration)
    assert covers(estimate, truth)
    assert not covers(estimate, np.sin(chains.draws[chains.draws[..., 0] * mode > 0][:, 0]).mean())


@pytest.mark.parametrize(
    ("p", "gap", "sd", "with_gradient"),
    [
        (10, 0, 0.1, False),
        (10, 0, 0.1, True),
        (3, 1, 0.002, False),
        (5, 12, 1, False),
        (5, 12, 1, True),
    ],
)
def test_chains_that_start_on_one_hump_find_the_other(rng, p, gap, sd, with_gradient):
    means = np.outer([0, gap], np.ones(p) / np.sqrt(p))
    target = targets.gaussian_mixture([0.3, 0.7], means, [sd**2 * np.eye(p), np.eye(p)])
    options = {"gradient": target.grad_log_density} if with_gradient else {}
    chains = metropolis.sample(target.log_density, np.zeros(p), 1500, rng=rng, **options)
    estimate = chains.estimate(lambda x: x[:, 0] ** 2)
    assert covers(estimate, 0.3 * sd**2 + 0.7 * (1 + gap**2 / p))
    assert not covers(estimate, sd**2)


def test_a_spike_that_every_chain_has_left_stays_in_the_fit(rng):
    p = 25
    target = targets.gaussian_mixture([0.2, 0.8], np.zeros((2, p)), [np.eye(p) / 25, np.eye(p)])
    slab, spike = rng.normal(size=(2000, p)), rng.normal(0, 0.2, (300, p))
    slab, spike = (np.c_[x, target.log_density(x)] for x in (slab, spike))
    run = Run(None, target.log_density, rng, slab[:50, :-1], slab[:50, -1], None)

    def share_in_spike(anchors):
        fit = choose(run, slab[np.newaxis], anchors, np.eye(p), np.eye(p), 4000).fit
        return np.mean((fit.sample(5000, rng=rng) ** 2).sum(axis=1) < 2)

    assert share_in_spike(spike) > 0.08 > share_in_spike(slab[:300])


def test_spreading_takes_no_chain_from_a_mode_that_it_alone_holds(rng):
    means = np.array([[0, 0, 0], [12, 0, 0], [500, -400, 300]])
    target = targets.gaussian_mixture([2, 1, 1], means, [np.eye(3)] * 3)
    chains = metropolis.sample(target.log_density, means[[0, 2] + [0, 1] * 15], 1000, rng=rng)
    assert (chains.draws[..., 0] > 100).any()


def test_a_mode_of_no_weight_keeps_no_chain(rng):
    target = targets.gaussian_mixture([1, 1e-12], [[0, 0], [9, 9]], [np.eye(2)] * 2)
    assert covers(metropolis.sample(target.log_density, [0, 0], 500, rng=rng).estimate(), 0)


def test_arithmetic_that_fails_only_far_out_is_harmless(rng):
    def table(x):
        return standard_normal(x) if abs(x).max() < 500 else math.log(-1)

    assert covers(metropolis.sample(table, [0] * 6, 500, rng=rng).estimate(), 0)


def test_chains_reach_the_neck_of_a_funnel(rng):
    chains = metropolis.sample(targets.funnel(10).log_density, [0] * 10, 2000, rng=rng, chains=64)
    truth = [0, *stats.norm.cdf([-1, -2])]
    assert chains_agree(chains, lambda x: np.c_[x[:, 0], x[:, :1] < [-3, -6]], truth)
    assert chains.draws[..., 0].min() < -8


def test_a_plain_walk_on_a_funnel_is_refused(rng):
    walk, funnel = metropolis.random_walk(sd=0.5), targets.funnel(10).log_density
    with pytest.raises(MixingError):
        metropolis.sample(funnel, np.zeros(10), 1000, rng=rng, proposal=walk).estimate()


def hierarchy(size, rng):
    """Exact draws of a scale that is Gamma(2), a centre, and four effects about that centre."""
    scale, centre = rng.gamma(2, size=(size, 1)), rng.normal(5, 3, (size, 1))
    return np.c_[scale, centre, rng.normal(centre, scale, (size, 4))]


def log_hierarchy(x):
    scale, centre = x[:, :1], x[:, 1:2]
    normals = standard_normal(np.c_[(centre - 5) / 3, (x[:, 2:] - centre) / scale])
    return np.where(x[:, 0] > 0, normals - 3 * np.log(abs(x[:, 0])) - x[:, 0], -np.inf)


def test_a_slide_finds_the_hierarchy_and_keeps_it_exact(rng):
    x = hierarchy(20_000, rng)
    (slide,) = find_slides(np.c_[x, log_hierarchy(x)], len(x))
    assert (slide.driver.index, slide.driver.in_logs) == (0, True)
    assert (slide.slopes / slide.driver.sd).round().tolist() == [0, 0, 1, 1, 1, 1]

    def stays_exact(proposal):
        y = hierarchy(20_000, rng)
        for _ in range(5):
            y = metropolis.step(log_hierarchy, proposal, y, rng=rng)
        return mean_agrees(np.c_[y[:, 0], ((y[:, 2] - y[:, 1]) / y[:, 0]) ** 2], [2, 1])

    assert stays_exact(slide)
    assert stays_exact(replace(slide, slopes=slide.slopes / 2))  # a bad fit only costs speed
    assert not stays_exact(lambda x, rng: (slide(x, rng)[0], 0))


def test_the_tuned_slide_works_far_below_where_warm_up_went(rng):
    def log_density(x):  # the scale is now exponential, so 0.3% of the mass is below 0.003
        return log_hierarchy(x) - np.log(abs(x[:, 0]))

    chains = metropolis.sample(log_density, np.ones(6), 500, rng=rng)
    (slide,) = (each for each in chains.proposal.proposals if isinstance(each, Slide))
    centre = rng.normal(5, 3, (4000, 1))
    x = np.c_[np.full(4000, 0.003), centre, rng.normal(centre, 0.003, (4000, 4))]

    def share_that_leaves(proposal):
        return np.mean(metropolis.step(log_density, proposal, x, rng=rng)[:, 0] > 0.03)

    # An exact slide would make the scale ten times larger in about one step of five.
    assert share_that_leaves(slide) > 0.15
    assert share_that_leaves(replace(slide, offsets=slide.offsets + 0.01)) < 0.15


def test_a_slide_leaves_alone_the_coordinates_of_another_funnel(rng):
    log_scales = rng.normal(size=(3000, 2))
    x = np.c_[log_scales, rng.normal(0, np.exp(log_scales).repeat(3, axis=1))]
    log_q = -3 * log_scales.sum(axis=1) + rng.normal(size=3000)
    (slide,) = (each for each in find_slides(np.c_[x, log_q], 3000) if each.driver.index == 0)
    moves = np.median(abs(slide(x, rng)[0] - x), axis=0)
    assert np.median(moves[5:]) < 0.15 * np.median(moves[2:5])


def test_no_slide_is_found_where_spreads_are_constant(rng):
    x = rng.exponential(size=(5000, 3))
    assert not find_slides(np.c_[x, -x.sum(axis=1)], len(x))


def test_chains_reach_far_into_a_pole(rng):
    law = stats.gamma(0.2)
    chains = metropolis.sample(law.logpdf, [1], 3000, rng=rng)
    assert chains_agree(chains, lambda x: x < law.ppf([0.5, 0.02]), [0.5, 0.02])
    assert not chains_agree(chains, lambda x: x < law.ppf([0.5]), [0.6])
    assert chains.draws.min() < law.ppf(0.002)


def rosenbrock(x):
    """x0 is N(1, 10), and x1 is N(x0², 0.1)."""
    return -(100 * (x[:, 1] - x[:, 0] ** 2) ** 2 + (1 - x[:, 0]) ** 2) / 20


def test_chains_reach_both_ends_of_a_thin_curved_ridge(rng):
    estimate = metropolis.sample(rosenbrock, [0, 0], 2000, rng=rng).estimate()
    assert covers(estimate, [1, 11])
    assert not covers(estimate, [1, 8])


def test_chains_reach_the_steep_end_of_a_ridge_that_is_no_parabola(rng):
    def log_density(x):
        return standard_normal(np.c_[x[:, 0], (x[:, 1] - np.exp(x[:, 0])) / 0.15])

    chains = metropolis.sample(log_density, [0, 1], 1500, rng=rng)
    assert chains.draws[..., 0].max() > stats.norm.isf(0.003)
    assert covers(chains.estimate(lambda x: x[:, :1] > [1, 2]), stats.norm.sf([1, 2]))


def test_a_bend_is_found_only_on_a_ridge_and_keeps_it_exact(rng):
    first = rng.normal(1, np.sqrt(10), 20_000)
    x = np.c_[first, rng.normal(first**2, np.sqrt(0.1))]
    assert not find_bends(rng.exponential(size=(5000, 3)).cumsum(axis=1), 5000)
    (bend,) = find_bends(x, len(x))
    assert bend.driver.index == 0

    def stays_exact(proposal):
        y = x
        for _ in range(5):
            y = metropolis.step(rosenbrock, proposal, y, rng=rng)
        assert (y != x).mean() > 0.5
        return mean_agrees(np.c_[y, (y[:, 1] - y[:, 0] ** 2) ** 2], [1, 11, 0.1])

    assert stays_exact(bend)
    assert stays_exact(
        replace(bend, coefficients=1.01 * bend.coefficients)
    )  # a bad fit only costs speed
    assert not stays_exact(lambda x, rng: (bend(x, rng)[0], 1))


def test_two_modes_in_twenty_dimensions_get_their_weights(rng):
    means = np.outer([-3, 3], np.ones(20))
    target = targets.gaussian_mixture([0.3, 0.7], means, [np.eye(20), np.eye(20) / 2])
    chains = metropolis.sample(target.log_density, np.tile(means, (16, 1)), 1500, rng=rng)
    estimate = chains.estimate(lambda x: x[:, 0] > 0)
    assert covers(estimate, 0.3 * stats.norm.sf(3) + 0.7)
    assert not covers(estimate, 0.5)  # the share that started there


@pytest.mark.parametrize(
    "log_density",
    [
        lambda x: np.log(((x - 0.5) ** 2).sum(axis=1)),  # the quadratic density with no support
        lambda x: -(x.sum(axis=1) ** 2),  # only a sum is identified
        lambda x: -np.logaddexp(0, x[:, 0]) - x[:, 1] ** 2,  # separated data under a flat prior
        lambda x: -np.log1p(abs(x[:, 0])) - x[:, 1] ** 2,
        lambda x: np.where(x > 0, -np.log(x) - x, -np.inf).sum(axis=1),  # a pole of infinite mass
    ],
)
def test_an_improper_target_is_refused(rng, log_density):
    with pytest.raises(MixingError):
        metropolis.sample(log_density, [0.2, 0.2], 500, rng=rng).estimate()


def test_a_discrete_target_asks_for_a_proposal(rng):
    with pytest.raises(MixingError, match="pass a proposal"):
        metropolis.sample(targets.from_scipy(stats.poisson(3)).log_density, [2], 10, rng=rng)


@pytest.mark.parametrize("warmup", [0, 7, 20, 33, 300])
def test_a_given_length_is_kept_to(rng, warmup):
    sizes = []

    def log_density(x):
        sizes.append(len(x))
        return standard_normal(x)

    start = rng.normal(size=(3000, 2))
    chains = metropolis.sample(log_density, start, 30, rng=rng, warmup=warmup)
    assert chains.warmup == warmup == sizes.count(len(start)) - 31
    assert mean_agrees(chains.draws[:, -1] ** 2, 1)


@pytest.mark.parametrize("warped", [False, True])
def test_a_fit_draws_from_its_density(rng, warped):
    x = 3 * rng.gamma(2, size=(1000, 1))
    fit = student.fit_warped(x, 1000, 10)
    if not warped:
        fit = student.fit(x, np.array([[5.0]]), student.by_place(x, 2), 1000)
    grid = np.sinh(np.linspace(-15, 15, 200_001))
    cdf = integrate.cumulative_trapezoid(np.exp(fit.log_density(grid[:, None])), grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    y = fit.sample(20_000, rng=rng)[:, 0]
    assert stats.kstest(y, lambda v: np.interp(v, grid, cdf)).pvalue > FALSE_ALARM
