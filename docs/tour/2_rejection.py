r"""
2. Rejection sampling
=====================

Scatter points evenly under the graph of a density, and their horizontal positions are draws from
it. To get such points, scatter them under a simpler curve that lies above it, and throw away those
that land in between.
"""

# %%
# Points under an envelope
# ------------------------
# Take a *proposal* density :math:`g` that you can sample, and a bound :math:`C` with
# :math:`q \le C g` everywhere. Draw :math:`x` from :math:`g` and a uniform :math:`u`. Keep
# :math:`x` if :math:`u\, C g(x) < q(x)`. The density of being drawn and then kept is
#
# .. math:: g(x) \cdot \frac{q(x)}{C g(x)} = \frac{q(x)}{C}.
#
# So the kept points follow :math:`q` exactly, and the share that is kept is :math:`1/C`.

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from pmc_ref import EnvelopeError, plot, rejection, targets, validate

rng = np.random.default_rng(2)


def throw(q, g, bound, size):
    """Return the positions and heights of points under the envelope, and which to keep."""
    x = g.rvs(size, random_state=rng)
    height = rng.random(size) * bound * g.pdf(x)
    return x, height, height < q.pdf(x)


def picture(bound):
    x, height, keep = throw(beta, flat, bound, 60_000)
    grid = np.linspace(0, 1, 200)
    _, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for rows, style, label in [(keep, "C0.", "kept"), (~keep, "C1x", "rejected")]:
        left.plot(x[rows][::80], height[rows][::80], style, markersize=3, label=label)
    left.plot(grid, beta.pdf(grid), "k", label="q")
    left.plot(grid, bound * flat.pdf(grid), "k--", label="C g")
    left.set(xlabel="x0", ylim=(0, 3.7), title=f"C = {bound}: {keep.mean():.1%} kept")
    left.legend(loc="upper center", ncols=4, fontsize="small", columnspacing=1)
    plot.marginal(x[keep], beta, ax=right).set_title("the kept points")
    plt.show()


beta, flat = stats.beta(2, 6), stats.uniform()
picture(bound=3)

# %%
# The quadratic density
# ---------------------
# Its maximum is 3, so a uniform proposal needs :math:`C = 3` and keeps a third of its points.
# ``rejection.sample`` takes the log density, and finds the bound itself.

q, square = targets.quadratic(), targets.uniform([0, 0], [1, 1])
result = rejection.sample(q.log_density, square, 50_000, rng=rng)
variance = result.estimate(lambda x: (x[:, 0] - 0.5) ** 2)
print(f"C = {np.exp(result.log_bound):.3f}, kept {result.acceptance_rate:.3f}")
print(f"variance {variance.value:.4f} ± {variance.stderr:.4f}, exact {7 / 60:.4f}")

# %%
# The density need not be normalised. If it integrates to :math:`Z`, the share kept is
# :math:`Z / C`, so the sampler measures :math:`Z` on the way. For the bowl of chapter 1 it is 1/6.

bowl = rejection.sample(lambda x: q.log_density(x) - np.log(6), square, 50_000, rng=rng)
print(bowl.normalizer)

# %%
# How it goes wrong
# -----------------
# **An envelope that is too low.** Beta(2, 6) peaks at 2.81. With :math:`C = 1.5` the loop runs
# without complaint, and even keeps more points. They follow :math:`\min(q, C g)`: the peak is cut
# off.

picture(bound=1.5)

# %%
# The library searches for the largest :math:`q / g` before it starts, and checks every point.

try:
    rejection.sample(lambda x: beta.logpdf(x[:, 0]), flat, 1000, rng=rng, log_bound=np.log(1.5))
except EnvelopeError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("a low envelope was accepted")
# sphinx_gallery_end_ignore

# %%
# **Many dimensions.** Cover a standard normal in :math:`p` dimensions with one that is only 30%
# wider. The ratio is largest at the origin, where it is :math:`C = 1.3^p`. A proposal that is good
# in each coordinate is hopeless in all of them together.

dimensions, rates = np.array([1, 2, 5, 10, 15, 20, 25]), []
for p in dimensions:
    target, wider = targets.gaussian(np.zeros(p), 1), targets.gaussian(np.zeros(p), 1.3**2)
    rates.append(rejection.sample(target.log_density, wider, 300, rng=rng).acceptance_rate)

_, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
ax.semilogy(dimensions, 1.3**-dimensions, "k", label="1 / C")
ax.semilogy(dimensions, rates, "o", label="measured")
ax.set(xlabel="dimension p", ylabel="share kept")
ax.legend()
plt.show()
# sphinx_gallery_start_ignore
assert np.allclose(np.log(rates), -dimensions * np.log(1.3), atol=0.35)
assert abs(variance.value - 7 / 60) < 5 * variance.stderr
assert abs(bowl.normalizer.value - 1 / 6) < 5 * bowl.normalizer.stderr
# sphinx_gallery_end_ignore

# %%
# At :math:`p = 100`, one draw would take 250 billion proposals. The way out is to stop starting
# afresh, and to move a little from a good point that you already have. That is a Markov chain.
#
# Exercises
# ---------
# **1. Find the bound.** Sample the half-normal density :math:`\sqrt{2 / \pi}\, e^{-x^2 / 2}`, for
# :math:`x > 0`, under the proposal :math:`e^{-x}`. What is the smallest :math:`C`? The first try
# compares the two at :math:`x = 0` only.

bound = np.sqrt(2 / np.pi)  # change this


def mark_1(bound):
    x, _, keep = throw(stats.halfnorm(), stats.expon(), bound, 100_000)
    return validate.check_draws(x[keep], stats.halfnorm(), rng=rng, independent=True)


print(mark_1(bound))

# %%
# **2. Find the proposal.** The Gamma(3) density is :math:`x^2 e^{-x} / 2`. Show that no bound works
# under :math:`e^{-x}`. Then choose an exponential proposal and a bound that do.

proposal, bound = stats.expon(scale=1), 10  # change these


def mark_2(proposal, bound):
    x, _, keep = throw(stats.gamma(3), proposal, bound, 100_000)
    return validate.check_draws(x[keep], stats.gamma(3), rng=rng, independent=True)


print(mark_2(proposal, bound))

# %%
# Solutions
# ---------
# **1.** The ratio :math:`\sqrt{2 / \pi}\, e^{x - x^2 / 2}` is largest at :math:`x = 1`.

print(mark_1(np.sqrt(2 * np.e / np.pi)))

# %%
# **2.** Under :math:`e^{-x}` the ratio is :math:`x^2 / 2`, which has no maximum. The proposal needs
# the heavier tail. With scale 3, the ratio is :math:`\frac32 x^2 e^{-2x/3}`, largest at
# :math:`x = 3`.

print(mark_2(stats.expon(scale=3), 13.5 * np.exp(-2)))
