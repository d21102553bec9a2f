"""The old home of these names, until their importers have moved."""

from netwright.formats.tables.columns import DataSet, read_data_set

__all__ = ["DataSet", "read_data_set"]
