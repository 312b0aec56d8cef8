"""Text in the layout of CmdStan's output."""

import numpy as np


def stan_text(
    names, draws, *, data="data.json", chain=1, warmup=0, thin=1, adapt=True, sampled=None
):
    """Return a file of `draws`. Saved warm-up rows hold 1000, so that keeping one shows."""
    settings = [
        "stan_version_major = 2",
        "model = test_model",
        "method = sample (Default)",
        "  sample",
        f"    num_warmup = {warmup or '1000 (Default)'}",
        f"    save_warmup = {'true' if warmup else 'false (Default)'}",
        f"    thin = {thin}",
        f"id = {chain}",
        "data",
        f"  file = {data}",
        "random",
        "  seed = 7",
        "output",
        f"  file = output_{chain}.csv",
    ]
    adaptation = [
        "Adaptation terminated",
        "Step size = 0.7",
        "Diagonal elements of inverse mass matrix:",
        ", ".join(["0.5"] * (sampled or len(names))),
    ]

    def rows(x):
        return ["-7.5,0.9,0," + ",".join(map(repr, row)) for row in np.asarray(x).tolist()]

    lines = [
        *(f"# {line}" for line in settings),
        ",".join(["lp__", "accept_stat__", "divergent__", *names]),
        *rows(np.full((len(range(0, warmup, thin)), len(names)), 1000.0)),
        *(f"# {line}" for line in adaptation if adapt),
        *rows(draws),
        "# ",
        "#  Elapsed Time: 0.01 seconds (Warm-up)",
    ]
    return "\n".join(lines) + "\n"
