"""The ``workers`` argument: a count, or a map-like callable."""

import math
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pmc_ref._core.checks import as_count
from pmc_ref.errors import PMCError

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

#: In a worker process, the function that it was started with.
_resident: list[Callable[[Any], Any]] = []


@contextmanager
def open_mapper(workers: int | Mapper) -> Iterator[Mapper]:
    """Yield a ``map`` that runs on `workers`: 1 is this process, -1 is every core."""
    if (count := _count(workers)) == 1:
        yield workers if callable(workers) else map
        return
    with _Pool(count) as pool:
        yield pool.map_in_chunks


@contextmanager
def share(function: Any, workers: int | Mapper) -> Iterator[tuple[Any, Mapper]]:
    """Yield a stand-in for `function`, and a ``map`` for calling it many times over.

    Each process gets the function once, with all the data that it holds, and not at every step.
    """
    if (count := _count(workers)) == 1 or not callable(function):
        yield function, workers if callable(workers) else map
        return
    require_portable(function)
    with _Pool(count, initializer=_keep, initargs=(function,)) as pool:
        yield _call_resident, partial(pool.map_in_chunks, chunks_each=1)


class _Pool(ProcessPoolExecutor):
    def __init__(self, count: int, **options: Any) -> None:
        super().__init__(count, **options)
        self.count = count

    def map_in_chunks(
        self, function: Callable[[Any], Any], items: Iterable[Any], chunks_each: int = 2
    ) -> Iterable[Any]:
        """Send each process a message or two, rather than one for each item."""
        require_portable(function)
        tasks = list(items)
        length = math.ceil(len(tasks) / (chunks_each * self.count))
        return self.map(function, tasks, chunksize=max(length, 1))


def _count(workers: int | Mapper) -> int:
    """Return how many processes to run on. A ``map`` brings its own."""
    if callable(workers):
        return 1
    return (os.cpu_count() or 1) if workers == -1 else as_count(workers, "workers")


def require_portable(function: object) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise PMCError(
            f"workers needs a function that can be sent to other processes ({error}); "
            "define it at the top of a module, and bind its data with functools.partial"
        ) from None


def _keep(function: Callable[[Any], Any]) -> None:
    _resident[:] = [function]


def _call_resident(argument: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # the caller checks
        return _resident[0](argument)
