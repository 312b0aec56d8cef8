"""The default consensus, and the few functions of D that the global fits need.

A full quadratic in D has ((K - 1)p)² / 2 terms, but a least-squares fit read at zero is a weighted
mean of the responses, and for nearly Gaussian D its weights depend on D only through a few terms.
Fitting those gives nearly the same value at zero, at any K and p.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse, multiply_gaussians, precision_weights
from pmc_ref._draws import Draws
from pmc_ref._stats.overlap import Cloud, moments
from pmc_ref.errors import PMCError


@dataclass(frozen=True, eq=False)
class Geometry:
    """What the factors' means and covariances say about their product."""

    centre: Array  # the product's mean ...
    cov: Array  # ... and covariance, if the factors were Gaussian
    weights: Array  # (K, p, p), of the consensus
    precisions: Array  # (K, p, p)
    offsets: Array  # (K, p): each factor's mean less the centre

    def consensus(self, tuples: Array) -> Array:
        """Return C, ``(n, p)``, of tuples ``(K, n, p)``. Equal points give that point exactly."""
        shifts = _times(tuples[1:] - tuples[0], self.weights[1:].swapaxes(1, 2))
        return np.asarray(tuples[0] + shifts.sum(axis=0))

    def terms(self, tuples: Array, consensus: Array) -> Array:
        """Return three terms in D, ``(3, n)``, each zero at D = 0.

        The first is D along the way from its mean to zero, which is all that a linear fit needs.
        The second is |D|², whitened. The third is a curvature that all the factors share, in the
        directions in which their means differ.
        """
        gaps = tuples - consensus  # a linear function of D
        whitened = _times(gaps, self.precisions)
        directions = np.einsum("kij,kj->ki", self.precisions, self.offsets)
        curved = _times(gaps, directions.T @ directions)
        return np.array(
            [
                np.einsum("knp,kp->n", gaps, directions),
                np.einsum("knp,knp->n", whitened, gaps),
                np.einsum("knp,knp->n", curved, gaps - 2 * self.offsets[:, np.newaxis]),
            ]
        )


def geometry(factors: Sequence[Draws], clouds: Sequence[Cloud]) -> Geometry:
    """Work out the default consensus and terms for these factors."""
    means, covs = np.array([c.mean for c in clouds]), np.array([c.cov for c in clouds])
    centre, cov = multiply_gaussians(means, covs)
    halves = np.array([_half_cov(*pair) for pair in zip(factors, clouds, strict=True)])
    return Geometry(centre, cov, precision_weights(halves)[0], inverse(covs), means - centre)


def _half_cov(factor: Draws, cloud: Cloud) -> Array:
    """Return the covariance of the first half of the draws, where that is invertible.

    Weights fitted to all the draws make C too narrow, by a share of about p / S. Weights fitted
    to other draws make it too wide. With half of each, the two cancel.
    """
    points = factor.points
    try:
        return moments(Draws(points[np.newaxis, : len(points) // 2]), "half")[1]
    except PMCError:
        return cloud.cov


def _times(rows: Array, matrices: Array) -> Array:
    # NumPy's matrix product is slow on 1 × 1 matrices.
    return rows * matrices if matrices.shape[-1] == 1 else rows @ matrices
