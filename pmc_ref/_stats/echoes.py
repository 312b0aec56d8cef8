"""Do two factors' draws move together, as they do when their samplers shared a seed?

Pooling such factors counts each draw twice, and chance clusters then pass for features.
"""

from collections.abc import Sequence

import numpy as np

from pmc_ref._core.checks import Array

#: This many draws are compared, which is plenty for a correlation.
COMPARED = 2000
#: An echo has this share of its variance explained by the other factor's draws: most of it.
ECHO = 0.5


def are_echoes(factors: Sequence[Array]) -> list[bool]:
    """Tell which factors' draws ``(n, p)`` follow those of an earlier one, row by row."""
    n, p = min(COMPARED, *map(len, factors)), factors[0].shape[1]
    bases = [np.linalg.qr(x[:n] - x[:n].mean(axis=0))[0] for x in factors]
    # The sum is that of the squared canonical correlations.
    return [
        any(((earlier.T @ basis) ** 2).sum() > ECHO * p for earlier in bases[:k])
        for k, basis in enumerate(bases)
    ]
