"""Posteriors of real data that still have exact draws. Positive parameters are on a log scale."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.targets._base import Formula
from pmc_ref.targets._gaussian import Gaussian
from pmc_ref.targets._line import Integrated


class Hierarchy(Formula):
    """A posterior that is in closed form once its first coordinate is known.

    That coordinate's marginal density is integrated on the line. Moments are sums over an even
    grid, which for a smooth density that dies out at both ends are right to rounding.
    """

    def __init__(self, name: str, names: tuple[str, ...], grid: Array) -> None:
        super().__init__(name, len(names))
        self.names, self._grid = names, grid
        self._first = Integrated(self._log_marginal, name, (grid[0], grid[-1]), grid)
        self._log_evidence = self._first.integral.log_total

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        first = self._first.sample(size, rng=rng)
        return np.hstack([first, self._sample_rest(first, rng)])

    def _moments(self) -> tuple[Array, Array]:
        first = self._grid[:, np.newaxis]
        weights = special.softmax(self._log_marginal(first))
        means, covs = self._moments_of_rest(first)
        means = np.hstack([first, means])
        cov = np.cov(means.T, aweights=weights, ddof=0)
        cov[1:, 1:] += np.tensordot(weights, covs, 1)
        return weights @ means, cov

    @abstractmethod
    def _log_marginal(self, first: Array) -> Array:
        """Return the joint density of the data and the first coordinate ``(n, 1)``, as a log."""

    @abstractmethod
    def _sample_rest(self, first: Array, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _moments_of_rest(self, first: Array) -> tuple[Array, Array]: ...


class EightSchools(Hierarchy):
    """y ~ N(θ, σ²), θ ~ N(μ, τ²), μ ~ N(0, 5²), τ ~ half-Cauchy(5), in the centred form."""

    Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    VARIANCES = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]) ** 2

    def __init__(self) -> None:
        names = ("log_tau", "mu", *(f"theta[{j}]" for j in range(8)))
        super().__init__("eight_schools", names, np.linspace(-25, 12, 371))

    def _formula(self, x: Any, xp: Any) -> Any:
        log_tau, mu, theta = x[:, :1], x[:, 1:2], x[:, 2:]
        groups = _log_normal(theta - mu, xp.exp(2 * log_tau), xp)
        groups += _log_normal(self.Y - theta, self.VARIANCES, xp)
        priors = self._log_prior(log_tau, xp) + _log_normal(mu, 25.0, xp)
        return groups.sum(axis=1) + priors[:, 0] - self._log_evidence

    def _gradient(self, x: Array) -> Array:
        squared, mu, theta = np.exp(2 * x[:, :1]), x[:, 1:2], x[:, 2:]
        slopes = (theta - mu) / squared
        along = (slopes * (theta - mu)).sum(axis=1, keepdims=True) - 7 - 2 / (1 + 25 / squared)
        of_mu = slopes.sum(axis=1, keepdims=True) - mu / 25
        return np.hstack([along, of_mu, (self.Y - theta) / self.VARIANCES - slopes])

    @staticmethod
    def _log_prior(log_tau: Any, xp: Any) -> Any:
        return log_tau - xp.log1p(xp.exp(2 * log_tau) / 25) + np.log(2 / (5 * np.pi))

    def _given_tau(self, log_tau: Array) -> tuple[Array, Array, Array]:
        """Return the mean and variance of μ, and how far each θ is shrunk towards μ."""
        totals = self.VARIANCES + np.exp(2 * log_tau)
        variance = 1 / (1 / 25 + (1 / totals).sum(axis=1, keepdims=True))
        mean = variance * (self.Y / totals).sum(axis=1, keepdims=True)
        return mean, variance, self.VARIANCES / totals

    def _log_marginal(self, first: Array) -> Array:
        # p(y | τ) = p(y | μ, τ) p(μ) / p(μ | y, τ), at any μ.
        mean, variance, shrinkage = self._given_tau(first)
        likelihood = _log_normal(self.Y - mean, self.VARIANCES / shrinkage, np).sum(axis=1)
        rest = _log_normal(mean, 25.0, np) - _log_normal(0, variance, np)
        return np.asarray(likelihood + (rest + self._log_prior(first, np))[:, 0])

    def _sample_rest(self, first: Array, rng: np.random.Generator) -> Array:
        mean, variance, shrinkage = self._given_tau(first)
        mu = rng.normal(mean, np.sqrt(variance))
        centres = self.Y + shrinkage * (mu - self.Y)
        return np.hstack([mu, rng.normal(centres, np.exp(first) * np.sqrt(shrinkage))])

    def _moments_of_rest(self, first: Array) -> tuple[Array, Array]:
        mean, variance, shrinkage = self._given_tau(first)
        loadings = np.insert(shrinkage, 0, 1, axis=1) * np.sqrt(variance)
        own = np.insert(shrinkage, 0, 0, axis=1) * np.exp(2 * first)
        covs = loadings[:, :, None] * loadings[:, None] + own[:, :, None] * np.eye(9)
        return np.hstack([mean, self.Y + shrinkage * (mean - self.Y)]), covs


class Pumps(Hierarchy):
    """Failures ~ Poisson(λ t), λ ~ Gamma(1.8, rate β), β ~ Gamma(0.01, rate 1)."""

    FAILURES = np.array([5.0, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    TIMES = np.array([94.32, 15.72, 62.88, 125.76, 5.24, 31.44, 1.048, 1.048, 2.096, 10.48])
    #: The powers of each λ and of β in the density of their logs.
    SHAPES, POWER = FAILURES + 1.8, 10 * 1.8 + 0.01

    def __init__(self) -> None:
        names = ("log_beta", *(f"log_rate[{j}]" for j in range(10)))
        super().__init__("pumps", names, np.linspace(-6, 5, 221))

    def _formula(self, x: Any, xp: Any) -> Any:
        beta = xp.exp(x[:, :1])
        each = self.SHAPES * x[:, 1:] - (self.TIMES + beta) * xp.exp(x[:, 1:])
        return each.sum(axis=1) + self.POWER * x[:, 0] - beta[:, 0] - self._log_evidence

    def _gradient(self, x: Array) -> Array:
        beta, rates = np.exp(x[:, :1]), np.exp(x[:, 1:])
        along = self.POWER - beta * (1 + rates.sum(axis=1, keepdims=True))
        return np.hstack([along, self.SHAPES - (self.TIMES + beta) * rates])

    def _log_marginal(self, first: Array) -> Array:
        each = special.gammaln(self.SHAPES) - self.SHAPES * np.log(self.TIMES + np.exp(first))
        return np.asarray(each.sum(axis=1) + (self.POWER * first - np.exp(first))[:, 0])

    def _sample_rest(self, first: Array, rng: np.random.Generator) -> Array:
        return np.asarray(np.log(rng.gamma(self.SHAPES, 1 / (self.TIMES + np.exp(first)))))

    def _moments_of_rest(self, first: Array) -> tuple[Array, Array]:
        means = special.digamma(self.SHAPES) - np.log(self.TIMES + np.exp(first))
        return means, np.tile(np.diag(special.polygamma(1, self.SHAPES)), (len(first), 1, 1))


class StackLoss(Hierarchy):
    """A linear regression, with a flat prior on its coefficients and on log σ."""

    def __init__(self) -> None:
        from statsmodels.datasets import stackloss

        data = stackloss.load_pandas()
        design = np.column_stack([np.ones(len(data.endog)), data.exog])
        self._fitted, (self._misfit,), *_ = np.linalg.lstsq(design, data.endog.to_numpy())
        self._gram, self._count = design.T @ design, len(design)
        self._unit = Gaussian(np.zeros(4), np.linalg.inv(self._gram))  # the error at σ = 1
        names = ("log_sigma", "intercept", "air_flow", "water_temperature", "acid")
        super().__init__("stack_loss", names, np.linspace(-1, 6, 351))

    def _formula(self, x: Any, xp: Any) -> Any:
        error = (x[:, 1:] - self._fitted) * xp.exp(-x[:, :1])
        given_sigma = self._unit._formula(error, xp) - 4 * x[:, 0]
        return self._log_marginal(x[:, :1], xp) + given_sigma - self._log_evidence

    def _gradient(self, x: Array) -> Array:
        error, precision = x[:, 1:] - self._fitted, np.exp(-2 * x[:, :1])
        weighted = error @ self._gram
        squares = self._misfit + (error * weighted).sum(axis=1, keepdims=True)
        return np.hstack([squares * precision - self._count, -weighted * precision])

    def _log_marginal(self, first: Any, xp: Any = np) -> Any:
        return ((4 - self._count) * first - self._misfit / 2 * xp.exp(-2 * first))[:, 0]

    def _sample_rest(self, first: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self._fitted + np.exp(first) * self._unit.sample(len(first), rng=rng))

    def _moments_of_rest(self, first: Array) -> tuple[Array, Array]:
        means = np.tile(self._fitted, (len(first), 1))
        return means, np.exp(2 * first)[:, :, np.newaxis] * self._unit.cov


class Bioassay(Formula):
    """A logistic regression on four doses, with a ~ N(0, 2²) and b ~ N(10, 10²).

    Draws come from the prior, by rejection. No likelihood exceeds that of the observed shares.
    """

    names = ("intercept", "slope")
    DESIGN = np.array([[1, 1, 1, 1], [-0.86, -0.30, -0.05, 0.73]])
    DEATHS, ANIMALS = np.array([0.0, 1, 3, 5]), 5
    _ACCEPTED = 0.1  # a little less than the share of proposals that are kept

    def __init__(self) -> None:
        super().__init__("bioassay", 2)
        self._prior = Gaussian(np.array([0.0, 10]), np.diag([4.0, 100]))
        # A sum over an even grid, out to eight of the prior's standard deviations.
        a, b = np.meshgrid(np.linspace(-16, 16, 161), np.linspace(-70, 90, 321))
        self._grid = np.column_stack([a.ravel(), b.ravel()])
        self._log_evidence = 0.0
        self._log_evidence = special.logsumexp(self._formula(self._grid, np)) + np.log(0.2 * 0.5)

    def _log_likelihood(self, x: Any, xp: Any) -> Any:
        odds = xp.dot(x, self.DESIGN)
        return (self.DEATHS * odds - self.ANIMALS * xp.logaddexp(0, odds)).sum(axis=1)

    def _formula(self, x: Any, xp: Any) -> Any:
        return self._log_likelihood(x, xp) + self._prior._formula(x, xp) - self._log_evidence

    def _gradient(self, x: Array) -> Array:
        excess = self.DEATHS - self.ANIMALS * special.expit(x @ self.DESIGN)
        return np.asarray(excess @ self.DESIGN.T + self._prior.grad_log_density(x))

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        counts = np.r_[self.DEATHS, self.ANIMALS - self.DEATHS]
        ceiling = special.xlogy(counts, counts / self.ANIMALS).sum()
        kept = [np.empty((0, 2))]
        while (missing := size - sum(map(len, kept))) > 0:
            x = self._prior.sample(min(int(missing / self._ACCEPTED) + 20, 100_000), rng=rng)
            kept.append(x[np.log(rng.random(len(x))) < self._log_likelihood(x, np) - ceiling])
        return np.concatenate(kept)[:size]

    def _moments(self) -> tuple[Array, Array]:
        weights = special.softmax(self._formula(self._grid, np))
        return weights @ self._grid, np.cov(self._grid.T, aweights=weights, ddof=0)


def _log_normal(deviation: Any, variance: Any, xp: Any) -> Any:
    return -0.5 * (deviation**2 / variance + xp.log(2 * np.pi * variance))
