r"""A finite-sample test that many bounded quantities all have means near zero.

Every exact check rests on this one argument. Let each payoff :math:`Z_i` lie in [-1, 1], and let
its mean, given the payoffs before it, lie within the allowance :math:`d \ge 0` of zero. Choose a
stake :math:`\lambda_i` in (-1, 1) from those earlier payoffs alone. Then the factor

.. math:: \frac{1 + \lambda_i Z_i}{1 + |\lambda_i| d}

is positive, and its conditional mean is at most 1. So the wealth, which is the product of the
factors, is a nonnegative supermartingale, and so is any average of wealths over stakes, signs and
statistics. By Ville's inequality it ever reaches :math:`1/\alpha` with probability at most
:math:`\alpha`, whenever one looks and whatever the payoffs' distribution (Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting", arXiv:2010.09686).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array

_ORDERS = np.arange(1, 9)
_BOLDEST = 0.95
#: Most wealth goes on the stake that suits the bets to come. Bolder ones win early on gross errors.
_MULTIPLES = np.array([1, 2.5, 8, 40])
_WEIGHTS = np.array([0.85, 0.07, 0.04, 0.04])
_SIGNS = np.array([[1], [-1]])


class Bets:
    """The wealth of one gambler for each statistic.

    `shares` divide one unit of wealth among them. `guess` is the payoffs' likely variance, which
    only guides the first stakes. A mean payoff within its `allowances` of zero wins nothing.
    """

    def __init__(
        self, shares: Array, alpha: float, guess: Array, allowances: Array | float = 0
    ) -> None:
        self.allowances = np.reshape(allowances, (-1, 1, 1))
        self.goal, self.guess, self.start = -np.log(alpha), guess, np.log(shares)
        #: One for each of ``(statistics, signs, stakes)``.
        self.log_wealth = self.start[:, np.newaxis, np.newaxis] + np.log([_WEIGHTS / 2] * 2)
        self.count = 0
        self.sum, self.squares = np.zeros((2, len(shares)))

    def add(self, payoffs: NDArray[Any], left: float) -> None:
        """Bet on payoffs ``(statistics, n)`` in [-1, 1]. About `left` remain, these among them."""
        stakes = _SIGNS * np.minimum(self._stake(left) * _MULTIPLES, _BOLDEST)
        sums, power = np.empty((len(payoffs), len(_ORDERS))), np.ones_like(payoffs)
        for order in range(len(_ORDERS)):
            power *= payoffs
            sums[:, order] = power.sum(axis=1)
        # log(1 + x) is at least its Taylor series to x^8 for a gain. For a loss, the rest of the
        # series is at most a multiple of x^8. So a few sums give the wealth, never overstated.
        series = -((-stakes[..., np.newaxis]) ** _ORDERS) / _ORDERS
        rest = series[..., -1] * (special.hyp2f1(1, 8, 9, np.abs(stakes)) - 1)
        below = np.einsum("jn,jn->j", power, payoffs < 0)
        losses = np.column_stack([below, sums[:, -1] - below])[..., np.newaxis]
        self.log_wealth += np.einsum("jskr,jr->jsk", series, sums) + rest * losses
        self.log_wealth -= payoffs.shape[1] * np.log1p(np.abs(stakes) * self.allowances)
        self.count += payoffs.shape[1]
        self.sum += sums[:, 0]
        self.squares += sums[:, 1]

    def _stake(self, left: float) -> Array:
        r"""Return the stake for each statistic and sign. It depends on the past alone.

        With the share :math:`\Phi(z)` of the goal in hand, staking
        :math:`\phi(z) / (\Phi(z) \sigma \sqrt{\text{left}})` would, for normal payoffs, end at the
        goal just when a one-sided z test rejects. That test is the most powerful one.
        """
        held = np.clip(self.log_wealth[..., :1] - self.goal, -1000, -0.1)
        ratio = np.exp(-(special.ndtri_exp(held) ** 2) / 2 - held) / np.sqrt(2 * np.pi)
        return np.asarray(ratio / np.sqrt(left * self._variance)[:, np.newaxis, np.newaxis])

    @property
    def _variance(self) -> Array:
        return np.asarray((self.squares + 16 * self.guess + 1e-3) / (self.count + 16))

    @property
    def won(self) -> bool:
        """Whether the total wealth has reached ``1 / alpha``."""
        return bool(np.logaddexp.reduce(self.log_wealth, axis=None) >= self.goal)

    @property
    def strength(self) -> Array:
        """How far each gambler has come, from 0 at the start to 1 at the goal."""
        gain = special.logsumexp(self.log_wealth, axis=(1, 2)) - self.start
        return np.asarray(np.maximum(gain, 0) / (self.goal - self.start))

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
        """About how far the mean payoff must exceed its allowance for its gambler to win."""
        needed = self.goal - self.start - np.log(_WEIGHTS[0] / 2)
        stake = np.minimum(np.sqrt(2 * needed / (self.count * self._variance)), _BOLDEST)
        return np.asarray((needed / stake + stake * self.squares / 2) / self.count)
