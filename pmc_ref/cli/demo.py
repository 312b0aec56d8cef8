"""``pmc-ref demo``: divide and conquer on real data, beside the full-data posterior."""

from argparse import Namespace

import numpy as np
from statsmodels.datasets import fair

from pmc_ref import metropolis, product
from pmc_ref._core.checks import Array
from pmc_ref._core.progress import progress_bar
from pmc_ref.chains import Chains
from pmc_ref.cli._output import on_terminal, say, say_json, table
from pmc_ref.results import plus_minus

__all__ = ["run"]

PREDICTORS = ["rate_marriage", "age", "yrs_married", "religious", "educ"]
NAMES = ["intercept", *PREDICTORS]
SHARDS = 4
PRIOR_SD = 2.0


def posterior(x: Array, y: Array, prior_power: float, rng: np.random.Generator) -> Chains:
    """Sample a logistic regression whose normal prior is raised to `prior_power`."""
    against = (x * (1 - 2 * y)[:, np.newaxis]).T  # each row's log odds against its own outcome

    def log_density(beta: Array) -> Array:
        odds = beta @ against
        log_likelihood = -np.log1p(np.exp(odds, out=odds), out=odds).sum(axis=1)
        return np.asarray(log_likelihood - prior_power * (beta**2).sum(axis=1) / (2 * PRIOR_SD**2))

    start = np.zeros(len(NAMES))
    return metropolis.sample(log_density, start, 1000, rng=rng, chains=16, names=NAMES)


def run(options: Namespace) -> int:
    """Sample each shard and the whole, and print both answers."""
    rng = np.random.default_rng(options.seed)
    data = fair.load_pandas().data
    z = data[PREDICTORS].to_numpy()
    x = np.column_stack([np.ones(len(z)), (z - z.mean(axis=0)) / z.std(axis=0)])
    y = 1.0 * (data["affairs"].to_numpy() > 0)

    shards = []
    with progress_bar("sampling", SHARDS + 1, show=on_terminal()) as report:
        for rows in np.array_split(rng.permutation(len(y)), SHARDS):
            shards.append(posterior(x[rows], y[rows], 1 / SHARDS, rng))
            report(len(shards))
        whole = posterior(x, y, 1, rng)
        report(SHARDS + 1)
    combined, full = product.estimate(shards, rng=rng), whole.estimate()
    gaps = (combined.value - full.value) / np.hypot(combined.stderr, full.stderr)
    sd = whole.draws.std(axis=(0, 1))

    if options.json:
        both = {"combined": combined, "full_data": full}
        say_json(
            {"columns": NAMES, "rows": len(y), "shards": SHARDS, "posterior_sd": sd.tolist()}
            | {k: {"value": e.value.tolist(), "stderr": e.stderr.tolist()} for k, e in both.items()}
        )
        return 0
    columns = [
        ["", *NAMES],
        [f"{SHARDS} shards combined", *map(plus_minus, combined.value, combined.stderr)],
        ["full data", *map(plus_minus, full.value, full.stderr)],
        ["gap / error", *(f"{gap:+.1f}" for gap in gaps)],
        ["posterior sd", *(f"{value:.3f}" for value in sd)],
    ]
    say(
        f"Logistic regression on Fair's survey of affairs ({len(y):,} rows, from statsmodels),",
        f"with standardised predictors and the prior N(0, {PRIOR_SD:g}^2). Each of {SHARDS} shards",
        f"took the prior to the power 1/{SHARDS} and was sampled by Metropolis-Hastings.",
        "Product Monte Carlo then combined their draws, without seeing the data.",
        "",
        "Posterior means ± Monte Carlo standard errors:",
        "",
        *table(list(zip(*columns, strict=True))),
    )
    return 0
