"""``pmc-ref summarize``: one factor's draws as a small file that holds none of them."""

from argparse import Namespace

import numpy as np

from pmc_ref import fusion
from pmc_ref._core.checks import brief
from pmc_ref.cli import _inputs
from pmc_ref.cli._output import check_output, say
from pmc_ref.errors import PMCError

__all__ = ["run"]


def run(options: Namespace) -> int:
    """Write the summary to ``--output``, or print it."""
    check_output(options.output, options.factor)
    source = _inputs.read_chains(options.factor, options)
    if not options.columns:
        _inputs.require_shared(source, options.factor[0])
    draws = source.draws
    bounds = _inputs.bounds(options, draws.names, draws.values.shape[2]) if options.bounds else None
    try:
        summary = fusion.summarize(draws, rng=np.random.default_rng(options.seed), bounds=bounds)
    except PMCError as error:
        raise error.about(prefix=f"{brief(options.factor, 3)}: ") from None
    if options.output:
        summary.save(options.output)
    if options.json or not options.output:
        print(summary.to_json())
    else:
        columns = brief(summary.names) if summary.names else f"{summary.dim} without names"
        say(f"read:    {source.describe()}", f"columns: {columns}", f"fit:     {summary.method}")
        if draws.log_density is not None and not draws.log_density_given:
            say("hint:    name the stored log densities with --log-density, for a far better fit")
        say(f"wrote:   {options.output}")
    return 0
