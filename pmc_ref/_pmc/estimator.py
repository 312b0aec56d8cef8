"""The default estimator: prepare the factors once, then climb the ladder for any h."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, brief
from pmc_ref._draws import Draws
from pmc_ref._pmc import ladder
from pmc_ref._pmc.choice import choose
from pmc_ref._pmc.doubt import doubt
from pmc_ref._pmc.geometry import geometry
from pmc_ref._pmc.holes import require_no_hole
from pmc_ref._pmc.lattices import discrete_columns
from pmc_ref._pmc.pairing import Grid, Rows, random_pairings
from pmc_ref._pmc.response import Response
from pmc_ref._pmc.variance import TupleBlocks
from pmc_ref._stats.factor import prepare
from pmc_ref._stats.overlap import describe, overlap, require_common_range, require_overlap
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import OverlapError, PMCError
from pmc_ref.results import Estimate

#: Gives C, ``(n, p)``, and the five terms in D, ``(5, n)``, of tuples ``(K, n, p)``.
Reader = Callable[[Array], tuple[Array, Array]]

#: With few tuples near D = 0, more bias than this many standard deviations of h is a refusal.
MAX_BIAS = 0.2


@dataclass(frozen=True, eq=False)
class Answer:
    """An estimate, and the standard deviation of each of h's values under the product."""

    estimate: Estimate
    spread: Array


class Estimator:
    """The factors, ready for estimates. With `trusting`, global fits may reach beyond the draws."""

    def __init__(
        self, factors: list[Draws], rng: np.random.Generator, *, trusting: bool = False
    ) -> None:
        self.rng, self.names = rng, factors[0].names
        factors = [unweighted(factor, f"factor {k}") for k, factor in enumerate(factors)]
        self.clouds = [describe(factor, f"factor {k}") for k, factor in enumerate(factors)]
        discrete = discrete_columns(factors)
        prepared = [prepare(x, f"factor {k}", rng, factors[k - 1]) for k, x in enumerate(factors)]
        factors, self.times = [x for x, _ in prepared], [time for _, time in prepared]
        self.points = [factor.points for factor in factors]
        self.sizes = [len(x) for x in self.points]
        self._require_enough_draws()
        if not trusting:
            require_common_range(self.clouds, self.names)
        self.shape = geometry(factors, self.clouds, discrete)
        self.doubt = doubt(self.points, self.clouds, self.times, self.shape.centre)
        self.grid = Grid(self.points, self.times, self.shape, rng)
        self.width = self.grid.finest_width()
        #: Why global fits cannot be used, if they cannot.
        self.objection = self._objection(trusting)
        if self.objection and self.width is None:
            raise self.objection

    def _require_enough_draws(self) -> None:
        p = self.points[0].shape[1]
        for k, (size, time) in enumerate(zip(self.sizes, self.times, strict=True)):
            if size < (needed := 20 + 5 * p) or size / time < 2 * p:
                raise PMCError(
                    f"factor {k} has too few draws: {size} ({size / time:.0f} effective), for {p} "
                    f"columns; an honest error bar needs at least {needed} ({2 * p} effective)"
                )

    def _objection(self, trusting: bool) -> OverlapError | None:
        try:
            if not trusting:
                require_overlap(self.clouds, self.shape.centre)
            require_no_hole(self.points, self.clouds, self.shape)
        except OverlapError as error:
            return error
        if self.shape.exact and self.width is None:
            return OverlapError(
                f"the factors do not overlap enough: they are discrete in column "
                f"{brief(self.shape.exact)}, so only tuples that agree exactly there and are close "
                "in other columns count, and too few do. More draws or fewer columns would help",
                range(len(self.points)),
            )
        return None

    def tuples(self, rows: Rows) -> Array:
        """Gather the tuples ``(K, n, p)`` that a pairing names."""
        tuples = np.empty((*rows.shape, self.points[0].shape[1]))
        for x, row, out in zip(self.points, rows, tuples, strict=True):
            x.take(row, axis=0, out=out, mode="clip")
        return tuples

    def near_pairings(self, count: int) -> Iterable[Rows]:
        """Return pairings of the tuples near D = 0, if there are enough of those."""
        if self.width is None:
            return ()
        gap = min(2 * max(self.times) - 1, max(self.sizes) // (2 * len(self.sizes) ** 2))
        return self.grid.pairings(self.width, count, round(gap))

    def estimate(
        self, h: PointFunction | None, reader: Reader | None = None, *, linear: bool = False
    ) -> Answer:
        """Estimate E[h(X)] under the product, by the whole ladder or by its `linear` fit alone."""
        factors, p = len(self.points), self.points[0].shape[1]
        response = Response(h, self.points[0][: p + 2])
        q = len(response.events)

        def read(rows: Rows) -> tuple[Array, Array]:
            tuples = self.tuples(rows)
            consensus, terms = (reader or self.shape.read)(tuples)
            return response(consensus, tuples), terms

        # Enough pairings that their noise is small beside the draws' own; memory stays bounded.
        count = 2 if p > 100 else min(2 + 2 * factors, 30)
        batch = int(np.clip(2**20 // (4 * q + factors * p), 2_000, 20_000))
        blocks = TupleBlocks(
            self.sizes, self.times, int(np.clip(2**17 // (factors * q), 100, 1000))
        )
        groups = [
            (
                [ladder.LINEAR] if linear else self._global_rungs(),
                random_pairings(self.sizes, count, self.rng),
            ),
            ([] if linear else ladder.local_rungs(self.width or 0), self.near_pairings(4)),
        ]
        rungs: list[ladder.Rung] = []
        fits: list[ladder.Fits] = []
        for group, pairings in groups:
            if group and (fit := ladder.fit_rungs(group, pairings, read, blocks, batch)):
                rungs += group
                fits.append(fit)
        if not fits:
            raise self.objection or OverlapError("too few tuples agree; more draws would help")

        # Block sums count a tuple's own noise once for each of its K draws.
        cov, start = blocks.covariance(np.concatenate([fit.sums for fit in fits], axis=2)), 0
        for fit in fits:
            part = slice(start, start := start + len(fit.values))
            cov[:, part, part] -= (factors - 1) * fit.pairing
        values = np.concatenate([fit.values for fit in fits]).T
        spreads = np.concatenate([fit.spreads for fit in fits]).T
        cov, spreads = response.allow_for_rarity(cov, spreads)
        values = values[:q]
        # The finest fit knows h's spread best, unless it has met only one value.
        varied = spreads[:, -1] > 1e-12 * abs(values[:, -1])
        spread = np.where(varied, spreads[:, -1], spreads.max(axis=1))
        # Only the default consensus makes a linear fit exact for Gaussian factors.
        size = 0 if linear else max(self.doubt.size, 0.5 if reader else 0)
        choice = choose(rungs, values, cov, spread, replace(self.doubt, size=size))

        poor = choice.bias > MAX_BIAS * spread
        if (self.width is None or self.width > 1) and self.doubt.proven and poor.any():
            raise OverlapError(
                "the factors are too far from Gaussian for how little they overlap: few tuples are "
                "near D = 0, and a lack of fit of "
                f"{(choice.bias[poor] / spread[poor]).max():.2f} standard deviations of h could "
                "remain. Try fusion.estimate, which models the factors; or more draws, fewer "
                "columns, or shards that are split at random",
                range(factors),
            )
        value, stderr, spread = response.units * [choice.value, choice.stderr, spread]
        varies = (stderr > 1e-13 * abs(value)) & (spread > 0)
        draws = min(np.divide(self.sizes, self.times))
        effective = np.median((spread[varies] / stderr[varies]) ** 2) if varies.any() else draws
        # An event never seen may be only rare. The number 1 throughout is taken for a constant.
        events = response.events & (response.is_boolean | varies | (value < 0.5))
        value = np.where(events, np.clip(value, 0, 1), value)
        stderr = np.maximum(stderr, events / min(effective, draws))
        return Answer(
            Estimate(
                value.reshape(response.shape)[()],
                stderr.reshape(response.shape)[()],
                method=rungs[int(choice.weights.sum(axis=0).argmax())].name,
                effective_draws=float(effective),
                overlap=overlap(self.clouds, self.shape.centre),
                extrapolated=self.width is None,
                names=self.names,
            ),
            spread.reshape(response.shape),
        )

    def _global_rungs(self) -> list[ladder.Rung]:
        if self.objection or (self.shape.exact and self.width is not None):
            return []
        rungs = [ladder.LINEAR, ladder.QUADRATIC, ladder.WIDE]
        if len(self.points) > 2 and len(self.shape.centre) > 1:  # otherwise it saves nothing
            rungs.insert(1, ladder.SHARED)
        if self.width is None or self.width > 0.5:  # otherwise the cells do better
            rungs.append(ladder.NARROW)
        return rungs
