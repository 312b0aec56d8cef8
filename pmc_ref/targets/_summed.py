"""A product of discrete factors on the line, by summation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._line import LineProduct, require_mass
from pmc_ref.targets._scipy import Univariate

#: The most points that are summed one by one. Past that, the lightest runs of neighbouring
#: points are each taken as flat.
MAX_POINTS = 2**18


class Summed(LineProduct):
    discrete = True

    def __init__(self, factors: Sequence[Target], low: float, high: float) -> None:
        super().__init__(factors, low, high)
        tables = [f for f in factors if isinstance(f, Univariate) and hasattr(f.frozen.dist, "xk")]
        if tables:  # stats.rv_discrete(values=...) lists its points
            points = tables[0].frozen.dist.xk + float(tables[0].parameters["loc"])
            log_values, gaps = self._unnormalised(points), np.zeros(len(points) - 1)
            require_mass(log_values)
        else:
            points, log_values = self._refine(self._lattice(low, high))
            gaps = np.round(np.diff(points)) - 1
        # The cells are the points, then the runs that are left between them.
        runs = np.flatnonzero(gaps > 0)
        self._starts = np.r_[points, points[runs] + 1]
        self._lengths = np.r_[np.ones(len(points)), gaps[runs]]
        log_masses = np.r_[log_values, (log_values[runs] + log_values[runs + 1]) / 2]
        middles = self._starts + (self._lengths - 1) / 2
        self._finish(middles[:, None], (log_masses + np.log(self._lengths))[:, None])

    def _lattice(self, low: float, high: float) -> Array:
        points = self._landmarks()
        small = points[np.abs(points) < 2**40]
        if len(small) and np.ptp(np.round(small % 1, 6)) > 0:
            raise PMCError(
                "discrete factors must share one lattice with steps of 1, or one of them must "
                "list its points, as stats.rv_discrete(values=...) does"
            )
        below: Any = self._tail(points, -1) if low == -np.inf else []
        above: Any = self._tail(points, +1) if high == np.inf else []
        nearby = points[self._unnormalised(points).argmax()] + np.arange(-1024, 1025)
        return np.unique(np.clip(np.r_[below, points, nearby, above], low, high))

    def _refine(self, points: Array) -> tuple[Array, Array]:
        """Halve the gaps that could add most to a moment, until none could add anything."""
        log_values = self._unnormalised(points)
        while len(points) < MAX_POINTS:
            values = np.exp(log_values - require_mass(log_values))
            gaps = np.round(np.diff(points))
            middles = points[:-1] + gaps // 2
            masses = gaps * np.maximum(values[:-1], values[1:])
            distances = 1 + np.abs(middles - points[values.argmax()])
            shares = masses * distances ** np.arange(3)[:, np.newaxis]
            need = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=0)
            need[(middles <= points[:-1]) | (middles >= points[1:])] = 0
            worst = np.flatnonzero(need > max(1e-18, need.max(initial=0) / 2))
            if not worst.size:
                break
            points = np.insert(points, worst + 1, middles[worst])
            log_values = np.insert(log_values, worst + 1, self._unnormalised(middles[worst]))
        return points, log_values

    def _sample_cells(self, cells: Any, rng: np.random.Generator) -> Array:
        steps = np.floor(rng.random(len(cells)) * self._lengths[cells])
        return np.asarray(self._starts[cells] + steps)
