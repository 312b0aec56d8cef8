r"""
8. Plausible wrong samplers
===========================

A wrong sampler seldom crashes. It gives smooth histograms and small error bars, around the wrong
answer. This chapter puts such samplers beside the right ones, and asks the oracle.
"""

# %%
# How the oracle knows
# --------------------
# If :math:`X \sim q` and a step leaves :math:`q` stationary, then the next state :math:`X'` follows
# :math:`q` too. So ``check_kernel`` starts many chains at exact draws, and needs no warm-up. For a
# bounded statistic :math:`f` and a new exact draw :math:`Y`, a right step makes
# :math:`Z = f(X') - f(Y)` a fair game, with mean zero. A gambler who starts with 1 and stakes the
# share :math:`\lambda` on each chain has, after :math:`n` of them,
#
# .. math:: W_n = \prod_{i \le n} (1 + \lambda Z_i), \qquad
#           P(W_n \ge 1 / \alpha \text{ for some } n) \le \alpha.
#
# Nobody gets rich in a fair game, except by luck (Ville's inequality). The oracle spreads its money
# over many statistics, and fails the step once it has won a million times what it had.
#
# Three from one tutorial
# -----------------------
# A published tutorial makes these three mistakes on the quadratic density. Each function in the
# gallery holds both forms, with a switch called ``wrong``.
#
# **Dropped rejections.** You met this in chapter 5. The variance is 0.0989, where 0.1167 is right.

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from pmc_ref import metropolis, plot, targets, validate
from pmc_ref.validate.gallery import CLASSIC, FAULTS, SUBTLE

rng = np.random.default_rng(8)
reports = {}


def judge(fault):
    """Return the oracle's reports on the right and the wrong form, and remember them."""
    if fault.name not in reports:
        reports[fault.name] = [fault.check(rng=rng, wrong=wrong) for wrong in (False, True)]
    return reports[fault.name]


def exhibit(fault):
    print(fault.source)
    _, axs = plt.subplots(2, 2, figsize=(8, 6), height_ratios=[5, 3], layout="constrained")
    for wrong, report, (above, below) in zip((False, True), judge(fault), axs.T, strict=True):
        x = fault.draws(rng=rng, wrong=wrong, chains=3000, size=100).reshape(-1, 2)
        title = f"{'wrong' if wrong else 'right'}: variance {x[:, 0].var():.4f}"
        plot.joint(x, fault.target, ax=above).set_title(title)
        plot.evidence(report, count=3, ax=below)
    plt.show()


exhibit(FAULTS["dropped_rejections"])

# %%
# **An envelope of 1.5.** The marginal density peaks at 2, and the conditional at an edge of the
# square at 1.5. But through the middle the conditional is :math:`12 (x - 1/2)^2`, which reaches 3.
# The cut-off peaks lower the variance to 0.1122. Only the ends of the histograms show it.

exhibit(FAULTS["low_envelope"])

# %%
# **A sweep that reads the old state.** The second coordinate is drawn given the old value of the
# first. That makes two separate chains, which swap coordinates at every sweep. Both marginals are
# exact, and so are the means, variances and covariance. Only the dependence is gone, as in the
# shuffled draws of chapter 1.

exhibit(FAULTS["stale_gibbs"])

# %%
# Five that a histogram shows
# ---------------------------
# Each of these is a small slip. Print ``FAULTS[name].source`` to see it.

names = [
    "no_hastings_term",
    "redrawn_proposals",
    "missing_jacobian",
    "endless_adaptation",
    "stale_cache",
]
figure = plt.figure(figsize=(8, 11), layout="constrained")
for name, row in zip(names, figure.subfigures(len(names)), strict=True):
    fault = FAULTS[name]
    row.suptitle(f"{name}: {fault.description}", fontsize="medium", fontweight="bold", wrap=True)
    axs = row.subplots(1, 2, sharex=True, sharey=True)
    for wrong, report, ax in zip((False, True), judge(fault), axs, strict=True):
        plot.marginal(fault.draws(rng=rng, wrong=wrong), fault.target, ax=ax)
        ax.set(title=f"{'wrong' if wrong else 'right'} form: {report.verdict}", xlabel="")
plt.show()

# %%
# The whole gallery
# -----------------
# The later ones would get past any picture. Each line ends with the number of steps or draws that
# the oracle used on the wrong form.

for fault in (*CLASSIC, *SUBTLE):
    right, wrong = judge(fault)
    print(f"{fault.name:23}right: {right.verdict}   wrong: {wrong.verdict}, after {wrong.size:,}")
    print(f"    {fault.description}")
    # sphinx_gallery_start_ignore
    assert right.verdict == "pass", fault.name
    assert wrong.verdict == fault.verdict, fault.name
    # sphinx_gallery_end_ignore

# %%
# How it goes wrong
# -----------------
# **A pass is only as fine as its resolution.** Langevin steps without their Metropolis correction
# overstate the variance by 7%. A short check misses that, and says how much it could have missed.
# Give a ``tolerance``, and such a check is inconclusive instead.

langevin = FAULTS["unadjusted_langevin"]
short = langevin.check(rng=rng, budget=15_000)
demanding = langevin.check(rng=rng, budget=15_000, tolerance=0.02)
print(short, demanding, sep="\n\n")

# %%
# **A right step can make a useless run.** The walk of chapter 5 never crosses between two distant
# modes. From exact starts it keeps the target all the same. So test the step, and then test the
# draws of a whole run.

modes, walk = targets.gaussian_mixture([1, 1], [-8, 8], [1, 1]), metropolis.random_walk(sd=2)
of_step = validate.check_kernel(
    lambda x, rng: metropolis.step(modes.log_density, walk, x, rng=rng), modes, rng=rng
)
run = metropolis.sample(modes.log_density, [8], 1000, rng=rng, proposal=walk, warmup=200)
of_run = validate.check_draws(run, modes, rng=rng)
print(f"the step: {of_step}", f"the run: {of_run}", sep="\n\n")
# sphinx_gallery_start_ignore
assert (short.verdict, demanding.verdict) == ("pass", "inconclusive")
assert "fail" not in of_step.verdict
assert not of_run
# sphinx_gallery_end_ignore

# %%
# A whole fit
# -----------
# ``check_fit`` needs no step, and no exact posterior. It draws a parameter from the prior,
# simulates data, and asks your code for posterior draws. The true parameter is then one more draw
# from that posterior, so its rank among yours is uniform. Here the posterior is
# :math:`N(y / 2, 1 / 2)`, and the wrong fit takes that variance for a standard deviation.

_, axs = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for sd, ax in zip((0.5**0.5, 0.5), axs, strict=True):
    report = validate.check_fit(
        {"mu": stats.norm()},
        lambda theta, rng: rng.normal(theta["mu"]),
        lambda y, rng, sd=sd: {"mu": rng.normal(y / 2, sd, size=100)},
        rng=rng,
    )
    plot.ranks(report, ax=ax)
    print(report, end="\n\n")
    # sphinx_gallery_start_ignore
    assert report.verdict == ("fail" if sd == 0.5 else "pass")
    # sphinx_gallery_end_ignore
plt.show()

# %%
# Exercises
# ---------
# **1. Find two bugs.** This step should sample the density :math:`x (1 - x)^2` on :math:`(0, 1)`.


def density(x):
    return np.where((x > 0) & (x < 1), x * (1 - x) ** 2, 0)


def step(x, rng):
    y = np.abs(x + rng.uniform(-0.3, 0.35, size=x.shape))
    accept = rng.random(x.shape) < density(y) / density(x) * 1.1
    return np.where(accept, y, x)


def mark_1(step):
    return validate.check_kernel(step, stats.beta(2, 3), rng=rng)


print(mark_1(step))

# %%
# **2. A model with no known answer.** Your own posterior has no exact sampler. But if
# :math:`\theta` comes from the prior, and data are simulated from it, then :math:`\theta` is an
# exact draw from the posterior given those data. ``check_posterior`` starts there. Here
# :math:`\theta` has a Gamma(2) prior, and the data are five Poisson counts with mean
# :math:`\theta`. Find what the step leaves out.


def log_posterior(theta, counts):
    return np.log(theta) - theta + (counts * np.log(theta) - theta).sum(axis=1, keepdims=True)


def posterior_step(theta, counts, rng):
    new = theta * np.exp(0.7 * rng.normal(size=theta.shape))
    log_ratio = log_posterior(new, counts) - log_posterior(theta, counts)
    return np.where(np.log(rng.random(theta.shape)) < log_ratio, new, theta)


def mark_2(step):
    return validate.check_posterior(
        lambda n, rng: rng.gamma(2, size=(n, 1)),
        lambda theta, rng: rng.poisson(theta, size=(len(theta), 5)),
        step,
        rng=rng,
    )


print(mark_2(posterior_step))

# %%
# Solutions
# ---------
# **1.** The proposal drifts to the right, and the factor 1.1 accepts too many moves downhill. The
# reflection at zero looks suspect, but it is symmetric once the steps are.


def repaired_step(x, rng):
    y = np.abs(x + rng.uniform(-0.3, 0.3, size=x.shape))
    return np.where(rng.random(x.shape) < density(y) / density(x), y, x)


print(mark_1(repaired_step))

# %%
# **2.** A proposal that multiplies is not symmetric. Its Hastings ratio is
# :math:`\theta' / \theta`.


def repaired_posterior_step(theta, counts, rng):
    new = theta * np.exp(0.7 * rng.normal(size=theta.shape))
    log_ratio = log_posterior(new, counts) - log_posterior(theta, counts) + np.log(new / theta)
    return np.where(np.log(rng.random(theta.shape)) < log_ratio, new, theta)


print(mark_2(repaired_posterior_step))
