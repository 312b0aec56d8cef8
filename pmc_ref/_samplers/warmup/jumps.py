"""The last stage of warm-up: fit a distribution to the states, and propose jumps drawn from it.

The fit is one Student t, a warped one or a mixture. If it fits badly, steps along funnels and
ridges are added. All are refitted on ever longer rounds, until the chains have mixed.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers import runs
from pmc_ref._samplers.proposals import Independence, Proposal, RandomWalk, mixture
from pmc_ref._samplers.warmup import bend, slide
from pmc_ref._samplers.warmup.choice import Choice, choose
from pmc_ref._samplers.warmup.settle import Run, holds_mass
from pmc_ref._samplers.warmup.tails import DrivenMove, follow_tails
from pmc_ref._samplers.warmup.walks import WALK_RATE, WalkTuner


def add_jumps(
    run: Run, settled: WalkTuner, paths: list[Proposal], steps: int | None, to_come: int
) -> Proposal:
    """Alternate walks and jumps, refitting both after each round. Return their mixture.

    Hamiltonian `paths` join in as they are. The run `to_come` is counted in steps of these chains.
    """
    n, p = run.x.shape
    first_walk, records = settled.frozen(), np.array(settled.records or [run.record()] * 8)
    # Some of the settled states stay in every fit, or a light mode would be forgotten once it was
    # empty. Those that were still far from any mode do not.
    anchors = np.concatenate(
        [each[holds_mass(each[:, -1], settled.sizes, p)] for each in records[3::2]]
    )
    choice = choose(run, records, anchors, first_walk.root, first_walk.root, 2.0 * n)
    size = np.exp(np.log(np.diag(first_walk.root) / np.diag(choice.root)).mean())
    kinds: list[Sequence[DrivenMove]] = []  # the slides, and the bends
    recent: list[Array] = []
    length, rounds_mixed = 24 + 2 * p, 0
    last = run.steps + max(4000 + 100 * p, to_come // 2) if steps is None else steps
    while True:
        # 1. Take turns with every proposal.
        walk = RandomWalk(size * choice.root, first_walk.multipliers)
        others: list[Proposal] = [*paths, *chain(*kinds), Independence(choice.fit)]
        turns = min(length // 2, (last - run.steps) // (1 + len(others)))
        if run.steps >= last - 16 or turns < 2:
            break
        records, walk_rate = _take_turns(run, walk, others, turns)
        # 2. Resize the walk. Its acceptance rate is near 2 Φ(-c × size), for some c.
        size *= special.ndtri(WALK_RATE / 2) / special.ndtri(np.clip(walk_rate, 0.01, 0.8) / 2)
        # 3. Refit the jumps, to states that are worth this many independent draws.
        whitened = whiten(records[..., :-1] - run.x[0], choice.root)
        between = runs.between_share(np.dstack([whitened, records[..., -1]]))
        effective = n * min(max(2 / (between + 1e-9), turns / (2 * p)), len(records))
        choice = choose(run, records, anchors, first_walk.root, choice.root, effective)
        # 4. One t that fits well is soon learnt. Any other shape has tails that take time to find.
        pooled = np.concatenate(records)
        if plain := choice.is_plain and not slide.poles(pooled[:, :-1]).any():
            recent, kinds = [], []
        else:
            recent = [*recent[-2:], pooled]
            seen = np.concatenate(recent)
            kinds = [slide.find(seen, effective), bend.find(seen[:, :-1], effective)]
        rounds_mixed += between < 0.2
        is_long = length >= min(to_come // 16, 1000)
        if steps is None and is_long and rounds_mixed >= (1 if plain else 2):
            break
        length *= 2
    # 5. Make the special moves work in the tails that the chains have not yet reached.
    for k, kind in enumerate(kinds):
        x = seen[:: 1 + len(seen) // 4000, :-1]
        kinds[k] = [follow_tails(run, move, x, effective, n * to_come) for move in kind]
    walk = RandomWalk(size * choice.root, first_walk.multipliers)
    return _mix(choice, walk, [kind for kind in kinds if kind], paths)


def _take_turns(
    run: Run, walk: Proposal, others: Sequence[Proposal], turns: int
) -> tuple[Array, float]:
    """Return some of the chains' records, ``(m, n, p + 1)``, and the walk's acceptance rate."""
    n = len(run.x)
    spacing = 1 + turns // np.clip(2**15 // n, 16, 128)
    records, accepted = [], 0
    for i in range(turns):
        accepted += int(np.count_nonzero(run.advance(walk).accept))
        for proposal in others:
            run.advance(proposal)
        if i % spacing == 0:
            records.append(run.record())
    return np.array(records), accepted / (n * turns)


def _mix(
    choice: Choice, walk: Proposal, kinds: Sequence[Sequence[Proposal]], paths: list[Proposal]
) -> Proposal:
    """Share out the turns. Each of the `kinds` of special move gets twice as many as the walk."""
    # Jumps get more turns the better they work. Walks must remain, to free a chain that sticks.
    # Special moves alone reach a neck or a ridge's end, so there they set the pace.
    p, most = len(choice.root), 0.5 if kinds else 0.85
    jump_share = min(0.3 + choice.rate, most) if choice.rate > 0.1 / p else 0.1
    walk_share = (1 - jump_share) / (1 + 2 * len(kinds))
    shares: dict[Proposal, float] = {Independence(choice.fit): jump_share, walk: walk_share}
    shares |= {move: 2 * walk_share / len(kind) for kind in kinds for move in kind}
    # Paths are costly, and needed only where jumps fail.
    shares |= dict.fromkeys(paths, max(1 - 3 * choice.rate, 0.05))
    return mixture(list(shares), list(shares.values()))
