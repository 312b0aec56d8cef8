r"""
1. The quadratic density
========================

Why sample at all? Because most questions about a distribution are integrals,

.. math:: E[h(X)] = \int h(x)\, q(x)\, dx,

and a grid with 100 points along each of :math:`p` coordinates has :math:`100^p` points. The mean of
:math:`h` over :math:`n` independent draws is off by about :math:`\sigma / \sqrt n`, where
:math:`\sigma` is the standard deviation of :math:`h(X)`, whatever :math:`p` is.

A wrong sampler gives numbers just as readily as a right one. So the tour starts with a density
whose answers can all be worked out on paper.
"""

# %%
# The density and its constant
# ----------------------------
# Take a bowl on the unit square, and zero outside it:
#
# .. math:: f(x) = (x_0 - 1/2)^2 + (x_1 - 1/2)^2.
#
# Each term integrates to 1/12, so the bowl holds :math:`Z = 1/6`. The density is
# :math:`q = f / Z = 6 f`. It is 0 at the centre and 3 in the corners.

import matplotlib.pyplot as plt
import numpy as np
from scipy import integrate, stats

from pmc_ref import plot, targets, validate

rng = np.random.default_rng(1)


def bowl(x0, x1):
    return (x0 - 0.5) ** 2 + (x1 - 0.5) ** 2


def over_square(function):
    return integrate.dblquad(function, 0, 1, 0, 1)[0]


print(f"Z = 1/{1 / over_square(bowl):.4f}")

# %%
# In the library it is a *target*: a log density, an exact sampler and the exact moments. Points
# are always the rows of an array, so ``x[:, 0]`` is the first coordinate of every point. On the
# right below, shading and dashed contours show the draws, and solid lines the target.

q = targets.quadratic()
draws = q.sample(100_000, rng=rng)

x0, x1 = np.meshgrid(np.linspace(0, 1, 31), np.linspace(0, 1, 31))
figure = plt.figure(figsize=(8, 3.8), layout="constrained")
surface = figure.add_subplot(1, 2, 1, projection="3d", xlabel="x0", ylabel="x1", title="q(x)")
surface.plot_surface(x0, x1, 6 * bowl(x0, x1), cmap="cividis")
plot.joint(draws, q, ax=figure.add_subplot(1, 2, 2))
plt.show()

# %%
# Exact moments
# -------------
# By symmetry each mean is 1/2 and the covariance is 0. Write :math:`a = x_0 - 1/2` and
# :math:`b = x_1 - 1/2`. Over the square, :math:`a^2` integrates to 1/12 and :math:`a^4` to 1/80, so
#
# .. math:: \mathrm{Var}(X_0) = 6 \iint (a^4 + a^2 b^2)\, da\, db
#           = 6 \left(\frac{1}{80} + \frac{1}{144}\right) = \frac{7}{60}.
#
# The draws close in on that value. Each further digit costs a hundred times as many.

h = (draws[:, 0] - 0.5) ** 2
print(f"estimate {h.mean():.5f} ± {h.std() / np.sqrt(len(h)):.5f}, exact {7 / 60:.5f}")

n = np.arange(1, len(h) + 1)
band = 2 * h.std() / np.sqrt(n)
_, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
ax.fill_between(n, 7 / 60 - band, 7 / 60 + band, color="0.88", label="7/60 ± 2 standard errors")
ax.plot(n, h.cumsum() / n, label="running mean")
ax.set(xscale="log", xlim=(10, len(h)), ylim=(0.06, 0.18), xlabel="draws", ylabel="variance of x0")
ax.legend()
plt.show()

# %%
# How it goes wrong
# -----------------
# **Dividing by 6.** To normalise is to divide by :math:`Z`, which here means to multiply by 6.
# Dividing by 6 leaves a total of 1/36, and every integral is then 36 times too small.

for name, factor in [("times 6", 6), ("divided by 6", 1 / 6)]:
    total = factor * over_square(bowl)
    mean = factor * over_square(lambda x0, x1: x0 * bowl(x0, x1))
    print(f"{name:13} total {total:.4f}, mean {mean:.4f}")

# %%
# The slip survives because Markov chain samplers use only ratios of the density, where the
# constant cancels. Their histograms look perfect while every integral is wrong.
#
# **Trusting means, variances and histograms.** The coordinates are uncorrelated, but not
# independent: if one is near 1/2, the other avoids it. Shuffling one column destroys that, and
# keeps both marginals, both variances and the covariance.

shuffled = np.column_stack([draws[:, 0], rng.permutation(draws[:, 1])])

_, axs = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
plot.joint(draws, q, ax=axs[0]).set_title("exact")
plot.joint(shuffled, q, ax=axs[1]).set_title("one column shuffled")
plt.show()

# %%
# The library's *oracle*, ``validate``, compares many features of the draws with the target's. It
# says ``pass``, ``fail`` or ``inconclusive``, and why. A feature is measured as a score on a
# standard scale, so its "expected" and "observed" values are not in the units of :math:`x`.

exact_report = validate.check_draws(draws, q, rng=rng, independent=True)
shuffled_report = validate.check_draws(shuffled, q, rng=rng, independent=True)
print(exact_report, shuffled_report, sep="\n\n")
# sphinx_gallery_start_ignore
assert (exact_report.verdict, shuffled_report.verdict) == ("pass", "fail")
# sphinx_gallery_end_ignore

# %%
# Exercises
# ---------
# **1. Inversion.** If :math:`U` is uniform and :math:`F` is a distribution function, then
# :math:`F^{-1}(U)` follows :math:`F`. Normalise :math:`x^2` on :math:`[0, 1]`, find :math:`F`, and
# invert it. The first try below inverts the density.


def inverse_cdf(u):
    return np.sqrt(u)  # change this


def mark_1(inverse_cdf):
    x = inverse_cdf(rng.random(20_000))
    return validate.check_draws(x, stats.beta(3, 1), rng=rng, independent=True)


print(mark_1(inverse_cdf))

# %%
# **2. An exact sampler.** Since :math:`q = \frac12 \cdot 12 a^2 + \frac12 \cdot 12 b^2`, it is an
# even mixture of two simpler densities. Use that to sample it. The first try gives the density
# :math:`12 a^2` to both coordinates at once.


def sample_quadratic(size):
    return (1 + np.cbrt(rng.uniform(-1, 1, (size, 2)))) / 2  # change this


def mark_2(sample):
    return validate.check_draws(sample(20_000), q, rng=rng, independent=True)


print(mark_2(sample_quadratic))

# %%
# Solutions
# ---------
# **1.** The density is :math:`3 x^2`, so :math:`F(x) = x^3`.

print(mark_1(np.cbrt))

# %%
# **2.** A coin picks the coordinate that gets the curved density. The other is uniform.


def mixture(size):
    curved, flat = (1 + np.cbrt(rng.uniform(-1, 1, size))) / 2, rng.random(size)
    heads = rng.random(size) < 0.5
    return np.column_stack([np.where(heads, curved, flat), np.where(heads, flat, curved)])


print(mark_2(mixture))
