"""A mixture times the exponential of a polynomial, and the two ways to fit that tilt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import matmul
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from pmc_ref._core.checks import Array
from pmc_ref._stats.mixtures import Mixture
from pmc_ref.fusion._basis import Basis, affordable_basis, basis
from pmc_ref.fusion._blocks import BLOCKS, Blocks
from pmc_ref.fusion._skew import skew_axes

#: How far the rival's tilt may rise above the chosen one's cap.
RIVAL_ROOM = 2

#: Linear equations ``gram @ θ = target``, and each block's share of their residual at a given θ.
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

    def terms(self, z: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield parts of the points `z`, with the base's log density and T there."""
        m, count = len(self.base.weights), len(self.coefficients)
        step = max(200_000 // count, 200)  # small enough to stay in the cache
        for start in range(0, len(z), step):
            part = slice(start, start + step)
            log_base, shares, local = self.base.evaluate(z[part])
            values = self.basis(np.tensordot(self.axes, local, 1), count // m)
            if m > 1:
                values *= np.where(shares > 1e-30, shares, 0)
            yield part, log_base, values.reshape(count, -1)

    def log_density(self, z: Array) -> Array:
        """Return the log density at points ``(n, p)``."""
        parts = self.terms(z)
        return np.hstack([f + np.minimum(self.coefficients @ t, self.cap) for _, f, t in parts])

    @property
    def tilted(self) -> bool:
        """Whether there are terms past the quadratics, which only adjust the base."""
        return len(self.coefficients) > len(self.base.weights) * self.basis.levels[0][0]

    def slopes(self, z: Array, pulls: Array) -> Array:
        """Return some means' derivatives by θ, given weight × (h - mean) at the points `z`."""
        return np.asarray(sum(t @ pulls[part] for part, _, t in self.terms(z)))


class Fit(NamedTuple):
    """The tilt that the draws call for, and a rival with more terms that shows its error."""

    chosen: Tilted
    rival: Tilted
    parameters: float
    misfit: bool  # whether the draws ask for more than polynomials of degree 4


def fit_tilt(base: Mixture, blocks: Blocks, *, tails: bool = False) -> Fit:
    """Add to `base` the levels of terms that the draws call for, each shrunk by its noise.

    `tails` says that the draws were warped to remove skew and heavy tails.
    """
    m, p = base.means.shape
    if m == 1:
        terms = affordable_basis(p, blocks.effective / 2)
        axes = skew_axes(base, blocks.z, blocks.effective)
    else:
        terms = affordable_basis(p, min(blocks.effective / 10, 400) / m)
        terms, axes = basis(p, 4, min(terms.joint, 4)), np.eye(p)
    zeros = np.zeros(m * terms.size)
    blank = Tilted(
        base, axes, terms.degree, terms.joint, zeros, np.inf, np.tile(zeros, (BLOCKS, 1))
    )
    gram, target, residuals = (_score_matching if m == 1 else _fisher_scoring)(blank, blocks)

    # After a Cholesky factorisation, each level's gain over the earlier ones stands alone.
    gram[np.diag_indices_from(gram)] += 1 / blocks.effective + 1e-10 * np.diag(gram)
    root = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)

    def forward(values: Array) -> Array:
        return np.asarray(linalg.solve_triangular(root, values.T, lower=True, check_finite=False).T)

    def back(values: Array) -> Array:
        solved = linalg.solve_triangular(root, values.T, lower=True, trans=1, check_finite=False)
        return np.asarray(solved.T)

    gains = forward(target)
    positions, keep = np.arange(len(gains)), np.zeros(len(gains))
    keep[: m * terms.levels[0][0]] = 1
    for (start, _), (end, degree) in pairwise(terms.levels if m == 1 else []):
        gain, count = (gains[start:end] ** 2).sum(), end - start
        bar = special.fdtri(count, count * (blocks.count - 1), 0.999)
        # The noise is the larger of what theory expects and what the blocks show.
        expected = count * degree / min(2 * blocks.effective, len(blocks.z))
        if gain > bar * expected:
            errors = forward(residuals(back(gains * (positions < start))))[:, start:end]
            if (ratio := gain / max(expected, (errors**2).sum())) > bar:
                keep[:end] = np.maximum(keep[:end], 1 - 1 / ratio)  # James-Stein shrinkage

    quartic = basis(p, 4, min(terms.joint, 4)).size
    misfit = m == 1 and bool(keep[terms.levels[0][0] if tails else quartic])
    if tails:  # the warp was fitted to skew and tail weight, so their noise must be counted
        keep[[*terms.radial, *(terms.rows[(i,) * d] for i in range(p) for d in (3, 4))]] = 1
    keep[m * quartic :] = 0
    errors = forward(residuals(back(keep * gains)))

    def shrunk(keep: Array, cap: float) -> Tilted:
        # What shrinkage leaves out is error too: a posterior variance is keep × noise, not keep².
        used = np.flatnonzero(keep)[-1] + 1
        theta = back(keep * gains)[:used]
        noise = back(errors * np.maximum(np.sqrt(keep), keep))[:, :used]
        return replace(blank, coefficients=theta, cap=cap, noise=_rounded(noise))

    chosen = shrunk(keep, np.inf)
    cap = max(float((chosen.coefficients @ t).max()) for *_, t in chosen.terms(blocks.z))
    # The rival has every term up to degree 4, and up to 6 once those of degree 4 are in use.
    size = len(gains) if keep[m * quartic - 1] else m * quartic
    full = (positions < size).astype(float)
    if terms.joint < 4 and (misfit or not tails):  # as much again for the cross terms that it lacks
        full[m * quartic :] *= 2
    rival = shrunk(full, cap + RIVAL_ROOM)
    return Fit(replace(chosen, cap=cap), rival, keep.sum(), misfit)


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
    targets = (sum(map(matmul, slopes, moments)) - laplacian @ means).T

    def residuals(theta: Array) -> Array:
        gradient = np.array([theta @ slope for slope in slopes])
        pulls = np.transpose([t @ (gradient @ t).T / n for t in blocks.each(values, len(lower))])
        return blocks.centred(targets - np.transpose(sum(map(matmul, slopes, pulls))))

    return gram, targets.sum(axis=0), residuals


def _fisher_scoring(model: Tilted, blocks: Blocks) -> Equations:
    """Take one step from the base towards maximum likelihood: mean(T T') θ = mean(T).

    Score matching cannot weigh separate modes; this can, and a fitted mixture is close enough
    for one step to do.
    """
    weights = model.base.weights

    def scores(z: Array) -> Array:
        values = np.hstack([t for *_, t in model.terms(z)])
        values[: len(weights)] -= weights[:, None]  # now every term has mean zero under the base
        return values

    gram, sums = np.zeros((len(model.coefficients),) * 2), []
    for values in blocks.each(scores, len(gram)):
        gram += values @ values.T
        sums.append(values.sum(axis=1))
    targets = np.array(sums) / len(blocks.z)
    return gram / len(blocks.z), targets.sum(axis=0), lambda theta: blocks.centred(targets)


def _rounded(values: Array) -> Array:
    """Keep six digits of the largest value, which makes a summary's file a third of the size."""
    return np.round(values, 5 - int(np.floor(np.log10(np.abs(values).max() + 1e-15)))) + 0.0
