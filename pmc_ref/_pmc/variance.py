"""The sampling error of a weighted mean over tuples, from each draw's influence on it."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pmc_ref._core.checks import Array
from pmc_ref._pmc.pairing import Rows


class TupleBlocks:
    """Runs of consecutive draws, long enough to be nearly independent of each other."""

    def __init__(self, sizes: Sequence[int], times: Sequence[float], most: int) -> None:
        # One length for all factors, where it leaves enough blocks, lines their blocks up.
        length = max(10 * (max(times) - 1), max(sizes) / most, 1)
        fewest = np.clip(np.divide(sizes, 10 * np.array(times)), 15, 30)
        self.lengths = np.ceil(np.minimum(length, np.divide(sizes, fewest))).astype(np.intp)
        self.counts = -(-np.array(sizes) // self.lengths)
        # Few blocks give a noisy variance, as in Student's t, and short ones cut correlations off.
        cut = (np.array(times) - 1) / (2 * self.lengths)
        self.inflation = (self.counts + 5) / (self.counts - 1) * (1 + cut)
        self.shape = (len(sizes), int(self.counts.max()))

    def sums(self, rows: Rows, influence: Array) -> Array:
        """Add each tuple's `influence` to the block of each of its draws: ``(K, blocks, ...)``."""
        (factors, n), width = rows.shape, self.shape[1]
        block = rows // self.lengths[:, np.newaxis] + width * np.arange(factors)[:, np.newaxis]
        member = sparse.csc_array(
            (np.ones(block.size), block.T.ravel(), factors * np.arange(n + 1)),
            shape=(factors * width, n),
        )
        total = member @ influence.reshape(n, -1)
        return np.asarray(total.reshape(*self.shape, *influence.shape[1:]))

    def covariance(self, sums: Array) -> Array:
        """Turn block sums ``(K, blocks, fits, q)`` into covariances ``(q, fits, fits)``."""
        sums = sums * np.sqrt(self.inflation).reshape(-1, 1, 1, 1)
        apart = np.ascontiguousarray(sums.reshape(-1, *sums.shape[2:]).transpose(2, 1, 0))
        together = sums.sum(axis=0).transpose(2, 1, 0)
        # Factors sampled with one seed err together. That term is noisy, so it needs evidence.
        cross = together**2 - (sums**2).sum(axis=0).transpose(2, 1, 0)
        evidence = cross.sum(axis=2) ** 2 > 9 * (cross**2).sum(axis=2)
        shared = evidence.any(axis=1)[:, np.newaxis, np.newaxis]
        joint, own = (x @ x.transpose(0, 2, 1) for x in (together, apart))
        return np.asarray(np.where(shared, joint, own))
