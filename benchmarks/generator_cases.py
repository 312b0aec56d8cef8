"""Every generator of ``scipy.stats`` and ``numpy.random``, beside the law that it claims."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete  # the examples of SciPy's own tests

#: An extreme case multiplies one parameter of an ordinary case, or all of them, by one of these.
FACTORS = (1e-2, 1e2, 1e5)


class Case(NamedTuple):
    name: str
    draw: Callable[[int, np.random.Generator], Any]
    law: Any  # a frozen distribution


def variations(parameters):
    """Yield the ordinary parameters, and then extreme ones. Whole numbers stay whole."""

    def times(value, factor):
        if isinstance(value, int):
            return max(round(value * factor), 1) if value > 0 else round(value * factor)
        return float(f"{value * factor:.3g}") if np.isscalar(value) else value

    yield parameters
    everything = [range(len(parameters))] * (len(parameters) > 1)
    for factor in FACTORS:
        for chosen in [[j] for j in range(len(parameters))] + everything:
            yield tuple(times(v, factor) if j in chosen else v for j, v in enumerate(parameters))


def is_valid(law):
    return not np.isnan(law.support()).any()


def spelled(parameters):
    return ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in parameters)


def own(name, law):
    def draw(n, rng):
        x = law.rvs(size=n, random_state=rng)
        return np.column_stack(x) if isinstance(x, tuple) else x

    return Case(name, draw, law)


def scipy_univariate():
    for family, ordinary in distcont + distdiscrete:
        if isinstance(family, str):
            make, is_circular = getattr(stats, family), family == "vonmises"
            for shapes in variations(tuple(ordinary)):
                if is_valid(law := make(*shapes)):
                    case = own(f"stats.{family}({spelled(shapes)})", law)
                    # The density of vonmises repeats along the line. Its draws lie in one period.
                    yield case._replace(law=stats.vonmises_line(*shapes)) if is_circular else case
            if isinstance(make, stats.rv_continuous) and not is_circular:
                name = f"stats.{family}({spelled([*ordinary, 'loc=1', 'scale=2'])})"
                yield own(name, make(*ordinary, loc=1, scale=2))


def scipy_classes():
    """The newer interface, where this version of SciPy has the class."""
    for family, parameters, law in [
        ("Normal", {"mu": 1, "sigma": 2}, stats.norm(1, 2)),
        ("Uniform", {"a": -1, "b": 3}, stats.uniform(-1, 4)),
        ("Logistic", {}, stats.logistic()),
        ("Binomial", {"n": 100, "p": 0.3}, stats.binom(100, 0.3)),
    ]:
        if hasattr(stats, family):
            sample = getattr(stats, family)(**parameters).sample
            yield Case(f"stats.{family}", lambda n, rng, f=sample: f(n, rng=rng), law)


def scipy_multivariate():
    """Vectors are judged whole. A matrix is judged by a function of it whose law is known."""
    tight = [[1, 0.9999], [0.9999, 1]]
    for family, *variants in [
        ("dirichlet", ([1, 2, 3],), ([0.05] * 3,), ([1e4, 1e4, 0.5],)),
        ("multinomial", (10, [0.2, 0.3, 0.5]), (10**6, [1e-6, 0.5, 0.5 - 1e-6])),
        ("multivariate_hypergeom", ([5, 8, 12], 10), ([10**6, 10, 10**5], 10**4)),
        ("multivariate_normal", ([0, 1], [[2, 1], [1, 3]]), ([0, 0], tight)),
        ("multivariate_t", ([0, 1], [[2, 1], [1, 3]], 5), ([0, 0], tight, 0.5)),
        ("normal_inverse_gamma", (1, 2, 3, 4), (0, 0.01, 0.2, 1)),
        ("vonmises_fisher", ([0, 0.6, 0.8], 5), ([0.5] * 4, 1e4), ([0.6, 0.8], 0.01)),
    ]:
        for parameters in variants:
            yield own(f"stats.{family}({spelled(parameters)})", getattr(stats, family)(*parameters))

    def corner(x):
        return x[:, -1, -1]

    table = ([30, 50], [20, 25, 35])
    for family, parameters, function, law in [
        ("wishart", (5, np.eye(3)), corner, stats.chi2(5)),
        ("wishart", (2.1, np.eye(3)), corner, stats.chi2(2.1)),
        ("invwishart", (5, np.eye(3)), corner, stats.invgamma(1.5, scale=0.5)),
        ("invwishart", (2.2, np.eye(3)), corner, stats.invgamma(0.1, scale=0.5)),
        ("matrix_normal", (np.ones((2, 3)), 4, 9), corner, stats.norm(1, 6)),
        ("matrix_t", (np.zeros((2, 3)), 1, 1, 4), corner, stats.t(4, scale=0.5)),
        ("ortho_group", (4,), corner, stats.beta(1.5, 1.5, -1, 2)),
        ("special_ortho_group", (3,), corner, stats.uniform(-1, 2)),
        ("unitary_group", (3,), lambda x: np.abs(corner(x)) ** 2, stats.beta(1, 2)),
        ("uniform_direction", (3,), lambda x: x[:, -1], stats.uniform(-1, 2)),
        ("random_table", table, corner, stats.hypergeom(80, 50, 35)),
    ]:
        if hasattr(stats, family):
            frozen = getattr(stats, family)(*parameters)
            scalars = [v for v in parameters if np.isscalar(v)]
            name = f"stats.{family}({spelled(scalars)}), last entry"
            yield Case(
                name, lambda n, rng, f=function, d=frozen: f(d.rvs(size=n, random_state=rng)), law
            )


#: For each method: ordinary parameters, the law that they give, and further extreme ones.
NUMPY = {
    "beta": ((2.0, 3.0), stats.beta, (1e-3, 1e-3), (1e-3, 1.0)),
    "binomial": ((100, 0.3), stats.binom, (10**12, 0.5), (10**17, 1e-17), (2**52, 0.5)),
    "chisquare": ((3.0,), stats.chi2),
    "exponential": ((2.0,), lambda s: stats.expon(scale=s)),
    "f": ((5.0, 7.0), stats.f),
    "gamma": ((2.5, 2.0), lambda a, s: stats.gamma(a, scale=s)),
    "geometric": ((0.2,), stats.geom, (1e-12,), (0.999,)),
    "gumbel": ((1.0, 2.0), stats.gumbel_r),
    "hypergeometric": ((30, 50, 20), lambda a, b, n: stats.hypergeom(a + b, a, n)),
    "laplace": ((1.0, 2.0), stats.laplace),
    "logistic": ((1.0, 2.0), stats.logistic),
    "lognormal": ((0.5, 0.8), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "logseries": ((0.6,), stats.logser, (0.9999,)),
    "negative_binomial": ((5.0, 0.3), stats.nbinom, (0.5, 1e-9)),
    "noncentral_chisquare": ((3.0, 2.0), stats.ncx2),
    "noncentral_f": ((5.0, 7.0, 2.0), stats.ncf),
    "normal": ((1.0, 2.0), stats.norm),
    "pareto": ((3.0,), stats.lomax, (1e14,)),
    "poisson": ((4.0,), stats.poisson, (1e10,), (1e14,)),
    "power": ((3.0,), stats.powerlaw),
    "rayleigh": ((2.0,), lambda s: stats.rayleigh(scale=s)),
    "standard_cauchy": ((), stats.cauchy),
    "standard_exponential": ((), stats.expon),
    "standard_gamma": ((0.7,), stats.gamma, (1e9,)),
    "standard_normal": ((), stats.norm),
    "standard_t": ((4.0,), stats.t),
    "triangular": ((-1.0, 0.5, 3.0), lambda a, c, b: stats.triang((c - a) / (b - a), a, b - a)),
    "uniform": ((-1.0, 3.0), lambda a, b: stats.uniform(a, b - a)),
    "vonmises": ((0.0, 4.0), lambda mu, k: stats.vonmises_line(k), (0.0, 1e-9), (0.0, 1e8)),
    "wald": ((2.0, 3.0), lambda m, s: stats.invgauss(m / s, scale=s), (1e8, 1.0)),
    "weibull": ((1.5,), stats.weibull_min),
    "zipf": ((2.5,), stats.zipf, (1.3,)),
}
NUMPY_VECTORS = [
    ("dirichlet", ([1, 2, 3],), stats.dirichlet),
    ("dirichlet", ([0.05] * 3,), stats.dirichlet),
    ("multinomial", (10, [0.2, 0.3, 0.5]), stats.multinomial),
    ("multivariate_normal", ([0, 1], [[2, 1], [1, 3]]), stats.multivariate_normal),
    ("multivariate_hypergeometric", ([5, 8, 12], 10), stats.multivariate_hypergeom),
]


def numpy_method(kind, method, parameters, law, **options):
    def draw(n, rng):
        source = rng if kind == "Generator" else np.random.RandomState(rng.integers(2**32))
        return getattr(source, method)(*parameters, size=n, **options)

    keywords = [f"{key}={getattr(value, '__name__', value)}" for key, value in options.items()]
    return Case(f"{kind}.{method}({spelled([*parameters, *keywords])})", draw, law)


def numpy_cases():
    for kind in ("Generator", "RandomState"):
        for method, (ordinary, make, *further) in NUMPY.items():
            for parameters in [*variations(ordinary), *further]:
                if is_valid(law := make(*parameters)):
                    yield numpy_method(kind, method, parameters, law)
        for method, parameters, make in NUMPY_VECTORS:
            if hasattr(getattr(np.random, kind), method):
                yield numpy_method(kind, method, parameters, make(*parameters))
        yield numpy_method(kind, "random", (), stats.uniform())
        integers = "integers" if kind == "Generator" else "randint"
        for dtype, high in [(bool, 2), (np.uint8, 171), (np.int16, 21_846), (np.int64, 3 * 2**30)]:
            yield numpy_method(kind, integers, (high,), stats.randint(0, high), dtype=dtype)
        yield numpy_method(
            kind, "choice", (4,), stats.binom(3, 0.5), p=[1 / 8, 3 / 8, 3 / 8, 1 / 8]
        )
    for method, parameters, law in [
        ("random", (), stats.uniform()),
        ("standard_normal", (), stats.norm()),
        ("standard_exponential", (), stats.expon()),
        *(("standard_gamma", (a,), stats.gamma(a)) for a in (0.02, 2.5, 1e4, 1e7)),
    ]:
        yield numpy_method("Generator", method, parameters, law, dtype=np.float32)

    def numbered(orders):
        """Number the 120 orders of five things by their Lehmer codes."""
        later_smaller = np.triu(orders[:, :, np.newaxis] > orders[:, np.newaxis]).sum(axis=2)
        return later_smaller @ [24, 6, 2, 1, 0]

    shuffles = {
        "permutation": lambda n, rng: [rng.permutation(5) for _ in range(n)],  # shuffles a copy
        "permuted": lambda n, rng: rng.permuted(np.tile(np.arange(5), (n, 1)), axis=1),
    }
    for method, f in shuffles.items():
        law = stats.randint(0, 120)
        yield Case(f"Generator.{method}", lambda n, rng, f=f: numbered(np.array(f(n, rng))), law)
    yield Case("Generator.bytes", lambda n, rng: list(rng.bytes(n)), stats.randint(0, 256))


def all_cases():
    """Return the cases by name."""
    groups = (scipy_univariate, scipy_classes, scipy_multivariate, numpy_cases)
    return {case.name: case for group in groups for case in group()}
