import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import linalg

from pmc_ref import PMCError, finite, gibbs, metropolis
from tests.laws import counts_agree

tables = hnp.arrays(
    float, hnp.array_shapes(min_dims=1, max_dims=3, max_side=3), elements=st.floats(0.01, 1)
)
seeds = st.integers(0, 2**32)


@st.composite
def problems(draw):
    """A target with perhaps some empty states, and an asymmetric proposal with one-way moves."""
    n = draw(st.integers(2, 5))
    weights = draw(hnp.arrays(float, n, elements=st.integers(0, 9), fill=st.nothing()))
    weights[0] += 1
    g = draw(hnp.arrays(float, (n, n), elements=st.integers(0, 4), fill=st.nothing())) + np.eye(n)
    return weights, g / g.sum(axis=1, keepdims=True)


def test_a_three_state_kernel_worked_by_hand():
    kernel = finite.metropolis_matrix([1, 2, 4], (1 - np.eye(3)) / 2)
    assert kernel == pytest.approx(np.array([[0, 4, 4], [2, 2, 4], [1, 2, 5]]) / 8)


@given(problems())
def test_metropolis_is_in_detailed_balance(problem):
    weights, g = problem
    kernel = finite.metropolis_matrix(weights, g)
    assert kernel.min() >= 0
    assert kernel.sum(axis=1) == pytest.approx(1)
    assert finite.balance_residual(kernel, weights) == pytest.approx(0, abs=1e-15)
    assert weights @ kernel == pytest.approx(weights)


def test_a_cycle_is_stationary_without_detailed_balance():
    cycle = np.roll(np.eye(3), 1, axis=1)
    assert finite.stationary(cycle) == pytest.approx(1 / 3)
    assert finite.balance_residual(cycle, [1, 1, 1]) == pytest.approx((cycle - cycle.T) / 3)


def next_states(weights, proposal, start, rng):
    def log_density(x):
        return np.log(weights[x[:, 0].astype(int)])

    moved = metropolis.step(log_density, proposal, np.full((10_000, 1), start), rng=rng)
    return np.bincount(moved[:, 0].astype(int), minlength=len(weights))


@given(problems(), seeds)
def test_metropolis_step_matches_its_matrix(problem, seed):
    weights, g = problem
    kernel, rng = finite.metropolis_matrix(weights, g), np.random.default_rng(seed)
    for start in np.flatnonzero(weights):
        assert counts_agree(next_states(weights, finite.proposal(g), start, rng), kernel[start])


def test_a_step_without_the_hastings_term_does_not_match(rng):
    weights, g = np.ones(2), np.array([[0.1, 0.9], [0.5, 0.5]])
    counts = next_states(weights, lambda x, rng: (finite.proposal(g)(x, rng)[0], 0), 0, rng)
    assert not counts_agree(counts, finite.metropolis_matrix(weights, g)[0])


@given(tables)
def test_both_scans_are_stationary_and_the_random_one_is_reversible(table):
    for scan in ("systematic", "random"):
        kernel = finite.gibbs_matrix(table, scan=scan)
        assert finite.stationary(kernel) == pytest.approx(table.ravel() / table.sum())
    assert finite.balance_residual(kernel, table) == pytest.approx(0, abs=1e-15)


@given(tables)
def test_one_block_of_everything_draws_independently(table):
    kernel = finite.gibbs_matrix(table, [range(table.ndim)])
    assert kernel == pytest.approx(np.tile(table.ravel() / table.sum(), (table.size, 1)))


@pytest.mark.parametrize(("scan", "other"), [("systematic", "random"), ("random", "systematic")])
def test_gibbs_step_matches_its_matrix(rng, scan, other):
    table = np.array([[4.0, 1], [2, 3]])

    def update(j):
        chance = np.take(table, 1, axis=j) / table.sum(axis=j)
        return j, lambda x, rng: rng.random(len(x)) < chance[x[:, 1 - j].astype(int)]

    for start in range(4):
        x = gibbs.step([update(0), update(1)], [divmod(start, 2)] * 20_000, rng=rng, scan=scan)
        counts = np.bincount((x @ [2, 1]).astype(int), minlength=4)
        assert counts_agree(counts, finite.gibbs_matrix(table, scan=scan)[start])
        assert not counts_agree(counts, finite.gibbs_matrix(table, scan=other)[start])


@given(st.integers(1, 8), seeds)
def test_stationary_matches_scipys_null_space(n, seed):
    kernel = np.random.default_rng(seed).dirichlet(np.ones(n), size=n)
    vector = linalg.svd(kernel.T - np.eye(n))[2][-1]
    assert finite.stationary(kernel) == pytest.approx(vector / vector.sum())


def test_stationary_keeps_tiny_probabilities_and_drops_transient_states():
    weights = np.array([0, 1, 1e-30, 1e-60])
    kernel = finite.metropolis_matrix(weights, np.full((4, 4), 0.25))
    assert finite.stationary(kernel) == pytest.approx(weights, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: finite.stationary(np.eye(2)), "more than one stationary"),
        (lambda: finite.stationary([[0.5, 1], [0.5, 0]]), "row 0 .* sum to 1"),
        (lambda: finite.metropolis_matrix([1, 2, 3], np.eye(2)), "each of the 3 states"),
        (lambda: finite.metropolis_matrix([1, -2], np.eye(2)), "non-negative"),
        (lambda: finite.gibbs_matrix(np.ones((100, 100))), "10,000 states"),
        (lambda: finite.gibbs_matrix(np.ones((2, 2)), [2]), "index below 2"),
        (lambda: finite.proposal(np.eye(2))(np.array([[0.5]]), None), "0 to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(PMCError, match=message):
        call()
