"""Normal scores: each quantity is mapped through a pilot sample's quantiles to a standard normal.

So units do not matter, heavy tails need no moments, and ties share a score.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.validate._subject import Layout

type Single = NDArray[np.float32]


class Scores(NamedTuple):
    """Arrays ``(quantities, n)``: the scores, their clipped form, and its centred square."""

    z: Single
    location: Single  # in [-2, 2]
    spread: Single  # in [-1, 1]
    raw: Array


class Scorer:
    """Maps quantities ``(quantities, n)`` to their normal scores under a `pilot` of that form."""

    def __init__(self, layout: Layout, pilot: Array) -> None:
        self.knots = [_knots(values, layout) for values in pilot]

    def __call__(self, quantities: Array) -> Scores:
        z = np.empty(quantities.shape, dtype=np.float32)
        for row, values, knots in zip(z, quantities, self.knots, strict=True):
            row[:] = np.interp(values, *knots)
        location = np.clip(z, -2, 2)
        return Scores(z, location, np.minimum(location**2 - 1, 1), quantities)


def _knots(values: Array, layout: Layout) -> tuple[Array, Array]:
    """Return some quantiles and their normal scores, to interpolate between."""
    ordered, n = np.sort(values).clip(-1e300, 1e300), len(values)
    knots = np.unique(ordered[(special.ndtr(np.linspace(-4, 4, 49)) * n).astype(int)])
    noise = layout.noise * np.abs(knots) + layout.tiny  # values that close are ties
    distinct = [0]
    for k in range(1, len(knots)):
        if knots[k] - knots[distinct[-1]] > noise[k]:
            distinct.append(k)
    knots, noise = knots[distinct], noise[distinct]
    below, up_to = ordered.searchsorted(knots - noise), ordered.searchsorted(knots + noise, "right")
    scores = special.ndtri((below + up_to) / (2 * n))
    # Beyond the pilot's range the score climbs to 4.5 within one more gap. Outliers get up to 5.5.
    gaps = np.diff(knots) if len(knots) > 1 else [1e-6 * max(abs(knots[0]), 1e-3)]
    low, high = knots[0] - gaps[0], knots[-1] + gaps[-1]
    reach = (high - low) / 8
    return np.r_[low - reach, low, knots, high, high + reach], np.r_[-5.5, -4.5, scores, 4.5, 5.5]
