"""The mixture class against SciPy's densities, and its EM step against known mixtures."""

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref._stats.mixtures import Mixture
from tests.tolerance import FALSE_ALARM, agrees

WEIGHTS, MEANS = np.array([0.3, 0.7]), np.array([[-6.0, 0], [6, 1]])
COVS = np.array([[[1, 0.5], [0.5, 1]], [[2, -1], [-1, 1]]])


@pytest.mark.parametrize("df", [3, np.inf])
def test_the_density_and_the_draws_match_scipy(df, rng):
    mixture = Mixture(WEIGHTS, MEANS, COVS, df)
    x = mixture.sample(4000, rng=rng)
    parts = [stats.multivariate_t(m, c, df=df).logpdf(x) for m, c in zip(MEANS, COVS, strict=True)]
    assert np.allclose(mixture.log_density(x), special.logsumexp(parts, 0, WEIGHTS[:, None]))

    def cdf(v, means=MEANS[:, 0]):
        return stats.t.cdf(v[:, None], df, means, np.sqrt(COVS[:, 0, 0])) @ WEIGHTS

    assert stats.kstest(x[:, 0], cdf).pvalue > FALSE_ALARM
    assert stats.kstest(x[:, 0] + 0.5, cdf).pvalue < FALSE_ALARM


@pytest.mark.parametrize("df", [5, np.inf])
def test_em_climbs_to_the_mixture_that_made_the_draws(df, rng):
    n = 5000
    x = Mixture(WEIGHTS, MEANS, COVS, df).sample(n, rng=rng)
    mixture, climb = Mixture(np.full(2, 0.5), MEANS / 2, np.array([4 * np.eye(2)] * 2), df), []
    for _ in range(20):
        mixture, likelihood = mixture.em_step(x)
        climb.append(likelihood)
    assert (np.diff(climb) > -1e-6).all()
    assert agrees(mixture.weights, WEIGHTS, np.sqrt(0.21 / n))
    variances, sizes = np.diagonal(COVS, axis1=1, axis2=2), n * WEIGHTS[:, None]
    assert agrees(mixture.means, MEANS, np.sqrt(5 / 3 * variances / sizes))
    assert agrees(np.diagonal(mixture.covs, 0, 1, 2), variances, variances * np.sqrt(4 / sizes))


def test_a_count_is_a_repeated_point(rng):
    x, counts = rng.normal(0, 5, (50, 2)), rng.integers(1, 5, 50)
    mixture = Mixture(WEIGHTS, MEANS, COVS, 4)
    counted, repeated = mixture.em_step(x, counts, 2), mixture.em_step(x.repeat(counts, 0), 1, 2)
    assert np.allclose(counted[0].covs, repeated[0].covs)
    assert np.isclose(counted[1], repeated[1])


def test_a_long_product_keeps_a_light_mode():
    """Each later factor has two wide parts, so it doubles the components of every mode."""
    ones = np.ones((2, 1, 1))
    product = Mixture(np.array([0.999, 0.001]), np.array([[-5.0], [5]]), 0.01 * ones)
    for _ in range(12):
        product = product.times(Mixture(np.full(2, 0.5), np.array([[-1.0], [1]]), 100 * ones))
    # The later factors are symmetric about zero, so they leave the modes' weights as they were.
    assert np.isclose(product.weights @ (product.means[:, 0] > 0), 0.001, rtol=0.01)
