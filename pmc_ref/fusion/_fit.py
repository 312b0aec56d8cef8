"""The density that stands for one factor, with all that is known of its errors."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._outline import outline
from pmc_ref.fusion._splines import Detail
from pmc_ref.fusion._tilt import Tilted
from pmc_ref.fusion._warp import Warp


@dataclass(frozen=True, eq=False)
class Fit:
    """A factor's density: the `model` at the `warp` of x, times the warp's Jacobian.

    Attributes
    ----------
    richer : Tilted
        The model with more terms. Its distance from the model shows the model's error.
    details : tuple of Detail
        The same for each direction that the warp reshapes.
    remainder : float
        The Kullback-Leibler divergence that the terms past the richest are expected to hold.
    floor : float
        The model's log density at the least likely draws.
    outline : Mixture
        A rough fit in the original coordinates, which shows where the modes are.
    """

    warp: Warp
    model: Tilted
    richer: Tilted
    details: tuple[Detail, ...]
    remainder: float
    floor: float
    outline: Mixture

    @classmethod
    def of(cls, warp: Warp, model: Tilted, richer: Tilted, x: Array, z: Array) -> Fit:
        """Return the fit to draws `x`, which the warp takes to `z`."""
        return cls(warp, model, richer, (), 0.0, floor_of(model, z), outline(warp, model, x))

    @property
    def has_flexible(self) -> bool:
        """Whether there is a flexible fit besides the chosen one."""
        return bool(self.details) or self.model.is_mixture

    def log_density(self, x: Array, share: float) -> Array:
        """Return the log density, moved by this `share` of the way to the flexible fit."""
        z, log_jacobian, u = self.warp.trace(x)
        total = self.model.log_density(z) + log_jacobian
        if self.model.is_mixture:
            total += share * (self.richer.log_density(z) + log_jacobian - total)
        for detail in self.details:  # past the knots there are no draws to be flexible about
            total += share * np.interp(u[detail.axis], detail.knots, detail.change, 0, 0)
        return np.asarray(total)

    def unseen(self, x: Array) -> NDArray[np.bool_]:
        """Tell which points lie where the factor has no draws."""
        trace = self.warp.trace(x)
        return self.warp.unseen(trace) | (self.model.log_density(trace.z) < self.floor)

    def merged(self, merge: Array) -> Fit:
        """Return the fit with its blocks of noise merged by a matrix."""
        model, richer = (replace(t, noise=merge @ t.noise) for t in (self.model, self.richer))
        details = tuple(
            replace(d, noise=merge @ d.noise, change_noise=merge @ d.change_noise)
            for d in self.details
        )
        return replace(self, model=model, richer=richer, details=details)


def floor_of(model: Tilted, z: Array) -> float:
    """Return nearly the least log density of a draw: one outlier must not set it."""
    return float(np.quantile(model.log_density(z[:: 1 + len(z) // 50_000]), 2e-4))
