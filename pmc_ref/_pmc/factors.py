"""The factors, checked and measured once, ready for any fit."""

from collections.abc import Iterator

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._draws.factors import notes_on
from pmc_ref._pmc.blocks import TupleBlocks
from pmc_ref._pmc.geometry import geometry
from pmc_ref._pmc.lattices import find_lattices
from pmc_ref._pmc.pairing import Rows
from pmc_ref._stats.factor import prepare
from pmc_ref._stats.overlap import describe, require_common_range, require_overlap
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import OverlapError, Remedy, concerning

EXTRAPOLATE = Remedy("if you know that the factors are Gaussian, extrapolate", "extrapolate=True")


class Factors:
    """Each factor's draws as mixed chains without weights, and what their moments say."""

    def __init__(self, given: list[Draws], rng: np.random.Generator) -> None:
        self.names, self.dim = given[0].names, given[0].points.shape[1]
        self.column, self.notes = given[0].column, notes_on(given)
        self.clouds, self.times, chains = [], [], []
        fewest = 20 + 5 * self.dim, 2 * self.dim
        for k, draws in enumerate(given):
            with concerning(k) as name:
                draws = unweighted(draws, name)
                self.clouds.append(describe(draws, name))
                draws, time = prepare(draws, name, rng, fewest, given[k - 1])
            chains.append(draws)
            self.times.append(time)
        self.points = [draws.points for draws in chains]
        self.sizes = [len(x) for x in self.points]
        #: How many independent draws each factor is worth.
        self.effective = np.divide(self.sizes, self.times)
        self.blocks = TupleBlocks(self.sizes, self.times)
        self.geometry = geometry(chains, self.clouds)
        self.lattices = find_lattices(chains, np.sqrt(np.diag(self.geometry.cov)))

    def __len__(self) -> int:
        return len(self.points)

    def tuples(self, rows: Rows) -> Array:
        """Gather the tuples ``(K, n, p)`` that a pairing names."""
        tuples = np.empty((*rows.shape, self.dim))
        for x, row, out in zip(self.points, rows, tuples, strict=True):
            x.take(row, axis=0, out=out, mode="clip")
        return tuples

    def along(self, directions: Array) -> Iterator[Array]:
        """Yield each factor's coordinates ``(directions, S)``, measured from the centre."""
        return (directions @ (x - self.geometry.centre).T for x in self.points)

    def why_no_overlap(self) -> OverlapError | None:
        """Say so if a global fit would reach beyond the draws of some factor."""
        try:
            require_common_range(self.clouds, self.names)
            require_overlap(self.clouds, self.geometry.centre)
        except OverlapError as error:
            return OverlapError(error.cause, error.factors, remedies=[*error.remedies, EXTRAPOLATE])
        return None
