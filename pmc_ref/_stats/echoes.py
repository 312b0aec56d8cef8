"""Do two factors' draws move together, as they do when their samplers shared a seed?

Pooling such factors counts each draw twice, and chance clusters then pass for features.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pmc_ref._core.checks import Array

#: This many draws are compared, which is plenty for a correlation.
COMPARED = 2000
#: An echo has this share of its variance explained by the other factor's draws: most of it.
ECHO = 0.5


def are_echoes(factors: Sequence[Array]) -> list[bool]:
    """Tell which factors' draws ``(n, p)`` follow those of the factor before, row by row."""
    echoes = [False]
    for pair in pairwise(factors):
        n = min(COMPARED, *map(len, pair))
        first, second = (np.linalg.qr(x[:n] - x[:n].mean(axis=0))[0] for x in pair)
        # This is the mean of the squared canonical correlations.
        echoes.append(bool(((first.T @ second) ** 2).sum() / first.shape[1] > ECHO))
    return echoes
