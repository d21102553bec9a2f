"""An old path, until its importers have moved."""

from netwright.formula.definedness import sign_of, stays_beyond

__all__ = ["sign_of", "stays_beyond"]
