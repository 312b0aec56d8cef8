"""``pmc-ref check``: the oracle's verdict on files of draws."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pmc_ref import validate
from pmc_ref._core.checks import brief
from pmc_ref._draws.files import Source, join_sources, read_source
from pmc_ref.cli._inputs import read, read_chains
from pmc_ref.cli._output import as_option, say, say_json
from pmc_ref.cli._pictures import check_plot, plot_check
from pmc_ref.cli._targets import list_targets, parse_target
from pmc_ref.errors import PMCError

__all__ = ["run"]

STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def run(options: Namespace) -> int:
    """Print the verdict, and return its exit status."""
    if options.list_targets:
        return list_targets()
    if not options.files:
        raise PMCError("check needs at least one FILE of draws")
    _refuse_clashes(options)
    inputs = [*options.files, *(options.reference or ()), options.starts, options.target]
    check_plot(options.plot, [Path(path) for path in inputs if path])

    truth: Any
    files: tuple[Path, ...] = ()
    if options.reference:
        # These options name columns of the draws under test.
        theirs = dict.fromkeys(("log_weights", "log_density", "chains"))
        weights = False if options.weights is False else None
        reference = read_chains(options.reference, options, weights=weights, **theirs)
        files = reference.files
        truth, against = reference.draws, f"trusted draws: {reference.describe()}"
    else:
        truth, against = parse_target(options.target)
    if options.runs:
        runs = [source for path in options.files for source in _read_runs(path, options)]
        source = join_sources(runs)
    else:
        source = read_chains(options.files, options, finite=False)
    # A slip in the arguments must not be blamed on the sampler, as copied chains would be.
    ((file, count),) = Counter(file.resolve() for file in files + source.files).most_common(1)
    if count > 1:
        raise PMCError(f"{file} is given more than once")
    names, p = source.draws.names, source.draws.values.shape[2]
    if options.target and p != truth.dim:
        raise PMCError(
            f"the target {against} has dimension {truth.dim}, but {options.files[0]} has {p}"
            + (f" ({brief(names)})" if names else "")
            + "; pick columns with --columns, or see --list-targets for dim"
        )

    rng = np.random.default_rng(options.seed)
    settings = {"rng": rng, "alpha": options.alpha, "tolerance": options.tolerance}
    starts = read_source(options.starts).draws if options.starts else None
    if starts:
        report = validate.check_steps(starts, source.draws, truth, **settings)
    elif options.runs:
        draws = [source.draws for source in runs]
        report = validate.check_runs(draws, truth, allowed=options.allowed, **settings)
    else:
        report = validate.check_draws(
            source.draws,
            truth,
            allowed=options.allowed,
            independent=options.independent,
            independent_reference=options.independent_reference,
            **settings,
        )

    reason = report.explain(as_option)
    if options.json:
        given = {"files": list(map(str, source.files)), "columns": names, "target": against}
        say_json(report.to_dict() | {"reason": reason} | given)
    else:
        columns = f"; columns {brief(names)}" if names else ""
        say(f"draws:   {source.describe()}{columns}", f"against: {against}")
        say(f"{report.verdict}: {reason}")
    if options.plot:
        spelled = replace(report, finding=reason, remedies=())
        plot_check(options.plot, spelled, source.draws, truth, starts)
    return STATUS[report.verdict]


def _refuse_clashes(options: Namespace) -> None:
    if options.starts and options.reference:
        raise PMCError("--starts needs --target: the starts are exact draws of it")
    if options.starts and options.allowed:
        raise PMCError("--allowed needs whole chains: a few steps from --starts show too little")
    if options.runs and (options.starts or options.independent or options.independent_reference):
        raise PMCError(
            "--runs judges whole runs, so it goes with neither --starts nor --independent, nor "
            "with --independent-reference"
        )


def _read_runs(path: Path, options: Namespace) -> list[Source]:
    """Read a file as one run, or each file of a folder."""
    whole = read(path, options, finite=False)
    return [read(file, options, finite=False) for file in whole.files] if path.is_dir() else [whole]
