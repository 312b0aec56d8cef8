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
    bases = np.array([np.linalg.qr(x[:n] - x[:n].mean(axis=0))[0].T for x in factors])
    # Each sum is that of the squared canonical correlations with one earlier factor.
    sums = (((bases[:k] @ basis.T) ** 2).sum(axis=(1, 2)) for k, basis in enumerate(bases))
    return [bool((explained > ECHO * p).any()) for explained in sums]
