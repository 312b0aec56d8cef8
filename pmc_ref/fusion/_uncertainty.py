r"""What fitting the densities adds to the error of a mean under their product.

A small change :math:`\delta` in any factor's log density moves the mean of h by
:math:`\mathrm{Cov}^*(h, \delta)`. That one rule carries each kind of error in the fits to h: the
noise from each block of draws, the distance to richer fits, and what lies beyond the draws.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._stats.means import UNSEEN_EVENTS
from pmc_ref.fusion import _constants as constants
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._funnel import FunnelMap
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._sphere import Sphere
from pmc_ref.fusion._splines import hats


class Factor(NamedTuple):
    """A fit, where its columns are among the product's, and how many draws it rests on."""

    fit: Fit
    order: NDArray[np.intp]
    effective: float


class Shifts(NamedTuple):
    """What errors in the fits do to q means. Each field adds up over the factors.

    Adding the blocks of different factors allows for a shared seed. Adding the distances to richer
    fits shows a bias that no single factor's draws could.
    """

    noise: Array  # (blocks, q): how far each block of draws moved the means
    flexible: Array  # (1 + blocks, q): how far the flexible fit would, and then the noise in that
    richer: Array  # (1 + blocks, q): the same for the richer polynomial
    curvature: Array  # (q,): the shift if the curvature is off by the root of the remainder
    mixture: Array  # (q,): the shift if a mixture in several columns is off by its noise
    neck: Array  # (q,): the shift because the funnels' centre lines miss each other
    # These are variances, (q,):
    ends: Array  # from the error in where the draws end
    directions: Array  # from the error in the directions, a sphere or a funnel
    remainder: Array  # from the terms past the richest


class FitUncertainty:
    """The fits' share of the error of means over the product's weighted `points`.

    `share` is how far the product was moved towards the flexible fits. `box` is the range that
    all factors' draws have in common. Each of the `opinions` is the product of other fits. It may
    lie where the product has no points, so its own join them with no weight.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        share: float,
        box: Array,
        points: WeightedPoints,
        opinions: Sequence[WeightedPoints],
    ) -> None:
        weights = linalg.block_diag(*(part.weights for part in (points, *opinions)))
        points = points.with_unweighted(opinions)
        self.factors, self.share, self.box, self.points = factors, share, box, points
        #: What each opinion would add to the points' weights.
        self.changes = weights[1:] - weights[0]
        #: Whether each factor has no draws near each point, ``(K, n)``.
        self.unseen = np.array([fit.unseen(points.x[:, order]) for fit, order, _ in factors])

    @cached_property
    def _place_and_spread(self) -> tuple[Array, Array]:
        """Each column's offset and its size at the points, in standard units, ``(n, 2p)``, and the
        squared errors of their means."""
        points = self.points
        centred = points.x - points.mean(points.x)
        centred /= points.mean(np.abs(centred))
        terms = np.hstack([centred, np.abs(centred) - 1])
        terms /= np.sqrt(points.weights @ terms**2)
        return terms, self._in_all(terms) + points.variance(terms)

    @property
    def worth(self) -> float:
        """How many independent draws would give the means and the spreads as closely."""
        return float(1 / self._place_and_spread[1].max())

    def variance(self, deviations: Array) -> tuple[Array, Array]:
        """Return the squared error ``(q,)`` of means, and a further error from extrapolation."""
        # Does h gather all its deviations of one sign, which are half of their absolute sum, where
        # some factor has no draws? Then it is as uncertain as an event that no draw met.
        weights = self.points.weights
        half = weights @ np.abs(deviations) / 2 + 1e-300
        gathered = np.abs((weights * self.unseen.any(axis=0)) @ deviations) / half
        excess = np.maximum(gathered - constants.UNSEEN_SHARE, 0) / (1 - constants.UNSEEN_SHARE)
        unseen = excess * (half + np.abs(deviations).max(axis=0) * UNSEEN_EVENTS / self.worth)
        return self._in_all(deviations) + self._second_order(deviations), unseen

    def _second_order(self, deviations: Array) -> Array:
        """Return the squared error that is left where the first-order terms happen to cancel.

        An error of εg in the log density also moves the mean of h by ε² Cov(h, g²) / 2, and a
        normal ε has E ε⁴ = 3 Var(ε)². Of the columns' places and spreads, the worst g counts.
        """
        terms, variances = self._place_and_spread
        squares = np.minimum(terms**2, constants.FAR**2)  # further out, `_far_excess` takes over
        covariances = (self.points.weights * squares.T) @ deviations
        return np.asarray(3 / 4 * ((variances[:, None] * covariances) ** 2).max(axis=0))

    def _in_all(self, deviations: Array) -> Array:
        """Return the variance from the fits, and from a second opinion that clearly disagrees."""
        own = self._from_fits(deviations) + (self._far_excess @ deviations) ** 2
        squares = (self.changes @ deviations) ** 2
        allowed = constants.COMMON_NOISE**2 * own
        return np.asarray(own + np.max([allowed, *squares], axis=0) - allowed)

    @cached_property
    def _far_excess(self) -> Array:
        """Return the further error in each point's weight, from far mass that is barely known.

        The fits' errors add up in the logarithm of that mass. So a light, far mode can be many
        times heavier than it looks, which no error in proportion to its weight allows for.
        """
        weights, centred = self.points.weights, self.points.x - self.points.mean(self.points.x)
        is_far = (centred**2 > constants.FAR**2 * (weights @ centred**2)).any(axis=1)
        is_far &= ~self.unseen.any(axis=0)  # a mode has draws of every factor; a fit's tail may not
        if (mass := weights @ is_far) < constants.LEAST_FAR_MASS:
            return np.zeros(len(weights))
        # Take the rise in its logarithm by a few standard errors, but not past all the rest.
        error = np.sqrt(self._from_fits(np.c_[is_far / mass - 1])[0])
        rise = min(constants.FAR_REACH * error, -np.log(2 * mass))
        return np.asarray(weights * is_far * (np.expm1(rise) - rise) / constants.FAR_REACH)

    def _from_fits(self, deviations: Array) -> Array:
        weighted = self.points.weights[:, None] * deviations
        each = (_shifts(factor, self.points, weighted) for factor in self.factors)
        return variance_of(
            reduce(lambda a, b: Shifts(*map(np.add, a, b, strict=True)), each), self.share
        )

    def outside(self) -> NDArray[np.bool_]:
        """Tell which of the points lie past the range of some factor's draws."""
        x, (low, high) = self.points.x, self.box
        return np.asarray(((x < low) | (x > high)).any(axis=1))


def variance_of(shifts: Shifts, share: float) -> Array:
    """Weigh up the `shifts` of a product that went this `share` of the way to the flexible fits."""
    # 1. The sampling error of the fits, as they were used.
    sampling = ((shifts.noise + share * shifts.flexible[1:]) ** 2).sum(axis=0)
    sampling += constants.DIRECTION_VARIANCE * shifts.directions
    sampling += constants.END_ERROR**2 * shifts.ends
    # 2. The part of the way to the flexible fits that was not taken, and their own bias.
    bias = ((1 - share) ** 2 + constants.FLEXIBLE_BIAS) * _signal(shifts.flexible)
    # 3. The terms that were left out: what they show, and what their noise could hide.
    hidden = np.minimum((shifts.richer[1:] ** 2).sum(axis=0), constants.MOST_HIDDEN * sampling)
    bias += constants.RICHER_BIAS * _signal(shifts.richer) + constants.HIDDEN_BIAS * hidden
    # 4. What even the richest fits cannot follow.
    bias += shifts.remainder + constants.CURVATURE_BIAS * shifts.curvature**2
    bias += constants.MIXTURE_BIAS * shifts.mixture**2 + shifts.neck**2
    return np.asarray(sampling + bias)


def _signal(shifts: Array) -> Array:
    """Return the square of a shift, less that of its noise, which the other rows hold."""
    return np.asarray(np.maximum(shifts[0] ** 2 - (shifts[1:] ** 2).sum(axis=0), 0))


def _shifts(factor: Factor, points: WeightedPoints, weighted: Array) -> Shifts:
    """Return what one fit does to some means, given weight × (h - mean) at the `points`."""
    fit, x, zero = factor.fit, points.x[:, factor.order], np.zeros(weighted.shape[1])
    model, (z, _, u) = fit.model, fit.warp.trace(x)
    covariances, size = fit.richer.covariances(z, weighted), len(model.coefficients)
    if fit.richer.extends(model):
        own, gaps = covariances[:size], np.vstack([fit.richer.coefficients, fit.richer.noise])
        gaps[:, :size] -= np.vstack([model.coefficients, model.noise])
        richer = gaps @ covariances
    else:  # as in some files of version 1
        own = model.covariances(z, weighted)
        gap = (fit.richer.log_density(z) - model.log_density(z)) @ weighted
        richer = np.vstack([gap, fit.richer.noise @ covariances - model.noise @ own])
    noise, flexible, mixture = model.noise @ own, np.zeros_like(richer), zero
    if model.is_mixture:  # its richer polynomial serves as its flexible fit
        flexible, richer = richer, np.zeros_like(richer)
        if z.shape[1] > 1:
            mixture = np.linalg.norm(noise, axis=0)
    ends = zero.copy()
    for detail in fit.details:
        beyond = np.array([u[detail.axis] < detail.knots[0], u[detail.axis] > detail.knots[-1]])
        ends += ((beyond @ weighted) ** 2).sum(axis=0)
        at_knots = hats(detail.knots, u[detail.axis]) @ weighted
        noise += detail.noise @ at_knots
        flexible += np.vstack([detail.change, detail.change_noise]) @ at_knots

    bulk = model.base.weights.argmax()
    standard = model.base.standardized(z)[bulk] if fit.warp.turned or fit.remainder else z.T
    # A direction that is slightly off moves a kink or an edge, the more so the further out.
    directions = zero.copy()
    if fit.warp.turned:
        for j, spline in fit.warp.splines.items():
            turns = np.delete((standard * spline.sharpness(u[j])) @ weighted, j, axis=0)
            directions += (turns**2).sum(axis=0) / factor.effective
    for sphere, radii in zip(fit.warp.spheres, u[x.shape[1] :], strict=True):
        directions += _from_sphere(sphere, z.T, radii, weighted) / factor.effective
    neck = zero
    if fit.warp.funnel:
        variance, neck = _from_funnel(fit.warp.funnel, x, weighted, factor.effective)
        directions += variance

    remainder = curvature = zero
    if fit.remainder:
        # The terms past the richest reach a narrow product as errors in the linear and quadratic
        # ones. Like factors also get the curvature wrong alike, which scales the whole product.
        low_terms = own[1 : model.basis.levels[0][0]]
        remainder = fit.remainder / z.shape[1] * (low_terms**2).sum(axis=0)
        squares = ((standard.T - standard @ points.weights) ** 2).sum(axis=1)
        curvature = np.sqrt(fit.remainder) * squares @ weighted / 2
    return Shifts(noise, flexible, richer, curvature, mixture, neck, ends, directions, remainder)


def _from_funnel(
    funnel: FunnelMap, x: Array, weighted: Array, effective: float
) -> tuple[Array, Array]:
    """Return the variance that a funnel's errors add, and the bias from its neck.

    An error in the centre line moves the product sideways. Its square lowers the density on the
    true line, and most where the funnel is narrowest.
    """
    evened = funnel(x).T
    t, across = evened[0], evened[1:]
    sway = funnel.sway(t)
    variance = (((sway * across[:, None]) @ weighted) ** 2).sum(axis=(0, 1))
    if not funnel.is_even:  # the polynomial's noise covers only one rate for all the axes
        for unit, row in zip(np.eye(len(across)), across, strict=True):
            turns = (t * (row * across - unit[:, None])) @ weighted
            variance += (turns**2).sum(axis=0) / (2 * effective)
    return variance, (sway**2).sum(axis=(0, 1)) / 2 @ weighted


def _from_sphere(sphere: Sphere, z: Array, radii: Array, weighted: Array) -> Array:
    """Return the variance that one draw's worth of error in a sphere adds, at points ``(p, n)``."""
    if not (profile := sphere.profile):
        return np.zeros(weighted.shape[1])
    inside, outside = z[sphere.axes], np.delete(z, sphere.axes, axis=0)
    d, squares = len(inside), (inside**2).sum(axis=0)
    # 1. Its centre and shape. The Gaussian's noise covers the slope that a Gaussian has too.
    middles = (profile.knots[1:] + profile.knots[:-1]) / 2
    slopes = np.interp(radii, middles, np.diff(profile.values) / np.diff(profile.knots) + middles)
    units = inside / np.sqrt(squares)
    moves = (slopes * np.vstack([unit, radii * unit * units[j:]]) for j, unit in enumerate(units))
    # 2. Its turn towards each direction outside it. These terms have unit variance.
    turns = (inside * (squares - d - 2) * row / np.sqrt(2 * d + 4) for row in outside)
    return np.asarray(sum(((terms @ weighted) ** 2).sum(axis=0) for terms in chain(moves, turns)))
