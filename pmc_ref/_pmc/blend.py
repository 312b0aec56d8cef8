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

#: The multiples of the expected biases that are averaged over.
MULTIPLES = 3.0 ** np.arange(-2, 4)


@dataclass(frozen=True, eq=False)
class Blend:
    """The blend of the fits, for each of q responses."""

    value: Array
    stderr: Array
    weights: Array  # (q, fits)


def blend(values: Array, noise: Array, bias: Array) -> Blend:
    """Blend `values` ``(q, fits)``, given covariances ``(q, fits, fits)`` of their two errors."""
    gaps = values - values[:, -1:]

    # 1. Blend the fits under each multiple.
    error = _steadied(noise) + np.multiply.outer(MULTIPLES**2, bias)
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
    return Blend(values[:, -1] + shift, np.sqrt(variance), weights)


def bias_covariance(sizes: Array, kinds: Sequence[str]) -> Array:
    """Turn the `sizes` ``(sources, q, fits)`` of independent sources of bias into a covariance.

    Fits whose biases are of like size tend to err alike, and more so if their `kinds` are the
    same.
    """
    first, second = sizes[..., np.newaxis], sizes[..., np.newaxis, :]
    ratio = np.minimum(first, second) / (np.maximum(first, second) + 1e-300)
    kinship = np.where(np.array(kinds)[:, np.newaxis] == kinds, 1, calibration.ACROSS_KINDS)
    return np.asarray(kinship * (first * second * ratio**calibration.LIKENESS).sum(axis=0))


def _steadied(cov: Array) -> Array:
    """Raise the least eigenvalues of each correlation matrix to `LEAST_NOISE`."""
    sd = np.sqrt(np.einsum("qff->qf", cov) + 1e-40)
    scales = sd[:, :, np.newaxis] * sd[:, np.newaxis, :]
    values, vectors = np.linalg.eigh(np.where(np.eye(sd.shape[1]), 1, cov / scales))
    raised = vectors * np.maximum(values, calibration.LEAST_NOISE)[:, np.newaxis]
    return np.asarray(raised @ vectors.swapaxes(1, 2) * scales)
