"""Read snapshots and parameters from the files that solvers write."""

from netwright.rom.snapshots.reading.queries import read_params
from netwright.rom.snapshots.reading.snapshot_files import read_snapshots

__all__ = ["read_params", "read_snapshots"]
