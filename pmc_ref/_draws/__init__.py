"""Every way in for draws: arrays, tables, mappings and files. One checked `Draws` comes out."""

from pmc_ref._draws.convert import Columns, Draws, DrawsLike, as_draws, find_columns

__all__ = ["Columns", "Draws", "DrawsLike", "as_draws", "find_columns"]
