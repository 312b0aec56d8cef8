"""A few trial steps, to learn what kind of transition the user has passed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array, show
from pmc_ref.errors import PMCError
from pmc_ref.validate._budget import Budget
from pmc_ref.validate._model import DataSets
from pmc_ref.validate._step import Kernel

#: Gives n exact starts and, for a posterior, their data sets.
type Starts = Callable[[int], tuple[Array, DataSets | None]]

_REMEMBERS = (
    "step gave two results for the same points and the same generator, so it has a memory or "
    "random numbers from elsewhere. Keep a cache in its state, with init= and position=. Samplers "
    "that adapt go through check_runs or check_draws."
)
_RESEEDS = (
    "step used the same random numbers at every call, as a seed or key that is set inside it "
    "does. Draw them from its argument rng."
)
#: The probe runs only if it takes less than this share of the steps, and of the time.
_SHARE_OF_STEPS, _SHARE_OF_TIME = 0.1, 0.25
#: Copies of one point are stepped with so many generators.
_GENERATORS = 8
#: A transform and its inverse, in single precision, move a point by less than this share of it ...
_ROUND_TRIP_ERROR = 1e-3
#: ... except near an edge of the support, where fewer than this share of the points lie.
_NEAR_EDGE = 0.25


@dataclass(frozen=True)
class Traits:
    """What the probe found."""

    ensemble: bool  # rows interact, or have not been shown not to
    shares_random_numbers: bool = False  # all of them, between its rows
    shares_proposals: bool = False  # though not the decisions to accept
    objection: str = ""  # why a pass would mean nothing


def probe(kernel: Kernel, starts: Starts, budget: Budget, rng: np.random.Generator) -> Traits:
    """Take single steps from points, and with generators, that differ in known ways."""
    p = kernel.parameters.dim
    n = kernel.batch or (max(16, 2 * p + 4) if kernel.vectorized else 8)
    x, data = starts(2 * n)
    x, others, data = x[:n], x[n:], data and data[:n]
    seeds = rng.integers(2**63, size=_GENERATORS).tolist()
    if kernel.has_state:
        _require_same_point(x, kernel(x, data, 0, seeds[0]))

    def step(x: Array, data: DataSets | None, seed: int | np.random.Generator) -> Array:
        y = kernel(x, data, 1, seed)
        budget.spend(n)
        return y

    # Any number of rows may be an ensemble's, if the user has fixed it.
    unproven = (kernel.batch or 1) > 1
    if (3 + _GENERATORS) * n > _SHARE_OF_STEPS * budget.size:
        return Traits(unproven)
    first = step(x, data, seeds[0])
    if budget.time_used > _SHARE_OF_TIME:
        return Traits(unproven)

    # 1. Does it repeat itself? A step that ignores its generator has another, and cannot.
    if not np.allclose(step(x, data, seeds[0]) - x, first - x, rtol=1e-4, atol=0):
        stream = np.random.default_rng(seeds[0])
        unused = stream.bit_generator.state
        step(x, data, stream)
        uses_generator = stream.bit_generator.state != unused
        return Traits(unproven, objection=_REMEMBERS if uses_generator else "")
    # 2. Does a row depend on others? A nudge to those leaves a rejection loop's course unchanged.
    continuous = (x != x.round()).any(axis=0)
    if kernel.vectorized and (continuous.any() or unproven):
        nudged = x.copy()
        nudged[1::2] += (2e-6 * continuous if continuous.any() else 1) * (others - x)[1::2]
        if not np.array_equal(step(nudged, data, seeds[0])[::2], first[::2]):
            return Traits(True)
    if budget.time_used > _SHARE_OF_TIME * 3 / (3 + _GENERATORS):
        return Traits(False)
    # 3. Do copies of one point part from each other, and differently for each generator?
    copies = np.zeros(n, dtype=int)
    results = np.array([step(x[copies], data and data[copies], seed) for seed in seeds])
    if (results == results[0]).all() and len(np.unique(results[0], axis=0)) >= 3:
        return Traits(False, objection=_RESEEDS)
    if n > 1 and (results == results[:, :1]).all():
        return Traits(False, shares_random_numbers=len(np.unique(results, axis=0)) == len(seeds))
    moved = [y[(y != x[0]).any(axis=1)] for y in results]
    places = [np.unique(y, axis=0) for y in moved if len(y) > 1]
    alike = continuous.all() and len(places) > 1 and all(len(y) == 1 for y in places)
    return Traits(False, shares_proposals=bool(alike and np.ptp(places, axis=0).any()))


def _require_same_point(x: Array, found: Array) -> None:
    """Refuse an `init` that loses its start."""
    sizes = np.abs(x) + np.abs(x).mean(axis=0)
    wrong = (np.abs(found - x) > _ROUND_TRIP_ERROR * sizes).any(axis=1)
    if wrong.mean() > _NEAR_EDGE:
        row = np.argmax(wrong)
        raise PMCError(
            f"position(init(x)) must give x back, but for {show(x[row])} it gave "
            f"{show(found[row])}; the test rests on chains that start at exact draws"
        )
