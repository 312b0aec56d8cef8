"""Warm-up for Metropolis-Hastings, which builds the default proposal.

1. Probe the density for the scale of each coordinate.
2. Explore by random walks that adapt their size and shape, until the chains stop climbing and
   spreading. Each chain is measured against its own past, so separate modes do no harm.
3. Fit a distribution to the states (one Student t, a warped one, or a mixture), and add jumps
   drawn from that fit. If it fits badly, add steps along the axes, and along funnels, ridges and
   poles. Refit on ever longer rounds, until the chains have mixed.

Nothing here has to leave the target invariant, as every kept draw comes from the frozen result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array, show
from pmc_ref._core.progress import progress_bar
from pmc_ref._samplers import bend, runs, slide, student
from pmc_ref._samplers.proposals import Independence, Proposal, RandomWalk, mixture
from pmc_ref._samplers.student import StudentMixture, Warped, whiten
from pmc_ref.errors import MixingError

Transition: TypeAlias = Callable[[Proposal, Array, Array], tuple[Array, Array, Any]]

#: The acceptance rate that a random walk aims for (Roberts, Gelman and Gilks, 1997).
_WALK_RATE = 0.25


@dataclass
class _Run:
    """The chains during warm-up."""

    transition: Transition
    density: Callable[[Array], Array]
    rng: np.random.Generator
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
                "and its exponential must have a finite integral (is a sign or the log missing?)"
            )
        return accept

    def record(self) -> Array:
        """Return the states, with their log densities as a last column."""
        return np.column_stack([self.x, self.log_q])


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

    steps = runs.warm_up(advance, steps, size, progress=progress)
    return x, log_q, steps


def tune(
    transition: Transition,
    density: Callable[[Array], Array],
    x: Array,
    log_q: Array,
    steps: int | None,
    size: int,
    *,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[Proposal, Array, Array, int]:
    """Return a frozen proposal, the warm states, their log densities and the steps taken.

    Unless `steps` is given, a longer run to come, of `size` steps, earns a longer warm-up.
    """
    chains, p = x.shape
    scales = _probe(density, x[log_q.argmax()], log_q.max())
    if steps is not None and steps < 20:  # too few to learn anything from
        plain = RandomWalk(scales * 2.4 / np.sqrt(p))
        return plain, *discard(transition, plain, x, log_q, steps, 0, progress=progress)
    # A covariance takes many states to learn, so a few chains get company for a while.
    rows = np.arange(max(chains, 32, min(2 * p, 200))) % chains
    with progress_bar("warm-up", steps, show=progress) as report:
        run = _Run(transition, density, rng, x[rows], log_q[rows], report)
        limit = 2000 + 300 * p if steps is None else steps // 2
        walk, records = _explore(run, scales, limit)
        proposal = _refine(run, walk, records, steps, size * chains // len(rows))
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


def _explore(run: _Run, scales: Array, limit: int) -> tuple[RandomWalk, Array]:
    """Adapt a random walk. Return it, with the records of its last round."""
    n, p = run.x.shape
    root = np.diag(scales)  # the steps' shape, shared by the chains
    sizes = np.full((n, 1), 2.4 / np.sqrt(p))  # the steps' size, for each chain
    trail = run.x  # a moving average of each chain's past

    def walk(x: Array, rng: np.random.Generator) -> tuple[Array, float]:
        return x + sizes * (rng.standard_normal((n, p)) @ root.T), 0.0

    rate, history = min(0.3, 0.15 * n / p), [(root * sizes[0], run.log_q)]
    while True:
        start, records = run.x, []
        for _ in range(8):
            # A chain that accepts lengthens its steps, and one that rejects shortens them.
            for _ in range(min(3 + p // 3, limit - run.steps)):
                sizes *= np.exp(0.6 * (run.advance(walk)[:, np.newaxis] - _WALK_RATE))
            # The shape stretches in the directions in which the chains have been travelling.
            travel = whiten(run.x - trail, root)
            travel /= np.linalg.norm(travel, axis=1, keepdims=True) + 1e-300
            change = np.linalg.cholesky((1 - rate) * np.eye(p) + rate * p / n * travel.T @ travel)
            root = root @ change / np.exp(np.log(np.diag(change)).mean())
            trail = trail + 0.3 * (run.x - trail)
            records.append(run.record())
        if (sizes * np.diag(root) <= 1e-15 * np.abs(run.x) + 1e-100).all():
            raise MixingError(
                f"in warm-up no step from {show(run.x[0])} was accepted, however short; if that "
                "is a corner of the support, start further inside; if the target is discrete or "
                "lies on a surface, pass a proposal that stays on it"
            )
        history.append((typical := root * np.median(sizes), run.log_q))
        if run.steps >= limit or ((run.x != start).any(axis=1).all() and _has_settled(history)):
            return RandomWalk(typical, sizes / np.median(sizes)), np.array(records)


def _has_settled(history: list[tuple[Array, Array]]) -> bool:
    """Tell whether step shapes and log densities held still in the last quarter of the time."""
    if len(history) < 3:
        return False
    (old_root, old_log_q), (root, log_q) = history[-max(3, 2 + len(history) // 4)], history[-1]
    stretch = np.linalg.svd(whiten(root.T, old_root), compute_uv=False)
    climb = log_q - old_log_q
    return bool(
        np.abs(np.log(stretch)).max() < np.log(2.5)
        and climb.mean() < 2 * climb.std() / np.sqrt(len(climb)) + 0.1
        and climb.max() < 8 + 5 * np.sqrt(len(root))
    )


def _refine(run: _Run, walk: RandomWalk, records: Array, steps: int | None, job: int) -> Proposal:
    """Alternate walks and jumps, refitting both after each round. Return their mixture.

    `job` is the work of the run to come, in steps of these chains.
    """
    n, p = run.x.shape
    # Some of the explorers' states stay in every fit, or a light mode would be forgotten once it
    # was empty. Those that were still far from any mode do not.
    anchors = np.concatenate(records[3::2])
    anchors = anchors[anchors[:, -1] > np.median(anchors[:, -1]) - 20 - 5 * p]
    local = walk.root
    fitted, root, jump_rate = _choose(run, records, anchors, local, local, 2.0 * n)
    size = np.exp(np.log(np.diag(walk.root) / np.diag(root)).mean())
    length, mixed, plain = 24 + 2 * p, 0, True
    extras: list[Proposal] = []
    seen: list[Array] = []
    last = run.steps + max(4000 + 100 * p, job // 2) if steps is None else steps
    while run.steps < last - 8:
        walk = RandomWalk(size * root, walk.stretches)
        others: list[Proposal] = [*extras, Independence(fitted)]
        turns = min(length // 2, (last - run.steps) // (1 + len(others)))
        kept, walk_rate = [], 0.0
        for i in range(turns):
            walk_rate += np.count_nonzero(run.advance(walk)) / (n * turns)
            for proposal in others:
                run.advance(proposal)
            if i % (1 + turns // np.clip(2**15 // n, 16, 128)) == 0:
                kept.append(run.record())
        records = np.array(kept)
        # A walk's acceptance rate is near 2 Φ(-c × size), for some c.
        size *= special.ndtri(_WALK_RATE / 2) / special.ndtri(np.clip(walk_rate, 0.01, 0.8) / 2)
        whitened = whiten(records[..., :-1] - run.x[0], root)
        memory = runs.memory(np.dstack([whitened, records[..., -1]]))
        effective = n * min(max(2 / (memory + 1e-9), turns / (2 * p)), len(records))
        fitted, root, jump_rate = _choose(run, records, anchors, local, root, effective)
        # One t that fits well is soon learnt. Any other shape has tails that take time to find.
        plain = jump_rate > 0.5 and (isinstance(fitted, Warped) or len(fitted.weights) == 1)
        plain = plain and not slide.poles(np.vstack(kept)[:, :-1]).any()
        seen = [] if plain else [*seen[-2:], np.vstack(kept)]
        extras = [] if plain else _special_moves(np.vstack(seen), root, effective)
        mixed += memory < 0.2
        if steps is None and mixed >= (1 if plain else 2) and length >= min(job // 16, 1000):
            break
        length *= 2
    walk = RandomWalk(size * root, walk.stretches)
    while steps is not None and run.steps < steps:
        run.advance(walk)
    # Jumps get more turns the better they work. Walks must remain, to free a chain that sticks.
    share = min(0.3 + jump_rate, 0.85) if jump_rate > 0.1 / p else 0.1
    walks: list[Proposal] = [walk, *extras]
    return mixture(
        [Independence(fitted), *walks], [share, *[(1 - share) / len(walks)] * len(walks)]
    )


def _special_moves(records: Array, root: Array, effective: float) -> list[Proposal]:
    """Return the moves that reach where a poor fit does not."""
    bends = bend.find(records[:, :-1], effective)
    return [_axis_walk(root), *slide.find(records, effective), *bends]


def _axis_walk(root: Array) -> RandomWalk:
    """Step along one axis, at one of many scales, which lets a chain into a funnel's neck."""
    stretches = np.concatenate([scale * np.eye(len(root)) for scale in np.geomspace(0.02, 3, 5)])
    return RandomWalk(np.linalg.norm(root, axis=1), stretches)


def _choose(
    run: _Run, records: Array, anchors: Array, local: Array, root: Array, effective: float
) -> tuple[StudentMixture | Warped, Array, float]:
    """Try ever richer fits, and keep the one whose jumps leave a chain waiting the least.

    Return it, with a root of one component's covariance and the jumps' acceptance rate. `root`
    is the last such root. `local` is the explorers', which never spans two modes.
    """
    p = len(root)
    records = np.concatenate(records)
    records = records[records[:, -1].argsort()]
    levels = np.linspace(0, 1, min(len(records), 1000 + 4 * p * p), endpoint=False)

    def at(levels: Array) -> Array:
        return np.asarray(records[(levels * (len(records) - 1)).astype(int)])

    # Mixtures see more of the states of extreme density, so that they put components there.
    even, low = np.concatenate([anchors, at(levels)]), np.concatenate([anchors, at(levels**3)])
    extreme = at(special.ndtr(1.8 * special.ndtri(levels)))
    single = student.fit(even[:, :-1], root, np.zeros(len(even), dtype=int), effective)

    def fits(count: int) -> Iterator[StudentMixture | Warped | None]:
        if count == 1:
            yield student.fit_warped(even[:, :-1], effective, 2 * single.df)
            return
        # Components side by side suit modes and curves. Bands of density suit funnels and poles.
        places = student.by_place(whiten(low[:, :-1], local), count)
        yield student.fit(low[:, :-1], root, places, effective)
        if count >= 4:
            bands = (count * levels).astype(int)
            yield student.fit(extreme[:, :-1], root, bands, effective)

    best: StudentMixture | Warped = single
    parameters = p * (p + 3) / 2
    wait, best_rate = _try_out(run, single, even)
    best_cost, best_count = wait + parameters / effective, 1
    for count in (1, 2, 4, 8, 16):  # 1 is the warped t
        # Akaike's penalty, and a price for slower steps.
        penalty = (count * parameters + 9 * p * (count == 1)) / effective + 0.1 * count**0.5
        if best_cost < penalty + 0.6 or (count > 4 * best_count and best_cost < 1.8):
            continue
        for model in filter(None, fits(count)):
            wait, rate = _try_out(run, model, even)
            if wait + penalty < best_cost:
                best, best_cost, best_count, best_rate = model, wait + penalty, count, rate
    modes = single if isinstance(best, Warped) else best
    roots = np.linalg.inv(root) @ modes.roots
    shape = np.tensordot(modes.weights, roots @ roots.transpose(0, 2, 1), axes=1)
    return best, root @ np.linalg.cholesky(shape), best_rate


def _try_out(run: _Run, model: StudentMixture | Warped, records: Array) -> tuple[float, float]:
    """Return the log of the mean wait for an accepted jump from `records`, and the rate."""
    y = model.sample(256, rng=run.rng)
    there = np.sort(run.density(y) - model.log_density(y))
    here = records[:, -1] - model.log_density(records[:, :-1])
    # A jump is accepted with probability min(1, w(y) / w(x)), where w is q over the model.
    lower = there.searchsorted(here)
    sums = np.logaddexp.accumulate(np.r_[-np.inf, there])
    chances = (np.exp(sums[lower] - here) + len(y) - lower) / len(y) + 1e-300
    return float(np.log(np.mean(1 / chances))), float(chances.mean())
