"""Reference Monte Carlo: samplers, Product Monte Carlo, and an oracle for other samplers.

Import the modules that you need, as in ``from pmc_ref import metropolis, product``.
"""

from pmc_ref.errors import EnvelopeError, MixingError, OverlapError, PMCError

__all__ = ["EnvelopeError", "MixingError", "OverlapError", "PMCError"]
__version__ = "0.1.0"
