"""One-dimensional distributions, from which `random_products` builds its factors."""

from functools import cache

import numpy as np
from scipy import special, stats

#: Quantile functions are tabulated at these normal scores, which makes every family cheap to draw.
SCORES = np.linspace(-6.5, 6.5, 2**15 + 1)


class Mixture:
    """A mixture of normal distributions, with the few methods of SciPy's that are used here."""

    def __init__(self, weights, means, sds):
        self.weights, self.means, self.sds = map(np.array, (weights, means, sds))

    def rvs(self, size, random_state):
        which = random_state.choice(len(self.weights), size, p=self.weights)
        return random_state.normal(self.means[which], self.sds[which])

    def logpdf(self, x):
        parts = zip(self.weights, self.means, self.sds, strict=True)
        terms = [np.log(w / s) - ((x - m) / s) ** 2 / 2 for w, m, s in parts]
        return np.logaddexp.reduce(terms) - np.log(2 * np.pi) / 2

    def pdf(self, x):
        return np.exp(self.logpdf(x))

    def ppf(self, q):
        x = np.unique(self.means + self.sds * SCORES[::4, None])
        return np.interp(q, special.ndtr((x[:, None] - self.means) / self.sds) @ self.weights, x)

    def support(self):
        return -np.inf, np.inf


def _humps(weight, gap, sd):
    return Mixture([weight, 1 - weight], [0, gap], [1, sd])


#: Each family's constructor, and the shapes that it is drawn with.
TUNING = {
    "normal": (stats.norm, [()]),
    "log_gamma": (stats.loggamma, [(1,), (3,), (10,), (40,)]),
    "gamma": (stats.gamma, [(2,), (3,), (6,), (20,)]),
    "exponential": (stats.expon, [()]),
    "beta": (stats.beta, [(2, 2), (2, 5), (1.5, 3), (8, 4)]),
    "uniform": (stats.uniform, [()]),
    "laplace": (stats.laplace, [()]),
    "student": (stats.t, [(3,), (5,), (10,)]),
    "log_normal": (stats.lognorm, [(0.25,), (0.5,), (0.8,)]),
    "two_humps": (_humps, [(0.5, 3, 1), (0.7, 3, 0.6), (0.5, 2, 1), (0.35, 4, 1.2)]),
}
#: No constant of an estimator may be set on these.
HELD_OUT = {
    "logistic": (stats.logistic, [()]),
    "skew_normal": (stats.skewnorm, [(2,), (5,)]),
    "weibull": (stats.weibull_min, [(1.3,), (2,), (5,)]),
    "triangular": (stats.triang, [(0.1,), (0.5,)]),
    "truncated_normal": (stats.truncnorm, [(0, np.inf), (-1, 2), (-1.5, np.inf)]),
    "asymmetric_laplace": (stats.laplace_asymmetric, [(0.5,), (0.8,)]),
    "power_exponential": (stats.gennorm, [(1.4,), (4,)]),
    "inverse_gamma": (stats.invgamma, [(4,), (10,)]),
    "two_scales": (_humps, [(0.7, 0, 0.3), (0.9, 0, 3), (0.8, 1, 0.4)]),
    "three_humps": (Mixture, [((0.3, 0.4, 0.3), (-3, 0, 3), (0.8, 1, 0.8))]),
}


class Law:
    """A family's member, standardised to the median and the central 68% of N(0, 1)."""

    def __init__(self, distribution):
        self.distribution = distribution
        table = distribution.ppf(special.ndtr(SCORES))
        below, self.median, above = np.interp([-1, 0, 1], SCORES, table)
        self.scale = (above - below) / 2
        self.table = (table - self.median) / self.scale
        self.support = (np.array(distribution.support()) - self.median) / self.scale

    def from_scores(self, z):
        """Map standard normal draws to draws of this law."""
        place = (np.clip(z, -6.499, 6.499) - SCORES[0]) / (SCORES[1] - SCORES[0])
        cell = place.astype(int)
        return self.table[cell] + (place - cell) * (self.table[cell + 1] - self.table[cell])

    def logpdf(self, x):
        with np.errstate(all="ignore"):
            return self.distribution.logpdf(self.median + self.scale * x) + np.log(self.scale)


@cache
def _member(family, index):
    make, shapes = (TUNING | HELD_OUT)[family]
    return Law(make(*shapes[index]))


def random_law(family, rng):
    """Return a member of the family, with one of its shapes."""
    return _member(family, int(rng.integers(len((TUNING | HELD_OUT)[family][1]))))
