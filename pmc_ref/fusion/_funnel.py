"""A factor whose width grows along one direction, as it does with a scale parameter.

The product of such factors favours the narrow end, where each has few draws. A mixture or a
polynomial stops narrowing where the draws thin out, so the trend needs a model of its own.
"""

from dataclasses import dataclass, replace
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root
from pmc_ref._stats.mixtures import gaussian
from pmc_ref.fusion._constants import EVIDENCE, FUNNEL_GAIN, SEARCH_PRICE

#: Each stage of the fit has settled after this many steps.
STEPS = 12
#: In a step, no draw counts as further out than this many standard deviations, or it overshoots.
FURTHEST = 3
#: Widths stay within e to this power of the middle's, so that far points do not overflow.
MOST_LOG_WIDTH = 10


@dataclass(frozen=True, eq=False)
class FunnelMap:
    """A map that makes a funnel as wide at one end as at the other.

    Of the coordinates ``frame @ (x - origin)`` the first, t, runs along the funnel. Each of the
    others is divided by its width, exp(rate t), with one of the `rates`. The intercept and the
    slope of its centre line have the covariance ``e.T @ e``, with e one of the `line_errors`.
    """

    origin: Array
    frame: Array
    rates: Array
    line_errors: Array

    @property
    def is_even(self) -> bool:
        """Whether it widens alike in every direction across it."""
        return not np.ptp(self.rates)

    def __call__(self, x: Array) -> Array:
        """Map points ``(n, p)``."""
        u = self.frame @ (x - self.origin).T
        u[1:] /= np.exp(_log_widths(self.rates, u[0]))
        return np.asarray(u.T)

    def log_jacobian(self, x: Array) -> Array:
        """Return the log of the map's Jacobian at points ``(n, p)``."""
        narrowing = _log_widths(self.rates, (x - self.origin) @ self.frame[0]).sum(axis=0)
        return np.asarray(np.linalg.slogdet(self.frame)[1] - narrowing)

    def sway(self, t: Array) -> Array:
        """Return the two independent errors of each centre line, in widths, ``(p - 1, 2, n)``."""
        return np.asarray(self.line_errors @ _line_terms(self.rates, t))


class FunnelFit(NamedTuple):
    """A funnel, and what its parameters cost in mean log likelihood."""

    funnel: FunnelMap
    price: float


def fit_funnel(x: Array, effective: float) -> FunnelFit | None:
    """Return the funnel that so many effective draws show, if it is a strong one.

    A log width is linear in x, so its slopes come from regressing the log of the squared
    residuals on x (Harvey, 1976, Econometrica 44(3)).
    """
    whole, p = gaussian(x), x.shape[1]
    z = whole.standardized(x)[0].T
    clipped, price = z.clip(-FURTHEST, FURTHEST), (EVIDENCE + SEARCH_PRICE * p) / effective

    # 1. A few of the widest draws may set the covariance, so start from a Cauchy fit's residuals.
    cauchy = replace(gaussian(z), df=1)
    for _ in range(STEPS):
        cauchy = cauchy.em_step(z)[0]
    slopes = _regression(clipped, cauchy.distances(z))
    if _expected_gain(slopes, p) < price / 4:  # they fall short, as t is among these residuals
        return None

    # 2. Fit one rate for all the axes.
    funnel = _improve(z, _with_slopes(z, slopes, linalg.null_space(slopes).T), even=True)

    # 3. Turn to the axes of the widening that is left. Give each its own rate, if that would pay.
    y = funnel(z)
    t, across = y[:, 0], y[:, 1:]
    units = across / np.sqrt(1 + (across**2).sum(axis=1, keepdims=True))
    turn = np.linalg.eigh(units.T * t @ units)[1].T
    changes = _regression(t[:, None], (turn @ across.T) ** 2)
    if _expected_gain(changes - changes.mean(), p) > (more := (EVIDENCE + comb(p, 2)) / effective):
        turned = replace(funnel, frame=linalg.block_diag(1, turn) @ funnel.frame)
        funnel, price = _improve(z, turned, even=False), price + more
    if funnel.log_jacobian(z).mean() < max(FUNNEL_GAIN, price):
        return None
    origin = whole.means[0] + whole.roots[0] @ funnel.origin
    frame, errors = funnel.frame @ whole.whiteners[0], funnel.line_errors / np.sqrt(effective)
    return FunnelFit(FunnelMap(origin, frame, funnel.rates, errors), price)


def _improve(z: Array, funnel: FunnelMap, *, even: bool) -> FunnelMap:
    """Step on while the likelihood of whitened draws rises, and halve a step that overshoots.

    The mean log Jacobian is the gain over a Gaussian, as every fit leaves unit variances.
    """
    clipped, gain, size = z.clip(-FURTHEST, FURTHEST), funnel.log_jacobian(z).mean(), 1.0
    for _ in range(STEPS):
        squares = funnel(z).T[1:] ** 2
        step = size * _regression(clipped, squares.sum(axis=0, keepdims=True) if even else squares)
        if len(z) * _expected_gain(step, z.shape[1]) < 1:
            break
        slopes = funnel.rates[: len(step), None] * funnel.frame[0] + step
        trial = _with_slopes(z, slopes, funnel.frame[1:])
        if (likelihood := trial.log_jacobian(z).mean()) > gain:
            funnel, gain, size = trial, likelihood, 1.0
        else:
            size /= 2
    return funnel


def _expected_gain(slopes: Array, p: int) -> float:
    """Return about the mean log likelihood that these slopes of the log widths would add."""
    return float((p - 1) * (slopes**2).sum(axis=1).mean())


def _regression(z: Array, squares: Array) -> Array:
    """Return the slopes of the log width that is left in each row of squared residuals."""
    logs = np.log1p(squares)  # the 1 tames the residuals that happen to be near zero
    response = (2 * squares / (1 + squares)).sum(axis=1)  # how the logs answer to the log width
    return np.asarray((logs - logs.mean(axis=1, keepdims=True)) @ z / response[:, None])


def _with_slopes(z: Array, slopes: Array, across: Array) -> FunnelMap:
    """Fit a funnel to whitened draws, given its log widths' `slopes`, and rough axes `across` it.

    There is one row of slopes for each axis, or one for all.
    """
    # 1. All widths grow along one direction: the one that is nearest to all the slopes.
    along = np.linalg.svd(slopes)[2][0]
    along *= np.copysign(1, (slopes @ along).sum())
    t, rates = z @ along, np.broadcast_to(slopes @ along, len(across))
    # 2. Give each axis in turn its greatest likelihood, by weighted least squares. This is
    # iterative projection (Ono, 2011, IEEE WASPAA); `rows` act on 1 and z.
    terms = np.column_stack([np.ones(len(z)), z])
    rows = linalg.block_diag(1, np.vstack([along, across]))
    widths = {rate: np.exp(_log_widths(rate, t)).T for rate in set(rates)}
    roots = {rate: np.linalg.qr(terms / width, mode="r") for rate, width in widths.items()}
    for j, rate in enumerate(rates, start=2):
        normal = np.linalg.solve(rows, np.eye(len(rows))[j])
        normal = linalg.solve_triangular(roots[rate], normal, trans="T")
        rows[j] = linalg.solve_triangular(roots[rate], normal) * np.sqrt(len(z) / (normal @ normal))
    lines = _line_terms(rates, t)
    errors = np.array([inverse_root(line @ line.T / len(z)) for line in lines])
    return FunnelMap(-np.linalg.solve(rows[1:, 1:], rows[1:, 0]), rows[1:, 1:], rates, errors)


def _line_terms(rates: Array, t: Array) -> Array:
    """Return 1 and t, each over the width at t, for each of the `rates`: ``(p - 1, 2, n)``."""
    return np.asarray([np.ones(len(t)), t] / np.exp(_log_widths(rates, t))[:, None])


def _log_widths(rates: Array, t: Array) -> Array:
    return np.outer(rates, t).clip(-MOST_LOG_WIDTH, MOST_LOG_WIDTH)
