"""A mixture for a factor that is Gaussian in all directions but two.

A curved ridge in one plane needs many components. In all p columns each would cost about p² / 2
parameters, but in the plane it costs six. Here `z` ``(n, p)`` holds whitened draws, and a `frame`
is a rotation whose first two rows span the plane.
"""

from math import comb

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import GAINS_TO_COME, MOST_PARAMETERS, Mixture, fit_mixture, gaussian
from pmc_ref.fusion._constants import SEARCH_PRICE

#: This many components outline any shape in a plane, even a ring.
ROUGH = 4


def fit_plane(x: Array, effective: float, needed: float) -> tuple[Mixture, float]:
    """Do as `fit_mixture`, with components that differ only in the least Gaussian plane."""
    whole, p = gaussian(x), x.shape[1]
    parameters = comb(p + 2, 2)
    most = int(min(effective / 2, MOST_PARAMETERS) / parameters)  # the tilt frees them all again
    if most < 2:
        return whole, -np.inf
    z = whole.standardized(x)[0].T
    # A rough mixture is enough to aim the plane, and shows whether a fine one could gain enough.
    frame, gain_needed = _least_gaussian(z), needed - whole.log_density(x).mean()
    standard = -1 - np.log(2 * np.pi)  # the mean log density of whitened draws in a plane
    flat, likelihood = fit_mixture(z @ frame[:2].T, effective, most=min(most, ROUGH))
    if len(flat.weights) > 1 and GAINS_TO_COME * (likelihood - standard) > gain_needed:
        for _ in range(3):
            frame = _turned(frame, z, flat)
        flat = fit_mixture(z @ frame[:2].T, effective, standard + gain_needed, most=most)[0]
    back = whole.roots[0] @ frame.T
    covs = np.array([linalg.block_diag(cov, np.eye(p - 2)) for cov in flat.covs])
    mixture = Mixture(flat.weights, whole.means + flat.means @ back[:, :2].T, back @ covs @ back.T)
    price = parameters + 6 * (len(flat.weights) - 1) + SEARCH_PRICE * 2 * (p - 2)
    return mixture, float(mixture.log_density(x).mean() - price / effective)


def _least_gaussian(z: Array) -> Array:
    """Return the frame whose first rows hold the most skewness and excess kurtosis."""
    (n, p), squares = z.shape, (z**2).sum(axis=1)
    third = np.array([(z.T * column) @ z / n for column in z.T]).reshape(p, -1)
    fourth = (z.T * squares) @ z / n - (p + 2) * np.eye(p)
    # Each is scaled to about the divergence from a Gaussian that it stands for.
    return np.asarray(np.linalg.eigh(third @ third.T / 12 + fourth @ fourth / 64)[1].T[::-1])


def _turned(frame: Array, z: Array, flat: Mixture) -> Array:
    """Turn the plane by a step of Newton's method, towards the greatest likelihood of `flat`."""
    inside, outside = z @ frame[:2].T, z @ frame[2:].T
    _, shares, local = flat.evaluate(inside)
    # The slope of the log density, less that of a Gaussian, which no turn would change.
    slopes = np.einsum("mn,mai,amn->ni", shares, flat.whiteners, -local) + inside
    step = np.linalg.solve(slopes.T @ slopes, slopes.T @ outside)
    moved = np.vstack([frame[:2] + step @ frame[2:], frame[2:]])
    rotation, triangle = np.linalg.qr(moved.T)
    return np.asarray((rotation * np.sign(np.diag(triangle))).T)
