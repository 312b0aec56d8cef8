r"""What fitting the densities adds to the error of a mean under their product.

A small change :math:`\delta` in any factor's log density moves the mean of h by
:math:`\mathrm{Cov}^*(h, \delta)`. That one rule carries each kind of error in the fits to h: the
noise from each block of draws, the distance to richer fits, and what lies beyond the draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref.fusion import _constants
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._integrate import WeightedPoints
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
        total = [0, 0, 0, 0]
        for factor in self.factors:
            total = list(map(np.add, total, _shifts(factor, self.points.x, weighted)))
        noise, flexible, richer, others = np.asarray(total[0]), *map(np.asarray, total[1:])

        # 1. The sampling error of the fits, as they were used.
        variance = ((noise + self.share * flexible[1:]) ** 2).sum(axis=0) + others
        # 2. The part of the way to the flexible fits that was not taken, and their own bias.
        variance += ((1 - self.share) ** 2 + _constants.REMAINING_BIAS**2) * _signal(flexible)
        # 3. The terms that were left out: what they show, and what their noise could hide.
        variance += _signal(richer) + _constants.HIDDEN_BIAS * (richer[1:] ** 2).sum(axis=0)
        # 4. The places where a factor has no draws.
        unseen = (_constants.UNSEEN_LOG_ERROR * self.unseen.sum(axis=0) @ weighted) ** 2
        # With most of h's deviations of one sign there, the fit is all that speaks for the mean.
        outweighs = 3 * np.abs(self.unseen.any(axis=0) @ weighted) > np.abs(weighted).sum(axis=0)
        return variance + unseen, bool(outweighs.any())

    def outside(self) -> NDArray[np.bool_]:
        """Tell which of the points lie past the range of some factor's draws."""
        x, (low, high) = self.points.x, self.box
        return np.asarray(((x < low) | (x > high)).any(axis=1))


def _signal(shifts: Array) -> Array:
    """Return the square of a shift, less that of its noise, which the other rows hold."""
    return np.asarray(np.maximum(shifts[0] ** 2 - (shifts[1:] ** 2).sum(axis=0), 0))


def _shifts(factor: Factor, x: Array, weighted: Array) -> tuple[Array, Array, Array, Array]:
    """Return what one fit does to some means, given weight × (h - mean) at the points `x`.

    Returns
    -------
    noise : ndarray, shape (blocks, q)
        How far each block of draws moved the means, through the chosen fit.
    flexible, richer : ndarray, shape (1 + blocks, q)
        How far the flexible fit, and the richer polynomial, would move them. The rows after the
        first are the blocks' noise in that.
    others : ndarray, shape (q,)
        The variance from the directions, and from the terms past the richest.
    """
    fit, x = factor.fit, x[:, factor.order]
    model, z, u = fit.model, fit.warp(x)[0], fit.warp.along(x)
    covariances = fit.richer.covariances(z, weighted)
    own = covariances if fit.richer.extends(model) else model.covariances(z, weighted)
    own = own[: len(model.coefficients)]
    noise = model.noise @ own
    if fit.richer.extends(model):
        gap = fit.richer.coefficients @ covariances - model.coefficients @ own
    else:
        gap = (fit.richer.log_density(z) - model.log_density(z)) @ weighted
    richer = np.vstack([gap, fit.richer.noise @ covariances - noise])
    flexible = np.zeros_like(richer)
    if model.is_mixture:
        flexible, richer = richer, flexible
    for detail in fit.details:
        at_knots = hats(detail.knots, u[detail.axis]) @ weighted
        noise += detail.noise @ at_knots
        flexible += np.vstack([detail.change, detail.change_noise]) @ at_knots

    # A direction that is slightly off moves a kink or an edge, the more so the further out.
    others = np.zeros(weighted.shape[1])
    for j, spline in fit.warp.splines.items() if fit.warp.turned else ():
        turns = np.delete((z.T * spline.sharpness(u[j])) @ weighted, j, axis=0)
        others += _constants.DIRECTION_VARIANCE * (turns**2).sum(axis=0) / factor.effective
    # The terms past the richest reach a narrow product as errors in the linear and quadratic ones.
    others += fit.remainder / len(u) * (own[1 : model.basis.levels[0][0]] ** 2).sum(axis=0)
    return noise, flexible, richer, others
