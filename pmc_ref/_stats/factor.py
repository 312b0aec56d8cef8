"""What every estimator does to a factor's draws before it fits anything."""

import numpy as np

from pmc_ref._draws import Draws
from pmc_ref._stats.mixing import require_mixed
from pmc_ref._stats.repeats import gather_copies
from pmc_ref.errors import PMCError


def prepare(
    draws: Draws,
    name: str,
    rng: np.random.Generator,
    fewest: tuple[int, int],
    other: Draws | None = None,
) -> tuple[Draws, float]:
    """Return draws that `unweighted` gave as mixed chains, and their autocorrelation time.

    The estimator needs `fewest` draws, and effective draws. `other` is another factor, if one is at
    hand, which helps to tell discrete values from copies.
    """
    chains = gather_copies(draws, rng, other)
    time, (size, p) = require_mixed(chains, name), chains.points.shape
    if size < fewest[0] or size / time < fewest[1]:
        raise PMCError(
            f"{name} has too few draws: {size}, worth {size / time:.0f} independent ones; for {p} "
            f"columns it needs {fewest[0]}, worth {fewest[1]}"
        )
    return chains, time
