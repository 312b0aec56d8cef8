"""The warps that compete to make a factor Gaussian: by direction, by radius or as a funnel."""

from dataclasses import replace
from math import comb
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import gaussian
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._bounds import likely_supports, off_edges
from pmc_ref.fusion._constants import EVIDENCE, FUNNEL_GAIN, SEARCH_PRICE
from pmc_ref.fusion._funnel import fit_funnel
from pmc_ref.fusion._splines import SplineFit
from pmc_ref.fusion._warp import Warp, fit_beta, fit_student

#: A Student t with this many degrees of freedom stands for a Gaussian, even in 100 columns.
NEARLY_GAUSSIAN = 1e6


class Candidate(NamedTuple):
    """A warp, the spline fits of its axes that are not Gaussian, and its `score`: the mean log
    likelihood of a Gaussian after it, less Akaike's price. Axis p is the radius."""

    warp: Warp
    splines: dict[int, SplineFit]
    score: float


def fit_edges(x: Array, bounds: Array, effective: float) -> tuple[Warp, Array]:
    """Give a Beta law to each column that feels a bound. Also return `x`, moved off the bounds."""
    warp, x = Warp.identity(len(bounds)), x.copy()
    for j, (low, high) in enumerate(bounds):
        least = EVIDENCE / effective
        for support in likely_supports(x[:, j], low, high):
            column = off_edges(x[:, j], *support)
            gain, shape = fit_beta(column, *support)
            if gain > least:
                least, x[:, j], warp.support[j], warp.shapes[j] = gain, column, support, shape
    return warp, x


def along_directions(edges: Warp, directions: Array, blocks: Blocks) -> Candidate:
    """Choose a Gaussian, a Beta law or a spline for each direction, by Akaike's criterion."""
    p, warp = len(directions), replace(edges, directions=directions)
    support = Warp.identity(p).support if warp.turned else edges.support
    shapes, u = edges.shapes * (not warp.turned), warp.along(blocks.z)
    fits = {j: SplineFit(u[j], blocks, *support[j]) for j in range(p)}
    splines, paid = {}, 0.0
    for rank, j in enumerate(sorted(fits, key=lambda j: -fits[j].gain)):
        # Each direction was searched for among those that the less Gaussian ones left.
        price = EVIDENCE + SEARCH_PRICE * (p - 1 - rank) * warp.turned
        parametric = fit_beta(u[j], *support[j])[0] if shapes[j].any() else 0
        if (fits[j].gain - parametric) * blocks.effective > price:
            splines[j], shapes[j] = fits[j].spline, 0
            paid += fits[j].free - 3 + SEARCH_PRICE * (p - 1) * warp.turned
        elif not shapes[j].any():
            del fits[j]
    warp = replace(warp, splines=dict(sorted(splines.items())), shapes=shapes) if fits else edges
    return Candidate(warp, fits, gaussian_score(warp, blocks) - paid / blocks.effective)


def along_radius(edges: Warp, few: Array, blocks: Blocks, heavy: bool) -> Candidate | None:
    """Give the distance from the centre a spline, if the draws call for one.

    If the tails are `heavy`, a Student t that is fitted to a `few` draws first draws them in.
    """
    z, p = edges(few)[0], few.shape[1]
    ellipse = fit_student(z) if heavy else replace(gaussian(z), df=NEARLY_GAUSSIAN)
    warp = replace(edges, student=ellipse)
    fit = SplineFit(warp.radii(blocks.z), blocks, 0, np.inf, dim=p)
    if not heavy and fit.gain * blocks.effective < EVIDENCE:
        return None
    warp = replace(warp, profile=fit.spline)
    price = (fit.free - 2 + heavy) / blocks.effective
    return Candidate(warp, {p: fit}, gaussian_score(warp, blocks) - price)


def along_funnel(few: Array, effective: float, blocks: Blocks) -> Candidate | None:
    """Even out the width of a funnel, if a `few` draws show a strong one."""
    (funnel, gain), p = fit_funnel(few, effective), few.shape[1]
    if gain < FUNNEL_GAIN:
        return None
    evened = along_directions(replace(Warp.identity(p), funnel=funnel), np.eye(p), blocks)
    return evened._replace(score=evened.score - (EVIDENCE + SEARCH_PRICE * p) / blocks.effective)


def has_heavy_tails(z: Array, effective: float) -> bool:
    """Tell whether the draws `z` clearly have heavier tails than a Gaussian."""
    p = z.shape[1]
    # Mardia's kurtosis has the variance 8 p (p + 2) / n, and gains about half its squared z-score.
    kurtosis = np.mean(gaussian(z).distances(z) ** 2) - p * (p + 2)
    return bool(kurtosis > np.sqrt(16 * p * (p + 2) * EVIDENCE / effective))


def gaussian_score(warp: Warp, blocks: Blocks) -> float:
    """Return the mean log likelihood of the best Gaussian after a warp, less Akaike's price."""
    z, log_jacobian = warp(blocks.z)
    p = z.shape[1]
    likelihood = gaussian(z).log_peaks[0] - p / 2 + log_jacobian.mean()
    return float(likelihood - comb(p + 2, 2) / blocks.effective)
