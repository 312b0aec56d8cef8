"""Cutting a factor's draws into nearly independent blocks, whose scatter gives the error bars."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._stats.blocks import FEWEST_BLOCKS, widening

BLOCKS = 64


@dataclass(frozen=True, eq=False)
class Blocks:
    """Points `z`, worth `effective` independent draws. Block b is ``z[edges[b]:edges[b + 1]]``."""

    z: Array
    effective: float
    edges: NDArray[np.intp]

    @classmethod
    def deal(cls, z: Array, effective: float, run: int) -> Blocks:
        """Deal points out to at most `BLOCKS` blocks, in runs of `run` consecutive draws.

        Factors that share a seed thus have matching draws in matching blocks, whatever their
        lengths.
        """
        labels = (np.arange(len(z)) // run % BLOCKS).astype(np.uint8)
        edges = np.r_[0, np.cumsum(np.bincount(labels))]
        return cls(z[np.argsort(labels, kind="stable")], effective, edges)

    @property
    def count(self) -> int:
        """The number of blocks."""
        return len(self.edges) - 1

    @property
    def labels(self) -> NDArray[np.intp]:
        """Each point's block."""
        return np.arange(self.count).repeat(np.diff(self.edges))

    def only(self, kept: NDArray[np.bool_]) -> Blocks:
        """Return the points that are `kept`, each in the block that it had."""
        return Blocks(
            self.z[kept], self.effective * kept.mean(), np.r_[0, kept.cumsum()][self.edges]
        )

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
        labels = (
            own // min(max(runs) // run, 4, 2 ** int(np.log2(len(own) / FEWEST_BLOCKS))) % shared
        )
        count = labels.max() + 1
        matrix = np.zeros((shared, BLOCKS))
        matrix[labels, own] = widening(count - 1) * np.sqrt(count / (count - 1))
        yield matrix


def rounded(values: Array) -> Array:
    """Keep six digits of the largest value, which makes a summary's file a third of the size."""
    return np.round(values, 5 - int(np.floor(np.log10(np.abs(values).max() + 1e-15)))) + 0.0
