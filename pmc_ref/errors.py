"""The errors that the library raises for bad values and unanswerable problems."""

from collections.abc import Iterable


class PMCError(ValueError):
    """A bad value, or a problem that cannot be answered. The message says what to do."""


class EnvelopeError(PMCError):
    """A rejection sampler's envelope does not lie above the density."""


class MixingError(PMCError):
    """Markov chains have not mixed, so no honest error bar exists."""


class OverlapError(PMCError):
    """The factors' draws say too little about where their product lies.

    Attributes
    ----------
    factors : tuple of int
        The positions of the factors concerned, from 0.
    """

    def __init__(self, message: str, factors: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.factors = tuple(int(k) for k in factors)
