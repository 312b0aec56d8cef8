"""Changes of variables that make a bounded, skewed or heavy-tailed factor look Gaussian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._bounds import to_line
from pmc_ref.fusion._funnel import FunnelMap
from pmc_ref.fusion._splines import Spline, sphere_area


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from x to z, in five steps, each of which may do nothing.

    1. Even out the width of a `funnel`.
    2. Take coordinates along the rows of `directions`, which after a funnel are its own.
    3. Replace a coordinate by its normal score under one of the `splines`, or under a Beta law.
       A row of `shapes` holds that law's (centre, scale, a, b, heavy), or zeros. With
       t = (`to_line` of x - centre) / scale on the `support`, expit(t) is Beta(a, b), which
       includes the Gamma laws. If heavy is 1, then 2 asinh(t) takes the place of t.
    4. Change the radius, so that the `student` t distribution becomes a standard Gaussian.
    5. Change it again, so that the `profile`, a log density by radius, becomes the Gaussian's.
    """

    directions: Array
    splines: dict[int, Spline]
    support: Array
    shapes: Array
    student: Mixture | None
    profile: Spline | None = None
    funnel: FunnelMap | None = None

    @classmethod
    def identity(cls, p: int) -> Warp:
        """Return the warp that changes nothing."""
        return cls(np.eye(p), {}, np.tile([-np.inf, np.inf], (p, 1)), np.zeros((p, 5)), None)

    @property
    def active(self) -> bool:
        """Whether the warp changes anything."""
        return bool(self.splines or self.shapes.any() or self.student or self.turned or self.funnel)

    @cached_property
    def turned(self) -> bool:
        """Whether the directions are other than the columns."""
        return not np.array_equal(self.directions, np.eye(len(self.directions)))

    def along(self, x: Array) -> Array:
        """Return the coordinates of points ``(n, p)`` along the directions, as ``(p, n)``."""
        x = self.funnel(x) if self.funnel else x
        return self.directions @ x.T if self.turned else np.array(x.T, order="C")

    def spline_axes(self, x: Array) -> Array:
        """Return the coordinates `along` the directions, and any radius that has a profile."""
        return np.vstack([self.along(x), self.radii(x)]) if self.profile else self.along(x)

    def radii(self, x: Array) -> Array:
        """Return each point's distance from the centre, before the last step."""
        return np.asarray(np.linalg.norm(self._up_to_profile(x)[0], axis=0))

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return z and the log Jacobian, for points strictly inside the support."""
        u, log_jacobian = self._up_to_profile(x)
        if self.profile:
            radii = np.linalg.norm(u, axis=0) + 1e-100
            warped = np.interp(radii, *self._profile_table)
            u *= warped / radii
            log_jacobian += self.profile(radii)[1] + (warped**2 + len(u) * np.log(2 * np.pi)) / 2
        return u.T, log_jacobian

    def _up_to_profile(self, x: Array) -> tuple[Array, Array]:
        u, log_jacobian = self.along(x), np.full(len(x), np.linalg.slogdet(self.directions)[1])
        if self.funnel:
            log_jacobian += self.funnel.log_jacobian(u[0])
        # Each Jacobian is the fitted density over the normal density at z.
        for j in [*self.splines, *self._column_tables]:
            u[j], log_density = self.splines[j](u[j]) if j in self.splines else self.beta(j, u[j])
            log_jacobian += log_density + (u[j] ** 2 + np.log(2 * np.pi)) / 2
        if self.student:
            u = self.student.standardized(u.T)[0]
            squares = (u**2).sum(axis=0) + 1e-100
            warped = squares * np.exp(np.interp(np.log(squares), *self._radial_table))
            warped = np.minimum(warped, 1500 + 10 * len(u))  # as far as the table can reach
            u *= np.sqrt(warped / squares)
            log_jacobian += self.student.posterior(squares[None])[0]
            log_jacobian += (warped + len(u) * np.log(2 * np.pi)) / 2
        return u, log_jacobian

    def beta(self, j: int, column: Array) -> tuple[Array, Array]:
        """Return the normal scores of column `j` under its Beta law, and the log density."""
        centre, scale, a, b, heavy = self.shapes[j]
        y, log_slope = to_line(column, *self.support[j])
        t, log_bend = _bend((y - centre) / scale, heavy)
        log_density = a * t - (a + b) * _softplus(t) - special.betaln(a, b) - np.log(scale)
        return np.interp(t, *self._column_tables[j]), log_density + log_slope + log_bend

    def unseen(self, x: Array) -> NDArray[np.bool_]:
        """Tell which points lie where one of the splines had no draws."""
        u, unseen = self.along(x), np.zeros(len(x), bool)
        for j, spline in self.splines.items():
            unseen |= spline.unseen(u[j])
        return unseen | self.profile.unseen(self.radii(x)) if self.profile else unseen

    # The special functions are slow, so they are tabulated: each tail from its own end.

    @cached_property
    def _column_tables(self) -> dict[int, tuple[Array, Array]]:
        tables = {}
        for j in np.flatnonzero(self.shapes[:, 1]):
            a, b = self.shapes[j, 2:4]
            steps = np.sqrt(1 / a + 1 / b) / 4 * np.sinh(np.linspace(-7, 7, 1400))
            t = np.log(a / b) + steps
            below = special.betainc(a, b, special.expit(t[steps < 0]))
            above = special.betainc(b, a, special.expit(-t[steps > 0]))
            z = np.r_[special.ndtri(below), -special.ndtri(above)]
            tables[int(j)] = t[np.isfinite(z)], z[np.isfinite(z)]
        return tables

    @cached_property
    def _radial_table(self) -> tuple[Array, Array]:
        assert self.student
        p, df = len(self.shapes), self.student.df
        squares = p * np.exp(np.sinh(np.linspace(-3, 4.5, 750)))
        inner, outer = squares[squares < p], squares[squares >= p]
        below = special.betainc(p / 2, df / 2, inner / (df + inner))
        above = special.betainc(df / 2, p / 2, df / (df + outer))
        halves = np.r_[special.gammaincinv(p / 2, below), special.gammainccinv(p / 2, above)]
        usable = (halves > 0) & np.isfinite(halves)
        return np.log(squares[usable]), np.log(2 * halves[usable] / squares[usable])

    @cached_property
    def _profile_table(self) -> tuple[Array, Array]:
        assert self.profile
        p, radii = len(self.shapes), np.linspace(0, self.profile.knots[-1], 1000)
        middles = (radii[1:] + radii[:-1]) / 2
        masses = sphere_area(middles, p) * np.exp(self.profile(middles)[1]) * radii[1]
        total = masses.sum() + self.profile.tail * sphere_area(radii[-1:], p)
        below = np.append(0, masses.cumsum()) / total
        warped = np.sqrt(2 * special.gammaincinv(p / 2, below.clip(max=1 - 1e-9)))
        return np.append(radii, radii[-1] + 100), np.append(warped, warped[-1] + 100)


def fit_beta(column: Array, low: float, high: float) -> tuple[float, Array]:
    """Fit a Beta law, or on a half-line a Gamma law, by maximum likelihood.

    Returns its mean log likelihood less a Gaussian's, and its row of `Warp.shapes`.
    """
    y, log_slope = to_line(column, low, high)
    # On a half-line, a centre far from the edge turns the Beta into a Gamma.
    centre = 0 if np.isfinite(high - low) else y.mean() + (7 if np.isfinite(low) else -7)
    logs = np.array([y.mean() - centre, 0]) - _softplus(y - centre).mean()
    shape = 0.5 + np.exp(logs) / (2 * max(1 - np.exp(logs).sum(), 1e-12))
    for _ in range(20):  # Newton's method
        slope = logs - special.digamma(shape) + special.digamma(shape.sum())
        curvature = np.diag(special.zeta(2, shape)) - special.zeta(2, shape.sum())
        step = np.linalg.solve(curvature, slope)
        shape = np.maximum(shape + step, shape / 4)
        if (abs(step) < 1e-4 * shape).all():
            break
    likelihood = shape @ logs - special.betaln(*shape) + log_slope.mean()
    gaussian = -np.log(2 * np.pi * np.e * column.var()) / 2
    return float(likelihood - gaussian), np.array([centre, 1, *shape, 0])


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


def _bend(u: Array, heavy: float) -> tuple[Array, Array]:
    """Draw in tails that fall as a power, if they are `heavy`. Also return the log slope."""
    return (2 * np.arcsinh(u), np.log(2 / np.hypot(1, u))) if heavy else (u, np.zeros(1))


def _softplus(t: Array) -> Array:
    return np.asarray(np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))))
