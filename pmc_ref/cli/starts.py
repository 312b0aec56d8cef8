"""``pmc-ref starts``: exact starting points for testing a kernel in any language."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from pmc_ref._draws.files import write_points
from pmc_ref.cli._output import check_output
from pmc_ref.cli._targets import list_targets, parse_target
from pmc_ref.errors import PMCError

__all__ = ["run"]

#: About as many numbers as ``check`` can read back from one text file.
MAX_NUMBERS = 50_000_000


def run(options: Namespace) -> int:
    """Write independent draws of the target."""
    if options.list_targets:
        return list_targets()
    check_output(options.output, [Path(options.target)], points=True)
    target, _ = parse_target(options.target)
    if options.size * target.dim > MAX_NUMBERS:
        raise PMCError(f"--size times the dimension is limited to {MAX_NUMBERS:,}")
    points = target.sample(options.size, rng=np.random.default_rng(options.seed))
    write_points(options.output, points, None)
    return 0
