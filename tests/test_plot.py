import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import arviz
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.api import OLS, add_constant

from pmc_ref import PMCError, diagnostics, fusion, plot, product, targets, validate
from pmc_ref.chains import Chains
from pmc_ref.cli import main
from pmc_ref.results import Estimate
from tests.tolerance import agrees

#: As mathtext the first cannot be parsed, and a legend would hide the second.
ODD_NAMES = [r"$\cost_{$ per $", "_hidden", r"a\$b"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words(path):
    return [(e.text or "").strip() for e in ElementTree.parse(path).findall(".//{*}text")]


def line(ax, label):
    return next(x for x in ax.lines if x.get_label().startswith(label)).get_xydata().T


def follows(heights, edges, cdf, size):
    """Tell whether a histogram has the masses of `cdf`, on the scale where counts are normal."""
    found, expected = heights * np.diff(edges), np.diff(cdf(edges))
    return agrees(np.sqrt(found), np.sqrt(expected), 0.5 / np.sqrt(size))


def edges_of(centres):
    half = (centres[1] - centres[0]) / 2
    return np.append(centres - half, centres[-1] + half)


@pytest.mark.parametrize("law", [stats.gamma(3), stats.cauchy(), stats.beta(0.5, 0.5)])
def test_marginal_has_the_masses_of_the_cdf(law, ax, rng):
    assert plot.marginal(law.rvs(20_000, random_state=rng), law, ax=ax) is ax
    heights, edges, _ = ax.patches[0].get_data()
    assert follows(heights, edges, law.cdf, 20_000)
    assert follows(line(ax, "target")[1], edges, law.cdf, 500_000)
    assert not follows(heights, edges, lambda x: law.cdf(1.2 * x), 20_000)
    assert ("out of view" in ax.get_xlabel()) == (law.dist.name == "cauchy")
    assert ax.get_ylim()[1] > heights.max()


def test_counts_get_one_bar_each(ax, rng):
    plot.marginal(rng.poisson(4, 20_000), stats.poisson(4), ax=ax)
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_array_equal(edges[:3], [-0.5, 0.5, 1.5])
    assert follows(heights, edges, stats.poisson(4).cdf, 20_000)


@pytest.mark.parametrize(
    "column",
    [[0.3] * 50, [0.0] * 50, [1e300] * 50, [0.5], 1e15 + np.arange(50) / 8, np.arange(50) * 1e-200],
    ids=["constant", "zero", "huge", "one draw", "offset", "tiny"],
)
def test_degenerate_columns_keep_their_mass(column, ax):
    heights, edges, _ = plot.marginal(column, ax=ax).patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_reference_columns_are_matched_by_name(ax, rng):
    a, b = rng.normal(size=(2, 2000))
    draws = pd.DataFrame({"a": a, "b": b + 50})
    plot.marginal(draws, draws[["b", "a"]], column="b", ax=ax)
    np.testing.assert_allclose(line(ax, "target")[1], ax.patches[0].get_data().values)


@pytest.mark.parametrize(("dim", "columns"), [(2, (0, 1)), (2, (1, 0)), (3, (2, 0))])
def test_joint_contours_enclose_their_masses(dim, columns, ax, rng):
    mean, sd = np.array([0, 10, -5])[:dim], np.array([1, 3, 0.5])[:dim]
    target = targets.gaussian(mean, sd**2)
    draws = target.sample(40_000, rng=rng)
    assert plot.joint(draws, target, columns=columns, ax=ax) is ax
    mesh, *both = ax.collections
    paths = [path for contours in both for path in contours.get_paths()]
    for path, mass in zip(paths, 2 * [0.95, 0.8, 0.5, 0.2], strict=True):
        z = (path.vertices - mean[list(columns)]) / sd[list(columns)]
        assert stats.chi2(2).cdf((z**2).sum(axis=1)).mean() == pytest.approx(mass, abs=0.03)
    for side, j, axis in zip(ax.child_axes, columns, (0, 1), strict=True):
        heights, edges, _ = side.patches[0].get_data()
        assert follows(heights, edges, stats.norm(mean[j], sd[j]).cdf, 40_000)
        shares = mesh.get_array().sum(axis=axis) / 40_000  # less the few that are out of view
        np.testing.assert_allclose(shares, heights * np.diff(edges), atol=1e-3)


def test_joint_contours_of_wrong_draws_stand_apart(ax, rng):
    plot.joint(rng.normal([1, 0], size=(40_000, 2)), targets.gaussian([0, 0], 1), ax=ax)
    centres = [
        contours.get_paths()[2].get_extents().get_points().mean(axis=0)
        for contours in ax.collections[1:]
    ]
    np.testing.assert_allclose(centres, [[0, 0], [1, 0]], atol=0.2)  # within a cell


def test_a_flat_target_has_no_contours(ax, rng):
    plot.joint(rng.random((500, 2)), targets.uniform(0, [1, 1]), ax=ax)
    assert len(ax.collections) == 1


def test_trace_shows_stray_chains_and_dots_for_all(ax, rng):
    draws = rng.normal(size=(30, 5000, 2))
    draws[17, :, 1] -= 9
    draws[4, 0, 1] = 99
    plot.trace(draws, column=1, ax=ax)
    np.testing.assert_array_equal(line(ax, "chain 17")[1], draws[17, :, 1])
    assert ax.collections[0].get_offsets()[:, 1].max() == 99
    assert len({x.get_linestyle() for x in ax.lines}) == len(ax.lines) == 3


def test_autocorrelation_of_a_moving_sum(ax, rng):
    noise = rng.normal(size=40_003)
    plot.autocorrelation(np.convolve(noise, np.ones(4), "valid"), max_lag=5, ax=ax)
    plot.autocorrelation(noise, max_lag=5, label="noise", ax=ax)
    truth, error = [1, 0.75, 0.5, 0.25, 0, 0], np.sqrt(2.75 / 40_000)  # Bartlett's formula
    assert agrees(line(ax, "x0")[1], truth, error)
    assert not agrees(line(ax, "noise")[1], truth, error)
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()


def test_regression_draws_the_fit_of_statsmodels(ax, rng):
    x = rng.normal([[0], [1], [3]], [[1], [2], [1]], size=(2000, 3, 1))
    plot.regression(x, consensus=product.mean, component=1, truth=1.5, ax=ax)
    d = x[:, 1:, 0] - x[:, :1, 0]
    intercept, other, slope = OLS(x.mean(axis=(1, 2)), add_constant(d)).fit().params
    grid, fit = line(ax, "fit")
    np.testing.assert_allclose(fit, intercept + slope * grid)
    np.testing.assert_allclose(line(ax, "at zero").ravel(), [0, intercept])
    np.testing.assert_allclose(line(ax, "truth").ravel(), [0, 1.5])
    points = np.column_stack([d[:, 1], x.mean(axis=(1, 2)) - other * d[:, 0]])
    np.testing.assert_allclose(ax.collections[0].get_offsets(), points)


def test_regression_follows_a_curve_out_to_zero(ax, rng):
    x = rng.normal([[0], [20]], size=(500, 2, 1))
    before = x.copy()
    plot.regression(x, np.square, consensus=product.mean, regressor=product.polynomial(2), ax=ax)
    grid, fit = line(ax, "fit")
    expected = np.polyfit(x[:, 1, 0] - x[:, 0, 0], x.mean(axis=(1, 2)) ** 2, 2)
    np.testing.assert_allclose(fit, np.polyval(expected, grid), rtol=1e-6)
    assert grid[0] == 0 > ax.get_xlim()[0]
    np.testing.assert_array_equal(x, before)


def test_factors_take_draws_distributions_and_summaries(ax, rng):
    draws = rng.gamma(3, size=5000)
    summary = fusion.summarize(rng.normal(9, 2, 2000), rng=rng)
    exact = targets.product([stats.gamma(3), stats.gamma(5)])
    plot.factors([draws, stats.gamma(5), summary], exact, ax=ax)
    for label, law, size in [
        ("factor 0", stats.gamma(3), 5000),
        ("factor 1", stats.gamma(5), 500_000),
        ("product", stats.gamma(7, scale=0.5), 500_000),
    ]:
        x, y = line(ax, label)
        assert follows(y, edges_of(x), law.cdf, size)
        assert not follows(y, edges_of(x), stats.gamma(4).cdf, size)
    assert agrees(line(ax, "factor 2")[0], [5, 9, 13], 2 * np.sqrt(3 / 2000))


def test_many_factors_share_a_legend_entry_and_quantiles_are_lines(ax, rng):
    quantiles = Estimate(np.array([[-1.0, 7], [1, 8]]), np.ones((2, 2)))
    plot.factors(rng.normal(size=(200, 9, 2)), quantiles, column=1, ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["9 factors", "product's quantiles"]
    assert [x.get_xdata()[0] for x in ax.lines[9:]] == [7, 8]


def test_evidence_hatches_what_fails(ax):
    items = [validate.Evidence(f"s{i}", 0, 1, 0.1, s) for i, s in enumerate([np.inf, 1, 0.4, 0])]
    plot.evidence(validate.Report("fail", "why", np.inf, 1e-6, 9, True, items), count=3, ax=ax)
    bars = [(bar.get_width(), bool(bar.get_hatch())) for bar in ax.patches]
    assert bars == [(2, True), (1, True), (0.4, False)]
    assert ax.texts[0].get_text() == "s0\nexpected 0.00, observed 1.00 ± 0.10"


@pytest.mark.usefixtures("folder")
def test_names_stay_text(rng):
    draws = pd.DataFrame(rng.normal(size=(300, 3)), columns=ODD_NAMES)
    report = validate.Report("fail", ODD_NAMES[0] + "\x00", np.inf, 1e-6, 9, True)
    figure = Figure()
    axs = figure.subplots(2, 3).ravel()
    plot.joint(draws, columns=(0, 2), ax=axs[0])
    plot.marginal(draws, ax=axs[1])
    plot.trace(draws, ax=axs[2])
    plot.autocorrelation(draws, column=1, ax=axs[3])
    plot.factors([draws] * 3, labels=ODD_NAMES, ax=axs[4])
    plot.evidence(report, ax=axs[5])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig("names.svg")
    found = words("names.svg")
    assert [sum(text.startswith(name) for text in found) for name in ODD_NAMES] == [6, 2, 2]


def test_without_axes_a_new_figure_is_made(rng):
    first, second = (plot.trace(rng.normal(size=9)).figure for _ in range(2))
    assert first is not second
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: plot.marginal(x, column="mu"), "no column 'mu'"),
        (lambda x: plot.marginal({"b": x[np.newaxis]}, column="b"), "'b' is 2 columns"),
        (lambda x: plot.marginal(x, stats.norm()), "target has 1 columns, where 2"),
        (lambda x: plot.marginal(x * np.nan), "NaN"),
        (lambda x: plot.joint(x[:, 0]), "use plot.marginal"),
        (lambda x: plot.joint(x, columns=0), "must be a pair"),
        (lambda x: plot.autocorrelation(0 * x), "constant"),
        (lambda x: plot.regression([x, x[::-1]], np.square), "h gives 2 numbers"),
        (lambda x: plot.regression([x, x[::-1]], component=2), "discrepancy has no column 2"),
        (lambda x: plot.factors([x, x], labels=["a"]), "2 factors and 1 labels"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(call, message, rng):
    before = pyplot.get_fignums()
    with pytest.raises(PMCError, match=message):
        call(rng.normal(size=(50, 2)))
    assert pyplot.get_fignums() == before


def test_chains_go_into_arviz_and_come_back(ax, rng):
    chains = Chains(rng.normal(size=(4, 300, 2)).cumsum(axis=1), names=("mu", "tau"))
    data = arviz.convert_to_dataset(chains.to_dict())
    assert dict(data.sizes) == {"chain": 4, "draw": 300}
    np.testing.assert_allclose(arviz.rhat(data).to_dataarray(), diagnostics.rhat(chains))
    assert plot.trace(data, column="tau", ax=ax).get_ylabel() == "tau"


@pytest.fixture
def files(folder, rng):
    for path, names in [("$a$.csv", ODD_NAMES[:2]), ("b.csv", ODD_NAMES[1::-1])]:
        pd.DataFrame(rng.normal(size=(1500, 2)), columns=names).to_csv(path, index=False)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("command", "status", "shown"),
    [
        ("combine $a$.csv b.csv --estimator product", 0, ["$a$.csv", "product's quantiles"]),
        ("combine $a$.csv b.csv", 0, ["b.csv", "product"]),
        ("check b.csv --reference $a$.csv --tolerance 1", 0, ["verdict: pass", "target"]),
        ("check b.csv --target normal:1,1,dim=2", 1, ["verdict: fail"]),
    ],
)
def test_plot_option_changes_nothing_else(command, status, shown, capsys):
    assert main([*command.split(), "--json"]) == status
    without = capsys.readouterr()
    assert main([*command.split(), "--json", "--plot", "out.svg"]) == status
    assert capsys.readouterr() == without
    assert {*shown, *ODD_NAMES[:2]} <= set(words("out.svg"))


@pytest.mark.usefixtures("folder")
def test_a_wide_check_shows_the_guilty_column(rng):
    draws = rng.normal(size=(2000, 12))
    draws[:, 11] += 1
    np.save("wide.npy", draws)
    command = "check wide.npy --target normal:0,1,dim=12 --independent --plot out.svg"
    assert main(command.split()) == 1
    assert {"x11", "4 of 12 columns"} <= set(words("out.svg"))


@pytest.mark.usefixtures("folder")
def test_steps_are_drawn_in_the_order_of_their_starts(monkeypatch, rng):
    Path("target.json").write_text('{"mean": [0, 100], "cov": [1, 1]}')
    for path, order in [("starts.csv", ["a", "b"]), ("states.csv", ["b", "a"])]:
        table = pd.DataFrame(rng.normal([0, 100], size=(2000, 2)), columns=["a", "b"])
        table[order].to_csv(path, index=False)
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    command = "check states.csv --starts starts.csv --target target.json --plot out.png"
    assert main(command.split()) == 0
    assert all(np.ptp(ax.get_xlim()) < 20 for ax in figures[0].axes[1::2])


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("command", ["combine b.csv", "check --target quadratic"])
@pytest.mark.parametrize(
    ("path", "message"),
    [("$a$.csv", "--plot $a$.csv would overwrite"), ("no/x.png", "no folder"), ("x.gif", ".png")],
)
def test_plot_files_are_guarded(command, path, message, capsys):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert main([*command.split(), "$a$.csv", "--plot", path]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_only_pictures_need_matplotlib(tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.normal(size=500))
    command = ["check", str(tmp_path / "x.npy"), "--target", "normal:5,1", "--independent"]
    script = (
        "import sys; sys.modules['matplotlib'] = None; from pmc_ref.cli import main; "
        f"print(main({command}), main({[*command, '--plot', str(tmp_path / 'x.png')]})); "
        "import pmc_ref.plot"
    )
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.stdout.endswith("1 2\n")
    assert done.stderr.startswith("pmc-ref: --plot: plots need matplotlib")
    assert done.stderr.count("pip install matplotlib'\n") == 2
