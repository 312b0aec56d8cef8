"""The factors of a product, and their prior, as ``combine`` and ``refine`` take them."""

import zlib
from argparse import Namespace
from itertools import combinations
from pathlib import Path

from pmc_ref import fusion
from pmc_ref._core.checks import PointFunction, brief
from pmc_ref._core.progress import progress_bar
from pmc_ref._draws.files import Source
from pmc_ref.cli import _inputs
from pmc_ref.cli._outcome import Factor
from pmc_ref.cli._output import on_terminal
from pmc_ref.cli._targets import parse_target
from pmc_ref.errors import PMCError


def read_factors(paths: list[Path], options: Namespace) -> list[Factor]:
    """Read each path as draws or as a summary, and refuse a factor that is given twice."""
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


def dimension(factor: Factor) -> int:
    """Return a factor's number of columns."""
    return factor.draws.values.shape[2] if isinstance(factor, Source) else factor.dim


def naming_files(error: PMCError, paths: list[Path]) -> PMCError:
    """Add to an error which file each of the factors that it concerns is."""
    files = brief([f"factor {k} is {paths[k]}" for k in error.factors])
    return PMCError(f"{error.cause} ({files})", remedies=error.remedies) if error.factors else error


def shared_prior(options: Namespace, p: int, count: int) -> tuple[PointFunction | None, str]:
    """Return the log density of ``--shared-prior``, if any, and in words what is assumed."""
    if not options.shared_prior:
        return None, (
            f"each factor is taken to hold the prior to the power 1/{count} "
            "(otherwise see --shared-prior)"
        )
    target, name = parse_target(options.shared_prior, dim=p)
    if target.dim != p:
        raise PMCError(f"--shared-prior has dimension {target.dim}, but the factors have {p}")
    words = f"each factor is taken to hold all of {name}; the product holds it once"
    return target.log_density, words
