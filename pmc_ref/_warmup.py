"""Warm-up for Metropolis-Hastings, which builds the default proposal.

1. Probe the density for the scale of each coordinate.
2. Explore by random walks that adapt their size and shape, until the chains stop climbing and
   spreading. Each chain is measured against its own past, so separate modes do no harm.
3. Fit Student t distributions to the states, and add jumps drawn from that fit. Refit on ever
   longer stretches, until one of them has mixed.

Nothing here has to leave the target invariant, as every kept draw comes from the frozen result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from pmc_ref import _runs, _student
from pmc_ref._checks import Array, show
from pmc_ref._progress import progress_bar
from pmc_ref._proposals import Independence, Mixture, Proposal, RandomWalk
from pmc_ref._student import StudentMixture
from pmc_ref.errors import MixingError, PMCError

Transition: TypeAlias = Callable[[Proposal, Array, Array], tuple[Array, Array, Any]]

#: The acceptance rate that a random walk aims for (Roberts, Gelman and Gilks, 1997).
_WALK_RATE = 0.25


@dataclass
class _Run:
    """The chains during warm-up."""

    transition: Transition
    x: Array
    log_q: Array
    report: Callable[[int], None]
    steps: int = 0

    def advance(self, proposal: Proposal) -> Any:
        self.x, self.log_q, accept = self.transition(proposal, self.x, self.log_q)
        self.steps += 1
        self.report(self.steps)
        if np.abs(self.x).max() > 1e60:
            raise MixingError(
                f"in warm-up a chain ran off to {show(self.x[np.abs(self.x).max(axis=1).argmax()])}"
                ", so the density seems improper; log_density must be -inf outside the support, "
                "and its exponential must have a finite integral"
            )
        return accept


def discard(
    transition: Transition,
    proposal: Proposal,
    x: Array,
    log_q: Array,
    steps: int | None,
    size: int,
    *,
    progress: bool,
) -> tuple[Array, Array, int]:
    """Warm up with a fixed proposal. Return the states, their log densities and the steps."""

    def advance() -> Array:
        nonlocal x, log_q
        x, log_q, _ = transition(proposal, x, log_q)
        return x

    steps = _runs.warm_up(advance, steps, size, progress=progress)
    return x, log_q, steps


def tune(
    transition: Transition,
    density: Callable[[Array], Array],
    x: Array,
    log_q: Array,
    steps: int | None,
    *,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Proposal, Array, Array, int]:
    """Return a frozen proposal, the warm states, their log densities and the steps taken."""
    if steps is not None and steps < 20:
        raise PMCError(
            f"warmup={steps} is too short to tune a proposal; leave warmup out, "
            "or pass one, such as proposal=metropolis.random_walk(sd=1)"
        )
    chains, p = x.shape
    # A covariance takes many states to learn, so a few chains get company for a while.
    rows = np.arange(max(chains, 32, min(2 * p, 200))) % chains
    with progress_bar("warm-up", steps, show=progress) as report:
        run = _Run(transition, x[rows], log_q[rows], report)
        scales = _probe(density, x[log_q.argmax()], log_q.max())
        limit = 2000 + 300 * p if steps is None else steps // 2
        walk, states, log_qs = _explore(run, scales, limit, rng)
        proposal = _refine(run, walk, states, log_qs, steps)
    return proposal, run.x[:chains], run.log_q[:chains], run.steps


def _probe(density: Callable[[Array], Array], point: Array, log_q: float) -> Array:
    """Find how far each coordinate can move before the log density bends, or falls, by 1."""

    def is_short(lengths: Array) -> Any:
        moves = np.diag(lengths)
        up, down = density(np.concatenate([point + moves, point - moves])).reshape(2, -1) - log_q
        return (np.abs(up + down) < 1 + 1e-13 * abs(log_q)) | (np.minimum(abs(up), abs(down)) < 1)

    lengths = np.maximum(1e-10 * np.abs(point), 0.1)
    grow = is_short(lengths)
    searching = np.ones(len(point), dtype=bool)
    for _ in range(40):
        lengths = lengths * np.where(searching, np.where(grow, 3, 1 / 3), 1)
        searching &= is_short(lengths) == grow
        if not searching.any():
            break
    return np.asarray(np.where(grow, lengths / 3, lengths))


def _explore(
    run: _Run, scales: Array, limit: int, rng: np.random.Generator
) -> tuple[RandomWalk, Array, Array]:
    """Adapt a random walk. Return it, with its latest states and their log densities."""
    n, p = run.x.shape
    root = np.diag(scales)  # the steps' shape, shared by the chains
    sizes = np.full((n, 1), 2.4 / np.sqrt(p))  # the steps' size, for each chain
    trail = run.x  # a moving average of each chain's past
    block = 3 + p // 3

    def walk(x: Array, rng: np.random.Generator) -> tuple[Array, float]:
        return x + sizes * (rng.standard_normal((n, p)) @ root.T), 0.0

    while True:
        before, log_q_before = root * np.median(sizes), run.log_q
        states, log_qs = [], []
        for _ in range(8):
            for _ in range(min(block, limit - run.steps)):
                sizes *= np.exp(_GAIN * (run.advance(walk)[:, np.newaxis] - _WALK_RATE))
            # Lengthen the steps in the directions in which the chains have been travelling.
            travel = _whiten(run.x - trail, root)
            travel /= np.linalg.norm(travel, axis=1, keepdims=True) + 1e-300
            change = np.linalg.cholesky((1 - _RATE) * np.eye(p) + _RATE * p / n * travel.T @ travel)
            root = root @ change / np.exp(np.log(np.diag(change)).mean())
            trail = trail + _TRAIL * (run.x - trail)
            states.append(run.x)
            log_qs.append(run.log_q)
        after = root * np.median(sizes)
        stretch = np.linalg.svd(_whiten(after.T, before), compute_uv=False)
        climb = run.log_q - log_q_before
        steady = stretch[0] < _STEADY and stretch[-1] > 1 / _STEADY
        level = climb.mean() < 3 * climb.std() / np.sqrt(n) + 0.1 and climb.max() < 8 + 5 * p**0.5
        if (steady and level) or run.steps >= limit:
            stretches = sizes[:, 0] / np.median(sizes)
            return RandomWalk(after, stretches), np.array(states[4:]), np.array(log_qs[4:])


_GAIN, _RATE, _TRAIL, _STEADY = 0.4, 0.3, 0.15, 2.0


def _refine(
    run: _Run, walk: RandomWalk, states: Array, log_qs: Array, steps: int | None
) -> Proposal:
    """Alternate walks and jumps, refitting both. Return their mixture."""
    n, p = run.x.shape
    settled = states[-1], log_qs[-1]
    effective, length, jump_rate, done = 1.5 * n, 16 + 2 * p, 1.0, False
    last = run.steps + 4000 + 100 * p if steps is None else steps
    size = None
    while True:
        # The explorers' states stay in the fit, or a light mode could be forgotten once empty.
        points = np.concatenate([settled[0], *states])
        fitted, root = _fit(
            points, np.concatenate([settled[1], *log_qs]), walk.root, effective, jump_rate
        )
        if size is None:
            size = np.exp(np.log(np.diag(walk.root) / np.diag(root)).mean())
        walk, jump = RandomWalk(size * root, walk.stretches), Independence(fitted)
        if done or run.steps >= last - 8:
            break
        pairs = min(length, last - run.steps) // 2
        kept, moves = [], np.zeros((2, n))
        for i in range(pairs):
            moves += run.advance(walk), run.advance(jump)
            if i % (1 + pairs // 64) == 0:
                kept.append((run.x, run.log_q))
        states, log_qs = (np.array(part) for part in zip(*kept, strict=True))
        walk_rate, jump_rate = moves.mean(axis=1) / pairs
        # A walk's acceptance rate is near 2 Φ(-c × size).
        size *= special.ndtri(_WALK_RATE / 2) / special.ndtri(np.clip(walk_rate, 0.01, 0.8) / 2)
        memory = _runs.memory(np.dstack([_whiten(states - states[0, 0], root), log_qs]))
        effective = min(max(2 * n / max(memory, 1e-3), n * pairs / (2 * p)), log_qs.size)
        done = steps is None and memory < 0.2 and effective > min(2 * p**2, 16 * n)
        length *= 2
    while steps is not None and run.steps < steps:
        run.advance(walk)
    share = np.clip(0.3 + jump_rate, 0, 0.85) if jump_rate > 0.1 / p else 0.1
    return Mixture((walk, jump), np.array([1 - share, share]))


def _fit(
    points: Array, log_q: Array, root: Array, effective: float, jump_rate: float
) -> tuple[StudentMixture, Array]:
    """Fit one t, or more while they help. Return the fit, and a root of its typical shape."""
    p = points.shape[1]
    centre = points[-1]
    rows = np.linspace(0, len(points) - 1, min(len(points), 2000 + 4 * p * p)).astype(int)
    z, log_q = _whiten(points[rows] - centre, root), log_q[rows]
    best, best_score = None, -np.inf
    for count in (1, 2, 4, 8, 16):
        model = _student.fit(z, count, effective)
        log_g = model.log_density(z)
        # Akaike's penalty, and a price for the slower steps.
        score = log_g.mean() - count * p * (p + 3) / 2 / effective - 0.05 * np.log(count)
        if best is None or score > best_score:
            best, best_score = model, score
        elif count >= 4 * len(best.weights):
            break
        # A chain sticks where the target is far above the fit.
        excess = log_q - log_g
        if jump_rate > 0.4 and excess.max() - np.median(excess) < 2 + np.sqrt(p):
            break
    assert best is not None
    weights = 0.8 * best.weights + 0.2 / len(best.weights)
    shape = np.einsum("k,kij,klj->il", best.weights, best.roots, best.roots, optimize=True)
    fitted = StudentMixture(weights, centre + best.means @ root.T, root @ best.roots, best.df)
    return fitted, root @ np.linalg.cholesky(shape)


def _whiten(vectors: Array, root: Array) -> Array:
    """Express `vectors` ``(..., p)`` in units of a lower-triangular `root`."""
    return np.asarray(vectors @ np.linalg.inv(root.T))
