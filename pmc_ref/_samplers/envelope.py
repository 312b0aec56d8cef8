"""Checking a rejection envelope: the search for the largest ratio of target to proposal."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_array, show
from pmc_ref._samplers.distribution import Distribution
from pmc_ref.errors import EnvelopeError, PMCError

#: A log ratio may pass its bound by this much, which is rounding.
SLACK = 1e-6

_TRIALS = 18
#: The radii between which scouts are sent, in units of the proposal's spread.
_SHELLS = (1, 2, 4, 8, 16, 64, 1e3, 1e6)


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
    """A search that starts from draws of the proposal, and from scouts at its edges and tails.

    It visits points that the sampler never would. There `density` may return NaN or overflow,
    which counts as outside the support.
    """

    def __init__(
        self,
        density: Callable[[Array], Array],
        proposal: Distribution,
        rng: np.random.Generator,
        *,
        vectorized: bool,
    ) -> None:
        self.density, self.proposal, self.rng = density, proposal, rng
        self.groups = [proposal.sample(2048 if vectorized else 256, rng=rng) for _ in range(8)]
        self.pilot = np.concatenate(self.groups)[:2048]
        low, self.centre, high = np.sort(self.pilot, axis=0)[[204, 1024, 1843]]
        self.scale = np.where(high > low, high - low, 1.0)
        self.lattice = (self.pilot == np.round(self.pilot)).all(axis=0)
        self.log_g = proposal.log_density(self.pilot)
        self.least_log_g = self.log_g.min()
        # Where the sampler itself goes, a density that fails must be heard.
        self.log_mass = np.logaddexp.reduce(np.fmax(density(self.pilot) - self.log_g, -np.inf))

    def maximum(self, start: Array | None = None) -> tuple[Array, float]:
        """Climb from many places, or from `start`. Return the top and its log ratio."""
        if start is None:
            # The best of each group, rather than of them all, covers more peaks.
            scouts = [self._scouts(*radii) for radii in pairwise(_SHELLS)]
            groups = [*self.groups, *scouts, self._edges()]
            x = np.array([group[self._log_ratio(group).argmax()] for group in groups])
        else:
            x = np.tile(start, (4, 1))
        heights, p = self._log_ratio(x), x.shape[1]
        if heights.max() == -np.inf:
            return x[0], -np.inf
        x, heights = x[heights > -np.inf], heights[heights > -np.inf]
        reach = 0.1 * np.maximum(np.abs((x - self.centre) / self.scale).max(axis=1), 1)
        trail, effort, last_gain = x.copy(), min(p, 50), 0
        for turn in range(40 + 40 * effort):
            if turn == 10 + 5 * effort:  # only the leaders go on to the very top
                x, heights, reach, trail = (
                    each[heights.argsort()[-3:]] for each in (x, heights, reach, trail)
                )
            trials, lengths = self._trials(x, reach, x - trail)
            values = self._log_ratio(trials.reshape(-1, p)).reshape(len(x), _TRIALS)
            best = np.arange(len(x)), values.argmax(axis=1)
            higher = values[best] > heights
            if (values[best] > heights + SLACK / 10).any():
                last_gain = turn
            trail[higher] += (x - trail)[higher] / (2 + p)
            x[higher], heights[higher] = trials[best][higher], values[best][higher]
            reach = np.minimum(np.where(higher, lengths[best], reach / 4), 1e12)
            if heights.max() == np.inf or turn > last_gain + 8 + 2 * effort:
                break
        top = heights.argmax()
        self._require_bounded(x[top], heights[top])
        return x[top], float(heights[top])

    def _scouts(self, inner: float, outer: float) -> Array:
        """Push draws out to between two radii. Half of them move along one axis only."""
        x = self.pilot[: len(self.groups[0]) // 4]
        offsets = (x - self.centre) / self.scale
        offsets[::2] *= self._axes(offsets[::2].shape)
        offsets /= np.abs(offsets).max(axis=1, keepdims=True) + 1e-300
        radii = inner * (outer / inner) ** self.rng.random((len(x), 1))
        return self._snap(np.where(offsets == 0, x, self.centre + radii * offsets * self.scale))

    def _edges(self) -> Array:
        """Move one coordinate of some draws very close to an end of the proposal's support."""
        x = self.pilot[:256]
        low, high = getattr(self.proposal, "support", (-np.inf, np.inf))
        gaps = self.scale * 10 ** self.rng.uniform(-16, -3, (len(x), 1))
        ends = np.where(self.rng.random((len(x), 1)) < 0.5, low + gaps, high - gaps)
        return self._snap(np.where(self._axes(x.shape) & np.isfinite(ends), ends, x))

    def _trials(self, x: Array, reach: Array, travel: Array) -> tuple[Array, Array]:
        """Return points to try from each of `x`, and the lengths of their random steps."""
        lengths = reach[:, np.newaxis] * 10 ** self.rng.uniform(-1, 1, (len(x), _TRIALS))
        moves = self.rng.standard_normal((len(x), _TRIALS, x.shape[1]))
        moves *= lengths[..., np.newaxis] * self.scale
        # A third move one coordinate, to slide along an edge. A third press on, to follow a ridge.
        moves[:, ::3] *= self._axes(moves[:, ::3].shape)
        moves[:, 1::3] += travel[:, np.newaxis] * 10 ** self.rng.uniform(-2, 0.5, (_TRIALS // 3, 1))
        return self._snap(x[:, np.newaxis] + moves), lengths

    def _axes(self, shape: tuple[int, ...]) -> Any:
        """Return a mask that picks one coordinate of each point."""
        return (self.rng.random((*shape[:-1], 1)) * shape[-1]).astype(int) == np.arange(shape[-1])

    def require_cover(self, size: int) -> None:
        """Refuse a proposal that misses a part of the target which `size` draws would show."""
        p = len(self.centre)
        for stretch in (1 + 0.1 / p, 1 + 1 / p, 10):
            # Importance sampling from the stretched proposal weighs what lies outside it.
            x = self._snap(self.centre + stretch * (self.pilot - self.centre))
            outside = self.proposal.log_density(x) == -np.inf
            if not outside.any() or self.log_mass == -np.inf:
                continue
            x = x[outside]
            weights = self._log_q(x) - self.log_g[outside] + p * np.log(stretch)
            if np.logaddexp.reduce(weights) > self.log_mass - np.log(max(size, 10_000)):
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
            if np.abs(offset / self.scale).max() > 1e4:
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
        depth = self.least_log_g - self.proposal.log_density(top[np.newaxis])[0]
        if depth > 100 and -np.inf < self.log_mass < height - 100:
            raise EnvelopeError(
                f"the ratio of density to proposal is unbounded in effect: its log is {height:.4g} "
                f"at the point {show(top)}, which the proposal would never reach; use a proposal "
                "with heavier tails"
            )

    def _log_ratio(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            log_g = self.proposal.log_density(x)
            inside = np.isfinite(log_g)
            ratios = np.full(len(x), -np.inf)
            if inside.any():
                log_q, log_g = self._log_q(x.compress(inside, axis=0)), log_g[inside]
                ratio, depth = log_q - log_g, self.least_log_g - log_g
                if depth.max() > 20:
                    # Far out, the difference of two huge logs is rounding noise: do not climb it.
                    ratio -= 1e-6 * np.maximum(depth - 20, 0)
                    # So is the log of a number that has overflowed, or is about to underflow.
                    faint = (np.abs(log_g + 720) < 30) | (np.abs(log_q + 720) < 30)
                    ratio[(depth > 20) & (faint | (log_q == np.inf))] = -np.inf
                ratios[inside] = ratio
        return ratios

    def _log_q(self, x: Array) -> Array:
        try:
            return np.asarray(np.fmax(self.density(x), -np.inf))
        except (ArithmeticError, ValueError):  # as from math.exp, or a table's range
            return np.full(len(x), -np.inf)

    def _snap(self, x: Array) -> Array:
        return np.where(self.lattice, np.round(x), x) if self.lattice.any() else x
