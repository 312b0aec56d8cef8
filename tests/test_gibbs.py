import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pmc_ref import EnvelopeError, MixingError, PMCError, gibbs, metropolis, targets
from tests.laws import (
    QUADRATIC,
    chains_agree,
    mean_agrees,
    quadratic,
    quadratic_features,
    standard_normal,
)
from tests.tolerance import covers

UNIT = targets.uniform(0, 1)


def conditional(j):
    """The quadratic density's normalised conditional, whose peak is 3."""
    return lambda x: quadratic(x) - np.log(6 * ((x[:, 1 - j] - 0.5) ** 2 + 1 / 12))


def tight_bound(j):
    return lambda x: np.log(6 * (0.25 + (x[:, 1 - j] - 0.5) ** 2))


UPDATES = {
    "rejection": lambda j: gibbs.by_rejection(conditional(j), j, UNIT, log_bound=np.log(3)),
    "tight": lambda j: gibbs.by_rejection(quadratic, j, stats.uniform(), log_bound=tight_bound(j)),
    "slice": lambda j: gibbs.by_slice(quadratic, j),
    "metropolis": lambda j: gibbs.by_metropolis(quadratic, j, metropolis.random_walk(sd=0.5)),
}


def normal_pair(rho):
    sd = np.sqrt(1 - rho**2)
    return [(j, lambda x, rng, j=j: rng.normal(rho * x[:, 1 - j], sd)) for j in (0, 1)]


@pytest.mark.parametrize("scan", ["systematic", "random"])
@pytest.mark.parametrize("kind", UPDATES)
def test_quadratic_density(rng, kind, scan):
    updates = [UPDATES[kind](j) for j in (0, 1)]
    chains = gibbs.sample(updates, [0.1, 0.2], 200, rng=rng, scan=scan, chains=500)
    assert chains.draws.shape == (500, 200, 2)
    assert chains_agree(chains, quadratic_features, QUADRATIC)


def test_the_same_check_fails_a_sweep_that_reads_the_old_state(rng):
    draws = [UPDATES["rejection"](j)[1] for j in (0, 1)]
    stale = [([0, 1], lambda x, rng: np.hstack([draw(x, rng) for draw in draws]))]
    chains = gibbs.sample(stale, [0.1, 0.2], 200, rng=rng, chains=500)
    assert not chains_agree(chains, quadratic_features, QUADRATIC)
    assert chains_agree(chains, lambda x: (x - 0.5) ** 2, 7 / 60)  # its marginals are exact


@settings(max_examples=10)
@given(st.integers(3, 6), st.integers(0, 2**32), st.sampled_from(["systematic", "random"]))
def test_any_gaussian_in_any_blocks_stays_exact(p, seed, scan):
    rng = np.random.default_rng(seed)
    cov = stats.wishart(p + 2, np.eye(p)).rvs(random_state=rng)
    precision = np.linalg.inv(cov)

    def update(block):
        spread = np.linalg.inv(precision[np.ix_(block, block)])

        def draw(x, rng):
            noise = rng.multivariate_normal(np.zeros(len(block)), spread, len(x))
            return x[:, block] - x @ precision[:, block] @ spread + noise

        return block, draw

    updates = [update(block) for block in np.array_split(rng.permutation(p), rng.integers(2, p))]
    start = rng.multivariate_normal(np.zeros(p), cov, 20_000)
    x = gibbs.step(updates, start, rng=rng, scan=scan)
    assert (x != start).any(axis=1).all()
    assert mean_agrees(x[:, :, None] * x[:, None], cov)


@pytest.mark.parametrize("width", [0.02, 1, 1000])
def test_slice_keeps_a_bimodal_target_at_any_width(rng, width):
    target = targets.gaussian_mixture([0.3, 0.7], [-1.5, 1.5], [0.09, 1])
    start = target.sample(20_000, rng=rng)
    x = gibbs.step([gibbs.by_slice(target.log_density, 0, width=width)], start, rng=rng)
    cuts = np.linspace(-2, 3, 11)
    cdf = 0.3 * stats.norm.cdf(cuts, -1.5, 0.3) + 0.7 * stats.norm.cdf(cuts, 1.5)
    assert (x != start).mean() > 0.8
    assert mean_agrees(x < cuts, cdf)


def test_slice_does_not_drain_a_wide_piece_into_a_narrow_one(rng):
    # An interval grown from the wide piece often holds the narrow one, but not the reverse.
    def log_density(x):
        return np.where((abs(x - 2) < 2) | (abs(x - 4.7) < 0.2), 0, -np.inf)

    start = rng.uniform(0, 4.4, (20_000, 1))
    start += 0.5 * (start > 4)
    x = gibbs.step([gibbs.by_slice(log_density, 0)] * 10, start, rng=rng)
    assert ((x > 4) != (start > 4)).mean() > 0.02
    assert mean_agrees(x > 4, 1 / 11)
    assert not mean_agrees(x > 4, 1.2 / 11)


def test_slice_needs_no_width_for_scales_far_apart_or_a_far_start(rng):
    scales = np.array([1e-6, 1, 1e6])
    updates = [gibbs.by_slice(lambda x: standard_normal(x / scales), j) for j in range(3)]
    chains = gibbs.sample(updates, [1, 1e5, 1], 100, rng=rng)
    assert covers(chains.estimate(lambda x: (x / scales) ** 2), 1)


def test_an_endless_slice_is_refused(rng):
    with pytest.raises(MixingError, match="improper"):
        gibbs.sample([gibbs.by_slice(lambda x: -np.logaddexp(0, x), 0)], [0], 5, rng=rng)


def test_metropolis_blocks_use_no_stale_density(rng):
    def log_density(z):
        x, y = z.T
        return np.where((x > 0.1) & (x < 10) & (y > 0) & (y < x), -np.log(x), -np.inf)

    updates = [gibbs.by_metropolis(log_density, j, metropolis.random_walk(sd=2)) for j in (0, 1)]
    estimate = gibbs.sample(updates, [5, 2], 3000, rng=rng, chains=200).estimate()
    assert covers(estimate, [5.05, 2.525])
    assert not covers(estimate, [4.63, 2.12])


def test_a_metropolis_block_keeps_the_hastings_term(rng):
    update = gibbs.by_metropolis(
        lambda x: 2 * np.log(x[:, 1]) - x[:, 1], 1, metropolis.log_walk(sd=0.8)
    )
    x = gibbs.step([update] * 10, rng.gamma(3, size=(10_000, 2)), rng=rng)
    assert mean_agrees(x, 3)


def test_a_block_by_rejection(rng):
    update = gibbs.by_rejection(quadratic, [1, 0], targets.uniform([0, 0], 1), log_bound=np.log(3))
    x = gibbs.step([update], np.zeros((20_000, 2)), rng=rng)
    assert mean_agrees(quadratic_features(x), QUADRATIC)


def test_an_envelope_of_one_and_a_half_is_refused(rng):
    updates = [gibbs.by_rejection(conditional(j), j, UNIT, log_bound=np.log(1.5)) for j in (0, 1)]
    with pytest.raises(EnvelopeError, match=r"is 3, above the bound 1\.5"):
        gibbs.sample(updates, [0.5, 0.5], 1, rng=rng, warmup=0, chains=1)
    with pytest.raises(EnvelopeError, match="too low"):
        gibbs.step(updates, np.full((100, 2), 0.5), rng=rng)


def test_a_conditional_with_a_pole_or_no_mass_is_refused(rng):
    arcsine = targets.from_scipy(stats.beta(0.5, 0.5)).log_density
    with pytest.raises(EnvelopeError, match="unbounded"):
        gibbs.sample([gibbs.by_rejection(arcsine, 0, UNIT, log_bound=5)], [0.5], 1, rng=rng)
    with pytest.raises(PMCError, match="no proposal for block"):
        gibbs.sample([UPDATES["tight"](0)], [0.5, 2], 1, rng=rng)


@pytest.mark.parametrize("kind", ["slice", "metropolis"])
def test_a_start_at_zero_density_names_the_chain(rng, kind):
    with pytest.raises(PMCError, match="chain 1 starts at"):
        gibbs.sample([UPDATES[kind](0)], [[0.1, 0.1], [2, 0.1], [0.1, 0.1]], 5, rng=rng)


def test_warm_up_lasts_as_long_as_the_problem_needs(rng):
    easy = gibbs.sample(normal_pair(0.1), [0, 0], 5000, rng=rng, chains=100)
    hard = gibbs.sample(normal_pair(0.99), [1e6, 1e6], 5000, rng=rng, chains=100)
    assert easy.warmup < 200 < 1000 < hard.warmup
    assert mean_agrees(hard.draws[:, 0], 0)
    cold = gibbs.sample(normal_pair(0.99), [1e6, 1e6], 5000, rng=rng, warmup=0)
    with pytest.raises(MixingError):
        cold.estimate()


def test_an_improper_target_is_refused(rng):
    updates = [(j, lambda x, rng, j=j: rng.normal(x[:, 1 - j])) for j in (0, 1)]
    with pytest.raises(MixingError):
        gibbs.sample(updates, [0, 0], 1000, rng=rng).estimate()


@pytest.mark.parametrize("scan", ["systematic", "random"])
def test_thinning_continuing_and_stepping_all_follow_one_path(scan):
    def run(initial, size, rng, **options):
        return gibbs.sample(normal_pair(0.5), initial, size, rng=rng, scan=scan, **options)

    start, seed = np.zeros((3, 2)), np.random.default_rng
    whole = run(start, 12, seed(1), warmup=0).draws
    first = run(start, 4, rng := seed(1), warmup=2, names=["a", "b"])
    rest = run(first, 2, rng, thin=3)
    np.testing.assert_array_equal(first.draws, whole[:, 2:6])
    np.testing.assert_array_equal(rest.draws, whole[:, 8::3])
    assert (rest.warmup, rest.names) == (0, ("a", "b"))
    stepped = gibbs.step(normal_pair(0.5), start, rng=seed(1), scan=scan)
    np.testing.assert_array_equal(stepped, whole[:, 0])
    assert not start.any()


def test_a_draw_that_edits_its_argument_is_harmless(rng):
    def draw(x, rng):
        x += 1
        return x[:, 0]

    start = np.zeros((3, 2))
    np.testing.assert_array_equal(gibbs.step([(0, draw)], start, rng=rng), [[1, 0]] * 3)
    assert not start.any()


def test_ready_made_updates_take_one_point_densities(rng):
    def log_density(x):
        return -0.5 * x @ x

    options = {"vectorized": False}
    updates = [
        gibbs.by_slice(log_density, 0, **options),
        gibbs.by_metropolis(log_density, 1, metropolis.random_walk(sd=2), **options),
        gibbs.by_rejection(log_density, 2, stats.cauchy(), log_bound=1.4, **options),
    ]
    start = rng.normal(size=(3000, 3)) * [1, 1, 0]
    start = start[standard_normal(start) > -4]  # further out, the loose envelope is slow
    x = gibbs.step(updates[2:], start, rng=rng)
    assert mean_agrees(x[:, 2] ** 2, 1)
    assert mean_agrees(gibbs.step(updates[:2], rng.normal(size=(3000, 3)), rng=rng) ** 2, 1)


@pytest.mark.parametrize("chains", [2, 5])
@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ([(0, lambda x, rng: rng.normal())], "separate draw for each row"),
        ([(0, lambda x, rng: rng.normal(x[1]))], r"x\[:, 0\]"),
        ([([0, 1], lambda x, rng: rng.normal(size=2))], "separate draw for each row"),
        ([(0, lambda x, rng: np.full(len(x), np.nan))], r"returned \[nan\] from the state"),
        ([(2, lambda x, rng: x[:, 0])], "index below 2"),
        ([([0, 0], lambda x, rng: x)], "distinct"),
        ([lambda x, rng: x], "pairs"),
        ([], "pairs"),
        ([gibbs.by_rejection(quadratic, [0, 1], UNIT, log_bound=2)], "1 coordinates"),
    ],
)
def test_bad_updates(rng, updates, message, chains):
    with pytest.raises(PMCError, match=message):
        gibbs.sample(updates, [0.2, 0.2], 5, rng=rng, chains=chains)


def test_a_draw_written_for_one_point_is_refused(rng):
    with pytest.raises(PMCError, match=r"x\[:, 0\]"):
        gibbs.step([(0, lambda x, rng: rng.normal(x[1]))], [[0, 0]], rng=rng)
    updates = [
        (0, lambda x, rng: x[:, 1] / 2 + rng.normal()),
        (1, lambda x, rng: rng.normal(x[:, 0] / 2)),
    ]
    chains = gibbs.sample(updates, [0, 0], 500, rng=rng)
    assert "share random numbers" in chains.summary().problem["x0"]
    with pytest.raises(MixingError, match=r"column 0 .* share random numbers"):
        chains.estimate()
