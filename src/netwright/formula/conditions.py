"""An old path, until its importers have moved."""

from netwright.formula.definedness import Condition, conditions, vanishing_factors

__all__ = ["Condition", "conditions", "vanishing_factors"]
