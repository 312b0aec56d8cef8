"""Adaptive importance sampling: weighted points that stand for any unnormalised density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, show
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion._bounds import from_line, to_line
from pmc_ref.fusion._newton import newton_step
from pmc_ref.fusion._points import REPLICATES, WeightedPoints
from pmc_ref.fusion._proposal import Proposal, refit

#: Once this share of the points is effective, a richer proposal would not pay for its rounds.
EFFICIENT = 0.7
#: A richer proposal has finished adapting when a round raises its efficiency by less than this.
LEAST_GAIN = 1.1
#: Most densities need fewer rounds than this. Harder ones then get ever more points to adapt to.
EASY_ROUNDS = 6

#: Maps points ``(n, p)`` to a log density ``(n,)``, or to the terms ``(K, n)`` that add up to one.
LogDensity = Callable[[Array], Array]


def integrate(
    log_density: LogDensity,
    outline: Mixture,
    low: Array,
    high: Array,
    rng: np.random.Generator,
    *,
    draws: float = 0,
    size: int | None = None,
    wide: Mixture | None = None,
    rounds: int = 10,
    find_modes: Callable[[], Mixture | None] | None = None,
) -> WeightedPoints:
    """Return weighted points of a density on the box from `low` to `high`.

    `outline` shows roughly where its modes are, and `wide` where else they could be. The last round
    has `size` points, or by default enough to add little to the error of `draws` independent draws.
    After `rounds` rounds the points are returned as they are, for the caller to judge.
    `find_modes` is asked after the first round, and what it finds takes the outline's place.
    """
    size = size or 2 ** int(np.clip(np.round(np.log2(draws + 1)), 13, 17))
    small = 2 ** int(np.ceil(np.log2(max(min(size / 8, 4096), 2048, 150 * len(low)))))
    proposal = Proposal(_onto_line(outline, low, high), _onto_line(wide or outline, low, high))
    settled, separate, best = False, False, 0.0
    for number in range(1, rounds + 1):
        # 1. Draw evenly spread points from the proposal: a few to adapt to, or else a full round.
        count = min(small * 2 ** max((number + 1 - EASY_ROUNDS) // 2, 0), 2 * max(size, small))
        count = max(count, size) if settled or number == rounds else count
        y = proposal.from_uniform(_sobol(count, len(low) + 2, rng))

        # 2. Weigh each point by the density over the proposal's.
        sampler = Sampler(log_density, low, high, proposal)
        x, log_weights, zeros = sampler.weigh(y)
        points = WeightedPoints.of(x, log_weights, settled, sampler.independent)
        efficiency = points.effective / count
        if number == 1 and find_modes and (modes := find_modes()):
            separate = len(modes.weights) > 1
            proposal = Proposal(_onto_line(modes, low, high), proposal.wide)
            continue

        # 3. Stop at a full round with sound weights. While rounds are plentiful, be strict.
        sound = not points.why_unsound(strict=number < 0.6 * rounds)
        if (settled and sound) or number == rounds:
            break

        # 4. Make the next round a full one if adapting has no more to give.
        is_rich = proposal.separable is not None
        patient = efficiency < EFFICIENT / 2 and number < 0.4 * rounds
        stalled = is_rich and efficiency < LEAST_GAIN * best and not patient
        done = stalled or (efficiency >= EFFICIENT and (points.are_even or not is_rich))
        best = max(best, efficiency)

        # 5. Move the proposal: straight to a Gaussian if the density looks like one, or else by EM.
        if efficiency < EFFICIENT / 2 and (gaussian := newton_step(proposal, y, log_weights)):
            proposal, settled = Proposal(gaussian, proposal.wide), False
            continue
        if (zeros == 0).sum() < 50:  # it is zero nearly everywhere: go where fewest terms are zero
            log_weights = -100 * zeros.astype(float)
        is_close = proposal.arrived or (efficiency > 0.1 and len(proposal.gaussians.weights) == 1)
        enrich = (is_rich or not (done and sound)) and (is_close or number > EASY_ROUNDS)
        proposal = refit(proposal, y, log_weights, enrich, separate, rng)
        settled = done and sound and proposal.arrived
    if not len(points.x):
        raise NoMassError("the product is zero at every point that was tried")
    return points


class NoMassError(PMCError):
    """The density was zero at every point that was tried."""


@dataclass(frozen=True, eq=False)
class Sampler:
    """A log density of x, and a proposal for it in y, where each bounded column fills the line."""

    log_density: LogDensity
    low: Array
    high: Array
    proposal: Proposal

    def weigh(self, y: Array) -> tuple[Array, Array, NDArray[np.intp]]:
        """Return the points x that `y` stands for, their log weights, and each one's zero terms."""
        x = np.column_stack(list(map(from_line, y.T, self.low, self.high, strict=True)))
        inside = np.flatnonzero(((x > self.low) & (x < self.high)).all(axis=1))
        log_weights, zeros = np.full(len(x), -np.inf), np.full(len(x), 10**6)
        if len(inside):
            terms = np.atleast_2d(self.log_density(x[inside]))
            self._require_defined(terms, x[inside], y[inside])
            zeros[inside] = (~np.isfinite(terms)).sum(axis=0)
            rows = np.flatnonzero(zeros == 0)
            log_slopes = [to_line(*c)[1] for c in zip(x[rows].T, self.low, self.high, strict=True)]
            log_weights[rows] = terms[:, zeros[inside] == 0].sum(axis=0) - sum(log_slopes)
            log_weights[rows] -= self.proposal.log_density(y[rows])
        return x, log_weights, zeros

    def independent(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent points of the proposal, and their log weights."""
        uniform = rng.uniform(2.0**-53, 1, (size, len(self.low) + 2))
        return self.weigh(self.proposal.from_uniform(uniform))[:2]

    def _require_defined(self, terms: Array, x: Array, y: Array) -> None:
        """Refuse NaN and +inf, except far out in the tails, where arithmetic may well overflow."""
        undefined = np.flatnonzero(~(terms < np.inf).all(axis=0))
        for row in undefined[self.proposal.covers(y[undefined])][:1]:
            k = int(np.argmin(terms[:, row] < np.inf))
            raise PMCError(
                f"the log density of factor {k} is {terms[k, row]} at the point {show(x[row])}",
                [k],
                remedies=[
                    Remedy("return -inf outside the support"),
                    Remedy("say where it ends", "bounds="),
                ],
            )


def _sobol(count: int, dim: int, rng: np.random.Generator) -> Array:
    """Return about `count` uniform points: Sobol points under `REPLICATES` digital shifts."""
    from scipy.stats import qmc

    length = -(-count // REPLICATES)
    points = qmc.Sobol(dim, rng=int(rng.integers(2**63))).random_base2((length - 1).bit_length())
    bits = (points[:length] * 2**30).astype(np.int64)
    shifted = bits ^ rng.integers(2**30, size=(REPLICATES, 1, dim))
    return np.asarray((shifted.reshape(-1, dim) + 0.5) / 2**30)


def _onto_line(rough: Mixture, lows: Array, highs: Array) -> Mixture:
    """Carry a mixture roughly over to y."""
    means, scales = rough.means.copy(), np.sqrt(np.diagonal(rough.covs, axis1=1, axis2=2))
    slopes = np.ones_like(means)
    for j in np.flatnonzero(np.isfinite(lows) | np.isfinite(highs)):
        low, high = lows[j], highs[j]
        margin = np.minimum(scales[:, j], high - low) / 3
        means[:, j], log_slope = to_line(means[:, j].clip(low + margin, high - margin), low, high)
        slopes[:, j] = np.minimum(np.exp(log_slope), 1.5 / scales[:, j])
    weights = np.sqrt(rough.weights)  # flattened, as a rough outline's weights are unreliable
    covs = rough.covs * slopes[:, :, None] * slopes[:, None]
    return Mixture(weights / weights.sum(), means, covs)
