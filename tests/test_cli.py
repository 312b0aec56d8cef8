import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pmc_ref import fusion, validate
from pmc_ref.cli import demo, main
from pmc_ref.cli._targets import parse_target
from tests.stan_files import stan_text
from tests.tolerance import agrees


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, require its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        found = main(command.split())
        out, err = capsys.readouterr()
        assert found == status, out + err
        if status == 2:
            assert not out
            assert err.startswith("usage:") or err.count("\n") == 1
        return err if status in (2, 4) else json.loads(out) if "--json" in command else out

    return call


@pytest.fixture
def shards(run, rng):
    """Write a.csv and b.csv. Under their product, mu ~ N(0.2, 0.8) and σ ~ N(10, 2)."""
    n = 4000
    pd.DataFrame({"mu": rng.normal(0, 1, n), "σ": rng.normal(9, 2, n)}).to_csv("a.csv")
    pd.DataFrame({"σ": rng.normal(11, 2, n), "mu": rng.normal(1, 2, n)}).to_csv("b.csv")
    return stats.norm([0.2, 10], np.sqrt([0.8, 2]))


def matches(result, truth):
    quantiles = truth.ppf(np.array(result["probabilities"])[:, None])
    expected = {"mean": truth.mean(), "sd": truth.std(), "quantiles": quantiles}
    return all(agrees(result[k]["value"], v, result[k]["stderr"]) for k, v in expected.items())


def write_stan(path, names, draws, **options):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(stan_text(names, draws, **options))


def test_demo_agrees_with_the_full_data(run, monkeypatch):
    from statsmodels.datasets import fair
    from statsmodels.discrete.discrete_model import Logit

    runs, sample = [], demo.posterior
    monkeypatch.setattr(demo, "posterior", lambda *args: runs.append(sample(*args)) or runs[-1])
    result = run("demo --json")
    monkeypatch.setattr(demo, "posterior", lambda *args: runs.pop(0))  # the table, without the wait
    assert run("demo").count("±") == 1 + 3 * len(result["columns"])
    combined, full = result["combined"], result["full_data"]
    error = np.hypot(combined["stderr"], full["stderr"])
    assert agrees(combined["value"], full["value"], error)
    assert not agrees(combined["value"], np.add(full["value"], result["posterior_sd"]), error)
    refined = result["refined"]
    assert agrees(refined["value"], full["value"], np.hypot(refined["stderr"], full["stderr"]))
    assert (5 * np.array(refined["stderr"]) < combined["stderr"]).all()
    data = fair.load_pandas().data
    x = np.column_stack([np.ones(len(data)), stats.zscore(data[result["columns"][1:]])])
    fit = Logit(1.0 * (data["affairs"].to_numpy() > 0), x).fit(disp=False)
    # With 6,366 rows, the posterior mean is O(1/√n) standard deviations from the maximum.
    assert (abs(full["value"] - fit.params) < 0.2 * fit.bse).all()


@pytest.mark.parametrize("estimator", ["product", "fusion"])
def test_combine_matches_the_exact_product(estimator, run, shards):
    result = run(f"combine a.csv b.csv --estimator {estimator} --quantiles 0.1,0.5 --json")
    assert (result["columns"], result["estimator"]) == (["mu", "σ"], estimator)
    assert matches(result, shards)
    assert not matches(result, stats.norm([0.5, 10], shards.std()))


def test_combine_on_draws_is_fuse_which_looks_at_them_together(run, rng):
    samples = rng.gamma(5, size=(3, 500, 2))
    for k, x in enumerate(samples):
        np.save(f"{k}.npy", x)
    result = run("combine 0.npy 1.npy 2.npy --estimator fusion --seed 3 --json")
    expected = fusion.estimate(list(samples), rng=np.random.default_rng(3))
    assert result["mean"]["stderr"] == pytest.approx(expected.stderr)


def test_combine_prints_grouping_prior_and_table(run, shards):
    text = run("combine a.csv b.csv --columns σ")
    assert "factor 0: a.csv (4,000 draws)\nfactor 1: b.csv" in text
    assert "prior to the power 1/2" in text
    assert [line.count("±") for line in text.splitlines() if line.startswith(("σ", "mu"))] == [5]
    assert text == run("combine a.csv b.csv --columns σ")
    assert text != run("combine a.csv b.csv --columns σ --seed 1")


def test_summaries_combine_alone_and_with_draws(run, shards):
    assert "wrote" in run("summarize a.csv --bounds σ=-50,inf -o a.json")
    Path("b.json").write_text(run("summarize b.csv --bounds σ=-50,"))
    assert matches(run("combine a.json b.json --json"), shards)
    assert matches(run("combine a.json b.csv --json"), shards)
    assert "needs --estimator fusion" in run("combine a.json b.csv --estimator product", 2)
    assert "cannot drop columns" in run("combine a.json b.json --columns mu", 2)
    assert "own bounds" in run("combine a.json b.json --bounds -60,60", 2)
    assert "is a summary" in run("check a.json --target normal", 2)


def test_bounds_and_the_products_draws(run, rng):
    np.save("a.npy", rng.beta(2, 6, 4000))
    np.save("b.npy", rng.beta(1, 3, 4000))
    result = run("combine a.npy b.npy --bounds 0,1 -o out.csv --size 2000 --json")
    assert matches(result, stats.beta(2, 8))
    x = np.loadtxt("out.csv", skiprows=1)
    assert len(x) == 2000
    assert 0 < x.min() < x.max() < 1
    assert agrees(x.mean(), result["mean"]["value"], x.std() / np.sqrt(2000))
    assert "factor 0 is a.npy" in run("combine a.npy b.npy --bounds 0,0.5", 2)


def test_shared_prior_counts_once(run, rng):
    # The prior N(0, 1), and one observation y = 2 of unit variance in each shard.
    for name in "ab":
        np.save(name, rng.normal(1, 0.5**0.5, 4000))
    truth = stats.norm(4 / 3, 3**-0.5)
    assert matches(run("combine a.npy b.npy --shared-prior normal:0,1 --json"), truth)
    assert not matches(run("combine a.npy b.npy --json"), truth)


def test_stan_chains_are_not_factors(run, rng):
    for shard in "ab":
        for chain in (1, 2):
            draws = rng.normal(size=(1000, 1))
            write_stan(f"{shard}/{chain}.csv", ["theta"], draws, data=shard, chain=chain, warmup=9)
    assert "in a folder" in run("combine a/1.csv a/2.csv", 2)
    assert run("combine a/1.csv a/2.csv --different-data")
    result = run("combine a b --json")
    assert [len(factor["files"]) for factor in result["factors"]] == [2, 2]
    assert matches(result, stats.norm(0, 0.5**0.5))


@pytest.mark.parametrize(
    ("first", "second", "sampled", "listed"),
    [
        (["mu", "log_lik.1", "log_lik.2"], None, None, "log_lik (2 columns)"),
        (["mu", "z.1", "z.2"], None, None, "z (2 columns)"),
        (["mu", "sigma", "precision"], None, 2, "precision"),
        (["mu", "north"], ["mu", "south"], None, "north, south"),
    ],
)
def test_stan_columns_that_may_be_local(first, second, sampled, listed, run, rng):
    for name, names in [("a.csv", first), ("b.csv", second or first)]:
        write_stan(name, names, rng.normal(size=(1000, len(names))), data=name, sampled=sampled)
    message = run("combine a.csv b.csv", 2)
    assert listed in message
    assert "--columns" in message
    assert run("combine a.csv b.csv --columns mu --json")["columns"] == ["mu"]


def test_no_overlap_names_the_files(run, rng):
    np.save("near.npy", rng.normal(0, 1, 1000))
    np.save("far.npy", rng.normal(50, 1, 1000))
    assert "factor 0 is near.npy, factor 1 is far.npy" in run("combine near.npy far.npy", 2)


def test_outputs_never_overwrite_inputs(run, shards):
    os.mkdir("folder")
    os.link("b.csv", "folder/b.csv")
    os.link("a.csv", "alias.csv")
    Path("target.json").write_text('{"mean": 0, "cov": 1}')
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for command in [
        "combine a.csv b.csv -o ./folder/../b.csv",
        "combine a.csv b.csv -o alias.csv",
        "combine a.csv folder -o folder/b.csv",
        "combine a.csv folder -o folder/new.csv",
        "summarize a.csv -o a.csv",
        "summarize folder -o folder/b.csv",
        "starts --target target.json -o target.json",
    ]:
        run(command, 2)
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


def test_check_exit_statuses(run, rng):
    for chain in (1, 2):
        write_stan(f"{chain}.csv", ["theta"], rng.beta(3, 9, (2000, 1)), chain=chain)
    np.save("few.npy", rng.beta(3, 9, 5))
    assert "\npass: " in run("check 1.csv 2.csv --target beta:3,9")
    assert "\nfail: " in run("check 1.csv 2.csv --target beta:3,6", 1)
    assert "\ninconclusive: " in run("check few.npy --target beta:3,9", 3)
    assert run("check 1.csv --target beta:3,9 --tolerance 0.001 --json", 3)["resolution"] > 0.001
    report = run("check 1.csv --target beta:b=9,a=3 --independent --alpha 1e-7 --json")
    assert (report["verdict"], report["alpha"], report["exact"]) == ("pass", 1e-7, True)
    assert report["target"] == "beta:a=3,b=9"


def test_check_against_trusted_draws(run, rng, shards):
    trusted = {"σ": rng.normal(9, 2, 8000), "mu": rng.normal(0, 1, 8000)}
    pd.DataFrame(trusted).to_csv("trusted.csv")
    run("check a.csv --reference trusted.csv")
    run("check b.csv --reference trusted.csv --independent --independent-reference", 1)


def test_check_whole_runs(run, rng):
    Path("runs").mkdir()
    for k in range(20):
        x = rng.normal(0, 2, 800)
        pd.DataFrame({"mu": x, "log_weight": -3 * x**2 / 8}).to_csv(f"runs/{k}.csv", index=False)
    assert run("check runs --runs --target normal:0,1 --json")["size"] == 20
    assert "location of mu" in run("check runs --runs --target normal:0.3,1", 1)
    run("check runs --runs --target normal:0.3,1 --allowed 0.4")
    assert "with --runs" in run("check runs --target normal:0.2,1", 3)
    Path("nan.csv").write_text("mu\n0.1\nNaN\n0.3\n")
    run("check nan.csv --target normal:0,1", 1)


def test_starts_round_trip(run, rng):
    run("starts --target normal:dim=2 --size 5000 -o starts.csv")
    x = np.loadtxt("starts.csv", delimiter=",", skiprows=1)
    assert Path("starts.csv").read_text() == run("starts --target normal:dim=2 --size 5000")
    noise = rng.normal(size=x.shape)
    for states, status in [(0.6 * x + 0.8 * noise, 0), (x + noise, 1), (x, 3), (x[1:], 2)]:
        np.savetxt("states.txt", states, fmt="%.15g")
        run("check states.txt --target normal:dim=2 --starts starts.csv", status)


def test_a_crash_is_no_verdict(run, shards, monkeypatch):
    monkeypatch.setattr(validate, "check_draws", lambda *args, **options: 1 / 0)
    assert "ZeroDivisionError" in run("check a.csv --target quadratic", 4)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("normal:1,2", stats.norm(1, 2)),
        ("Gaussian:1,4", stats.norm(1, 2)),
        ("uniform:1,4", stats.uniform(1, 3)),
        ("gamma:3,rate=2", stats.gamma(3, scale=0.5)),
        ("exponential:4,dim=3", stats.expon(scale=0.25)),
        ("lognormal:1,0.5", stats.lognorm(0.5, scale=np.e)),
        ("t:5,1,2", stats.t(5, 1, 2)),
        ("poisson:3", stats.poisson(3)),
        ("binomial:9,0.3", stats.binom(9, 0.3)),
        ("weibull_min:2,scale=3", stats.weibull_min(2, scale=3)),
        ("randint:1,7", stats.randint(1, 7)),
        ("hypergeom:20,7,12", stats.hypergeom(20, 7, 12)),
        ("correlated:3", stats.norm()),
        ("mixture:gap=4,weight=0.25", stats.norm(1, 2)),
    ],
)
def test_targets_by_name(text, truth, rng):
    target, name = parse_target(text)
    assert (target.mean[-1], target.cov[-1, -1]) == pytest.approx((truth.mean(), truth.var()))
    assert np.array_equal(parse_target(name)[0].cov, target.cov)
    assert np.isfinite(target.log_density(target.sample(3, rng=rng))).all()


def test_targets_are_listed_and_read_from_json(run):
    assert "beta:a,b" in run("check --list-targets") == run("starts --list-targets")
    Path("t.json").write_text('{"mean": [1, 2], "cov": [[2, 1], [1, 2]]}')
    assert parse_target("t.json")[0].cov.tolist() == [[2, 1], [1, 2]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("combine a.csv", "at least two"),
        ("combine a.csv a.csv", "same draws"),
        ("combine a.csv missing.csv", "missing.csv: No such file"),
        ("combine a.csv b.csv --columns tau", "a.csv has no column 'tau'; it has mu, σ"),
        ("combine a.csv b.csv --bounds 1,0", "like 0,1"),
        ("combine a.csv b.csv --bounds tau=0,1", "no column 'tau'"),
        ("combine a.csv b.csv --bounds 0,1 --bounds 0,2", "twice"),
        ("combine a.csv b.csv --quantiles 5,95", "between 0 and 1"),
        ("combine a.csv b.csv -o nowhere/x.csv", "no folder"),
        ("combine a.csv b.csv --decimal ,", "--delimiter"),
        ("combine a.csv b.csv --encoding rot13", "not a known"),
        ("check --target normal", "at least one FILE"),
        ("check a.csv", "--target"),
        ("check a.csv ./a.csv --target quadratic", "more than once"),
        ("check a.csv --reference a.csv", "more than once"),
        ("check a.csv --target normal", "dimension 1, but a.csv has 2"),
        ("check a.csv --target quadratik", "did you mean quadratic"),
        ("check a.csv --target beta:3", "b needs a number"),
        ("check a.csv --target beta:-1,2", "out of range"),
        ("check a.csv --target normal:0,-1", "sd cannot be -1"),
        ("check a.csv --target quadratic:1", "surplus"),
        ("check a.csv --target no.json", "no.json: No such file"),
        ("check a.csv --target quadratic --alpha 2", "between 0 and 1"),
        ("check a.csv --reference b.csv --starts b.csv", "needs --target"),
        ("starts --target normal:dim=1e9", "limited"),
        ("starts --target normal --size 1e12", "at most"),
        ("starts --target normal --seed -1", "at least 0"),
    ],
)
def test_bad_input(command, message, run, shards):
    assert message in run(command, 2)


def test_ascii_output_and_control_characters(run, shards, monkeypatch):
    for name in ("a.csv", "b.csv"):
        Path(name).write_bytes(Path(name).read_bytes().replace(b"mu", b"\x1b[2Jmu"))
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    run("combine a.csv b.csv")
    text = stream.buffer.getvalue().decode()
    assert all(part in text for part in ["+/-", "\\u03c3", "\\x1b[2Jmu"])


def test_progress_shows_on_a_terminal_only(run, shards, capsys, monkeypatch):
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=terminal: answer)
        assert main(["summarize", "a.csv"]) == 0
        assert ("[####" in capsys.readouterr().err) == terminal


def test_help_imports_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "pmc_ref", "combine", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--columns" in result.stdout
    assert "argparse" in result.stderr
    assert "numpy" not in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="pipes close differently on Windows")
def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "pmc_ref", "starts", "--target", "quadratic"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x0,x1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
