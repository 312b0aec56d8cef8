"""Products: the regression behind Product Monte Carlo, and the factors beside their product."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pmc_ref._core.checks import Array, PointFunction, evaluate_h
from pmc_ref._draws import Draws, DrawsLike, FactorsLike
from pmc_ref._draws.draws import find_column
from pmc_ref._draws.factors import as_factors, as_tuples
from pmc_ref.errors import PMCError
from pmc_ref.fusion import Summary
from pmc_ref.plot import _histogram as hist
from pmc_ref.plot._style import BLUE, COLOURS, RED, axes, legend, plain, series
from pmc_ref.product import anchored_differences, ols, pmc, precision_weighted
from pmc_ref.results import Estimate


def regression(
    samples: FactorsLike,
    h: PointFunction | None = None,
    *,
    consensus: Any = precision_weighted,
    discrepancy: Any = anchored_differences,
    regressor: Any = ols,
    component: int = 0,
    truth: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw :math:`h(C)` against :math:`D`, with the fit :math:`\hat m` and its value at zero.

    That value is what `pmc_ref.product.pmc` returns for the same arguments (Carlotti,
    ``product-monte-carlo``). Means over slices of :math:`D` show whether the fit follows the
    points. If :math:`D` has other components, the fit is drawn where they are zero, and their
    linear effect is taken off the points.

    Parameters
    ----------
    samples, consensus, discrepancy, regressor
        As in `pmc_ref.product.pmc`. The regressor is fitted 26 times.
    h : callable, optional
        Gives one number for each point. The default is the first coordinate.
    component : int
        The component of :math:`D` on the horizontal axis.
    truth : float, optional
        A known answer to mark.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> samples = np.random.default_rng(0).normal([[0], [5]], [[1], [2]], size=(20_000, 2, 1))
    >>> regression(samples).get_ylabel()
    'h(C)'
    """
    tuples = as_tuples(samples)
    function = (lambda x: x[:, 0]) if h is None else h

    def fit(part: Any) -> Array:
        return pmc(tuples, function, consensus=consensus, discrepancy=part, regressor=regressor)

    if (value := fit(discrepancy)).size != 1:
        raise PMCError(f"h gives {value.size} numbers for each point, but a picture shows one")
    y = evaluate_h(function, np.reshape(consensus(tuples.copy()), (len(tuples), -1))).ravel() * 1.0
    d = np.reshape(discrepancy(tuples.copy()), (len(tuples), -1)).astype(float)
    j = find_column(component, None, d.shape[1], "the discrepancy")
    x, along = d[:, j], np.arange(d.shape[1]) == j
    if d.shape[1] > 1:
        scaled = d / np.where(np.ptp(d, axis=0) > 0, d.std(axis=0), 1)
        slopes = np.linalg.lstsq(scaled - scaled.mean(axis=0), y, rcond=None)[0]
        y = y - scaled[:, ~along] @ slopes[~along]
    low, high = hist.window(x)
    grid = np.linspace(min(low, 0), max(high, 0), 25)
    # A regressor is read only at zero, so move zero to each point of the grid in turn.
    curve = [fit(lambda _, at=at: d - at * along).item() for at in grid]
    slices = np.array_split(x.argsort(), int(np.clip(len(x) // 100, 1, 20)))
    means = np.array([(x[rows].mean(), y[rows].mean()) for rows in slices])

    ax = axes(ax)
    every = len(x) // 3000 + 1
    ax.scatter(x[::every], y[::every], s=5, color="0.72", linewidths=0, rasterized=True)
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.plot(*means.T, "o", color="black", markersize=3.5, zorder=3, label="local means")
    ax.plot(grid, curve, color=BLUE, linewidth=2, label="fit")
    mark: dict[str, Any] = {"linestyle": "", "markersize": 7, "zorder": 4}
    ax.plot(0, value.item(), marker="D", color=RED, label=f"at zero: {value.item():.4g}", **mark)
    marked = [value.item()]
    if truth is not None:
        marked.append(np.asarray(truth, dtype=float).item())
        mark |= {"marker": "o", "markersize": 13, "fillstyle": "none", "markeredgewidth": 1.5}
        ax.plot(0, marked[1], color="black", label=f"truth: {marked[1]:.4g}", **mark)
    ax.set(xlim=_padded(grid), ylim=_padded([*np.quantile(y, [0.02, 0.98]), *means[:, 1], *marked]))
    ax.set(xlabel="D" if along.all() else f"D[{j}]")
    ax.set(ylabel="h(C)" if along.all() else "h(C), less the effect of the rest of D")
    legend(ax)
    return ax


def factors(
    samples: FactorsLike | Sequence[DrawsLike | Summary],
    product: hist.Plottable | Estimate | None = None,
    *,
    column: int | str = 0,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw one coordinate of each factor, and of :math:`\pi^* \propto \pi_1 \cdots \pi_K`.

    This shows whether the factors have draws where their product lies (Neiswanger, Wang and Xing,
    2014, "Asymptotically exact, embarrassingly parallel MCMC"). In several dimensions, the
    product's marginal is not the product of these marginals, and may lie outside them all.

    Parameters
    ----------
    samples : array_like, shape (S, K, p), or list of K factors
        A factor is draws in any form, a distribution, or a `pmc_ref.fusion.Summary`, which is
        shown as its mean ± 2 standard deviations. More than six factors share one style.
    product : Target, fusion.Product, draws or Estimate, optional
        The product. An `Estimate` of its means ``(p,)`` or quantiles ``(n, p)`` gives lines.
    column : int or str
        The coordinate.
    labels : sequence of str, optional
        The factors' names.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pmc_ref import targets
    >>> exact = targets.product([targets.gaussian(0, 1), targets.gaussian(3, 4)])
    >>> factors(exact.factors, exact).get_legend_handles_labels()[1]
    ['factor 0', 'factor 1', 'product']
    """
    given = samples if isinstance(samples, list | tuple) else as_factors(samples)
    parts = [
        _span(x) if isinstance(x, Summary) else hist.sample(x, name=f"factor {k}")
        for k, x in enumerate(given)
    ]
    labels = [f"factor {k}" for k in range(len(parts))] if labels is None else labels
    if not 0 < len(parts) == len(labels):
        raise PMCError(f"there are {len(parts)} factors and {len(labels)} labels; give one each")
    first = next((part for part in parts if part.names), parts[0])
    j, name = hist.pick(first, column)
    values = [hist.matching(j, first, part, f"factor {k}") for k, part in enumerate(parts)]
    if isinstance(product, Estimate):
        marks = hist.matching(j, first, _marks(product), "product")
    elif product is not None:
        together = hist.matching(j, first, hist.sample(product, name="product"), "product")

    ax = axes(ax)
    crowded = len(parts) > len(COLOURS)
    for k, (x, factor) in enumerate(zip(values, given, strict=True)):
        style: dict[str, Any] = series(k) | {"label": plain(labels[k], 30)}
        if crowded:
            style = {"color": BLUE, "linewidth": 0.7, "label": f"{len(parts)} factors" * (k == 0)}
        if isinstance(factor, Summary):
            level = np.full(3, 0.1 + 0.5 * k / len(parts))
            style["label"] += " (mean ± 2 sd)" * bool(style["label"])
            ax.plot(x, level, marker="|", transform=ax.get_xaxis_transform(), **style)
        else:
            ax.plot(*_outline(x), **style)
    if isinstance(product, Estimate):
        label = "product's " + ("quantiles" if np.ndim(product.value) == 2 else "mean")
        marks = marks[np.isfinite(marks)]  # a quantile that is too uncertain to give is NaN
        if len(marks):
            ax.axvspan(marks.min(), marks.max(), color="0.88", linewidth=0)
        for i, at in enumerate(marks):
            ax.axvline(at, color="black", linewidth=1.2, label=label if i == 0 else "")
    elif product is not None:
        line = _outline(together)
        ax.fill_between(*line, color="0.85", linewidth=0)
        ax.plot(*line, color="black", linewidth=1.8, label="product")
    ax.set(xlabel=name, ylabel="density")
    ax.set_ylim(bottom=0, auto=None)
    legend(ax)
    return ax


def _outline(x: Array) -> tuple[Array, Array]:
    """Return the line through the tops of a histogram's bars."""
    edges = hist.bin_edges([x], hist.bin_count(len(x)))
    return hist.centres(edges), hist.heights(x, edges)


def _span(summary: Summary) -> Draws:
    """Return a summary's mean, and the points two standard deviations to either side."""
    points = summary.mean + np.outer([-2, 0, 2], np.sqrt(np.diag(summary.cov)))
    return Draws(points.clip(*summary.bounds.T)[np.newaxis], summary.names)


def _marks(estimate: Estimate) -> Draws:
    if np.ndim(estimate.value) > 2:
        raise PMCError(f"product has shape {estimate.value.shape}; pass means or quantiles")
    return Draws(np.atleast_2d(estimate.value)[np.newaxis], estimate.names)


def _padded(values: Any) -> tuple[float, float]:
    pad = np.ptp(values) / 20 or abs(values[0]) / 20 or 1
    return min(values) - pad, max(values) + pad
