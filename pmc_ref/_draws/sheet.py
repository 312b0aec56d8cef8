"""A row for each draw, and the one rule that says what each column is."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array, as_array, as_count, brief
from pmc_ref._draws import producers
from pmc_ref._draws.draws import END_TO_END, Columns, Draws, as_list, find_columns
from pmc_ref._draws.producers import matches, positions
from pmc_ref.errors import PMCError, Remedy

NO_WEIGHTS = Remedy("say that it is a parameter", "weights=False in as_draws or read_draws")
NAME_WEIGHTS = Remedy("name the weights", "weights= or log_weights= in as_draws or read_draws")

#: Who chose the labels, and so whether a conventional name such as ``weight`` means what it usually
#: does. In a "table" it does. Among the "variables" of a mapping it may. A "model" names only its
#: parameters, but for Stan's reserved columns, and "parameters" are nothing else.
Kind: TypeAlias = Literal["table", "variables", "model", "parameters"]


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


def finish(sheet: Sheet, request: Request) -> Draws:
    """Give each column its role, arrange the rows as chains, and check the result."""
    if sheet.values.size == 0:
        raise PMCError(f"{sheet.name} is empty: its shape is {sheet.values.shape}")
    roles = _Roles(sheet, request)
    rows = _Rows(sheet, request.warmup)
    chosen = roles.chosen()
    names = sheet.labels and tuple(sheet.labels[j] for j in chosen)
    unnamed = not names or _numbered([roles.labels[j] for j in roles.parameters])
    weights, weights_note = _weights(roles, rows)
    density, density_note = _log_density(roles, rows, weights)
    left_out = sorted(set(roles.parameters) - set(chosen))
    dropped = [f"x{j}" if unnamed else roles.labels[j] for j in left_out]
    notes = [*sheet.notes, *rows.notes, *roles.notes, weights_note, density_note]
    return Draws(
        rows.columns(chosen, finite=request.finite),
        None if unnamed else tuple(names or ()),
        weights,
        **density,
        dropped=(*sheet.known.get("dropped", ()), *dropped),
        notes=tuple(dict.fromkeys(filter(None, notes))),
    )


class _Roles:
    """Which columns are parameters, which are weights, and which are log densities."""

    def __init__(self, sheet: Sheet, request: Request) -> None:
        self.sheet, self.request = sheet, request
        self.labels = labels = sheet.labels or [str(j) for j in range(sheet.values.shape[1])]
        # Conventions do not apply to a model's own names, or to one that was asked for.
        asked = {str(column) for column in as_list(request.columns)}
        conventional = bool(sheet.labels) and sheet.kind != "parameters"

        def find(pattern: str | None) -> list[int]:
            found = positions(pattern, labels) if pattern and conventional else []
            if sheet.kind == "model":
                found = [j for j in found if matches(producers.RESERVED, labels[j])]
            return [j for j in found if labels[j] not in asked]

        producer = sheet.producer if sheet.kind != "model" else None
        self.minus_log_density = find(producer and producer.minus_log_density)
        self.log_density = sorted(find(producers.LOG_DENSITY), key=lambda j: labels[j] != "lp__")
        self.log_density += self.minus_log_density
        self.log_weights = [] if request.weights is False else find(producers.LOG_WEIGHTS)
        self.weights = [] if request.weights is False else find(producers.WEIGHTS)
        if sheet.kind == "variables":  # no weight is negative, so such a variable is a parameter
            self.weights = [j for j in self.weights if not (sheet.values[:, j] < 0).any()]
        own = sorted({*find(producer and producer.own), *find(producers.LOG_TERMS)})
        named = [self.position(x) for x in (request.weights, request.log_weights)]
        named = [j for j in [*named, self.position(request.log_density)] if j is not None]
        if clash := [labels[j] for j in named if sheet.labels and labels[j] in asked]:
            raise PMCError(f"{clash[0]!r} cannot be a parameter as well as weights or a density")
        others = {*self.log_density, *self.log_weights, *self.weights, *own, *named}
        others |= set(find(producers.RESERVED))
        self.parameters = [j for j in range(len(labels)) if j not in others]
        self.notes = []
        if own := [labels[j] for j in own if j not in named]:
            whose = producer.name if producer else "the sampler"
            self.notes.append(f"{whose}'s own columns left out: {brief(own, 6)}")
        if producer and producer.keeps_warmup and not request.warmup:
            self.notes.append("any warm-up is still in, as the file does not mark it")

    def position(self, argument: Any) -> int | None:
        """Return the column that an argument names. None if it holds the values themselves."""
        if isinstance(argument, bool) or not isinstance(argument, str | int | np.integer):
            return None
        found = find_columns([str(argument)], self.sheet.labels, len(self.labels), self.sheet.name)
        if len(found) > 1:
            raise PMCError(f"{argument!r} is {len(found)} columns of {self.sheet.name}, not one")
        return found[0]

    def chosen(self) -> list[int]:
        """Return the parameters that were asked for."""
        name, chosen = self.sheet.name, self.parameters
        if not chosen:
            raise PMCError(
                f"{name} has no column of draws, only {brief(self.labels)}",
                remedies=[Remedy("if one of those is a parameter, name it", "columns=")],
            )
        labels = [self.labels[j] for j in chosen]
        if self.request.columns is not None:
            names = labels if self.sheet.labels and not _numbered(labels) else None
            chosen = [
                chosen[i] for i in find_columns(self.request.columns, names, len(chosen), name)
            ]
        counts = Counter(labels)
        if repeated := [self.labels[j] for j in chosen if counts[self.labels[j]] > 1]:
            raise PMCError(f"{name} has more than one column called {repeated[0]!r}; rename them")
        return chosen

    def require_conventional(self, j: int) -> None:
        """Refuse to take a column for weights where its name may well be a parameter's."""
        label = self.labels[j]
        modelled = self.sheet.kind == "variables" or "lp__" in self.labels or j in self.log_weights
        if modelled and matches(producers.DOUBTFUL_WEIGHTS, label):
            raise PMCError(
                f"{label!r} of {self.sheet.name} could be a parameter, or the draws' weights",
                remedies=[NO_WEIGHTS, NAME_WEIGHTS],
            )


class _Rows:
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
            chain, draw, i = np.argwhere(~np.isfinite(values))[0]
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
            chain, draw = np.argwhere(~good)[0]
            raise PMCError(
                f"{self.sheet.name} has {_shown(values[chain, draw])} as {what} of "
                f"{self.place(chain, draw)}, which it cannot be",
                remedies=remedies,
            )


def _weights(roles: _Roles, rows: _Rows) -> tuple[Array | None, str]:
    """Return the weights: the caller's, or the producer's, or those of a conventional column."""
    request, known = roles.request, roles.sheet.known

    def read(argument: Any, j: int | None, logs: bool, *remedies: Remedy) -> tuple[Array, str]:
        values = rows.beside(argument, j, "log_weights" if logs else "weights")
        good = values < np.inf if logs else (values >= 0) & (values < np.inf)
        source = "" if j is None else f" {roles.labels[j]!r}"
        rows.require(good, values, f"the {'log ' * logs}weight{source}", *remedies)
        if values.max() == (-np.inf if logs else 0):
            raise PMCError(f"every weight of {roles.sheet.name} is zero")
        # A mean of 1 lets runs be joined, whatever constant each one's logs contain.
        weights = special.softmax(values) * values.size if logs else values
        return weights, f"{'log ' * logs}weights from column{source}" if source else "weighted"

    if request.weights is not None and request.log_weights is not None:
        raise PMCError("give the weights or their logarithms, not both")
    if request.weights is False:
        return None, ""
    for argument, logs in ((request.weights, False), (request.log_weights, True)):
        if argument is not None:
            return read(argument, roles.position(argument), logs)
    for key in ("weights", "log_weights"):
        if known.get(key) is not None:
            weights, note = read(known[key], None, key == "log_weights")
            return weights, "" if any("weight" in n for n in roles.sheet.notes) else note
    found = []
    for j in (columns := roles.log_weights + roles.weights):
        roles.require_conventional(j)
        found.append(read(None, j, j in roles.log_weights, NO_WEIGHTS))
    shares = [weights / weights.sum() for weights, _ in found]
    if any(np.abs(other - shares[0]).sum() > 1e-3 for other in shares):  # more than rounding
        labels = brief([roles.labels[j] for j in columns])
        raise PMCError(
            f"{roles.sheet.name} has different weights in {labels}", remedies=[NAME_WEIGHTS]
        )
    return found[-1] if found else (None, "")


def _log_density(roles: _Roles, rows: _Rows, weights: Array | None) -> tuple[dict[str, Any], str]:
    """Return the fields of `Draws` that describe the stored log density."""
    argument, known = roles.request.log_density, roles.sheet.known
    given = argument is not None
    if not given and known.get("log_density") is not None:
        fields = {key: known.get(key, False) for key in ("log_density_given", "jacobian")}
        values = rows.beside(known["log_density"], None, "log_density")
        usable = fields["log_density_given"] or np.isfinite(values).all()
        return (fields | {"log_density": values} if usable else {}), ""
    j = roles.position(argument) if given else next(iter(roles.log_density), None)
    if not given and (j is None or j in roles.sheet.text):
        return {}, ""
    values = rows.beside(argument, j, "log_density") * (-1 if j in roles.minus_log_density else 1)
    good = np.isfinite(values)
    if given:
        weightless = False if weights is None else (weights == 0) & (values == -np.inf)
        rows.require(good | weightless, values, "the log density")
    elif not good.all() or not values.any():  # Stan's approximate methods store zeros
        return {}, ""
    label = "" if j is None else roles.labels[j]
    jacobian = matches(producers.WITH_JACOBIAN, label)
    fields = {"log_density": values, "log_density_given": given, "jacobian": jacobian}
    return fields, f"stored log density in column {label!r}" if label else ""


def _numbered(labels: list[str]) -> bool:
    """Tell the labels 0, 1, 2, ... of a table that was made from a bare array."""
    return labels == [str(j) for j in range(len(labels))]


def _shown(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
