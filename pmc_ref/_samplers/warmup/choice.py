"""Choosing the distribution that jumps are drawn from, by trying out ever richer fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from pmc_ref._core.checks import Array
from pmc_ref._core.linalg import whiten
from pmc_ref._samplers.warmup import student
from pmc_ref._samplers.warmup.settle import Run
from pmc_ref._samplers.warmup.student import StudentFit


class Choice(NamedTuple):
    """A fit, a root of one component's covariance, and the acceptance rate of its jumps."""

    fit: StudentFit
    root: Array
    rate: float

    @property
    def is_plain(self) -> bool:
        """Whether one t fits well."""
        return self.rate > 0.5 and len(self.fit.mixture.weights) == 1


def choose(
    run: Run, records: Array, anchors: Array, local: Array, root: Array, effective: float
) -> Choice:
    """Return the fit whose jumps leave a chain waiting the least.

    `root` is that of the last choice. `local` is the settled walk's, which never spans two modes.
    The `records` are worth `effective` draws, and the `anchors` join them in every fit.
    """
    p = len(root)
    records = np.concatenate(records)
    records = records[records[:, -1].argsort()]
    levels = np.linspace(0, 1, min(len(records), 1000 + 4 * p * p), endpoint=False)

    def at(levels: Array) -> Array:
        """Return the records at these quantiles of the log density."""
        return np.asarray(records[(levels * (len(records) - 1)).astype(int)])

    # Mixtures see more of the states of extreme density, so that they put components there.
    even, low = np.concatenate([anchors, at(levels)]), np.concatenate([anchors, at(levels**3)])
    extreme = np.concatenate([anchors, at(special.ndtr(1.8 * special.ndtri(levels)))])
    extreme = extreme[extreme[:, -1].argsort()]
    single = student.fit(even[:, :-1], root, np.zeros(len(even), dtype=int), effective)

    def fits(count: int) -> Iterator[StudentFit | None]:
        if count == 1:
            yield student.fit_warped(even[:, :-1], effective, 2 * single.mixture.df)
            return
        # Components side by side suit modes and curves. Bands of density suit funnels and poles.
        places = student.by_place(whiten(low[:, :-1], local), count)
        yield student.fit(low[:, :-1], root, places, effective)
        if count >= 4:
            yield student.fit_bands(extreme[:, :-1], root, count, effective)

    best: StudentFit = single
    parameters = p * (p + 3) / 2
    wait, best_rate = _try_out(run, single, even)
    best_cost, best_count = wait + parameters / effective, 1
    for count in (1, 2, 4, 8, 16):  # 1 is the warped t
        # Akaike's penalty, and a price for slower steps.
        penalty = (count * parameters + 9 * p * (count == 1)) / effective + 0.1 * count**0.5
        # No fit waits much less than two steps. Nor are many components likely to beat a fair fit
        # where a few did not.
        if best_cost < penalty + 0.6 or (count > 4 * best_count and best_cost < 1.8):
            continue
        for model in filter(None, fits(count)):
            wait, rate = _try_out(run, model, even)
            if wait + penalty < best_cost:
                best, best_cost, best_count, best_rate = model, wait + penalty, count, rate
    modes = (best if isinstance(best.warp, student.Affine) else single).mixture
    shape = np.tensordot(modes.weights, modes.covs, axes=1)
    return Choice(best, root @ np.linalg.cholesky(shape), best_rate)


def _try_out(run: Run, model: StudentFit, records: Array) -> tuple[float, float]:
    """Return the log of the mean wait for an accepted jump from `records`, and the rate."""
    y = model.sample(256, rng=run.rng)
    there = np.sort(run.density(y) - model.log_density(y))
    here = records[:, -1] - model.log_density(records[:, :-1])
    # A jump is accepted with probability min(1, w(y) / w(x)), where w is q over the model.
    lower = there.searchsorted(here)
    sums = np.logaddexp.accumulate(np.r_[-np.inf, there])
    chances = (np.exp(sums[lower] - here) + len(y) - lower) / len(y) + 1e-300
    return float(np.log(np.mean(1 / chances))), float(chances.mean())
