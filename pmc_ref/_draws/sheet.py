"""The form in which all draws meet: a row for each, and how the rows make chains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, as_array, as_count
from pmc_ref._draws import producers
from pmc_ref._draws.draws import END_TO_END, Columns
from pmc_ref.errors import PMCError, Remedy

#: Who chose the labels, and so whether a conventional name such as ``weight`` means what it usually
#: does. In a "table" it does. Among the "variables" of a mapping it may. A "model" names only its
#: parameters, but for Stan's reserved columns, and "parameters" are nothing else.
type Kind = Literal["table", "variables", "model", "parameters"]


@dataclass(frozen=True)
class Request:
    """What the caller said about the draws: the arguments of `as_draws` and `read_draws`."""

    columns: Columns = None
    weights: Any = None
    log_weights: Any = None
    log_density: Any = None
    chains: int | None = None
    warmup: int = 0
    finite: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "warmup", as_count(self.warmup, "warmup", minimum=0))
        if self.chains is not None:
            object.__setattr__(self, "chains", as_count(self.chains, "chains"))


@dataclass(frozen=True)
class Sheet:
    """Numbers in the order in which they came, and how their rows form chains."""

    name: str
    #: The shape is (rows, columns).
    values: Array
    labels: list[str] | None
    #: Each chain's length.
    lengths: list[int]
    #: The rows chain by chain, unless they are in that order already.
    order: NDArray[np.intp] | None = None
    #: The shape in which the rows came, if it had two axes.
    shape: tuple[int, ...] | None = None
    kind: Kind = "table"
    #: The program that wrote it, if its columns show that.
    producer: producers.Producer | None = None
    #: What the producer keeps apart from the columns, under the names of `Draws`' fields.
    known: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: What to call the rows that are dropped from the start of each chain.
    first_rows: str = "warm-up rows"
    #: For each column that holds something other than numbers, the first such row.
    text: dict[int, int] = field(default_factory=dict)
    #: Describes the bad cell in a row and column, better than its place among the chains can.
    explain: Callable[[int, int], PMCError] | None = None


class Arrangement:
    """The rows that are kept, arranged as chains."""

    def __init__(self, sheet: Sheet, warmup: int) -> None:
        self.sheet, self.order, lengths = sheet, sheet.order, np.array(sheet.lengths)
        self.notes = []
        if warmup:
            if warmup >= lengths.min():
                raise PMCError(
                    f"{sheet.name} has a chain of {lengths.min():,} rows, so nothing is left after "
                    f"a warm-up of {warmup:,}"
                )
            kept = np.flatnonzero(np.concatenate([np.arange(n) for n in lengths]) >= warmup)
            self.order, lengths = kept if self.order is None else self.order[kept], lengths - warmup
            self.notes.append(f"{sheet.first_rows} left out: {warmup}")
        self.shape = (len(lengths), int(lengths[0]))
        if np.ptp(lengths):
            self.shape = (1, int(lengths.sum()))
            self.notes.append(END_TO_END)

    def arrange(self, values: Array) -> Array:
        values = values if self.order is None else values[self.order]
        return np.ascontiguousarray(values).reshape(self.shape + values.shape[1:])

    def columns(self, chosen: list[int], *, finite: bool) -> Array:
        """Return some columns as ``(chains, draws, p)``, or say where they are not numbers."""
        sheet = self.sheet
        for j in chosen:
            if j in sheet.text and sheet.explain:
                raise sheet.explain(sheet.text[j], j)
        whole = chosen == list(range(sheet.values.shape[1]))
        values = self.arrange(sheet.values if whole else sheet.values[:, chosen])
        if finite and not np.isfinite(values).all():
            chain, draw, i = np.argwhere(~np.isfinite(values))[0].tolist()
            raise self.bad_cell(chain, draw, chosen[i], values[chain, draw, i])
        return values

    def bad_cell(self, chain: int, draw: int, j: int, value: float) -> PMCError:
        sheet, row = self.sheet, chain * self.shape[1] + draw
        if sheet.explain:
            return sheet.explain(row if self.order is None else self.order[row], j)
        column = repr(sheet.labels[j]) if sheet.labels else j
        return PMCError(
            f"{sheet.name} has {_shown(value)} in column {column}, {self.place(chain, draw)}; "
            "draws must be finite"
        )

    def place(self, chain: int, draw: int) -> str:
        return f"draw {draw}" + (f" of chain {chain}" if self.shape[0] > 1 else "")

    def beside(self, argument: Any, j: int | None, what: str) -> Array:
        """Return one number for each draw: column `j`, or else the `argument` itself."""
        if j is not None:
            return self.columns([j], finite=False)[:, :, 0]
        if set(getattr(argument, "dims", ())) == {"chain", "draw"}:
            argument = argument.transpose("chain", "draw")
        array, size = as_array(argument, what), len(self.sheet.values)
        if array.shape in ((size,), (size, 1), (1, size), self.sheet.shape):
            return self.arrange(array.ravel())
        if array.shape == self.shape:
            return array
        raise PMCError(
            f"{what} must be a column's name, or one number for each draw of {self.sheet.name}: "
            f"shape {self.sheet.shape or (size,)}, not {array.shape}"
        )

    def require(self, good: NDArray[np.bool_], values: Array, what: str, *remedies: Remedy) -> None:
        if not good.all():
            chain, draw = np.argwhere(~good)[0].tolist()
            raise PMCError(
                f"{self.sheet.name} has {_shown(values[chain, draw])} as {what} of "
                f"{self.place(chain, draw)}, which it cannot be",
                remedies=remedies,
            )


def _shown(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
