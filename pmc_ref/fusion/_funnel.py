"""A factor whose width grows along one direction, as it does with a scale parameter.

The product of such factors favours the narrow end, where each has few draws. A mixture or a
polynomial stops narrowing where the draws thin out, so the trend needs a model of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root
from pmc_ref._stats.mixtures import gaussian

#: The fit has settled after this many steps.
STEPS = 12
#: In a step, no draw counts as further out than this many standard deviations, or it overshoots.
FURTHEST = 3
#: Widths stay within e to this power of the middle's, so that far points do not overflow.
MOST_LOG_WIDTH = 10


@dataclass(frozen=True, eq=False)
class FunnelMap:
    """A map that makes a funnel as wide at one end as at the other.

    Of the coordinates ``frame @ (x - origin)`` the first, t, runs along the funnel. The others are
    divided by its width, exp(`rate` t). In each of them, the intercept and the slope of the centre
    line have an error whose covariance is ``line_error.T @ line_error``.
    """

    origin: Array
    frame: Array
    rate: float
    line_error: Array

    def __call__(self, x: Array) -> Array:
        """Map points ``(n, p)``."""
        u = self.frame @ (x - self.origin).T
        u[1:] /= np.exp(_log_widths(self.rate, u[0]))
        return np.asarray(u.T)

    def log_jacobian(self, t: Array) -> Array:
        """Return the log of the map's Jacobian at these places along the funnel."""
        narrowing = (len(self.frame) - 1) * _log_widths(self.rate, t)
        return np.asarray(np.linalg.slogdet(self.frame)[1] - narrowing)

    def sway(self, t: Array) -> Array:
        """Return the centre line's two independent errors at each t, in widths, ``(2, n)``."""
        return np.asarray(self.line_error @ _line_terms(self.rate, t))


def fit_funnel(x: Array, effective: float) -> tuple[FunnelMap, float]:
    """Return a funnel, and its mean log likelihood less a Gaussian's, from so many effective draws.

    The log width is linear in x, so its slopes come from regressing the log of the squared
    residuals on x (Harvey, 1976, Econometrica 44(3)).
    """
    whole = gaussian(x)
    z = whole.standardized(x)[0].T
    # 1. A few of the widest draws may set the covariance, so start from a Cauchy fit's residuals.
    cauchy = replace(gaussian(z), df=1)
    for _ in range(STEPS):
        cauchy = cauchy.em_step(z)[0]
    step = _regression(z, cauchy.standardized(z)[0].T)
    slopes = np.full(len(step), 1e-12)  # so that symmetric draws, too, leave it a direction

    # 2. Step on while the likelihood rises, and halve a step that overshoots.
    best, gain = FunnelMap(0 * slopes, np.eye(len(slopes)), 0.0, np.eye(2)), 0.0
    for _ in range(STEPS):
        funnel = _with_slopes(z, slopes + step)
        y = funnel(z)
        if (trial := float(funnel.log_jacobian(y[:, 0]).mean())) > gain:
            best, gain, slopes, step = funnel, trial, slopes + step, _regression(z, y[:, 1:])
        else:
            step /= 2
    origin = whole.means[0] + whole.roots[0] @ best.origin
    frame, line_error = best.frame @ whole.whiteners[0], best.line_error / np.sqrt(effective)
    return FunnelMap(origin, frame, best.rate, line_error), gain


def _regression(z: Array, residuals: Array) -> Array:
    """Return the slopes of the log width that is left in the `residuals`, on whitened draws."""
    squares = (residuals**2).sum(axis=1)
    logs = np.log1p(squares)  # the 1 tames the residuals that happen to be near zero
    response = (2 * squares / (1 + squares)).sum()  # how the logs answer to the log width
    return np.asarray(z.clip(-FURTHEST, FURTHEST).T @ (logs - logs.mean()) / response)


def _with_slopes(z: Array, slopes: Array) -> FunnelMap:
    """Fit the centre line and the cross-section to whitened draws, by weighted least squares."""
    rate = float(np.linalg.norm(slopes))
    along = slopes / rate
    t, across = z @ along, linalg.null_space(along[None]).T
    terms = _line_terms(rate, t)
    others = across @ z.T * terms[0]
    line = np.linalg.lstsq(terms.T, others.T)[0]
    residuals = others - line.T @ terms
    whitener = inverse_root(residuals @ residuals.T / len(t))
    frame = np.vstack([along, whitener @ (across - np.outer(line[1], along))])
    return FunnelMap(line[0] @ across, frame, rate, inverse_root(terms @ terms.T / len(t)))


def _line_terms(rate: float, t: Array) -> Array:
    """Return 1 and t, each over the width at t."""
    return np.asarray([np.ones(len(t)), t] / np.exp(_log_widths(rate, t)))


def _log_widths(rate: float, t: Array) -> Array:
    return np.asarray((rate * t).clip(-MOST_LOG_WIDTH, MOST_LOG_WIDTH))
