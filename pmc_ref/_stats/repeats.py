"""Why values recur among draws: they lie on a lattice, or they are copies made by resampling."""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws


def moves(column: Array) -> Array:
    """Leave out each value that equals the one before it, as a rejection is no new visit."""
    return column[np.r_[True, column[1:] != column[:-1]]]


def on_lattice(column: Array) -> bool:
    """Tell whether a column's distinct values are few, or often evenly spaced."""
    gaps = np.diff(np.unique(column))
    return len(gaps) < 30 or bool(np.mean(np.abs(np.diff(gaps)) < 1e-3 * gaps[1:]) > 0.08)


def gather_copies(draws: Draws, rng: np.random.Generator) -> Draws:
    """Put each chain's copies of a draw side by side, where autocorrelation counts them once."""
    ordered = np.sort(draws.points[:1000], axis=0)
    columns = draws.values[:, :, (ordered[1:] != ordered[:-1]).sum(axis=0).argmax()]
    visits = [moves(column) for column in columns]
    if all(len(np.unique(x)) > 0.95 * len(x) for x in visits) or on_lattice(columns):
        return draws
    chains = []
    for chain, column in zip(draws.values, columns, strict=True):
        # Copies move to a random one of their places, so the most frequent do not come first.
        shuffled = rng.permutation(len(column))
        _, first, which = np.unique(column[shuffled], return_index=True, return_inverse=True)
        chains.append(chain[shuffled[np.argsort(shuffled[first][which], kind="stable")]])
    return Draws(np.array(chains), draws.names)
