"""Why do values recur in a column? It is discrete, or rounded, or its draws were resampled."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref.errors import PMCError, Remedy

type Kind = Literal["continuous", "repeated", "rounded", "discrete", "atom"]

#: Values recur in earnest when more than this share of them do. Less changes no error bar.
RECURRING = 0.02
#: Any set of this few values counts as a lattice, however it is spaced.
FEW_VALUES = 30
#: A lattice whose commonest value has less than this share is as good as a line ...
FINE_SHARE = 0.03
#: ... and decimals are taken for rounding up to this share, where the step is about one standard
#: deviation. Beyond it, too little of the shape is left.
COARSEST_SHARE = 0.4


def column_kind(column: Array, other: Array | None = None) -> Kind:
    """Classify a column's draws, given in the order in which they were made.

    * "continuous": values hardly ever come back.
    * "repeated": many come back, at no particular places, as after resampling.
    * "rounded": they lie on a grid that is fine, or is one of decimal places.
    * "discrete": they lie on any other lattice, or on one with a spike such as inflated zeros.
    * "atom": one value, or a few, keep coming back among continuous ones.

    `other` is the same column of another sample, such as a second factor. Values that both
    samples hold belong to the distribution, and are no copies.
    """
    values, counts = np.unique(moves(column), return_counts=True)
    if len(values) <= FEW_VALUES and counts.max() > 1:
        recurring, is_lattice = 1.0, True
    else:
        recurring = float(np.mean(counts > 1))
        is_lattice = recurring > RECURRING and _evenly_spaced(values, recurring)
    is_spike = _are_spikes(counts)
    if is_lattice:
        share = (counts.max() - 2 * np.sqrt(counts.max())) / counts.sum()  # less its noise
        limit = COARSEST_SHARE if _is_decimal(values) else FINE_SHARE
        return "rounded" if share < limit and not is_spike.any() else "discrete"
    if recurring <= RECURRING:
        return "atom" if is_spike.any() else "continuous"
    if other is not None:
        is_shared = np.isin(values, other)
        if is_shared.mean() > 0.2:
            return "discrete"
        if (is_spike & is_shared).any():
            return "atom"
    return "repeated" if np.count_nonzero(counts > 1) > 3 else "continuous"


def moves(column: Array) -> Array:
    """Leave out each value that equals the one before it, as a rejection is no new visit."""
    return column[np.r_[True, column[1:] != column[:-1]]]


def spikes(column: Array) -> Array:
    """Return the values that are far more frequent than both their neighbours."""
    values, counts = np.unique(moves(column), return_counts=True)
    return np.asarray(values[_are_spikes(counts)])


def _are_spikes(counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    return np.asarray(counts > 3 * beside + 10 + 0.005 * counts.sum())


def _evenly_spaced(values: Array, recurring: float) -> bool:
    """Tell whether sorted values lie on a grid that is coarse enough to explain their recurrence.

    On a sparsely filled grid, two gaps in a row are equal about as often as a value recurs.
    """
    gaps = np.diff(values)
    return bool(np.mean(np.abs(np.diff(gaps)) < 1e-3 * gaps[1:]) > min(recurring / 2, 0.08))


def grid_step(column: Array) -> float:
    """Return the typical distance between neighbouring values of a rounded column."""
    return float(np.quantile(np.diff(np.unique(column)), 0.25, method="lower"))


def _is_decimal(values: Array) -> bool:
    """Tell whether values are spaced by 0.1, 0.01, ..., as rounding leaves them."""
    if len(values) < 3:
        return False
    places = -np.log10(step := grid_step(values))
    on_grid = np.median(np.abs(values / step - np.round(values / step))) < 0.1
    return bool(places > 0.5 and abs(places - round(places)) < 1e-3 and on_grid)


def gather_copies(draws: Draws, rng: np.random.Generator, other: Draws | None = None) -> Draws:
    """Put each chain's copies of a draw side by side, where autocorrelation counts them once.

    `other` is a second sample of the same columns, as in `column_kind`.
    """
    # The column with the most distinct values is the best label for a whole draw.
    ordered = np.sort(draws.points[:1000], axis=0)
    j = (ordered[1:] != ordered[:-1]).sum(axis=0).argmax()
    if column_kind(draws.points[:, j], other.points[:, j] if other else None) != "repeated":
        return draws
    return gather_by(draws, int(j), rng)


def gather_by(draws: Draws, j: int, rng: np.random.Generator) -> Draws:
    """Gather copies as `gather_copies` does, where equal values in column `j` mark them."""
    rows = []
    for chain, labels in enumerate(draws.values[:, :, j]):
        # Copies move to a random one of their places, so the most frequent do not come first.
        shuffled = rng.permutation(len(labels))
        _, first, which = np.unique(labels[shuffled], return_index=True, return_inverse=True)
        rows.append(chain * len(labels) + shuffled[np.argsort(shuffled[first][which], stable=True)])
    return take_rows(draws, np.array(rows))


def take_rows(draws: Draws, rows: NDArray[np.intp]) -> Draws:
    """Make unweighted chains of the draws numbered in `rows`, ``(chains, draws)``."""
    log_density = None if draws.log_density is None else draws.log_density.take(rows)
    return replace(draws, values=draws.points[rows], weights=None, log_density=log_density)


def unround(draws: Draws, rng: np.random.Generator) -> Draws:
    """Spread rounded values over their cells, for a method that needs a density.

    Rounding adds step² / 12 to a variance (Sheppard's correction), and spreading adds as much
    again. A linear map close to the identity takes both off.
    """
    x = draws.points
    steps = np.array([grid_step(c) if column_kind(c) == "rounded" else 0.0 for c in x.T])
    mean, sd = x.mean(axis=0), x.std(axis=0)
    steps /= sd
    if not steps.any():
        return draws
    z = (x - mean) / sd
    wanted = z.T @ z / len(z) - np.diag(steps**2 / 12)
    if np.linalg.eigvalsh(wanted - np.diag(steps**2 / 2))[0] <= 0:
        raise PMCError(
            f"{draws.column(int(steps.argmax()))} is rounded too coarsely to show a density",
            remedies=[Remedy("save the draws with more digits")],
        )
    visits = np.r_[0, (x[1:] != x[:-1]).any(axis=1).cumsum()]  # a chain that stays still stays
    z += steps * rng.uniform(-0.5, 0.5, z.shape)[visits]
    z = z @ np.linalg.solve(_square_root(z.T @ z / len(z)), _square_root(wanted))
    # The last cell may end at an edge of the support, so what passes it is reflected.
    low, high = x.min(axis=0), x.max(axis=0)
    spread = high - np.abs(high - low - np.abs(mean + sd * z - low))
    return replace(draws, values=spread.clip(low, high).reshape(draws.values.shape))


def _square_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)
