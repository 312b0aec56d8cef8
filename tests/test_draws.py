"""Every accepted form of draws comes out as the same chains, and an ambiguous one is refused."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from pmc_ref import Draws, PMCError, as_draws, diagnostics, read_draws
from pmc_ref._draws.factors import as_factors
from pmc_ref.chains import Chains


@pytest.fixture
def chains(rng):
    return rng.normal(size=(3, 40, 2))


@pytest.fixture
def table(chains):
    places = {"chain": np.repeat([1, 2, 10], 40), "draw": np.tile(range(40), 3)}
    return pd.DataFrame(chains.reshape(-1, 2), columns=["a", "b"]).assign(**places)


@pytest.fixture(params=["DataFrame", "file"])
def either(request, tmp_path):
    """Reads a DataFrame, directly or through its CSV file. The two must mean the same."""

    def through_file(frame, **options):
        frame.to_csv(tmp_path / "x.csv")
        return read_draws(tmp_path / "x.csv", **options)

    return as_draws if request.param == "DataFrame" else through_file


def autoregressive(rng, chains, draws, correlation, p=2):
    noise = rng.normal(size=(chains, draws, p))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def test_labels_put_rows_in_order(table, chains, either, rng):
    shuffled = table.sample(frac=1, random_state=rng)
    for form in (table, shuffled, shuffled.set_index(["chain", "draw"])):
        draws = either(form)
        assert draws.names == ("a", "b")
        assert_array_equal(draws.values, chains)


def test_warmup_is_dropped_from_each_chain(table, chains, either):
    assert_array_equal(either(table, warmup=15).values, chains[:, 15:])
    unequal = either(table[:-5], warmup=15)
    assert_array_equal(unequal.values, [chains[:, 15:].reshape(-1, 2)[:-5]])
    with pytest.raises(PMCError, match="nothing is left"):
        either(table, warmup=40)


OWN_COLUMNS = {
    "Stan": ["lp__", "accept_stat__"],
    "Turing": ["lp", "n_steps", "is_accept", "acceptance_rate", "log_density", "step_size"],
    "BEAST": ["posterior", "prior", "likelihood", "treeLikelihood", "coalescent"],
    "emcee": ["log_prob", "log_prior"],
}


@pytest.mark.parametrize("producer", OWN_COLUMNS)
def test_a_samplers_own_columns_are_not_parameters(producer, table, either, rng):
    own = {label: rng.random(120) for label in OWN_COLUMNS[producer]}
    frame = table.assign(**own, **{"Unnamed: 0": range(120), "step": table["draw"] * 5})
    assert either(frame).names == ("a", "b")


def test_parameters_may_have_names_that_samplers_use(table, either, rng):
    frame = table[["a"]].assign(
        **{n: rng.random(120) for n in ("draw", "prior", "step_size", "x_dim_0")}
    )
    assert either(frame).names == tuple(frame.columns)
    named = either(frame.assign(weight=1.5, lp=2.5), columns=["weight", "lp"])
    assert (named.names, named.weights, named.log_density) == (("weight", "lp"), None, None)


@pytest.mark.parametrize("label", ["weight", "weights", "log_weight", ".log_weight", "logwt"])
def test_a_conventional_column_is_the_weights(label, table, either, rng):
    weights = rng.exponential(size=120)
    frame = table.assign(**{label: np.log(weights) - 900 if "log" in label else weights})
    draws = either(frame.sample(frac=1, random_state=rng), columns="a")
    assert_allclose(draws.weights.ravel() / draws.weights.sum(), weights / weights.sum())
    assert repr(label) in draws.notes[0]
    assert either(frame, weights=False).names == ("a", "b", label)


def test_weights_that_happen_to_count_are_still_weights(table, either):
    assert_array_equal(either(table.assign(weight=range(120))).weights.ravel(), range(120))


def test_weights_and_densities_follow_their_rows(table, chains, rng):
    shuffled = table.sample(frac=1, random_state=rng)
    first = as_draws(shuffled, weights=shuffled["a"] ** 2, log_density=shuffled["b"])
    other = as_draws(table[["b", "a"]])
    for draws in (first, as_draws(first, columns="a"), as_factors([other, first])[1]):
        assert_array_equal(draws.weights, chains[..., 0] ** 2)
        assert_array_equal(draws.log_density, chains[..., 1])
        assert draws.log_density_given
    assert as_factors([other, as_draws(chains, weights=first.weights)])[1].weights is not None


def test_what_a_stored_density_depends_on_is_remembered(table, either):
    frame = table.assign(lp__=-(table["a"] ** 2), mine=-(table["b"] ** 2))
    found = either(frame, columns="a")
    assert (found.jacobian, found.log_density_given, found.dropped) == (True, False, ("b", "mine"))
    given = either(frame, log_density="mine")
    assert (given.jacobian, given.log_density_given, given.dropped) == (False, True, ())
    assert as_draws(given, columns="b").dropped == ("a",)
    assert either(table.assign(lp__=0)).log_density is None


def test_a_variable_called_weight(chains):
    positive = {"mu": chains[..., 0], "weight": chains[..., 1] ** 2}
    with pytest.raises(PMCError, match="could be a parameter, or weights"):
        as_draws(positive)
    assert as_draws(positive, weights="weight").names == ("mu",)
    for draws in (
        as_draws(positive, weights=False),
        as_draws(positive | {"weight": chains[..., 1]}),
        as_draws(Chains(chains**2, names=("mu", "weight"))),
    ):
        assert (draws.names, draws.weights) == (("mu", "weight"), None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, -1, 1]}, "-1 as the weight of draw 1"),
        ({"weights": [1, np.nan, 1]}, "NaN as the weight"),
        ({"log_weights": [0, np.inf, 0]}, "inf as the log weight"),
        ({"weights": [0, 0, 0]}, "every weight"),
        ({"weights": [1, 2]}, "one number for each draw"),
        ({"weights": [1, 1, 1], "log_weights": [0, 0, 0]}, "not both"),
        ({"log_density": [0, -np.inf, 0]}, "-inf as the log density"),
        ({"log_density": "lp"}, "no column 'lp'"),
        ({"chains": 2}, "not 2 equal chains"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(PMCError, match=message):
        as_draws([0.1, 0.2, 0.3], **options)


def test_two_columns_of_weights_must_agree(table):
    frame = table.assign(weight=np.exp(table["a"]), log_weight=table["a"])
    assert as_draws(frame).names == ("a", "b")
    with pytest.raises(PMCError, match="different weights"):
        as_draws(frame.assign(log_weight=table["b"]))


@pytest.fixture
def posterior(chains):
    xarray = pytest.importorskip("xarray")
    variables = {
        "mu": (("chain", "draw"), chains[..., 0] + 5),
        "beta": (("draw", "school", "chain"), chains.transpose(1, 2, 0)),
    }
    places = {"chain": range(3), "draw": range(40), "school": ["north", "east"]}
    return xarray.Dataset(variables, places)


def test_xarray_goes_by_the_names_of_its_dimensions(posterior, chains):
    xarray = pytest.importorskip("xarray")
    statistics = xarray.Dataset({"lp": posterior["mu"].T})
    tree = xarray.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    for form in (posterior, posterior["beta"], posterior.stack(sample=("draw", "chain")), tree):
        draws = as_draws(form, columns="beta")
        assert draws.names == ("beta[north]", "beta[east]")
        assert_array_equal(draws.values, chains)
    assert_array_equal(draws.log_density, chains[..., 0] + 5)
    assert draws.jacobian
    assert_array_equal(diagnostics.rhat(posterior["mu"]), diagnostics.rhat(chains[..., :1] + 5))


def test_factors_are_matched_by_their_coordinates(posterior):
    first, second = as_factors([posterior, posterior.isel(school=[1, 0])])
    assert_array_equal(first.values, second.values)


def test_a_long_table_gives_a_column_for_each_element(posterior, either, rng):
    expected = as_draws(posterior)
    frame = posterior.to_dataframe()
    for form in (frame, frame.reset_index().sample(frac=1, random_state=rng)):
        draws = either(form)
        assert set(draws.names) == set(expected.names)
        assert_array_equal(as_draws(draws, columns=expected.names).values, expected.values)
    with pytest.raises(PMCError, match="several rows for the same chain and draw"):
        either(frame[1:])


def test_a_tidy_table_is_named_by_its_variables(table, chains, either):
    draws = either(table.melt(["chain", "draw"], var_name="Parameter"))
    assert draws.names == ("a", "b")
    assert_array_equal(draws.values, chains)
    with pytest.raises(PMCError, match="if those are chains"):
        either(table.rename(columns={"chain": "run"}))


def test_columns_by_name_index_or_variable(chains):
    mapping = {"sigma": chains[..., 0] ** 2, "beta": chains}
    for columns in ("beta", [1, 2], ["beta[0]", -1]):
        assert_array_equal(as_draws(mapping, columns=columns).values, chains)
    with pytest.raises(PMCError, match=r"no column 'mu'; it has sigma, beta\[0\]"):
        as_draws(mapping, columns="mu")
    stan = pd.DataFrame(np.eye(4) / 2, columns=["z.real", "z.imag", "z.mean", "z2"])
    assert as_draws(stan, columns="z").names == ("z.real", "z.imag")


def test_a_tensor_that_tracks_gradients(chains):
    assert_array_equal(as_draws(SimpleNamespace(detach=lambda: chains)).values, chains)


@pytest.mark.parametrize("steps", [8, 32, 500])
def test_emcees_layouts_are_refused_until_they_are_settled(steps, rng):
    walks = autoregressive(rng, 32, steps, 0.95)
    stacked = walks.swapaxes(0, 1)
    for form in (stacked, stacked.reshape(-1, 2), pd.DataFrame(stacked.reshape(-1, 2))):
        with pytest.raises(PMCError, match=r"emcee.*np\.swapaxes.*chains="):
            as_draws(form)
        draws = as_draws(form, chains=32, log_density=stacked[..., 0].ravel())
        assert_array_equal(draws.values, walks)
        assert_array_equal(draws.log_density, walks[..., 0])
    assert_array_equal(as_draws(walks.reshape(-1, 2), chains=32).values, walks)


@pytest.mark.parametrize("correlation", [-0.95, -0.5, 0, 0.9, 0.999])
def test_ordinary_chains_are_never_doubted(correlation, rng):
    for shape in [(4, 1000), (8, 500), (32, 200), (200, 60)]:
        x = np.exp(autoregressive(rng, *shape, correlation, p=8))
        assert as_draws(x).values.shape == x.shape
        assert as_draws(x.reshape(-1, 8)).values.shape == (1, x.size // 8, 8)


def test_a_shrinking_spread_is_not_taken_for_a_layout(rng):
    spread = np.exp(-np.arange(4000) / 100)[:, np.newaxis]
    for _ in range(20):
        assert as_draws(spread * rng.choice([-1, 1], (4000, 8))).values.shape == (1, 4000, 8)


def test_faults_of_a_sampler_are_not_taken_for_a_layout(rng):
    x = rng.normal(size=(1, 1000, 2))
    copies, apart = x.repeat(4, axis=0), rng.normal(size=(8, 100, 2)) + np.arange(8)[:, None, None]
    for draws in (
        copies,
        apart,
        np.tile(x[0, :50], (20, 1)),
        stats.qmc.Sobol(3, rng=rng).random(1024),
    ):
        assert_array_equal(as_draws(draws).points, draws.reshape(-1, draws.shape[-1]))


@pytest.mark.parametrize("shape", [(4000, 4), (500, 1000)])
def test_numpyros_flat_vector_is_not_pooled(shape, rng):
    b = rng.normal(size=shape).cumsum(axis=1) / 10 + 0.2 * np.arange(shape[1])
    with pytest.raises(PMCError, match="group_by_chain=True"):
        as_draws({"b": b})
    assert_array_equal(as_draws({"b": b}, chains=1).points, b)
    assert_array_equal(as_draws({"b": b, "c": b[:, 0]}, columns="b").points, b)


def test_a_mapping_of_many_short_chains(rng):
    walks = autoregressive(rng, 200, 60, 0.9, p=1)
    assert_array_equal(as_draws({"x": walks[..., 0]}).values, walks)


def test_samplers_go_in_as_they_are(chains):
    emcee = pytest.importorskip("emcee")
    sampler = emcee.EnsembleSampler(8, 2, lambda x: -(x**2).sum())
    sampler.run_mcmc(chains[0, :8], 5)
    draws = as_draws(sampler)
    assert draws.values.shape == (8, 5, 2)
    assert_allclose(draws.log_density, -(draws.values**2).sum(axis=2))

    nested = as_draws({"samples": chains[0], "logwt": np.log(np.arange(1, 41)), "niter": 40})
    assert_allclose(nested.weights, [np.arange(1, 41) / 20.5])


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ([], "empty"),
        ([[1, 2], [3]], "rectangular"),
        ([1j, 2j], "real numbers"),
        (np.ma.masked_less([1.0, -1.0], 0), "masked"),
        (np.zeros((4, 1000)), r"for \(chains, draws\)"),
        (Draws(np.zeros((5, 2))), "Make it with as_draws"),
        ({"a": np.zeros((4, 100)), "b": np.zeros((4, 90))}, "must start with the same"),
        ({"prior": {"a": [1, 2]}}, "no posterior"),
        (pd.DataFrame({"a": ["x", "y"]}), "column 'a'"),
        (pd.DataFrame({"a": [1, np.inf]}), "inf in column 'a', draw 1"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column called 'a'"),
    ],
)
def test_bad_draws_are_named(draws, message):
    with pytest.raises(PMCError, match=message):
        as_draws(draws)


def test_factors_with_different_names_ask_for_columns(chains):
    first, second = (pd.DataFrame(chains[0], columns=["mu", own]) for own in "ab")
    with pytest.raises(PMCError, match=r"all have mu, but only some have a, b.*columns="):
        as_factors([first, second])
