"""A summary's file: it round-trips, old ones still open, and damage is named."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pmc_ref import PMCError, fusion
from pmc_ref.fusion import Summary
from tests.tolerance import covers

#: Written in format version 1, from 10,000 draws each. Never rewrite them, or later ones.
STORED = Path(__file__).parent / "summaries_v1"


def stored(name):
    return Summary.load(STORED / f"{name}.json")


@pytest.mark.parametrize(
    ("names", "mean", "square"),
    [
        (("beta_2_5", "beta_2_5"), [1 / 4], [1 / 13]),
        (("student_3", "student_3"), [0], [3 / 5]),
        # 0.3 N(4, 1) + 0.7 N(-4, 1), squared, has the weights 9/58 and 49/58.
        (("two_humps", "two_humps"), [-160 / 58], [16.5]),
        # x + y and x - y are independent, with the densities exp(-u⁴/4) and N(0, 1).
        (("quartic", "quartic"), [0, 0], [(0.477989 + 0.5) / 4] * 2),
    ],
)
def test_version_1_files_still_mean_the_same(names, mean, square, rng):
    product = fusion.combine(map(stored, names), rng=rng)
    result = product.estimate(lambda x: np.stack([x, x**2], axis=1))
    assert covers(result, [mean, square])
    assert not covers(result, [mean, 1.4 * np.array(square)])


@pytest.mark.parametrize(
    ("name", "mean", "square"),
    [
        ("gamma_3", [5 / 2], [15 / 2]),
        # x + y and x - y are independent standard Laplace variables.
        ("diagonal_laplace", [0, 0], [1 / 4, 1 / 4]),
        # A bivariate t(5), squared, is a t(12) with the shape 5/12.
        ("student_5", [0, 0], [1 / 2, 1 / 2]),
        ("two_humps", [-160 / 58], [16.5]),
    ],
)
def test_version_2_files_still_mean_the_same(name, mean, square, rng):
    summary = Summary.load(STORED.with_name("summaries_v2") / f"{name}.json")
    result = fusion.combine([summary] * 2, rng=rng).estimate(lambda x: np.stack([x, x**2], axis=1))
    assert covers(result, [mean, square])
    assert not covers(result, [mean, 1.6 * np.array(square)])


def test_a_version_3_file_keeps_its_profile(rng):
    """exp(-|x|) in two columns, squared, has a radius that is Gamma(2, 1/2)."""
    summary = Summary.load(STORED.with_name("summaries_v3") / "cone.json")
    result = fusion.combine([summary] * 2, rng=rng).estimate(lambda x: x**2)
    assert covers(result, 3 / 4)
    assert not covers(result, 1.3 * 3 / 4)


def test_a_version_4_file_keeps_its_funnel(rng):
    """t is N(0, 1), and the other column is N(0, exp(t)). Squared, that makes t N(-1/4, 1/2)."""
    summary = Summary.load(STORED.with_name("summaries_v4") / "funnel.json")
    result = fusion.combine([summary] * 2, rng=rng).estimate()
    assert covers(result, [-1 / 4, 0])
    assert not covers(result, [0, 0])


def test_a_version_5_file_keeps_a_rate_for_each_axis(rng):
    """As above, with a third column that is N(0, 1) whatever t is."""
    summary = Summary.load(STORED.with_name("summaries_v5") / "partial_funnel.json")
    result = fusion.combine([summary] * 2, rng=rng).estimate(lambda x: x[:, 1:] ** 2)
    assert covers(result, [1 / 2, 1 / 2])
    assert not covers(result, [1 / 2, 1])


def test_a_version_5_file_keeps_a_sphere_in_some_columns(rng):
    """N(0, 1) is beside a t(3) in two columns. Squared, each has the variance 1/2."""
    summary = Summary.load(STORED.with_name("summaries_v5") / "student_beside_gaussian.json")
    result = fusion.combine([summary] * 2, rng=rng).estimate(lambda x: x**2)
    assert covers(result, 1 / 2)
    assert not covers(result, [1 / 2, 3 / 2, 3 / 2])


def test_a_version_1_file_keeps_its_names_and_bounds():
    summary = stored("beta_2_5")
    assert (summary.names, summary.size) == (("theta",), 10_000)
    assert summary.bounds.tolist() == [[0, 1]]


def test_saving_changes_no_result(rng, tmp_path):
    draws = [{"σ": rng.gamma(3, size=(2, 999)), "μ": rng.standard_t(4, (2, 999))} for _ in range(2)]
    made = [fusion.summarize(x, rng=rng, bounds={"σ": (0, None)}) for x in draws]
    for k, summary in enumerate(made):
        summary.save(tmp_path / f"{k}.json")
    loaded = [Summary.load(tmp_path / f"{k}.json") for k in range(2)]
    a, b = (fusion.combine(s, rng=np.random.default_rng(0)).estimate() for s in (made, loaded))
    assert b.names == ("σ", "μ")
    assert np.allclose([a.value, a.stderr], [b.value, b.stderr], rtol=1e-9, atol=0)


def test_a_summary_holds_no_draw_and_does_not_grow(rng):
    draws = rng.normal(size=100_000)
    text = fusion.summarize(draws, rng=rng).to_json()
    numbers = []
    json.loads(text, parse_float=lambda digits: numbers.append(float(digits)))
    assert 100 < len(numbers) < 5000
    assert not np.isin(draws, numbers).any()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_reads_the_same(encoding, tmp_path):
    summary, path = stored("beta_2_5"), tmp_path / "again.json"
    text = json.dumps(json.loads(summary.to_json()), indent=2, sort_keys=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert Summary.load(path).to_json() == summary.to_json()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":5', '"version":6', "version 6.*upgrade"),
        ('"pmc-ref summary"', '"other"', "not a summary"),
        ('"size":10000', '"size":-4', '"size" must'),
        ('"size":10000', '"size":10000,"size":9', "same key twice"),
        ('"floor"', '"flor"', '"floor" must be present'),
        ('["theta"]', '["a","b"]', '"names" must'),
        ("}", "", "not valid JSON"),
    ],
)
def test_damage_is_named(old, new, message):
    with pytest.raises(PMCError, match=f"site.json .*{message}"):
        Summary.from_json(stored("beta_2_5").to_json().replace(old, new), "site.json")


@given(st.data(), st.sampled_from([None, "1", True, [], {}, [[1.0]], float("nan")]))
def test_a_field_of_the_wrong_kind_is_refused(data, junk):
    document = json.loads(stored("two_humps").to_json())
    part = document[data.draw(st.sampled_from(["cloud", "outline", "warp", "model", "richer"]))]
    key = data.draw(st.sampled_from(sorted(set(part) - {"cov", "axes", "splines"})))
    part[key] = junk
    with pytest.raises(PMCError, match=f"damaged.*{key}"):
        Summary.from_json(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("student_beside_gaussian", ("warp", "spheres", 0, "axes"), [1, 1]),
        ("student_beside_gaussian", ("warp", "spheres", 0, "axes"), [1, 3]),
        ("student_beside_gaussian", ("warp", "spheres", 0, "df"), 0),
        ("partial_funnel", ("warp", "funnel", "rates"), [0.5]),
    ],
)
def test_a_damaged_sphere_or_funnel_is_named(name, path, value):
    text = (STORED.with_name("summaries_v5") / f"{name}.json").read_text()
    with pytest.raises(PMCError, match=f"damaged.*{path[-1]}"):
        Summary.from_json(edited(text, path, lambda _: value))


def numbers(value, path=()):
    """Yield the path of the first number in each field of a document."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from numbers(item, (*path, key))
    elif isinstance(value, list) and value:
        yield from numbers(value[0], (*path, 0))
    elif isinstance(value, int | float):
        yield path


def edited(text, path, change):
    document = part = json.loads(text)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = change(part[path[-1]])
    return json.dumps(document)


def test_a_file_with_any_number_changed_is_refused(rng):
    text = fusion.summarize(rng.laplace(size=(1000, 2)) @ [[1, 1], [0, 1]], rng=rng).to_json()
    paths = list(numbers(json.loads(text)))
    assert ("warp", "splines", 0, "knots", 0) in paths
    for path in paths:
        with pytest.raises(PMCError):
            Summary.from_json(edited(text, path, lambda x: x * (1 + 1e-9) + 1e-9))


@given(st.data(), st.sampled_from([0, -1, 1e-200, 1e200, -1e200, 1e6]))
def test_an_edited_version_1_file_is_refused_or_gives_finite_results(data, value):
    """Version 1 has no checksum, so not every change can be seen."""
    name = data.draw(st.sampled_from(["beta_2_5", "student_3", "two_humps"]))
    text = (STORED / f"{name}.json").read_text()
    path = data.draw(st.sampled_from(list(numbers(json.loads(text)))))
    with suppress(PMCError):
        summary = Summary.from_json(edited(text, path, lambda _: value))
        result = fusion.combine([summary, stored(name)], rng=np.random.default_rng(0)).estimate()
        assert np.isfinite([result.value, result.stderr]).all()
