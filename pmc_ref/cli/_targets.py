"""Targets by name, as in ``beta:3,9`` or ``normal:sd=2,dim=3``."""

import difflib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg

from pmc_ref import targets
from pmc_ref._core.checks import as_count
from pmc_ref.cli._output import say, table
from pmc_ref.errors import PMCError

MAX_DIM = 1000
_POSITIVE = ("sd", "variance", "rate", "scale", "sdlog", "shape", "df")


def _scipy(family: str, *arguments: Any, **options: Any) -> targets.Target:
    from scipy import stats

    return targets.from_scipy(getattr(stats, family)(*arguments, **options))


def _correlated(dim: int, rho: float) -> targets.Target:
    return targets.gaussian(np.zeros(dim), linalg.toeplitz(rho ** np.arange(dim)))


def _mixture(dim: int, gap: float, weight: float) -> targets.Target:
    means = np.outer([-gap / 2, gap / 2], np.ones(dim))
    return targets.gaussian_mixture([weight, 1 - weight], means, 1)


#: For each name: its parameters with any defaults, a description, and how to make it.
Family = tuple[str, str, Callable[..., targets.Target]]
_JOINT: dict[str, Family] = {
    "quadratic": ("", "6 [(x0 - 1/2)^2 + (x1 - 1/2)^2] on the unit square", targets.quadratic),
    "banana": (
        "curvature=0.03,scale=10",
        "x0 ~ N(0, scale^2), x1 ~ N(curvature (scale^2 - x0^2), 1)",
        targets.banana,
    ),
    "funnel": ("dim=10,scale=3", "x0 ~ N(0, scale^2), the rest N(0, exp(x0))", targets.funnel),
    "correlated": ("dim=2,rho=0.9", "normal, mean 0, covariance rho^|i - j|", _correlated),
    "mixture": ("dim=1,gap=6,weight=0.5", "weight N(-gap/2, I) + the rest N(gap/2, I)", _mixture),
}
#: These get each parameter as an array, with one entry for each independent coordinate.
_LINE: dict[str, Family] = {
    "normal": ("mean=0,sd=1", "by standard deviation", lambda m, s: targets.gaussian(m, s**2)),
    "gaussian": ("mean=0,variance=1", "by variance, as in Python", targets.gaussian),
    "uniform": ("low=0,high=1", "", targets.uniform),
    "beta": ("a,b", "", lambda a, b: _scipy("beta", a, b)),
    "gamma": ("shape,rate=1", "mean shape/rate", lambda a, r: _scipy("gamma", a, scale=1 / r)),
    "exponential": ("rate=1", "mean 1/rate", lambda r: _scipy("expon", scale=1 / r)),
    "lognormal": ("meanlog=0,sdlog=1", "", lambda m, s: _scipy("lognorm", s, scale=np.exp(m))),
    "t": ("df,loc=0,scale=1", "Student's t", lambda *args: _scipy("t", *args)),
    "poisson": ("mean", "", lambda mean: _scipy("poisson", mean)),
    "binomial": ("n,p", "", lambda n, p: _scipy("binom", n.astype(int), p)),
}


def list_targets() -> int:
    """Print every target with its parameters."""
    for heading, families in [("Joint targets:", _JOINT), ("\nOn the line:", _LINE)]:
        rows = [[f"  {k}:{v[0]}".rstrip(":"), v[1]] for k, v in families.items()]
        say(heading, *table(rows, left=2))
    say(
        "",
        "Give parameters in order or by name: beta:3,9 or normal:sd=2. On the line, dim=N makes",
        "N independent coordinates, and any other name in scipy.stats takes SciPy's parameters,",
        'as in weibull_min:2. FILE.json is a Gaussian, {"mean": ..., "cov": ...}, or a mixture,',
        '{"weights": ..., "means": ..., "covs": ...}.',
    )
    return 0


def parse_target(text: str, *, dim: int = 1) -> tuple[targets.Target, str]:
    """Return a target, and its name with every parameter spelled out."""
    if text.lower().endswith(".json"):
        return _from_file(Path(text)), text
    name, _, given = (part.strip() for part in text.partition(":"))
    name = name.lower()
    signature, _, make = _JOINT.get(name) or _LINE.get(name) or _scipy_family(name)
    try:
        values = _bind(given, signature if name in _JOINT else f"{signature},dim={dim}")
        p = as_count(values.get("dim", 1), "dim")
        if p > MAX_DIM:
            raise PMCError(f"dim is limited to {MAX_DIM}")
        shown = ",".join(f"{k}={v:.12g}" for k, v in values.items() if (k, v) != ("dim", 1))
        with np.errstate(all="ignore"):
            if name in _JOINT:
                target = make(**{k: p if k == "dim" else v for k, v in values.items()})
            else:
                target = make(*(np.full(p, v) for k, v in values.items() if k != "dim"))
    except PMCError as error:
        usage = f"{name}:{signature}" if signature else name
        raise PMCError(f"target {text!r}: {error}; its form is {usage}") from None
    return target, f"{name}:{shown}".rstrip(":")


def _scipy_family(name: str) -> Family:
    from scipy import stats

    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        close = difflib.get_close_matches(name, [*_JOINT, *_LINE], 1)
        guess = f" (did you mean {close[0]}?)" if close else ""
        raise PMCError(f"there is no target {name!r}{guess}; see 'pmc-ref check --list-targets'")
    shifts = ["loc=0", "scale=1"] if isinstance(family, stats.rv_continuous) else ["loc=0"]
    signature = ",".join([*(family.shapes or "").replace(",", " ").split(), *shifts])
    return signature, "", lambda *arguments: _scipy(name, *arguments)


def _bind(given: str, signature: str) -> dict[str, float]:
    """Match values to parameters, in order or by name."""
    texts = dict(part.partition("=")[::2] for part in signature.split(",") if part)
    ordered, seen = list(texts), set()
    for position, part in enumerate(given.split(",") if given else []):
        key, _, value = (piece.strip() for piece in part.rpartition("="))
        key = key or (ordered[position] if position < len(ordered) else "")
        if key not in texts or key in seen:
            raise PMCError(f"{part!r} is an unknown, repeated or surplus parameter")
        texts[key] = value
        seen.add(key)
    values = {}
    for key, value in texts.items():
        try:
            values[key] = float(value)
        except ValueError:
            raise PMCError(f"{key} needs a number" + (value and f", not {value!r}")) from None
        if not math.isfinite(values[key]) or (key in _POSITIVE and values[key] <= 0):
            raise PMCError(f"{key} cannot be {value}")
        if key == "n" and values[key] % 1:
            raise PMCError(f"n must be whole, not {value}")
    return values


def _from_file(path: Path) -> targets.Target:
    try:
        if path.stat().st_size > 2**26:
            raise PMCError("a target's file is limited to 64 MiB")
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        keys = set(document) if isinstance(document, dict) else None
        if keys == {"mean", "cov"}:
            return targets.gaussian(**document)
        if keys == {"weights", "means", "covs"}:
            return targets.gaussian_mixture(**document)
        raise PMCError("it must be an object of mean and cov, or of weights, means and covs")
    except (ValueError, RecursionError) as error:
        raise PMCError(f"{path}: {error}") from None
