"""A fit's residuals: coordinates in which what it has not followed stands out."""

from dataclasses import dataclass, replace

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.fusion._fit import Fit


@dataclass(frozen=True, eq=False)
class Residuals:
    """The coordinates ``matrix @ (warp(x) - mean)``, and the fit's density in them.

    The warp makes the columns that a peak leaves alone Gaussian, as the search for one assumes.
    `log_total` is the log of the model's integral.
    """

    fit: Fit
    log_total: float
    mean: Array
    matrix: Array

    @classmethod
    def of(cls, fit: Fit, log_total: float) -> Residuals:
        """Return the coordinates in which the model's base has zero mean and unit covariance."""
        frame = fit.model.base.as_gaussian()
        return cls(fit, log_total, frame.means[0], frame.whiteners[0])

    def turned(self, rotation: Array) -> Residuals:
        """Return these coordinates after a `rotation`."""
        return replace(self, matrix=rotation @ self.matrix)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return the coordinates of points ``(n, p)``, and the normalised log density there."""
        z, log_stretch = self.fit.warp(x)[0], np.linalg.slogdet(self.matrix)[1]
        log_density = self.fit.model.log_density(z) - self.log_total - log_stretch
        return (z - self.mean) @ self.matrix.T, log_density
