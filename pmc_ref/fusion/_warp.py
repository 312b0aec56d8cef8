"""Changes of variables that make a bounded, skewed or heavy-tailed factor look Gaussian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture, gaussian
from pmc_ref.fusion._bounds import find_edges, off_edges, to_line

_LOG_ROOT_2PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from x to z, first column by column and then along the radius.

    A row of `shapes` holds (centre, scale, a, b, heavy), or zeros for a column that is left alone.
    With t = (`to_line` of x - centre) / scale and I the Beta distribution function,
    z = Φ⁻¹(I(expit t)). That makes Beta, Gamma, logistic and Gumbel columns Gaussian. If heavy is
    1, then 2 asinh(t) takes the place of t, which does the same for a skewed Student t.

    Unless `df` is 0, the radius then changes so that the Student t with `df` degrees of freedom
    and the location and shape of `ellipse` becomes a standard Gaussian.
    """

    support: Array
    shapes: Array
    ellipse: Mixture
    df: float = 0.0

    @property
    def active(self) -> bool:
        """Whether the warp changes anything."""
        return bool(self.shapes.any() or self.df)

    @property
    def gentle(self) -> bool:
        """Whether the warp only removes mild skew, so that low polynomials can imitate it."""
        return not self.df and bool((self.shapes[self.shapes[:, 1] > 0, 2:4] > 2).all())

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Return z and the log Jacobian, for points strictly inside the support."""
        z, log_jacobian = x.copy(), np.zeros(len(x))
        # Each Jacobian is the fitted density over the normal density at z.
        for j, table in self._column_tables.items():
            centre, scale, a, b, heavy = self.shapes[j]
            y, log_slope = to_line(x[:, j], *self.support[j])
            t, log_bend = _bend((y - centre) / scale, heavy)
            z[:, j] = np.interp(t, *table)
            log_jacobian += a * t - (a + b) * _softplus(t) - special.betaln(a, b)
            log_jacobian += log_slope + log_bend - np.log(scale) + z[:, j] ** 2 / 2 + _LOG_ROOT_2PI
        if self.df:
            z = (z - self.ellipse.means) @ self.ellipse.whiteners[0].T
            p, squares = z.shape[1], (z**2).sum(axis=1) + 1e-100
            warped = squares * np.exp(np.interp(np.log(squares), *self._radial_table))
            z *= np.sqrt(warped / squares)[:, None]
            log_jacobian += _log_student(squares, self.df, p) + warped / 2
            log_jacobian += self.ellipse.log_peaks[0] + p * _LOG_ROOT_2PI
        return z, log_jacobian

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
        p, df = len(self.shapes), self.df
        squares = p * np.exp(np.sinh(np.linspace(-3, 4.5, 750)))
        inner, outer = squares[squares < p], squares[squares >= p]
        below = special.betainc(p / 2, df / 2, inner / (df + inner))
        above = special.betainc(df / 2, p / 2, df / (df + outer))
        halves = np.r_[special.gammaincinv(p / 2, below), special.gammainccinv(p / 2, above)]
        usable = (halves > 0) & np.isfinite(halves)
        return np.log(squares[usable]), np.log(2 * halves[usable] / squares[usable])


def fit_edges(x: Array, bounds: Array, effective: float) -> tuple[Warp, Array]:
    """Warp the columns whose draws feel an edge; also return `x`, moved off the edges."""
    x, p = x.copy(), len(bounds)
    support, shapes = np.tile([-np.inf, np.inf], (p, 1)), np.zeros((p, 5))
    for j in range(p):
        low, high, jumps = find_edges(x[:, j], bounds[j, 0], bounds[j, 1], effective)
        if np.isinf(low) and np.isinf(high):
            continue
        column = off_edges(x[:, j], low, high)
        y, log_slope = to_line(column, low, high)
        # On a half-line, a centre far from the edge turns the Beta into a Gamma.
        centre = 0 if np.isfinite(high - low) else y.mean() + (7 if np.isfinite(low) else -7)
        likelihood, a, b = _fit_beta(y - centre)
        gain = likelihood + log_slope.mean() - _log_gaussian(column[:, None])
        if jumps or gain * effective > 5:
            x[:, j], support[j], shapes[j] = column, (low, high), (centre, 1, a, b, 0)
    return Warp(support, shapes, Mixture(np.ones(1), np.zeros((1, p)), np.eye(p)[None])), x


def fit_tails(edges: Warp, x: Array, effective: float) -> Warp | None:
    """Return a warp that also fits skew or heavy tails, if one of the two kinds gains enough."""
    z, log_jacobian = edges(x)
    p, least = z.shape[1], max(0.003, 10 / effective)  # a gain in log likelihood for each draw
    candidates = []

    standard = (z - z.mean(axis=0)) / z.std(axis=0)
    skews, kurtoses = (standard**2 * standard).mean(axis=0), ((standard**2) ** 2).mean(axis=0) - 3
    shapes = edges.shapes.copy()
    promising = skews**2 / 12 + np.maximum(kurtoses, 0) ** 2 / 48 > least
    for j in np.flatnonzero(promising & (kurtoses > skews**2 / 2 - 0.4)):  # not if it has two humps
        y = to_line(x[:, j], *edges.support[j])[0]
        # With one or two columns there are draws enough for a mixture to follow any tail.
        fits = [_fit_column(y, heavy) for heavy in range(1 + int(p > 2 and kurtoses[j] > 1))]
        shapes[j] = max(fits)[1:]
    if (shapes != edges.shapes).any():
        candidates.append(replace(edges, shapes=shapes))

    squares = (gaussian(z).evaluate(z)[2] ** 2).sum(axis=0)
    if np.mean(squares**2) - p * (p + 2) > 4 * np.sqrt(p * (p + 2) * least):
        ellipse, df = _fit_student(z)
        candidates.append(replace(edges, ellipse=ellipse, df=df))

    best, bar = None, _log_gaussian(z) + log_jacobian.mean() + least
    for warp in candidates:
        z, log_jacobian = warp(x)
        if (likelihood := _log_gaussian(z) + log_jacobian.mean()) > bar:
            best, bar = warp, likelihood
    return best


def _fit_beta(t: Array) -> tuple[float, float, float]:
    """Fit expit(t) ~ Beta(a, b) by Newton's method; return t's mean log likelihood, a and b."""
    logs = np.array([t.mean(), 0]) - _softplus(t).mean()
    shape = 0.5 + np.exp(logs) / (2 * max(1 - np.exp(logs).sum(), 1e-12))
    for _ in range(20):
        slope = logs - special.digamma(shape) + special.digamma(shape.sum())
        curvature = np.diag(special.zeta(2, shape)) - special.zeta(2, shape.sum())
        step = np.linalg.solve(curvature, slope)
        shape = np.maximum(shape + step, shape / 4)
        if (abs(step) < 1e-4 * shape).all():
            break
    return float(shape @ logs - special.betaln(*shape)), shape[0], shape[1]


def _fit_column(y: Array, heavy: int) -> tuple[float, ...]:
    """Return the best mean log likelihood of `y`, and the row of shapes that has it."""
    middle = np.median(y)
    spread = 3 * np.median(np.abs(y - middle)) if heavy else np.abs(y - middle).mean()

    def loss(parameters: Array) -> tuple[float, Array]:
        stretched = (y - middle) / (spread * np.exp(parameters[1]))
        t, log_bend = _bend(u := stretched - parameters[0], heavy)
        likelihood, a, b = _fit_beta(t)
        score = (a - (a + b) * special.expit(t)) * np.exp(log_bend) - heavy * u / (1 + u**2)
        slopes = np.array([score.mean(), 1 + (score * stretched).mean()])
        return parameters[1] - likelihood - log_bend.mean(), slopes

    limits = [(-6, 6), (-3.5, 2.5)]
    best = optimize.minimize(loss, [0, 0], jac=True, bounds=limits, tol=1e-7)
    shift, scale = best.x[0], spread * np.exp(best.x[1])
    _, a, b = _fit_beta(_bend((y - middle) / scale - shift, heavy)[0])
    return -best.fun - np.log(spread), middle + shift * scale, scale, a, b, heavy


def _bend(u: Array, heavy: float) -> tuple[Array, Array]:
    """Draw in tails that fall as a power, if they are `heavy`. Also return the log slope."""
    return (2 * np.arcsinh(u), np.log(2 / np.hypot(1, u))) if heavy else (u, np.zeros(1))


def _fit_student(z: Array) -> tuple[Mixture, float]:
    """Fit a Student t by EM, with its degrees of freedom from a grid."""
    p, dfs = z.shape[1], np.geomspace(0.5, 500, 61)
    low, middle, high = np.quantile(z, [0.2, 0.5, 0.8], axis=0)
    ellipse = Mixture(np.ones(1), middle[None], np.diag((high - low) ** 2 / 4)[None])
    for _ in range(12):
        squares = np.sort(ellipse.distances(z)[0])
        typical = squares[((np.arange(300) + 0.5) / 300 * len(z)).astype(int)]
        df = dfs[_log_student(typical, dfs[:, None], p).sum(axis=1).argmax()]
        ellipse = replace(ellipse, df=df).em_step(z)[0]
    return replace(ellipse, df=np.inf), float(df)


def _log_student(squares: Array, df: float | Array, p: int) -> Array:
    """Return the standard t's log density at these squared radii, plus p log √(2π)."""
    constant = special.gammaln((df + p) / 2) - special.gammaln(df / 2) - p / 2 * np.log(df / 2)
    return np.asarray(constant - (df + p) / 2 * np.log1p(squares / df))


def _softplus(t: Array) -> Array:
    return np.asarray(np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))))


def _log_gaussian(z: Array) -> float:
    """Return the mean log likelihood of the best Gaussian."""
    return float(gaussian(z).log_peaks[0] - z.shape[1] / 2)
