"""The three parts of Product Monte Carlo: consensus, discrepancy and regressor.

A consensus maps tuples ``(S, K, p)`` to points ``(S, p)``, and a discrepancy maps them to
``(S, m)``. A regressor takes discrepancies ``(S, m)`` and responses ``(S, q)``, and returns its
fit at zero, ``(q,)``.
"""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, as_array, as_count
from pmc_ref._core.linalg import precision_weights, pseudo_inverse
from pmc_ref._draws import Draws
from pmc_ref._stats.overlap import moments
from pmc_ref.errors import PMCError

type TupleFunction = Callable[[Array], Any]
type Regressor = Callable[[Array, Array], Any]

MAX_TERMS = 5000


def mean(samples: ArrayLike) -> Array:
    r"""Return the consensus :math:`c = \frac1K \sum_k x_k` of each tuple in ``(S, K, p)``.

    This is ``Mean`` in ``product-monte-carlo``.

    Examples
    --------
    >>> mean([[[1.0], [3.0]]])
    array([[2.]])
    """
    x = _tuples(samples)
    return _blend(x, np.multiply.outer(np.full(x.shape[1], 1 / x.shape[1]), np.eye(x.shape[2])))


def weighted_average(weights: Any) -> TupleFunction:
    r"""Make the consensus :math:`c = \sum_k W_k x_k`.

    This is ``WeightedAverage`` in ``product-monte-carlo``.

    Parameters
    ----------
    weights : array_like, shape (K, p, p) or (K,)
        Matrices that sum to the identity, or numbers that sum to one.

    Examples
    --------
    >>> weighted_average([0.75, 0.25])([[[1.0], [3.0]]])
    array([[1.5]])
    """
    given = as_array(weights, "weights").copy()
    if given.ndim != 1 and (given.ndim != 3 or given.shape[1] != given.shape[2]):
        raise PMCError(f"weights has shape {given.shape}; pass (K, p, p) or (K,)")
    identity = 1 if given.ndim == 1 else np.eye(given.shape[1])
    if not (np.abs(given.sum(axis=0) - identity) <= 1e-6 * (1 + np.abs(given).sum(axis=0))).all():
        raise PMCError("weights must sum to the identity, so that equal points give that point")

    def consensus(samples: ArrayLike) -> Array:
        x = _tuples(samples)
        matrices = given if given.ndim == 3 else np.multiply.outer(given, np.eye(x.shape[2]))
        if matrices.shape[:2] != x.shape[1:]:
            raise PMCError(f"weights has shape {given.shape}, but (K, p) is {x.shape[1:]}")
        return _blend(x, matrices)

    return consensus


def precision_weighted(samples: ArrayLike) -> Array:
    r"""Return the consensus with :math:`W_k = (\sum_l \Sigma_l^{-1})^{-1} \Sigma_k^{-1}`.

    Each :math:`\Sigma_k` is the covariance of factor k's draws. For Gaussian factors this makes
    the consensus independent of the differences, so a linear fit is right for every ``h``
    (Scott et al., 2016, "Bayes and big data: the consensus Monte Carlo algorithm").

    Examples
    --------
    The narrow factor has most of the say.

    >>> precision_weighted([[[-1.0], [3.0]], [[0.0], [0.0]], [[1.0], [-3.0]]])
    array([[-0.6],
           [ 0. ],
           [ 0.6]])
    """
    x = _tuples(samples)
    if (x == x[:, :1]).all():  # any weights give the same, so none need to be estimable
        return x[:, 0].copy()
    covs = [moments(Draws(x[np.newaxis, :, k]), f"factor {k}")[1] for k in range(x.shape[1])]
    return _blend(x, precision_weights(np.array(covs))[0])


def anchored_differences(samples: ArrayLike) -> Array:
    r"""Return the discrepancy :math:`(x_2 - x_1, \dots, x_K - x_1)`, of length :math:`(K-1)p`.

    This is ``AnchoredDifferences`` in ``product-monte-carlo``.

    Examples
    --------
    >>> anchored_differences([[[1.0], [3.0], [7.0]]])
    array([[2., 6.]])
    """
    x = _tuples(samples)
    return (x[:, 1:] - x[:, :1]).reshape(len(x), -1)


def consecutive_differences(samples: ArrayLike) -> Array:
    r"""Return the discrepancy :math:`(x_2 - x_1, \dots, x_K - x_{K-1})`.

    It is an invertible linear map of ``AnchoredDifferences`` in ``product-monte-carlo``, so
    `ols` and `polynomial` give the same estimate with either.

    Examples
    --------
    >>> consecutive_differences([[[1.0], [3.0], [7.0]]])
    array([[2., 4.]])
    """
    x = _tuples(samples)
    return np.diff(x, axis=1).reshape(len(x), -1)


def norm(samples: ArrayLike, *, ord: float = 2) -> Array:
    r"""Return the discrepancy :math:`\lVert (x_2 - x_1, \dots, x_K - x_1) \rVert`, as ``(S, 1)``.

    This is ``Norm`` in ``product-monte-carlo``. Zero is at the edge of its range, so a fit must
    extrapolate there.

    Parameters
    ----------
    samples : array_like, shape (S, K, p)
        The tuples.
    ord : float
        The order of the norm, at least 1.

    Examples
    --------
    >>> norm([[[1.0], [4.0], [5.0]]])
    array([[5.]])
    """
    if not ord >= 1:
        raise PMCError(f"ord must be at least 1, not {ord!r}")
    differences = np.abs(anchored_differences(samples))
    largest = differences.max(axis=1, keepdims=True)  # scaling by it avoids underflow
    scaled = differences / np.where(largest > 0, largest, 1)
    return np.asarray(largest * np.linalg.norm(scaled, ord=ord, axis=1, keepdims=True))


def ols(discrepancies: Any, responses: Any) -> Array:
    r"""Return the intercept of a linear least-squares fit, :math:`\bar y - \bar D \hat\beta`.

    This is ``OLS`` in ``product-monte-carlo``, and equals the constant of ``statsmodels.OLS``.

    Examples
    --------
    >>> ols([[1.0], [2.0], [3.0]], [[12.0], [14.0], [16.0]])
    array([10.])
    """
    d, y = as_array(discrepancies, "discrepancies"), as_array(responses, "responses")
    d = d.reshape(len(d), -1)
    if len(d) <= d.shape[1]:
        raise PMCError(f"too few draws: {len(d)} cannot fit {d.shape[1] + 1} coefficients")
    return np.asarray(np.tensordot(intercept_weights(d), y, axes=1))


def polynomial(degree: int) -> Regressor:
    r"""Make the regressor that fits every monomial in :math:`D` up to `degree`, by least squares.

    There are :math:`\binom{m + \text{degree}}{m}` terms; more than 5,000 are refused. For the
    bias and variance of such fits, see Fan and Gijbels, 1996, "Local Polynomial Modelling and Its
    Applications".

    Examples
    --------
    >>> d = np.array([[1.0], [2.0], [3.0], [4.0]])
    >>> polynomial(2)(d, 5 + d**2)
    array([5.])
    """
    degree = as_count(degree, "degree")

    def polynomial_fit(discrepancies: Any, responses: Any) -> Array:
        d = as_array(discrepancies, "discrepancies")
        d = d.reshape(len(d), -1)
        if (count := math.comb(d.shape[1] + degree, degree)) > min(MAX_TERMS, len(d)):
            raise PMCError(
                f"a polynomial of degree {degree} in {d.shape[1]} variables has {count} terms, too "
                f"many for {len(d)} draws (and at most {MAX_TERMS}); lower the degree"
            )
        # Powers of standardised values are far less collinear. The last row is zero's place.
        u = (np.vstack([d, 0 * d[:1]]) - d.mean(axis=0)) / _spread(d)
        terms = np.column_stack(
            [
                u[:, list(columns)].prod(axis=1)
                for power in range(1, degree + 1)
                for columns in itertools.combinations_with_replacement(range(d.shape[1]), power)
            ]
        )
        return ols(terms[:-1] - terms[-1], responses)

    return polynomial_fit


def from_model(model: Any) -> Regressor:
    r"""Make a regressor of any object with ``fit(X, y)`` and ``predict(X)``.

    That includes scikit-learn's ``MLPRegressor`` and ``GaussianProcessRegressor``, which stand in
    for the neural and Gaussian-process regressors of ``product-monte-carlo``.

    A copy :math:`f` of `model` is fitted to each response, and the result is
    :math:`\bar y + s_y f(-\bar D / s_D)`: discrepancies and responses are standardised, so length
    scales and noise levels are in standard deviations. A model that draws random numbers needs its
    own fixed seed to be reproducible.

    Examples
    --------
    >>> class Line:
    ...     def fit(self, x, y):
    ...         self.coefficients = np.polyfit(x[:, 0], y, 1)
    ...     def predict(self, x):
    ...         return np.polyval(self.coefficients, x[:, 0])
    >>> from_model(Line())([[1.0], [2.0], [3.0]], [[12.0], [14.0], [16.0]])
    array([10.])
    """
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise PMCError(f"model must have fit and predict methods; {model!r} does not")

    def model_fit(discrepancies: Any, responses: Any) -> Array:
        d, y = as_array(discrepancies, "discrepancies"), as_array(responses, "responses")
        u = (np.vstack([d, 0 * d[:1]]) - d.mean(axis=0)) / _spread(d)
        at_zero = []
        for response in ((y - y.mean(axis=0)) / _spread(y)).T:
            fresh = copy.deepcopy(model)
            fresh.fit(u[:-1], response)
            at_zero.append(np.ravel(fresh.predict(u[-1:]))[0])
        return np.asarray(y.mean(axis=0) + y.std(axis=0) * at_zero)

    model_fit.__name__ = type(model).__name__
    return model_fit


def intercept_weights(terms: Array) -> Array:
    """Return the w for which ``w @ y`` is the intercept of y's least-squares fit on `terms`."""
    centre = np.full(len(terms), 1 / len(terms)) @ terms
    centred = terms - centre
    return np.asarray(1 / len(terms) - centred @ (pseudo_inverse(centred.T @ centred) @ centre))


def _blend(x: Array, weights: Array) -> Array:
    # Written as x1 + Σ W_k (x_k - x1), so that equal points give that point exactly.
    return np.asarray(x[:, 0] + anchored_differences(x) @ np.hstack(list(weights[1:])).T)


def _tuples(samples: ArrayLike) -> Array:
    x = as_array(samples, "samples")
    if x.ndim != 3 or x.shape[1] < 2:
        raise PMCError(f"samples has shape {x.shape}; pass tuples (S, K, p), with K at least 2")
    return x


def _spread(x: Array) -> Array:
    return np.asarray(np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0))
