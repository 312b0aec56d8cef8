"""A product of factors as weighted points: its expectations, quantiles and draws."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from pmc_ref._core.checks import (
    Array,
    PointFunction,
    as_array,
    as_count,
    check_rng,
    evaluate_h,
    show,
    unit_of,
)
from pmc_ref.errors import PMCError
from pmc_ref.fusion._integrate import WeightedPoints
from pmc_ref.fusion._summary import Summary
from pmc_ref.results import Estimate

#: Error bars are worked out for about this many numbers at once, which bounds the memory.
BATCH = 2**21


class ModelError(Protocol):
    """The error that comes from integrating fitted densities in place of the true ones."""

    def variance(self, deviations: Array) -> tuple[Array, bool]:
        """Return the squared error ``(q,)`` of means, and whether any rests on extrapolation.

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
    """

    names: tuple[str, ...] | None
    method: str
    summaries: tuple[Summary, ...]
    overlap: Array | None = None
    extrapolated: bool = False
    _points: WeightedPoints
    _model_error: ModelError | None = None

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
        values = self._evaluate(h)
        flat = values.reshape(len(values), -1).astype(float)
        unit = unit_of(flat)
        flat /= unit
        value = self._points.mean(flat)
        pulls = self._points.weights[:, None] * (flat - value)
        scale = np.abs(pulls).sum(axis=0) + 1e-300
        indicator = ((flat == flat.min(axis=0)) | (flat == flat.max(axis=0))).all(axis=0)
        if (((pulls / scale) ** 2).sum(axis=0) > 0.05)[~indicator].any():
            raise PMCError(
                "the mean of h rests on a few extreme points, and may not exist; "
                "estimate a probability, a quantile or a bounded function instead"
            )
        stderr, extrapolated = self._stderr(flat - value)
        # An event that no point met may only be rare.
        unmet = np.ptp(flat, axis=0) == 0 if values.dtype == bool else ~flat.any(axis=0)
        stderr[unmet] = 1 / len(flat)
        spread = (pulls * (flat - value)).sum(axis=0)
        sizes = spread[stderr > 0] / stderr[stderr > 0] ** 2
        effective = float(sizes[sizes > 1e-9].min()) if (sizes > 1e-9).any() else None
        shape = values.shape[1:]
        result = self._result(*((x * unit).reshape(shape)[()] for x in (value, stderr)))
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
        levels = as_array(probabilities, "probabilities")
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise PMCError(f"probabilities must be a list between 0 and 1, not {probabilities!r}")
        x, weights = self._points.x, self._points.weights

        def inverse(levels: Array) -> Array:
            columns = zip(x.T, levels.T, strict=True)
            return np.column_stack([_quantiles(column, weights, q) for column, q in columns])

        grid = np.repeat(levels.reshape(-1, 1), self.dim, axis=1)
        value, errors = inverse(grid), []
        for part in np.array_split(value, min(1 + len(x) * value.size // BATCH, len(value))):
            below = (x[:, None] <= part).reshape(len(x), -1).astype(float)
            errors.append(self._stderr(below - weights @ below)[0])
        error = np.concatenate(errors).reshape(grid.shape) + 0.1 / len(x)
        stderr = (inverse(grid + 2 * error) - inverse(grid - 2 * error)) / 4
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
        mean = self.estimate()
        variance = self.estimate(lambda x: (x - mean.value) ** 2)
        sd = np.sqrt(variance.value)
        return {
            "mean": mean,
            "sd": replace(variance, value=sd, stderr=variance.stderr / (2 * sd)),
            "quantiles": self.quantiles(probabilities),
        }

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return `size` draws ``(size, p)`` of the product, by resampling weighted points.

        They share the product's own error, so take error bars from `estimate`, not from their
        scatter.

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
            batches = [source.independent(20_000, rng) for _ in range(count // 20_000)]
            x, log_weights = (np.concatenate(part) for part in zip(*batches, strict=True))
            weights = special.softmax(log_weights)
        order = rng.permutation(len(x))
        ticks = (np.arange(size) + rng.random()) / size
        return x[rng.permutation(order[np.searchsorted(np.cumsum(weights[order])[:-1], ticks)])]

    def _evaluate(self, h: PointFunction | None) -> NDArray[Any]:
        """Return h at the points. It may be undefined in a fit's far tail, past all the draws."""
        x, weights = self._points.x, self._points.weights
        values = evaluate_h(h, x, finite=False)
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not bad.any():
            return values
        leaked = self._model_error and self._model_error.outside()[bad].all()
        if leaked and not np.isinf(values).any() and weights[bad].sum() < 1e-5:
            return values[np.where(bad, np.argmin(bad), np.arange(len(bad)))]
        worst = np.argmax(bad * weights)
        raise PMCError(
            f"h returned {show(values[worst])} at the point {show(x[worst])}; it must be "
            "finite wherever the product has mass. If the support ends before that, give bounds"
        )

    def _stderr(self, deviations: Array) -> tuple[Array, bool]:
        """Return the standard errors of means, and whether any rests on extrapolation."""
        variance = self._points.variance(deviations)
        if self._model_error is None:
            return np.sqrt(variance), False
        added, extrapolated = self._model_error.variance(deviations)
        return np.sqrt(variance + added), self.extrapolated or extrapolated

    def _result(self, value: Array, stderr: Array) -> Estimate:
        overlap = None if self.overlap is None else self.overlap.copy()
        return Estimate(value, stderr, self.method, None, overlap, self.extrapolated, self.names)

    def __repr__(self) -> str:
        overlap = "" if self.overlap is None else f", least overlap={self.overlap.min():.2g}"
        note = ", extrapolated" if self.extrapolated else ""
        return f"Product({len(self.summaries)} factors, p={self.dim}{overlap}{note})"


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    order = np.argsort(values)
    return np.asarray(
        np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])
    )
