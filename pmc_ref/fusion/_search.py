"""Where to start looking for a product: the Gaussian product, and any modes apart from it."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import multiply_gaussians
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._integrate import LogDensity

#: At most this many places of each kind are tried as modes.
MOST_PLACES = 16
#: The density is looked at this far along the line between two places.
STOPS = np.linspace(0, 1, 9)[1:-1]
#: A fall in log density of less than this may be rounding, and is no barrier to the sampler.
VALLEY = 0.5


def gaussian_product(means: Array, covs: Array) -> Mixture:
    """Multiply Gaussians with means ``(K, p)`` and covariances ``(K, p, p)``."""
    mean, cov = multiply_gaussians(means, covs)
    return Mixture(np.ones(1), mean[None], cov[None])


def find_modes(
    log_density: LogDensity, centre: Mixture, outlines: Sequence[Mixture], low: Array, high: Array
) -> Mixture:
    """Return one Gaussian for each mode that `centre` or the factors' outlines hint at.

    A mode may be where all the factors have one, or where only some of them found one. A place
    counts if a valley lies between it and every higher place (Ursem, 1999, "Multinational
    evolutionary algorithms"). That takes one evaluation of the density, at up to 4,000 points.
    """
    places = [*_shared_places(outlines), *_separate_places(outlines)]
    if not places:
        return centre
    means = np.vstack([place.means for place in [centre, *places]])
    covs = np.vstack([place.covs for place in [centre, *places]])
    margin = np.minimum(np.sqrt(np.diagonal(covs, axis1=1, axis2=2)), high - low) / 3
    means = means.clip(low + margin, high - margin)
    first, second = np.array(list(combinations(range(len(means)), 2))).T
    paths = means[first] + STOPS[:, None, None] * (means[second] - means[first])
    values = np.atleast_2d(log_density(np.vstack([means, *paths])))
    values = np.where(np.isfinite(values), values, -np.inf).sum(axis=0)
    heights, floors = values[: len(means)], values[len(means) :].reshape(len(STOPS), -1).min(axis=0)
    # The centre rests on all the draws, so another place must beat it by a clear margin.
    ranks = heights + means.shape[1] * (np.arange(len(means)) == 0)
    lower = np.where(ranks[first] < ranks[second], first, second)
    keep = heights > -np.inf
    keep[lower[floors >= np.minimum(heights[first], heights[second]) - VALLEY]] = False
    keep[0] |= keep.sum() != 1  # among several modes, it may span some that have no place
    weights = np.where(np.arange(len(means)) == 0, keep.sum(), 1.0)[keep]
    return Mixture(weights / weights.sum(), means[keep], covs[keep])


def _shared_places(outlines: Sequence[Mixture]) -> list[Mixture]:
    """Return the heaviest components of the outlines' product."""
    product = reduce(Mixture.times, outlines)
    if len(product.weights) == 1:
        return []
    order = np.argsort(-product.weights)[:MOST_PLACES]
    return [gaussian_product(product.means[[j]], product.covs[[j]]) for j in order]


def _separate_places(outlines: Sequence[Mixture]) -> list[Mixture]:
    """Group the components that overlap, and multiply each group as if it held every factor."""
    means = np.vstack([outline.means for outline in outlines])
    covs = np.vstack([outline.covs for outline in outlines])
    # Two components are as far apart as the centre of one is from the other, whichever is less.
    distances = Mixture(np.ones(len(means)), means, covs).distances(means)
    distances = np.minimum(distances, distances.T)
    # Each new leader is the component furthest from all earlier ones.
    leaders, reach = [0], special.chdtri(means.shape[1], 0.001)
    while len(leaders) < MOST_PLACES and (gaps := distances[leaders].min(axis=0)).max() > reach:
        leaders.append(int(gaps.argmax()))
    if len(leaders) == 1:
        return []
    groups = distances[leaders].argmin(axis=0) == np.arange(len(leaders))[:, None]
    return [gaussian_product(means[g], covs[g] * g.sum() / len(outlines)) for g in groups]
