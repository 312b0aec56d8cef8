"""Hamiltonian Monte Carlo: the proposal, its tuning, the gradient check and divergences."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pmc_ref import MixingError, PMCError, diagnostics, metropolis, targets, validate
from tests.laws import chains_agree, standard_normal
from tests.tolerance import covers

BANANA = targets.banana(0.3, 1.5)


def downhill(x):
    return -x


def with_gradient(target, initial, size, rng, **options):
    return metropolis.sample(
        target.log_density, initial, size, rng=rng, gradient=target.grad_log_density, **options
    )


def test_one_step_is_langevins_proposal_and_ratio(rng):
    cov, size, x = np.array([[2, 0.6], [0.6, 1]]), 0.4, BANANA.sample(5000, rng=rng)
    proposal = metropolis.hamiltonian(BANANA.grad_log_density, step_size=size, steps=1, cov=cov)
    y, log_ratio = proposal(x, rng)

    def noise(start, end):
        return end - start - size**2 / 2 * BANANA.grad_log_density(start) @ cov

    law = stats.multivariate_normal(cov=size**2 * cov)
    np.testing.assert_allclose(
        log_ratio, law.logpdf(noise(y, x)) - law.logpdf(noise(x, y)), atol=1e-9
    )


def test_short_steps_follow_the_exact_orbit(rng):
    # After half a period, a normal coordinate is at its mirror image, whatever the momentum.
    proposal = metropolis.hamiltonian(lambda x: -x / 9, step_size=np.pi / 500, steps=500, sd=3)
    x = rng.normal(0, 3, (10, 2))
    np.testing.assert_allclose(proposal(x, rng)[0], -x, atol=1e-3)


def test_matched_steps_of_any_size_keep_the_energy_of_their_own_normal(rng):
    target = targets.gaussian([5, -3], [[2, 1], [1, 1]])
    x, options = target.sample(10, rng=rng), {"step_size": 1.7, "cov": target.cov}
    for matched in (True, False):
        y, ratio = metropolis.hamiltonian(target.grad_log_density, matched=matched, **options)(
            x, rng
        )
        assert np.allclose(target.log_density(x) - target.log_density(y), ratio) == matched


def verdict(target, proposal, rng):
    def step(x, rng):
        return metropolis.step(target.log_density, proposal, x, rng=rng)

    return validate.check_kernel(step, target, rng=rng, tolerance=0.1).verdict


def test_the_oracle_passes_the_kernel_and_fails_it_without_its_ratio(rng):
    options = {"step_size": 0.6, "steps": 3, "cov": [[2, 0.3], [0.3, 1]], "jitter": 0.3}
    proposal = metropolis.hamiltonian(BANANA.grad_log_density, **options)
    assert verdict(BANANA, proposal, rng) == "pass"
    assert verdict(BANANA, lambda x, rng: (proposal(x, rng)[0], 0), rng) == "fail"


def test_the_oracle_passes_the_tuned_kernel(rng):
    assert verdict(BANANA, with_gradient(BANANA, [0, 0], 10, rng).proposal, rng) == "pass"


@pytest.mark.parametrize("outside", [np.nan, -1.0])
def test_the_oracle_passes_paths_that_leave_the_support(rng, outside):
    def gradient(x):
        assert np.isfinite(x).all()
        return np.where(x > 0, 1 / x - 1, outside)

    proposal = metropolis.hamiltonian(gradient, step_size=0.6, steps=4)
    assert verdict(targets.from_scipy(stats.gamma(2)), proposal, rng) == "pass"


@settings(max_examples=8)
@given(st.integers(1, 30), st.floats(0, 6), st.floats(0, 4), st.integers(0, 2**32))
def test_any_gaussian_is_tuned_from_any_distance(p, spread, distance, seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(p, p)))[0]
    whitener, mean = rotation / np.logspace(-spread / 2, spread / 2, p), rng.normal(size=p)

    def standard(x):
        return (x - mean) @ whitener

    chains = metropolis.sample(
        lambda x: standard_normal(standard(x)),
        mean + 10**distance,
        300,
        rng=rng,
        gradient=lambda x: -standard(x) @ whitener.T,
    )
    squares = chains.estimate(lambda x: standard(x) ** 2)
    assert covers(squares, 1)
    assert not covers(squares, 1.3)
    assert diagnostics.ess(chains).min() > 0.06 * chains.proposal.steps * 32 * 300
    assert chains.proposal.steps <= 6


def test_the_metric_is_dense_only_where_that_pays(rng):
    scales = np.geomspace(0.01, 100, 20)
    for correlation, metric in [(0, "diagonal"), (0.8, "dense")]:
        cov = np.outer(scales, scales) * (correlation + (1 - correlation) * np.eye(20))
        proposal = with_gradient(targets.gaussian(0, cov), scales, 10, rng).proposal
        assert metric in repr(proposal)


def test_chains_scattered_into_heavy_tails_do_not_hold_up_the_paths(rng):
    def log_density(x):
        return -3 * np.log1p(x * x / 5).sum(axis=1)

    options = {"rng": rng, "gradient": lambda x: -6 * x / (5 + x * x)}
    chains = metropolis.sample(log_density, np.zeros(30), 300, **options)
    assert chains.divergences is not None  # paths alone were found to serve
    assert covers(chains.estimate(lambda x: x > 2), stats.t.sf(2, 5))


def test_a_run_continues_with_its_frozen_proposal(rng):
    first = with_gradient(BANANA, [0, 0], 5, rng)
    first = pickle.loads(pickle.dumps(first))
    seed = np.random.default_rng
    expected, rng = first.draws[:, -1], seed(1)
    for _ in range(9):  # a run reuses gradients, and a step does not
        expected = metropolis.step(BANANA.log_density, first.proposal, expected, rng=rng)
    for gradient in (None, BANANA.grad_log_density):
        rest = metropolis.sample(BANANA.log_density, first, 9, rng=seed(1), gradient=gradient)
        assert (rest.warmup, rest.proposal) == (0, first.proposal)
        np.testing.assert_array_equal(rest.draws[:, -1], expected)


@pytest.mark.parametrize("warmup", [0, 7, 20, 33, 150])
@pytest.mark.parametrize("low", [-np.inf, 0])
def test_a_given_length_is_kept_to(rng, warmup, low):
    def log_density(x):
        return np.where(x[:, 0] > low, standard_normal(x), -np.inf)

    chains = metropolis.sample(log_density, [1, 1], 300, rng=rng, gradient=downhill, warmup=warmup)
    assert chains.warmup == warmup
    assert chains_agree(chains, lambda x: x[50:] ** 2, 1)


def test_the_same_draws_however_the_gradient_is_written():
    def run(log_density, gradient, **options):
        rng = np.random.default_rng(1)
        options |= {"gradient": gradient, "warmup": 30, "chains": 4}
        return metropolis.sample(log_density, [1.0], 10, rng=rng, **options).draws

    def editing(x):
        x *= -1
        return x

    expected = run(standard_normal, downhill)
    np.testing.assert_array_equal(run(standard_normal, editing), expected)
    np.testing.assert_array_equal(run(standard_normal, lambda x: -x[:, 0]), expected)
    one_point = run(lambda x: -0.5 * (x * x).sum(), lambda x: -x[0], vectorized=False)
    np.testing.assert_array_equal(one_point, expected)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("factor", [-1, 0, 1.1, np.nan])
def test_a_wrong_gradient_is_refused_with_its_coordinate_even_from_the_mode(rng, factor, scale):
    def gradient(x):
        return -x * [1, 1, factor, 1] / scale**2

    for options in ({"gradient": gradient}, {"proposal": metropolis.hamiltonian(gradient)}):
        with pytest.raises(PMCError, match="disagrees with log_density in coordinate 2"):
            metropolis.sample(lambda x: standard_normal(x / scale), [0] * 4, 9, rng=rng, **options)


@pytest.mark.parametrize(
    ("log_density", "gradient"),
    [
        (lambda x: -abs(x).sum(axis=1), lambda x: -np.sign(x)),
        (lambda x: standard_normal(x) - 1e11, downhill),
        (lambda x: (standard_normal(x) - 3000).astype(np.float32), downhill),
        (lambda x: standard_normal(x) + 2e-5 * np.sin(1e9 * x[:, 0]), downhill),
        (lambda x: np.where(x.min(axis=1) >= 0, standard_normal(x), -np.inf), downhill),
    ],
    ids=["kink", "constant", "float32", "noise", "corner"],
)
def test_a_right_gradient_is_not_refused(rng, log_density, gradient):
    proposal = metropolis.hamiltonian(gradient, steps=2)
    chains = metropolis.sample(log_density, [0] * 3, 50, rng=rng, proposal=proposal, warmup=0)
    assert chains.acceptance_rate > 0.1


def test_divergences_stop_the_estimate_in_neals_funnel(rng):
    funnel = targets.funnel(10)
    proposal = metropolis.hamiltonian(funnel.grad_log_density, step_size=0.5, steps=5)
    chains = metropolis.sample(
        funnel.log_density, [0] * 10, 1000, rng=rng, proposal=proposal, warmup=100
    )
    assert (chains.draws[..., 0] < -5).mean() < 0.01  # in truth, 0.048
    assert chains.trapped_at[0] < -1
    assert "diverged" in chains.summary().problem["x0"]
    with pytest.raises(MixingError, match=r"diverged.* from \[-.*non-centred"):
        chains.estimate()


def test_tuning_does_not_hide_a_funnel(rng):
    with pytest.raises(MixingError, match="diverged"):
        with_gradient(targets.funnel(2), [0, 0], 300, rng).estimate()


def test_overflow_on_a_divergent_path_is_a_rejection(rng):
    def log_density(x):  # NaN where the chance rounds to 1
        chance = special.expit(x)
        return 30 * np.log(chance) + 0 * np.log(1 - chance) - x**2 / 2

    def gradient(x):
        return 30 / (1 + math.exp(x[0])) - x

    proposal = metropolis.hamiltonian(gradient, step_size=9, steps=9, vectorized=False)
    x = np.full((20, 1), 2.0)
    np.testing.assert_array_equal(metropolis.step(log_density, proposal, x, rng=rng), x)


@pytest.mark.parametrize("shape", [0.6, 1, 1.5, 3])
def test_a_hard_boundary_stays_answerable(rng, shape):
    chains = metropolis.sample(
        lambda x: np.where(x > 0, (shape - 1) * np.log(x) - x, -np.inf),
        [1],
        1000,
        rng=rng,
        gradient=lambda x: (shape - 1) / x - 1,
    )
    cuts = stats.gamma(shape).ppf([0.03, 0.5])
    estimate = chains.estimate(lambda x: x < cuts)
    assert covers(estimate, [0.03, 0.5])
    assert not covers(estimate, [0.03, 0.6])


def test_an_improper_target_is_refused(rng):
    with pytest.raises(MixingError):
        metropolis.sample(
            lambda x: -np.logaddexp(0, x), [0], 300, rng=rng, gradient=lambda x: -special.expit(x)
        ).estimate()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gradient": [0, 0]}, "must be a function"),
        ({"gradient": lambda x: -x.sum(axis=1)}, r"\(n, p\) to \(n, p\)"),
        ({"gradient": lambda x: np.array([-x[0], -x[1]])}, "vectorized=False"),
        ({"proposal": metropolis.random_walk(sd=1)}, "not both"),
        ({"gradient": None, "proposal": metropolis.hamiltonian(downhill, sd=[1] * 3)}, "3 coord"),
    ],
)
def test_bad_input(rng, change, message):
    with pytest.raises(PMCError, match=message):
        metropolis.sample(standard_normal, [1, 1], 10, rng=rng, **{"gradient": downhill} | change)


@pytest.mark.parametrize(
    "options",
    [{"step_size": 0}, {"step_size": [1, 2]}, {"steps": 0}, {"jitter": 2}, {"sd": 1, "cov": [[1]]}],
)
def test_bad_settings(options):
    with pytest.raises(PMCError, match=next(iter(options))):
        metropolis.hamiltonian(downhill, **options)
