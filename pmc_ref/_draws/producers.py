"""What each producer of draws calls the columns that are not parameters.

Every pattern is matched against a whole name, in any case.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pmc_ref.errors import PMCError

#: Which chain a row belongs to.
CHAIN = r"\.?chain(__)?|chain_id|walker"
#: A draw's place in its chain.
DRAW = r"\.?(draw|iter|iteration)(__)?"
#: Row names, from R, pandas and readr.
ROW_NAMES = r"|Unnamed: 0(\.\d+)*|\.\.\.1"
#: In a long table, which element of a draw a row holds: xarray's default, tidybayes' and ggmcmc's.
DIMENSION = r".*_dim_\d+"
ELEMENT = rf"{DIMENSION}|\.?variable|parameter"

WEIGHTS = r"\.?((importance|sample|normali[sz]ed)[_. ])?weights?(__)?"
LOG_WEIGHTS = r"\.?log[_. ]?(importance[_. ])?(weights?|wts?)(__)?|log_?w"
ANY_WEIGHTS = f"{WEIGHTS}|{LOG_WEIGHTS}"
#: These are also common names for parameters.
DOUBTFUL_WEIGHTS = r"weight|log_?w"

LOG_DENSITY = r"lp|lp__|(log|ln)[_. ]?(density|prob|probability|post|posterior|joint|target)"
#: Parts of a log density.
LOG_TERMS = r"(log|ln)[_. ]?(like|likelihood|prior)|lprior|potential_energy"
#: Stan, PyMC, NumPyro and Turing store the density of the unconstrained parameters.
WITH_JACOBIAN = r"lp|lp__"
#: Stan's own columns, and CmdStanPy's. No Stan variable may end so.
RESERVED = r".*__"
_GROUPS = r"posterior\w*|prior\w*|sample_stats\w*|log_\w+|warmup_\w+|predictions"


@dataclass(frozen=True)
class Producer:
    """One program's own columns. It wrote any table that has a column for each of its `marks`."""

    name: str
    marks: tuple[str, ...]
    own: str
    #: The column that holds minus the log density.
    minus_log_density: str | None = None
    #: Whether its files begin at the chain's starting point.
    keeps_warmup: bool = False


PRODUCERS = (
    Producer(
        "Cobaya",  # and GetDist, which reads and writes the same columns
        marks=("weight", "minuslogpost"),
        own=r"minuslogprior(__.*)?|chi2(_.*)?",
        minus_log_density="minuslogpost",
    ),
    Producer(
        "Turing",
        marks=("n_steps|is_accept|hamiltonian_energy|logjoint",),
        own=r"n_steps|is_accept|acceptance_rate|(max_)?hamiltonian_energy(_error)?|tree_depth"
        r"|numerical_error|(nom_)?step_size|is_adapt",
    ),
    Producer(
        "BEAST",  # and RevBayes
        marks=("posterior|joint", "prior", "likelihood"),
        own=r"state|sample|posterior|joint|prior|(.*\.)?(tree)?likelihood(\..*)?"
        r"|coalescent(constant|exponential)?(\..*)?|(yule|birthdeath)(model)?(\.t:.*)?|speciation",
        keeps_warmup=True,
    ),
    Producer("MrBayes", marks=("gen", "lnl"), own=r"gen|lnl|lnpr", keeps_warmup=True),
    Producer(
        "dynesty",
        marks=("logwt", "logl"),
        own=r"logl|logvol|logz|logzerr|information|ncall|samples_(id|it|n|batch|u.*)",
    ),
)


class NotDrawsError(PMCError):
    """A table that a sampler writes beside its draws. In a folder, it is passed over."""


def matches(pattern: str, label: str) -> bool:
    return re.fullmatch(pattern, label, re.IGNORECASE) is not None


def positions(pattern: str, labels: Sequence[str]) -> list[int]:
    """Return where the labels match a pattern."""
    match = re.compile(pattern, re.IGNORECASE).fullmatch
    return [j for j, label in enumerate(labels) if match(label)]


def recognise(labels: Sequence[str]) -> Producer | None:
    """Return the program that wrote these columns, if they show it."""
    return next((p for p in PRODUCERS if all(positions(mark, labels) for mark in p.marks)), None)


def require_draws(labels: Sequence[str], name: str) -> None:
    """Refuse the tables that Stan writes beside its draws."""
    own = [label for label in labels if not label.endswith("__")]
    position = own[: len(own) // 3]
    with_momenta = [prefix + label for prefix in ("", "p_", "g_") for label in position]
    if "lp__" in labels and position and own == with_momenta:
        raise NotDrawsError(
            f"{name} is Stan's diagnostic_file, which holds unconstrained values, momenta and "
            "gradients; use the run's output file"
        )
    if list(labels[:3]) == ["name", "thread_id", "total_time"]:
        raise NotDrawsError(f"{name} is Stan's profile_file; use the run's output file")


def posterior_label(label: str) -> str | None:
    """Read a label of ArviZ's ``to_dataframe``, such as ``('posterior', 'b[0]', 0)``.

    Return the parameter's name, or None for a column of another group. Other labels are kept.
    """
    match = re.fullmatch(rf"\('({_GROUPS})', '(.*?)'(, .*)?\)|\('(\w+\[.*?\])', .*\)", label)
    if not match:
        return label
    if (match[1], match[2]) == ("sample_stats", "lp"):
        return "lp__"
    return match[4] or (match[2] if match[1] == "posterior" else None)
