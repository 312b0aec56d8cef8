"""Letting factors that are skewed alike lend each other strength.

One shard's third derivatives are too many to estimate from its draws, and matter because the
product lies several standard deviations from its mean. Shards of one data set have nearly the same
ones. So each factor's are regressed on the other factors' average, and only the residual is shrunk.

A tensor here is ``(1 + blocks, p, p, p)``: the estimate, and then each block's noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array
from pmc_ref.fusion._basis import Basis
from pmc_ref.fusion._constants import POOLING_EVIDENCE
from pmc_ref.fusion._tilt import Tilted


def pool_skew(
    models: Sequence[Tilted], richer: Sequence[Tilted], orders: dict[int, NDArray[np.intp]]
) -> list[Tilted]:
    """Return the models, with pooled cubic terms if the factors clearly share them.

    `orders` has the unwarped factors, each with the permutation that aligns its columns.
    """
    p, result = len(models[0].axes), list(models)
    members = [k for k in orders if _can_pool(models[k], richer[k])]
    if p < 3 or len(members) < 3:
        return result
    # A frame takes the first member's standard coordinates to those of another member.
    frames = {k: (richer[k].axes @ richer[k].base.whiteners[0])[:, orders[k]] for k in members}
    first = members[0]
    common = richer[first].base.roots[0][orders[first]]
    frames = {k: frame @ common for k, frame in frames.items()}

    def share(k: int) -> Array:
        tensor = _transform(_tensor(richer[k]), frames[k])
        return np.asarray(tensor / (tensor[1:] ** 2).sum())

    total, evidence = sum(map(share, members)), 0.0
    for k in members:
        own, others = _tensor(richer[k]), _transform(total - share(k), np.linalg.inv(frames[k]))
        evidence += _agreement(own, others) / np.sqrt(2 * len(members))
        radial = _radial(own), _radial(others)
        pooled = _borrow(*radial, p)
        pooled += _borrow(own - radial[0], others - radial[1], comb(p + 2, 3) - p)
        result[k] = _with_tensor(models[k], pooled)
    return result if evidence > POOLING_EVIDENCE else list(models)


def _can_pool(model: Tilted, richer: Tilted) -> bool:
    """Tell whether a model is a Gaussian with at most a weak cubic tilt."""
    p = len(model.axes)
    alike = (model.joint, model.degree) == (richer.joint, richer.degree) and model.joint > 2
    if len(model.base.weights) > 1 or len(richer.base.weights) > 1 or not alike:
        return False
    if (
        not len(model.coefficients)
        <= model.basis.rows[(p - 1,) * 3] + 1
        <= len(richer.coefficients)
    ):
        return False
    tensor = _tensor(richer)
    return bool(0 < (tensor[0] ** 2).sum() < 10 * (tensor[1:] ** 2).sum())


def _covariance(a: Array, b: Array) -> float:
    """Return the inner product of two estimates, less what a shared seed adds to it."""
    return float(np.vdot(a[0], b[0]) - np.vdot(a[1:], b[1:]))


def _agreement(own: Array, others: Array) -> float:
    """Return how far two estimates point the same way, in standard errors."""
    spread = np.linalg.norm(np.tensordot(own[1:], others[0], 3))
    return float(_covariance(own, others) / (spread + 1e-300))


def _borrow(own: Array, others: Array, count: int) -> Array:
    """Regress `count` terms on the others', and shrink the residual as James and Stein do."""
    slope = _covariance(own, others) / ((others[0] ** 2).sum() + 1e-300)
    residual = own[0] - slope * others[0]
    noise = (own[1:] ** 2).sum() * (1 - 1 / count)
    keep = max(1 - noise / ((residual**2).sum() + 1e-300), 0)
    pooled = (1 - keep) * slope * others
    pooled[0] += keep * own[0]
    pooled[1:] += np.sqrt(keep + (1 - keep) / count) * own[1:]  # the slope has noise too
    return np.asarray(pooled)


def _cubic_rows(terms: Basis) -> tuple[NDArray[np.intp], Array]:
    """Return the term that each entry of a tensor belongs to, and the entry's weight in it."""
    entries = product(range(terms.p), repeat=3)
    rows = np.array([terms.rows[tuple(sorted(entry))] for entry in entries])
    return rows, np.sqrt(np.bincount(rows)[rows])


def _tensor(model: Tilted) -> Array:
    """Return a model's cubic terms as symmetric tensors of the same length."""
    theta, p = np.vstack([model.coefficients, model.noise]), len(model.axes)
    rows, weights = _cubic_rows(model.basis)
    radial = _times_identity(theta[:, model.basis.radial[:-1]]) / np.sqrt(3 * p + 6)
    return np.asarray((theta[:, rows] / weights).reshape(-1, p, p, p) + radial)


def _with_tensor(model: Tilted, tensor: Array) -> Tilted:
    """Return a model with these cubic terms in place of its own."""
    rows, weights = _cubic_rows(model.basis)
    theta = np.vstack([model.coefficients, model.noise])
    theta = np.pad(theta, [(0, 0), (0, rows.max() + 1 - theta.shape[1])])
    theta[:, model.basis.radial[:-1]] = 0
    theta[:, rows] = tensor.reshape(len(tensor), -1) * weights
    # The terms are orthonormal, so the tilt's standard deviation is the tensor's length.
    cap = max(model.cap, 10 * float(np.linalg.norm(tensor[0])))
    return replace(model, coefficients=theta[0], cap=cap, noise=theta[1:])


def _radial(tensor: Array) -> Array:
    """Return the part of a tensor that the terms zᵢ|z|² can express."""
    return np.asarray(_times_identity(np.einsum("niij->nj", tensor)) / (tensor.shape[1] + 2))


def _times_identity(vectors: Array) -> Array:
    outer = vectors[:, :, None, None] * np.eye(vectors.shape[1])
    return np.asarray(outer + outer.swapaxes(1, 2) + outer.swapaxes(1, 3))


def _transform(tensor: Array, frame: Array) -> Array:
    """Rewrite a cubic form in u as one in v, where u = frame @ v."""
    for _ in range(3):
        tensor = np.tensordot(tensor, frame, (1, 0))
    return tensor
