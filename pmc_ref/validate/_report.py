"""What a check returns, and the one rule that turns evidence into a verdict."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal

from pmc_ref.errors import PMCError, Remedy
from pmc_ref.results import plus_minus

type Verdict = Literal["pass", "fail", "inconclusive"]

#: The default tolerance, in standard deviations. An error of this size takes the coverage of a
#: normal 95% interval down to 94.3%.
TOLERANCE = 0.25


@dataclass(frozen=True)
class Evidence:
    """What one statistic showed.

    Attributes
    ----------
    name : str
        The statistic, such as ``"scale of x0"``.
    expected, observed : float
        Its mean under the target, and under the sampler.
    error : float
        The standard error of their difference.
    strength : float
        The evidence against the sampler, on a logarithmic scale where 1 is enough to fail.
    columns : tuple of int
        The positions of the target's coordinates that it is about, the main one first. It is
        empty for the log density and for the user's own statistics.
    """

    name: str
    expected: float
    observed: float
    error: float
    strength: float
    columns: tuple[int, ...] = ()

    def __str__(self) -> str:
        observed = plus_minus(self.observed, self.error)
        expected = plus_minus(self.expected, self.error).partition(" ")[0]
        return f"{self.name}: expected {expected}, observed {observed}"


def _weakness(item: Evidence) -> tuple[float, float]:
    """Sort by strength and, among the weak, by the gap in standard errors."""
    gap = abs(item.observed - item.expected) / item.error if item.error else 0
    return -item.strength * (item.strength > 0.1), -gap


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict of a check. It is true only for a pass, so ``assert report`` is safe.

    Attributes
    ----------
    verdict : {"pass", "fail", "inconclusive"}
        A right sampler gets "fail" with probability at most `alpha`.
    finding : str
        Why. The property `reason` adds what to do next.
    resolution : float
        How large an error could have gone unseen, in standard deviations under the target. It is
        infinite for a failure, and where nothing could be measured.
    alpha : float
        The false-alarm rate.
    size : int
        The steps or draws that were used.
    exact : bool
        Whether `alpha` holds in finite samples. Otherwise it is asymptotic.
    evidence : tuple of Evidence
        One entry for each statistic, strongest first.
    remedies : tuple of Remedy
        What to do next, such as what would settle an inconclusive check.
    needed : int or None
        If the resolution is too coarse, about the `size` that would meet the tolerance.

    Examples
    --------
    >>> import numpy as np
    >>> from pmc_ref import targets, validate
    >>> rng = np.random.default_rng(0)
    >>> wide = rng.normal(scale=1.2, size=5000)
    >>> report = validate.check_draws(wide, targets.gaussian(0, 1), rng=rng, independent=True)
    >>> report.verdict, bool(report)
    ('fail', False)
    """

    verdict: Verdict
    finding: str
    resolution: float
    alpha: float
    size: int
    exact: bool
    evidence: tuple[Evidence, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    needed: int | None = None

    @property
    def reason(self) -> str:
        """The finding, and what to do next."""
        return self.explain(str)

    def explain(self, spell: Callable[[Remedy], str]) -> str:
        """Return the reason, with each remedy put into words by `spell`.

        Examples
        --------
        >>> remedies = (Remedy("take more steps", "budget="),)
        >>> report = Report("inconclusive", "Too coarse.", 2.0, 1e-6, 3, True, (), remedies)
        >>> report.explain(lambda remedy: remedy.action)
        'Too coarse. Take more steps.'
        """
        advice = ", or ".join(map(spell, self.remedies))
        return f"{self.finding} {advice[0].upper()}{advice[1:]}." if advice else self.finding

    def assert_passed(self) -> None:
        """Raise `AssertionError` with the reason, unless the verdict is "pass".

        Examples
        --------
        >>> Report("inconclusive", "too few draws", float("inf"), 1e-6, 3, True).assert_passed()
        Traceback (most recent call last):
        AssertionError: inconclusive: too few draws
        """
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain values for JSON, with None for what is not finite.

        Examples
        --------
        >>> print(Report("fail", "NaN", float("inf"), 1e-6, 3, True).to_dict()["resolution"])
        None
        """

        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {
                k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields
            }

        result = asdict(self, dict_factory=plain)
        evidence = [item | {"columns": list(item["columns"])} for item in result["evidence"]]
        lists = {"evidence": evidence, "remedies": list(result["remedies"])}
        return result | lists | {"reason": self.reason}

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def __repr__(self) -> str:
        return f"Report({self})"


@dataclass(frozen=True)
class Judge:
    """The settings that decide a verdict, and the words that explain it."""

    alpha: float
    tolerance: float | None
    unit: str  # what `size` counts
    causes: str
    exact: bool = True
    remedies: tuple[Remedy, ...] = ()  # for a resolution that is too coarse
    allowed: float = 0  # the bias that is no failure, in standard deviations

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise PMCError(f"alpha must lie between 0 and 1, such as 1e-6, not {self.alpha!r}")
        tolerance = TOLERANCE if self.tolerance is None else self.tolerance
        if not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
            raise PMCError(
                "tolerance must be a positive number of standard deviations, such as 0.05, "
                f"not {self.tolerance!r}"
            )
        if not (isinstance(self.allowed, Real) and 0 <= self.allowed < math.inf):
            raise PMCError(
                "allowed must be zero or a positive number of standard deviations, such as 0.1, "
                f"not {self.allowed!r}"
            )

    @property
    def limit(self) -> float:
        """The coarsest resolution that can pass."""
        return self.allowed + (self.tolerance or TOLERANCE)

    def counted(self, size: int) -> str:
        """Return `size` with its unit, as in "1 step" or "5,000 draws of each factor"."""
        noun, space, rest = self.unit.partition(" ")
        return f"{size:,} {noun.removesuffix('s') if size == 1 else noun}{space}{rest}"

    def report(
        self,
        verdict: Verdict,
        finding: str,
        size: int,
        evidence: Iterable[Evidence] = (),
        resolution: float = math.inf,
        *,
        remedies: Iterable[Remedy] = (),
    ) -> Report:
        """Return a report with the evidence in order of strength."""
        ordered, alpha = tuple(sorted(evidence, key=_weakness)), float(self.alpha)
        return Report(
            verdict, finding, resolution, alpha, size, self.exact, ordered, tuple(remedies)
        )

    def fail(
        self,
        evidence: list[Evidence],
        size: int,
        detail: str = "",
        *,
        lead: int | None = None,
        remedies: Iterable[Remedy] = (),
    ) -> Report:
        """Fail on the statistic at the position `lead`, by default the strongest."""
        others = sorted(evidence, key=_weakness)
        worst = others[0] if lead is None else evidence[lead]
        others.remove(worst)
        if not worst.columns and (named := next((item for item in others if item.columns), None)):
            detail += f" Among the parameters, the most suspect is the {named}."
            others.remove(named)
        if self.allowed:
            detail += f" That is more than a bias of {self.allowed:g} standard deviations explains."
        if also := "; ".join(item.name for item in others[:2] if item.strength > 0.5):
            detail += f" Also suspect: {also}."
        finding = f"{worst}, after {self.counted(size)}.{detail} Usual causes: {self.causes}."
        return self.report("fail", finding, size, evidence, remedies=remedies)

    def impossible(self, what: object, size: int) -> Report:
        """Fail on something that a right sampler never does."""
        return self.report("fail", f"{what}. Usual causes: {self.causes}.", size)

    def accept(self, evidence: list[Evidence], size: int, resolution: float, name: str) -> Report:
        """Pass if `resolution`, which the statistic `name` sets, is fine enough."""
        wrong = "nothing wrong"
        if self.allowed:
            wrong = f"no bias over {self.allowed:g} standard deviations"
        finding = f"{wrong} found in {self.counted(size)} at alpha {self.alpha:g}"
        unseen = f"an error of up to {resolution:.2g} standard deviations could have gone unseen"
        if resolution <= self.limit:
            return self.report("pass", f"{finding}; {unseen}.", size, evidence, resolution)
        needed = None
        if resolution < 100:
            # Errors shrink as the root of the size; half as much again allows for their noise.
            shortfall = (resolution - self.allowed) / (self.limit - self.allowed)
            needed = round(float(f"{1.5 * size * shortfall**2:.2g}"))
            finding += f", but {unseen} in the {name}."
            finding += f" A resolution of {self.limit:g} needs about {self.counted(needed)}."
        else:
            finding += f", but that says next to nothing about the {name}."
        report = self.report(
            "inconclusive", finding, size, evidence, resolution, remedies=self.remedies
        )
        return replace(report, needed=needed)
