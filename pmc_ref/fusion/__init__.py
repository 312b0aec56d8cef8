r"""Fusion: fit each factor's density to its draws, multiply the fits, and integrate.

It is the model-based partner of `pmc_ref.product.estimate`. It also gives draws from the product,
and needs only a small `Summary` of each factor, so the draws can stay where they were made.
Where the factors' log densities can be evaluated too, `refine` finds the exact product.
"""

from pmc_ref.fusion._baselines import consensus_monte_carlo, gaussian_product
from pmc_ref.fusion._bounds import Bounds
from pmc_ref.fusion._combine import combine
from pmc_ref.fusion._fuse import estimate, fuse
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._refine import ShardError, refine, refine_with
from pmc_ref.fusion._shards import sample_shards
from pmc_ref.fusion._summary import Summary, summarize

__all__ = [
    "Bounds",
    "Product",
    "ShardError",
    "Summary",
    "combine",
    "consensus_monte_carlo",
    "estimate",
    "fuse",
    "gaussian_product",
    "refine",
    "refine_with",
    "sample_shards",
    "summarize",
]
