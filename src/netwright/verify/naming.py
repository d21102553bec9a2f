"""Until its importers have moved."""

from netwright.verify.request import box_for

__all__ = ["box_for"]
