"""The suite's draws, densities, gradients and moments are each written apart, and must agree."""

import pickle

import numpy as np
import pytest
from scipy import stats

from pmc_ref import targets, validate
from pmc_ref.validate.gallery._fault import accept
from tests.laws import mean_agrees

SUITE = targets.suite()
each_target = pytest.mark.parametrize("target", SUITE.values(), ids=SUITE)


@each_target
def test_draws_agree_with_the_moments_and_the_gradient(target, rng):
    x = pickle.loads(pickle.dumps(target)).sample(20_000, rng=rng)
    centred = x - target.mean
    assert mean_agrees(centred, 0)
    if target.name not in ("heavy_tails", "funnel"):  # their squares have no usable variance
        assert mean_agrees(centred[:, :, None] * centred[:, None], target.cov)
    gradient, sd = target.grad_log_density(x[:20]), np.sqrt(np.diag(target.cov))
    for j, step in enumerate(1e-7 * np.diag(sd)):
        slope = (target.log_density(x[:20] + step) - target.log_density(x[:20] - step)) / 2e-7
        np.testing.assert_allclose(gradient[:, j] * sd[j], slope, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["heavy_tails", "ring", "edges", "pumps", "stack_loss", "bioassay"]
)
def test_densities_are_normalised(name, rng):
    target = SUITE[name]
    proposal = stats.multivariate_t(target.mean, target.cov, df=3)
    x = proposal.rvs(40_000, random_state=rng)
    weights = np.exp(target.log_density(x) - proposal.logpdf(x))
    assert mean_agrees(weights, 1)
    assert not mean_agrees(weights, 1.1)


def test_eight_schools_is_the_published_model(rng):
    target = SUITE["eight_schools"]
    y, sigma = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    # The evidence is the mean likelihood under the prior.
    tau, mu = np.abs(5 * rng.standard_cauchy((40_000, 1))), rng.normal(0, 5, (40_000, 1))
    likelihoods = stats.norm(mu, np.hypot(tau, sigma)).pdf(y).prod(axis=1)
    x = target.sample(1, rng=rng)[0]
    joint = stats.halfcauchy(0, 5).pdf(np.exp(x[0])) * np.exp(x[0]) * stats.norm(0, 5).pdf(x[1])
    joint *= (stats.norm(x[1], np.exp(x[0])).pdf(x[2:]) * stats.norm(x[2:], sigma).pdf(y)).prod()
    assert mean_agrees(likelihoods * np.exp(target.log_density(x)) / joint, 1)


@each_target
def test_one_sampler_on_all_of_them(target, rng):
    root = np.linalg.cholesky(target.cov).T * 1.5 / np.sqrt(target.dim)

    def step(x, rng, heat):
        proposed = x + rng.normal(size=x.shape) @ root
        return accept(lambda x: target.log_density(x) / heat, x, proposed, rng)

    right = validate.check_kernel(lambda x, rng: step(x, rng, 1), target, rng=rng, budget=30_000)
    wrong = validate.check_kernel(lambda x, rng: step(x, rng, 2), target, rng=rng, budget=200_000)
    assert right.verdict != "fail"
    assert wrong.verdict == "fail"


def test_jax_can_differentiate_them(rng):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        for target in SUITE.values():
            x = target.sample(1, rng=rng)[0]
            value, gradient = jax.jit(jax.value_and_grad(target.log_density))(x)
            np.testing.assert_allclose(value, target.log_density(x), rtol=1e-9)
            np.testing.assert_allclose(gradient, target.grad_log_density(x), rtol=1e-7)
