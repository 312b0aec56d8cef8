"""How much a check may spend, in steps or fits and in time."""

import math
import time
from collections.abc import Callable
from numbers import Real

from pmc_ref.errors import PMCError


class Budget:
    """At most `size` units of work, and about `seconds` of wall-clock time.

    `report` is told how much has been spent, for a progress bar.
    """

    def __init__(
        self, size: int, seconds: float | None = None, report: Callable[[int], None] | None = None
    ) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise PMCError(f"seconds must be a positive number, not {seconds!r}")
        self.size, self.seconds, self.report = size, seconds or math.inf, report
        self.spent = 0
        self._started = self._latest = time.monotonic()
        self._rate = math.inf

    def spend(self, amount: int) -> None:
        """Note work that has just been done."""
        now = time.monotonic()
        # Only the latest work sets the rate, since the first may have included compiling.
        self._rate, self._latest = amount / max(now - self._latest, 1e-6), now
        self.spent += amount
        if self.report:
            self.report(self.spent)

    @property
    def time_used(self) -> float:
        """The share of `seconds` that has gone."""
        return (time.monotonic() - self._started) / self.seconds

    @property
    def left(self) -> int:
        """How much more work there is room and, at the latest rate, time for."""
        if (share := 1 - self.time_used) <= 0:
            return 0
        return math.ceil(min(self.size - self.spent, self._rate * share * self.seconds))
