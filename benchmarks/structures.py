"""The structures that K factors can have in hidden coordinates u, each with its exact product.

`Separable`
    Each coordinate of each factor comes from a family in `families`. The product is then separable
    too, and one-dimensional quadrature gives its truth.
`Gaussian`
    Each factor has its own mean and covariance. The truth is a closed form.
`Spherical`
    The factors are multivariate t about one centre. Quadrature over the radius gives the truth.
`Conditional`
    Funnels and bananas: given u₀, the other coordinates are normal. Quadrature over u₀ gives a
    mixture of Gaussians.
`CrossedHumps`
    Each factor has two humps along a direction of its own. The product is a mixture of Gaussians.

Each has ``from_scores(k, z)``, which turns standard normal points into draws of factor k;
``logpdf(k, u)``; and ``truth(matrix, bend)``, which returns the means, standard deviations and
quantiles of ``matrix @ u`` under the product, and the log of its mass. None uses the package.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from benchmarks import families

PROBABILITIES = (0.025, 0.5, 0.975)


@dataclass(frozen=True)
class Placed:
    """A law, moved and stretched. A negative scale mirrors it."""

    law: families.Law
    location: float
    scale: float

    def logpdf(self, u):
        return self.law.logpdf((u - self.location) / self.scale) - np.log(abs(self.scale))

    def from_scores(self, z):
        return self.location + self.scale * self.law.from_scores(z)


def product_on_line(laws, cells=1500):
    """Return quadrature nodes, their shares of the product's mass, and the log of that mass."""
    supports = np.sort([law.location + law.scale * law.law.support for law in laws])
    ranges = np.sort([law.from_scores(np.array([-6.4, 6.4])) for law in laws])
    low = max(supports[:, 0].max(), ranges[:, 0].min())
    high = min(supports[:, 1].min(), ranges[:, 1].max())
    edges = np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), cells // 3))
    for _ in range(2):  # the first pass finds the mass, and the second spends its cells there
        widths = np.diff(edges)[:, None]
        nodes = (edges[:-1, None] + widths * (0.5 + np.array([-1, 1]) / 12**0.5)).ravel()
        log_mass = sum(law.logpdf(nodes) for law in laws) + np.log(widths / 2).repeat(2)
        shares = special.softmax(log_mass)
        below = np.append(0, shares.cumsum()[1::2])
        ends = edges[[max(below.searchsorted(1e-14) - 1, 0), below.searchsorted(below[-1] - 1e-14)]]
        by_mass = np.interp(special.ndtr(np.linspace(-6, 6, cells)), below, edges)
        edges = np.union1d(np.linspace(*ends, cells // 3), by_mass)
    return nodes, shares, special.logsumexp(log_mass)


def quantiles_of_sum(terms, shares, points=2**14, reach=40):
    """Return the quantiles of a sum of independent terms, of mean 0 and total variance 1."""
    if len(terms) == 1:
        order = np.argsort(terms[0])
        below = shares[0][order].cumsum() - shares[0][order] / 2
        return np.interp(PROBABILITIES, below, terms[0][order])
    step, transform = 2 * reach / points, 1
    for term, share in zip(terms, shares, strict=True):
        cell, fraction = np.divmod(term / step, 1)
        mass = np.bincount(cell.astype(int) % points, share * (1 - fraction), points)
        mass += np.bincount((cell.astype(int) + 1) % points, share * fraction, points)
        transform = transform * np.fft.rfft(mass)
    below = np.fft.fftshift(np.fft.irfft(transform)).cumsum()
    return np.interp(PROBABILITIES, below, step * (np.arange(points) + 0.5) - reach)


class Separable:
    def __init__(self, count, p, rng, held_out):
        names = list(families.HELD_OUT if held_out else families.TUNING)
        normal_share, one_family = rng.choice([0, 0.4, 0.8]), rng.random() < 0.7
        disagreement, unequal = rng.choice([0, 0.5, 1]), rng.choice([0, 0.2, 0.4])
        self.columns, used = [], set()
        for j in range(p):
            pool = ["normal"] if j and rng.random() < normal_share else names
            chosen = [rng.choice(pool)] * count if one_family else rng.choice(pool, count)
            signs = rng.choice([-1, 1], count if rng.random() < 0.3 else 1)
            scales = signs * np.exp(unequal * rng.normal(size=count))
            laws = [families.random_law(str(name), rng) for name in chosen]
            # As with shards of one data set, the origin is a plausible draw of every factor.
            origins = [law.from_scores(disagreement * rng.normal(size=1))[0] for law in laws]
            self.columns.append(list(map(Placed, laws, -scales * origins, scales, strict=True)))
            used.update(map(str, chosen))
        self.name = "+".join(sorted(used))

    def from_scores(self, k, z):
        return np.stack([c[k].from_scores(z[..., j]) for j, c in enumerate(self.columns)], axis=-1)

    def logpdf(self, k, u):
        return sum(column[k].logpdf(u[:, j]) for j, column in enumerate(self.columns))

    def truth(self, matrix, bend):
        nodes, shares, log_masses = zip(*map(product_on_line, self.columns), strict=True)
        rows = []
        for row in matrix:
            terms = [a * u for a, u in zip(row, nodes, strict=True)]
            if bend:
                terms[0] = terms[0] + row[1] * bend * nodes[0] ** 2
            used = [j for j, term in enumerate(terms) if term.any()]
            means = {j: terms[j] @ shares[j] for j in used}
            mean = sum(means.values())
            sd = np.sqrt(sum((terms[j] - means[j]) ** 2 @ shares[j] for j in used))
            standard = [(terms[j] - means[j]) / sd for j in used]
            quantiles = mean + sd * quantiles_of_sum(standard, [shares[j] for j in used])
            rows.append([mean, sd, *quantiles])
        table = np.transpose(rows)
        return table[0], table[1], table[2:], sum(log_masses)


class Gaussian:
    name = "gaussian"

    def __init__(self, count, p, rng):
        rows = rng.normal(size=(count, rng.choice([2, 5, 20]) * p + 3, p))
        self.covs = rows.swapaxes(1, 2) @ rows / rows.shape[1]
        self.roots = np.linalg.cholesky(self.covs)
        self.means = rng.choice([0, 0.5, 1]) * (self.roots @ rng.normal(size=(count, p, 1)))[..., 0]

    def from_scores(self, k, z):
        return self.means[k] + z @ self.roots[k].T

    def logpdf(self, k, u):
        return np.reshape(stats.multivariate_normal.logpdf(u, self.means[k], self.covs[k]), -1)

    def truth(self, matrix, bend):
        precisions = np.linalg.inv(self.covs)
        cov = np.linalg.inv(precisions.sum(axis=0))
        centre = cov @ np.einsum("kij,kj->i", precisions, self.means)
        peak = sum(self.logpdf(k, centre[None])[0] for k in range(len(self.means)))
        mean, sd = matrix @ centre, np.sqrt(np.diag(matrix @ cov @ matrix.T))
        quantiles = mean + sd * special.ndtri(PROBABILITIES)[:, None]
        return mean, sd, quantiles, peak + np.linalg.slogdet(2 * np.pi * cov)[1] / 2


class Spherical:
    name = "spherical_t"

    def __init__(self, count, p, rng):
        self.p, self.df = p, rng.choice([4, 6, 10, 30])
        self.scales = np.exp(0.2 * rng.normal(size=count))

    def from_scores(self, k, z):
        """Give each Gaussian point the radius of the same rank under the t distribution."""
        radii = np.linalg.norm(z, axis=-1, keepdims=True)
        grid = np.linspace(0, radii.max(), 2000)
        ratios = stats.f.isf(stats.chi.sf(grid, self.p), self.p, self.df)
        return self.scales[k] * z / radii * np.interp(radii, grid, np.sqrt(self.p * ratios))

    def logpdf(self, k, u):
        law = stats.multivariate_t(shape=self.scales[k] ** 2 * np.eye(self.p), df=self.df)
        return np.reshape(law.logpdf(u), -1)

    def truth(self, matrix, bend):
        p, (log_radii, step) = self.p, np.linspace(-10, 6, 3000, retstep=True)
        radii = np.exp(log_radii)
        points = np.outer(radii, np.eye(p)[0])
        log_mass = sum(self.logpdf(k, points) for k in range(len(self.scales))) + p * log_radii
        shares, lengths = special.softmax(log_mass), np.linalg.norm(matrix, axis=1)
        sd = np.sqrt(shares @ radii**2 / p)
        # A coordinate's squared share of the radius is Beta(1/2, (p - 1) / 2).
        t = sd * np.linspace(1.6, 2.2, 25)
        inside = special.betainc(0.5, (p - 1) / 2, np.minimum((t[:, None] / radii) ** 2, 1))
        upper = np.interp(special.ndtri(0.975), special.ndtri((1 + inside @ shares) / 2), t)
        log_area = np.log(2 * step) + p / 2 * np.log(np.pi) - special.gammaln(p / 2)
        quantiles = np.outer([-upper, 0, upper], lengths)
        return np.zeros(p), sd * lengths, quantiles, special.logsumexp(log_mass) + log_area


class Conditional:
    def __init__(self, count, p, rng):
        family = str(rng.choice(["normal", "normal", "log_gamma", "two_humps"]))
        law, disagreement = families.random_law(family, rng), rng.choice([0, 0.5, 1])
        origins = law.from_scores(disagreement * rng.normal(size=count))
        self.firsts = [Placed(law, -origin, 1) for origin in origins]
        self.name = str(rng.choice(["funnel", "banana"]))
        strength = rng.choice([0.15, 0.3, 0.6]) / np.sqrt(p - 1)
        self.widening = strength * (self.name == "funnel")
        own = rng.choice([0, 0.5]) * rng.normal(size=(count, p - 1))
        self.bends = strength * (self.name == "banana") * (1 + own)
        self.scales = np.exp(0.2 * rng.normal(size=(count, p - 1)))
        self.offsets = disagreement * self.scales * rng.normal(size=(count, p - 1))

    def given(self, k, first):
        """Return the mean and sd of factor k's other coordinates, given u₀ as ``(..., 1)``."""
        mean = self.offsets[k] + self.bends[k] * first**2
        return mean, self.scales[k] * np.exp(np.clip(self.widening * first, -50, 50))

    def from_scores(self, k, z):
        first = self.firsts[k].from_scores(z[..., :1])
        mean, sd = self.given(k, first)
        return np.concatenate([first, mean + sd * z[..., 1:]], axis=-1)

    def logpdf(self, k, u):
        others = stats.norm.logpdf(u[:, 1:], *self.given(k, u[:, :1])).sum(axis=1)
        return self.firsts[k].logpdf(u[:, 0]) + others

    def truth(self, matrix, bend):
        (first, step), factors = np.linspace(-9, 9, 9001, retstep=True), range(len(self.firsts))
        means, sds = np.stack([self.given(k, first[:, None]) for k in factors], axis=1)
        variances = 1 / (sds**-2).sum(axis=0)
        centres = np.column_stack([first, variances * (means / sds**2).sum(axis=0)])
        log_masses = sum(self.logpdf(k, centres) for k in factors) + np.log(step)
        log_masses += np.log(2 * np.pi * variances).sum(axis=1) / 2
        variances = np.column_stack([np.full(len(first), step**2 / 12), variances])
        return truth_of_mixture(log_masses, centres @ matrix.T, variances @ matrix.T**2)


class CrossedHumps:
    name = "crossed_humps"

    def __init__(self, count, p, rng):
        directions = rng.normal(size=(count, p))
        self.directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        # The product has a hump for each choice of the factors' humps, so only ten have two.
        gaps = rng.choice([1.5, 2.5, 4]) * (np.arange(count) < 10)
        self.weights = [0.6, 0.4]
        self.lines = [families.Mixture(self.weights, [-0.3 * g, 0.7 * g], [1, 1]) for g in gaps]
        self.shifts = rng.choice([0, 0.5]) * rng.normal(size=(count, p))

    def from_scores(self, k, z):
        along = z @ self.directions[k]
        moved = self.lines[k].ppf(special.ndtr(along)) - along
        return self.shifts[k] + z + moved[..., None] * self.directions[k]

    def logpdf(self, k, u):
        along = (u - self.shifts[k]) @ self.directions[k]
        across = stats.norm.logpdf(u - self.shifts[k]).sum(axis=1) - stats.norm.logpdf(along)
        return self.lines[k].logpdf(along) + across

    def truth(self, matrix, bend):
        count, p = self.shifts.shape
        humps = np.array(list(itertools.product([0, 1], repeat=min(count, 10))))
        log_masses = np.log(self.weights)[humps].sum(axis=1)
        humps = np.pad(humps, [(0, 0), (0, count - humps.shape[1])])
        along = np.array([line.means for line in self.lines])[np.arange(count), humps]
        means = self.shifts + along[..., None] * self.directions
        centres = means.mean(axis=1)
        log_masses += stats.norm.logpdf(means - centres[:, None]).sum(axis=(1, 2))
        log_masses += p / 2 * np.log(2 * np.pi / count)
        variances = np.tile((matrix**2).sum(axis=1) / count, (len(centres), 1))
        return truth_of_mixture(log_masses, centres @ matrix.T, variances)


def truth_of_mixture(log_masses, means, variances):
    """Return the truth about a mixture of Gaussians, from its marginals ``(components, p)``."""
    shares = special.softmax(log_masses)
    mean = shares @ means
    sd = np.sqrt(shares @ (variances + (means - mean) ** 2))

    def quantile(level, j):
        def excess(t):
            return shares @ special.ndtr((t - means[:, j]) / np.sqrt(variances[:, j])) - level

        return optimize.brentq(excess, mean[j] - 10 * sd[j], mean[j] + 10 * sd[j])

    quantiles = [[quantile(level, j) for j in range(len(mean))] for level in PROBABILITIES]
    return mean, sd, np.array(quantiles), special.logsumexp(log_masses)
