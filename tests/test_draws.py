"""Every accepted form of draws comes out as the same chains."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pmc_ref import PMCError
from pmc_ref._draws import as_draws
from pmc_ref._draws.factors import as_factors


@pytest.fixture
def chains(rng):
    return rng.normal(size=(3, 40, 2))


def test_a_table_with_interleaved_chains(chains):
    table = pd.DataFrame(chains.swapaxes(0, 1).reshape(-1, 2), columns=["a", "b"])
    table = table.assign(chain=np.tile([1, 2, 10], 40), draw=np.repeat(range(40), 3))
    for form in (table, table.set_index(["chain", "draw"])):
        draws = as_draws(form)
        assert draws.names == ("a", "b")
        assert_array_equal(draws.values, chains)


def test_unequal_chains_lose_no_draw(chains):
    table = pd.DataFrame({"x": chains[0, :, 0], "chain": np.arange(40) < 25})
    assert_array_equal(as_draws(table).points, chains[0, :, :1])


def test_an_arviz_posterior(chains):
    xarray = pytest.importorskip("xarray")
    posterior = xarray.Dataset({"beta": (("draw", "chain", "j"), chains.swapaxes(0, 1))})
    draws = as_draws(posterior)
    assert draws.names == ("beta[0]", "beta[1]")
    assert_array_equal(draws.values, chains)


def test_columns_by_name_index_or_variable(chains):
    mapping = {"sigma": chains[..., 0] ** 2, "beta": chains}
    for columns in ("beta", [1, 2], ["beta[0]", -1]):
        assert_array_equal(as_draws(mapping, columns=columns).values, chains)
    with pytest.raises(PMCError, match=r"no column 'mu'; it has sigma, beta\[0\]"):
        as_draws(mapping, columns="mu")


def test_a_tensor_that_tracks_gradients(chains):
    class Tensor:
        def detach(self):
            return chains

    assert_array_equal(as_draws(Tensor()).values, chains)


def test_chains_on_the_second_axis_are_told_from_many_short_chains(rng):
    walks = rng.normal(size=(200, 60, 1)).cumsum(axis=1)
    assert as_draws(walks).values.shape == walks.shape
    with pytest.raises(PMCError, match="emcee"):
        as_draws(rng.normal(size=(200, 60, 1)).cumsum(axis=0))


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ([], "empty"),
        ([[1, 2], [3]], "rectangular"),
        ([1j, 2j], "real numbers"),
        (np.ma.masked_less([1.0, -1.0], 0), "masked"),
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
