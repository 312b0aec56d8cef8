"""Reference Monte Carlo: samplers, Product Monte Carlo, and an oracle for other samplers.

Write ``from pmc_ref import metropolis``, or ``import pmc_ref`` and then ``pmc_ref.metropolis``.
Each module is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pmc_ref.errors import EnvelopeError, MixingError, OverlapError, PMCError, Remedy

if TYPE_CHECKING:
    from pmc_ref import chains as chains
    from pmc_ref import diagnostics as diagnostics
    from pmc_ref import finite as finite
    from pmc_ref import fusion as fusion
    from pmc_ref import gibbs as gibbs
    from pmc_ref import metropolis as metropolis
    from pmc_ref import plot as plot
    from pmc_ref import product as product
    from pmc_ref import rejection as rejection
    from pmc_ref import results as results
    from pmc_ref import targets as targets
    from pmc_ref import validate as validate
    from pmc_ref._draws import Draws, as_draws
    from pmc_ref._draws.files import read_draws

__all__ = [
    "Draws",
    "EnvelopeError",
    "MixingError",
    "OverlapError",
    "PMCError",
    "Remedy",
    "as_draws",
    "read_draws",
]
__version__ = "0.5.2"

_MODULES = (
    *("rejection", "gibbs", "metropolis", "product", "fusion", "finite"),
    *("diagnostics", "targets", "validate", "plot", "chains", "results"),
)
_NAMES = {"Draws": "_draws", "as_draws": "_draws", "read_draws": "_draws.files"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"pmc_ref.{name}")
    if name in _NAMES:
        return getattr(import_module(f"pmc_ref.{_NAMES[name]}"), name)
    raise AttributeError(f"module 'pmc_ref' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
