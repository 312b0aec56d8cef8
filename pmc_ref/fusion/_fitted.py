"""The product of fitted densities, and when it must be refused."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, brief
from pmc_ref._core.density import checked_density
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.overlap import (
    OVERLAP_REMEDIES,
    REFINE,
    Cloud,
    require_common_range,
    require_overlap,
)
from pmc_ref.errors import OverlapError, PMCError, Remedy
from pmc_ref.fusion._blocks import common_blocks
from pmc_ref.fusion._bounds import natural_bounds
from pmc_ref.fusion._common import FittedDraws, Opinion, Term, second_opinions
from pmc_ref.fusion._constants import FEWEST_DRAWS, HALFWAY_FACTORS, MOST_HELD_BACK, MOST_UNSEEN
from pmc_ref.fusion._integrate import LogDensity, NoMassError, integrate
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._pooling import pool_skew
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._summary import Summary
from pmc_ref.fusion._uncertainty import Factor, FitUncertainty

_PRIOR_REMEDIES = (
    Remedy("check that every factor contains the whole of the shared prior", "shared_prior="),
    Remedy("sample the shards again with the prior to the power 1/K"),
)


def multiply(
    summaries: Sequence[Summary],
    known: Sequence[LogDensity],
    shared_prior: PointFunction | None,
    rng: np.random.Generator,
    samples: Sequence[FittedDraws | None] = (),
) -> Product:
    """Integrate the product of the fitted and the `known` log densities, or refuse it.

    If the summaries' own draws are at hand as `samples`, they give `second_opinions`.
    """
    integrand = Integrand(summaries, known, shared_prior)
    names, clouds = summaries[0].names, integrand.clouds
    if not (integrand.low < integrand.high).all():
        require_common_range(clouds, names)  # it names the factors and the column
        raise OverlapError("the factors' supports do not overlap", remedies=OVERLAP_REMEDIES)
    try:
        # A fit to stored log densities is worth many more draws than it had.
        worths = [max(s.effective_draws, 2**15 * (s.stored == "used")) for s in summaries]
        # A spread rests on all the factors' draws, so take more points where they are cheap.
        plenty = min(len(summaries) * min(worths), 2**16 / summaries[0].dim ** 2)
        draws = max(min(worths), plenty)
        points = integrand.integrate(rng, draws)
        box = np.array([np.max([c.low for c in clouds], 0), np.min([c.high for c in clouds], 0)])
        overlap = require_overlap(clouds, points.mean(points.x))
        opinions = second_opinions(samples, integrand.terms, rng)
        others = [integrand.amended(opinion).integrate(rng, draws) for opinion in opinions]
        uncertainty = FitUncertainty(integrand.factors, integrand.share, box, points, others)
        _require_draws_nearby(uncertainty.unseen @ uncertainty.points.weights)
        if known or integrand.prior:
            _require_proper(integrand, points)
        _require_worth(points, uncertainty.worth)
    except (OverlapError, NoMassError) as error:
        if integrand.prior is None:
            raise
        raise OverlapError(
            f"with the shared prior divided out, {error.cause}",
            error.factors,
            remedies=_PRIOR_REMEDIES,
        ) from None
    if integrand.prior:
        _require_prior_support(integrand, rng)
    return Product(
        names=names,
        method="fusion: " + brief(list(dict.fromkeys(s.method for s in summaries)), 4),
        summaries=tuple(summaries),
        overlap=overlap,
        extrapolated=_lies_between_draws(integrand, points, overlap),
        _points=uncertainty.points,
        _model_error=uncertainty,
    )


class Integrand:
    """The log of the fitted densities times the known ones, with the extra priors divided out.

    Columns are in the first summary's order.
    """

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
        others = max(sum(s._fit.has_flexible for s in summaries) - 1, 0)
        #: How far the product moves from the chosen fits towards the flexible ones.
        self.share = others**2 / (others**2 + HALFWAY_FACTORS**2)
        self.factors, self.clouds, outlines, boxes = [], [], [], []
        first = summaries[0].names or ()
        merges = common_blocks([s.size for s in summaries], [s._run for s in summaries])
        for s, merge in zip(summaries, merges, strict=True):
            order = np.array(
                [first.index(n) for n in s.names] if first and s.names else range(s.dim)
            )
            j, c, rough = np.argsort(order), s._cloud, s._fit.outline
            self.factors.append(Factor(s._fit.merged(merge), order, s.effective_draws))
            self.clouds.append(Cloud(c.mean[j], c.cov[j][:, j], c.radii, c.low[j], c.high[j]))
            outlines.append(Mixture(rough.weights, rough.means[:, j], rough.covs[:, j][..., j]))
            boxes += [s.bounds[j], s._fit.warp.support[j]]
        #: The range of all the factors' draws together.
        self.least = np.min([cloud.low for cloud in self.clouds], axis=0)
        self.most = np.max([cloud.high for cloud in self.clouds], axis=0)
        # Where no factor has a draw past 0 or 1, h and the prior need not be defined there.
        sds = np.sqrt(np.max([np.diag(cloud.cov) for cloud in self.clouds], axis=0))
        natural = np.array(list(map(natural_bounds, self.least, self.most, sds, strict=True)))
        fitted = np.column_stack([np.max(boxes, axis=0)[:, 0], np.min(boxes, axis=0)[:, 1]])
        self.low, self.high = np.maximum(fitted, natural)[:, 0], np.minimum(fitted, natural)[:, 1]
        is_guess = np.column_stack([self.low, self.high]) != fitted
        #: The column and the place of each end that rests on that guess alone.
        self.guessed_ends = [(j, natural[j, side]) for j, side in np.argwhere(is_guess)]
        fits = [factor.fit for factor in self.factors]
        plain = {
            k: np.argsort(f.order) for k, f in enumerate(self.factors) if not f.fit.warp.active
        }
        for k, model in enumerate(
            pool_skew([f.model for f in fits], [f.richer for f in fits], plain)
        ):
            self.factors[k] = self.factors[k]._replace(fit=replace(fits[k], model=model))
        self.terms = [
            Term(partial(self._log_density, factor), outline)
            for factor, outline in zip(self.factors, outlines, strict=True)
        ]

    def amended(self, opinion: Opinion) -> Integrand:
        """Return the integrand with the terms of a second opinion."""
        other = copy(self)
        other.terms = [opinion.get(k, term) for k, term in enumerate(self.terms)]
        return other

    def __call__(self, x: Array) -> Array:
        """Return the log density at points strictly between `low` and `high`."""
        total = self._fitted_terms(x)
        if self.known or self.prior:
            total += self._exact_terms(x) - self.held_back(x)
        return np.asarray(total)

    def held_back(self, x: Array) -> Array:
        """Return how far the exact terms rise past the range of all the draws. The fits are only
        a guess there, which a known factor or a division by the prior must not blow up."""
        rise, past = np.zeros(len(x)), ((x < self.least) | (x > self.most)).any(axis=1)
        if past.any():
            there = self._exact_terms(x[past])
            at_edge = self._exact_terms(x[past].clip(self.least, self.most))
            rise[past] = np.subtract(
                there, at_edge, where=there > at_edge, out=np.zeros(len(there))
            )
        return rise

    def cut_off(self, x: Array) -> Array:
        """Return the fits' density at each point's mirror images past the guessed ends, over that
        at the point. Its mean is about the share of the product that those ends cut off."""
        ratios = np.zeros(len(x))
        for j, end in self.guessed_ends:
            mirrored = np.where(np.arange(x.shape[1]) == j, 2 * end - x, x)
            with np.errstate(all="ignore"):  # it may be past the other end of a fit's support
                ratios += np.nan_to_num(
                    np.exp(self._fitted_terms(mirrored) - self._fitted_terms(x))
                )
        return ratios

    def _log_density(self, factor: Factor, x: Array) -> Array:
        return factor.fit.log_density(x[:, factor.order], self.share)

    def _fitted_terms(self, x: Array) -> Array:
        return np.asarray(sum(term.log_density(x) for term in self.terms))

    def _exact_terms(self, x: Array) -> Array:
        total = sum((log_density(x) for log_density in self.known), np.zeros(len(x)))
        if self.prior:
            log_prior = self.prior(x)  # where the prior is zero, so is every factor
            total -= (len(self.factors) - 1) * np.where(log_prior > -np.inf, log_prior, np.inf)
        return total

    def integrate(self, rng: np.random.Generator, draws: float = 0) -> WeightedPoints:
        """Return weighted points, starting from the product of the factors' rough mixtures."""
        rough = reduce(Mixture.times, (term.outline for term in self.terms))
        points = integrate(self, rough, self.low, self.high, rng, draws=draws)
        if points.why_untrusted():  # rounds cost little here, unlike those over a network
            points = integrate(self, rough, self.low, self.high, rng, draws=draws, rounds=20)
        return points


def _require_draws_nearby(shares: Array) -> None:
    """Refuse a product that sits in a gap of some factor, such as between two of its modes."""
    if outside := np.flatnonzero(shares > MOST_UNSEEN).tolist():
        raise OverlapError(
            f"the factors do not overlap: {shares[outside].min():.0%} of their product lies where "
            f"factor {brief(outside)} has no draws, or the product is improper",
            outside,
            remedies=OVERLAP_REMEDIES,
        )


def _require_worth(points: WeightedPoints, worth: float) -> None:
    """Refuse a product whose means or spreads are known no better than from a handful of draws.

    Errors that large are no longer linear in the fits' errors, so their bars cannot be trusted.
    """
    if reason := points.why_unsound():
        raise OverlapError(
            f"the fitted product is too irregular to integrate: {reason}",
            remedies=[REFINE, Remedy("if the support has edges, give them", "bounds=")],
        )
    if not worth >= FEWEST_DRAWS:
        raise OverlapError(
            f"the factors' draws say too little about their product: the answer would be worth "
            f"{worth:.2g} independent draws of it",
            remedies=OVERLAP_REMEDIES,
        )


def _require_proper(integrand: Integrand, points: WeightedPoints) -> None:
    """Refuse a product that ends with the draws only because it was held back, or cut off."""
    missing = np.expm1(integrand.held_back(points.x).clip(max=50)) + integrand.cut_off(points.x)
    if points.weights @ missing > MOST_HELD_BACK:
        raise OverlapError(
            "the product lies partly past all the draws, and may be improper",
            remedies=[*OVERLAP_REMEDIES, Remedy("if the support ends there, say so", "bounds=")],
        )


def _require_prior_support(integrand: Integrand, rng: np.random.Generator) -> None:
    """Refuse a prior that is zero where the factors have mass, as they cannot contain it."""
    assert integrand.prior
    plain = Integrand(integrand.summaries, integrand.known, None).integrate(rng)
    if (share := plain.weights @ np.isinf(integrand.prior(plain.x))) > 0.1:
        raise PMCError(
            f"the shared prior is zero on {share:.0%} of the factors' overlap",
            remedies=_PRIOR_REMEDIES,
        )


def _lies_between_draws(integrand: Integrand, points: WeightedPoints, overlap: Array) -> bool:
    """Tell whether some factor has under ten draws in the product's bulk, were both normal."""
    centred = points.x - points.mean(points.x)
    log_volume = np.linalg.slogdet((points.weights * centred.T) @ centred)[1] / 2
    for summary, share in zip(integrand.summaries, overlap, strict=True):
        log_share = log_volume - np.linalg.slogdet(summary.cov)[1] / 2
        if np.log(summary.size * share + 1e-100) + min(log_share, 0) < np.log(10):
            return True
    return False
