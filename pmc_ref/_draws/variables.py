"""Named variables: mappings from name to array, and xarray's objects, whose axes have names too."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pmc_ref._core.checks import Array, as_array, brief
from pmc_ref._draws import arrays, producers
from pmc_ref._draws.producers import matches
from pmc_ref._draws.sheet import Request, Sheet
from pmc_ref._draws.tables import RawTable, from_table
from pmc_ref.errors import PMCError, Remedy

#: xarray's names for the axis of draws, in order of preference.
_DRAW_DIMENSIONS = (producers.DRAW, "steps?|samples?|__sample__")
#: Which of ArviZ's sources store the density of the constrained parameters, without a Jacobian.
_NO_JACOBIAN = ("emcee",)
#: What is taken from ArviZ's ``sample_stats``.
_STATISTICS = {
    "log_density": "lp",
    "weights": producers.WEIGHTS,
    "log_weights": producers.LOG_WEIGHTS,
}


def from_mapping(mapping: Mapping[Any, Any], name: str, request: Request) -> Sheet:
    """Lay out entries that are all ``(chains, draws, ...)``, or all ``(draws, ...)``."""
    if not mapping:
        raise PMCError(f"{name} is an empty mapping")
    if all(has_draw_axis(value) for value in mapping.values()):
        return from_dataset(mapping, name, request)
    entries = {str(key): as_array(value, f"{key!r} of {name}") for key, value in mapping.items()}
    if scalars := [key for key, array in entries.items() if not array.ndim or not array.size]:
        raise PMCError(f"{scalars[0]!r} of {name} holds no draws; leave it out")
    if all(array.ndim == 1 for array in entries.values()) and _agree(entries, 1):
        sheet = from_table(RawTable(name, list(entries), list(entries.values())), request)
        return replace(sheet, kind="variables")
    flat = request.chains == 1 and 1 not in next(iter(entries.values())).shape[:2]
    if _agree(entries, 2) and not flat:
        values, labels = _side_by_side(entries, 2)
        if request.chains is None and not _are_chains(values):
            raise _ambiguous(entries, name)
        return replace(arrays.two_axes(values, labels, name, request.chains), kind="variables")
    # A few long rows are chains that differ in length, and not a few draws of long vectors.
    few_rows = any(
        x.ndim > 1 and len(x) < min(x.shape[1], arrays.SHORT_CHAIN) for x in entries.values()
    )
    if _agree(entries, 1) and (request.chains or not few_rows):
        values, labels = _side_by_side(entries, 1)
        sheet = Sheet(name, values, labels, [len(values)], kind="variables")
        return arrays.one_axis(sheet, request.chains)
    shapes = brief([f"{key} {array.shape}" for key, array in entries.items()], 6)
    raise PMCError(
        f"the entries of {name} have the shapes {shapes}; all must start with the same "
        "(chains, draws), or the same number of draws"
    )


def from_grouped(mapping: Mapping[Any, Any], name: str) -> Sheet:
    """Lay out a model's variables that are known to be ``(chains, draws, ...)``."""
    entries = {str(key): as_array(value, f"{key!r} of {name}") for key, value in mapping.items()}
    return replace(arrays.as_chains(*_side_by_side(entries, 2), name), kind="model")


def from_inference_data(groups: Any, name: str, request: Request) -> Sheet:
    """Lay out the posterior group of an InferenceData or DataTree, with its log density."""
    if not hasattr(groups.get("posterior"), "data_vars"):
        raise PMCError(
            f"{name} has the groups {brief(list(groups))}, but no posterior Dataset; pass one group"
        )
    posterior = groups["posterior"]
    sheet = from_dataset(posterior, name, request)
    known = {"jacobian": posterior.attrs.get("inference_library") not in _NO_JACOBIAN}
    places = {axis: posterior[axis] for axis in ("chain", "draw") if axis in posterior.coords}
    for label, values in groups.get("sample_stats", {}).items():
        for key, pattern in _STATISTICS.items():
            if matches(pattern, str(label)) and set(values.dims) == {"chain", "draw"}:
                # The posterior may have been thinned or cut, and its statistics not.
                known[key] = values.reindex(places).transpose("chain", "draw").values.ravel()
    return replace(sheet, kind="model", known=known)


def from_dataset(dataset: Any, name: str, request: Request) -> Sheet:
    """Lay out a Dataset, or a mapping of DataArrays, by the names of their dimensions."""
    variables = {
        k: v for k, v in getattr(dataset, "data_vars", dataset).items() if has_draw_axis(v)
    }
    if not variables:
        return from_mapping({k: np.asarray(v) for k, v in dataset.items()}, name, request)
    blocks, labels = {}, []
    for key, variable in variables.items():
        chain, draw = _sample_axes(variable)
        variable = variable.transpose(*chain, draw, ...)
        array = as_array(variable.values, f"{key!r} of {name}")
        blocks[str(key)] = array if chain else array[np.newaxis]
        # Elements are named by their coordinates, so that factors match whatever their order.
        axes = [variable[axis].values.tolist() for axis in variable.dims[len(chain) + 1 :]]
        labels += element_names(str(key), axes)
    if not _agree(blocks, 2):
        raise PMCError(f"the variables of {name} differ in their numbers of chains or draws")
    values = _side_by_side(blocks, 2)[0]
    modelled = "inference_library" in getattr(dataset, "attrs", ())
    if chain:
        sheet = arrays.as_chains(values, labels, name)
    else:  # chains that were stacked, as by arviz.extract, leave their numbers as coordinates
        places = [
            k for k in ("chain", "draw") if k in variable.coords and variable[k].dims == (draw,)
        ]
        columns = [variable[k].values for k in places] + list(values[0].T)
        sheet = from_table(RawTable(name, places + labels, columns), request)
    return replace(sheet, kind="model" if modelled else "variables")


def has_draw_axis(variable: Any) -> bool:
    """Tell whether `variable` is a DataArray with a dimension that is named for draws."""
    return _sample_axes(variable)[1] is not None


def _sample_axes(variable: Any) -> tuple[list[Any], Any]:
    dimensions = list(getattr(variable, "dims", ()))
    draw = (d for pattern in _DRAW_DIMENSIONS for d in dimensions if matches(pattern, str(d)))
    return [d for d in dimensions if matches(producers.CHAIN, str(d))][:1], next(draw, None)


def _agree(entries: dict[str, Array], axes: int) -> bool:
    """Tell whether all entries have the same first `axes`."""
    shapes = {array.shape[:axes] for array in entries.values()}
    return len(shapes) == 1 and len(shapes.pop()) == axes


def _side_by_side(entries: dict[str, Array], axes: int) -> tuple[Array, list[str]]:
    """Flatten what follows each entry's first `axes` into named columns."""
    blocks = [x.reshape(*x.shape[:axes], int(np.prod(x.shape[axes:]))) for x in entries.values()]
    names = (element_names(key, [range(n) for n in x.shape[axes:]]) for key, x in entries.items())
    return np.concatenate(blocks, axis=axes), [name for group in names for name in group]


def element_names(variable: str, axes: list[Any]) -> list[str]:
    """Return ``b[0,0]``, ``b[0,1]``, ..., given the labels along each of a variable's axes."""
    indices = (",".join(map(str, index)) for index in product(*axes))
    return [f"{variable}[{index}]" if axes else variable for index in indices]


def _are_chains(values: Array) -> bool:
    """Tell ``(chains, draws)`` from ``(draws, elements)``, where it can be told.

    A few long rows are chains. Many rows are chains only if the columns are long and alike, as
    the steps of a stationary chain are and the elements of a vector seldom are.
    """
    rows, columns, _ = values.shape
    if rows <= min(columns, arrays.MANY_CHAINS):
        return True
    if rows > columns and not (columns >= arrays.SHORT_CHAIN and arrays.is_time(values, 1)):
        return False
    return arrays.columns_alike(values)


def _ambiguous(entries: dict[str, Array], name: str) -> PMCError:
    key, array = next(iter(entries.items()))
    return PMCError(
        f"{key!r} of {name} has shape {array.shape}, which could be {len(array):,} chains, or "
        f"{len(array):,} draws of a vector or of {array.shape[1]:,} chains",
        remedies=[
            Remedy("for NumPyro, use mcmc.get_samples(group_by_chain=True)"),
            arrays.COUNT_CHAINS,
        ],
    )
