"""The directions in which a factor is least Gaussian, by independent component analysis.

A kink, an edge or a second mode along a diagonal is nearly invisible in every column. Here `u` is
``(p, n)``: one row of coordinates for each direction.
"""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root
from pmc_ref.fusion._constants import GROUP_EVIDENCE


def find_directions(x: Array) -> Array:
    """Return the matrix whose rows take the points ``(n, p)`` to nearly independent coordinates."""
    scales = x.std(axis=0)
    columns = np.ascontiguousarray(((x - x.mean(axis=0)) / scales).T)
    return np.asarray(_maximize_likelihood(_fast_ica(columns), columns) / scales)


def find_groups(x: Array, directions: Array, effective: float) -> tuple[Array, list[list[int]]]:
    """Return the `directions` sharpened, and the groups of them that are far out together.

    Independent component analysis parts such groups roughly, though it finds no axes within them
    (Cardoso, 1998, "Multidimensional independent component analysis").
    """
    columns = (x - x.mean(axis=0)).T
    groups: list[list[int]] = []
    for _ in range(3):
        previous, groups = groups, _dependent_groups(directions @ columns, effective)
        if groups == previous or not groups or len(groups[0]) == len(columns):
            break
        directions = _maximize_likelihood(directions, columns, groups)
    return directions, groups


def _dependent_groups(u: Array, effective: float) -> list[list[int]]:
    """Merge the two groups whose distances from the centre are most correlated, while that is
    clear. Return those of several rows."""
    squares = (u / np.abs(u).mean(axis=1, keepdims=True)) ** 2
    groups, sizes = [[j] for j in range(len(u))], np.log1p(squares)
    while len(groups) > 1:
        correlations = np.triu(np.corrcoef(sizes) ** 2, 1)
        i, j = np.unravel_index(correlations.argmax(), correlations.shape)
        log_likelihood = effective * correlations[i, j] / 2
        if log_likelihood < GROUP_EVIDENCE + np.log(comb(len(u), 2)):
            break
        groups[i] = sorted(groups[i] + groups.pop(j))
        sizes[i] = np.log1p(squares[groups[i]].mean(axis=0))
        sizes = np.delete(sizes, j, axis=0)
    return [group for group in groups if len(group) > 1]


def _fast_ica(u: Array, steps: int = 25) -> Array:
    """Whiten, then rotate to the greatest negentropy by the FastICA iteration (Hyvärinen, 1999).

    Negentropy is approximated by two bounded moments: an odd one for skew, and an even one for
    peaks and humps (Hyvärinen, 1998).
    """
    n = u.shape[1]
    whitener = inverse_root(u @ u.T / n)
    white, previous = (whitener @ u).astype(np.float32), 0.0
    # Start from the axes of the fourth moments (Cardoso, 1989). From the columns, a weak direction
    # among many is often missed.
    rotation = np.linalg.eigh((white * (white**2).sum(axis=0)) @ white.T)[1].T.astype(float)
    for _ in range(steps):
        y = rotation.astype(np.float32) @ white
        squares = y * y
        bell = np.exp(-squares / 2)
        odd, even = (y * bell).mean(axis=1), bell.mean(axis=1) - 0.5**0.5
        a, b = 36 / (8 * 3**0.5 - 9) * odd, 24 / (16 * 3**0.5 - 27) * even
        if abs((negentropy := a @ odd + b @ even) - previous) * n < 0.1:
            break
        previous, a, b = negentropy, a[:, None], b[:, None]
        slope = (a * (1 - squares) - b * y) * bell
        curvature = ((a * y * (squares - 3) + b * (squares - 1)) * bell).mean(axis=1)
        left, _, right = np.linalg.svd(slope @ white.T / n - curvature[:, None] * rotation)
        rotation = left @ right
    return np.asarray(rotation @ whitener)


def _maximize_likelihood(
    unmixing: Array, columns: Array, groups: Sequence[list[int]] = (), steps: int = 8
) -> Array:
    """Sharpen the directions by Newton's method, a pair at a time (Pham and Garat, 1997).

    Moments cannot line a direction up with an edge closely enough. The likelihood can. Each of the
    `groups` is taken for a sphere, and moves as a whole.
    """
    p, n = columns.shape
    for _ in range(steps):
        u = unmixing @ columns
        scales = u.std(axis=1, keepdims=True)
        unmixing, u = unmixing / scales, u / scales
        order = u.argsort(axis=1)
        counts, density = _histogram(np.take_along_axis(u, order, axis=1))
        # The score, -f'/f, of each group of draws. The outer ones feel the drop to zero.
        by_group = -np.diff(density, prepend=0, append=0) * n / counts
        scores = np.empty_like(u)
        np.put_along_axis(scores, order, by_group.repeat(counts, axis=1), axis=1)
        information, is_own = by_group**2 @ counts / n, np.eye(p, dtype=bool)
        for group in groups:
            whitener = inverse_root(u[group] @ u[group].T / n)
            unmixing[group], u[group] = whitener @ unmixing[group], whitener @ u[group]
            scores[group] = _radial_scores(u[group])
            information[group], is_own[np.ix_(group, group)] = np.mean(scores[group] ** 2), True
        gradient = scores @ u.T / n
        information = np.maximum(information, 1) + 0.1  # two Gaussians stay put
        step = (information * gradient - gradient.T) / (np.outer(information, information) - 1)
        step[is_own] = 0
        unmixing = unmixing - step @ unmixing / max(1, 3 * np.abs(step).max())
        if n * (step * gradient).sum() < p * (p - 1) / 4:
            break
    return unmixing


def _radial_scores(u: Array) -> Array:
    """Estimate the scores of a density of the radius alone, by score matching on three terms."""
    d, squares = len(u), (u**2).sum(axis=0)
    scale, powers = np.median(squares), np.c_[0:3]
    # Each term is u times one of these weights, and has this divergence.
    weights = (1 + squares / scale) ** -powers
    divergences = weights * (d - 2 * powers * squares / (scale + squares))
    coefficients = np.linalg.solve(weights * squares @ weights.T, divergences.sum(axis=1))
    return np.asarray(coefficients @ weights * u)


def _histogram(ordered: Array) -> tuple[Array, Array]:
    """Cut sorted rows into groups that shrink towards the ends. Return the groups' sizes, and
    each row's density between one group's mean and the next's."""
    n = ordered.shape[1]
    reach = -special.ndtri(min(max(len(ordered), 6) / n, 0.1))
    cuts = np.unique(np.round(n * special.ndtr(np.linspace(-reach, reach, int(3 * n**0.2)))))
    starts = np.r_[0, cuts].astype(int)
    counts = np.diff(starts, append=n)
    widths = np.diff(np.add.reduceat(ordered, starts, axis=1) / counts)
    masses = (counts[1:] + counts[:-1]) / (2 * n)
    # A chain that stuck has a group of equal draws, which is no evidence of a spike.
    return counts, masses / np.maximum(widths, 0.01 * widths.min(axis=1, keepdims=True) + 1e-6)
