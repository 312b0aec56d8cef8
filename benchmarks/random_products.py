"""Random products with exact answers: ``problem(seed)``.

A problem has K factors in p dimensions. In hidden coordinates u they have one of three structures:

separable
    Each coordinate of each factor comes from a family in `families`. The product is then separable
    too, and one-dimensional quadrature gives its truth.
gaussian
    Each factor has its own mean and covariance. The truth is a closed form.
spherical
    The factors are multivariate t about one centre. Quadrature over the radius gives the truth.

The visible coordinates are x = shift + matrix @ u, where the matrix may rotate. In a curved problem
u₁ first gains a multiple of u₀². No truth uses the package's code.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import signal, special, stats

from benchmarks import families
from pmc_ref._draws import Draws

PROBABILITIES = (0.025, 0.5, 0.975)


@dataclass(frozen=True)
class Truth:
    mean: np.ndarray  # (p,)
    sd: np.ndarray  # (p,)
    quantiles: np.ndarray  # (3, p), at PROBABILITIES
    log_normalizer: float  # of the product of the K normalised densities

    @property
    def second_moment(self):
        return self.mean**2 + self.sd**2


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
            self.columns.append(list(map(Placed, laws, -scales * origins, scales)))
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


@dataclass(frozen=True)
class Problem:
    """K factors' draws and log densities, and the truth about their product."""

    seed: int
    count: int  # K
    p: int
    size: int  # rows of each factor
    sampler: str  # "independent", "chains", "sticky", "counts" or "weights"
    mapping: str  # "plain", "rotated" or "curved"
    hidden: Separable | Gaussian | Spherical
    shift: np.ndarray
    matrix: np.ndarray
    bend: float

    @property
    def is_ordinary(self):
        return self.count <= 20 and self.p <= 8 and self.size >= 1000

    @cached_property
    def truth(self):
        mean, sd, quantiles, log_mass = self.hidden.truth(self.matrix, self.bend)
        log_mass -= (self.count - 1) * np.linalg.slogdet(self.matrix)[1]
        return Truth(self.shift + mean, sd, self.shift + quantiles, float(log_mass))

    @property
    def log_densities(self):
        """Each factor's normalised log density, from points (n, p) to (n,)."""
        return [partial(self.log_density, k) for k in range(self.count)]

    def log_density(self, k, x):
        u = np.linalg.solve(self.matrix, (x - self.shift).T).T
        if self.bend:
            u[:, 1] -= self.bend * u[:, 0] ** 2
        return self.hidden.logpdf(k, u) - np.linalg.slogdet(self.matrix)[1]

    def draw(self, replicate=0):
        """Return the K factors, as `Draws`. Each replicate is an independent set."""
        rng = np.random.default_rng([self.seed, 1, replicate])
        factors = []
        for k in range(self.count):
            z, weights = normal_scores(self.sampler, self.size, self.p, rng)
            u = self.hidden.from_scores(k, z)
            if self.bend:
                u[..., 1] += self.bend * u[..., 0] ** 2
            factors.append(Draws(self.shift + u @ self.matrix.T, weights=weights))
        return factors


def normal_scores(sampler, size, p, rng):
    """Return draws (chains, draws, p) of N(0, I) as the sampler makes them, and any weights."""
    z = rng.normal(size=(1, size, p))
    if sampler == "weights":  # importance sampling from a wider normal
        wider = 1 + 0.6 / np.sqrt(p)
        return wider * z, np.exp((1 - wider**2) * (z**2).sum(axis=2) / 2)
    if sampler == "counts":  # each state of a chain, with the number of steps that it was kept
        return z, rng.geometric(0.4, size=(1, size)).astype(float)
    if sampler == "sticky":  # those steps written out
        return z[:, np.cumsum(rng.random(size) < 0.4)].reshape(4, -1, p), None
    if sampler == "chains":
        z, correlation = z.reshape(4, -1, p), rng.uniform(0.3, 0.8)
        z[:, 1:] *= np.sqrt(1 - correlation**2)
        return signal.lfilter([1], [1, -correlation], z, axis=1), None
    return z, None


def problem(seed, *, held_out=False):
    """Return the problem of a seed. With `held_out`, its families are those kept from tuning."""
    rng = np.random.default_rng([seed, 0, held_out])

    def pick(odds):
        return list(odds)[rng.choice(len(odds), p=special.softmax(np.log(list(odds.values()))))]

    count = pick({2: 22, 3: 18, 4: 12, 5: 12, 8: 10, 10: 11, 20: 11, 50: 4})
    p = pick({1: 24, 2: 22, 3: 18, 5: 16, 8: 12, 12: 4, 20: 4})
    size = pick({500: 10, 1000: 22, 2000: 26, 4000: 24, 10_000: 18})
    sampler = pick({"independent": 60, "chains": 20, "sticky": 5, "counts": 5, "weights": 10})
    structure = pick({"separable": 86, "gaussian": 8, "spherical": 6})
    mapping = pick({"plain": 48, "rotated": 46, "curved": 6}) if p > 1 else "plain"
    if structure == "gaussian":
        hidden, mapping = Gaussian(count, p, rng), "plain"
    elif structure == "spherical" and p > 1:
        hidden, mapping = Spherical(count, p, rng), "plain"
    else:
        hidden = Separable(count, p, rng, held_out)
    rotation = np.eye(p) if mapping == "plain" else stats.ortho_group.rvs(p, random_state=rng)
    units = np.exp(rng.normal(size=p))
    matrix = units[:, None] * rotation * np.exp(0.3 * rng.normal(size=p))
    bend = rng.uniform(0.05, 0.3) if mapping == "curved" else 0.0
    shift = units * rng.normal(size=p)
    return Problem(seed, count, p, size, sampler, mapping, hidden, shift, matrix, bend)
