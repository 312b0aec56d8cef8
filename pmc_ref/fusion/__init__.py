r"""Fusion: fit each factor's density to its draws, multiply the fits, and integrate.

It is the model-based partner of `pmc_ref.product.estimate`. It also gives draws from the product,
and needs only a small `Summary` of each factor, so the draws can stay where they were made.
"""

from pmc_ref.fusion._baselines import consensus_monte_carlo, gaussian_product
from pmc_ref.fusion._combine import combine
from pmc_ref.fusion._product import Product
from pmc_ref.fusion._shards import ShardError, estimate, fuse, sample_shards
from pmc_ref.fusion._summary import Summary, summarize

__all__ = [
    "Product",
    "ShardError",
    "Summary",
    "combine",
    "consensus_monte_carlo",
    "estimate",
    "fuse",
    "gaussian_product",
    "sample_shards",
    "summarize",
]
