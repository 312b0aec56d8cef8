"""All three samplers against the quadratic density, on problems that Hypothesis draws.

A problem is an affine image x = u A + b of the density on the unit square, and a polynomial h(u)
whose mean is known exactly. Each property has a wrong sampler that the same check must catch.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.polynomial import polynomial
from scipy import stats

from pmc_ref import EnvelopeError, gibbs, metropolis, rejection, targets
from tests.laws import chains_agree, mean_agrees, quadratic
from tests.tolerance import covers

#: The integrals of t**k over (-1/2, 1/2).
POWERS = np.array([(k % 2 == 0) * 0.5**k / (k + 1) for k in range(7)])
#: E[a**i b**j] for i, j up to 4, where (a, b) = u - 1/2 has the density 6 (a² + b²).
MOMENTS = 6 * (np.outer(POWERS[2:], POWERS[:5]) + np.outer(POWERS[:5], POWERS[2:]))
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass
class Problem:
    matrix: np.ndarray
    shift: np.ndarray
    log_constant: float
    #: The coefficients of a**i b**j in h.
    coefficients: np.ndarray
    #: A point of the unit square, away from the zero at its centre.
    first: np.ndarray
    seed: int

    def __post_init__(self):
        self.inverse, self.rng = np.linalg.inv(self.matrix), np.random.default_rng(self.seed)
        self.start = self.first @ self.matrix + self.shift
        corners = CORNERS @ self.matrix + self.shift
        self.low, self.high = corners.min(axis=0), corners.max(axis=0)
        self.width = self.high - self.low
        self.log_normalizer = self.log_constant + np.linalg.slogdet(self.matrix)[1]
        self.truth = [(self.coefficients * MOMENTS).sum(), 2 * 7 / 60, 1 / 80]

    def log_density(self, x):
        return quadratic((x - self.shift) @ self.inverse) + self.log_constant

    def gradient(self, x):
        centred = (x - self.shift) @ self.inverse - 0.5
        return 2 * centred / (centred**2).sum(axis=1, keepdims=True) @ self.inverse.T

    def h(self, x):
        """The drawn polynomial, and two that no example can make blind to a wrong law."""
        a, b = ((x - self.shift) @ self.inverse - 0.5).T
        return np.c_[polynomial.polyval2d(a, b, self.coefficients), a * a + b * b, (a * b) ** 2]

    def exact(self, size):
        return targets.quadratic().sample(size, rng=self.rng) @ self.matrix + self.shift


def pairs(low, high):
    return arrays(float, 2, elements=st.floats(low, high))


@st.composite
def problems(draw):
    angle, shear = draw(st.floats(0, 2 * np.pi)), draw(st.floats(-1, 1))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    units = 10 ** draw(pairs(-4, 4))
    coefficients = draw(arrays(float, (5, 5), elements=st.integers(-3, 3)))
    coefficients[1, 0] += 0.5  # so that h is never constant
    return Problem(
        np.array([[1, shear], [0, 1]]) @ rotation * units,
        draw(pairs(-100, 100)) * units,
        draw(st.floats(-1000, 1000)),
        coefficients * np.outer(*[2.0 ** np.arange(5)] * 2),
        draw(pairs(0.01, 0.99).filter(lambda u: np.abs(u - 0.5).max() > 0.01)),
        draw(st.integers(0, 2**32)),
    )


def few(examples):
    """Shrinking a statistical failure would take minutes, and teach little."""
    return settings(max_examples=examples, phases=[Phase.generate])


@few(12)
@given(problems(), st.floats(0, 0.5), st.booleans(), st.none() | st.floats(0, 1))
def test_rejection_under_any_envelope(problem, margin, is_normal, slack):
    """The ratio to a uniform or a normal density is convex, so its peak is at a corner."""
    if is_normal:
        sd = (0.4 + margin) * problem.width
        proposal = targets.gaussian((problem.low + problem.high) / 2, np.diag(sd**2))
    else:
        proposal = targets.uniform(problem.low - margin * problem.width, problem.high)
    inner = np.clip(CORNERS, 1e-9, 1 - 1e-9) @ problem.matrix + problem.shift
    peak = problem.log_constant + np.log(3) - proposal.log_density(inner).min()

    def sample(log_density, log_bound=None):
        return rejection.sample(log_density, proposal, 6000, rng=problem.rng, log_bound=log_bound)

    result = sample(problem.log_density, None if slack is None else peak + slack)
    assert result.log_bound == pytest.approx(peak + (slack or 0), abs=0.02)
    assert mean_agrees(problem.h(result.draws), problem.truth)
    assert covers(result.log_normalizer, problem.log_normalizer)
    with pytest.raises(EnvelopeError, match="too low"):
        sample(problem.log_density, peak - 0.05)
    # This is what an envelope that was too low would draw from.
    clipped = sample(lambda x: np.minimum(problem.log_density(x), problem.log_constant - 0.5))
    assert not mean_agrees(problem.h(clipped.draws), problem.truth)


def proposal_for(problem, kind, size):
    sd, centre = size * problem.width, (problem.low + problem.high) / 2
    walk = metropolis.random_walk(cov=size**2 * problem.matrix.T @ problem.matrix)
    jump = metropolis.independence(targets.gaussian(centre, np.diag(sd**2)))
    return {
        "walk": metropolis.random_walk(sd=sd),
        "correlated walk": walk,
        "jump": jump,
        "mixture": metropolis.mixture([walk, jump], [1, 2]),
        "path": metropolis.hamiltonian(problem.gradient, sd=sd, step_size=0.3, steps=2, jitter=0.5),
    }[kind]


KINDS = st.sampled_from(["walk", "correlated walk", "jump", "mixture", "path"])


@few(15)
@given(problems(), KINDS, st.floats(0.3, 0.7))
def test_metropolis_steps_keep_the_law_under_any_proposal(problem, kind, size):
    def stays_exact(log_density):
        x, proposal = problem.exact(6000), proposal_for(problem, kind, size)
        for _ in range(10):
            x = metropolis.step(log_density, proposal, x, rng=problem.rng)
        return mean_agrees(problem.h(x), problem.truth)

    assert stays_exact(problem.log_density)
    assert not stays_exact(lambda x: problem.log_density(x) / 8)


@few(8)
@given(problems(), st.sampled_from(["tuned", "gradient"]) | KINDS)
def test_metropolis_finds_the_law_from_any_start(problem, kind):
    options = {"tuned": {}, "gradient": {"gradient": problem.gradient}}.get(kind)
    options = {"proposal": proposal_for(problem, kind, 0.5)} if options is None else options
    chains = metropolis.sample(
        problem.log_density, problem.start, 200, rng=problem.rng, chains=100, **options
    )
    assert chains_agree(chains, problem.h, problem.truth)
    assert not chains_agree(chains, problem.h, np.multiply(problem.truth, [1, 0.9, 1]))


def update_for(problem, j, kind, size):
    if kind == "slice":
        return gibbs.by_slice(problem.log_density, j, width=problem.width[j] * 10 ** (4 * size - 2))
    if kind == "metropolis":
        walk = metropolis.random_walk(sd=problem.width[j] * (0.2 + size / 2))
        return gibbs.by_metropolis(problem.log_density, j, walk)
    proposal = stats.uniform(problem.low[j], problem.width[j])
    log_bound = problem.log_constant + np.log(3 * problem.width[j]) + size
    return gibbs.by_rejection(problem.log_density, j, proposal, log_bound=log_bound)


UPDATES = st.tuples(st.sampled_from(["slice", "metropolis", "rejection"]), st.floats(0.01, 1))


@few(6)
@given(
    problems(), UPDATES, UPDATES, st.permutations([0, 1]), st.sampled_from(["systematic", "random"])
)
def test_gibbs_finds_the_law_under_any_updates_and_scan(problem, first, second, order, scan):
    def agrees(updates, warmup):
        options = {"scan": scan, "chains": 200, "warmup": warmup}
        chains = gibbs.sample(updates, problem.start, 60, rng=problem.rng, **options)
        return chains_agree(chains, problem.h, problem.truth)

    updates = [
        update_for(problem, j, *kind) for j, kind in zip(order, (first, second), strict=True)
    ]
    assert agrees(updates, 150)
    assert not agrees(updates[:1], 10)  # a scan that skips a coordinate
