"""The default consensus, and the few functions of D that the default fits need.

A full quadratic in D has ((K - 1)p)² / 2 terms, but a least-squares fit read at zero is a weighted
mean of the responses, and for nearly Gaussian D its weights depend on D only through a few terms.
Fitting those gives the same value at zero, at any K and p.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._pmc.lattices import lattice
from pmc_ref._pmc.parts import inverse, precision_weights, pseudo_inverse
from pmc_ref._stats.overlap import Cloud, moments
from pmc_ref.errors import PMCError

#: A lattice whose step is below this many of the product's standard deviations counts as a line.
FINE_STEP = 0.15


@dataclass(frozen=True, eq=False)
class Geometry:
    """What the factors' means and covariances say about their product."""

    centre: Array  # the mean ...
    root: Array  # ... and the covariance's Cholesky root, if the factors were Gaussian
    weights: Array  # (K, p, p), of the consensus
    precisions: Array  # (K, p, p)
    offsets: Array  # (K, p): each factor's mean less the centre
    bends: Array  # (K, p, p): see `_bends`
    lattices: dict[int, Array]  # the values of each discrete column
    exact: list[int]  # the columns whose lattice is so coarse or spiked that only ties will do

    def read(self, tuples: Array) -> tuple[Array, Array]:
        """Return C, ``(n, p)``, and five terms in D, ``(5, n)``, of tuples ``(K, n, p)``.

        Each term is zero at D = 0. The first serves a linear fit, and the second is |D|²,
        whitened. The third adds a curvature that all factors share, and the last two their own.
        """
        e = tuples - tuples[0]
        shift = _times(e[1:], self.weights[1:].transpose(0, 2, 1)).sum(axis=0)
        e -= shift  # each point less the consensus: a linear function of D
        pulled, bent = _times(e, self.precisions), _times(e, self.bends)
        alike = _times(e, self.bends.mean(axis=0))
        terms = [
            np.einsum("knp,kp->n", pulled, self.offsets),
            np.einsum("knp,knp->n", pulled, e),
            np.einsum("knp,knp->n", alike, e) - 2 * np.einsum("knp,kp->n", alike, self.offsets),
            np.einsum("knp,kp->n", bent, self.offsets),
            np.einsum("knp,knp->n", bent, e),
        ]
        consensus = tuples[0] + shift
        for j, values in self.lattices.items():  # an average leaves the lattice: put it back
            nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, consensus[:, j])]
            consensus[:, j] = tuples[0, :, j] if j in self.exact else nearest
        return consensus, np.array(terms)


def geometry(
    factors: Sequence[Draws], clouds: Sequence[Cloud], discrete: dict[int, bool]
) -> Geometry:
    """Work out the default consensus and terms for these factors."""
    precisions = np.array([inverse(cloud.cov) for cloud in clouds])
    means = np.array([cloud.mean for cloud in clouds])
    cov = inverse(precisions.sum(axis=0))
    centre = means[0] + cov @ np.einsum("kij,kj->i", precisions, means - means[0])
    lattices = {j: lattice(factors, j, cov[j, j] ** 0.5) for j in discrete}
    exact = [
        j
        for j, values in lattices.items()
        if discrete[j] or np.median(np.diff(values)) > FINE_STEP * cov[j, j] ** 0.5
    ]
    return Geometry(
        centre,
        linalg.cholesky(cov, lower=True),
        precision_weights([_half_cov(*pair) for pair in zip(factors, clouds, strict=True)]),
        precisions,
        means - centre,
        _bends([cloud.cov - cov for cloud in clouds], cov, means - centre),
        lattices,
        exact,
    )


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


def _bends(covs: Sequence[Array], shared: Array, offsets: Array) -> Array:
    """Find the A_k for which the term Σ e_k' A_k e_k stands in for all quadratics in each e_k.

    Here e_k = x_k - C has covariance ``covs[k]``, and covariance ``-shared`` with any other e_l.
    The factors are independent, so to first order in their skewness E[h(C) | D] is a sum of one
    quadratic for each e_k. Leaving out cross terms saves a factor of about K in variance.
    Backfitting solves Σ_l Cov(e_k, e_l) A_l Cov(e_l, e_k) = offset_k offset_k'.
    """
    inverses = [pseudo_inverse(cov) for cov in covs]
    bends = np.zeros((len(covs), *shared.shape))
    total = np.zeros_like(shared)
    for _ in range(1 if len(covs) == 2 else 12):  # with two factors, e_1 determines e_2
        for k, offset in enumerate(offsets):
            total -= bends[k]
            wanted = np.outer(offset, offset) - shared @ total @ shared
            bends[k] = inverses[k] @ wanted @ inverses[k]
            total += bends[k]
    return bends


def _times(rows: Array, matrices: Array) -> Array:
    # NumPy's matrix product is slow on 1 × 1 matrices.
    return rows * matrices if matrices.shape[-1] == 1 else rows @ matrices
