r"""A rank test for states that are too rare for a bounded bet, and too far out to be right.

Among N independent exact states and M exact draws, every order is as likely as any other. So j
states lie above all the draws with probability at most

.. math:: \prod_{i<j} \frac{N - i}{N + M - i}.

That needs no moments, and ties only lower it. Leaving states out lowers it too, so the bound holds
however a check chooses when to stop, if N is the most that it could have seen.
"""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.validate._report import Judge
from pmc_ref.validate._subject import PILOT, Exact, Layout, affordable

#: The share of alpha that goes to this test.
OUTLIER_SHARE = 0.01
#: The exact draws for each state, and the stretches that chains are cut into.
_RATIO, _STRETCHES = 10, 32
#: A value that was rounded to the edge of the support lies within this share of the range.
_ROUNDING = 0.05
#: Chains that have not mixed get this further bias, which puts the limit a whole range of the
#: exact draws beyond them.
_UNMIXED_BIAS = 0.5


class Outliers:
    """The most extreme values of each quantity, among at most `size` independent states.

    `available` is the number of exact draws, where they can run out. `alpha` is the whole check's.
    """

    def __init__(
        self, layout: Layout, size: int, alpha: float, available: int | None = None
    ) -> None:
        self.names, self.density = layout.names, layout.density
        self.draws = available or max(_RATIO * size, affordable(layout))
        i = np.arange(min(size, 1000))
        chance = np.cumprod((size - i) / (size + self.draws - i))
        rare = chance <= OUTLIER_SHARE * alpha / (2 * len(self.names))
        #: How many states must lie beyond all the exact draws. Zero if no number is enough.
        self.needed = int(np.argmax(rare)) + 1 if rare.any() else 0
        #: The largest values of each quantity, then of its negative, with the least first.
        self.largest = np.full((2 * len(self.names), self.needed), -np.inf)

    def add(self, highs: Array, lows: Array) -> None:
        """Note quantities ``(quantities, n)``. For single states, `highs` and `lows` are equal."""
        values = np.hstack([self.largest, np.vstack([highs, -lows])])
        if self.needed:
            self.largest = np.partition(values, -self.needed, axis=1)[:, -self.needed :]

    def keep_to(self, count: int) -> None:
        """Forget all but the first `count` quantities."""
        self.largest[np.arange(len(self.largest)) % len(self.names) >= count] = -np.inf

    def why_wrong(self, exact: Exact, allowed: float = 0) -> str | None:
        """Say which quantity has too many outliers. Only a failure takes all the exact draws."""
        if not self.needed:
            return None
        low, high = np.full(len(self.names), np.inf), np.full(len(self.names), -np.inf)
        for done in range(0, self.draws, PILOT):
            draws = exact(min(PILOT, self.draws - done))
            low, high = np.minimum(low, draws.min(axis=1)), np.maximum(high, draws.max(axis=1))
            # The range is wider than a standard deviation, so this covers the allowed bias.
            margin = (_ROUNDING + 2 * allowed) * (high - low) + 1e-8 * (1 + np.abs(high))
            beyond = self.largest[:, 0] > np.r_[high + margin, margin - low]
            if allowed and self.density is not None:  # it adds up the biases of all coordinates
                beyond[self.density :: len(self.names)] = False
            if not beyond.any():
                return None
        side, j = divmod(int(np.argmax(beyond)), len(self.names))
        edge = self.largest[np.argmax(beyond), 0]
        where = f"{-edge:.4g} or less" if side else f"{edge:.4g} or more"
        return (
            f"outliers: {self.names[j]} was {where} at least {self.needed} times, but "
            f"{self.draws:,} exact draws all lay between {low[j]:.4g} and {high[j]:.4g}"
        )


def chain_outliers(layout: Layout, chains: Array, alpha: float, available: int | None) -> Outliers:
    """Count one outlier at most in each long stretch of ``(quantities, chains, draws)``."""
    _, count, n = chains.shape
    # Allowing for more states than a short run has keeps one excursion from being enough.
    size = max(count * n, (available or affordable(layout)) // _RATIO)
    outliers = Outliers(layout, size, alpha, available)
    for stretch in np.array_split(chains, np.clip(_STRETCHES // count, 1, n), axis=2):
        outliers.add(stretch.max(axis=2), stretch.min(axis=2))
    return outliers


def why_chains_far_off(
    layout: Layout, chains: Array, exact: Exact, judge: Judge, available: int | None
) -> str | None:
    """Say so if most chains end far beyond all right draws. That needs no mixing.

    At any one time, right chains are independent draws. So are the walkers of an ensemble.
    """
    last = chains[:, :, -1]
    middle = np.median(last, axis=1, keepdims=True)
    highs, lows = np.minimum(last, middle), np.maximum(last, middle)
    outliers = Outliers(layout, last.shape[1], judge.alpha, available)
    outliers.add(highs, lows)
    outliers.keep_to(layout.dim)  # a start at the mode has a density far above all right draws'
    return outliers.why_wrong(exact, judge.allowed + _UNMIXED_BIAS)
