r"""
5. Metropolis-Hastings
======================

Gibbs needs conditionals that you can sample, and rejection needs an envelope. Metropolis-Hastings
needs only the density, up to a constant. It proposes any move, and turns down just enough of them
to restore detailed balance.
"""

# %%
# Accept, or stay
# ---------------
# From :math:`x`, propose :math:`y \sim g(y \mid x)`. Move there with probability
#
# .. math:: A(x, y) = \min\left(1, \frac{q(y)\, g(x \mid y)}{q(x)\, g(y \mid x)}\right),
#
# and otherwise record :math:`x` again. The flow from :math:`x` to :math:`y` is then
#
# .. math:: q(x)\, g(y \mid x)\, A(x, y) = \min\big(q(x)\, g(y \mid x),\; q(y)\, g(x \mid y)\big),
#
# which is the same in both directions. For a random walk :math:`g` is symmetric, and the *Hastings
# ratio* :math:`g(x \mid y) / g(y \mid x)` is 1.

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from pmc_ref import MixingError, metropolis, plot, targets, validate

rng = np.random.default_rng(5)

q, walk = targets.quadratic(), metropolis.random_walk(sd=0.5)
chains = metropolis.sample(q.log_density, [0.2, 0.2], 10_000, rng=rng, proposal=walk)
variance = chains.estimate(lambda x: (x[:, 0] - 0.5) ** 2)
print(chains)
print(f"variance {variance.value:.4f} ± {variance.stderr:.4f}, exact {7 / 60:.4f}")

# %%
# Why a rejection is recorded
# ---------------------------
# Most of those draws repeat the one before, and it is tempting to drop them as waste. But waiting
# is how the chain gives weight to a place. In a corner the density is high and most proposals fall
# off the square, so the chain waits long there. Without the repeats, the draws follow :math:`q(x)`
# times the chance of leaving :math:`x`.

moved = np.diff(chains.draws, axis=1).any(axis=2)
accepted_only = chains.draws[:, 1:][moved]
print(f"variance of the accepted points alone {accepted_only[:, 0].var():.4f}")

_, axs = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
plot.marginal(chains, q, ax=axs[0]).set_title("every step")
plot.marginal(accepted_only, q, ax=axs[1]).set_title("accepted points only")
plt.show()

# %%
# The step size
# -------------
# Any step size is right in the end, but not equally soon. Small steps are nearly all accepted and
# go nowhere. Large steps are nearly all rejected. Here the target is a standard normal.

normal, runs = targets.gaussian(0, 1), {}
_, axs = plt.subplots(3, 1, figsize=(8, 5.2), sharex=True, sharey=True, layout="constrained")
for sd, ax in zip([0.1, 2.4, 50], axs, strict=True):
    walk = metropolis.random_walk(sd=sd)
    runs[sd] = metropolis.sample(normal.log_density, [0], 5000, rng=rng, proposal=walk, warmup=1000)
    plot.trace(runs[sd].draws[0, :500], ax=ax).label_outer()
    ax.set_title(f"step {sd}: {runs[sd].acceptance_rate:.0%} accepted")
plt.show()

# %%
# The autocorrelation :math:`\rho_t` between draws :math:`t` steps apart puts a number on this. For
# :math:`N` draws of standard deviation :math:`\sigma`,
#
# .. math:: \mathrm{ESS} = \frac{N}{1 + 2 \sum_{t \ge 1} \rho_t}, \qquad
#           \text{standard error} = \frac{\sigma}{\sqrt{\mathrm{ESS}}}.
#
# With no ``proposal``, the library fits one during warm-up and then freezes it. Each of these runs
# has 160,000 draws.

tuned = metropolis.sample(normal.log_density, [0], 5000, rng=rng)

_, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
for sd, run in runs.items():
    plot.autocorrelation(run, label=f"step {sd}", ax=ax)
plot.autocorrelation(tuned, label="default", ax=ax)
plt.show()

# %%
# How it goes wrong
# -----------------
# A chain sees only where it has been. This target has two modes and mean 0. Random walks that all
# start in one mode agree with each other, pass every diagnostic, and give a wrong answer with a
# small error bar. (The default warm-up spreads its chains out, and would find a mode this near.)

modes = targets.gaussian_mixture([1, 1], [-8, 8], [1, 1])
walk = metropolis.random_walk(sd=2)
together = metropolis.sample(modes.log_density, [8], 1000, rng=rng, proposal=walk, warmup=200)
print(together.estimate())

starts = np.linspace(-15, 15, 32).reshape(32, 1)
apart = metropolis.sample(modes.log_density, starts, 1000, rng=rng, proposal=walk, warmup=200)

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
plot.marginal(together, modes, ax=left).set_title("all started at 8")
plot.trace(apart, chains=2, ax=right).set_title("started far apart")
plt.show()

# %%
# Start the chains far apart, and the trouble shows. *R-hat* compares the spread of all the draws
# with the spread within a chain, and should be very close to 1.

try:
    apart.estimate()
except MixingError as error:
    print(error)
# sphinx_gallery_start_ignore
else:
    raise AssertionError("chains in separate modes gave an estimate")
assert abs(variance.value - 7 / 60) < 5 * variance.stderr
assert accepted_only[:, 0].var() < 0.105
assert together.draws.mean() > 7
# sphinx_gallery_end_ignore

# %%
# Following the gradient
# ----------------------
# In :math:`p` dimensions a random walk must take steps of about :math:`1 / \sqrt p`, and needs
# about :math:`p` of them to get anywhere. *Hamiltonian Monte Carlo* gives :math:`x` a random
# momentum :math:`r`, and lets it coast over the landscape :math:`-\log q`. Exact motion would keep
# the energy
#
# .. math:: H(x, r) = -\log q(x) + |r|^2 / 2.
#
# Leapfrog steps only come close, but they keep volume and can be retraced. So the end of the path
# is one more proposal for the same rule, which accepts it with probability
# :math:`\min(1, e^{-\Delta H})`.

wide = targets.gaussian(np.zeros(100), 1)
proposals = {
    "random walk": metropolis.random_walk(sd=0.24),
    "five leapfrog steps": metropolis.hamiltonian(wide.grad_log_density, step_size=0.3, steps=5),
}
starts = wide.sample(4, rng=rng)

_, axs = plt.subplots(2, 1, figsize=(8, 3.8), sharex=True, sharey=True, layout="constrained")
for (name, move), ax in zip(proposals.items(), axs, strict=True):
    run = metropolis.sample(wide.log_density, starts, 300, rng=rng, proposal=move, warmup=0)
    plot.trace(run.draws[0, :, :1], ax=ax).label_outer()
    ax.set_title(f"{name}: {run.acceptance_rate:.0%} accepted")
plt.show()

# %%
# With ``gradient=``, warm-up tunes the paths. But one step size must serve everywhere. In the neck
# of a funnel it is too long, so paths *diverge*, and the chains stay out of a region that has mass.

funnel = targets.funnel(2)
run = metropolis.sample(funnel.log_density, [0, 0], 500, rng=rng, gradient=funnel.grad_log_density)
try:
    run.estimate()
except MixingError as error:
    print(error)
# sphinx_gallery_start_ignore
assert run.trapped_at is not None
# sphinx_gallery_end_ignore

# %%
# Exercises
# ---------
# **1. The Hastings ratio.** A proposal returns the new points and
# :math:`\log g(x \mid y) - \log g(y \mid x)`. This one ignores :math:`x`, and draws from an
# exponential with mean 3. It is not symmetric, so put its ratio right.


def proposal(x, rng):
    y = rng.exponential(3, size=x.shape)
    return y, np.zeros(len(x))  # change this


def mark_1(proposal):
    gamma = targets.from_scipy(stats.gamma(3))

    def step(x, rng):
        return metropolis.step(gamma.log_density, proposal, x, rng=rng)

    return validate.check_kernel(step, gamma, rng=rng)


print(mark_1(proposal))

# %%
# **2. Tune a walk.** The target's two coordinates have standard deviations 0.01 and 100. Choose a
# step size for each, so that the run is precise enough to pass.

step_sizes = [1, 1]  # change these


def mark_2(step_sizes):
    target, walk = (
        targets.gaussian([0, 0], [0.01**2, 100**2]),
        metropolis.random_walk(sd=step_sizes),
    )
    starts = target.sample(32, rng=rng)
    run = metropolis.sample(target.log_density, starts, 4000, rng=rng, proposal=walk, warmup=0)
    return validate.check_draws(run, target, rng=rng, tolerance=0.25)


print(mark_2(step_sizes))

# %%
# Solutions
# ---------
# **1.** Here :math:`g(y \mid x) \propto e^{-y/3}`, so the log ratio is :math:`(y - x) / 3`.


def corrected(x, rng):
    y = rng.exponential(3, size=x.shape)
    return y, (y - x)[:, 0] / 3


print(mark_1(corrected))

# %%
# **2.** For a normal target in :math:`p` dimensions, about :math:`2.4 / \sqrt p` standard
# deviations is best.

print(mark_2([0.017, 170]))
