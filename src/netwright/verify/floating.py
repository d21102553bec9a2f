"""Until its importers have moved."""

from netwright.verify.witnesses import _SECONDS

__all__ = ["_SECONDS"]
