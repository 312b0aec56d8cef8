"""Tuning Hamiltonian paths: their metric, their step size and their length.

Lengths are durations, in the metric's units. There a normal coordinate has the period 2π.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._samplers import runs
from pmc_ref._samplers.gradient import Gradient, GradientCache
from pmc_ref._samplers.hamiltonian import Hamiltonian, Metric, diverged
from pmc_ref._samplers.warmup.metric import fit_metric
from pmc_ref._samplers.warmup.settle import Run

#: The share of paths that may be rejected. Theory allows more, but rejections gather in the tails.
_REJECTIONS = 0.13
#: A path that gains this much energy was unstable, and a longer run would see divergences. After a
#: round with such a path, steps are shortened by a factor, but only so many times.
_UNSTABLE, _CUT, _MAX_CUTS = 50, 0.5, 2
#: In a quarter of its period, a normal coordinate forgets both its value and its square.
_QUARTER_PERIOD = math.pi / 2
#: A third of a period is better still: successive values oppose each other, at little cost.
_LEAST_LENGTH = 2.0
#: The most leapfrog steps in a path while the chains settle, and afterwards.
_MAX_EARLY_STEPS, _MAX_STEPS = 8, 256
#: Paths are shortened if more than this share of them leave the support.
_MAX_EXITS = 0.3


class _State(NamedTuple):
    x: Array
    log_q: Array
    gradient: Array


class PathTuner:
    """The `Tuner` of Hamiltonian paths."""

    #: The most steps that the chains get for settling.
    max_settling = 600

    def __init__(self, gradient: Gradient, scales: Array, chains: int) -> None:
        self.gradient, self.cache = gradient, GradientCache(gradient)
        self.root, self.metric = scales, Metric(scales)
        #: The longest step that suits a typical chain. This first guess suits a normal target.
        self.size = len(scales) ** -0.25
        self.sizes = np.full((chains, 1), self.size)
        #: The length that crosses the target, and the most that its edges allow.
        self.best_length, self.max_length = _LEAST_LENGTH, math.inf

    def adapt(self, run: Run, limit: int) -> None:
        states, path = [self._state(run)], self.frozen()
        # The metric may not yet suit a chain, so it takes plain steps of its own size.
        steps = min(path.steps, _MAX_EARLY_STEPS)
        path = replace(path, steps=steps, matched=False, cache=self.cache)
        for _ in range(min(4, limit - run.steps)):
            chances = _chances(run.advance(replace(path, step_size=self.sizes)).log_ratio)
            self.sizes = self.sizes * np.exp(1.5 * (chances[:, np.newaxis] - 0.65))
            states.append(self._state(run))
        self.size = float(np.median(self.sizes))
        self._refit(states)

    def shape(self) -> Array:
        return self.root

    def mix(self, run: Run, steps: int | None, to_come: int) -> bool:
        """Tune one path for all chains, on ever longer rounds, until they have mixed.

        Return whether paths alone will serve. They cannot cross a valley between modes. Nor can
        they be trusted beside an edge of the support, where the gradient is often unbounded.
        """
        self.max_length = _MAX_EARLY_STEPS * self.size
        last = run.steps + max(500, to_come // 2) if steps is None else steps
        count, cuts = 16, 0
        while last - run.steps >= 8:
            states, log_ratios = self._round(run, min(count, last - run.steps - 4), resize=not cuts)
            self._refit(states)
            exits, divergences = np.sum(log_ratios == -np.inf), np.sum(diverged(log_ratios))
            records = np.array([np.c_[each.x, each.log_q] for each in states])
            has_mixed = runs.between_share(records) < 0.5
            # If steps were cut, that explains slow chains, and divergences will tell if it matters.
            too_slow = count >= 128 and not has_mixed and not cuts
            if exits > divergences or too_slow or (count >= 32 and _are_apart(records)):
                self._round(run, 4, resize=True)
                return False
            if (log_ratios[log_ratios > -np.inf] < -_UNSTABLE).any() and cuts < _MAX_CUTS:
                self.size, cuts = _CUT * min(self.size, self._plan()[0]), cuts + 1
            elif steps is None and has_mixed and count >= min(to_come // 32, 256):
                break
            count *= 2
        self._round(run, min(4, last - run.steps), resize=not cuts)  # to suit the last metric
        return True

    def frozen(self) -> Hamiltonian:
        """Return a typical chain's path."""
        duration, steps = self._plan()
        size = 2 * math.tan(duration / 2)  # a matched step of this size lasts that long
        # A path that lasts half a period of the narrow axes would only mirror them.
        multipliers = _multipliers(0.15 if steps * duration < 2.3 else 0.4)
        return Hamiltonian(self.gradient, size, steps, self.metric, multipliers, matched=True)

    def _plan(self) -> tuple[float, int]:
        """Return the duration and the count of the steps that make up a path."""
        length = min(self.best_length, self.max_length)
        longest = min(self.size, length, _QUARTER_PERIOD)
        steps = min(math.ceil(length / longest - 0.25), _MAX_STEPS)
        return min(longest, length / steps), steps

    def _round(self, run: Run, count: int, *, resize: bool) -> tuple[list[_State], Array]:
        """Take `count` steps. Return up to 64 of the states, and all log acceptance ratios."""
        states, log_ratios = [], []
        for i in range(count):
            log_ratio = run.advance(replace(self.frozen(), cache=self.cache)).log_ratio
            log_ratios.append(log_ratio)
            gain, inside = 1 / (2 + i / 2), log_ratio > -np.inf
            if resize:  # rejections for errors in the energy grow as the square of the step
                excess = np.sum(1 - _chances(log_ratio[inside])) / len(inside) / _REJECTIONS
                inverse_square = max(excess, 0.25) / self._plan()[0] ** 2
                self.size = ((1 - gain) / self.size**2 + gain * inverse_square) ** -0.5
            # Shorter steps do not keep a path inside the support, but a shorter path does.
            self.max_length = min(self.max_length, 2 * self.best_length)
            self.max_length *= math.exp(gain**0.5 * (inside.mean() - 1 + _MAX_EXITS))
            if i % (1 + (count - 1) // 64) == 0:
                states.append(self._state(run))
        return states, np.array(log_ratios)

    def _state(self, run: Run) -> _State:
        with np.errstate(all="ignore"):
            return _State(run.x, run.log_q, self.cache(run.x))

    def _refit(self, states: list[_State]) -> None:
        """Fit the metric to the last `states`, and the length to the target's width in it."""
        x, _, gradients = map(np.array, zip(*states[-32:], strict=True))
        self.root, widths = fit_metric(x, gradients, self.root)
        # An axis that is wider than the others would be the slowest, so paths move faster along it.
        typical = np.median(widths)
        self.metric = Metric(self.root * np.maximum(widths / typical, 1))
        self.best_length = max(_QUARTER_PERIOD * typical, _LEAST_LENGTH)


def _are_apart(records: Array) -> bool:
    """Tell whether some column has a level that no chain crossed, with many chains on each side."""
    order, few = records.min(axis=0).argsort(axis=0), records.shape[1] // 8
    lows, highs = (np.take_along_axis(f(records, axis=0), order, axis=0) for f in (np.min, np.max))
    gaps = lows[1:] > np.maximum.accumulate(highs)[:-1]
    return bool(gaps[few - 1 : -few + 1].any())


@cache
def _multipliers(jitter: float) -> Array:
    """Return the factors by which step sizes vary.

    Most are near 1, and break up periodic orbits. One in sixteen is short, and takes chains into
    narrow places, where divergences then show.
    """
    return np.concatenate([np.linspace(1 - jitter, 1 + jitter, 60), np.geomspace(0.1, 0.5, 4)])


def _chances(log_ratio: Array) -> Array:
    return np.asarray(np.exp(np.minimum(log_ratio, 0)))
