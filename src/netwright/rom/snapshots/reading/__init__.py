"""Read snapshots and parameters from the files that solvers write.

A text table goes to `tables`. Any other file is opened by `containers` as a set of named
`variables`, among which `read` chooses the grid, the parameters and the fields.
"""

from netwright.rom.snapshots.reading.read import read_snapshots
from netwright.rom.snapshots.reading.side_files import read_params

__all__ = ["read_params", "read_snapshots"]
