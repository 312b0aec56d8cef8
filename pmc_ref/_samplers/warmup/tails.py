"""Following a funnel's neck, or a ridge, further than the chains have gone.

A fitted move fails about where the states that it was fitted to end. The chains then miss the mass
beyond, and nothing shows it. So copies of the states go on into the tail by subset simulation, and
the move is refitted on the way (Au and Beck, 2001, "Estimation of small failure probabilities in
high dimensions by subset simulation", Probabilistic Engineering Mechanics 16(4)).
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers.lenient import errors_as_nan, nan_as_outside
from pmc_ref._samplers.proposals import Proposal, ReadyMade
from pmc_ref._samplers.warmup.settle import Run

#: Each stage keeps one state in this many.
_SPLIT = 4
#: Go on to the part of the tail that holds this many of the draws to come. They arrive in one or
#: two excursions, so whatever lies beyond is within the error bar.
_LAST_DRAWS = 50


@dataclass(frozen=True)
class Driver:
    """A coordinate, or its log, as a standard score. With a negative `sd` the score is reversed."""

    index: int
    mean: float
    sd: float
    in_logs: bool = False

    def score(self, x: Array) -> Array:
        values = x[:, self.index]
        return ((np.log(values) if self.in_logs else values) - self.mean) / self.sd

    def moved(self, x: Array, step: Array) -> Array:
        """Return the coordinate's values after a step in the score."""
        values, shift = x[:, self.index], self.sd * step
        return values * np.exp(shift) if self.in_logs else values + shift


@dataclass(frozen=True, repr=False, eq=False)
class DrivenMove(ReadyMade):
    """A step in one coordinate, the driver, which carries the others along."""

    driver: Driver

    @abstractmethod
    def refitted(self, x: Array, effective: float) -> DrivenMove:
        """Return the move with this driver that suits states worth `effective` draws."""

    @abstractmethod
    def across(self, x: Array) -> Proposal:
        """Return a walk from side to side of the neck or ridge, whose steps suit the states."""

    @abstractmethod
    def tails(self) -> tuple[int, ...]:
        """Return the signs of the driver's tails that only this move can reach."""


def follow_tails(run: Run, move: DrivenMove, x: Array, effective: float, draws: int) -> DrivenMove:
    """Refit `move` to the states `x`, and to others as far out as a run of `draws` needs."""
    p, score, found = x.shape[1], move.driver.score, [x]
    kept, lenient = max(32, p), nan_as_outside(errors_as_nan(run.density))

    @np.errstate(divide="ignore")  # a driver can underflow to zero
    def cut_off(sign: int, level: float, x: Array) -> Array:
        return np.where(sign * score(x) >= level, lenient(x), -np.inf)

    for sign in move.tails():
        ranks = np.linspace(0, len(x) // _SPLIT, _SPLIT * kept).astype(int)
        states, share = x[np.argsort(-sign * score(x))[ranks]], 1 / _SPLIT
        while share * draws > _LAST_DRAWS:
            # 1. Copy the states that are furthest out.
            states = states[np.argsort(-sign * score(states))[:kept]].repeat(_SPLIT, axis=0)
            share /= _SPLIT
            # 2. Let the copies part, under the target cut off at the least extreme of them.
            density = partial(cut_off, sign, np.min(sign * score(states)))
            walk, log_q = move.across(states), density(states)
            for proposal in (move, walk, walk) * (5 + p):
                states, log_q, _, _ = run.transition(density, proposal, states, log_q)
            # 3. Refit.
            found.append(states)
            move = move.refitted(np.concatenate(found), effective)
    return move
