"""The one form that draws take inside the library, and choosing and joining them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, brief
from pmc_ref.errors import PMCError

type Columns = str | int | Sequence[str | int] | None

END_TO_END = "chains of unequal length laid end to end"


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Draws of one distribution, as chains. They go in wherever draws do.

    `as_draws` and `read_draws` make them.

    Attributes
    ----------
    values : ndarray, shape (chains, draws, p)
        The parameters. Chains of unequal length are laid end to end, as one.
    names : tuple of str or None
        The columns' names, if they have any.
    weights : ndarray, shape (chains, draws), or None
        Whole numbers count how long a chain stayed at each draw. Others are importance weights.
    log_density : ndarray, shape (chains, draws), or None
        The stored log density of each draw, up to a constant.
    log_density_given : bool
        Whether the caller gave `log_density`, or named its column. If not, it was found under a
        conventional name, such as ``lp__``.
    jacobian : bool
        Whether `log_density` may include the Jacobians of constraints, as Stan's and PyMC's do.
    dropped : tuple of str
        The parameters that were left out, on which `log_density` may depend.
    notes : tuple of str
        What was decided in reading them, such as which column holds the weights.
    """

    values: Array
    names: tuple[str, ...] | None = None
    weights: Array | None = None
    log_density: Array | None = None
    log_density_given: bool = False
    jacobian: bool = False
    dropped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def points(self) -> Array:
        """The chains laid end to end, ``(chains * draws, p)``."""
        return self.values.reshape(-1, self.values.shape[2])

    def column(self, index: int) -> str:
        """Name a column in a message."""
        return f"column {self.names[index]!r}" if self.names else f"column {index}"

    def size_in_words(self) -> str:
        """Say how many chains and draws there are."""
        chains, draws, _ = self.values.shape
        return f"{chains} chains of {draws:,} draws" if chains > 1 else f"{draws:,} draws"

    def __repr__(self) -> str:
        columns = brief(self.names) if self.names else f"p={self.values.shape[2]}"
        return f"Draws({'; '.join([self.size_in_words(), columns, *self.notes])})"


class Sampled(Protocol):
    """A sampler's result, such as `Chains`."""

    @property
    def draws(self) -> Any: ...


class Tabular(Protocol):
    """A DataFrame."""

    @property
    def columns(self) -> Any: ...


class HasChain(Protocol):
    """A sampler like emcee's."""

    def get_chain(self) -> Any: ...


class HasSamples(Protocol):
    """A sampler like NumPyro's."""

    def get_samples(self) -> Any: ...


#: Whatever `as_draws` accepts.
type DrawsLike = Draws | ArrayLike | Mapping[Any, Any] | Tabular | Sampled | HasChain | HasSamples
#: The factors of a product: a list of their draws, or an array ``(S, K, p)``.
type FactorsLike = Sequence[DrawsLike] | ArrayLike


def column_names(names: Sequence[str] | None, p: int) -> list[str]:
    """Return the names of p columns, which are x0, x1, ... if they have none."""
    return list(names or (f"x{j}" for j in range(p)))


def find_column(column: str | int, names: Sequence[str] | None, p: int, name: str) -> int:
    """Find one column by its name or position."""
    found = find_columns([column], names, p, name)
    if len(found) > 1:
        raise PMCError(f"{column!r} is {len(found)} columns of {name}; pick one of them")
    return found[0]


def find_columns(columns: Columns, names: Sequence[str] | None, p: int, name: str) -> list[int]:
    """Find columns by name or position. ``beta`` also means all of ``beta[0]`` or ``beta.1``."""
    positions = {label: j for j, label in enumerate(names or ())}
    chosen: list[int] = []
    for column in as_list(columns):
        if isinstance(column, str) and column in positions:
            found = [positions[column]]
        elif re.fullmatch(r"-?[0-9]+", str(column)):
            found = [int(column) % p] if -p <= int(column) < p else []
        else:
            found = [j for j, n in enumerate(names or ()) if variable_of(n) == column]
        if not found:
            has = brief(names, 40) if names else f"{p} unnamed columns"
            raise PMCError(f"{name} has no column {column!r}; it has {has}")
        chosen += found
    if not chosen or len(set(chosen)) < len(chosen):
        raise PMCError(f"columns must name at least one column, each once, not {columns!r}")
    return chosen


def as_list(columns: Columns) -> list[Any]:
    """Return one column, several or none as a list."""
    return [] if columns is None else list(np.atleast_1d(np.array(columns, dtype=object)))


def variable_of(label: str) -> str:
    """Return ``z`` for an element such as ``z[1,2]``, or Stan's ``z.1.2``, ``z.real``, ``z:1``."""
    return re.sub(r"(?<=.)(\[.*\]|([.:](\d+|real|imag))+)$", "", label)


def select(draws: Draws, chosen: Sequence[int]) -> Draws:
    """Keep some columns, in the order given, and remember the others."""
    p = draws.values.shape[2]
    if list(chosen) == list(range(p)):
        return draws
    labels, left_out = column_names(draws.names, p), sorted(set(range(p)) - set(chosen))
    return replace(
        draws,
        values=draws.values.take(chosen, axis=2),
        names=draws.names and tuple(draws.names[j] for j in chosen),
        dropped=(*draws.dropped, *(labels[j] for j in left_out)),
    )


def join(parts: Sequence[Draws], names: Sequence[str]) -> Draws:
    """Treat `parts` as chains of one distribution, matching their columns by name."""
    first, matched = parts[0], []
    for part, name in zip(parts, names, strict=True):
        p = part.values.shape[2]
        if sorted(part.names or ()) != sorted(first.names or ()) or p != first.values.shape[2]:
            has, wanted = (
                brief(d.names) if d.names else f"{d.values.shape[2]} without names"
                for d in (part, first)
            )
            raise PMCError(
                f"{name} has the columns {has}, but {names[0]} has {wanted}; "
                "chains of one distribution must have the same"
            )
        if (part.weights is None) != (first.weights is None):
            raise PMCError(f"only one of {names[0]} and {name} has weights; give both, or neither")
        matched.append(select(part, find_columns(first.names or range(p), part.names, p, name)))
    lengths = {part.values.shape[1] for part in parts}
    shape = (-1, *lengths) if len(lengths) == 1 else (1, -1)

    def stacked(arrays: list[Array | None]) -> Array | None:
        present = [array.ravel() for array in arrays if array is not None]
        return np.concatenate(present).reshape(shape) if len(present) == len(arrays) else None

    points = np.concatenate([part.points for part in matched])
    notes = [note for part in parts for note in part.notes] + [END_TO_END] * (len(lengths) > 1)
    return Draws(
        points.reshape(*shape, points.shape[1]),
        first.names,
        stacked([part.weights for part in parts]),
        stacked([part.log_density for part in parts]),
        all(part.log_density_given for part in parts),
        any(part.jacobian for part in parts),
        tuple(dict.fromkeys(column for part in parts for column in part.dropped)),
        tuple(dict.fromkeys(notes)),
    )
