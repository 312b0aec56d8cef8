"""The ``workers`` argument: one way to run work here, in a pool, or through someone's ``map``.

Open the workers with the functions that they will need, and then send tasks that use those::

    with open_workers(workers, log_densities) as pool:
        outcomes = pool.submit([(k, call_with(points)) for k in range(len(log_densities))])

A pool of ours and a Dask cluster get each function once, with all the data that it holds. Any other
``map`` has nowhere to keep it, so there it travels with each call.
"""

import operator
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from pmc_ref._core.checks import Function, as_count
from pmc_ref._core.processes import Job, Processes, attempt, dead_worker
from pmc_ref.errors import PMCError

type Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Workers:
    """Open workers, which hold some functions. About `width` jobs run at a time."""

    #: Runs jobs, and returns each one's result or exception.
    submit: Callable[[Sequence[Job]], list[Any]]
    width: int

    def run(self, tasks: Iterable[Callable[[Function], Any]]) -> list[Any]:
        """Pass the first function to each task. Return the results, or raise the first failure."""
        return results(self.submit([(0, task) for task in tasks]))


@contextmanager
def open_workers(workers: int | Mapper, functions: Sequence[Function]) -> Iterator[Workers]:
    """Start `workers`: 1 is this process, -1 is every core. Leaving the block stops their work."""
    cores = os.cpu_count() or 1
    mapper = getattr(workers, "map", workers)  # an executor or a client stands for its map
    owner = getattr(mapper, "__self__", None)
    if isinstance(owner, Executor):
        mapper = partial(_submit_each, owner)
    with ExitStack() as stack:
        if hasattr(owner, "scheduler_info"):
            yield _on_dask(owner, functions, stack)
        elif callable(mapper):
            yield Workers(partial(_on_map, mapper, functions), cores)
        elif (count := cores if workers == -1 else as_count(workers, "workers")) == 1:
            yield Workers(partial(_on_map, map, functions), 1)
        else:
            _require_portable(functions)
            pool = Processes(count, functions)
            stack.callback(pool.stop)
            yield Workers(pool.submit, count)


def call_with(*arguments: Any) -> Callable[[Function], Any]:
    """Return the task of calling a function with these arguments. It can be pickled."""
    return operator.methodcaller("__call__", *arguments)


def attempt_all(jobs: Sequence[Callable[[], Any]], workers: int | Mapper) -> list[Any]:
    """Return each job's result, or its exception: one failure must not lose the other results."""
    with open_workers(workers, jobs) as pool:
        return pool.submit([(k, call_with()) for k in range(len(jobs))])


def results(outcomes: list[Any]) -> list[Any]:
    """Return `outcomes`, or raise the first of them that is an exception."""
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def share(log_density: Any, workers: int | Mapper) -> AbstractContextManager[Workers | None]:
    """Open workers that hold a log density, for `checked_density`. None stands for this process."""
    if workers == 1 or not callable(log_density):
        return nullcontext()
    return open_workers(workers, [log_density])


def _require_portable(function: object) -> None:
    """Refuse what cannot be sent to another process."""
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise PMCError(
            f"workers needs a function that can be sent to other processes ({error}); "
            "define it at the top of a module, and bind its data with functools.partial"
        ) from None


def _on_map(mapper: Mapper, functions: Sequence[Function], jobs: Sequence[Job]) -> list[Any]:
    replies: list[Any] = []
    try:
        replies.extend(mapper(_reply, [partial(task, functions[k]) for k, task in jobs]))
    except Exception as error:  # the map itself broke; keep what it had finished
        replies += [[_explained(error)]] * (len(jobs) - len(replies))
    return _collect(replies)


def _submit_each(pool: Executor, function: Function, items: Iterable[Any]) -> Iterable[Any]:
    """Stand in for an executor's own map, which would stop at the first failure."""
    return (pool.submit(function, item) for item in items)


def _on_dask(client: Any, functions: Sequence[Function], stack: ExitStack) -> Workers:
    # Each function is the result of a task, so Dask can restore it if its worker dies.
    held = [client.submit(partial(_identity, function), pure=False) for function in functions]
    stack.callback(client.cancel, held)

    def submit(jobs: Sequence[Job]) -> list[Any]:
        tasks, holders = [task for _, task in jobs], [held[k] for k, _ in jobs]
        futures = client.map(_reply_with, tasks, holders, pure=False)
        try:
            return _collect(client.gather(futures))
        except Exception:  # a worker died, so ask after each job by itself
            return _collect(futures)
        except BaseException:
            client.cancel(futures)
            raise

    return Workers(submit, max(sum(client.nthreads().values()), 1))


def _collect(replies: list[Any]) -> list[Any]:
    """Unpack replies, waiting for those that are futures. An interrupt cancels the rest."""
    outcomes = []
    try:
        for reply in replies:
            try:
                outcomes.append((reply.result() if hasattr(reply, "result") else reply)[0])
            except Exception as error:
                outcomes.append(_explained(error))
    finally:
        for reply in replies[len(outcomes) :]:
            if hasattr(reply, "cancel"):
                reply.cancel()
    return outcomes


def _explained(error: Exception) -> Exception:
    """Put an executor's or Dask's report of a dead worker into plain words."""
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        return dead_worker(type(error).__name__)
    return error


def _reply(job: Callable[[], Any]) -> list[Any]:
    """Return a job's outcome inside a list, so that it cannot be taken for a future."""
    return [attempt(job)]


def _reply_with(task: Callable[[Function], Any], function: Function) -> list[Any]:
    return _reply(partial(task, function))


def _identity(value: Any) -> Any:
    return value
