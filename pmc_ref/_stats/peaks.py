"""A narrow Gaussian on top of a density: a spot, a ridge, or a tube between the two.

A peak with 3% of the draws shows in no moment and along no axis. Yet K factors that share it raise
its height to the power K, and it can hold all of their product.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array

#: A peak holds at most this share of the draws. More would be the bulk itself.
MOST_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Peak:
    """A Gaussian with this `share` of the draws, narrow along the rows of `axes`.

    Those are all directions for a spot, one for a ridge, and some for a tube. Across them it is
    standard.
    """

    share: float
    axes: Array
    centre: Array  # along the axes
    sd: float
    certainty: float = 0.0

    def log_odds(self, z: Array, log_density: Array) -> Array:
        """Return the log of its height over a density's, at points ``(n, p)``."""
        along, p = z @ self.axes.T, z.shape[1]
        squares = (
            squared_norms(along - self.centre) / self.sd**2
            + squared_norms(z)
            - squared_norms(along)
        )
        level = np.log(self.share) - len(self.axes) * np.log(self.sd) - p / 2 * np.log(2 * np.pi)
        return np.asarray(level - squares / 2 - log_density)

    def shares(self, z: Array, log_density: Array) -> Array:
        """Return the chance that each point is the peak's, and not of the density about it."""
        return np.asarray(special.expit(self.log_odds(z, log_density) - np.log1p(-self.share)))

    def log_ratio(self, z: Array, log_density: Array) -> Array:
        """Return how much it adds to the log density at each point."""
        return np.asarray(np.logaddexp(self.log_odds(z, log_density), np.log1p(-self.share)))

    def divergence(self, z: Array, log_density: Array) -> float:
        """Return about the χ² divergence that it adds to the density, up to 1, by its certainty."""
        odds = np.exp(np.minimum(self.log_odds(z, log_density), 50))
        return self.certainty * min(float(np.mean(self.shares(z, log_density) * odds)), 1)


def fit_peak(seed: Peak, z: Array, log_density: Array) -> Peak:
    """Take a few steps of EM. One imaginary draw of the `seed` prevents a collapse."""
    peak, axes = seed, seed.axes
    for _ in range(5):
        shares = peak.shares(z, log_density) + 1e-100
        size = shares.sum()
        mean = shares @ z / size
        scatter = (shares * (z - mean).T) @ (z - mean)
        if len(axes) < len(mean):  # turn to the directions in which its draws vary least
            across = np.eye(len(mean)) - axes.T @ axes
            axes = np.linalg.eigh(scatter + across)[1][:, : len(axes)].T
        variance = (np.trace(axes @ scatter @ axes.T) / len(axes) + seed.sd**2) / (size + 1)
        peak = Peak(min((size + 1) / len(z), MOST_SHARE), axes, axes @ mean, np.sqrt(variance))
    return peak


def log_gaussian(z: Array) -> Array:
    """Return the standard Gaussian's log density at points ``(n, p)``."""
    return np.asarray(-(squared_norms(z) + z.shape[1] * np.log(2 * np.pi)) / 2)


def squared_norms(points: Array) -> Array:
    """Return the squared length of each of the points ``(n, p)``."""
    return np.asarray(np.einsum("np,np->n", points, points))
