"""`as_draws`: telling which form draws are in, and handing them to the code for that form."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from pmc_ref._core.checks import as_array
from pmc_ref._draws import arrays, results, tables, variables
from pmc_ref._draws.draws import Columns, Draws, DrawsLike
from pmc_ref._draws.roles import finish
from pmc_ref._draws.sheet import Request, Sheet


def as_draws(
    draws: DrawsLike,
    *,
    columns: Columns = None,
    weights: ArrayLike | str | Literal[False] | None = None,
    log_weights: ArrayLike | str | None = None,
    log_density: ArrayLike | str | None = None,
    chains: int | None = None,
    warmup: int = 0,
    finite: bool = True,
    name: str = "draws",
) -> Draws:
    """Return draws in any form as `Draws`. Every function that takes draws starts with this.

    Labels decide wherever there are any. What could be read in two ways is refused, with the line
    that settles it. :doc:`/draws` has the rules, and a row for each sampler.

    Parameters
    ----------
    draws : array_like, DataFrame, mapping, xarray object, or a sampler's result
        An array is ``(draws,)``, ``(draws, p)`` or ``(chains, draws, p)``.
    columns : str, int or sequence of them, optional
        The parameters to keep, by name or position. ``"beta"`` also means all of ``beta[...]``.
    weights, log_weights : array_like or str, optional
        One value for each draw, or a column's name. By default a column with a conventional name,
        such as ``weight`` or ``.log_weight``, is used; ``weights=False`` makes it a parameter.
    log_density : array_like or str, optional
        Likewise, the log density up to a constant, as a density in exactly the kept columns.
    chains : int, optional
        How many chains there are, where no label says so. It settles an ambiguous layout.
    warmup : int
        How many rows to drop from the start of each chain.
    finite : bool
        Whether to refuse draws that are NaN or infinite.
    name : str
        What to call the draws in messages.

    Returns
    -------
    Draws

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"chain": [1, 2, 1, 2], "mu": [0.1, 0.7, 0.3, 0.5]})
    >>> draws = as_draws(table.assign(weight=[2, 1, 1, 3]))
    >>> draws
    Draws(2 chains of 2 draws; mu; weights from column 'weight')
    >>> draws.weights
    array([[2., 1.],
           [1., 3.]])
    """
    request = Request(columns, weights, log_weights, log_density, chains, warmup, finite)
    return finish(lay_out(draws, name, request), request)


def lay_out(draws: Any, name: str, request: Request) -> Sheet:
    """Return draws in any form as a row for each draw."""
    if isinstance(draws, Draws):
        return results.from_draws(draws, name)
    # Tables and xarray's objects come first: they answer to their variables' names as attributes.
    if variables.has_draw_axis(draws) and not isinstance(draws, Mapping):
        return variables.from_dataset({draws.name or "x": draws}, name, request)
    if isinstance(draws, Mapping):
        if any(isinstance(group, Mapping) for group in draws.values()):
            return variables.from_inference_data(draws, name, request)
        if hasattr(draws, "data_vars"):
            return variables.from_dataset(draws, name, request)
        if "samples" in draws and "logwt" in draws:
            return results.from_nested(draws, name, request)
        return variables.from_mapping(draws, name, request)
    if hasattr(draws, "to_frame") and getattr(getattr(draws, "index", None), "nlevels", 1) > 1:
        draws = draws.to_frame()  # a Series, indexed by chain and draw
    if hasattr(draws, "columns"):
        return tables.from_table(tables.from_frame(draws, name), request)
    if fields := getattr(getattr(draws, "dtype", None), "names", None):
        if draws.ndim == 1 and all(draws[key].ndim == 1 for key in fields):
            table = tables.RawTable(name, list(fields), [draws[key] for key in fields])
            return tables.from_table(table, request)
        return variables.from_mapping({key: draws[key] for key in fields}, name, request)
    sheet = results.from_result(draws, name, request)
    return sheet or arrays.from_array(as_array(draws, name), name, request.chains)
