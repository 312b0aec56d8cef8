r"""Product Monte Carlo: expectations under a product of densities, from draws of each factor.

Take one draw :math:`X_k` from each factor :math:`\pi_k`. A *consensus* :math:`C` merges the K
points into one, and a *discrepancy* :math:`D` is zero exactly when they agree. Then, under
:math:`\pi^* \propto \pi_1 \cdots \pi_K`,

.. math:: E^*[h(X)] = E[h(C) \mid D = 0],

so a regression of :math:`h(C)` on :math:`D`, read at zero, estimates it. No density is needed.

References
----------
The method is from Pietro Carlotti's ``product-monte-carlo`` package,
https://github.com/PietroCarlotti/PMC.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, check_rng, evaluate_h
from pmc_ref._draws import Columns, FactorsLike
from pmc_ref._draws.factors import as_factors, as_tuples
from pmc_ref._pmc.custom import estimate_with, regress
from pmc_ref._pmc.estimator import Estimator
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.fits import Fitter
from pmc_ref._pmc.parts import (
    Regressor,
    TupleFunction,
    anchored_differences,
    consecutive_differences,
    from_model,
    mean,
    norm,
    ols,
    polynomial,
    precision_weighted,
    weighted_average,
)
from pmc_ref._pmc.trials import apply_part
from pmc_ref._stats.quantiles import as_probabilities, mean_and_sd
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate

__all__ = [
    "anchored_differences",
    "consecutive_differences",
    "estimate",
    "from_model",
    "mean",
    "norm",
    "ols",
    "pmc",
    "polynomial",
    "precision_weighted",
    "quantiles",
    "summary",
    "weighted_average",
]


def pmc(
    samples: FactorsLike,
    h: PointFunction | None,
    *,
    consensus: TupleFunction,
    discrepancy: TupleFunction,
    regressor: Regressor,
) -> Array:
    r"""Apply the definition of Product Monte Carlo to the rows as given.

    This is :math:`\hat m(0)`, where :math:`\hat m` is the regressor's fit of :math:`h(C)` on
    :math:`D`. It is only as right as that fit, and has no error bar: use it to learn or to check
    another implementation, such as ``product-monte-carlo``, and `estimate` to get answers.

    Parameters
    ----------
    samples : array_like, shape (S, K, p), or list of K factors
        Equally many draws of each factor. Each row must hold independent draws.
    h : callable or None
        Maps points ``(n, p)`` to ``(n, ...)``. None is the identity.
    consensus, discrepancy : callable
        Map tuples ``(S, K, p)`` to ``(S, p)`` and to ``(S, m)``.
    regressor : callable or model
        ``regressor(D, y)`` returns the fit at zero, ``(q,)``, for responses ``(S, q)``. An object
        with ``fit`` and ``predict`` goes through `from_model`.

    Returns
    -------
    ndarray
        The estimate, with the trailing shape of `h`.

    Examples
    --------
    The product of N(0, 1) and N(5, 4) has mean 1.

    >>> samples = np.random.default_rng(0).normal([[0], [5]], [[1], [2]], size=(100_000, 2, 1))
    >>> pmc(samples, None, consensus=mean, discrepancy=anchored_differences, regressor=ols).round(1)
    array([1.])
    """
    # 1. Take S draws of each factor.
    tuples = as_tuples(samples)
    # 2. Compute C and D, row by row.
    c = apply_part(consensus, tuples, "consensus")
    d = apply_part(discrepancy, tuples, "discrepancy")
    # 3 and 4. Regress h(C) on D, and read the fit at D = 0.
    y = evaluate_h(h, c).astype(float, copy=False)
    return regress(_as_regressor(regressor), d, y.reshape(len(y), -1)).reshape(y.shape[1:])


def estimate(
    samples: FactorsLike,
    h: PointFunction | None = None,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    consensus: TupleFunction | None = None,
    discrepancy: TupleFunction | None = None,
    regressor: Regressor | None = None,
    extrapolate: bool = False,
) -> Estimate:
    r"""Estimate :math:`E^*[h(X)] = E[h(C) \mid D = 0]`, with a standard error.

    The defaults need no choices, for skewed, bounded, multimodal, heavy-tailed or discrete factors:

    1. Find the axes along which the factors are least Gaussian, and measure how far they are.
    2. Pair the draws many times: at random, near :math:`D = 0`, and near it along each axis.
    3. Regress :math:`h(C)` on :math:`D` in each set. Step 1 says what bias to expect of each fit.
    4. Blend the fits by generalised least squares. The error bar holds their noise and their bias.

    In divide-and-conquer Bayes, each shard must have used the prior to the power :math:`1/K`.

    Parameters
    ----------
    samples : array_like, shape (S, K, p), or list of K factors
        A factor is ``(S_k,)``, ``(S_k, p)``, chains ``(chains, draws, p)``, `Chains`, a DataFrame
        or a mapping. Keep draws in the order in which they were made. Named columns are matched
        by name.
    h : callable, optional
        Maps points ``(n, p)`` to ``(n, ...)``, booleans included. The default is the identity.
    rng : numpy.random.Generator
        For the pairings.
    columns : sequence of str or int, optional
        The shared parameters. By default every column is one.
    consensus, discrepancy, regressor : callable, optional
        Your own parts, as in `pmc`. They are tried on the diagonal, and their result is held
        against the default's. The default parts are `precision_weighted`, the differences between
        the points, and the blend above.
    extrapolate : bool
        Answer even where the factors overlap too little. Beyond their draws they are then taken to
        be Gaussian, and the error bar does not allow for their being otherwise.

    Returns
    -------
    Estimate
        With the fit that had most weight, the effective draws and the overlap.

    Raises
    ------
    OverlapError
        If the factors do not overlap, or the answer would be worth under ten draws.
    MixingError
        If a factor's chains have not mixed, or `h` has no mean.
    PMCError
        For bad input, an invalid part, or a clear lack of fit of the parts named.

    References
    ----------
    The identity is from Carlotti's ``product-monte-carlo``. For local fits, see Fan and Gijbels,
    1996, "Local Polynomial Modelling and Its Applications".

    Examples
    --------
    The product of two Gamma(3, 1) densities is Gamma(5, 1/2), with mean 2.5.

    >>> rng = np.random.default_rng(0)
    >>> result = estimate([rng.gamma(3, size=50_000), rng.gamma(3, size=80_000)], rng=rng)
    >>> result.value.round(1), result.stderr < 0.01
    (array([2.5]), array([ True]))
    """
    check_rng(rng)
    factors = Factors(as_factors(samples, columns), rng)
    fitter = Fitter(factors, rng, extrapolate=extrapolate)
    example = evaluate_h(h, factors.points[0][: factors.dim + 2], finite=False)
    if not example.size:
        raise PMCError(f"h returned nothing: its shape is {example.shape}")
    answer = Estimator(fitter, fitter.default_fits(example[0].size)).means(h)
    if consensus is None and discrepancy is None and regressor is None:
        return answer.whole()
    named = None if regressor is None else _as_regressor(regressor)
    return estimate_with(fitter, h, answer, consensus, discrepancy, named)


def quantiles(
    samples: FactorsLike,
    probabilities: Any = (0.025, 0.5, 0.975),
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    extrapolate: bool = False,
) -> Estimate:
    r"""Estimate each coordinate's quantiles under the product, for a credible interval.

    The quantile at :math:`\alpha` solves :math:`E^*[X \le t] = \alpha`. Each of `estimate`'s fits
    gives one, and inverting the error bar too gives its noise (Woodruff, 1952, "Confidence
    intervals for medians and other position measures", JASA 47). They are then blended as means
    are. Quantiles never cross.

    Parameters
    ----------
    samples, rng, columns, extrapolate
        As in `estimate`.
    probabilities : float or sequence of float
        Each strictly between 0 and 1.

    Returns
    -------
    Estimate
        Of shape ``(len(probabilities), p)``, or ``(p,)`` for one number.

    Examples
    --------
    The product of two Exp(1) densities is Exp(2), with upper quartile log(4) / 2 = 0.693.

    >>> rng = np.random.default_rng(0)
    >>> quantiles(list(rng.exponential(size=(2, 200_000))), 0.75, rng=rng).value.round(1)
    array([0.7])
    """
    levels = as_probabilities(probabilities)
    return _estimator(samples, columns, rng, extrapolate, levels.size).quantiles(levels).whole()


def summary(
    samples: FactorsLike,
    *,
    rng: np.random.Generator,
    columns: Columns = None,
    probabilities: Any = (0.025, 0.5, 0.975),
    extrapolate: bool = False,
) -> dict[str, Estimate]:
    r"""Estimate each coordinate's mean, standard deviation and quantiles under the product.

    The standard deviation is :math:`\sqrt{E^*[X^2] - E^*[X]^2}`, with a delta-method error
    (Oehlert, 1992, "A note on the delta method", The American Statistician 46).

    Parameters
    ----------
    samples, rng, columns, probabilities, extrapolate
        As in `estimate` and `quantiles`.

    Returns
    -------
    dict of Estimate
        Under the keys ``"mean"``, ``"sd"`` and ``"quantiles"``. An entry that `estimate` or
        `quantiles` would refuse is NaN, with an infinite standard error. If that is all of them,
        the refusal is raised.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> summary(rng.normal(size=(20_000, 4, 1)), rng=rng)["sd"].value.round(1)
    array([0.5])
    """
    levels = as_probabilities(probabilities)
    estimator = _estimator(samples, columns, rng, extrapolate, max(levels.size, 2))
    origin = np.median(estimator.points, axis=0)
    centre, sd = mean_and_sd(lambda h: estimator.means(h).partial(), origin)
    sd = replace(sd, stderr=np.where(np.isnan(sd.value), np.inf, sd.stderr))
    points = estimator.quantiles(levels)
    if np.isnan(centre.value).all() and len(points.refusals) == points.spread.size:
        raise points.refusals[0]
    return {"mean": centre, "sd": sd, "quantiles": points.partial()}


def _estimator(
    samples: FactorsLike, columns: Columns, rng: np.random.Generator, extrapolate: bool, each: int
) -> Estimator:
    """Return the default fits, for `each` responses to a column."""
    check_rng(rng)
    fitter = Fitter(Factors(as_factors(samples, columns), rng), rng, extrapolate=extrapolate)
    return Estimator(fitter, fitter.default_fits(each * fitter.factors.dim))


def _as_regressor(regressor: Any) -> Regressor:
    return (
        regressor
        if callable(regressor) and not hasattr(regressor, "fit")
        else from_model(regressor)
    )
