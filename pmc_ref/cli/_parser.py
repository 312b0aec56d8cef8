"""The commands' options. Nothing here imports NumPy, so ``--help`` is instant."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pmc_ref import __version__

MAX_SIZE = 10_000_000

_PRIOR = "Each shard must have taken the prior to the power 1/K, unless you give --shared-prior."
_ROUNDS = (
    "Run the same command again whenever the sites have answered. Exit status: 0 the answer, "
    "3 waiting for the sites, 2 bad input. " + _PRIOR
)
_STATUSES = "Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 a bug in pmc-ref."


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the options, or leave through `SystemExit` as argparse does."""
    parser = argparse.ArgumentParser(
        prog="pmc-ref",
        description="Combine draws from several posteriors, or check anyone's sampler.",
        epilog="Run 'pmc-ref COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"pmc-ref {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary, epilog, configure in [
        ("demo", "combine shards of a real data set, beside the full-data fit", None, _json),
        ("combine", "summarise the product of several factors' draws", _PRIOR, _combine),
        ("refine", "find the exact product, from sites' log densities", _ROUNDS, _refine),
        ("summarize", "reduce one factor's draws to a small file for combine", None, _summarize),
        ("check", "judge draws against a target, or against trusted draws", _STATUSES, _check),
        ("starts", "write exact starting points for 'check --starts'", None, _starts),
        ("vectors", "write JSON test vectors for other implementations", None, _vectors),
    ]:
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, epilog=epilog)
        configure(command)
        command.add_argument(
            "--seed", type=_whole(0, 2**128), default=0, metavar="N", help="random seed (default 0)"
        )
    words = list(argv)
    for i in reversed(range(len(words) - 1)):  # argparse takes "-1,1" for an option
        if words[i] == "--bounds" and not words[i + 1].startswith("--"):
            words[i : i + 2] = [f"--bounds={words[i + 1]}"]
    return parser.parse_args(words)


def _combine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _product(parser)
    add(
        "--estimator",
        "--method",
        choices=["product", "fusion"],
        help="product: regression, with no model of the factors; fusion: fitted densities "
        "(default: fusion checked by product, or whichever of them can answer)",
    )
    add(
        "--extrapolate",
        action="store_true",
        help="the factors are known to be Gaussian, so let product reach beyond their draws",
    )
    _plot(parser, "the factors and their product")


def _refine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--folder", type=Path, required=True, help="where points and log densities are exchanged")
    add(
        "--sites",
        type=_whole(1, 100_000),
        metavar="K",
        help="how many sites return log densities (default: one for each FACTOR)",
    )
    add(
        "--points",
        type=_whole(1, 2**20),
        default=2**15,
        metavar="N",
        help="the points in the last round (default 32768)",
    )
    _product(parser)


def _product(parser: argparse.ArgumentParser) -> None:
    """Add what ``combine`` and ``refine`` have in common."""
    add = parser.add_argument
    add(
        "factors",
        nargs="+",
        type=Path,
        metavar="FACTOR",
        help="a file of draws, a folder with one file for each chain, or a summary",
    )
    add(
        "--quantiles",
        type=_probabilities,
        default=[0.025, 0.5, 0.975],
        metavar="P,...",
        help="the quantiles to print (default 0.025,0.5,0.975)",
    )
    _bounds(parser)
    add("--shared-prior", metavar="NAME", help="the prior that every fit used whole: normal:0,10")
    _output(parser, "write draws from the product to FILE (.csv, .tsv, .txt or .npy)")
    _size(parser, 10_000, "how many draws --output gets")
    add(
        "--different-data",
        action="store_true",
        help="Stan files that name the same data file really are from different shards",
    )
    _json(parser)
    _reading(parser)


def _summarize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "factor",
        nargs="+",
        type=Path,
        metavar="FACTOR",
        help="one factor's draws: a file, several files of its chains, or their folder",
    )
    _bounds(parser)
    _output(parser, "write the summary to FILE, and not to standard output")
    _json(parser, "print the summary even with --output")
    _reading(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="one chain a file, or a chain column")
    _target(parser).add_argument(
        "--reference",
        action="append",
        type=Path,
        metavar="FILE",
        help="trusted draws to compare with: a file or a folder; repeat it for more chains",
    )
    add("--starts", type=Path, metavar="FILE", help="row i of the draws was stepped from its row i")
    add("--alpha", type=_between(0, 1), default=1e-6, help="false-alarm rate (default 1e-6)")
    add(
        "--tolerance",
        type=_between(0, math.inf),
        help="the largest error, in standard deviations, that a pass may leave unseen "
        "(default 0.25)",
    )
    add(
        "--allowed",
        type=float,
        default=0,
        help="a bias of so many standard deviations is no failure",
    )
    add("--runs", action="store_true", help="each file is one independent run of any sampler")
    add("--independent", action="store_true", help="the draws are independent, not a chain")
    add("--independent-reference", action="store_true", help="the trusted draws are independent")
    _plot(parser, "the evidence, with histograms and traces,")
    _json(parser)
    _reading(parser)


def _starts(parser: argparse.ArgumentParser) -> None:
    _target(parser)
    _size(parser, 20_000, "how many points")
    _output(parser, "write to FILE (.csv, .tsv, .txt or .npy), and not to standard output")


def _vectors(parser: argparse.ArgumentParser) -> None:
    _output(parser, "write to FILE, and not to standard output")
    _json(parser, argparse.SUPPRESS)  # it is JSON anyway


def _json(parser: argparse.ArgumentParser, text: str = "print the result as JSON") -> None:
    parser.add_argument("--json", action="store_true", help=text)


def _output(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=text)


def _plot(parser: argparse.ArgumentParser, what: str) -> None:
    text = f"draw {what} in FILE (.png, .svg or .pdf); needs matplotlib"
    parser.add_argument("--plot", type=Path, metavar="FILE", help=text)


def _size(parser: argparse.ArgumentParser, default: int, text: str) -> None:
    text = f"{text} (default {default})"
    parser.add_argument("--size", type=_whole(1, MAX_SIZE), default=default, metavar="N", help=text)


def _target(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--target", metavar="NAME", help="such as quadratic, or beta:3,9")
    group.add_argument("--list-targets", action="store_true", help="list the targets, and stop")
    return group


def _bounds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bounds",
        action="append",
        type=_interval,
        metavar="[NAME=]LOW,HIGH",
        help="the support of one column, or of all, as in sigma=0,inf; repeat it for more",
    )


def _reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    add = group.add_argument
    add(
        "--columns",
        action="extend",
        type=lambda text: [name.strip() for name in re.split(r",(?![^\[\]]*\])", text)],
        metavar="NAME,...",
        help="the parameters to use, by name or position from 0; beta means all of beta[...]",
    )
    add(
        "--warmup",
        type=_whole(0, 2**40),
        default=0,
        metavar="N",
        help="drop each chain's first N rows",
    )
    weights = group.add_mutually_exclusive_group().add_argument
    weights(
        "--weights", metavar="COLUMN", help="the draws' weights (default: weight, and the like)"
    )
    weights(
        "--log-weights",
        metavar="COLUMN",
        help="their logarithms (default: log_weight, and the like)",
    )
    weights(
        "--no-weights",
        action="store_false",
        dest="weights",
        default=None,
        help="a column with such a name is a parameter",
    )
    add("--log-density", metavar="COLUMN", help="each draw's stored log density, such as lp__")
    add(
        "--chains",
        type=_whole(1, MAX_SIZE),
        metavar="N",
        help="the chains in each file, if nothing in it says",
    )
    add(
        "--delimiter",
        type=lambda text: {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text),
        metavar="MARK",
        help="one character, 'tab' or 'space' (default: found from the file)",
    )
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ',' (default: found from the file)",
    )
    add("--encoding", default="utf-8", metavar="NAME", help="default: utf-8")


def _whole(low: int, high: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        value = int(text) if text.isdecimal() else float(text)
        if not (low <= value <= high and value % 1 == 0):
            most = f" and at most {high:,}" if high <= MAX_SIZE else ""
            raise argparse.ArgumentTypeError(f"must be whole, at least {low}{most}, not {text}")
        return int(value)

    return whole_number


def _between(low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low < float(text) < high:
            raise argparse.ArgumentTypeError(f"must lie between {low} and {high}, not {text}")
        return float(text)

    return number


def _probabilities(text: str) -> list[float]:
    try:
        return [_between(0, 1)(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like 0.05,0.95, not {text!r}") from None


def _interval(text: str) -> tuple[str, float, float]:
    name, _, ends = text.rpartition("=")
    try:
        first, second = re.split("[,:]", ends)
        low, high = float(first or "-inf"), float(second or "inf")
    except ValueError:
        low = high = math.nan
    if not low < high:
        raise argparse.ArgumentTypeError(f"must be like 0,1 or sigma=0,inf, not {text!r}")
    return name, low, high
