"""Calling a user's transition safely."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, Function, as_count, check_function, show
from pmc_ref._core.workers import Workers, call_with
from pmc_ref.errors import PMCError
from pmc_ref.validate._model import DataSets, Parameters
from pmc_ref.validate._subject import Impossible, as_points

ONE_POINT = "if step takes one point at a time, pass vectorized=False"
#: A stage is cut into about this many jobs, however many workers there are. A vectorised job has
#: at least `_FEWEST_ROWS`, to be worth its calls.
_JOBS, _FEWEST_ROWS = 16, 256


@dataclass(frozen=True)
class Kernel:
    """The user's functions, as `check_kernel` describes them. A posterior's also get data."""

    step: Function
    init: Function | None
    position: Function | None
    parameters: Parameters
    vectorized: bool
    batch: int | None

    def __post_init__(self) -> None:
        check_function(self.step, "step")
        for name, function in (("init", self.init), ("position", self.position)):
            if function is not None:
                check_function(function, name)
        if self.batch is not None:
            object.__setattr__(self, "batch", as_count(self.batch, "batch"))
            if not self.vectorized:
                raise PMCError("batch is a number of rows, so it cannot go with vectorized=False")

    @property
    def has_state(self) -> bool:
        """Whether a chain carries more than its point."""
        return self.init is not None or self.position is not None

    def __call__(
        self, x: Array, data: DataSets | None, length: int, seed: int | np.random.Generator
    ) -> Array:
        """Run chains from the points `x`, with random numbers of their own. Return their ends."""
        rng, (n, p) = np.random.default_rng(seed), x.shape
        parts: Any = [slice(n)]
        if not self.vectorized:
            parts = range(n)
        elif n == p > 1 and not self.batch:  # one point's function could fit this shape by accident
            parts = [slice(1), slice(1, n)]
        return np.vstack([self._run(x[rows], data and data[rows], length, rng) for rows in parts])

    def advance(
        self, x: Array, data: DataSets | None, length: int, pool: Workers, rng: np.random.Generator
    ) -> Array:
        """Have the workers run chains from `x`, in jobs that do not depend on their number."""
        size = self.batch or max(math.ceil(len(x) / _JOBS), _FEWEST_ROWS if self.vectorized else 1)
        parts = [slice(start, start + size) for start in range(0, len(x), size)]
        seeds = rng.integers(2**63, size=len(parts)).tolist()
        jobs = [
            call_with(x[rows], data and data[rows], length, seed)
            for rows, seed in zip(parts, seeds, strict=True)
        ]
        return np.vstack(pool.run(jobs))

    def _run(self, x: Array, data: DataSets | None, length: int, rng: np.random.Generator) -> Array:
        """Run chains from points ``(n, p)``, or one chain from a point ``(p,)``."""
        state = self.parameters.for_user(x)
        if self.init:
            state = self._call("init", self.init, state, data, rng, x)
        for _ in range(length):
            state = self._call("step", self.step, state, data, rng, x)
            if not self.has_state:
                x = self._points(state, "step", x)
                state = self.parameters.for_user(x)
        if self.position:
            return self._points(self.position(state), "position", x)
        return self._points(state, "step", x) if self.init else x

    def _call(
        self,
        name: str,
        function: Function,
        state: Any,
        data: DataSets | None,
        rng: np.random.Generator,
        x: Array,
    ) -> Any:
        try:
            result = function(state, data.for_user(), rng) if data else function(state, rng)
        except (IndexError, TypeError, ValueError) as error:
            if isinstance(error, PMCError) or not self.vectorized:
                raise
            call = f"{name}(theta, data, rng)" if data else f"{name}(x, rng)"
            advice = ONE_POINT
            if not self.batch:
                advice = f"it must take any number of rows unless you pass batch=, and {advice}"
            raise PMCError(f"{call} failed on points {x.shape} ({error}); {advice}") from error
        if result is None:
            raise PMCError(
                f"{name} returned None; it must return the states, even if it edits them in place"
            )
        return result

    def _points(self, result: Any, source: str, start: Array) -> Array:
        """Return a result as points in the shape of `start`, and refuse any that is not finite."""
        if isinstance(result, tuple) and len({np.shape(item) for item in result[:2]}) > 1:
            raise PMCError(
                f"{source} returned a tuple; it must return the new points and nothing else. A "
                "step whose state holds more than its point needs init= and position="
            )
        y = self.parameters.flatten(result, source)
        if self.vectorized:
            y = as_points(y, start.shape, source, f"; {ONE_POINT}")
        elif y.size != start.size:
            raise PMCError(
                f"{source} returned shape {y.shape}; with vectorized=False it must return one "
                f"point {start.shape}"
            )
        if not np.isfinite(y).all():
            before, after = np.atleast_2d(start, y.reshape(start.shape))
            row = np.argmin(np.isfinite(after).all(axis=1))
            raise Impossible(f"the step from {show(before[row])} gave {show(after[row])}")
        return y.reshape(start.shape)
