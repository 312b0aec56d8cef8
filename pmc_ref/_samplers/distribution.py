"""A distribution used as a proposal: a Target, or a frozen SciPy distribution."""

from typing import Protocol

import numpy as np

from pmc_ref import targets
from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError


class Distribution(Protocol):
    """The part of a Target that an independence proposal needs."""

    def sample(self, size: int, *, rng: np.random.Generator) -> Array: ...

    def log_density(self, x: Array) -> Array: ...


def as_distribution(distribution: targets.TargetLike, name: str) -> targets.Target:
    """Return a Target as it is, and make one of a frozen `scipy.stats` distribution."""
    try:
        return targets.from_scipy(distribution)
    except PMCError as error:
        raise error.about(prefix=f"{name}: ") from None
