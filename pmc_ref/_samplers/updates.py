"""The form of a Gibbs update."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError

#: The coordinates that an update redraws.
Block: TypeAlias = int | slice | Sequence[int] | NDArray[np.integer]
#: Maps states ``(n, p)`` to a block's new values, one row for each state.
Draw: TypeAlias = Callable[[Array, np.random.Generator], ArrayLike]
Update: TypeAlias = tuple[Block, Draw]


def overwrite(points: Array, block: list[int], values: Array) -> Array:
    """Overwrite a block of `points`."""
    if values.shape[1] != len(block):
        raise PMCError(
            f"the proposal has {values.shape[1]} coordinates, but block {block} has {len(block)}"
        )
    points[:, block] = values
    return points
