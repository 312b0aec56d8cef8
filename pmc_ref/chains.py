"""The result of a Markov chain sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, evaluate_h, show, unit_of
from pmc_ref._draws import Draws
from pmc_ref._stats import mixing
from pmc_ref.errors import MixingError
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
    """

    draws: Array
    warmup: int = 0
    proposal: Any = None
    acceptance_rate: float | None = None
    names: tuple[str, ...] | None = None

    def estimate(self, h: PointFunction | None = None) -> Estimate:
        r"""Estimate :math:`E[h(X)]` by the mean over all draws, with its standard error.

        The error is :math:`s / \sqrt{\mathrm{ESS}}` (Vehtari et al., 2021, Bayesian Analysis
        16(2)). It is widened where a few draws make up most of :math:`s`, as for a rare event.

        Parameters
        ----------
        h : callable, optional
            Maps points ``(n, p)`` to ``(n, ...)``. The default is the identity.

        Raises
        ------
        MixingError
            If chains are stuck or share random numbers; if a coordinate, its tails or a value of
            `h` has R-hat above 1.05; if there are fewer than 100 effective draws; or if `h` has
            tails too heavy for an error bar.

        Examples
        --------
        >>> chains = Chains(np.random.default_rng(0).normal(size=(4, 2500, 1)))
        >>> print(chains.estimate(lambda x: x[:, 0] ** 2).value.round(1))
        1.0
        """
        _require_mixed(Draws(self.draws, self.names))
        return average(self.draws, h, self.names, mixing.mean_ess, "mean over chains")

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

        undefined = mixing.why_undefined(Draws(self.draws))
        statistics = (mixing.mcse, mixing.bulk_ess, mixing.tail_ess, mixing.rhat)
        rows = []
        for x in map(np.ascontiguousarray, np.moveaxis(self.draws, 2, 0)):
            usable = not undefined and np.ptp(x) > 0
            mcse, *others = (statistic(x) if usable else np.nan for statistic in statistics)
            problem = undefined or mixing.why_in_step(x) or _problem(x) or ""
            quantiles = np.quantile(x, [0.05, 0.5, 0.95])
            rows.append([x.mean(), mcse, x.std(ddof=int(x.size > 1)), *quantiles, *others, problem])
        header = "mean mcse sd q5 q50 q95 ess_bulk ess_tail rhat problem"
        return pd.DataFrame(rows, index=list(self.to_dict()), columns=header.split())

    def to_dict(self) -> dict[str, Array]:
        """Return a mapping from each coordinate's name to its ``(chains, size)`` draws.

        Examples
        --------
        >>> list(Chains(np.zeros((4, 10, 2))).to_dict())
        ['x0', 'x1']
        """
        names = self.names or [f"x{j}" for j in range(self.draws.shape[2])]
        return dict(zip(names, np.moveaxis(self.draws, 2, 0), strict=True))

    def __repr__(self) -> str:
        chains, size, p = self.draws.shape
        rate = "" if self.acceptance_rate is None else f", accepted {self.acceptance_rate:.0%}"
        return f"Chains({chains} chains of {size} draws, p={p}, warmup={self.warmup}{rate})"


def average(
    draws: Array,
    h: PointFunction | None,
    names: tuple[str, ...] | None,
    effective_size: Callable[[Array], float],
    method: str,
) -> Estimate:
    """Return the mean of `h` over ``(chains, size, p)``, or say why it has no error bar."""
    values = evaluate_h(h, draws.reshape(-1, draws.shape[2]))
    shape = values.shape[1:]
    means, errors, sizes = np.empty((3, values[0].size))
    for j, column in enumerate(values.reshape(len(values), -1).T):
        x = np.array(column, dtype=float).reshape(draws.shape[:2])
        x /= (unit := unit_of(x.ravel()))
        means[j], sizes[j] = unit * x.mean(), effective_size(x)
        errors[j] = unit * mixing.standard_error(x, sizes[j])
        if np.ptp(x) > 0 and (reason := mixing.why_no_error_bar(x, sizes[j])):
            entry = show(np.unravel_index(j, shape)) if shape else ""
            raise MixingError(f"{'h(x)' if h else 'x'}{entry} {reason}")
    if (unseen := (errors == 0) & ((means == 0) | (values.dtype == bool))).any():
        # An event that never happened, or never failed to, may only be rare.
        errors[unseen] = 1.5 / min(map(effective_size, np.moveaxis(draws, 2, 0)))
    value, stderr = means.reshape(shape)[()], errors.reshape(shape)[()]
    return Estimate(value, stderr, method, float(sizes.min()), names=names)


def _require_mixed(draws: Draws) -> None:
    """Raise `MixingError` unless the chains are independent, move, and have mixed."""
    columns = np.moveaxis(draws.values, 2, 0)
    reason = mixing.why_undefined(draws)
    for j, x in enumerate(columns):
        if not reason and (problem := mixing.why_in_step(x)):
            raise MixingError(f"{draws.column(j)} {problem}")
    stuck = np.flatnonzero(~np.ptp(draws.values, axis=1).any(axis=1))
    if not reason and stuck.size:
        reason = f"chain {stuck[0]} is stuck: it is constant, so its R-hat and ESS are undefined"
    for j, x in enumerate(columns):
        if not reason and (problem := _problem(np.ascontiguousarray(x))):
            reason = f"{draws.column(j)} {problem}"
            if np.ptp(x) == 0:
                reason += " (if it is meant to be fixed, leave it out of Chains(draws))"
    if reason:
        raise MixingError(
            f"the chains have not mixed: {reason}. Run them for longer, and check that the "
            "density is proper and that the chains can travel between its modes"
        )


def _problem(x: Array) -> str | None:
    return mixing.why_not_mixed(x) or mixing.why_tails_not_mixed(x)
