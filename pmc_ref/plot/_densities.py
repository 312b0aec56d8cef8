"""Draws against their target, in one coordinate or two."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import ndimage

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, DrawsLike
from pmc_ref.errors import PMCError
from pmc_ref.plot import _histogram as hist
from pmc_ref.plot._style import RED, SKY, axes, legend

#: The target's contours enclose these shares of its mass.
_MASSES = np.array([0.95, 0.8, 0.5, 0.2])


def marginal(
    draws: DrawsLike,
    target: hist.Plottable | None = None,
    *,
    column: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw the histogram of one coordinate, against the target's.

    A bin of width :math:`w` with :math:`n_b` of the :math:`n` draws has height :math:`n_b / (n w)`
    (Scott, 1979, "On optimal and data-based histograms", Biometrika 66(3)). The target's line is
    the same for up to 500,000 exact draws, so it needs no normalising constant.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The draws, weighted or not. Far tails are left out of view, and the axis says so from 1% on.
    target : Target, frozen scipy.stats distribution, fusion.Product or draws, optional
        What to compare them with. If both have named columns, they are matched by name.
    column : int or str
        The coordinate.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from scipy import stats
    >>> draws = {"rate": np.random.default_rng(0).gamma(3, size=(4, 500))}
    >>> marginal(draws, stats.gamma(3)).get_xlabel()
    'rate'
    """
    tested = hist.sample(draws, name="draws")
    reference = None if target is None else hist.sample(target, name="target")
    values, label = _compared(tested, reference, column)
    edges = hist.bin_edges(values, hist.bin_count(len(values[0])))
    ax = axes(ax)
    _bars(ax, values, edges, "vertical")
    ax.set(xlabel=hist.with_unseen(label, values[0], edges), ylabel="density")
    if reference:
        legend(ax, columns=2, room=0.2)
    ax.set_ylim(bottom=0, auto=None)
    return ax


def joint(
    draws: DrawsLike,
    target: hist.Plottable | None = None,
    *,
    columns: tuple[int | str, int | str] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    r"""Draw the joint density of two coordinates, with their marginals, against the target.

    Darker cells hold more draws. The target's solid contours bound the smallest regions
    :math:`\{x : \pi(x) \ge c\}` that hold 20%, 50%, 80% and 95% of its mass (Hyndman, 1996,
    "Computing and graphing highest density regions", The American Statistician 50(2)). The
    draws' dashed contours are at the same heights :math:`c`, so right draws follow the solid ones.

    Parameters
    ----------
    draws, target
        As in `marginal`.
    columns : pair of int or str
        The horizontal and the vertical coordinate.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The marginals go above and beside it, as its ``child_axes``, so use a
        figure with ``layout="constrained"``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pmc_ref import targets
    >>> q = targets.quadratic()
    >>> ax = joint(q.sample(5000, rng=np.random.default_rng(0)), q)
    >>> top, right = ax.child_axes
    """
    if isinstance(columns, str) or np.shape(columns) != (2,):
        raise PMCError(f"columns must be a pair, such as (0, 1), not {columns!r}")
    tested = hist.sample(draws, name="draws")
    if tested.values.shape[2] < 2:
        raise PMCError("a joint density needs two columns, but draws has one; use plot.marginal")
    reference = None if target is None else hist.sample(target, name="target")
    (xs, x_label), (ys, y_label) = (_compared(tested, reference, column) for column in columns)
    count = int(np.clip(2.6 * len(xs[0]) ** 0.25, 10, 40))
    x_edges, y_edges = hist.bin_edges(xs, count), hist.bin_edges(ys, count)

    ax = axes(ax)
    counts = np.histogram2d(xs[0], ys[0], (x_edges, y_edges))[0]
    # The scale stops short of the darkest blue, so that black contours show everywhere.
    ax.pcolormesh(x_edges, y_edges, counts.T, cmap="Blues", vmin=0, vmax=1.3 * counts.max())
    if reference:
        _contours(ax, xs, ys, (x_edges, y_edges))
    top = ax.inset_axes((0, 1.02, 1, 0.2), sharex=ax)
    right = ax.inset_axes((1.02, 0, 0.2, 1), sharey=ax)
    _bars(top, xs, x_edges, "vertical")
    _bars(right, ys, y_edges, "horizontal")
    top.set_axis_off()
    right.set_axis_off()
    if reference:
        bars, line = top.get_legend_handles_labels()[0]
        top.legend(
            [(bars, Line2D([], [], color=RED, linestyle="--")), line],
            ["draws", "target"],
            loc="lower left",
            bbox_to_anchor=(1.01, 0),
            fontsize="x-small",
            frameon=False,
            handlelength=1.6,
            handletextpad=0.4,
            borderaxespad=0,
        )
    ax.set(xlim=x_edges[[0, -1]], xlabel=hist.with_unseen(x_label, xs[0], x_edges))
    ax.set(ylim=y_edges[[0, -1]], ylabel=hist.with_unseen(y_label, ys[0], y_edges))
    return ax


def _compared(tested: Draws, reference: Draws | None, column: int | str) -> tuple[list[Array], str]:
    """Return a column of the draws, then of the reference if there is one, and its label."""
    j, label = hist.pick(tested, column)
    others = [hist.matching(j, tested, reference, "target")] if reference else []
    return [tested.points[:, j], *others], label


def _bars(
    ax: Axes, values: list[Array], edges: Array, orientation: Literal["vertical", "horizontal"]
) -> None:
    heights = hist.heights(values[0], edges)
    ax.stairs(heights, edges, fill=True, color=SKY, orientation=orientation, label="draws")
    for reference in values[1:]:
        line = hist.centres(edges), hist.heights(reference, edges)
        marker = "o" if (np.diff(edges) == 1).all() else ""
        x, y = line if orientation == "vertical" else line[::-1]
        ax.plot(x, y, color="black", linewidth=1.3, marker=marker, markersize=3, label="target")


def _contours(ax: Axes, xs: list[Array], ys: list[Array], edges: tuple[Array, Array]) -> None:
    """Draw both contours from equally smoothed histograms, so that smoothing shifts both alike."""
    counts = [np.histogram2d(x, y, edges)[0].T for x, y in zip(xs, ys, strict=True)]
    smooth = [ndimage.gaussian_filter(count, 1) for count in counts]
    order = np.argsort(-smooth[1], axis=None)  # the target's cells, from the densest down
    levels = np.interp(_MASSES * len(xs[1]), counts[1].flat[order].cumsum(), smooth[1].flat[order])
    if np.ptp(levels) <= 2 * np.sqrt(levels.mean()):  # a flat density has only noise to show
        return
    grid, shares = [hist.centres(e) for e in edges], np.unique(levels) / len(xs[1])
    ax.contour(*grid, smooth[1] / len(xs[1]), shares, colors="black", linewidths=0.9)
    ax.contour(
        *grid, smooth[0] / len(xs[0]), shares, colors=RED, linewidths=1.3, linestyles="dashed"
    )
