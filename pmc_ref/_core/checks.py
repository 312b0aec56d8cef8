"""Checks on arguments, and on what the user's functions return."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmc_ref.errors import PMCError

type Array = NDArray[np.float64]
type Function = Callable[..., Any]
#: A function of points ``(n, p)`` that returns ``(n, ...)``: a log density, or ``h``.
type PointFunction = Callable[[Array], Any]


def check_rng(rng: object) -> None:
    """Refuse anything but a `numpy.random.Generator`."""
    if not isinstance(rng, np.random.Generator):
        raise TypeError(
            f"rng must be a numpy.random.Generator, not {type(rng).__name__}; "
            "make one with rng=np.random.default_rng(seed)"
        )


def check_function(function: object, name: str) -> None:
    """Refuse what cannot be called."""
    if not callable(function):
        raise PMCError(f"{name} must be a function, not {type(function).__name__}")


def as_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`. Whole floats such as 1e6 count."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise PMCError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def as_array(value: Any, name: str) -> Array:
    """Return `value` as a C-ordered float64 array, which may share its memory."""
    if type(value) is np.ndarray and value.dtype == np.float64:  # as at every step of a sampler
        return np.asarray(value, order="C")
    if hasattr(value, "detach"):  # a tensor that tracks gradients
        value = value.detach()
    if np.ma.is_masked(value):
        raise PMCError(f"{name} has masked entries; drop or fill them")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise PMCError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_block(block: Any, p: int) -> list[int]:
    """Return an index, indices or a slice as a list of distinct coordinates."""
    indices = np.arange(p)[block] if isinstance(block, slice) else np.atleast_1d(block)
    if indices.ndim == 1 and indices.dtype.kind in "iu":
        columns = [j % p for j in indices.tolist() if -p <= j < p]
        if len(set(columns)) == len(indices) > 0:
            return columns
    raise PMCError(f"a block must be an index below {p}, or a list of distinct ones, not {block!r}")


def show(point: Any) -> str:
    """Format a point for a message, on one line."""
    return np.array2string(
        np.asarray(point), precision=6, separator=", ", threshold=12, max_line_width=10**6
    ).replace("\n", "")


def brief(items: Sequence[object], limit: int = 12) -> str:
    """List a few items in a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return (", ".join(map(str, items[:limit])) or "none") + more


def as_argument(x: Array) -> Array:
    """Return a copy of points ``(n, p)`` for a user's function, with one more row if n = p.

    A function of one point would otherwise return the right shape by accident.
    """
    return np.concatenate([x, x[:1]]) if len(x) == x.shape[1] else x.copy()


def evaluate_h(h: PointFunction | None, x: Array, *, finite: bool = True) -> NDArray[Any]:
    """Return ``h(x)`` as ``(n, ...)``: booleans if `h` gave them, otherwise float64."""
    if h is None:
        return x
    advice = "h must map points (n, p) to (n, ...), so index coordinates as x[:, 0]"
    points = as_argument(x)
    try:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # reported below
            values = h(points)
    except IndexError as error:
        raise PMCError(f"h failed on points of shape {x.shape} ({error}); {advice}") from error
    is_boolean = getattr(values, "dtype", None) == np.bool_
    values = np.asarray(values) if is_boolean else as_array(values, "the result of h")
    if values.shape[:1] != (len(points),):
        raise PMCError(f"h returned shape {values.shape} for points {points.shape}; {advice}")
    if finite and not is_boolean and not np.isfinite(values).all():
        where = tuple(np.argwhere(~np.isfinite(values))[0])
        raise PMCError(
            f"h returned {values[where]} at the point {show(x[where[0] % len(x)])}; "
            "it must be finite wherever the distribution has mass"
        )
    return np.asarray(values[: len(x)])


def unit_of(values: Array) -> Array:
    """Return a power of two near each column's size. In those units, squares stay in range."""
    largest = np.abs([values.min(axis=0), values.max(axis=0)]).max(axis=0)
    return np.asarray(np.ldexp(0.5, np.frexp(np.where(largest > 0, largest, 1))[1]))
