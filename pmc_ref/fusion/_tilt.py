"""A mixture times the exponential of a polynomial, and the two ways to fit that tilt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import matmul

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import linalg, special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._basis import MOST_HIGHER_TERMS, Basis, affordable_basis, basis, basis_size
from pmc_ref.fusion._blocks import BLOCKS, Blocks, rounded
from pmc_ref.fusion._constants import LEVEL_ALPHA, RICHER_ROOM

#: Score matching takes time like p⁶, so past this many columns Fisher scoring takes over.
MOST_MATCHED = 30

#: Linear equations ``gram @ θ = target``, and each block's share of their residual at a given θ.
#: If `gram` is smaller than θ, the terms before it are orthonormal.
Equations = tuple[Array, Array, Callable[[Array], Array]]


@dataclass(frozen=True, eq=False)
class Tilted:
    """The unnormalised density base(z) exp(min(θ · T(z), cap)), with θ the `coefficients`.

    T holds the first terms of a `Basis`, in each component's standard coordinates turned onto the
    rows of `axes`, times that component's share. The cap is the largest tilt at any draw, and
    keeps the density proper. A row of `noise` is what one block of draws added to θ's error.
    """

    base: Mixture
    axes: Array
    degree: int
    joint: int
    coefficients: Array
    cap: float
    noise: Array

    @property
    def basis(self) -> Basis:
        """The polynomials that the terms are taken from."""
        return basis(len(self.axes), self.degree, self.joint)

    @property
    def degrees(self) -> NDArray[np.intp]:
        """The degree of each coefficient's term."""
        return self.basis.degrees.repeat(len(self.base.weights))[: len(self.coefficients)]

    def terms(self, z: Array, dtype: DTypeLike = float) -> Iterator[tuple[slice, Array]]:
        """Yield parts of the points `z`, with T there."""
        m, count = len(self.base.weights), len(self.coefficients)
        step = max(200_000 // count, 200)  # small enough to stay in the cache
        for start in range(0, len(z), step):
            part = slice(start, start + step)
            _, shares, local = self.base.evaluate(z[part])
            local = local.clip(-1e6, 1e6)  # the base is zero long before the terms overflow
            values = self.basis(np.tensordot(self.axes, local, 1).astype(dtype), count // m)
            if m > 1:
                values *= np.where(shares > 1e-15, shares, 0)
            yield part, values.reshape(count, -1)

    def tilt(self, z: Array) -> Array:
        """Return θ · T at points ``(n, p)``."""
        if not self.coefficients.any():
            return np.zeros(len(z))
        return np.hstack([self.coefficients @ t for _, t in self.terms(z)])

    def log_density(self, z: Array) -> Array:
        """Return the log density at points ``(n, p)``."""
        return np.asarray(self.base.log_density(z) + np.minimum(self.tilt(z), self.cap))

    def extends(self, other: Tilted) -> bool:
        """Tell whether the terms of `other` are the first of this model's."""
        same = [(self.axes, other.axes), (self.base.means, other.base.means)]
        same += [(self.base.covs, other.base.covs)]
        longer = self.joint == other.joint and len(self.coefficients) >= len(other.coefficients)
        return longer and all(np.array_equal(*pair) for pair in same)

    @property
    def is_mixture(self) -> bool:
        """Whether the base has several components."""
        return len(self.base.weights) > 1

    @property
    def tilted(self) -> bool:
        """Whether there are terms past the quadratics, which only adjust the base."""
        return bool(self.degrees[-1] > 2)

    @property
    def is_dependent(self) -> bool:
        """Whether there are terms past the radial ones, which tie the coordinates together."""
        return len(self.axes) > 1 and len(self.coefficients) > self.basis.radial.stop

    @property
    def divergence(self) -> float:
        """The Kullback-Leibler divergence from one Gaussian that the terms past the quadratics
        hold, less their noise."""
        higher = self.degrees > 2
        squares = (self.coefficients[higher] ** 2).sum() - (self.noise[:, higher] ** 2).sum()
        return max(float(squares) / 2, 0)

    def covariances(self, z: Array, weighted: Array) -> Array:
        """Return Cov(T, h), given weight × (h - mean) at the points `z`. It is the derivative of
        h's mean by θ, which only error bars use, so single precision is enough."""
        single = np.where(np.abs(weighted) > 1e-30, weighted, 0).astype(np.float32)
        return np.asarray(sum(t @ single[part] for part, t in self.terms(z, np.float32)), float)


def fit_tilt(
    base: Mixture, blocks: Blocks, *, radial: bool = False, terms: Basis | None = None
) -> tuple[Tilted, Tilted]:
    """Add to `base` the levels of `terms` that the draws call for, each shrunk by its noise.

    Also returns a richer fit, with all the terms. `radial` says that the weight of the tails was
    fitted already, so that its noise must be counted.
    """
    m, p = base.means.shape
    affordable = blocks.effective * base.weights.min() / 2  # each component has all the terms
    if m > 1:
        affordable = min(affordable, min(blocks.effective / 10, MOST_HIGHER_TERMS) / m)
    terms = terms or affordable_basis(p, affordable)
    zeros = np.zeros((1 + BLOCKS, m * terms.size))
    blank = Tilted(base, np.eye(p), terms.degree, terms.joint, zeros[0], np.inf, zeros[1:])
    solve = _score_matching if m == 1 and p <= MOST_MATCHED else _fisher_scoring
    gram, target, residuals = solve(blank, blocks)

    # After a Cholesky factorisation, each level's gain over the earlier ones stands alone.
    gram[np.diag_indices_from(gram)] += 1 / blocks.effective + 1e-10 * np.diag(gram)
    root, known = np.linalg.cholesky(gram), len(target) - len(gram)

    def divide(values: Array, transposed: bool = False) -> Array:
        solved = linalg.solve_triangular(root, values.T[known:], lower=True, trans=int(transposed))
        return np.asarray(np.concatenate([values.T[:known], solved]).T)

    gains = divide(target)
    positions, keep = np.arange(len(gains)), np.zeros(len(gains))
    keep[: m * terms.levels[0][0]] = 1
    for (start, _), (end, degree) in pairwise(terms.levels if m == 1 else []):
        gain, count = (gains[start:end] ** 2).sum(), end - start
        bar = special.fdtri(count, count * (blocks.count - 1), 1 - LEVEL_ALPHA)
        # The noise is the larger of what theory expects and what the blocks show.
        expected = count / blocks.effective
        if solve is _score_matching:
            expected = count * degree / min(2 * blocks.effective, len(blocks.z))
        if gain > bar * expected:
            errors = divide(residuals(divide(gains * (positions < start), True)))[:, start:end]
            if (ratio := gain / max(expected, (errors**2).sum())) > bar:
                keep[:end] = np.maximum(keep[:end], 1 - 1 / ratio)  # James-Stein shrinkage
    if radial:
        keep[terms.radial] = 1
    errors = divide(residuals(divide(keep * gains, True)))

    def shrunk(keep: Array) -> Tilted:
        # What shrinkage leaves out is error too: a posterior variance is keep × noise, not keep².
        used = np.flatnonzero(keep)[-1] + 1
        theta, noise = divide(keep * gains, True), divide(errors * np.sqrt(keep), True)
        return replace(blank, coefficients=theta[:used], noise=rounded(noise[:, :used]))

    chosen = shrunk(keep)
    richer = shrunk(np.ones(len(gains)))
    if not chosen.tilted and m == 1:  # the draws' own moments are best, and the base has them
        chosen = replace(chosen, coefficients=0 * chosen.coefficients)
    cap = float(chosen.tilt(blocks.z).max())
    return replace(chosen, cap=cap), replace(richer, cap=cap + RICHER_ROOM)


def is_quartic(base: Mixture, blocks: Blocks) -> bool:
    """Tell whether all terms up to degree 6 can be fitted, and the draws ask for none past 4."""
    p = base.means.shape[1]
    if basis_size(p, 6, 6) > min(blocks.effective / 2, MOST_HIGHER_TERMS):
        return False
    return bool(fit_tilt(base, blocks, terms=basis(p, 6, 6))[0].degrees.max() <= 4)


def _score_matching(model: Tilted, blocks: Blocks) -> Equations:
    """Solve mean(ΔT + ∇T · ∇log f) = 0, with ∇log f = ∇T'θ - z (Hyvärinen, 2005).

    It needs no normalising constant, and is consistent whenever log f is such a polynomial.
    """
    terms = model.basis
    # Derivatives of terms are lower terms, so the draws enter only through those terms' products.
    lower = np.unique(np.concatenate([d.indices for d in terms.derivatives]))
    slopes = [d[:, lower] for d in terms.derivatives]
    laplacian = sum(d @ slope for d, slope in zip(terms.derivatives, slopes, strict=True))
    wanted = set(lower.tolist())

    def values(z: Array) -> Array:
        local = model.axes @ model.base.evaluate(z)[2][:, 0]
        return np.asarray(terms(local, lower[-1] + 1, wanted)[lower])

    n, p = blocks.z.shape
    total, linear = np.zeros((len(lower),) * 2), []
    for t in blocks.each(values, len(lower)):
        total += t @ t.T / n
        linear.append(t @ t[: 1 + p].T / n)  # the first terms are 1 and z
    gram = np.zeros((terms.size, terms.size))
    for slope in slopes:
        rows = np.flatnonzero(np.diff(slope.indptr))
        gram[np.ix_(rows, rows)] += slope[rows] @ (slope[rows] @ total).T
    means, *moments = np.transpose(linear)
    targets = (sum(map(matmul, slopes, moments, strict=True)) - laplacian @ means).T

    def residuals(theta: Array) -> Array:
        gradient = np.array([theta @ slope for slope in slopes])
        products = np.transpose([t @ (gradient @ t).T / n for t in blocks.each(values, len(lower))])
        return blocks.centred(
            targets - np.transpose(sum(map(matmul, slopes, products, strict=True)))
        )

    return gram, targets.sum(axis=0), residuals


def _fisher_scoring(model: Tilted, blocks: Blocks) -> Equations:
    """Take one step from the base towards maximum likelihood: mean(T T') θ = mean(T).

    Score matching cannot weigh separate modes; this can, and a fitted mixture is close enough
    for one step to do.
    """
    weights = model.base.weights

    def scores(z: Array) -> Array:
        values = np.hstack([t for _, t in model.terms(z)])
        values[: len(weights)] -= weights[:, None]  # now every term has mean zero under the base
        return values

    # Under one Gaussian, the terms up to the quadratics are orthonormal to all the others.
    known = model.basis.levels[0][0] if len(weights) == 1 else 0
    gram, sums = np.zeros((len(model.coefficients) - known,) * 2), []
    for values in blocks.each(scores, len(model.coefficients)):
        gram += values[known:] @ values[known:].T
        sums.append(values.sum(axis=1))
    targets = np.array(sums) / len(blocks.z)
    return gram / len(blocks.z), targets.sum(axis=0), lambda theta: blocks.centred(targets)
