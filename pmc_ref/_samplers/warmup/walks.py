"""A random walk that adapts its size and its shape."""

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers.proposals import RandomWalk
from pmc_ref._samplers.warmup.settle import Run, as_matrix

#: The acceptance rate that a random walk aims for (Roberts, Gelman and Gilks, 1997).
WALK_RATE = 0.25


class WalkTuner:
    """The `Tuner` of a random walk. `records` holds some states of its last round."""

    def __init__(self, root: Array, chains: int) -> None:
        p = len(root)
        self.root, self.best_size = as_matrix(root), 2.4 / np.sqrt(p)  # for a normal target
        self.sizes = np.full((chains, 1), self.best_size)
        #: The most steps that the chains get for settling.
        self.max_settling = 2000 + 300 * p
        self.records: list[Array] = []
        self.trail: Array | None = None  # a moving average of each chain's past

    def adapt(self, run: Run, limit: int) -> None:
        n, p = run.x.shape
        rate, self.records = min(0.3, 0.15 * n / p), []
        trail = run.x if self.trail is None else self.trail
        for _ in range(8):
            # A chain that accepts lengthens its steps, and one that rejects shortens them.
            for _ in range(min(3 + p // 3, limit - run.steps)):
                accept = run.advance(self._propose).accept
                self.sizes *= np.exp(0.6 * (accept[:, np.newaxis] - WALK_RATE))
            # The shape stretches in the directions in which the chains have been travelling.
            travel = whiten(run.x - trail, self.root)
            travel /= np.linalg.norm(travel, axis=1, keepdims=True) + 1e-300
            change = np.linalg.cholesky((1 - rate) * np.eye(p) + rate * p / n * travel.T @ travel)
            self.root = self.root @ change / np.exp(np.log(np.diag(change)).mean())
            self.trail = trail = trail + 0.3 * (run.x - trail)
            self.records.append(run.record())

    def shape(self) -> Array:
        return np.asarray(self.root * np.median(self.sizes) / self.best_size)

    def frozen(self) -> RandomWalk:
        """Return a walk in which every chain picks from all the chains' step sizes."""
        typical = np.median(self.sizes)
        return RandomWalk(self.root * typical, self.sizes / typical)

    def _propose(self, x: Array, rng: np.random.Generator) -> tuple[Array, float]:
        return x + self.sizes * (rng.standard_normal(x.shape) @ self.root.T), 0.0
