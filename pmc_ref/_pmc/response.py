"""The responses h(C) that the ladder fits: their units, and which of them are events."""

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, evaluate_h, unit_of
from pmc_ref.errors import PMCError


def responses(h: PointFunction | None, consensus: Array, tuples: Array) -> Array:
    """Return h(C) as ``(n, q)``. Where C has left h's domain, a point of the tuple stands in.

    That is still a consensus, as it changes nothing near the diagonal.
    """
    y = evaluate_h(h, consensus, finite=False).reshape(len(consensus), -1).astype(float, copy=False)
    for k, points in enumerate(tuples):
        if np.isfinite(y).all():
            break
        bad = ~np.isfinite(y).all(axis=1)
        y = y.copy()
        y[bad] = evaluate_h(h, points[bad], finite=k == len(tuples) - 1).reshape(bad.sum(), -1)
    return y


class Response:
    """Evaluates h for batch after batch of tuples, and notes what it has met."""

    def __init__(self, h: PointFunction | None, points: Array) -> None:
        example = evaluate_h(h, points, finite=False)
        if not example.size:
            raise PMCError(f"h returned nothing: its shape is {example.shape}")
        self.h, self.shape, self.is_boolean = h, example.shape[1:], example.dtype == bool
        #: Which responses have only ever been 0 or 1.
        self.events = np.isin(example, (0, 1)).all(axis=0).reshape(-1)
        self.units = np.empty(0)
        self._has_yardstick = self.events.any()

    def __call__(self, consensus: Array, tuples: Array) -> Array:
        """Return the responses in `units`, as ``(q, n)``. Events add a coordinate, as yardstick."""
        y = responses(self.h, consensus, tuples).T.copy()
        if not self.is_boolean and self.events.any():
            self.events[self.events] = np.isin(y[self.events], (0, 1)).all(axis=1)
        if not self.units.size:
            self.units = unit_of(y.T)
        if (np.abs(y).max(axis=1) * 1e-70 > self.units).any():
            raise PMCError(
                "the values of h span so many orders of magnitude that its mean rests on a few "
                "extreme points; estimate a probability, a quantile or a logarithm instead"
            )
        y /= self.units[:, np.newaxis]
        return np.vstack([y, consensus[:, 0]]) if self._has_yardstick else y

    def allow_for_rarity(self, cov: Array, spreads: Array) -> tuple[Array, Array]:
        """Raise the noise of fits that happened to meet few events, and drop the yardstick.

        The first fit is the stiffest, and meets the most. Each other is taken to have as high a
        rate, as far as Wilson's upper limit for its own rate allows.
        """
        if not self._has_yardstick:
            return cov, spreads
        variances = np.abs(np.einsum("qjj->qj", cov))
        design = variances[-1] / np.maximum(spreads[-1] ** 2, 1e-300)  # one over the draws counted
        variances, rates, events = variances[:-1], spreads[:-1] ** 2, self.events[:, np.newaxis]
        limits = rates + 4 * design + 2 * np.sqrt(rates * design)
        credible = np.maximum(rates, events * np.minimum(rates[:, :1], limits))
        least = variances[:, :1] * credible * design / np.maximum(rates[:, :1] * design[0], 1e-300)
        missing = events * np.maximum(least - variances, 0)
        return cov[:-1] + missing[:, :, np.newaxis] * np.eye(len(design)), np.sqrt(credible)
