"""One mistake: a sampler with a switch between its wrong and its right form."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from pmc_ref import validate
from pmc_ref._core.checks import Array, PointFunction, as_count, check_rng
from pmc_ref.errors import PMCError
from pmc_ref.targets import Target


@dataclass(frozen=True, repr=False)
class Fault:
    """A sampler that is wrong or right, as its keyword ``wrong`` says.

    Attributes
    ----------
    sampler : callable
        The code. Its other arguments depend on `kind`.
    target : Target
        What it should sample. For a posterior, the prior.
    kind : {"kernel", "chains", "independent", "posterior", "product"}
        In turn: ``step(x, rng)``; ``sample(rng)``, which returns chains; the same for independent
        draws; ``step(theta, data, rng)``; ``estimator(samples, h)``.
    simulate : callable or None
        For a posterior, the data simulator.
    verdict : str
        What the oracle says of the wrong form.

    Examples
    --------
    >>> from pmc_ref.validate.gallery import FAULTS
    >>> fault = FAULTS["no_hastings_term"]
    >>> fault
    Fault(no_hastings_term: A multiplicative proposal is treated as if it were symmetric.)
    >>> print(fault.draws(rng=np.random.default_rng(0)).mean().round(), fault.target.mean[0])
    2.0 3.0
    """

    sampler: Callable[..., Any]
    target: Target
    kind: Literal["kernel", "chains", "independent", "posterior", "product"] = "kernel"
    simulate: Callable[..., Any] | None = None
    verdict: str = "fail"

    @property
    def name(self) -> str:
        """The key in `FAULTS`."""
        return self.sampler.__name__

    @property
    def description(self) -> str:
        """The mistake, in a sentence."""
        return inspect.getdoc(self.sampler) or ""

    @property
    def source(self) -> str:
        """The sampler's code."""
        return inspect.getsource(self.sampler)

    @property
    def wrong(self) -> Callable[..., Any]:
        """The sampler with the mistake."""
        return partial(self.sampler, wrong=True)

    @property
    def right(self) -> Callable[..., Any]:
        """The sampler without it."""
        return partial(self.sampler, wrong=False)

    def check(
        self, *, rng: np.random.Generator, wrong: bool = True, **options: Any
    ) -> validate.Report:
        """Put one form through the check that suits its kind, which gets the `options`."""
        check_rng(rng)
        sampler, target = self.wrong if wrong else self.right, self.target
        if self.kind == "kernel":
            return validate.check_kernel(sampler, target, rng=rng, **options)
        if self.kind == "product":
            return validate.check_product(sampler, target, rng=rng, **options)
        if self.simulate:
            return validate.check_posterior(target, self.simulate, sampler, rng=rng, **options)
        independent = self.kind == "independent"
        return validate.check_draws(
            sampler(rng), target, rng=rng, independent=independent, **options
        )

    def draws(
        self, *, rng: np.random.Generator, wrong: bool = True, chains: int = 200, size: int = 200
    ) -> Array:
        """Return one form's output as ``(chains, size, p)``, to draw a picture of.

        A kernel runs from exact starts, after `size` steps of warm-up. Samplers that return
        finished draws choose their own shape.
        """
        check_rng(rng)
        sampler = self.wrong if wrong else self.right
        if self.kind in ("chains", "independent"):
            output = np.asarray(sampler(rng))
            return output.reshape(-1, *output.shape[-2:])
        if self.kind != "kernel":
            raise PMCError(f"{self.name} is of kind {self.kind!r}, so it has no draws to show")
        states = [self.target.sample(as_count(chains, "chains"), rng=rng)]
        size = as_count(size, "size")
        for _ in range(2 * size):
            states.append(sampler(states[-1], rng))
        return np.stack(states[-size:], axis=1)

    def __repr__(self) -> str:
        return f"Fault({self.name}: {self.description})"


def accept(
    log_density: PointFunction, x: Array, y: Array, rng: np.random.Generator, hastings: Any = 0.0
) -> Array:
    """Move each row of `x` to `y`, or leave it, by the Metropolis-Hastings rule."""
    log_ratio = log_density(y) - log_density(x) + hastings
    return np.where((-rng.exponential(size=len(x)) < log_ratio)[:, np.newaxis], y, x)
