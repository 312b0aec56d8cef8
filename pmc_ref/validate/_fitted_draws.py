"""The draws of one fit: reading them in any form, and thinning them until ranks are uniform."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, as_draws
from pmc_ref._stats.convergence import effective_size, fold, normal_scores, split
from pmc_ref._stats.repeats import gather_by, moves, take_rows
from pmc_ref._stats.weights import systematic_resample, unweighted
from pmc_ref.errors import PMCError
from pmc_ref.validate._model import Parameters
from pmc_ref.validate._subject import Impossible

_NAME = "the result of fit"
#: An autocorrelation counts from this many standard errors, in one fit or over all so far.
_SIGNIFICANT = 4.5
#: Draws are kept this many autocorrelation times apart. An autoregression then has 2% of its
#: correlation left.
_SPACING = 2
#: A smaller estimate of the effective size could be far too large.
_TRUSTED_ESS = 20
#: A shorter chain has no effective size, as its halves are too short for an autocorrelation.
_SHORTEST = 8
#: The usual autocorrelation time is this quantile over recent fits. A high one errs towards
#: thinning too much, which costs only power.
_USUAL_QUANTILE = 0.75
#: Fewer fits have no quartile, and more would hardly improve it.
_FEWEST_TIMES, _MOST_TIMES = 4, 100


def read_fit(
    result: Any, parameters: Parameters, continuous: int | None, rng: np.random.Generator
) -> Array:
    """Return a fit's draws as ``(chains, draws, p)``, without weights and with copies adjacent.

    `continuous` is a parameter that has no ties under the prior, so that its ties mark copies.
    """
    draws = _as_draws(result, parameters)
    if draws.values.shape[2] != parameters.dim:
        raise PMCError(
            f"fit returned draws of {draws.values.shape[2]} parameters, but the prior has "
            f"{parameters.dim}; return (draws, p) or (chains, draws, p) for the one data set"
        )
    if (broken := ~np.isfinite(draws.points).all(axis=0)).any():
        name = parameters.names[broken.argmax()]
        raise Impossible(f"a fit gave {name} a draw that is not finite")
    try:
        draws = unweighted(draws, _NAME)
    except PMCError:  # weights on a few draws are for the check to judge, like any other fault
        weights = np.ravel(np.asarray(draws.weights))
        rows = systematic_resample(weights, len(weights), rng.random())
        draws = take_rows(draws, rows[np.newaxis])
    if continuous is not None:
        visits = moves(draws.points[:, continuous])
        if len(np.unique(visits)) < len(visits):
            draws = gather_by(draws, continuous, rng)
    return draws.values


def _as_draws(result: Any, parameters: Parameters) -> Draws:
    keys = [key for key, _, _ in parameters.fields]
    labelled = not isinstance(result, Mapping) or hasattr(result, "data_vars")
    if not keys or labelled or "posterior" in set(result) - set(keys):
        draws = as_draws(result, name=_NAME, finite=False)
        if not (keys and draws.names):
            return draws
        return as_draws(draws, name=_NAME, columns=[str(key) for key in keys], finite=False)
    # The prior has told us each parameter's shape, so the axes before that are chains and draws.
    values = parameters.flatten(result, "fit")
    if values.ndim not in (2, 3):
        raise PMCError("fit must return each parameter as (draws, ...) or (chains, draws, ...)")
    leading, points = values.shape[:-1], values.reshape(-1, parameters.dim)
    others = {k: np.ravel(v) for k, v in result.items() if k not in keys and np.shape(v) == leading}
    weights = None
    if others:  # one of them may hold weights
        table = {"first": np.zeros(len(points)), **others}
        weights = as_draws(table, name=_NAME, columns="first", chains=1, finite=False).weights
    draws = Draws(values) if values.ndim == 3 else as_draws(points, name=_NAME, finite=False)
    return draws if weights is None else replace(draws, weights=weights.reshape(-1, leading[-1]))


class Thinner:
    """Thins each fit's draws, once they or those of earlier fits have shown autocorrelation."""

    def __init__(self) -> None:
        self.has_thinned = False
        self._sum: Any = 0.0
        self._count = 0
        self._times: list[float] = []  # the autocorrelation times of the fits that were thinned

    def __call__(self, chains: Array, rng: np.random.Generator) -> Array:
        """Return nearly independent draws ``(n, p)`` from ``(chains, draws, p)``."""
        count, length, p = chains.shape
        own = _neighbours_agree(chains)
        self._sum, self._count = self._sum + own, self._count + 1
        if max(own.max(), self._sum.max() / np.sqrt(self._count)) < _SIGNIFICANT:
            return chains.reshape(-1, p)
        self.has_thinned = True
        # Earlier fits set the spacing. A chain's own estimate looks best when the chain happens to
        # be too narrow, which would bias the ranks; so it counts only if it is far worse.
        time = count * length / max(_effective_size(chains) if length >= _SHORTEST else 0, 1)
        recent = self._times[-_MOST_TIMES:]
        usual = np.quantile(recent, _USUAL_QUANTILE) if len(recent) >= _FEWEST_TIMES else np.inf
        effective = count * length / max(usual, time / 2)
        self._times.append(time)
        # One draw of a chain has a uniform rank, however slowly the chain mixes.
        kept = int(effective / count / _SPACING) if effective >= _TRUSTED_ESS else 1
        kept = int(np.clip(kept, 1, length))
        places = ((np.arange(kept) + rng.random()) * length / kept).astype(int)
        return chains[:, places].reshape(-1, p)


def _neighbours_agree(chains: Array) -> Array:
    """Return z scores for how often successive draws lie in the same half: upper, or outer."""
    x = np.moveaxis(chains, 2, 0).copy()  # NumPy is far faster along the last axes
    distance = x - np.median(x, axis=(1, 2), keepdims=True)
    outer = np.abs(distance) > np.median(np.abs(distance), axis=(1, 2), keepdims=True)
    halves = np.concatenate([distance > 0, distance < 0, outer])
    shares = halves.mean(axis=(1, 2))
    centred, variance = halves - shares[:, np.newaxis, np.newaxis], shares * (1 - shares)
    products = (centred[..., 1:] * centred[..., :-1]).reshape(len(centred), -1)
    # In a sample this size, independent draws have a correlation of -1 / (size - 1).
    count, size = products.shape[1], x[0].size
    excess = products.sum(axis=1) + count * variance / max(size - 1, 1)
    return np.asarray(excess / np.sqrt(count * variance**2 + 1e-12))


def _effective_size(chains: Array) -> float:
    """Return the least effective size of any parameter's location or spread."""
    columns = [split(x) for x in np.moveaxis(chains, 2, 0) if np.ptp(x)]
    return min((effective_size(normal_scores(y)) for x in columns for y in (x, fold(x))), default=0)
