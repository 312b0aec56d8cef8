"""The form of a Gibbs update."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmc_ref._core.checks import Array

#: The coordinates that an update redraws.
type Block = int | slice | Sequence[int] | NDArray[np.integer]
#: Maps states ``(n, p)`` to a block's new values, one row for each state.
type Draw = Callable[[Array, np.random.Generator], ArrayLike]
type Update = tuple[Block, Draw]


def as_index(block: list[int]) -> slice | list[int]:
    """Return a block as a slice if it is one, as NumPy is then several times faster."""
    span = range(block[0], block[0] + len(block))
    return slice(span.start, span.stop) if block == list(span) else block
