r"""
4. Gibbs sampling
=================

A density in many dimensions is hard to sample, but a slice of it along one coordinate is often
easy. The Gibbs sampler redraws one coordinate at a time, given the newest values of the rest.
"""

# %%
# One coordinate at a time
# ------------------------
# From the state :math:`(x_0, x_1)`, one *sweep* draws
#
# .. math:: x_0' \sim q(x_0 \mid x_1), \qquad \text{then} \qquad x_1' \sim q(x_1 \mid x_0').
#
# If the state follows :math:`q`, then :math:`x_1` has the right marginal, and :math:`x_0'` is given
# the right conditional. So :math:`(x_0', x_1)` follows :math:`q` too. The same holds for the second
# update, and so :math:`q` is stationary.
#
# For the quadratic density, with :math:`a = x_0 - 1/2` and :math:`b = x_1 - 1/2`,
#
# .. math:: q(x_0 \mid x_1) = \frac{a^2 + b^2}{b^2 + 1/12}.
#
# That can be drawn by rejection. An *update* is a coordinate with a function that redraws it, and
# ``gibbs.by_rejection`` makes one from the joint density and a bound on it.

import matplotlib.pyplot as plt
import numpy as np

from pmc_ref import MixingError, diagnostics, gibbs, plot, targets, validate

rng = np.random.default_rng(4)

q, flat = targets.quadratic(), targets.uniform(0, 1)
updates = [gibbs.by_rejection(q.log_density, j, flat, log_bound=np.log(3)) for j in (0, 1)]
chains = gibbs.sample(updates, [0.2, 0.2], 1500, rng=rng)
variance = chains.estimate(lambda x: (x[:, 0] - 0.5) ** 2)
print(chains)
print(f"variance {variance.value:.4f} ± {variance.stderr:.4f}, exact {7 / 60:.4f}")

# %%
# Every move is parallel to an axis, so the path is a zigzag. Only the corner that ends a sweep is
# recorded.


def zigzag(path, ax):
    ax.plot(*path.T, "o-", drawstyle="steps-post", color="C0", markersize=3.5, linewidth=1)
    ax.plot(*path[0], "k*", markersize=11)  # the start
    ax.set(xlabel="x0", ylabel="x1")


_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
zigzag(chains.draws[0, :15], left)
left.set(xlim=(0, 1), ylim=(0, 1), title="15 sweeps of one chain")
plot.joint(chains, q, ax=right).set_title("all the draws")
plt.show()

# %%
# Warm-up
# -------
# A chain remembers its start for a while. Take two standard normals with correlation :math:`\rho`,
# where :math:`x_0 \mid x_1 \sim N(\rho x_1, 1 - \rho^2)`, and start far out. Each sweep shrinks the
# expected distance by a factor of :math:`\rho^2`.


def normal_pair(rho):
    sd = np.sqrt(1 - rho**2)
    updates = [
        (0, lambda x, rng: rng.normal(rho * x[:, 1], sd)),
        (1, lambda x, rng: rng.normal(rho * x[:, 0], sd)),
    ]
    return targets.gaussian([0, 0], [[1, rho], [rho, 1]]), updates


target, updates = normal_pair(0.97)
cold = gibbs.sample(updates, [9, 9], 50, rng=rng, warmup=0)
warm = gibbs.sample(updates, [9, 9], 50, rng=rng)

_, axs = plt.subplots(1, 2, figsize=(8, 3.8), sharex=True, sharey=True, layout="constrained")
for run, ax, title in zip([cold, warm], axs, ["the first 50", "50 after warm-up"], strict=True):
    ax.plot(*target.sample(2000, rng=rng).T, ".", color="0.8", markersize=3)
    zigzag(run.draws[0], ax)
    ax.set_title(title)
    print(f"{title:17} mean {run.draws.mean():5.2f}, after {run.warmup} sweeps thrown away")
plt.show()

# %%
# The grey points are exact draws, and the true mean is 0. By default the library warms up until the
# chains have forgotten their start.
#
# How it goes wrong
# -----------------
# **Strong correlation.** On a narrow ridge, a move along an axis cannot go far. Successive draws
# have correlation :math:`\rho^2`, and :math:`N` of them estimate the mean only as well as
#
# .. math:: \mathrm{ESS} = N\, \frac{1 - \rho^2}{1 + \rho^2}
#
# independent draws would. This is their *effective sample size*.

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
for rho in (0.5, 0.9, 0.99):
    target, updates = normal_pair(rho)
    run = gibbs.sample(updates, [0, 0], 10_000, rng=rng)
    ess = diagnostics.ess(run, method="mean")[0]
    exact = run.draws[:, :, 0].size * (1 - rho**2) / (1 + rho**2)
    print(f"rho {rho:4}: ESS {ess:7,.0f}, by the formula {exact:7,.0f}")
    plot.autocorrelation(run, max_lag=100, label=f"ρ = {rho}", ax=right)
    # sphinx_gallery_start_ignore
    assert 0.6 < ess / exact < 1.5
    # sphinx_gallery_end_ignore
left.plot(*target.sample(2000, rng=rng).T, ".", color="0.8", markersize=3)
zigzag(run.draws[0, :50], left)
left.set_title("50 sweeps at ρ = 0.99")
plt.show()

# %%
# Push it further and the chains barely move. The library then refuses to give an error bar.

target, updates = normal_pair(0.9999)
stuck = gibbs.sample(updates, target.sample(8, rng=rng), 500, rng=rng, warmup=100)
try:
    stuck.estimate()
except MixingError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("stuck chains gave an estimate")
assert abs(variance.value - 7 / 60) < 5 * variance.stderr
assert cold.draws.mean() > 2 > 1 > abs(warm.draws.mean())
# sphinx_gallery_end_ignore

# %%
# Exercises
# ---------
# **1. Derive the conditionals.** Sample the density :math:`x_0 x_1` (times 24) on the triangle
# :math:`x_0, x_1 > 0`, :math:`x_0 + x_1 < 1`. By symmetry one function serves both coordinates. The
# first try has the right interval and the wrong shape.


def conditional(other, rng):
    return (1 - other) * rng.random(len(other))  # change this


def log_triangle(x):
    return np.where(x.sum(axis=1) < 1, np.log(x).sum(axis=1), -np.inf)


def mark_1(conditional):
    triangle = targets.custom(
        log_triangle, lambda size, rng: rng.dirichlet([2, 2, 1], size)[:, :2], support=(0, 1)
    )
    updates = [(j, lambda x, rng, j=j: conditional(x[:, 1 - j], rng)) for j in (0, 1)]
    return validate.check_kernel(lambda x, rng: gibbs.step(updates, x, rng=rng), triangle, rng=rng)


print(mark_1(conditional))

# %%
# **2. Get off the ridge.** Make the chains for :math:`\rho = 0.9999` pass in 500 sweeps. An update
# may redraw several coordinates, as in ``([0, 1], draw)``. Add one that keeps :math:`x_0 - x_1` and
# redraws :math:`x_0 + x_1`.

more_updates = []  # change this


def mark_2(more_updates):
    target, updates = normal_pair(0.9999)
    run = gibbs.sample(updates + more_updates, [3, 3], 500, rng=rng, warmup=100)
    return validate.check_draws(run, target, rng=rng)


print(mark_2(more_updates))

# %%
# Solutions
# ---------
# **1.** Given the other coordinate :math:`y`, the density is proportional to :math:`x` on
# :math:`(0, 1 - y)`. Its distribution function is :math:`x^2 / (1 - y)^2`; invert that.

print(mark_1(lambda other, rng: (1 - other) * np.sqrt(rng.random(len(other)))))

# %%
# **2.** The sum is :math:`N(0, 2 + 2 \rho)`, and independent of the difference. This is Gibbs
# sampling in coordinates that suit the target.


def along_the_ridge(x, rng):
    total, gap = rng.normal(0, np.sqrt(2 + 2 * 0.9999), len(x)), x[:, 0] - x[:, 1]
    return np.column_stack([total + gap, total - gap]) / 2


print(mark_2([([0, 1], along_the_ridge)]))
