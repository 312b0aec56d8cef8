"""Estimates with the user's own consensus, discrepancy or regressor, checked by the default."""

from dataclasses import replace

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, as_array
from pmc_ref._core.linalg import pseudo_inverse
from pmc_ref._pmc import calibration, parts
from pmc_ref._pmc.estimator import Answer, Estimator
from pmc_ref._pmc.fits import Fitter
from pmc_ref._pmc.pairing import Rows, random_pairings
from pmc_ref._pmc.parts import Regressor, TupleFunction
from pmc_ref._pmc.readings import evaluate_near
from pmc_ref._pmc.trials import apply_part, check_consensus, check_discrepancy
from pmc_ref._stats.blocks import widening
from pmc_ref._stats.means import effective_draws
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.results import Estimate


def estimate_with(
    fitter: Fitter,
    h: PointFunction | None,
    default: Answer,
    consensus: TupleFunction | None,
    discrepancy: TupleFunction | None,
    regressor: Regressor | None,
) -> Estimate:
    """Estimate with the parts that are given, and hold the result against the `default`."""
    factors = fitter.factors
    tuples = factors.tuples(next(random_pairings(factors.sizes, 1, fitter.rng)))
    if consensus is not None:
        check_consensus(consensus, tuples)
    if discrepancy is not None:
        check_discrepancy(discrepancy, tuples)
    reference = default.whole()

    def merge(tuples: Array) -> Array:
        if consensus is None:
            return factors.geometry.consensus(tuples)
        return apply_part(consensus, tuples.swapaxes(0, 1), "consensus")

    def terms(tuples: Array, merged: Array) -> Array:
        if discrepancy is None:
            return factors.geometry.terms(tuples, factors.geometry.consensus(tuples))
        return _terms(apply_part(discrepancy, tuples.swapaxes(0, 1), "discrepancy"))

    if regressor is None:
        fits = fitter.fits_with(merge, terms, default.spread.size)
        own = Estimator(fitter, fits, calibration.OWN_PARTS_BIAS).means(h).whole()
    else:
        own = _resampled(
            fitter,
            h,
            consensus or parts.precision_weighted,
            discrepancy or parts.anchored_differences,
            regressor,
            reference,
        )
    return _held_against(own, default)


def regress(regressor: Regressor, discrepancies: Array, y: Array) -> Array:
    """Call a regressor, and check that it gave one finite value for each response."""
    value = as_array(regressor(discrepancies, y.copy()), "the result of regressor").ravel()
    if value.shape != y.shape[1:] or not np.isfinite(value).all():
        raise PMCError(
            f"regressor must return its fit at zero, {y.shape[1]} finite numbers for responses of "
            f"shape {y.shape}; it returned {value.size}, of which {np.isfinite(value).sum()} finite"
        )
    return value


def _terms(d: Array) -> Array:
    """Reduce any discrepancy to three terms: along the way to zero, its size, and a curvature."""
    centre = d.mean(axis=0)
    pulled = d @ pseudo_inverse(np.atleast_2d(np.cov(d.T)))
    along = pulled @ centre
    return np.array([along, (pulled * d).sum(axis=1), along**2])


def _resampled(
    fitter: Fitter,
    h: PointFunction | None,
    consensus: TupleFunction,
    discrepancy: TupleFunction,
    regressor: Regressor,
    like: Estimate,
) -> Estimate:
    """Fit one shuffled pairing. Refits on random halves of the draws give the standard error.

    A half's estimate differs from the whole's by about as much as the whole's does from its mean.
    Halves are made of runs of draws, the same runs in each factor, for chains and shared seeds.
    """
    factors, rng = fitter.factors, fitter.rng

    def fit(kept: list[Rows]) -> Array:
        rows = next(random_pairings([len(k) for k in kept], 1, rng))
        tuples = factors.tuples(np.array([k[row] for k, row in zip(kept, rows, strict=True)]))
        c = apply_part(consensus, tuples.swapaxes(0, 1), "consensus")
        d = apply_part(discrepancy, tuples.swapaxes(0, 1), "discrepancy")
        y = evaluate_near(h, c, factors.points).astype(float)
        return regress(regressor, d, y.reshape(len(c), -1))

    runs = 2 * int(np.clip(min(factors.effective) / 20, 8, 50))
    value = fit([np.arange(size) for size in factors.sizes])
    halves = []
    for _ in range(calibration.HALF_SAMPLES):
        chosen = rng.permutation(runs) < runs // 2
        halves.append(
            fit([np.flatnonzero(chosen[np.arange(n) * runs // n]) for n in factors.sizes])
        )
    freedom = 1 / (1 / calibration.HALF_SAMPLES + 1 / runs)
    stderr = widening(freedom) * np.sqrt(np.mean((np.array(halves) - value) ** 2, axis=0))
    shape = np.shape(like.value)
    name = getattr(regressor, "__name__", type(regressor).__name__)
    return replace(
        like, value=value.reshape(shape)[()], stderr=stderr.reshape(shape)[()], method=name
    )


def _held_against(own: Estimate, reference: Answer) -> Estimate:
    """Refuse a clear lack of fit, and widen the error bar by a slight one."""
    default = reference.estimate
    gap = np.abs(own.value - default.value)
    clear = gap > calibration.CLEAR_MISFIT * np.hypot(own.stderr, default.stderr) + 1e-9 * np.abs(
        default.value
    )
    if (wrong := np.ravel(clear & (gap > calibration.HARMFUL_MISFIT * reference.spread))).any():
        j = int(wrong.argmax())
        raise PMCError(
            f"lack of fit: these parts give {np.ravel(own.value)[j]:.4g} for entry {j} of h, where "
            f"fits that adapt to the draws give {np.ravel(default.value)[j]:.4g} ± "
            f"{np.ravel(default.stderr)[j]:.2g}",
            remedies=[
                Remedy("leave out regressor, consensus and discrepancy"),
                Remedy("name a more flexible regressor"),
            ],
        )
    # The default's own error counts only as far as it is informative about this fit's bias.
    noise = np.maximum(default.stderr**2 - own.stderr**2, 0)
    stderr = np.sqrt(own.stderr**2 + np.maximum(gap**2 - noise / 2, 0))
    worth = effective_draws(np.ravel(reference.spread) ** 2, np.ravel(stderr))
    return replace(own, stderr=stderr, effective_draws=worth)
