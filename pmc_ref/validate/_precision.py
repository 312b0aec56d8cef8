"""The precision of draws: the number format that they were computed or saved in.

Rounding is no fault of a sampler, yet a large sample shows it: single precision puts one draw of
Beta(1/2, 1/2) in 9,000 at exactly 1. So exact draws are rounded alike before the two are compared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmc_ref._core.checks import Array


class Format(NamedTuple):
    """Numbers of `digits` digits in a `base`, whose last place is at least ``base**least``."""

    name: str
    base: float
    digits: int
    least: int
    #: Right algorithms differ in their last places. No test tells apart two values that are closer
    #: than this share of their size, or that are both under `tiny`.
    noise: float = 2.0**-43
    tiny: float = 1e-300

    def place(self, x: Array) -> Array:
        """Return the power of the base that is the last place of each value."""
        with np.errstate(divide="ignore"):
            leading = np.floor((np.log2 if self.base == 2 else np.log10)(np.abs(x)))
        return np.asarray(np.maximum(leading - self.digits + 1, self.least))

    def step(self, x: Array) -> Array:
        """Return the distance from each value to the next in this format."""
        return np.asarray(self.base ** self.place(x))

    def round(self, x: Array) -> Array:
        """Return the nearest numbers in this format."""
        if self.digits == DOUBLE.digits:
            return x
        scale = self.base ** -self.place(x)
        return np.asarray(np.rint(x * scale) / scale)

    def holds(self, x: Array) -> bool:
        """Tell whether every value is in this format, as nearly as a double can be."""
        return bool((np.abs(self.round(x) - x) <= 1e-15 * np.abs(x)).all())


DOUBLE = Format("double precision", 2.0, 53, -1074)
SINGLE = Format("single precision", 2.0, 24, -149, 2.0**-15, 1e-35)
_FORMATS = (
    SINGLE,
    Format("half precision", 2.0, 11, -24, 2.0**-7, 1e-4),
    Format("bfloat16", 2.0, 8, -133, 2.0**-5, 1e-35),
    *(Format(f"{k} significant digits", 10.0, k, -300) for k in range(3, 13)),
    *(Format(f"multiples of {10.0**-k:g}", 10.0, 17, -k) for k in range(1, 13)),
)

#: A format for each coordinate.
type Precision = Sequence[Format]


def format_of(column: Array) -> Format:
    """Return the coarsest format that holds all the values."""
    few = np.unique(column[:: len(column) // 500 + 1])
    if not (few := few[few != 0]).size:
        return DOUBLE
    fitting = [form for form in _FORMATS if form.holds(few) and form.holds(column)]
    with np.errstate(over="ignore"):
        if (few.astype(np.float32).astype(str).astype(float) == few).all():
            fitting.append(SINGLE)  # written as text, with as few digits as that takes
    return max([DOUBLE, *fitting], key=lambda form: form.place(few).mean() * np.log(form.base))


def precision_of(x: Array) -> Precision:
    """Return the format of each coordinate of points ``(n, p)``."""
    return [format_of(column[np.isfinite(column)]) for column in x.T]


def rounded(x: Array, precision: Precision) -> Array:
    """Return points ``(n, p)`` with each coordinate in its format."""
    if all(form == DOUBLE for form in precision):
        return x
    return np.column_stack([form.round(c) for form, c in zip(precision, x.T, strict=True)])


def rounding_error(x: Array, precision: Precision) -> Array:
    """Return how far points ``(n, p)`` may be from their true values.

    Printing errs by less than the last place, and binary arithmetic by a few.
    """
    pairs = zip(precision, x.T, strict=True)
    return np.column_stack([form.step(c) * (4 if form.base == 2 else 1) for form, c in pairs])
