"""What the comments in Stan's CSV files say about the rows."""

import math
import re
from dataclasses import dataclass

from pmc_ref._draws.files.delimited import Delimited
from pmc_ref._draws.producers import NotDrawsError
from pmc_ref.errors import PMCError

_SETTING = re.compile(r"#\s*(\w+)\s*=\s*(.*?)\s*(\(Default\))?[\s,;]*")
_METHODS = {
    **dict.fromkeys(("meanfield", "fullrank"), "variational"),
    **dict.fromkeys(("lbfgs", "bfgs", "newton"), "optimize"),
}


@dataclass(frozen=True)
class StanRun:
    """Which fit a file came from. RStan does not record the data, so there it is None."""

    model: str
    data: str | None
    seed: str
    chain: str
    #: How many parameters were sampled, if the file shows it. Further columns are derived.
    parameters: int | None
    #: How many of the first rows are not draws: the warm-up, or else a variational fit's mean.
    skipped: int
    variational: bool

    def same_posterior(self, other: StanRun) -> bool:
        if self.data is None or other.data is None:
            return self.seed == other.seed and self.chain != other.chain
        return (self.model, self.data) == (other.model, other.data)


def read_comments(text: Delimited) -> StanRun | None:
    """Return the run, if Stan wrote this table."""
    comments, name = text.comments, text.name
    settings: dict[str, str] = {}
    for comment in comments.values():
        if match := _SETTING.fullmatch(comment):
            settings.setdefault(match[1], match[2])  # the first "file" is the data's
    if "stan_version_major" not in settings:
        return None
    if sum("stan_version_major" in comment for comment in comments.values()) > 1:
        raise PMCError(f"{name} is several Stan files joined; put them in a folder instead")
    if not text.complete:
        raise text.error(-1, "the file stops mid-row; is Stan still running?")
    chain = settings.get("id", settings.get("chain_id", ""))
    metric = next((n for n, comment in comments.items() if "inverse mass matrix" in comment), -2)
    parameters = len(re.findall(r"[^\s,#]+", comments.get(metric + 1, ""))) or None
    model, seed = settings.get("model", ""), settings.get("seed", "")
    variational = _method(text, settings) == "variational"
    skipped = 1 if variational else _warmup_rows(text, settings)
    if skipped >= len(text.columns[0]):
        raise PMCError(f"{name} has only warm-up; was Stan stopped early?")
    return StanRun(model, settings.get("file"), seed, chain, parameters, skipped, variational)


def _method(text: Delimited, settings: dict[str, str]) -> str:
    # RStan records no method, so there the algorithm or a comment has to tell.
    algorithm = settings.get("algorithm", "").lower()
    method = settings.get("method", _METHODS.get(algorithm, "sample"))
    if method in ("optimize", "diagnose", "log_prob"):
        raise NotDrawsError(f"{text.name} is from Stan's {method} method, which makes no draws")
    remarks = " ".join(text.comments.values())
    return "variational" if "Stepsize adaptation complete" in remarks else method


def _warmup_rows(text: Delimited, settings: dict[str, str]) -> int:
    for line, comment in text.comments.items():
        if "Adaptation terminated" in comment:
            before = text.body.split("\n", max(line - text.first_line, 0))[:-1]
            return sum(bool(row.strip()) for row in before)
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    if not saved or settings.get("algorithm", "").lower() == "fixed_param":
        return 0
    try:
        warmup = int(settings.get("num_warmup", settings.get("warmup", "")))
        return math.ceil(warmup / int(settings.get("thin", "1")))
    except ValueError, ZeroDivisionError:
        raise PMCError(f"{text.name} has saved warm-up, but does not say how much") from None
