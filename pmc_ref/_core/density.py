"""Calling a user's log density safely."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pmc_ref._core.checks import Array, PointFunction, as_argument, as_array, show
from pmc_ref._core.workers import Workers
from pmc_ref.errors import PMCError

_SHAPE_ADVICE = (
    "it must map points (n, p) to (n,), so index coordinates as x[:, 0]; "
    "if it takes one point at a time, pass vectorized=False"
)


def checked_density(
    log_density: PointFunction,
    *,
    vectorized: bool = True,
    mapper: Workers | None = None,
    name: str = "log_density",
    check_values: bool = True,
) -> Callable[[Array], Array]:
    """Wrap a log density so that it maps ``(n, p)`` to ``(n,)`` without NaN or +inf, or raises.

    The density sees a copy of the points, so editing them in place is harmless. With
    ``check_values=False`` only the shape is checked. `mapper` is the workers that hold this
    density, from `workers.share`.
    """
    if not callable(log_density):
        raise PMCError(
            f"{name} must be a function, not {type(log_density).__name__}; "
            "for a Target, pass target.log_density"
        )

    evaluate = _all_at_once if vectorized else _one_by_one

    def density(x: Array) -> Array:
        if mapper is None or not len(x):
            values = evaluate(name, x, log_density)
        else:  # single points are slow and uneven, so they go out in smaller parts
            parts = np.array_split(x, min(len(x), mapper.width * (1 if vectorized else 4)))
            values = np.concatenate(mapper.run(partial(evaluate, name, part) for part in parts))
        if check_values and len(x) and not values[values.argmax()] < np.inf:  # NaN wins
            row = int(np.argmin(values < np.inf))
            raise PMCError(
                f"{name} returned {values[row]} at the point {show(x[row])}; "
                "return -inf outside the support, and a finite number inside it"
            )
        return values

    return density


# Unguarded logs outside the support need no warning: `checked_density` reports them with the point.
@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _one_by_one(name: str, x: Array, log_density: PointFunction) -> Array:
    values = as_array([log_density(point) for point in x.copy()], f"the result of {name}")
    if values.size != len(x):
        raise PMCError(
            f"with vectorized=False, {name} must return one number for a point, "
            f"not shape {values.shape[1:]}"
        )
    return values.reshape(-1)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _all_at_once(name: str, x: Array, log_density: PointFunction) -> Array:
    n, points = len(x), as_argument(x)
    try:
        result = log_density(points)
    except PMCError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        raise PMCError(
            f"{name} failed on points of shape {points.shape} ({error}); {_SHAPE_ADVICE}"
        ) from error
    values = as_array(result, f"the result of {name}")
    if values.shape == () and n == 1:  # SciPy drops the axis of a single point
        return _all_at_once(name, x.repeat(2, axis=0), log_density)[:1]
    if values.shape not in ((len(points),), (len(points), 1)):
        raise PMCError(
            f"{name} returned shape {values.shape} for points {points.shape}; {_SHAPE_ADVICE}"
        )
    return values.reshape(-1)[:n].copy()
