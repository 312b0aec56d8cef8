"""Checking a rejection envelope: the search for the largest ratio of target to proposal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pmc_ref._checks import Array, as_array, show
from pmc_ref._distribution import Distribution
from pmc_ref.errors import EnvelopeError, PMCError

#: A log ratio may pass its bound by this much, which is rounding.
SLACK = 1e-6

_PILOT, _CLIMBERS, _TRIALS = 2000, 8, 16


def as_log_bound(log_bound: Any) -> float:
    """Return `log_bound` as a finite float."""
    value = as_array(log_bound, "log_bound")
    if value.size != 1 or not np.isfinite(value).all():
        raise PMCError(f"log_bound must be one finite number, log C, not {log_bound!r}")
    return float(value.item())


def too_low(point: Array, log_ratio: float, log_bound: float) -> EnvelopeError:
    """Build the error for a point above the envelope."""
    ratio, bound = (
        f"{np.exp(v):.4g}" if abs(v) < 700 else f"exp({v:.6g})" for v in (log_ratio, log_bound)
    )
    return EnvelopeError(
        f"the envelope is too low: at the point {show(point)} the ratio of density to proposal is "
        f"{ratio}, above the bound {bound}; log_bound is {log_bound:.9g} and must be at least "
        f"{log_ratio:.9g}"
    )


class Search:
    """A search that starts from draws of the proposal.

    It visits points that the sampler never would, so `density` may return NaN, which counts as
    outside the support.
    """

    def __init__(
        self, density: Callable[[Array], Array], proposal: Distribution, rng: np.random.Generator
    ) -> None:
        self.density, self.proposal, self.rng = density, proposal, rng
        self.pilot = proposal.sample(_PILOT, rng=rng)
        low, self.centre, high = np.quantile(self.pilot, [0.1, 0.5, 0.9], axis=0)
        self.scale = np.where(high > low, high - low, 1.0)
        self.lattice = (self.pilot == np.round(self.pilot)).all(axis=0)
        self.pilot_ratios = self._log_ratio(self.pilot)

    def maximum(self, start: Array | None = None) -> tuple[Array, float]:
        """Climb from the best pilot points, or from `start`. Return the top and its log ratio."""
        # The best of each part of the pilot, rather than of the whole, covers more peaks.
        rows = self.pilot_ratios.reshape(-1, _CLIMBERS).argmax(axis=0) * _CLIMBERS
        x = self.pilot[rows + np.arange(_CLIMBERS)]
        if start is not None:
            x[:] = start
        heights, p = self._log_ratio(x), x.shape[1]
        if heights.max() == -np.inf:
            return x[0], -np.inf
        climbers, reach = np.arange(_CLIMBERS), np.full(_CLIMBERS, 0.1)
        for _ in range(40 + 20 * min(p - 1, 50)):
            # Try steps of many lengths. Half move one coordinate, to slide along an edge.
            lengths = reach[:, np.newaxis] * 10 ** self.rng.uniform(-1, 1, (_CLIMBERS, _TRIALS))
            moves = self.rng.standard_normal((_CLIMBERS, _TRIALS, p))
            moves[:, ::2] *= self.rng.integers(p, size=(_CLIMBERS, _TRIALS // 2, 1)) == np.arange(p)
            trials = self._snap(x[:, np.newaxis] + lengths[..., np.newaxis] * moves * self.scale)
            values = self._log_ratio(trials.reshape(-1, p)).reshape(_CLIMBERS, _TRIALS)
            best = climbers, values.argmax(axis=1)
            higher = values[best] > heights
            x[higher], heights[higher] = trials[best][higher], values[best][higher]
            reach = np.minimum(np.where(higher, lengths[best], reach / 4), 1e12)
            if heights.max() == np.inf or reach.max() < 1e-13:
                break
        top = heights.argmax()
        self._require_bounded(x[top], heights[top])
        return x[top], float(heights[top])

    def require_cover(self, size: int) -> None:
        """Refuse a proposal that misses a part of the target which `size` draws would show."""
        p, log_mass = len(self.centre), np.logaddexp.reduce(self.pilot_ratios)
        log_g = self.proposal.log_density(self.pilot)
        for stretch in (1 + 0.1 / p, 1 + 1 / p, 10):
            # Importance sampling from the stretched proposal weighs what lies outside it.
            x = self._snap(self.centre + stretch * (self.pilot - self.centre))
            outside = self.proposal.log_density(x) == -np.inf
            if not outside.any() or log_mass == -np.inf:
                continue
            x = x[outside]
            weights = np.fmax(self.density(x), -np.inf) - log_g[outside] + p * np.log(stretch)
            if np.logaddexp.reduce(weights) > log_mass - np.log(max(size, 10_000)):
                raise EnvelopeError(
                    f"the proposal never draws the point {show(x[weights.argmax()])}, but the "
                    "density is positive there, so the ratio is infinite; widen the proposal, or "
                    "make log_density -inf outside the support"
                )

    def _require_bounded(self, top: Array, height: float) -> None:
        """Refuse a ratio that is still rising at a pole, or far out in a tail."""
        offset = top - self.centre
        nudges = np.diag(np.maximum(1e-9 * self.scale, 1e-13 * np.abs(top)))

        def beside(factor: float) -> Array:
            if np.abs(offset / self.scale).max() > 1e5:
                return self._log_ratio(self._snap(self.centre + offset[np.newaxis] / 100 / factor))
            points = np.concatenate([top + factor * nudges, top - factor * nudges])
            return np.asarray(self._log_ratio(self._snap(points)).reshape(2, -1).max(axis=0))

        # A finite peak levels off. Where the support ends, there is nothing to compare.
        near, far = beside(1), beside(100)
        near, far = near[far > -np.inf], far[far > -np.inf]
        if height == np.inf or (height - near > np.maximum(0.01, 0.7 * (near - far))).any():
            raise EnvelopeError(
                f"the ratio of density to proposal is unbounded: its log is {height:.4g} at the "
                f"point {show(top)} and still rising, so no log_bound is enough; use a proposal "
                "with heavier tails, or with the same pole"
            )

    def _log_ratio(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            log_g = self.proposal.log_density(x)
            inside = np.isfinite(log_g)
            ratios = np.full(len(x), -np.inf)
            if inside.any():
                log_q, log_g = self.density(x[inside]), log_g[inside]
                # Far out, the difference of two huge logs is rounding noise: do not climb that.
                ratio = log_q - log_g - 1e-13 * np.abs(log_g)
                # So is the log of a density that is about to underflow.
                faint = (log_g < -100) & ((np.abs(log_g + 725) < 25) | (np.abs(log_q + 725) < 25))
                ratios[inside] = np.where(faint | np.isnan(ratio), -np.inf, ratio)
        return ratios

    def _snap(self, x: Array) -> Array:
        return np.where(self.lattice, np.round(x), x) if self.lattice.any() else x
