"""Products with known moments. Every truth is a closed form or a quadrature, never our code."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy import signal, special, stats

from benchmarks import published

SIZE = 10_000


@dataclass(frozen=True)
class Problem:
    name: str
    draw: Callable  # rng -> the list of factors
    truth: np.ndarray  # E[x] and E[x²], shape (2, p)
    bounds: list | None = None
    discrete: bool = False
    published: dict = field(default_factory=dict)  # method -> MSE for x and for x²
    densities: list | None = None  # one-dimensional factors' densities, for the efficiency bound
    grid: np.ndarray | None = None


def two_moments(x):
    return np.stack([x, x**2], axis=1)


def on_grid(points, density):
    return np.einsum("n,nij->ij", density / density.sum(), two_moments(points))


def midpoints(low, high, count=400_000):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def independent(laws, sizes=None):
    sizes = sizes or [SIZE] * len(laws)
    return lambda rng: [
        law.rvs(size=size, random_state=rng) for law, size in zip(laws, sizes, strict=True)
    ]


def published_grid():
    """Upstream's 22 scenarios, with the errors that it published."""
    problems = []
    for name, (laws, *errors) in published.SCENARIOS.items():
        bounds = [(0, 1)] if name.startswith("beta") else None
        low, high = bounds[0] if bounds else (-9, 9)
        if name == "dimension_2":
            problem = plane(name, laws, high)
        else:
            problem = line(name, laws, low, high, bounds=bounds)
            densities = [law.pdf for law in laws]
            problem = replace(problem, densities=densities, grid=midpoints(low, high, 20_000))
        by_method = dict(zip(published.METHODS, np.transpose(errors), strict=True))
        problems.append(replace(problem, published=by_method))
    return problems


def line(name, laws, low, high, *, draw=None, bounds=None):
    x = midpoints(low, high)
    truth = on_grid(x[:, None], np.prod([law.pdf(x) for law in laws], axis=0))
    return Problem(name, draw or independent(laws), truth, bounds)


def lattice(name, laws):
    x = np.arange(200.0)
    truth = on_grid(x[:, None], np.prod([law.pmf(x) for law in laws], axis=0))
    return Problem(name, independent(laws), truth, discrete=True)


def plane(name, laws, reach):
    axis = midpoints(-reach, reach, 700)
    x = np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)
    return Problem(name, independent(laws), on_grid(x, np.prod([f.pdf(x) for f in laws], axis=0)))


class Banana:
    def __init__(self, bend, shift):
        self.bend, self.shift = bend, np.array(shift)

    def rvs(self, size, random_state):
        a, b = random_state.normal(size=(2, size))
        return np.column_stack([a, 0.5 * b + self.bend * a**2]) + self.shift

    def pdf(self, x):
        a, b = (x - self.shift).T
        return stats.norm.pdf(a) * stats.norm.pdf(b, self.bend * a**2, 0.5)


class TwoBlobs:
    def __init__(self, weight, first, second):
        self.weight, self.centres = weight, np.array([first, second])

    def rvs(self, size, random_state):
        which = (random_state.random(size) > self.weight).astype(int)
        return random_state.normal(self.centres[which], 0.7)

    def pdf(self, x):
        blobs = stats.norm.pdf(x[:, None], self.centres, 0.7).prod(axis=2)
        return blobs @ [self.weight, 1 - self.weight]


def autoregression(rng, shape, rho):
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def gaussians(name, count, p, *, noise=None):
    """Shards of a linear model: unequal covariances, and means that differ by chance."""
    setup = np.random.default_rng([count, p])
    covs = stats.wishart(3 * p + 5, np.eye(p) / (3 * p + 5)).rvs(count, random_state=setup)
    roots = np.linalg.cholesky(covs)
    means = 1 + 0.7 * np.einsum("kij,kj->ki", roots, setup.normal(size=(count, p)))
    precisions = np.linalg.inv(covs)
    cov = np.linalg.inv(precisions.sum(axis=0))
    mean = cov @ np.einsum("kij,kj->i", precisions, means)
    noise = noise or (lambda rng: rng.normal(size=(count, SIZE, p)))

    def draw(rng):
        return [m + z @ root.T for m, z, root in zip(means, noise(rng), roots, strict=True)]

    return Problem(name, draw, np.array([mean, mean**2 + np.diag(cov)]))


def log_gammas(name, count, p, shape):
    """Shards of a Poisson model, skewed by about shape^(-1/2), with the coordinates mixed."""
    setup = np.random.default_rng([count, p])
    shapes = 1.0 + setup.poisson(shape, size=(count, p))
    mixing = stats.ortho_group.rvs(p, random_state=setup) if p > 1 else np.ones((1, 1))

    def draw(rng):
        return [np.log(rng.gamma(a, 1 / shape, size=(SIZE, p))) @ mixing for a in shapes]

    mean = (special.digamma(shapes.sum(axis=0)) - np.log(count * shape)) @ mixing
    variance = special.polygamma(1, shapes.sum(axis=0)) @ mixing**2
    return Problem(name, draw, np.array([mean, mean**2 + variance]))


def spherical_t(name, p, df):
    """Two multivariate t factors, a unit apart along the first axis."""
    shift = np.eye(p)[0]
    laws = [stats.multivariate_t(centre, df=df) for centre in (0 * shift, shift)]
    along, across = np.meshgrid(midpoints(-30, 30, 1500), midpoints(0, 30, 750))
    density = across ** (p - 2)
    for centre in (0, 1):
        density = density * (1 + ((along - centre) ** 2 + across**2) / df) ** (-(df + p) / 2)
    square = np.full(p, np.average(across**2, weights=density) / (p - 1))
    square[0] = np.average(along**2, weights=density)
    return Problem(name, independent(laws), np.array([shift / 2, square]))


def crossed_humps(name, count, p, gap):
    """Each factor has two unit normal humps, `gap` apart in a direction of its own."""
    steps = np.random.default_rng([count, p]).normal(size=(count, 1, p))
    centres = gap * steps / np.linalg.norm(steps, axis=2, keepdims=True) * [[-0.3], [0.7]]
    # The product is a mixture too, with one hump for each choice of the factors' humps.
    choices = np.array(list(itertools.product(*centres)))
    means = choices.mean(axis=1)
    weights = special.softmax(-((choices - means[:, None]) ** 2).sum(axis=(1, 2)) / 2)

    def draw(rng):
        return [rng.normal(pair[rng.integers(2, size=SIZE)]) for pair in centres]

    return Problem(name, draw, np.array([weights @ means, weights @ means**2 + 1 / count]))


def cubes(name, p):
    """Two uniform factors on the unit cube."""
    return Problem(
        name, lambda rng: list(rng.random((2, SIZE, p))), np.outer([1 / 2, 1 / 3], np.ones(p))
    )


def own_problems():
    """Edges, curves, heavy tails, chains, near-Gaussians and lattices, in 1 to 20 dimensions."""
    positive = [(0, np.inf)]
    gammas = [stats.gamma(3), stats.gamma(5, scale=0.5)]

    def gamma_chains(rng):
        return [law.ppf(special.ndtr(autoregression(rng, (4, 2500, 1), 0.8))) for law in gammas]

    def gaussian_chains(rng):
        return [autoregression(rng, (4, 2500, 3), 0.9) for _ in range(4)]

    def sticky_chains(rng):  # each draw is kept about ten times, as after rejections
        moves = rng.random((2, SIZE)) < 0.1
        return [rng.normal(size=(SIZE, 5))[np.cumsum(moved)] for moved in moves]

    def one_seed(rng):
        return [rng.normal(size=(SIZE, 4))] * 3

    unequal = independent(gammas, [2_000, 30_000])
    normal_2d = stats.multivariate_normal([0.8, 0.3], [[1, 0.3], [0.3, 0.7]])
    return [
        line("edge_exponentials", [stats.expon(), stats.expon(scale=0.5)], 0, 30, bounds=positive),
        line("edge_uniform_normal", [stats.uniform(), stats.norm(1.2, 0.5)], 0, 1),
        line("skewed_three", [*gammas, stats.lognorm(0.6, scale=2)], 0, 40, bounds=positive),
        line("heavy_near", [stats.t(3), stats.t(3, 1.5)], -300, 300),
        line("heavy_distant", [stats.t(4), stats.t(4, 6)], -300, 300),
        line("cauchy_normal", [stats.cauchy(), stats.norm(1, 1.5)], -30, 30),
        line("chains_gamma", gammas, 0, 40, draw=gamma_chains, bounds=positive),
        line("unequal_sizes", gammas, 0, 40, draw=unequal, bounds=positive),
        lattice("discrete_poisson", [stats.poisson(3), stats.poisson(6)]),
        plane("curved_bananas", [Banana(0.5, [0, 0]), Banana(-0.3, [0.5, 1])], 7),
        plane("curved_normal", [Banana(0.7, [0, -0.5]), normal_2d], 7),
        plane("blobs_2d", [TwoBlobs(0.7, [-1, -1], [2, 1]), TwoBlobs(0.4, [-1, 0], [1, 2])], 7),
        spherical_t("heavy_3d", 3, 6),
        crossed_humps("crossed_humps_5d", 4, 5, 3),
        cubes("edge_cubes_3d", 3),
        gaussians("chains_gaussian_3d", 4, 3, noise=gaussian_chains),
        gaussians("chains_sticky_5d", 2, 5, noise=sticky_chains),
        gaussians("shared_seed_4d", 3, 4, noise=one_seed),
        gaussians("gaussian_20d", 3, 20),
        log_gammas("nearly_gaussian_1d", 2, 1, 200),
        log_gammas("nearly_gaussian_k8", 8, 1, 40),
        log_gammas("nearly_gaussian_5d", 4, 5, 60),
        log_gammas("nearly_gaussian_20d", 2, 20, 100),
    ]


def magic_model(path):
    """The MAGIC telescope's logistic regression: signed rows, so the likelihood is σ(rows @ β).

    The data are R. Bock's, at https://archive.ics.uci.edu/dataset/159/magic+gamma+telescope.
    """
    table = np.loadtxt(path, delimiter=",", converters={10: lambda label: label == "g"})
    features = np.column_stack([np.ones(len(table)), stats.zscore(table[:, :10])])
    return features * (2 * table[:, 10:] - 1)


def logistic_proposal(rows, prior_variance):
    """A log posterior, and a t distribution about its mode that is a little wider."""

    def log_density(beta):
        parts = np.array_split(beta, 1 + len(beta) * len(rows) // 200_000)
        likelihood = [-np.log1p(np.exp(-(part @ rows.T))).sum(axis=1) for part in parts]
        return np.concatenate(likelihood) - (beta**2).sum(axis=1) / (2 * prior_variance)

    mode = np.zeros(rows.shape[1])
    for _ in range(30):  # Newton's method
        miss = special.expit(-rows @ mode)
        hessian = (rows.T * miss * (1 - miss)) @ rows + np.eye(len(mode)) / prior_variance
        mode += np.linalg.solve(hessian, rows.T @ miss - mode / prior_variance)
    return log_density, stats.multivariate_t(mode, np.linalg.inv(hessian), df=30)


def magic_truth(path, cache):
    """The full-data posterior mean, by importance sampling."""
    file = Path(cache) / "magic_truth.npy"
    if not file.exists():
        log_density, proposal = logistic_proposal(magic_model(path), 4.0)
        x = proposal.rvs(100_000, random_state=np.random.default_rng(0))
        x = np.concatenate([x, 2 * proposal.loc - x])  # antithetic pairs
        np.save(file, special.softmax(log_density(x) - proposal.logpdf(x)) @ x)
    return np.load(file)


def magic_shards(path, run, cache, size=40_000, thin=3):
    """Ten shards' chains (4, size / 4, 11), by independence Metropolis, kept in `cache`."""
    file = Path(cache) / f"magic_{run}.npy"
    if not file.exists():
        rows, rng, shards = magic_model(path), np.random.default_rng([19020, run]), []
        for members in np.random.default_rng(91001).permutation(len(rows)).reshape(10, -1):
            log_density, proposal = logistic_proposal(rows[members], 40.0)
            x = proposal.rvs(thin * size + 200, random_state=rng)
            weights, log_u = log_density(x) - proposal.logpdf(x), -rng.exponential(size=len(x))
            state = np.zeros(len(x), dtype=int)
            for i in range(1, len(x)):
                state[i] = i if log_u[i] < weights[i] - weights[state[i - 1]] else state[i - 1]
            shards.append(x[state[200::thin]].reshape(4, size // 4, -1))
        np.save(file, shards)
    return list(np.load(file))
