"""The library's samplers and estimators, and outside ones, put through the oracle."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.stats import sampling

from pmc_ref import (
    OverlapError,
    PMCError,
    finite,
    fusion,
    gibbs,
    metropolis,
    product,
    rejection,
    targets,
)
from pmc_ref.validate import check_draws, check_kernel, check_product

QUADRATIC, UNIT = targets.quadratic(), targets.uniform(0, 1)
GAMMA = targets.from_scipy(stats.gamma(3))
WALK = metropolis.random_walk(sd=0.4)
STEPS = 200_000


@pytest.mark.parametrize(
    ("target", "proposal", "other"),
    [
        (QUADRATIC, targets.uniform([0, 0], [1, 1]), targets.uniform([0, 0], [1, 1])),
        (targets.from_scipy(stats.beta(2, 6)), UNIT, stats.beta(2, 6.5)),
        (GAMMA, stats.expon(scale=3), stats.gamma(3.2)),
    ],
)
def test_rejection(target, proposal, other, rng):
    result = rejection.sample(target.log_density, proposal, 50_000, rng=rng)
    check_draws(result, target, rng=rng, independent=True, tolerance=0.1).assert_passed()
    assert check_draws(result, other, rng=rng, independent=True).verdict == "fail"


PROPOSALS = {
    "random_walk": metropolis.random_walk(sd=3),
    "log_walk": metropolis.log_walk(sd=0.8),
    "independence": metropolis.independence(stats.expon(scale=3)),
    "mixture": metropolis.mixture([metropolis.log_walk(sd=1), WALK], [0.7, 0.3]),
}


@pytest.mark.parametrize("name", PROPOSALS)
def test_metropolis_step(name, rng):
    def step(x, rng):
        return metropolis.step(GAMMA.log_density, PROPOSALS[name], x, rng=rng)

    check_kernel(step, GAMMA, rng=rng, budget=STEPS, tolerance=0.15).assert_passed()
    assert check_kernel(step, stats.gamma(3.4), rng=rng, budget=STEPS).verdict == "fail"


def test_metropolis_and_its_tuned_proposal(rng):
    chains = metropolis.sample(QUADRATIC.log_density, [0.1, 0.1], 1000, rng=rng)
    check_draws(chains, QUADRATIC, rng=rng).assert_passed()

    def step(x, rng):
        return metropolis.step(QUADRATIC.log_density, chains.proposal, x, rng=rng)

    check_kernel(step, QUADRATIC, rng=rng, budget=STEPS, tolerance=0.15).assert_passed()


def test_metropolis_on_a_finite_target(rng):
    target = targets.from_scipy(stats.binom(3, 0.3))
    proposal = finite.proposal(rng.dirichlet(np.full(4, 3), size=4))

    def step(x, rng):
        return metropolis.step(target.log_density, proposal, x, rng=rng)

    check_kernel(step, target, rng=rng, budget=STEPS, tolerance=0.15).assert_passed()


UPDATES = {
    "rejection": lambda j: gibbs.by_rejection(QUADRATIC.log_density, j, UNIT, log_bound=np.log(3)),
    "slice": lambda j: gibbs.by_slice(QUADRATIC.log_density, j, width=0.5),
    "metropolis": lambda j: gibbs.by_metropolis(QUADRATIC.log_density, j, WALK),
}


@pytest.mark.parametrize("scan", ["systematic", "random"])
@pytest.mark.parametrize("name", UPDATES)
def test_gibbs_step(name, scan, rng):
    updates = [UPDATES[name](j) for j in (0, 1)]

    def step(x, rng):
        return gibbs.step(updates, x, rng=rng, scan=scan)

    check_kernel(step, QUADRATIC, rng=rng, budget=STEPS, tolerance=0.2).assert_passed()
    assert check_kernel(step, targets.uniform([0, 0], [1, 1]), rng=rng).verdict == "fail"


def test_gibbs_sample(rng):
    chains = gibbs.sample([UPDATES["rejection"](j) for j in (0, 1)], [0.1, 0.1], 500, rng=rng)
    check_draws(chains, QUADRATIC, rng=rng).assert_passed()


PRODUCTS = {
    "normal": [targets.gaussian(0, 1), targets.gaussian(1, 4)],
    "gamma": [stats.gamma(3), stats.gamma(4)],
    "plane": [targets.gaussian([0, 0], [[1, 0.5], [0.5, 1]]), targets.gaussian([1, 0], np.eye(2))],
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("module", [product, fusion], ids=["product", "fusion"])
def test_product_estimators(module, name, rng):
    def estimator(samples, h):
        return module.estimate(samples, h, rng=rng)

    target = targets.product(PRODUCTS[name])
    check_product(estimator, target, rng=rng, size=2000).assert_passed()


def nearly_equal_pairs(samples, h, gap):
    return h(samples[np.abs(gap(samples[:, 0, 0], samples[:, 1, 0])) < 0.1].mean(axis=1)).mean(0)


def test_the_borel_kolmogorov_paradox_fails(rng):
    target = targets.product([stats.gamma(3), stats.gamma(3)])

    def check(gap):
        return check_product(lambda s, h: nearly_equal_pairs(s, h, gap), target, rng=rng)

    check(np.subtract).assert_passed()
    assert check(lambda a, b: np.log(a / b)).verdict == "fail"


@pytest.mark.parametrize(("bias", "verdict"), [(0, "pass"), (0.9, "pass"), (6, "fail")])
def test_only_a_bias_beyond_the_estimators_noise_fails(bias, verdict, rng):
    target = targets.product(PRODUCTS["normal"])  # N(0.2, 0.8)

    def estimator(samples, h):
        return rng.normal(0.2 + 0.01 * bias, 0.01)

    assert check_product(estimator, target, rng=rng, size=5, h=lambda x: x).verdict == verdict


def test_a_product_without_moments(rng):
    target = targets.product([stats.t(0.4), stats.t(0.4)])

    def exact(samples, h):
        return h(target.sample(500, rng=rng)).mean(axis=0)

    assert check_product(exact, target, rng=rng, size=500)
    first = check_product(lambda s, h: h(s[:, 0]).mean(axis=0), target, rng=rng, size=500)
    assert first.verdict == "fail"


def test_estimators_that_give_no_answer(rng):
    def refuses(samples, h):
        raise OverlapError("too far apart")

    target = targets.product(PRODUCTS["normal"])
    with pytest.raises(PMCError, match="estimator must be a function"):
        check_product(3, target, rng=rng)
    assert check_product(refuses, target, rng=rng).verdict == "inconclusive"
    assert (
        check_product(lambda s, h: 9 * rng.normal(size=2), target, rng=rng).verdict
        == "inconclusive"
    )
    assert check_product(lambda s, h: [np.nan, 1], target, rng=rng).verdict == "fail"
    with pytest.raises(PMCError, match="returned shape"):
        check_product(lambda s, h: 0.0, target, rng=rng)
    with pytest.raises(PMCError, match=r"targets\.product"):
        check_product(refuses, GAMMA, rng=rng)


class Bell:
    def pdf(self, x):
        return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)

    def dpdf(self, x):
        return -x * self.pdf(x)

    def cdf(self, x):
        return special.ndtr(x)


def ratio_of_uniforms(random_state):
    u = np.sqrt(Bell().pdf(0))
    v = u * np.sqrt(2 / np.e)
    return sampling.RatioUniforms(Bell().pdf, umax=u, vmin=-v, vmax=v, random_state=random_state)


BINOMIAL = stats.binom(10, 0.3)
TABLE = BINOMIAL.pmf(np.arange(11))


@pytest.mark.parametrize(
    ("generator", "arguments", "options"),
    [
        (sampling.TransformedDensityRejection, [Bell()], {}),
        (sampling.NumericalInversePolynomial, [Bell()], {}),
        (sampling.NumericalInverseHermite, [Bell()], {}),
        (sampling.SimpleRatioUniforms, [Bell()], {"mode": 0, "pdf_area": 1}),
        (ratio_of_uniforms, [], {}),
        (sampling.DiscreteAliasUrn, [TABLE], {}),
        (sampling.DiscreteGuideTable, [TABLE], {}),
    ],
)
def test_scipy_generators(generator, arguments, options, rng):
    draws = generator(*arguments, **options, random_state=rng).rvs(20_000)
    discrete = draws.dtype.kind == "i"
    right, wrong = (BINOMIAL, stats.binom(10, 0.32)) if discrete else (stats.norm(), stats.t(6))
    check_draws(draws, right, rng=rng, independent=True).assert_passed()
    assert check_draws(draws, wrong, rng=rng, independent=True).verdict == "fail"


@pytest.mark.parametrize("move", ["StretchMove", "DEMove"])
def test_emcee(move, rng):
    emcee = pytest.importorskip("emcee")
    target = targets.gaussian([1, -1, 0], [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 9]])
    moves = getattr(emcee.moves, move)()
    sampler = emcee.EnsembleSampler(32, 3, target.log_density, moves=moves, vectorize=True)
    legacy = np.random.RandomState(rng.integers(2**32)).get_state()
    sampler.run_mcmc(emcee.State(rng.normal(size=(32, 3)), random_state=legacy), 3000)
    draws = sampler.get_chain(discard=500).swapaxes(0, 1)
    check_draws(draws, target, rng=rng).assert_passed()
    assert check_draws(draws * [1, 1, 1.3], target, rng=rng).verdict == "fail"
