"""What the factors have in common, found from all their draws at once.

A feature too faint for one factor's draws to show is left out of its fit, and the product then
lacks it up to K times over. The pooled draws may show it plainly. Factors need not be alike, so
what they show is no part of the estimate: it is a second opinion, which can widen the error bar.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root, whitener
from pmc_ref._stats.blocks import run_length
from pmc_ref._stats.echoes import are_echoes
from pmc_ref._stats.mixtures import gaussian
from pmc_ref._stats.peak_search import distinct_rows, find_peak
from pmc_ref._stats.peaks import fit_peak, log_gaussian
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._choice import SEARCH_SIZE, fit_density
from pmc_ref.fusion._constants import EVIDENCE
from pmc_ref.fusion._integrate import LogDensity

#: At most this many numbers are pooled, which bounds the time.
POOLED_NUMBERS = 500_000


class FittedDraws(NamedTuple):
    """A factor's draws as they were fitted, their worth, and the `Scored.score` of its own fit."""

    x: Array
    effective: float
    score: float


def second_opinions(
    samples: Sequence[FittedDraws], fits: Sequence[LogDensity], x: Array, rng: np.random.Generator
) -> list[Array]:
    """Return what a common shape and a common peak would each add to the product's log density.

    `fits` are the factors' own log densities, and `x` are the points of their product.
    """
    if not samples or x.shape[1] == 1:  # on a line, the flexible splines already show both
        return []
    kept = [k for k, is_echo in enumerate(are_echoes([s.x for s in samples])) if not is_echo]
    if len(kept) < 2:  # echoes together hold no more than one of them does
        return []
    samples, fits = [samples[k] for k in kept], [fits[k] for k in kept]
    return [_common_shape(samples, fits, x, rng), _common_peak(samples, fits, x)]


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
        gain = sample.effective * (common - sample.score) - comb(p + 2, 2)
        if gain > -EVIDENCE:
            alike.append((own, mean, w))
            total += gain

    # 4. Only if it is clearly better on the whole, put it in the place of those fits.
    change = np.zeros(len(x))
    if total > EVIDENCE:
        for own, mean, w in alike:
            change += fit.log_density((x - mean) @ w.T, 0.0) - own(x)
    return change


def _common_peak(samples: Sequence[FittedDraws], fits: Sequence[LogDensity], x: Array) -> Array:
    """Add the pooled draws' narrow peak to each fit that lacks it, where its draws have it.

    Such a peak matters if it is in the same place in all factors, and standardising would blur it.
    """
    most = SEARCH_SIZE / (len(samples) * x.shape[1]) + 2
    few = [s.x[distinct_rows(s.x, min(s.effective, most))] for s in samples]
    together = np.vstack(few)
    frame, change = gaussian(together), np.zeros(len(x))

    def in_frame(points: Array, own: LogDensity) -> tuple[Array, Array]:
        return frame.standardized(points)[0].T, own(points) + frame.log_volumes[0]

    pooled = frame.standardized(together)[0].T
    if seed := find_peak(pooled, log_gaussian(pooled), 1):
        for points, own in zip(few, fits, strict=True):
            draws = in_frame(points, own)
            peak = fit_peak(seed, *draws)
            if peak.log_ratio(*draws).sum() > EVIDENCE:
                change += peak.log_ratio(*in_frame(x, own))
    return change
