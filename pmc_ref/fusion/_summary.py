"""One factor's draws, reduced to a fitted density and what its error bars need."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.atomic import replacing
from pmc_ref._core.checks import Array, check_rng
from pmc_ref._draws import Columns, Draws, as_draws
from pmc_ref._stats.blocks import run_length
from pmc_ref._stats.factor import prepare
from pmc_ref._stats.mixtures import Mixture, fit_mixture, fit_patches, gaussian
from pmc_ref._stats.overlap import Cloud, describe
from pmc_ref._stats.repeats import column_kind, unround
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion import _storage
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._bounds import as_bounds
from pmc_ref.fusion._tilt import Fit, Tilted, fit_tilt
from pmc_ref.fusion._warp import Warp, fit_edges, fit_tails


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """All that `combine` needs to know about one factor. It holds no draws.

    Make one with `summarize` or `Summary.load`.

    Attributes
    ----------
    names : tuple of str or None
        The columns' names, if they have any.
    bounds : ndarray, shape (p, 2)
        The bounds that were given, with infinite open ends.
    size : int
        The number of draws.
    effective_draws : float
        How many independent draws they are worth.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> text = summarize(rng.normal(size=(5000, 2)), rng=rng).to_json()
    >>> Summary.from_json(text)
    Summary(Gaussian, p=2, 5000 draws)
    """

    names: tuple[str, ...] | None
    bounds: Array
    size: int
    effective_draws: float
    _cloud: Cloud
    _outline: Mixture  # a rough fit in the original coordinates, which shows where the modes are
    _warp: Warp
    _model: Tilted
    _rival: Tilted  # a richer fit, whose distance from the model shows the model's error
    _floor: float  # the model's log density at the least likely draws
    _run: int  # how many consecutive draws went to one block

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.bounds)

    @property
    def mean(self) -> Array:
        """The mean of the draws."""
        return self._cloud.mean.copy()

    @property
    def cov(self) -> Array:
        """The covariance of the draws."""
        return self._cloud.cov.copy()

    @property
    def method(self) -> str:
        """The model that was chosen, in words."""
        m = len(self._model.base.weights)
        words = ["warped"] * self._warp.active + ["tilted"] * self._model.tilted
        return " ".join([*words, "Gaussian" if m == 1 else f"mixture of {m}"])

    def to_json(self) -> str:
        """Return the summary as versioned JSON, which `from_json` restores exactly."""
        return _storage.encode(self)

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "the summary") -> "Summary":
        """Read what `to_json` wrote, or raise `PMCError` with `name` and what is wrong."""
        return cls(*_storage.decode(text, name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_json` to a file."""
        text = self.to_json()
        with replacing(path) as file:
            file.write(text + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Summary":
        """Read a file that `save` wrote. Files past 32 MB are refused."""
        with open(path, "rb") as file:
            return cls.from_json(file.read(_storage.MAX_BYTES + 1), os.fspath(path))

    def __repr__(self) -> str:
        return f"Summary({self.method}, p={self.dim}, {self.size} draws)"


def summarize(
    draws: Any, *, rng: np.random.Generator, columns: Columns = None, bounds: Any = None
) -> Summary:
    r"""Fit one factor's density to its draws, as a small `Summary` that can travel.

    In coordinates :math:`z` that remove any edges of the support, the model is

    .. math:: f(z) \propto g(z) \exp\{\theta \cdot T(z)\},

    with :math:`g` a Gaussian or a Gaussian mixture, and :math:`T` Hermite polynomials.

    1. Tilt a Gaussian by score matching, keeping the levels of :math:`T` that the draws call for.
    2. Grow a mixture by EM, and use it if it predicts the draws better, by Akaike's criterion.
    3. Record what each block of draws did to :math:`\theta`, and a richer rival fit.

    Parameters
    ----------
    draws : array_like, Chains, DataFrame or mapping
        ``(S,)``, ``(S, p)`` or ``(chains, draws, p)``, in the order in which they were drawn.
    rng : numpy.random.Generator
        The source of randomness.
    columns : str, int or sequence of them, optional
        The shared parameters, by name or index. By default, all columns.
    bounds : pair, sequence of pairs or mapping, optional
        ``(low, high)`` for every kept column, for each one, or for those that a mapping names.
        An open end is None or infinite.

    Returns
    -------
    Summary

    Raises
    ------
    PMCError
        If a column is discrete, constant or out of bounds, or there are more than 100.
    MixingError
        If chains are copies, or are worth too few independent draws.

    References
    ----------
    Hyvärinen (2005), "Estimation of non-normalized statistical models by score matching",
    Journal of Machine Learning Research 6.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> summarize(rng.beta(2, 5, size=10_000), rng=rng, bounds=(0, 1))
    Summary(warped Gaussian, p=1, 10000 draws)
    >>> summarize(rng.normal(rng.choice([-3, 3], size=10_000)), rng=rng)
    Summary(mixture of 2, p=1, 10000 draws)
    """
    check_rng(rng)
    return fit_summary(as_draws(draws, "the factor", columns=columns), bounds, rng, "the factor")


def fit_summary(draws: Draws, bounds: Any, rng: np.random.Generator, name: str) -> Summary:
    """Do the work of `summarize`, calling the factor `name` in messages."""
    n, p = draws.points.shape
    if p > _storage.MAX_DIM:
        raise PMCError(
            f"{name} has {p} columns, and fusion takes at most {_storage.MAX_DIM}; pick the "
            "shared parameters with columns=, or use product.estimate"
        )
    bounds = as_bounds(bounds, draws, name)
    draws = unweighted(draws, name)
    cloud = describe(draws, name)
    _require_continuous(draws, name)
    draws, time = prepare(draws, name, rng)
    draws = unround(draws, rng)
    n = len(draws.points)
    _require_enough(n, p, time, name)
    effective = n / time
    edges, x = fit_edges(draws.points, bounds, effective)
    # Searches run on evenly thinned draws; the tilt then uses them all.
    thinned = slice(None, None, -(-n // np.clip(2_000_000 // (p + 1) // (p + 2), 5_000, 50_000)))
    run = run_length(n, time)

    candidates = []
    for warp in filter(
        None, [fit_tails(edges, x[thinned], min(effective, len(x[thinned]))), edges]
    ):
        z, log_jacobian = warp(x)
        few = z[thinned], log_jacobian[thinned]
        candidates.append(_best_fit(warp, Blocks(z, effective, run), *few, warp is not edges, rng))
        if candidates[-1].final:
            break
    best = max(candidates, key=lambda candidate: candidate.score)
    model, rival, *_ = best.fit or fit_tilt(best.mixture, best.blocks)
    # Where the plain shapes fail, kinks are likely, and polynomials cannot see those.
    plain = not model.tilted if best.warp is edges else best.final and best.warp.gentle
    if best.fit and not plain and p <= 2 and effective > 1000 * p:
        rival = fit_tilt(fit_patches(best.warp(x[thinned])[0], 6 // p), best.blocks).rival
    floor = float(np.quantile(model.log_density(best.blocks.z), 2e-4))
    outline = _outline(x[thinned], best.mixture, best.warp)
    fitted = outline, best.warp, model, rival, floor, run
    return Summary(draws.names, bounds, n, effective, _blur(cloud), *fitted)


class _Candidate(NamedTuple):
    """The best model under one warp: the tilted Gaussian in `fit`, or else the mixture."""

    score: float
    warp: Warp
    blocks: Blocks
    fit: Fit | None
    mixture: Mixture
    final: bool  # whether this warp leaves nothing for another to find


def _best_fit(
    warp: Warp, blocks: Blocks, z: Array, log_jacobian: Array, tails: bool, rng: np.random.Generator
) -> _Candidate:
    """Choose between a tilted Gaussian and a mixture, by Akaike's criterion on the points `z`."""
    n, p = z.shape
    width, worth = (p + 1) * (p + 2) // 2, min(blocks.effective / n, 1)
    fit = fit_tilt(gaussian(blocks.z), blocks, tails=tails)
    most = int(min(blocks.effective / 5 / width, max(1200 / width, 2), 28))
    sizes = (4, most) if fit.misfit else (1, most if p > 3 else min(most, 4))
    mixture = fit_mixture(z, worth, *sizes)
    m = len(mixture.weights)
    # The tilt was fitted to all draws, so it flatters a share of them less.
    tilted = worth * (_normalized(fit.chosen, mixture, z, rng) + log_jacobian).sum()
    tilted -= fit.parameters * worth * n / blocks.effective
    mixed = worth * (mixture.evaluate(z)[0] + log_jacobian).sum() - m * width - 4 * tails
    if m > 1 and mixed > tilted:
        return _Candidate(mixed, warp, blocks, None, mixture, False)
    return _Candidate(tilted, warp, blocks, fit, mixture, m == 1 and not fit.misfit)


def _normalized(model: Tilted, guide: Mixture, z: Array, rng: np.random.Generator) -> Array:
    """Return the model's normalised log density at `z`, by importance sampling from `guide`."""
    points, log_guide = guide.sobol(len(z), rng)
    log_total = special.logsumexp(model.log_density(points) - log_guide) - np.log(len(points))
    return np.asarray(model.log_density(z) - log_total)


def _outline(x: Array, mixture: Mixture, warp: Warp) -> Mixture:
    """Carry a mixture of warped points roughly back to the original coordinates."""
    z = warp(x)[0]
    shares = mixture.evaluate(z)[1]
    if warp.df and len(shares) == 1:  # heavy tails take one component for each shell
        radii = np.linalg.norm(z, axis=1)
        shares = np.eye(3)[:, np.digitize(radii, np.quantile(radii, [0.8, 0.98]))]
    covs = [np.atleast_2d(np.cov(x.T, aweights=w + 1e-100, ddof=0)) for w in shares]
    covs = [cov + np.diag(np.diag(cov) * 1e-9 + 1e-12 * x.var(axis=0)) for cov in covs]
    totals = shares.sum(axis=1)
    return Mixture(totals / totals.sum(), shares @ x / totals[:, None], np.array(covs))


def _blur(cloud: Cloud) -> Cloud:
    """Round the extremes outwards, so that they are no draw's own values."""
    unit = np.sqrt(np.diag(cloud.cov)) / 100
    low, high = np.floor(cloud.low / unit) * unit, np.ceil(cloud.high / unit) * unit
    return replace(cloud, low=low, high=high, radii=np.round(cloud.radii, 3))


def _require_continuous(draws: Draws, name: str) -> None:
    for j, column in enumerate(draws.points.T):
        if column_kind(column) in ("discrete", "atom"):
            values, counts = np.unique(column, return_counts=True)
            raise PMCError(
                f"{name} is discrete in {draws.column(j)}, where it keeps returning to "
                f"{values[counts.argmax()]:g}, and fusion fits a density",
                remedies=[
                    Remedy("combine discrete factors", "product.estimate"),
                    Remedy("save the draws with more digits if they were rounded"),
                ],
            )


def _require_enough(n: int, p: int, time: float, name: str) -> None:
    if n < (needed := max(100, 10 * p)) or n / time < 5 * p:
        raise PMCError(
            f"{name} has too few draws: {n}, worth {n / time:.0f} independent ones; to fit {p} "
            f"columns it needs {needed}, worth {5 * p}"
        )
