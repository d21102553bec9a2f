"""An old path, until its importers have moved."""

from netwright.formula.ranges import EMPTY, Space, mean_value

__all__ = ["EMPTY", "Space", "mean_value"]
