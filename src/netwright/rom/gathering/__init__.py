"""Turn a solver's arrays, in whatever shape it keeps them, into checked `Snapshots`."""

from netwright.rom.gathering.assembly import gather

__all__ = ["gather"]
