"""``pmc-ref combine``: the mean, standard deviation and quantiles of a product of factors."""

import zlib
from argparse import Namespace
from itertools import combinations
from pathlib import Path

import numpy as np

from pmc_ref import fusion, product
from pmc_ref._core.checks import PointFunction, brief
from pmc_ref._core.progress import progress_bar
from pmc_ref._draws import Draws
from pmc_ref._draws.factors import as_factors
from pmc_ref._draws.files import Source, write_points
from pmc_ref.cli import _inputs
from pmc_ref.cli._estimators import Results, best_of
from pmc_ref.cli._outcome import Factor, Outcome
from pmc_ref.cli._output import check_output, on_terminal, say, say_json
from pmc_ref.cli._pictures import check_plot, plot_product
from pmc_ref.cli._targets import parse_target
from pmc_ref.errors import PMCError

__all__ = ["run"]


def run(options: Namespace) -> int:
    """Read the factors, multiply them, and print the result."""
    paths: list[Path] = options.factors
    if len(paths) < 2:
        raise PMCError(
            "a product needs at least two factors; a folder is the chains of one factor, so for "
            "a folder of shards list its files, as in shards/*.csv"
        )
    prior_file = [Path(options.shared_prior)] if options.shared_prior else []
    check_output(options.output, paths + prior_file, points=True)
    check_plot(options.plot, paths + prior_file)
    factors = _read(paths, options)
    rng = np.random.default_rng(options.seed)
    prior = (
        f"each factor is taken to hold the prior to the power 1/{len(factors)} "
        "(otherwise see --shared-prior)"
    )
    log_prior, fused = None, None
    if options.shared_prior:
        log_prior, name = _shared_prior(options.shared_prior, factors[0])
        prior = f"each factor is taken to hold all of {name}; the product holds it once"

    def by_fusion() -> Results:
        nonlocal fused
        fused = fusion.combine(_summaries(factors, options, rng), rng=rng, shared_prior=log_prior)
        return fused.summary(options.quantiles)

    def by_product() -> Results:
        draws = [factor.draws for factor in factors if isinstance(factor, Source)]
        settings = {"probabilities": options.quantiles}
        # A generator of its own gives the same answer whether or not fusion ran first.
        with progress_bar("regressing", None, show=on_terminal()):
            return product.summary(draws, rng=np.random.default_rng(options.seed), **settings)

    estimators = {"fusion": by_fusion, "product": by_product}
    only_fusion = _needs_fusion(factors, options)
    if only_fusion and options.estimator == "product":
        raise PMCError(f"{only_fusion} needs --estimator fusion")
    if options.estimator:
        estimators = {options.estimator: estimators[options.estimator]}
    elif log_prior or not all(isinstance(factor, Source) for factor in factors):
        del estimators["product"]
    try:
        answer = best_of(estimators, fall_back=not only_fusion)
    except PMCError as error:
        raise _in_context(error, paths, only_fusion) from None
    if answer.estimator != "fusion":
        fused = None
    if options.output and fused:
        write_points(options.output, fused.sample(options.size, rng=rng), fused.names)
    outcome = Outcome(paths, factors, answer, prior, options.quantiles)
    if options.json:
        say_json(outcome.document())
    else:
        say(*outcome.lines())
        if options.output:
            say(f"wrote {options.size:,} draws of the product to {options.output}")
    if options.plot:
        plot_product(options.plot, outcome, fused)
    return 0


def _read(paths: list[Path], options: Namespace) -> list[Factor]:
    factors: list[Factor] = []
    with progress_bar("reading", len(paths), show=on_terminal()) as report:
        for path in paths:
            is_summary = _is_summary(path)
            factors.append(fusion.Summary.load(path) if is_summary else _inputs.read(path, options))
            report(len(factors))
    marks = [_fingerprint(factor) for factor in factors]
    for (i, a), (j, b) in combinations(enumerate(factors), 2):
        if marks[i] == marks[j]:
            raise PMCError(f"{paths[i]} and {paths[j]} are the same draws; give each factor once")
        runs = [factor.runs[0] for factor in (a, b) if isinstance(factor, Source) and factor.runs]
        if len(runs) == 2 and runs[0].same_posterior(runs[1]) and not options.different_data:
            raise PMCError(
                f"{paths[i]} and {paths[j]} look like chains of one Stan run, so they are one "
                "factor, not two. Put each shard's chains in a folder and pass the folders, as in "
                "'pmc-ref combine shard1/ shard2/'. If their data do differ, pass --different-data"
            )
    for path, factor in zip(paths, factors, strict=True):
        if isinstance(factor, Source) and not options.columns:
            _inputs.require_shared(factor, path)
    return factors


def _is_summary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**20)
    return start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") and b'"pmc-ref summary"' in start


def _fingerprint(factor: Factor) -> tuple[int, ...]:
    values = factor.draws.points if isinstance(factor, Source) else factor.cov
    return (*values.shape, zlib.crc32(values.tobytes()))


def _needs_fusion(factors: list[Factor], options: Namespace) -> str | None:
    """Name the input or option that only fusion can serve, if there is one."""
    reasons = {
        "a summary": any(isinstance(factor, fusion.Summary) for factor in factors),
        "--bounds": options.bounds,
        "--shared-prior": options.shared_prior,
        "--output": options.output,
    }
    return next((reason for reason, given in reasons.items() if given), None)


def _summaries(
    factors: list[Factor], options: Namespace, rng: np.random.Generator
) -> list[fusion.Summary]:
    """Summarise the factors that are draws, with the bounds of any that are summaries."""
    ready = [factor for factor in factors if isinstance(factor, fusion.Summary)]
    draws: list[Draws] = [factor.draws for factor in factors if isinstance(factor, Source)]
    draws = as_factors(draws) if len(draws) == len(factors) else draws
    if ready:
        names, p = ready[0].names, ready[0].dim
        if options.columns and len(_inputs.positions(options.columns, names, p, "a summary")) < p:
            raise PMCError("a summary cannot drop columns; summarize again with --columns")
        if options.bounds and (_inputs.bounds(options, names, p) != ready[0].bounds).any():
            raise PMCError("a summary keeps its own bounds; summarize again with --bounds")
    summaries: list[fusion.Summary] = []
    with progress_bar("fitting", len(factors), show=on_terminal()) as report:
        for k, factor in enumerate(factors):
            if isinstance(factor, Source):
                x = draws.pop(0)
                bounds = _inputs.bounds(options, x.names, x.values.shape[2])
                if ready and p == len(bounds) and set(names or ()) == set(x.names or ()):
                    order = [names.index(n) for n in x.names or ()] if names else slice(None)
                    bounds = ready[0].bounds[order]
                declared = options.bounds or np.isfinite(bounds).any()
                try:
                    factor = fusion.summarize(x, rng=rng, bounds=bounds if declared else None)
                except PMCError as error:
                    raise error.about(k, prefix=f"factor {k}: ") from None
            summaries.append(factor)
            report(k + 1)
    return summaries


def _shared_prior(text: str, factor: Factor) -> tuple[PointFunction, str]:
    p = factor.draws.values.shape[2] if isinstance(factor, Source) else factor.dim
    target, name = parse_target(text, dim=p)
    if target.dim != p:
        raise PMCError(f"--shared-prior has dimension {target.dim}, but the factors have {p}")
    return target.log_density, name


def _in_context(error: PMCError, paths: list[Path], needs_fusion: str | None) -> PMCError:
    """Say which file each factor is, and leave out advice that this input rules out."""
    files = brief([f"factor {k} is {paths[k]}" for k in error.factors])
    remedies = [r for r in error.remedies if not (needs_fusion and r.means == "product.estimate")]
    return PMCError(f"{error.cause} ({files})" if error.factors else error.cause, remedies=remedies)
