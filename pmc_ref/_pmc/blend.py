"""Weighing the fits against each other, and the error bar that results.

Each fit is the answer, plus noise of known covariance, plus a bias of roughly known size.
Generalised least squares then gives the best blend and its error. The one unknown is a common
multiple of the biases, and the fits' disagreement says how large that is. Picking a single fit
would lose coverage wherever a bias is too small to detect and too large to ignore.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._pmc.bias import Design, bias_covariance
from pmc_ref._pmc.departure import Departure

#: The multiples of the expected biases that are averaged over.
MULTIPLES = 3.0 ** np.arange(-2, 4)


@dataclass(frozen=True, eq=False)
class FitResults:
    """What the fits say of q responses, and all that is known of their errors."""

    values: Array  # (q, fits)
    noise: Array  # (q, fits, fits): their covariances
    designs: Sequence[Design]
    departure: Departure
    shares: Array  # (q, p): how much each response depends on each axis
    spreads: Array  # (q, fits): its standard deviation, which is the unit of its bias


@dataclass(frozen=True, eq=False)
class Blend:
    """The blend of the fits, for each of q responses."""

    value: Array
    stderr: Array
    weights: Array  # (q, fits)
    spread: Array  # the response's standard deviation, in the fit that has most weight


def blend(results: FitResults) -> Blend:
    """Return the best blend of the fits, and its error."""
    values, noise = results.values, results.noise
    shape, dependence = bias_covariance(
        results.designs, results.departure, results.shares, results.spreads
    )
    gaps = values - values[:, -1:]

    # 1. Blend the fits under each multiple. Dependence between the axes can mislead them all
    # alike, so their agreement does not make it any smaller.
    error = _steadied(noise) + np.multiply.outer(MULTIPLES**2, shape)
    error += np.multiply.outer(np.maximum(MULTIPLES, 1) ** 2, dependence)
    precision = np.linalg.inv(error)
    variances = 1 / precision.sum(axis=(2, 3))
    weights = precision.sum(axis=3) * variances[..., np.newaxis]
    shifts = (weights * gaps).sum(axis=2)

    # 2. Weigh each multiple by its prior and by the fits' restricted likelihood.
    misses = gaps - shifts[..., np.newaxis]
    misfit = np.einsum("mqf,mqfg,mqg->mq", misses, precision, misses)
    log_likelihood = -(misfit + np.linalg.slogdet(error)[1] - np.log(variances)) / 2
    freedom, surprise = calibration.SURPRISE_FREEDOM, np.log(MULTIPLES) / calibration.SURPRISE
    log_prior = -(freedom + 1) / 2 * np.log1p(surprise**2 / freedom)
    posterior = special.softmax(log_prior[:, np.newaxis] + log_likelihood, axis=0)

    # 3. Average over the multiples. Their disagreement is part of the error.
    shift = (posterior * shifts).sum(axis=0)
    variance = (posterior * (variances + (shifts - shift) ** 2)).sum(axis=0)
    weights = np.einsum("mq,mqf->qf", posterior, weights)
    variance *= noise.any(axis=(1, 2)) | gaps.any(axis=1)  # a constant is known exactly
    spread = np.choose(weights.argmax(axis=1), results.spreads.T)
    return Blend(values[:, -1] + shift, np.sqrt(variance), weights, spread)


def _steadied(cov: Array) -> Array:
    """Raise the least eigenvalues of each correlation matrix to `LEAST_NOISE`."""
    sd = np.sqrt(np.einsum("qff->qf", cov) + 1e-40)
    scales = sd[:, :, np.newaxis] * sd[:, np.newaxis, :]
    values, vectors = np.linalg.eigh(np.where(np.eye(sd.shape[1]), 1, cov / scales))
    raised = vectors * np.maximum(values, calibration.LEAST_NOISE)[:, np.newaxis]
    return np.asarray(raised @ vectors.swapaxes(1, 2) * scales)
