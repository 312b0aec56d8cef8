"""Do finished draws follow the target?"""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, DrawsLike, as_draws
from pmc_ref._stats.mixing import RUN_LONGER
from pmc_ref._stats.weights import are_repeats, unweighted
from pmc_ref.errors import Remedy
from pmc_ref.targets import TargetLike
from pmc_ref.validate._chains import CHECK_RUNS, CLAIM_INDEPENDENCE, assess_chains, compare_chains
from pmc_ref.validate._copies import why_copied
from pmc_ref.validate._improbable import IMPROBABLE_SHARE, MOST_DRAWS, why_improbable
from pmc_ref.validate._independent import compare_independent
from pmc_ref.validate._outliers import OUTLIER_SHARE, Outliers, chain_outliers, why_chains_far_off
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._subject import Impossible, UserStatistics, own_stream
from pmc_ref.validate._truth import Truth, find_truth, require_finite, simplify_weights

#: The share of alpha for the search for copies. The comparison with the target has what is left.
_COPIES_SHARE = 0.001
_MAIN_SHARE = 1 - OUTLIER_SHARE - IMPROBABLE_SHARE - _COPIES_SHARE
_FEWEST_DRAWS = 20
_CAUSES = {
    True: "a wrong parameter or transform, an envelope that is too low, a truncated tail, or draws "
    "that are not independent",
    False: "a kernel that is not invariant, adaptation that never stops, a "
    "stale cached density, warm-up that was kept, or a region that no chain has found",
}


def check_draws(
    draws: DrawsLike,
    target: TargetLike | DrawsLike,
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
    mean over exact draws, which are rounded to the precision of `draws`. It also counts the draws
    in cells, to find missing values, atoms and missing tails.

    Independent draws get the betting test of `check_kernel` and exact tests of the counts, whose
    false-alarm rate holds in finite samples. Chains get Student's t test, with variances from
    their lowest frequencies, whose rate is asymptotic.

    NaN, points outside the support, far outliers and copied chains fail. Chains that have not
    mixed, too few draws, and errors that one run of a right sampler can have are inconclusive.
    One chain cannot tell a bias from a component that never moves, so pass four or more.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        ``(draws, p)`` or ``(chains, draws, p)``, without warm-up. Their weights are used, if they
        have any; see `pmc_ref.as_draws`.
    target : Target, frozen scipy.stats distribution, or draws
        The distribution, or trusted reference draws from it. If both have named columns, they
        are matched by name.
    rng : numpy.random.Generator
        The source of randomness.
    alpha : float
        The largest probability that right draws fail.
    independent : bool
        Whether the draws are meant to be independent. Without weights, that claim is tested too.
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
    # Rows that are meant to be independent are never taken for interleaved chains.
    is_one = independent and isinstance(draws, np.ndarray) and draws.ndim < 3
    tested = simplify_weights(as_draws(draws, chains=1 if is_one else None, finite=False))
    truth = find_truth(
        target,
        tested,
        statistics,
        rng,
        independent_reference=independent_reference,
        approximate=bool(allowed),
    )
    tested = truth.matched(tested)
    size = len(tested.points)
    exact = bool(independent and truth.independent and tested.weights is None)
    more = (Remedy("enlarge the reference, if it is the smaller"),) if truth.available else ()
    judge = Judge(alpha, tolerance, "draws", _CAUSES[bool(independent)], exact, more, allowed)

    try:
        require_finite(tested.points, truth.points.layout.names)
        quantities = truth.points.measure(tested.points)
        if copies := why_copied(tested.values, _COPIES_SHARE * alpha, independent):
            return judge.report("fail", f"{copies}; give each its own random numbers.", size)
        if min(size, truth.available or size) < _FEWEST_DRAWS:
            few = f"only {size}" if size < _FEWEST_DRAWS else f"the reference has {truth.available}"
            remedy = Remedy("take thousands")
            return judge.report("inconclusive", f"too few draws: {few}.", size, remedies=[remedy])
        if exact:
            report = _judge_independent(truth, quantities, judge)
        else:
            report = _judge_chains(truth, tested, quantities, judge, independent)
    except Impossible as error:
        return judge.impossible(error, size)
    return truth.unless_too_coarse(report)


def _judge_independent(truth: Truth, quantities: Array, judge: Judge) -> Report:
    """Compare independent draws with independent right ones, and look for outliers."""
    layout = truth.points.layout
    report = compare_independent(truth, quantities, judge, _MAIN_SHARE * judge.alpha)
    if report.verdict == "fail" and report.size < quantities.shape[1]:
        return report  # the bulk is wrong, which says more than its outliers do
    outliers = Outliers(layout, quantities.shape[1], judge.alpha, truth.available)
    outliers.add(quantities, quantities)
    if report.verdict == "fail":  # a better reason would have to name a parameter
        outliers.keep_to(layout.dim)
    if problem := outliers.why_wrong(truth.source(), judge.allowed):
        raise Impossible(problem)
    if problem := why_improbable(truth.points, quantities[: layout.dim].T, judge.alpha):
        raise Impossible(problem)
    return report


def _judge_chains(
    truth: Truth, draws: Draws, quantities: Array, judge: Judge, independent: bool
) -> Report:
    """Compare chains that have mixed. Those that have not can fail only by being far off."""
    points, layout, alpha = truth.points, truth.points.layout, judge.alpha
    size = len(draws.points)
    # Weights become copies. Side by side, copies are counted once by the autocorrelation.
    plain = unweighted(draws, "draws")
    gathered = None if independent else truth.gather_copies(plain)
    has_ratios = draws.weights is not None and not are_repeats(draws.weights)
    are_particles = not independent and (has_ratios or gathered is not None)
    if gathered or draws.weights is not None:
        quantities = points.measure((gathered or plain).points)
    quantities = quantities.reshape(len(quantities), 1 if independent else len(plain.values), -1)

    pilot = truth.pilot()
    trusted = None if truth.reference is None else assess_chains(layout, truth.reference, pilot)
    if trusted and trusted.problem:
        finding = f"in the reference, {trusted.problem}."
        return judge.report("inconclusive", finding, size, remedies=[RUN_LONGER])
    tested = assess_chains(layout, quantities, pilot)
    if tested.problem:
        available = int(trusted.effective) + 1 if trusted else None
        problem = why_chains_far_off(layout, quantities, truth.source(), judge, available)
        if not problem:
            problem = why_improbable(points, plain.points, alpha, share=MOST_DRAWS)
        if problem:
            raise Impossible(problem)
        remedies = [Remedy("run them for longer"), CHECK_RUNS]
        if quantities.shape[2] < _FEWEST_DRAWS:
            remedies.append(CLAIM_INDEPENDENCE)
        return judge.report("inconclusive", f"{tested.problem}.", size, remedies=remedies)

    report = compare_chains(
        truth,
        tested,
        trusted,
        pilot,
        judge,
        _MAIN_SHARE * alpha,
        size,
        are_particles=are_particles,
        independent=independent,
    )
    # A reference from chains may lack the tails, so it cannot show what is too far out.
    if report.verdict != "fail" and truth.independent:
        outliers = chain_outliers(layout, quantities, alpha, truth.available)
        if problem := outliers.why_wrong(truth.source(), judge.allowed):
            raise Impossible(problem)
    return report
