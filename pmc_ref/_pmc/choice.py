"""Weighing the ladder's fits against each other, and the error bar that results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmc_ref._checks import Array
from pmc_ref._pmc.ladder import Rung


@dataclass(frozen=True, eq=False)
class Choice:
    """The weighted fit of each of q responses."""

    value: Array
    stderr: Array
    bias: Array  # the part of `stderr` that allows for bias which no fit has removed
    weights: Array  # (q, fits)


def choose(rungs: Sequence[Rung], values: Array, cov: Array) -> Choice:
    """Prefer the simplest fit that no finer one contradicts: Lepski's rule, with soft edges.

    A hard choice loses coverage where a bias is too small to detect and too large to ignore.
    So each fit gets odds of being wrong, and its weight passes to the finer fits by those odds.
    `values` is ``(q, fits)``, from stiff to flexible, and `cov` is ``(q, fits, fits)``.
    """
    variance = np.einsum("qjj->qj", cov)
    variance = np.maximum(variance, 1e-12 * variance.max(axis=1, keepdims=True) + 1e-200)
    coarse, fine = variance[:, :, np.newaxis], variance[:, np.newaxis, :]
    gaps = (values[:, :, np.newaxis] - values[:, np.newaxis, :]) ** 2
    # The variance of each gap. A small one is a difference of large numbers, so it gets a floor.
    noise = np.maximum(coarse + fine - 2 * cov, 0.05 * np.maximum(coarse, fine))

    # 1. Where the fits have moved by more than noise, expect some of that movement still to come.
    moved = np.maximum(gaps - noise / 2, 0)
    bias = np.array([rung.leftover for rung in rungs]) ** 2 * moved[:, 0]
    for j in range(1, len(rungs)):
        if rungs[j].keep < 1 or rungs[j - 1].local:
            bias[:, j] += 0.5 * moved[:, j - 1, j]

    # 2. The odds against a fit grow with its gap from a finer fit, and fall with that fit's cost.
    # Slight skew is common, so between global fits they start about even.
    risk = variance + bias
    cost = np.clip(risk[:, np.newaxis, :] / risk[:, :, np.newaxis], 1e-30, 1e30)
    is_global = np.array([rung.keep == 1 and not rung.local for rung in rungs])
    prior = np.where(is_global, 1.2 / (1 + (cost / 12) ** 2), 0.8 / cost**1.5)
    odds = np.triu(prior * np.exp(0.35 * np.minimum(gaps, 1000 * noise) / noise), 1).max(axis=2)

    # 3. Each fit keeps a share of the weight that reaches it.
    passed_on = np.cumprod(odds / (1 + odds), axis=1)
    weights = -np.diff(passed_on, axis=1, prepend=1)
    value = values[:, 0] + (weights * (values - values[:, :1])).sum(axis=1)

    # 4. The error is sampling error, the fits' disagreement, and the bias still expected.
    sampling = np.einsum("qj,qjk,qk->q", weights, cov, weights)
    disagreement = (weights * (values - value[:, np.newaxis]) ** 2).sum(axis=1)
    expected = (weights * np.sqrt(bias)).sum(axis=1)
    stderr = np.sqrt(np.maximum(sampling, 0) + disagreement + expected**2)
    return Choice(value, stderr, expected, weights)
