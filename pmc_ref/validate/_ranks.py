r"""The payoffs of `check_fit`: functions of ranks that are uniform if the fit is right.

Let :math:`\theta` come from the prior, :math:`y` from the simulator, and :math:`\theta_s` from a
right fit to :math:`y`. There are two kinds of rank, and any quantity has one of each.

1. *The truth among the draws.* Given :math:`y`, :math:`\theta` is one more draw from the
   posterior, so its rank among independent draws is uniform. That holds too for a quantity that is
   computed from all of them symmetrically, such as their Mahalanobis distance.
2. *The draws among simulations.* Each pair :math:`(\theta_s, y)` has the joint law of the model, so
   its rank among new simulated pairs is uniform. An average over :math:`s` keeps its mean however
   the draws depend on each other, and has far less noise than one rank.

The first needs no knowledge of the model. The second sees a fit that ignores its data, and sees
most faults sooner wherever a regression can predict the parameters from the data.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref.validate._families import FEW
from pmc_ref.validate._model import DataSets, Model
from pmc_ref.validate._predictor import fit_predictor

_GRID = np.linspace(0, 1, 4097)
#: The most draws of a fit that are ranked among simulations. More would add little.
_MOST_DRAWS = 128


class Shape:
    """A function of a uniform rank, shifted to mean zero and scaled to lie in [-1, 1]."""

    def __init__(self, of_normal_score: Callable[[Array], Array]) -> None:
        z = special.ndtri((_GRID[1:] + _GRID[:-1]) / 2)
        values = of_normal_score(z)
        values = (values - values.mean()) / np.abs(values - values.mean()).max()
        self.sd = float(values.std())
        #: How fast its mean moves as a normal quantity is shifted, or stretched.
        self.slopes = {"location": np.mean(values * z), "scale": np.mean(values * (z**2 - 1))}
        self._integral = np.r_[0, np.cumsum(values)] / len(values)

    def __call__(self, low: Array, high: Array) -> Array:
        """Return its mean between two shares. Finite samples and ties leave a rank that open."""
        ends = np.interp([low, high], _GRID, self._integral)
        return np.asarray((ends[1] - ends[0]) / (high - low))


LOCATION, SCALE = Shape(lambda z: z.clip(-2, 2)), Shape(lambda z: np.minimum(z**2, 5))
#: Large values show a fit that is too narrow. One that is too wide shows in many central ranks.
OFF_CENTRE = Shape(lambda z: -np.exp(-(z**2)))
SKEW = Shape(lambda z: (z**3 - 2 * z).clip(-4, 4))
TAILS = Shape(lambda z: np.cos(2 * z.clip(-np.pi, np.pi)))
# An average over draws has little noise, so what counts is to use the whole range of a payoff.
SIDE = Shape(lambda z: (4 * z).clip(-1, 1))
OUTER = Shape(lambda z: (6 * (np.abs(z) - special.ndtri(0.75))).clip(-1, 1))


class Statistic(NamedTuple):
    """One shape of one rank, and what a low or a high mean says about the fit."""

    name: str
    row: int  # among the quantities for its kind of rank
    shape: Shape
    share: float  # of the false-alarm rate; it affects power alone
    meanings: tuple[str, str]
    columns: tuple[int, ...] = ()
    #: "location" or "scale", if it bounds that error in its one column.
    measures: str = ""
    #: Whether it can turn a small bias in the parameters into a large one of its own.
    magnifies: bool = False


class Case(NamedTuple):
    """One data set, and what goes with it."""

    data: DataSets  # with one row
    predicted: Array
    draws: Array  # the fit's `spaced_draws`, (n, p)
    simulated: Array  # the quantities of new pairs, from `Ranks.given_the_data`


class FitOutcome(NamedTuple):
    """What one fit showed."""

    payoffs: Array
    shares: Array  # (2, quantities): between which the rank of the truth lies
    within: Array  # the variance of each residual's normal score over the fit's draws
    width: Array  # the variance of each parameter's rank in the prior, as a share of the prior's
    independent_draws: int


class Ranks:
    """Turns a true parameter and a fit's draws into a payoff for each of `statistics`.

    The rows of quantities are: the parameters, the user's statistics, the sum and the difference
    of pairs, and the distance from the centre. Then, for ranks among simulations: the residuals,
    the user's statistics, the residuals of the distances from the prior's median, the residuals
    times the predictions, and the products of pairs of residuals.
    """

    def __init__(self, model: Model) -> None:
        self.model, (theta, data) = model, model.pilot
        self.p = p = model.parameters.dim
        self.pairs = list(combinations(range(p), 2)) if p <= FEW else list(pairwise(range(p)))
        self._median = np.median(theta, axis=0)
        self._predict = fit_predictor(self._folded(theta), data.arrays)
        self._typical = np.median(self._predict(data.arrays), axis=0)
        self._prior = np.sort(theta[:1024], axis=0).T
        self.names = [*model.parameters.names, *model.statistics(theta, data)]
        of_truth = list(self._of_the_truth())
        self.statistics = [*of_truth, *self._of_the_draws()]
        #: Which statistics are averages over the draws.
        self.is_averaged = np.arange(len(self.statistics)) >= len(of_truth)
        self._groups: dict[tuple[bool, Shape], list[int]] = {}
        for k, statistic in enumerate(self.statistics):
            self._groups.setdefault((k >= len(of_truth), statistic.shape), []).append(k)

    def _of_the_truth(self) -> Iterator[Statistic]:
        count = len(self.names)
        for j, name in enumerate(self.names):
            columns = (j,) if j < self.p else ()
            sides = (f"puts {name} too high", f"puts {name} too low")
            skew, tails = f"has the wrong skew in {name}", f"has the wrong tails in {name}"
            for kind, shape, share, meanings, measures in (
                ("rank", LOCATION, 4, sides, "location"),
                ("spread of the rank", SCALE, 4, _widths(name), "scale"),
                ("distance from the middle", OFF_CENTRE, 1, _widths(name), ""),
                ("skew of the rank", SKEW, 0.3, (skew, skew), ""),
                ("kurtosis of the rank", TAILS, 0.3, (tails, tails), ""),
            ):
                label = f"{kind} of the true {name} among the draws"
                yield Statistic(label, j, shape, share / count, meanings, columns, measures)
        spreads = {"spread of the rank": SCALE, "distance from the middle": OFF_CENTRE}
        for row, (pair, word) in enumerate(product(self.pairs, ("sum", "difference")), count):
            name, share = f"the {word} of {self._both(pair)}", 1 / len(self.pairs)
            for kind, shape in spreads.items():
                label = f"{kind} of {name} among the draws"
                yield Statistic(label, row, shape, share, _widths(name), pair, magnifies=True)
        if self.p > 1:
            label = "rank of the truth's Mahalanobis distance among the draws"
            row, meanings = count + 2 * len(self.pairs), _widths("the parameters taken together")
            yield Statistic(label, row, LOCATION, 1, meanings, magnifies=True)

    def _of_the_draws(self) -> Iterator[Statistic]:
        p, count = self.p, len(self.names)
        for j, name in enumerate(self.names):
            columns, title = ((j,), f"{name} given the data") if j < p else ((), name)
            sides = (f"puts {name} too low", f"puts {name} too high")
            widths = (f"is too narrow in {name}", f"is too wide or off centre in {name}")
            for kind, shape, meanings in (("location", SIDE, sides), ("scale", OUTER, widths)):
                label = f"{kind} of {title}"
                yield Statistic(label, j, shape, 0.5 / count, meanings, columns, kind)
        for j, name in enumerate(self.names[:p]):
            unlike = (f"makes the wrong use of the data for {name}",) * 2
            for kind, shape in (("location", SIDE), ("scale", OUTER)):
                label = f"{kind} of the size of {name} given the data"
                yield Statistic(label, count + j, shape, 0.1 / p, unlike, (j,), magnifies=True)
            label, follows = f"dependence of {name} on the data", "follows the data too"
            meanings = (f"{follows} little in {name}", f"{follows} far in {name}")
            yield Statistic(label, count + p + j, SIDE, 0.3 / p, meanings, (j,))
        for row, pair in enumerate(self.pairs, count + 2 * p):
            name, share = f"correlation of {self._both(pair)}", 0.5 / len(self.pairs)
            label = f"{name} given the data"
            meanings = (f"has too low a {name}", f"has too high a {name}")
            yield Statistic(label, row, SIDE, share, meanings, pair, magnifies=True)

    def _both(self, pair: tuple[int, int]) -> str:
        return f"{self.names[pair[0]]} and {self.names[pair[1]]}"

    def _folded(self, theta: Array) -> Array:
        return np.hstack([theta, np.abs(theta - self._median)])

    def predict(self, data: DataSets) -> Array:
        """Predict the parameters and their sizes, as departures from a typical prediction."""
        # Equal data sets must tie, though rounding in a product of matrices depends on its size.
        raw = self._predict(data.arrays)
        departures = np.where(np.isclose(raw, self._typical, 1e-13, 0), 0, raw - self._typical)
        fractions, exponents = np.frexp(departures)
        return np.asarray(np.ldexp(fractions.round(6), exponents))

    def _extras(self, theta: Array, data: DataSets) -> list[Array]:
        return list(self.model.statistics(theta, data).values())

    def given_the_data(self, theta: Array, data: DataSets, predicted: Array) -> Array:
        """Return the quantities ``(rows, n)`` of pairs, for ranks among simulations."""
        residuals = (self._folded(theta) - self._typical - predicted).T
        plain, folded = residuals[: self.p], residuals[self.p :]
        leaning = np.sign(predicted[:, : self.p]).T
        products = [plain[i] * plain[j] for i, j in self.pairs]
        return np.vstack([plain, *self._extras(theta, data), folded, plain * leaning, *products])

    def _among_themselves(self, theta: Array, data: DataSets) -> Array:
        """Return the quantities ``(rows, n)`` of points for one data set, treating all alike."""
        spread = theta.std(axis=0)
        z = ((theta - theta.mean(axis=0)) / np.where(spread > 0, spread, 1)).T
        rows = [*theta.T, *self._extras(theta, _repeated(data, len(theta)))]
        rows += [z[i] + sign * z[j] for i, j in self.pairs for sign in (1, -1)]
        if self.p > 1:  # the ridge allows for fewer draws than parameters
            whitened = np.linalg.solve(z @ z.T / len(theta) + 1e-3 * np.eye(self.p), z)
            rows.append((z * whitened).sum(axis=0).round(9))
        return np.array(rows)

    def judge_fit(self, case: Case, truth: Array, thinned: Array) -> FitOutcome:
        """Return the payoffs of one fit, given its true parameter and its independent draws."""
        count = len(self.names)
        values = self._among_themselves(np.vstack([truth, thinned]), case.data)
        own = _shares(values[:, :1], values[:, 1:])
        ranked = _shares(self._residuals(case), case.simulated)
        within = special.ndtri(ranked[:, :count].mean(axis=0)).var(axis=1)
        width = 12 * _shares(case.draws.T, self._prior).mean(axis=0).var(axis=1)
        payoffs = self._payoffs(own, ranked)
        return FitOutcome(payoffs, own[:, :count, 0], within, width, len(thinned))

    def effect_of_bias(self, case: Case, bias: float) -> Array:
        """Return how far a shift and a stretch by `bias` of a fit's spread can move each payoff."""
        own, residuals = self._among_themselves(case.draws, case.data), self._residuals(case)

        def means(shift: float, stretch: float) -> Array:
            return self._payoffs(
                _shares(_moved(own, shift, stretch), own),
                _shares(_moved(residuals, shift, stretch), case.simulated),
            )

        # The truth is the fit with its bias taken out again, hence the division.
        factor = 1 / max(1 - bias, 0.01)
        corners = product((-bias * factor, 0, bias * factor), (1 / factor, factor))
        return np.asarray(np.abs([means(*corner) for corner in corners] - means(0, 1)).max(axis=0))

    def _residuals(self, case: Case) -> Array:
        data = _repeated(case.data, len(case.draws))
        return self.given_the_data(case.draws, data, case.predicted[np.newaxis])

    def _payoffs(self, of_truth: Array, of_draws: Array) -> Array:
        """Return each statistic's mean, from the two kinds of rank, each ``(2, rows, n)``."""
        payoffs = np.empty(len(self.statistics))
        for (averaged, shape), members in self._groups.items():
            rows = [self.statistics[k].row for k in members]
            payoffs[members] = shape(*(of_draws if averaged else of_truth)[:, rows]).mean(axis=1)
        return payoffs


def _shares(values: Array, others: Array) -> Array:
    """Return the interval ``(2, rows, n)`` that each value takes up among its row's `others`.

    Each row's intervals come in rising order, in which searches run twice as fast.
    """
    values, ordered = np.sort(values, axis=1), np.sort(others, axis=1)
    places = [
        [row.searchsorted(x - noise, "left"), row.searchsorted(x + noise, "right") + 1]
        for row, x, noise in zip(ordered, values, 1e-14 * np.abs(values), strict=True)
    ]
    return np.asarray(np.swapaxes(places, 0, 1) / (others.shape[1] + 1))


def _moved(values: Array, shift: float, stretch: float) -> Array:
    centre = values.mean(axis=1, keepdims=True)
    return np.asarray(centre + stretch * (values - centre) + shift * values.std(axis=1)[:, None])


def spaced_draws(chains: Array) -> Array:
    """Return at most `_MOST_DRAWS` evenly spaced draws ``(n, p)`` of ``(chains, draws, p)``."""
    draws = chains.reshape(-1, chains.shape[2])
    places = np.linspace(0, len(draws) - 1, min(len(draws), _MOST_DRAWS))
    return np.asarray(draws[places.round().astype(int)])


def _repeated(data: DataSets, n: int) -> DataSets:
    return data[np.zeros(n, dtype=int)]


def _widths(name: str) -> tuple[str, str]:
    return f"is too wide in {name}", f"is too narrow or off centre in {name}"
