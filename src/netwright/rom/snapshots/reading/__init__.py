"""Read snapshots and parameters from the files that solvers write.

A text table goes to `tables`, and XDMF or VTK to `meshes`. Any other file is opened by `containers`
as named, lazy `variables`. If their dimensions have names, they form an xarray dataset
(`datasets`), which is read like a user's own. Otherwise `by_names` chooses the grid, the parameters
and the fields.
"""

from netwright.rom.snapshots.reading.read import read_snapshots
from netwright.rom.snapshots.reading.side_files import read_params

__all__ = ["read_params", "read_snapshots"]
