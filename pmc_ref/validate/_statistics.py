"""The bounded statistics whose means the checks compare.

They are shaped by a pilot sample of exact draws. The pilot is independent of the draws under
test: its noise can cost power, but never causes a false alarm.
"""

from collections.abc import Iterable
from itertools import product

import numpy as np

from pmc_ref._core.checks import Array
from pmc_ref.validate._families import Family, families
from pmc_ref.validate._report import Evidence
from pmc_ref.validate._scores import Scorer, Single
from pmc_ref.validate._subject import Layout

#: The pilot measures an allowance to within about 1%. This keeps it from coming out too small.
_ALLOWANCE_MARGIN = 1.05
#: A location or scale with a smaller standard deviation is all but constant, as for a rare event.
#: No sample could resolve it in those units, so it does not count for the resolution.
_LEAST_CORE_SD = 0.05


class Statistics:
    """Maps quantities ``(quantities, n)`` to bounded statistics ``(statistics, n)``.

    `screened` is a pair of earlier samples, exact and from the sampler. Where they differ most
    gets statistics of its own. `allowed` is the bias that is no failure, in standard deviations.
    Where there is none, the `extra` families are watched too.
    """

    def __init__(
        self,
        layout: Layout,
        pilot: Array,
        screened: tuple[Array, Array] | None = None,
        allowed: float = 0,
        extra: Iterable[Family] = (),
    ) -> None:
        self.layout, self.pilot, self.allowed = layout, pilot, allowed
        self.scores = Scorer(layout, pilot)
        earlier = screened and (self.scores(screened[0]), self.scores(screened[1]))
        self.families = families(layout, self.scores(pilot), earlier)
        self.families += [family for family in extra if family.names and not allowed]

        sizes = [len(family.names) for family in self.families]
        self.names = [name for family in self.families for name in family.names]
        self.about = [about for family in self.families for about in family.about]
        #: The quantity that each statistic is mostly about.
        self.quantities = np.array([about[0] for about in self.about])
        self.widths = np.repeat([family.width for family in self.families], sizes)
        shares = np.repeat([f.share / len(f.names) for f in self.families], sizes)
        self.shares = shares / shares.sum()
        #: How many points to take at once, for arrays that stay small.
        self.batch = max(2**20 // len(self.names), 256)
        self.expected, self.sd = self.moments(pilot)
        self.magnifies = np.repeat([family.magnifies for family in self.families], sizes)
        self.is_share = np.repeat([family.is_share for family in self.families], sizes)
        core = np.repeat([family.core for family in self.families], sizes)
        self.core = core & (self.quantities < layout.core) & (self.sd > _LEAST_CORE_SD)
        #: How far each statistic's mean may lie from the target's.
        self.allowances = np.zeros(len(self.names))
        if allowed:
            # The log density adds up the biases of all coordinates, so it is set aside too.
            unjudged = self.magnifies | (self.quantities == layout.density)
            self.allowances = np.where(unjudged, self.widths, self._effect_of_bias(allowed))
            self.core &= ~unjudged

    def __call__(self, quantities: Array) -> Single:
        scores = self.scores(quantities)
        return np.concatenate([f.compute(scores) for f in self.families], dtype=np.float32)

    def means(self, quantities: Array, m: int) -> Single:
        """Return the statistics' means over groups of `m` points."""
        values = self(quantities)
        return np.asarray(values.reshape(len(values), m, -1).mean(axis=1)) if m > 1 else values

    def moments(self, quantities: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """Return each statistic's mean and standard deviation over any number of points."""
        weights = np.ones(quantities.shape[1]) if weights is None else weights
        sums = np.zeros((2, len(self.names)))
        for start in range(0, quantities.shape[1], self.batch):
            part = slice(start, start + self.batch)
            values = self(quantities[:, part]).astype(float)
            sums += values @ weights[part], np.square(values, out=values) @ weights[part]
        mean, square = sums / weights.sum()
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    def _effect_of_bias(self, bias: float) -> Array:
        """Return how far a bias of that many standard deviations can move each statistic's mean.

        That is the most that shifting and stretching the quantities by so much does to the pilot,
        and at least so many of the statistic's own standard deviations.
        """
        x = self.pilot.clip(-1e100, 1e100)
        low, centre, high = np.quantile(x, [0.025, 0.5, 0.975], axis=1, keepdims=True)
        # A heavy tail has no standard deviation, and its central range stands in for one.
        sd = np.minimum(x.std(axis=1, keepdims=True), (high - low) / 2)
        movable = (x != x.round()).any(axis=1, keepdims=True)  # whole numbers stay whole
        effect = bias * self.sd
        for shift, stretch in product((-bias, 0, bias), (-min(bias, 1), 0, bias)):
            moved = x + movable * (shift * sd + stretch * (x - centre))
            effect = np.maximum(effect, np.abs(self.moments(moved)[0] - self.expected))
        # Two quantities may also be shifted in opposite ways, which moves their product.
        effect += 2 * bias**2 * np.array([len(about) > 1 for about in self.about])
        return _ALLOWANCE_MARGIN * effect

    def evidence(
        self, expected: Array, gap: Array, error: Array, strength: Array
    ) -> list[Evidence]:
        """Describe each statistic, given how far its mean was from the target's."""
        rows = np.column_stack([expected, expected + gap, error, strength]).tolist()
        for row, about in zip(rows, self.about, strict=True):
            row.append(self.layout.columns(about))
        return [Evidence(name, *row) for name, row in zip(self.names, rows, strict=True)]

    def in_own_units(self, statistic: int, states: Array) -> str:
        """Say what a statistic's scale is and, if it has only one quantity, how that differs."""
        if self.is_share[statistic]:
            return ""
        j, scale = self.quantities[statistic], " These figures are in normal scores."
        if len(self.about[statistic]) > 1 or self.magnifies[statistic]:
            return scale
        name, seen, right = self.layout.names[j], states[j], self.pilot[j]
        if len(levels := np.unique(right)) <= 20:
            shares = np.array([[np.mean(x == level) for x in (seen, right)] for level in levels])
            k = np.argmax(np.ptp(shares, axis=1) / np.sqrt(shares.sum(axis=1)))
            what = f"the share of {name} = {levels[k]:g} was"
            got, wanted = (f"{share:.3g}" for share in shares[k])
        else:
            is_rare = self.sd[statistic] < 0.1  # a statistic of the far tails
            levels = np.array([0.1, 50, 99.9] if is_rare else [5, 50, 95])
            what = "the {:g}%, {:g}% and {:g}% quantiles".format(*levels) + f" of {name} were"
            got, wanted = (
                ", ".join(f"{q:.3g}" for q in np.percentile(x, levels, method="nearest"))
                for x in (seen, right)
            )
        plain = f" In plain terms, {what} {got}, and should be about {wanted}."
        return scale + plain * (got != wanted)

    def coarsest(self, unseen: Array) -> tuple[float, str]:
        """Return the largest error of a core statistic in standard deviations, and its name.

        An error that is as large as the statistic's allowance counts as the allowed bias.
        """
        if not self.core.any():
            return np.inf, "target, which is all but constant"
        core = np.flatnonzero(self.core)
        unseen, allowances, sd = unseen[core], self.allowances[core], self.sd[core]
        errors = np.maximum(unseen - allowances, 0) / sd
        if self.allowed:
            errors += self.allowed * np.minimum(unseen / allowances, 1)
        return float(errors.max()), self.names[core[np.argmax(errors)]]
