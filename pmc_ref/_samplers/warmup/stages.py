"""The stages of warm-up, in order."""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.progress import progress_bar
from pmc_ref._samplers.gradient import Gradient
from pmc_ref._samplers.lenient import Density
from pmc_ref._samplers.proposals import Proposal
from pmc_ref._samplers.warmup.jumps import add_jumps
from pmc_ref._samplers.warmup.paths import PathTuner
from pmc_ref._samplers.warmup.settle import Run, Transition, settle
from pmc_ref._samplers.warmup.spread import is_one_start, spread
from pmc_ref._samplers.warmup.walks import WalkTuner

#: Fewer steps than this are too few to learn anything from.
_LEAST_STEPS = 20


def tune(
    transition: Transition,
    density: Density,
    gradient: Gradient | None,
    x: Array,
    log_q: Array,
    scales: Array,
    steps: int | None,
    size: int,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Proposal, Array, Array, int]:
    """Return a frozen proposal, the warm states, their log densities and the steps taken.

    Unless `steps` is given, a longer run to come, of `size` steps, earns a longer warm-up.
    """
    chains, p = x.shape
    # A covariance takes many states to learn, so a few chains get company for a while.
    count = max(chains, 32, 0 if gradient else min(2 * p, 200))
    rows, to_come = np.arange(count) % chains, size * chains // count
    tuner = PathTuner(gradient, scales, count) if gradient else WalkTuner(scales, count)
    with progress_bar("warm-up", steps, show=progress and steps != 0) as report:
        run = Run(transition, density, rng, x[rows], log_q[rows], report)
        if steps is not None and steps < _LEAST_STEPS:
            proposal: Proposal = tuner.frozen()
        else:
            limit = tuner.max_settling if steps is None else steps // 2
            settle(run, tuner, limit)
            limit = limit + run.steps if steps is None else 3 * steps // 4
            spread(run, tuner, x, log_q, limit, scatter=is_one_start(x, scales))
            proposal = _finish(run, tuner, steps, to_come)
        while steps is not None and run.steps < steps:
            run.advance(proposal)
    return proposal, run.x[:chains], run.log_q[:chains], run.steps


def _finish(run: Run, tuner: PathTuner | WalkTuner, steps: int | None, to_come: int) -> Proposal:
    """Tune settled chains until they have mixed."""
    if isinstance(tuner, WalkTuner):
        return add_jumps(run, tuner, [], steps, to_come)
    if tuner.mix(run, steps, to_come):
        return tuner.frozen()
    walks = WalkTuner(tuner.root, len(run.x))
    settle(run, walks, run.steps + 600 if steps is None else (run.steps + steps) // 2)
    return add_jumps(run, walks, [tuner.frozen()], steps, to_come)
