"""How far the factors are from Gaussian where their product lies: the doubt about global fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._stats.overlap import Cloud


@dataclass(frozen=True)
class Doubt:
    """The bias to expect of a linear fit, before any fit is seen."""

    size: float  # in standard deviations of h
    edginess: float  # from 1, for Gaussian factors, to 2, for ones with an edge or several modes
    proven: bool  # whether the factors are beyond doubt not Gaussian


def doubt(
    points: Sequence[Array], clouds: Sequence[Cloud], times: Sequence[float], centre: Array
) -> Doubt:
    """Judge the factors by their multivariate skewness and kurtosis.

    In an Edgeworth series these tilt a log density by about κ3 r / 2 and κ4 r^(3/2) / 6, where
    r - 1 is the squared distance from its mean, per column. A skew too slight to detect can
    still matter, so the doubt never falls below the noise of this judgement.
    """
    terms, noises, columns, edginess = [], [], [], 1.0
    for x, cloud, time in zip(points, clouds, times, strict=True):
        n, p = x.shape
        unit = linalg.solve_triangular(np.linalg.cholesky(cloud.cov), np.eye(p), lower=True)
        z = (x - cloud.mean) @ unit.T
        squares = np.einsum("np,np->n", z, z)
        skew = np.mean((squares @ z / n) ** 2)  # κ3², averaged over directions
        kurtosis = squares @ squares / (n * p) - (p + 2) * (n - 1) ** 3 / (n**2 * (n + 1))
        # Autocorrelation alone can shift it by this much.
        slack = 2 * (p + 2) * (time - 1) / n
        kurtosis -= np.clip(kurtosis, -slack, slack)
        # Long tails raise both without limit, but do only so much harm.
        seen = np.array([skew / (1 + skew / 2), (kurtosis / (1 + max(kurtosis, -1.5) / 3)) ** 2])
        by_chance = np.array([2, 8 / p]) * (p + 2) * time / n
        # Pearson's ratio: 2/3 for a Gaussian, and over 1 for a uniform, or two modes.
        edginess = max(edginess, 1.5 * (2 + skew - by_chance[0]) / max(3 + kurtosis, 1))
        r = 1 + np.mean((unit @ (centre - cloud.mean)) ** 2)
        reach = np.array([r**2 / 4, r**3 / 36])
        terms.append(reach * (seen - by_chance))
        column_term, column_edginess = _each_column(
            (x - cloud.mean) / np.diag(cloud.cov) ** 0.5, time
        )
        columns.append(column_term)
        edginess = max(edginess, column_edginess)
        noises.append(2 * (reach * by_chance) ** 2 / [p, 1])
    square, noise = np.sum(terms) / len(points), np.sqrt(np.sum(noises)) / len(points)
    # Each term is about chi-squared, so its tail is long: 20 standard deviations is 1 in 10^7.
    proven = (np.sum(terms, axis=0) > 20 * np.sqrt(np.sum(noises, axis=0))).any()
    # Each further factor takes such a column's product further from a Gaussian's.
    worst = (len(points) - 1) * np.mean(columns, axis=0).max()
    size = 0.6 * float(max(square, noise, worst)) ** 0.5
    return Doubt(size, min(edginess, 2), bool(proven or worst > 0.01))


def _each_column(u: Array, time: float) -> tuple[Array, float]:
    """Find columns that are plainly flat or lopsided, which averages over directions would hide.

    Return the squared doubt of each standardised column in `u`, and the largest edginess.
    """
    error, squares = np.sqrt(time / len(u)), u**2
    skew = np.abs(np.einsum("np,np->p", squares, u)) / len(u) - 0.5 - 10 * error
    fourth = np.einsum("np,np->p", squares, squares) / len(u) * (1 + 6.5 * error)
    lopsided = skew.clip(0) ** 2 / (1 + skew**2 / 2)
    return np.asarray(lopsided + (1 - 3 / fourth.clip(1.5, 3)) ** 2) / 4, 3 / fourth.min()
