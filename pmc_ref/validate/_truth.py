"""What finished draws are held against: a target, or trusted draws from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws, DrawsLike, as_draws
from pmc_ref._stats.repeats import gather_copies, moves
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import TargetLike, as_target
from pmc_ref.validate._copies import why_copied
from pmc_ref.validate._points import Points
from pmc_ref.validate._precision import DOUBLE, Format, format_of, precision_of, rounded
from pmc_ref.validate._report import Report
from pmc_ref.validate._subject import PILOT, Exact, Impossible, UserStatistics, dealer

#: Rounding that moves a typical draw by more than this share of the interquartile range hides too
#: much for a pass. For a normal law, that is a step of a twentieth of a standard deviation.
COARSEST_ROUNDING = 0.01
#: The chance of refusing a right reference for copies.
_FALSE_COPIES = 1e-9


@dataclass(frozen=True)
class Truth:
    """A source of right draws, measured as the draws under test will be."""

    points: Points
    #: The quantities ``(quantities, chains, draws)`` of the reference draws, if there is no target.
    reference: Array | None = None
    #: The names by which columns are put in order, if there are any.
    names: tuple[str, ...] | None = None
    #: Whether the right draws are independent.
    independent: bool = True

    @property
    def available(self) -> int | None:
        """How many right draws there are, or None if there is no end to them."""
        return None if self.reference is None else self.reference[0].size

    def source(self) -> Exact:
        """Return a function that gives right draws in random order, each only once."""
        if self.reference is None:
            return self.points.fresh
        flat = self.reference.reshape(len(self.reference), -1)
        return dealer(self.points.rng.permutation(flat, axis=1))

    def pilot(self) -> Array:
        """Return the quantities of some right draws, to shape the statistics."""
        return self.source()(PILOT)

    def matched(self, draws: Draws) -> Draws:
        """Return the columns of `draws` that stand for the target's coordinates, in order."""
        truth = "target" if self.reference is None else "reference"
        return _matched(draws, self.names, self.points.layout.dim, truth)

    def gather_copies(self, draws: Draws) -> Draws | None:
        """Put the copies of resampled draws side by side, or return None if there are none.

        Values that recur as often among right draws come from rounding, or belong to the target.
        """
        points = self.points
        values = rounded(draws.points, points.precision)
        draws = replace(draws, values=values.reshape(draws.values.shape))
        if (gathered := gather_copies(draws, points.rng)) is draws:
            return None
        right = self.source()(len(values))[: points.layout.dim]
        return gathered if _recurring(values.T) > 2 * _recurring(right) else None

    def unless_too_coarse(self, report: Report) -> Report:
        """Withhold a pass if some coordinate has been rounded too coarsely to judge."""
        points = self.points
        for j, form in enumerate(points.precision):
            if report and _is_coarse(form, points.examples[:, j]):
                name = points.layout.names[j]
                finding = f"{name} is rounded to {form.name}, which hides its shape."
                remedies = (Remedy("keep more digits"),)
                return replace(report, verdict="inconclusive", finding=finding, remedies=remedies)
        return report


def find_truth(
    target: TargetLike | DrawsLike,
    draws: Draws,
    statistics: UserStatistics,
    rng: np.random.Generator,
    *,
    independent_reference: bool = False,
    approximate: bool = False,
) -> Truth:
    """Prepare `target` for comparison with draws of the names and precision of `draws`."""
    if not _is_draws(target):
        law = as_target(cast(TargetLike, target))
        names = law.names if set(law.names or ()) <= set(draws.names or ()) else None
        draws = _matched(draws, names, law.dim, "target")
        precision = precision_of(draws.points)
        points = Points(law, statistics, rng, draws.names, precision, approximate)
        return Truth(points, names=names)

    given = as_draws(cast(DrawsLike, target), name="the reference")
    independent = bool(independent_reference and given.weights is None)
    reference = unweighted(given, "the reference")
    if copies := why_copied(given.values, _FALSE_COPIES, independent):
        raise PMCError(f"the reference cannot be trusted: {copies}")
    if not independent:
        reference = gather_copies(reference, rng)
    draws = _matched(draws, reference.names, reference.values.shape[2], "reference")
    precision = list(map(_common_format, draws.points.T, reference.points.T, strict=True))
    points = Points(reference.points, statistics, rng, draws.names or reference.names, precision)
    quantities = points.measure(reference.points)
    chains = quantities.reshape(len(quantities), 1 if independent else len(reference.values), -1)
    return Truth(points, chains, reference.names, independent)


def simplify_weights(draws: Draws) -> Draws:
    """Leave out draws of no weight, which may lie anywhere, and then weights that are all equal."""
    weights = draws.weights
    if weights is None:
        return draws
    if not (kept := weights > 0).all():  # the rest become one chain
        draws = replace(draws, values=draws.values[kept][np.newaxis], log_density=None)
        weights = weights[kept][np.newaxis]
    return replace(draws, weights=weights if np.ptp(weights) else None)


def require_finite(x: Array, names: tuple[str, ...]) -> None:
    """Raise `Impossible` if some of the points ``(n, p)`` are NaN or infinite."""
    if (bad := ~np.isfinite(x)).any():
        row, j = np.argwhere(bad)[0]
        kind = "NaN" if np.isnan(x[row, j]) else "infinite"
        raise Impossible(
            f"{names[j]} is not finite in {bad[:, j].sum():,} of {len(x):,} draws; it is first "
            f"{kind} in row {row}"
        )


def _recurring(coordinates: Array) -> float:
    """Return the share of values that come back, in the coordinate where that is least."""
    return min(float(np.mean(np.unique(moves(x), return_counts=True)[1] > 1)) for x in coordinates)


def _is_draws(target: Any) -> bool:
    return isinstance(target, Draws | Mapping | list | tuple) or any(
        hasattr(target, attribute) for attribute in ("__array__", "draws", "columns")
    )


def _matched(draws: Draws, names: tuple[str, ...] | None, dim: int, truth: str) -> Draws:
    if draws.names and names:
        draws = as_draws(draws, columns=names, finite=False)
    if (p := draws.values.shape[2]) != dim:
        raise PMCError(
            f"draws has {p} columns, but the {truth} has {dim}; pass (draws, p) or "
            f"(chains, draws, p), with only the {truth}'s coordinates"
        )
    return draws


def _common_format(ours: Array, theirs: Array) -> Format:
    """Return the coarser of two samples' formats. A very coarse grid is the target's own."""
    ours = ours[np.isfinite(ours)]
    both = np.concatenate([ours, theirs])
    fine = [form for form in map(format_of, (ours, theirs)) if not _is_coarse(form, both)]
    return max([DOUBLE, *fine], key=lambda form: float(np.median(form.step(theirs))))


def _is_coarse(form: Format, x: Array) -> bool:
    """Tell whether rounding moves values much. Those that are on its grid already do not count."""
    moved = np.abs(form.round(x) - x)
    moved = moved[moved > 1e-15 * np.abs(x)]
    low, high = np.quantile(x, [0.25, 0.75])
    return bool(moved.size and np.median(moved) > COARSEST_ROUNDING * (high - low) > 0)
