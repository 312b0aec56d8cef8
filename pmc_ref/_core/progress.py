"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 30
_SECONDS_BETWEEN_DRAWINGS = 0.2


@contextmanager
def progress_bar(label: str, total: int | None, *, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the work done so far. With no `total`, it is only counted."""
    started = drawn = time.monotonic()
    latest = 0

    def draw(end: str = "") -> None:
        line = f"{latest:,}"
        if total:
            filled = _WIDTH * min(latest, total) // total
            line = f"[{'#' * filled:<{_WIDTH}}] {line}/{total:,}"
        seconds = time.monotonic() - started
        print(f"\r{label} {line} {seconds:.1f} s ", end=end, file=sys.stderr, flush=True)

    def report(done: int) -> None:
        nonlocal drawn, latest
        latest = done
        if show and time.monotonic() > drawn + _SECONDS_BETWEEN_DRAWINGS:
            drawn = time.monotonic()
            draw()

    try:
        yield report
    finally:
        if show:
            draw(end="\n")
