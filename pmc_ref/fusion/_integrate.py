"""Adaptive importance sampling: weighted points that stand for any unnormalised density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.errors import PMCError
from pmc_ref.fusion._bounds import from_line, to_line

#: The integral is repeated with this many random shifts, to measure its own error.
REPLICATES = 8

LogDensity = Callable[[Array], Array]


class NoMassError(PMCError):
    """The density was zero at every point that was tried."""


@dataclass(frozen=True, eq=False)
class Importance:
    """A log density of x, and a proposal for it in y, where each bounded column fills the line."""

    log_density: LogDensity
    low: Array
    high: Array
    proposal: Mixture

    def weigh(self, y: Array, log_proposal: Array) -> tuple[Array, Array]:
        """Return the points x that `y` stands for, and their log weights."""
        x = np.column_stack(list(map(from_line, y.T, self.low, self.high)))
        inside = ((x > self.low) & (x < self.high)).all(axis=1)
        log_weights = np.full(len(x), -np.inf)
        if inside.any():
            columns = zip(x[inside].T, self.low, self.high, strict=True)
            log_slope = sum(to_line(*column)[1] for column in columns)
            log_weights[inside] = self.log_density(x[inside]) - log_slope - log_proposal[inside]
        return x, log_weights

    def independent(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent points of the proposal, and their log weights."""
        y = self.proposal.sample(size, rng=rng)
        return self.weigh(y, self.proposal.log_density(y))


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Points ``(n, p)`` with log weights, each from one of `REPLICATES` independent replicates.

    `source`, if any, can weigh more points.
    """

    x: Array
    log_weights: Array
    replicate: NDArray[np.intp]
    source: Importance | None

    @cached_property
    def weights(self) -> Array:
        """The weights, which add up to one."""
        return np.asarray(special.softmax(self.log_weights))

    def mean(self, values: Array) -> Array:
        """Return the weighted mean of each column of ``(n, q)``."""
        origin = values[self.weights.argmax()]  # so that a constant comes back exactly
        return np.asarray(origin + self.weights @ (values - origin))

    def variance(self, deviations: Array) -> Array:
        """Return the squared error of a mean, given each point's deviations from it ``(n, q)``."""
        totals = (self.weights * (self.replicate == np.arange(REPLICATES)[:, None])) @ deviations
        return np.asarray(REPLICATES * totals.var(axis=0, ddof=1))


def integrate(
    log_density: LogDensity,
    outline: Mixture,
    low: Array,
    high: Array,
    rng: np.random.Generator,
    *,
    draws: float = 0,
) -> WeightedPoints:
    """Return weighted points of a density on the box from `low` to `high`.

    `outline` shows roughly where its modes are. There are enough points for their error to be
    small beside that of `draws` independent draws.
    """
    mixture, efficiency = _onto_line(outline, low, high), 0.0
    for attempt in range(30):
        source = Importance(log_density, low, high, _widened(mixture))
        y, log_proposal = source.proposal.sobol(2048 + 50 * len(low), rng)
        log_weights = source.weigh(y, log_proposal)[1]
        if np.isinf(log_weights).all():
            raise NoMassError("the product is zero wherever the factors overlap")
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

    size = 2 ** round(np.log2(np.clip(draws / (2 * efficiency**2 + 1e-9), 2**13, 2**17)))
    runs = [source.proposal.sobol(size // REPLICATES, rng) for _ in range(REPLICATES)]
    x, log_weights = source.weigh(*(np.concatenate(part) for part in zip(*runs, strict=True)))
    replicate = np.arange(len(x)) * REPLICATES // len(x)
    kept = special.softmax(log_weights) > 1e-12  # so h never sees the far tails
    return WeightedPoints(x[kept], log_weights[kept], replicate[kept], source)


def _onto_line(rough: Mixture, lows: Array, highs: Array) -> Mixture:
    """Carry a mixture roughly over to y."""
    means, scales = rough.means.copy(), np.sqrt(np.diagonal(rough.covs, axis1=1, axis2=2))
    slopes = np.ones_like(means)
    for j in np.flatnonzero(np.isfinite(lows) | np.isfinite(highs)):
        low, high = lows[j], highs[j]
        margin = np.minimum(scales[:, j], high - low) / 3
        means[:, j], log_slope = to_line(means[:, j].clip(low + margin, high - margin), low, high)
        slopes[:, j] = np.minimum(np.exp(log_slope), 1.5 / scales[:, j])
    weights = np.sqrt(rough.weights)  # flattened, as pruning leaves them unreliable
    covs = rough.covs * slopes[:, :, None] * slopes[:, None]
    return Mixture(weights / weights.sum(), means, covs)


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
