"""The product of fitted densities: the error that the fits add, and when it must be refused."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array, PointFunction, brief
from pmc_ref._core.density import checked_density
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.overlap import OVERLAP_REMEDIES, Cloud, require_common_range, require_overlap
from pmc_ref.errors import OverlapError, PMCError
from pmc_ref.fusion._blocks import common_blocks
from pmc_ref.fusion._integrate import LogDensity, NoMassError, WeightedPoints, integrate
from pmc_ref.fusion._pooling import pool_skew
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary

_PRIOR_ADVICE = (
    "Check that every factor really contains the whole of shared_prior; if the prior outweighs "
    "the data, sample the shards again with the prior to the power 1/K"
)


def multiply(
    summaries: Sequence[Summary],
    known: Sequence[LogDensity],
    shared_prior: PointFunction | None,
    rng: np.random.Generator,
) -> Product:
    """Integrate the product of the fitted and the `known` log densities, or refuse it."""
    integrand = Integrand(summaries, known, shared_prior)
    names, clouds = summaries[0].names, integrand.clouds
    require_common_range(clouds, names)
    if not (integrand.low < integrand.high).all():
        raise OverlapError("the factors' supports do not overlap", remedies=OVERLAP_REMEDIES)
    try:
        points = integrand.integrate(rng, min(summary.effective_draws for summary in summaries))
    except NoMassError:
        if integrand.prior is None:
            raise
        raise PMCError(
            f"shared_prior is zero wherever the factors overlap. {_PRIOR_ADVICE}"
        ) from None
    error_bar = FitUncertainty(integrand, points)
    try:
        overlap = require_overlap(clouds, points.mean(points.x))
        _require_draws_nearby(error_bar.beyond @ points.weights)
        if (points.weights**2).sum() > 0.01:
            raise PMCError(
                "the fitted product is too irregular to integrate: it rests on fewer than 100 "
                "points. Give bounds if the support has edges, or use product.estimate"
            )
    except PMCError as error:
        if integrand.prior is None:
            raise
        raise OverlapError(
            "with shared_prior divided out, the product is improper or lies beyond the draws. "
            f"{_PRIOR_ADVICE}. In detail: {error}",
            error.factors,
        ) from None
    if integrand.prior:
        _require_stable(error_bar, names)
        _require_prior_support(integrand, rng)
    return Product(
        names=names,
        method="fusion: " + brief(list(dict.fromkeys(s.method for s in summaries)), 4),
        summaries=tuple(summaries),
        overlap=overlap,
        extrapolated=_lies_between_draws(integrand, points, overlap),
        _points=points,
        _model_error=error_bar,
    )


class Integrand:
    """The log of the fitted densities times the known ones, with the extra priors divided out."""

    def __init__(
        self,
        summaries: Sequence[Summary],
        known: Sequence[LogDensity],
        shared_prior: PointFunction | None,
    ) -> None:
        self.summaries, self.known = summaries, known
        self.prior = (
            None if shared_prior is None else checked_density(shared_prior, name="shared_prior")
        )
        # Where each summary's columns are among the first one's.
        first = summaries[0].names or ()
        self.orders = [
            np.array([first.index(n) for n in s.names]) if first and s.names else np.arange(s.dim)
            for s in summaries
        ]
        self.inverses = [np.argsort(order) for order in self.orders]
        self.clouds = [
            Cloud(c.mean[j], c.cov[j][:, j], c.radii, c.low[j], c.high[j])
            for c, j in zip((s._cloud for s in summaries), self.inverses, strict=True)
        ]
        boxes = [
            box[inverse]
            for s, inverse in zip(summaries, self.inverses, strict=True)
            for box in (s.bounds, s._warp.support)
        ]
        self.low, self.high = np.max(boxes, axis=0)[:, 0], np.min(boxes, axis=0)[:, 1]
        merges = common_blocks([s.size for s in summaries], [s._run for s in summaries])
        models, self.rivals = [], []
        for s, merge in zip(summaries, merges, strict=True):
            models.append(replace(s._model, noise=merge @ s._model.noise))
            self.rivals.append(replace(s._rival, noise=merge @ s._rival.noise))
        plain = {k: j for k, j in enumerate(self.inverses) if not summaries[k]._warp.active}
        self.models = pool_skew(models, self.rivals, plain)

    def warped(self, k: int, x: Array) -> tuple[Array, Array]:
        """Return points in the coordinates of factor `k`'s model, and the log Jacobian."""
        return self.summaries[k]._warp(x[:, self.orders[k]])

    def __call__(self, x: Array) -> Array:
        """Return the log density at points strictly between `low` and `high`."""
        total = sum((log_density(x) for log_density in self.known), np.zeros(len(x)))
        for k, model in enumerate(self.models):
            z, log_jacobian = self.warped(k, x)
            total += model.log_density(z) + log_jacobian
        if self.prior:
            log_prior = self.prior(x)  # where the prior is zero, so is every factor
            total -= (len(self.models) - 1) * np.where(log_prior > -np.inf, log_prior, np.inf)
        return total

    def integrate(self, rng: np.random.Generator, draws: float = 0) -> WeightedPoints:
        """Return weighted points, starting from the product of the factors' rough mixtures."""
        outlines = [
            Mixture(s._outline.weights, s._outline.means[:, j], s._outline.covs[:, j][:, :, j])
            for s, j in zip(self.summaries, self.inverses, strict=True)
        ]
        rough = reduce(Mixture.times, outlines)
        return integrate(self, rough, self.low, self.high, rng, draws=draws)

    def shifts(self, x: Array, pulls: Array) -> tuple[Array, Array, Array]:
        """Return how far each block of draws moved some means ``(blocks, q)``, under the models
        and under the rivals; and what the skew that Gaussian models omit would add, with its
        blocks' noise, ``(1 + blocks, q)``.

        `pulls` is weight × (h - mean) at the points `x`. Blocks are summed across factors, which
        allows for a shared seed.
        """
        blocks, q = len(self.models[0].noise), pulls.shape[1]
        total, skew = np.zeros((2, blocks, q)), np.zeros((1 + blocks, q))
        for k, (model, rival) in enumerate(zip(self.models, self.rivals, strict=True)):
            z = self.warped(k, x)[0]
            slopes = rival.slopes(z, pulls)
            own, other = model.noise @ model.slopes(z, pulls), rival.noise @ slopes
            # A sharp warp has noise of its own, which the model's polynomials miss and a rival
            # made of patches overstates.
            if len(rival.base.weights) > len(model.base.weights) and not self.summaries[k]._warp.df:
                own = (own + other) / 2
            total += own, other
            if len(rival.base.weights) == 1 and not model.tilted:
                rows = [row for row in rival.basis.cubic if row < len(slopes)]
                skew += np.vstack([rival.coefficients, rival.noise])[:, rows] @ slopes[rows]
        return total[0], total[1], skew


class FitUncertainty:
    r"""What fitting the densities adds to the error of a mean over the weighted `points`.

    A change :math:`\delta` in a factor's coefficients moves the mean by
    :math:`\mathrm{Cov}^*(h, T) \cdot \delta`, which turns each block's noise into sampling
    error. The model's error is judged by the distance to the richer rival fits.
    """

    def __init__(self, integrand: Integrand, points: WeightedPoints) -> None:
        self.integrand, self.points = integrand, points
        log_weights = points.log_weights.copy()
        #: Whether each factor's density is lower at each point than at any of its draws, (K, n).
        self.beyond = np.empty((len(integrand.models), len(points.x)), bool)
        for k, summary in enumerate(integrand.summaries):
            z = integrand.warped(k, points.x)[0]
            own = integrand.models[k].log_density(z)
            log_weights += integrand.rivals[k].log_density(z) - own
            self.beyond[k] = own < summary._floor
        self.rival_weights = special.softmax(log_weights)

    def variance(self, deviations: Array) -> tuple[Array, bool]:
        """Return the squared error ``(q,)`` of means, and whether any rests on extrapolation."""
        pulls = self.points.weights[:, None] * deviations
        shifts, rival_shifts, skew = self.integrand.shifts(self.points.x, pulls)
        variance = (shifts**2).sum(axis=0)
        # The gap to the rival is bias plus noise. The more its noise would swamp the sampling
        # error, the more of it is taken off.
        noise = ((rival_shifts - shifts) ** 2).sum(axis=0)
        gap = self.rival_weights @ deviations
        bias_squared = gap**2 - noise * (noise / (noise + variance + 1e-300))
        # Slight skew is the usual fault of a Gaussian, and the rival's other terms can hide it.
        skew_squared = skew[0] ** 2 - (skew[1:] ** 2).sum(axis=0)
        # If h gathers all its deviations of one sign (half of `scale`) where some factor has no
        # draws, it may be wrong by their whole size. Up to two thirds are left to the rival.
        scale = np.abs(pulls).sum(axis=0)
        unseen = np.maximum(3 * np.abs(self.beyond.any(axis=0) @ pulls) - scale, 0)
        total = variance + np.maximum(bias_squared, skew_squared).clip(0) + unseen**2
        return total, bool(unseen.any())

    def outside(self) -> NDArray[np.bool_]:
        """Tell which of the points lie past the range of some factor's draws."""
        clouds, x = self.integrand.clouds, self.points.x
        low, high = np.max([c.low for c in clouds], 0), np.min([c.high for c in clouds], 0)
        return np.asarray(((x < low) | (x > high)).any(axis=1))


def _lies_between_draws(integrand: Integrand, points: WeightedPoints, overlap: Array) -> bool:
    """Tell whether some factor has under ten draws in the product's bulk, were both normal."""
    centred = points.x - points.mean(points.x)
    log_volume = np.linalg.slogdet((points.weights * centred.T) @ centred)[1] / 2
    for summary, share in zip(integrand.summaries, overlap, strict=True):
        log_share = log_volume - np.linalg.slogdet(summary.cov)[1] / 2
        if np.log(summary.size * share + 1e-100) + min(log_share, 0) < np.log(10):
            return True
    return False


def _require_stable(error_bar: FitUncertainty, names: Sequence[str] | None) -> None:
    points = error_bar.points
    squares = (points.x - points.mean(points.x)) ** 2
    deviations = squares / points.mean(squares) - 1
    ratios = np.sqrt(error_bar.variance(deviations)[0] + points.variance(deviations))
    if ratios.max() > 0.3:
        j = int(ratios.argmax())
        raise PMCError(
            f"with shared_prior divided out, the product is unstable: the variance of column "
            f"{names[j] if names else j} is uncertain by {ratios[j]:.0%}. {_PRIOR_ADVICE}"
        )


def _require_prior_support(integrand: Integrand, rng: np.random.Generator) -> None:
    """Refuse a prior that is zero where the factors have mass, as they cannot contain it."""
    assert integrand.prior
    plain = Integrand(integrand.summaries, integrand.known, None).integrate(rng)
    if (share := plain.weights @ np.isinf(integrand.prior(plain.x))) > 0.1:
        raise PMCError(
            f"shared_prior is zero on {share:.0%} of the factors' overlap. {_PRIOR_ADVICE}"
        )


def _require_draws_nearby(shares: Array) -> None:
    """Refuse a product that sits in a gap of some factor, such as between two of its modes."""
    if outside := np.flatnonzero(shares > 0.5).tolist():
        raise OverlapError(
            f"the factors do not overlap: {shares[outside].min():.0%} of their product lies where "
            f"factor {brief(outside)} has no draws, or the product is improper",
            outside,
            remedies=OVERLAP_REMEDIES,
        )
