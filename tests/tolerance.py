"""Tolerances for statistical tests, taken from the Monte Carlo error."""

import numpy as np
from scipy import stats

#: The chance that one statistical assertion fails on right code.
FALSE_ALARM = 1e-7


def agrees(value, truth, stderr):
    """Tell whether every value is within its normal error of the truth (Bonferroni)."""
    z = np.abs(np.asarray(value) - truth) / stderr
    return bool(np.all(z <= stats.norm.isf(FALSE_ALARM / (2 * z.size))))


def covers(estimate, truth):
    """Tell whether an Estimate agrees with the truth, by its own standard error."""
    return agrees(estimate.value, truth, estimate.stderr)
