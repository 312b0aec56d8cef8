r"""What fitting the densities adds to the error of a mean under their product.

A small change :math:`\delta` in any factor's log density moves the mean of h by
:math:`\mathrm{Cov}^*(h, \delta)`. That one rule carries each kind of error in the fits to h: the
noise from each block of draws, the distance to richer fits, and what lies beyond the draws.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref.fusion._constants import (
    DIRECTION_VARIANCE,
    HIDDEN_BIAS,
    MOST_HIDDEN,
    REMAINING_BIAS,
    UNSEEN_SHARE,
)
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._splines import hats


class Factor(NamedTuple):
    """A fit, where its columns are among the product's, and how many draws it rests on."""

    fit: Fit
    order: NDArray[np.intp]
    effective: float


class FitUncertainty:
    """The fits' share of the error of means over the product's weighted `points`.

    `share` is how far the product was moved towards the flexible fits. `box` is the range that
    all factors' draws have in common.
    """

    def __init__(
        self, factors: Sequence[Factor], share: float, box: Array, points: WeightedPoints
    ) -> None:
        self.factors, self.share, self.box, self.points = factors, share, box, points
        #: Whether each factor has no draws near each point, ``(K, n)``.
        self.unseen = np.array([fit.unseen(points.x[:, order]) for fit, order, _ in factors])

    def variance(self, deviations: Array) -> tuple[Array, bool]:
        """Return the squared error ``(q,)`` of means, and whether any rests on extrapolation."""
        weighted = self.points.weights[:, None] * deviations
        # Blocks are summed across factors, which allows for a shared seed. So are the distances
        # to richer fits, which shows a bias that no single factor's draws could.
        each = (_shifts(factor, self.points.x, weighted) for factor in self.factors)
        noise, flexible, richer, others = reduce(lambda a, b: tuple(map(np.add, a, b)), each)

        # 1. The sampling error of the fits, as they were used.
        sampling = ((noise + self.share * flexible[1:]) ** 2).sum(axis=0) + others
        # 2. The part of the way to the flexible fits that was not taken, and their own bias.
        variance = sampling + ((1 - self.share) ** 2 + REMAINING_BIAS**2) * _signal(flexible)
        # 3. The terms that were left out: what they show, and what their noise could hide.
        for part in richer:
            hidden = np.minimum((part[1:] ** 2).sum(axis=0), MOST_HIDDEN * sampling)
            variance += _signal(part) + HIDDEN_BIAS * hidden
        # 4. If h gathers all its deviations of one sign, which are half of their absolute sum,
        # where some factor has no draws, it may be wrong by their whole size.
        gathered = np.abs(self.unseen.any(axis=0) @ weighted)
        half = np.abs(weighted).sum(axis=0) / 2
        unseen = np.maximum(gathered - UNSEEN_SHARE * half, 0) / (1 - UNSEEN_SHARE)
        return variance + unseen**2, bool(unseen.any())

    def outside(self) -> NDArray[np.bool_]:
        """Tell which of the points lie past the range of some factor's draws."""
        x, (low, high) = self.points.x, self.box
        return np.asarray(((x < low) | (x > high)).any(axis=1))


def _signal(shifts: Array) -> Array:
    """Return the square of a shift, less that of its noise, which the other rows hold."""
    return np.asarray(np.maximum(shifts[0] ** 2 - (shifts[1:] ** 2).sum(axis=0), 0))


def _shifts(factor: Factor, x: Array, weighted: Array) -> tuple[Array, ...]:
    """Return what one fit does to some means, given weight × (h - mean) at the points `x`.

    Returns
    -------
    noise : ndarray, shape (blocks, q)
        How far each block of draws moved the means, through the chosen fit.
    flexible : ndarray, shape (1 + blocks, q)
        How far the flexible fit would move them, and then the blocks' noise in that.
    richer : ndarray, shape (2, 1 + blocks, q)
        The same for the richer polynomial's terms up to skew, and for its higher terms. They are
        kept apart, as their shifts may cancel where those of the true density do not.
    others : ndarray, shape (q,)
        The variance from the directions, and from the terms past the richest.
    """
    fit, x = factor.fit, x[:, factor.order]
    model, z, u = fit.model, fit.warp(x)[0], fit.warp.along(x)
    covariances, size = fit.richer.covariances(z, weighted), len(model.coefficients)
    if fit.richer.extends(model):
        own, gaps = covariances[:size], np.vstack([fit.richer.coefficients, fit.richer.noise])
        gaps[:, :size] -= np.vstack([model.coefficients, model.noise])
        high = fit.richer.degrees > 3
        richer = np.array([gaps[:, part] @ covariances[part] for part in (~high, high)])
    else:
        own = model.covariances(z, weighted)
        gap = (fit.richer.log_density(z) - model.log_density(z)) @ weighted
        whole = np.vstack([gap, fit.richer.noise @ covariances - model.noise @ own])
        richer = np.array([whole, 0 * whole])
    noise, flexible = model.noise @ own, np.zeros_like(richer[0])
    if model.is_mixture:  # its richer polynomial serves as its flexible fit
        flexible, richer = richer.sum(axis=0), 0 * richer
    for detail in fit.details:
        at_knots = hats(detail.knots, u[detail.axis]) @ weighted
        noise += detail.noise @ at_knots
        flexible += np.vstack([detail.change, detail.change_noise]) @ at_knots

    # A direction that is slightly off moves a kink or an edge, the more so the further out.
    others = np.zeros(weighted.shape[1])
    if fit.warp.turned:
        for j, spline in fit.warp.splines.items():
            turns = np.delete((z.T * spline.sharpness(u[j])) @ weighted, j, axis=0)
            others += DIRECTION_VARIANCE * (turns**2).sum(axis=0) / factor.effective
    # The terms past the richest reach a narrow product as errors in the linear and quadratic ones.
    others += fit.remainder / len(u) * (own[1 : model.basis.levels[0][0]] ** 2).sum(axis=0)
    return noise, flexible, richer, others
