"""Spreading the chains out, so that they do not all settle on the first hump that they meet.

Look along rays from the highest point so far. Under a single hump, the mass at each distance rises
and then falls. Where it rises a second time there is more to find: another mode, the far end of an
angle's range, or a wide hump under a narrow one. Some chains go there. If all began together,
others go far out at random, to climb whatever hump is nearest (Gelman and Rubin, 1992).
"""

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers.lenient import errors_as_nan, nan_as_outside
from pmc_ref._samplers.proposals import stretch
from pmc_ref._samplers.warmup.settle import Run, Tuner, as_matrix, holds_mass, settle

#: Distances along a ray, in standard deviations of the hump that the chains have settled on.
_RADII = np.geomspace(0.5, 1000, 30)
_RANDOM_RAYS = 16
#: Scattered chains go as far as they would under q ** (1 / temperature), for this range of those.
_COOLEST, _HOTTEST = 10, 1000


def is_one_start(x: Array, scales: Array) -> bool:
    """Tell whether the chains start within one step of each other."""
    return bool((np.linalg.norm((x - x[0]) / scales, axis=1) <= 1).all())


def spread(
    run: Run, tuner: Tuner, start: Array, start_log_q: Array, limit: int, *, scatter: bool
) -> None:
    """Move up to half of the settled chains outwards, and let them settle, by step `limit`."""
    strict = run.density
    run.density = nan_as_outside(errors_as_nan(strict))
    heights = np.concatenate([start_log_q, run.log_q])
    centre = np.concatenate([start, run.x])[heights.argmax()]
    points, log_q, seen = _destinations(run, centre, heights.max(), tuner.shape(), scatter)
    # Only chains on the central hump can be spared. Every other one of those stays, so that even
    # the first few are of both kinds.
    distances = np.linalg.norm(whiten(run.x - centre, as_matrix(tuner.shape())), axis=1)
    rows = np.flatnonzero(distances < 3 * np.sqrt(len(centre)) + 2)[1::2][: len(points)]
    back = np.zeros(len(rows), dtype=bool)
    if len(rows) and run.steps < limit:
        home_x, home_log_q, home_sizes = run.x[rows], run.log_q[rows], tuner.sizes[rows]
        run.move(rows, points[: len(rows)], log_q[: len(rows)])
        settle(run, tuner, min(limit, 3 * run.steps + 20))
        # Those that found nothing of weight come back. If the rays saw no second hump, so do those
        # that are still on the first, as the way in from a heavy tail is long.
        back = ~holds_mass(run.log_q, tuner.sizes, len(centre))[rows]
        if not seen:
            back |= ~_is_across_a_valley(run, run.x[rows], centre)
        run.move(rows[back], home_x[back], home_log_q[back])
        tuner.sizes[rows[back]] = home_sizes[back]
    run.density = strict
    if back.any():
        settle(run, tuner, limit)


def _destinations(
    run: Run, centre: Array, top: float, root: Array, scatter: bool
) -> tuple[Array, Array, bool]:
    """Return points for up to half of the chains, their log densities, and if a hump was seen."""
    p, quarter = len(centre), len(run.x) // 4
    half = stretch(run.rng.standard_normal((_RANDOM_RAYS // 2, p)), root)
    rays = np.concatenate([half, -half])
    if scatter:  # a random ray misses what lies along one axis of many
        axes = np.diag(np.linalg.norm(as_matrix(root), axis=1))
        rays = np.concatenate([rays, axes, -axes])
    log_q = np.array([run.density(centre + radius * rays) for radius in _RADII]).T

    # The mass per unit of log radius: in all p dimensions, or along one axis.
    dimensions = np.where(np.arange(len(rays)) < _RANDOM_RAYS, p, 1)
    log_mass = log_q - top + np.outer(dimensions, np.log(_RADII))
    has_fallen = log_mass < np.maximum.accumulate(log_mass, axis=1) - 1
    rises_again = has_fallen[:, :-1] & (log_mass[:, 1:] > log_mass[:, :-1])
    second_humps = np.where(rises_again, log_mass[:, 1:], -np.inf)
    found = np.argsort(-second_humps.max(axis=1))[:quarter]
    found = found[second_humps.max(axis=1)[found] > -np.inf]
    ray, radius = found, 1 + second_humps.argmax(axis=1)[found]

    if scatter:
        others = np.arange(2 * quarter - len(found)) % _RANDOM_RAYS
        temperatures = _COOLEST * (_HOTTEST / _COOLEST) ** run.rng.random((len(others), 1))
        # No further than under a normal density, however heavy the tails.
        within = (log_q[others] > top - p * temperatures / 2) & (temperatures > _RADII**2)
        furthest = np.where(within, _RADII, 0).argmax(axis=1)
        ray = np.concatenate([ray, others[within.any(axis=1)]])
        radius = np.concatenate([radius, furthest[within.any(axis=1)]])
    return centre + _RADII[radius, np.newaxis] * rays[ray], log_q[ray, radius], len(found) > 0


def _is_across_a_valley(run: Run, x: Array, centre: Array) -> NDArray[np.bool_]:
    """Tell for each state whether the log density dips, by over 1, on the line to `centre`."""
    log_q = np.array([run.density(x + share * (centre - x)) for share in np.linspace(0, 1, 16)])
    before, after = np.maximum.accumulate(log_q), np.maximum.accumulate(log_q[::-1])[::-1]
    return np.asarray((log_q < np.minimum(before, after) - 1).any(axis=0))
