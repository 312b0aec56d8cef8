"""Which of the S^K tuples of draws to look at. A pairing is an array ``(K, n)`` of row numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration

Rows = NDArray[np.integer]


def random_pairings(sizes: Sequence[int], count: int, rng: np.random.Generator) -> Iterator[Rows]:
    """Yield `count` shuffled pairings. Each uses every draw; shorter factors go round again."""
    n = max(sizes)
    orders = [rng.permutation(size).astype(np.int32) for size in sizes]
    for _ in range(count):
        rows = np.empty((len(sizes), n), dtype=np.int32)
        for row, order in zip(rows, orders, strict=True):
            # Rotating one shuffle pairs the draws afresh, at less cost than another shuffle.
            turns = rng.integers(len(order), size=-(-n // len(order)))
            row[:] = np.concatenate([p for t in turns for p in (order[t:], order[:t])])[:n]
        yield rows


@dataclass(frozen=True, eq=False)
class Regions:
    """Cells or windows that hold draws of every factor. The tuples within one are near D = 0."""

    members: Sequence[Rows]  # each factor's row numbers, in order of place
    starts: Rows  # (K, regions): where each region begins in `members`
    counts: Rows  # (K, regions)
    shares: Array  # each region's share of the tuples that lie within one region

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """Give each region its share of `size` tuples, and pick their draws from it at random.

        Returns the draws' places in `members`, ``(K, size)``.
        """
        ends = np.floor(size * np.cumsum(self.shares) + rng.uniform(1e-6, 1 - 1e-6)).astype(np.intp)
        repeats = np.diff(ends, prepend=0)
        places = np.empty((len(self.members), size), dtype=np.int32)
        for row, starts, counts in zip(places, self.starts, self.counts, strict=True):
            within = (rng.random(size) * counts.repeat(repeats)).astype(np.intp)
            row[:] = starts.repeat(repeats) + within
        return places

    def rows(self, places: Rows) -> Rows:
        """Return the pairing of the draws at these `places`."""
        return np.array([m.take(row) for m, row in zip(self.members, places, strict=True)])


def tuple_shares(counts: Rows) -> Array:
    """Return each region's share of the tuples, from each factor's `counts` ``(K, regions)``."""
    log_tuples = np.log(counts).sum(axis=0)
    tuples = np.exp(log_tuples - log_tuples.max(initial=0))
    return np.asarray(tuples / tuples.sum())


def sparsity(shares: Array, visits: Array) -> float:
    """Return Σ_k 1 / visits_k in a typical one of disjoint regions, or inf if they hold too few.

    `visits` ``(K, regions)`` counts independent draws. A region's number of tuples is a product of
    K counts, and this is its relative variance.
    """
    if not shares.size or (shares**2 / visits).sum(axis=1).max() > 1 / calibration.FEWEST_DRAWS:
        return np.inf
    return float((1 / visits).sum(axis=0) @ shares)
