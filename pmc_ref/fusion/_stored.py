"""Fitting a factor's density to the log densities that were stored beside its draws.

A draw's position says little about the density, but its log density is an exact reading of it. So
least squares on those values is far more accurate than any fit to the positions, provided that
they are the density of exactly these columns. The draws themselves are the check on that.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from pmc_ref._core.checks import Array
from pmc_ref._draws import Draws
from pmc_ref._stats.mixtures import Mixture, gaussian
from pmc_ref._stats.repeats import grid_step
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion._basis import basis, basis_size
from pmc_ref.fusion._blocks import BLOCKS, Blocks, rounded
from pmc_ref.fusion._bounds import to_line
from pmc_ref.fusion._fit import Fit, floor_of
from pmc_ref.fusion._integrate import integrate
from pmc_ref.fusion._tilt import Tilted
from pmc_ref.fusion._warp import Warp, fit_beta

#: What became of a factor's stored log densities. It is empty if none were given.
type Usage = Literal["", "used", "too few", "scattered", "contradicted"]
IN_WORDS: dict[Usage, str] = {
    "": "",
    "used": " from stored log densities",
    "too few": " (stored log densities unused: too few for so many columns)",
    "scattered": " (stored log densities unused: they are no smooth function of these columns)",
    "contradicted": " (stored log densities unused: the draws contradict them)",
}

#: A parameter that was left out scatters the values by about 0.7. Above this they are not used.
MOST_SCATTER = 0.3
#: The polynomial has at most this many terms, and needs this many distinct draws for each.
MOST_TERMS, DRAWS_PER_TERM = 1400, 2.5
#: Coordinates are compared by polynomials of this many terms.
TRIAL_TERMS = 300
#: Residuals of variance v are a Kullback-Leibler divergence of v / 2. They count for a little more
#: in the error bar, as their variance is measured without the outermost draws.
RESIDUAL_WEIGHT = 0.7
#: How often right values are taken to be contradicted.
FALSE_ALARM = 1e-5


def require_convention(draws: Draws, bounds_given: bool, name: str) -> None:
    """Ask for the constraints if the values hold their Jacobians, which no draws can reveal."""
    if draws.log_density_given and draws.jacobian and not bounds_given:
        raise PMCError(
            f"the stored log densities of {name} include the Jacobians of any constraints on its "
            "parameters, as Stan's and PyMC's do, and the draws cannot show which those are",
            remedies=[
                Remedy("declare every constraint, or -inf and inf if there is none,", "bounds="),
                Remedy("leave the log densities out"),
            ],
        )


def fit_stored(
    draws: Draws,
    bounds: Array,
    from_draws: Fit,
    effective: float,
    run: int,
    rng: np.random.Generator,
) -> tuple[Fit, Usage]:
    """Return the fit to the stored log densities, or `from_draws` with the reason against it."""
    assert draws.log_density is not None
    x, values = draws.points, draws.log_density.ravel()
    rounding = grid_step(values) ** 2 / 12 if np.ptp(values) else 0.0
    # 1. Take out the Jacobians of the constraints. Draws rounded onto an edge have no usable value.
    low, high = _support(bounds, from_draws.warp)
    is_new = np.append(True, (x[1:] != x[:-1]).any(axis=1))  # a repeated draw adds nothing
    usable = is_new & ((x > low) & (x < high)).all(axis=1)
    labels = (np.arange(len(x)) // run % BLOCKS)[usable]
    data = _Values(x[usable], values[usable], labels)
    if draws.jacobian:
        log_slopes = [
            to_line(column, *ends)[1] for column, ends in zip(data.x.T, bounds, strict=True)
        ]
        data = data._replace(values=data.values + sum(log_slopes))
    p = x.shape[1]
    if len(data.x) < DRAWS_PER_TERM * (fewest := basis_size(p, 4, 2)) or fewest > 4 * MOST_TERMS:
        return from_draws, "too few"

    # 2. Choose the coordinates in which a small polynomial predicts the values best.
    warps = [replace(Warp.identity(p), support=from_draws.warp.support), _edge_warp(data.x, bounds)]
    frames = [(warp, gaussian(warp(data.x)[0])) for warp in warps if warp]
    if from_draws.warp.active or from_draws.model.is_mixture:
        frames.append((from_draws.warp, from_draws.model.base))
    frames = [
        (w, base)
        for w, base in frames
        if len(base.weights) * fewest * DRAWS_PER_TERM <= len(data.x)
    ]
    if len(frames) > 1:
        frames.sort(
            key=lambda frame: _least_squares(data, frame[0], frame[1], TRIAL_TERMS).variance
        )

    # 3. Fit the richest polynomial that the draws can pay for.
    warp, base = frames[0]
    model, poorer, variance, poorer_variance = _least_squares(data, warp, base, MOST_TERMS)
    misfit = max(variance - rounding, 0.03 * min(rounding, variance))
    scatter = np.var(data.values - from_draws.log_density(data.x, 0.0))
    if misfit > MOST_SCATTER**2 or variance > scatter:
        return from_draws, "scattered"

    # 4. What the next terms would change is foretold by what the last ones did, scaled down by how
    #    much those reduced the residuals.
    gain = np.sqrt(min(misfit / max(poorer_variance - rounding, 1e-300), 1))
    richer = replace(model, coefficients=model.coefficients + gain * (model.coefficients - poorer))
    floor = floor_of(model, warp(data.x[:50_000])[0])
    fit = Fit(warp, model, richer, (), RESIDUAL_WEIGHT * misfit, floor, from_draws.outline)

    # 5. The draws must look like draws of the fitted density.
    if _contradict(Blocks.deal(x, effective, run), fit, from_draws, bounds, rng):
        return from_draws, "contradicted"
    return fit, "used"


class _Values(NamedTuple):
    """Distinct draws, their log densities, and the block that each belongs to."""

    x: Array
    values: Array
    labels: NDArray[np.intp]


class _Regression(NamedTuple):
    """A fit and the coefficients of the level below it, with their leave-one-out variances."""

    model: Tilted
    poorer: Array
    variance: float
    poorer_variance: float


def _support(bounds: Array, warp: Warp) -> tuple[Array, Array]:
    return np.maximum(bounds, warp.support)[:, 0], np.minimum(bounds, warp.support)[:, 1]


def _edge_warp(x: Array, bounds: Array) -> Warp | None:
    """Give every bounded column a Beta or Gamma law, which straightens its log density."""
    warp = Warp.identity(len(bounds))
    for j in np.flatnonzero(np.isfinite(bounds).any(axis=1)):
        warp.support[j], warp.shapes[j] = bounds[j], fit_beta(x[:, j], *bounds[j])[1]
    return warp if warp.active else None


def _least_squares(data: _Values, warp: Warp, base: Mixture, most: int) -> _Regression:
    """Fit a tilt with at most about `most` terms, keeping the levels that predict best."""
    m, p = base.means.shape
    most = int(min(most, len(data.x) / DRAWS_PER_TERM)) // m
    joint = next((j for j in (6, 5, 4, 3) if basis_size(p, 6, j) <= most), 2)
    terms = basis(p, 6, joint)
    ends = [m * end for i, (end, _) in enumerate(terms.levels) if end <= most or i == 0]
    blank = Tilted(base, np.eye(p), 6, joint, np.zeros(ends[-1]), np.inf, np.zeros((BLOCKS, 0)))
    rows = slice(None, None, 1 + len(data.x) // max(6_000_000 // ends[-1], 6 * ends[-1]))
    z, log_jacobian = warp(data.x[rows])
    design = np.hstack([t for _, t in blank.terms(z)])
    target = data.values[rows] - log_jacobian - base.log_density(z)
    target -= target.mean()

    # After a Cholesky factorisation the terms are orthonormal, so every level's fit comes at once.
    gram = design @ design.T
    gram[np.diag_indices_from(gram)] *= 1 + 1e-9  # the radial terms repeat some of the others
    root = linalg.cholesky(gram + 1e-9 * np.eye(len(gram)), lower=True)
    units = linalg.solve_triangular(root, design, lower=True, overwrite_b=True)
    gains = units @ target
    # A residual over one minus its leverage is that of a fit which left its draw out.
    errors = [
        (target - gains[:end] @ units[:end]) / (1 - np.einsum("tn,tn->n", *[units[:end]] * 2))
        for end in ends
    ]
    # The few outermost draws are extrapolated when left out, and the product is not out there.
    variances = [float(np.minimum(e**2, np.quantile(e**2, 0.99)).mean()) for e in errors]
    best = int(np.argmin(variances))
    size = ends[best]
    # The level to compare with is the last one that lacks a good part of the terms.
    below = max((i for i in range(best) if ends[i] <= 0.7 * size), default=0)

    def solve(rhs: Array) -> Array:
        return np.asarray(linalg.solve_triangular(root[:size, :size], rhs, lower=True, trans=1))

    theta = solve(gains[:size])
    poorer = solve(gains[:size] * (np.arange(size) < ends[below]))
    members = data.labels[rows] == np.arange(BLOCKS)[:, None]
    noise = solve(units[:size] @ (members * errors[best]).T).T
    cap = float((gains[:size] @ units[:size]).max())
    model = replace(blank, coefficients=theta, cap=cap, noise=rounded(noise))
    return _Regression(model, poorer, variances[best], variances[below])


def _contradict(
    blocks: Blocks, fit: Fit, from_draws: Fit, bounds: Array, rng: np.random.Generator
) -> bool:
    """Tell whether the draws differ from the fitted density in place, in spread or in range."""
    low, high = _support(bounds, fit.warp)
    points = integrate(lambda x: fit.log_density(x, 0.0), fit.outline, low, high, rng)
    frame, p = gaussian(blocks.z), len(low)

    def statistics(x: Array) -> Array:
        """Bounded functions of each whitened coordinate and of the radius, whatever the tails."""
        z = frame.standardized(x)[0]
        return np.vstack([np.tanh(z), np.tanh(z) ** 2, np.tanh((z**2).mean(axis=0))]).T

    expected = points.mean(statistics(points.x))
    deviations = statistics(blocks.z) - expected
    sums = np.add.reduceat(deviations, blocks.edges[:-1]) / len(deviations)
    variance = (blocks.centred(sums) ** 2).sum(axis=0) * blocks.count / (blocks.count - 1)
    variance += points.variance(statistics(points.x) - expected)
    limit = special.stdtrit(blocks.count - 1, 1 - FALSE_ALARM / (4 * p + 2))
    # An edge that was not declared shows as fitted mass past all the draws. By chance alone, each
    # end of each direction has about one draw's share there.
    past = ((points.x < blocks.z.min(axis=0)) | (points.x > blocks.z.max(axis=0))).any(axis=1)
    unseen = from_draws.warp.unseen(from_draws.warp.trace(points.x))
    missing = blocks.effective * points.weights @ (past | unseen)
    too_many = missing > special.gammainccinv(4 * p, FALSE_ALARM)
    return bool(too_many or (np.abs(sums.sum(axis=0)) > limit * np.sqrt(variance)).any())
