"""Chains that share their random numbers, and samples that start again."""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._stats import mixing

#: Copies move in step in every coordinate, so only the first few are searched.
_COORDINATES = 4
#: A sample has started again if so many of its first draws come back in order.
_OPENING = 200
#: So many distinct points, not all whole numbers, never recur in order by chance.
_VARIED = 32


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
    return len(np.unique(points, axis=0)) >= _VARIED and bool((points != points.round()).any())


def _in_step(chains: Array, alpha: float, independent: bool) -> tuple[int, int] | None:
    """Find two of ``(chains, draws, p)`` that move in step in some coordinate."""
    columns = np.moveaxis(chains, 2, 0)[:_COORDINATES]
    pairs = (mixing.pair_in_step(x, alpha / len(columns), independent=independent) for x in columns)
    return next(filter(None, pairs), None)
