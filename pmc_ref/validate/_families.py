"""The kinds of bounded statistic: what each one looks for, and its share of the false-alarm rate.

Every constant here affects power alone. Any bounded function gives a valid test.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.validate._scores import Scores, Single
from pmc_ref.validate._subject import Layout

#: Up to this dimension every pair of coordinates is tested. Beyond it, screening picks the pairs.
FEW = 6
#: Screening takes the first of so many parts of a sample, which then has no share in the test.
PARTS = 8

type Part = Callable[[Scores], Any]
#: The scores of two samples that take no part in the test: exact ones, and the sampler's.
type Screened = tuple[Scores, Scores] | None
LOCATION, SPREAD = attrgetter("location"), attrgetter("spread")


class Family(NamedTuple):
    """Statistics of one kind, which divide one share of the false-alarm rate."""

    names: list[str]
    about: Sequence[tuple[int, ...]]  # the quantities of each statistic, the main one first
    share: float
    width: float  # of the interval that holds the values
    compute: Callable[[Scores], NDArray[Any]]
    core: bool = False  # whether it counts for the resolution
    #: Whether it can turn a small bias in the parameters into a large one of its own.
    magnifies: bool = False
    is_share: bool = False  # whether it is a share of the draws, and not in normal scores


def needs_screening(layout: Layout, size: int) -> bool:
    """Tell whether a sample has too many coordinates for every pair, and draws to spare."""
    return layout.dim > FEW and size >= 1000


def families(layout: Layout, pilot: Scores, screened: Screened) -> list[Family]:
    """Return all the statistics to watch."""
    found = _marginal(layout, pilot) + _pairs(layout, screened) + [_residuals(layout, pilot)]
    if 1 < layout.dim <= FEW:
        found.append(_waves(layout))
    if layout.dim > 2:
        found += _pooled(layout, pilot, screened)
    return [family for family in found if family.names]


def _marginal(layout: Layout, pilot: Scores) -> list[Family]:
    """Location, scale, tails and local mass of each quantity."""
    names, p = layout.names, layout.dim
    count = len(names) - layout.fixed

    def each(
        title: str, rows: slice, share: float, width: float, compute: Callable[[Single], Any]
    ) -> Family:
        labels = [f"{title} of {name}" for name in names[rows]]
        about = [(j,) for j in range(count)[rows]]
        core = title in ("location", "scale")
        return Family(labels, about, share, width, lambda s: compute(s.z[rows]), core)

    every, coordinates, others = slice(count), slice(p), slice(p, count)
    found = [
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
        _tents(names[:count], 1.0),
    ]
    if p <= FEW:
        found.append(_tents(names[:count], 0.3))
    return [*found, _parity(names, pilot.raw[:p])]


def _tents(names: Sequence[str], half_width: float) -> Family:
    """Overlapping tents, which see a bump or a hole anywhere."""
    centres = (np.arange(-(1.9 // half_width), 1.9 / half_width) * half_width).astype(np.float32)
    labels = [
        f"mass of {name} around its {special.ndtr(centre):.0%} quantile"
        + " (narrow)" * (half_width < 1)
        for centre in centres
        for name in names
    ]

    def compute(s: Scores) -> Any:
        distance = np.abs(s.z[: len(names)] - centres[:, np.newaxis, np.newaxis])
        return np.maximum(1 - distance / half_width, 0).reshape(len(labels), -1)

    return Family(labels, [(j,) for j in range(len(names))] * len(centres), 0.5, 1, compute)


def _parity(names: Sequence[str], coordinates: Array) -> Family:
    """The last bit of whole numbers, which a generator can lose."""
    whole = [j for j, x in enumerate(coordinates) if np.ptp(x) > 3 and (x == x.round()).all()]
    labels = [f"share of odd values of {names[j]}" for j in whole]
    about = [(j,) for j in whole]
    return Family(
        labels, about, 0.2, 1, lambda s: s.raw[whole].round() % 2, magnifies=True, is_share=True
    )


def _pairs(layout: Layout, screened: Screened) -> list[Family]:
    """Dependence within pairs of coordinates, and between a parameter and its data."""
    names, p, fixed = layout.names, layout.dim, layout.fixed
    pairs = list(combinations(range(p), 2)) if p <= FEW else _most_changed_pairs(screened, p)
    pairs += [(j, len(names) - fixed + j) for j in range(fixed)]
    neighbours = [(j, j + 1) for j in range(p - 1) if (j, j + 1) not in pairs]

    def products(title: str, of: list[tuple[int, int]], first: Part, second: Part) -> Family:
        a, b = [i for i, _ in of], [j for _, j in of]
        labels = [title.format(names[i], names[j]) for i, j in of]
        limit = 1 if second is SPREAD else 2

        def compute(s: Scores) -> Any:
            return np.clip(first(s)[a] * second(s)[b], -limit, limit)

        return Family(labels, of, 1, 2 * limit, compute, magnifies=first is SPREAD)

    both_ways = pairs + [(j, i) for i, j in pairs]
    return [
        products("correlation of {} and {}", pairs + neighbours, LOCATION, LOCATION),
        products("dependence of the spread of {} on {}", both_ways, SPREAD, LOCATION),
        products("dependence between the spreads of {} and {}", pairs, SPREAD, SPREAD),
    ]


def _most_changed_pairs(screened: Screened, p: int) -> list[tuple[int, int]]:
    """Return the pairs of coordinates whose dependence differed most between two samples."""
    if screened is None:
        return []
    pairs: set[tuple[int, int]] = set()
    for first, second in ((LOCATION, LOCATION), (SPREAD, LOCATION), (SPREAD, SPREAD)):
        exact, tested = (first(s)[:p] @ second(s)[:p].T / s.z.shape[1] for s in screened)
        change = np.abs(tested - exact) * (1 - np.eye(p))
        rows, columns = np.unravel_index(np.argsort(change, axis=None)[-6:], (p, p))
        pairs |= {
            (min(i, j), max(i, j)) for i, j in zip(rows.tolist(), columns.tolist(), strict=True)
        }
    return sorted(pairs)


def _residuals(layout: Layout, pilot: Scores) -> Family:
    """Each coordinate given all the others, by a row of the precision matrix."""
    p = layout.dim
    covariance = np.atleast_2d(np.cov(pilot.z[:p]))
    precision = np.linalg.inv(covariance + 1e-4 * np.eye(p))
    tied = np.flatnonzero(np.diag(precision) * np.diag(covariance) > 1.3)
    rows = (precision / np.sqrt(np.diag(precision))[:, np.newaxis])[tied].astype(np.float32)

    def compute(s: Scores) -> Any:
        location = np.clip(rows @ s.z[:p], -2, 2)
        return np.vstack([location, location**2])

    titles = ("location", "scale")
    labels = [f"{title} of {layout.names[j]} given the rest" for title in titles for j in tied]
    return Family(labels, [(int(j),) for j in tied] * 2, 2, 4, compute, magnifies=True)


def _waves(layout: Layout) -> Family:
    """Plane waves, which see dependence that products of two coordinates cannot."""
    p, count = layout.dim, 8 * layout.dim
    waves = np.random.default_rng(p).normal(size=(count, p)) * 2.5 / np.sqrt(p)
    waves, phases = waves.astype(np.float32), np.arange(count, dtype=np.float32)[:, np.newaxis]
    about = [_heaviest(wave) for wave in waves]
    labels = [
        f"dependence among {_listed(layout, columns)} (in the direction "
        f"{', '.join(f'{wave[j]:.2f}' for j in columns)})"
        for wave, columns in zip(waves, about, strict=True)
    ]
    return Family(labels, about, 0.3, 2, lambda s: np.cos(waves @ s.z[:p] + phases), magnifies=True)


def _pooled(layout: Layout, pilot: Scores, screened: Screened) -> list[Family]:
    """Weighted sums over coordinates, for an error that is spread thinly over all of them."""
    p = layout.dim
    parts: dict[str, Part] = {
        "location": lambda s: s.location[:p],
        "scale": lambda s: s.location[:p] ** 2,
        "correlation with the next": lambda s: s.location[1:p] * s.location[: p - 1],
    }

    def pool(title: str, part: Part) -> Family:
        values = part(pilot)
        weights, about = [np.ones(len(values))], [tuple(range(p))]
        labels = [f"average {title} of {layout.names[0]} to {layout.names[len(values) - 1]}"]
        if screened:
            weights.append(part(screened[1]).mean(axis=1) - part(screened[0]).mean(axis=1))
            about.append(_heaviest(weights[1]))
            labels.append(f"{title} of many coordinates, above all {_listed(layout, about[1])}")
        rows = np.array(weights, dtype=np.float32)
        rows /= (rows @ values).std(axis=1, keepdims=True) + 1e-6
        centre = (rows @ values).mean(axis=1, keepdims=True)
        return Family(
            labels, about, 1, 4, lambda s: np.clip(rows @ part(s) - centre, -2, 2), magnifies=True
        )

    return [pool(title, part) for title, part in parts.items()]


def _heaviest(weights: NDArray[Any]) -> tuple[int, ...]:
    """Return the positions of up to three of the largest weights, largest first."""
    return tuple(np.argsort(-np.abs(weights))[:3].tolist())


def _listed(layout: Layout, columns: tuple[int, ...]) -> str:
    *first, last = (layout.names[j] for j in columns)
    return f"{', '.join(first)} and {last}"
