"""Changes of variables that make a bounded, skewed or heavy-tailed factor look Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.fusion._bounds import to_line
from pmc_ref.fusion._funnel import FunnelMap
from pmc_ref.fusion._sphere import Sphere
from pmc_ref.fusion._splines import Spline


class Trace(NamedTuple):
    """Where a warp takes some points, and the coordinates that its splines see on the way: those
    along the directions, and then the radius in each sphere."""

    z: Array
    log_jacobian: Array
    spline_axes: list[Array]


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from x to z, in four steps, each of which may do nothing.

    1. Even out the width of a `funnel`.
    2. Take coordinates along the rows of `directions`.
    3. Replace a coordinate by its normal score under one of the `splines`, or under a Beta law.
       A row of `shapes` holds that law's (centre, scale, a, b, heavy), or zeros. With
       t = (`to_line` of x - centre) / scale on the `support`, expit(t) is Beta(a, b), which
       includes the Gamma laws. If heavy is 1, then 2 asinh(t) takes the place of t.
    4. Change the radius in each of the `spheres`.
    """

    directions: Array
    splines: dict[int, Spline]
    support: Array
    shapes: Array
    spheres: tuple[Sphere, ...] = ()
    funnel: FunnelMap | None = None

    @classmethod
    def identity(cls, p: int) -> Warp:
        """Return the warp that changes nothing."""
        return cls(np.eye(p), {}, np.tile([-np.inf, np.inf], (p, 1)), np.zeros((p, 5)))

    @property
    def active(self) -> bool:
        """Whether the warp changes anything."""
        return bool(self.splines or self.shapes.any() or self.spheres or self.turned or self.funnel)

    @cached_property
    def turned(self) -> bool:
        """Whether the directions are other than the columns."""
        return not np.array_equal(self.directions, np.eye(len(self.directions)))

    def along(self, x: Array) -> Array:
        """Return the coordinates of points ``(n, p)`` along the directions, as ``(p, n)``."""
        x = self.funnel(x) if self.funnel else x
        return self.directions @ x.T if self.turned else np.array(x.T, order="C")

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return z and the log Jacobian, for points strictly inside the support."""
        return self.trace(x)[:2]

    def trace(self, x: Array) -> Trace:
        """Map points ``(n, p)``, and keep what the splines saw."""
        u, log_jacobian = self.along(x), np.full(len(x), np.linalg.slogdet(self.directions)[1])
        if self.funnel:
            log_jacobian += self.funnel.log_jacobian(x)
        spline_axes = list(u.copy())
        # Each Jacobian is the fitted density over the normal density at z.
        for j in [*self.splines, *self._column_tables]:
            u[j], log_density = self.splines[j](u[j]) if j in self.splines else self.beta(j, u[j])
            log_jacobian += log_density + (u[j] ** 2 + np.log(2 * np.pi)) / 2
        for sphere in self.spheres:
            u[sphere.axes], log_stretch, radii = sphere(u[sphere.axes])
            log_jacobian += log_stretch
            spline_axes.append(radii)
        return Trace(u.T, log_jacobian, spline_axes)

    def beta(self, j: int, column: Array) -> tuple[Array, Array]:
        """Return the normal scores of column `j` under its Beta law, and the log density."""
        centre, scale, a, b, heavy = self.shapes[j]
        y, log_slope = to_line(column, *self.support[j])
        t, log_bend = _bend((y - centre) / scale, heavy)
        log_density = a * t - (a + b) * _softplus(t) - special.betaln(a, b) - np.log(scale)
        return np.interp(t, *self._column_tables[j]), log_density + log_slope + log_bend

    def unseen(self, trace: Trace) -> NDArray[np.bool_]:
        """Tell which of the traced points lie where one of the splines had no draws."""
        u, (n, p) = trace.spline_axes, trace.z.shape
        unseen = np.zeros(n, bool)
        profiles = {j: s.profile for j, s in enumerate(self.spheres, p) if s.profile}
        for j, spline in (self.splines | profiles).items():
            unseen |= spline.unseen(u[j])
        return unseen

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


def _bend(u: Array, heavy: float) -> tuple[Array, Array]:
    """Draw in tails that fall as a power, if they are `heavy`. Also return the log slope."""
    return (2 * np.arcsinh(u), np.log(2 / np.hypot(1, u))) if heavy else (u, np.zeros(1))


def _softplus(t: Array) -> Array:
    return np.asarray(np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))))
