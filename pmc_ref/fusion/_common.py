"""What the factors have in common, found from all their draws at once.

A feature too faint for one factor's draws to show is left out of its fit, and the product then
lacks it up to K times over. The pooled draws may show it plainly. Factors need not be alike, so
what they show is no part of the estimate: it is a second opinion, which can widen the error bar.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root, whitener
from pmc_ref._stats.blocks import run_length
from pmc_ref._stats.echoes import are_echoes
from pmc_ref._stats.mixtures import gaussian
from pmc_ref._stats.peak_search import distinct_rows, find_peak
from pmc_ref._stats.peaks import fit_peak
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._choice import SEARCH_SIZE, Scored, fit_density
from pmc_ref.fusion._constants import EVIDENCE
from pmc_ref.fusion._integrate import LogDensity
from pmc_ref.fusion._residuals import Residuals

#: At most this many numbers are pooled, which bounds the time.
POOLED_NUMBERS = 500_000


class FittedDraws(NamedTuple):
    """A factor's draws as they were fitted, their worth, and their `own` fit."""

    x: Array
    effective: float
    own: Scored


def second_opinions(
    draws: Sequence[FittedDraws | None],
    fits: Sequence[LogDensity],
    x: Array,
    rng: np.random.Generator,
) -> list[Array]:
    """Return what each common feature would add to the product's log density.

    `fits` are the factors' log densities as the product has them, and `x` are its points.
    """
    pairs = [(sample, fit) for sample, fit in zip(draws, fits, strict=False) if sample]
    echoes = are_echoes([sample.x for sample, _ in pairs]) if pairs else []
    pairs = [pair for pair, is_echo in zip(pairs, echoes, strict=True) if not is_echo]
    if len(pairs) < 2:  # echoes together hold no more than one of them does
        return []
    samples, fits = zip(*pairs, strict=True)
    opinions = _common_peaks(samples, x)
    if x.shape[1] > 1:  # on a line, the flexible splines add up a common shape already
        opinions.append(_common_shape(samples, fits, x, rng))
    return opinions


def _common_shape(
    samples: Sequence[FittedDraws], fits: Sequence[LogDensity], x: Array, rng: np.random.Generator
) -> Array:
    """Give the factors one shape, each at its own mean and covariance, if that predicts better."""
    # 1. Standardise each factor's draws, turning them as little as possible, and pool them.
    p = samples[0].x.shape[1]
    means, covs = [s.x.mean(axis=0) for s in samples], [np.cov(s.x.T, ddof=0) for s in samples]
    typical = whitener(np.linalg.cholesky(np.mean(covs, axis=0)))
    whiteners = [inverse_root(typical @ cov @ typical.T) @ typical for cov in covs]
    standard = [(s.x - m) @ w.T for s, m, w in zip(samples, means, whiteners, strict=True)]
    step = -(-sum(z.size for z in standard) // POOLED_NUMBERS)
    kept = [z[::step] for z in standard]
    effective = sum(min(len(z), s.effective) for z, s in zip(kept, samples, strict=True))
    if effective <= max(s.effective for s in samples):  # the pool would show nothing new
        return np.zeros(len(x))
    pooled = np.vstack(kept)
    pooled = (pooled - pooled.mean(axis=0)) @ inverse_root(np.cov(pooled.T, ddof=0))  # if thinned

    # 2. Fit them as one factor.
    blocks = Blocks.deal(pooled, effective, run_length(len(pooled), len(pooled) / effective))
    fit, _, log_total = fit_density(blocks, np.tile([-np.inf, np.inf], (p, 1)), rng, wary=False)

    # 3. Hold it against each factor's own fit. Both pay for the mean and the covariance.
    alike, total = [], 0.0
    for sample, own, z, mean, w in zip(samples, fits, standard, means, whiteners, strict=True):
        common = fit.log_density(z, 0.0).mean() - log_total + np.linalg.slogdet(w)[1]
        gain = sample.effective * (common - sample.own.score) - comb(p + 2, 2)
        if gain > -EVIDENCE:
            alike.append((own, mean, w))
            total += gain

    # 4. Only if it is clearly better on the whole, put it in the place of those fits.
    change = np.zeros(len(x))
    if total > EVIDENCE:
        for own, mean, w in alike:
            change += fit.log_density((x - mean) @ w.T, 0.0) - own(x)
    return change


def _common_peaks(samples: Sequence[FittedDraws], x: Array) -> list[Array]:
    """Lend the factors a narrow peak that their residuals have in common.

    It may be in one place for all, as a prior's spike is. Or it may move with each factor, as part
    of a shape that they share. Either would blur the other, so each has its own search.
    """
    most = SEARCH_SIZE / (len(samples) * x.shape[1]) + 2
    few = [s.x[distinct_rows(s.x, min(s.effective, most))] for s in samples]
    frame, in_place, centred = gaussian(np.vstack(few)), [], []
    for draws, sample in zip(few, samples, strict=True):
        # Each factor's residuals have axes of their own. A regression lines them up with the frame.
        residuals = Residuals.of(sample.own.fit, sample.own.log_total)
        places = frame.standardized(draws)[0]
        slopes, centre = places @ residuals(draws)[0] / len(draws), places.mean(axis=1)
        in_place.append(residuals.moved(slopes, centre))
        centred.append(residuals.moved(linalg.polar(slopes)[0]))
    return [_common_peak(few, residuals, x) for residuals in (in_place, centred)]


def _common_peak(draws: Sequence[Array], residuals: Sequence[Residuals], x: Array) -> Array:
    """Add the pooled residuals' peak, if they have one, to each fit whose draws allow it."""
    each = [of(points) for of, points in zip(residuals, draws, strict=True)]
    z, log_density = map(np.concatenate, zip(*each, strict=True))
    change = np.zeros(len(x))
    if pooled := find_peak(z, log_density, 1):
        for of, own_draws in zip(residuals, each, strict=True):
            # A factor may have it higher or lower than the others, if that pays.
            peaks = pooled, fit_peak(pooled, *own_draws)
            gains = [peak.log_ratio(*own_draws).sum() for peak in peaks]
            gains[1] -= EVIDENCE
            if max(gains) > -EVIDENCE:
                change += peaks[np.argmax(gains)].log_ratio(*of(x))
    return change
