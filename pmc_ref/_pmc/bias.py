"""The bias to expect of each kind of fit, given how far the factors depart from its assumptions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._pmc import calibration
from pmc_ref._pmc.departure import Departure

LINEAR, QUADRATIC = "global linear", "global quadratic"
CELLS, TIES, WINDOWS = "local, in cells", "exact ties", "local, along each axis"


class Design(NamedTuple):
    """A kind of fit, and how far its tuples reach from D = 0 along each axis, in standard
    deviations of the product."""

    kind: str
    widths: Array | float = np.inf


def expected_bias(design: Design, departure: Departure) -> Array:
    """Return the bias along each axis ``(2, p)``, in standard deviations of the product.

    The first row comes from the factors' shapes along the axis, and the second from dependence
    between the axes.
    """
    # The squares of the linear fit's biases. A spike can hold any share of the product.
    shape = calibration.SHAPE**2 * departure.shape + calibration.UNSEEN_SHAPE**2 * departure.chance
    shape = np.maximum(shape, departure.has_spike) + departure.misfit**2
    moments = calibration.SKEWNESS**2 * departure.skewness
    moments += calibration.KURTOSIS**2 * departure.kurtosis
    hole = calibration.HOLE**2 * departure.hole
    peak = calibration.PEAK**2 * departure.peak
    # A local fit keeps a share of them in proportion to its width.
    share = np.minimum(design.widths / calibration.GLOBAL_WIDTH, 1)
    if design.kind == QUADRATIC:
        share *= calibration.QUADRATIC_SHARE
    if design.kind == WINDOWS:  # it takes the axes for independent, however narrow its windows
        dependence = calibration.UNCOUPLING**2 * moments + hole + peak
        dependence += calibration.CORRELATION**2 * departure.correlation
        dependence += calibration.MISALIGNMENT**2 * departure.misalignment
        return np.asarray(np.sqrt([share**2 * shape, dependence]))
    # A cell of side w blurs by a variance of w² / 12, which hides any peak narrower than that.
    hidden = 1 - departure.peak_width**2 / (departure.peak_width**2 + design.widths**2 / 12)
    # Through dependence, the blur along any axis biases all the others.
    dependence = np.max(share) ** 2 * (moments + hole) + hidden**2 * peak
    return np.asarray(np.sqrt([share**2 * shape, dependence]))


def bias_covariance(
    designs: Sequence[Design], departure: Departure, shares: Array, spreads: Array
) -> Array:
    """Return the covariances ``(2, q, fits, fits)`` of the fits' two biases, for q responses.

    `shares` ``(q, p)`` says how much each response depends on each axis, and `spreads`
    ``(q, fits)`` how much it varies. A fit has the bias of any better one, and an independent part
    besides. So no blend extrapolates past the best fit.
    """
    by_axis = np.array([expected_bias(design, departure) for design in designs])
    sizes = np.sqrt(np.einsum("qp,fsp->sqf", shares, by_axis**2)) * spreads
    return np.asarray(np.minimum(sizes[..., np.newaxis], sizes[..., np.newaxis, :]) ** 2)
