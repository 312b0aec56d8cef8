"""Means and quantiles under the product: read every fit, blend them, and refuse weak answers."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from pmc_ref._core.checks import Array, PointFunction
from pmc_ref._pmc import calibration
from pmc_ref._pmc.blend import Blend, FitResults, blend
from pmc_ref._pmc.fits import Fitter
from pmc_ref._pmc.readings import BATCH, Reading, evaluate_near, read_means, read_quantiles
from pmc_ref._pmc.regression import TupleFit
from pmc_ref._stats.means import (
    effective_draws,
    is_mostly_level,
    rarity_widening,
    require_mean,
    unit_of,
    unseen_error,
)
from pmc_ref._stats.overlap import OVERLAP_REMEDIES, overlap
from pmc_ref.errors import MixingError, OverlapError, PMCError, Remedy
from pmc_ref.results import Estimate

#: About this many quantiles are blended at a time, as each holds every block's influence.
MOST_QUANTILES = 300


@dataclass(frozen=True, eq=False)
class Answer:
    """An estimate, before the entries that cannot be given are refused or left blank."""

    estimate: Estimate
    spread: Array  # the error that one exact draw of the product would leave in each entry
    refusals: dict[int, PMCError]  # by position in the flattened value

    def whole(self) -> Estimate:
        """Return the estimate, or raise the first refusal."""
        if self.refusals:
            raise next(iter(self.refusals.values()))
        return self.estimate

    def partial(self) -> Estimate:
        """Return the estimate, with NaN ± inf for each entry that is refused."""
        value, stderr = np.array(self.estimate.value), np.array(self.estimate.stderr)
        value.flat[list(self.refusals)], stderr.flat[list(self.refusals)] = np.nan, np.inf
        return replace(self.estimate, value=value, stderr=stderr)


class Estimator:
    """Some fits of the same factors, from which to read any number of estimates.

    `misfit` is a bias that the linear fit has even for Gaussian factors.
    """

    def __init__(self, fitter: Fitter, fits: Sequence[TupleFit], misfit: float = 0.0) -> None:
        self.departure = replace(fitter.departure, misfit=misfit)
        self.fitter, self.factors, self.fits = fitter, fitter.factors, fits
        self.samples = list(dict.fromkeys(fit.sample for fit in fits))
        #: The consensus points of the least blurred fit, which follow the product roughly.
        self.points = fits[-1].sample.points

    def means(self, h: PointFunction | None) -> Answer:
        """Estimate E[h(X)] under the product."""
        example = evaluate_near(h, self.points[: self.factors.dim + 2], self.factors.points)
        shape, dtype = example.shape[1:], example.dtype
        flat = [self._responses(h, sample.points, example[0].size) for sample in self.samples]
        # The least blurred fit sets the units, unless h is zero throughout it.
        units = np.where(flat[-1].any(axis=1), unit_of(flat[-1].T), unit_of(flat[0].T))
        for responses in flat:
            responses /= units[:, np.newaxis]
            responses.clip(-1e70, 1e70, out=responses)

        readings, places = [], [self.samples.index(fit.sample) for fit in self.fits]
        for fit, i in zip(self.fits, places, strict=True):
            reading = read_means(fit, flat[i])
            if is_mostly_level(flat[i].T).any():
                values = (flat[i].T * units).astype(dtype)
                unseen = unseen_error(h, fit.sample.points, values, fit.effective)
                stderr = reading.stderr * rarity_widening(flat[i].T, None, reading.stderr)
                reading = replace(reading, stderr=stderr + unseen / units)
            readings.append(reading)
        blended = self._blend(readings, flat[-1])
        if dtype == np.bool_:
            blended = replace(blended, value=blended.value.clip(0, 1 / units))
        answer = self._answer(blended, units, shape)

        for j, best in enumerate(blended.weights.argmax(axis=1)):
            name = f"h[{j}]" if len(units) > 1 else "h"
            try:
                require_mean(flat[places[best]][[j]].T, None, self.factors.effective.min(), name)
            except MixingError as error:
                answer.refusals[j] = error
        return answer

    def quantiles(self, levels: Array) -> Answer:
        """Estimate each coordinate's quantiles under the product."""
        factors = self.factors
        units = unit_of(np.sqrt(np.diag(factors.geometry.cov))[np.newaxis])
        coordinates = {sample: (sample.points / units).T.copy() for sample in self.samples}
        # A rounded value stands for its whole cell, and nothing says where in that the mass lies.
        steps = np.zeros(factors.dim)
        for j, lattice in factors.lattices.items():
            steps[j] = lattice.rounding / units[j]
            for x in coordinates.values():
                x[j] += steps[j] * self.fitter.rng.uniform(-0.5, 0.5, x.shape[1])

        wanted = levels.ravel()
        groups = np.array_split(wanted, -(-len(wanted) // max(MOST_QUANTILES // factors.dim, 3)))
        each_fit = [read_quantiles(fit, coordinates[fit.sample], groups) for fit in self.fits]
        least_blurred = coordinates[self.samples[-1]]
        blends = [self._blend(readings, least_blurred) for readings in zip(*each_fit, strict=True)]
        blended = Blend(*map(np.concatenate, zip(*map(astuple, blends), strict=True)))
        # Each level has its own blend. Sorting keeps them from crossing, and reduces the error.
        value = np.sort(blended.value.reshape(len(wanted), -1), axis=0)[wanted.argsort().argsort()]
        blended = replace(blended, value=value.ravel())
        shape = (*levels.shape, factors.dim)
        is_extreme = np.abs(wanted - 0.5).max() > 0.48
        remedies = [Remedy("ask for a less extreme probability")] if is_extreme else []
        answer = self._answer(blended, np.tile(units, len(wanted)), shape, remedies)
        stderr = np.hypot(answer.estimate.stderr, units * steps / np.sqrt(12))
        return replace(answer, estimate=replace(answer.estimate, stderr=stderr))

    def _responses(self, h: PointFunction | None, points: Array, count: int) -> Array:
        """Return the `count` entries of h at n points, as ``(count, n)``."""
        responses, parts = np.empty((count, len(points))), 1 + count * len(points) // BATCH
        pairs = np.array_split(points, parts), np.array_split(responses, parts, axis=1)
        for x, out in zip(*pairs, strict=True):
            out[:] = evaluate_near(h, x, self.factors.points).reshape(len(x), count).T
        return responses

    def _blend(self, readings: Sequence[Reading], responses: Array) -> Blend:
        """Blend the fits. Entry i varies as row i of the last fit's `responses`, going round."""
        values = np.stack([reading.value for reading in readings], axis=1)
        errors = np.stack([reading.stderr for reading in readings], axis=1)
        spreads = np.stack([reading.spread for reading in readings], axis=1)
        designs = [fit.design for fit in self.fits]
        noise = self.factors.blocks.covariance(np.stack([r.sums for r in readings], axis=1), errors)

        shares = np.resize(self._shares_of_axes(responses), (len(values), self.factors.dim))
        spreads = np.maximum(spreads, spreads[:, -1:])
        return blend(FitResults(values, noise, designs, self.departure, shares, spreads))

    def _shares_of_axes(self, responses: Array) -> Array:
        """Return how much each response depends on each axis, ``(q, p)``, as shares of one."""
        few = slice(None, None, 1 + responses.shape[1] // 4000)
        u = _standardised(self.fitter.to_axes @ self.points[few].T)
        y = _standardised(responses[:, few])
        explained = sum((y @ x.T / x.shape[1]) ** 2 for x in (u, _standardised(u**2)))
        explained += calibration.UNEXPLAINED / len(u)
        return np.asarray(explained / np.sum(explained, axis=1, keepdims=True))

    def _answer(
        self,
        blended: Blend,
        units: Array,
        shape: tuple[int, ...],
        remedies: Sequence[Remedy] = (),
    ) -> Answer:
        """Put a blend into the user's units and shape, and refuse the entries worth too little."""
        factors, stderr, spread = self.factors, blended.stderr, blended.spread
        leader = self.fits[int(blended.weights.sum(axis=0).argmax())]
        estimate = Estimate(
            (units * blended.value).reshape(shape)[()],
            (units * stderr).reshape(shape)[()],
            method=leader.design.kind,
            effective_draws=effective_draws(spread**2, stderr) or leader.effective,
            overlap=overlap(factors.clouds, factors.geometry.centre),
            extrapolated=self.fitter.grid.width is None,
            names=factors.names,
            notes=factors.notes,
        )
        is_weak = (spread > 0) & (spread**2 < calibration.FEWEST_EFFECTIVE * stderr**2)
        refusals: dict[int, PMCError] = {
            int(j): OverlapError(
                "too few draws lie where the factors overlap, given their shapes: the answer would "
                f"be worth only {(spread[j] / stderr[j]) ** 2:.2g} exact draws of the product",
                remedies=[*remedies, *OVERLAP_REMEDIES],
            )
            for j in np.flatnonzero(is_weak & (not self.fitter.extrapolate))
        }
        return Answer(estimate, (units * spread).reshape(shape), refusals)


def _standardised(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / (centred.std(axis=1, keepdims=True) + 1e-300))
