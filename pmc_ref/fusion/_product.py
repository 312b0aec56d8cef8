"""The fitted product: its expectations, quantiles and draws, and when it must be refused."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import (
    Array,
    PointFunction,
    as_array,
    as_count,
    brief,
    check_rng,
    evaluate_h,
    show,
    unit_of,
)
from pmc_ref._stats.overlap import OVERLAP_ADVICE, Cloud, require_common_range, require_overlap
from pmc_ref.errors import OverlapError, PMCError
from pmc_ref.fusion._integrate import Integrand, adapt
from pmc_ref.results import Estimate

#: The integral is repeated with this many random shifts, to measure its own error.
REPEATS = 8

_PRIOR_ADVICE = (
    "Check that every factor really contains the whole of shared_prior; if the prior outweighs "
    "the data, sample the shards again with the prior to the power 1/K"
)


class Product:
    """The product of the factors' fitted densities, from `combine`, `fuse` or `sample_shards`.

    Attributes
    ----------
    summaries : tuple of Summary
        The factors.
    names : tuple of str or None
        The columns' names, in the first factor's order.
    overlap : ndarray, shape (K,)
        The share of each factor's draws that lie further from its mean than the product's centre.
    extrapolated : bool
        Whether some factor has almost no draws where the product lies.
    """

    def __init__(self, integrand: Integrand, rng: np.random.Generator) -> None:
        self.summaries = tuple(integrand.summaries)
        self.names = self.summaries[0].names
        clouds = [
            Cloud(c.mean[j], c.cov[j][:, j], c.radii, c.low[j], c.high[j])
            for c, j in zip((s._cloud for s in self.summaries), integrand.inverses, strict=True)
        ]
        require_common_range(clouds, self.names)
        if not (integrand.low < integrand.high).all():
            raise OverlapError(f"the factors' supports do not overlap. {OVERLAP_ADVICE}")

        self._integrand = integrand
        self._proposal, efficiency = adapt(integrand, rng)
        draws = min(summary.effective_draws for summary in self.summaries)
        size = 2 ** round(np.log2(np.clip(draws / (2 * efficiency**2 + 1e-9), 2**13, 2**17)))
        runs = [self._proposal.sobol(size // REPEATS, rng) for _ in range(REPEATS)]
        y, log_proposal = (np.concatenate(part) for part in zip(*runs, strict=True))
        log_densities, beyond = integrand(y, rival=True)
        log_weights = log_densities - log_proposal
        if np.isinf(log_weights[0]).all():
            raise PMCError(f"shared_prior is zero wherever the factors overlap. {_PRIOR_ADVICE}")
        weights = special.softmax(log_weights, axis=1)
        kept = weights[0] > 1e-12  # so h never sees the far tails, where it may be undefined
        self._x = integrand.points(y[kept])
        self._weights = weights[:, kept] + 1e-300
        self._weights /= self._weights.sum(axis=1, keepdims=True)
        self._starts = np.searchsorted(np.flatnonzero(kept), np.arange(REPEATS) * len(y) / REPEATS)
        self._beyond = beyond[:, kept].any(axis=0)
        low, high = np.max([c.low for c in clouds], 0), np.min([c.high for c in clouds], 0)
        self._outside = ((self._x < low) | (self._x > high)).any(axis=1)
        self._log_bound = _quantiles(log_weights[0, kept], self._weights[0], np.array(0.999))

        try:
            self.overlap = require_overlap(clouds, self._weights[0] @ self._x)
            _require_draws_nearby(beyond @ weights[0])
            if (weights[0] ** 2).sum() > 0.01:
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
                getattr(error, "factors", ()),
            ) from None
        self.extrapolated = self._lies_between_draws(clouds)
        if integrand.prior:
            self._require_stable()
            if np.isinf(log_weights[0]).mean() > 0.01:
                _require_prior_support(integrand, rng)

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E^*[h(X)]` under the product, with its standard error.

        A change :math:`\delta` in a factor's coefficients moves the estimate by
        :math:`\mathrm{Cov}^*(h, T) \cdot \delta`, which turns each block's noise into sampling
        error. The model's error is judged by the distance to the richer rival fits.

        Parameters
        ----------
        h : callable, optional
            Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> product = fusion.fuse([rng.normal(0, sd, 10_000) for sd in (1, 2)], rng=rng)
        >>> print(product.estimate(lambda x: x[:, 0] ** 2).value.round(1))
        0.8
        """
        values = self._evaluate(h)
        flat = values.reshape(len(values), -1).astype(float)
        unit = unit_of(flat)
        flat /= unit
        value, stderr = self._average(flat)
        pulls = self._weights[0][:, None] * (flat - value)
        scale = np.abs(pulls).sum(axis=0) + 1e-300
        indicator = ((flat == flat.min(axis=0)) | (flat == flat.max(axis=0))).all(axis=0)
        if (((pulls / scale) ** 2).sum(axis=0) > 0.05)[~indicator].any():
            raise PMCError(
                "the mean of h rests on a few extreme points, and may not exist; "
                "estimate a probability, a quantile or a bounded function instead"
            )
        # If h gathers all its deviations of one sign (half of `scale`) where some factor has no
        # draws, it may be wrong by their whole size. Up to two thirds are left to the rival.
        unseen = np.maximum(3 * np.abs(pulls[self._beyond].sum(axis=0)) - scale, 0)
        stderr = np.hypot(stderr, unseen)
        # An event that no point met may only be rare.
        unmet = np.ptp(flat, axis=0) == 0 if values.dtype == bool else ~flat.any(axis=0)
        stderr[unmet] = 1 / len(flat)
        spread = (pulls * (flat - value)).sum(axis=0)
        sizes = spread[stderr > 0] / stderr[stderr > 0] ** 2
        effective = float(sizes[sizes > 1e-9].min()) if (sizes > 1e-9).any() else None
        shape = values.shape[1:]
        result = self._result(*((x * unit).reshape(shape)[()] for x in (value, stderr)))
        extrapolated = self.extrapolated or bool(unseen.any())
        return replace(result, effective_draws=effective, extrapolated=extrapolated)

    def quantiles(self, probabilities: Any) -> Estimate:
        """Estimate each coordinate's quantiles, as ``(len(probabilities), p)``.

        A quantile's error is that of the probability below it, carried back through the quantile
        function (Woodruff, 1952).

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> product = fusion.fuse([rng.random(10_000), rng.random(10_000)], rng=rng, bounds=(0, 1))
        >>> print(product.quantiles([0.1, 0.9]).value[:, 0].round(1))
        [0.1 0.9]
        """
        levels = np.atleast_1d(as_array(probabilities, "probabilities"))
        if levels.ndim != 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise PMCError(f"probabilities must be a list between 0 and 1, not {probabilities!r}")

        def inverse(levels: Array) -> Array:
            columns = zip(self._x.T, levels.T, strict=True)
            return np.column_stack([_quantiles(x, self._weights[0], q) for x, q in columns])

        grid = np.repeat(levels[:, None], self._x.shape[1], axis=1)
        value = inverse(grid)
        below = (self._x[:, None] <= value).reshape(len(self._x), -1)
        errors = self._average(below.astype(float))[1].reshape(grid.shape) + 0.1 / len(self._x)
        return self._result(value, (inverse(grid + 2 * errors) - inverse(grid - 2 * errors)) / 4)

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return `size` independent draws ``(size, p)`` of the fitted product, by rejection.

        They share the fit's error, so take error bars from `estimate`, not from their scatter.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> fusion.fuse(rng.normal(size=(1000, 3, 2)), rng=rng).sample(500, rng=rng).shape
        (500, 2)
        """
        check_rng(rng)
        size = as_count(size, "size")
        proposal, accepted, count = self._proposal, [], 0
        while count < size:
            counts = rng.multinomial(min(2 * size + 1000, 20_000), proposal.weights)
            runs = zip(counts, proposal.means, proposal.roots, strict=True)
            y = np.vstack([m + rng.normal(size=(n, len(m))) @ root.T for n, m, root in runs])
            log_ratio = self._integrand(y)[0][0] - proposal.evaluate(y)[0] - self._log_bound
            accepted.append(rng.permutation(y[-rng.exponential(size=len(y)) < log_ratio]))
            count += len(accepted[-1])
        return self._integrand.points(np.concatenate(accepted)[:size])

    def _evaluate(self, h: PointFunction | None) -> NDArray[Any]:
        """Return h at the points. It may be undefined in a fit's far tail, past all the draws."""
        values = evaluate_h(h, self._x, finite=False)
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not bad.any():
            return values
        leaked = self._outside[bad].all() and not np.isinf(values).any()
        if leaked and self._weights[0, bad].sum() < 1e-5:
            return values[np.where(bad, np.argmin(bad), np.arange(len(bad)))]
        worst = np.argmax(bad * self._weights[0])
        raise PMCError(
            f"h returned {show(values[worst])} at the point {show(self._x[worst])}; it must be "
            "finite wherever the product has mass. If the support ends before that, give bounds"
        )

    def _average(self, values: Array) -> tuple[Array, Array]:
        """Return the mean of each column of ``(n, q)`` under the product, and its error."""
        origin = values[self._weights[0].argmax()]  # so that a constant comes back exactly
        value, rival = origin + self._weights @ (values - origin)
        pulls = self._weights[0][:, None] * (values - value)
        shifts, rival_shifts, skew = self._integrand.shifts(self._x, pulls)
        runs = np.add.reduceat(pulls, self._starts)
        variance = (shifts**2).sum(axis=0) + len(runs) * runs.var(axis=0, ddof=1)
        # The gap to the rival is bias plus noise. The more its noise would swamp the sampling
        # error, the more of it is taken off.
        noise = ((rival_shifts - shifts) ** 2).sum(axis=0)
        bias_squared = (rival - value) ** 2 - noise * (noise / (noise + variance + 1e-300))
        # Slight skew is the usual fault of a Gaussian, and the rival's other terms can hide it.
        skew_squared = skew[0] ** 2 - (skew[1:] ** 2).sum(axis=0)
        return value, np.sqrt(variance + np.maximum(bias_squared, skew_squared).clip(0))

    def _lies_between_draws(self, clouds: list[Cloud]) -> bool:
        """Tell whether some factor has under ten draws in the product's bulk, were both normal."""
        centred = self._x - self._weights[0] @ self._x
        log_volume = np.linalg.slogdet((self._weights[0] * centred.T) @ centred)[1] / 2
        for summary, cloud, share in zip(self.summaries, clouds, self.overlap, strict=True):
            log_share = log_volume - np.linalg.slogdet(cloud.cov)[1] / 2
            if np.log(summary.size * share + 1e-100) + min(log_share, 0) < np.log(10):
                return True
        return False

    def _require_stable(self) -> None:
        variance, stderr = self._average((self._x - self._weights[0] @ self._x) ** 2)
        if (ratios := stderr / variance).max() > 0.3:
            j = int(ratios.argmax())
            raise PMCError(
                f"with shared_prior divided out, the product is unstable: the variance of column "
                f"{self.names[j] if self.names else j} is uncertain by {ratios[j]:.0%}. "
                + _PRIOR_ADVICE
            )

    def _result(self, value: Array, stderr: Array) -> Estimate:
        method = "fusion: " + brief(list(dict.fromkeys(s.method for s in self.summaries)), 4)
        return Estimate(
            value, stderr, method, None, self.overlap.copy(), self.extrapolated, self.names
        )

    def __repr__(self) -> str:
        note = ", extrapolated" if self.extrapolated else ""
        return (
            f"Product({len(self.summaries)} factors, p={self._x.shape[1]}, "
            f"least overlap={self.overlap.min():.2g}{note})"
        )


def _require_prior_support(integrand: Integrand, rng: np.random.Generator) -> None:
    """Refuse a prior that is zero where the factors have mass, as they cannot contain it."""
    assert integrand.prior
    plain = Integrand(integrand.summaries, None)
    y, log_proposal = adapt(plain, rng)[0].sobol(4096, rng)
    weights = special.softmax(plain(y)[0][0] - log_proposal)
    x, weights = plain.points(y[weights > 0]), weights[weights > 0]
    if (share := weights @ np.isinf(integrand.prior(x))) > 0.1:
        raise PMCError(
            f"shared_prior is zero on {share:.0%} of the factors' overlap. {_PRIOR_ADVICE}"
        )


def _require_draws_nearby(shares: Array) -> None:
    """Refuse a product that sits in a gap of some factor, such as between two of its modes."""
    if outside := np.flatnonzero(shares > 0.5).tolist():
        raise OverlapError(
            f"the factors do not overlap: {shares[outside].min():.0%} of their product lies where "
            f"factor {brief(outside)} has no draws, or the product is improper. {OVERLAP_ADVICE}",
            outside,
        )


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    order = np.argsort(values)
    return np.asarray(
        np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])
    )
