r"""
6. Product Monte Carlo
======================

Two laboratories measure the same quantity, and each sends you draws from its distribution. You want
the distribution that uses both, which is the product :math:`\pi^* \propto \pi_1 \pi_2`. But you
have no density to give to a sampler, only the draws.

Product Monte Carlo (PMC), a method from Pietro Carlotti's ``product-monte-carlo`` package, turns
this into a regression.
"""

# %%
# Read the fit at zero
# --------------------
# Take independent draws :math:`X_1 \sim \pi_1` and :math:`X_2 \sim \pi_2`. Call
# :math:`C = (X_1 + X_2) / 2` their *consensus*, and :math:`D = X_2 - X_1` their *discrepancy*.
# These have the joint density
#
# .. math:: p(c, d) = \pi_1(c - d/2)\, \pi_2(c + d/2).
#
# At :math:`d = 0` that is :math:`\pi_1(c)\, \pi_2(c)`. So pairs that agree are draws from the
# product, and
#
# .. math:: E^*[h(X)] = E[h(C) \mid D = 0].
#
# No pair agrees exactly, so regress :math:`h(C)` on :math:`D` and read the fit at zero. With
# :math:`K` factors, :math:`D` holds the :math:`K - 1` differences from the first.
#
# For normal factors the answer is known: the precisions, 1 / variance, add up, and they weight the
# means. The product of :math:`N(0, 1)` and :math:`N(3, 4)` is :math:`N(0.6, 0.8)`.

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from pmc_ref import OverlapError, PMCError, plot, product, targets, validate

rng = np.random.default_rng(6)

exact = targets.product([targets.gaussian(0, 1), targets.gaussian(3, 4)])
samples = [factor.sample(20_000, rng=rng) for factor in exact.factors]
plain = {
    "consensus": product.mean,
    "discrepancy": product.anchored_differences,
    "regressor": product.ols,
}
print("by the definition:", product.pmc(samples, None, **plain))

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
plot.factors(samples, exact, ax=left)
plot.regression(samples, truth=0.6, ax=right, **plain)
plt.show()

# %%
# How it goes wrong
# -----------------
# **A straight line.** The identity is exact, but the fit is only as good as its shape. Under
# :math:`N(0, 1) \times N(0, 4)`, the second moment is 0.8. With the plain mean,
# :math:`E[C^2 \mid D] = 0.8 + 0.09 D^2` is a parabola. A line through it reads 1.25, however many
# draws there are.
#
# Fit the parabola, or change the consensus. Any :math:`C` will do that gives :math:`x` when all the
# draws equal :math:`x`. For normal factors, the mean weighted by precision is independent of
# :math:`D`, so the curve is flat for every :math:`h`.

samples = [rng.normal(0, 1, 20_000), rng.normal(0, 2, 20_000)]
recipes = {
    "a line": plain,
    "a parabola": plain | {"regressor": product.polynomial(2)},
    "precision weights": plain | {"consensus": product.precision_weighted},
}
_, axs = plt.subplots(1, 3, figsize=(8.6, 3.6), sharey=True, layout="constrained")
for (title, recipe), ax in zip(recipes.items(), axs, strict=True):
    plot.regression(samples, np.square, truth=0.8, ax=ax, **recipe).label_outer()
    ax.set(title=title, ylim=(-0.2, 5))
plt.show()

# %%
# Other factors bend the curve again. ``product.estimate`` makes these choices for you. It uses
# precision weights, pairs the draws in many ways, blends fits from global to local, and gives an
# error bar that includes the fit's bias. Two Gamma(3) factors have a product with mean 2.5.

gammas = [rng.gamma(3, size=50_000), rng.gamma(3, size=50_000)]
estimate = product.estimate(gammas, rng=rng)
print("a line:", product.pmc(gammas, None, **plain))
print(estimate)

# %%
# **No overlap.** If the factors are far apart, no pair comes near :math:`D = 0`. The product then
# depends on tails that the draws say nothing about. Below, a normal factor meets a Student t with
# 30 degrees of freedom. Their draws look alike, so the line reads about halfway. But the t has the
# heavier tail, and the product stays near the normal.

far = targets.product([stats.norm(0), stats.t(30, 16)])
distant = [factor.sample(20_000, rng=rng) for factor in far.factors]

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
plot.factors(distant, far, ax=left)
plot.regression(distant, truth=far.mean[0], ax=right, **plain)
plt.show()

try:
    product.estimate(distant, rng=rng)
except OverlapError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("distant factors gave an estimate")
# sphinx_gallery_end_ignore

# %%
# **The Borel-Kolmogorov paradox.** The log ratio :math:`\log(X_2 / X_1)` is also zero exactly when
# the draws agree. Yet it gives another answer. The event :math:`X_1 = X_2` has probability zero, so
# to condition on it means to take a limit, and the limit depends on the way there. Small
# differences make a band. Small log ratios make a wedge, whose width grows as :math:`x`, and which
# leads to :math:`x\, \pi_1(x)\, \pi_2(x)`. For the two Gamma factors its mean is 3.

x1, x2 = gammas
nearness = {"difference": abs(x2 - x1) < 0.3, "log ratio": abs(np.log(x2 / x1)) < 0.12}
_, axs = plt.subplots(1, 2, figsize=(8, 3.9), sharey=True, layout="constrained")
for (name, near), ax in zip(nearness.items(), axs, strict=True):
    ax.plot(x1[:8000], x2[:8000], ".", color="0.8", markersize=2)
    ax.plot(x1[near], x2[near], ".", markersize=2)
    title = f"small {name}: mean {np.mean((x1 + x2)[near] / 2):.1f}"
    ax.set(xlim=(0, 8), ylim=(0, 8), xlabel="$X_1$", ylabel="$X_2$", title=title)
plt.show()

# %%
# So a discrepancy must shrink at the same rate all along the diagonal, and the library tests any
# that you give it. For the same reason, combining the logarithms of draws answers another question
# than combining the draws.

try:
    product.estimate(gammas, rng=rng, discrepancy=lambda x: np.log(x[:, 1] / x[:, 0]))
except PMCError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("the log ratio was accepted")
assert abs(estimate.value - 2.5) < 5 * estimate.stderr
readings = [product.pmc(samples, np.square, **recipe).item() for recipe in recipes.values()]
assert np.allclose(readings, [1.25, 0.8, 0.8], atol=0.07)
# sphinx_gallery_end_ignore

# %%
# Exercises
# ---------
# The marker runs an estimator on 50 new sets of draws, and looks for bias in the first two moments.
#
# **1. Flatten the curve.** The factors are :math:`N(0, 1)` and :math:`N(1, 9)`. Find the :math:`w`
# for which :math:`C = w X_1 + (1 - w) X_2` is uncorrelated with :math:`D`, so that a line is right.

w = 0.5  # change this


def mark_1(w):
    recipe = plain | {"consensus": product.weighted_average([w, 1 - w])}
    target = targets.product([targets.gaussian(0, 1), targets.gaussian(1, 9)])
    return validate.check_product(lambda x, h: product.pmc(x, h, **recipe), target, rng=rng)


print(mark_1(w))

# %%
# **2. Repair the wedge.** This estimator averages over the pairs with a small log ratio. Keep those
# pairs, and weight them by their consensus :math:`c` so that the answer is right.


def weight(c):
    return np.ones(len(c))  # change this


def mark_2(weight):
    def estimator(x, h):  # x has the shape (draws, factors, coordinates)
        c = product.mean(x[abs(np.log(x[:, 1, 0] / x[:, 0, 0])) < 0.1])
        return np.average(h(c), axis=0, weights=weight(c[:, 0]))

    return validate.check_product(estimator, targets.product([stats.gamma(3)] * 2), rng=rng)


print(mark_2(weight))

# %%
# Solutions
# ---------
# **1.** The covariance is :math:`9 (1 - w) - w`, which is zero at the precision weight.

print(mark_1(0.9))

# %%
# **2.** The wedge is :math:`c` times too wide at :math:`c`. Dividing by that is the Jacobian of the
# logarithm.

print(mark_2(lambda c: 1 / c))
