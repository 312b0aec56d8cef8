"""Finding where on the line a product has its mass, and how it behaves at the two ends."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.errors import PMCError
from pmc_ref.targets._base import Target
from pmc_ref.targets._gaussian import GaussianMixture


@dataclass(frozen=True)
class PowerLaw:
    """An end of the support, where the density goes as ``|x - origin| ** (power - 1)``.

    With a positive power it runs from `origin` to ``origin + reach``. With a negative one it
    runs from there to infinity.
    """

    origin: float
    reach: float
    power: float
    log_mass: float

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        with np.errstate(over="ignore"):
            return self.origin + self.reach * (1 - rng.random(size)) ** (1 / self.power)

    def moment(self, order: int, centre: float) -> float:
        """Return E[(X - centre) ** order], for order 1 or 2."""
        if -order - 1e-6 < self.power < 0:
            return float(np.sign(self.reach) ** order * np.inf)
        shift, first = self.origin - centre, self.reach * self.power / (self.power + 1)
        if order == 1:
            return shift + first
        return shift**2 + 2 * shift * first + self.reach**2 * self.power / (self.power + 2)


class LineProduct(Target):
    """A product in one dimension, cut into cells with a power law at either end."""

    def __init__(self, factors: Sequence[Target], low: float, high: float) -> None:
        super().__init__("product", 1, low, high)
        self.factors = tuple(factors)
        self._ends: list[PowerLaw] = []

    def _unnormalised(self, x: Array) -> Array:
        """Return the sum of the factors' log densities, at points in an array of any shape."""
        return np.reshape(sum(f.log_density(x.reshape(-1, 1)) for f in self.factors), x.shape)

    def _log_density(self, x: Array) -> Array:
        return np.asarray(self._unnormalised(x[:, 0]) - self._log_total)

    def _landmarks(self) -> Array:
        """Return sorted points of the support that mark out every factor's bulk and peaks."""
        (low,), (high,) = self.support
        count = max(8, 256 // len(self.factors))
        points = np.concatenate([_landmarks(factor, count) for factor in self.factors])
        return np.unique(
            np.clip(np.r_[points, [x for x in (low, high) if np.isfinite(x)]], low, high)
        )

    def _tail(self, knots: Array, side: int) -> Array:
        """Return knots at doubling distances, until even the variance has nothing more to gain."""
        start = knots[-1] if side > 0 else knots[0]
        step = max(np.ptp(knots), 1.0 if self.discrete else 1024 * np.spacing(abs(start)))
        gains = np.empty(0)
        for count in range(8, 330, 8):
            points = start + side * step * 2.0 ** np.arange(count)
            points = points[np.abs(points - start) <= max(4 * step, 1e100)]
            gains = np.r_[gains, self._unnormalised(points[len(gains) :])]
            weighted = gains + 3 * np.log(np.abs(points - start))
            if weighted[-1] == -np.inf or weighted[-1] < weighted.max() - 40:
                return np.asarray(points)
        self._close(start, points[-1], points[-2], outward=True)
        return np.asarray(points)

    def _close(self, origin: float, last: float, before: float, *, outward: bool) -> None:
        """Continue the density beyond the knot `last` as a power of the distance from `origin`."""
        here, there = self._unnormalised(np.array([last, before]))
        if min(here, there) == -np.inf:
            return
        power = 1 + (here - there) / np.log((last - origin) / (before - origin))
        if (-power if outward else power) < 1e-6:
            place = "in its tail" if outward else f"at {origin:g}, where the factors' poles add up"
            raise PMCError(f"the product has infinite mass {place}")
        log_mass = here + np.log(abs((last - origin) / power))
        self._ends.append(PowerLaw(*map(float, (origin, last - origin, power, log_mass))))

    def _finish(self, nodes: Array, log_weights: Array) -> None:
        """Normalise, given a quadrature rule with one row for each cell."""
        ends = [end.log_mass for end in self._ends]
        top = max([log_weights.max(), *ends])
        weights = np.exp(log_weights - top)
        self._refuse_underflow(nodes.ravel(), weights.ravel())
        masses = np.r_[weights.sum(axis=1), np.exp(np.array(ends) - top)]
        total = masses.sum()
        self._log_total = float(top + np.log(total))
        self._cumulative = np.cumsum(masses / total)

        def moment(order: int, centre: float) -> float:
            pairs = zip(masses[len(nodes) :].tolist(), self._ends, strict=True)
            # An infinite moment stays so, even where the end's mass underflows to zero.
            beyond = sum(max(mass, 5e-324) * end.moment(order, centre) for mass, end in pairs)
            return float(((weights * (nodes - centre) ** order).sum() + beyond) / total)

        centre = float(nodes.flat[weights.argmax()])
        self._mean = centre + moment(1, centre)
        self._variance = moment(2, self._mean) if np.isfinite(self._mean) else np.inf

    def _refuse_underflow(self, x: Array, weights: Array) -> None:
        """Notice a factor that takes the log of its density, which is zero below about e^-745."""
        for k, factor in enumerate(self.factors):
            values = factor.log_density(x)
            lost = values == -np.inf
            faint = weights[~lost & (values < -700)].sum() > 1e-9 * weights.sum()
            if faint and lost.any() and values[~lost].min() > -760:
                raise PMCError(
                    f"the log density of factor {k} underflows to -inf where the product lies; "
                    "write it in log space and pass it through targets.custom"
                )

    def _moments(self) -> tuple[float, float]:
        return self._mean, self._variance

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        cells = np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1], "right")
        count = len(self._cumulative) - len(self._ends)
        x = np.empty(size)
        x[cells < count] = self._sample_cells(cells[cells < count], rng)
        for cell, end in enumerate(self._ends, count):
            draws = end.sample(int((cells == cell).sum()), rng)
            inside = np.nextafter(end.origin, end.origin + end.reach)  # the edge may be left out
            x[cells == cell] = np.where(draws == end.origin, inside, draws)
        return x[:, np.newaxis]

    @abstractmethod
    def _sample_cells(self, cells: Any, rng: np.random.Generator) -> Array: ...


def require_mass(log_values: Array) -> float:
    """Return the largest log density seen, or refuse a product that is zero everywhere."""
    if (top := float(log_values.max())) == -np.inf:
        raise PMCError(
            "the product has no mass: the factors do not overlap, or their log densities "
            "underflow to -inf where they do"
        )
    return top


def _landmarks(factor: Target, count: int) -> Array:
    if isinstance(factor, GaussianMixture):  # a faint component may decide the product
        return np.concatenate([_landmarks(part, 8) for part in factor.components])
    # These draws only say where to look, so a fixed seed hides no randomness.
    x = np.unique(factor.sample(4096, rng=np.random.default_rng(0)))
    x = x[np.abs(x) < 1e100]
    heights = np.r_[-np.inf, factor.log_density(x), -np.inf]
    peaks = x[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]
    return np.concatenate([peaks[:256], x[np.linspace(0, len(x) - 1, count).astype(int)]])
