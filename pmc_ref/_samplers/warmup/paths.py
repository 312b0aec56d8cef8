"""Tuning Hamiltonian paths: their metric, their step size and their length."""

import math

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers import runs
from pmc_ref._samplers.gradient import Gradient
from pmc_ref._samplers.hamiltonian import Hamiltonian, diverged
from pmc_ref._samplers.warmup.metric import fit_metric
from pmc_ref._samplers.warmup.settle import Run

#: The acceptance rates to aim for. The first is about the fastest. Each round in which a path
#: diverges moves on to the next, which has shorter steps.
_RATES = (0.8, 0.9, 0.95, 0.98)
#: In a quarter of its period, a normal coordinate forgets both its value and its square.
_QUARTER_PERIOD = math.pi / 2
#: Each path's step size is multiplied by one of these. Most are near 1, and only break up periodic
#: orbits. A tenth are short, and take chains into narrow places, where divergences then show.
_STRETCHES = np.concatenate([np.linspace(0.8, 1.2, 45), np.geomspace(0.1, 0.5, 5)])
#: The most leapfrog steps in a path while the chains settle, and afterwards.
_MAX_EARLY_STEPS, _MAX_STEPS = 8, 256
#: Paths are shortened if more than this share of them leave the support.
_MAX_EXITS = 0.3


class PathTuner:
    """The `Tuner` of Hamiltonian paths. Their lengths are durations, in the metric's units."""

    #: The most steps that the chains get for settling.
    patience = 600

    def __init__(self, gradient: Gradient, scales: Array, chains: int) -> None:
        self.gradient, self.root = gradient, scales
        self.sizes = np.full((chains, 1), len(scales) ** -0.25)  # suits a normal target
        #: The length that crosses the target's widest axis, and the most that its edges allow.
        self.best_length, self.max_length = _QUARTER_PERIOD, math.inf

    def adapt(self, run: Run, limit: int) -> None:
        states = [run.x]
        for _ in range(min(4, limit - run.steps)):
            steps = min(self.frozen().steps, _MAX_EARLY_STEPS)
            path = Hamiltonian(self.gradient, self.sizes, steps, self.root, _STRETCHES)
            chances = _chances(run.advance(path).log_ratio)
            self.sizes = self.sizes * np.exp(1.5 * (chances[:, np.newaxis] - 0.65))
            states.append(run.x)
        self._refit(np.array(states))

    def spreads(self) -> Array:
        return self.root

    def mix(self, run: Run, steps: int | None, job: int) -> bool:
        """Tune one path for all chains, on ever longer rounds, until they have mixed.

        Return whether paths alone will serve. They cannot cross a valley between modes. Nor can
        they be trusted beside an edge of the support, where the gradient is often unbounded.
        """
        self.sizes = np.full_like(self.sizes, np.median(self.sizes))
        self.max_length = _MAX_EARLY_STEPS * self.sizes[0, 0]
        last = run.steps + max(500, job // 2) if steps is None else steps
        length, caution = 16, 0
        while (count := min(length, last - run.steps - 4)) >= 4:
            records, log_ratios = self._round(run, count, _RATES[caution])
            self._refit(records[-32:, :, :-1])
            exits, divergences = np.mean(log_ratios == -np.inf), np.mean(diverged(log_ratios))
            has_mixed = runs.memory(records) < 0.35
            if exits > divergences or (length >= 128 and not has_mixed and not caution):
                self._round(run, 4, _RATES[0])
                return False
            if divergences and caution + 1 < len(_RATES):
                caution += 1
            elif steps is None and has_mixed and length >= min(job // 32, 256):
                break
            length *= 2
        # Match the step size to the last metric.
        self._round(run, min(4, last - run.steps), _RATES[caution])
        return True

    def frozen(self) -> Hamiltonian:
        """Return a typical chain's path, with its length rounded to whole steps."""
        length = min(self.best_length, self.max_length)
        size = min(float(np.median(self.sizes)), length)
        steps = min(round(length / size + 0.25), _MAX_STEPS)
        return Hamiltonian(self.gradient, size, steps, self.root, _STRETCHES)

    def _round(self, run: Run, count: int, rate: float) -> tuple[Array, Array]:
        """Adapt the shared step size. Return up to 64 records, and all log acceptance ratios."""
        records, log_ratios = [], []
        for i in range(count):
            path = self.frozen()
            log_ratios.append(log_ratio := run.advance(path).log_ratio)
            # Shorter steps cure errors in the energy. Only a shorter path stays in the support.
            gain, inside = (1 + i / 4) ** -0.5, log_ratio > -np.inf
            error = np.sum(_chances(log_ratio[inside]) - rate) / len(inside) / (1 - rate)
            self.sizes[:] = path.step_size * np.exp(0.25 * gain * max(error, -2))
            self.max_length = min(self.max_length, 2 * self.best_length)
            self.max_length *= np.exp(gain * (inside.mean() - 1 + _MAX_EXITS))
            if i % (1 + (count - 1) // 64) == 0:
                records.append(run.record())
        return np.array(records), np.array(log_ratios)

    def _refit(self, states: Array) -> None:
        """Fit the metric to states ``(steps, chains, p)``, and the length to its widest axis."""
        with np.errstate(all="ignore"):
            gradients = np.array([self.gradient(x) for x in states])
        self.root, widest = fit_metric(states, gradients, self.root)
        self.best_length = _QUARTER_PERIOD * widest


def _chances(log_ratio: Array) -> Array:
    return np.asarray(np.exp(np.minimum(log_ratio, 0)))
