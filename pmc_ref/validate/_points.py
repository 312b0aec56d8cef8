"""Points of a target: their support, their quantities, and exact draws at their precision."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, show
from pmc_ref._draws.draws import column_names
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import Target
from pmc_ref.validate._precision import DOUBLE, Precision, rounded, rounding_error
from pmc_ref.validate._subject import (
    Impossible,
    Layout,
    UserStatistics,
    named_functions,
    user_values,
)

#: The exact draws that show which coordinates are whole numbers, and what rounding does.
_EXAMPLES = 2048
#: From here on, a double cannot hold every whole number.
_LARGEST_WHOLE = 2.0**53


class Points:
    """Points, measured by their coordinates, their log density and the user's statistics.

    `target` is a Target or, where there is none, some reference points. `precision` has the format
    of each coordinate of the points to come. It is ignored for discrete coordinates, whose values
    must be right to the last digit. `approximate` points may stray outside the support.
    """

    def __init__(
        self,
        target: Target | Array,
        statistics: UserStatistics,
        rng: np.random.Generator,
        names: Sequence[str] | None = None,
        precision: Precision | None = None,
        approximate: bool = False,
    ) -> None:
        self.target = target if isinstance(target, Target) else None
        self.functions, self.rng = named_functions(statistics), rng
        if isinstance(target, Target):
            self.examples = self._sample(_EXAMPLES)
        else:
            self.examples = target[:: len(target) // _EXAMPLES + 1]
        x, p = self.examples, self.examples.shape[1]
        names = names or (self.target.names if self.target else None)
        labels = column_names(names, p)

        too_large = np.mean(np.abs(x) >= _LARGEST_WHOLE, axis=0)
        self.discrete = (x == x.round()).all(axis=0) & (too_large < 0.5)
        if self.target and self.target.discrete:
            self.discrete[:] = True
            if too_large.max() > 0.5:
                raise PMCError(
                    f"{labels[too_large.argmax()]} is mostly beyond 2**53, where a double cannot "
                    "hold every whole number",
                    remedies=[Remedy("test the sampler on smaller parameters")],
                )
        pairs = zip(precision or [DOUBLE] * p, self.discrete, strict=True)
        self.precision = [DOUBLE if discrete else form for form, discrete in pairs]

        # On a thin support, such as a sphere, rounding alone can put a point outside.
        x = rounded(x, self.precision)
        exact = bool(self.target) and not approximate
        self.has_support = exact and not self._outside(x, self.density(x)).any()
        has_density = self.has_support and self._density_is_stable(x)
        labels += ["the log density"] * has_density + list(user_values(self.functions, x[:8]))
        self.layout = Layout(
            tuple(labels),
            p,
            len(labels),
            density=p if has_density else None,
            noise=max(form.noise for form in self.precision),
            tiny=max(form.tiny for form in self.precision),
        )

    def measure(self, x: Array) -> Array:
        """Return the quantities ``(quantities, n)``, or raise `Impossible` outside the support."""
        x = rounded(x, self.precision)
        density = self.density(x) if self.has_support else None
        if density is not None and (outside := self._outside(x, density)).any():
            raise Impossible(f"the point {show(x[np.argmax(outside)])} is outside the support")
        return self._quantities(x, density, x)

    def exact(self, size: int) -> tuple[Array, Array]:
        """Return exact draws and their quantities. The user's statistics see them unrounded."""
        unrounded = self._sample(size)
        x = rounded(unrounded, self.precision)
        density = None if self.layout.density is None else self.density(x)
        return x, self._quantities(x, density, unrounded)

    def fresh(self, size: int) -> Array:
        """Return only the quantities of exact draws."""
        return self.exact(size)[1]

    def fresh_points(self, size: int) -> Array:
        """Return only exact draws, ``(size, p)``."""
        return rounded(self._sample(size), self.precision)

    def _sample(self, size: int) -> Array:
        assert self.target is not None
        x = self.target.sample(size, rng=self.rng)
        if not np.isfinite(x).all():
            raise PMCError("the target's own sampler drew a point that is not finite")
        return x

    def _quantities(self, x: Array, density: Array | None, for_user: Array) -> Array:
        rows = [x.T]
        if density is not None and self.layout.density is not None:
            # Rounding keeps the noise in a flat density from counting as a quantity.
            rows.append(np.clip(density, -1e200, 1e200).round(9))
        return np.vstack([*rows, *user_values(self.functions, for_user).values()])

    def density(self, x: Array) -> Array:
        """Return the log density, also at and beyond the edge of the support."""
        assert self.target is not None
        with np.errstate(all="ignore"):
            return np.asarray(np.fmax(self.target.raw_log_density(x), -np.inf))

    def _error(self, x: Array) -> Array:
        return np.asarray(rounding_error(x, self.precision) * ~self.discrete)

    def _outside(self, x: Array, density: Array) -> NDArray[np.bool_]:
        """Tell which points are outside the support by more than their rounding."""
        outside = np.isneginf(density)
        if outside.any():
            y = x[outside]
            error, inwards = self._error(y), np.sign(np.median(self.examples, axis=0) - y)
            ways = (inwards * error, error, -error)
            nearby = [self.density(y + way * share) for way in ways for share in (0.25, 0.5, 1)]
            outside[outside] = np.isneginf(nearby).all(axis=0)
        return outside

    def _density_is_stable(self, x: Array) -> bool:
        """Tell whether the log density withstands a change in the last places of a point.

        Next to a pole it does not, and would tell right algorithms apart.
        """
        moved = x + self.rng.choice([-1, 1], x.shape) * self._error(x)
        with np.errstate(invalid="ignore"):
            return bool((np.abs(self.density(moved) - self.density(x)) < 1).all())
