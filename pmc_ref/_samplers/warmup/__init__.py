"""Warm-up for Metropolis-Hastings, which builds the default proposal.

1. Probe the density for the scale of each coordinate (`runs.probe`).
2. Let the chains settle, adapting a random walk (`walks`), or leapfrog paths if there is a
   gradient (`paths`).
3. Send some chains outwards, to find mass that lies beyond a valley, and let them settle again
   (`spread`).
4. With a gradient, tune the paths until the chains have mixed. Without one, or if paths alone do
   not serve, fit a distribution to the states and add jumps drawn from it (`jumps`), with
   steps along any funnel or ridge (`slide`, `bend`, `tails`).

Nothing here has to leave the target invariant, as every kept draw comes from the frozen result.
"""

from pmc_ref._samplers.warmup.stages import tune

__all__ = ["tune"]
