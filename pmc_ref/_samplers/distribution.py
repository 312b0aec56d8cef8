"""A distribution used as a proposal: a Target, or a frozen SciPy distribution."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError


@runtime_checkable
class Distribution(Protocol):
    """The part of a Target that a proposal needs."""

    def sample(self, size: int, *, rng: np.random.Generator) -> Array: ...

    def log_density(self, x: Array) -> Array: ...


@runtime_checkable
class ScipyDensity(Protocol):
    """A continuous distribution of `scipy.stats`."""

    def logpdf(self, x: Any, /) -> Any: ...


@runtime_checkable
class ScipyMass(Protocol):
    """A discrete distribution of `scipy.stats`."""

    def logpmf(self, x: Any, /) -> Any: ...


DistributionLike: TypeAlias = Distribution | ScipyDensity | ScipyMass


def as_distribution(distribution: DistributionLike, name: str) -> Distribution:
    """Accept a Target or a frozen `scipy.stats` distribution."""
    if isinstance(distribution, Distribution):
        return distribution
    if not isinstance(distribution, ScipyDensity | ScipyMass):
        raise PMCError(
            f"{name} must be a Target or a frozen scipy.stats distribution, such as "
            f"targets.uniform(0, 1) or stats.norm(0, 2), not {type(distribution).__name__}"
        )
    from pmc_ref import targets

    return targets.from_scipy(distribution)
