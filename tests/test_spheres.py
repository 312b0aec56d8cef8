"""Factors in which only some columns share a heavy tail, or another shape of the radius."""

import numpy as np
import pytest
from scipy import stats

from pmc_ref import fusion
from pmc_ref.fusion._directions import find_directions, find_groups
from tests.tolerance import agrees, covers


def blocks(size, widths, df, rng):
    """Two N(0, 1) columns, and then an independent multivariate t of each of these widths."""
    students = [stats.multivariate_t(shape=np.eye(d), df=df).rvs(size, rng) for d in widths]
    return np.hstack([rng.normal(size=(size, 2)), *students])


@pytest.mark.parametrize(("widths", "df"), [([7], 10), ([3, 3], 4)])
def test_a_product_of_students_beside_gaussian_columns(widths, df, rng):
    """The K-th power of a t in d columns is a t with the variance df / (K (df + d) - d - 2)."""
    count, p, d = 4, 2 + sum(widths), np.repeat(widths, widths)
    rotation = stats.ortho_group.rvs(p, random_state=rng)
    summaries = [
        fusion.summarize(blocks(5000, widths, df, rng) @ rotation, rng=rng) for _ in range(count)
    ]
    sent = [fusion.Summary.from_json(summary.to_json()) for summary in summaries]
    assert [summary.to_json() for summary in sent] == [s.to_json() for s in summaries]
    result = fusion.combine(sent, rng=rng).estimate(lambda x: (x @ rotation.T) ** 2)
    assert covers(result, np.r_[1 / count, 1 / count, df / (count * (df + d) - d - 2)])
    assert not covers(result, np.r_[1, 1, np.full(p - 2, df / (df - 2))] / count)  # if Gaussian


def test_the_groups_are_found_and_lined_up(rng):
    rotation = stats.ortho_group.rvs(8, random_state=rng)
    x = blocks(8000, [2, 4], 4, rng) @ rotation
    directions, groups = find_groups(x, find_directions(x), len(x))
    assert sorted(map(len, groups)) == [2, 4]
    loadings = directions[max(groups, key=len)] @ rotation.T
    # Its score has the information 1.6, so each angle has a variance under 2 / n.
    assert agrees(loadings[:, :4], 0, np.sqrt(2 / len(x)))
    assert not agrees(loadings[:, 4:], 0, np.sqrt(2 / len(x)))


def test_the_jacobian_is_that_of_the_warp(rng):
    x = np.column_stack([blocks(5000, [3], 4, rng), rng.gamma(2, size=5000)])
    warp, step = fusion.summarize(x, rng=rng)._fit.warp, 1e-3
    assert [len(sphere.axes) for sphere in warp.spheres] == [3]
    slopes = [(warp(x + move)[0] - warp(x - move)[0]) / (2 * step) for move in step * np.eye(6)]
    errors = np.linalg.slogdet(np.stack(slopes, axis=1))[1] - warp(x)[1]
    assert np.median(np.abs(errors)) < 0.05  # the map is tabulated


def test_a_tail_too_faint_for_any_pair_of_columns_is_still_found(rng):
    faint = stats.multivariate_t(shape=np.eye(20), df=50).rvs(1000, rng)
    x = np.column_stack([rng.exponential(size=1000), faint])
    spheres = fusion.summarize(x, rng=rng)._fit.warp.spheres
    assert 10 < max(len(sphere.axes) for sphere in spheres) <= 20  # not the first column too


def test_a_very_thin_ring_gets_a_finite_density(rng):
    for _ in range(20):
        z = rng.normal(size=(110, 2))
        x = z / np.linalg.norm(z, axis=1, keepdims=True) * rng.normal(1, 1e-5, (110, 1))
        assert np.isfinite(fusion.summarize(x, rng=rng)._fit.log_density(x / 2, 0.0)).all()
