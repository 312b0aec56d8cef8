"""The exact product of targets."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._gaussian import Gaussian, GaussianMixture
from pmc_ref.targets._line import Integrated
from pmc_ref.targets._scipy import ScipyDistribution, from_scipy
from pmc_ref.targets._uniform import Uniform
from pmc_ref.targets._univariate import Independent, Univariate

#: A product of mixtures has one component for each choice of a component from every factor.
MAX_COMPONENTS = 4096


def product(factors: Iterable[Target | ScipyDistribution]) -> Target:
    r"""Return the normalised product :math:`\pi^* \propto \pi_1 \cdots \pi_K`.

    ================= =======================================================================
    Factors           Product
    ================= =======================================================================
    Gaussians         Precision :math:`\Lambda = \sum_k \Lambda_k`, mean
                      :math:`\Lambda^{-1} \sum_k \Lambda_k \mu_k`
    Gaussian mixtures A mixture of such products, of at most 4,096 components
    Betas             :math:`\mathrm{Beta}(1 + \sum_k (a_k - 1), 1 + \sum_k (b_k - 1))`
    Gammas            Shape :math:`1 + \sum_k (a_k - 1)`, and the sum of the rates
    Uniform boxes     Their intersection
    Others, if p = 1  By adaptive quadrature, or by summation if they are discrete
    ================= =======================================================================

    Quadrature follows edges, poles and heavy tails, and its draws invert the integrated density.
    Moments and probabilities are right to about 1e-9, or the product is refused. Sums are exact up
    to 262,144 points, and group the lightest ones past that. A factor's features are located from
    4,096 of its draws, so a narrow spike with less than about 0.1% of its mass can be missed,
    unless it is a `gaussian_mixture`.

    For the Gaussian cases see Rasmussen and Williams (2006, "Gaussian Processes for Machine
    Learning", appendix A.2).

    Parameters
    ----------
    factors : sequence of Target or frozen scipy.stats distributions
        The K factors, all of one dimension.

    Returns
    -------
    Target
        With the factors, as targets, in its ``factors``.

    Raises
    ------
    PMCError
        If the product has no mass or infinite mass, or is not of a kind above.

    Examples
    --------
    >>> from scipy import stats
    >>> product([stats.gamma(3), stats.gamma(3)]).mean
    array([2.5])
    """
    if not isinstance(factors, Iterable) or not (parts := tuple(map(from_scipy, factors))):
        raise PMCError(f"factors must be a list of one or more targets, not {factors!r}")
    if len({part.dim for part in parts}) > 1:
        raise PMCError(f"factors must share a dimension, not {brief([f.dim for f in parts])}")
    if len({part.discrete for part in parts}) > 1:
        raise PMCError("factors must be all discrete or all continuous")
    low = np.max([part.support[0] for part in parts], axis=0)
    high = np.min([part.support[1] for part in parts], axis=0)
    if (low > high).any() or ((low == high).any() and not parts[0].discrete):
        raise PMCError("the factors' supports do not overlap, so their product has no mass")

    result: Target | None
    if len(parts) == 1:
        result = copy.copy(parts[0])
    elif all(isinstance(part, Uniform) for part in parts):
        result = Uniform(low, high)
    else:
        result = _of_gaussians(parts) or _of_betas_or_gammas(parts)
    if result is None and parts[0].dim > 1:
        raise PMCError(
            "in more than one dimension the factors must all be Gaussians or small mixtures of "
            f"them, all Betas, all Gammas or all uniform, not {brief([f.name for f in parts])}"
        )
    if result is None:
        result = _on_the_line(parts, (low[0], high[0]))
    result.name = f"product of {brief([part.name for part in parts], 4)}"
    result.factors = parts
    return result


def _log_product(factors: Sequence[Target], x: Array) -> Array:
    return np.asarray(sum(factor.raw_log_density(x) for factor in factors))


def _on_the_line(factors: Sequence[Target], support: tuple[float, float]) -> Target:
    lists = [f.points for f in factors if isinstance(f, Univariate) and f.points is not None]
    result = Integrated(
        partial(_log_product, factors),
        "the product",
        support,
        lists[0] if lists else np.concatenate([factor.landmarks() for factor in factors]),
        discrete=factors[0].discrete,
        complete=bool(lists),
    )
    # Notice a factor that takes the log of its density, which is zero below about e^-745.
    left, right, mass = result.integral.table.cells[:3]
    for k, factor in enumerate(factors):
        values = factor.raw_log_density(left[:, np.newaxis])
        faint = mass[(values < -700) & (values > -760)].sum() > 1e-9 * mass.sum()
        if faint and np.isneginf(factor.raw_log_density(np.c_[[left[0], right[-1]]])).any():
            raise PMCError(
                f"the log density of factor {k} underflows to -inf where the product lies; "
                "write it in log space and pass it through targets.custom",
                [k],
            )
    return result


def _of_gaussians(factors: Sequence[Target]) -> Target | None:
    mixtures = [
        GaussianMixture(np.zeros(1), [f]) if isinstance(f, Gaussian) else f for f in factors
    ]
    usable = [mixture for mixture in mixtures if isinstance(mixture, GaussianMixture)]
    if len(usable) < len(factors) or math.prod(len(m.components) for m in usable) > MAX_COMPONENTS:
        return None
    result = reduce(_multiply_mixtures, usable)
    return result if len(result.components) > 1 else result.components[0]


def _multiply_mixtures(first: GaussianMixture, second: GaussianMixture) -> GaussianMixture:
    """Use N(x; a, A) N(x; b, B) = N(a; b, A + B) N(x; c, C) on every pair of components."""
    components, log_overlaps = [], []
    for a in first.components:
        for b in second.components:
            gap = Gaussian(b.mean, a.cov + b.cov)
            share_a, share_b = (cov @ gap.whiten @ gap.whiten.T for cov in (b.cov, a.cov))
            # Joseph's form of (A⁻¹ + B⁻¹)⁻¹ stays positive definite under rounding.
            cov = share_a @ a.cov @ share_a.T + share_b @ b.cov @ share_b.T
            components.append(Gaussian(a.mean + share_b @ (b.mean - a.mean), (cov + cov.T) / 2))
            log_overlaps.append(gap.log_density(a.mean[np.newaxis])[0])
    log_weights = np.add.outer(first.log_weights, second.log_weights).ravel() + log_overlaps
    return GaussianMixture(log_weights, components)


def _of_betas_or_gammas(factors: Sequence[Target]) -> Target | None:
    usable = [m for f in factors for m in f.marginals if isinstance(m, Univariate)]
    families, p = {f.family for f in usable}, factors[0].dim
    is_one_family = families == {"beta"} or families <= {"gamma", "expon"}
    if len(usable) < p * len(factors) or not is_one_family:
        return None
    if any(not np.array_equal(f.support, factors[0].support) for f in factors):
        return None
    if not all(isinstance(f, Univariate | Independent) for f in factors):
        return None
    from scipy import stats

    def values(name: str) -> Array:
        each = np.array([f.parameters.get(name, 1.0) for f in usable], dtype=float)
        return each.reshape(len(factors), p)

    def shape(name: str) -> Any:
        total = 1 + (values(name) - 1).sum(axis=0)
        if np.any(total < 1e-12):
            raise PMCError("the product has infinite mass: the factors' poles at an edge add up")
        return total

    low, high = factors[0].support
    if families == {"beta"}:
        return from_scipy(stats.beta(shape("a"), shape("b"), low, high - low))
    return from_scipy(stats.gamma(shape("a"), low, 1 / (1 / values("scale")).sum(axis=0)))
