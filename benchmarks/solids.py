"""Factors that share no axes at all: balls, shells, copulas, clusters, spikes and cut Gaussians.

Each shape has ``from_scores(z)``, which turns standard normal points into its draws, and a
normalised ``logpdf(u)``. `Solids` is a structure as in `structures`, with its truth from importance
sampling.
"""

import numpy as np
from scipy import special, stats

from benchmarks import families
from benchmarks.structures import PROBABILITIES


def _log_normal(z):
    return -(z**2).sum(axis=-1) / 2 - z.shape[-1] / 2 * np.log(2 * np.pi)


def _spare_uniform(z):
    """Return a uniform number for each point, from digits too late to say where the point is."""
    return 1e6 * z[..., 0] % 1


class Radial:
    """A spherical shape whose radius has a given law."""

    def __init__(self, p, law):
        self.p, self.law = p, law
        self.radii = np.linspace(1e-3, np.sqrt(p) + 7, 3000)
        self.table = law.isf(stats.chi.sf(self.radii, p).clip(max=1 - 1e-12))

    def from_scores(self, z):
        radii = np.linalg.norm(z, axis=-1, keepdims=True)
        return z / radii * np.interp(radii, self.radii, self.table)

    def logpdf(self, u):
        p, radii = self.p, np.linalg.norm(u, axis=1)
        log_area = np.log(2) + p / 2 * np.log(np.pi) - special.gammaln(p / 2)
        return self.law.logpdf(radii) - log_area - (p - 1) * np.log(radii)


def ball(p, rng):
    return Radial(p, stats.powerlaw(p, scale=np.sqrt(p + 2)))


def shell(p, rng):
    return Radial(p, stats.lognorm(rng.choice([0.1, 0.25]), scale=np.sqrt(p)))


def cone(p, rng):
    return Radial(p, stats.gamma(p, scale=1 / np.sqrt(p + 1)))


class Copula:
    """Skewed or bounded margins, joined by a Gaussian copula."""

    def __init__(self, p, rng):
        names = rng.choice(["gamma", "log_normal", "beta", "log_gamma", "student", "uniform"], p)
        self.laws = [families.random_law(str(name), rng) for name in names]
        correlation = np.corrcoef(rng.normal(size=(p, 2 * p + 2)))
        self.root = np.linalg.cholesky(correlation) if rng.random() < 0.7 else np.eye(p)

    def from_scores(self, z):
        z = z @ self.root.T
        return np.stack([law.from_scores(z[..., j]) for j, law in enumerate(self.laws)], axis=-1)

    def logpdf(self, u):
        columns = list(zip(self.laws, u.T, strict=True))
        z = np.transpose([np.interp(x, law.table, families.SCORES) for law, x in columns])
        joined = _log_normal(z @ np.linalg.inv(self.root).T) - np.log(np.diag(self.root)).sum()
        return joined - _log_normal(z) + sum(law.logpdf(x) for law, x in columns)


class Clusters:
    """A mixture of Gaussians, each with its own covariance."""

    def __init__(self, weights, means, roots):
        self.weights, self.means, self.roots = map(np.array, (weights, means, roots))

    def from_scores(self, z):
        which = self.weights.cumsum()[:-1].searchsorted(_spare_uniform(z))
        return self.means[which] + np.einsum("...ij,...j->...i", self.roots[which], z)

    def logpdf(self, u):
        terms = [
            np.log(weight / abs(np.linalg.det(root)))
            + _log_normal((u - mean) @ np.linalg.inv(root).T)
            for weight, mean, root in zip(self.weights, self.means, self.roots, strict=True)
        ]
        return np.logaddexp.reduce(terms)


def clusters(p, rng):
    count = rng.integers(2, 5)
    means = rng.choice([0, 1, 2]) * rng.normal(size=(count, p)) / np.sqrt(p)
    turns = stats.ortho_group.rvs(p, count, random_state=rng)
    roots = 0.7 * turns * np.exp(0.4 * rng.normal(size=(count, 1, p)))
    return Clusters(rng.dirichlet(np.full(count, 4)), means, roots)


def spike(p, rng):
    """A Gaussian with a small share in a narrow peak, or in a narrow ridge."""
    share, width = rng.choice([0.03, 0.1]), rng.choice([0.03, 0.1, 0.3])
    widths = np.where(np.arange(p) < rng.choice([1, p]), width, 1)
    centre = rng.choice([0.5, 1.5]) * np.eye(p)[0]
    return Clusters([1 - share, share], [0 * centre, centre], [np.eye(p), np.diag(widths)])


class Cut:
    """A Gaussian that is cut off by a plane, as a constraint on an order does."""

    def __init__(self, p, rng):
        self.law = stats.truncnorm(rng.choice([-1.5, -0.7, 0]), np.inf)
        self.table = self.law.ppf(special.ndtr(families.SCORES[::8]))
        root = np.eye(p) + np.tril(rng.normal(size=(p, p)), -1) / 2
        self.root = root / np.linalg.norm(root, axis=1, keepdims=True)

    def from_scores(self, z):
        first = np.interp(z[..., :1], families.SCORES[::8], self.table)
        return np.concatenate([first, z[..., 1:]], axis=-1) @ self.root.T

    def logpdf(self, u):
        z = u @ np.linalg.inv(self.root).T
        return self.law.logpdf(z[:, 0]) + _log_normal(z[:, 1:]) - np.log(np.diag(self.root)).sum()


def plateau(p, rng):
    power = rng.choice([1.4, 3, 6])
    radius = stats.gengamma(p / power, power)
    return Radial(p, stats.gengamma(p / power, power, scale=np.sqrt(p) / radius.mean()))


def cross(p, rng):
    """Two long Gaussians through one centre."""
    widths = np.where(np.arange(p) == 0, 1.3, rng.choice([0.3, 0.6]))
    return Clusters([0.6, 0.4], np.zeros((2, p)), [np.diag(widths), np.diag(np.roll(widths, 1))])


def halo(p, rng):
    share, width = rng.choice([0.5, 0.8]), rng.choice([2, 4])
    return Clusters([share, 1 - share], np.zeros((2, p)), [0.7 * np.eye(p), width * np.eye(p) / 2])


class Simplex:
    """A Dirichlet law, without its last coordinate."""

    def __init__(self, p, rng):
        self.alpha = rng.choice([1, 2, 4], p + 1).astype(float)
        law = stats.dirichlet(self.alpha)
        self.mean, self.sd = law.mean()[:-1], np.sqrt(law.var()[:-1])

    def from_scores(self, z):
        later = self.alpha[::-1].cumsum()[::-1][1:]
        breaks = special.betaincinv(self.alpha[:-1], later, special.ndtr(z))
        return (breaks * np.cumprod(1 - breaks, axis=-1) / (1 - breaks) - self.mean) / self.sd

    def logpdf(self, u):
        x = self.mean + self.sd * u
        x = np.column_stack([x, 1 - x.sum(axis=1)])
        level = special.gammaln(self.alpha.sum()) - special.gammaln(self.alpha).sum()
        values = level + np.log(x.clip(1e-300)) @ (self.alpha - 1) + np.log(self.sd).sum()
        return np.where((x > 0).all(axis=1), values, -np.inf)


class Scale:
    """A regression's posterior: an inverse gamma variance, and coefficients that it widens."""

    def __init__(self, p, rng):
        shape = rng.choice([4, 8, 25])
        self.law = stats.invgamma(shape, scale=shape)
        self.table, self.sd = self.law.ppf(special.ndtr(families.SCORES[::8])), self.law.std()

    def from_scores(self, z):
        variance = np.interp(z[..., :1], families.SCORES[::8], self.table)
        return np.concatenate([(variance - 1) / self.sd, np.sqrt(variance) * z[..., 1:]], axis=-1)

    def logpdf(self, u):
        variance = np.maximum(1 + self.sd * u[:, :1], 1e-9)
        others = stats.norm.logpdf(u[:, 1:], scale=np.sqrt(variance)).sum(axis=1)
        return self.law.logpdf(variance[:, 0]) + np.log(self.sd) + others


class Column:
    """A plane shape in the first two coordinates, and a Gaussian in the others."""

    def __init__(self, p, rng):
        self.plane = rng.choice([ball, cone, shell])(2, rng)

    def from_scores(self, z):
        return np.concatenate([self.plane.from_scores(z[..., :2]), z[..., 2:]], axis=-1)

    def logpdf(self, u):
        return self.plane.logpdf(u[:, :2]) + _log_normal(u[:, 2:])


TUNING = {
    "ball": ball,
    "shell": shell,
    "cone": cone,
    "copula": Copula,
    "clusters": clusters,
    "spike": spike,
    "cut": Cut,
}
#: `fit_constants` never sees these. Product's constants for a hole were set on rings like `Column`.
HELD_OUT = {
    "plateau": plateau,
    "cross": cross,
    "halo": halo,
    "simplex": Simplex,
    "scale": Scale,
    "column": Column,
}


class Solids:
    """K shapes, all alike or each its own, and each moved and stretched a little."""

    def __init__(self, count, p, rng, shapes):
        names = [str(name) for name in rng.choice(list(shapes), count)]
        if rng.random() < 0.6:
            names = names[:1] * count
            self.shapes, self.turns = [shapes[names[0]](p, rng)] * count, [np.eye(p)] * count
        else:
            self.shapes = [shapes[name](p, rng) for name in names]
            self.turns = stats.ortho_group.rvs(p, count, random_state=rng)
        self.name = "+".join(sorted(set(names)))
        self.scales = np.exp(rng.choice([0, 0.15]) * rng.normal(size=count))
        # As with shards of one data set, the origin is a plausible draw of every factor.
        disagreement = rng.choice([0, 0.3, 0.6])
        self.origins = [
            disagreement * shape.from_scores(rng.normal(size=p)) for shape in self.shapes
        ]

    def from_scores(self, k, z):
        return self.scales[k] * (self.shapes[k].from_scores(z) - self.origins[k]) @ self.turns[k]

    def logpdf(self, k, u):
        own = u @ self.turns[k].T / self.scales[k] + self.origins[k]
        return self.shapes[k].logpdf(own) - u.shape[1] * np.log(self.scales[k])

    def truth(self, matrix, bend):
        u, weights, log_mass = weighted_points(self, len(self.shapes), len(matrix))
        x = u @ matrix.T
        mean = weights @ x
        quantiles = np.quantile(x, PROBABILITIES, axis=0, weights=weights, method="inverted_cdf")
        return mean, np.sqrt(weights @ (x - mean) ** 2), quantiles, log_mass


def weighted_points(structure, count, p, size=60_000):
    """Return points and weights for the product of `count` factors, and the log of its mass.

    Half are drawn from all the factors, and half from a t that fits those once they are weighted.
    """
    rng, factors = np.random.default_rng(0), range(count)
    u = np.vstack([structure.from_scores(k, rng.normal(size=(size // count, p))) for k in factors])
    logs = np.array([structure.logpdf(k, u) for k in factors])
    log_mixture = np.logaddexp.reduce(logs) - np.log(count)
    weights = special.softmax(logs.sum(axis=0) - log_mixture)
    cov = np.cov(u.T, aweights=weights, ddof=0) + 1e-4 * np.eye(p)
    student = stats.multivariate_t(weights @ u, cov, df=4)
    more = student.rvs(len(u), random_state=rng).reshape(-1, p)
    logs = np.hstack([logs, [structure.logpdf(k, more) for k in factors]])
    u, log_mixture = np.vstack([u, more]), np.logaddexp.reduce(logs) - np.log(count)
    log_weights = logs.sum(axis=0) - np.logaddexp(log_mixture, student.logpdf(u)) + np.log(2)
    return u, special.softmax(log_weights), special.logsumexp(log_weights) - np.log(len(u))
