"""``--plot``: the pictures of ``combine`` and ``check``. Only this option needs matplotlib."""

import math
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmc_ref._core.atomic import replacing
from pmc_ref._draws import Draws, as_draws
from pmc_ref._draws.draws import column_names
from pmc_ref._draws.files import Source
from pmc_ref.cli._output import check_output
from pmc_ref.errors import PMCError

if TYPE_CHECKING:
    from pmc_ref.cli._outcome import Outcome
    from pmc_ref.fusion import Product
    from pmc_ref.targets import TargetLike
    from pmc_ref.validate import Report

SUFFIXES = (".png", ".svg", ".pdf")
#: The most columns in a picture of a product, and in one of a check.
MAX_PANELS, MAX_ROWS = 12, 4


def check_plot(path: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a picture that cannot be made."""
    if path is None:
        return
    check_output(path, inputs, option="--plot")
    if path.suffix.lower() not in SUFFIXES:
        raise PMCError(f"cannot write {path}: pictures are written as .png, .svg or .pdf")
    try:
        import_module("pmc_ref.plot")
    except ModuleNotFoundError as error:
        raise PMCError(f"--plot: {error}") from None


def plot_product(path: Path, outcome: Outcome, fused: Product | None) -> None:
    """Draw each column's factors, with the fitted product if there is one, or its quantiles."""
    from pmc_ref import plot

    factors = [f.draws if isinstance(f, Source) else f for f in outcome.factors]
    product = plot.sample(fused) if fused else outcome.results["quantiles"]
    labels = [str(path) for path in outcome.paths]
    names = outcome.results["mean"].names
    count = min(len(outcome.names), MAX_PANELS)
    across = min(count, 2 if count == 4 else 3)
    down = math.ceil(count / across)
    figure = _figure(4.6 * across + 0.6, 3.2 * down + 0.8, count, len(outcome.names))
    for j in range(count):
        ax = figure.add_subplot(down, across, j + 1)
        plot.factors(factors, product, column=names[j] if names else j, labels=labels, ax=ax)
        ax.get_legend().remove()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=across + 1)
    _save(figure, path)


def plot_check(
    path: Path, report: Report, draws: Draws, truth: TargetLike | Draws, starts: Draws | None
) -> None:
    """Draw the evidence, and the histograms and traces of the columns that it points to."""
    from pmc_ref import plot

    try:
        draws = plot.sample(draws)
    except PMCError:  # they have a verdict, but no histogram: some are NaN, for instance
        figure = _figure(6, 4, 0, 0)
        plot.evidence(report, ax=figure.add_subplot())
        return _save(figure, path)
    if starts and starts.names and set(starts.names) == set(draws.names or ()):
        draws = as_draws(draws, columns=starts.names)  # the target's order, as in the check
    reference = plot.sample(truth, name="the target")
    names = column_names(draws.names, draws.values.shape[2])
    matched = reference.names if draws.names and reference.names else names
    judged = [names.index(name) for name in matched]
    suspects = [judged[j] for item in report.evidence[:20] for j in item.columns]
    shown = list(dict.fromkeys([*suspects, *judged]))[:MAX_ROWS]
    figure = _figure(13, max(2.5 * len(shown), 3.6) + 0.4, len(shown), len(judged))
    grid = figure.add_gridspec(len(shown), 3)
    plot.evidence(report, count=max(5, 3 * len(shown)), ax=figure.add_subplot(grid[:, 0]))
    for row, j in enumerate(shown):
        plot.marginal(draws, reference, column=j, ax=figure.add_subplot(grid[row, 1]))
        plot.trace(draws, column=j, ax=figure.add_subplot(grid[row, 2]))
    _save(figure, path)


def _figure(width: float, height: float, shown: int, total: int) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    if shown < total:
        figure.suptitle(f"{shown} of {total} columns")
    return figure


def _save(figure: Any, path: Path) -> None:
    from matplotlib import rc_context

    # An SVG's text stays text, in the viewer's fonts.
    with rc_context({"svg.fonttype": "none"}), replacing(path, binary=True) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
