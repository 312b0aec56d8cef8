"""The axes along which the factors are least Gaussian, and most nearly independent.

An edge or a second mode can hide from every column, and from averages over directions. Independent
component analysis finds it, because a sum of independent parts is more Gaussian than the parts.
"""

from collections.abc import Sequence

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root

#: The search looks at no more draws than this, over all the factors.
MOST_DRAWS = 80_000
#: It first takes rough steps on a tenth of those: this many, and two more for each column, as a
#: weak axis among many emerges slowly. Then it takes a few exact ones.
ROUGH_STEPS, EXACT_STEPS = 10, 3


def independent_components(points: Sequence[Array], cov: Array) -> Array:
    """Return the matrix whose rows take x to its coordinates, each of unit variance under `cov`.

    The factors share the axes, and each has its own distribution along each. This maximises that
    model's likelihood by Newton's method, which splits into one 2 × 2 system for each pair of axes
    (Pham and Garat, 1997, IEEE Transactions on Signal Processing 45(7)).
    """
    scale = np.sqrt(np.diag(cov))
    axes = inverse_root(cov / np.outer(scale, scale)) / scale
    for steps, total in (ROUGH_STEPS + 2 * len(cov), MOST_DRAWS // 10), (EXACT_STEPS, MOST_DRAWS):
        size = min(min(map(len, points)), max(total // len(points), 400))
        x = np.array([draws[np.arange(size) * len(draws) // size].T for draws in points])
        x -= x.mean(axis=2, keepdims=True)
        for _ in range(steps):
            axes -= _newton_step(axes @ x) @ axes
            axes /= np.sqrt(((axes @ cov) * axes).sum(axis=1, keepdims=True))
    return np.asarray(axes)


def _newton_step(u: Array) -> Array:
    """Return how much of each coordinate to take from each other, given draws ``(K, p, n)``."""
    count, p, size = u.shape
    scores = _scores(u)
    slope = (scores @ u.swapaxes(1, 2)).mean(axis=0) / size
    information, variance = (np.einsum("kpn,kpn->kp", v, v) / size for v in (scores, u))
    # The likelihood is flat in rotations of Gaussian axes, so a little curvature is added.
    curvature = information.T @ variance / count + 0.005
    step = (curvature.T * slope - slope.T) / (curvature * curvature.T - 1) * (1 - np.eye(p))
    return np.asarray(step / max(1, 2 * np.linalg.norm(step, 2)))


def _scores(u: Array) -> Array:
    """Estimate -(log f)' at each draw of each coordinate, by score matching on three functions."""
    scale = np.sqrt(np.pi / 2) * np.abs(u).mean(axis=2, keepdims=True)
    y = u / scale
    bump = np.exp(-np.minimum(y * y, 100) / 2)
    basis = np.stack([y, bump, y * bump], axis=2)
    means = basis.mean(axis=3)
    slopes = [np.ones(u.shape[:2]), -means[..., 2], means[..., 1] - (y * basis[:, :, 2]).mean(2)]
    basis -= means[..., np.newaxis]
    gram = basis @ basis.swapaxes(2, 3) / u.shape[2] + 1e-9 * np.eye(3)
    coefficients = np.linalg.solve(gram, np.stack(slopes, axis=2)[..., np.newaxis])
    return np.asarray((coefficients.swapaxes(2, 3) @ basis)[:, :, 0] / scale)
