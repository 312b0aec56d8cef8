"""Does a transition leave the posterior of the user's own model invariant?"""

import numpy as np

from pmc_ref._core.checks import Array, Function
from pmc_ref._core.workers import Mapper
from pmc_ref.validate._model import WATCH_LIKELIHOOD, DataSets, Model, Prior
from pmc_ref.validate._predictor import fit_predictor
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._step import Kernel
from pmc_ref.validate._subject import Layout, UserStatistics, own_stream
from pmc_ref.validate._transition import CAUSES, Subject, judge_kernel


def check_posterior(
    prior: Prior,
    simulate: Function,
    step: Function,
    *,
    rng: np.random.Generator,
    init: Function | None = None,
    position: Function | None = None,
    batch: int | None = None,
    alpha: float = 1e-6,
    allowed: float = 0,
    tolerance: float | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    statistics: UserStatistics = None,
    vectorized: bool = True,
    workers: int | Mapper = 1,
    progress: bool = False,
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
    prior : callable, distribution, or mapping of distributions
        ``prior(n, rng)`` returns draws ``(n, p)``, or a mapping from names to arrays ``(n, ...)``.
        The other functions then take and return parameters in that form, and reasons use the
        names. A mapping from names to distributions makes independent parameters.
    simulate : callable
        ``simulate(theta, rng)`` returns an array ``(n, ...)``, one data set for each row, or a
        mapping of such arrays. Entries without those n rows are constants, and are passed on.
    step : callable
        ``step(theta, data, rng)`` returns the next parameters, each row for its own data set.
    init, position : callable, optional
        For a step with a state: ``init(theta, data, rng)`` and ``position(state)``.
    rng, batch, alpha, allowed, tolerance, budget, seconds, workers, progress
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
    more = () if statistics else (WATCH_LIKELIHOOD,)
    judge = Judge(alpha, tolerance, "steps", causes, remedies=more, allowed=allowed)
    model = Model(prior, simulate, statistics, rng)
    kernel = Kernel(step, init, position, model.parameters, vectorized, batch)
    theta, data = model.pilot
    predict = fit_predictor(theta, data.arrays)

    def quantities(theta: Array, data: DataSets, predicted: Array) -> Array:
        extras = model.statistics(theta, data).values()
        return np.vstack([(theta - predicted).T, theta.T, *extras, predicted.T])

    def exact(n: int) -> Array:
        theta, data = model.draw(n)
        return quantities(theta, data, predict(data.arrays))

    def measure(starts: Array, ends: Array, data: DataSets | None) -> tuple[Array, Array]:
        assert data is not None
        predicted = predict(data.arrays)
        return quantities(starts, data, predicted), quantities(ends, data, predicted)

    labels, p = model.parameters.names, model.parameters.dim
    names = [f"{label} given the data" for label in labels] + labels
    names += model.statistics(theta, data)
    names += [f"the data's prediction of {label}" for label in labels]
    layout = Layout(tuple(names), dim=p, core=p, fixed=p, data_cost=model.data_size // 2)
    subject = Subject(layout, model.draw, exact, measure)
    return judge_kernel(kernel, subject, judge, budget, seconds, workers, progress, rng)
