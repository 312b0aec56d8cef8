"""The chains in warm-up, and the loop that runs them until they stop climbing and spreading."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, show
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers.lenient import Density
from pmc_ref._samplers.proposals import Proposal
from pmc_ref._samplers.runs import Step
from pmc_ref.errors import MixingError

#: The accept rule, given a density, a proposal, the states and their log densities.
type Transition = Callable[[Density, Proposal, Array, Array], Step]


@dataclass
class Run:
    """The chains during warm-up."""

    transition: Transition
    density: Density
    rng: np.random.Generator
    x: Array
    log_q: Array
    report: Callable[[int], None]
    steps: int = 0

    def advance(self, proposal: Proposal) -> Step:
        """Take one step in every chain."""
        step = self.transition(self.density, proposal, self.x, self.log_q)
        self.x, self.log_q, self.steps = step.x, step.log_q, self.steps + 1
        self.report(self.steps)
        if np.abs(self.x).max() > 1e60:
            raise MixingError(
                f"in warm-up a chain ran off to {show(self.x[np.abs(self.x).max(axis=1).argmax()])}"
                ", so the density seems improper; log_density must be -inf outside the support, "
                "and its exponential must have a finite integral (is a sign or the log missing?)"
            )
        return step

    def move(self, rows: NDArray[np.intp], x: Array, log_q: Array) -> None:
        """Put some chains elsewhere. The old arrays stay as they are, as others may hold them."""
        self.x, self.log_q = self.x.copy(), self.log_q.copy()
        self.x[rows], self.log_q[rows] = x, log_q

    def record(self) -> Array:
        """Return the states, with their log densities as a last column."""
        return np.column_stack([self.x, self.log_q])


class Tuner(Protocol):
    """A local move that adapts. Each chain is measured against its own past, so that chains in
    separate modes do no harm."""

    #: The steps' shape, shared by the chains: standard deviations, or a Cholesky factor.
    root: Array
    #: The steps' size for each chain, ``(n, 1)``.
    sizes: Array

    def adapt(self, run: Run, limit: int) -> None:
        """Run and adapt for a short round, but not past step `limit`."""

    def shape(self) -> Array:
        """Return the multiple of `root` that matches a typical chain's surroundings."""


def settle(run: Run, tuner: Tuner, limit: int) -> None:
    """Adapt until the steps' shape and the log densities hold still, or until step `limit`."""
    history = [(tuner.shape(), run.log_q)]
    while run.steps < limit:
        start = run.x
        tuner.adapt(run, limit)
        lengths = tuner.sizes * (np.diag(tuner.root) if tuner.root.ndim == 2 else tuner.root)
        if (lengths <= 1e-15 * np.abs(run.x) + 1e-100).all():
            raise MixingError(
                f"in warm-up no step from {show(run.x[0])} was accepted, however short; if that "
                "is a corner of the support, start further inside; if the target is discrete or "
                "lies on a surface, pass a proposal that stays on it"
            )
        history.append((tuner.shape(), run.log_q))
        if (run.x != start).any(axis=1).all() and _has_settled(history):
            break


def _has_settled(history: list[tuple[Array, Array]]) -> bool:
    """Tell whether step shapes and log densities held still in the last quarter of the time."""
    if len(history) < 3:
        return False
    (old_root, old_log_q), (root, log_q) = history[-max(3, 2 + len(history) // 4)], history[-1]
    if root.ndim == old_root.ndim == 1:
        ratios = root / old_root
    else:
        ratios = np.linalg.svdvals(whiten(as_matrix(root).T, as_matrix(old_root)))
    climb = log_q - old_log_q
    return bool(
        np.abs(np.log(ratios)).max() < np.log(2.5)
        and climb.mean() < 2 * climb.std() / np.sqrt(len(climb)) + 0.1
        and climb.max() < 8 + 5 * np.sqrt(len(root))
    )


def holds_mass(log_q: Array, sizes: Array, p: int) -> NDArray[np.bool_]:
    """Tell which chains may be in a part of the target that matters.

    A part's mass is about its density times its volume, and a chain's step size measures its
    width. The margin is wide, as that measure is rough and is raised to the power p.
    """
    log_mass = log_q + p * np.log(sizes[:, 0])
    return np.asarray(log_mass > np.median(log_mass) - 20 - 5 * p)


def as_matrix(root: Array) -> Array:
    """Return a Cholesky factor, from one or from standard deviations."""
    return root if root.ndim == 2 else np.diag(root)
