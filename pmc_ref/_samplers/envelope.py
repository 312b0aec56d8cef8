"""Checking a rejection envelope: the search for the largest ratio of target to proposal."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmc_ref._core.checks import Array, as_array, show
from pmc_ref._samplers.lenient import Density, errors_as_nan
from pmc_ref._samplers.maximize import maximize
from pmc_ref.errors import EnvelopeError, PMCError
from pmc_ref.targets import Target

#: A log ratio may pass its bound by this much, which is rounding.
SLACK = 1e-6

#: The search starts once between each pair of these radii, in units of the proposal's spread.
_SHELLS = (1, 2, 4, 8, 16, 64, 1e3, 1e6)


def as_log_bound(log_bound: ArrayLike) -> float:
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
    """A search that starts from draws of the proposal, and from points at its edges and far out.

    It visits points that the sampler never would. There `density` may return NaN or raise, which
    counts as outside the support.
    """

    def __init__(
        self, density: Density, proposal: Target, rng: np.random.Generator, *, vectorized: bool
    ) -> None:
        self.density, self.proposal, self.rng = errors_as_nan(density), proposal, rng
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
            shells = [self._far_out(*radii) for radii in pairwise(_SHELLS)]
            groups = [*self.groups, *shells, self._at_edges()]
            starts = np.array([group[self._log_ratio(group).argmax()] for group in groups])
        else:
            starts = start[np.newaxis]
        top, height = maximize(
            self._log_ratio, starts, self.centre, self.scale, self.proposal.support, self.lattice
        )
        if height > -np.inf:
            self._require_bounded(top, height)
        return top, height

    def _far_out(self, inner: float, outer: float) -> Array:
        """Push draws out to between two radii. Half of them move along one axis only."""
        x = self.pilot[: len(self.groups[0]) // 4]
        offsets = (x - self.centre) / self.scale
        offsets[::2] *= self._one_axis(offsets[::2])
        offsets /= np.abs(offsets).max(axis=1, keepdims=True) + 1e-300
        radii = inner * (outer / inner) ** self.rng.random((len(x), 1))
        return self._snap(np.where(offsets == 0, x, self.centre + radii * offsets * self.scale))

    def _at_edges(self) -> Array:
        """Move one coordinate of some draws very close to an end of the proposal's support."""
        x, (low, high) = self.pilot[:256], self.proposal.support
        gaps = self.scale * 10 ** self.rng.uniform(-16, -3, (len(x), 1))
        ends = np.where(self.rng.random((len(x), 1)) < 0.5, low + gaps, high - gaps)
        return self._snap(np.where(self._one_axis(x) & np.isfinite(ends), ends, x))

    def _one_axis(self, x: Array) -> NDArray[np.bool_]:
        """Return a mask that picks one coordinate of each point."""
        n, p = x.shape
        return np.asarray(self.rng.integers(p, size=(n, 1)) == np.arange(p))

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
        return np.asarray(np.fmax(self.density(x), -np.inf))

    def _snap(self, x: Array) -> Array:
        return np.where(self.lattice, np.round(x), x) if self.lattice.any() else x
