"""Importance sampling's result: weighted points, their error bars, and when to trust them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._stats.weights import kish_size, pareto_k

#: Each round is this many independent replicates, whose scatter is the error bar.
REPLICATES = 32
#: That scatter is itself uncertain. Widened by this, the error bar is passed fourfold as seldom as
#: a normal error's would be.
WIDENING = float(special.stdtrit(REPLICATES - 1, special.ndtr(4)) / 4)
#: Sound weights are worth this many equal ones.
LEAST_EFFECTIVE = 500
#: Sound weights have a variance, which takes a Pareto shape below this.
SOUND_SHAPE = 0.5
#: The shape of a tail says nothing until some weight is this many times a typical one.
OUTSTANDING = 5
#: Points whose log weight is this far below the largest are dropped, so h never sees the far tails.
NO_WEIGHT = 25

#: Returns so many new, independent points and their log weights.
Source = Callable[[int, np.random.Generator], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Points ``(n, p)`` with log weights, each from one of `REPLICATES` independent replicates.

    They are those with any weight among `tried` points. `settled` says that the proposal had
    finished adapting before they were drawn.
    """

    x: Array
    log_weights: Array
    replicate: NDArray[np.intp]
    tried: int
    settled: bool
    source: Source | None

    @classmethod
    def of(cls, x: Array, log_weights: Array, settled: bool, source: Source) -> WeightedPoints:
        """Keep the points that have any weight. The replicates come one after another."""
        rows = np.flatnonzero(log_weights > log_weights.max() - NO_WEIGHT)
        return cls(x[rows], log_weights[rows], rows * REPLICATES // len(x), len(x), settled, source)

    def with_unweighted(self, others: Sequence[WeightedPoints]) -> WeightedPoints:
        """Add the points of `others`, with no weight, so that functions are evaluated there too."""
        added = sum(len(other.x) for other in others)
        return replace(
            self,
            x=np.vstack([self.x, *(other.x for other in others)]),
            log_weights=np.pad(self.log_weights, (0, added), constant_values=-np.inf),
            replicate=np.pad(self.replicate, (0, added)),
        )

    @cached_property
    def weights(self) -> Array:
        """The weights, which add up to one."""
        return np.asarray(special.softmax(self.log_weights))

    @cached_property
    def effective(self) -> float:
        """How many equally weighted points these are worth."""
        return kish_size(self.weights) if len(self.x) else 0.0

    @property
    def are_even(self) -> bool:
        """Whether no weight is twice a typical one, so that the proposal is nowhere thin."""
        return bool(self.weights.max() * self.effective < 2)

    def why_unsound(self, *, strict: bool = False) -> str | None:
        """Say so if the weights rest on too few points for an error bar.

        A long tail is let pass while its largest weight is a slight share of the total. If `strict`
        it is not, as it still shows places that a better proposal would reach.
        """
        if self.effective < LEAST_EFFECTIVE:
            return f"{self.tried:,} points are worth only {self.effective:,.0f}"
        slight = OUTSTANDING / self.effective if strict else 1 / LEAST_EFFECTIVE
        if self.weights.max() > slight and (k := pareto_k(self.log_weights)) > SOUND_SHAPE:
            return f"their tail has Pareto k {k:.2f}, above {SOUND_SHAPE}"
        return None

    def why_untrusted(self) -> str | None:
        """Say so if more rounds are called for. A proposal that is still on its way, as down a
        funnel, can have sound weights and yet miss much of the mass."""
        return self.why_unsound() or (None if self.settled else "they keep changing")

    def mean(self, values: Array) -> Array:
        """Return the weighted mean of each column of ``(n, q)``."""
        origin = values[self.weights.argmax()]  # so that a constant comes back exactly
        return np.asarray(origin + self.weights @ (values - origin))

    def variance(self, deviations: Array) -> Array:
        """Return the squared error of a mean, given each point's deviations from it ``(n, q)``."""
        return _variance_of_sum(self._by_replicate() @ deviations)

    def log_total(self) -> tuple[Array, Array]:
        """Return the log of the density's integral, and its standard error."""
        error = np.sqrt(_variance_of_sum(self._by_replicate().sum(axis=1)))
        return special.logsumexp(self.log_weights) - np.log(self.tried), error

    def _by_replicate(self) -> Array:
        return np.asarray(self.weights * (self.replicate == np.arange(REPLICATES)[:, None]))


def _variance_of_sum(totals: Array) -> Array:
    return np.asarray(REPLICATES * totals.var(axis=0, ddof=1) * WIDENING**2)
