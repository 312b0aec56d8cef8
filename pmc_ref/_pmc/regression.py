"""Least-squares fits of h(C) on terms in D, read at D = 0.

Such a fit is a weighted mean of the responses, and its weights do not depend on h. So they are
found once, and then serve for any h and for quantiles.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import pseudo_inverse
from pmc_ref._pmc import calibration
from pmc_ref._pmc.bias import Design
from pmc_ref._pmc.blocks import Membership


@dataclass(frozen=True, eq=False)
class TupleSample:
    """What a regression needs to know of n tuples."""

    points: Array  # (n, p): their consensus
    membership: Membership  # the blocks that their draws are in


class TupleFit:
    """One fit: on `terms` ``(terms, n)``, or on a constant alone.

    The terms come centred, and `zero` holds their values at D = 0.
    """

    def __init__(
        self,
        design: Design,
        sample: TupleSample,
        terms: Array | None = None,
        zero: Array | None = None,
    ) -> None:
        self.design, self.sample, size = design, sample, len(sample.points)
        self._terms = np.empty((0, size)) if terms is None else terms
        self._inverse = np.empty((0, 0)) if terms is None else pseudo_inverse(terms @ terms.T)
        self._zero = np.empty(0) if zero is None else zero

    @property
    def weights(self) -> Array:
        """The fit at D = 0 is ``weights @ responses``."""
        return np.asarray(1 / len(self.sample.points) + self._zero @ self._inverse @ self._terms)

    def influence(self, responses: Array | NDArray[np.bool_]) -> tuple[Array, Array]:
        """Return how much each block of draws moves the fit ``(q, blocks)``, and its variance.

        `responses` is ``(q, n)``. The variance is less than the blocks' sum of squares: a tuple has
        noise of its own, which the blocks count once for each of its draws.
        """
        residuals = responses - responses.mean(axis=1, keepdims=True)
        if len(self._terms):
            residuals -= residuals @ self._terms.T @ self._inverse @ self._terms
        residuals *= self.weights
        sums = self.sample.membership.sums(residuals)
        total, own = np.einsum("qb,qb->q", sums, sums), np.einsum("qn,qn->q", residuals, residuals)
        recounts = self.sample.membership.labels.shape[1] - 1
        return sums, np.maximum(total - recounts * own, calibration.LEAST_NOISE * total)

    @cached_property
    def effective(self) -> float:
        """How many independent points would find the mean of a coordinate with as little noise."""
        x = self.sample.points[:, 0]
        variance = self.influence(x[np.newaxis])[1][0]
        return float(x.var() / variance) if np.ptp(x) else float(self.sample.membership.count)
