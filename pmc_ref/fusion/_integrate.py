"""The product of fitted densities, and an importance sampler that adapts to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, PointFunction
from pmc_ref._core.density import checked_density
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._blocks import common_blocks
from pmc_ref.fusion._bounds import from_line, to_line
from pmc_ref.fusion._pooling import pool_skew
from pmc_ref.fusion._summary import Summary


class Integrand:
    """The product as a density of y, where each bounded coordinate is stretched onto the line."""

    def __init__(self, summaries: Sequence[Summary], shared_prior: PointFunction | None) -> None:
        self.summaries = summaries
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

    def points(self, y: Array) -> Array:
        """Map `y` to the original coordinates."""
        return np.column_stack(list(map(from_line, y.T, self.low, self.high)))

    def warped(self, k: int, x: Array) -> tuple[Array, Array]:
        """Return points in the coordinates of factor `k`'s model, and the log Jacobian."""
        return self.summaries[k]._warp(x[:, self.orders[k]])

    def __call__(self, y: Array, *, rival: bool = False) -> tuple[Array, Array]:
        """Return the chosen and the rival log density ``(2, n)``, and whether each factor's
        density is lower there than at any of its draws, ``(K, n)``."""
        x, count = self.points(y), len(self.summaries)
        inside = ((x > self.low) & (x < self.high)).all(axis=1)
        log_densities, beyond = (
            np.full((1 + rival, len(y)), -np.inf),
            np.ones((count, len(y)), bool),
        )
        if not inside.any():
            return log_densities, beyond
        x = x[inside]
        total = np.zeros((1 + rival, len(x)))
        total -= sum(to_line(*column)[1] for column in zip(x.T, self.low, self.high, strict=True))
        for k, summary in enumerate(self.summaries):
            z, log_jacobian = self.warped(k, x)
            values = [fit.log_density(z) for fit in (self.models[k], self.rivals[k])[: 1 + rival]]
            total += values + log_jacobian
            beyond[k, inside] = values[0] < summary._floor
        if self.prior:
            log_prior = self.prior(x)  # where the prior is zero, so is every factor
            total -= (count - 1) * np.where(log_prior > -np.inf, log_prior, np.inf)
        log_densities[:, inside] = total
        return log_densities, beyond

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

    def outline(self) -> Mixture:
        """Multiply the factors' rough mixtures, and carry the result over to y."""
        outlines = [
            Mixture(s._outline.weights, s._outline.means[:, j], s._outline.covs[:, j][:, :, j])
            for s, j in zip(self.summaries, self.inverses, strict=True)
        ]
        rough = reduce(Mixture.times, outlines)
        means, scales = rough.means.copy(), np.sqrt(np.diagonal(rough.covs, axis1=1, axis2=2))
        slopes = np.ones_like(means)
        for j in np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high)):
            low, high = self.low[j], self.high[j]
            margin = np.minimum(scales[:, j], high - low) / 3
            means[:, j], log_slope = to_line(
                means[:, j].clip(low + margin, high - margin), low, high
            )
            slopes[:, j] = np.minimum(np.exp(log_slope), 1.5 / scales[:, j])
        weights = np.sqrt(rough.weights)  # flattened, as pruning leaves them unreliable
        covs = rough.covs * slopes[:, :, None] * slopes[:, None]
        return Mixture(weights / weights.sum(), means, covs)


def adapt(integrand: Integrand, rng: np.random.Generator) -> tuple[Mixture, float]:
    """Fit a proposal to the integrand by population Monte Carlo; also return its efficiency.

    Each round weighs points from the mixture and refits it to them (Cappé et al., 2008).
    """
    mixture, efficiency = integrand.outline(), 0.0
    for attempt in range(30):
        y, log_proposal = _widened(mixture).sobol(2048 + 50 * len(integrand.low), rng)
        log_weights = integrand(y)[0][0] - log_proposal
        if np.isinf(log_weights).all():
            break
        previous, efficiency = efficiency, _efficiency(log_weights)
        if efficiency > 0.75 and (attempt or len(mixture.weights) == 1):
            break
        if 0.05 < efficiency < 1.05 * previous:
            break
        for _ in range(40):  # temper, so that a far target is approached in safe steps
            if _efficiency(log_weights) > 0.05:
                break
            log_weights /= 2
        counts = special.softmax(log_weights) * len(y) * _efficiency(log_weights)
        mixture = mixture.em_step(y, counts, inertia=y.shape[1] + 2)[0]
    return _widened(mixture), efficiency


def _widened(mixture: Mixture) -> Mixture:
    """Add wider copies of each component, which keep the weights bounded in the tails."""
    shares = np.array([0.85, 0.1, 0.05])
    scales = 1 + np.array([0, 1.2, 4]) / np.sqrt(mixture.means.shape[1])
    return Mixture(
        np.outer(shares, mixture.weights).ravel(),
        np.tile(mixture.means, (3, 1)),
        np.concatenate([scale**2 * mixture.covs for scale in scales]),
    )


def _efficiency(log_weights: Array) -> float:
    return float(1 / (len(log_weights) * (special.softmax(log_weights) ** 2).sum()))
