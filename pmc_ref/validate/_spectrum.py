r"""What the low frequencies of a chain say about the variance of its mean.

That variance is the spectrum at frequency zero. Usually the spectrum is flat near there. But a slow
component, hidden under fast noise, adds the peak of an autoregression:

.. math:: s(t) \propto 1 + h / (1 + (t / \theta)^2),

where t counts half-cycles in the length of the chain. Each height h and width θ on a grid is
weighed by its likelihood, with the scale integrated out. Given the shape, the error of the mean is
Student's t. So given the contrasts alone, it is a mixture of them.

A component that outlasts the run is a *drift*. Its peak is narrower than the lowest frequency, so
only the differences between chains show its height. One chain shows at most its flank, which falls
as 1 / t². A drift that shows nothing could explain any gap, so it counts only where it shows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array

_HEIGHTS = 2.0 ** np.arange(15)
#: The narrowest of these peaks is that of a component which decays twice in the chain's length.
_WIDTHS = 0.65 * 2.0 ** np.arange(7)
#: The width of a drift's peak. Any that is far below one has the same flank.
_DRIFT_WIDTH = 0.01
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


def drift_evidence(contrasts: Array, frequencies: Array) -> Array:
    """Return each statistic's Bayes factor for a drift, against a flat spectrum."""
    shapes = _shapes(frequencies, *_drifts(frequencies))
    logs = _likelihood(contrasts, np.column_stack([np.ones(len(frequencies)), shapes]))[0]
    probabilities = special.softmax(logs, axis=1)
    return np.asarray(probabilities[:, 1:].mean(axis=1) / (probabilities[:, 0] + 1e-100))


def fit_spectrum(contrasts: Array, frequencies: Array, may_drift: NDArray[np.bool_]) -> Spectrum:
    """Weigh the shapes, for contrasts ``(statistics, n)`` at these frequencies."""
    # 1. List the shapes: the flat one, the peaks, and the drifts.
    peaks = np.reshape(np.meshgrid(_HEIGHTS, _WIDTHS), (2, -1))
    heights, widths = np.column_stack([(0, 1), peaks, _drifts(frequencies)])
    is_drift = widths == _DRIFT_WIDTH
    log_posterior, scales = _likelihood(contrasts, _shapes(frequencies, heights, widths))
    log_posterior[:, 0] += np.log(peaks.shape[1])  # as likely beforehand as all the peaks
    variances = scales * (1 + heights)

    # 2. Estimate the variance without the drifts, which may have any height.
    probabilities = special.softmax(np.where(is_drift, -np.inf, log_posterior), axis=1)
    peaked = np.exp(np.sum(probabilities * np.log(variances), axis=1))
    variance = np.where(probabilities[:, 0] < _LEAST_IF_FLAT, peaked, variances[:, 0])

    # 3. Let them in among what else the variance could be.
    probabilities[may_drift] = special.softmax(log_posterior[may_drift], axis=1)
    return Spectrum(variance, len(frequencies), probabilities, variances / variance[:, np.newaxis])


def _drifts(frequencies: Array) -> Array:
    """Return the heights and widths of drifts that reach `_HEIGHTS` at the lowest frequency."""
    heights = _HEIGHTS * (1 + (frequencies.min() / _DRIFT_WIDTH) ** 2)
    return np.array([heights, np.full_like(heights, _DRIFT_WIDTH)])


def _shapes(frequencies: Array, heights: Array, widths: Array) -> Array:
    """Return s(t), as ``(frequencies, shapes)``."""
    return np.asarray(1 + heights / (1 + np.divide.outer(frequencies, widths) ** 2))


def _likelihood(contrasts: Array, shapes: Array) -> tuple[Array, Array]:
    """Return the log likelihood and the best scale, for each statistic and shape."""
    n = len(shapes)
    scales = contrasts**2 @ (1 / shapes) / n + 1e-300
    return -(n * np.log(scales) + np.log(shapes).sum(axis=0)) / 2, scales
