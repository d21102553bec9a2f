"""The options that say how snapshots sample their solution."""

from collections.abc import Sequence

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.snapshots import Snapshots


def check_values(values: str | None) -> None:
    if values not in (None, "points", "cells"):
        raise InputError(f"values is {values!r}. Give 'points' or 'cells'.")


def sampling_of(
    snapshots: Snapshots, values: str | None, periodic: bool | Sequence[bool]
) -> tuple[bool, tuple[bool, ...]]:
    """Whether they are cell averages, and for each axis whether it is periodic."""
    dimensions = len(snapshots.axes)
    if np.shape(periodic) not in ((), (dimensions,)):
        raise InputError(
            f"periodic must be true or false, or one of them for each of {dimensions} axes."
        )
    has_cells = values == "cells" or (values is None and snapshots.edges is not None)
    return has_cells, tuple(np.broadcast_to(periodic, dimensions).astype(bool))
