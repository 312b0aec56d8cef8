"""``pmc-ref refine``, with sites in Python and in R, and the files that it must refuse."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pmc_ref import fusion
from pmc_ref.cli import main
from tests.test_cli import run  # noqa: F401, a fixture
from tests.test_other_languages import R_FILES, needs_r
from tests.tolerance import agrees

COMMAND = "refine a.csv b.csv --folder work --points 2048"
CENTRES = {"a": 0, "b": 12}


@pytest.fixture
def command(run, rng):  # noqa: F811
    """Write the draws of two normal factors that do not overlap, and return the runner."""
    for site, centre in CENTRES.items():
        pd.DataFrame({"θ": rng.normal(centre, 1, 500)}).to_csv(f"{site}.csv", index=False)
    return run


def answer(number, site):
    points = pd.read_csv(f"work/round-{number}/points.csv")
    values = stats.norm(CENTRES[site]).logpdf(points["θ"])
    return pd.DataFrame({"id": points["id"], "log_density": values})


def answer_all(number):
    for site in CENTRES:
        answer(number, site)[::-1].to_csv(f"work/round-{number}/{site}.csv")


def test_rounds_of_files_give_what_python_gives(command):
    draws = [pd.read_csv(f"{site}.csv") for site in CENTRES]
    laws = [stats.norm(centre) for centre in CENTRES.values()]
    product = fusion.refine(draws, laws, rng=np.random.default_rng(0), size=2048)
    for number in range(1, product.rounds + 1):
        assert f"round {number}: send work/round-{number}/points.csv" in command(COMMAND, 3)
        answer(number, "a").to_csv(f"work/round-{number}/a.csv")
        assert command(f"{COMMAND} --json", 3)["received"] == ["a.csv"]
        answer_all(number)
    result = command(f"{COMMAND} --json -o out.csv --size 300")
    assert result["mean"]["value"] == pytest.approx(product.estimate().value)
    assert agrees(result["mean"]["value"], 6, result["mean"]["stderr"])
    assert (result["rounds"], len(pd.read_csv("out.csv")["θ"])) == (product.rounds, 300)
    assert "log normalising constant: -37.2" in command(COMMAND)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: answer(1, "b"), "another round or run"),
        (lambda table: table[:-1], "values for"),
        (lambda table: pd.concat([table[1:], table[-1:]]), "no value for the id"),
        (lambda table: table[["log_density"]], "the columns id and log_density"),
        (lambda table: table.assign(log_density="high"), "table of numbers"),
        (lambda table: table.assign(log_density=np.nan), "round-2/b.csv)"),
        (lambda table: answer(2, "a"), "the same values"),
    ],
    ids=["stale", "short", "repeated", "no ids", "text", "nan", "twice"],
)
def test_wrong_values_are_refused_and_can_be_replaced(spoil, message, command):
    for number in (1, 2):
        command(COMMAND, 3)
        answer_all(number)
    spoil(answer(2, "b")).to_csv("work/round-2/b.csv", index=False)
    assert message in command(COMMAND, 2)
    answer_all(2)
    assert "refined in 2 rounds" in command(COMMAND)


def test_a_parameter_named_id_is_refused(command):
    for site in CENTRES:
        pd.read_csv(f"{site}.csv").set_axis(["id"], axis=1).to_csv(f"{site}.csv", index=False)
    assert "a parameter is named id" in command(f"{COMMAND} --columns id", 2)


def test_another_run_or_another_site_is_refused(command):
    command(COMMAND, 3)
    answer_all(1)
    command(COMMAND, 3)
    assert "does not hold the points" in command(f"{COMMAND} --seed 1", 2)
    answer(2, "a").to_csv("work/round-2/c.csv")
    assert "the sites of round 1 were a.csv, b.csv" in command(COMMAND, 2)
    shutil.copy("work/round-1/a.csv", "work/round-1/c.csv")
    assert "there are 2 sites" in command(COMMAND, 2)


@needs_r
def test_sites_in_r_reach_the_closed_form(run, rng, capsys):  # noqa: F811
    """Under the prior 1 / sigma, mu has a Student t posterior, and sigma² an inverse gamma one."""
    data = {"north": rng.normal(0, 1, 12), "south": rng.normal(3, 1, 18)}
    for site, y in data.items():
        pd.DataFrame({"y": y}).to_csv(f"{site}_data.csv", index=False)
        sigma = y.std() * np.sqrt(len(y) / rng.chisquare(len(y) - 1.5, 1000))
        mu = rng.normal(y.mean(), sigma / np.sqrt(len(y)))
        pd.DataFrame({"mu": mu, "sigma": sigma}).to_csv(f"{site}.csv", index=False)
        run(f"summarize {site}.csv --bounds sigma=0,inf -o {site}.json")
    command = "refine north.json south.json --folder work --points 4096 --json"
    while main(command.split()) == 3:
        points = Path(json.loads(capsys.readouterr().out)["points"])
        for site in data:
            arguments = [f"{site}_data.csv", "2", points, points.with_name(f"{site}.csv")]
            subprocess.run(["Rscript", R_FILES / "log_density.R", *arguments], check=True)
    result = json.loads(capsys.readouterr().out)

    y = np.concatenate(list(data.values()))
    half, squares = (len(y) - 1) / 2, len(y) * y.var()
    sigma = np.sqrt(squares / 2) * np.exp(special.gammaln(half - 0.5) - special.gammaln(half))
    log_total = special.gammaln(half) - half * np.log(np.pi * squares) - np.log(4 * len(y)) / 2
    mean, normalizer = result["mean"], result["log_normalizer"]
    assert agrees(mean["value"], [y.mean(), sigma], mean["stderr"])
    assert not agrees(mean["value"], [y.mean(), y.std()], mean["stderr"])
    assert agrees(normalizer["value"], log_total, normalizer["stderr"])
