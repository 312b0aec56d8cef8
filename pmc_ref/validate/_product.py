"""Is an estimator of expectations under a product of densities badly biased?"""

from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import (
    Array,
    Function,
    PointFunction,
    as_array,
    as_count,
    check_function,
    evaluate_h,
)
from pmc_ref.errors import OverlapError, PMCError
from pmc_ref.targets import Target, as_target
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._subject import own_stream

_CAUSES = (
    "a fit too rigid for this h, a consensus that depends on the discrepancy, a discrepancy that "
    "shrinks unevenly (Borel-Kolmogorov), a missing Jacobian, or a factor left out"
)
#: The bias that a right estimator may have, in its own standard deviations.
_ALLOWED = 1.0
_TRUTH_DRAWS = 1_000_000


def check_product(
    estimator: Function,
    target: Target,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    size: int = 5000,
    replicates: int = 50,
    tolerance: float | None = None,
    h: PointFunction | None = None,
) -> Report:
    r"""Test a Product Monte Carlo or fusion estimator against an exact product.

    The estimator runs on new draws of the factors, `replicates` times. Every consistent estimator
    has some bias :math:`b`, so the hypothesis is that it is small beside the estimator's own
    standard deviation, :math:`|b| \le \sigma`. With :math:`R` replicates,
    :math:`\sqrt R \, \bar b / s` is then at worst noncentral t with noncentrality :math:`\sqrt R`
    (Johnson and Welch, 1940, "Applications of the non-central t-distribution", Biometrika 31).
    That is exact for normal estimates, so the false-alarm rate is asymptotic in `size`.

    Parameters
    ----------
    estimator : callable
        ``estimator(samples, h)`` takes draws ``(size, K, p)`` and a function that maps ``(n, p)``
        to ``(n, k)``. It returns an array ``(k,)`` or an `Estimate`.
    target : Target
        The result of `targets.product`.
    rng : numpy.random.Generator
        The source of randomness.
    alpha : float
        The largest probability of failing an estimator whose bias is within its own noise.
    size : int
        The draws of each factor.
    replicates : int
        How often to run the estimator. Fifty expose a bias of about three standard deviations.
    tolerance : float, optional
        The largest bias that a pass may leave unseen, in standard deviations of h under the
        product. The default is a quarter.
    h : callable, optional
        The function to estimate. By default it gives each coordinate, its square, and the products
        of neighbours; or, where the product's moments are unknown, the same of their arctangents.

    Returns
    -------
    Report
        It is inconclusive if the estimator raises `OverlapError`.

    Examples
    --------
    The mean of the factors' draws is not a draw from their product.

    >>> from pmc_ref import targets
    >>> target = targets.product([targets.gaussian(0, 1), targets.gaussian(1, 4)])
    >>> naive = lambda samples, h: h(samples.mean(axis=1)).mean(axis=0)
    >>> check_product(naive, target, rng=np.random.default_rng(0)).verdict
    'fail'
    """
    rng = own_stream(rng)
    judge = Judge(alpha, tolerance, "draws of each factor", _CAUSES, exact=False)
    size, replicates = as_count(size, "size"), as_count(replicates, "replicates", minimum=5)
    check_function(estimator, "estimator")
    if not getattr(target, "factors", None):
        raise PMCError(f"target must come from targets.product, but {target!r} has no factors")
    h, names, truth, truth_error, unit = _question(as_target(target), h, rng)

    factors = [as_target(factor) for factor in target.factors]
    estimates = np.empty((replicates, len(names)))
    for row in estimates:
        samples = np.stack([factor.sample(size, rng=rng) for factor in factors], axis=1)
        try:
            result = estimator(samples, h)
        except OverlapError as error:
            return judge.report("inconclusive", f"the estimator refused: {error}", size)
        value = as_array(getattr(result, "value", result), "the result of estimator")
        if value.size != len(names):
            raise PMCError(
                f"estimator returned shape {value.shape}, but h gives {len(names)} numbers for a "
                "point; it must return an estimate of each"
            )
        if not np.isfinite(value).all():
            return judge.impossible("the estimator returned a value that is not finite", size)
        row[:] = value.ravel()

    from scipy import stats

    root, level = np.sqrt(replicates), judge.alpha / (4 * len(names))
    observed, sd = estimates.mean(axis=0), estimates.std(axis=0, ddof=1)
    bias = np.abs(observed - truth)
    slack = -special.ndtri(level) * truth_error + 1e-6 * unit
    margin = stats.nct.isf(level, replicates - 1, _ALLOWED * root) * sd / root + slack
    stderr, strength = np.hypot(sd / root, truth_error), (bias / margin) ** 2
    table = np.column_stack([truth, observed, stderr, strength])
    evidence = [Evidence(name, *row) for name, row in zip(names, table.tolist(), strict=True)]
    if (bias >= margin).any():
        noise = sd[np.argmax(bias / margin)]
        detail = f" One estimate's standard deviation is only {noise:.2g}."
        return judge.fail(evidence, size, detail)
    unseen = (bias - special.stdtrit(replicates - 1, level) * sd / root + slack) / unit
    worst = int(np.argmax(unseen))
    return judge.accept(evidence, size, float(unseen[worst]), names[worst])


def _question(
    target: Target, h: PointFunction | None, rng: np.random.Generator
) -> tuple[PointFunction, list[str], Array, Array, Array]:
    """Return h, its components' names, their true means with errors, and their spread."""
    p, mean, cov = target.dim, target.mean, target.cov
    known = h is None and bool(np.isfinite(cov).all())
    first, second = np.r_[:p, : p - 1], np.r_[:p, 1:p]

    def function(x: Any) -> Array:
        x = as_array(x, "the argument of h")
        if h is not None:
            return evaluate_h(h, x).reshape(len(x), -1).astype(float)
        x = x if known else np.arctan(x)
        return np.hstack([x, x[:, first] * x[:, second]])

    values = function(target.sample(20_000 if known else _TRUTH_DRAWS // p, rng=rng))
    spread = values.std(axis=0)
    unit = np.where(spread > 0, spread, 1)
    labels = [f"x{j}" if known else f"arctan(x{j})" for j in range(p)]
    labels += [
        f"{labels[i]}^2" if i == j else f"{labels[i]} {labels[j]}"
        for i, j in zip(first, second, strict=True)
    ]
    labels = labels if h is None else [f"h[{k}]" for k in range(len(unit))]
    names = [f"mean of {label}" for label in labels]
    if known:
        truth = np.r_[mean, cov[first, second] + mean[first] * mean[second]]
        return function, names, truth, np.zeros_like(truth), unit
    error = spread / np.sqrt(len(values)) + unit / len(values)
    return function, names, values.mean(axis=0), error, unit
