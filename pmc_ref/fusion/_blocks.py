"""Cutting a factor's draws into nearly independent blocks, whose scatter gives the error bars."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from pmc_ref._checks import Array

BLOCKS = 64


class Blocks:
    """Points `z` sorted into at most `BLOCKS` blocks, each many autocorrelation times long."""

    def __init__(self, z: Array, effective: float, slowest: float) -> None:
        n = len(z)
        self.effective = effective
        self.count = int(np.clip(n / slowest / 10, 8, BLOCKS))
        # Independent draws are dealt out in short runs, so that factors that share a seed but
        # not a length still have matching draws in matching blocks.
        run = min(16, n / self.count) if slowest < 1.3 else n / self.count
        labels = (np.arange(n) / run).astype(int) % self.count
        self.z = z[np.argsort(labels, kind="stable")]
        self.edges = np.r_[0, np.cumsum(np.bincount(labels))]
        #: A variance from few blocks calls for Student's quantile in place of the normal one.
        self.inflation = special.stdtrit(self.count - 1, 0.975) / special.ndtri(0.975)

    def each(self, function: Callable[[Array], Array], width: int) -> Iterator[Array]:
        """Yield ``function(z)``, of shape ``(width, n)``, block by block in bounded memory."""
        step = max(200_000 * self.count // (width * len(self.z)), 1)
        for first in range(0, self.count, step):
            edges = self.edges[first : first + step + 1]
            yield from np.split(function(self.z[edges[0] : edges[-1]]), edges[1:-1] - edges[0], 1)

    def centred(self, sums: Array) -> Array:
        """Centre the blocks' sums, so that their squares add up to the variance of the total."""
        expected = np.outer(np.diff(self.edges) / len(self.z), sums.sum(axis=0))
        return np.asarray((sums - expected) * np.sqrt(self.count / (self.count - 1)))
