r"""Rejection sampling: exact, independent draws from under an envelope.

Given a proposal :math:`g` and a bound :math:`C` with :math:`q \le C g`, draw :math:`x \sim g` and
keep it with probability :math:`q(x) / (C g(x))`. The share that is kept is :math:`Z / C`, where
:math:`Z = \int q`.

References
----------
Devroye (1986), "Non-Uniform Random Variate Generation", section II.3.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, as_count, check_rng, show
from pmc_ref._core.density import checked_density
from pmc_ref._core.progress import progress_bar
from pmc_ref._core.workers import Mapper, share
from pmc_ref._draws import Draws
from pmc_ref._samplers import envelope
from pmc_ref._samplers.lenient import Density
from pmc_ref._samplers.proposals import as_distribution
from pmc_ref._samplers.runs import as_names
from pmc_ref._stats.average import average
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate
from pmc_ref.targets import Target, TargetLike

__all__ = ["Sample", "sample"]

#: The most numbers in one batch of proposals.
_BATCH = 2**16
#: Added to a log bound that was found by search, as a search stops just short of the top.
_MARGIN = 1e-4


def _trial(
    density: Density, g: Target, log_bound: float, size: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Try `size` points. Return those that are kept, and the point and log of the highest q / g."""
    # 1. Propose.
    x = g.sample(size, rng=rng)
    log_ratio = density(x) - g.log_density(x)
    # 2. Keep a point if u C < q / g. For a uniform u, -log u is exponential.
    keep = log_bound - rng.standard_exponential(size) < log_ratio
    # 3. The kept points follow q only if no ratio is above C, so report the highest.
    top = log_ratio.argmax()
    return x.compress(keep, axis=0), x[top], log_ratio[top]


def sample(
    log_density: PointFunction,
    proposal: TargetLike,
    size: int,
    *,
    rng: np.random.Generator,
    log_bound: float | None = None,
    max_proposals: int | None = None,
    names: Sequence[str] | None = None,
    vectorized: bool = True,
    workers: int | Mapper = 1,
    progress: bool = False,
) -> Sample:
    r"""Draw exact, independent points by rejection.

    A point :math:`x \sim g` is kept with probability :math:`q(x) / (C g(x))` (Devroye, 1986).
    The envelope is checked first by maximising :math:`q / g`, and then at every proposed point.

    Parameters
    ----------
    log_density : callable
        :math:`\log q` up to a constant: ``(n, p)`` to ``(n,)``, ``-inf`` outside the support.
    proposal : Target or frozen scipy.stats distribution
        The distribution :math:`g`.
    size : int
        The number of draws.
    rng : numpy.random.Generator
        The source of randomness.
    log_bound : float, optional
        :math:`\log C`. By default it is found, and if a later point exceeds it, sampling starts
        afresh under a higher one.
    max_proposals : int, optional
        Give up as soon as the job is seen to need more proposals than this. The default is 1,000
        for each draw, and at least 50 million (2 million with ``vectorized=False``).
    names : sequence of str, optional
        The coordinates' names.
    vectorized : bool
        If false, `log_density` takes one point ``(p,)``.
    workers : int or callable
        Processes, or a ``map``, that share the points of a costly density.
    progress : bool
        Whether to show progress on standard error.

    Returns
    -------
    Sample

    Raises
    ------
    EnvelopeError
        If `log_bound` is too low, the ratio is unbounded, or `proposal` misses part of the target.

    Examples
    --------
    >>> from pmc_ref import targets
    >>> q, g = targets.quadratic(), targets.uniform([0, 0], [1, 1])
    >>> result = sample(q.log_density, g, 100_000, rng=np.random.default_rng(0))
    >>> print(f"C = {np.exp(result.log_bound):.2f}, kept {result.acceptance_rate:.2f}")
    C = 3.00, kept 0.33
    """
    check_rng(rng)
    size, g = as_count(size, "size"), as_distribution(proposal, "proposal")
    given = None if log_bound is None else envelope.as_log_bound(log_bound)
    limit = max(1000 * size, 50_000_000 if vectorized else 2_000_000)
    limit = limit if max_proposals is None else as_count(max_proposals, "max_proposals")

    with (
        share(log_density, workers) as mapper,
        progress_bar("sampling", size, show=progress) as report,
    ):
        density = checked_density(log_density, vectorized=vectorized, mapper=mapper)
        raw = checked_density(log_density, vectorized=vectorized, mapper=mapper, check_values=False)
        # How long the search takes must not change the draws, so it has its own generator.
        own_rng = np.random.default_rng(rng.integers(2**63))
        search = envelope.Search(raw, g, own_rng, vectorized=vectorized)
        names = as_names(names, None, g.dim)
        peak, log_ratio = search.maximum()
        log_c = _bound_above(peak, log_ratio, given)
        search.require_cover(size)

        draws, kept, proposed = np.empty((size, g.dim)), 0, 0
        while kept < size:
            batch = _batch_size(kept, proposed, size, limit, peak)
            accepted, highest, log_ratio = _trial(density, g, log_c, batch, rng)
            if log_ratio > log_c + envelope.SLACK:  # the search missed a peak, so start afresh
                peak, log_peak = search.maximum(highest)
                log_c, kept, proposed = _bound_above(peak, max(log_peak, log_ratio), given), 0, 0
                continue
            draws[kept : kept + len(accepted)] = accepted[: size - kept]
            kept, proposed = kept + len(accepted), proposed + batch
            report(min(kept, size))
    return Sample(draws, kept / proposed, log_c, proposed, names)


def _bound_above(peak: Array, log_ratio: float, given: float | None) -> float:
    """Return a log bound above this peak's log ratio: the `given` one, if there is one."""
    if given is None:
        return log_ratio + _MARGIN
    if log_ratio > given + envelope.SLACK:
        raise envelope.too_low(peak, log_ratio, given)
    return given


def _batch_size(kept: int, proposed: int, size: int, limit: int, peak: Array) -> int:
    """Return how many points to propose next, unless the job is hopeless."""
    best_rate = (kept + 4 * kept**0.5 + 8) / max(proposed, 1)
    if proposed >= limit or size > best_rate * limit:
        raise PMCError(
            f"only {kept:,} of {proposed:,} proposals were accepted, so {size:,} draws would take "
            f"more than max_proposals={limit:,}; use a tighter log_bound, or a proposal that lands "
            f"in the support and is closer to the target (their ratio is highest at {show(peak)})"
        )
    needed = (size - kept) * (proposed + 1) / (kept + 1)
    return int(min(1.05 * needed + 200, max(_BATCH // len(peak), 64), limit - proposed))


@dataclass(frozen=True, repr=False, eq=False)
class Sample:
    r"""Independent draws made by rejection.

    Attributes
    ----------
    draws : ndarray, shape (size, p)
        The draws.
    acceptance_rate : float
        The share of proposals that were accepted.
    log_bound : float
        The :math:`\log C` under which every draw was made.
    proposals : int
        How many points were proposed under that bound.
    names : tuple of str or None
        The coordinates' names, if they have any.
    """

    draws: Array
    acceptance_rate: float
    log_bound: float
    proposals: int
    names: tuple[str, ...] | None = None

    @property
    def log_normalizer(self) -> Estimate:
        r""":math:`\log Z`, from :math:`Z = C \times` the acceptance rate, with its binomial error.

        The proposal's density must be normalised.
        """
        rate, n = self.acceptance_rate, self.proposals
        stderr = np.sqrt((1 - rate + 2 / n) / (rate * n))  # not zero when all were accepted
        return Estimate(*np.array([self.log_bound + np.log(rate), stderr]))

    @property
    def normalizer(self) -> Estimate:
        r"""The normalising constant :math:`Z = \int q`, with its standard error."""
        value = np.exp(self.log_normalizer.value)
        return Estimate(value, value * self.log_normalizer.stderr)

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E[h(X)]` by the mean, with standard error :math:`s / \sqrt{n}`.

        Parameters
        ----------
        h : callable, optional
            Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.

        Examples
        --------
        >>> from scipy import stats
        >>> rng = np.random.default_rng(0)
        >>> result = sample(lambda x: -x[:, 0] ** 2 / 2, stats.laplace(), 10_000, rng=rng)
        >>> print(result.estimate(lambda x: x[:, 0]).stderr.round(3))
        0.01
        """
        if len(self.draws) < 2:
            raise PMCError("too few draws: a standard error needs at least 2")
        return average(Draws(self.draws[np.newaxis], self.names), h, independent=True)

    def __repr__(self) -> str:
        size, p = self.draws.shape
        return (
            f"Sample({size} draws, p={p}, accepted {100 * self.acceptance_rate:.3g}%, "
            f"log_bound={self.log_bound:.6g})"
        )
