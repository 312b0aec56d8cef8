"""Least-squares fits of h(C) on terms in D, read at D = 0.

Such a fit is a weighted mean of the responses, and its weights do not depend on h. So they are
found once, and then serve for any h and for quantiles.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import pseudo_inverse
from pmc_ref._pmc import calibration


@dataclass(frozen=True, eq=False)
class TupleSample:
    """What a regression needs to know of n tuples."""

    points: Array  # (n, p): their consensus
    membership: sparse.csc_array  # (blocks, n): the blocks that their draws are in


class TupleFit:
    """One fit: on `terms` ``(terms, n)``, or on a constant alone.

    `biases` ``(2, p)`` is the bias to expect along each axis, from the factors' shapes along it and
    from dependence between the axes.
    """

    def __init__(
        self, kind: str, sample: TupleSample, biases: Array, terms: Array | None = None
    ) -> None:
        self.kind, self.sample, self.biases = kind, sample, biases
        size = len(sample.points)
        #: The fit at D = 0 is ``weights @ responses``.
        self.weights = np.full(size, 1 / size)
        self._projection = None
        if terms is not None:
            centre = terms.mean(axis=1)
            centred = terms - centre[:, np.newaxis]
            to_slopes = pseudo_inverse(centred @ centred.T) @ centred
            self.weights -= centre @ to_slopes
            self._projection = centred, to_slopes

    def influence(self, responses: Array) -> tuple[Array, Array]:
        """Return how much each block of draws moves the fit ``(q, blocks)``, and its variance.

        `responses` is ``(q, n)``. The variance is less than the blocks' sum of squares: a tuple has
        noise of its own, which the blocks count once for each of its draws.
        """
        residuals = responses - responses.mean(axis=1, keepdims=True)
        if self._projection:
            centred, to_slopes = self._projection
            residuals -= residuals @ to_slopes.T @ centred
        residuals *= self.weights
        membership = self.sample.membership
        sums = (membership @ residuals.T).T
        total, own = np.einsum("qb,qb->q", sums, sums), np.einsum("qn,qn->q", residuals, residuals)
        recounts = membership.nnz / len(self.weights) - 1
        return sums, np.maximum(total - recounts * own, calibration.LEAST_NOISE * total)

    @cached_property
    def effective(self) -> float:
        """How many independent points would find the mean of a coordinate with as little noise."""
        x = self.sample.points[:, 0]
        variance = self.influence(x[np.newaxis])[1][0]
        return float(x.var() / variance) if np.ptp(x) else float(self.sample.membership.shape[0])
