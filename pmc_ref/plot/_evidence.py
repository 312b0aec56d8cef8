"""Why a check reached its verdict."""

import textwrap

import numpy as np
from matplotlib.axes import Axes

from pmc_ref._core.checks import as_count
from pmc_ref.plot._style import ORANGE, SKY, axes, plain
from pmc_ref.validate import Report

#: Bars stop at this strength, so that the line at 1 stays well inside the frame.
_LONGEST = 2.0


def evidence(report: Report, *, count: int = 5, ax: Axes | None = None) -> Axes:
    r"""Draw a report's strongest statistics, each as a bar that fails the sampler at 1.

    For the exact checks a bar is :math:`\log W / \log W^*`: the wealth won by betting against the
    sampler, beside the wealth that fails it (Waudby-Smith and Ramdas, "Estimating means of bounded
    random variables by betting", arXiv:2010.09686). Bars that reach 1 are hatched. A report that
    rests on no statistic shows its reason instead.

    Parameters
    ----------
    report : Report
        The result of any check in `pmc_ref.validate`.
    count : int
        The most statistics to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pmc_ref import targets, validate
    >>> rng = np.random.default_rng(0)
    >>> wide = rng.normal(scale=1.2, size=5000)
    >>> report = validate.check_draws(wide, targets.gaussian(0, 1), rng=rng, independent=True)
    >>> evidence(report).get_title()
    'verdict: fail'
    """
    if not isinstance(report, Report):
        raise TypeError(f"report must be the Report of a check, not {type(report).__name__}")
    items = report.evidence[: as_count(count, "count")]
    ax = axes(ax)
    ax.set_title(f"verdict: {report.verdict}")
    if not items:
        reason = textwrap.fill(plain(report.reason, 600), 48)
        ax.text(0.5, 0.5, reason, ha="center", va="center", size="small", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return ax
    # Each bar has its words above it, inside the frame, where long names cannot squeeze it.
    for row, item in enumerate(items):
        colour, hatch = (ORANGE, "///") if item.strength >= 1 else (SKY, None)
        length = min(item.strength, _LONGEST)
        ax.barh(row + 0.8, length, 0.24, color=colour, hatch=hatch, edgecolor="black", lw=0.5)
        words = f"{plain(item.name)}\n{str(item).removeprefix(f'{item.name}: ')}"
        ax.text(0.02, row + 0.6, words, va="bottom", size="x-small", in_layout=False, clip_on=True)
    ax.vlines(np.ones(len(items)), *np.add.outer([0.63, 0.97], range(len(items))), color="black")
    ax.set(xlim=(0, _LONGEST), ylim=(len(items) + 0.05, -0.1), yticks=[])
    ax.set_xticks([0, 1, _LONGEST], ["0", "1: fail", "2+"])
    ax.set_xlabel("evidence against the sampler")
    return ax
