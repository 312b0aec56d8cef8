r"""Gibbs sampling: redraw each block from its conditional, given the newest values of the rest.

An update is a pair ``(block, draw)``. The block is an index or a list of indices, and
``draw(x, rng)`` maps states ``(n, p)`` to that block's new values, one row for each state. Where a
conditional has no sampler, `by_rejection`, `by_slice` and `by_metropolis` build the pair.

References
----------
Geman and Geman (1984), "Stochastic relaxation, Gibbs distributions, and the Bayesian restoration
of images", IEEE Transactions on Pattern Analysis and Machine Intelligence 6(6).
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref import metropolis
from pmc_ref._core.checks import (
    Array,
    PointFunction,
    as_argument,
    as_array,
    as_block,
    as_count,
    check_rng,
    show,
)
from pmc_ref._samplers import runs
from pmc_ref._samplers.by_rejection import RejectionDraw, by_rejection
from pmc_ref._samplers.by_slice import by_slice
from pmc_ref._samplers.proposals import Proposal, propose
from pmc_ref._samplers.updates import Block, Draw, Update, as_index
from pmc_ref.chains import Chains
from pmc_ref.errors import PMCError

__all__ = ["by_metropolis", "by_rejection", "by_slice", "sample", "step"]

Scan = Literal["systematic", "random"]
#: An update that is ready to run: its columns, and a draw that returns ``(n, len(block))``.
type _Ready = tuple[slice | list[int], Callable[[Array, np.random.Generator], Array]]


def _sweep(updates: list[_Ready], x: Array, scan: Scan, rng: np.random.Generator) -> Array:
    """Take one step in every chain. It overwrites `x`, so each draw sees the newest values."""
    if scan == "systematic":
        for block, draw in updates:
            x[:, block] = draw(x, rng)
    else:
        picks = rng.integers(len(updates), size=len(x))
        for k in np.unique(picks):
            (block, draw), picked = updates[k], x[picks == k]
            picked[:, block] = draw(picked, rng)
            x[picks == k] = picked
    return x


def step(
    updates: Iterable[Update], x: ArrayLike, *, rng: np.random.Generator, scan: Scan = "systematic"
) -> Array:
    r"""Take one Gibbs step from each row of `x`, independently.

    Block :math:`b` is redrawn from :math:`q(x_b \mid x_{-b})` (Geman and Geman, 1984).

    Parameters
    ----------
    updates : iterable of (block, draw)
        ``draw(x, rng)`` returns the block's new values, ``(n,)`` or ``(n, len(block))``.
    x : array_like, shape (n, p)
        The current states.
    rng : numpy.random.Generator
        The source of randomness.
    scan : {"systematic", "random"}
        Apply every update in order, or one that each row picks at random.

    Returns
    -------
    ndarray, shape (n, p)

    Examples
    --------
    The second update sees what the first one wrote.

    >>> updates = [(0, lambda x, rng: x[:, 1] + 1), (1, lambda x, rng: 10 * x[:, 0])]
    >>> step(updates, [[0, 0]], rng=np.random.default_rng(0))
    array([[ 1., 10.]])
    """
    check_rng(rng)
    x = runs.as_states(x, "x")
    pairs = _as_updates(updates, scan, x.shape[1])
    return _sweep([_checked(*pair) for pair in pairs], x, scan, rng)


def sample(
    updates: Iterable[Update],
    initial: ArrayLike | Chains,
    size: int,
    *,
    rng: np.random.Generator,
    warmup: int | None = None,
    scan: Scan = "systematic",
    chains: int | None = None,
    thin: int = 1,
    names: Sequence[str] | None = None,
    progress: bool = False,
) -> Chains:
    r"""Run Gibbs chains, all in one array.

    Block :math:`b` is redrawn from :math:`q(x_b \mid x_{-b})` (Geman and Geman, 1984). Both scans
    leave :math:`q` stationary; only the random one is reversible.

    Parameters
    ----------
    updates : iterable of (block, draw)
        ``draw(x, rng)`` returns the block's new values, ``(n,)`` or ``(n, len(block))``.
    initial : array_like or Chains
        A start for each chain ``(chains, p)``, or one point ``(p,)`` for all of them. Pass a
        finished run to continue it, with no new warm-up.
    size : int
        The draws to keep from each chain.
    rng : numpy.random.Generator
        The source of randomness.
    warmup : int, optional
        The steps to discard first. By default, until the chains have forgotten their start.
    scan : {"systematic", "random"}
        A step applies every update in order, or one that each chain picks at random.
    chains : int, optional
        How many chains to start from one point, by default 32.
    thin : int
        Keep one state in every `thin`.
    names : sequence of str, optional
        The coordinates' names.
    progress : bool
        Whether to show progress on standard error.

    Returns
    -------
    Chains

    Examples
    --------
    Two standard normals with correlation 0.6:

    >>> updates = [
    ...     (0, lambda x, rng: rng.normal(0.6 * x[:, 1], 0.8)),
    ...     (1, lambda x, rng: rng.normal(0.6 * x[:, 0], 0.8)),
    ... ]
    >>> chains = sample(updates, [0, 0], 1000, rng=np.random.default_rng(0))
    >>> print(chains.estimate(lambda x: x[:, 0] * x[:, 1]).value.round(1))
    0.6
    """
    check_rng(rng)
    size, thin = as_count(size, "size"), as_count(thin, "thin")
    warmup = None if warmup is None else as_count(warmup, "warmup", minimum=0)
    x = runs.as_start(initial, chains)
    names = runs.as_names(names, initial, x.shape[1])
    ready = [
        (as_index(block), draw.start(x))
        if isinstance(draw, RejectionDraw)
        else _checked(block, draw)
        for block, draw in _as_updates(updates, scan, x.shape[1])
    ]
    if isinstance(initial, Chains):
        warmup = warmup or 0
    sweep = partial(_sweep, ready, x, scan, rng)
    warmup = runs.warm_up(sweep, warmup, size * thin, progress=progress)
    return Chains(runs.keep(sweep, x.shape, size, thin, progress=progress), warmup, names=names)


def by_metropolis(
    log_density: PointFunction, block: Block, proposal: Proposal, *, vectorized: bool = True
) -> Update:
    r"""Update `block` by one Metropolis-Hastings step on :math:`q(x_b \mid x_{-b})`.

    The density of the current state is computed afresh each time, because the other blocks have
    moved since the last visit (Tierney, 1994, Annals of Statistics 22(4), section 2.4).

    Parameters
    ----------
    log_density : callable
        The joint log density, or the block's conditional, as a function of whole points.
    block : int or sequence of int
        The coordinates to update.
    proposal : callable
        A Metropolis-Hastings proposal, which sees the block's coordinates alone.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.

    Returns
    -------
    (block, draw)

    Examples
    --------
    >>> from pmc_ref import gibbs
    >>> walk = metropolis.random_walk(sd=3)
    >>> update = by_metropolis(lambda x: -np.abs(x[:, 0] - 5), 0, walk)
    >>> print(gibbs.sample([update], [0], 300, rng=np.random.default_rng(0)).draws.mean().round())
    5.0
    """

    def draw(x: Array, rng: np.random.Generator) -> Array:
        columns = as_block(block, x.shape[1])

        def move_block(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
            x[:, columns], log_hastings = propose(proposal, x[:, columns], rng)
            return x, log_hastings

        moved = metropolis.step(log_density, move_block, x, rng=rng, vectorized=vectorized)
        return moved[:, columns]

    return block, draw


def _as_updates(updates: Iterable[Update], scan: Scan, p: int) -> list[tuple[list[int], Draw]]:
    if scan not in ("systematic", "random"):
        raise PMCError(f"scan must be 'systematic' or 'random', not {scan!r}")
    pairs = list(updates) if isinstance(updates, Iterable) else []
    if not pairs or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1]) for pair in pairs
    ):
        raise PMCError(
            f"updates must be a list of pairs (block, draw), such as [(0, draw_x0), "
            f"([1, 2], draw_rest)], not {updates!r}"
        )
    return [(as_block(block, p), draw) for block, draw in pairs]


def _checked(block: list[int], draw: Draw) -> _Ready:
    return as_index(block), partial(_redraw, block, draw)


def _redraw(block: list[int], draw: Draw, x: Array, rng: np.random.Generator) -> Array:
    """Call `draw` on a copy of `x`, and return its checked result as ``(n, len(block))``."""
    states = as_argument(x)
    n, width = len(states), len(block)
    try:
        values = as_array(draw(states, rng), "the result of draw")
    except IndexError as error:
        raise PMCError(
            f"the draw for block {block} failed on states of shape {states.shape} ({error}); it "
            "gets a row for each chain, so index coordinates as x[:, 0]"
        ) from error
    if values.shape != (n, width) and not (values.size == n * width and 1 in (n, width)):
        raise PMCError(
            f"the draw for block {block} returned shape {values.shape} for states {states.shape}; "
            f"it must return {(n, width)}, with a separate draw for each row, so index "
            "coordinates as x[:, 0]"
        )
    values = values.reshape(n, width)[: len(x)]
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values).all(axis=1)))
        raise PMCError(
            f"the draw for block {block} returned {show(values[row])} from the state "
            f"{show(x[row])}; check that the start is in the support, and the density proper"
        )
    return values
