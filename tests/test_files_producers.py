"""Files in the layouts that R, Stan, JAGS, Cobaya, GetDist, BEAST, MrBayes and ArviZ write."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pmc_ref import PMCError, read_draws
from tests.stan_files import stan_text

X = np.random.default_rng(0).normal(size=(12, 2))
COUNTS = np.array([2, 1, 1, 6, 1, 3, 1, 1, 2, 4, 1, 1])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *head, rows=(), sep=" "):
    lines = [*head, *(sep.join(map(str, row)) for row in rows)]
    Path(name).write_text("\n".join(lines) + "\n")
    return name


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_whatever_r_writes():
    calls = [
        f"write.{call}"
        for table in ("d", "d['mu']")
        for call in (
            *(
                f"{f}({table}, FILE{rest})"
                for f in ("table", "csv", "csv2")
                for rest in ("", ", row.names = FALSE", ", quote = FALSE")
            ),
            *(
                f"table({table}, FILE, {rest})"
                for rest in ("sep = '\\t'", "dec = ','", "sep = ',', quote = FALSE")
            ),
        )
    ]
    files = {f"{i}{suffix}": call for i, call in enumerate(calls) for suffix in (".csv", ".txt")}
    mu, sigma = (", ".join(map(str, column)) for column in X.T)
    script = [f"d <- data.frame(mu = c({mu}), sigma = c({sigma}), .draw = 1:12)"]
    write("script.R", *script, *(call.replace("FILE", repr(f)) for f, call in files.items()))
    subprocess.run(["Rscript", "script.R"], check=True)
    for file, call in files.items():
        draws, p = read_draws(file), 1 if "['mu']" in call else 2
        assert draws.names == ("mu", "sigma")[:p], call
        assert_allclose(draws.points, X[:, :p], rtol=1e-13, err_msg=call)


def test_rs_row_names_do_not_shift_the_columns():
    rows = [(f'"{i}"', *x, i) for i, x in enumerate(X, 1)]
    draws = read_draws(write("x.txt", '"mu" "sigma" ".draw"', rows=rows))
    assert draws.names == ("mu", "sigma")
    assert_array_equal(draws.points, X)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"";"theta"\n"1";0,212\n"2";1,5\n', [[0.212], [1.5]]),
        ("theta\n0,212\n1,5\n3\n", [[0.212], [1.5], [3]]),
        ('a,b\n"0,5","1,25"\n', [[0.5, 1.25]]),
        ("a\tb\n1,234\t-0,5\n", [[1.234, -0.5]]),
        ("a;b\n1.234;2\n", [[1.234, 2]]),
        ("a|b\n1e-3|2\n", [[0.001, 2]]),
        ("a,b\n0,212\n", [[0, 212]]),
        ("0,212\n1,034\n", "could separate cells or be decimal marks"),
        ("a;b\n1,234;5,678\n", "between thousands"),
        ('a,b,c\n3,7,"1,234"\n', "between thousands"),
        ("count\n101,3\n102,7\n105,1\n", [[3], [7], [1]]),
        ("a;b\n0,5;1.234\n", "one decimal mark"),
        ("a;b\n0,5;1.234,5\n", "one decimal mark"),
        ("a,b\n0,5,1,5\n", "4 cells, but the header has 2"),
    ],
)
def test_marks_are_found_or_the_doubt_is_named(text, expected):
    if isinstance(expected, str):
        with pytest.raises(PMCError, match=expected):
            read_draws(write("x.csv", text))
    else:
        assert read_draws(write("x.csv", text)).points.tolist() == expected


def test_options_settle_the_marks():
    file = write("x.csv", "0,212", "1,034")
    assert read_draws(file, decimal=",").points.tolist() == [[0.212], [1.034]]
    assert read_draws(file, delimiter=",").points.tolist() == [[0, 212], [1, 34]]


@pytest.mark.parametrize(
    ("index", "chain"), [("CODAindex.txt", "CODAchain{}.txt"), ("jags.ind", "jags{}.out")]
)
def test_coda(index, chain):
    write(index, "mu 1 12", "b[1,2] 13 24")
    write("data.txt", "N <- 5")
    for k in (1, 2):
        write(
            chain.format(k),
            rows=zip(np.tile(range(101, 113), 2), k * X.T.ravel(), strict=True),
            sep="  ",
        )
    for path in (".", index, [chain.format(1), chain.format(2)]):
        draws = read_draws(path, warmup=2)
        assert draws.names == ("mu", "b[1,2]")
        assert_array_equal(draws.values, [X[2:], 2 * X[2:]])

    write(index, "mu 1 12", "b 13 20", "c 21 24")
    with pytest.raises(PMCError, match="different iterations"):
        read_draws(index)
    assert_array_equal(read_draws(chain.format(1), columns="b").points, X[:8, 1:])
    write(index, "mu 1 12")
    with pytest.raises(PMCError, match="lists 12 rows"):
        read_draws(index)
    Path(index).unlink()
    with pytest.raises(PMCError, match="looks like CODA"):
        read_draws(chain.format(1))


def test_cobaya():
    header = "#  weight  minuslogpost  x0  x1  minuslogprior minuslogprior__0  chi2  chi2__norm"
    rows = [(n, x[0] ** 2, *x, 5.9, 5.9, 3.5, 3.5) for n, x in zip(COUNTS, X, strict=True)]
    for name in ("run.1.txt", "run.2.txt", "run.minimum.txt"):
        write(name, header, rows=rows, sep="   ")
    draws = read_draws(".")
    assert draws.names == ("x0", "x1")
    assert_array_equal(draws.values, [X, X])
    assert_array_equal(draws.weights, [COUNTS, COUNTS])
    assert_array_equal(draws.log_density[1], -(X[:, 0] ** 2))
    odd = read_draws(write("odd.txt", header.replace("x1", "s8*om^0.5"), rows=rows))
    assert odd.names == ("x0", "s8*om^0.5")
    with pytest.raises(PMCError, match="8 cells, but the header has 9"):
        read_draws(write("odd.txt", header + " more", rows=rows))


def test_getdist():
    write("gd_1.txt", rows=[(n, x[0] ** 2, *x) for n, x in zip(COUNTS, X, strict=True)])
    with pytest.raises(PMCError, match=r"no \.paramnames"):
        read_draws("gd_1.txt")
    assert_array_equal(read_draws("gd_1.txt", weights=0, columns=[1, 2]).points, X)
    write("gd.paramnames", "omega\t\\Omega_m h^2", "H0*\tH_0")
    draws = read_draws("gd_1.txt")
    assert draws.names == ("omega", "H0")
    assert_array_equal(draws.points, X)
    assert_array_equal(draws.weights, [COUNTS])
    write("gd.paramnames", "omega")
    with pytest.raises(PMCError, match="should have 3 columns"):
        read_draws("gd_1.txt")


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("run.log", ["# BEAST v1.10.4", "state\tjoint\tprior\tlikelihood\tTL\tr(A<->C)"]),
        ("run.log", ["Sample\tposterior\tlikelihood\tprior\tTL\tr(A<->C)\t"]),
        ("x.nex.run1.p", ["[ID: 2433481668]", "Gen\tLnL\tLnPr\tTL\tr(A<->C)"]),
    ],
)
def test_beast_and_mrbayes(name, head):
    densities = len(head[-1].split()) - 3
    write(name, *head, rows=[(10 * i, *[-x[0]] * densities, *x) for i, x in enumerate(X)], sep="\t")
    assert "warm-up is still in" in repr(read_draws(name))
    draws = read_draws(".", warmup=3)
    assert draws.names == ("TL", "r(A<->C)")
    assert_array_equal(draws.points, X[3:])


def test_stans_diagnostic_file_is_no_chain():
    write("out.csv", stan_text(["a", "weight"], X))
    write("diagnostic.csv", stan_text(["a", "b", "p_a", "p_b", "g_a", "g_b"], np.tile(X, 3)))
    write("profile.csv", "name,thread_id,total_time", "model,1,0.5")
    with pytest.raises(PMCError, match="diagnostic_file"):
        read_draws("diagnostic.csv")
    draws = read_draws(".")
    assert draws.names == ("a", "weight")
    assert_array_equal(draws.values, [X])
    assert "diagnostic.csv, profile.csv" in draws.notes[-1]


@pytest.mark.parametrize("sign", ["# algorithm=meanfield", "# Stepsize adaptation complete."])
def test_rstans_variational_mean_is_no_draw(sign):
    head = ["# stan_version_major=2", sign, "lp__,log_p__,log_g__,a,b"]
    draws = read_draws(write("vb.csv", *head, rows=[(0, -1, -1, *x) for x in X], sep=","))
    assert_array_equal(draws.points, X[1:])


def test_warmup_that_stan_marks_is_not_dropped_twice():
    write("out.csv", stan_text(["a", "b"], X, warmup=5))
    assert_array_equal(read_draws("out.csv", warmup=5).points, X)
    assert_array_equal(read_draws("out.csv", warmup=7).points, X[2:])


def test_npz():
    np.savez("named.npz", b=X, weight=COUNTS)
    draws = read_draws("named.npz")
    assert draws.names == ("b[0]", "b[1]")
    assert_array_equal(draws.weights, [COUNTS])
    np.savez_compressed("bare.npz", X)
    assert_array_equal(read_draws("bare.npz").values, [X])
    np.savez("pickled.npz", x=np.array([{}]))
    with pytest.raises(PMCError, match="never loaded"):
        read_draws("pickled.npz")


def test_netcdf():
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("h5netcdf")
    posterior = xarray.Dataset({"weight": (("chain", "draw"), X.T**2)})
    groups = {"posterior": posterior, "sample_stats": posterior.rename(weight="lp") * -1}
    xarray.DataTree.from_dict(groups).to_netcdf("fit.nc", engine="h5netcdf")
    draws = read_draws("fit.nc")
    assert (draws.names, draws.weights) == (("weight",), None)
    assert_array_equal(draws.values[..., 0], X.T**2)
    assert_array_equal(draws.log_density, -(X.T**2))
    Path("cut.nc").write_bytes(Path("fit.nc").read_bytes()[:3000])
    for name in ("cut.nc", write("text.nc", "1,2")):
        with pytest.raises(PMCError, match=name):
            read_draws(name)


def test_runs_with_log_weights_count_by_their_length():
    frame = pd.DataFrame({"x": X[:, 0], "log_weight": X[:, 1]})
    frame.to_csv("1.csv")
    frame.assign(log_weight=X[:, 1] - 500).to_csv("2.csv")
    assert_allclose(*read_draws(".").weights)
    frame[["x"]].to_csv("3.csv")
    with pytest.raises(PMCError, match="has weights"):
        read_draws(".")


def test_missing_draws_can_be_kept_but_a_short_row_cannot():
    values = read_draws(write("x.csv", "a,b", "1.5,", "NA,2"), finite=False).points
    assert_array_equal(values, [[1.5, np.nan], [np.nan, 2]])
    with pytest.raises(PMCError, match="line 3: 1 cells"):
        read_draws(write("x.csv", "a,b", "1.5,2", "1."), finite=False)
