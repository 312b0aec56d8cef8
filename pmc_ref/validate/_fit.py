"""Simulation-based calibration: is a whole fit right, over data sets simulated from the model?"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, Function, as_count, check_function
from pmc_ref._core.progress import progress_bar
from pmc_ref._core.workers import Mapper, call_with, open_workers
from pmc_ref._draws import DrawsLike
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._fitted_draws import Thinner, read_fit
from pmc_ref.validate._model import WATCH_LIKELIHOOD, DataSets, Model, Parameters, Prior
from pmc_ref.validate._ranks import Case, FitOutcome, Ranks, spaced_draws
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._stages import is_quiet, noting_time
from pmc_ref.validate._subject import Impossible, UserStatistics, own_stream

_CAUSES = (
    "a likelihood or prior that differs from the simulator's, data left out, a missing Jacobian, "
    "too short a warm-up, a mode that is missed, or an approximation such as a variational one"
)
#: By default a check takes this many fits, and more up to the second number if a pass needs them.
_USUAL_FITS, _MOST_FITS = 500, 2000
#: The new simulations that each fit's draws are ranked among, and the most fits in a stage.
_SIMULATIONS, _STAGE = 63, 64
#: A fit that keeps this share of the prior's variance in every parameter may be the prior itself.
_AS_WIDE_AS_PRIOR = 0.95
#: The effect of an allowed bias is measured on so many fits of each stage.
_FITS_FOR_ALLOWANCE = 4
#: A parameter is continuous if this share of its prior draws differ. Rounding may tie the rest.
_DISTINCT = 0.99


@dataclass(frozen=True, repr=False)
class FitReport(Report):
    """The `Report` of `check_fit`.

    Attributes
    ----------
    ranks : dict of str to tuple of float
        For each parameter and statistic, the rank of its true value in each fit, as a share
        between 0 and 1. Ties are broken at random, so a right fit has uniform ranks.
        `pmc_ref.plot.ranks` draws them.

    Examples
    --------
    >>> FitReport("fail", "NaN", float("inf"), 1e-6, 2, True, ranks={"mu": (0.3, 0.9)}).ranks
    {'mu': (0.3, 0.9)}
    """

    ranks: dict[str, tuple[float, ...]] = field(default_factory=dict, hash=False)


def check_fit(
    prior: Prior,
    simulate: Function,
    fit: Callable[[Any, np.random.Generator], DrawsLike],
    *,
    rng: np.random.Generator,
    fits: int | None = None,
    alpha: float = 1e-6,
    allowed: float = 0,
    tolerance: float | None = None,
    seconds: float | None = None,
    statistics: UserStatistics = None,
    workers: int | Mapper = 1,
    progress: bool = False,
) -> FitReport:
    r"""Test a whole Bayesian fit by simulation-based calibration.

    1. Draw :math:`\theta` from the prior, simulate a data set from it, and fit that.
    2. Rank :math:`\theta` among the fit's draws. If the fit is right, the rank is uniform.
    3. Rank each draw's residual from a regression on the data, among the residuals of new
       simulations. Those ranks are uniform too, and are not for a fit that returns the prior.
    4. Bet against uniformity, as `check_kernel` does, and fail as soon as the wealth reaches
       ``1 / alpha``.

    For independent draws the false-alarm rate holds in finite samples. Autocorrelated draws are
    thinned for step 2 by their effective size, and the report's ``exact`` is then False.

    Parameters
    ----------
    prior, simulate, statistics
        As in `check_posterior`. The simulator is also called for 8,192 data sets, and for 63 more
        with each fit. Statistics get many draws, each beside a copy of its data set.
    fit : callable
        ``fit(data, rng)`` returns posterior draws for one data set, without warm-up:
        ``(draws, p)``, ``(chains, draws, p)``, a mapping with the prior's names, or anything else
        that `pmc_ref.as_draws` takes. They may be weighted.
    rng : numpy.random.Generator
        The source of randomness.
    fits : int, optional
        The most data sets to fit. The default is 500, and up to 2,000 if a pass needs more.
    alpha : float
        The largest probability that a right fit fails.
    allowed : float
        A shift or a stretch of each parameter by up to this many posterior standard deviations is
        no failure. Dependence between parameters is then not judged.
    tolerance : float, optional
        The largest error that a pass may leave unseen, in posterior standard deviations and on
        average over data sets. If you give one, the check stops as soon as it is met.
    seconds, workers, progress
        As in `check_kernel`. Only `fit` goes to the workers.

    Returns
    -------
    FitReport

    References
    ----------
    Talts, Betancourt, Simpson, Vehtari and Gelman (2018), "Validating Bayesian inference algorithms
    with simulation-based calibration", arXiv:1804.06788. Modrák and others (2023),
    "Simulation-based calibration checking for Bayesian computation: the choice of test quantities
    shapes sensitivity", arXiv:2211.02383.

    Examples
    --------
    With a standard normal prior and unit noise, the posterior is :math:`N(y / 2, 1 / 2)`.

    >>> from scipy import stats
    >>> prior, simulate = {"mu": stats.norm()}, lambda theta, rng: rng.normal(theta["mu"])
    >>> narrow = lambda y, rng: {"mu": rng.normal(y / 2, 0.5, size=100)}
    >>> print(check_fit(prior, simulate, narrow, rng=np.random.default_rng(0)))
    fail: ... The fit is too narrow ... mu...
    """
    rng = own_stream(rng)
    more = () if statistics else (WATCH_LIKELIHOOD,)
    judge = Judge(alpha, tolerance, "fits", _CAUSES, remedies=more, allowed=allowed)
    check_function(fit, "fit")
    size = _MOST_FITS if fits is None else as_count(fits, "fits")
    usual = _USUAL_FITS if fits is None else size
    model = Model(prior, simulate, statistics, rng)
    untied = [j for j, x in enumerate(model.pilot[0].T) if len(np.unique(x)) > _DISTINCT * len(x)]
    continuous = untied[0] if untied else None
    trial = Calibration(model, judge, rng)
    with (
        progress_bar("fits", size, show=progress) as report_progress,
        open_workers(workers, [partial(_fit_one, fit, model.parameters, continuous)]) as pool,
    ):
        budget = Budget(size, seconds, report_progress)
        while (left := budget.left) or not budget.spent:
            # Stages grow, so that a gross error costs few fits. The first one sets the pace.
            n = min(budget.spent // 8 + 4, left // 8 + 4, _STAGE, max(left, 1))
            n = 1 if seconds and not budget.spent else n
            theta, data = model.draw(n)
            seeds = rng.integers(2**63, size=n).tolist()
            try:
                draws = pool.run(call_with(data[i].for_user(), seeds[i]) for i in range(n))
            except Impossible as error:
                return trial.with_ranks(judge.impossible(error, budget.spent + n))
            trial.add(theta, data, draws, max(left, n))
            budget.spend(n)
            if trial.bets.won:
                break
            may_stop = tolerance or budget.spent >= usual
            if may_stop and is_quiet(trial.bets) and trial.resolution()[0] <= judge.limit:
                break
    return trial.with_ranks(noting_time(trial.conclude(), budget))


def _fit_one(
    fit: Function, parameters: Parameters, continuous: int | None, data: Any, seed: int
) -> Array:
    rng = np.random.default_rng(seed)
    return read_fit(fit(data, rng), parameters, continuous, rng)


class Calibration:
    """Bets on the ranks of fits, and what they have shown so far."""

    def __init__(self, model: Model, judge: Judge, rng: np.random.Generator) -> None:
        self.model, self.judge, self.rng = model, judge, rng
        self.ranks, self.thin = Ranks(model), Thinner()
        self.statistics = self.ranks.statistics
        shares = np.array([s.share for s in self.statistics])
        self.sd = np.array([s.shape.sd for s in self.statistics])
        guess = np.where(self.ranks.is_averaged, 0.1, 1) * self.sd**2
        self.bets = Bets(shares / shares.sum(), judge.alpha, guess)
        self.outcomes: list[FitOutcome] = []
        self.effects: list[Array] = []  # of the allowed bias on the payoffs, in some of the fits

    def add(self, theta: Array, data: DataSets, fits: list[Array], left: int) -> None:
        """Bet on a stage of fits, each ``(chains, draws, p)``."""
        ranks, n = self.ranks, len(fits)
        new_theta, new_data = self.model.draw(n * _SIMULATIONS)
        simulated = ranks.given_the_data(new_theta, new_data, ranks.predict(new_data))
        predicted, bias = ranks.predict(data), self.judge.allowed
        for i, others in enumerate(np.split(simulated, n, axis=1)):
            case = Case(data[i : i + 1], predicted[i], spaced_draws(fits[i]), others)
            self.outcomes.append(ranks.judge_fit(case, theta[i], self.thin(fits[i], self.rng)))
            if bias and i < _FITS_FOR_ALLOWANCE:
                self.effects.append(np.maximum(ranks.effect_of_bias(case, bias), bias * self.sd))
        if bias:
            unjudged = [s.magnifies for s in self.statistics]
            allowances = np.where(unjudged, 1, np.mean(self.effects, axis=0))
            self.bets.allowances = allowances.reshape(-1, 1, 1)
        self.bets.add(np.transpose([outcome.payoffs for outcome in self.outcomes[-n:]]), left)

    def conclude(self) -> Report:
        """Give the verdict."""
        bets, judge = self.bets, replace(self.judge, exact=not self.thin.has_thinned)
        figures = np.column_stack([bets.mean, bets.error.clip(1e-3), bets.strength]).tolist()
        evidence = [
            Evidence(s.name, 0.0, mean, error, strength, s.columns)
            for s, (mean, error, strength) in zip(self.statistics, figures, strict=True)
        ]
        if bets.won:
            return judge.fail(evidence, bets.count, self._in_words(int(np.argmax(bets.strength))))
        report = judge.accept(evidence, bets.count, *self.resolution())
        width = np.mean([outcome.width for outcome in self.outcomes], axis=0).min()
        if report and width > _AS_WIDE_AS_PRIOR and len(self.ranks.names) == self.ranks.p:
            finding = (
                "the fit's draws are as wide as the prior. Either the data say nothing, or the "
                "fit ignores them in a way that no default statistic shows."
            )
            return judge.report(
                "inconclusive", finding, bets.count, evidence, remedies=judge.remedies
            )
        return report

    def _in_words(self, k: int) -> str:
        """Say what a statistic means for the fit, and how its intervals did."""
        statistic = self.statistics[k]
        words = f" The fit {statistic.meanings[int(self.bets.mean[k] > 0)]}."
        if len(statistic.columns) != 1 or min(o.independent_draws for o in self.outcomes) < 19:
            return words
        ranks = self._intervals()[:, :, statistic.columns[0]].mean(axis=1)
        return (
            f"{words} The true value lay in its central 50% interval "
            f"{np.mean(np.abs(ranks - 0.5) < 0.25):.0%} of the time, and above its median "
            f"{np.mean(ranks > 0.5):.0%}."
        )

    def resolution(self) -> tuple[float, str]:
        """Return the largest error of location or scale that neither kind of rank rules out."""
        bets, allowed = self.bets, self.judge.allowed
        unseen = np.abs(bets.mean) + bets.margin
        allowances = np.broadcast_to(bets.allowances.ravel(), unseen.shape)
        # A rank among a few draws shows only part of an error. So does a residual, if the
        # posterior accounts for only part of its variance.
        counts = np.array([outcome.independent_draws for outcome in self.outcomes])
        few = np.mean((counts - 1) / (counts + 4))
        within = np.mean([outcome.within for outcome in self.outcomes], axis=0).clip(max=1)
        finest: dict[str, float] = {}
        for k, s in enumerate(self.statistics):
            if not (s.measures and s.columns):
                continue
            j, shown = s.columns[0], few
            if self.ranks.is_averaged[k]:
                shown = within[j] if s.measures == "scale" else np.sqrt(within[j])
            excess = max(unseen[k] - allowances[k], 0) / max(shown, 1e-9)
            error = excess / s.shape.slopes[s.measures]
            if allowed:  # an error as large as the allowance counts as the allowed bias
                error += allowed * min(unseen[k] / max(shown, 1e-9) / allowances[k], 1)
            name = f"{s.measures} of {self.ranks.names[j]}"
            finest[name] = min(finest.get(name, np.inf), float(error))
        coarsest = max(finest, key=finest.__getitem__)
        return finest[coarsest], coarsest

    def with_ranks(self, report: Report) -> FitReport:
        """Add each fit's ranks to a report."""
        low, high = self._intervals().swapaxes(0, 1)
        ranks = map(tuple, self.rng.uniform(low, high).T.tolist())
        return FitReport(**vars(report), ranks=dict(zip(self.ranks.names, ranks, strict=True)))

    def _intervals(self) -> Array:
        """Return the shares between which each truth's rank lies, ``(fits, 2, quantities)``."""
        return np.reshape([o.shares for o in self.outcomes], (-1, 2, len(self.ranks.names)))
