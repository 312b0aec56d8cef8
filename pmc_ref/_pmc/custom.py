"""Estimates with the user's own consensus, discrepancy or regressor, checked by the default."""

from dataclasses import replace

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, PointFunction, as_array
from pmc_ref._pmc import parts
from pmc_ref._pmc.estimator import Answer, Estimator
from pmc_ref._pmc.pairing import Rows, random_pairings
from pmc_ref._pmc.parts import Regressor, TupleFunction
from pmc_ref._pmc.response import responses
from pmc_ref._pmc.trials import apply_part, check_consensus, check_discrepancy
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate

HALF_SAMPLES = 24


def estimate_with(
    estimator: Estimator,
    h: PointFunction | None,
    consensus: TupleFunction,
    discrepancy: TupleFunction,
    regressor: Regressor | None,
) -> Estimate:
    """Estimate with these parts, and hold the result against the default estimate."""
    tuples = estimator.tuples(next(random_pairings(estimator.sizes, 1, estimator.rng)))
    if consensus is not parts.precision_weighted:
        check_consensus(consensus, tuples)
    if discrepancy is not parts.anchored_differences:
        check_discrepancy(discrepancy, tuples)
    reference = estimator.estimate(h)

    def centre_of(tuples: Array) -> Array:
        if consensus is parts.precision_weighted:
            return estimator.shape.read(tuples)[0]
        return apply_part(consensus, tuples.swapaxes(0, 1), "consensus")

    def read(tuples: Array) -> tuple[Array, Array]:
        return centre_of(tuples), _terms(
            apply_part(discrepancy, tuples.swapaxes(0, 1), "discrepancy")
        )

    linear = discrepancy in (parts.anchored_differences, parts.consecutive_differences)
    if regressor is None:
        own = estimator.estimate(h, read).estimate
    elif regressor is parts.ols and linear and consensus is parts.precision_weighted:
        own = estimator.estimate(h, linear=True).estimate  # the ladder's first rung
    else:
        own = _resampled(estimator, h, consensus, discrepancy, regressor, reference.estimate)
    return _held_against(own, reference)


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
    """Reduce any discrepancy to the ladder's terms: along the way to zero, and in all."""
    centre = d.mean(axis=0)
    pulled = d @ parts.pseudo_inverse(np.atleast_2d(np.cov(d.T)))
    along = pulled @ centre
    return np.array([along, (pulled * d).sum(axis=1), along**2, 0 * along, 0 * along])


def _resampled(
    estimator: Estimator,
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
    rng = estimator.rng

    def fit(kept: list[Rows]) -> Array:
        rows = next(random_pairings([len(k) for k in kept], 1, rng))
        tuples = estimator.tuples(np.array([k[row] for k, row in zip(kept, rows, strict=True)]))
        c = apply_part(consensus, tuples.swapaxes(0, 1), "consensus")
        d = apply_part(discrepancy, tuples.swapaxes(0, 1), "discrepancy")
        return regress(regressor, d, responses(h, c, tuples))

    runs = 2 * int(np.clip(min(np.divide(estimator.sizes, estimator.times)) / 20, 8, 50))
    value = fit([np.arange(size) for size in estimator.sizes])
    halves = []
    for _ in range(HALF_SAMPLES):
        chosen = rng.permutation(runs) < runs // 2
        halves.append(
            fit([np.flatnonzero(chosen[np.arange(n) * runs // n]) for n in estimator.sizes])
        )
    widening = special.stdtrit(1 / (1 / HALF_SAMPLES + 1 / runs), 0.975) / special.ndtri(0.975)
    stderr = widening * np.sqrt(np.mean((np.array(halves) - value) ** 2, axis=0))
    shape = np.shape(like.value)
    name = getattr(regressor, "__name__", type(regressor).__name__)
    return replace(
        like, value=value.reshape(shape)[()], stderr=stderr.reshape(shape)[()], method=name
    )


def _held_against(own: Estimate, reference: Answer) -> Estimate:
    """Refuse a clear lack of fit, and widen the error bar by a slight one."""
    default = reference.estimate
    gap = np.abs(own.value - default.value)
    clear = gap > 5 * np.hypot(own.stderr, default.stderr) + 1e-9 * np.abs(default.value)
    if (wrong := np.ravel(clear & (gap > 0.1 * reference.spread))).any():
        j = int(wrong.argmax())
        raise PMCError(
            f"lack of fit: these parts give {np.ravel(own.value)[j]:.4g} for entry {j} of h, where "
            f"fits that adapt to the draws give {np.ravel(default.value)[j]:.4g} ± "
            f"{np.ravel(default.stderr)[j]:.2g}. Leave out regressor, consensus and discrepancy, "
            "or name a more flexible regressor"
        )
    # The default's own error counts only as far as it is informative about this fit's bias.
    noise = np.maximum(default.stderr**2 - own.stderr**2, 0)
    stderr = np.sqrt(own.stderr**2 + np.maximum(gap**2 - noise / 2, 0))
    scale = np.median(np.ravel(default.stderr + 1e-300) / np.ravel(stderr + 1e-300)) ** 2
    return replace(
        own, stderr=stderr, effective_draws=float(scale * (default.effective_draws or 0))
    )
