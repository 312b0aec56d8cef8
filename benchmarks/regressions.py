"""Sharded regressions on statsmodels' data sets, and each estimator's error on them.

python -m benchmarks.regressions product fusion consensus refine
python -m benchmarks.regressions refine --only "fair.*50 shards" --seeds 2 3

Errors are in posterior standard deviations, and z is error over reported standard error.
The draws and the truth come from this file alone, never from the library.
"""

import argparse
import re
import tempfile
import time
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import special, stats
from statsmodels import datasets

from pmc_ref import PMCError, fusion, product

PRIOR_SD = 2.5
CHAINS, DRAWS, WARMUP = 4, 1000, 300
#: For each model, its numbers of shards and of rows in a shard.
SPLITS = {
    "fair": [(10, 50), (10, 636), (50, 127)],
    "anes96": [(10, 50), (10, 94), (18, 52)],
    "counts": [(10, 50), (10, 800), (50, 200)],
    "rare": [(10, 50), (10, 800), (50, 200)],
}
#: Fifty coefficients. It is slow, so it runs only with --wide.
WIDE = {"wide": [(10, 636)]}


@dataclass(frozen=True)
class Regression:
    """A logistic or Poisson regression's posterior. Leading axes of the data index shards."""

    design: np.ndarray  # (..., rows, p)
    response: np.ndarray  # (..., rows)
    poisson: bool
    prior_precision: float

    def __call__(self, beta):
        """Return the log density of coefficients (..., n, p)."""
        if beta.shape[-2] > 256:
            parts = np.array_split(beta, beta.shape[-2] // 128, axis=-2)
            return np.concatenate([self(part) for part in parts], axis=-1)
        eta = beta @ self.design.swapaxes(-1, -2)
        if self.poisson:
            cumulant = np.exp(np.minimum(eta, 300))
        else:
            cumulant = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        likelihood = (eta @ self.response[..., None])[..., 0] - cumulant.sum(axis=-1)
        return likelihood - self.prior_precision * (beta**2).sum(axis=-1) / 2

    def expected(self, beta):
        eta = np.clip(beta @ self.design.swapaxes(-1, -2), -300, 300)
        return np.exp(eta) if self.poisson else 1 / (1 + np.exp(-eta))

    def gradient(self, beta):
        residuals = self.response[..., None, :] - self.expected(beta)
        return residuals @ self.design - self.prior_precision * beta

    def laplace(self):
        """Return the mode (..., 1, p) and the inverse Hessian there, by damped Newton steps."""
        p = self.design.shape[-1]
        mode = np.zeros((*self.design.shape[:-2], 1, p))
        for _ in range(100):
            mean = self.expected(mode)
            variance = mean if self.poisson else mean * (1 - mean)
            information = (self.design.swapaxes(-1, -2) * variance) @ self.design
            cov = np.linalg.inv(information + self.prior_precision * np.eye(p))
            step = self.gradient(mode) @ cov
            mode += step / np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1)
        return mode, cov


@dataclass(frozen=True)
class Job:
    name: str
    log_densities: list  # one for each shard, with the prior to the power 1/K
    draws: list  # one for each shard, (chains, draws, p)
    mean: np.ndarray
    sd: np.ndarray
    truth_error: np.ndarray  # the standard error of `mean`


@cache
def model(name):
    """Return a design matrix of standardised columns with an intercept, and the response."""
    if name == "anes96":
        data = datasets.anes96.load_pandas().data
        x, y = data.drop(columns=["vote", "popul"]), data["vote"]
    elif name in ("fair", "wide"):
        data = datasets.fair.load_pandas().data
        x, y = data.drop(columns="affairs"), data["affairs"] > 0
    else:
        data = datasets.randhie.load_pandas().data
        x, y = data.drop(columns="mdvis"), data["mdvis"]  # doctors' visits, overdispersed
        if name == "rare":  # 1.5% are in poor health
            x, y = data[["lncoins", "lpi", "physlm", "disea", "mdvis"]], data["hlthp"]
    x = stats.zscore(x.to_numpy(float))
    if name == "wide":  # every square and interaction, and five cubes
        i, j = np.triu_indices(x.shape[1])
        x = stats.zscore(np.column_stack([x, x[:, i] * x[:, j], x[:, :5] ** 3]))
    return np.column_stack([np.ones(len(x)), x]), y.to_numpy(float)


def hamiltonian_draws(shards, rng):
    """Sample every shard at once, (K, chains, draws, p), each with its own step and metric."""
    mode, cov = shards.laplace()
    x, root = np.repeat(mode, CHAINS, axis=1), np.linalg.cholesky(cov)
    step, path = np.full((len(x), 1, 1), 0.3), []
    log_density = shards(x)
    for t in range(WARMUP + DRAWS):
        if t in (WARMUP // 3, 2 * WARMUP // 3):
            recent = np.concatenate(path[-WARMUP // 3 :], axis=1)
            root = np.linalg.cholesky([np.cov(points.T) for points in recent] + 0.1 * cov)
        jittered = step * rng.uniform(0.3, 1.3, (len(x), CHAINS, 1))
        momentum = rng.normal(size=x.shape)
        y, moved = x, momentum + jittered / 2 * shards.gradient(x) @ root
        for remaining in reversed(range(int(min(1 + 2.5 / step.min(), 40)))):
            y = y + jittered * moved @ root.swapaxes(1, 2)
            moved = moved + jittered / (1 if remaining else 2) * shards.gradient(y) @ root
        proposed = shards(y)
        log_ratio = proposed - log_density + (momentum**2 - moved**2).sum(axis=2) / 2
        accept = -rng.exponential(size=log_ratio.shape) < log_ratio
        x, log_density = np.where(accept[..., None], y, x), np.where(accept, proposed, log_density)
        path.append(x)
        if t < WARMUP:
            step *= np.exp(0.15 * (accept.mean(axis=1) - 0.85))[:, None, None]
    return np.stack(path[WARMUP:], axis=2)


def true_moments(whole, rng, replicates=8, size=2**14):
    """Return the mean, the sd and the mean's error, by importance sampling of the whole data."""
    mode, cov = whole.laplace()
    centre, moments = mode[0], []
    p = len(centre)
    for attempt in range(-3, replicates):  # the first three fit the Student t proposal
        uniform = stats.qmc.Sobol(p + 1, rng=rng).random(size // 4 if attempt < 0 else size)
        uniform += 2.0**-31
        df = 6 + p
        z = special.ndtri(uniform[:, 1:]) * np.sqrt(df / stats.chi2.ppf(uniform[:, :1], df))
        beta = centre + z @ np.linalg.cholesky(cov).T
        weights = special.softmax(whole(beta) - stats.multivariate_t.logpdf(beta, centre, cov, df))
        if attempt < 0:
            centre, cov = weights @ beta, np.cov(beta.T, aweights=weights)
        else:
            moments.append([weights @ beta, weights @ beta**2])
    mean, square = np.mean(moments, axis=0)
    return mean, np.sqrt(square - mean**2), stats.sem(moments, axis=0)[0]


def jobs(folder, seeds=(0, 1), only="", splits=SPLITS):
    """Yield the jobs whose names match `only`. Draws and truth are kept in `folder`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for label, count, rows in [(m, *split) for m in splits for split in splits[m]]:
            name = f"{label}, {count} shards of {rows}, seed {seed}"
            if not re.search(only, name):
                continue
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            design, response = model(label)
            chosen = rng.permutation(len(design))[: count * rows].reshape(count, rows)

            def posterior(index, share, design=design, response=response, label=label):
                precision = share / PRIOR_SD**2
                return Regression(design[index], response[index], label == "counts", precision)

            file = Path(folder) / f"{label}_{count}_{rows}_{seed}.npz"
            if not file.exists():
                with np.errstate(over="ignore", invalid="ignore"):  # a diverging path is rejected
                    draws = hamiltonian_draws(posterior(chosen, 1 / count), rng)
                np.savez(file, draws=draws, truth=true_moments(posterior(chosen.ravel(), 1), rng))
            with np.load(file) as saved:
                shards = [posterior(index, 1 / count) for index in chosen]
                yield Job(name, shards, list(saved["draws"]), *saved["truth"])


class Counted:
    """A log density that counts its points and its time."""

    def __init__(self, log_density):
        self.log_density, self.points, self.seconds = log_density, 0, 0.0

    def __call__(self, x):
        start = time.process_time()
        values = self.log_density(x)
        self.points += len(x)
        self.seconds += time.process_time() - start
        return values


def answer(estimator, job, rng):
    """Return an estimator's means, their standard errors, and a note."""
    if estimator == "consensus":
        return fusion.consensus_monte_carlo(job.draws, rng=rng).mean(axis=0), np.nan, ""
    if estimator == "refine":
        shards, start = [Counted(shard) for shard in job.log_densities], time.process_time()
        refined = fusion.refine(job.draws, shards, rng=rng)
        result = refined.estimate()
        overhead = time.process_time() - start - sum(shard.seconds for shard in shards)
        note = f"{refined.rounds} rounds, {shards[0].points} points, {overhead:.2f} s our own"
        return result.value, result.stderr, note
    if estimator == "product":
        result = product.estimate(job.draws, rng=rng)
        return result.value, result.stderr, ""
    summary = fusion.fuse(job.draws, rng=rng).summary()
    z = np.abs(summary["sd"].value - job.sd) / summary["sd"].stderr
    return summary["mean"].value, summary["mean"].stderr, f"worst z of an sd {z.max():.1f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "estimators", nargs="+", choices=["product", "fusion", "consensus", "refine"]
    )
    parser.add_argument("--only", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--wide", action="store_true", help="the job with 50 coefficients")
    default = Path(tempfile.gettempdir()) / "pmc_ref_regressions"
    parser.add_argument("--cache", type=Path, default=default, help="where draws are kept")
    options = parser.parse_args()
    scores = {estimator: [] for estimator in options.estimators}
    total = 0
    for job in jobs(options.cache, options.seeds, options.only, WIDE if options.wide else SPLITS):
        total += 1
        for estimator, rows in scores.items():
            rng = np.random.default_rng(zlib.crc32(f"{job.name} {estimator}".encode()))
            try:
                value, stderr, note = answer(estimator, job, rng)
                errors = np.abs(value - job.mean)
                z = errors / np.hypot(stderr, job.truth_error)
                rms = np.sqrt(np.mean((errors / job.sd) ** 2))
                rows.append([rms, (errors / job.sd).max(), z.max(), np.mean(z < 1.96)])
                line = "RMS {:.4f}  worst {:.4f}  worst z {:4.1f}  ".format(*rows[-1]) + note
            except PMCError as error:
                line = f"refused: {error.cause[:70]}"
            print(f"{job.name:36} {estimator:10} {line}", flush=True)
    for estimator, rows in scores.items():
        rms, worst, z, coverage = np.transpose(rows or [[np.nan] * 4])
        honesty = f", worst z {z.max():.1f}, coverage {coverage.mean():.1%}"
        print(
            f"{estimator}: answered {len(rows)} of {total}, median RMS error {np.median(rms):.4f}, "
            f"worst error {worst.max():.4f}" + ("" if estimator == "consensus" else honesty)
        )


if __name__ == "__main__":
    main()
