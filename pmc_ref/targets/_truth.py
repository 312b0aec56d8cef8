"""Making sure of a target before anything is judged against it."""

from typing import Any, Protocol

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets._base import Target
from pmc_ref.targets._custom import Custom, custom
from pmc_ref.targets._line import Integrated
from pmc_ref.targets._scipy import ScipyDistribution, from_scipy
from pmc_ref.targets._univariate import Independent, Univariate

#: The chance of refusing a target whose sampler does follow its density.
FALSE_ALARM = 1e-12
#: The Metropolis steps that a sampler's draws of vectors must withstand.
_STEPS = 20


class DensityAndSampler(Protocol):
    """Any object with a Target's two methods."""

    def log_density(self, x: Array, /) -> Any: ...

    def sample(self, size: int, /, *, rng: np.random.Generator) -> Any: ...


#: What `as_target` accepts.
type TargetLike = Target | ScipyDistribution | DensityAndSampler


def as_target(target: TargetLike) -> Target:
    """Return a target whose draws can be relied on, or refuse one that contradicts itself.

    Every check in `validate` starts here. This package's own targets are returned as they are. A
    sampler from elsewhere, yours or SciPy's, is first tested against its density:

    * In one dimension its draws are compared with the density's integral, and inversion of that
      integral then takes its place.
    * In more, its draws must be left as they are by Metropolis steps on the density. This finds
      errors of about a twentieth of a standard deviation in a few dimensions.

    Parameters
    ----------
    target : Target, scipy.stats distribution, or object with ``log_density`` and ``sample``
        The distribution.

    Returns
    -------
    Target

    Examples
    --------
    >>> as_target(custom(lambda x: -x**2 / 2, lambda size, rng: rng.normal(3, 5, size)))
    Traceback (most recent call last):
    pmc_ref.errors.PMCError: the target custom contradicts itself: ...
    """
    if not isinstance(target, Target) and hasattr(target, "log_density"):
        target = custom(target.log_density, getattr(target, "sample", None))  # type: ignore[arg-type]
    known = from_scipy(target)
    if isinstance(known, Univariate | Independent):
        for law in known.marginals:
            law.cdf(0.0)  # refuses a law with no table, whose draws would come from SciPy's rvs
    if not known.borrows_sampler:
        return known
    # The verdict on a target is a property of the target, so it has a fixed seed.
    rng = np.random.default_rng(0)
    costly = isinstance(known, Custom) and not known.vectorized
    size = 5000 if costly else int(np.clip(100_000 // known.dim, 2000, 50_000))
    x = known.sample(2 * size, rng=rng)
    if not (np.isfinite(x).all() and known.raw_log_density(x).min() > -np.inf):
        raise _contradiction(known, "draws points where its density is zero")
    # A formula is now tried where no draw has been, and may never have been meant for that.
    with np.errstate(all="ignore"):
        if known.dim == 1 and (line := _from_its_density(known, x[:, 0])):
            _compare_with_cdf(known, line, np.sort(x[:, 0]))
            return line
        _compare_by_steps(known, x[:size], x[size:], rng)
    return known


def _from_its_density(target: Target, x: Array) -> Target | None:
    """Integrate a density, if that can be done. The draws `x` only say where to look."""
    (low,), (high,) = target.support
    try:
        line = Integrated(
            target.raw_log_density,
            target.name,
            (low, high),
            target.landmarks(x),
            discrete=target.discrete,
        )
    except PMCError:  # such as points off any lattice, or a strong pole that was not announced
        return None
    # On 0, 2, 4, ... a formula may be finite at the odd numbers too, though they are no part of it.
    skips = target.discrete and np.ptp(x) > 1 and np.diff(np.unique(x)).min() > 1.5
    return None if skips else line


def _compare_with_cdf(target: Target, line: Target, x: Array) -> None:
    """Apply Kolmogorov's test to sorted draws, with Massart's bound, which allows ties."""
    slack = 1e-6 * np.abs(x) * (not target.discrete) + 1e-30  # enough for single precision
    ranks = np.arange(len(x) + 1) / len(x)
    gaps = np.maximum(
        ranks[1:] - line.cdf(x + slack), line.cdf(x - slack - 1e-6 * target.discrete) - ranks[:-1]
    )
    if gaps.max() > np.sqrt(np.log(2 / FALSE_ALARM) / (2 * len(x))):
        point = x[gaps.argmax()]
        raise _contradiction(
            target,
            f"puts {np.mean(x <= point):.1%} of its draws at or below {point:.4g}, where its "
            f"density has {line.cdf(point):.1%}",
        )


def _compare_by_steps(target: Target, starts: Array, pool: Array, rng: np.random.Generator) -> None:
    """Test whether Metropolis steps on the density change the law of the sampler's draws.

    The steps are reversible, so if the draws are exact, the change in any statistic is as likely
    to be negative as positive. By Hoeffding's inequality, the sum of the changes then exceeds t
    times the root of their sum of squares with probability at most 2 exp(-t² / 2).
    """
    x, first = starts.copy(), target.raw_log_density(starts)
    levels = first.copy()
    rank = np.linalg.matrix_rank(np.cov(pool.T / (pool.std(axis=0)[:, None] + 1e-300)), 1e-9)
    for _ in range(_STEPS):
        proposed = _propose(x, pool, target.discrete, rank < target.dim, rng)
        try:
            proposed_levels = target.raw_log_density(proposed)
        except (IndexError, ValueError) as error:
            what = "stays away from points where its density raises"
            raise _contradiction(target, what) from error
        accept = np.log(rng.random(len(x))) < proposed_levels - levels
        accept &= proposed_levels < np.inf
        x[accept], levels[accept] = proposed[accept], proposed_levels[accept]

    # Ranks among other draws make statistics that need no moments.
    reference = np.sort(np.c_[pool, target.raw_log_density(pool).round(6)][:2000], axis=0).T

    # Each coordinate is paired with itself, and with up to three others.
    p = target.dim
    pairs = [(j, j + lag) for lag in range(4) for j in range(p - lag)] + [(p, p)]
    a, b = np.transpose(pairs)

    def statistics(points: Array, log_densities: Array) -> Array:
        columns = zip(reference, [*points.T, log_densities.round(6)], strict=True)
        ranks = np.array([np.searchsorted(known, c) / len(known) - 0.5 for known, c in columns])
        return np.vstack([ranks, ranks[a] * ranks[b]])

    change = statistics(x, levels) - statistics(starts, first)
    t = np.abs(change.sum(axis=1)) / np.sqrt((change**2).sum(axis=1) + 1e-300)
    if t.max() > np.sqrt(2 * np.log(2 * len(t) / FALSE_ALARM)):
        names = [*(f"x{j}" for j in range(p)), "the log density"]
        names += [names[i] if i == j else f"{names[i]} and {names[j]}" for i, j in pairs]
        what = f"gives {names[t.argmax()]} a distribution that its density does not"
        raise _contradiction(target, what)


def _propose(
    x: Array, pool: Array, discrete: bool, constrained: bool, rng: np.random.Generator
) -> Array:
    """Add differences of other draws, which is symmetric and keeps lattices and fixed sums."""
    n, p = x.shape
    scale = np.where(discrete | (rng.random((n, 1)) < 0.2), 1, 10 ** rng.uniform(-1.5, 0, (n, 1)))
    if p > 1 and not discrete and np.allclose(np.linalg.norm(pool, axis=1), 1):  # directions
        moved = x + scale * pool.std(axis=0).max() * rng.normal(size=(n, p))
        return np.asarray(moved / np.linalg.norm(moved, axis=1, keepdims=True))
    jump = pool[rng.integers(len(pool), size=n)] - pool[rng.integers(len(pool), size=n)]
    if not constrained:  # half of the moves change only a few coordinates
        jump *= (rng.random((n, 1)) < 0.5) | (rng.random((n, p)) < 1.5 / p)
    return np.asarray(x + scale * jump)


def _contradiction(target: Target, what: str) -> PMCError:
    remedies = [
        Remedy("make them the same law"),
        Remedy("if the formula holds only in a box, give that", "support="),
    ]
    if target.dim == 1:
        remedies.append(Remedy("do without the sampler", "targets.from_density"))
    cause = f"the target {target.name} contradicts itself: its sampler {what}"
    return PMCError(cause, remedies=remedies if isinstance(target, Custom) else ())
