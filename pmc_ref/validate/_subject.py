"""What is under test: a source of exact states, and the quantities measured on each state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, Function, as_array, check_rng, evaluate_h
from pmc_ref.errors import PMCError
from pmc_ref.validate._precision import DOUBLE

type UserStatistics = Mapping[str, Function] | Sequence[Function] | Function | None
#: Gives the quantities ``(quantities, n)`` of n fresh exact draws.
type Exact = Callable[[int], Array]

#: The exact draws that shape the statistics. They are never part of a test.
PILOT = 8192
#: The pilot has to fit in memory, and to be far longer than it is wide.
MOST_QUANTITIES = 2500


class Impossible(Exception):
    """The sampler produced a point that the target cannot."""


@dataclass(frozen=True)
class Layout:
    """The quantities' names and roles.

    The first `dim` are coordinates. The first `core` must move, and set the resolution. The last
    `fixed` belong to the data, one for each coordinate, and count only in pairs. `data_cost`
    is the cost of carrying a state's data, as a number of further quantities. `density` is the
    position of the log density, if that is among them. Values that differ by less than
    `noise` times their size, plus `tiny`, differ only by rounding.
    """

    names: tuple[str, ...]
    dim: int
    core: int
    fixed: int = 0
    data_cost: int = 0
    density: int | None = None
    noise: float = DOUBLE.noise
    tiny: float = DOUBLE.tiny

    def __post_init__(self) -> None:
        if len(self.names) > MOST_QUANTITIES:
            raise PMCError(
                f"a check can watch {MOST_QUANTITIES:,} quantities, and these coordinates and "
                f"statistics make {len(self.names):,}; test the sampler on a smaller problem"
            )

    def columns(self, quantities: Iterable[int]) -> tuple[int, ...]:
        """Return those of some quantities' positions that are coordinates."""
        return tuple(int(j) for j in quantities if j < self.dim)


def affordable(layout: Layout) -> int:
    """Return how many states can be measured in a fraction of a second."""
    return max(1_800_000 // (len(layout.names) + layout.data_cost + 6), PILOT)


def own_stream(rng: np.random.Generator) -> np.random.Generator:
    """Return a new generator, which cannot replay draws that were made from `rng`'s seed."""
    check_rng(rng)
    return np.random.default_rng(rng.integers(2**63, size=4))


def named_functions(statistics: UserStatistics) -> dict[str, Function]:
    """Give each of the user's statistics a name."""
    if isinstance(statistics, Mapping):
        named = {str(name): function for name, function in statistics.items()}
    else:
        listed: Any = statistics if isinstance(statistics, list | tuple) else [statistics]
        named = {}
        for k, function in enumerate(f for f in listed if f is not None):
            name = getattr(function, "__name__", "")
            is_usable = name.isidentifier() and name not in named
            named[name if is_usable else f"statistic {k}"] = function
    if not all(map(callable, named.values())):
        raise PMCError("statistics must be a function, a list of them, or a mapping from names")
    return named


def user_values(functions: Mapping[str, Function], x: Array) -> dict[str, Array]:
    """Evaluate the user's statistics, with a name for each number that they give for a point."""
    values: dict[str, Array] = {}
    for name, function in functions.items():
        try:
            columns = evaluate_h(function, x).reshape(len(x), -1).T.astype(float)
        except PMCError as error:
            raise PMCError(f"statistics[{name!r}] is unusable: {error}") from None
        values |= {name + f"[{j}]" * (len(columns) > 1): c for j, c in enumerate(columns)}
    return values


def as_points(value: Any, shape: tuple[int, ...], name: str, advice: str = "") -> Array:
    """Return what a user's function gave as points of `shape`; with p = 1, ``(n,)`` will do."""
    points = as_array(value, f"the result of {name}")
    if points.shape != shape and not (shape[1] == 1 and points.shape == shape[:1]):
        raise PMCError(f"{name} returned shape {points.shape} where {shape} is needed{advice}")
    return points.reshape(shape)


def dealer(quantities: Array) -> Callable[[int], Array]:
    """Return a function that deals out the next n columns at each call."""

    def deal(n: int) -> Array:
        nonlocal quantities
        hand, quantities = quantities[:, :n], quantities[:, n:]
        return hand

    return deal
