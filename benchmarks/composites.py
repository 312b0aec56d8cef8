"""Factors made of independent blocks of columns, as a model with several parts has them.

A block is Gaussian, one column from `families`, one of the `solids`, a Student t, or a hierarchy.
`Composite` is a structure as in `structures`. Its product has independent blocks too, so the truth
comes from importance sampling of each block alone.
"""

import numpy as np
from scipy import stats

from benchmarks import solids
from benchmarks.structures import PROBABILITIES, Separable

#: The truth rests on this many points, and is not given if a block's are worth under a fiftieth.
POINTS = 200_000


def gaussian(p, rng):
    return solids.Clusters([1], [np.zeros(p)], [np.eye(p)])


def student(p, rng):
    freedom = rng.choice([4, 6, 10])
    return solids.Radial(p, RootOf(stats.f(p, freedom, scale=p)))


class RootOf:
    """The law of the square root of a positive variable."""

    def __init__(self, law):
        self.law = law

    def isf(self, chance):
        return np.sqrt(self.law.isf(chance))

    def logpdf(self, x):
        return self.law.logpdf(x**2) + np.log(2 * x)


class Hierarchy:
    """A log scale, a mean, and effects about that mean, each widening at a rate of its own."""

    def __init__(self, p, rng):
        self.rates = rng.choice([0.3, 0.6]) / np.sqrt(p - 1) * rng.choice([1, 1, 0.5], p - 1)
        self.rates[0] *= p == 2  # the mean does not widen, if there are effects
        self.rates *= 1.5

    def from_scores(self, z):
        u = np.concatenate([z[..., :1], np.exp(self.rates * z[..., :1]) * z[..., 1:]], axis=-1)
        u[..., 2:] += u[..., 1:2] / 2
        return u

    def logpdf(self, u):
        others = np.column_stack([u[:, 1], u[:, 2:] - u[:, 1:2] / 2])
        widths = np.exp(np.clip(self.rates * u[:, :1], -50, 50))
        return stats.norm.logpdf(u[:, 0]) + stats.norm.logpdf(others, scale=widths).sum(axis=1)


SHAPES = {"gaussian": gaussian, "student": student, "hierarchy": Hierarchy}


class Composite:
    """A block with a shape, and one or two others."""

    def __init__(self, count, rng, held_out):
        others = solids.HELD_OUT if held_out else solids.TUNING
        self.parts, self.columns, self.p = [], [], 0
        kinds = [rng.choice(["student", "hierarchy", "solid"], p=[0.25, 0.25, 0.5])]
        kinds += list(rng.choice(["gaussian", "line", "student", "solid"], rng.choice([1, 1, 2])))
        for kind in kinds:
            p = 1 if kind == "line" else int(rng.integers(2, 5))
            name = str(rng.choice(list(others)) if kind == "solid" else kind)
            if kind == "line":
                self.parts.append(Separable(count, 1, rng, held_out))
            else:
                self.parts.append(solids.Solids(count, p, rng, {name: (others | SHAPES)[name]}))
            self.columns.append(slice(self.p, self.p + p))
            self.p += p
        self.name, self.count = " | ".join(part.name for part in self.parts), count

    def from_scores(self, k, z):
        blocks = zip(self.parts, self.columns, strict=True)
        return np.concatenate([part.from_scores(k, z[..., j]) for part, j in blocks], axis=-1)

    def logpdf(self, k, u):
        return sum(
            part.logpdf(k, u[:, j]) for part, j in zip(self.parts, self.columns, strict=True)
        )

    def truth(self, matrix, bend):
        rng, u, log_mass = np.random.default_rng(0), np.empty((POINTS, self.p)), 0.0
        for part, j in zip(self.parts, self.columns, strict=True):
            points, weights, mass = solids.weighted_points(part, self.count, j.stop - j.start)
            is_sound = 1 / (weights @ weights) > POINTS / 50
            u[:, j] = rng.choice(points, POINTS, p=weights) if is_sound else np.nan
            log_mass += mass
        x = u @ matrix.T
        return x.mean(axis=0), x.std(axis=0), np.quantile(x, PROBABILITIES, axis=0), log_mass
