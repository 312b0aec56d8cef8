"""The last stage of warm-up: fit a distribution to the states, and propose jumps drawn from it.

The fit is one Student t, a warped one or a mixture. If it fits badly, steps along funnels and
ridges are added. All are refitted on ever longer rounds, until the chains have mixed.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers import runs
from pmc_ref._samplers.proposals import Independence, Proposal, RandomWalk, mixture
from pmc_ref._samplers.warmup import bend, slide, student
from pmc_ref._samplers.warmup.settle import Run, holds_mass
from pmc_ref._samplers.warmup.student import StudentFit
from pmc_ref._samplers.warmup.walks import WALK_RATE, WalkTuner


def add_jumps(
    run: Run, settled: WalkTuner, path: Proposal | None, steps: int | None, job: int
) -> Proposal:
    """Alternate walks and jumps, refitting both after each round. Return their mixture.

    A Hamiltonian `path` joins in as it is. `job` is the work of the run to come, in steps of these
    chains.
    """
    n, p = run.x.shape
    walk, records = settled.frozen(), np.array(settled.records or [run.record()] * 8)
    # Some of the settled states stay in every fit, or a light mode would be forgotten once it was
    # empty. Those that were still far from any mode do not.
    anchors = np.concatenate(
        [each[holds_mass(each[:, -1], settled.sizes, p)] for each in records[3::2]]
    )
    local = walk.root
    fitted, root, jump_rate = _choose(run, records, anchors, local, local, 2.0 * n)
    size = np.exp(np.log(np.diag(walk.root) / np.diag(root)).mean())
    length, mixed, plain = 24 + 2 * p, 0, True
    paths = [path] if path else []
    slides: list[slide.Slide] = []
    bends: list[bend.Bend] = []
    seen: list[Array] = []
    last = run.steps + max(4000 + 100 * p, job // 2) if steps is None else steps
    while run.steps < last - 16:
        walk = RandomWalk(size * root, walk.stretches)
        others: list[Proposal] = [*paths, *slides, *bends, Independence(fitted)]
        turns = max(min(length // 2, (last - run.steps) // (1 + len(others))), 1)
        kept, walk_rate = [], 0.0
        for i in range(turns):
            walk_rate += np.count_nonzero(run.advance(walk).accept) / (n * turns)
            for proposal in others:
                run.advance(proposal)
            if i % (1 + turns // np.clip(2**15 // n, 16, 128)) == 0:
                kept.append(run.record())
        if len(kept) < 2:
            break
        records = np.array(kept)
        # A walk's acceptance rate is near 2 Φ(-c × size), for some c.
        size *= special.ndtri(WALK_RATE / 2) / special.ndtri(np.clip(walk_rate, 0.01, 0.8) / 2)
        whitened = whiten(records[..., :-1] - run.x[0], root)
        memory = runs.memory(np.dstack([whitened, records[..., -1]]))
        effective = n * min(max(2 / (memory + 1e-9), turns / (2 * p)), len(records))
        fitted, root, jump_rate = _choose(run, records, anchors, local, root, effective)
        # One t that fits well is soon learnt. Any other shape has tails that take time to find.
        plain = jump_rate > 0.5 and len(fitted.mixture.weights) == 1
        plain = plain and not slide.poles(np.vstack(kept)[:, :-1]).any()
        seen = [] if plain else [*seen[-2:], np.vstack(kept)]
        slides = slide.find(np.vstack(seen), effective) if seen else []
        bends = bend.find(np.vstack(seen)[:, :-1], effective) if seen else []
        mixed += memory < 0.2
        if steps is None and mixed >= (1 if plain else 2) and length >= min(job // 16, 1000):
            break
        length *= 2
    slides = [slide.deepen(each, run, np.vstack(seen)[:, :-1], effective) for each in slides]
    walk = RandomWalk(size * root, walk.stretches)
    return _share_turns(Independence(fitted), jump_rate, p, [[walk], slides, bends], paths)


def _share_turns(
    jump: Proposal,
    jump_rate: float,
    p: int,
    kinds: Sequence[Sequence[Proposal]],
    paths: list[Proposal],
) -> Proposal:
    """Mix jumps with the `kinds` of local step, each of which gets an equal share of the rest."""
    kinds = [kind for kind in kinds if kind]
    # Jumps get more turns the better they work. Local steps must remain, to free a chain that
    # sticks, and where they alone reach a neck or a ridge's end, they set the pace.
    most = 0.85 if len(kinds) == 1 else 0.5
    share = min(0.3 + jump_rate, most) if jump_rate > 0.1 / p else 0.1
    weights = {jump: share}
    weights |= {step: (1 - share) / len(kinds) / len(kind) for kind in kinds for step in kind}
    # Paths are costly, and needed only where jumps fail.
    weights |= dict.fromkeys(paths, max(1 - 3 * jump_rate, 0.05))
    return mixture(list(weights), list(weights.values()))


def _choose(
    run: Run, records: Array, anchors: Array, local: Array, root: Array, effective: float
) -> tuple[StudentFit, Array, float]:
    """Try ever richer fits, and keep the one whose jumps leave a chain waiting the least.

    Return it, with a root of one component's covariance and the jumps' acceptance rate. `root`
    is the last such root. `local` is the settled walk's, which never spans two modes.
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

    def fits(count: int) -> Iterator[StudentFit | None]:
        if count == 1:
            yield student.fit_warped(even[:, :-1], effective, 2 * single.mixture.df)
            return
        # Components side by side suit modes and curves. Bands of density suit funnels and poles.
        places = student.by_place(whiten(low[:, :-1], local), count)
        yield student.fit(low[:, :-1], root, places, effective)
        if count >= 4:
            yield student.fit_bands(extreme[:, :-1], root, count, effective)

    best: StudentFit = single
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
    modes = (best if isinstance(best.warp, student.Affine) else single).mixture
    shape = np.tensordot(modes.weights, modes.covs, axes=1)
    return best, root @ np.linalg.cholesky(shape), best_rate


def _try_out(run: Run, model: StudentFit, records: Array) -> tuple[float, float]:
    """Return the log of the mean wait for an accepted jump from `records`, and the rate."""
    y = model.sample(256, rng=run.rng)
    there = np.sort(run.density(y) - model.log_density(y))
    here = records[:, -1] - model.log_density(records[:, :-1])
    # A jump is accepted with probability min(1, w(y) / w(x)), where w is q over the model.
    lower = there.searchsorted(here)
    sums = np.logaddexp.accumulate(np.r_[-np.inf, there])
    chances = (np.exp(sums[lower] - here) + len(y) - lower) / len(y) + 1e-300
    return float(np.log(np.mean(1 / chances))), float(chances.mean())
