"""The old home of these names, until their importers have moved."""

from netwright.formats.tables.columns import CurveTable, read_curve

__all__ = ["CurveTable", "read_curve"]
