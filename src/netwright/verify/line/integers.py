"""Until its importers have moved."""

from netwright.verify.line.chain import nearest, wide

__all__ = ["nearest", "wide"]
