"""Finding the tuples near D = 0 without a search: they are those whose K points share a cell.

Over random shifts of a grid, the chance that a tuple shares a cell depends on D alone. So these
tuples are a sample from all S^K under a kernel in D, as a local regression needs.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whitener
from pmc_ref._pmc import calibration
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.pairing import Regions, Rows, sparsity, tuple_shares


class CellGrid:
    """The finest grid whose cells are still well filled. Its `width` is None if there is none."""

    def __init__(self, factors: Factors, rng: np.random.Generator) -> None:
        self.factors, self.rng = factors, rng
        tied = {j: lattice for j, lattice in factors.lattices.items() if lattice.needs_ties}
        #: The columns in which near is near enough. In the others, a cell is one value.
        self.free = [j for j in range(factors.dim) if j not in tied]
        #: Takes those columns to units in which the product's covariance is about the identity.
        self.unit = whitener(np.linalg.cholesky(factors.geometry.cov[np.ix_(self.free, self.free)]))
        # A cell's name is a random 64-bit hash of its integer coordinates.
        self.hash = rng.integers(2**62, size=len(self.free)) * 2 + 1
        hashes = {j: rng.integers(2**62, size=len(tied[j].values)) for j in tied}
        self.labels = [
            sum(hashes[j][tied[j].nearest(x[:, j])] for j in tied) for x in factors.points
        ]
        centre = factors.geometry.centre
        self.whitened = [self.unit @ (x - centre)[:, self.free].T for x in factors.points]
        self.width = self._finest_width()
        if self.width is None:
            self.whitened.clear()  # they are as large as the draws

    def pairings(self, count: int) -> Iterator[Rows]:
        """Yield a sample of the tuples that share a cell, for each of `count` shifts of the grid.

        Tuples that hold two draws of nearly the same row number are left out: under a shared seed,
        such draws are near each other for another reason.
        """
        if self.width is None:
            return
        size = max(self.factors.sizes)
        gap = round(min(2 * max(self.factors.times) - 1, size // (2 * len(self.factors) ** 2)))
        steps = np.tile(np.arange(count), (len(self.free), 1))
        shifts = (self.rng.permuted(steps, axis=1) + self.rng.random((len(steps), 1))) / count
        for shift in shifts.T:
            cells, _ = self._cells(self.width, shift)
            if cells.shares.size:
                rows = cells.rows(cells.sample(min(size, max(size // count, 50_000)), self.rng))
                ordered = np.sort(rows, axis=0) if len(rows) > 2 else rows
                apart = (np.abs(np.diff(ordered, axis=0)) >= gap).all(axis=0)
                if apart.sum() >= calibration.FEWEST_DRAWS:
                    yield rows.compress(apart, axis=1)

    def pair_with_gap(self, rows: Rows) -> tuple[int, int] | None:
        """Find two factors whose draws share the cells of a pairing, but never come much closer.

        Then a gap runs between them, and the cells only straddle it.
        """
        dim, rows = len(self.free), rows[:, :: 1 + rows.shape[1] // 4000]
        if dim < 2:  # on a line, the windows have looked for a gap
            return None
        # Were both densities level within a cell, `CLOSE_SHARE` of the pairs would be this close.
        close = self.width * (1 - np.sqrt(1 - calibration.CLOSE_SHARE ** (1 / dim)))
        for a, b in combinations(range(len(rows)), 2):
            first, second = np.divmod(np.unique(rows[a].astype(np.int64) << 32 | rows[b]), 2**32)
            gaps = np.abs(self.whitened[a][:, first] - self.whitened[b][:, second]).max(axis=0)
            pairs = len(gaps) / max(self.factors.times[a], self.factors.times[b])
            count = pairs * np.mean(gaps < close)
            if count < pairs * calibration.CLOSE_SHARE / calibration.DETAIL and (
                special.pdtr(count, pairs * calibration.CLOSE_SHARE) < calibration.GAP_ALARM
            ):
                return a, b
        return None

    def _cells(self, width: float, shift: Array) -> tuple[Regions, float]:
        """Sort the draws into cubes of side `width`, moved by `shift` sides. Add their sparsity."""
        room = 1 << max(self.factors.sizes).bit_length()
        members, keys = [], []
        for z, label in zip(self.whitened, self.labels, strict=True):
            corner = np.floor(np.clip(z / width + shift[:, np.newaxis], -1e18, 1e18))
            key = np.einsum("j,jn->n", self.hash, corner.astype(np.int64)) + label
            # With the row number in its low bits, a plain sort does the work of a slower argsort.
            packed = np.sort((key & -room) | np.arange(len(key)))
            members.append((packed & (room - 1)).astype(np.int32))
            keys.append(packed & -room)
        names = keys[0][np.r_[True, keys[0][1:] != keys[0][:-1]]]
        starts = np.array([np.searchsorted(key, names) for key in keys])
        counts = np.array([np.searchsorted(key, names, "right") for key in keys]) - starts
        full = counts.all(axis=0)
        starts, counts = starts[:, full], counts[:, full]
        shares = tuple_shares(counts)
        return Regions(members, starts, counts, shares), sparsity(
            shares, counts / np.c_[self.factors.times]
        )

    def _finest_width(self) -> float | None:
        """Return the least width at which cells are still well filled, if that is local."""
        dim = len(self.free)
        if not dim:
            return 0.0 if self._cells(1.0, np.zeros(0))[1] < np.inf else None
        width, found = calibration.WIDEST_CELL, 0.0
        while width > 1e-9:
            sparse = self._cells(width, self.rng.random(dim))[1]
            # Wide cells have bias, so they may be sparser than narrow ones.
            slack = np.clip(3 * width, 0.1, 1.2) / sparse
            if slack < 1:
                found = np.sqrt(found * width)
                break
            found = width
            # Sparsity grows like a power of the width, so most of the slack goes in one step.
            width /= max(slack ** (0.7 / (dim + 1)), 1.2)
        return found or None
