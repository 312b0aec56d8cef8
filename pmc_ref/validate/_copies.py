"""Chains that share their random numbers, and samples that start again."""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats import convergence, mixing

#: How much of a large sample is searched for chains that move in step.
_CHAINS, _DRAWS, _COORDINATES = 256, 4000, 4
_OPENING = 200


def why_copied(chains: Array, alpha: float, independent: bool) -> str | None:
    """Say which part of ``(chains, draws, p)`` repeats another, with false-alarm rate `alpha`."""
    x = chains.reshape(-1, chains.shape[2])
    # Among few states, paths can agree by chance. Real numbers cannot.
    if is_varied(x[:: len(x) // 1000 + 1]) and (pair := mixing.copied_chains(chains)):
        return f"chains {pair[0]} and {pair[1]} are copies of each other"
    if pair := _in_step(chains, alpha / 2, independent):
        return f"chains {pair[0]} and {pair[1]} move in step, as copies from one seed do"
    if row := _restart(x):
        length = min(row, len(x) - row)
        both = np.stack([x[:length], x[row : row + length]])
        if is_varied(x[:_OPENING]) or _in_step(both, alpha / (2 * len(x)), independent):
            return f"the draws from row {row} on are copies of the first ones"
    return None


def _restart(x: Array) -> int:
    """Return the first row at which the opening draws come again, or 0."""
    rows = np.arange(_OPENING, len(x) - _OPENING + 1)
    for lag, point in enumerate(x[:_OPENING]):
        rows = rows[(x[rows + lag] == point).all(axis=1)]
    return int(rows[0]) if rows.size else 0


def is_varied(points: Array) -> bool:
    """Tell whether points ``(n, p)`` are too varied for others to equal them by chance."""
    return len(np.unique(points, axis=0)) >= 32 and bool((points != points.round()).any())


def _in_step(chains: Array, alpha: float, independent: bool) -> tuple[int, int] | None:
    r"""Find two chains that rise and fall together, as one seed makes them from any starts.

    For independent draws the signs :math:`s_t` of disjoint differences are symmetric, so
    :math:`\sum s_t s'_t / \sqrt{\sum (s_t s'_t)^2}` exceeds z with probability at most
    :math:`e^{-z^2/2}` (Hoeffding). For chains, Bartlett's formula allows for autocorrelation.
    """
    chains = chains[:_CHAINS, -_DRAWS:, :_COORDINATES]
    count, n, p = chains.shape
    if count < 2 or n < 80:
        return None
    needed = 2 * np.log(p * count**2 / (2 * alpha))
    for signs in np.sign(np.diff(chains.transpose(2, 0, 1))[:, :, ::2]):
        inflation = 1.0
        if not independent:
            # A drift or a cycle makes unrelated chains look alike.
            covariance = convergence.autocovariance(signs)[: n // 8]
            inflation = max(2 * np.square(covariance / (covariance[0] or 1)).sum() - 1, 1)
            signs = signs - signs.mean(axis=1, keepdims=True)
        together = np.triu(signs @ signs.T, 1)
        both = np.square(signs) @ np.square(signs).T
        # Walkers of an ensemble are related too, but far less than copies.
        copied = (together > np.sqrt(needed * inflation * both)) & (together > 0.5 * both)
        if copied.any():
            first, second = np.argwhere(copied)[0]
            return int(first), int(second)
    return None
