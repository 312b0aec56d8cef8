"""The result of a Markov chain sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, show
from pmc_ref._draws.draws import Draws, column_names
from pmc_ref._stats import convergence, mixing
from pmc_ref._stats.average import average
from pmc_ref._stats.means import why_no_mean
from pmc_ref.errors import MixingError, Remedy
from pmc_ref.results import Estimate

__all__ = ["Chains"]


@dataclass(frozen=True, repr=False, eq=False)
class Chains:
    """Draws from Markov chains, after warm-up.

    Attributes
    ----------
    draws : ndarray, shape (chains, size, p)
        The kept states.
    warmup : int
        The steps that each chain took before the first kept draw.
    proposal : callable or None
        From Metropolis-Hastings, the frozen proposal that made every kept draw.
    acceptance_rate : float or None
        From Metropolis-Hastings, the share of proposals accepted after warm-up.
    names : tuple of str or None
        The coordinates' names, if they have any.
    divergences : int or None
        From a Hamiltonian proposal, how many paths diverged after warm-up.
    trapped_at : ndarray, shape (p,), or None
        A state from which path after path diverged, if there was one.
    """

    draws: Array
    warmup: int = 0
    proposal: Any = None
    acceptance_rate: float | None = None
    names: tuple[str, ...] | None = None
    divergences: int | None = None
    trapped_at: Array | None = None

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E[h(X)]` by the mean over all draws, with its standard error.

        The error is :math:`s / \sqrt{\mathrm{ESS}}` (Vehtari et al., 2021, Bayesian Analysis
        16(2)). It is widened where it rests on a few draws or excursions, as for a rare event,
        and for the part of a heavy tail that lies beyond the draws.

        Parameters
        ----------
        h : callable, optional
            Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.

        Raises
        ------
        MixingError
            If chains are stuck or share random numbers; if a coordinate, its tails or a value of
            `h` has R-hat above 1.05 by more than chance, or under 50 effective draws; or if `h`
            has tails too heavy for an error bar. Also if divergences suggest missed mass.

        Examples
        --------
        >>> chains = Chains(np.random.default_rng(0).normal(size=(4, 2500, 1)))
        >>> print(chains.estimate(lambda x: x[:, 0] ** 2).value.round(1))
        1.0
        """
        if problem := self._why_trapped():
            remedies = [
                Remedy("change coordinates to remove it, as a non-centred model does"),
                Remedy("sample without the gradient"),
            ]
            raise MixingError(problem, remedies=remedies)
        draws = Draws(self.draws, self.names)
        mixing.require_mixed(draws, "the chains")
        return average(draws, h, independent=False)

    def summary(self) -> Any:
        """Return a DataFrame of each coordinate's moments, quantiles and diagnostics.

        Its ``problem`` column says why a coordinate cannot be trusted, and is otherwise empty.
        Undefined diagnostics are NaN.

        Examples
        --------
        >>> list(Chains(np.random.default_rng(0).normal(size=(4, 500, 1))).summary())
        ['mean', 'mcse', 'sd', 'q5', 'q50', 'q95', 'ess_bulk', 'ess_tail', 'rhat', 'problem']
        """
        import pandas as pd

        undefined, trapped = mixing.why_undefined(Draws(self.draws)), self._why_trapped()
        statistics = (
            convergence.mcse,
            convergence.bulk_ess,
            convergence.tail_ess,
            convergence.rhat,
        )
        rows = []
        for x in map(np.ascontiguousarray, np.moveaxis(self.draws, 2, 0)):
            usable = not undefined and np.ptp(x) > 0
            mcse, *others = (statistic(x) if usable else np.nan for statistic in statistics)
            problem = (
                undefined
                or trapped
                or mixing.assess(x).problem
                or why_no_mean(x.ravel(), None, convergence.mean_ess(x))
            )
            sd, quantiles = convergence.standard_deviation(x), np.quantile(x, [0.05, 0.5, 0.95])
            rows.append([x.mean(), mcse, sd, *quantiles, *others, problem or ""])
        header = "mean mcse sd q5 q50 q95 ess_bulk ess_tail rhat problem"
        return pd.DataFrame(rows, index=list(self.to_dict()), columns=header.split())

    def to_dict(self) -> dict[str, Array]:
        """Return a mapping from each coordinate's name to its ``(chains, size)`` draws.

        Examples
        --------
        >>> list(Chains(np.zeros((4, 10, 2))).to_dict())
        ['x0', 'x1']
        """
        names = column_names(self.names, self.draws.shape[2])
        return dict(zip(names, np.moveaxis(self.draws, 2, 0), strict=True))

    def _why_trapped(self) -> str | None:
        """Say where divergences suggest missed mass, if they do."""
        if self.trapped_at is None:
            return None
        return (
            f"{self.divergences:,} paths diverged, one after another from {show(self.trapped_at)}: "
            "the steps are too long for the density there, as in the neck of a funnel, so the "
            "chains may have missed mass"
        )

    def __repr__(self) -> str:
        chains, size, p = self.draws.shape
        rate = "" if self.acceptance_rate is None else f", accepted {self.acceptance_rate:.0%}"
        return f"Chains({chains} chains of {size} draws, p={p}, warmup={self.warmup}{rate})"
