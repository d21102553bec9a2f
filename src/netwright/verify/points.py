"""Until its importers have moved."""

from netwright.verify.request import is_smooth

__all__ = ["is_smooth"]
