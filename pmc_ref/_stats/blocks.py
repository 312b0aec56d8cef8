"""Error bars from blocks of consecutive draws, which are nearly independent of each other."""

from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array

#: A block spans this many autocorrelation times. It then misses about 5% of the variance.
TIMES_PER_BLOCK = 10
#: Fewer blocks give a variance too noisy to use, so short chains get shorter blocks.
FEWEST_BLOCKS = 8


def run_length(size: int, time: float) -> int:
    """Return how many of `size` draws, with this autocorrelation time, go in one block.

    It is a power of two, so that the blocks of factors that shared a seed line up.
    """
    wanted, longest = np.ceil(np.log2(TIMES_PER_BLOCK * time)), np.log2(size / FEWEST_BLOCKS)
    return int(2 ** max(min(wanted, np.floor(longest)), 0))


def widening(degrees_of_freedom: Any) -> Array:
    """Return the factor that lets ±1.96 estimated standard errors cover 95%, by Student's t."""
    return np.asarray(special.stdtrit(degrees_of_freedom, 0.975) / special.ndtri(0.975))
