"""The ranks of a simulation-based calibration."""

import numpy as np
from matplotlib.axes import Axes

from pmc_ref._draws.draws import find_column
from pmc_ref.plot._style import SKY, axes, legend, plain
from pmc_ref.validate import FitReport


def ranks(report: FitReport, column: int | str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the true value's rank among each fit's draws.

    A right fit gives a flat one. Peaks at both ends mean that the fit is too narrow, a hump that it
    is too wide, and a slope that it is off centre (Talts and others, 2018, "Validating Bayesian
    inference algorithms with simulation-based calibration", arXiv:1804.06788). With 99%
    probability, all the bars of a right fit end between the dashed lines.

    Parameters
    ----------
    report : FitReport
        The result of `pmc_ref.validate.check_fit`.
    column : int or str, optional
        A parameter or a statistic. The default is the parameter with the most evidence against it.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from scipy import stats
    >>> from pmc_ref import validate
    >>> prior, simulate = {"mu": stats.norm()}, lambda theta, rng: rng.normal(theta["mu"])
    >>> narrow = lambda y, rng: {"mu": rng.normal(y / 2, 0.5, size=100)}
    >>> report = validate.check_fit(prior, simulate, narrow, rng=np.random.default_rng(0))
    >>> ranks(report).get_xlabel()
    'rank of the true mu among the draws'
    """
    from scipy import stats

    if not isinstance(report, FitReport):
        raise TypeError(f"report must be the result of check_fit, not {type(report).__name__}")
    names = tuple(report.ranks)
    if column is None:
        column = next((item.columns[0] for item in report.evidence if item.columns), 0)
    j = find_column(column, names, len(names), "the report")
    values = report.ranks[names[j]]
    bins = int(np.clip(len(values) // 15, 4, 20))

    ax = axes(ax)
    ax.hist(values, bins, range=(0, 1), color=SKY, edgecolor="black", linewidth=0.5)
    limits = stats.binom.interval(1 - 0.01 / bins, len(values), 1 / bins)
    ax.hlines(limits, 0, 1, color="black", linestyle="--", label="99% limits for a right fit")
    ax.set(xlim=(0, 1), ylabel="fits", title=f"verdict: {report.verdict}")
    ax.set_xlabel(f"rank of the true {plain(names[j])} among the draws")
    legend(ax, room=0.15)
    return ax
