r"""
7. Divide and conquer
=====================

When data are too many for one machine, or may not leave the sites that hold them, each *shard* can
be sampled on its own. The posterior given all the data is then a product of the shards' posteriors.
"""

# %%
# Split the prior too
# -------------------
# A posterior is the prior :math:`p(\theta)` times the likelihood of the data. For :math:`K`
# independent shards :math:`y_1, \dots, y_K`,
#
# .. math:: p(\theta \mid y) \propto p(\theta) \prod_k p(y_k \mid \theta)
#           = \prod_k \left[ p(\theta)^{1/K}\, p(y_k \mid \theta) \right].
#
# Each bracket is one factor, so each shard takes the prior to the power :math:`1/K`.
#
# The data are 944 answers to the 1996 American National Election Study, which come with
# statsmodels. A logistic regression predicts a vote for Dole, rather than Clinton, from how far to
# the right people put themselves, how far to the right they put Clinton, and their income. Each
# coefficient has a standard normal prior.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats
from statsmodels.datasets import anes96

from pmc_ref import OverlapError, fusion, metropolis, plot, product, targets, validate

rng = np.random.default_rng(7)

data = anes96.load_pandas().data
names = ["intercept", "selfLR", "ClinLR", "income"]
design = np.column_stack([np.ones(len(data)), stats.zscore(data[names[1:]].to_numpy())])
vote = data["vote"].to_numpy()


def log_posterior(rows, prior_power):
    signed = design[rows].T * (1 - 2 * vote[rows])

    def log_density(beta):
        log_likelihood = -np.log1p(np.exp(beta @ signed)).sum(axis=1)
        return log_likelihood - prior_power * (beta**2).sum(axis=1) / 2

    return log_density


def posterior(rows, prior_power):
    log_density = log_posterior(rows, prior_power)
    return metropolis.sample(log_density, np.zeros(4), 2000, rng=rng, names=names)


K = 4
split = np.array_split(rng.permutation(len(data)), K)
shards = [posterior(rows, 1 / K) for rows in split]
whole = posterior(np.arange(len(data)), 1)  # these data are small, so the answer can be checked

# %%
# Two estimators
# --------------
# ``product.estimate`` is the regression of chapter 6, which assumes no form for the factors.
# *Fusion* fits a density :math:`\hat f_k` to each factor's draws, and integrates their product:
#
# .. math:: E^*[h] \approx \int h \prod_k \hat f_k \Big/ \int \prod_k \hat f_k.
#
# Neither sees the data. The last column below is the classical shortcut, which takes each factor to
# be normal, and has no error bar.

fused = fusion.fuse(shards, rng=rng)
means = {
    "all the data": whole.estimate(),
    "PMC": product.estimate(shards, rng=rng),
    "fusion": fused.estimate(),
}


def table(estimates):
    def cells(estimate):
        return [f"{v:.4f} ± {s:.4f}" for v, s in zip(estimate.value, estimate.stderr, strict=True)]

    return pd.DataFrame({name: cells(e) for name, e in estimates.items()}, index=names)


shortcut = fusion.gaussian_product(shards)
print(table(means).assign(normal=shortcut.mean.round(4)).to_string())

# %%
# Each ± is a Monte Carlo error, which more draws would shrink. The posterior itself is far wider.
# Fusion also gives draws from it, and needs only a small summary of each shard, so that the draws
# too can stay where they were made.

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
plot.factors(shards, fused, column="selfLR", labels=[f"shard {k}" for k in range(K)], ax=left)
draws = pd.DataFrame(fused.sample(20_000, rng=rng), columns=names)
plot.joint(draws, whole, columns=("selfLR", "ClinLR"), ax=right)
right.set_title("fusion against all the data")
plt.show()

# %%
# From draws to the exact answer
# ------------------------------
# Both estimators infer each factor's shape from where its draws fell. But a shard that can be
# sampled can also *evaluate* its log density. So send the same points :math:`x_i`, drawn from a
# proposal :math:`q`, to every shard, and get back one number a point. That is importance sampling:
#
# .. math:: w_i = \prod_k \pi_k(x_i) \big/ q(x_i), \qquad
#           E^*[h] \approx \sum_i w_i h(x_i) \Big/ \sum_i w_i.
#
# Here is one round of it, with the normal shortcut as the proposal.

log_densities = [log_posterior(rows, 1 / K) for rows in split]
points = shortcut.sample(4000, rng=rng)
weights = special.softmax(sum(f(points) for f in log_densities) - shortcut.log_density(points))
print((weights @ points).round(4), f"from {1 / (weights @ weights):.0f} effective points")

# %%
# It works only if the proposal covers the product. ``fusion.refine`` refits the proposal to the
# weighted points, round after round, until the weights are sound. No fit of a factor is left in its
# answer, and the data have still not moved.

exact = fusion.refine(fused, log_densities, rng=rng)
means["refined"] = exact.estimate()
print(table({name: means[name] for name in ("all the data", "fusion", "refined")}).to_string())
print(exact.method)

# %%
# How it goes wrong
# -----------------
# **Each shard uses the whole prior.** The product then holds the prior :math:`K` times, and pulls
# the coefficients too far towards zero. Nothing in the draws can reveal that. If you know that it
# happened, fusion can divide out the extra copies.

greedy = [posterior(rows, 1) for rows in split]
summaries = [fusion.summarize(shard, rng=rng) for shard in greedy]
repeated = fusion.combine(summaries, rng=rng)
repaired = fusion.combine(summaries, rng=rng, shared_prior=targets.gaussian(0, [1] * 4).log_density)
priors = {"prior 4 times": repeated.estimate(), "divided out": repaired.estimate()}
print(table({"all the data": means["all the data"]} | priors).to_string())

# %%
# **Shards that disagree.** The identity holds for any split, but draws alone need overlap. Give
# one shard all of Clinton's voters and the other all of Dole's, and neither has a draw where the
# product lies. Split at random when you can.

camps = [posterior(vote == side, 1 / 2) for side in (0, 1)]

_, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
plot.factors(camps, whole, column="intercept", labels=["Clinton's voters", "Dole's voters"], ax=ax)
plt.show()

try:
    product.estimate(camps, rng=rng)
except OverlapError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("shards with no overlap gave an estimate")
# sphinx_gallery_end_ignore

# %%
# Refining needs no overlap, as the draws only tell it where to start.

sides = [log_posterior(vote == side, 1 / 2) for side in (0, 1)]
means["two camps, refined"] = fusion.refine(camps, sides, rng=rng).estimate()
print(table({name: means[name] for name in ("refined", "two camps, refined")}).to_string())
# sphinx_gallery_start_ignore
known = means["all the data"]
for name, found in (means | priors).items():
    agrees = (abs(found.value - known.value) < 5 * np.hypot(found.stderr, known.stderr)).all()
    assert agrees == (name != "prior 4 times"), name
# sphinx_gallery_end_ignore

# %%
# Exercises
# ---------
# **1. Share a prior.** Estimate Dole's share :math:`\theta` of the vote, with the prior
# Beta(41, 21), whose density is proportional to :math:`\theta^{40} (1 - \theta)^{20}`. Which Beta
# prior should each of the four shards use?

shard_prior = (41, 21)  # change this


def mark_1(a, b):
    factors = [stats.beta(a + vote[rows].sum(), b + (1 - vote[rows]).sum()) for rows in split]
    draws = targets.product(factors).sample(200_000, rng=rng)
    truth = stats.beta(41 + vote.sum(), 21 + (1 - vote).sum())
    return validate.check_draws(draws, truth, rng=rng, independent=True)


print(mark_1(*shard_prior))

# %%
# **2. Consensus Monte Carlo.** For normal factors, the right average of one draw from each is an
# exact draw from their product. Find it: its weights are matrices. The marker uses normal factors
# with the shards' means and covariances.


def average(draws, covs):
    """Turn K arrays of draws (n, p), with K covariances (p, p), into one array (n, p)."""
    return sum(draws) / len(draws)  # change this


def mark_2(average):
    points = [shard.draws.reshape(-1, 4) for shard in shards]
    normals = [targets.gaussian(x.mean(axis=0), np.cov(x.T)) for x in points]
    draws = average([f.sample(20_000, rng=rng) for f in normals], [f.cov for f in normals])
    return validate.check_draws(draws, targets.product(normals), rng=rng, independent=True)


print(mark_2(average))

# %%
# Solutions
# ---------
# **1.** Divide the exponents by four, not the parameters: :math:`\theta^{10} (1 - \theta)^5`.

print(mark_1(11, 6))

# %%
# **2.** Weight by the precisions: :math:`(\sum_k \Sigma_k^{-1})^{-1} \sum_k \Sigma_k^{-1} x_k`.


def by_precision(draws, covs):
    precisions = np.linalg.inv(covs)
    return (draws @ precisions).sum(axis=0) @ np.linalg.inv(precisions.sum(axis=0))


print(mark_2(by_precision))
