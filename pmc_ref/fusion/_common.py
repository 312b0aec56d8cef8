"""What the factors have in common, found from all their draws at once.

A feature too faint for one factor's draws to show is left out of its fit, and the product then
lacks it up to K times over. The pooled draws may show it plainly. Factors need not be alike, so
what they show is no part of the estimate: it is a second opinion, which can widen the error bar.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import linalg

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import inverse_root, whitener
from pmc_ref._stats.blocks import run_length
from pmc_ref._stats.echoes import are_echoes
from pmc_ref._stats.mixtures import Mixture, from_shares, gaussian
from pmc_ref._stats.peak_search import distinct_rows, find_peak
from pmc_ref._stats.peaks import Peak, fit_peak
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._choice import SEARCH_SIZE, Scored, fit_density
from pmc_ref.fusion._constants import EVIDENCE
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._integrate import LogDensity
from pmc_ref.fusion._residuals import Residuals

#: At most this many numbers are pooled, which bounds the time.
POOLED_NUMBERS = 500_000


@dataclass(frozen=True, eq=False)
class FittedDraws:
    """A factor's draws as they were fitted, their worth, and their `own` fit."""

    x: Array
    effective: float
    own: Scored

    @cached_property
    def moments(self) -> Mixture:
        """The Gaussian with the draws' mean and covariance."""
        return gaussian(self.x)


class Term(NamedTuple):
    """One factor of a product: its log density, and an outline that shows its modes."""

    log_density: LogDensity
    outline: Mixture


#: Other terms for some of the factors, by their numbers.
type Opinion = dict[int, Term]
#: Maps points to the coordinates of a search, and gives a fit's normalised log density in them.
type Coordinates = Callable[[Array], tuple[Array, Array]]


def second_opinions(
    draws: Sequence[FittedDraws | None], terms: Sequence[Term], rng: np.random.Generator
) -> list[Opinion]:
    """Return what each common feature would put in the place of the product's `terms`."""
    samples = {k: sample for k, sample in enumerate(draws) if sample}
    echoes = are_echoes([sample.x for sample in samples.values()]) if samples else []
    samples = {k: samples[k] for k, is_echo in zip(samples, echoes, strict=True) if not is_echo}
    if len(samples) < 2:  # echoes together hold no more than one of them does
        return []
    opinions = _common_peaks(samples, terms)
    # On a line, the flexible splines add up a common shape already.
    if terms[0].outline.means.shape[1] > 1:
        opinions.append(_common_shape(samples, rng))
    return [opinion for opinion in opinions if opinion]


def _common_shape(numbered: dict[int, FittedDraws], rng: np.random.Generator) -> Opinion:
    """Give the factors one shape, each at its own mean and covariance, if that predicts better."""
    # 1. Standardise each factor's draws, turning them as little as possible, and pool them.
    samples = list(numbered.values())
    p = samples[0].x.shape[1]
    means, covs = [s.moments.means[0] for s in samples], [s.moments.covs[0] for s in samples]
    typical = whitener(np.linalg.cholesky(np.mean(covs, axis=0)))
    whiteners = [inverse_root(typical @ cov @ typical.T) @ typical for cov in covs]
    standard = [(s.x - m) @ w.T for s, m, w in zip(samples, means, whiteners, strict=True)]
    step = -(-sum(z.size for z in standard) // POOLED_NUMBERS)
    kept = [z[::step] for z in standard]
    effective = sum(min(len(z), s.effective) for z, s in zip(kept, samples, strict=True))
    if effective <= max(s.effective for s in samples):  # the pool would show nothing new
        return {}
    pooled = np.vstack(kept)
    pooled = (pooled - pooled.mean(axis=0)) @ inverse_root(np.cov(pooled.T, ddof=0))  # if thinned

    # 2. Fit them as one factor.
    blocks = Blocks.deal(pooled, effective, run_length(len(pooled), len(pooled) / effective))
    fit, _, log_total = fit_density(blocks, np.tile([-np.inf, np.inf], (p, 1)), rng, wary=False)

    # 3. Hold it against each factor's own fit. Both pay for the mean and the covariance.
    alike, total = {}, 0.0
    for (k, sample), z, mean, w in zip(numbered.items(), standard, means, whiteners, strict=True):
        common = fit.log_density(z, 0.0).mean() - log_total + np.linalg.slogdet(w)[1]
        gain = sample.effective * (common - sample.own.score) - comb(p + 2, 2)
        if gain > -EVIDENCE:
            alike[k] = _placed(fit, mean, w)
            total += gain
    return alike if total > EVIDENCE else {}


def _placed(fit: Fit, mean: Array, w: Array) -> Term:
    """Return a fit to standardised draws as one to draws with this `mean` and whitener `w`."""
    root, rough = np.linalg.inv(w), fit.outline
    outline = Mixture(rough.weights, mean + rough.means @ root.T, root @ rough.covs @ root.T)
    return Term(lambda x: fit.log_density((x - mean) @ w.T, 0.0), outline)


def _common_peaks(samples: dict[int, FittedDraws], terms: Sequence[Term]) -> list[Opinion]:
    """Lend the factors a narrow peak that their fits miss.

    It may be in one place for all, as a prior's spike is. Or it may move with each factor, as part
    of a shape that they share. Either would blur the other, so each has its own search.
    """
    most = SEARCH_SIZE / sum(s.x.shape[1] for s in samples.values()) + 2
    few = [s.x[distinct_rows(s.x, min(s.effective, most))] for s in samples.values()]
    # The frame rests on all the draws, as the fits do. One made for the few would beat them there.
    means = np.vstack([s.moments.means for s in samples.values()])
    covs = np.vstack([s.moments.covs for s in samples.values()])
    sizes = np.array([len(draws) for draws in few])
    frame, in_place, centred = Mixture(sizes / sizes.sum(), means, covs).as_gaussian(), {}, {}
    for draws, (k, sample) in zip(few, samples.items(), strict=True):
        fit, _, log_total = sample.own
        in_place[k] = partial(_in_frame, frame, sample.own)
        # Each factor's residuals have axes of their own. Turn them to follow those of the frame.
        residuals = Residuals.of(fit, log_total)
        covariances = frame.standardized(draws)[0] @ residuals(draws)[0]
        centred[k] = residuals.turned(linalg.polar(covariances)[0])
    return [_common_peak(few, coordinates, terms) for coordinates in (in_place, centred)]


def _in_frame(frame: Mixture, own: Scored, x: Array) -> tuple[Array, Array]:
    """Return points in the standard coordinates of a `frame`, and a fit's log density in them."""
    log_density = own.fit.log_density(x, 0.0) - own.log_total + frame.log_volumes[0]
    return frame.standardized(x)[0].T, log_density


def _common_peak(
    draws: Sequence[Array], coordinates: Mapping[int, Coordinates], terms: Sequence[Term]
) -> Opinion:
    """Add the peak of the pooled `draws`, if they have one, to each term whose own allow it."""
    each = [of(points) for of, points in zip(coordinates.values(), draws, strict=True)]
    z, log_density = map(np.concatenate, zip(*each, strict=True))
    if not (pooled := find_peak(z, log_density, 1)):
        return {}
    # The outlines get one Gaussian for all the peak's draws, and one imaginary draw of its width.
    x, shares = np.vstack(draws), pooled.shares(z, log_density)
    spot = from_shares(x, shares[None])
    spot = replace(spot, covs=spot.covs + pooled.sd**2 * gaussian(x).covs / shares.sum())
    opinion = {}
    for (k, of), own in zip(coordinates.items(), each, strict=True):
        # A factor may have it higher or lower than the others, if that pays.
        peaks = pooled, fit_peak(pooled, *own)
        gains = [peaks[0].log_ratio(*own).sum(), peaks[1].log_ratio(*own).sum() - EVIDENCE]
        if max(gains) > -EVIDENCE:
            opinion[k] = _with_peak(terms[k], peaks[np.argmax(gains)], of, spot)
    return opinion


def _with_peak(term: Term, peak: Peak, coordinates: Coordinates, spot: Mixture) -> Term:
    """Add a `peak` in these `coordinates` to a term, and its `spot` to the outline."""
    outline = term.outline.beside(spot, peak.share)
    return Term(lambda x: term.log_density(x) + peak.log_ratio(*coordinates(x)), outline)
