"""The quadratic density, the library's running example."""

from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target, in_box


class Quadratic(Target):
    """The result of `quadratic`: a `Target` with its marginal and conditional CDFs.

    The density is symmetric in its two coordinates, so each CDF serves both.

    Examples
    --------
    >>> print(Quadratic().marginal_cdf(0.25))
    0.34375
    >>> print(Quadratic().conditional_cdf(0.25, given=0.5).round(6))
    0.4375
    """

    def __init__(self) -> None:
        super().__init__("quadratic", 2, 0, 1)

    def marginal_cdf(self, x: Any) -> Array:
        r"""Return :math:`P(X_1 \le x) = 2 (x - 1/2)^3 + 1/4 + x/2`, elementwise."""
        x = np.clip(as_array(x, "x"), 0, 1)
        return np.asarray(2 * (x - 0.5) ** 3 + 0.25 + x / 2)[()]

    def conditional_cdf(self, x: Any, given: Any) -> Array:
        r"""Return :math:`P(X_1 \le x \mid X_2 = \text{given})`, elementwise.

        With :math:`a = x - 1/2` and :math:`b = \text{given} - 1/2`, it is
        :math:`(a^3/3 + 1/24 + b^2 x) / (b^2 + 1/12)`.
        """
        x, b = np.clip(as_array(x, "x"), 0, 1), as_array(given, "given") - 0.5
        if not (np.abs(b) <= 0.5).all():
            raise PMCError(f"given must lie between 0 and 1, not {show(given)}")
        return np.asarray((((x - 0.5) ** 3 + 1 / 8) / 3 + b**2 * x) / (b**2 + 1 / 12))[()]

    def _log_density(self, x: Array) -> Array:
        squares = x - 0.5
        squares *= squares
        q = squares[:, 0] + squares[:, 1]
        q *= 6
        np.log(q, out=q)
        q[~in_box(x, (0, 0), (1, 1))] = -np.inf
        return q

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        # q is an even mixture: one coordinate has density 12 (x - 1/2)², and the other is uniform.
        x = rng.random((size, 2))
        curved = np.arange(size), rng.integers(2, size=size)
        x[curved] = (1 + np.cbrt(2 * x[curved] - 1)) / 2
        return x

    def _moments(self) -> tuple[Array, Array]:
        return np.full(2, 0.5), np.eye(2) * 7 / 60


def quadratic() -> Quadratic:
    r"""Return the quadratic density on the unit square.

    .. math:: q(x) = 6 \left[(x_1 - 1/2)^2 + (x_2 - 1/2)^2\right]

    Its maximum is 3. Each mean is 1/2 and each variance 7/60. The coordinates are uncorrelated
    but dependent. Draws come from composition and inversion (Devroye, 1986, "Non-Uniform Random
    Variate Generation", chapter II).

    Returns
    -------
    Quadratic

    Examples
    --------
    >>> np.exp(quadratic().log_density([[0, 0], [0.5, 1], [2, 0]]))
    array([3. , 1.5, 0. ])
    """
    return Quadratic()
