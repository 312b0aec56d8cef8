"""The 22 scenarios of the simulation study in Pietro Carlotti's ``product-monte-carlo``.

The factors and the published errors are restated from
https://github.com/PietroCarlotti/product-monte-carlo at commit 9acfffe. Each factor has 10,000
draws. An error is the mean squared error for h = x or h = x², summed over coordinates. It comes
from about ten replicates, and so is good to about ±45%: only the geometric mean is a fair score.
"""

import numpy as np
from scipy import stats

from benchmarks.families import Mixture

#: Upstream's regressors (a Gaussian process, a neural network, least squares), generalised Bayesian
#: fusion, and a fit of each factor's true parametric family.
METHODS = ("pmc_gp", "pmc_mlp", "pmc_ols", "gbf", "known_family")


def normals(precisions):
    """Return centred normal factors with these relative precisions. Their product is N(0, 1)."""
    return [stats.norm(0, np.sqrt(np.sum(precisions) / precision)) for precision in precisions]


#: Each scenario's factors, then the errors of `METHODS` for h = x, then those for h = x².
SCENARIOS = {
    "mixture_symmetric_bimodal": (
        [Mixture([0.5, 0.5], [-2, 2], [1, 1]), Mixture([0.5, 0.5], [-2, 2], [1, 1])],
        (1.39e-3, 1.87e-3, 2.63e-4, 5.55e-3, 9.88e-4),
        (2.77e-3, 1.09e-2, 3.65, 3.77e-3, 2.07e-3),
    ),
    "mixture_heterogeneous_unequal": (
        [
            Mixture([0.75, 0.25], [-1.5, 2], [0.7, 1.2]),
            Mixture([0.2, 0.5, 0.3], [-2, 0.5, 2.5], [1.1, 0.6, 0.9]),
        ],
        (1.89e-3, 1.65e-3, 1.93e-2, 2.08e-3, 1.08e-3),
        (5.32e-2, 8.49e-3, 5.86e-1, 1.40e-2, 7.30e-4),
    ),
    "mixture_weak_overlap_narrow": (
        [Mixture([0.6, 0.4], [-4, -1], [0.5, 0.5]), Mixture([0.4, 0.6], [1, 4], [0.5, 0.5])],
        (1.90e-4, 5.28e-4, 2.91e-4, 1.71e-4, 1.63e-4),
        (1.68e-1, 5.93e-2, 3.45, 2.61e-5, 2.88e-6),
    ),
    "mixture_opposing_mode_weights": (
        [Mixture([0.85, 0.15], [-2, 2], [0.8, 0.8]), Mixture([0.15, 0.85], [-2, 2], [0.8, 0.8])],
        (4.48e-3, 5.10e-3, 1.45e-3, 1.71e-2, 4.47e-3),
        (3.39e-3, 1.80e-2, 2.04, 2.43e-3, 1.11e-3),
    ),
    "mixture_heterogeneous_scale_unimodal": (
        [Mixture([1], [-1], [0.4]), Mixture([1], [1], [1.2])],
        (1.40e-4, 1.84e-4, 5.72e-5, 1.12e-4, 3.47e-5),
        (7.98e-4, 9.20e-4, 1.47e-1, 3.03e-4, 7.38e-5),
    ),
    "mixture_mixed_components": (
        [
            Mixture([0.6, 0.4], [-2, 1], [1, 0.7]),
            Mixture([0.2, 0.5, 0.3], [-1.5, 0, 2], [0.8, 1.1, 0.6]),
            Mixture([0.4, 0.6], [-0.5, 1.5], [1.2, 0.8]),
        ],
        (1.95e-2, 4.67e-3, 1.61e-1, 2.78e-3, 3.38e-4),
        (3.13e-2, 6.28e-3, 5.34e-1, 1.60e-3, 4.59e-4),
    ),
    "beta_baseline_symmetric": (
        [stats.beta(2, 2), stats.beta(2, 2)],
        (2.01e-5, 3.32e-5, 1.38e-6, 1.82e-6, 1.69e-6),
        (2.29e-5, 5.16e-5, 1.15e-4, 1.86e-6, 2.07e-6),
    ),
    "beta_endpoint_singular_stress": (
        [stats.beta(0.8, 3), stats.beta(3, 0.8)],
        (2.68e-5, 2.78e-5, 1.74e-5, 2.41e-5, 1.14e-5),
        (3.48e-5, 5.00e-5, 1.06e-4, 2.01e-5, 1.05e-5),
    ),
    "beta_heterogeneous_concentration": (
        [stats.beta(2, 2), stats.beta(5, 5)],
        (3.03e-6, 7.75e-6, 3.00e-6, 1.01e-6, 1.63e-6),
        (2.18e-6, 8.76e-6, 2.31e-6, 1.06e-6, 1.85e-6),
    ),
    "beta_increased_concentration": (
        [stats.beta(5, 5), stats.beta(5, 5)],
        (3.91e-6, 5.70e-6, 2.90e-7, 4.24e-7, 1.42e-6),
        (4.02e-6, 8.71e-6, 3.24e-6, 4.65e-7, 1.34e-6),
    ),
    "beta_matching_skew": (
        [stats.beta(2, 5), stats.beta(2, 5)],
        (1.00e-5, 9.70e-6, 1.27e-3, 2.59e-6, 1.41e-6),
        (1.95e-6, 3.92e-6, 3.03e-4, 7.85e-7, 3.27e-7),
    ),
    "beta_opposing_skew": (
        [stats.beta(2, 5), stats.beta(5, 2)],
        (1.04e-5, 1.06e-5, 1.25e-5, 7.65e-6, 1.06e-5),
        (1.09e-5, 1.54e-5, 9.45e-6, 7.08e-6, 1.09e-5),
    ),
    "beta_uniform": (
        [stats.beta(1, 1), stats.beta(1, 1)],
        (2.37e-5, 2.74e-5, 2.39e-6, 8.43e-6, 1.22e-5),
        (1.95e-4, 2.83e-5, 1.66e-3, 1.07e-5, 1.12e-5),
    ),
    "k_heterogeneous_2": (
        normals(np.linspace(1, 3, 2)),
        (2.08e-4, 3.67e-4, 2.47e-5, 7.11e-5, 6.31e-5),
        (1.18e-3, 1.15e-3, 1.15e-1, 2.35e-4, 8.41e-5),
    ),
    "k_heterogeneous_3": (
        normals(np.linspace(1, 3, 3)),
        (3.41e-4, 3.23e-4, 1.03e-4, 3.51e-4, 1.08e-4),
        (8.95e-4, 3.20e-3, 4.66e-2, 1.06e-4, 5.51e-5),
    ),
    "k_heterogeneous_5": (
        normals(np.linspace(1, 3, 5)),
        (1.75e-4, 2.66e-4, 1.64e-4, 1.67e-4, 1.16e-4),
        (1.64e-3, 1.17e-2, 2.32e-2, 7.99e-5, 4.38e-5),
    ),
    "k_heterogeneous_10": (
        normals(np.linspace(1, 3, 10)),
        (1.31e-3, 1.40e-3, 1.18e-4, 1.40e-4, 9.10e-5),
        (1.06e-2, 1.36e-2, 1.73e-2, 8.34e-5, 2.17e-5),
    ),
    "k_heterogeneous_20": (
        normals(np.linspace(1, 3, 20)),
        (3.48e-3, 8.70e-3, 3.43e-5, 8.22e-5, 1.27e-4),
        (1.84e-2, 2.72e-2, 1.19e-2, 6.37e-5, 5.29e-6),
    ),
    "k_homogeneous_5": (
        normals(np.ones(5)),
        (1.12e-3, 6.31e-4, 1.27e-4, 2.73e-4, 8.15e-5),
        (1.08e-3, 4.01e-3, 3.30e-4, 9.03e-5, 1.88e-5),
    ),
    "k_homogeneous_10": (
        normals(np.ones(10)),
        (8.34e-4, 1.27e-3, 1.07e-4, 1.00e-4, 8.17e-5),
        (3.67e-3, 1.58e-2, 2.26e-4, 4.42e-5, 2.62e-5),
    ),
    "k_homogeneous_20": (
        normals(np.ones(20)),
        (5.61e-3, 1.58e-3, 1.25e-4, 3.51e-4, 1.01e-4),
        (6.55e-3, 1.62e-2, 1.25e-4, 7.82e-5, 6.21e-6),
    ),
    "dimension_2": (
        [stats.multivariate_normal([0, 0]), stats.multivariate_normal([2, 2])],
        (1.09e-3, 1.48e-3, 5.42e-4, 4.05e-4, 3.72e-4),
        (4.29e-3, 1.14e-2, 2.86e-3, 1.76e-3, 1.68e-3),
    ),
}
