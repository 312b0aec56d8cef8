"""The default regressor: a ladder of fits of h(C) on D, from global and stiff to local."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._pmc.pairing import Rows
from pmc_ref._pmc.parts import pseudo_inverse
from pmc_ref._pmc.variance import TupleBlocks


@dataclass(frozen=True)
class Rung:
    """One weighted least-squares fit."""

    name: str
    terms: int  # how many of the five terms in D it uses
    order: float = 0.0  # how many steps of shrinking its bias has had, from the linear fit's
    keep: float = 1.0  # the share of tuples that its Gaussian kernel keeps, in effect
    blur: float | None = None  # for tuples from shared cells: the share of that bias which stays

    def bias(self, linear: float, roughness: float) -> float:
        """Return the bias to expect, given the linear fit's, in standard deviations of h."""
        if self.blur is not None:
            return self.blur * roughness * min(linear, 1.25)
        # The nearer the factors are to Gaussian, the more each step removes.
        return float(linear * min(1.3 * roughness * linear**0.5, 1) ** self.order)


LINEAR = Rung("global linear", 1)
SHARED = Rung("global quadratic, one shape for all factors", 3, order=0.25)
QUADRATIC = Rung("global quadratic", 5, order=1)
WIDE = Rung("wide-kernel quadratic", 5, order=1.5, keep=0.5)
NARROW = Rung("narrow-kernel quadratic", 5, order=2, keep=0.1)
TIES = Rung("exact ties", 0, blur=0)


def local_rungs(width: float) -> list[Rung]:
    """Return the fits on cells of this width. At a support's edge their bias grows with it."""
    if width == 0:
        return [TIES]
    # Cells wider than the product hide its shape from a quadratic too.
    return [
        Rung("local constant", 0, blur=0.25 * max(width**0.75, width**1.5)),
        Rung("local quadratic", 5, blur=0.1 * max(width**0.75, width**2.5)),
    ]


@dataclass(frozen=True, eq=False)
class Fits:
    """Each rung's value at D = 0 for q responses, with the parts of their covariance."""

    values: Array  # (fits, q)
    spreads: Array  # (fits, q): the standard deviation of the responses about each fit
    sums: Array  # (K, blocks, fits, q): the influence of each block of draws
    pairing: Array  # (q, fits, fits): the covariance that comes from the choice of tuples


def fit_rungs(
    rungs: Sequence[Rung],
    pairings: Iterable[Rows],
    read: Callable[[Rows], tuple[Array, Array]],
    blocks: TupleBlocks,
    batch: int,
) -> Fits | None:
    """Fit every rung to each batch of tuples, and average over the batches, if there are any.

    `read` gives a batch's responses ``(q, n)`` and its terms in D ``(5, n)``.
    """
    totals: list[Array] = []
    rates: list[float] = []
    count = 0
    for pairing in pairings:
        parts = -(-pairing.shape[1] // batch)
        for rows in (pairing[:, start::parts] for start in range(parts)):
            y, terms = read(rows)
            rates = rates or [_kernel_rate(terms[1], rung.keep) for rung in rungs]
            fits = [
                _fit(terms[: rung.terms], y, _kernel(terms[1], rate))
                for rung, rate in zip(rungs, rates, strict=True)
            ]
            values, variances, influence = (np.array(part) for part in zip(*fits, strict=True))
            # A constant fit's tuples are spread evenly over the cells, which leaves no noise.
            noise = (influence if rungs[0].terms else influence - influence[0]).swapaxes(0, 1)
            sums = blocks.sums(rows, influence.transpose(2, 0, 1))
            new = [values, variances, sums, noise @ noise.swapaxes(1, 2)]
            totals = (
                [np.add(a, b, out=a) for a, b in zip(totals, new, strict=True)] if count else new
            )
            count += 1
    if not count:
        return None
    values, variances, sums, noise = (total / count for total in totals)
    return Fits(values, np.sqrt(variances), sums, noise / count)


def _fit(terms: Array, y: Array, kernel: Array) -> tuple[Array, Array, Array]:
    """Regress `y` on `terms`; return its value at zero, residual variance and tuples' influence."""
    value, weights = y @ kernel, kernel
    residuals = y - value[:, np.newaxis]
    if len(terms):
        centre = terms @ kernel
        x = terms - centre[:, np.newaxis]
        weighted = x * kernel
        inverse = pseudo_inverse(weighted @ x.T)
        slopes = residuals @ weighted.T @ inverse
        value, weights = value - slopes @ centre, kernel - centre @ inverse @ weighted
        residuals -= np.dot(slopes, x)
    return value, residuals**2 @ kernel, residuals * weights


def _kernel(squares: Array, rate: float) -> Array:
    """Return weights that sum to one, in proportion to exp(-rate |D|²)."""
    if not rate:
        return np.full(len(squares), 1 / len(squares))
    kernel = np.exp(np.maximum(rate * (squares.min() - squares), -200))
    return np.asarray(kernel / kernel.sum())


def _kernel_rate(squares: Array, keep: float) -> float:
    """Find the rate at which the weights exp(-rate |D|²) keep this share of tuples, in effect."""
    if keep == 1:
        return 0.0
    excess = squares[:1000] - squares[:1000].min()
    rates = np.geomspace(1e-2, 1e4, 30) / (np.median(excess) or 1)
    kernels = np.exp(-np.minimum(np.outer(rates, excess), 50))
    kept = kernels.mean(axis=1) ** 2 / (kernels**2).mean(axis=1)
    return float(np.interp(-keep, -kept, rates))
