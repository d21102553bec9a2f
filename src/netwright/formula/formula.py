"""An old path, until its importers have moved."""

from netwright.formula.parser import Formula, parse_all

__all__ = ["Formula", "parse_all"]
