"""``pmc-ref demo``: divide and conquer on real data, beside the full-data posterior."""

from argparse import Namespace

import numpy as np
from statsmodels.datasets import fair

from pmc_ref import fusion, metropolis
from pmc_ref._core.checks import Array, PointFunction
from pmc_ref._core.progress import progress_bar
from pmc_ref.chains import Chains
from pmc_ref.cli._output import on_terminal, say, say_json, table
from pmc_ref.results import plus_minus

__all__ = ["run"]

PREDICTORS = ["rate_marriage", "age", "yrs_married", "religious", "educ"]
NAMES = ["intercept", *PREDICTORS]
SHARDS = 4
PRIOR_SD = 2.0
TITLES = ["from draws alone", "refined", "full-data chains"]


def log_posterior(x: Array, y: Array, prior_power: float) -> PointFunction:
    """Return the log density of a logistic regression whose prior is raised to `prior_power`."""
    against = (x * (1 - 2 * y)[:, np.newaxis]).T  # each row's log odds against its own outcome

    def log_density(beta: Array) -> Array:
        odds = beta @ against
        log_likelihood = -np.log1p(np.exp(odds, out=odds), out=odds).sum(axis=1)
        return np.asarray(log_likelihood - prior_power * (beta**2).sum(axis=1) / (2 * PRIOR_SD**2))

    return log_density


def posterior(log_density: PointFunction, rng: np.random.Generator) -> Chains:
    """Sample a posterior by Metropolis-Hastings."""
    start = np.zeros(len(NAMES))
    return metropolis.sample(log_density, start, 1000, rng=rng, chains=16, names=NAMES)


def run(options: Namespace) -> int:
    """Sample each shard and the whole, and print the answers."""
    rng = np.random.default_rng(options.seed)
    data = fair.load_pandas().data
    z = data[PREDICTORS].to_numpy()
    x = np.column_stack([np.ones(len(z)), (z - z.mean(axis=0)) / z.std(axis=0)])
    y = 1.0 * (data["affairs"].to_numpy() > 0)

    split = np.array_split(rng.permutation(len(y)), SHARDS)
    log_densities = [log_posterior(x[rows], y[rows], 1 / SHARDS) for rows in split]
    shards = []
    with progress_bar("sampling", SHARDS + 2, show=on_terminal()) as report:
        for log_density in log_densities:
            shards.append(posterior(log_density, rng))
            report(len(shards))
        whole = posterior(log_posterior(x, y, 1), rng)
        report(SHARDS + 1)
        fused = fusion.fuse(shards, rng=rng)
        exact = fusion.refine(fused, log_densities, rng=rng)
        report(SHARDS + 2)
    estimates = {"combined": fused.estimate(), "refined": exact.estimate()}
    estimates["full_data"] = whole.estimate()
    sd = whole.draws.std(axis=(0, 1))

    if options.json:
        document = {"columns": NAMES, "rows": len(y), "shards": SHARDS, "rounds": exact.rounds}
        for key, estimate in estimates.items():
            document[key] = {"value": estimate.value.tolist(), "stderr": estimate.stderr.tolist()}
        say_json(document | {"posterior_sd": sd.tolist()})
        return 0
    columns = [["", *NAMES]]
    for title, estimate in zip(TITLES, estimates.values(), strict=True):
        columns.append([title, *map(plus_minus, estimate.value, estimate.stderr, strict=True)])
    columns.append(["posterior sd", *(f"{value:.3f}" for value in sd)])
    say(
        f"Logistic regression on Fair's survey of affairs ({len(y):,} rows, from statsmodels),",
        f"with standardised predictors and the prior N(0, {PRIOR_SD:g}^2). Each of {SHARDS} shards",
        f"took the prior to the power 1/{SHARDS} and was sampled by Metropolis-Hastings.",
        "Fusion combined their draws alone. Refining then asked each shard for its log density at",
        f"common points, in {exact.rounds} rounds. Neither saw the data.",
        "",
        "Posterior means ± Monte Carlo standard errors:",
        "",
        *table(list(zip(*columns, strict=True))),
    )
    return 0
