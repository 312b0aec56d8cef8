"""A metric for Hamiltonian paths, from states and the gradients at them.

Under a normal target of covariance S, the gradient is ``-inv(S) (x - mean)``. So the covariances X
of any states and G of their gradients obey ``S G S = X``, even before the chains have mixed. For
other targets, the same S brings states and gradients closest to a standard normal's (Seyboldt,
Carlson and Carpenter, "Preconditioning Hamiltonian Monte Carlo by minimizing Fisher divergence").
"""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten

#: Where the density is flat, gradients say nothing. No axis is made wider than this many times the
#: states' own spread.
_MAX_REACH = 4.0
#: A dense metric costs more at each step and is noisier, so it must lengthen steps by this factor.
_DENSE_GAIN = 1.6
#: Past this dimension, fitting a dense metric would take longer than the paths themselves.
_MAX_DENSE = 500


def fit_metric(states: Array, gradients: Array, old_root: Array) -> tuple[Array, Array]:
    """Fit a root of S to arrays ``(steps, chains, p)``: its diagonal, or a Cholesky factor.

    Return it with the target's width along each of its axes, in its units. Without enough movement
    to learn from, the old root stands.
    """
    steps, _, p = states.shape
    moves = (states[1:] != states[:-1]).any(axis=2).sum(axis=0)
    usable = (moves > 0) & (np.abs(gradients).max(axis=(0, 2)) < 1e150)
    x, g = (each[:, usable] - each[:, usable].mean(axis=0) for each in (states, gradients))
    if not x.any(axis=(0, 1)).all():
        return old_root, np.ones(p)
    # A chain that is still far out must not outweigh the rest.
    old_sds = old_root if old_root.ndim == 1 else np.linalg.norm(old_root, axis=1)
    energies = ((x / old_sds) ** 2 + (g * old_sds) ** 2).sum(axis=(0, 2))
    weights = np.minimum(2 * np.median(energies) / energies, 1) / (usable.sum() * (steps - 1))
    x, g = ((each * np.sqrt(weights)[:, np.newaxis]).reshape(-1, p) for each in (x, g))

    x_sds = np.linalg.norm(x, axis=0)
    products = np.maximum(x_sds * np.linalg.norm(g, axis=0), _MAX_REACH**-2)  # 1 for a normal
    sds = x_sds / np.sqrt(products)
    x, g = x / sds, g * sds
    if 1 < p <= min(moves.sum() / 2, _MAX_DENSE):
        root = _dense(x, g)
        axes = np.linalg.svdvals(root)
        if axes.max() > _DENSE_GAIN * axes.min():
            return sds[:, np.newaxis] * root, _widths(whiten(x, root), g @ root)
    return sds, _widths(x, g)


def _widths(x: Array, g: Array) -> Array:
    """Return each column's standard deviation, or 1 if that is more.

    Under any smooth target, x times its gradient has the mean -1. Dividing by the size of that
    mean in the sample cancels most of the sample's noise.
    """
    variances = np.vecdot(x.T, x.T) / np.maximum(np.abs(np.vecdot(x.T, g.T)), 0.5)
    return np.asarray(np.sqrt(np.maximum(variances, 1)))


def _dense(x: Array, g: Array) -> Array:
    """Solve ``S G S = X`` in the axes in which X is the identity, where S is ``G ** -1/2``."""
    cov = x.T @ x
    x_root = np.linalg.cholesky(cov + 1e-15 * np.trace(cov) * np.eye(len(cov)))
    whitened = g @ x_root
    variances, axes = np.linalg.eigh(whitened.T @ whitened)
    variances = np.maximum(variances, _MAX_REACH**-4)
    # QR makes the root triangular without squaring its condition number.
    root = np.linalg.qr((x_root @ axes * variances**-0.25).T).R.T
    return np.asarray(root * np.sign(np.diag(root)))
