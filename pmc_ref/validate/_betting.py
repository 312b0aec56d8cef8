r"""A finite-sample test that many bounded quantities all have mean zero.

A gambler who stakes the share :math:`\lambda` of their wealth on each payoff :math:`Z_i \ge -1`
ends with :math:`\prod_i (1 + \lambda Z_i)`. If each payoff has mean zero given those before it,
that is a nonnegative martingale, and so is any average over stakes, signs and statistics. By
Ville's inequality it ever reaches :math:`1/\alpha` with probability at most :math:`\alpha`,
whenever one looks and whatever the payoffs' distribution (Waudby-Smith and Ramdas, "Estimating
means of bounded random variables by betting", arXiv:2010.09686).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._checks import Array

_ORDERS = np.arange(1, 9)
_BOLDEST = 0.95
#: Most wealth goes on the stake that suits the planned size. Bolder ones win early on gross errors.
_MULTIPLES = np.array([1, 2.5, 8, 40, -1, -2.5, -8, -40])
_WEIGHTS = np.array([0.85, 0.07, 0.04, 0.04] * 2) / 2


class Bets:
    """The wealth of one gambler for each statistic.

    `shares` divide one unit of wealth among them. `guess` is the payoffs' likely variance, which
    only guides the first stakes.
    """

    def __init__(self, shares: Array, alpha: float, guess: Array) -> None:
        self.goal, self.guess = -np.log(alpha), guess
        self.purses = np.log(np.outer(shares, _WEIGHTS))
        self.needed = self.goal - self.purses[:, 0]
        self.count = 0
        self.sum, self.squares = np.zeros((2, len(shares)))

    def add(self, payoffs: NDArray[Any], planned: float) -> None:
        """Bet on payoffs ``(statistics, n)`` in [-1, 1], of which about `planned` come in all."""
        stakes = np.clip(np.outer(self._stake(planned), _MULTIPLES), -_BOLDEST, _BOLDEST)
        sums, power = np.empty((len(payoffs), len(_ORDERS))), np.ones_like(payoffs)
        for order in range(len(_ORDERS)):
            power *= payoffs
            sums[:, order] = power.sum(axis=1)
        # log(1 + x) is at least its Taylor series to x^8 for a gain. For a loss, the rest of the
        # series is at most a multiple of x^8. So a few sums give the wealth, never overstated.
        series = -((-stakes[..., np.newaxis]) ** _ORDERS) / _ORDERS
        rest = series[..., -1] * (special.hyp2f1(1, 8, 9, np.abs(stakes)) - 1)
        below = np.einsum("jn,jn->j", power, payoffs < 0)[:, np.newaxis]
        losses = np.where(stakes > 0, below, sums[:, -1:] - below)
        self.purses += np.einsum("jkr,jr->jk", series, sums) + rest * losses
        self.count += payoffs.shape[1]
        self.sum += sums[:, 0]
        self.squares += sums[:, 1]

    def _stake(self, planned: float) -> Array:
        """Return the stake that reaches the goal in `planned` bets on the smallest advantage."""
        variance = (self.squares + 16 * self.guess + 1e-3) / (self.count + 16)
        return np.asarray(np.sqrt(2 * self.needed / (planned * variance)).clip(max=_BOLDEST))

    @property
    def won(self) -> bool:
        """Whether the total wealth has reached ``1 / alpha``."""
        return bool(np.logaddexp.reduce(self.purses, axis=None) >= self.goal)

    @property
    def strength(self) -> Array:
        """How far each gambler has come, from 0 at the start to 1 at the goal."""
        start = self.goal - self.needed - np.log(_WEIGHTS[0])
        gain = np.logaddexp.reduce(self.purses, axis=1) - start
        return np.asarray(np.maximum(gain, 0) / (self.goal - start))

    @property
    def mean(self) -> Array:
        """The mean payoff."""
        return np.asarray(self.sum / self.count)

    @property
    def error(self) -> Array:
        """The standard error of the mean payoff."""
        return np.asarray(np.sqrt(np.maximum(self.squares - self.sum * self.mean, 0)) / self.count)

    @property
    def margin(self) -> Array:
        """About how far the mean payoff must be from zero for its gambler to win."""
        stake = self._stake(self.count)
        return np.asarray((self.needed / stake + stake * self.squares / 2) / self.count)
