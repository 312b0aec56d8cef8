"""Pictures of draws, chains, products and verdicts. They need matplotlib, the ``plot`` extra.

Each function draws on the ``ax`` that it is given, or on a new figure, and returns that Axes.
``column`` is a position or a name. Nothing is told apart by colour alone, and names are shown as
they are written, never as mathematics. The same arguments give the same picture. Weighted draws are
shown as the chain that repeats each in proportion to its weight.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plots need matplotlib, which could not be imported; run 'pip install matplotlib'",
        name=error.name,
    ) from error

from pmc_ref.plot._chains import autocorrelation, trace
from pmc_ref.plot._densities import joint, marginal
from pmc_ref.plot._evidence import evidence
from pmc_ref.plot._histogram import sample
from pmc_ref.plot._products import factors, regression
from pmc_ref.plot._ranks import ranks

__all__ = [
    "autocorrelation",
    "evidence",
    "factors",
    "joint",
    "marginal",
    "ranks",
    "regression",
    "sample",
    "trace",
]
