"""The result of ``combine``, for people and for programs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws.draws import column_names
from pmc_ref._draws.files import Source
from pmc_ref.cli._estimators import Results, Verified
from pmc_ref.cli._output import table
from pmc_ref.fusion import Summary
from pmc_ref.results import plus_minus

type Factor = Source | Summary


@dataclass(frozen=True)
class Outcome:
    """What was combined and assumed, and the estimates of "mean", "sd" and "quantiles"."""

    paths: list[Path]
    factors: list[Factor]
    answer: Verified
    prior: str
    probabilities: list[float]

    @property
    def results(self) -> Results:
        return self.answer.results

    @property
    def names(self) -> list[str]:
        mean = self.results["mean"]
        return column_names(mean.names, mean.value.size)

    def lines(self) -> list[str]:
        mean, sd, quantiles = (self.results[key] for key in ("mean", "sd", "quantiles"))
        values = np.vstack([mean.value, sd.value, quantiles.value]).T
        errors = np.vstack([mean.stderr, sd.stderr, quantiles.stderr]).T
        rows = [["", "mean", "sd", *(f"{100 * q:g}%" for q in self.probabilities)]]
        rows += [
            [n, *map(_cell, values[j], errors[j], strict=True)] for j, n in enumerate(self.names)
        ]
        lines = [
            *(f"factor {k}: {f['path']} ({f['read']})" for k, f in enumerate(self._grouping())),
            f"prior: {self.prior}",
            "columns: each one below is taken to be shared by all factors",
            "",
            *table(rows),
            "",
            "Each ± is a Monte Carlo standard error.",
            f"estimator: {self.answer.estimator} ({mean.method.removeprefix('fusion: ')})",
        ]
        if self.answer.check:
            lines.append(f"check: {self.answer.check}")
        if mean.effective_draws is not None:
            lines.append(f"effective draws: {mean.effective_draws:,.0f}")
        if mean.overlap is not None:
            least = mean.overlap.argmin()
            lines.append(f"least overlap: {mean.overlap[least]:.2g}, in factor {least}")
        if any(result.extrapolated for result in self.results.values()):
            lines.append("extrapolated: some factor has few draws where the product lies")
        return lines

    def document(self) -> dict[str, Any]:
        mean = self.results["mean"]
        return {
            "columns": self.names,
            "probabilities": self.probabilities,
            **{
                key: {"value": _for_json(result.value), "stderr": _for_json(result.stderr)}
                for key, result in self.results.items()
            },
            "estimator": self.answer.estimator,
            "check": self.answer.check or None,
            "method": mean.method,
            "effective_draws": mean.effective_draws,
            "overlap": None if mean.overlap is None else mean.overlap.tolist(),
            "extrapolated": any(result.extrapolated for result in self.results.values()),
            "factors": self._grouping(),
            "prior": self.prior,
        }

    def _grouping(self) -> list[dict[str, Any]]:
        grouping = []
        for path, factor in zip(self.paths, self.factors, strict=True):
            if isinstance(factor, Source):
                files, read = factor.files, factor.describe()
            else:
                files, read = (path,), f"summary of {factor.size:,} draws"
            grouping.append({"path": str(path), "files": list(map(str, files)), "read": read})
        return grouping


def _cell(value: float, stderr: float) -> str:
    return plus_minus(value, stderr) if np.isfinite([value, stderr]).all() else "too uncertain"


def _for_json(values: Array) -> Any:
    """Return nested lists, with null where an entry could not be estimated."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
