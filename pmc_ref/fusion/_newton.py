"""Newton's method without derivatives: the Gaussian whose log best fits a density's values.

Weights can move a proposal by only a standard deviation or two in a round. Where the log density
is nearly quadratic, as in most regressions, its values show at once where the mode is.
"""

import numpy as np
from scipy import special
from scipy.sparse.linalg import LinearOperator, lsqr

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._proposal import Proposal

#: The quadratic must explain all but this share of the variance of the log weights.
UNEXPLAINED = 0.1
#: It is not trusted if it would widen the proposal by more than this factor in any direction.
MOST_WIDENING = 5


def newton_step(proposal: Proposal, y: Array, log_weights: Array) -> Mixture | None:
    """Return the Gaussian that fits the density near a one-component proposal, if one fits well."""
    old, p = proposal.gaussians, y.shape[1]
    if len(old.weights) > 1:
        return None
    z = old.standardized(y)[0].T
    near = (z**2).sum(axis=1) < special.chdtri(p, 0.01)
    z, (n, terms) = z[near], (near.sum(), (p + 1) * (p + 2) / 2)
    if n < 2 * terms or np.isinf(log_weights[near]).any():
        return None
    # The log of the density over the old Gaussian is fitted as slope · z + z' curvature z / 2.
    ratios = log_weights[near] + proposal.log_density(y[near]) - old.log_density(y[near])
    ratios -= ratios.mean()
    # If the fit is good already, the poor weights come from elsewhere, such as another mode.
    if not (np.abs(ratios).max() < 1e100 and ratios.var() > 0.5):
        return None
    slope, curvature, residual = _fit_quadratic(z, ratios)
    precisions, axes = np.linalg.eigh(np.eye(p) - curvature)
    if residual / (n - terms) > UNEXPLAINED * ratios.var() or precisions[0] < MOST_WIDENING**-2:
        return None
    root = old.roots[0] @ axes / np.sqrt(precisions)
    mean = old.means + root @ (slope @ axes / np.sqrt(precisions))
    return Mixture(np.ones(1), mean, (root @ root.T)[None])


def _fit_quadratic(z: Array, values: Array) -> tuple[Array, Array, float]:
    """Return the least-squares slope and curvature at z = 0, and the residual sum of squares.

    The terms are nearly orthonormal at standard normal points, so a few iterations do, and the
    design matrix with its p² / 2 columns is never formed.
    """
    n, p = z.shape

    def predict(theta: Array) -> Array:
        curvature = theta[p + 1 :].reshape(p, p)
        quadratic = (np.einsum("ni,ni->n", z @ curvature, z) - np.trace(curvature)) / np.sqrt(2)
        return np.asarray(theta[0] + z @ theta[1 : p + 1] + quadratic)

    def project(residuals: Array) -> Array:
        second = ((z.T * residuals) @ z - residuals.sum() * np.eye(p)) / np.sqrt(2)
        return np.concatenate([[residuals.sum()], residuals @ z, second.ravel()])

    design = LinearOperator((n, 1 + p + p * p), predict, project, dtype=float)
    theta, _, _, norm, *_ = lsqr(design, values, iter_lim=30)
    return theta[1 : p + 1], np.sqrt(2) * theta[p + 1 :].reshape(p, p), float(norm**2)
