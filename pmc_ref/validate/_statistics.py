"""The bounded statistics whose means the checks compare.

Each quantity is first mapped to a normal score z, by a pilot sample's quantiles. So units do not
matter, heavy tails need no moments, and ties share a score. The pilot is independent of the draws
under test: its noise can cost power, but never causes a false alarm.
"""

import re
from collections.abc import Callable
from itertools import combinations
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.validate._report import Evidence
from pmc_ref.validate._subject import Layout

Single: TypeAlias = NDArray[np.float32]

#: Up to this dimension every pair of coordinates is tested. Beyond it, scouting picks the pairs.
FEW = 6


class Scores(NamedTuple):
    """Arrays ``(quantities, n)``: the scores, their clipped form, and its centred square."""

    z: Single
    location: Single  # in [-2, 2]
    spread: Single  # in [-1, 1]
    raw: Array


Part: TypeAlias = Callable[[Scores], Any]
LOCATION, SPREAD = attrgetter("location"), attrgetter("spread")


class Family(NamedTuple):
    """Statistics of one kind, which divide one share of the false-alarm rate."""

    names: list[str]
    quantities: list[int]  # the one that each statistic is mostly about
    share: float
    width: float  # of the interval that holds the values
    compute: Callable[[Scores], NDArray[Any]]
    core: bool = False  # whether it counts for the resolution


class Statistics:
    """Maps quantities ``(quantities, n)`` to bounded statistics ``(statistics, n)``.

    `scouted` is a pair of earlier samples, exact and from the sampler. Where they differ most
    gets statistics of its own.
    """

    def __init__(
        self, layout: Layout, pilot: Array, scouted: tuple[Array, Array] | None = None
    ) -> None:
        self.layout, self.pilot = layout, pilot
        self.knots = [_knots(values) for values in pilot]
        scores = self.scores(pilot)
        seen = scouted and (self.scores(scouted[0]), self.scores(scouted[1]))
        self.families = self._marginal() + self._joint(scores, seen)
        self.families = [family for family in self.families if family.names]
        if layout.dim > 2:
            self.families += self._pooled(scores, seen)

        sizes = [len(family.names) for family in self.families]
        self.names = [name for family in self.families for name in family.names]
        self.quantities = np.concatenate([family.quantities for family in self.families])
        self.widths = np.repeat([family.width for family in self.families], sizes)
        shares = np.repeat([f.share / len(f.names) for f in self.families], sizes)
        self.shares = shares / shares.sum()
        #: How many points to take at once, for arrays that stay small.
        self.batch = max(2**20 // len(self.names), 256)
        sums = np.zeros((2, len(self.names)))
        for start in range(0, pilot.shape[1], self.batch):
            values = self(pilot[:, start : start + self.batch]).astype(float)
            sums += values.sum(axis=1), np.einsum("jn,jn->j", values, values)
        self.expected, squares = sums / pilot.shape[1]
        self.sd = np.sqrt(np.maximum(squares - self.expected**2, 0))
        core = np.repeat([family.core for family in self.families], sizes)
        self.core = core & (self.quantities < layout.core) & (self.sd > 0.05)

    def __call__(self, quantities: Array) -> Single:
        scores = self.scores(quantities)
        return np.concatenate([f.compute(scores) for f in self.families], dtype=np.float32)

    def means(self, quantities: Array, m: int) -> Single:
        """Return the statistics' means over groups of `m` points."""
        values = self(quantities)
        return np.asarray(values.reshape(len(values), m, -1).mean(axis=1)) if m > 1 else values

    def evidence(
        self, expected: Array, gap: Array, error: Array, strength: Array
    ) -> list[Evidence]:
        """Describe each statistic, given how far its mean was from the target's."""
        table = np.column_stack([expected, expected + gap, error, strength])
        return [Evidence(name, *row) for name, row in zip(self.names, table.tolist(), strict=True)]

    def in_own_units(self, statistic: int, states: Array) -> str:
        """Say what a statistic's scale is and, if it has only one quantity, how that differs."""
        j, scale = self.quantities[statistic], " These figures are in normal scores."
        name, seen, right = self.layout.names[j], states[j], self.pilot[j]
        if not re.search(f"^[a-z ]+ of {re.escape(name)}($| around)", self.names[statistic]):
            return scale
        if len(levels := np.unique(right)) <= 20:
            shares = np.array([[np.mean(x == level) for x in (seen, right)] for level in levels])
            k = np.argmax(np.ptp(shares, axis=1) / np.sqrt(shares.sum(axis=1)))
            what = f"the share of {name} = {levels[k]:g} was"
            got, wanted = (f"{share:.3g}" for share in shares[k])
        else:
            what = f"the 5%, 50% and 95% quantiles of {name} were"
            got, wanted = (
                ", ".join(f"{q:.3g}" for q in np.quantile(x, [0.05, 0.5, 0.95], method="nearest"))
                for x in (seen, right)
            )
        plain = f" In plain terms, {what} {got}, and should be about {wanted}."
        return scale + plain * (got != wanted)

    def coarsest(self, unseen: Array) -> tuple[float, str]:
        """Return the largest error of a core statistic in standard deviations, and its name."""
        if not self.core.any():
            return np.inf, "target, which is all but constant"
        core = np.flatnonzero(self.core)
        worst = core[np.argmax(unseen[core] / self.sd[core])]
        return float(unseen[worst] / self.sd[worst]), self.names[worst]

    def scores(self, quantities: Array) -> Scores:
        """Return the normal scores of the quantities."""
        z = np.empty(quantities.shape, dtype=np.float32)
        for row, values, knots in zip(z, quantities, self.knots, strict=True):
            row[:] = np.interp(values, *knots)
        location = np.clip(z, -2, 2)
        return Scores(z, location, np.minimum(location**2 - 1, 1), quantities)

    def _marginal(self) -> list[Family]:
        """Location, scale, tails and local mass of each quantity."""
        names, p = self.layout.names, self.layout.dim
        c = len(names) - self.layout.fixed

        def each(
            title: str, rows: slice, share: float, width: float, compute: Callable[[Single], Any]
        ) -> Family:
            which = list(range(c)[rows])
            labels = [f"{title} of {names[j]}" for j in which]
            core = title in ("location", "scale")
            return Family(labels, which, share, width, lambda s: compute(s.z[rows]), core)

        every, coordinates, others = slice(c), slice(p), slice(p, c)
        families = [
            each("location", coordinates, 10, 3.5, lambda z: np.clip(z, -1.75, 1.75)),
            each("location", others, 10, 3.5, lambda z: np.clip(z, -1.75, 1.75)),
            each("scale", coordinates, 6, 5, lambda z: np.minimum(z**2, 5)),
            each("scale", others, 1, 5, lambda z: np.minimum(z**2, 5)),
            each("lower tail", every, 2, 2, lambda z: np.clip(-0.4 - z, 0, 2)),
            each("upper tail", every, 2, 2, lambda z: np.clip(z - 0.4, 0, 2)),
            each("far lower tail", every, 0.3, 1, lambda z: np.clip(-2.3 - z, 0, 1)),
            each("far upper tail", every, 0.3, 1, lambda z: np.clip(z - 2.3, 0, 1)),
            each("extreme tails", every, 0.2, 1, lambda z: np.clip(4 * (np.abs(z) - 3.2), 0, 1)),
            each("share of outliers", every, 0.2, 1, lambda z: np.clip(np.abs(z) - 4.5, 0, 1)),
        ]
        # Overlapping tents, wide and narrow, see a bump or a hole anywhere.
        for half_width in (1.0, 0.3) if p <= FEW else (1.0,):
            centres = np.arange(-(1.9 // half_width), 1.9 / half_width) * half_width
            families.append(self._tents(centres.astype(np.float32), half_width, c))
        whole = [j for j in range(p) if np.ptp(x := self.pilot[j]) > 3 and (x == x.round()).all()]
        labels = [f"share of odd values of {names[j]}" for j in whole]
        return [*families, Family(labels, whole, 0.2, 1, lambda s: s.raw[whole].round() % 2)]

    def _tents(self, centres: Single, half_width: float, c: int) -> Family:
        names = [
            f"mass of {self.layout.names[j]} around its {special.ndtr(centre):.0%} quantile"
            + " (narrow)" * (half_width < 1)
            for centre in centres
            for j in range(c)
        ]

        def compute(s: Scores) -> Any:
            distance = np.abs(s.z[:c] - centres[:, np.newaxis, np.newaxis])
            return np.maximum(1 - distance / half_width, 0).reshape(len(names), -1)

        return Family(names, list(range(c)) * len(centres), 0.5, 1, compute)

    def _joint(self, pilot: Scores, seen: tuple[Scores, Scores] | None) -> list[Family]:
        """Dependence: of pairs, and of each coordinate on all the others."""
        names, p, fixed = self.layout.names, self.layout.dim, self.layout.fixed
        pairs = list(combinations(range(p), 2)) if p <= FEW else _suspects(seen, p)
        pairs += [(j, len(names) - fixed + j) for j in range(fixed)]
        neighbours = [(j, j + 1) for j in range(p - 1) if (j, j + 1) not in pairs]

        def products(title: str, of: list[tuple[int, int]], first: Part, second: Part) -> Family:
            a, b = [i for i, _ in of], [j for _, j in of]
            labels = [title.format(names[i], names[j]) for i, j in of]
            limit = 1 if second is SPREAD else 2
            return Family(
                labels,
                a,
                1,
                2 * limit,
                lambda s: np.clip(first(s)[a] * second(s)[b], -limit, limit),
            )

        both_ways = pairs + [(j, i) for i, j in pairs]
        families = [
            products("correlation of {} and {}", pairs + neighbours, LOCATION, LOCATION),
            products("dependence of the spread of {} on {}", both_ways, SPREAD, LOCATION),
            products("dependence between the spreads of {} and {}", pairs, SPREAD, SPREAD),
        ]
        # A row of the precision matrix gives a coordinate's residual, given the rest.
        covariance = np.atleast_2d(np.cov(pilot.z[:p]))
        precision = np.linalg.inv(covariance + 1e-4 * np.eye(p))
        tied = np.flatnonzero(np.diag(precision) * np.diag(covariance) > 1.3)
        rows = (precision / np.sqrt(np.diag(precision))[:, np.newaxis])[tied].astype(np.float32)

        def residuals(s: Scores) -> Any:
            location = np.clip(rows @ s.z[:p], -2, 2)
            return np.vstack([location, location**2])

        labels = [f"{t} of {names[j]} given the rest" for t in ("location", "scale") for j in tied]
        families.append(Family(labels, [*tied, *tied], 2, 4, residuals))
        if 1 < p <= FEW:  # plane waves see what products of two coordinates cannot
            count = 8 * p
            waves = np.random.default_rng(p).normal(size=(count, p)) * 2.5 / np.sqrt(p)
            waves, phases = waves.astype(np.float32), np.arange(count, dtype=np.float32)[:, None]
            labels = [f"joint pattern {k} of the coordinates" for k in range(count)]
            families.append(
                Family(labels, [0] * count, 0.3, 2, lambda s: np.cos(waves @ s.z[:p] + phases))
            )
        return families

    def _pooled(self, pilot: Scores, seen: tuple[Scores, Scores] | None) -> list[Family]:
        """Weighted sums over coordinates, for an error that is spread thinly over all of them."""
        p = self.layout.dim
        parts: dict[str, Part] = {
            "location of the coordinates": lambda s: s.location[:p],
            "scale of the coordinates": lambda s: s.location[:p] ** 2,
            "correlation of neighbours": lambda s: s.location[1:p] * s.location[: p - 1],
        }

        def pool(title: str, part: Part) -> Family:
            values = part(pilot)
            weights, labels = [np.ones(len(values))], [f"average {title}"]
            if seen:
                weights.append(part(seen[1]).mean(axis=1) - part(seen[0]).mean(axis=1))
                labels.append(f"most suspect contrast in the {title}")
            rows = np.array(weights, dtype=np.float32)
            rows /= (rows @ values).std(axis=1, keepdims=True) + 1e-6
            centre = (rows @ values).mean(axis=1, keepdims=True)
            return Family(
                labels, [0] * len(labels), 1, 4, lambda s: np.clip(rows @ part(s) - centre, -2, 2)
            )

        return [pool(title, part) for title, part in parts.items()]


def _knots(values: Array) -> tuple[Array, Array]:
    """Return some quantiles and their normal scores, to interpolate between."""
    ordered, n = np.sort(values).clip(-1e300, 1e300), len(values)
    knots = np.unique(ordered[(special.ndtr(np.linspace(-4, 4, 49)) * n).astype(int)])
    noise = 1e-13 * np.abs(knots) + 1e-300  # values that differ only by rounding are ties
    distinct = np.r_[True, np.diff(knots) > noise[1:]]
    knots, noise = knots[distinct], noise[distinct]
    ranks = np.searchsorted(ordered, knots - noise) + np.searchsorted(
        ordered, knots + noise, "right"
    )
    scores = special.ndtri(ranks / (2 * n))
    # Beyond the pilot's range the score climbs to 4.5 within one more gap. Outliers get up to 5.5.
    gaps = np.diff(knots) if len(knots) > 1 else [1e-6 * max(abs(knots[0]), 1e-3)]
    below, above = knots[0] - gaps[0], knots[-1] + gaps[-1]
    reach = (above - below) / 8
    return np.r_[below - reach, below, knots, above, above + reach], np.r_[
        -5.5, -4.5, scores, 4.5, 5.5
    ]


def _suspects(seen: tuple[Scores, Scores] | None, p: int) -> list[tuple[int, int]]:
    """Return the pairs of coordinates whose dependence differed most between two samples."""
    if seen is None:
        return []
    pairs: set[tuple[int, int]] = set()
    for first, second in ((LOCATION, LOCATION), (SPREAD, LOCATION), (SPREAD, SPREAD)):
        exact, tested = (first(s)[:p] @ second(s)[:p].T / s.z.shape[1] for s in seen)
        change = np.abs(tested - exact) * (1 - np.eye(p))
        rows, columns = np.unravel_index(np.argsort(change, axis=None)[-6:], (p, p))
        pairs |= {(min(i, j), max(i, j)) for i, j in zip(rows, columns, strict=True)}
    return sorted(pairs)
