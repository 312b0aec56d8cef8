"""Plausible wrong samplers, each beside the right one.

`FAULTS` maps a name to its `Fault`. The `CLASSIC` ones are mistakes from tutorials and bug
reports, and the `SUBTLE` ones are harder to see. None uses the library's own samplers.

Examples
--------
>>> import numpy as np
>>> fault, rng = FAULTS["dropped_rejections"], np.random.default_rng(0)
>>> fault.check(rng=rng).verdict, fault.check(rng=rng, wrong=False, budget=30_000).verdict
('fail', 'pass')
"""

from types import MappingProxyType

from pmc_ref.validate.gallery._classic import CLASSIC
from pmc_ref.validate.gallery._fault import Fault
from pmc_ref.validate.gallery._subtle import SUBTLE

__all__ = ["CLASSIC", "FAULTS", "SUBTLE", "Fault"]

FAULTS = MappingProxyType({fault.name: fault for fault in (*CLASSIC, *SUBTLE)})
