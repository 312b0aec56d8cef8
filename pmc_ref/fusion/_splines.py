"""A factor's density along one direction, as a penalised log-spline (Eilers and Marx, 1996).

The log density is linear between knots that follow the draws. The penalty is on third differences
from knot to knot, so it asks for the same smoothness in a narrow mode as in a long tail.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pmc_ref._core.checks import Array
from pmc_ref.fusion._blocks import Blocks, rounded
from pmc_ref.fusion._constants import EDGE_INFORMATION, FLEXIBLE_PENALTY

#: Far from a thin ring, a spline falls no further than this below its top, or it would underflow.
MOST_DROP = 300
#: It falls by at most this much from one knot to the next. The quadrature would miss the mass at
#: the top of a steeper fall, and the fit could then raise that knot without paying for it.
STEEPEST = 20
#: An interval is halved if its log density is this far above a neighbour's, which smooth shapes are
#: only in their thin tails, and if it holds so many draws that the rise is hardly chance.
SHARP_RISE, MANY_DRAWS = 1.5, 12
#: Halving stops short of this many knots. Time grows like their cube, and a file limits them.
MOST_KNOTS = 400

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


@dataclass(frozen=True, eq=False)
class Spline:
    """A normalised log density through `values` at `knots`, with an exponential tail of mass
    `tail` at each end. `floor` is the lowest log density of any draw."""

    knots: Array
    values: Array
    tail: float
    floor: float

    @cached_property
    def masses(self) -> Array:
        """The probability of the lower tail, of each interval, and of the upper tail."""
        tops, drops = np.maximum(self.values[1:], self.values[:-1]), np.abs(np.diff(self.values))
        inner = np.diff(self.knots) * np.exp(tops) * special.exprel(-drops)
        return np.concatenate([[self.tail], inner, [self.tail]])

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """Points, with the log density and the normal score at each. They are closer together
        than the knots, as the score is not linear, and reach far into the tails."""
        steps = np.arange(len(self.knots))
        finer = np.arange(4 * steps[-1] + 1) / 4
        knots, values = np.interp(finer, steps, self.knots), np.interp(finer, steps, self.values)
        masses = replace(self, knots=knots, values=values).masses
        scores = special.ndtri(np.cumsum(masses)[:-1] / masses.sum())
        drops, (low, high) = np.array([30, 1e9]), self.tail / np.exp(values[[0, -1]])
        knots = np.r_[knots[0] - low * drops[::-1], knots, knots[-1] + high * drops]
        values = np.r_[values[0] - drops[::-1], values, values[-1] - drops]
        return knots, values, np.r_[-8, -8, scores, 8, 8]

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """Return the normal scores of the points `u`, and the log density there."""
        knots, values, scores = self._table
        both = np.interp(u, knots, scores + 1j * values)  # one search of the knots serves the two
        return both.real, both.imag

    def unseen(self, u: Array) -> NDArray[np.bool_]:
        """Tell which points lie outside the draws, or in a gap between them."""
        return np.asarray(np.interp(u, self.knots, self.values, -np.inf, -np.inf) < self.floor)

    def valleys(self) -> Array:
        """Return the lowest knot between each two modes that hold some of the mass."""
        lowest, below = valleys(self.values, 0.2), np.cumsum(self.masses)
        return np.asarray(self.knots[lowest[abs(below[lowest] - 0.5) < 0.495]])

    def sharpness(self, u: Array) -> Array:
        """Return the slope of the log density, less its part that is linear in the normal score,
        over the root of the information that it gives. It is how the density feels the error in
        its direction."""
        low, high = np.exp(self.values[[0, -1]]) / self.tail
        slopes = np.r_[low, np.diff(self.values) / np.diff(self.knots), -high]
        z = special.ndtri((np.cumsum(self.masses) - self.masses / 2) / self.masses.sum())
        slopes -= z * (self.masses @ (slopes * z)) / (self.masses @ z**2)
        information = self.masses * slopes**2
        information[[0, -1]] *= EDGE_INFORMATION
        return np.asarray((slopes / np.sqrt(information.sum()))[self.knots.searchsorted(u)])


@dataclass(frozen=True, eq=False)
class Detail:
    """What a flexible spline along the warp's direction `axis` adds to the chosen log density.

    `change` holds its values at the `knots`. Each row of `change_noise` is what one block of draws
    added to their error, and `noise` is the same for the chosen density.
    """

    axis: int
    knots: Array
    noise: Array
    change: Array
    change_noise: Array


def valleys(heights: Array, depth: float) -> NDArray[np.intp]:
    """Return the lowest point between each two humps that both rise at least `depth` above it."""
    from scipy.signal import find_peaks

    return np.asarray(find_peaks(-heights, prominence=depth)[0])


def hats(knots: Array, u: Array) -> sparse.csc_array:
    """Return the matrix ``(knots, n)`` that interpolates from the knots to the points `u`."""
    place = np.interp(u, knots, np.arange(len(knots)))
    left = np.minimum(place.astype(int), len(knots) - 2)
    weights = np.column_stack([left + 1 - place, place - left]).ravel()
    rows = np.column_stack([left, left + 1]).ravel()
    return sparse.csc_array((weights, rows, 2 * np.arange(len(u) + 1)), (len(knots), len(u)))


class SplineFit:
    """The spline of the draws `u`, which are in the order of `blocks`, inside `low` to `high`.

    With `dim` above 1, `u` is the distance from a centre in so many dimensions, and the spline is
    the log density of a point at that distance. `gain` is its mean log likelihood less a
    Gaussian's, after Akaike's price.
    """

    def __init__(self, u: Array, blocks: Blocks, low: float, high: float, dim: int = 1) -> None:
        distinct, counts = np.unique(u, return_counts=True)
        self.blocks, effective, self.dim = blocks, blocks.effective, dim
        self.knots = _knots(distinct, counts.astype(float), int(10 * effective**0.2), low, high)
        if dim > 1:  # few draws are near the centre, but the product of many factors is
            end = min(self.knots[-1], np.sqrt(dim) + 6)  # one wild draw must not thin the knots
            self.knots = np.linspace(0, end, len(self.knots))
        design, m = hats(self.knots, u), len(self.knots)
        cells = design.indices + m * blocks.labels.repeat(2)
        # Short of a bound, the last draw sets the end, and only the others show the shape inside.
        first, last = np.where(self.knots[[0, -1]] == [low, high], [low, high], distinct[[0, -1]])
        inside = ((u > first) & (u < last)).repeat(2)
        sums = np.bincount(cells, design.data * inside, m * blocks.count)
        self.sums = sums.reshape(-1, m) / len(u)
        widths = np.diff(self.knots)[:, None]
        self.nodes = (self.knots[:-1, None] + widths * (1 + _NODES) / 2).ravel()
        self.lengths = (widths * _WEIGHTS / 2).ravel() * sphere_area(self.nodes, dim)
        self.design = hats(self.knots, self.nodes).toarray()
        differences = np.diff(np.eye(m), 3, axis=0)
        self.roughness = differences.T @ differences

        variance = u.var() if dim == 1 else np.mean(u**2) / dim
        if dim == 1:
            start = np.log((self.sums.sum(axis=0) + 0.1 / len(u)) / (self.design @ self.lengths))
        else:
            start = -(self.knots**2 + dim * np.log(2 * np.pi)) / 2
        self.values, self.inverse, self.penalty, self.free = self._newton(start, self.lengths, None)
        tail = 0.5 / len(distinct)
        total = self.lengths @ np.exp(self.values @ self.design) / (1 - 2 * tail)
        values = np.maximum(self.values, self.values.max() - MOST_DROP) - np.log(total)
        at_draws = values @ design
        tail /= max(sphere_area(self.knots[-1:], dim)[0], 1)  # it is spread over a sphere
        self.spline = Spline(self.knots, values, tail, float(at_draws.min()))
        gaussian = -dim * np.log(2 * np.pi * np.e * variance) / 2
        self.gain = float(at_draws.mean() - gaussian - (self.free - 3) / effective)

    def _newton(
        self, values: Array, lengths: Array, penalty: float | None
    ) -> tuple[Array, Array, float, float]:
        """Maximise the penalised likelihood, with quadrature weights `lengths`. Without a
        `penalty`, find the one of greatest marginal likelihood (Wood and Fasiolo, 2017).

        Returns the values, the inverse Hessian, the penalty and the degrees of freedom.
        """
        effective, target = self.blocks.effective, self.sums.sum(axis=0)
        weight = 10 / effective if penalty is None else penalty
        for _ in range(40):
            masses = self.design * (lengths * np.exp(values @ self.design))
            gram = masses @ self.design.T
            inverse = np.linalg.inv(gram + weight * self.roughness)
            gradient = target - masses.sum(axis=1) - weight * self.roughness @ values
            step = inverse @ gradient
            values = _without_cliffs(values + step / max(1, step.max() / 2))
            free, previous = float(np.vdot(inverse, gram)), weight
            if penalty is None:
                rough = values @ self.roughness @ values + 1e-12
                weight = min(max(free - 3, 0.1) / (effective * rough), 1e3)
            if effective * step @ gradient < 0.1 and 0.7 < weight / previous < 1.4:
                break
        return values, inverse, previous, free

    def detail(
        self, axis: int, parametric: Callable[[Array], tuple[Array, Array]] | None
    ) -> Detail:
        """Compare a flexible spline with the chosen density: this spline, or a `parametric` one,
        which gives normal scores and log densities as a `Spline` does."""
        # Near a centre there are no draws, and a very flexible spline would swing about freely.
        penalty = min(self.penalty / 10, FLEXIBLE_PENALTY if self.dim == 1 else np.inf)
        residuals = self.blocks.centred(self.sums)
        if parametric is None:
            start, lengths, noise = self.values, self.lengths, residuals @ self.inverse
        else:
            start, noise = np.zeros(len(self.knots)), np.zeros_like(residuals)
            lengths = self.lengths * np.exp(parametric(self.nodes)[1])
        values, inverse, *_ = self._newton(start, lengths, penalty)
        # The joint fit has the mean and the variance of the normal scores, and their noise. For
        # a radius it has the second moment, and the fourth if the sphere takes in every column.
        z = self.spline(self.knots)[0] if self.dim == 1 else self.knots**2
        known = np.vander(z, 3 if self.dim in (1, self.blocks.z.shape[1]) else 2)
        gram = (self.design * (self.lengths * np.exp(self.values @ self.design))) @ self.design.T
        rest = np.eye(len(z)) - gram @ known @ np.linalg.solve(known.T @ gram @ known, known.T)
        noise, change_noise = rounded(noise @ rest), rounded((residuals @ inverse - noise) @ rest)
        return Detail(axis, self.knots, noise, (values - start) @ rest, change_noise)


def _without_cliffs(values: Array) -> Array:
    """Raise the values that lie more than `STEEPEST` below a neighbour."""
    ramp = STEEPEST * np.arange(len(values))
    from_left = np.maximum.accumulate(values + ramp) - ramp
    from_right = np.maximum.accumulate((values - ramp)[::-1])[::-1] + ramp
    return np.asarray(np.maximum(from_left, from_right))


def sphere_area(radii: Array, dim: int) -> Array:
    """Return how much space lies at each distance from a centre. On a line, one side counts."""
    if dim == 1:
        return np.ones_like(radii)
    return np.asarray(2 * np.pi ** (dim / 2) / special.gamma(dim / 2) * radii ** (dim - 1))


def _knots(distinct: Array, counts: Array, size: int, low: float, high: float) -> Array:
    """Space knots evenly in the sum of two measures, from the least draw to the greatest.

    The normal score brings knots close at an edge. The integral of the density's square root puts
    some into the gaps between modes.
    """
    scores = special.ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    roots = np.r_[0, np.cumsum(np.sqrt(np.diff(distinct) * (counts[1:] + counts[:-1])))]
    place = scores / np.ptp(scores) + roots / roots[-1]
    knots = np.interp(np.linspace(place[0], place[-1], size), place, distinct)
    # The draws end a little past the last one, or at a bound that is as near as the next few.
    for end, inner, bound in (0, 5, low), (-1, -6, high):
        step = distinct[end] - distinct[inner]
        knots[end] = bound if abs(bound - distinct[end]) < abs(step) else distinct[end] + step / 10
    return _sharpened(_graded(np.unique(knots)), distinct)


def _sharpened(knots: Array, distinct: Array) -> Array:
    """Halve the intervals that hold many draws and are far denser than a neighbour. A narrow peak
    would otherwise have two or three knots, and its top would be put at one of them."""
    while True:
        starts = distinct.searchsorted(knots)
        counts = np.diff(starts)
        rises = np.diff(np.log((counts + 1) / np.diff(knots)))
        is_coarse = np.maximum(np.r_[0, rises], np.r_[-rises, 0]) > SHARP_RISE
        middles = (starts[:-1] + counts // 2)[is_coarse & (counts >= MANY_DRAWS)]
        finer = np.union1d(knots, distinct[middles])
        if not len(middles) or len(_graded(finer)) > MOST_KNOTS:
            return _graded(knots)
        knots = finer


def _graded(knots: Array) -> Array:
    """Add knots until no interval is many times as long as its neighbour, so that the density can
    fall away into a wide gap."""
    for _ in range(25):
        widths = np.diff(knots)
        rightwards, leftwards = widths[1:] > 8 * widths[:-1], widths[:-1] > 8 * widths[1:]
        added = [
            (knots[1:-1] + 3 * widths[:-1])[rightwards],
            (knots[1:-1] - 3 * widths[1:])[leftwards],
        ]
        if not rightwards.any() and not leftwards.any():
            break
        knots = np.unique(np.concatenate([knots, *added]))
    return knots
