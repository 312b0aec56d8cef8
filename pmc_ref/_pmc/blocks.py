"""The sampling error of a weighted mean over tuples, from each draw's influence on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pmc_ref._core.checks import Array
from pmc_ref._pmc.pairing import Rows
from pmc_ref._stats.blocks import TIMES_PER_BLOCK, run_length, widening

#: More blocks than this, over all the factors, would only cost time.
MOST_BLOCKS = 2000


@dataclass(frozen=True, eq=False)
class Membership:
    """Which of `count` blocks each draw of n tuples is in, as `labels` ``(n, draws)``."""

    labels: Rows
    count: int

    def sums(self, values: Array) -> Array:
        """Add each tuple's `values` ``(q, n)`` to all its draws' blocks, ``(q, count)``."""
        total, draws = np.zeros((self.count, len(values))), self.labels.shape[1]
        step = 1 + 2**18 // draws  # a part at a time keeps memory small
        for start in range(0, len(self.labels), step):
            blocks = self.labels[start : start + step].astype(np.int32).ravel()
            starts = np.arange(0, len(blocks) + 1, draws, dtype=np.int32)
            shape = (self.count, len(starts) - 1)
            matrix = sparse.csc_array((np.ones(len(blocks)), blocks, starts), shape)
            total += matrix @ values[:, start : start + step].T
        return total.T


class TupleBlocks:
    """Each factor's draws, cut into runs that are nearly independent of each other."""

    def __init__(self, sizes: Sequence[int], times: Sequence[float]) -> None:
        # One length for all factors, where it leaves enough blocks, lines their blocks up.
        # Only correlation calls for long blocks; independent draws are grouped just to save time.
        memory = max(
            max(times) - 1, max(sizes) * min(len(sizes), 20) / MOST_BLOCKS / TIMES_PER_BLOCK
        )
        self.lengths = np.array([run_length(size, memory) for size in sizes], np.int32)
        counts = -(-np.array(sizes) // self.lengths)
        # Block sums are centred, and a block's ends cut some of the correlation off.
        self.inflation = counts / (counts - 1) * (1 + (np.array(times) - 1) / (2 * self.lengths))
        self.shape = (len(sizes), int(counts.max()))

    def membership(self, pairings: Iterable[Rows]) -> Membership:
        """Return the blocks that the draws are in, for pairings ``(..., K, n)`` laid end to end."""
        count, width = self.shape
        firsts, labels = width * np.arange(count)[:, np.newaxis], []
        for rows in pairings:
            blocks = (rows // self.lengths[:, np.newaxis]).astype(np.min_scalar_type(count * width))
            blocks += firsts.astype(blocks.dtype)
            labels.append(blocks.reshape(-1, rows.shape[-1]).T.copy())
        return Membership(np.concatenate(labels), count * width)

    def covariance(self, sums: Array, errors: Array) -> Array:
        """Return the fits' covariances ``(q, fits, fits)``.

        They come from the fits' block sums ``(q, fits, blocks)``, and from the standard `errors`
        ``(q, fits)`` that each would have if all blocks were independent.
        """
        plain = np.einsum("qfb,qfb->qf", sums, sums)
        sums = sums.reshape(*plain.shape, *self.shape) * np.sqrt(self.inflation)[:, np.newaxis]
        apart, together = sums.reshape(*plain.shape, -1), sums.sum(axis=2)
        cov = apart @ apart.swapaxes(1, 2)
        # Factors sampled with one seed err together. That term is noisy, so it needs evidence.
        cross = together**2 - (sums**2).sum(axis=2)
        shared = (cross.sum(axis=2) ** 2 > 9 * (cross**2).sum(axis=2)).any(axis=1)
        cov[shared] = together[shared] @ together[shared].swapaxes(1, 2)
        growth = np.divide(np.einsum("qff->qf", cov), plain, np.ones_like(plain), where=plain > 0)
        cov[:, *np.diag_indices(plain.shape[1])] = growth * errors**2
        return np.asarray(cov)


def widening_of(sums: Array) -> Array:
    """Allow for a variance that rests on few of the block sums, as that of a rare event does."""
    squares = sums**2
    shares = squares / (squares.sum(axis=-1, keepdims=True) + 1e-300)
    return widening(1 + 1 / ((shares**2).sum(axis=-1) + 1e-9))
