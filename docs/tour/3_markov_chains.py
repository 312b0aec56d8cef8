r"""
3. Markov chains
================

A Markov chain makes each draw from the one before. The draws are no longer independent, and at
first they do not follow the target. With three states, everything about this can be computed
exactly.
"""

# %%
# Stationarity
# ------------
# The *kernel* is a matrix: :math:`T_{ij}` is the probability of a move from state :math:`i` to
# state :math:`j`. If the row :math:`r` holds the probabilities of the states now, then :math:`r T`
# holds them one step later. The target :math:`q` is *stationary*, or *invariant*, if a step leaves
# it as it is:
#
# .. math:: \sum_i q_i T_{ij} = q_j \quad \text{for every } j.
#
# If, in addition, the chain can get from any state to any other, and is not locked into a cycle,
# then :math:`r T^t \to q` from every start.

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from pmc_ref import finite, validate

rng = np.random.default_rng(3)

q = np.array([0.2, 0.3, 0.5])
kernel = np.array(
    [
        [0.60, 0.15, 0.25],
        [0.10, 0.65, 0.25],
        [0.10, 0.15, 0.75],
    ]
)
print("q T =", q @ kernel)
print("found from T alone:", finite.stationary(kernel))

# %%
# Started in state 0, the chain's distribution closes in on :math:`q`. The second largest size of an
# eigenvalue of :math:`T` sets the pace: here the gap halves at every step.


def evolve(kernel, ax, title, steps=12):
    rows = np.array([np.linalg.matrix_power(kernel, t)[0] for t in range(steps + 1)])
    for j, style in enumerate(["o-", "s--", "^-."]):
        ax.plot(rows[:, j], style, markersize=4, label=f"state {j}")
    ax.hlines(q, 0, steps, color="0.6", linewidth=0.8, zorder=0, label="q")
    ax.set(xlabel="step", ylabel="probability", title=title)


_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
evolve(kernel, ax, "from state 0")
ax.legend(ncols=4)
plt.show()
print("eigenvalues:", np.sort(abs(np.linalg.eigvals(kernel))).round(3))

# %%
# In practice you cannot hold the whole distribution, only a state. One long path does as well: the
# share of its time that it spends in each state tends to :math:`q`.


def step(kernel, x, rng):
    """Move each of the states ``x``, of shape (n, 1), by one step."""
    cumulative = np.cumsum(kernel, axis=1)[x[:, 0].astype(int), :-1]
    return (cumulative < rng.random((len(x), 1))).sum(axis=1, keepdims=True)


path = [np.array([[0]])]
for _ in range(20_000):
    path.append(step(kernel, path[-1], rng))
shares = np.bincount(np.ravel(path)) / len(path)
print("the path starts", np.ravel(path)[:25])
print("shares of time ", shares.round(3))

# %%
# Detailed balance
# ----------------
# How do you design a kernel for a given :math:`q`? Think of :math:`q_i T_{ij}` as the flow from
# :math:`i` to :math:`j`. It is enough that every flow is matched by the flow back:
#
# .. math:: q_i T_{ij} = q_j T_{ji}.
#
# Summing over :math:`i` gives stationarity, because row :math:`j` of :math:`T` sums to 1. This
# *detailed balance* involves two states at a time, and needs :math:`q` only up to a constant.

print("flows:", q[:, np.newaxis] * kernel, sep="\n")
print("largest net flow:", abs(finite.balance_residual(kernel, q)).max().round(12))

# %%
# It is sufficient, but not necessary. Send an extra flow of 0.1 round the circle 0, 1, 2: each
# state gains as much as it loses. The Gibbs sampler of the next chapter is of this kind.

circle = np.roll(np.eye(3), 1, axis=1) - np.eye(3)
swirling = kernel + 0.1 * circle / q[:, np.newaxis]
print("stationary:", finite.stationary(swirling))
print("net flows:", finite.balance_residual(swirling, q).round(12), sep="\n")

# %%
# How it goes wrong
# -----------------
# Stationarity says that a chain which has reached :math:`q` stays there. It does not say that the
# chain gets there. All three kernels below satisfy detailed balance for :math:`q`.

broken = {
    "never reaches state 2": [[0.7, 0.3, 0], [0.2, 0.8, 0], [0, 0, 1]],
    "locked into a cycle": [[0, 0, 1], [0, 0, 1], [0.4, 0.6, 0]],
    "right, but slow": [[0.7, 0.3, 0], [0.2, 0.795, 0.005], [0, 0.003, 0.997]],
}
figure, axs = plt.subplots(1, 3, figsize=(8, 3), sharey=True, layout="constrained")
for (title, matrix), ax in zip(broken.items(), axs, strict=True):
    assert np.allclose(finite.balance_residual(matrix, q), 0)
    evolve(matrix, ax, title)
    ax.label_outer()
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()
# sphinx_gallery_start_ignore
assert np.allclose([q @ kernel, q @ swirling], q)
assert np.allclose(shares, q, atol=0.035)
# sphinx_gallery_end_ignore

# %%
# The last one is the danger in real work. It converges in the end, but after a dozen steps it looks
# settled, and is as wrong as the first.
#
# Exercises
# ---------
# The marker starts many chains at exact draws of :math:`q`, and tests whether they still follow
# :math:`q` after some steps.
#
# **1. Balance the flows.** This chain moves only between neighbours. Choose the probabilities of
# moving down so that :math:`q` is stationary.

down_from_1, down_from_2 = 0.3, 0.5  # change these


def mark(kernel):
    assert np.min(kernel) >= 0, "probabilities cannot be negative"
    target = stats.rv_discrete(values=([0, 1, 2], q))
    return validate.check_kernel(lambda x, rng: step(kernel, x, rng), target, rng=rng)


def mark_1(a, b):
    return mark([[0.4, 0.6, 0], [a, 0.5 - a, 0.5], [0, b, 1 - b]])


print(mark_1(down_from_1, down_from_2))

# %%
# **2. A one-way street.** This chain either stays, or moves on round the circle 0, 1, 2, so
# detailed balance is impossible. Choose each state's probability of moving on.

move_on = [0.5, 0.5, 0.5]  # change these


def mark_2(move_on):
    return mark(np.eye(3) + np.diag(move_on) @ circle)


print(mark_2(move_on))

# %%
# Solutions
# ---------
# **1.** Match the flows: :math:`0.2 \cdot 0.6 = 0.3\, T_{10}` and
# :math:`0.3 \cdot 0.5 = 0.5\, T_{21}`.

print(mark_1(0.4, 0.3))

# %%
# **2.** The same flow must pass every point of the circle. Any flow up to 0.2 will do.

print(mark_2(0.15 / q))
