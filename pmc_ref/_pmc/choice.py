"""Weighing the ladder's fits against each other, and the error bar that results.

Each fit is the answer, plus noise of known covariance, plus a bias that shrinks up the ladder.
If the bias's size and its rate of shrinking were known, generalised least squares would give the
best blend of the fits and its error. They are not, so a few hypotheses about them are averaged, by
how well each explains the fits. A hard choice of one fit would lose coverage wherever a bias is
too small to detect and too large to ignore.

The constants here and in `ladder` were set by simulation, for coverage first and accuracy second.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._pmc.doubt import Doubt
from pmc_ref._pmc.ladder import Rung

#: The noise's covariance is itself an estimate. So no contrast between fits is taken to have less
#: than this share of their variance, ...
LEAST_NOISE = 0.1
#: ... and the error bar is widened by this factor.
MARGIN = 1.05


@dataclass(frozen=True, eq=False)
class Choice:
    """The blend of the fits, for each of q responses."""

    value: Array
    stderr: Array
    bias: Array  # the part of `stderr` that allows for bias which no fit has removed
    weights: Array  # (q, fits)


def choose(rungs: Sequence[Rung], values: Array, cov: Array, spread: Array, doubt: Doubt) -> Choice:
    """Blend `values` ``(q, fits)``, whose noise has covariance `cov` ``(q, fits, fits)``.

    `spread` is each response's standard deviation, the unit of `doubt` and of the biases.
    """
    unit = np.where(spread > 0, spread, 1)
    gaps = (values - values[:, -1:]) / unit[:, np.newaxis]
    noise = _steadied(cov / unit[:, np.newaxis, np.newaxis] / unit[:, np.newaxis, np.newaxis])

    # 1. Blend the fits under each hypothesis, and score it by the fits' restricted likelihood.
    blends, variances, scores = [], [], []
    for odds, size, roughness, alike in _hypotheses(doubt):
        biases = np.array([rung.bias(size, roughness) for rung in rungs])
        error = noise + alike * np.outer(biases, biases) + (1 - alike) * np.diag(biases**2)
        precision = np.linalg.inv(error)
        variance = 1 / precision.sum(axis=(1, 2))
        blend = precision.sum(axis=2) * variance[:, np.newaxis]
        misses = gaps - (blend * gaps).sum(axis=1, keepdims=True)
        misfit = np.einsum("qj,qjk,qk->q", misses, precision, misses)
        scores.append(np.log(odds) - (misfit + np.linalg.slogdet(error)[1] - np.log(variance)) / 2)
        blends.append(blend)
        variances.append(variance)

    # 2. Average over the hypotheses. Their disagreement is part of the error.
    belief = special.softmax(scores, axis=0)
    shifts = (np.array(blends) * gaps).sum(axis=2)
    shift = (belief * shifts).sum(axis=0)
    variance = (belief * (variances + (shifts - shift) ** 2)).sum(axis=0)
    weights = np.einsum("hq,hqj->qj", belief, blends)
    bias = np.sqrt(np.maximum(variance - np.einsum("qj,qjk,qk->q", weights, noise, weights), 0))
    return Choice(
        values[:, -1] + unit * shift, MARGIN * spread * np.sqrt(variance), spread * bias, weights
    )


def _hypotheses(doubt: Doubt) -> Iterator[tuple[float, float, float, float]]:
    """Yield prior odds, the linear fit's bias, the share that lingers, and its correlation."""
    edge = doubt.edginess**8
    # Gaussian after all, or else symmetric in a way that suits h.
    yield (0.01 if doubt.proven else 0.1) / edge, 0.04 * doubt.size, 0.25, 0.6
    for odds, multiple in ((1, 1), (0.1, 3), (0.001, 100)):
        yield odds / edge, multiple * doubt.size, 0.25, 0.6  # smooth: the bias soon dies away
        yield odds, multiple * doubt.size, 1, 0.6
        yield odds * 0.3 * edge, multiple * doubt.size, 1, 0.95  # all the fits err alike


def _steadied(cov: Array) -> Array:
    """Raise the least eigenvalues of each correlation matrix to `LEAST_NOISE`."""
    variances = np.abs(np.einsum("qjj->qj", cov))
    # A fit that met no variation has missed a rare value of h, and is no surer than the others.
    largest = np.maximum(variances.max(axis=1, keepdims=True), 1e-30)
    sd = np.sqrt(np.where(variances > 1e-20, variances, largest))
    scales = sd[:, :, np.newaxis] * sd[:, np.newaxis, :]
    values, vectors = np.linalg.eigh(np.where(np.eye(sd.shape[1]), 1, cov / scales))
    raised = vectors * np.maximum(values, LEAST_NOISE)[:, np.newaxis]
    return np.asarray(raised @ vectors.swapaxes(1, 2) * scales)
