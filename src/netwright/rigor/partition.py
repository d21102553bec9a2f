"""The old home of `Partition`, until its importers have moved."""

from netwright.rigor.bisection import Partition

__all__ = ["Partition"]
