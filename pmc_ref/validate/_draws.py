"""Do finished draws follow the target?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, as_draws
from pmc_ref._stats.repeats import gather_copies, moves
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import as_target
from pmc_ref.validate._batches import compare_chains, why_unmixed
from pmc_ref.validate._betting import Bets
from pmc_ref.validate._copies import why_copied
from pmc_ref.validate._families import FEW
from pmc_ref.validate._outliers import OUTLIER_SHARE, Outliers, chain_outliers
from pmc_ref.validate._report import Evidence, Judge, Report
from pmc_ref.validate._statistics import Statistics
from pmc_ref.validate._subject import (
    PILOT,
    Exact,
    Impossible,
    Layout,
    Points,
    UserStatistics,
    dealer,
    own_stream,
)
from pmc_ref.validate._trial import Trial, references_each

#: The shares of alpha that go to the searches for copies and for serial dependence.
_COPY_SHARE, _SERIAL_SHARE = 0.001, 0.05
_CAUSES = {
    True: "a wrong parameter or transform, an envelope that is too low, a truncated tail, or draws "
    "that are not independent",
    False: "a kernel that is not invariant, adaptation that never stops, a "
    "stale cached density, warm-up that was kept, or a region that no chain has found",
}


def check_draws(
    draws: Any,
    target: Any,
    *,
    rng: np.random.Generator,
    alpha: float = 1e-6,
    independent: bool = False,
    independent_reference: bool = False,
    tolerance: float | None = None,
    allowed: float = 0,
    statistics: UserStatistics = None,
) -> Report:
    r"""Test whether finished draws, independent or from chains, follow `target`.

    For each bounded statistic :math:`f`, it compares :math:`\frac1n \sum_i f(X_i)` with the same
    mean over exact draws. Independent draws get the betting test of `check_kernel`, whose
    false-alarm rate holds in finite samples. Chains get a t test with standard errors from their
    autocorrelation (Geyer, 1992, "Practical Markov chain Monte Carlo", Statistical Science 7(4)),
    whose rate is asymptotic.

    Points outside the support, repeated far outliers and copied chains fail. Chains that have not
    mixed, and too few draws, are inconclusive.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        ``(draws, p)`` or ``(chains, draws, p)``, without warm-up.
    target : Target, frozen scipy.stats distribution, or draws
        The distribution, or trusted reference draws from it. If both have named columns, they
        are matched by name.
    rng : numpy.random.Generator
        The source of randomness.
    alpha : float
        The largest probability that right draws fail.
    independent : bool
        Whether the draws are meant to be independent. That claim is then tested too.
    independent_reference : bool
        Whether reference draws are independent. Otherwise they count as chains.
    tolerance : float, optional
        The largest error that a pass may leave unseen, in standard deviations. The default is
        a quarter. It comes on top of `allowed`.
    allowed : float
        A bias of up to this many standard deviations is no failure.
    statistics : callable, or list or mapping of callables, optional
        Further quantities to watch. Each maps points ``(n, p)`` to ``(n, ...)``.

    Returns
    -------
    Report

    Examples
    --------
    >>> from scipy import stats
    >>> rng = np.random.default_rng(0)
    >>> draws = rng.gamma(3, size=10_000)
    >>> check_draws(draws, stats.gamma(3), rng=rng, independent=True).verdict
    'pass'
    >>> check_draws(draws, stats.gamma(3.3), rng=rng, independent=True).verdict
    'fail'
    """
    rng = own_stream(rng)
    tested = as_draws(draws)
    reference = None
    if _is_draws(target):
        tested, reference = _matched(tested, as_draws(target, "the reference"))
        points = Points(reference.points, statistics, rng, tested.names or reference.names)
    else:
        target = as_target(target)
        if tested.values.shape[2] != target.dim:
            raise PMCError(
                f"draws has {tested.values.shape[2]} columns, but the target has {target.dim}; "
                "pass (draws, p) or (chains, draws, p), with only the target's coordinates"
            )
        points = Points(target, statistics, rng, tested.names)
    exact = bool(independent and (reference is None or independent_reference))
    more = () if reference is None else (Remedy("enlarge the reference, if it is the smaller"),)
    judge = Judge(alpha, tolerance, "draws", _CAUSES[bool(independent)], exact, more, allowed)
    size = len(tested.points)
    try:
        quantities = points.measure(tested.points)
    except Impossible as error:
        return judge.impossible(error, size)
    if copies := why_copied(tested.values, _COPY_SHARE * alpha, independent):
        return judge.report("fail", f"{copies}; give each its own random numbers.", size)
    if size < 20:
        return judge.report("inconclusive", f"too few draws: only {size}. Take thousands.", size)

    trusted = None
    if reference:
        if copies := why_copied(reference.values, 1e-9, independent_reference):
            raise PMCError(f"the reference cannot be trusted: {copies}")
        trusted = points.measure(reference.points)
        if trusted.shape[1] < 20:
            return judge.report("inconclusive", "the reference has too few draws.", size)
    source, available = (
        (points.fresh, None) if trusted is None else (dealer(trusted), trusted.shape[1])
    )

    def unless_outliers(report: Report, outliers: Outliers) -> Report:
        # A reference from chains may lack the tails, so it cannot show what is too far out.
        applies = report.verdict != "fail" and (reference is None or independent_reference)
        problem = outliers.why_wrong(source, allowed) if applies else None
        return judge.impossible(problem, size) if problem else report

    if exact:
        outliers = Outliers(points.layout, size, alpha, available)
        outliers.add(quantities, quantities)
        report = _compare_independent(points.layout, quantities, points.fresh, trusted, judge, rng)
        return unless_outliers(report, outliers)

    def chains(flat: Array, of: Draws, is_independent: bool) -> Array:
        if not is_independent and _many_recur(of):
            flat = points.measure(gather_copies(of, rng).points)
        return flat.reshape(len(flat), 1 if is_independent else len(of.values), -1)

    quantities = chains(quantities, tested, independent)
    if reference and trusted is not None:
        pilot = trusted[:, rng.permutation(trusted.shape[1])[:PILOT]]
        trusted = chains(trusted, reference, independent_reference)
        if problem := why_unmixed(points.layout, trusted, pilot):
            return judge.report("inconclusive", f"in the reference, {problem}", size)
    else:
        pilot = points.fresh(PILOT)
    if problem := why_unmixed(points.layout, quantities, pilot):
        return judge.report("inconclusive", problem, size)
    share = 1 - _COPY_SHARE - OUTLIER_SHARE
    report = compare_chains(points.layout, quantities, pilot, points.fresh, trusted, judge, share)
    return unless_outliers(report, chain_outliers(points.layout, quantities, alpha, available))


def _many_recur(draws: Draws) -> bool:
    """Tell whether many values come back, as in resampling. A few that do may be a real atom."""
    visits = (np.unique(moves(column), return_counts=True)[1] for column in draws.values[0].T)
    return any(np.count_nonzero(counts > 1) >= 30 for counts in visits)


def _is_draws(target: Any) -> bool:
    return isinstance(target, Draws | Mapping | list | tuple) or any(
        hasattr(target, attribute) for attribute in ("__array__", "draws", "columns")
    )


def _matched(tested: Draws, reference: Draws) -> tuple[Draws, Draws]:
    """Keep the tested columns that the reference has, in its order."""
    if tested.names and reference.names:
        tested = as_draws(tested, columns=reference.names)
    if tested.values.shape[2] != reference.values.shape[2]:
        raise PMCError(
            f"draws has {tested.values.shape[2]} columns, but the reference has "
            f"{reference.values.shape[2]}; give both the same ones"
        )
    return tested, reference


def _compare_independent(
    layout: Layout,
    quantities: Array,
    exact: Exact,
    trusted: Array | None,
    judge: Judge,
    rng: np.random.Generator,
) -> Report:
    """Bet on groups of draws against groups of exact ones, each used once."""
    size = left = quantities.shape[1]
    deal = dealer(rng.permutation(quantities, axis=1))
    available = size * references_each(layout, size)
    if trusted is not None:
        exact, available = dealer(rng.permutation(trusted, axis=1)), trusted.shape[1]
    pilot = exact(PILOT if trusted is None else min(PILOT, available // 4))
    available -= 0 if trusted is None else pilot.shape[1]
    screened = None
    if layout.dim > FEW and size >= 1000:
        screened, left = (pilot, deal(size // 8)), size - size // 8
    statistics = Statistics(layout, pilot, screened, judge.allowed)
    serial = _serial_evidence(statistics, quantities, _SERIAL_SHARE * judge.alpha)
    if max(item.strength for item in serial) >= 1:
        causes = "draws from a chain, or sorted or repeated ones"
        remedy = Remedy("for a chain, drop the claim that was made", "independent=True")
        return replace(judge, causes=causes).fail(serial, size, remedies=[remedy])

    trial = Trial(statistics, (1 - _SERIAL_SHARE - _COPY_SHARE - OUTLIER_SHARE) * judge.alpha)
    groups = min(left, available)
    while remaining := groups - trial.bets.count:
        k, m = left // remaining, available // remaining
        n = min(remaining, min(trial.bets.count, remaining // 8, statistics.batch // max(k, m)) + 8)
        states = deal(k * n)
        trial.add(
            states, statistics.means(states, k), statistics.means(exact(m * n), m), n, remaining
        )
        left, available = left - k * n, available - m * n
        if trial.bets.won:
            return trial.conclude(judge, size - left)
    return trial.conclude(judge, size)


def _serial_evidence(statistics: Statistics, quantities: Array, alpha: float) -> list[Evidence]:
    """Bet that a draw is as far from the next as from a distant one, as independence implies."""
    p = statistics.layout.dim
    u = statistics.scores(quantities[:, :30_000]).location[:p] / 4
    n = u.shape[1] // 3
    first, second, distant = u[:, : 2 * n : 2], u[:, 1 : 2 * n : 2], u[:, -n:]
    near, far = np.abs(first - second), np.abs(first - distant)
    bets = Bets(np.full(p, 1 / p), alpha, np.full(p, 0.06))
    bets.add(near - far, n)
    table = np.column_stack(
        [4 * far.mean(axis=1), 4 * near.mean(axis=1), 4 * bets.error, bets.strength]
    )
    names = statistics.layout.names
    return [
        Evidence(f"distance between successive draws of {names[j]}", *row, columns=(j,))
        for j, row in enumerate(table.tolist())
    ]
