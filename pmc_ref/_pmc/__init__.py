"""The machinery behind `pmc_ref.product`."""
