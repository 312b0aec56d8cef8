"""The ``workers`` argument: a count, or a map-like callable."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from pmc_ref._checks import as_count

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@contextmanager
def open_mapper(workers: int | Mapper) -> Iterator[Mapper]:
    """Yield a ``map`` that runs on `workers`: 1 is this process, -1 is every core."""
    if callable(workers):
        yield workers
        return
    count = (os.cpu_count() or 1) if workers == -1 else as_count(workers, "workers")
    if count == 1:
        yield map
        return
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(count) as pool:
        yield pool.map
