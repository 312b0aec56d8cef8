"""A product of factors as weighted points: its expectations, quantiles and draws."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from pmc_ref._core.checks import Array, PointFunction, as_count, check_rng, evaluate_h, show
from pmc_ref._stats import means
from pmc_ref._stats.quantiles import (
    as_probabilities,
    mean_and_sd,
    quantile_errors,
    weighted_quantiles,
)
from pmc_ref._stats.weights import systematic_resample
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion._points import WeightedPoints
from pmc_ref.fusion._summary import Summary
from pmc_ref.results import Estimate

#: Error bars are worked out for about this many numbers at once, which bounds the memory.
BATCH = 2**21
#: With more quantiles than this, the errors of their probabilities are interpolated.
MOST_LEVELS = 41
#: Tails are judged no further out than this many draws would go, well short of the last points.
MOST_REACH = 1e7


class ModelError(Protocol):
    """The error that comes from integrating fitted densities in place of the true ones."""

    @property
    def worth(self) -> float:
        """How many independent draws of the product the fits are worth."""

    def variance(self, deviations: Array) -> tuple[Array, Array]:
        """Return the squared error ``(q,)`` of means, and a further error from extrapolation.

        `deviations` ``(n, q)`` holds h minus its mean, at each of the product's points.
        """

    def outside(self) -> NDArray[np.bool_]:
        """Tell which of the product's points may lie outside the true support."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Product:
    """The product of the factors, from `combine`, `fuse`, `refine` or `sample_shards`.

    Attributes
    ----------
    names : tuple of str or None
        The columns' names, in the first factor's order.
    method : str
        What produced it.
    summaries : tuple of Summary
        The factors that were fitted to draws.
    overlap : ndarray of shape (K,), or None
        The share of each factor's draws that lie further from its mean than the product's centre.
    extrapolated : bool
        Whether the answer rests on a fit where some factor has almost no draws.
    log_normalizer : Estimate or None
        After refining, the log of the integral of the product of the log densities as given.
    rounds : int
        How many times each shard was asked for its log densities. It is 0 without refining.
    notes : tuple of str
        How `fuse` read the factors, such as which column was taken for weights.
    """

    names: tuple[str, ...] | None
    method: str
    summaries: tuple[Summary, ...]
    overlap: Array | None = None
    extrapolated: bool = False
    log_normalizer: Estimate | None = None
    rounds: int = 0
    _points: WeightedPoints
    notes: tuple[str, ...] = ()
    _model_error: ModelError | None = None
    _bounds: Array | None = None  # those that refining kept to

    @property
    def dim(self) -> int:
        """The number of columns."""
        return int(self._points.x.shape[1])

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E^*[h(X)]` under the product, with its standard error.

        Parameters
        ----------
        h : callable, optional
            Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> product = fusion.fuse([rng.normal(0, sd, 10_000) for sd in (1, 2)], rng=rng)
        >>> print(product.estimate(lambda x: x[:, 0] ** 2).value.round(1))
        0.8
        """
        points, values = self._points, self._evaluate(h)
        flat = values.reshape(len(values), -1).astype(float)
        unit = means.unit_of(flat)
        flat /= unit
        value = points.mean(flat)
        flat -= value
        means.require_mean(flat, points.weights, self._reach(flat))
        stderr, beyond = self._stderr(flat)
        stderr = np.hypot(stderr * means.rarity_widening(flat, points.weights, stderr), beyond)
        extrapolated = self.extrapolated or bool(beyond.any())
        effective = means.effective_draws(points.weights @ flat**2, stderr)
        worth = self._model_error.worth if self._model_error else points.effective
        stderr = stderr * unit + means.unseen_error(h, points.x, values, worth)
        result = self._result(*(x.reshape(values.shape[1:])[()] for x in (value * unit, stderr)))
        return replace(result, effective_draws=effective, extrapolated=extrapolated)

    def quantiles(self, probabilities: ArrayLike = (0.025, 0.5, 0.975)) -> Estimate:
        """Estimate each coordinate's quantiles: ``(len(probabilities), p)``, or ``(p,)`` for one.

        A quantile's error is that of the probability below it, carried back through the quantile
        function (Woodruff, 1952).

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> product = fusion.fuse([rng.random(10_000), rng.random(10_000)], rng=rng, bounds=(0, 1))
        >>> print(product.quantiles([0.1, 0.9]).value[:, 0].round(1))
        [0.1 0.9]
        """
        levels = as_probabilities(probabilities)
        x, weights, wanted = self._points.x, self._points.weights, levels.ravel()

        def inverse(levels: Array) -> Array:
            columns = zip(x.T, np.broadcast_to(levels, (len(levels), self.dim)).T, strict=True)
            return np.column_stack([weighted_quantiles(c, weights, q) for c, q in columns])

        scores = special.ndtri(wanted)
        knots = np.unique(scores)
        if len(knots) > MOST_LEVELS:
            knots = np.linspace(knots[0], knots[-1], MOST_LEVELS)
        at_knots = self._probability_errors(inverse(special.ndtr(knots)[:, None]))
        errors = np.column_stack([np.interp(scores, knots, column) for column in at_knots.T])
        value, stderr = inverse(wanted[:, None]), quantile_errors(inverse, wanted[:, None], errors)
        shape = (*levels.shape, self.dim)
        return self._result(value.reshape(shape), stderr.reshape(shape))

    def summary(self, probabilities: ArrayLike = (0.025, 0.5, 0.975)) -> dict[str, Estimate]:
        """Estimate each coordinate's ``"mean"``, ``"sd"`` and ``"quantiles"``.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> fusion.fuse(rng.normal(size=(20_000, 4, 1)), rng=rng).summary()["sd"].value.round(1)
        array([0.5])
        """
        quantiles = self.quantiles(probabilities)
        mean, sd = mean_and_sd(self.estimate, self._points.mean(self._points.x))
        return {"mean": mean, "sd": sd, "quantiles": quantiles}

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return `size` draws ``(size, p)`` of the product, by resampling weighted points.

        They share the product's own error, so take error bars from `estimate`, not from their
        scatter. A refined product has only the points of its last round, so draws repeat once
        `size` passes about half their number: refine with a larger ``size`` if that matters.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> fusion.fuse(rng.normal(size=(1000, 3, 2)), rng=rng).sample(500, rng=rng).shape
        (500, 2)
        """
        check_rng(rng)
        size = as_count(size, "size")
        x, weights = self._points.x, self._points.weights
        if source := self._points.source:
            # With this many fresh points, hardly any has the weight to be drawn twice.
            count = int(size * min(len(x) * weights.max(), 10)) + 20_000
            batches = [source(20_000, rng) for _ in range(count // 20_000)]
            x, log_weights = (np.concatenate(part) for part in zip(*batches, strict=True))
            weights = special.softmax(log_weights)
        order = rng.permutation(len(x))
        rows = order[systematic_resample(weights[order], size, rng.random())]
        return np.asarray(x[rng.permutation(rows)])

    def _evaluate(self, h: PointFunction | None) -> NDArray[Any]:
        """Return h at the points. It may be undefined in a fit's far tail, past all the draws."""
        x, weights = self._points.x, self._points.weights
        values = evaluate_h(h, x, finite=False)
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not bad.any():
            return values
        leaked = self._model_error and self._model_error.outside()[bad].all()
        if leaked and not np.isinf(values).any() and weights[bad].sum() < 1e-5:
            return np.asarray(values[np.where(bad, np.argmin(bad), np.arange(len(bad)))])
        worst = np.argmax(np.where(bad, weights, -1))
        raise PMCError(
            f"h returned {show(values[worst])} at the point {show(x[worst])}; it must be "
            "finite wherever the product has mass",
            remedies=[Remedy("if the support ends before that, give bounds", "bounds=")],
        )

    def _reach(self, deviations: Array) -> float:
        """Return how many plain draws would see as far into the tails of h as the points do.

        Importance sampling sees far enough to tell a log-normal tail from a power law. A fit's
        tails are only extrapolated, and do not count.
        """
        reach = self._points.effective
        if self._model_error is None:
            furthest = np.argpartition(np.abs(deviations), -10, axis=0)[-10:]
            reach = max(reach, 1 / self._points.weights[furthest].mean(axis=0).max())
        return float(np.clip(reach, means.DRAWS_FOR_SHAPE, MOST_REACH))

    def _probability_errors(self, thresholds: Array) -> Array:
        """Return the errors of the probabilities that each coordinate is below ``(levels, p)``."""
        x, weights, errors = self._points.x, self._points.weights, []
        count = thresholds.size
        for part in np.array_split(np.arange(count), min(1 + len(x) * count // BATCH, count)):
            below = (x[:, part % self.dim] <= thresholds.flat[part]).astype(float)
            errors.append(np.hypot(*self._stderr(below - weights @ below)))
        # No probability is resolved more finely than the weight of a point.
        return np.hypot(np.concatenate(errors), 0.3 / len(x)).reshape(thresholds.shape)

    def _stderr(self, deviations: Array) -> tuple[Array, Array]:
        """Return the standard errors of means, and a further error from extrapolation."""
        variance = self._points.variance(deviations)
        if self._model_error is None:
            return np.sqrt(variance), np.zeros_like(variance)
        added, beyond = self._model_error.variance(deviations)
        return np.sqrt(variance + added), beyond

    def _result(self, value: Array, stderr: Array) -> Estimate:
        overlap = None if self.overlap is None else self.overlap.copy()
        return Estimate(
            value, stderr, self.method, None, overlap, self.extrapolated, self.names, self.notes
        )

    def __repr__(self) -> str:
        if self.overlap is None:
            return f"Product(p={self.dim}, {self.method})"
        note = ", extrapolated" if self.extrapolated else ""
        return (
            f"Product({len(self.summaries)} factors, p={self.dim}, "
            f"least overlap={self.overlap.min():.2g}{note})"
        )
