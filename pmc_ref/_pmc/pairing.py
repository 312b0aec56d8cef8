"""Which of the S^K tuples of draws to look at. A pairing is an array ``(K, n)`` of row numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._pmc.geometry import Geometry
from pmc_ref._pmc.parts import pseudo_inverse

Rows = NDArray[np.intp]

#: Cells wider than this many of the product's standard deviations are not local.
WIDEST_CELL = 2.0
#: The cells must rest on this many draws of each factor, in effect.
FEWEST_DRAWS = 20
#: D = 0 must be within this many standard deviations of the middle of the cells' tuples.
FURTHEST_ZERO = 1.5


def random_pairings(sizes: Sequence[int], count: int, rng: np.random.Generator) -> Iterator[Rows]:
    """Yield `count` shuffled pairings. Each uses every draw; shorter factors go round again."""
    n = max(sizes)
    orders = [rng.permutation(size) for size in sizes]
    for _ in range(count):
        rows = np.empty((len(sizes), n), dtype=np.intp)
        for row, order in zip(rows, orders, strict=True):
            # Rotating one shuffle pairs the draws afresh, at less cost than another shuffle.
            turns = rng.integers(len(order), size=-(-n // len(order)))
            row[:] = np.concatenate([p for t in turns for p in (order[t:], order[:t])])[:n]
        yield rows


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one grid that hold draws of every factor."""

    members: list[Rows]  # each factor's row numbers, sorted by cell
    starts: Rows  # (K, cells): where each cell begins in `members`
    counts: Rows  # (K, cells)
    visits: Array  # (K, cells): how many independent draws those are worth
    shares: Array  # each cell's share of the tuples that lie within one cell

    @property
    def sparsity(self) -> float:
        """Σ_k 1 / visits_k in a typical cell. Noise from empty cells grows with it."""
        if (
            not self.shares.size
            or (self.shares**2 / self.visits).sum(axis=1).max() > 1 / FEWEST_DRAWS
        ):
            return np.inf
        return float((1 / self.visits).sum(axis=0) @ self.shares)

    def sample(self, size: int, rng: np.random.Generator) -> Rows:
        """Give each cell its share of `size` tuples, and go round its members in turn."""
        ends = np.floor(size * np.cumsum(self.shares) + rng.random()).astype(np.intp)
        cell = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        turn = np.arange(len(cell))
        rows = np.empty((len(self.members), len(cell)), dtype=np.intp)
        for k, counts in enumerate(self.counts):
            place = (turn + rng.integers(counts)[cell]) % counts[cell]
            rows[k] = self.members[k][self.starts[k][cell] + place]
        return rows


class Grid:
    """Finds the tuples near D = 0 without searching: those whose K points share a cell.

    Over random shifts of the grid, the chance that a tuple shares a cell depends on D alone. So
    these tuples are a sample from all S^K under a kernel in D, as a local regression needs.
    """

    def __init__(
        self,
        points: Sequence[Array],
        times: Sequence[float],
        shape: Geometry,
        rng: np.random.Generator,
    ) -> None:
        free = [j for j in range(len(shape.centre)) if j not in shape.exact]
        root = np.linalg.cholesky((shape.root @ shape.root.T)[np.ix_(free, free)])
        self.unit = linalg.solve_triangular(root, np.eye(len(free)), lower=True) if free else root
        self.points, self.free, self.centre, self.rng = points, free, shape.centre[free], rng
        self.orders = [rng.permutation(len(x)) for x in points]
        self.room = 1 << max(map(len, points)).bit_length()
        self.whitened, self.labels = [], []
        self.stays = [_stays(*pair) for pair in zip(points, times, strict=True)]
        # A cell's name is a random 64-bit hash of its integer coordinates.
        self.hash = rng.integers(2**62, size=len(free)) * 2 + 1
        hashes = {j: rng.integers(2**62, size=len(shape.lattices[j])) for j in shape.exact}
        for x, order in zip(points, self.orders, strict=True):
            self.whitened.append(self._whiten(x[order]))
            places = {j: shape.lattices[j].searchsorted(x[order, j], "right") - 1 for j in hashes}
            names = (hashes[j][places[j]] for j in hashes)
            self.labels.append(sum(names, np.zeros(1, dtype=np.int64)))

    def _whiten(self, x: Array) -> Array:
        return np.asarray(self.unit @ (x[:, self.free] - self.centre).T)

    def cells(self, width: float, shift: Array) -> Cells:
        """Sort the draws into cubes of side `width`, whose corner is moved by `shift` sides."""
        members, keys = [], []
        for z, label, order in zip(self.whitened, self.labels, self.orders, strict=True):
            corner = np.floor(np.clip(z / width + shift[:, np.newaxis], -1e18, 1e18))
            key = np.einsum("j,jn->n", self.hash, corner.astype(np.int64)) + label
            # With the row number in its low bits, a plain sort does the work of a slower argsort.
            packed = np.sort((key & -self.room) | np.arange(len(order)))
            members.append(order[packed & (self.room - 1)])
            keys.append(packed & -self.room)
        names = keys[0][np.r_[True, keys[0][1:] != keys[0][:-1]]]
        starts = np.array([np.searchsorted(key, names) for key in keys])
        counts = np.array([np.searchsorted(key, names, "right") for key in keys]) - starts
        full = counts.all(axis=0)
        log_tuples = np.log(counts[:, full]).sum(axis=0)
        tuples = np.exp(log_tuples - log_tuples.max(initial=0))
        starts, counts = starts[:, full], counts[:, full]
        visits = counts.astype(float)
        for k, stays in enumerate(self.stays):
            if stays is not None:  # the draws of one stay in one cell are as good as copies
                _, sizes = np.unique(keys[k] | stays[members[k]], return_counts=True)
                squares = np.r_[0, np.cumsum(sizes.repeat(sizes))]
                visits[k] *= counts[k] / (squares[starts[k] + counts[k]] - squares[starts[k]])
        return Cells(members, starts, counts, visits, tuples / tuples.sum())

    def finest_width(self) -> float | None:
        """Return the least width at which cells are still well filled, or None if it is not local.

        Long tails inflate the factors' covariances, and with them the unit of width. So the unit
        shrinks until it is about the spread of the cells' own tuples.
        """
        if not self.free:
            return 0.0 if self.cells(0.0, np.zeros(0)).sparsity < np.inf else None
        for _ in range(12):
            width, cells = self._search()
            if cells is None:
                break
            rows = cells.sample(1000, self.rng)
            z = np.array([self._whiten(x[row]) for x, row in zip(self.points, rows, strict=True)])
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(np.hstack(list(z)))))
            if variances[0] > 0.4 or width < 1e-6:
                return width if _surround_zero(z) else None
            stretch = (axes / np.sqrt(variances.clip(1e-6, 1))).T
            self.unit, self.whitened = stretch @ self.unit, [stretch @ w for w in self.whitened]
        return None

    def _search(self) -> tuple[float, Cells | None]:
        """Shrink the cells. Wide ones have bias, so they may be sparser than narrow ones."""
        dim = len(self.free)
        width, found, finest = WIDEST_CELL, 0.0, None
        for _ in range(30):
            cells = self.cells(width, self.rng.random(dim))
            slack = np.clip(3 * width, 0.1, 1.2) / cells.sparsity
            if slack < 1:
                return np.sqrt(found * width), finest
            found, finest = width, cells
            if slack < 1.5 or width < 1e-9:
                break
            width /= max(slack ** (0.7 / (dim + (width > 1 / 30))), 1.1)
        return found, finest

    def pairings(self, width: float, count: int, gap: float) -> Iterator[Rows]:
        """Yield a sample of the tuples that share a cell, for each of `count` shifts.

        Tuples with two row numbers less than `gap` apart are left out: under a shared seed such
        draws are near each other for another reason.
        """
        steps = np.tile(np.arange(count), (len(self.hash), 1))
        shifts = (self.rng.permuted(steps, axis=1) + self.rng.random((len(steps), 1))) / count
        for shift in shifts.T:
            cells = self.cells(width, shift)
            if not cells.shares.size:
                continue
            rows = cells.sample(max(map(len, self.orders)), self.rng)
            ordered = np.sort(rows, axis=0) if len(rows) > 2 else rows
            apart = (np.abs(np.diff(ordered, axis=0)) >= gap).all(axis=0)
            if apart.sum() >= FEWEST_DRAWS:
                yield rows.compress(apart, axis=1)


def _surround_zero(tuples: Array) -> bool:
    """Tell whether D = 0 lies among `tuples` ``(K, p, n)``, and not in a gap that cells span."""
    for e in tuples - tuples.mean(axis=0):
        centre = e.mean(axis=1)
        if centre @ pseudo_inverse(np.atleast_2d(np.cov(e))) @ centre > FURTHEST_ZERO**2:
            return False
    return True


def _stays(x: Array, time: float) -> Rows | None:
    """Number a chain's stretches of one autocorrelation time, never splitting a repeated row."""
    if time < 1.5:
        return None
    moved = np.r_[True, (x[1:] != x[:-1]).any(axis=1)]
    return np.asarray(np.maximum.accumulate(moved * np.arange(len(x))) // round(time))
