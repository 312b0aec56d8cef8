"""Every way in for draws: arrays, tables, mappings and files. One checked `Draws` comes out.

Each form is first laid out as a `sheet.Sheet`, with a row for each draw: by `arrays`, `tables` or
`variables`, and for files by `files`. `roles.finish` then gives every column its role, by the
conventions in `producers`.
"""

from pmc_ref._draws.convert import as_draws
from pmc_ref._draws.draws import Columns, Draws, DrawsLike, FactorsLike, find_columns

__all__ = ["Columns", "Draws", "DrawsLike", "FactorsLike", "as_draws", "find_columns"]
