r"""What the low frequencies of a chain say about the variance of its mean.

That variance is the spectrum at frequency zero. Usually the spectrum is flat near there. But a slow
component, hidden under fast noise, adds the peak of an autoregression:

.. math:: s(t) \propto 1 + h / (1 + (t / \theta)^2),

where t counts half-cycles in the length of the chain. Each height h and width θ on a grid is
weighed by its likelihood, with the scale integrated out. Given the shape, the error of the mean is
Student's t. So given the contrasts alone, it is a mixture of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array

_HEIGHTS = 2.0 ** np.arange(15)
#: The narrowest peak is that of a component which decays twice in the length of the chain. A much
#: slower one is a constant to the chain, and no method can tell it from a bias.
_WIDTHS = 0.65 * 2.0 ** np.arange(7)
#: The spectrum is taken to be flat unless that has less posterior probability than this.
_LEAST_IF_FLAT = 1e-4


class Spectrum(NamedTuple):
    """For each statistic, the variance of its mean; and what else it could be."""

    variance: Array
    freedom: int
    #: For each shape ``(statistics, shapes)``, its probability and its multiple of `variance`.
    probabilities: Array
    multiples: Array

    @property
    def is_peaked(self) -> NDArray[np.bool_]:
        """Whether each statistic plainly has a slow component."""
        return np.asarray(self.probabilities[:, 0] < _LEAST_IF_FLAT)


def flat_spectrum(contrasts: Array) -> Spectrum:
    """Return the spectrum of contrasts ``(statistics, n)`` that all have the mean's variance."""
    ones = np.ones((len(contrasts), 1))
    return Spectrum(np.mean(contrasts**2, axis=1), contrasts.shape[1], ones, ones)


def fit_spectrum(contrasts: Array, frequencies: Array) -> Spectrum:
    """Weigh the shapes, for contrasts ``(statistics, n)`` at these frequencies."""
    heights, widths = (np.r_[k, x.ravel()] for k, x in enumerate(np.meshgrid(_HEIGHTS, _WIDTHS)))
    shapes = 1 + heights / (1 + np.divide.outer(frequencies, widths) ** 2)  # the first is flat
    n = len(frequencies)
    scales = contrasts**2 @ (1 / shapes) / n + 1e-300
    log_posterior = -(n * np.log(scales) + np.log(shapes).sum(axis=0)) / 2
    log_posterior[:, 0] += np.log(len(heights) - 1)  # as likely beforehand as all the others
    probabilities, variances = special.softmax(log_posterior, axis=1), scales * (1 + heights)
    peaked = np.exp(np.sum(probabilities * np.log(variances), axis=1))
    variance = np.where(probabilities[:, 0] < _LEAST_IF_FLAT, peaked, variances[:, 0])
    return Spectrum(variance, n, probabilities, variances / variance[:, np.newaxis])
