"""Where to start looking for a product: the Gaussian product, and any modes apart from it.

In many columns no proposal's tail reaches a far mode by chance, as a point that is far out in one
direction is far out in all. So the modes are searched for where the factors hint at them.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.cluster.vq import vq

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import multiply_gaussians
from pmc_ref._stats.mixtures import Mixture, from_shares
from pmc_ref.fusion._directions import find_directions
from pmc_ref.fusion._integrate import LogDensity
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._splines import valleys

#: At most this many places of each kind are tried as modes.
MOST_PLACES = 16
#: The density is looked at this far along the path between two places.
STOPS = np.linspace(0, 1, 9)[1:-1]
#: A line has this many stops, so that several fall on each hump of a factor.
LINE_STOPS = 64
#: It ends this many of a typical factor's standard deviations out, even if a vague one goes on.
LINE_REACH = 10
#: The lines' directions are found from at most about this many numbers.
POOLED_SIZE = 200_000
#: A fall in log density of less than this may be rounding, and is no barrier to the sampler.
VALLEY = 0.5
#: A line may pass beside a hump's top, so only one this far down in log density is ignored.
DEPTH = 50
#: Humps on several lines make many modes. This many are checked to have been reached.
MOST_CHECKED = 256
#: A mode was reached if the points give it this share of its mass by Laplace's rough method.
REACHED = 0.1
#: The others may hold this much of the mass, which is about the error of a probability.
MOST_MISSED = 1e-3


def gaussian_product(means: Array, covs: Array) -> Mixture:
    """Multiply Gaussians with means ``(K, p)`` and covariances ``(K, p, p)``."""
    mean, cov = multiply_gaussians(means, covs)
    return Mixture(np.ones(1), mean[None], cov[None])


class ModeSearch:
    """Points at which the product's density shows its modes.

    Some lie on paths between places where the factors' `outlines` have modes, all or only some of
    them. The others lie on lines through the `centre`, along which their `draws` are least
    Gaussian. The methods take `terms`, the factors' log densities at these points, ``(K, n)``.
    """

    def __init__(
        self, centre: Mixture, outlines: Sequence[Mixture], draws: Sequence[Array], bounds: Array
    ) -> None:
        # 1. Join each two places by a path.
        places = [centre, *_shared_places(outlines), *_separate_places(outlines)]
        means = np.vstack([place.means for place in places])
        covs, (low, high) = np.vstack([place.covs for place in places]), bounds.T
        margin = np.minimum(np.sqrt(np.diagonal(covs, axis1=1, axis2=2)), high - low) / 3
        self.means, self.covs, self.bounds = means.clip(low + margin, high - margin), covs, bounds
        self.pairs = np.triu_indices(len(means), 1)
        first, second = (self.means[ends] for ends in self.pairs)
        paths = first + STOPS[:, None, None] * (second - first)
        # 2. Give each direction w a line along cov @ w. If the log density is a quadratic plus any
        # function of w · x, then all its modes lie on such a line.
        self.directions = _pooled_directions(draws, covs[0])
        reach = LINE_REACH * np.sqrt(len(draws))
        along = self._along(np.vstack(draws)).clip(-reach, reach)
        self.stops = np.linspace(along.min(axis=0), along.max(axis=0), LINE_STOPS, axis=1)
        lines = self.means[0] + self.stops[..., None] * (self.directions @ covs[0])[:, None]
        # 3. Keep the points that the factors may be asked about.
        points = np.vstack([self.means, *paths, *lines])
        self.inside = self._are_inside(points)
        self.points = points[self.inside]

    def modes(self, terms: Array) -> Mixture | None:
        """Return a Gaussian for each mode, or None if the centre will do."""
        heights, floors, profiles = self._unpack(terms)
        keep, humps = self._are_apart(heights, floors), self._humps(profiles)
        if len(humps.weights) > 1:
            # A place that a line has found needs no second Gaussian. Nor is the centre kept, unless
            # it must span humps that have none: it would lie in a valley and never find a top.
            reach = special.chdtri(len(self.stops), 0.001)
            keep &= humps.distances(self.means)[:MOST_PLACES].min(axis=0) > reach
            keep[0] = humps.weights[MOST_PLACES:].sum() > MOST_MISSED
            count = MOST_PLACES
        elif keep[1:].any():  # among several modes, the centre may span some that have no place
            keep[0] |= keep.sum() > 1
            count = 0
        else:
            return None
        weights = np.append(np.ones(keep.sum()), humps.weights[:count])
        if keep[0]:  # it weighs as much as all the others
            weights[0] = weights[1:].sum()
        means = np.vstack([self.means[keep], humps.means[:count]])
        covs = np.vstack([self.covs[keep], humps.covs[:count]])
        return Mixture(weights / weights.sum(), means, covs)

    def missed_mass(self, terms: Array, log_density: LogDensity, points: WeightedPoints) -> float:
        """Return the share of the mass in modes that the lines predict, but the points missed.

        If there were too many to give each a Gaussian, that takes one more round.
        """
        humps = self._humps(self._unpack(terms)[2])
        inside = self._are_inside(humps.means)
        if inside.sum() <= MOST_PLACES:
            return 0.0
        # Humps need not combine as predicted, so Laplace's method weighs each mode at its top.
        tops, log_volumes = humps.means[inside], (np.log(humps.weights) - humps.log_peaks)[inside]
        log_masses = _total(log_density(tops)) + log_volumes
        expected = np.exp(log_masses - max(special.logsumexp(log_masses), points.log_total()[0]))
        nearest = vq(self._along(points.x), self._along(tops))[0]
        found = np.bincount(nearest, points.weights, len(tops))
        return float(expected[found < REACHED * expected].sum())

    def _along(self, x: Array) -> Array:
        """Return how far each point is from the centre in each direction."""
        return np.asarray((x - self.means[0]) @ self.directions.T)

    def _are_inside(self, x: Array) -> NDArray[np.bool_]:
        return np.asarray(((x > self.bounds[:, 0]) & (x < self.bounds[:, 1])).all(axis=1))

    def _unpack(self, terms: Array) -> tuple[Array, Array, Array]:
        """Return the log density at each place, its lowest on each path, and along each line."""
        values = np.full(len(self.inside), -np.inf)
        values[self.inside] = _total(terms)
        heights, paths, lines = np.split(values, [len(self.means), -self.stops.size])
        return heights, paths.reshape(len(STOPS), -1).min(axis=0), lines.reshape(self.stops.shape)

    def _are_apart(self, heights: Array, floors: Array) -> NDArray[np.bool_]:
        """Tell which places have a valley between them and every higher place.

        This is the hill-valley test (Ursem, 1999, "Multinational evolutionary algorithms").
        """
        first, second = self.pairs
        # The centre rests on all the draws, so another place must beat it by a clear margin.
        ranks = heights + self.means.shape[1] * (np.arange(len(heights)) == 0)
        lower = np.where(ranks[first] < ranks[second], first, second)
        keep = heights > -np.inf
        keep[lower[floors >= np.minimum(heights[first], heights[second]) - VALLEY]] = False
        return keep

    def _humps(self, profiles: Array) -> Mixture:
        """Split the centre at the valleys of each line in turn, given the log density along them.

        A hump on one line and a hump on another make a mode that lies on neither. The heaviest
        modes come first.
        """
        centre, cov, p = self.means[0], self.covs[0], len(profiles)
        masses, means, roots = np.ones(1), centre[None], np.linalg.cholesky(cov)[None]
        for direction, stops, profile in zip(self.directions, self.stops, profiles, strict=True):
            heights = np.maximum(profile, profile.max() - DEPTH)
            if not len(cuts := valleys(heights, VALLEY)):
                continue
            labels = cuts.searchsorted(np.arange(LINE_STOPS))
            shares = (labels == np.unique(labels)[:, None]) * special.softmax(heights)
            humps, step = from_shares(stops[:, None], shares), cov @ direction
            # Move a copy of each Gaussian to each hump, and stretch it to that hump's width.
            moves = humps.means - (means - centre) @ direction
            widths = np.sqrt(humps.covs + (stops[1] - stops[0]) ** 2 / 12)
            stretches = np.eye(p) + (widths - 1) * np.outer(step, direction)
            masses = np.outer(humps.weights, masses).ravel()
            best = np.argsort(-masses)[:MOST_CHECKED]
            means = (means + moves[..., None] * step).reshape(-1, p)[best]
            masses, roots = masses[best], (stretches[:, None] @ roots).reshape(-1, p, p)[best]
        return Mixture(masses, means, roots @ roots.swapaxes(1, 2))


def _total(terms: Array) -> Array:
    """Add up the factors' log densities. Far out, one that overflows is taken as zero density."""
    return np.asarray(np.where(np.isfinite(terms), terms, -np.inf).sum(axis=0))


def _pooled_directions(draws: Sequence[Array], cov: Array) -> Array:
    """Return the factors' least Gaussian directions ``(p, p)``, of unit variance under `cov`."""
    # Pooled, the draws show humps that are too faint in any one factor. Each factor is brought to
    # one place and size first, but not to one shape, as that would turn its directions.
    pooled = np.vstack([(x - x.mean(axis=0)) / np.exp(np.log(x.std(axis=0)).mean()) for x in draws])
    directions = find_directions(pooled[:: 1 + pooled.size // POOLED_SIZE])
    return np.asarray(directions / np.sqrt((directions @ cov * directions).sum(axis=1))[:, None])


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
