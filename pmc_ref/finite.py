r"""Markov chains on a few states, where everything can be computed exactly.

A target is an array of non-negative weights, which need not sum to 1. A kernel is a matrix whose
entry :math:`T_{ij}` is the probability of moving from state :math:`i` to state :math:`j`, so that
``q @ T`` is the distribution after one step.

References
----------
Levin and Peres (2017), "Markov Chains and Mixing Times", second edition, chapters 1 and 3.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pmc_ref._core.checks import Array, as_array, as_block, show
from pmc_ref.errors import PMCError

__all__ = [
    "acceptance_matrix",
    "balance_residual",
    "gibbs_matrix",
    "metropolis_matrix",
    "proposal",
    "stationary",
]

#: The matrices are dense, and some operations on them take cubic time.
MAX_STATES = 2048


def acceptance_matrix(weights: ArrayLike, proposal_matrix: ArrayLike) -> Array:
    r"""Return :math:`A_{ij} = \min(1, q_j G_{ji} / (q_i G_{ij}))` (Hastings, 1970).

    A move to a state of zero weight has :math:`A_{ij} = 0`. Any other move with a zero
    denominator has :math:`A_{ij} = 1`.

    Parameters
    ----------
    weights : array_like
        The target :math:`q`, up to a constant.
    proposal_matrix : array_like, shape (n, n)
        :math:`G_{ij}`, the probability of proposing :math:`j` from :math:`i`.

    Returns
    -------
    ndarray, shape (n, n)

    Examples
    --------
    >>> acceptance_matrix([1, 4], [[0, 1], [1, 0]])
    array([[1.  , 1.  ],
           [0.25, 1.  ]])
    """
    q = _as_target(weights).ravel()
    flow = q[:, np.newaxis] * _as_kernel(proposal_matrix, "proposal_matrix", len(q))
    return np.asarray(
        np.divide(flow.T, flow, out=np.ones_like(flow), where=flow > flow.T) * (q > 0)
    )


def metropolis_matrix(weights: ArrayLike, proposal_matrix: ArrayLike) -> Array:
    r"""Return the Metropolis-Hastings kernel, :math:`T_{ij} = G_{ij} A_{ij}` for :math:`j \ne i`.

    :math:`A` is the `acceptance_matrix`, and rejected moves go on the diagonal (Hastings, 1970).

    Parameters
    ----------
    weights : array_like
        The target :math:`q`, up to a constant.
    proposal_matrix : array_like, shape (n, n)
        :math:`G_{ij}`, the probability of proposing :math:`j` from :math:`i`.

    Returns
    -------
    ndarray, shape (n, n)

    Examples
    --------
    >>> metropolis_matrix([1, 4], [[0, 1], [1, 0]])
    array([[0.  , 1.  ],
           [0.25, 0.75]])
    """
    accept = acceptance_matrix(weights, proposal_matrix)
    g = _as_kernel(proposal_matrix, "proposal_matrix")
    return np.asarray(g * accept + np.diag((g * (1 - accept)).sum(axis=1)))


def gibbs_matrix(
    weights: ArrayLike,
    blocks: Sequence[Any] | None = None,
    *,
    scan: Literal["systematic", "random"] = "systematic",
) -> Array:
    r"""Return the Gibbs kernel of a table with one axis for each coordinate.

    With :math:`T_b` the kernel that redraws block :math:`b` from its conditional, a systematic
    scan is :math:`T_1 T_2 \cdots T_B`, and a random scan is their mean (Levin and Peres, 2017).
    States are numbered as in ``np.ravel(weights)``. Where a conditional is undefined because its
    weights are all zero, the state stays as it is.

    Parameters
    ----------
    weights : array_like
        The target :math:`q`, up to a constant.
    blocks : sequence, optional
        The axis or axes that each update redraws. By default, each axis in turn.
    scan : {"systematic", "random"}
        As in `pmc_ref.gibbs.step`.

    Returns
    -------
    ndarray, shape (n, n)

    Examples
    --------
    A fixed order keeps the target stationary, and breaks detailed balance.

    >>> table = [[4, 1], [2, 3]]
    >>> stationary(gibbs_matrix(table))
    array([0.4, 0.1, 0.2, 0.3])
    >>> print(abs(balance_residual(gibbs_matrix(table), table)).max().round(3))
    0.053
    """
    q = _as_target(weights)
    if scan not in ("systematic", "random"):
        raise PMCError(f"scan must be 'systematic' or 'random', not {scan!r}")
    coordinates = np.indices(q.shape).reshape(q.ndim, -1)
    kernels = []
    for block in range(q.ndim) if blocks is None else blocks:
        rest = np.delete(coordinates, as_block(block, q.ndim), axis=0)
        reachable = (rest[:, :, np.newaxis] == rest[:, np.newaxis]).all(axis=0) * q.ravel()
        totals = reachable.sum(axis=1, keepdims=True)
        kernels.append(np.divide(reachable, totals, out=np.eye(q.size), where=totals > 0))
    if not kernels:
        raise PMCError("blocks is empty; name the axes to redraw, or leave it out")
    return np.asarray(np.mean(kernels, axis=0) if scan == "random" else reduce(np.matmul, kernels))


def stationary(kernel: ArrayLike) -> Array:
    r"""Return the distribution :math:`q` with :math:`q T = q`, if there is only one.

    States are eliminated one by one without any subtraction, so tiny probabilities keep their
    relative accuracy (Grassmann, Taksar and Heyman, 1985, Operations Research 33(5)).

    Parameters
    ----------
    kernel : array_like, shape (n, n)
        The transition matrix :math:`T`.

    Returns
    -------
    ndarray, shape (n,)

    Examples
    --------
    >>> stationary([[0, 1], [0.25, 0.75]])
    array([0.2, 0.8])
    """
    from scipy.sparse.csgraph import connected_components

    full = _as_kernel(kernel, "kernel")
    # Only a class of states that the chain cannot leave holds any probability in the end.
    count, classes = connected_components(full > 0, connection="strong")
    leaks = ((full > 0) & (classes[:, np.newaxis] != classes)).any(axis=1)
    closed = np.setdiff1d(np.arange(count), classes[leaks])
    if len(closed) > 1:
        i, j = (np.argmax(classes == label) for label in closed[:2])
        raise PMCError(
            f"kernel has more than one stationary distribution: states {i} and {j} cannot reach "
            "each other"
        )
    states = classes == closed[0]
    t = full[np.ix_(states, states)]
    for k in range(len(t) - 1, 0, -1):  # the chain as seen only while it is below state k
        t[:k, k] /= t[k, :k].sum()
        t[:k, :k] += np.outer(t[:k, k], t[k, :k])
    q = np.ones(len(t))
    for k in range(1, len(t)):
        q[k] = q[:k] @ t[:k, k]
    result = np.zeros(len(full))
    result[states] = q / q.sum()
    return result


def balance_residual(kernel: ArrayLike, weights: ArrayLike) -> Array:
    r"""Return the net flows :math:`q_i T_{ij} - q_j T_{ji}`, with :math:`q` normalised.

    Detailed balance means that all are zero. Stationarity only needs each row to sum to zero
    (Levin and Peres, 2017, section 1.6).

    Parameters
    ----------
    kernel : array_like, shape (n, n)
        The transition matrix :math:`T`.
    weights : array_like
        The target :math:`q`, up to a constant.

    Returns
    -------
    ndarray, shape (n, n)

    Examples
    --------
    >>> balance_residual([[0, 1], [0.25, 0.75]], [1, 4])
    array([[0., 0.],
           [0., 0.]])
    """
    q = _as_target(weights).ravel()
    flow = q[:, np.newaxis] * _as_kernel(kernel, "kernel", len(q))
    return np.asarray(flow - flow.T)


def proposal(
    proposal_matrix: ArrayLike,
) -> Callable[[Array, np.random.Generator], tuple[Array, Array]]:
    r"""Turn a matrix :math:`G` into a proposal for `pmc_ref.metropolis`, on states 0, 1, ...

    From :math:`i` it draws :math:`j` with probability :math:`G_{ij}`, and its Hastings ratio is
    :math:`G_{ji} / G_{ij}` (Hastings, 1970).

    Parameters
    ----------
    proposal_matrix : array_like, shape (n, n)
        The matrix :math:`G`.

    Examples
    --------
    >>> proposal([[0, 1], [1, 0]])(np.array([[0.0]]), np.random.default_rng(0))
    (array([[1.]]), array([0.]))
    """
    g = _as_kernel(proposal_matrix, "proposal_matrix")
    cumulative = g.cumsum(axis=1)

    def propose(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        i = x[:, 0].astype(int)
        if x.shape[1] != 1 or (i != x[:, 0]).any() or i.min() < 0 or i.max() >= len(g):
            raise PMCError(f"states must be one column of 0 to {len(g) - 1}, not {show(x)}")
        j = (cumulative[i] <= rng.random((len(x), 1)) * cumulative[i, -1:]).sum(axis=1)
        with np.errstate(divide="ignore"):  # a move with no way back is never accepted
            return j[:, np.newaxis].astype(float), np.log(g[j, i] / g[i, j])

    return propose


def _as_target(weights: ArrayLike) -> Array:
    q = np.atleast_1d(as_array(weights, "weights"))
    if not 0 < q.size <= MAX_STATES:
        raise PMCError(f"weights has {q.size:,} states; it must have from 1 to {MAX_STATES:,}")
    if not (q.min() >= 0 and 0 < q.sum() < np.inf):
        raise PMCError(f"weights must be finite, non-negative and not all zero, not {show(q)}")
    return np.asarray(q / q.sum())


def _as_kernel(matrix: ArrayLike, name: str, states: int | None = None) -> Array:
    t = np.atleast_1d(as_array(matrix, name))
    n = states or len(t)
    if t.shape != (n, n) or not 0 < n <= MAX_STATES:
        raise PMCError(
            f"{name} has shape {t.shape}; it needs a row and a column for each of the {n} states "
            f"(at most {MAX_STATES:,})"
        )
    valid = (t >= 0).all(axis=1) & (np.abs(t.sum(axis=1) - 1) < 1e-6)
    if not valid.all():
        i = int(valid.argmin())
        raise PMCError(
            f"row {i} of {name} is {show(t[i])}; each row must be non-negative and sum to 1, "
            "with entry [i, j] the probability of going from i to j"
        )
    return t.copy()
