"""How chains move: their traces and their autocorrelation."""

import numpy as np
from matplotlib.axes import Axes

from pmc_ref import diagnostics
from pmc_ref._core.checks import as_count
from pmc_ref._draws import DrawsLike
from pmc_ref._draws.draws import select
from pmc_ref.plot._histogram import pick, sample
from pmc_ref.plot._style import axes, legend, plain, series


def trace(
    draws: DrawsLike, *, column: int | str = 0, chains: int = 3, ax: Axes | None = None
) -> Axes:
    r"""Draw one coordinate :math:`x_t` of some chains against the step :math:`t`.

    Chains that have mixed cover the same band, without trend (Gelman and Rubin, 1992, "Inference
    from iterative simulation using multiple sequences", Statistical Science 7(4)).

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.
    column : int or str
        The coordinate.
    chains : int
        How many get a line. They are spread from the lowest mean to the highest, so a stray chain
        is among them. Grey dots show all of them, thinned.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(8, 200, 1))
    >>> draws[5] += 10
    >>> "chain 5" in trace(draws).get_legend_handles_labels()[1]
    True
    """
    given = sample(draws, name="draws")
    j, label = pick(given, column)
    x = given.values[:, :, j]
    count = min(as_count(chains, "chains"), len(x))
    shown = x.mean(axis=1).argsort()[np.linspace(0, len(x) - 1, count).round().astype(int)]
    ax = axes(ax)
    if count < len(x):
        steps = np.arange(0, x.shape[1], x.size // 20_000 + 1)
        dots = np.tile(steps, len(x)), x[:, steps].ravel()
        ax.scatter(*dots, s=6, color="0.85", linewidths=0, rasterized=True, label=f"all {len(x)}")
    for k, chain in enumerate(np.sort(shown)):
        ax.plot(x[chain], linewidth=0.9, label=f"chain {chain}", **series(k))
    ax.set(xlabel="step", ylabel=label, xmargin=0)
    if len(x) > 1 and count <= 3:
        legend(ax, columns=4, room=0.2)
    return ax


def autocorrelation(
    draws: DrawsLike,
    *,
    column: int | str = 0,
    max_lag: int = 50,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    r"""Draw one coordinate's autocorrelation :math:`\rho_t` against the lag :math:`t`.

    The legend gives the effective sample size, :math:`N / (1 + 2 \sum_{t \ge 1} \rho_t)` (Geyer,
    1992, "Practical Markov chain Monte Carlo", Statistical Science 7(4)). Call it again with the
    same `ax` to compare runs.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        The chains.
    column : int or str
        The coordinate.
    max_lag : int
        The last lag.
    label : str, optional
        The line's name in the legend. By default, the coordinate's.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=20_000).repeat(2)
    >>> autocorrelation(draws, max_lag=1).lines[0].get_ydata().round(1)
    array([1. , 0.5])
    """
    given = sample(draws, name="draws")
    j, name = pick(given, column)
    one = select(given, [j])
    rho = diagnostics.autocorrelation(one, max_lag=max_lag)[:, 0]
    ess = diagnostics.ess(one, method="mean")[0]
    ax = axes(ax)
    text = f"{name if label is None else plain(label)}: ESS {ess:,.0f}"
    ax.plot(rho, label=text, **series(len(ax.lines)))
    ax.set(xlabel="lag", ylabel="autocorrelation", xmargin=0)
    ax.grid(axis="y", color="0.9")
    legend(ax)
    return ax
