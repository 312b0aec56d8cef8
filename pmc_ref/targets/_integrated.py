"""Integrating or summing a log density on the line.

Knots mark out where the mass may be. Gauss-Legendre quadrature between them gives the masses for a
`InverseTable`, and the moments. Beyond the outermost knots the density is continued as a power law.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._table import AIM, MAX_CELLS, CellRows, InverseTable, refine

#: Maps points on the line, in an array of any shape, to their log densities.
LineFunction: TypeAlias = Callable[[Array], Array]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
#: Tails are followed this far, where squares still have room.
_FARTHEST = 1e100
#: An exponent this near to that of a divergent integral is taken to diverge.
_BORDERLINE = 1e-6


@dataclass(frozen=True)
class Integral:
    """A density's table, the log of its total mass, and its moments."""

    table: InverseTable
    log_total: float
    mean: float
    variance: float


def scan(low: float, high: float, centre: float = 0, unit: float = 1) -> Array:
    """Return points at which to look for a density that nothing is known about."""
    distances = np.r_[np.linspace(0, 50, 501), np.geomspace(1e-12, 1e12, 385)] * unit
    origins = [x for x in (low, centre, high) if np.isfinite(x)]
    evenly = np.linspace(low, high, 2049) if np.isfinite(high - low) else np.empty(0)
    return np.append(np.add.outer(origins, np.r_[-distances, distances]), evenly)


def integrate(
    log_density: LineFunction, low: float, high: float, landmarks: Array, name: str
) -> Integral:
    """Integrate a density over an interval. `landmarks` are points near its features."""
    knots = _span(log_density, low, high, landmarks)
    width, edges = np.ptp(knots), []
    for edge, reach in ((low, width / 4), (high, -width / 4)):
        if np.isfinite(edge):
            ladder = _towards_edge(log_density, edge, reach)
            knots = np.r_[knots[(knots - ladder[0]) * np.sign(reach) > 0], ladder]
            edges.append((edge, ladder[0], ladder[1]))
    knots = np.unique(knots)
    knots = np.union1d(knots, _around_peaks(log_density, knots))

    values = log_density(knots) + np.log(np.gradient(knots))
    level = _largest(values[values < np.inf], name)

    def density(x: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(log_density(x) - level)

    def rule(ends: Array) -> tuple[Array, Array]:
        half = np.diff(ends, axis=0)[..., np.newaxis] / 2
        nodes = ends[:-1, :, np.newaxis] + half * (1 + _NODES)
        return nodes, np.nan_to_num(density(nodes), posinf=0) * half * _WEIGHTS

    cells = refine(knots, lambda ends: rule(ends)[1].sum(axis=2), density, name)
    _refuse_unresolved(cells, name)
    nodes, weights = (array.ravel() for array in rule(cells[:2]))
    for edge, near, far in edges:
        power = 1 + _exponent(log_density, edge, near, far)
        if power < _BORDERLINE:
            raise PMCError(f"{name} has infinite mass at {edge:g}, where it has a pole")
        if np.isfinite(power):
            height = density(np.array([near]))[0]
            mass = height * abs(near - edge) / power
            cell = [edge, near, mass, np.inf, height]
            cells = np.c_[cells, cell if edge < near else [near, edge, mass, height, np.inf]]
            nodes = np.r_[nodes, edge + (near - edge) * power / (power + 1)]
            weights = np.r_[weights, mass]
    return _finish(
        InverseTable(cells), nodes, weights, lambda x: log_density(x) - level, level, name
    )


def add_up(
    log_mass: LineFunction, low: float, high: float, landmarks: Array, name: str
) -> Integral:
    """Sum a mass function over the whole numbers in an interval.

    Past `MAX_CELLS` points, the lightest runs of neighbouring points are each taken as flat.
    """
    points = np.unique(np.round(_span(log_mass, low, high, np.r_[landmarks, landmarks[0] + 1])))
    logs = log_mass(points)
    while len(points) < MAX_CELLS:
        # Halve the gaps that could add most to a moment, until none could add anything.
        values, gaps = np.exp(logs - _largest(logs, name)), np.diff(points)
        middles = points[:-1] + gaps // 2
        distances = 1 + np.abs(middles - points[values.argmax()])
        shares = gaps * np.maximum(values[:-1], values[1:]) * distances ** np.c_[:3]
        need = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=0)
        need[(middles <= points[:-1]) | (middles >= points[1:])] = 0
        worst = np.flatnonzero(need > max(1e-18, need.max(initial=0) / 4))
        if not worst.size:
            break
        points = np.insert(points, worst + 1, middles[worst])
        logs = np.insert(logs, worst + 1, log_mass(middles[worst]))
    # The cells are the points, and then the runs that are left between them.
    level, runs = _largest(logs, name), np.flatnonzero(np.diff(points) > 1)
    left, width = np.r_[points, points[runs] + 1], np.r_[0 * points + 1, np.diff(points)[runs] - 1]
    heights = np.exp(np.r_[logs, (logs[runs] + logs[runs + 1]) / 2] - level)
    table = InverseTable(
        np.array([left, left + width, heights * width, heights, heights]), discrete=True
    )
    nodes = left + (width - 1) / 2
    return _finish(table, nodes, heights * width, lambda x: log_mass(x) - level, level, name)


def listed(log_mass: LineFunction, points: Array, name: str) -> Integral:
    """Sum a mass function over a list of points."""
    level = _largest(logs := log_mass(points), name)
    masses = np.exp(logs - level)
    table = InverseTable(np.array([points, points + 1, masses, masses, masses]), discrete=True)
    return _finish(table, points, masses, lambda x: log_mass(x) - level, level, name)


def _span(log_density: LineFunction, low: float, high: float, landmarks: Array) -> Array:
    """Return the landmarks, the finite edges, and knots at doubling distances into each tail."""
    knots = np.unique(np.clip(np.r_[landmarks, low, high], low, high))
    knots = knots[np.abs(knots) < np.inf]
    step = max(np.ptp(knots), 1024 * np.spacing(np.abs(knots).max()))
    tails = []
    for start, edge in ((knots[0], low), (knots[-1], high)):
        distances = step * 2.0 ** np.arange(max(np.log2(_FARTHEST) - np.log2(step), 3))
        best = -np.inf
        for first in range(0, len(distances) * bool(np.isinf(edge)), 8):
            tails.append(start + np.sign(edge) * distances[first : first + 8])
            # Stop where even the variance has nothing more to gain.
            gains = log_density(tails[-1]) + 3 * np.log(distances[first : first + 8])
            best = max(best, gains.max())
            if gains[-1] == -np.inf or gains[-1] < best - 40:
                break
    return np.unique(np.concatenate([knots, *tails]))


def _towards_edge(log_density: LineFunction, edge: float, reach: float) -> Array:
    """Return knots at doubling distances from an edge, the nearest first."""
    spacing = max(float(np.spacing(abs(edge))), 1e-200 * abs(reach))
    distances = abs(reach) / 2.0 ** np.arange(max(np.log2(abs(reach) / spacing) - 3, 2))[::-1]
    knots = edge + np.sign(reach) * distances
    bulk = distances[np.argmax(log_density(knots) + np.log(distances))]
    # Too near the edge, floats are too coarse; too near the bulk, the density is no power law.
    nearest = np.searchsorted(distances, np.sqrt(spacing) * np.sqrt(bulk))
    return np.asarray(knots[min(nearest, len(knots) - 2) :])


def _around_peaks(log_density: LineFunction, knots: Array) -> Array:
    """Find the peaks that are narrow beside the gaps between knots, and return knots on them."""
    from scipy.optimize import elementwise

    def depth(x: Array) -> Array:
        return -log_density(x).clip(-1e150, 1e150)

    depths = depth(knots)
    rises = np.array([depths[:-2], depths[2:]]) - depths[1:-1]
    peaks = 1 + np.flatnonzero((rises.min(axis=0) >= 0) & (rises.max(axis=0) > 1))
    peaks = peaks[np.argsort(depths[peaks])[:256]]
    if not peaks.size:
        return np.empty(0)
    bracket = knots[peaks - 1], knots[peaks], knots[peaks + 1]
    with np.errstate(all="ignore"):
        found = elementwise.find_minimum(depth, bracket, tolerances={"xrtol": 1e-14, "fatol": 1e-3})
    tops = np.where(np.isfinite(found.x), found.x, knots[peaks])
    shares = 2.0 ** -np.c_[:60]
    around = np.vstack([tops + shares * (end - tops) for end in bracket[::2]])
    return np.append(tops, around[np.abs(depth(around) - depth(tops)) > 0.01])


def _exponent(log_density: LineFunction, origin: float, near: float, far: float) -> float:
    """Return the power of the distance from `origin` that joins two points' densities, or NaN."""
    here, there = log_density(np.array([near, far]))
    if min(here, there) == -np.inf:
        return np.nan
    return float((here - there) / np.log((near - origin) / (far - origin)))


def _largest(logs: Array, name: str) -> float:
    if (top := float(logs.max(initial=-np.inf))) == -np.inf:
        raise PMCError(
            f"{name} has no mass that could be found: its log density is -inf at every point that "
            "was tried, as when factors do not overlap, or a density underflows before its log"
        )
    return top


def _refuse_unresolved(cells: CellRows, name: str) -> None:
    """Refuse mass in cells that are too narrow for quadrature, as beside a strong inner pole."""
    left, right, mass = cells[:3]
    stuck = mass * (right - left < np.maximum(4 * np.spacing(np.abs(left)), 1e-299))
    if not stuck.sum() <= 1e-6 * mass.sum():
        raise PMCError(
            f"{name} cannot be integrated near {left[stuck.argmax()]:g}: it has a pole there that "
            "may hold infinite mass. If the density ends there, give that as its support"
        )


def _finish(
    table: InverseTable,
    nodes: Array,
    weights: Array,
    log_density: LineFunction,
    level: float,
    name: str,
) -> Integral:
    """Find the moments from a quadrature rule, and from any tail that reaches past it."""
    ends = [x for x in (nodes.min(), nodes.max()) if abs(x) > _FARTHEST / 8]
    tails = [(x, -_exponent(log_density, 0, x, x / 2)) for x in ends]

    def beyond(order: int) -> Any:
        total = 0.0
        for x, decay in tails:
            if decay - order - 1 < _BORDERLINE:
                total += float(np.sign(x)) ** order * np.inf
            elif np.isfinite(decay):
                size = np.exp(log_density(np.array([x]))[0] + (order + 1) * np.log(abs(x)))
                total += float(np.sign(x) ** order * size / (decay - order - 1))
        return total

    if not beyond(0) <= AIM * table.total:
        raise PMCError(f"{name} has infinite mass in its tail, or some beyond {_FARTHEST:g}")
    centre = nodes[weights.argmax()]
    mean = centre + (weights @ (nodes - centre) + beyond(1)) / table.total
    spread = weights @ (nodes - mean) ** 2 + beyond(2) if np.isfinite(mean) else np.inf
    return Integral(table, level + np.log(table.total), float(mean), float(spread / table.total))
