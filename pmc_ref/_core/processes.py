"""A pool of processes that keep their functions, stop at once, and survive each other's death.

The standard library's pools do neither of the last two: `ProcessPoolExecutor` cannot stop a running
job and fails every job when one process dies, and `multiprocessing.Pool` then waits for ever.
"""

import multiprocessing
import pickle
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from pmc_ref._core.checks import Function
from pmc_ref.errors import PMCError

#: The position of a function that the workers hold, and a task to which it is passed.
type Job = tuple[int, Callable[[Function], Any]]


class Processes:
    """Up to `count` processes, started when they are first needed, each behind its own pipe."""

    def __init__(self, count: int, functions: Sequence[Function]) -> None:
        self.count, self.functions = count, functions
        self.processes: dict[Any, multiprocessing.Process] = {}

    def submit(self, jobs: Sequence[Job]) -> list[Any]:
        """Hand each job to the next free process, and return each one's result or exception."""
        outcomes: list[Any] = [None] * len(jobs)
        waiting, running = deque(range(len(jobs))), dict[Any, int]()
        while waiting or running:
            while waiting and len(running) < self.count:
                pipe = next((p for p in self.processes if p not in running), None) or self._start()
                running[pipe] = waiting.popleft()
                with suppress(ConnectionError):  # a death shows below, as the end of the pipe
                    pipe.send(jobs[running[pipe]])
            ready: list[Any] = wait(list(running))
            for pipe in ready:
                index = running.pop(pipe)
                try:
                    outcomes[index] = pipe.recv()
                except EOFError, OSError:
                    outcomes[index] = dead_worker(f"exit code {self._end(pipe)}")
        return outcomes

    def stop(self) -> None:
        """End every process, whatever it is doing."""
        for pipe in list(self.processes):
            self._end(pipe)

    def _start(self) -> Any:
        # JAX has threads of its own, without which a forked copy of it waits for ever.
        context: Any = multiprocessing.get_context("spawn" if "jax" in sys.modules else None)
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, ours, self.functions))
        process.start()
        theirs.close()
        self.processes[ours] = process
        return ours

    def _end(self, pipe: Any) -> int | None:
        process = self.processes.pop(pipe)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode


def attempt(job: Callable[[], Any]) -> Any:
    """Return a job's result, or its exception."""
    try:
        return job()
    except Exception as error:
        return error


def dead_worker(sign: str) -> PMCError:
    """Return the error for a worker that ended without an answer."""
    return PMCError(
        f"a worker process died ({sign}): it crashed, ran out of memory or was killed. To see "
        "why, run with workers=1. In a script, keep the call under if __name__ == '__main__'"
    )


def _serve(pipe: Any, parents_end: Any, functions: Sequence[Function]) -> None:
    """Answer jobs until the parent has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    parents_end.close()
    with suppress(EOFError, ConnectionError):
        while True:
            k, task = pipe.recv()
            pipe.send_bytes(_packed(attempt(partial(task, functions[k]))))


def _packed(outcome: Any) -> bytes:
    """Pickle an outcome. An exception's traceback cannot travel, so it goes along as a note."""
    failed = isinstance(outcome, Exception)
    if failed and not isinstance(outcome, PMCError):
        outcome.add_note("In the worker:\n" + "".join(traceback.format_tb(outcome.__traceback__)))
    try:
        message = pickle.dumps(outcome)
        if failed:
            pickle.loads(message)  # some exceptions cannot be rebuilt from their arguments
    except Exception as error:
        return pickle.dumps(PMCError(f"a worker could not send back {outcome!r:.200} ({error})"))
    return message
