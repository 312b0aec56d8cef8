"""The importance sampler's proposal, and how it is refitted to weighted points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref._stats.weights import kish_size, systematic_resample
from pmc_ref.fusion._separable import Separable, fit_separable

#: This share of the points comes from Student t parts with two degrees of freedom, whose
#: tails keep the weights bounded.
DEFENSIVE_SHARE = 0.125
#: Weights are tempered until one point in this many is effective.
TEMPERED_TO = 20
#: A component whose weights had to be raised to a lower power than this is still far from its mode.
ARRIVED = 0.25
#: A component keeps at least this share of the points, until its mass is below `NEGLIGIBLE`.
LEAST_SHARE = 0.005
NEGLIGIBLE = 1e-8
#: Separate modes share at least this much evenly. A far one moves a moment by more than its mass
#: suggests, and with too few points to fit its shape the error bar would be too small.
MODES_SHARE = 0.25
#: A component with this much of the mass is taken to stand for a mode.
HEAVY = 0.05
#: The proposal is given no more parameters than the effective points can pay for at this rate.
POINTS_PER_PARAMETER = 6
MOST_COMPONENTS = 20
#: This share of the fit goes to the density raised to the power p / (p + FLATTENING). A Gaussian's
#: typical points then lie FLATTENING / 2 lower in log density, whatever the dimension.
FLATTER_SHARE, FLATTENING = 0.25, 12


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture of Gaussians, blended with other densities.

    Student t copies of the Gaussians cover the tails. `wide` covers everywhere that the product
    could conceivably be. `separable` takes `separable_share` of the Gaussians' points.
    `arrived` says that no Gaussian is still far from the mode that it is climbing.
    """

    gaussians: Mixture
    wide: Mixture
    separable: Separable | None = None
    separable_share: float = 0.0
    arrived: bool = False

    @cached_property
    def parts(self) -> list[tuple[float, Mixture | Separable]]:
        """Each density with its share of the points."""
        fitted, m = 1 - DEFENSIVE_SHARE, len(self.gaussians.weights)
        parts: list[tuple[float, Mixture | Separable]] = [
            (fitted * (1 - self.separable_share), self.gaussians),
            (DEFENSIVE_SHARE * 3 / 4, replace(self.gaussians, weights=np.full(m, 1 / m), df=2)),
            (DEFENSIVE_SHARE / 4, replace(self.wide, df=2)),
        ]
        if self.separable:
            share = fitted * self.separable_share
            parts += [(0.75 * share, self.separable), (0.25 * share, self.separable.blurred())]
        return parts

    def from_uniform(self, uniform: Array) -> Array:
        """Map uniform points ``(n, p + 2)`` to points ``(n, p)``. The first column picks a part."""
        labels, rest = _pick(np.array([share for share, _ in self.parts]), uniform[:, 0])
        y = np.empty_like(uniform[:, 2:])
        for k, (_, part) in enumerate(self.parts):
            u = uniform[labels == k]
            if isinstance(part, Separable):
                y[labels == k] = part.from_uniform(u[:, 1:-1])
                continue
            z = special.ndtri(u[:, 1:-1])
            if part.df == 2:  # divide by the root of χ²₂ / 2, which is exponential
                z /= np.sqrt(-np.log(u[:, -1:]))
            components = _pick(part.weights, rest[labels == k])[0]
            for j, (mean, root) in enumerate(zip(part.means, part.roots, strict=True)):
                z[components == j] = mean + z[components == j] @ root.T
            y[labels == k] = z
        return y

    def log_density(self, y: Array) -> Array:
        """Return the log density at points ``(n, p)``."""
        terms = np.array([np.log(share) + part.log_density(y) for share, part in self.parts])
        top = terms.max(axis=0)
        return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))

    def covers(self, y: Array) -> NDArray[np.bool_]:
        """Tell which points are near enough to a Gaussian for it ever to draw them."""
        reach = special.chdtri(y.shape[1], 1e-9)
        return np.asarray(self.gaussians.distances(y).min(axis=0) < reach)


def refit(
    proposal: Proposal,
    y: Array,
    log_weights: Array,
    enrich: bool,
    separate: bool,
    rng: np.random.Generator,
) -> Proposal:
    """Move the proposal towards weighted points.

    With `enrich`, it gains components and a separable part. With `separate`, light modes get more
    points than their mass earns them, and change shape only slowly.
    """
    # 1. Temper the weights, so that enough points count for a fit.
    (n, p), gaussians, arrived = y.shape, proposal.gaussians, proposal.arrived
    tempered, power = _tempered(log_weights, n / TEMPERED_TO)
    gaussians, weights, climbing = _by_component(
        gaussians, y, log_weights, tempered, arrived, separate
    )
    arrived = arrived or (power >= ARRIVED and not climbing)
    typical = y[systematic_resample(weights, min(int(3 * kish_size(weights)), 1000 * (p + 4)))]
    if enrich:  # blend in a flatter density, which reaches further along ridges and into tails
        log_proposal = proposal.log_density(y)
        log_flatter = (log_weights + log_proposal) * p / (p + FLATTENING)
        flatter = _tempered(log_flatter - log_proposal, n / TEMPERED_TO)[0]
        weights = (1 - FLATTER_SHARE) * weights + FLATTER_SHARE * flatter
        tempered = (1 - FLATTER_SHARE) * tempered + FLATTER_SHARE * flatter
    worth = kish_size(weights)
    # 2. Add components where the weights are largest, as the proposal is too thin there.
    m = len(gaussians.weights)
    affordable = worth / (POINTS_PER_PARAMETER * (p + 1) * (p + 2) / 2)
    if enrich and (room := int(min(MOST_COMPONENTS, affordable, m + 4)) - m) > 0:
        gaussians = _grown(gaussians, y[rng.choice(n, room, p=tempered**2 * kish_size(tempered))])
    # 3. Fit the Gaussians by EM. Resampling first leaves fewer points to work on.
    size = 200 + int(min(4 * worth, 400 * (p + 20)))
    rows, copies = np.unique(systematic_resample(weights, size), return_counts=True)
    points, weights, anchor = y[rows], copies / size, gaussians.covs
    # A covariance from n points is off by a divergence of p² / 4n, so a light mode keeps its own.
    inertia = p + 2 + p**2 / 4 * (separate and arrived)
    for _ in range(8 if enrich else 1):
        gaussians = gaussians.em_step(points, worth * weights, inertia, anchor)[0]
    gaussians = _reweighted(gaussians, gaussians.weights * (gaussians.weights > 1e-5))
    if not enrich or len(typical) < 3 * POINTS_PER_PARAMETER * p:
        return replace(proposal, gaussians=gaussians, arrived=arrived)
    # 4. Fit the separable part. Its share follows how well the last one predicted these points.
    share = 0.5
    if proposal.separable:
        odds = proposal.separable.log_density(points) - proposal.gaussians.log_density(points)
        for _ in range(10):
            share = np.clip(weights @ special.expit(odds + special.logit(share)), 1 / 8, 7 / 8)
    separable = fit_separable(points, weights, typical)
    return Proposal(gaussians, proposal.wide, separable, float(share), arrived)


def _by_component(
    gaussians: Mixture, y: Array, log_weights: Array, tempered: Array, arrived: bool, separate: bool
) -> tuple[Mixture, Array, bool]:
    """Temper each component's points apart, so that each climbs its own mode.

    However low a mode looks beside the others, it is not given up before its top is reached.
    Returns the components that remain, the points' weights, and whether a light one is climbing.
    """
    (n, p), m = y.shape, len(gaussians.weights)
    owners = _owners(gaussians, y)
    masses = np.bincount(owners, tempered, m).astype(float)
    is_heavy = masses >= min(HEAVY, masses.max())
    heavy, reach = _reweighted(gaussians, masses * is_heavy), special.chdtri(p, 1e-6)
    weights, shares, any_climbing = np.zeros(n), np.zeros(m), False
    for j, mass in enumerate(masses):
        own = np.flatnonzero((owners == j) & (log_weights > -np.inf))
        if len(own) < 10 and mass < LEAST_SHARE:
            continue
        wanted = max(len(own) / TEMPERED_TO, min(len(own) / 3, 20 + 5 * p))
        if mass < LEAST_SHARE:  # keep to the best point's side, or it may hang between modes
            z = gaussians.whiteners[j] @ (y[own] - y[own[log_weights[own].argmax()]]).T
            own = own[np.argsort((z**2).sum(axis=0))[: 2 * len(own) // 3]]
        local, power = _tempered(log_weights[own], wanted)
        # A light component on the slope of a heavy one has no mode of its own to find.
        on_slope = heavy.distances(local[None] @ y[own]).min() < reach
        climbing = power < ARRIVED and mass < LEAST_SHARE and not (on_slope or arrived)
        shares[j] = max(mass, 0.5 / m if climbing else LEAST_SHARE * (mass > NEGLIGIBLE))
        if separate and not on_slope and mass > NEGLIGIBLE:
            shares[j] = max(shares[j], MODES_SHARE / m)
        weights[own] = shares[j] * local
        any_climbing |= climbing
    return _reweighted(gaussians, shares), weights / weights.sum(), any_climbing


def _tempered(log_weights: Array, wanted: float) -> tuple[Array, float]:
    """Raise weights to the highest power, up to 1, that leaves `wanted` effective points.

    Return them with sum one, and the power. A far target is thus approached in safe steps.
    """
    finite = log_weights > -np.inf
    gaps, power = log_weights[finite] - log_weights.max(), 1.0
    wanted = min(wanted, len(gaps) / 2)
    while (kept := np.exp(power * gaps)).sum() ** 2 < wanted * (kept @ kept):
        power *= 0.7 if power > 0.01 else 0.25
    weights = np.zeros(len(log_weights))
    weights[finite] = kept / kept.sum()
    return weights, power


def _grown(gaussians: Mixture, centres: Array) -> Mixture:
    """Add a component at each of `centres`, a little narrower than the one that is there now."""
    count, p = centres.shape
    covs = gaussians.covs[_owners(gaussians, centres)] * p / (p + 2)
    return gaussians.beside(Mixture(np.full(count, 1 / count), centres, covs), 0.2)


def _owners(gaussians: Mixture, y: Array) -> NDArray[np.intp]:
    """Return the component that most likely drew each point."""
    return np.asarray((gaussians.log_peaks[:, None] - gaussians.distances(y) / 2).argmax(axis=0))


def _reweighted(mixture: Mixture, shares: Array) -> Mixture:
    keep = shares > 0
    return Mixture(shares[keep] / shares.sum(), mixture.means[keep], mixture.covs[keep])


def _pick(shares: Array, u: Array) -> tuple[NDArray[np.intp], Array]:
    """Turn uniform numbers into labels with these shares, and into fresh uniform numbers."""
    ends = np.cumsum(shares)
    labels = ends[:-1].searchsorted(u)
    return labels, 1 - (ends[labels] - u) / shares[labels]
