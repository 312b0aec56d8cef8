"""Factors that are known exactly: a log density, or a distribution that has one."""

from typing import TYPE_CHECKING

from pmc_ref._core.checks import PointFunction
from pmc_ref.errors import PMCError

if TYPE_CHECKING:
    from pmc_ref.targets import TargetLike

type Known = PointFunction | TargetLike


def is_known(factor: object) -> bool:
    """Tell whether `factor` is a log density, a `Target` or a SciPy distribution."""
    has_density = hasattr(factor, "logpdf") or callable(getattr(factor, "log_density", None))
    return callable(factor) or has_density


def as_log_density(factor: Known, p: int, name: str) -> PointFunction:
    """Return a known factor's log density, a function of points with `p` columns."""
    if callable(factor) and not hasattr(factor, "logpdf"):
        return factor
    from pmc_ref import targets

    target = factor if isinstance(factor, targets.Target) else targets.from_scipy(factor)
    if target.discrete or target.dim != p:
        fault = "is discrete" if target.discrete else f"has dimension {target.dim}"
        raise PMCError(
            f"{name} {fault}, but the product is a density in {p} columns. For a factor in some of "
            "them, give a function such as lambda x: law.logpdf(x[:, 0])"
        )
    return target.log_density
