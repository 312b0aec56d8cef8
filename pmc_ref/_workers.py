"""The ``workers`` argument: a count, or a map-like callable."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias

from pmc_ref._checks import as_count
from pmc_ref.errors import PMCError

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
    with _Pool(count) as pool:
        yield pool.map_in_chunks


class _Pool(ProcessPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count
        self.checked: object = None

    def map_in_chunks(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
        """Send each process a couple of messages, rather than one for each item."""
        if function is not self.checked:
            try:
                pickle.dumps(function)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise PMCError(
                    f"workers needs a function that can be sent to other processes ({error}); "
                    "define it at the top of a module, and bind its data with functools.partial"
                ) from None
            self.checked = function
        tasks = list(items)
        return self.map(function, tasks, chunksize=max(len(tasks) // (2 * self.count), 1))
