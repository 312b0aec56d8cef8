"""A user's Bayesian model. Its parameters and its data are arrays, or mappings of named arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmc_ref._core.checks import Array, Function, as_array, brief, check_function
from pmc_ref._draws.variables import element_names
from pmc_ref.errors import PMCError, Remedy
from pmc_ref.targets import Target, TargetLike, as_target
from pmc_ref.validate._subject import PILOT, UserStatistics, as_points, named_functions, user_values

#: A function ``(n, rng)``, a distribution, or a mapping from names to independent distributions.
type Prior = Function | TargetLike | Mapping[str, TargetLike]
WATCH_LIKELIHOOD = Remedy("watch the log likelihood", "statistics=")


@dataclass(frozen=True)
class Parameters:
    """Translates between the user's parameters and points ``(..., p)``.

    `fields` has each name with its shape and type. It is empty if the user has plain points too.
    """

    dim: int
    fields: tuple[tuple[Any, tuple[int, ...], type], ...] = ()

    @classmethod
    def like(cls, example: Any) -> Parameters:
        """Describe the result of a prior."""
        if not isinstance(example, Mapping):
            shape = as_array(example, "the result of prior").shape
            return cls(shape[1] if len(shape) == 2 else 1)
        if not example:
            raise PMCError("prior returned an empty mapping")
        fields = tuple(
            (key, np.shape(value)[1:], int if np.asarray(value).dtype.kind in "biu" else float)
            for key, value in example.items()
        )
        return cls(sum(math.prod(shape) for _, shape, _ in fields), fields)

    @property
    def names(self) -> list[str]:
        """A name for each coordinate, such as ``beta[1]``."""
        fields = self.fields or [("theta", (self.dim,) if self.dim > 1 else (), float)]
        each = (element_names(str(key), list(map(range, shape))) for key, shape, _ in fields)
        return [name for names in each for name in names]

    def for_user(self, x: Array) -> Any:
        """Return a copy of points ``(..., p)`` in the user's form."""
        if not self.fields:
            return x.copy()
        sizes = [math.prod(shape) for _, shape, _ in self.fields]
        parts = np.split(x, np.cumsum(sizes)[:-1], axis=-1)
        return {
            key: part.reshape(x.shape[:-1] + shape).astype(kind)[()]
            for (key, shape, kind), part in zip(self.fields, parts, strict=True)
        }

    def flatten(self, value: Any, source: str) -> Array:
        """Return what the function `source` gave as one array, with coordinates last."""
        if not self.fields:
            return as_array(value, f"the result of {source}")
        keys = [key for key, _, _ in self.fields]
        if not isinstance(value, Mapping) or any(key not in value for key in keys):
            got = brief(list(value)) if isinstance(value, Mapping) else type(value).__name__
            raise PMCError(f"{source} must return a mapping with {brief(keys)}, but gave {got}")
        parts: list[Array] = []
        for key, shape, _ in self.fields:
            part = as_array(value[key], f"{key} from {source}")
            leading = part.shape[: part.ndim - len(shape)]
            if part.shape != leading + shape or (parts and leading != parts[0].shape[:-1]):
                raise PMCError(
                    f"{source} returned {key} in shape {part.shape}; each parameter must end in "
                    f"its own shape, here {shape}, after the same leading axes as the others"
                )
            parts.append(part.reshape(*leading, math.prod(shape)))
        return np.concatenate(parts, axis=-1)


@dataclass(frozen=True)
class DataSets:
    """One data set for each row. Entries of a mapping that have no rows are the same for all."""

    values: Any
    constant: frozenset[Any] = frozenset()

    def __getitem__(self, rows: Any) -> DataSets:
        if not isinstance(self.values, Mapping):
            return DataSets(self.values[rows])
        taken = {k: v if k in self.constant else v[rows] for k, v in self.values.items()}
        return DataSets(taken, self.constant)

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """The arrays ``(n, ...)`` that differ between data sets."""
        if not isinstance(self.values, Mapping):
            return [self.values]
        return [v for k, v in self.values.items() if k not in self.constant]

    def for_user(self) -> Any:
        """Return a copy in the user's form."""
        if not isinstance(self.values, Mapping):
            return self.values.copy()
        return {k: v if k in self.constant else v.copy() for k, v in self.values.items()}


class Model:
    """A prior and a simulator, with the user's statistics and a pilot sample of pairs."""

    def __init__(
        self, prior: Prior, simulate: Function, statistics: UserStatistics, rng: np.random.Generator
    ) -> None:
        check_function(simulate, "simulate")
        self._prior, self._simulate, self._rng = _sampler(prior), simulate, rng
        self._functions = named_functions(statistics)
        self._constant: frozenset[Any] | None = None
        self.parameters = Parameters.like(self._prior(3, rng))
        self.pilot = self.draw(PILOT)
        #: The numbers in one data set.
        self.data_size = sum(array[0].size for array in self.pilot[1].arrays)

    def draw(self, n: int) -> tuple[Array, DataSets]:
        """Return parameters and their data sets. Data keep their type, so counts stay integers."""
        theta = self.parameters.flatten(self._prior(n, self._rng), "prior")
        theta = as_points(theta, (n, self.parameters.dim), "prior")
        if not np.isfinite(theta).all():
            raise PMCError("prior returned a draw that is not finite")
        result = self._simulate(self.parameters.for_user(theta), self._rng)
        if isinstance(result, Mapping):
            if self._constant is None:
                self._constant = frozenset(k for k in result if np.shape(result[k])[:1] != (n,))
            values = {k: v if k in self._constant else np.asarray(v) for k, v in result.items()}
            data = DataSets(values, self._constant)
            shapes: Any = {key: np.shape(value) for key, value in result.items()}
        else:
            shapes = as_array(result, "the result of simulate").shape
            data = DataSets(np.asarray(result))
        if not data.arrays or any(array.shape[:1] != (n,) for array in data.arrays):
            raise PMCError(
                f"simulate returned shape {shapes} for {n} rows of parameters; it must return an "
                "array (n, ...) or a mapping of them, with a data set for each row"
            )
        return theta, data

    def statistics(self, theta: Array, data: DataSets) -> dict[str, Array]:
        """Return the user's statistics of each row of `theta` and its data set."""

        def with_data(function: Function, x: Array) -> Any:  # a row is repeated where n = p
            rows = np.arange(len(x)) % len(theta)
            return function(self.parameters.for_user(x), data[rows].values)

        return user_values({k: partial(with_data, f) for k, f in self._functions.items()}, theta)


def _sampler(prior: Any) -> Function:
    """Return the prior as a function ``(n, rng)``."""
    if isinstance(prior, Mapping):
        laws = {key: as_target(law) for key, law in prior.items()}
        return lambda n, rng: {key: _named_draws(law, n, rng) for key, law in laws.items()}
    if callable(prior) and not hasattr(prior, "rvs"):
        function: Function = prior
        return function
    target = as_target(prior)
    return lambda n, rng: target.sample(n, rng=rng)


def _named_draws(law: Target, n: int, rng: np.random.Generator) -> NDArray[Any]:
    x = law.sample(n, rng=rng)
    whole = law.discrete and (x == x.round()).all()
    return (x if law.dim > 1 else x[:, 0]).astype(int if whole else float)
