"""Ready-made proposals. Each maps ``(x, rng)`` to ``(y, log g(x|y) - log g(y|x))``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, as_array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets import Target, TargetLike, from_scipy

#: Maps states ``(n, p)`` to proposed points ``(n, p)`` and log Hastings ratios, ``(n,)`` or one.
type Proposal = Callable[[Array, np.random.Generator], tuple[ArrayLike, ArrayLike]]

_FORM = "a proposal maps (x, rng) to the pair (y, log g(x|y) - log g(y|x))"


def random_walk(*, sd: ArrayLike | None = None, cov: ArrayLike | None = None) -> Proposal:
    r"""Propose :math:`y \sim N(x, \Sigma)`, a symmetric step (Metropolis et al., 1953).

    Parameters
    ----------
    sd : float or array_like of shape (p,), optional
        The step's standard deviation, for all coordinates or for each.
    cov : array_like of shape (p, p), optional
        The step's covariance matrix. Give exactly one of `sd` and `cov`, by name.

    Examples
    --------
    >>> random_walk(sd=0.5)
    RandomWalk(sd=0.5)
    """
    return RandomWalk(as_root(sd, cov))


def log_walk(*, sd: ArrayLike) -> Proposal:
    r"""Propose :math:`y = x e^{\sigma z}`, a normal step in :math:`\log x`, for positive `x`.

    The Hastings ratio is :math:`\prod_j y_j / x_j` (Hastings, 1970).

    Parameters
    ----------
    sd : float or array_like of shape (p,)
        The standard deviation :math:`\sigma` of the step in the logarithm.

    Examples
    --------
    >>> y, log_ratio = log_walk(sd=0.8)(np.array([[2.0]]), np.random.default_rng(0))
    >>> print(np.allclose(log_ratio, np.log(y / 2)))
    True
    """
    return LogWalk(RandomWalk(_as_sd(sd)))


def independence(distribution: TargetLike) -> Proposal:
    r"""Propose :math:`y \sim g` wherever the chain is; the Hastings ratio is :math:`g(x) / g(y)`.

    It mixes well only if the tails of :math:`g` are at least as heavy as the target's
    (Mengersen and Tweedie, 1996, Annals of Statistics 24(1)).

    Parameters
    ----------
    distribution : Target or frozen scipy.stats distribution
        The distribution :math:`g`.

    Examples
    --------
    >>> from scipy import stats
    >>> y, log_ratio = independence(stats.expon())(np.ones((1, 1)), np.random.default_rng(0))
    >>> print(np.allclose(log_ratio, y - 1))
    True
    """
    return Independence(as_distribution(distribution, "distribution"))


def mixture(proposals: Sequence[Proposal], weights: ArrayLike | None = None) -> Proposal:
    r"""Let each chain pick one of `proposals` at random, at each step.

    The kernel is :math:`\sum_k w_k T_k`. Each :math:`T_k` is reversible, so only the picked
    proposal's Hastings ratio is needed (Tierney, 1994, Annals of Statistics 22(4)).

    Parameters
    ----------
    proposals : sequence of callable
        The proposals.
    weights : array_like, optional
        How often to pick each, up to a constant. By default they are equal.

    Examples
    --------
    >>> mixture([random_walk(sd=0.1), random_walk(sd=10)], weights=[3, 1])
    Mixture(75% RandomWalk(sd=0.1), 25% RandomWalk(sd=10.))
    """
    parts = tuple(proposals)
    if not parts or not all(map(callable, parts)):
        raise PMCError(f"proposals must list at least one function; {_FORM}")
    w = np.ones(len(parts)) if weights is None else as_array(weights, "weights")
    if w.shape != (len(parts),) or not (w.min() >= 0 and 0 < w.sum() < np.inf):
        raise PMCError(
            f"weights must be {len(parts)} non-negative numbers, not all zero, not {show(w)}"
        )
    return MixedProposal(parts, w / w.sum())


class ReadyMade:
    """A proposal of ours: it leaves its argument alone, and returns ``(n, p)`` and ``(n,)``."""

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        raise NotImplementedError


def propose(proposal: Proposal, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Call a proposal. One that the user wrote gets a copy of `x`, and its result is checked."""
    if isinstance(proposal, ReadyMade):
        return proposal(x, rng)
    if not callable(proposal):
        raise PMCError(
            f"proposal must be a function, not {type(proposal).__name__}: {_FORM}. "
            "See metropolis.random_walk and metropolis.independence"
        )
    result = proposal(x.copy(), rng)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise PMCError(
            f"proposal returned one {type(result).__name__}; {_FORM}, which is (y, 0) if symmetric"
        )
    y, log_ratio = (as_array(part, "the result of proposal") for part in result)
    if y.shape != x.shape or log_ratio.shape not in ((), (len(x),), (len(x), 1)):
        raise PMCError(
            f"proposal returned shapes {y.shape} and {log_ratio.shape} for points {x.shape}; "
            f"{_FORM}, with shapes (n, p) and (n,)"
        )
    log_ratio = np.zeros(len(x)) + log_ratio.reshape(-1)
    if not (np.isfinite(y).all() and log_ratio.max() < np.inf):
        row = int(np.argmin(np.isfinite(y).all(axis=1) & (log_ratio < np.inf)))
        raise PMCError(
            f"from {show(x[row])}, proposal returned {show(y[row])} with log ratio "
            f"{log_ratio[row]}; the point must be finite, and the log ratio finite or -inf"
        )
    return y, log_ratio


@dataclass(frozen=True, repr=False, eq=False)
class RandomWalk(ReadyMade):
    """Normal steps. `root` holds standard deviations, or a square root of the covariance.

    With `multipliers`, each step is multiplied by one of its rows, picked at random.
    """

    root: Array
    multipliers: Array | None = None

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        n, p = x.shape
        z = rng.standard_normal((n, p))
        if self.multipliers is not None:
            z *= pick(self.multipliers, n, rng)
        return x + stretch(z, self.root), np.zeros(n)

    def __repr__(self) -> str:
        if self.multipliers is not None:
            return f"RandomWalk({len(self.multipliers)} kinds of step)"
        if self.root.ndim == 2:
            return f"RandomWalk(cov of shape {self.root.shape})"
        return f"RandomWalk(sd={show(self.root)})"


@dataclass(frozen=True, eq=False)
class LogWalk(ReadyMade):
    """A random walk in the logarithms."""

    walk: RandomWalk

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if x.min() <= 0:
            point = show(x[x.min(axis=1).argmin()])
            raise PMCError(f"log_walk needs positive coordinates, but a chain is at {point}")
        log_step, _ = self.walk(np.zeros(x.shape), rng)
        return x * np.exp(log_step), log_step.sum(axis=1)


class Distribution(Protocol):
    """The part of a Target that an independence proposal needs."""

    def sample(self, size: int, *, rng: np.random.Generator) -> Array: ...

    def log_density(self, x: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Independence(ReadyMade):
    """Fresh draws from one distribution."""

    distribution: Distribution

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        y = self.distribution.sample(len(x), rng=rng)
        if y.shape != x.shape:
            raise PMCError(f"the proposal drew shape {y.shape} for chains of shape {x.shape}")
        log_g = self.distribution.log_density(np.concatenate([x, y]))
        return y, log_g[: len(x)] - log_g[len(x) :]


@dataclass(frozen=True, repr=False, eq=False)
class MixedProposal(ReadyMade):
    """A choice among proposals, made for each chain separately."""

    proposals: tuple[Proposal, ...]
    weights: Array

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        picks = self.weights[:-1].cumsum().searchsorted(rng.random(len(x)), side="right")
        y, log_ratio = np.empty(x.shape), np.empty(len(x))
        for k, proposal in enumerate(self.proposals):
            (rows,) = (picks == k).nonzero()
            if len(rows):
                y[rows], log_ratio[rows] = propose(proposal, x.take(rows, axis=0), rng)
        return y, log_ratio

    def __repr__(self) -> str:
        parts = (f"{w:.0%} {g!r}" for w, g in zip(self.weights, self.proposals, strict=True))
        return f"Mixture({', '.join(parts)})"


def pick(options: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw rows of `options`, without the overhead of ``rng.choice``."""
    return options.take((rng.random(size) * len(options)).astype(int), axis=0)


def stretch(z: Array, root: Array) -> Array:
    """Multiply rows ``(n, p)`` by standard deviations, or by the square root of a covariance."""
    if root.ndim and len(root) != z.shape[1]:
        raise PMCError(f"the proposal has {len(root)} coordinates, but the chains {z.shape[1]}")
    return z @ root.T if root.ndim == 2 else z * root


def as_distribution(distribution: TargetLike, name: str) -> Target:
    """Return a Target as it is, and make one of a frozen `scipy.stats` distribution."""
    try:
        return from_scipy(distribution)
    except PMCError as error:
        raise error.about(prefix=f"{name}: ") from None


def as_root(sd: ArrayLike | None, cov: ArrayLike | None) -> Array:
    """Return the standard deviations `sd`, or the Cholesky factor of `cov`."""
    if (sd is None) == (cov is None):
        raise PMCError("give exactly one of sd= (standard deviation) and cov=")
    if sd is not None:
        return _as_sd(sd)
    matrix = as_array(cov, "cov")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
        raise PMCError(
            f"cov must be a finite (p, p) matrix, not {show(matrix)}; "
            "for standard deviations, pass sd="
        )
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(scale, scale)).any():
        raise PMCError("cov is not symmetric; pass the covariance itself, not its Cholesky factor")
    try:
        return np.asarray(np.linalg.cholesky(matrix), dtype=float)
    except np.linalg.LinAlgError:
        raise PMCError(f"cov must be positive definite, not {show(matrix)}") from None


def _as_sd(sd: ArrayLike) -> Array:
    values = as_array(sd, "sd").copy()
    if values.ndim > 1 or not values.size or not (values.min() > 0 and values.max() < np.inf):
        raise PMCError(
            f"sd must be a positive number, or one for each coordinate, not {show(values)}; "
            "for a covariance matrix, pass cov="
        )
    return values
