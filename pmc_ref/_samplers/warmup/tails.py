"""Following a funnel's neck, or a ridge, further than the chains have gone.

A fitted move fails about where the states that it was fitted to end. The chains then miss the mass
beyond, and nothing shows it. So copies of the states go on into the tail by subset simulation, and
the move is refitted on the way (Au and Beck, 2001, "Estimation of small failure probabilities in
high dimensions by subset simulation", Probabilistic Engineering Mechanics 16(4)).
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from pmc_ref._core.checks import Array, PointFunction
from pmc_ref._samplers.lenient import Density
from pmc_ref._samplers.proposals import Proposal
from pmc_ref._samplers.warmup.settle import Run

#: Each stage keeps one state in this many.
_SPLIT = 4
#: Go on to the part of the tail that holds this many of the draws to come. They arrive in one or
#: two excursions, so whatever lies beyond is within the error bar.
_LAST_DRAWS = 50


class Move(Protocol):
    """A proposal that travels along a neck or a ridge."""

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]: ...

    def across(self, states: Array) -> Proposal:
        """Return a walk from side to side, whose steps suit these states."""


M = TypeVar("M", bound=Move)


def follow(
    run: Run, move: M, x: Array, score: PointFunction, refit: Callable[[Array], M], draws: int
) -> tuple[M, Array]:
    """Go towards low `score` from the states `x`. Return the last fit, and all the states."""
    p = x.shape[1]
    kept = max(32, p)
    ranks = np.linspace(0, len(x) // _SPLIT, _SPLIT * kept).astype(int)
    states = x[score(x).argsort()[ranks]]
    share = 1 / _SPLIT
    while share * draws > _LAST_DRAWS:
        # 1. Copy the states that are furthest out.
        states = states[score(states).argsort()[:kept]].repeat(_SPLIT, axis=0)
        share /= _SPLIT
        # 2. Let the copies part, under the target cut off at the least extreme of them.
        density = partial(_cut_off, run.density, score, score(states).max())
        walk, log_q = move.across(states), density(states)
        for proposal in (move, walk, walk) * (5 + p):
            states, log_q, _, _ = run.transition(density, proposal, states, log_q)
        # 3. Refit.
        x = np.concatenate([x, states])
        move = refit(x)
    return move, x


def _cut_off(density: Density, score: PointFunction, top: float, x: Array) -> Array:
    return np.where(score(x) <= top, density(x), -np.inf)
