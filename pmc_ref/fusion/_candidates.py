"""The warps that compete to make a factor Gaussian: by direction or by radius."""

from dataclasses import replace
from functools import partial
from math import comb
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import gaussian
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._bounds import likely_supports, off_edges
from pmc_ref.fusion._constants import EVIDENCE, SEARCH_PRICE
from pmc_ref.fusion._directions import find_directions, find_groups
from pmc_ref.fusion._sphere import Sphere, fit_student
from pmc_ref.fusion._splines import Detail, SplineFit
from pmc_ref.fusion._warp import Warp, fit_beta

#: A Student t with this many degrees of freedom stands for a Gaussian, even in 100 columns.
NEARLY_GAUSSIAN = 1e6


class Candidate(NamedTuple):
    """A warp, the spline fits of its axes that are not Gaussian, and its `score`: the mean log
    likelihood of a Gaussian after it, less Akaike's price. The spheres' radii count from axis p."""

    warp: Warp
    splines: dict[int, SplineFit]
    score: float

    def details(self) -> tuple[Detail, ...]:
        """Return what is known of the errors along each axis that the warp reshapes."""
        warp = self.warp
        return tuple(
            spline.detail(j, partial(warp.beta, j) if warp.shapes[j : j + 1].any() else None)
            for j, spline in self.splines.items()
        )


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


def best_candidate(start: Warp, few: Array, blocks: Blocks) -> Candidate:
    """Return the best of four frames: the columns, the least Gaussian directions, one sphere, or
    spheres in the groups of directions that depend on each other.

    `start` holds the edges or a funnel. Searches use only a `few` of the draws in `blocks`.
    """
    p = few.shape[1]
    frames: list[tuple[Array, list[list[int]]]] = [(np.eye(p), [])]
    if p > 1:
        evened = start.along(few).T
        directions = find_directions(evened)
        frames += [(directions, []), (np.eye(p), [list(range(p))])]
        directions, groups = find_groups(evened, directions, min(blocks.effective, len(few)))
        if groups and len(groups[0]) < p:
            frames.append((directions, groups))
    candidates = [_fit_frame(start, *frame, few, blocks) for frame in frames]
    return max(candidates, key=lambda candidate: candidate.score)


def _fit_frame(
    start: Warp, directions: Array, groups: list[list[int]], few: Array, blocks: Blocks
) -> Candidate:
    """Give each of the `groups` of directions a sphere, and each other direction its own law."""
    p = len(directions)
    alone = [j for j in range(p) if not any(j in group for group in groups)]
    best = _with_splines(start, directions, alone, blocks)
    for group in groups:
        best = _with_sphere(best, group, SEARCH_PRICE * len(group) * (p - len(group)), few, blocks)
    # Directions that each look Gaussian may still share a heavy tail.
    rest = [j for j in alone if j not in best.splines]
    if 1 < len(rest) < p and has_heavy_tails(best.warp(few)[0][:, rest], blocks.effective):
        best = _with_sphere(best, rest, 0.0, few, blocks)
    return best if best.splines else Candidate(start, {}, gaussian_score(start, blocks))


def _with_splines(start: Warp, directions: Array, axes: list[int], blocks: Blocks) -> Candidate:
    """Choose a Gaussian, a Beta law or a spline for each of the `axes`, by Akaike's criterion."""
    p, warp = len(directions), replace(start, directions=directions)
    support = Warp.identity(p).support if warp.turned else start.support
    shapes, u = start.shapes * (not warp.turned), warp.along(blocks.z)
    fits = {j: SplineFit(u[j], blocks, *support[j]) for j in axes}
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
    warp = replace(warp, splines=dict(sorted(splines.items())), shapes=shapes)
    return Candidate(warp, fits, gaussian_score(warp, blocks) - paid / blocks.effective)


def _with_sphere(
    candidate: Candidate, axes: list[int], price: float, few: Array, blocks: Blocks
) -> Candidate:
    """Add a sphere in these `axes`, if it pays for its parameters and the `price` of its search."""
    warp, splines, score = candidate
    # If the tails are heavy, a Student t first draws them in.
    z, warped = warp(few)[0][:, axes], replace(blocks, z=warp(blocks.z)[0])
    heavy = has_heavy_tails(z, blocks.effective)
    sphere = Sphere(axes, fit_student(z) if heavy else replace(gaussian(z), df=NEARLY_GAUSSIAN))
    fit = SplineFit(sphere(warped.z.T[axes])[2], blocks, 0, np.inf, dim=len(axes))
    if not heavy and fit.gain * blocks.effective < EVIDENCE:
        return candidate
    sphere, plain = replace(sphere, profile=fit.spline), Warp.identity(few.shape[1])
    gain = gaussian_score(replace(plain, spheres=(sphere,)), warped) - gaussian_score(plain, warped)
    gain -= (fit.free - 2 + heavy + price) / blocks.effective
    splines = splines | {few.shape[1] + len(warp.spheres): fit}
    rounded = replace(warp, spheres=(*warp.spheres, sphere))
    return Candidate(rounded, splines, score + gain) if gain > 0 else candidate


def has_heavy_tails(z: Array, effective: float) -> bool:
    """Tell whether `z`, some of so many effective draws, has heavier tails than a Gaussian."""
    p, effective = z.shape[1], min(effective, len(z))
    # Mardia's kurtosis has the variance 8 p (p + 2) / n, and gains about half its squared z-score.
    kurtosis = np.mean(gaussian(z).distances(z) ** 2) - p * (p + 2)
    return bool(kurtosis > np.sqrt(16 * p * (p + 2) * EVIDENCE / effective))


def gaussian_score(warp: Warp, blocks: Blocks) -> float:
    """Return the mean log likelihood of the best Gaussian after a warp, less Akaike's price."""
    z, log_jacobian = warp(blocks.z)
    p = z.shape[1]
    likelihood = gaussian(z).log_peaks[0] - p / 2 + log_jacobian.mean()
    return float(likelihood - comb(p + 2, 2) / blocks.effective)
