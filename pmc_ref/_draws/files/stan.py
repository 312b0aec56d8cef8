"""What the comments in Stan's CSV files say about the rows."""

import math
import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from pmc_ref.errors import PMCError

_SETTING = re.compile(r"#\s*(\w+)\s*=\s*(.*?)\s*(\(Default\))?[\s,;]*")


@dataclass(frozen=True)
class StanRun:
    """Which fit a file came from. RStan does not record the data, so there it is None."""

    model: str
    data: str | None
    seed: str
    chain: str
    #: How many parameters were sampled, if the file shows it. Further columns are derived.
    parameters: int | None

    def same_posterior(self, other: "StanRun") -> bool:
        if self.data is None or other.data is None:
            return self.seed == other.seed and self.chain != other.chain
        return (self.model, self.data) == (other.model, other.data)


def read_comments(
    comments: dict[int, str], rows: Sequence[int], name: str
) -> tuple[StanRun | None, int]:
    """Return the run, and how many of the first rows are not draws.

    `comments` maps line numbers to text, and `rows` holds the rows' line numbers.
    """
    settings: dict[str, str] = {}
    for text in comments.values():
        if match := _SETTING.fullmatch(text.strip()):
            settings.setdefault(match[1], match[2])  # the first "file" is the data's
    if "stan_version_major" not in settings:
        return None, 0
    if sum("stan_version_major" in text for text in comments.values()) > 1:
        raise PMCError(f"{name} is several Stan files joined; put them in a folder instead")
    chain = settings.get("id", settings.get("chain_id", ""))
    metric = next((line for line, text in comments.items() if "inverse mass matrix" in text), -2)
    parameters = len(re.findall(r"[^\s,#]+", comments.get(metric + 1, ""))) or None
    model, seed = settings.get("model", ""), settings.get("seed", "")
    run = StanRun(model, settings.get("file"), seed, chain, parameters)

    method = settings.get("method", "sample")
    if method in ("optimize", "diagnose", "log_prob"):
        raise PMCError(f"{name} is from Stan's {method} method, which makes no draws")
    if method == "variational":  # its first row is the mean
        return run, 1
    for line, text in comments.items():
        if "Adaptation terminated" in text:
            return run, bisect(rows, line)
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    if not saved or settings.get("algorithm") == "fixed_param":
        return run, 0
    try:
        warmup = int(settings.get("num_warmup", settings.get("warmup", "")))
        return run, math.ceil(warmup / int(settings.get("thin", "1")))
    except (ValueError, ZeroDivisionError):
        raise PMCError(f"{name} has saved warm-up, but its comments do not say how much") from None
