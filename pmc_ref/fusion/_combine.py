"""From summaries to their product: expectations, quantiles and draws."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._checks import Array, PointFunction, as_array, as_count, check_rng, evaluate_h
from pmc_ref._factors import brief
from pmc_ref._overlap import OVERLAP_ADVICE, Cloud, require_common_range, require_overlap
from pmc_ref.errors import OverlapError, PMCError
from pmc_ref.fusion._integrate import Integrand, adapt
from pmc_ref.fusion._summary import Summary
from pmc_ref.results import Estimate

#: The integral is repeated with this many random shifts, to measure its own error.
REPEATS = 8

_PRIOR_ADVICE = (
    "Check that every factor really contains the whole of shared_prior; if the prior outweighs "
    "the data, sample the shards again with the prior to the power 1/K"
)


class Product:
    """The product of the factors' fitted densities, from `combine`, `fuse` or `sample_shards`.

    Attributes
    ----------
    summaries : tuple of Summary
        The factors.
    names : tuple of str or None
        The columns' names, in the first factor's order.
    overlap : ndarray, shape (K,)
        The share of each factor's draws that lie further from its mean than the product's centre.
    extrapolated : bool
        Whether some factor has almost no draws where the product lies.
    """

    def __init__(self, integrand: Integrand, rng: np.random.Generator) -> None:
        self.summaries = tuple(integrand.summaries)
        self.names = self.summaries[0].names
        clouds = [
            Cloud(c.mean[j], c.cov[j][:, j], c.radii, c.low[j], c.high[j])
            for c, j in zip((s._cloud for s in self.summaries), integrand.inverses, strict=True)
        ]
        require_common_range(clouds)
        if not (integrand.low < integrand.high).all():
            raise OverlapError(f"the factors' supports do not overlap. {OVERLAP_ADVICE}")

        self._integrand = integrand
        self._proposal, efficiency = adapt(integrand, rng)
        draws = min(summary.effective_draws for summary in self.summaries)
        size = 2 ** round(np.log2(np.clip(draws / (2 * efficiency**2 + 1e-9), 2**13, 2**17)))
        runs = [self._proposal.sample(size // REPEATS, rng) for _ in range(REPEATS)]
        y, log_proposal = (np.concatenate(part) for part in zip(*runs, strict=True))
        log_densities, beyond = integrand(y, rival=True)
        log_weights = log_densities - log_proposal
        if np.isinf(log_weights[0]).all():
            raise PMCError(f"shared_prior is zero wherever the factors overlap. {_PRIOR_ADVICE}")
        weights = special.softmax(log_weights, axis=1)
        kept = weights[0] > 1e-12  # so h never sees the far tails, where it may be undefined
        self._x = integrand.points(y[kept])
        self._weights = weights[:, kept] + 1e-300
        self._weights /= self._weights.sum(axis=1, keepdims=True)
        self._runs = np.repeat(np.arange(REPEATS), len(y) // REPEATS)[kept]
        self._log_bound = _quantiles(log_weights[0, kept], self._weights[0], np.array(0.999))

        try:
            self.overlap = require_overlap(clouds, self._weights[0] @ self._x)
            _require_draws_nearby(beyond @ weights[0])
            if (weights[0] ** 2).sum() > 0.01:
                raise PMCError(
                    "the fitted product is too irregular to integrate: it rests on fewer than 100 "
                    "points. Give bounds if the support has edges, or use product.estimate"
                )
        except PMCError as error:
            if integrand.prior is None:
                raise
            raise OverlapError(
                "with shared_prior divided out, the product is improper or lies beyond the draws. "
                f"{_PRIOR_ADVICE}. In detail: {error}",
                getattr(error, "factors", ()),
            ) from None
        self.extrapolated = self._lies_between_draws(clouds)
        if integrand.prior:
            self._require_stable()

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E^*[h(X)]` under the product, with its standard error.

        A change :math:`\delta` in a factor's coefficients moves the estimate by
        :math:`\mathrm{Cov}^*(h, T) \cdot \delta`, which turns each block's noise into sampling
        error. The model's error is judged by the distance to the richer rival fits.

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
        values = evaluate_h(h, self._x)
        flat = values.reshape(len(values), -1).astype(float)
        value, stderr = self._average(flat)
        spread = self._weights[0] @ (flat - value) ** 2
        if values.dtype == bool:  # an event that no point met may only be rare
            stderr[np.ptp(flat, axis=0) == 0] = 1 / len(flat)
        sizes = spread[stderr > 0] / stderr[stderr > 0] ** 2
        effective = float(sizes[sizes > 1e-9].min()) if (sizes > 1e-9).any() else None
        shape = values.shape[1:]
        return self._result(value.reshape(shape)[()], stderr.reshape(shape)[()], effective)

    def quantiles(self, probabilities: Any) -> Estimate:
        """Estimate each coordinate's quantiles, as ``(len(probabilities), p)``.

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
        levels = np.atleast_1d(as_array(probabilities, "probabilities"))
        if levels.ndim != 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise PMCError(f"probabilities must be a list between 0 and 1, not {probabilities!r}")

        def inverse(levels: Array) -> Array:
            columns = zip(self._x.T, levels.T, strict=True)
            return np.column_stack([_quantiles(x, self._weights[0], q) for x, q in columns])

        grid = np.repeat(levels[:, None], self._x.shape[1], axis=1)
        value = inverse(grid)
        below = (self._x[:, None] <= value).reshape(len(self._x), -1)
        errors = self._average(below.astype(float))[1].reshape(grid.shape) + 0.1 / len(self._x)
        return self._result(value, (inverse(grid + 2 * errors) - inverse(grid - 2 * errors)) / 4)

    def sample(self, size: int, *, rng: np.random.Generator) -> Array:
        """Return `size` independent draws ``(size, p)`` of the fitted product, by rejection.

        They share the fit's error, so take error bars from `estimate`, not from their scatter.

        Examples
        --------
        >>> from pmc_ref import fusion
        >>> rng = np.random.default_rng(0)
        >>> fusion.fuse(rng.normal(size=(1000, 3, 2)), rng=rng).sample(500, rng=rng).shape
        (500, 2)
        """
        check_rng(rng)
        size = as_count(size, "size")
        proposal, accepted, count = self._proposal, [], 0
        while count < size:
            counts = rng.multinomial(min(2 * size + 1000, 20_000), proposal.weights)
            runs = zip(counts, proposal.means, proposal.roots, strict=True)
            y = np.vstack([m + rng.normal(size=(n, len(m))) @ root.T for n, m, root in runs])
            log_ratio = self._integrand(y)[0][0] - proposal.evaluate(y)[0] - self._log_bound
            accepted.append(rng.permutation(y[-rng.exponential(size=len(y)) < log_ratio]))
            count += len(accepted[-1])
        return self._integrand.points(np.concatenate(accepted)[:size])

    def _average(self, values: Array) -> tuple[Array, Array]:
        """Return the mean of each column of ``(n, q)`` under the product, and its error."""
        value, rival = self._weights @ values
        pulls = self._weights[0][:, None] * (values - value)
        # Blocks are summed across factors before squaring, which allows for a shared seed.
        shifts: Any = 0.0
        rival_shifts: Any = 0.0
        for k, summary in enumerate(self.summaries):
            model, z = summary._model, self._integrand.warped(k, self._x)[0]
            slopes: Any = sum(terms @ pulls[part] for part, _, terms in model.terms(z))
            shifts += model.noise @ slopes[: model.noise.shape[1]]
            rival_shifts += model.rival_noise @ slopes
        runs = np.array([pulls[self._runs == run].sum(axis=0) for run in range(REPEATS)])
        variance = (shifts**2).sum(axis=0) + REPEATS * runs.var(axis=0, ddof=1)
        # The gap to the rival is bias plus noise. The more its noise would swamp the sampling
        # error, the more of it is taken off.
        noise = (rival_shifts**2).sum(axis=0)
        bias_squared = np.maximum((rival - value) ** 2 - noise**2 / (noise + variance + 1e-300), 0)
        return value, np.sqrt(variance + bias_squared)

    def _lies_between_draws(self, clouds: list[Cloud]) -> bool:
        """Tell whether some factor has under ten draws in the product's bulk, were both normal."""
        centred = self._x - self._weights[0] @ self._x
        log_volume = np.linalg.slogdet((self._weights[0] * centred.T) @ centred)[1] / 2
        for summary, cloud, share in zip(self.summaries, clouds, self.overlap, strict=True):
            log_share = log_volume - np.linalg.slogdet(cloud.cov)[1] / 2
            if np.log(summary.size * share + 1e-100) + min(log_share, 0) < np.log(10):
                return True
        return False

    def _require_stable(self) -> None:
        variance, stderr = self._average((self._x - self._weights[0] @ self._x) ** 2)
        if (ratios := stderr / variance).max() > 0.3:
            j = int(ratios.argmax())
            raise PMCError(
                f"with shared_prior divided out, the product is unstable: the variance of column "
                f"{self.names[j] if self.names else j} is uncertain by {ratios[j]:.0%}. "
                + _PRIOR_ADVICE
            )

    def _result(self, value: Array, stderr: Array, effective: float | None = None) -> Estimate:
        method = "fusion: " + brief(list(dict.fromkeys(s.method for s in self.summaries)), 4)
        return Estimate(
            value, stderr, method, effective, self.overlap.copy(), self.extrapolated, self.names
        )

    def __repr__(self) -> str:
        note = ", extrapolated" if self.extrapolated else ""
        return (
            f"Product({len(self.summaries)} factors, p={self._x.shape[1]}, "
            f"least overlap={self.overlap.min():.2g}{note})"
        )


def combine(
    summaries: Iterable[Summary],
    *,
    rng: np.random.Generator,
    shared_prior: PointFunction | None = None,
) -> Product:
    r"""Multiply the densities that `summarize` fitted.

    .. math:: \pi^*(x) \propto f_1(x) \cdots f_K(x) \big/ \mathrm{prior}(x)^{K - 1}

    is integrated by importance sampling, from a mixture that starts at every mode of the product
    and adapts to it.

    Parameters
    ----------
    summaries : sequence of Summary
        Two or more, with the same columns, in any order if named, and the same bounds.
    rng : numpy.random.Generator
        The source of randomness.
    shared_prior : callable, optional
        A log density, from ``(n, p)`` to ``(n,)``, that every factor contains whole. Leave it out
        if each shard took the prior to the power 1/K.

    Returns
    -------
    Product
        With ``estimate(h)``, ``quantiles(probabilities)`` and ``sample(size, rng=rng)``.

    Raises
    ------
    OverlapError
        If the product lies outside some factor's draws, or is improper.
    PMCError
        If the summaries do not match, or dividing by `shared_prior` is unstable.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance sampling in general mixture
    classes", Statistics and Computing 18.

    Examples
    --------
    The product of N(0, 1) and N(2, 1) has mean 1.

    >>> from pmc_ref.fusion import summarize
    >>> rng = np.random.default_rng(0)
    >>> summaries = [summarize(rng.normal(mean, 1, 10_000), rng=rng) for mean in (0, 2)]
    >>> print(combine(summaries, rng=rng).estimate().value.round(1))
    [1.]
    """
    check_rng(rng)
    factors = list(summaries) if isinstance(summaries, Iterable) else [summaries]
    for k, summary in enumerate(factors):
        if not isinstance(summary, Summary):
            raise PMCError(
                f"summaries must hold Summary objects, but item {k} is a {type(summary).__name__}; "
                "use summarize for draws and Summary.load for a file"
            )
        _require_match(factors[0], summary, k)
    if len(factors) < 2:
        raise PMCError(f"a product needs at least two summaries, not {len(factors)}")
    return Product(Integrand(factors, shared_prior), rng)


def _require_match(first: Summary, other: Summary, k: int) -> None:
    def columns(summary: Summary) -> str:
        return (
            f"columns {brief(summary.names)}" if summary.names else f"{summary.dim} unnamed columns"
        )

    if first.dim != other.dim or set(first.names or ()) != set(other.names or ()):
        raise PMCError(
            f"summary 0 has {columns(first)}, but summary {k} has {columns(other)}; "
            "summarize every factor with the same columns"
        )
    for j, label in enumerate(first.names or range(first.dim)):
        ours, theirs = first.bounds[j], other.bounds[other.names.index(label) if other.names else j]
        if (ours != theirs).any():
            raise PMCError(
                f"column {label!r} has bounds {tuple(ours.tolist())} in summary 0, but "
                f"{tuple(theirs.tolist())} in summary {k}; summarize every factor with the same bounds"
            )


def _require_draws_nearby(shares: Array) -> None:
    """Refuse a product that sits in a gap of some factor, such as between two of its modes."""
    if outside := np.flatnonzero(shares > 0.5).tolist():
        raise OverlapError(
            f"the factors do not overlap: {shares[outside].min():.0%} of their product lies where "
            f"factor {brief(outside)} has no draws, or the product is improper. {OVERLAP_ADVICE}",
            outside,
        )


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    order = np.argsort(values)
    return np.asarray(
        np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])
    )
