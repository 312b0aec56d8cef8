"""Features that are faint in each factor, and plain in all their draws together."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from pmc_ref import OverlapError, fusion, product
from pmc_ref._stats.echoes import are_echoes
from pmc_ref.fusion import _choice
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._candidates import Candidate
from pmc_ref.fusion._common import FittedDraws, Term, _common_peaks
from pmc_ref.fusion._plane import fit_plane
from pmc_ref.fusion._warp import Warp
from tests.tolerance import agrees, covers


def with_bump(size, p, narrow, share, centre, sd, rng):
    """Return N(0, I), with a share of the draws about `centre` in the first `narrow` columns."""
    x = rng.normal(size=(size, p))
    rows = rng.random(size) < share
    x[rows, :narrow] = centre + sd * x[rows, :narrow]
    return x


def mean_on_a_line(share, centre, sd, count):
    u = np.linspace(-6, 6, 20_001)
    density = (1 - share) * stats.norm.pdf(u) + share * stats.norm.pdf(u, centre, sd)
    return np.average(u, weights=density**count)


def mean_of_a_bump(count):
    """Return the mean of the sum of three columns, under a power of a density with a faint bump."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 61)] * 3), axis=-1).reshape(-1, 3)
    parts = [stats.norm.pdf(grid, *law).prod(axis=1) for law in [(0, 1), (0.3, 0.3)]]
    return np.average(grid.sum(axis=1), weights=(0.97 * parts[0] + 0.03 * parts[1]) ** count)


def is_refused_or_covers(samples, h, truth, rng):
    try:
        return covers(fusion.estimate(samples, h, rng=rng), truth)
    except OverlapError:
        return True


@pytest.mark.parametrize("estimate", [product.estimate, fusion.estimate])
def test_a_thin_slanted_ridge_in_five_columns(estimate, rng):
    rotation = stats.ortho_group.rvs(5, random_state=rng)
    samples = [with_bump(3000, 5, 1, 0.03, 1.5, 0.02, rng) @ rotation for _ in range(3)]
    with suppress(OverlapError):
        result = estimate(samples, lambda x: x @ rotation[0], rng=rng)
        assert covers(result, mean_on_a_line(0.03, 1.5, 0.02, 3))
        assert not covers(result, 2.5)


@pytest.mark.parametrize("estimate", [product.estimate, fusion.estimate])
def test_ten_factors_share_a_bump_that_none_can_show(estimate, rng):
    """Each has 3% of its draws at half a standard deviation out. Its tenth power takes over."""
    samples = [with_bump(1500, 3, 3, 0.03, 0.3, 0.3, rng) for _ in range(10)]
    truth = mean_of_a_bump(10)
    with suppress(OverlapError):
        assert covers(estimate(samples, lambda x: x.sum(axis=1), rng=rng), truth)
    gaussian = fusion.gaussian_product(samples).mean.sum()
    assert not agrees(gaussian, truth, np.sqrt(3 / 15_000))


def test_the_pooled_draws_show_a_ridge_that_no_summary_holds(rng):
    """The ridge adds about 5 to one factor's log likelihood, and 60 to that of all twelve."""
    across = np.array([[0.8, 0.6], [-0.6, 0.8]])
    samples = [with_bump(2000, 2, 1, 0.03, 0.7, 0.12, rng) @ across for _ in range(12)]
    truth = mean_on_a_line(0.03, 0.7, 0.12, 12)
    with suppress(OverlapError):  # the honest error bar is worth only a few draws
        assert covers(fusion.estimate(samples, lambda x: x @ across[0], rng=rng), truth)
    gaussian = fusion.gaussian_product(samples).mean @ across[0]
    assert not agrees(gaussian, truth, np.sqrt(1 / 24_000))


def with_fit(fit_to, x, rng):
    """Return the draws `x` with the fit to some other draws, as if it were their own."""
    bounds = np.tile([-np.inf, np.inf], (x.shape[1], 1))
    return FittedDraws(x, len(x), _choice.fit_density(Blocks.deal(fit_to, len(x), 16), bounds, rng))


def test_a_ridge_is_lent_to_the_fits_that_lack_it(rng):
    """The first fit has the ridge, the second misses it, and the third factor has none."""
    draws = [with_bump(4000, 2, 1, share, 1.5, 0.03, rng) for share in (0.1, 0.1, 0)]
    without = rng.multivariate_normal(draws[1].mean(axis=0), np.cov(draws[1].T), 4000)
    samples = [
        with_fit(*pair, rng) for pair in zip([draws[0], without, draws[2]], draws, strict=True)
    ]
    x = np.array([[1.5, 0], [0, 0]])
    terms = [Term(lambda x: np.zeros(len(x)), sample.own.fit.outline) for sample in samples]
    change = sum(
        term.log_density(x) for term in _common_peaks(dict(enumerate(samples)), terms)[0].values()
    )
    bulk = stats.norm(draws[1][:, 0].mean(), draws[1][:, 0].std())
    height = -np.log1p(0.1 / 0.9 * stats.norm.pdf(0, 0, 0.03) / bulk.pdf(1.5))
    error = np.sqrt(3 / 400)  # in the log of the share and of the width, from 400 draws
    assert agrees(np.diff(change), height, error)
    assert not agrees(np.diff(change), 2 * height, error)


@pytest.mark.parametrize("p", [1, 2])
def test_a_spike_in_one_place_shows_though_the_factors_lie_apart(p, rng):
    """Each of twelve has six draws in it, on average. It holds all but 0.1% of their product."""
    samples = rng.normal(np.linspace(-0.5, 0.5, 12)[:, None, None], size=(12, 2000, p))
    is_spike = rng.random((12, 2000)) < 0.003
    samples[is_spike] = rng.normal(0.7, 0.001 ** (1 / p) / 2, (is_spike.sum(), p))
    assert is_refused_or_covers(list(samples), None, 0.7, rng)
    assert not agrees(fusion.gaussian_product(list(samples)).mean, 0.7, np.sqrt(1 / 24_000))


def test_a_shared_bump_shows_beside_a_column_whose_law_differs(rng):
    """No one shape fits these factors, and their last column looks like a ridge when pooled."""
    laws = [stats.expon(-1), stats.uniform(-1, 2), stats.laplace(), stats.gumbel_l(0.5)] * 3
    samples = [
        np.c_[with_bump(2000, 3, 3, 0.03, 0.3, 0.3, rng), law.rvs(2000, rng)] for law in laws
    ]
    truth = mean_of_a_bump(12)
    assert is_refused_or_covers(samples, lambda x: x[:, :3].sum(axis=1), truth, rng)
    assert not agrees(fusion.gaussian_product(samples).mean[:3].sum(), truth, np.sqrt(3 / 24_000))


def test_gaussian_factors_get_no_wider_error_bar_from_being_pooled(rng):
    def ratio():
        samples = [rng.normal(0.3 * rng.normal(size=2), size=(500, 2)) for _ in range(4)]
        fused = fusion.fuse(samples, rng=rng)
        apart = fusion.combine(fused.summaries, rng=rng).estimate()
        return (fused.estimate().stderr / apart.stderr).max()

    widened = sum(ratio() > 1.3 for _ in range(12))
    assert widened <= stats.binom.isf(1e-7, 12, 0.02)


def test_gaussian_factors_in_many_columns_have_no_common_peak(rng):
    """The search uses only a few of the draws, and a frame fitted to those would flatter a peak."""
    samples = {}
    for k, x in enumerate(rng.normal(size=(2, 4000, 100))):
        blocks = Blocks.deal(x, len(x), 16)
        plain = Candidate(Warp.identity(100), {}, 0.0)
        samples[k] = FittedDraws(x, len(x), _choice._fit_polynomial(plain, blocks, rng))
    terms = [Term(None, sample.own.fit.outline) for sample in samples.values()]
    assert not any(_common_peaks(samples, terms))


def test_factors_that_share_a_seed_are_not_pooled(rng):
    z = rng.normal(size=(2000, 6))
    samples = [z @ (np.eye(6) + 0.1 * rng.normal(size=(6, 6))) for _ in range(10)]
    assert are_echoes([samples[0], rng.normal(size=(500, 6)), samples[1]]) == [False, False, True]
    result = fusion.estimate(samples, rng=rng)
    assert covers(result, 0)
    assert not covers(result, 0.5)


def test_draws_on_a_bound_can_be_pooled(rng):
    """Beta(1, 9) in two columns, twice, is Beta(1, 17). Its pooled draws crowd at the corner."""
    samples = rng.beta(1, 9, size=(2, 3000, 2))
    samples[:, 0, 0] = 0
    result = fusion.estimate(list(samples), rng=rng, bounds=(0, 1))
    assert covers(result, 1 / 18)
    assert not covers(result, 1 / 10)


def ring_among_gaussians(size, rng):
    z = rng.normal(size=(size, 5))
    radii = stats.lognorm(0.15, scale=1.4).rvs(size, rng)
    z[:, :2] *= (radii / np.linalg.norm(z[:, :2], axis=1))[:, None]
    return z


def test_a_mixture_in_a_plane_finds_that_plane(rng):
    rotation = stats.ortho_group.rvs(5, random_state=rng)
    mixture, _ = fit_plane(ring_among_gaussians(3000, rng) @ rotation, 3000, -np.inf)
    means = mixture.means @ rotation.T
    # A Gaussian column's slope on the ring is known at least as well as by least squares.
    assert agrees(means[:, 2:], 0, 2 / np.sqrt(3000))
    assert not agrees(means[:, :2], 0, 2 / np.sqrt(3000))


def test_a_mixture_must_beat_its_average_with_the_smooth_fit(rng):
    def wins(x):
        blocks = Blocks.deal(x, len(x), 16)
        smooth = _choice._fit_smooth(Warp.identity(3), x, blocks, rng)
        rough = _choice._search_mixture(
            _choice.WarpStart(Warp.identity(3)), x, len(x), -np.inf, None
        )
        return _choice._beats_their_average(rough, smooth, x)

    z = rng.normal(size=(4000, 3))
    is_first = rng.random((4000, 1)) < 0.5
    assert wins(np.where(is_first, z * [1, 0.3, 1], z * [0.3, 1, 0.5] + 1))  # it is a mixture
    assert not wins(rng.gamma(3, size=(4000, 3)))


def test_fusion_keeps_the_product_out_of_a_ring_among_other_columns(rng):
    rotation = stats.ortho_group.rvs(5, random_state=rng)
    samples = [
        x @ rotation for x in [ring_among_gaussians(3000, rng), *rng.normal(size=(5, 3000, 5))]
    ]
    r = np.linspace(0.3, 3, 5000)
    weights = special.softmax(stats.lognorm(0.15, scale=1.4).logpdf(r) - 5 * r**2 / 2)
    result = fusion.estimate(samples, lambda x: ((x @ rotation[:2].T) ** 2).sum(axis=1), rng=rng)
    assert covers(result, weights @ r**2)
    assert not covers(result, 2 / 6)  # which Gaussians would give
