"""The objects that samplers return, each known by its attributes and read by one small function."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from pmc_ref._core.checks import as_array
from pmc_ref._draws.arrays import as_chains
from pmc_ref._draws.draws import Draws
from pmc_ref._draws.sheet import Request, Sheet
from pmc_ref._draws.tables import RawTable, from_frame, from_table
from pmc_ref._draws.variables import from_grouped
from pmc_ref.errors import PMCError


def from_draws(draws: Draws, name: str) -> Sheet:
    """Lay out `Draws` again, keeping all that is known of them."""
    values = as_array(draws.values, name)
    if values.ndim != 3 or (draws.names and len(draws.names) != values.shape[2]):
        raise PMCError(
            f"the values of {name} have shape {values.shape}; Draws holds (chains, draws, p), with "
            "a name for each of p if any. Make it with as_draws"
        )
    known = {field.name: getattr(draws, field.name) for field in fields(draws)}
    sheet = as_chains(values, list(draws.names) if draws.names else None, name)
    return replace(sheet, kind="parameters", known=known, notes=draws.notes)


def from_result(result: Any, name: str, request: Request) -> Sheet | None:
    """Lay out a sampler or its result, or return None if it is not one."""
    for marks, read in _READERS:
        if all(hasattr(result, mark) for mark in marks):
            return read(result, name, request)
    return None


def _ours(result: Any, name: str, request: Request) -> Sheet:
    values = as_array(result.draws, name)
    values = values[np.newaxis] if values.ndim == 2 else values
    return from_draws(Draws(values, getattr(result, "names", None)), name)


def _cmdstanpy(fit: Any, name: str, request: Request) -> Sheet:
    return replace(from_table(from_frame(fit.draws_pd(), name), request), kind="model")


def _emcee(sampler: Any, name: str, request: Request) -> Sheet:
    values = as_array(sampler.get_chain(), name).swapaxes(0, 1)
    return from_draws(Draws(values, log_density=np.transpose(sampler.get_log_prob())), name)


def _numpyro(mcmc: Any, name: str, request: Request) -> Sheet:
    return from_grouped(mcmc.get_samples(group_by_chain=True), name)


def from_nested(results: Any, name: str, request: Request) -> Sheet:
    """Lay out dynesty's results. Its ``logl`` is the likelihood alone, so it is no log density."""
    points = as_array(results["samples"], name)
    sheet = from_draws(Draws(points.reshape(1, len(points), -1)), name)
    return replace(
        sheet, known={"log_weights": results["logwt"]}, notes=("log weights from logwt",)
    )


def _getdist(samples: Any, name: str, request: Request) -> Sheet:
    columns = dict(zip(samples.getParamNames().list(), samples.samples.T, strict=True))
    columns["weight"] = samples.weights
    columns["minuslogpost"] = 0 * samples.weights if samples.loglikes is None else samples.loglikes
    return from_table(RawTable(name, list(columns), list(columns.values())), request)


_READERS: list[tuple[tuple[str, ...], Callable[[Any, str, Request], Sheet]]] = [
    (("draws_pd",), _cmdstanpy),
    (("draws",), _ours),
    (("get_chain", "get_log_prob"), _emcee),
    (("get_samples", "get_extra_fields"), _numpyro),
    (("samples", "logwt"), from_nested),
    (("getParamNames", "samples", "weights"), _getdist),
]
