"""Deep reduced networks: families of networks whose weights lie in small fixed subspaces."""

from netwright.rom.deep.bisection import transported
from netwright.rom.deep.reduced import ReducedNetwork

__all__ = ["ReducedNetwork", "transported"]
