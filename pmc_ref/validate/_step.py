"""Calling a user's transition safely, and finding out whether it is one that can be judged."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_array, as_count, show
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.validate._report import Judge, Report
from pmc_ref.validate._subject import Exact, Function, Impossible, Layout, affordable, as_points
from pmc_ref.validate._trial import Run, run_chains

CAUSES = (
    "a missing Hastings term or Jacobian, rejections that are not recorded, proposals redrawn or "
    "clipped at a boundary, an update that reads stale values, a wrong conditional or envelope, or "
    "random numbers shared between rows"
)
_ONE_POINT = "if step takes one point at a time, pass vectorized=False"
_REMEMBERS = (
    "step gave two results for the same points and the same generator, so it has a memory or "
    "random numbers from elsewhere. Samplers that adapt or cache go through check_draws."
)
_RESEEDS = (
    "step used the same random numbers at every call, as a seed or key that is set inside it "
    "does. Draw them from its argument rng."
)
#: The probe steps this many copies of one point, four times.
_COPIES = 16


@dataclass(frozen=True)
class Step:
    """A transition ``function(x, *data, rng)``, for all rows at once or for one."""

    function: Function
    vectorized: bool

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise PMCError(f"step must be a function, not {type(self.function).__name__}")

    def __call__(self, x: Array, data: tuple[Any, ...], rng: np.random.Generator) -> Array:
        """Step copies of the arguments, and check what comes back."""
        n, p = x.shape
        if self.vectorized and n == p > 1:  # one point's function could fit this shape by accident
            parts = (slice(1), slice(1, n))
            return np.vstack([self(x[rows], tuple(d[rows] for d in data), rng) for rows in parts])
        arguments = [array.copy() for array in (x, *data)]
        if self.vectorized:
            advice = f"; it must take any number of rows, and {_ONE_POINT}"
            try:
                result = _states(self.function(*arguments, rng))
            except PMCError:
                raise
            except (IndexError, TypeError, ValueError) as error:
                call = "step(theta, data, rng)" if data else "step(x, rng)"
                raise PMCError(f"{call} failed on points {x.shape} ({error}){advice}") from error
        else:
            advice = f"; with vectorized=False it must return one point ({p},)"
            points = [_states(self.function(*row, rng)) for row in zip(*arguments, strict=True)]
            result = as_array([point.ravel() for point in points], "the result of step")
        y = as_points(result, x.shape, "step", advice)
        if not np.isfinite(y).all():
            row = np.argmin(np.isfinite(y).all(axis=1))
            raise Impossible(f"the step from {show(x[row])} gave {show(y[row])}")
        return y

    def probe(self, example: tuple[Any, ...], rng: np.random.Generator) -> tuple[bool, str]:
        """Tell whether rows share their random numbers, and why a pass would mean nothing."""
        x, *data = (np.repeat(array[:1], _COPIES, axis=0) for array in example)
        seeds = rng.integers(2**63, size=3)
        streams = [np.random.default_rng(seed) for seed in (*seeds, seeds[0])]
        unused = streams[0].bit_generator.state
        results = np.array([self(x, tuple(data), stream) for stream in streams])
        shares = (results == results[:, :1]).all() and len(np.unique(results[:3], axis=0)) == 3
        if (results == results[0]).all() and len(np.unique(results[0], axis=0)) >= 3:
            return False, _RESEEDS
        # A step that leaves its generator alone has another, and cannot be replayed.
        replayable = streams[0].bit_generator.state != unused
        differs = not np.allclose(results[0] - x, results[3] - x, rtol=1e-4, atol=0)
        return bool(shares), _REMEMBERS if replayable and differs else ""


def _states(result: Any) -> Array:
    if result is None or (isinstance(result, tuple) and len(set(map(np.shape, result))) > 1):
        raise PMCError(
            f"step returned {'None' if result is None else 'a tuple'}; it must return the new "
            "states and nothing else, also if it edits them in place"
        )
    return as_array(result, "the result of step")


def judge_step(
    step: Step,
    example: tuple[Any, ...],
    layout: Layout,
    exact: Exact,
    run: Run,
    judge: Judge,
    budget: int | None,
    rng: np.random.Generator,
) -> Report:
    """Run the trial, and hold back a verdict that rests on a misunderstanding of `step`.

    `example` holds arguments for the step: some points and, for a posterior, their data.
    """
    shortest = 1
    if budget is None and step.vectorized:  # a cheap step costs less than measuring its result
        budget, shortest = round(7 * affordable(layout), -4), 5
    budget = as_count(100_000 if budget is None else budget, "budget")
    # Given its data a parameter stays where it is, and no longer chain would make it forget.
    longest = max(min(budget // 1000, 8 if layout.fixed else 64), shortest)

    spent = 4 * _COPIES if budget >= 10_000 else 0
    try:
        shares, doubt = step.probe(example, rng) if spent else (False, "")
    except Impossible as error:
        return judge.impossible(error, spent)
    report = run_chains(layout, exact, run, judge, budget, (shortest, longest), spent)
    if shares and not report:
        raise PMCError(
            f"step gives every row the same random numbers; draw them for each row, or {_ONE_POINT}"
        )
    if doubt and report:
        return judge.report("inconclusive", doubt, report.size, report.evidence)
    if spent and step.vectorized and report.verdict == "inconclusive" and report.resolution > 100:
        return replace(report, remedies=(*report.remedies, Remedy(_ONE_POINT)))
    return report
