import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pmc_ref import MixingError, PMCError, gibbs, metropolis, rejection, targets
from tests.laws import (
    QUADRATIC,
    chains_agree,
    mean_agrees,
    quadratic,
    quadratic_features,
    standard_normal,
)
from tests.tolerance import agrees, covers

WALK = metropolis.random_walk(sd=0.5)
seed = np.random.default_rng


def gamma_3(x):
    return np.where(x[:, 0] > 0, 2 * np.log(x[:, 0]) - x[:, 0], -np.inf)


def one_point_normal(x):
    return -0.5 * (x * x).sum()


def after_steps(log_density, proposal, x, rng, steps=20):
    for _ in range(steps):
        x = metropolis.step(log_density, proposal, x, rng=rng)
    return x


@pytest.mark.parametrize(
    "proposal",
    [
        None,
        WALK,
        metropolis.random_walk(cov=[[0.3, 0.2], [0.2, 0.3]]),
        metropolis.log_walk(sd=[1, 1.5]),
        metropolis.independence(targets.gaussian([0.3, 0.6], 0.3)),
        metropolis.mixture([WALK, metropolis.independence(stats.expon([0, 0]))], [1, 3]),
    ],
    ids=["tuned", "sd", "cov", "log", "independence", "mixture"],
)
def test_quadratic_density(rng, proposal):
    chains = metropolis.sample(quadratic, [0.1, 0.2], 2000, rng=rng, proposal=proposal, chains=64)
    assert chains_agree(chains, quadratic_features, QUADRATIC)
    variances = chains.estimate(lambda x: (x - 0.5) ** 2)
    assert covers(variances, 7 / 60)
    assert not covers(variances, 0.0989)  # what dropping the rejections gives


def test_the_hastings_term_of_a_log_walk(rng):
    walk, start = metropolis.log_walk(sd=0.8), rng.gamma(3, size=(5000, 1))
    assert mean_agrees(after_steps(gamma_3, walk, start, rng), 3)
    assert mean_agrees(after_steps(gamma_3, lambda x, r: (walk(x, r)[0], 0), start, rng, 60), 2)


def test_a_proposal_outside_the_support_is_rejected_and_not_redrawn(rng):
    exponential = targets.from_scipy(stats.expon()).log_density
    x = after_steps(exponential, metropolis.random_walk(sd=1), rng.exponential(size=(5000, 1)), rng)
    assert mean_agrees(x, 1)
    assert not mean_agrees(x, 1.18)


@pytest.mark.parametrize(("jacobian", "mean"), [(1, 0.25), (0, 0.2)])
def test_a_beta_on_the_logit_scale(rng, jacobian, mean):
    def log_density(t):
        return (2 + jacobian) * special.log_expit(t) + (8 + jacobian) * special.log_expit(-t)

    estimate = metropolis.sample(log_density, 0.0, 500, rng=rng).estimate(special.expit)
    assert covers(estimate, mean)
    assert not covers(estimate, 0.45 - mean)


def test_each_row_can_have_its_own_data(rng):
    theta = rng.normal(size=(10_000, 1))
    y = rng.normal(theta)

    def log_posterior(x):
        return standard_normal(x) + standard_normal(y - x)

    proposal = metropolis.mixture([WALK, metropolis.independence(stats.norm())])
    assert mean_agrees(after_steps(log_posterior, proposal, theta, rng) * y, 1)


def test_acceptance_rate_has_its_closed_form(rng):
    walk, start = metropolis.random_walk(sd=2), rng.normal(size=(20_000, 1))
    chains = metropolis.sample(standard_normal, start, 5, rng=rng, proposal=walk, warmup=0)
    assert agrees(chains.acceptance_rate, 2 / np.pi * np.arctan(2 / 2), 0.5 / np.sqrt(len(start)))
    assert chains.acceptance_rate == (np.diff(np.c_[start, chains.draws[..., 0]]) != 0).mean()
    assert mean_agrees(chains.draws[:, -1] ** 2, 1)  # accepting everything would give 21


@pytest.mark.parametrize(("log_ratio", "expected"), [(1e3, [1, 2, 3]), (-np.inf, [0, 0, 0])])
def test_the_textbook_case_with_a_forced_outcome(rng, log_ratio, expected):
    def proposal(x, rng):
        x += 1  # in place, which must be harmless
        return x, log_ratio

    start = np.zeros((1, 1))
    chains = metropolis.sample(standard_normal, start, 3, rng=rng, proposal=proposal, warmup=0)
    np.testing.assert_array_equal(chains.draws, np.reshape(expected, (1, 3, 1)))
    assert not start.any()


def test_sd_and_cov_mean_what_they_say(rng):
    cov = np.array([[4, -1], [-1, 1]])
    for walk, expected in [({"cov": cov}, cov), ({"sd": [2, 3]}, np.diag([4, 9]))]:
        y, log_ratio = metropolis.random_walk(**walk)(np.zeros((20_000, 2)), rng)
        assert mean_agrees(y[:, :, None] * y[:, None], expected)
        assert not log_ratio.any()
    with pytest.raises(TypeError):
        metropolis.random_walk(2.0)


def test_each_chain_picks_from_a_mixture_by_itself(rng):
    parts = [lambda x, rng, k=k: (x + k, -k) for k in (1, 2, 3)]
    y, log_ratio = metropolis.mixture(parts, [1, 0, 3])(np.zeros((10_000, 1)), rng)
    assert set(y.ravel()) == {1, 3}
    assert mean_agrees(y == 1, 0.25)
    np.testing.assert_array_equal(log_ratio, -y[:, 0])


@settings(max_examples=8)
@given(st.floats(-1e4, 1e4), st.integers(1, 4), st.sampled_from([None, WALK]), st.integers(0, 99))
def test_an_added_constant_changes_nothing(constant, p, proposal, number):
    plain, shifted = (
        metropolis.sample(f, np.ones(p), 20, rng=seed(number), proposal=proposal).draws
        for f in (standard_normal, lambda x: standard_normal(x) + constant)
    )
    np.testing.assert_allclose(shifted, plain, atol=1e-9)


def test_a_tuned_run_is_its_frozen_proposal_stepped(rng):
    first = metropolis.sample(gamma_3, [1], 5, rng=rng, names="rate")
    first = pickle.loads(pickle.dumps(first))
    rest = metropolis.sample(gamma_3, first, 4, rng=seed(1), thin=3)
    assert (rest.warmup, rest.proposal, rest.names) == (0, first.proposal, ("rate",))
    x, rng = first.draws[:, -1], seed(1)
    for i in range(4):
        x = after_steps(gamma_3, first.proposal, x, rng, 3)
        np.testing.assert_array_equal(rest.draws[:, i], x)


class Tensor:
    """What a CPU tensor that tracks gradients looks like from outside."""

    def __init__(self, values):
        self.values = values

    def detach(self):
        return self.values.astype(np.float32)


def test_the_same_draws_from_any_form_of_the_same_problem():
    start = np.array([[0, 1], [2, 3], [1, 1]])

    def run(log_density=standard_normal, initial=start, **options):
        return metropolis.sample(log_density, initial, 10, rng=seed(1), warmup=40, **options)

    def editing(x):
        x *= x
        return -0.5 * x.sum(axis=1)

    expected = run(initial=start.astype(float)).draws
    table = run(initial=pd.DataFrame(start, columns=["a", "b"]))
    assert list(table.summary().index) == ["a", "b"]
    for chains in [
        table,
        run(),
        run(initial=start.astype(np.float32)),
        run(initial=Tensor(start)),
        run(editing),
        run(workers=2),
        run(one_point_normal, vectorized=False),
        run(one_point_normal, vectorized=False, workers=2),
        run(one_point_normal, vectorized=False, workers=lambda f, x: [f(row) for row in x]),
    ]:
        np.testing.assert_array_equal(chains.draws, expected)


class CountsItsTrips:
    trips = 0

    def __call__(self, x):
        return one_point_normal(x)

    def __reduce__(self):
        CountsItsTrips.trips += 1
        return CountsItsTrips, ()


def test_workers_get_the_density_once_and_not_at_every_step(rng):
    options = {"proposal": WALK, "warmup": 0, "vectorized": False, "workers": 2}
    metropolis.sample(CountsItsTrips(), [0], 50, rng=rng, **options)
    assert 1 <= CountsItsTrips.trips <= 3


def test_separated_modes_are_refused_under_a_local_proposal(rng):
    target = targets.gaussian_mixture([0.2, 0.8], [-10, 10], [1, 1])
    chains = metropolis.sample(target.log_density, [[-10], [10]] * 4, 500, rng=rng, proposal=WALK)
    with pytest.raises(MixingError):
        chains.estimate()


def test_memory_grows_only_with_the_draws(rng):
    tracemalloc.start()
    chains = metropolis.sample(standard_normal, [0] * 5, 400, rng=rng, chains=500, thin=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * chains.draws.nbytes


SAMPLERS = [
    lambda **options: metropolis.sample(standard_normal, [0], 30, proposal=WALK, **options),
    lambda **options: gibbs.sample([gibbs.by_slice(standard_normal, 0)], [0], 30, **options),
    lambda **options: rejection.sample(standard_normal, stats.norm(0, 2), 30, **options),
]


@pytest.mark.parametrize("sample", SAMPLERS)
def test_progress_is_shown_only_on_request_and_changes_nothing(sample, capsys):
    quiet = sample(rng=seed(1))
    assert capsys.readouterr() == ("", "")
    np.testing.assert_array_equal(sample(rng=seed(1), progress=True).draws, quiet.draws)
    out, err = capsys.readouterr()
    assert not out
    assert "#] 30/30" in err


@pytest.mark.parametrize("sample", SAMPLERS)
def test_rng_must_be_a_generator(sample):
    with pytest.raises(TypeError, match="default_rng"):
        sample(rng=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_density": lambda x: 2 * np.log(x[:, 0]) - x[:, 0]}, r"nan at the point \[-.* -inf"),
        ({"log_density": lambda x: np.where(x[:, 0] < 0, np.inf, 0)}, r"inf at the point"),
        ({"log_density": gamma_3, "initial": [[1], [1], [-1]]}, r"chain 2 starts at \[-1"),
        ({"log_density": lambda x: x[0] ** 2 + x[1] ** 2}, "vectorized=False"),
        ({"log_density": lambda x: x[0] ** 2 + x[1] ** 2, "chains": 2}, "vectorized=False"),
        ({"log_density": one_point_normal, "chains": 1}, "vectorized=False"),
        ({"log_density": lambda x: x, "vectorized": False}, "one number"),
        ({"log_density": lambda x: 0, "vectorized": False, "workers": 2}, "top of a module"),
        ({"log_density": targets.quadratic()}, "target.log_density"),
        ({"initial": [[0, 0], [0, np.nan]]}, "chain 1"),
        ({"initial": np.zeros((2, 3, 2))}, r"\(chains, p\)"),
        ({"initial": np.zeros((3, 2)), "chains": 4}, "3 rows"),
        ({"proposal": lambda x, rng: x + 1}, r"\(y, 0\) if symmetric"),
        ({"proposal": lambda x, rng: (x[0], 0)}, "shapes"),
        ({"proposal": lambda x, rng: (x, np.nan)}, "log ratio nan"),
        ({"proposal": stats.norm()}, "metropolis.independence"),
        ({"proposal": metropolis.random_walk(sd=[1, 1, 1])}, "3 coordinates"),
        ({"proposal": metropolis.independence(stats.norm())}, "drew shape"),
        ({"proposal": metropolis.log_walk(sd=1), "initial": [1, -1]}, "positive"),
        ({"size": 0}, "size must be"),
        ({"thin": 1.5}, "thin must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"names": ["a", "a"]}, "2 different names"),
    ],
)
def test_bad_input(rng, change, message):
    arguments = {"log_density": standard_normal, "initial": [1, 1], "size": 10}
    with pytest.raises(PMCError, match=message):
        metropolis.sample(**(arguments | change), rng=rng)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: metropolis.random_walk(), "exactly one"),
        (lambda: metropolis.random_walk(sd=1, cov=np.eye(2)), "exactly one"),
        (lambda: metropolis.random_walk(sd=np.eye(2)), "cov="),
        (lambda: metropolis.random_walk(sd=0), "positive"),
        (lambda: metropolis.random_walk(cov=[1, 2]), "sd="),
        (lambda: metropolis.random_walk(cov=[[1, 0], [1, 1]]), "Cholesky"),
        (lambda: metropolis.random_walk(cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: metropolis.mixture([WALK, WALK], [2, -1]), "non-negative"),
        (lambda: metropolis.mixture([]), "at least one"),
    ],
)
def test_bad_proposals(make, message):
    with pytest.raises(PMCError, match=message):
        make()


def test_one_random_number_for_all_chains_is_refused(rng):
    def run(size):
        def proposal(x, rng):
            return x + rng.normal(size=size), 0

        return metropolis.sample(standard_normal, [0], 2000, rng=rng, proposal=proposal)

    assert covers(run((32, 1)).estimate(), 0)
    with pytest.raises(MixingError, match="share random numbers"):
        run(None).estimate()


def test_scipys_multivariate_density_works_for_one_chain(rng):
    law, walk = stats.multivariate_normal([0, 3]), metropolis.random_walk(sd=1.5)
    chains = metropolis.sample(law.logpdf, [[0, 0]], 4000, rng=rng, proposal=walk)
    assert covers(chains.estimate(), [0, 3])
    with pytest.raises(PMCError, match="vectorized=False"):
        metropolis.step(lambda x: -np.sum(x[1:] ** 2), walk, [[0, 0]], rng=rng)
