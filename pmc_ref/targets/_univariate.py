"""SciPy's distributions on the line, drawn from by inverting a table wherever one can be made."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, show
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._integrated import add_up, integrate, listed
from pmc_ref.targets._knots import scan
from pmc_ref.targets._table import AIM, LIMIT, InverseTable, refine, shifted

#: The share of a discrete law that may lie where floats no longer hold every whole number.
_PAST_WHOLE_NUMBERS = 1e-3
#: The most by which a law's formulas may disagree on a probability: too little for a check to see.
_MISMATCH = 1e-5
#: Quadrature takes some 100,000 points, so a density may make at most this many function calls for
#: each. SciPy's formulas make under 100, and its densities that are themselves integrals over 800.
_MOST_CALLS = 300
#: A table leaves out tails of this mass, and ends here at the latest, just short of overflow.
_TAIL_MASS, _LAST_STEP = AIM / 100, 1e300


class Univariate(Target):
    """One coordinate of a SciPy distribution.

    `call(method, x)` evaluates one of its methods, and `rvs(size, rng)` is SciPy's sampler. A
    discrete law is given without its `loc`, since subtracting a fractional one need not give a
    whole number back.
    """

    family = ""
    #: Whether SciPy has a formula for the CDF, and does not integrate anew for each point.
    has_cdf = True
    #: All the points of a discrete law that lists them.
    points: Array | None = None

    def __init__(
        self,
        call: Callable[..., Any],
        rvs: Callable[[int, np.random.Generator], Any],
        name: str,
        support: tuple[float, float],
        discrete: bool,
        parameters: dict[str, float],
    ) -> None:
        super().__init__(name, 1, *support)
        self._call, self.discrete, self.parameters = call, discrete, parameters
        self._rvs = rvs
        self._shift = parameters.get("loc", 0.0) if discrete else 0.0

    def _evaluate(self, method: str, x: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._call(method, x), dtype=float)
        except ArithmeticError as error:
            raise PMCError(f"SciPy's {method} of {self.name} fails: {error}") from error

    def _unshifted(self, x: Array) -> Array:
        return np.fmax(self._evaluate("logpmf" if self.discrete else "logpdf", x), -np.inf)

    def _log_density(self, x: Array) -> Array:
        if self._shift % 1:
            steps = x - self._shift
            grid = np.round(steps) if self.points is None else self._nearest(x) - self._shift
            rounding = np.minimum(1e-7 * (np.abs(x) + abs(self._shift)), 0.01)
            return self._unshifted(np.where(np.abs(steps - grid) <= rounding, grid, steps)[:, 0])
        return self._beside_poles(lambda x: self._unshifted(x[:, 0] - self._shift), x)

    def _nearest(self, x: Array) -> Array:
        assert self.points is not None
        return self.points[np.searchsorted((self.points[1:] + self.points[:-1]) / 2, x)]

    @cached_property
    def borrows_sampler(self) -> bool:  # type: ignore[override]
        """A law with no table can still be a proposal, though `as_target` refuses it."""
        try:
            self.cdf(0.0)
        except PMCError:
            return True
        return False

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        if self.borrows_sampler:
            return np.asarray(self._rvs(size, rng) + self._shift, dtype=float).reshape(size, 1)
        return self._table.quantile(rng.random(size))[:, np.newaxis]

    @cached_property
    def _stats(self) -> tuple[Any, Any]:  # some families integrate to find them
        return self._call("mean") + self._shift, self._call("var")

    def _moments(self) -> tuple[Any, Any]:
        return self._stats

    @cached_property
    def _table(self) -> InverseTable:
        if self.points is not None:
            return listed(self.log_density, self.points, self.name).table
        (low,), (high,) = self.support
        centre, unit = self.parameters.get("loc", 0.0), self.parameters.get("scale", 1.0)
        if self.discrete:
            low, high, centre = np.round(low - self._shift), np.round(high - self._shift), 0.0
        if self.discrete and self.has_cdf:
            below, above = self._evaluate("cdf", np.array([-(2.0**53), 2.0**53]) - self._shift)
            if above - below < 1 - _PAST_WHOLE_NUMBERS:
                raise PMCError(f"{self.name} reaches past 2**53, where floats skip whole numbers")
        cells = None
        if self.has_cdf:
            with suppress(PMCError):  # SciPy's CDFs can break down where its densities do not
                cells = self._cells_from_cdf(low, high + self.discrete, centre, unit)
        if cells is None:
            cells = self._cells_from_density(low, high, scan(low, high, centre, unit))
        return InverseTable(shifted(cells, self._shift), discrete=self.discrete)

    def _cells_from_density(self, low: float, high: float, landmarks: Array) -> Array:
        trial = np.clip(self.parameters.get("loc", 0) + np.arange(-50.0, 50), low, high)
        self._unshifted(trial[:1])  # imports and caches are not part of the work
        if _count_calls(partial(self._unshifted, trial)) > _MOST_CALLS * len(trial):
            raise PMCError(
                f"{self.name} cannot serve as the truth: SciPy has no CDF for it that holds in the "
                "tails, and its density is too slow to integrate"
            )
        add = add_up if self.discrete else integrate
        integral = add(self._unshifted, low, high, landmarks, self.name)
        if not abs(integral.log_total) < _MISMATCH:
            raise PMCError(
                f"{self.name} cannot serve as the truth: the log of its total probability is "
                f"{integral.log_total:.3g}, so SciPy's formula fails at these parameters"
            )
        if self.has_cdf:
            x = integral.table.quantile(np.linspace(0.05, 0.95, 19))
            gaps = np.nan_to_num(np.abs(self._evaluate("cdf", x) - integral.table.cdf(x)))
            if gaps.max() > _MISMATCH:
                raise PMCError(
                    f"{self.name} contradicts itself: its CDF and the integral of its density "
                    f"differ by {gaps.max():.2g} at {x[gaps.argmax()] + self._shift:g}"
                )
        return integral.table.cells

    def _cells_from_cdf(self, low: float, high: float, centre: float, unit: float) -> Array:
        def below(x: Array) -> Array:
            values = self._evaluate("cdf", x - self.discrete)
            if np.isnan(values).any():
                raise PMCError(f"the CDF of {self.name} is NaN at {x[np.isnan(values)][0]:g}")
            return values

        def masses(ends: Array) -> Array:
            points, where = np.unique(ends, return_inverse=True)
            return np.diff(below(points)[where].reshape(ends.shape), axis=0)

        def density(x: Array) -> Array:
            if self.discrete:
                return self._evaluate("pmf", x)
            # At an edge the table takes a power law, which suits a pole and anything milder.
            values, inside = np.full(len(x), np.inf), (low < x) & (x < high)
            values[inside] = np.exp(self._unshifted(x[inside]).clip(max=709))
            return np.where(values > 1e307, np.inf, values)  # overflow marks a pole too

        # Walk outwards, no farther than needed: formulas tend to break down in the far tails.
        centre = float(np.clip(centre, low, high))
        knots = [centre]
        for side, edge in ((-1, low), (1, high)):
            x, step = centre, max(unit, 4 * float(np.spacing(abs(centre))))
            while x != edge and abs(below(np.array([x]))[0] - (side > 0)) > _TAIL_MASS:
                if step > _LAST_STEP:
                    break
                x, step = float(np.clip(centre + side * step, low, high)), 2 * step
                knots.append(x)
            if low < x < high and density(np.array([x]))[0] * abs(x - centre) > 10 * LIMIT:
                raise PMCError(f"the CDF of {self.name} ends at {x:g}, but its density goes on")
        if len(knots) == 2 and not self.discrete:
            knots.append(sum(knots) / 2)
        cells = refine(np.unique(knots), masses, density, self.name, discrete=self.discrete)
        single = (cells[1] - cells[0] == 1) & self.discrete
        gaps = np.r_[cells[2].clip(0).sum() - 1, cells[2, single] - cells[3, single]]
        if not np.abs(gaps).max() < LIMIT:
            raise PMCError(f"the CDF of {self.name} does not add up")
        cells[3:, single] = cells[2, single]
        # A formula that overflows, as t's does past 1e154, drops the rest of its tail in one step.
        heavy = cells[:, cells[2] > _MISMATCH]
        jumps = heavy[3:].max(axis=0) * (heavy[1] - heavy[0]) < _MISMATCH * heavy[2]
        if jumps.any():
            raise PMCError(f"the CDF of {self.name} jumps at {heavy[0, jumps.argmax()]:g}")
        return cells


class Independent(Target):
    """Independent coordinates. `whole` is SciPy's object for all of them, which is faster."""

    def __init__(self, coordinates: Sequence[Univariate], whole: Any, name: str) -> None:
        low, high = np.hstack([np.array(c.support) for c in coordinates])
        super().__init__(name, len(coordinates), low, high)
        self._coordinates, self.discrete = tuple(coordinates), coordinates[0].discrete
        self._whole = whole
        self._columns: dict[Univariate, list[int]] = {}
        for j, coordinate in enumerate(coordinates):
            self._columns.setdefault(coordinate, []).append(j)

    @property
    def marginals(self) -> tuple[Target, ...]:
        return self._coordinates

    @cached_property
    def borrows_sampler(self) -> bool:  # type: ignore[override]
        return any(law.borrows_sampler for law in self._columns)

    def _log_density(self, x: Array) -> Array:
        values = np.asarray(self._whole.logpmf(x) if self.discrete else self._whole.logpdf(x))
        for j in np.flatnonzero(~np.isfinite(values).all(axis=0)):  # poles and edges need care
            values[:, j] = self._coordinates[j].log_density(x[:, j])
        return np.asarray(values.sum(axis=1))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        x = np.empty((size, self.dim))
        for law, columns in self._columns.items():
            x[:, columns] = law.sample(size * len(columns), rng=rng).reshape(size, len(columns))
        return x

    def _moments(self) -> tuple[Any, Any]:
        variances = [law.cov[0, 0] for law in self._coordinates]
        return [law.mean for law in self._coordinates], np.diag(variances)


def of_frozen(frozen: Any) -> Target:
    """Wrap a frozen distribution. With arrays as parameters, it has independent coordinates."""
    from scipy import stats

    family, discrete = frozen.dist, hasattr(frozen.dist, "logpmf")
    labels = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(labels, frozen.args, strict=False)) | frozen.kwds
    name = f"{family.name}({', '.join(f'{key}={show(value)}' for key, value in given.items())})"
    with np.errstate(invalid="ignore"):
        shape = np.shape(frozen.logpmf(0.5) if discrete else frozen.logpdf(-np.inf))
        low, high = (np.broadcast_to(end, shape).ravel() for end in frozen.support())
    if np.isnan(low).any() or len(shape) > 1 or not low.size:
        raise PMCError(f"{name} has parameters that are out of range, or not numbers or rows")

    # Subclasses give a formula for the CDF by overriding _cdf, as SciPy's manual describes.
    generic = (stats.rv_discrete if discrete else stats.rv_continuous)._cdf
    made: dict[str, Univariate] = {}
    coordinates = []
    for j in range(low.size):
        own = {k: np.broadcast_to(v, shape)[j] if shape else v for k, v in given.items()}
        if (key := repr([np.asarray(v).tolist() for v in own.values()])) not in made:
            arguments = {k: v for k, v in own.items() if not (discrete and k == "loc")}
            call = partial(_call_family, family, arguments)
            rvs = partial(_draw_family, family, arguments)
            made[key] = law = Univariate(call, rvs, name, (low[j], high[j]), discrete, own)
            law.family, law.has_cdf = str(family.name), type(family)._cdf is not generic
            law.points = family.xk + float(own.get("loc", 0)) if hasattr(family, "xk") else None
        coordinates.append(made[key])
    return coordinates[0] if low.size == 1 else Independent(coordinates, frozen, name)


def of_variable(variable: Any) -> Target:
    """Wrap one of SciPy's random variables, such as ``stats.Normal()`` or a ``stats.Mixture``."""
    discrete = any(c.__name__ == "DiscreteDistribution" for c in type(variable).__mro__)
    name, (low, high) = " ".join(str(variable).split()), variable.support()
    if np.isnan(low).any() or np.ndim(low) > 1:
        raise PMCError(f"{name} has parameters that are out of range, or not numbers or rows")
    coordinates = []
    for j, support in enumerate(zip(np.ravel(low), np.ravel(high), strict=True)):
        call, rvs = partial(_call_variable, variable, j), partial(_draw_variable, variable, j)
        coordinates.append(Univariate(call, rvs, name, support, discrete, {}))
    return coordinates[0] if len(coordinates) == 1 else Independent(coordinates, variable, name)


def _count_calls(work: Callable[[], object]) -> int:
    """Return how many function calls `work` makes. Unlike its time, that is the same every run."""
    calls = 0

    def note(frame: object, event: str, argument: object) -> None:
        nonlocal calls
        calls += event in ("call", "c_call")

    # A thread of its own leaves any profiler of the caller's in place.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note,)) as thread:
        thread.submit(work).result()
    return calls


def _call_family(family: Any, arguments: dict[str, Any], method: str, *x: Array) -> Any:
    return getattr(family, method)(*x, **arguments)


def _call_variable(variable: Any, column: int, method: str, *x: Array) -> Any:
    function = getattr(variable, "variance" if method == "var" else method)
    return np.atleast_1d(function(*(points[..., np.newaxis] for points in x)))[..., column]


def _draw_family(
    family: Any, arguments: dict[str, Any], size: int, rng: np.random.Generator
) -> Any:
    return family.rvs(size=size, random_state=rng, **arguments)


def _draw_variable(variable: Any, column: int, size: int, rng: np.random.Generator) -> Any:
    return variable.sample((size, 1), rng=rng)[..., column]
