"""Reading draws from files and folders, and writing points."""

from pmc_ref._draws.files.dialect import Dialect
from pmc_ref._draws.files.read import Source, join_sources, read_draws, read_source
from pmc_ref._draws.files.write import write_points

__all__ = ["Dialect", "Source", "join_sources", "read_draws", "read_source", "write_points"]
