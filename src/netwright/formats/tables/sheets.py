"""The old home of these names, until their importers have moved."""

from netwright.formats.tables.columns import Sheet, read_sheet

__all__ = ["Sheet", "read_sheet"]
