"""The oracle: a verdict on anyone's sampler, with a stated false-alarm rate.

Each check returns a `Report`. In a test, end the line with ``.assert_passed()``.
`pmc_ref.validate.gallery` holds wrong samplers to try the checks on.
"""

from pmc_ref.validate._draws import check_draws
from pmc_ref.validate._fit import FitReport, check_fit
from pmc_ref.validate._kernel import check_kernel, check_steps
from pmc_ref.validate._posterior import check_posterior
from pmc_ref.validate._product import check_product
from pmc_ref.validate._report import Evidence, Report
from pmc_ref.validate._runs import check_runs

__all__ = [
    "Evidence",
    "FitReport",
    "Report",
    "check_draws",
    "check_fit",
    "check_kernel",
    "check_posterior",
    "check_product",
    "check_runs",
    "check_steps",
]
