"""The test vectors against outside code, and the R programs of the manual against the oracle."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

from pmc_ref.cli import main

R_FILES = Path(__file__).parents[1] / "docs" / "r"
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "vectors.json"
    assert main(["vectors", "-o", str(path)]) == 0
    return path


def quadratic(x):
    return 6 * ((x - 0.5) ** 2).sum(axis=1) * ((x >= 0) & (x <= 1)).all(axis=1)


def log_density(target, x):
    normal, (a, *others) = stats.norm.logpdf, x.T
    return {
        "quadratic": lambda: np.log(quadratic(x)),
        "correlated": lambda: normal(a) + normal(x[:, 1:], 0.8 * x[:, :-1], 0.6).sum(axis=1),
        "mixture": lambda: np.logaddexp(
            np.log(0.3) + normal(x, -2).sum(axis=1), np.log(0.7) + normal(x, 2).sum(axis=1)
        ),
        "banana": lambda: normal(a, 0, 10) + normal(others[0], 3 - 0.03 * a**2),
        "funnel": lambda: normal(a, 0, 3) + normal(others, 0, np.exp(a / 2)).sum(axis=0),
        "uniform": lambda: stats.uniform(-1, 4).logpdf(x).sum(axis=1),
        "normal": lambda: normal(a, 1, 2),
        "beta": lambda: stats.beta(3, 9).logpdf(a),
        "gamma": lambda: stats.gamma(3, scale=1 / float(target.split("=")[-1])).logpdf(a),
        "t": lambda: stats.t(4).logpdf(a),
        "poisson": lambda: stats.poisson(3.5).logpmf(a),
    }[target.partition(":")[0]]()


def acceptance(target, proposal, sd, x, y):
    def log_flow(x, y):
        g = {
            "random_walk": lambda: stats.norm(x, sd),
            "log_walk": lambda: stats.lognorm(sd, scale=x),
            "independence": lambda: stats.norm(0, sd),
        }[proposal]()
        return log_density(target, x) + g.logpdf(y).sum(axis=1)

    return {"probability": np.minimum(1, np.exp(log_flow(y, x) - log_flow(x, y)))}


def leapfrog(target, x, momentum, inverse_mass, step_size, steps):
    def gradient(x):  # a five-point rule, which is exact for these polynomials of degree 4
        def slope(axis):
            values = [log_density(target, x + k * axis) for k in (-2, -1, 1, 2)]
            return np.array([1, -8, 8, -1]) @ values / 12

        return np.column_stack([slope(axis) for axis in np.eye(x.shape[1])])

    def energy(x, momentum):
        return (momentum @ inverse_mass * momentum).sum(axis=1) / 2 - log_density(target, x)

    before = energy(x, momentum)
    for _ in range(steps):
        momentum = momentum + step_size / 2 * gradient(x)
        x = x + step_size * momentum @ inverse_mass
        momentum = momentum + step_size / 2 * gradient(x)
    chance = np.minimum(1, np.exp(before - energy(x, momentum)))
    return {"x": x, "momentum": momentum, "probability": chance}


def metropolis_matrix(weights, proposal):
    accept = np.minimum(1, weights * proposal.T / (weights[:, None] * proposal))
    moves = proposal * accept
    return {"acceptance": accept, "transition": moves + np.diag(1 - moves.sum(axis=1))}


def gibbs_matrix(weights, scan):
    first = np.einsum("kl,jl,i->ijkl", weights / weights.sum(0), np.eye(3), np.ones(2))
    second = np.einsum("kl,ik,j->ijkl", weights / weights.sum(1)[:, None], np.eye(2), np.ones(3))
    first, second = first.reshape(6, 6), second.reshape(6, 6)
    return {"transition": first @ second if scan == "systematic" else (first + second) / 2}


def pmc(samples, consensus):
    factors = samples.swapaxes(0, 1)
    weights = [
        np.eye(x.shape[1]) if consensus == "mean" else np.linalg.inv(np.cov(x.T)) for x in factors
    ]
    c = np.linalg.solve(sum(weights), sum(w @ x.T for w, x in zip(weights, factors, strict=True))).T
    d = np.hstack(factors[1:] - factors[0])
    fit = np.linalg.pinv(np.column_stack([np.ones(len(d)), d]))[0]
    return {"C": c, "D": d, "mean": fit @ c, "mean_square": fit @ c**2}


def gaussian_product(means, covs):
    cov = np.linalg.inv(np.linalg.inv(covs).sum(axis=0))
    return {"mean": cov @ sum(map(np.linalg.solve, covs, means, strict=True)), "cov": cov}


def by_quadrature(factors, high):
    def weighted(x):
        return factors.pdf(x).prod() * x ** np.arange(3)

    total, first, second = integrate.quad_vec(weighted, 0, high, epsrel=1e-12)[0]
    return {"mean": first / total, "variance": second / total - (first / total) ** 2}


def diagnostics(chains):
    import arviz

    sizes = {f"ess_{key}": arviz.ess(chains, method=key) for key in ("bulk", "mean")}
    sizes["ess_tail"] = arviz.ess(chains, method="tail", prob=(0.05, 0.95))
    return sizes | {"rhat": arviz.rhat(chains), "mcse": arviz.mcse(chains)}


ORACLES = {
    "leapfrog": leapfrog,
    "log_density": lambda target, x: {"log_density": log_density(target, x)},
    "beta_product": lambda a, b: by_quadrature(stats.beta(a, b), 1),
    "gamma_product": lambda shape, rate: by_quadrature(stats.gamma(shape, 0, 1 / rate), 50),
} | {
    f.__name__: f
    for f in (acceptance, metropolis_matrix, gibbs_matrix, pmc, gaussian_product, diagnostics)
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_every_vector_matches_outside_code(vectors):
    document = json.loads(vectors.read_text(), parse_constant=pytest.fail)
    assert (document["format"], document["version"]) == ("pmc-ref vectors", 1)
    assert {case["kind"] for case in document["cases"]} == set(ORACLES)
    for case in document["cases"]:
        inputs = {k: np.array(v) if isinstance(v, list) else v for k, v in case["inputs"].items()}
        with np.errstate(divide="ignore"):
            results = ORACLES[case["kind"]](**inputs)
        for name, listed in case["expected"].items():
            value, expected = results[name], np.array(listed, dtype=float)
            np.testing.assert_allclose(value, expected, case["rtol"], case["atol"], err_msg=name)


def test_the_default_seed_gives_the_inputs_that_were_released(vectors):
    # All cases share one generator, so a change in any earlier one shows in the last.
    inputs = {case["id"]: case["inputs"] for case in json.loads(vectors.read_text())["cases"]}
    assert inputs["log_density/8"]["x"][:2] == [[0.5181], [0.1051]]
    assert inputs["diagnostics/3"]["chains"][0][:2] == [3.1141, 2.6709]


@pytest.fixture
def rscript(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(R_FILES, tmp_path / "r"))
    return lambda *words: subprocess.run(["Rscript", *words], capture_output=True, text=True)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@needs_r
@pytest.mark.parametrize("broken", [False, True])
def test_r_sampler(broken, rscript):
    if broken:  # the second argument of rnorm is the mean, so the proposal drifts
        edit("metropolis.R", "sd = sd", "sd")
    assert main(["starts", "--target", "quadratic", "-o", "starts.csv"]) == 0
    rscript("run_chains.R", "draws.csv").check_returncode()
    rscript("step_starts.R", "starts.csv", "stepped.csv").check_returncode()
    assert main(["check", "draws.csv", "--target", "quadratic"]) == broken
    assert main(["check", "stepped.csv", "--target=quadratic", "--starts=starts.csv"]) == broken


@needs_r
def test_r_matches_the_vectors_and_a_broken_copy_does_not(rscript, vectors):
    result = rscript("match_vectors.R", vectors)
    assert (result.returncode, result.stdout.count("matches")) == (0, 13), result.stderr
    edit("leapfrog.R", "step_size / 2", "step_size")
    assert "leapfrog/1: x differs" in rscript("match_vectors.R", vectors).stderr
    edit("pmc.R", "~ discrepancy(factors)", "~ 1")
    assert "pmc/1: mean differs" in rscript("match_vectors.R", vectors).stderr
    edit("metropolis.R", "log(6 * ", "log(1 / 6 * ")
    assert "log_density differs" in rscript("match_vectors.R", vectors).stderr
