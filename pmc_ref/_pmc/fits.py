"""The default regressions of h(C) on D, from global and stiff to local and noisy.

==================  ======================================  ====================================
Fit                 Tuples                                  Exact for
==================  ======================================  ====================================
linear, quadratic   paired at random                        Gaussian factors
cells               near D = 0 in every direction           any factors, as the cells shrink
windows             near D = 0 along one axis at a time     factors with independent axes
==================  ======================================  ====================================
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref._pmc import calibration
from pmc_ref._pmc.axes import find_axes
from pmc_ref._pmc.bias import CELLS, LINEAR, QUADRATIC, TIES, WINDOWS, Design, expected_bias
from pmc_ref._pmc.cells import CellGrid
from pmc_ref._pmc.departure import departure
from pmc_ref._pmc.factors import Factors
from pmc_ref._pmc.pairing import Rows, random_pairings
from pmc_ref._pmc.regression import TupleFit, TupleSample
from pmc_ref._stats.overlap import OVERLAP_REMEDIES
from pmc_ref.errors import OverlapError, Remedy

#: Maps tuples ``(K, n, p)`` to their consensus ``(n, p)``.
Consensus = Callable[[Array], Array]
#: Maps tuples and their consensus to three terms in D, ``(3, n)``. The first serves the linear fit.
Terms = Callable[[Array, Array], Array]

#: Beyond two tuples for each draw, a fit takes no more tuples than hold this many numbers.
MOST_NUMBERS = 2 * 10**7


class Fitter:
    """Chooses the fits that the factors allow, and says what bias to expect of each."""

    def __init__(self, factors: Factors, rng: np.random.Generator, *, extrapolate: bool) -> None:
        self.factors, self.rng, self.extrapolate = factors, rng, extrapolate
        self.grid = CellGrid(factors, rng)
        tied = [factors.column(j) for j in range(factors.dim) if j not in self.grid.free]
        objection = factors.why_no_overlap()
        if self.grid.width is None and tied:
            raise OverlapError(
                f"the factors do not overlap enough: they are discrete in {brief(tied)}, so "
                "a tuple must agree exactly there and be close elsewhere, and too few do",
                range(len(factors)),
                remedies=[Remedy("use more draws"), *OVERLAP_REMEDIES[1:]],
            )
        if objection and self.grid.width is None and not extrapolate:
            raise objection
        #: Whether every other fit would blur a lattice, or reach beyond the draws.
        self.only_cells = bool(tied or (objection and not extrapolate))

        self.axes, turn = find_axes(factors, with_windows=not tied)
        #: Takes a point, less the centre, to its coordinates along the axes.
        self.to_axes = np.array([axis.direction for axis in self.axes])
        for axis in self.axes:
            if axis.problem and not extrapolate:
                j = np.argmax(axis.direction**2 * np.diag(factors.geometry.cov))
                raise OverlapError(
                    f"along a direction that is mostly {factors.column(int(j))}, the factors "
                    + axis.problem,
                    range(len(factors)),
                    remedies=OVERLAP_REMEDIES,
                )
        #: The width of the product's narrowest feature along each axis, for local fits to resolve.
        self.scales = np.array([min(a.line.scale, a.spike / calibration.DETAIL) for a in self.axes])
        vouched = bool(objection and extrapolate)
        self.departure = departure(factors, self.axes, turn, extrapolate=vouched)

    def default_fits(self, responses: int) -> list[TupleFit]:
        """Return the fits for so many responses, in order of their blur."""
        geometry = self.factors.geometry
        fits = self.fits_with(geometry.consensus, geometry.terms, responses)
        return [*fits, *self._window_fits(responses)]

    def fits_with(self, consensus: Consensus, terms: Terms, responses: int) -> list[TupleFit]:
        """Return the fits on whole tuples."""
        fits = [] if self.only_cells else self._global_fits(consensus, terms, responses)
        if pairings := list(self.grid.pairings(4)):
            if not self.extrapolate and (pair := self.grid.pair_with_gap(np.hstack(pairings))):
                raise OverlapError(
                    f"factor {pair[0]} and factor {pair[1]} do not overlap: their draws come near "
                    "each other, but a gap runs between them",
                    pair,
                    remedies=OVERLAP_REMEDIES,
                )
            points = np.concatenate([consensus(tuples) for tuples in self._batches(pairings)])
            sides = self.to_axes[:, self.grid.free] @ np.linalg.inv(self.grid.unit)
            widths = (self.grid.width or 0) * np.linalg.norm(sides, axis=1)
            # The product can be far narrower than the factors suggest, as in a funnel's neck.
            scales = np.minimum(self.scales, (points @ self.to_axes.T).std(axis=0) + 1e-9)
            design = Design(CELLS if self.grid.free else TIES, widths / scales)
            fits.append(TupleFit(design, self._sample(points, pairings)))
        if not fits:
            raise OverlapError("too few tuples agree", remedies=[Remedy("use more draws")])
        return fits

    def _global_fits(self, consensus: Consensus, terms: Terms, responses: int) -> list[TupleFit]:
        count, p, size = len(self.factors), self.factors.dim, max(self.factors.sizes)
        # Pairing adds a variance of about Kp / 2 over the number of tuples. Enough are taken that
        # it is small beside the draws' own, or beside the bias.
        least_bias = (expected_bias(Design(LINEAR), self.departure) ** 2).sum(axis=0).min()
        wanted = min((2 + 2 * count) * size, 12 * count * p / least_bias)
        most = MOST_NUMBERS / max(count * p, 5 * responses, 50)
        repeats = int(np.clip(min(wanted, most) / size, 2, 30))
        pairings = list(random_pairings(self.factors.sizes, repeats, self.rng))
        points, x, done = np.empty((repeats * size, p)), np.empty((3, repeats * size)), 0
        for tuples in self._batches(pairings):
            part = slice(done, done + tuples.shape[1])
            points[part] = consensus(tuples)
            x[:, part] = terms(tuples, points[part])
            done = part.stop
        sample, zero = self._sample(points, pairings), -x.mean(axis=1)
        x += zero[:, np.newaxis]
        return [
            TupleFit(Design(LINEAR), sample, x[:1], zero[:1]),
            TupleFit(Design(QUADRATIC), sample, x, zero),
        ]

    def _window_fits(self, responses: int) -> Iterator[TupleFit]:
        """Yield local fits whose points take each coordinate from a tuple near D = 0 along it."""
        factors, rng = self.factors, self.rng
        count, p, longest = len(factors), factors.dim, max(factors.sizes)
        if self.only_cells or not all(axis.narrowest for axis in self.axes):
            return
        narrow = np.array([axis.narrowest for axis in self.axes])
        wide = np.sqrt(narrow * [axis.line.widest for axis in self.axes])
        most = MOST_NUMBERS // (5 * max(count * p, responses))
        size = min(max(4 * longest, 20_000), max(most, longest // 4), max(longest, 200_000))
        for widths in (wide, narrow):
            rows, u = np.empty((p, count, size), dtype=np.int32), np.empty((p, size))
            for j, (axis, width) in enumerate(zip(self.axes, widths, strict=True)):
                windows = axis.line.windows(width)
                places = windows.sample(size, rng)
                # The axes are to be independent, and the tuples come in order along each.
                order = rng.permutation(size) if j else slice(None)
                rows[j], u[j] = windows.rows(places)[:, order], axis.line.consensus(places)[order]
            points = factors.geometry.centre + u.T @ np.linalg.inv(self.to_axes).T
            yield TupleFit(Design(WINDOWS, widths / self.scales), self._sample(points, [rows]))

    def _batches(self, pairings: Iterable[Rows]) -> Iterator[Array]:
        """Yield the pairings' tuples, a few thousand at a time, which keeps memory small."""
        batch = max(2**17 // (len(self.factors) * self.factors.dim), 2000, 5 * self.factors.dim)
        for rows in pairings:
            for part in np.array_split(rows, max(rows.shape[1] // batch, 1), axis=1):
                yield self.factors.tuples(part)

    def _sample(self, points: Array, pairings: Iterable[Rows]) -> TupleSample:
        for j, lattice in self.factors.lattices.items():  # an average leaves a lattice
            points[:, j] = lattice.values[lattice.nearest(points[:, j])]
        return TupleSample(points, self.factors.blocks.membership(pairings))
