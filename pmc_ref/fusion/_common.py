"""The shape that factors have in common, fitted to all their draws at once.

A feature too faint for one factor's draws to show is left out of every fit, and their product then
lacks it K times over. The pooled draws may show it plainly. Factors need not be alike, so their
common shape is no part of the estimate: it is a second opinion, which can widen the error bar.
"""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root, whitener
from pmc_ref._stats.blocks import run_length
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._constants import ALIKE, EVIDENCE
from pmc_ref.fusion._fit import Fit, fit_density

#: At most this many numbers are pooled, which bounds the time.
POOLED_NUMBERS = 500_000


class FittedDraws(NamedTuple):
    """A factor's draws as they were fitted, their worth, and the `Scored.score` of its own fit."""

    x: Array
    effective: float
    score: float


class Moved(NamedTuple):
    """The common shape, moved to one factor's mean and covariance."""

    fit: Fit
    mean: Array
    whitener: Array

    def log_density(self, x: Array) -> Array:
        """Return the log density, up to a constant."""
        return self.fit.log_density((x - self.mean) @ self.whitener.T, 0.0)


def fit_common_shape(samples: Sequence[FittedDraws], rng: np.random.Generator) -> dict[int, Moved]:
    """Return the common shape for the factors that may have it, if it predicts their draws better
    than their own fits do."""
    # 1. Standardise each factor's draws, turning them as little as possible, and pool them.
    p = samples[0].x.shape[1]
    means, covs = [s.x.mean(axis=0) for s in samples], [np.cov(s.x.T, ddof=0) for s in samples]
    typical = whitener(np.linalg.cholesky(np.mean(covs, axis=0)))
    whiteners = [inverse_root(typical @ cov @ typical.T) @ typical for cov in covs]
    standard = [(s.x - m) @ w.T for s, m, w in zip(samples, means, whiteners, strict=True)]
    step = -(-sum(z.size for z in standard) // POOLED_NUMBERS)
    kept = [z[::step] for z in standard]
    effective = sum(min(len(z), s.effective) for z, s in zip(kept, samples, strict=True))
    if effective <= max(s.effective for s in samples):
        return {}
    pooled = np.vstack(kept)
    pooled = (pooled - pooled.mean(axis=0)) @ inverse_root(np.cov(pooled.T, ddof=0))  # if thinned

    # 2. Fit them as one factor.
    blocks = Blocks.deal(pooled, effective, run_length(len(pooled), len(pooled) / effective))
    fit, _, log_total = fit_density(blocks, np.tile([-np.inf, np.inf], (p, 1)), rng, smooth=False)

    # 3. Hold it against each factor's own fit. Both pay for the mean and the covariance.
    alike, total = {}, 0.0
    for k, (sample, z) in enumerate(zip(samples, standard, strict=True)):
        common = fit.log_density(z, 0.0).mean() - log_total + np.linalg.slogdet(whiteners[k])[1]
        gain = sample.effective * (common - sample.score) - comb(p + 2, 2)
        if gain > -EVIDENCE - ALIKE * sample.effective:
            alike[k], total = Moved(fit, means[k], whiteners[k]), total + gain
    return alike if total > EVIDENCE else {}
