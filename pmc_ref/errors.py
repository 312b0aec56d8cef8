"""The errors that the library raises for bad values and unanswerable problems."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Remedy:
    """Something to do about an error or a verdict.

    Attributes
    ----------
    action : str
        What to do, in words that suit any interface, such as "leave that column out".
    means : str
        The argument or function that does it, as Python spells it, such as "columns=". It is empty
        if there is none. The command line shows its own option instead.
    """

    action: str
    means: str = ""

    def __str__(self) -> str:
        return f"{self.action} with {self.means}" if self.means else self.action


def advise(cause: str, remedies: Iterable[Remedy], spell: Callable[[Remedy], str] = str) -> str:
    """Join a cause and its remedies into one message. `spell` puts a remedy into words."""
    advice = ", or ".join(filter(None, map(spell, remedies)))
    return f"{cause}; {advice}" if advice else cause


class PMCError(ValueError):
    """A bad value, or a problem that cannot be answered. The message says what to do.

    Attributes
    ----------
    cause : str
        What is wrong.
    remedies : tuple of Remedy
        What would put it right, each enough by itself.
    factors : tuple of int
        For a product, the positions of the factors concerned, from 0.
    """

    def __init__(
        self, cause: str, factors: Iterable[int] = (), *, remedies: Iterable[Remedy] = ()
    ) -> None:
        super().__init__(cause)
        self.cause, self.remedies = cause, tuple(remedies)
        self.factors = tuple(int(k) for k in factors)

    def __str__(self) -> str:
        return advise(self.cause, self.remedies)

    def about(self, *factors: int, prefix: str = "") -> Self:
        """Return a copy that also concerns these factors, with `prefix` before its cause."""
        error = copy.copy(self)
        error.cause, error.factors = prefix + self.cause, tuple(sorted({*self.factors, *factors}))
        return error


@contextmanager
def concerning(factor: int) -> Iterator[str]:
    """Yield a factor's name for messages, and record its position in any `PMCError` raised."""
    try:
        yield f"factor {factor}"
    except PMCError as error:
        error.factors = tuple(sorted({*error.factors, factor}))
        raise


class EnvelopeError(PMCError):
    """A rejection sampler's envelope does not lie above the density."""


class MixingError(PMCError):
    """Markov chains have not mixed, so no honest error bar exists."""


class OverlapError(PMCError):
    """The factors' draws say too little about where their product lies."""
