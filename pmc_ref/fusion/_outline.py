"""A rough mixture that shows where a factor's modes are, for the integral to start from."""

from dataclasses import replace

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse
from pmc_ref._stats.mixtures import Mixture, from_shares, gaussian
from pmc_ref.fusion._tilt import Tilted
from pmc_ref.fusion._warp import Trace, Warp

#: An outline rests on at most this many draws, in at most this many groups.
MOST_DRAWS, MOST_GROUPS = 20_000, 28
#: A group's core is this many of its densest points, for each column and one more.
CORE_POINTS = 4
#: A core gets a component if the fit is e to this power higher there than the outline is. The
#: integral's first few thousand points still find a peak that is lower than that.
LEAST_LOG_HEIGHT = 3.0


def outline(warp: Warp, model: Tilted, draws: Array) -> Mixture:
    """Return the outline of a `model` after a `warp`, which were fitted to the `draws`.

    A group's moments hide a narrow peak within it, which may hold all of the product. So a core
    that stands far above them gets a component of its own, as high as the fit is there.
    """
    x, p = draws[:: 1 + len(draws) // MOST_DRAWS], draws.shape[1]
    trace = warp.trace(x)
    shares = _modes(warp, model, trace)
    log_density = model.log_density(trace.z) + trace.log_jacobian
    rough = _groups(x, shares)
    parts = [(rough.weights, rough.means, rough.covs)]
    for members in shares > 0.5:
        distinct = np.unique(log_density[members], return_index=True)[1]  # from low to high
        rows = np.flatnonzero(members)[distinct[-CORE_POINTS * (p + 1) :]]
        heights = log_density[rows]
        if len(rows) > p + 1 and np.mean(heights - rough.log_density(x[rows])) > LEAST_LOG_HEIGHT:
            core = gaussian(x[rows])
            core = replace(core, covs=core.covs + np.diag(1e-12 * x.var(axis=0)))
            weight = np.exp(np.minimum(heights.max() - core.log_peaks, np.log(members.mean())))
            parts.append((weight, core.means, core.covs))
    weights, means, covs = map(np.concatenate, zip(*parts, strict=True))
    return Mixture(weights / weights.sum(), means, covs)


def _modes(warp: Warp, model: Tilted, trace: Trace) -> Array:
    """Return each point's shares ``(m, n)`` in the fit's modes.

    Points are told apart by the model's components, and by the splines' valleys between them.
    """
    labels = np.zeros(len(trace.z))
    for j, spline in warp.splines.items():
        labels = labels * 8 + spline.valleys().searchsorted(trace.spline_axes[j])
    if warp.active:  # the far tails are a cell too, so that they do not widen the others
        labels[np.abs(trace.z).max(axis=1) > 3] = -1
    cells = np.unique(labels, return_inverse=True)[1]
    components = model.base.evaluate(trace.z)[1]
    sizes = np.array([np.bincount(cells, shares) for shares in components])
    largest = np.argsort(-sizes, axis=None)[: min(MOST_GROUPS, (sizes > 0.5).sum())]
    component, cell = np.unravel_index(largest, sizes.shape)
    return np.asarray(components[component] * (cells == cell[:, None]))


def _groups(x: Array, shares: Array) -> Mixture:
    """Return a mixture with one component for each group of points. A small one is widened."""
    groups, sizes = from_shares(x, shares), shares.sum(axis=1)[:, None, None]
    p, heaviest = x.shape[1], groups.covs[groups.weights.argmax()] + np.diag(1e-12 * x.var(axis=0))
    # A group that has too few points to show its own size gets that of the heaviest.
    own = np.einsum("mij,ij->m", groups.covs, inverse(heaviest)).clip(1e-9, p)[:, None, None] / p
    typical = np.where(sizes > p + 1, own, 1) * heaviest
    return replace(groups, covs=groups.covs + typical * p / (sizes + p))
