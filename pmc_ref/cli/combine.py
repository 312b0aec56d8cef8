"""``pmc-ref combine``: the mean, standard deviation and quantiles of a product of factors."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pmc_ref import fusion, product
from pmc_ref._core.checks import PointFunction
from pmc_ref._core.progress import progress_bar
from pmc_ref._draws.draws import find_columns
from pmc_ref._draws.factors import as_factors
from pmc_ref._draws.files import Source, write_points
from pmc_ref.cli import _inputs
from pmc_ref.cli._estimators import Results, best_of
from pmc_ref.cli._factors import dimension, naming_files, read_factors, shared_prior
from pmc_ref.cli._outcome import Factor, Outcome
from pmc_ref.cli._output import check_output, on_terminal, say, say_json
from pmc_ref.cli._pictures import check_plot, plot_product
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
    factors = read_factors(paths, options)
    rng = np.random.default_rng(options.seed)
    log_prior, prior = shared_prior(options, dimension(factors[0]), len(factors))
    fused = None

    def by_fusion() -> Results:
        nonlocal fused
        fused = _fuse(factors, options, log_prior, rng)
        return fused.summary(options.quantiles)

    def by_product() -> Results:
        draws = [factor.draws for factor in factors if isinstance(factor, Source)]
        settings = {"probabilities": options.quantiles, "extrapolate": options.extrapolate}
        # A generator of its own gives the same answer whether or not fusion ran first.
        with progress_bar("regressing", None, show=on_terminal()):
            return product.summary(draws, rng=np.random.default_rng(options.seed), **settings)

    estimators = {"fusion": by_fusion, "product": by_product}
    only_fusion = _needs_fusion(factors, options)
    if options.extrapolate and (only_fusion or options.estimator == "fusion"):
        raise PMCError(f"--extrapolate is for Product Monte Carlo, not {only_fusion or 'fusion'}")
    if only_fusion and options.estimator == "product":
        raise PMCError(f"{only_fusion} needs --estimator fusion")
    if chosen := "product" if options.extrapolate else options.estimator:
        estimators = {chosen: estimators[chosen]}
    elif log_prior or not all(isinstance(factor, Source) for factor in factors):
        del estimators["product"]
    try:
        answer = best_of(estimators, fall_back=not only_fusion)
    except PMCError as error:
        ruled_out = ("product.estimate", "extrapolate=True") if only_fusion else ()
        error.remedies = tuple(r for r in error.remedies if r.means not in ruled_out)
        raise naming_files(error, paths) from None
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


def _needs_fusion(factors: list[Factor], options: Namespace) -> str | None:
    """Name the input or option that only fusion can serve, if there is one."""
    reasons = {
        "a summary": any(isinstance(factor, fusion.Summary) for factor in factors),
        "--bounds": options.bounds,
        "--log-density": options.log_density,
        "--shared-prior": options.shared_prior,
        "--output": options.output,
    }
    return next((reason for reason, given in reasons.items() if given), None)


def _fuse(
    factors: list[Factor],
    options: Namespace,
    log_prior: PointFunction | None,
    rng: np.random.Generator,
) -> fusion.Product:
    """Multiply the factors. If all are draws, `fusion.fuse` can also look at them together."""
    draws = [factor.draws for factor in factors if isinstance(factor, Source)]
    if len(draws) < len(factors):
        return fusion.combine(_summaries(factors, options, rng), rng=rng, shared_prior=log_prior)
    draws = as_factors(draws)
    bounds = _inputs.bounds(options, draws[0].names, draws[0].values.shape[2])
    with progress_bar("fitting", len(draws), show=on_terminal()) as report:

        def counted(function: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
            for done, job in enumerate(jobs, start=1):
                yield function(job)
                report(done)

        declared = bounds if options.bounds else None
        return fusion.fuse(draws, rng=rng, bounds=declared, shared_prior=log_prior, workers=counted)


def _summaries(
    factors: list[Factor], options: Namespace, rng: np.random.Generator
) -> list[fusion.Summary]:
    """Summarise the factors that are draws, with the bounds of the first that is a summary."""
    ready = next(factor for factor in factors if isinstance(factor, fusion.Summary))
    names, p = ready.names, ready.dim
    if options.columns and len(find_columns(options.columns, names, p, "a summary")) < p:
        raise PMCError("a summary cannot drop columns; summarize again with --columns")
    if options.bounds and (_inputs.bounds(options, names, p) != ready.bounds).any():
        raise PMCError("a summary keeps its own bounds; summarize again with --bounds")
    summaries: list[fusion.Summary] = []
    with progress_bar("fitting", len(factors), show=on_terminal()) as report:
        for k, factor in enumerate(factors):
            if isinstance(factor, Source):
                x = factor.draws
                bounds = _inputs.bounds(options, x.names, x.values.shape[2])
                if p == len(bounds) and set(names or ()) == set(x.names or ()):
                    order = [names.index(n) for n in x.names or ()] if names else slice(None)
                    bounds = ready.bounds[order]
                declared = options.bounds or np.isfinite(bounds).any()
                try:
                    factor = fusion.summarize(x, rng=rng, bounds=bounds if declared else None)
                except PMCError as error:
                    raise error.about(k, prefix=f"factor {k}: ") from None
            summaries.append(factor)
            report(k + 1)
    return summaries
