"""What the chain samplers share: the start, its scales, and running a fixed kernel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmc_ref._core.checks import Array, as_array, as_count, show
from pmc_ref._core.progress import progress_bar
from pmc_ref._samplers.lenient import Density
from pmc_ref.chains import Chains
from pmc_ref.errors import PMCError

#: Chains from one point. They share one array, so they cost little more than one chain.
DEFAULT_CHAINS = 32


class Step(NamedTuple):
    """The outcome of one Metropolis-Hastings step, for each chain."""

    x: Array
    log_q: Array
    accept: NDArray[np.bool_]
    #: The log of the ratio in the accept rule.
    log_ratio: Array


def as_states(value: ArrayLike, name: str) -> Array:
    """Return a copy of finite states ``(n, p)``."""
    x = as_array(value, name)
    if x.ndim != 2 or x.size == 0:
        raise PMCError(f"{name} has shape {x.shape}; pass one row for each chain, (chains, p)")
    if not np.isfinite(x).all():
        chain = int(np.argmin(np.isfinite(x).all(axis=1)))
        raise PMCError(f"in {name}, chain {chain} is at {show(x[chain])}; states must be finite")
    return x.copy()


def as_start(
    initial: ArrayLike | Chains, chains: int | None, default: int = DEFAULT_CHAINS
) -> Array:
    """Return ``(chains, p)`` from such an array, one point, or the end of a finished run."""
    count = None if chains is None else as_count(chains, "chains")
    x = initial.draws[:, -1] if isinstance(initial, Chains) else as_array(initial, "initial")
    if x.ndim < 2 or (x.ndim == 2 and len(x) == 1 and count):
        x = np.tile(x, (count or default, 1))
    x = as_states(x, "initial")
    if count not in (None, len(x)):
        raise PMCError(f"chains is {count}, but initial has {len(x)} rows; leave chains out")
    return x


def as_names(names: Sequence[str] | None, initial: Any, p: int) -> tuple[str, ...] | None:
    """Return the coordinates' names: those given, or else those that `initial` carries."""
    if names is None:
        if isinstance(initial, Chains):
            return initial.names
        labels: Any = initial.keys() if hasattr(initial, "keys") else [None]  # from pandas
        return tuple(labels) if all(isinstance(label, str) for label in labels) else None
    given = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(given) != p or len(set(given)) != p:
        raise PMCError(f"names must be {p} different names, one for each coordinate, not {names!r}")
    return given


def require_inside(x: Array, log_q: Array) -> None:
    """Refuse states at zero density."""
    if log_q.min() == -np.inf:
        chain = int(log_q.argmin())
        raise PMCError(
            f"chain {chain} starts at {show(x[chain])}, where the density is zero "
            "(log_density is -inf); start every chain inside the support"
        )


def probe(density: Density, point: Array, log_q: float) -> Array:
    """Find how far each coordinate can move before the log density bends, or falls, by 1."""

    def is_short(moves: Array) -> Any:
        """Tell which `moves` are too short to show a curve, or a slope on both sides."""
        up, down = density(np.concatenate([point + moves, point - moves])).reshape(2, -1) - log_q
        return (np.abs(up + down) < 1 + 1e-13 * abs(log_q)) | (np.minimum(abs(up), abs(down)) < 1)

    lengths = np.maximum(1e-10 * np.abs(point), 0.1)
    grow = is_short(np.diag(lengths))
    searching = np.arange(len(point))
    for _ in range(40):
        lengths[searching] *= np.where(grow[searching], 3, 1 / 3)
        searching = searching[is_short(np.diag(lengths)[searching]) == grow[searching]]
        if not len(searching):
            break
    return np.asarray(np.where(grow, lengths / 3, lengths))


def between_share(states: Array) -> float:
    """Return the largest share of a coordinate's variance that lies between half-chains.

    For states ``(steps, chains, p)`` it is near the autocorrelation time over ``steps / 2``.
    It is near 1 if the chains drift, or disagree.
    """
    half = len(states) // 2
    halves = np.concatenate([states[:half], states[-half:]], axis=1) - states[0, 0]
    between = halves.mean(axis=0).var(axis=0, ddof=1)
    total = between + halves.var(axis=0).mean(axis=0)
    return float(np.max(between / np.where(total > 0, total, 1)))


def warm_up(advance: Callable[[], Array], steps: int | None, size: int, *, progress: bool) -> int:
    """Call `advance` `steps` times, or until the chains forget their start. Return the count.

    Stretches double until one is many autocorrelation times long, or the warm-up is as long as
    the run itself (`size` steps, or about 1,000 if that is more).
    """
    with progress_bar("warm-up", steps, show=progress and steps != 0) as report:
        if steps is not None:
            for done in range(steps):
                advance()
                report(done + 1)
            return steps
        done, spacing, passes = 0, 1, 0
        while done < max(size, 1000):
            states = []
            for _ in range(64):
                for _ in range(spacing):
                    x = advance()
                states.append(x[:256].copy())
                report(done := done + spacing)
            passes = passes + 1 if between_share(np.array(states)) < 0.1 else 0
            if passes * len(x) >= 3:  # the halves of one or two chains can agree by luck
                break
            spacing *= 2
        return done


def keep(
    advance: Callable[[], Array], shape: tuple[int, ...], size: int, thin: int, *, progress: bool
) -> Array:
    """Return every `thin`-th result of `advance`, states of this `shape`, as `size` draws."""
    draws = np.empty((shape[0], size, shape[1]))
    with progress_bar("sampling", size, show=progress) as report:
        for i in range(size):
            for _ in range(thin):
                x = advance()
            draws[:, i] = x
            report(i + 1)
    return draws
