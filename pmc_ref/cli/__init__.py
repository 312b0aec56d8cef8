"""The ``pmc-ref`` command. Each subcommand is a module, imported only when it runs."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from pmc_ref.cli._output import as_option, complain
from pmc_ref.cli._parser import parse
from pmc_ref.errors import PMCError, advise

__all__ = ["main"]

BAD_INPUT, CRASH, INTERRUPTED, PIPE_CLOSED = 2, 4, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Only a failed ``check`` gives 1.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments. By default, those of the process.

    Examples
    --------
    >>> main(["starts", "--target", "binomial:5,1", "--size", "2"])
    x0
    5
    5
    0
    """
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        status: int = import_module(f"pmc_ref.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # from argparse, which has had its say
        return BAD_INPUT if stop.code else 0
    except PMCError as error:
        complain(advise(error.cause, error.remedies, as_option))
    except BrokenPipeError:
        # Python flushes once more on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        complain(f"{error.filename or 'the output'}: {error.strerror or error}")
    except MemoryError:
        complain("out of memory; use fewer draws, or fewer columns with --columns")
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        complain("that is a bug in pmc-ref, and no verdict on your draws")
        return CRASH
    return BAD_INPUT
