"""Does a transition leave the posterior of the user's own model invariant?"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, as_array
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import as_target
from pmc_ref.validate._predictor import fit_predictor
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._step import CAUSES, Step, judge_step
from pmc_ref.validate._subject import (
    PILOT,
    Function,
    Layout,
    UserStatistics,
    as_points,
    named_functions,
    own_stream,
    user_values,
)


def check_posterior(
    prior: Any,
    simulate: Function,
    step: Function,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    budget: int | None = None,
    tolerance: float | None = None,
    statistics: UserStatistics = None,
    vectorized: bool = True,
) -> Report:
    r"""Test a transition for the posterior of a Bayesian model, with no exact posterior at hand.

    If :math:`\theta \sim p(\theta)` and :math:`y \sim p(y \mid \theta)`, then :math:`\theta` is an
    exact draw from :math:`p(\theta \mid y)`. So a right step leaves the joint law of
    :math:`(\theta, y)` invariant, and the test of `check_kernel` applies, in finite samples.

    The default statistics involve the data. A regression on simulated pairs predicts each
    parameter by :math:`\hat\theta(y)`. The check watches :math:`\theta`, the residual
    :math:`\theta - \hat\theta(y)`, and how the residual depends on :math:`\hat\theta(y)`.

    Parameters
    ----------
    prior : callable, Target or frozen scipy.stats distribution
        ``prior(n, rng)`` returns draws ``(n, p)``.
    simulate : callable
        ``simulate(theta, rng)`` returns an array ``(n, ...)``, one data set for each row.
    step : callable
        ``step(theta, data, rng)`` returns the next states ``(n, p)``, each for its own data set.
    rng, alpha, budget, tolerance
        As in `check_kernel`.
    statistics : callable, or list or mapping of callables, optional
        Further quantities ``f(theta, data)`` to watch, each ``(n, ...)``. The log likelihood is
        the most useful one.
    vectorized : bool
        If False, `step` takes one point ``(p,)`` and one data set. The others stay vectorised.

    Returns
    -------
    Report
        Its resolution is in standard deviations of the residuals.

    References
    ----------
    Geweke (2004), "Getting it right: joint distribution tests of posterior simulators", JASA
    99(467). Gandy and Scott (2020), "Unit testing for MCMC and other Monte Carlo methods",
    arXiv:2001.06465.

    Examples
    --------
    With a standard normal prior and unit noise, the posterior is :math:`N(y / 2, 1 / 2)`.

    >>> prior = lambda n, rng: rng.normal(size=(n, 1))
    >>> simulate = lambda theta, rng: rng.normal(theta)
    >>> right = lambda theta, y, rng: rng.normal(y / 2, 0.5**0.5)
    >>> ignores_data = lambda theta, y, rng: prior(len(theta), rng)
    >>> rng = np.random.default_rng(0)
    >>> for step in (right, ignores_data):
    ...     print(check_posterior(prior, simulate, step, rng=rng, budget=5000).verdict)
    pass
    fail
    """
    rng = own_stream(rng)
    causes = f"a likelihood or prior that differs from the simulator's, data left out, {CAUSES}"
    more = () if statistics else (Remedy("watch the log likelihood", "statistics="),)
    judge = Judge(alpha, tolerance, "steps", causes, remedies=more)
    if not callable(simulate):
        raise PMCError(f"simulate must be a function, not {type(simulate).__name__}")
    prior = _sampler(prior)
    functions, move = named_functions(statistics), Step(step, vectorized)
    theta, data = _draw(prior, simulate, PILOT, rng)
    p, predict = theta.shape[1], fit_predictor(theta, data)

    def extras(theta: Array, data: NDArray[Any]) -> dict[str, Array]:
        def with_data(function: Function) -> Function:  # a row is repeated where n = p
            return lambda x: function(x, data[np.arange(len(x)) % len(data)])

        return user_values({name: with_data(f) for name, f in functions.items()}, theta)

    def measure(theta: Array, data: NDArray[Any], predicted: Array) -> Array:
        residual = theta - predicted
        return np.vstack([residual.T, theta.T, *extras(theta, data).values(), predicted.T])

    def exact(n: int) -> Array:
        theta, data = _draw(prior, simulate, n, rng)
        return measure(theta, data, predict(data))

    def run(n: int, length: int) -> tuple[Array, Array]:
        theta, data = _draw(prior, simulate, n, rng)
        predicted = predict(data)
        starts = measure(theta, data, predicted)
        for _ in range(length):
            theta = move(theta, (data,), rng)
        return starts, measure(theta, data, predicted)

    labels = [f"theta{j}" for j in range(p)]
    names = [f"{label} given the data" for label in labels] + labels + list(extras(theta, data))
    names += [f"the data's prediction of {label}" for label in labels]
    layout = Layout(tuple(names), dim=p, core=p, fixed=p, data_cost=data[0].size // 2)
    return judge_step(move, (theta, data), layout, exact, run, judge, budget, rng)


def _sampler(prior: Any) -> Function:
    """Return the prior as a function ``(n, rng)``."""
    if callable(prior) and not hasattr(prior, "rvs"):
        return cast(Function, prior)
    target = as_target(prior)
    return lambda n, rng: target.sample(n, rng=rng)


def _draw(
    prior: Function, simulate: Function, n: int, rng: np.random.Generator
) -> tuple[Array, NDArray[Any]]:
    """Return parameters and their data sets. The data keep their type, so counts stay integers."""
    theta = as_array(prior(n, rng), "the result of prior")
    theta = as_points(theta, (n, theta.shape[1] if theta.ndim == 2 else 1), "prior")
    if not np.isfinite(theta).all():
        raise PMCError("prior returned a draw that is not finite")
    simulated = simulate(theta.copy(), rng)
    if (shape := as_array(simulated, "the result of simulate").shape)[:1] != (n,):
        raise PMCError(
            f"simulate returned shape {shape} for parameters {theta.shape}; it must return one "
            "array (n, ...), with a data set for each row"
        )
    return theta, np.asarray(simulated)
