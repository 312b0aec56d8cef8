"""Integrating or summing a log density on the line.

NumPy's Gauss-Legendre rule between knots gives the masses for an `InverseTable`, and the moments.
Where floats give out, at an edge and far into a tail, the density is continued as a power law.

SciPy's `tanhsinh` cannot do that: it misses the mass within rounding of a pole that is not at zero,
and does not converge on the variance of Student's t with 2.1 degrees of freedom. SciPy's `nsum`
integrates a long tail between the whole numbers, where a mass function is zero.
"""

from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._knots import FARTHEST, LineFunction, around_peaks, towards_edge, with_tails
from pmc_ref.targets._table import AIM, MAX_CELLS, NARROWEST, CellRows, InverseTable, refine

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
#: An exponent this near to that of a divergent integral is taken to diverge.
_BORDERLINE = 1e-6
#: The share of the mass that may lie in cells too narrow to be integrated.
_UNRESOLVED = 1e-6
#: A share of a sum that is lost to rounding.
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True)
class Integral:
    """A density's table, the log of its total mass, and its moments."""

    table: InverseTable
    log_total: float
    mean: float
    variance: float


def integrate(
    log_density: LineFunction, low: float, high: float, landmarks: Array, name: str
) -> Integral:
    """Integrate a density over an interval. `landmarks` are points near its features."""
    # 1. Lay out knots. They stop short of a finite edge, where there may be a pole.
    knots = with_tails(log_density, low, high, landmarks)
    width, edges = np.ptp(knots), []
    for edge, reach in ((low, width / 4), (high, -width / 4)):
        if np.isfinite(edge):
            approach = towards_edge(log_density, edge, reach)
            knots = np.r_[knots[(knots - approach[0]) * np.sign(reach) > 0], approach]
            edges.append((edge, approach[0], approach[1]))
    knots = np.unique(knots)
    knots = np.union1d(knots, around_peaks(log_density, knots))

    # 2. Integrate between them, with the density scaled so that the largest mass is about 1.
    log_masses = log_density(knots) + np.log(np.gradient(knots))
    level = _largest(log_masses[log_masses < np.inf], name)

    def density(x: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(log_density(x) - level)

    def gauss_legendre(ends: Array) -> tuple[Array, Array]:
        half = np.diff(ends, axis=0)[..., np.newaxis] / 2
        nodes = ends[:-1, :, np.newaxis] + half * (1 + _NODES)
        return nodes, np.nan_to_num(density(nodes), posinf=0) * half * _WEIGHTS

    cells = refine(knots, lambda ends: gauss_legendre(ends)[1].sum(axis=2), density, name)
    _refuse_unresolved(cells, name)
    nodes, weights = (array.ravel() for array in gauss_legendre(cells[:2]))

    # 3. Between an edge and its nearest knot, the mass within a distance d is c d^power.
    for edge, near, far in edges:
        power = 1 + _exponent(log_density, edge, near, far)
        if power < _BORDERLINE:
            raise PMCError(f"{name} has infinite mass at {edge:g}, where it has a pole")
        if np.isfinite(power):
            height = density(np.array([near]))[0]
            mass = height * abs(near - edge) / power
            cell = [edge, near, mass, np.inf, height]
            cells = np.c_[cells, cell if edge < near else [near, edge, mass, height, np.inf]]
            nodes = np.r_[nodes, edge + (near - edge) * power / (power + 1)]  # the cell's mean
            weights = np.r_[weights, mass]
    return _with_moments(InverseTable(cells), nodes, weights, log_density, level, name)


def add_up(
    log_mass: LineFunction, low: float, high: float, landmarks: Array, name: str
) -> Integral:
    """Sum a mass function over the whole numbers in an interval.

    Past `MAX_CELLS` points, the lightest runs of neighbouring points are each taken as flat.
    """
    landmarks = np.r_[landmarks, landmarks[0] + 1]  # so that steps into the tails are at least 1
    points = np.unique(np.round(with_tails(log_mass, low, high, landmarks)))
    logs = log_mass(points)
    while len(points) < MAX_CELLS:
        # Halve the gaps that could add most to a moment, until none could add anything.
        values, gaps = np.exp(logs - _largest(logs, name)), np.diff(points)
        middles = points[:-1] + gaps // 2
        distances = 1 + np.abs(middles - points[values.argmax()])
        terms = gaps * np.maximum(values[:-1], values[1:]) * distances ** np.c_[[0, 1, 2]]
        shares = (terms / terms.sum(axis=1, keepdims=True)).sum(axis=0)
        shares[(middles <= points[:-1]) | (middles >= points[1:])] = 0
        worst = np.flatnonzero(shares > max(_NEGLIGIBLE, shares.max(initial=0) / 4))
        if not worst.size:
            break
        points = np.insert(points, worst + 1, middles[worst])
        logs = np.insert(logs, worst + 1, log_mass(middles[worst]))
    # The cells are the points, and then the runs that are left between them.
    level, runs = _largest(logs, name), np.flatnonzero(np.diff(points) > 1)
    left = np.r_[points, points[runs] + 1]
    width = np.r_[np.ones_like(points), np.diff(points)[runs] - 1]
    heights = np.exp(np.r_[logs, (logs[runs] + logs[runs + 1]) / 2] - level)
    masses = heights * width
    table = InverseTable(np.array([left, left + width, masses, heights, heights]), discrete=True)
    return _with_moments(table, left + (width - 1) / 2, masses, log_mass, level, name)


def listed(log_mass: LineFunction, points: Array, name: str) -> Integral:
    """Sum a mass function over a list of points."""
    level = _largest(logs := log_mass(points), name)
    masses = np.exp(logs - level)
    table = InverseTable(np.array([points, points + 1, masses, masses, masses]), discrete=True)
    return _with_moments(table, points, masses, log_mass, level, name)


def _with_moments(
    table: InverseTable,
    nodes: Array,
    weights: Array,
    log_density: LineFunction,
    level: float,
    name: str,
) -> Integral:
    """Find the moments from a quadrature rule, and from any tail that reaches past the table."""
    # Knots double their distance, so a tail that was followed all the way ends near FARTHEST.
    ends = [float(x) for x in (table.left[0], table.right[-1]) if abs(x) > FARTHEST / 8]
    beyond = [sum(_tail_moment(log_density, level, x, order) for x in ends) for order in range(3)]
    if not beyond[0] <= AIM * table.total:
        raise PMCError(f"{name} has infinite mass in its tail, or some beyond {FARTHEST:g}")
    centre = nodes[weights.argmax()]
    mean = centre + (weights @ (nodes - centre) + beyond[1]) / table.total
    spread = weights @ (nodes - mean) ** 2 + beyond[2] if np.isfinite(mean) else np.inf
    return Integral(table, level + np.log(table.total), float(mean), float(spread / table.total))


def _tail_moment(log_density: LineFunction, level: float, end: float, order: int) -> float:
    """Integrate x^order exp(log_density(x) - level) outwards from `end`, as a power law."""
    decay = -_exponent(log_density, 0, end, end / 2) - order - 1
    sign = float(np.sign(end)) ** order
    if np.isnan(decay):  # the density has ended
        return 0.0
    if decay < _BORDERLINE:
        return sign * np.inf
    log_size = log_density(np.array([end]))[0] - level + (order + 1) * np.log(abs(end))
    return float(sign * np.exp(log_size) / decay)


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
    stuck = mass * (right - left < np.maximum(4 * np.spacing(np.abs(left)), 10 * NARROWEST))
    if not stuck.sum() <= _UNRESOLVED * mass.sum():
        raise PMCError(
            f"{name} cannot be integrated near {left[stuck.argmax()]:g}: it has a pole there that "
            "may hold infinite mass. If the density ends there, give that as its support"
        )
