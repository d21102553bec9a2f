"""The old home of two names, until their importers have moved."""

from netwright.arrays import aligned_zeros
from netwright.parallel import thread_limit

__all__ = ["aligned_zeros", "thread_limit"]
