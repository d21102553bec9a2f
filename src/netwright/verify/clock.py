"""Until its importers have moved."""

from netwright.verify.request import Clock

__all__ = ["Clock"]
