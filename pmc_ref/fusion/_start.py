"""What `refine` starts from: draws, summaries or a product, each reduced to a rough sketch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, brief
from pmc_ref._draws import Columns, Draws, DrawsLike, as_draws, find_columns
from pmc_ref._draws.factors import as_factors
from pmc_ref._stats.mixtures import Mixture, fit_mixture, from_shares
from pmc_ref._stats.overlap import moments
from pmc_ref._stats.repeats import column_kind
from pmc_ref._stats.weights import systematic_resample
from pmc_ref.errors import PMCError, Remedy, concerning
from pmc_ref.fusion._bounds import Bounds, as_bounds
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._search import gaussian_product
from pmc_ref.fusion._summary import Summary

#: A sketch's outline is fitted to about this many draws.
OUTLINE_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Sketch:
    """Roughly where one factor lies: its moments, an outline that shows its modes, and bounds.

    It may also have some of the factor's draws, which show fainter modes than the outline does.
    """

    names: tuple[str, ...] | None
    mean: Array
    cov: Array
    outline: Mixture
    bounds: Array
    draws: Array | None = None

    def select(self, j: Sequence[int]) -> Sketch:
        """Keep the columns `j`, in that order."""
        old, names = self.outline, self.names and tuple(self.names[i] for i in j)
        outline = Mixture(old.weights, old.means[:, j], old.covs[:, j][:, :, j])
        draws = None if self.draws is None else self.draws[:, j]
        return Sketch(names, self.mean[j], self.cov[j][:, j], outline, self.bounds[j], draws)


@dataclass(frozen=True, eq=False)
class Start:
    """Where to look for a product: about `centre`, and at worst anywhere within `wide`."""

    names: tuple[str, ...] | None
    centre: Mixture
    wide: Mixture
    outlines: list[Mixture]
    draws: list[Array]
    bounds: Array
    summaries: tuple[Summary, ...]


def as_start(
    start: Product | Sequence[Summary | Sketch | DrawsLike], columns: Columns, bounds: Bounds
) -> Start:
    """Check what `refine` was given, and bring its columns into one order."""
    if isinstance(start, Product):
        own = _sketch_product(start)
        summaries, sketches = start.summaries, [own, *map(_sketch_summary, start.summaries)]
    else:
        items = list(start) if isinstance(start, list | tuple) else _as_list(start)
        summaries = tuple(item for item in items if isinstance(item, Summary))
        sketches = [_sketch(item, k, columns) for k, item in enumerate(items)]
    if not sketches:
        raise PMCError("start is empty; give a Product, or a list of summaries or of draws")
    sketches = _aligned(sketches)
    names = next((sketch.names for sketch in sketches if sketch.names), None)
    means, covs = np.array([s.mean for s in sketches]), np.array([s.cov for s in sketches])
    parts = 1 if isinstance(start, Product) else len(sketches)
    centre = gaussian_product(means[:parts], covs[:parts])
    spread = len(sketches) * gaussian_product(means, covs).covs[0] + centre.covs[0]
    spread += (means - centre.means).T @ (means - centre.means) / len(means)
    outlines, rng = [sketch.outline for sketch in sketches], np.random.default_rng(0)
    draws = [
        s.outline.sample(OUTLINE_DRAWS, rng=rng) if s.draws is None else s.draws for s in sketches
    ]
    given = as_bounds(bounds, Draws(np.empty((1, 0, means.shape[1])), names), "the start")
    boxes = np.array([given, *(sketch.bounds for sketch in sketches)])
    box = np.column_stack([boxes[..., 0].max(axis=0), boxes[..., 1].min(axis=0)])
    if not (box[:, 0] < box[:, 1]).all():
        raise PMCError("the bounds of the factors have no point in common, so there is no product")
    wide = Mixture(np.ones(1), centre.means, spread[None])
    return Start(names, centre, wide, outlines, draws, box, summaries)


def sketch_draws(draws: Draws, name: str) -> Sketch:
    """Sketch draws, whether or not they have mixed."""
    x = draws.points
    for j, column in enumerate(x[:20_000].T):
        if (column == column.round()).all() and column_kind(column) == "discrete":
            raise PMCError(
                f"{name} is discrete in {draws.column(j)}, and refining needs a density",
                remedies=[Remedy("combine the draws alone", "product.estimate")],
            )
    mean, cov = moments(Draws(draws.values, draws.names), name)
    weights = np.ones(len(x)) if draws.weights is None else draws.weights.ravel()
    few = x[systematic_resample(weights, min(len(x), max(OUTLINE_DRAWS, 10 * len(mean))))]
    bounds = np.tile([-np.inf, np.inf], (len(mean), 1))
    if len(np.unique(few[:, 0])) < 5 * len(mean):  # too few to show any more than the moments
        return Sketch(draws.names, mean, cov, Mixture(np.ones(1), mean[None], cov[None]), bounds)
    if draws.weights is not None:
        weighted = from_shares(x, weights[None])
        mean, cov = weighted.means[0], weighted.covs[0]
    # Each draw counts as a third of one, so that only clear structure earns a component.
    outline = fit_mixture(few, len(few) / 3)[0]
    return Sketch(draws.names, mean, cov, outline, bounds, few)


def _as_list(start: Any) -> list[Summary | Draws]:
    if isinstance(start, Summary):
        return [start]
    if isinstance(start, Mapping) or np.ndim(start) != 3:
        raise PMCError(
            f"start is a single {type(start).__name__}; give a Product, or a list of summaries or "
            "of draws"
        )
    return list(as_factors(start))


def _sketch(item: Summary | Sketch | DrawsLike, k: int, columns: Columns) -> Sketch:
    with concerning(k) as name:
        if not isinstance(item, Summary | Sketch):
            return sketch_draws(as_draws(item, name=name, columns=columns), name)
        sketch = _sketch_summary(item) if isinstance(item, Summary) else item
        if columns is None:
            return sketch
        return sketch.select(find_columns(columns, sketch.names, len(sketch.mean), name))


def _sketch_summary(summary: Summary) -> Sketch:
    return Sketch(summary.names, summary.mean, summary.cov, summary._fit.outline, summary.bounds)


def _sketch_product(product: Product) -> Sketch:
    points = product._points
    x = points.x[systematic_resample(points.weights, 4 * OUTLINE_DRAWS)]
    sketch = sketch_draws(Draws(x[np.newaxis], product.names), "the product")
    return sketch if product._bounds is None else replace(sketch, bounds=product._bounds)


def _aligned(sketches: list[Sketch]) -> list[Sketch]:
    """Put every sketch's columns into the order of the first one that has names."""
    first = next((k for k, sketch in enumerate(sketches) if sketch.names), 0)
    names, p = sketches[first].names, len(sketches[first].mean)
    for k, sketch in enumerate(sketches):
        if len(sketch.mean) != p or (sketch.names and set(sketch.names) != set(names or ())):
            raise PMCError(
                f"factor {first} has the columns {brief(names or range(p))}, but factor {k} has "
                f"{brief(sketch.names or range(len(sketch.mean)))}",
                [first, k],
                remedies=[Remedy("pick the shared parameters", "columns=")],
            )
    return [s.select([s.names.index(n) for n in names or ()]) if s.names else s for s in sketches]
