"""One factor's draws, reduced to a fitted density and what its error bars need."""

import os
from dataclasses import dataclass, replace

import numpy as np

from pmc_ref._core.atomic import replacing
from pmc_ref._core.checks import Array, check_rng
from pmc_ref._draws import Columns, Draws, DrawsLike, as_draws
from pmc_ref._stats.blocks import run_length
from pmc_ref._stats.factor import prepare
from pmc_ref._stats.overlap import Cloud, describe
from pmc_ref._stats.repeats import column_kind, unround
from pmc_ref._stats.weights import unweighted
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.fusion import _storage
from pmc_ref.fusion._blocks import Blocks
from pmc_ref.fusion._bounds import Bounds, as_bounds, off_edges
from pmc_ref.fusion._choice import fit_density
from pmc_ref.fusion._common import FittedDraws
from pmc_ref.fusion._fit import Fit
from pmc_ref.fusion._stored import IN_WORDS, Usage, fit_stored, require_convention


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
    stored : str
        "used" if the density was fitted to stored log densities. If some were given and not used,
        it is "too few", "scattered" or "contradicted". Otherwise it is empty.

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
    _fit: Fit
    _run: int  # how many consecutive draws went to one block
    stored: Usage = ""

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
        m = len(self._fit.model.base.weights)
        words = ["warped"] * self._fit.warp.active + ["tilted"] * self._fit.model.tilted
        words += ["funnel-shaped"] * bool(self._fit.warp.funnel)
        return (
            " ".join([*words, "Gaussian" if m == 1 else f"mixture of {m}"]) + IN_WORDS[self.stored]
        )

    def to_json(self) -> str:
        """Return the summary as versioned JSON, which `from_json` restores exactly."""
        return _storage.encode(self)

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "the summary") -> Summary:
        """Read what `to_json` wrote, or raise `PMCError` with `name` and what is wrong."""
        return cls(**_storage.decode(text, name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_json` to a file."""
        text = self.to_json()
        with replacing(path) as file:
            file.write(text + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Summary:
        """Read a file that `save` wrote. Files past 32 MB are refused."""
        with open(path, "rb") as file:
            return cls.from_json(file.read(_storage.MAX_BYTES + 1), os.fspath(path))

    def __repr__(self) -> str:
        return f"Summary({self.method}, p={self.dim}, {self.size} draws)"


def summarize(
    draws: DrawsLike, *, rng: np.random.Generator, columns: Columns = None, bounds: Bounds = None
) -> Summary:
    r"""Fit one factor's density to its draws, as a small `Summary` that can travel.

    The model is a Gaussian or a Gaussian mixture :math:`g`, tilted by Hermite polynomials
    :math:`T`, in coordinates :math:`z` that make the factor as Gaussian as possible:

    .. math:: f(z) \propto g(z) \exp\{\theta \cdot T(z)\}.

    1. Find the least Gaussian directions. Along each, take normal scores under a Beta or Gamma
       law, or under a spline of the log density.
    2. Give directions that share a shape a spline of their radius instead, if it fits better.
    3. Tilt a Gaussian by score matching, keeping the levels of :math:`T` that the draws call for.
    4. If the draws fan out along one direction, as in a funnel, even out their width first.
    5. Use a mixture instead, in all directions or in the least Gaussian plane, if it predicts the
       draws better by Akaike's criterion. One that follows a narrow peak may keep steps 1 and 2.

    The summary also records richer fits, and what each block of draws did to every fit.

    If the draws were given their log densities, as by ``as_draws(log_density=...)``, the polynomial
    is fitted to those values by least squares, which is far more accurate. Stan's ``lp__`` and
    PyMC's ``lp`` need `bounds` that declare every constraint, so that the Jacobians can be removed.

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
    checked = as_draws(draws, name="the factor", columns=columns)
    return fit_summary(checked, bounds, rng, "the factor")[0]


def fit_summary(
    draws: Draws, bounds: Bounds, rng: np.random.Generator, name: str
) -> tuple[Summary, FittedDraws | None]:
    """Do the work of `summarize`, calling the factor `name` in messages. Also return its draws,
    if the fit rests on them alone."""
    p = draws.points.shape[1]
    if p > _storage.MAX_DIM:
        raise PMCError(
            f"{name} has {p} columns, and fusion takes at most {_storage.MAX_DIM}",
            remedies=[
                Remedy("pick the shared parameters", "columns="),
                Remedy("combine the draws", "product.estimate"),
            ],
        )
    limits = as_bounds(bounds, draws, name)
    require_convention(draws, bounds is not None, name)
    draws = unweighted(draws, name)
    cloud = describe(draws, name)
    _require_continuous(draws, name)
    chains, time = prepare(draws, name, rng, fewest=(max(100, 10 * p), 5 * p))
    draws = unround(chains, rng)
    n = len(draws.points)
    effective = n / time
    run = run_length(n, time)
    own = fit_density(Blocks.deal(draws.points, effective, run), limits, rng)
    fit = own.fit
    stored: Usage = ""
    if chains.log_density_given:
        fit, stored = fit_stored(chains, limits, fit, effective, run, rng)
    summary = Summary(draws.names, limits, n, effective, _blur(cloud), fit, run, stored)
    if stored == "used":  # no fit to draws alone can better one to their log densities
        return summary, None
    inside = np.column_stack(list(map(off_edges, draws.points.T, *fit.warp.support.T, strict=True)))
    return summary, FittedDraws(inside, effective, own)


def _blur(cloud: Cloud) -> Cloud:
    """Round the extremes outwards, so that they are no draw's own values."""
    unit = np.sqrt(np.diag(cloud.cov)) / 100
    low, high = np.floor(cloud.low / unit) * unit, np.ceil(cloud.high / unit) * unit
    high = np.where(cloud.high <= 1, np.minimum(high, 1), high)  # a probability stays one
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
