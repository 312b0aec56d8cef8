"""Distributions with known answers, to test samplers and estimators against.

Each is a `Target`: a log density, an exact sampler, and the mean and covariance. None of them
uses the samplers that it is there to judge.
"""

from pmc_ref.targets._base import SmoothTarget, Target
from pmc_ref.targets._curved import banana, funnel
from pmc_ref.targets._custom import custom
from pmc_ref.targets._gaussian import gaussian, gaussian_mixture
from pmc_ref.targets._line import from_density
from pmc_ref.targets._product import product
from pmc_ref.targets._quadratic import Quadratic, quadratic
from pmc_ref.targets._scipy import from_scipy
from pmc_ref.targets._suite import suite
from pmc_ref.targets._truth import TargetLike, as_target
from pmc_ref.targets._uniform import uniform

__all__ = [
    "Quadratic",
    "SmoothTarget",
    "Target",
    "TargetLike",
    "as_target",
    "banana",
    "custom",
    "from_density",
    "from_scipy",
    "funnel",
    "gaussian",
    "gaussian_mixture",
    "product",
    "quadratic",
    "suite",
    "uniform",
]
