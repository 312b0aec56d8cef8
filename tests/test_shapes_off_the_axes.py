"""Factors whose shapes lie along no axis: cusps, rings, peaks, ridges and curved gaps."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import special, stats

from benchmarks import composites, solids
from pmc_ref import OverlapError, fusion, metropolis, product
from pmc_ref._stats.peak_search import find_peak
from pmc_ref._stats.peaks import log_gaussian
from pmc_ref._stats.quantiles import quantile_errors
from pmc_ref._stats.weights import systematic_resample
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._candidates import best_candidate
from pmc_ref.fusion._fitted import Integrand
from pmc_ref.fusion._splines import SplineFit
from pmc_ref.fusion._storage import MAX_KNOTS
from pmc_ref.fusion._warp import Warp
from tests.tolerance import FALSE_ALARM, agrees, covers

both = pytest.mark.parametrize("estimate", [product.estimate, fusion.estimate])


def spherical(radii, p, rng):
    z = rng.normal(size=(len(radii), p))
    return z * (radii / np.linalg.norm(z, axis=1))[:, None]


def squared_radius(x):
    return (x**2).sum(axis=1)


def with_peak(size, p, narrow, sd, rng):
    """Return N(0, I), with 5% of the draws about 1.5 in the first `narrow` columns."""
    x = rng.normal(size=(size, p))
    x[: size // 20, :narrow] = 1.5 / np.sqrt(narrow) + sd * x[: size // 20, :narrow]
    return rng.permutation(x)


@pytest.mark.parametrize("name", solids.TUNING | solids.HELD_OUT | composites.SHAPES)
def test_the_draws_of_a_benchmark_shape_follow_its_density(name, rng):
    shape = (solids.TUNING | solids.HELD_OUT | composites.SHAPES)[name](2, rng)
    draws = np.tanh(shape.from_scores(rng.normal(size=(10_000, 2)))) ** 2
    proposal = stats.multivariate_t(shape=np.eye(2), df=1)
    x = proposal.rvs(40_000, random_state=rng)
    terms = np.exp(shape.logpdf(x) - proposal.logpdf(x))[:, None] * np.tanh(x) ** 2
    error = np.hypot(stats.sem(terms), stats.sem(draws))
    assert agrees(terms.mean(axis=0), draws.mean(axis=0), error)
    assert not agrees(1.5 * terms.mean(axis=0), draws.mean(axis=0), error)


def test_fusion_follows_a_cusp_at_the_centre(rng):
    """Four factors exp(-|x|) in three columns give a radius that is Gamma(3, 1/4)."""
    samples = [spherical(rng.gamma(3, size=6000), 3, rng) for _ in range(4)]
    result = fusion.estimate(samples, squared_radius, rng=rng)
    assert covers(result, 12 / 16)
    assert not covers(result, 2 * 12 / 16)


@both
def test_balls_multiply_to_a_ball(estimate, rng):
    samples = [spherical(rng.random(4000) ** (1 / 3), 3, rng) for _ in range(4)]
    try:
        result = estimate(samples, squared_radius, rng=rng)
    except OverlapError:
        assert estimate is product.estimate  # fusion has a model for them
    else:
        assert covers(result, 3 / 5)
        assert not covers(result, 3 / 5 / 4)  # which Gaussians would give


@both
def test_the_product_is_not_put_in_the_hole_of_a_ring(estimate, rng):
    radius = stats.lognorm(0.1, scale=1.5)
    samples = [spherical(radius.rvs(2000, rng), 3, rng), *rng.normal(size=(5, 2000, 3))]
    r = np.linspace(0.5, 3, 5000)
    truth = np.average(r**2, weights=radius.pdf(r) * np.exp(-5 * r**2 / 2))
    with suppress(OverlapError):
        result = estimate(samples, squared_radius, rng=rng)
        assert covers(result, truth)
        assert not covers(result, 3 / (5 + 3 / radius.moment(2)))  # which Gaussians would give


@both
def test_a_shared_peak_inside_the_bulk(estimate, rng):
    samples = [with_peak(1500, 4, 4, 0.05, rng) for _ in range(3)]
    # The peak's cube outweighs all else more than a million times.
    with suppress(OverlapError):
        result = estimate(samples, rng=rng)
        assert covers(result, 0.75)
        assert not covers(result, 0)


@pytest.mark.parametrize(("p", "narrow"), [(2, 1), (3, 1), (5, 1), (3, 3), (8, 8), (6, 3)])
def test_a_turned_peak_or_ridge_is_found(p, narrow, rng):
    rotation = stats.ortho_group.rvs(p, random_state=rng)
    z = with_peak(6000, p, narrow, 0.03, rng) @ rotation
    peak = find_peak(z, log_gaussian(z), 1)
    assert len(peak.axes) == narrow
    assert agrees(peak.sd, 0.03, 0.03 / np.sqrt(300 * narrow))  # twice the variance of 300 draws
    assert agrees(peak.share, 0.05, np.sqrt(0.05 / 6000))


def test_a_peak_in_some_columns_beside_a_shell_in_the_others(rng):
    """The square of 0.95 N(0, I) + 0.05 N(m, 0.1² I) is a mixture of three Gaussians."""
    radius, rotation = stats.lognorm(0.25, scale=2), stats.ortho_group.rvs(7, random_state=rng)
    samples = [
        np.hstack([with_peak(3000, 3, 3, 0.1, rng), spherical(radius.rvs(3000, rng), 4, rng)])
        for _ in range(2)
    ]
    summaries = [fusion.summarize(x @ rotation, rng=rng) for x in samples]
    sent = [fusion.Summary.from_json(summary.to_json()) for summary in summaries]
    assert [summary.to_json() for summary in sent] == [s.to_json() for s in summaries]
    centre = 1.5 / np.sqrt(3)
    overlaps = stats.norm.pdf([0, centre, 0], scale=np.sqrt([2, 1.01, 0.02])) ** 3
    masses = overlaps * [0.95**2, 2 * 0.95 * 0.05, 0.05**2]
    truth = np.average([0, centre / 1.01, centre], weights=masses)
    result = fusion.combine(sent, rng=rng).estimate(lambda x: x @ rotation[:3].mean(axis=0))
    assert covers(result, truth)
    assert not covers(result, 0.05 * centre)  # which fits without the peak would give


@pytest.mark.parametrize(("law", "narrow"), [(stats.cauchy, 1), (stats.laplace, 2)])
def test_the_integral_finds_a_very_narrow_peak_that_the_fits_have(law, narrow, rng):
    """A fifth of each factor is 0.001 wide about 6. Its square holds over 99% of the product."""
    samples = law.rvs(size=(2, 3000, 4), random_state=rng)
    samples[:, :600, :narrow] = rng.normal(6, 0.001, (2, 600, narrow))
    samples = [rng.permutation(x) for x in samples]
    integrand = Integrand([fusion.summarize(x, rng=rng) for x in samples], [], None)
    points = integrand.integrate(rng)
    assert points.weights @ (np.abs(points.x[:, 0] - 6) < 0.01) > 0.9


@pytest.mark.parametrize("p", [1, 5])
def test_a_peak_between_the_knots_of_a_spline_is_not_lost(p, rng):
    """A twentieth of each factor is 0.001 wide about 4. Its cube holds over 99% of the product."""
    samples = rng.standard_cauchy((3, 3000, p))
    samples[:, :150, 0] = rng.normal(4, 0.001, (3, 150))
    summaries = [fusion.summarize(rng.permutation(x), rng=rng) for x in samples]
    points = Integrand(summaries, [], None).integrate(rng)
    assert points.weights @ (abs(points.x[:, 0] - 4) < 0.01) > 0.5
    with suppress(OverlapError):
        median = fusion.fuse([rng.permutation(x) for x in samples], rng=rng).quantiles([0.5])
        assert abs(median.value[0, 0] - 4) < 0.01


def test_a_spline_has_knots_enough_to_place_a_very_narrow_peak(rng):
    """A product of K like factors is √K times narrower, so it feels where the spline's top is."""
    u = rng.laplace(size=3000)
    u[:600] = rng.normal(4, 1e-4, 600)
    knots = SplineFit(u, Blocks.deal(u[:, None], len(u), 1), -np.inf, np.inf).spline.knots
    assert (abs(knots - 4) < 2e-4).sum() >= 6


def test_a_spline_of_many_narrow_peaks_still_fits_in_a_file(rng):
    u = rng.normal(rng.choice(rng.normal(size=40), 200_000), 1e-5)
    u[::5] = rng.normal(size=40_000)
    fit = SplineFit(u, Blocks.deal(u[:, None], len(u), 1), -np.inf, np.inf)
    assert len(fit.knots) <= MAX_KNOTS


def test_the_outline_of_a_warped_mixture_shows_the_modes_of_its_splines(rng):
    x = rng.normal(size=(4000, 3))
    x[:, 0] = rng.laplace(rng.choice([-8, 0, 8], 4000))
    x[rng.random(4000) < 0.1, 1:] *= 0.03
    summary = fusion.summarize(x, rng=rng)
    assert summary.method.startswith("warped mixture")
    outline = summary._fit.outline
    shares = [outline.weights @ (abs(outline.means[:, 0] - mode) < 2) for mode in (-8, 0, 8)]
    assert min(shares) > 0.25


def test_a_spline_of_very_narrow_peaks_has_unit_mass(rng):
    for _ in range(20):
        peaks = rng.normal(rng.choice(rng.normal(4, 0.03, 3), 3000), 1e-4)
        u = np.where(rng.random(3000) < 0.2, peaks, rng.normal(size=3000))
        spline = SplineFit(u, Blocks.deal(u[:, None], len(u), 1), -np.inf, np.inf).spline
        assert spline.masses.sum() == pytest.approx(1, abs=0.03)  # the quadrature, at worst


def test_a_small_peak_is_found_wherever_its_draws_stand_in_the_list(rng):
    z = rng.normal(size=(3000, 5))
    z[1:600:20] = 0.3 + 0.02 * z[1:600:20]  # no even stride through the draws meets them
    peak = find_peak(z, log_gaussian(z), 1)
    assert agrees(peak.centre @ peak.axes, 0.3, 0.02 / np.sqrt(30))


def test_gaussian_draws_seldom_show_a_peak_even_if_they_stick(rng):
    runs = [z.repeat(rng.geometric(0.3, 300), axis=0) for z in rng.normal(size=(60, 300, 3))]
    found = sum(find_peak(z, log_gaussian(z), 1) is not None for z in runs)
    assert found <= stats.binom.isf(FALSE_ALARM, len(runs), 0.01)


@pytest.mark.parametrize("sampler", ["Metropolis", "resampling"])
def test_copies_that_depend_on_the_place_make_no_peak(sampler, rng):
    """Both repeat the draws near the mode most, so the distinct draws are far from Gaussian."""

    def draws():
        if sampler == "Metropolis":
            return metropolis.sample(log_gaussian, [0], 5000, rng=rng).draws.reshape(-1, 1), 5
        z = rng.normal(0, 1.6, (10_000, 1))
        weights = np.exp(log_gaussian(z) - log_gaussian(z / 1.6))
        return z[systematic_resample(weights, len(z))], 1.3

    def has_peak(z, time):
        return find_peak(z, log_gaussian(z), time) is not None

    runs = [draws() for _ in range(6)]
    most = stats.binom.isf(FALSE_ALARM, len(runs), 0.01)
    assert sum(has_peak(z, time) for z, time in runs) <= most
    assert sum(has_peak(rng.permutation(np.unique(z, axis=0)), 1) for z, _ in runs) > most


@both
def test_a_disc_and_a_ring_have_a_product_only_if_they_overlap(estimate, rng):
    def factors(inner):
        return [
            spherical(np.sqrt(rng.uniform(*ends, 4000)), 2, rng) for ends in [(0, 1), (inner, 4)]
        ]

    with pytest.raises(OverlapError):
        estimate(factors(1.2), rng=rng)
    result = estimate(factors(0.5), squared_radius, rng=rng)
    assert covers(result, 0.75)
    assert not covers(result, 1)


def test_the_error_of_a_quantile_holds_a_gap_that_is_three_errors_away():
    def inverse(levels):  # N(0, 1), whose top 47% is moved up by 100
        return special.ndtri(levels) + 100 * (levels > 0.53)

    near, far = quantile_errors(inverse, np.array([0.5, 0.2]), np.array([0.01, 0.01]))
    assert 100 / near <= 5
    assert far == pytest.approx(0.01 / stats.norm.pdf(special.ndtri(0.2)), rel=0.01)


def test_a_known_factor_does_not_press_the_product_against_a_guessed_bound(rng):
    draws = stats.norm(3.5).ppf((rng.permutation(2000) + 0.5) / 2000)  # the least is 0.02
    summary = fusion.summarize(draws, rng=rng)
    with pytest.raises(OverlapError, match="past all the draws"):
        fusion.combine([summary, stats.norm(-0.5, 0.5)], rng=rng)
    assert covers(fusion.combine([summary, stats.norm(2, 0.5)], rng=rng).estimate(), 2.3)


def test_a_light_far_mode_may_be_many_times_heavier_than_it_looks(rng):
    """Twenty factors have 42% of their mass at 30, so their product has 0.16% there."""
    samples = [rng.permutation(rng.normal(30.0 * (np.arange(150) < 63))) for _ in range(20)]
    mass, log_error = special.expit(20 * special.logit(0.42)), np.sqrt(20 / (150 * 0.42 * 0.58))
    result = fusion.estimate(samples, lambda x: x[:, 0] > 15, rng=rng)
    assert covers(result, mass)
    assert not covers(result, 100 * mass)
    # The error is known in the logarithm, so it is more than its first-order term.
    assert result.stderr > 1.2 * log_error * result.value


def test_cells_do_not_hide_a_shared_ridge(rng):
    samples = [with_peak(4000, 2, 1, 0.03, rng) @ [[0.8, 0.6], [-0.6, 0.8]] for _ in range(8)]
    with pytest.raises(OverlapError):
        product.estimate(samples, rng=rng)


def test_a_ring_among_other_columns_is_seen_in_its_own_plane(rng):
    ring = spherical(stats.lognorm(0.2, scale=1.4).rvs(1000, rng), 2, rng)
    samples = [np.hstack([ring, rng.normal(size=(1000, 3))]), *rng.normal(size=(9, 1000, 5))]
    with pytest.raises(OverlapError, match="too few draws lie where"):
        product.estimate(samples, rng=rng)
    assert covers(product.estimate(samples[1:], rng=rng), 0)


def test_a_gaussian_in_many_columns_gets_no_spline_of_the_radius(rng):
    def spheres(x):
        return best_candidate(Warp.identity(100), x, Blocks.deal(x, len(x), 16)).warp.spheres

    x = rng.normal(size=(10_000, 100))
    assert not spheres(x)
    assert spheres(x * rng.uniform(0.9, 1.1, (10_000, 1)))
