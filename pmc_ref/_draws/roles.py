"""The one rule that says what each column is: a parameter, weights, a log density, or none."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws import producers
from pmc_ref._draws.draws import Draws, as_list, find_column, find_columns
from pmc_ref._draws.producers import matches, positions
from pmc_ref._draws.sheet import Arrangement, Request, Sheet
from pmc_ref.errors import PMCError, Remedy

NO_WEIGHTS = Remedy("say that it is a parameter", "weights=False in as_draws or read_draws")
NAME_WEIGHTS = Remedy("name the weights", "weights= or log_weights= in as_draws or read_draws")

#: Two columns hold the same weights if their shares differ by no more than this in all, as
#: rounding to four digits would make them.
_ROUNDING = 1e-3


def finish(sheet: Sheet, request: Request) -> Draws:
    """Give each column its role, arrange the rows as chains, and check the result."""
    if sheet.values.size == 0:
        raise PMCError(f"{sheet.name} is empty: its shape is {sheet.values.shape}")
    roles, rows = _Roles(sheet, request), Arrangement(sheet, request.warmup)
    chosen = roles.chosen()
    values = rows.columns(chosen, finite=request.finite)
    weights, weights_note = _weights(roles, rows)
    density, density_note = _log_density(roles, rows, weights)
    left_out = sorted(set(roles.parameters) - set(chosen))
    dropped = [roles.labels[j] if roles.named else f"x{j}" for j in left_out]
    notes = [*sheet.notes, *rows.notes, *roles.notes(), weights_note, density_note]
    return Draws(
        values,
        tuple(roles.labels[j] for j in chosen) if roles.named else None,
        weights,
        **density,
        dropped=(*sheet.known.get("dropped", ()), *dropped),
        notes=tuple(dict.fromkeys(filter(None, notes))),
    )


class _Roles:
    """The positions of the columns of each kind."""

    def __init__(self, sheet: Sheet, request: Request) -> None:
        self.sheet, self.request = sheet, request
        self.labels = sheet.labels or [str(j) for j in range(sheet.values.shape[1])]
        self.asked = {str(column) for column in as_list(request.columns)}
        self.producer = producer = sheet.producer if sheet.kind != "model" else None

        # 1. What conventional names say.
        self.minus_log_density = self._called(producer.minus_log_density) if producer else []
        self.log_density = self._called(producers.LOG_DENSITY) + self.minus_log_density
        self.log_density.sort(key=lambda j: self.labels[j] != "lp__")
        self.log_weights = [] if request.weights is False else self._called(producers.LOG_WEIGHTS)
        self.weights = [] if request.weights is False else self._called(producers.WEIGHTS)
        if sheet.kind == "variables":  # no weight is negative, so such a variable is a parameter
            self.weights = [j for j in self.weights if not (sheet.values[:, j] < 0).any()]
        own = self._called(producers.LOG_TERMS) + self._called(producer.own if producer else None)

        # 2. What the caller says.
        arguments = (request.weights, request.log_weights, request.log_density)
        given = {j for j in map(self.position, arguments) if j is not None}
        for j in given:
            if sheet.labels and (label := self.labels[j]) in self.asked:
                raise PMCError(f"{label!r} cannot be a parameter as well as weights or a density")

        # 3. The rest are parameters.
        self.own = sorted(set(own) - given)
        others = {*self.log_density, *self.log_weights, *self.weights, *own, *given}
        others.update(self._called(producers.RESERVED))
        self.parameters = [j for j in range(len(self.labels)) if j not in others]
        # A table that was made from a bare array numbers its columns, which names nothing.
        self.named = bool(sheet.labels) and any(
            self.labels[j] != str(i) for i, j in enumerate(self.parameters)
        )

    def _called(self, pattern: str | None) -> list[int]:
        """Find conventional names, but not a model's own, or those asked for as parameters."""
        if not pattern or not self.sheet.labels or self.sheet.kind == "parameters":
            return []
        found = [j for j in positions(pattern, self.labels) if self.labels[j] not in self.asked]
        if self.sheet.kind == "model":
            return [j for j in found if matches(producers.RESERVED, self.labels[j])]
        return found

    def position(self, argument: Any) -> int | None:
        """Return the column that an argument names. None if it holds the values themselves."""
        if isinstance(argument, bool) or not isinstance(argument, str | int | np.integer):
            return None
        return find_column(str(argument), self.sheet.labels, len(self.labels), self.sheet.name)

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
            names = labels if self.named else None
            places = find_columns(self.request.columns, names, len(chosen), name)
            chosen = [chosen[i] for i in places]
        counts = Counter(labels)
        if repeated := [self.labels[j] for j in chosen if counts[self.labels[j]] > 1]:
            raise PMCError(f"{name} has more than one column called {repeated[0]!r}; rename them")
        return chosen

    def require_conventional(self, j: int) -> None:
        """Refuse to take a column for weights where its name may well be a parameter's."""
        from_model = self.sheet.kind == "variables" or "lp__" in self.labels
        doubtful = matches(producers.DOUBTFUL_WEIGHTS, self.labels[j])
        if doubtful and (from_model or j in self.log_weights):
            raise PMCError(
                f"{self.labels[j]!r} of {self.sheet.name} could be a parameter, or weights",
                remedies=[NO_WEIGHTS, NAME_WEIGHTS],
            )

    def notes(self) -> list[str]:
        notes = []
        if self.own:
            whose = self.producer.name if self.producer else "the sampler"
            own = brief([self.labels[j] for j in self.own], 6)
            notes.append(f"{whose}'s own columns left out: {own}")
        if self.producer and self.producer.keeps_warmup and not self.request.warmup:
            notes.append("any warm-up is still in, as the file does not mark it")
        return notes


def _weights(roles: _Roles, rows: Arrangement) -> tuple[Array | None, str]:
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
    if any(np.abs(other - shares[0]).sum() > _ROUNDING for other in shares):
        labels = brief([roles.labels[j] for j in columns])
        raise PMCError(
            f"{roles.sheet.name} has different weights in {labels}", remedies=[NAME_WEIGHTS]
        )
    return found[-1] if found else (None, "")


def _log_density(
    roles: _Roles, rows: Arrangement, weights: Array | None
) -> tuple[dict[str, Any], str]:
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
