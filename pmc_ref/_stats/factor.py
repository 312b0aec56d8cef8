"""What every estimator does to a factor's draws before it fits anything."""

import numpy as np

from pmc_ref._draws import Draws
from pmc_ref._stats.mixing import require_mixed
from pmc_ref._stats.repeats import gather_copies


def prepare(
    draws: Draws, name: str, rng: np.random.Generator, other: Draws | None = None
) -> tuple[Draws, float]:
    """Return draws that `unweighted` gave as mixed chains, and their autocorrelation time.

    `other` is another factor, if one is at hand, which helps to tell discrete values from copies.
    """
    chains = gather_copies(draws, rng, other)
    return chains, require_mixed(chains, name)
