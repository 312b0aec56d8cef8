"""How many fits `check_fit` needs beside the usual rank tests, and its false alarms.

    python -m benchmarks.fits power
    python -m benchmarks.fits alarms

Each model has a closed-form posterior, so that a fit can be made wrong by a known amount.
"""

import argparse
from functools import partial

import numpy as np
from scipy import signal, stats

from pmc_ref import validate

DRAWS = 100
#: Each fault is a shift and a stretch of the second parameter, and a factor on the correlation.
FAULTS = {
    "sd 30% too small": (0, 0.7, 1),
    "sd 15% too small": (0, 0.85, 1),
    "sd 30% too large": (0, 1.3, 1),
    "shifted by 0.3 sd": (0.3, 1, 1),
    "correlation halved": (0, 1, 0.5),
}


class Linear:
    """Two normal parameters, seen through a known design. A regression predicts them well."""

    def prior(self, n, rng):
        return rng.normal(size=(n, 2))

    def design(self, n, rng):
        return np.broadcast_to([[1.0, 1.0], [2.0, 1.5], [1.0, 2.0]], (n, 3, 2))

    def simulate(self, theta, rng):
        x = self.design(len(theta), rng)
        return {"x": x, "y": rng.normal(np.einsum("nij,nj->ni", x, theta))}

    def posterior(self, data):
        cov = np.linalg.inv(np.eye(2) + data["x"].T @ data["x"])
        return cov @ data["x"].T @ data["y"], cov


class Scrambled(Linear):
    """The same with a random design of random scale, and data that only the fit can decode."""

    def design(self, n, rng):
        x = rng.normal(size=(n, 3, 1)) + 0.4 * rng.normal(size=(n, 3, 2))
        return x * rng.lognormal(0.5, 0.5, size=(n, 1, 1))

    def simulate(self, theta, rng):
        data = super().simulate(theta, rng)
        return data | {"y": data["y"] * self.key(data["x"])}

    def posterior(self, data):
        return super().posterior(data | {"y": data["y"] * self.key(data["x"])})

    def key(self, x):
        return np.sign(np.sin(1000 * x[..., 0]))


def fit(model, fault, rho, data, rng):
    """Return draws of the posterior with a fault, as a chain with autocorrelation `rho`."""
    shift, stretch, factor = fault
    mean, cov = model.posterior(data)
    sd = np.sqrt(np.diag(cov))
    r = factor * cov[0, 1] / sd.prod()
    z = rng.normal(size=(DRAWS * (1 + 4 * bool(rho)), 2))
    z[1:] *= np.sqrt(1 - rho**2)
    z = signal.lfilter([1], [1, -rho], z, axis=0)
    z[:, 1] = shift + stretch * (r * z[:, 0] + np.sqrt(1 - r**2) * z[:, 1])
    return mean + sd * z


def usual_ranks(model, fault, size, rng):
    """Return the truth's ranks, as shares, for the two parameters and the log likelihood."""
    theta = model.prior(size, rng)
    data, ranks = model.simulate(theta, rng), np.empty((size, 3))
    for i in range(size):
        own = {key: value[i] for key, value in data.items()}
        points = np.vstack([theta[i], fit(model, fault, 0, own, rng)])
        y = own["y"] * (model.key(own["x"]) if isinstance(model, Scrambled) else 1)
        values = np.c_[points, ((y - points @ own["x"].T) ** 2).sum(axis=1)]
        ranks[i] = (values[1:] < values[0]).sum(axis=0)
    return (ranks + rng.random(ranks.shape)) / (DRAWS + 1)


def chi_squared(ranks, alpha):
    """Tell which of the sets ``(sets, fits, quantities)`` fail, with 20 bins and Bonferroni."""
    n = ranks.shape[1]
    counts = np.array([((ranks * 20).astype(int) == k).sum(axis=1) for k in range(20)])
    statistic = ((counts - n / 20) ** 2).sum(axis=0) / (n / 20)
    return statistic.max(axis=1) > stats.chi2.isf(alpha / ranks.shape[2], 19)


def kolmogorov(ranks, alpha):
    """The same for the largest gap in the empirical CDF."""
    n = ranks.shape[1]
    gaps = np.abs(np.sort(ranks, axis=1) - (np.arange(n)[:, None] + 0.5) / n) + 0.5 / n
    return gaps.max(axis=(1, 2)) > stats.kstwo.isf(alpha / ranks.shape[2], n)


def fits_for_power(test, pool, alpha, rng):
    """Return the fits that give a rank test 80% power, by resampling a large pool of ranks."""
    for n in np.geomspace(30, 10_000, 62).astype(int):
        if test(pool[rng.integers(len(pool), size=(100, n))], alpha).mean() >= 0.8:
            return n
    return np.inf


def power(options, rng):
    """Give `check_fit` the fits with which the better rank test has 80% power."""
    print("model, fault: fits for chi-squared, for KS; check_fit's failures and median fits used")
    for model in Linear(), Scrambled():
        for name, fault in FAULTS.items():
            pool = usual_ranks(model, fault, 10_000, rng)
            needs = [fits_for_power(t, pool, options.alpha, rng) for t in (chi_squared, kolmogorov)]
            check = partial(validate.check_fit, model.prior, model.simulate, alpha=options.alpha)
            wrong, fits = partial(fit, model, fault, 0), int(min(*needs, 10_000))
            reports = [check(wrong, rng=rng, fits=fits) for _ in range(options.runs)]
            failed = sum(report.verdict == "fail" for report in reports)
            used = np.median([report.size for report in reports])
            print(
                f"{type(model).__name__}, {name}: {needs[0]}, {needs[1]}; "
                f"{failed} of {options.runs}, {used:.0f}",
                flush=True,
            )


def alarms(options, rng):
    """Count the failures of right fits."""
    for model in Linear(), Scrambled():
        for rho in 0, 0.8, 0.95:
            check = partial(validate.check_fit, model.prior, model.simulate, alpha=options.alpha)
            right = partial(fit, model, (0, 1, 1), rho)
            verdicts = [
                check(right, rng=rng, fits=options.fits).verdict for _ in range(options.runs)
            ]
            counts = {v: verdicts.count(v) for v in ("fail", "inconclusive", "pass")}
            print(f"{type(model).__name__}, autocorrelation {rho}: {counts}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("study", choices=["power", "alarms"])
    parser.add_argument("--alpha", type=float, default=1e-6)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--fits", type=int, default=200, help="for the study of false alarms")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    {"power": power, "alarms": alarms}[options.study](options, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
