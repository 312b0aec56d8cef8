"""A mixture times the exponential of a polynomial, and the two ways to fit that tilt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from pmc_ref._checks import Array
from pmc_ref.fusion._basis import Basis, affordable_basis, basis
from pmc_ref.fusion._blocks import BLOCKS, Blocks
from pmc_ref.fusion._mixture import Mixture

#: The rival's noise matters less, so it is kept for fewer and longer blocks.
RIVAL_BLOCKS = 16
#: How far the rival's tilt may rise above the cap.
RIVAL_ROOM = 2

#: Linear equations ``gram @ θ = target``, and each block's share of their residual at a given θ.
Equations = tuple[Array, Array, Callable[[Array], Array]]


@dataclass(frozen=True, eq=False)
class Tilted:
    """Two unnormalised densities, base(z) exp(min(θ · T(z), cap)): the chosen one and a rival.

    T holds the terms of a `Basis` in each component's own coordinates, times that component's
    share. The rival has more terms than the draws call for, and shows how wrong the choice may be.
    The cap is the largest tilt at any draw, and keeps the density proper. The floor is the
    chosen log density at the least likely draws.

    A row of `noise` is what one block of draws added to the chosen θ's error, and a row of
    `rival_noise` what it added to the error of the difference between the two.
    """

    base: Mixture
    degree: int
    joint: int
    coefficients: Array
    cap: float
    floor: float
    noise: Array
    rival_noise: Array

    def terms(self, z: Array, count: int | None = None) -> Iterator[tuple[slice, Array, Array]]:
        """Yield parts of the points `z`, with the base's log density and `count` of T there."""
        return _terms(self.base, basis(z.shape[1], self.degree, self.joint), z, count)

    def log_densities(self, z: Array, *, rival: bool = False) -> Array:
        """Return the chosen log density ``(1, n)``, or that and the rival's, ``(2, n)``."""
        theta = self.coefficients if rival else self.coefficients[:1, : self.noise.shape[1]]
        caps = self.cap + np.array([[0], [RIVAL_ROOM]])[: len(theta)]
        parts = self.terms(z, theta.shape[1])
        return np.hstack([log_base + np.minimum(theta @ t, caps) for _, log_base, t in parts])


def fit_tilt(base: Mixture, blocks: Blocks, *, tails: bool = False) -> tuple[Tilted, float, bool]:
    """Add the levels of terms that the draws call for.

    Also return the number of parameters so used, and whether the draws ask for more than these.
    `tails` says that the draws were warped to remove skew and heavy tails.
    """
    m, p = base.means.shape
    if m == 1:
        terms = affordable_basis(p, blocks.effective / 2)
        gram, target, residuals = _score_matching(base, terms, blocks)
    else:
        terms = affordable_basis(p, min(blocks.effective / 10, 400) / m)
        terms = basis(p, 4, min(terms.joint, 4))
        gram, target, residuals = _fisher_scoring(base, terms, blocks)

    # After a Cholesky factorisation, each level's gain over the earlier ones stands alone.
    ridge = 1 / blocks.effective + 1e-10 * np.diag(gram)
    root = linalg.cholesky(gram + np.diag(ridge), lower=True, check_finite=False)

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

    quartic = basis(p, 4, min(terms.joint, 4))
    misfit = bool(keep[terms.levels[0][0] if tails else quartic.size] and m == 1)
    if tails:  # the warp was fitted to skew and tail weight, so their noise must be counted
        keep[[*terms.radial, *(terms.rows[(i,) * d] for i in range(p) for d in (3, 4))]] = 1

    # The rival has every term up to degree 4, and up to 6 once those of degree 4 are in use.
    terms = terms if keep[m * quartic.size - 1] else quartic
    keep[m * quartic.size :] = 0
    size, used = m * terms.size, int(np.flatnonzero(keep)[-1]) + 1
    chosen, rival = back(np.array([keep, positions < size]) * gains)
    errors = np.zeros((BLOCKS, len(gains)))
    errors[: blocks.count] = forward(residuals(chosen)) * blocks.inflation
    # What shrinkage leaves out is error too: a posterior variance is keep, not keep², times noise.
    noise = back(errors * np.sqrt(keep))[:, :used]
    merged = errors.reshape(-1, RIVAL_BLOCKS, len(gains)).sum(axis=0)
    rival_noise = back(merged * ((positions < size) - keep))[:, :size]
    coefficients = np.array([chosen[:size], rival[:size]])
    parts = [(f, chosen[:used] @ t) for _, f, t in _terms(base, terms, blocks.z, used)]
    log_base, tilt = np.hstack(parts)
    limits = float(tilt.max()), float(np.quantile(log_base + tilt, 2e-4))
    noises = _rounded(noise), _rounded(rival_noise)
    return (
        Tilted(base, terms.degree, terms.joint, coefficients, *limits, *noises),
        keep.sum(),
        misfit,
    )


def _score_matching(base: Mixture, terms: Basis, blocks: Blocks) -> Equations:
    """Solve mean(ΔT + ∇T · ∇log f) = 0, with ∇log f = ∇T'θ - z (Hyvärinen, 2005).

    It needs no normalising constant, and is consistent whenever log f is such a polynomial.
    """
    # Derivatives of terms are lower terms, so the draws enter only through those terms' products.
    lower = np.unique(np.concatenate([d.indices for d in terms.derivatives]))
    slopes = [d[:, lower] for d in terms.derivatives]
    laplacian = sum(d @ slope for d, slope in zip(terms.derivatives, slopes, strict=True))

    def values(z: Array) -> Array:
        return terms(base.evaluate(z)[2][:, 0], lower[-1] + 1)[lower]

    products = np.array([t @ t.T for t in blocks.each(values, len(lower))]) / len(blocks.z)
    total = products.sum(axis=0)
    gram = np.zeros((terms.size, terms.size))
    for slope in slopes:
        rows = np.flatnonzero(np.diff(slope.indptr))
        gram[np.ix_(rows, rows)] += slope[rows] @ (slope[rows] @ total).T
    targets = sum(slope @ products[:, 1 + i].T for i, slope in enumerate(slopes))
    targets = (targets - laplacian @ products[:, 0].T).T

    def residuals(theta: Array) -> Array:
        pulls = products @ np.column_stack([theta @ slope for slope in slopes])
        fitted = sum(slope @ pulls[:, :, i].T for i, slope in enumerate(slopes))
        return blocks.centred(targets - np.transpose(fitted))

    return gram, targets.sum(axis=0), residuals


def _fisher_scoring(base: Mixture, terms: Basis, blocks: Blocks) -> Equations:
    """Take one step from the base towards maximum likelihood: mean(T T') θ = mean(T).

    Score matching cannot weigh separate modes; this can, and a fitted mixture is close enough
    for one step to do.
    """
    m = len(base.weights)

    def scores(z: Array) -> Array:
        values = np.hstack([t for *_, t in _terms(base, terms, z)])
        values[:m] -= base.weights[:, None]  # now every term has mean zero under the base
        return values

    gram, sums = np.zeros((m * terms.size,) * 2), []
    for values in blocks.each(scores, len(gram)):
        gram += values @ values.T
        sums.append(values.sum(axis=1))
    targets = np.array(sums) / len(blocks.z)
    return gram / len(blocks.z), targets.sum(axis=0), lambda theta: blocks.centred(targets)


def _terms(
    base: Mixture, terms: Basis, z: Array, count: int | None = None
) -> Iterator[tuple[slice, Array, Array]]:
    m = len(base.weights)
    step = max(200_000 // (count or m * terms.size), 500)  # small enough to stay in the cache
    for start in range(0, len(z), step):
        part = slice(start, start + step)
        log_density, shares, local = base.evaluate(z[part])
        values = terms(local, count and count // m)
        if m > 1:
            values *= np.where(shares > 1e-30, shares, 0)
        yield part, log_density, values.reshape(-1, len(log_density))


def _rounded(values: Array) -> Array:
    """Keep six digits of the largest value, which makes a summary's file a third of the size."""
    return np.round(values, 5 - int(np.floor(np.log10(np.abs(values).max() + 1e-15)))) + 0.0
