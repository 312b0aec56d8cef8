"""Trying a user's consensus and discrepancy on and near the diagonal."""

import numpy as np

from pmc_ref._core.checks import Array, as_array, show
from pmc_ref._pmc.parts import TupleFunction
from pmc_ref.errors import PMCError


def apply_part(part: TupleFunction, samples: Array, name: str) -> Array:
    """Call a consensus or a discrepancy on ``(S, K, p)``, and return ``(S, columns)``."""
    if not callable(part):
        raise PMCError(f"{name} must be a function of tuples (S, K, p), not {part!r}")
    with np.errstate(divide="ignore", invalid="ignore"):
        result = as_array(part(samples.copy()), f"the result of {name}")  # it may edit them
    size, _, p = samples.shape
    if result.shape[:1] != (size,) or (name == "consensus" and result.size != size * p):
        raise PMCError(
            f"{name} returned shape {result.shape} for tuples of shape {samples.shape}; it must "
            f"return ({size}, {p if name == 'consensus' else 'm'})"
        )
    result = result.reshape(size, -1)
    if not np.isfinite(result).all():
        row = np.isfinite(result).all(axis=1).argmin()
        raise PMCError(f"{name} is not finite for the tuple {show(samples[row])}")
    return result


def check_consensus(consensus: TupleFunction, tuples: Array) -> None:
    """Require c(x, ..., x) = x. Ordinary tuples go along, for parts that estimate weights."""
    diagonal = _diagonal(tuples)
    samples = np.concatenate([diagonal, tuples.swapaxes(0, 1)])
    x, c = diagonal[:, 0], apply_part(consensus, samples, "consensus")[: len(diagonal)]
    wrong = (np.abs(c - x) > 1e-6 * x.std(axis=0) + 1e-12 * np.abs(x)).any(axis=1)
    if wrong.any():
        raise PMCError(
            f"consensus must return x on the diagonal, where all K points equal x; for "
            f"x = {show(x[wrong.argmax()])} it returned {show(c[wrong.argmax()])}"
        )


def check_discrepancy(discrepancy: TupleFunction, tuples: Array) -> None:
    """Require that d is zero on the diagonal only, and leaves it at one rate everywhere."""
    factors, _, p = tuples.shape
    diagonal = _diagonal(tuples)
    ordinary = tuples[:, :2000].swapaxes(0, 1)
    step = 1e-5 * tuples.std(axis=1).min(axis=0)

    def d(samples: Array) -> Array:
        return apply_part(discrepancy, np.concatenate([samples, ordinary]), "discrepancy")

    result = d(diagonal)
    on, typical = result[: len(diagonal)], np.abs(result[len(diagonal) :]).mean(axis=0)
    if (wrong := (np.abs(on) > 1e-9 * typical).any(axis=1)).any():
        raise PMCError(
            "discrepancy must be zero on the diagonal, where all K points are equal; at "
            f"{show(diagonal[wrong.argmax(), 0])} it returned {show(on[wrong.argmax()])}"
        )

    # Take the same small step away from many places on the diagonal.
    for direction in np.sin(np.arange(3 * factors * p) ** 2).reshape(3, factors, p):
        near = d(diagonal + step * direction)[: len(diagonal)] / np.where(typical, typical, 1)
        rates = np.linalg.norm(near, axis=1)
        if np.linalg.norm(near - np.median(near, axis=0), axis=1).max() > 0.01 * rates.max():
            raise PMCError(
                "discrepancy falls into the Borel-Kolmogorov trap: it shrinks to zero at different "
                f"rates along the diagonal (for one step, {rates.max():.3g} at "
                f"{show(diagonal[rates.argmax(), 0])} but {rates.min():.3g} at "
                f"{show(diagonal[rates.argmin(), 0])}), so D = 0 would select another density "
                "than the product. Use a function of the differences between the points"
            )

    # Move one coordinate of one point at a time. If d is linear there, it must have full rank.
    if factors * p <= 300:
        moves = step * np.eye(factors * p).reshape(-1, factors, p)[p:]
        up, down = (d(diagonal[0] + sign * moves)[: len(moves)] for sign in (1, -1))
        blind = not np.abs(up).max(axis=1).all()
        if not blind and np.abs(up + down).max() < 0.01 * np.abs(up).max():
            slopes = (up - down) / np.where(typical, typical, 1)
            slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
            blind = bool(np.linalg.matrix_rank(slopes, tol=1e-6) < len(moves))
        if blind:
            raise PMCError(
                "discrepancy is also zero off the diagonal: it must notice a difference in any "
                "coordinate of any of the K points"
            )


def _diagonal(tuples: Array) -> Array:
    """Return up to 100 tuples ``(n, K, p)`` of equal points, from where the factors meet."""
    return np.repeat(tuples[:, :100].mean(axis=0)[:, np.newaxis], len(tuples), axis=1)
