"""The polynomials by which a log density may depart from a Gaussian's."""

from collections.abc import Container
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement, groupby
from math import comb, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pmc_ref._core.checks import Array

#: Past the cubic terms, a polynomial gets no more than this many, as time grows like their cube.
MOST_HIGHER_TERMS = 500


class Basis:
    """Products of Hermite polynomials, orthonormal under N(0, I), in levels of rising order.

    A term is a sorted tuple of coordinates: ``(0, 0, 2)`` is He₂(z₀) He₁(z₂) / √2. Terms in several
    coordinates go up to degree `joint`, and powers of a single coordinate up to `degree`.

    Past one dimension, p + 1 radial terms follow the quadratics: zᵢ(|z|² - p - 2) for skew, and
    (|z|² - p - 2)² - 2p - 4 for tail weight. They hold most of a typical posterior's departure from
    a Gaussian, in few enough terms to be estimated well.

    Stored summaries depend on this order and scaling.
    """

    def __init__(self, p: int, degree: int, joint: int) -> None:
        def terms(d: int) -> list[tuple[int, ...]]:
            if d <= joint:
                return list(combinations_with_replacement(range(p), d))
            return [(i,) * d for i in range(p)]

        self.p, self.degree, self.joint = p, degree, joint
        first, radial = comb(p + 2, 2), p + 1 if p > 1 else 0
        ordered = [term for d in range(degree + 1) for term in terms(d)]
        self.rows = {term: row + radial * (row >= first) for row, term in enumerate(ordered)}
        self.radial = range(first, first + radial)
        self.size = len(ordered) + radial
        #: Where each level ends, and its degree.
        self.levels = [(first, 2)] + [(first + p, 3), (first + p + 1, 4)] * (p > 1)
        self.levels += [(self.rows[(p - 1,) * d] + 1, d) for d in (3, 4, 6) if d <= degree]

    @cached_property
    def degrees(self) -> NDArray[np.intp]:
        """Each term's degree."""
        degrees = np.full(self.size, 3)
        degrees[list(self.rows.values())] = list(map(len, self.rows))
        degrees[self.radial[-1:]] = 4
        return degrees

    def __call__(self, z: Array, count: int, only: Container[int] | None = None) -> Array:
        """Evaluate the first `count` terms at points ``(p, ...)``, as ``(count, ...)``.

        Rows outside `only`, a set of terms that holds their own derivatives, may be left unset.
        """
        values = np.empty((count, *z.shape[1:]), z.dtype)
        hermite: list[Any] = [1, z]
        for d in range(1, self.degree):
            hermite.append((z * hermite[d] - sqrt(d) * hermite[d - 1]) / sqrt(d + 1))
        values[0] = 1
        for rows, parents, power, i in self._recipes:
            if rows.stop <= count and (only is None or rows.start in only):
                np.multiply(values[parents], hermite[power][i], out=values[rows])
        if self.radial and self.radial[0] < len(values):
            p = self.p
            excess = (z**2).sum(axis=0) - p - 2
            values[self.radial[:-1]] = z * excess / sqrt(2 * p + 4)
            values[self.radial[-1] :][:1] = (excess**2 - 2 * p - 4) / sqrt(8 * p * (p + 2))
        return values

    @cached_property
    def _recipes(self) -> list[tuple[slice, slice, int, int]]:
        """A run of terms is a run of earlier ones times a polynomial of their first coordinate."""
        recipes = []
        for (_, i, power), terms in groupby(
            list(self.rows)[1:], lambda term: (len(term), term[0], term.count(term[0]))
        ):
            run = list(terms)
            row, parent = self.rows[run[0]], self.rows[run[0][power:]]
            recipes.append((slice(row, row + len(run)), slice(parent, parent + len(run)), power, i))
        return recipes

    @cached_property
    def derivatives(self) -> list[sparse.csr_array]:
        """For each coordinate, the matrix that writes the terms' derivatives in the same terms."""
        p, rows = self.p, self.rows
        entries: list[list[tuple[float, int, int]]] = [[] for _ in range(p)]
        for term, row in rows.items():
            for i, run in groupby(term):
                at = term.index(i)
                entries[i].append((sqrt(len(list(run))), row, rows[term[:at] + term[at + 1 :]]))
        for i, row in enumerate(self.radial[:-1]):
            entries[i].append((2 / sqrt(p), self.radial[-1], row))
            for j in range(p):
                entries[i].append(((3 if i == j else 1) / sqrt(p + 2), row, rows[j, j]))
                if i != j:
                    entries[j].append((sqrt(2 / (p + 2)), row, rows[min(i, j), max(i, j)]))
        columns = [list(zip(*triples, strict=True)) for triples in entries]
        return [sparse.csr_array((v, (r, c)), shape=(self.size,) * 2) for v, r, c in columns]


basis = lru_cache(maxsize=16)(Basis)


def basis_size(p: int, degree: int, joint: int) -> int:
    """Count a basis's terms without building it."""
    return comb(p + joint, joint) + p * (degree - joint) + (p + 1) * (p > 1)


def affordable_basis(p: int, terms: float) -> Basis:
    """Return the richest basis of degree 4 with at most this many terms, or else the smallest."""
    for joint, limit in [(4, MOST_HIGHER_TERMS), (3, 2000)]:
        if basis_size(p, 4, joint) <= min(terms, limit):
            return basis(p, 4, joint)
    return basis(p, 4, 2)
