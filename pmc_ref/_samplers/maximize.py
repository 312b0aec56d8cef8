"""The maximum of a function that may have several peaks, kinks, edges and poles."""

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._samplers.lenient import Density

#: The search stays within this many times `scale` of `centre`.
_REACH = 1e8
_DIFFERENCE = 1e-7


def maximize(
    function: Density,
    starts: Array,
    centre: Array,
    scale: Array,
    box: tuple[Array, Array],
    lattice: NDArray[np.bool_],
) -> tuple[Array, float]:
    """Return the highest point found in `box`, and its value, which may be infinite.

    `function` takes many points at once. Coordinates marked in `lattice` are whole numbers.
    L-BFGS-B climbs from each start. Then Nelder-Mead, which needs no smoothness, finishes the best.
    """
    from scipy import optimize

    heights = function(starts)
    top, height = starts[heights.argmax()], float(heights.max())
    if not np.isfinite(height):
        return top, height
    p, level = len(centre), height
    # On the very edge, a pole that two densities share would make their ratio meaningless.
    box = (
        np.nextafter(box[0] + 1e-100 * scale, np.inf),
        np.nextafter(box[1] - 1e-100 * scale, -np.inf),
    )

    # In the coordinates u, steps grow with the distance from the centre, so tails are soon crossed.
    def to_u(x: Array) -> Array:
        return np.asarray(np.arcsinh(np.clip(x - centre, -_REACH * scale, _REACH * scale) / scale))

    def depths(u: Array) -> Array:
        """Return how far the points are below `level`, and remember the highest."""
        nonlocal top, height
        x = np.clip(centre + scale * np.sinh(u), *box)
        x = np.where(lattice, np.round(x), x)
        values = function(x)
        if values.max() > height:
            top, height = x[values.argmax()], float(values.max())
        return np.clip(level - values, -1e100, 1e100)  # optimisers need finite numbers

    def depth_and_slope(u: Array, wall: float) -> tuple[float, Array]:
        """Take central differences. Outside the support stands a wall, which turns a step back."""
        steps = np.where(lattice, 1 / (scale * np.cosh(u)), _DIFFERENCE)
        values = depths(np.vstack([u, u + np.diag(steps), u - np.diag(steps)]))
        if values[0] == 1e100:
            return wall, np.zeros(p)
        up, down = np.where(values < 1e100, values, values[0])[1:].reshape(2, p)
        return values[0], (up - down) / (2 * steps)

    bounds = optimize.Bounds(*map(to_u, box))
    for start, start_height in zip(starts, heights, strict=True):
        if start_height > -np.inf and height < np.inf:
            optimize.minimize(
                depth_and_slope,
                to_u(start),
                args=(level - start_height + 1,),
                method="L-BFGS-B",
                jac=True,
                bounds=bounds,
                options={"maxfun": 30 + 3 * p, "maxls": 10},
            )
    if height < np.inf:
        u = to_u(top)
        sides = np.where(lattice, np.maximum(1 / scale, 0.01), 0.01) * np.where(u > 0, -1, 1)
        simplex = np.vstack([u, u + np.diag(sides)])
        optimize.minimize(
            lambda u: depths(u[np.newaxis])[0],
            u,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "fatol": 1e-8, "maxfev": 200 * min(p, 10)},
        )
    return top, height
