"""Cutting a factor's draws into nearly independent blocks, whose scatter gives the error bars."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array

BLOCKS = 64
FEWEST = 8


class Blocks:
    """Points `z`, dealt out to at most `BLOCKS` blocks in runs of `run` consecutive draws.

    Factors that share a seed thus have matching draws in matching blocks, whatever their lengths.
    """

    def __init__(self, z: Array, effective: float, run: int) -> None:
        labels = (np.arange(len(z)) // run % BLOCKS).astype(np.uint8)
        self.z = z[np.argsort(labels, kind="stable")]
        self.edges = np.r_[0, np.cumsum(np.bincount(labels))]
        self.count, self.effective = len(self.edges) - 1, effective

    def each(self, function: Callable[[Array], Array], width: int) -> Iterator[Array]:
        """Yield ``function(z)``, of shape ``(width, n)``, block by block in bounded memory."""
        step = max(200_000 * self.count // (width * len(self.z)), 1)
        for first in range(0, self.count, step):
            edges = self.edges[first : first + step + 1]
            values, edges = function(self.z[edges[0] : edges[-1]]), edges - edges[0]
            yield from (values[:, a:b] for a, b in pairwise(edges))

    def centred(self, sums: Array) -> Array:
        """Return each block's sum less its share of the total, as `BLOCKS` rows."""
        expected = np.outer(np.diff(self.edges) / len(self.z), sums.sum(axis=0))
        return np.pad(sums - expected, [(0, BLOCKS - self.count), (0, 0)])


def common_blocks(sizes: Sequence[int], runs: Sequence[int]) -> Iterator[Array]:
    """For each factor, yield the matrix that merges its blocks into ones that all factors share.

    It is scaled so that the squares of the merged rows add up to a variance, widened by Student's
    quantile where blocks are few. Runs over four times shorter than the longest are not matched:
    such different chains are hardly correlated even by one seed.
    """
    shared = BLOCKS // min(max(runs) // min(runs), 4)
    for size, run in zip(sizes, runs, strict=True):
        own = np.arange(min(-(-size // run), BLOCKS))
        labels = own // min(max(runs) // run, 4, 2 ** int(np.log2(len(own) / FEWEST))) % shared
        count = labels.max() + 1
        student = special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)
        matrix = np.zeros((shared, BLOCKS))
        matrix[labels, own] = student * np.sqrt(count / (count - 1))
        yield matrix
