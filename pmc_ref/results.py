"""An estimate with its error bar: the result that every estimator returns."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError

__all__ = ["Estimate"]


@dataclass(frozen=True, repr=False, eq=False)
class Estimate:
    """A Monte Carlo estimate, and how far off it may be.

    Attributes
    ----------
    value, stderr : ndarray
        The estimate and its standard error, both with the trailing shape of ``h``.
    method : str
        What produced it, such as the fit that was chosen.
    effective_draws : float or None
        How many independent draws of the distribution would give this standard error: the
        variance of ``h`` over its square, for the entry that has fewest.
    overlap : ndarray or None
        For a product, one number for each factor: the share of its draws that lie further from
        its mean than the product's centre does. Near 0, the product is at that factor's edge.
    extrapolated : bool
        For a product, whether the answer relies on the fit's shape beyond the draws.
    names : tuple of str or None
        The columns of the points that ``h`` saw, if they had names.
    notes : tuple of str
        For a product, how its factors were read, such as which column was taken for weights.

    Examples
    --------
    >>> Estimate(np.array([0.51234, 12.0]), np.array([0.0021, 0.4]))
    Estimate([0.5123 ± 0.0021, 12.00 ± 0.40])
    """

    value: Array
    stderr: Array
    method: str = ""
    effective_draws: float | None = None
    overlap: Array | None = None
    extrapolated: bool = False
    names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        r"""Return the confidence interval :math:`\hat\theta \pm z_{(1 + \text{level})/2}\, s`.

        It bounds the Monte Carlo error. It is not a credible interval of the distribution.

        Examples
        --------
        >>> np.round(Estimate(np.array(1.0), np.array(0.1)).interval(), 3)
        array([0.804, 1.196])
        """
        if not 0 < level < 1:
            raise PMCError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        half_width = special.ndtri((1 + level) / 2) * self.stderr
        return self.value - half_width, self.value + half_width

    def __repr__(self) -> str:
        values, errors = np.ravel(self.value), np.ravel(self.stderr)
        positions = np.arange(values.size).reshape(np.shape(self.value))
        parts = [
            np.array2string(
                positions,
                separator=", ",
                prefix="Estimate(",
                threshold=50,
                formatter={"int": lambda i: plus_minus(values[i], errors[i])},
            )
        ]
        if self.method:
            parts.append(f"method={self.method!r}")
        if self.effective_draws is not None:
            parts.append(f"effective_draws={self.effective_draws:.0f}")
        if self.overlap is not None:
            parts.append(f"least overlap={self.overlap.min():.2g}")
        if self.extrapolated:
            parts.append("extrapolated")
        return f"Estimate({', '.join([*parts, *self.notes])})"


def plus_minus(value: float, stderr: float) -> str:
    """Format ``value ± stderr``, rounded to two significant digits of the error."""
    if not 0 < stderr < np.inf:
        return f"{value:.6g} ± {stderr:g}"
    place = int(np.floor(np.log10(stderr))) - 1
    if -8 <= place <= 4:
        return f"{value:.{max(-place, 0)}f} ± {stderr:.{max(-place, 0)}f}"
    digits = int(np.floor(np.log10(max(abs(value), stderr)))) - place
    return f"{value:.{min(digits, 16)}e} ± {stderr:.1e}"
