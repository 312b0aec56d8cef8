"""Coordinates whose density depends only on their distance from a centre, as a Student t's does.

Such a shape, be it a heavy tail, a cusp or a ring, has no axes along which it could be fitted.
Here `u` is ``(d, n)``: one row for each of the sphere's own coordinates.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._splines import Spline, sphere_area


@dataclass(frozen=True, eq=False)
class Sphere:
    """A change of radius in some `axes` that makes them standard Gaussian, in two steps.

    1. The `ellipse`, a Student t distribution, becomes the Gaussian.
    2. The `profile`, a log density by the radius that is left, becomes the Gaussian's.
    """

    axes: list[int]
    ellipse: Mixture
    profile: Spline | None = None

    def __call__(self, u: Array) -> tuple[Array, Array, Array]:
        """Return the new coordinates, the log Jacobian, and the radii between the two steps."""
        u, log_jacobian = self._draw_in(u)
        radii = np.linalg.norm(u, axis=0) + 1e-100
        if self.profile:
            warped = np.interp(radii, *self._profile_table)
            u *= warped / radii
            log_jacobian += self.profile(radii)[1] + (warped**2 + len(u) * np.log(2 * np.pi)) / 2
        return u, log_jacobian, radii

    def _draw_in(self, u: Array) -> tuple[Array, Array]:
        u = self.ellipse.standardized(u.T)[0]
        squares = (u**2).sum(axis=0) + 1e-100
        warped = squares * np.exp(np.interp(np.log(squares), *self._ellipse_table))
        warped = np.minimum(warped, 1500 + 10 * len(u))  # as far as the table can reach
        # The Jacobian is the fitted density over the normal density at the new point.
        log_normal = -(warped + len(u) * np.log(2 * np.pi)) / 2
        log_density = self.ellipse.posterior(squares[None])[0]
        return u * np.sqrt(warped / squares), log_density - log_normal

    # The special functions are slow, so they are tabulated: each tail from its own end.

    @cached_property
    def _ellipse_table(self) -> tuple[Array, Array]:
        d, df = len(self.axes), self.ellipse.df
        squares = d * np.exp(np.sinh(np.linspace(-3, 4.5, 750)))
        inner, outer = squares[squares < d], squares[squares >= d]
        below = special.betainc(d / 2, df / 2, inner / (df + inner))
        above = special.betainc(df / 2, d / 2, df / (df + outer))
        halves = np.r_[special.gammaincinv(d / 2, below), special.gammainccinv(d / 2, above)]
        usable = (halves > 0) & np.isfinite(halves)
        return np.log(squares[usable]), np.log(2 * halves[usable] / squares[usable])

    @cached_property
    def _profile_table(self) -> tuple[Array, Array]:
        assert self.profile
        d, radii = len(self.axes), np.linspace(0, self.profile.knots[-1], 1000)
        middles = (radii[1:] + radii[:-1]) / 2
        masses = sphere_area(middles, d) * np.exp(self.profile(middles)[1]) * radii[1]
        total = masses.sum() + self.profile.tail * sphere_area(radii[-1:], d)
        below = np.append(0, masses.cumsum()) / total
        warped = np.sqrt(2 * special.gammaincinv(d / 2, below.clip(max=1 - 1e-9)))
        return np.append(radii, radii[-1] + 100), np.append(warped, warped[-1] + 100)


def fit_student(z: Array) -> Mixture:
    """Fit a Student t by EM, with its degrees of freedom from a grid."""
    low, middle, high = np.quantile(z, [0.2, 0.5, 0.8], axis=0)
    student = Mixture(np.ones(1), middle[None], np.diag((high - low) ** 2 / 4)[None])
    p, halves = z.shape[1], np.geomspace(0.25, 250, 61)[:, None]
    peaks = special.gammaln(halves + p / 2) - special.gammaln(halves) - p / 2 * np.log(halves)
    for _ in range(12):
        squares = np.sort(student.distances(z)[0])
        typical = squares[((np.arange(300) + 0.5) / 300 * len(z)).astype(int)]
        likelihoods = (peaks - (halves + p / 2) * np.log1p(typical / (2 * halves))).sum(axis=1)
        student = replace(student, df=float(2 * halves[likelihoods.argmax(), 0])).em_step(z)[0]
    return student
