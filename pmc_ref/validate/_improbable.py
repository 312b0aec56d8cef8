r"""Draws whose density is so low that no dependence between them could explain it.

Let :math:`\tilde\pi = Z \pi` be the density up to a constant, and :math:`g` any other density.
For a right draw :math:`X`, the ratio :math:`g(X) / \tilde\pi(X)` has mean at most :math:`1 / Z`.
Times an independent, unbiased estimate of :math:`Z` it has mean at most 1, so by Markov's
inequality it reaches :math:`1 / \alpha` with probability at most :math:`\alpha`. The same holds for
its average over draws, however they depend on each other.
"""

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, show
from pmc_ref.validate._points import Points

#: The share of alpha that goes to this test.
IMPROBABLE_SHARE = 0.001
#: The points of the importance sampler that estimates Z.
_PROPOSALS = 1024
#: Dependent draws can make one long excursion, so over this share of them must be improbable.
MOST_DRAWS = 0.5


def why_improbable(points: Points, x: Array, alpha: float, *, share: float = 0) -> str | None:
    """Say so if over a `share` of the draws ``(n, p)`` lie where the target is next to zero."""
    low, centre, high = np.quantile(points.examples, [0.16, 0.5, 0.84], axis=0)
    scale = (high - low) / 2
    if not points.has_support or points.discrete.any() or not scale.all():
        return None

    def log_ratio(y: Array) -> Array:
        """Return log g - log π, where g is a Cauchy density in each coordinate."""
        log_g = -np.sum(2 * np.log(np.hypot(1, (y - centre) / scale)) + np.log(np.pi * scale), 1)
        density = points.density(y)
        is_on_edge = np.isneginf(density)  # by rounding
        return np.asarray(np.where(is_on_edge, -np.inf, log_g - density))

    # The average ratio is at least the k-th largest, times k / n.
    ratios, k = log_ratio(x), int(share * len(x)) + 1
    row = np.argsort(ratios)[-k]
    needed = -np.log(IMPROBABLE_SHARE * alpha * k / len(x)) - ratios[row]  # the log Z that fails
    # A density's formula may go on beyond its support, and so inflate Z. Exact draws cap it.
    if -log_ratio(points.examples).max() < needed:
        return None
    z = points.rng.normal(size=(_PROPOSALS, len(centre)))
    log_q = -np.sum(z**2 / 2 + np.log(np.sqrt(2 * np.pi) * scale), axis=1)
    if special.logsumexp(points.density(centre + scale * z) - log_q, b=1 / _PROPOSALS) < needed:
        return None

    j = int(np.argmax(np.abs(x[row] - centre) / scale))
    which = "most draws lie" if share else "outliers: a draw lies"
    return (
        f"{which} where the target has next to no density, as at {show(x[row])}; "
        f"{points.layout.names[j]} should be about {centre[j]:.4g} ± {scale[j]:.2g}"
    )
