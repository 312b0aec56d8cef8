"""Whitening and inverses, accurate even where the columns' units are far apart."""

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array


def whitener(root: NDArray[np.floating]) -> Array:
    """Invert Cholesky factors ``(..., p, p)``. The result takes a covariance to the identity."""
    scales = np.diagonal(root, axis1=-2, axis2=-1)
    return np.asarray(np.linalg.inv(root / scales[..., None]) / scales[..., None, :])


def whiten(vectors: Array, root: NDArray[np.floating]) -> Array:
    """Express `vectors` ``(..., p)`` in the units of the Cholesky factor `root`."""
    return np.asarray(vectors @ whitener(root).T)


def mahalanobis(x: Array, mean: Array, cov: Array) -> Array:
    """Return the distance of each of the points `x` from `mean`, in standard deviations."""
    z = whiten(x - mean, np.linalg.cholesky(cov))
    return np.asarray(np.sqrt(np.einsum("np,np->n", z, z)))


def inverse(matrix: Array) -> Array:
    """Invert a positive definite matrix, or a stack of them."""
    unit = whitener(np.linalg.cholesky(matrix))
    return np.asarray(unit.swapaxes(-1, -2) @ unit)


def inverse_root(correlations: Array) -> Array:
    """Return the symmetric whitener, which keeps each coordinate as like itself as any can."""
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(vectors / np.sqrt(values.clip(1e-12)) @ vectors.T)


def pseudo_inverse(gram: Array) -> Array:
    """Invert a Gram matrix, leaving out the directions that only rounding tells apart."""
    scale = np.sqrt(np.abs(np.diag(gram)))
    scales = np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    values, vectors = np.linalg.eigh(gram / scales)
    keep = values > 1e-13 * len(values) * values[-1]
    return np.asarray((vectors[:, keep] / values[keep]) @ vectors[:, keep].T / scales)


def precision_weights(covs: Array) -> tuple[Array, Array]:
    """Return the consensus weights ``(K, p, p)`` of Gaussians, and their product's covariance."""
    precisions = inverse(covs)
    cov = inverse(precisions.sum(axis=0))
    return cov @ precisions, cov


def multiply_gaussians(means: Array, covs: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of the product of Gaussians ``(K, p)`` and ``(K, p, p)``."""
    weights, cov = precision_weights(covs)
    return means[0] + np.einsum("kij,kj->i", weights, means - means[0]), (cov + cov.T) / 2
