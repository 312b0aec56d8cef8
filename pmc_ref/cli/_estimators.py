"""Which estimator answers ``combine``, and how its answer is held against the other's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pmc_ref.errors import PMCError
from pmc_ref.results import Estimate

#: The estimates of "mean", "sd" and "quantiles".
Results = dict[str, Estimate]

#: How often two honest estimators are said to disagree.
FALSE_ALARM = 1e-3


@dataclass(frozen=True)
class Verified:
    """One estimator's results, and what the other had to say about them."""

    estimator: str
    results: Results
    check: str


def best_of(estimators: Mapping[str, Callable[[], Results]], *, fall_back: bool) -> Verified:
    """Answer with the first of one or two estimators. With `fall_back`, either one may answer."""
    answers: dict[str, Results] = {}
    refusals: dict[str, PMCError] = {}
    for name, estimator in estimators.items():
        try:
            answers[name] = estimator()
        except PMCError as error:
            if not (fall_back or answers):
                raise
            refusals[name] = error
    if not answers:
        raise _joint_refusal(refusals)
    name, results = next(iter(answers.items()))
    if len(estimators) == 1:
        return Verified(name, results, "")
    (other,) = set(estimators) - {name}
    if other in refusals:
        return Verified(name, results, f"none, as {other} refused: {refusals[other].cause}")
    return _held_against(name, results, other, answers[other])


def _held_against(name: str, ours: Results, other: str, theirs: Results) -> Verified:
    """Where the two disagree, either may be the wrong one, so the error bars must reach both."""
    gaps = {key: np.nan_to_num(np.abs(ours[key].value - theirs[key].value)) for key in ours}
    errors = {key: np.hypot(ours[key].stderr, theirs[key].stderr) for key in ours}
    z = np.concatenate([(gaps[key] / np.fmax(errors[key], 1e-300)).ravel() for key in ours])
    if z.max() <= -special.ndtri(FALSE_ALARM / 2 / z.size):
        return Verified(name, ours, f"{other} agrees, within {z.max():.1f} standard errors")
    widened = {
        key: replace(result, stderr=np.hypot(result.stderr, gaps[key] / 2))
        for key, result in ours.items()
    }
    check = f"{other} differs by up to {z.max():.1f} standard errors, so each ± now reaches both"
    return Verified(name, widened, check)


def _joint_refusal(refusals: dict[str, PMCError]) -> PMCError:
    """Give each distinct cause once, and no advice to try an estimator that has been tried."""
    causes = {error.cause: name for name, error in refusals.items()}
    cause = ". ".join(
        f"{name}: {text}" if len(causes) > 1 else text for text, name in causes.items()
    )
    tried = {f"{name}.estimate" for name in refusals}
    remedies = {r: None for e in refusals.values() for r in e.remedies if r.means not in tried}
    factors = sorted({k for error in refusals.values() for k in error.factors})
    return PMCError(cause, factors, remedies=remedies)
