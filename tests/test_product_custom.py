"""product.estimate with the user's own parts."""

import numpy as np
import pytest

from pmc_ref import PMCError, product
from tests.tolerance import covers

SIZE = 10_000


@pytest.mark.parametrize(
    "parts",
    [
        {"consensus": product.mean},
        {"consensus": lambda x: x[:, 0]},
        {"consensus": lambda x: np.exp(np.log(x).mean(axis=1))},
        {"discrepancy": product.consecutive_differences},
        {"discrepancy": product.norm},
        {"discrepancy": lambda x: np.tanh(x[:, 1] - x[:, 0])},
    ],
)
def test_valid_parts_give_the_gamma_products_mean(parts, rng):
    result = product.estimate(rng.gamma(3, size=(SIZE, 2, 1)), rng=rng, **parts)
    assert covers(result, 2.5)
    assert not covers(result, 3)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"discrepancy": lambda x: np.log(x[:, 1] / x[:, 0])}, "Borel-Kolmogorov"),
        ({"discrepancy": lambda x: x[:, 1] ** 2 - x[:, 0] ** 2}, "Borel-Kolmogorov"),
        ({"discrepancy": lambda x: x[:, 1] - x[:, 0] + 1}, "zero on the diagonal"),
        ({"discrepancy": lambda x: x[:, 1, 0] - x[:, 0, 0]}, "also zero off the diagonal"),
        ({"discrepancy": lambda x: (x[:, 1] - x[:, 0]).sum(axis=1)}, "also zero off the diagonal"),
        ({"consensus": lambda x: x.sum(axis=1)}, "must return x on the diagonal"),
        ({"regressor": product.ols}, "lack of fit"),
    ],
)
def test_invalid_parts_are_refused_with_the_reason(parts, message, rng):
    with pytest.raises(PMCError, match=message):
        product.estimate(rng.gamma(3, size=(SIZE, 2, 2)), rng=rng, **parts)


def test_a_polynomial_mends_the_mean_consensus(rng):
    x = rng.normal(0, [[1], [2]], size=(SIZE, 2, 1))
    parts = {"consensus": product.mean, "regressor": product.polynomial(2)}
    result = product.estimate(x, np.square, rng=rng, **parts)
    assert covers(result, 0.8)
    assert not covers(result, 1.25)


def test_a_regressor_of_your_own_gets_a_standard_error(rng):
    def nearest_tenth(d, y):
        return y[np.abs(d[:, 0]) < np.quantile(np.abs(d), 0.1)].mean(axis=0)

    x = rng.normal([[0], [1]], size=(SIZE, 2, 1))
    result = product.estimate(x, rng=rng, regressor=nearest_tenth)
    assert result.method == "nearest_tenth"
    assert covers(result, 0.5)
    assert not covers(result, 0.9)


@pytest.mark.filterwarnings("ignore:.*(converge|bound)")
@pytest.mark.parametrize("kind", ["network", "gaussian process"])
def test_scikit_learn_models_bend_where_a_line_cannot(kind, rng):
    pytest.importorskip("sklearn")
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.neural_network import MLPRegressor

    model, size = {
        "network": (
            MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", max_iter=50, random_state=0),
            4000,
        ),
        "gaussian process": (GaussianProcessRegressor(alpha=1.0, optimizer=None), 1500),
    }[kind]
    # Two Exp(1) factors give Exp(2). A straight line reads the factors' own mean, 1.
    result = product.estimate(rng.exponential(size=(size, 2, 1)), rng=rng, regressor=model)
    assert result.method == type(model).__name__
    assert covers(result, 0.5)
    assert abs(result.value - 0.5) < abs(result.value - 1)
    assert not hasattr(model, "n_features_in_")  # copies were fitted
