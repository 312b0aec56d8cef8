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
from typing import Any

import numpy as np

from pmc_ref import _envelope
from pmc_ref._checks import Array, PointFunction, as_count, check_rng, evaluate_h
from pmc_ref._density import checked_density
from pmc_ref._distribution import as_distribution
from pmc_ref._progress import progress_bar
from pmc_ref._runs import as_names
from pmc_ref._workers import Mapper, open_mapper
from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate

__all__ = ["Sample", "sample"]

#: Numbers in one batch of proposals: few enough to stay in the processor's cache.
_BATCH = 2**15
#: Added to a log bound that was found by search, as a search stops just short of the top.
_MARGIN = 1e-4


def sample(
    log_density: PointFunction,
    proposal: Any,
    size: int,
    *,
    rng: np.random.Generator,
    log_bound: float | None = None,
    max_proposals: int | None = None,
    names: Sequence[str] | None = None,
    vectorized: bool = True,
    workers: int | Mapper = 1,
    progress: bool = False,
) -> "Sample":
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
        Processes, or a ``map``, that share the calls of a costly one-point density.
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
    given = None if log_bound is None else _envelope.as_log_bound(log_bound)
    limit = max(1000 * size, 50_000_000 if vectorized else 2_000_000)
    limit = limit if max_proposals is None else as_count(max_proposals, "max_proposals")

    with open_mapper(workers) as mapper, progress_bar("sampling", size, show=progress) as report:
        density = checked_density(log_density, vectorized=vectorized, mapper=mapper)
        raw = checked_density(log_density, vectorized=vectorized, mapper=mapper, check_values=False)
        search = _envelope.Search(raw, g, rng)
        p = search.pilot.shape[1]
        names = as_names(names, None, p)

        def bound_above(point: Array, log_ratio: float) -> float:
            if given is None:
                return log_ratio + _MARGIN
            if log_ratio > given + _envelope.SLACK:
                raise _envelope.too_low(point, log_ratio, given)
            return given

        log_c = bound_above(*search.maximum())
        search.require_cover(size)
        draws, tally = np.empty((size, p)), _Tally()
        while tally.kept < size:
            # 1. Propose a batch.
            x = g.sample(tally.next_batch(size, limit, max(_BATCH // p, 64)), rng=rng)
            log_ratio = density(x) - g.log_density(x)
            # 2. Check the envelope. Draws made under one that was too low are not from q.
            if log_ratio[top := log_ratio.argmax()] > log_c + _envelope.SLACK:
                point, highest = search.maximum(x[top])
                log_c, tally = bound_above(point, max(highest, log_ratio[top])), _Tally()
                continue
            # 3. Keep each point with probability q / (C g).
            chance = np.exp(log_ratio - log_c) if log_c > -np.inf else np.zeros(len(x))
            kept = x.compress(rng.random(len(x)) < chance, axis=0)
            draws[tally.kept : tally.kept + len(kept)] = kept[: size - tally.kept]
            tally.add(chance, len(kept))
            report(min(tally.kept, size))
    return Sample(draws, tally.kept / tally.proposed, log_c, tally.log_normalizer(log_c), names)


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
    log_normalizer : Estimate
        :math:`\log Z`, from the mean of :math:`q / g` over all proposals. It needs a proposal
        whose density is normalised.
    names : tuple of str or None
        The coordinates' names, if they have any.
    """

    draws: Array
    acceptance_rate: float
    log_bound: float
    log_normalizer: Estimate
    names: tuple[str, ...] | None = None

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
        n = len(self.draws)
        if n < 2:
            raise PMCError("too few draws: a standard error needs at least 2")
        values = evaluate_h(h, self.draws)
        stderr = values.std(axis=0, ddof=1) / np.sqrt(n)
        if values.dtype == bool:  # an event that was never seen may only be rare
            stderr = np.where(stderr == 0, 1.5 / n, stderr)[()]
        return Estimate(values.mean(axis=0), stderr, "mean of draws", n, names=self.names)

    def __repr__(self) -> str:
        size, p = self.draws.shape
        return (
            f"Sample({size} draws, p={p}, accepted {100 * self.acceptance_rate:.3g}%, "
            f"log_bound={self.log_bound:.6g})"
        )


@dataclass
class _Tally:
    """Counts of the proposals so far, and sums of their chances of acceptance."""

    proposed: int = 0
    kept: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, chance: Array, kept: int) -> None:
        self.proposed += len(chance)
        self.kept += kept
        self.total += chance.sum()
        self.squares += chance @ chance

    def next_batch(self, size: int, limit: int, largest: int) -> int:
        """Return how many points to propose next, unless the job is hopeless."""
        best_rate = (self.kept + 4 * self.kept**0.5 + 8) / max(self.proposed, 1)
        if self.proposed >= limit or size > best_rate * limit:
            raise PMCError(
                f"only {self.kept:,} of {self.proposed:,} proposals were accepted, so {size:,} "
                f"draws would take more than max_proposals={limit:,}; use a proposal that is "
                "closer to the target and lands in its support, or a tighter log_bound"
            )
        needed = (size - self.kept) * (self.proposed + 1) / (self.kept + 1)
        return int(min(1.1 * needed + 200, largest, limit - self.proposed))

    def log_normalizer(self, log_bound: float) -> Estimate:
        mean = self.total / self.proposed
        variance = max(self.squares / self.proposed - mean**2, 0.0)
        stderr = np.sqrt(variance / self.proposed) / mean
        return Estimate(log_bound + np.log(mean), np.maximum(stderr, 1e-12))
