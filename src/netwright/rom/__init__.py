"""Deep reduced models: small models of transport problems, where POD needs hundreds of modes.

Public names load on first use, so that a prediction does not wait for the fitting code.
"""

from typing import TYPE_CHECKING

from netwright.lazy import lazy_names

if TYPE_CHECKING:
    from netwright.rom.deep.family import reduce_networks
    from netwright.rom.deep.reduced import ReducedNetwork
    from netwright.rom.equations.api import build
    from netwright.rom.equations.model import EquationModel
    from netwright.rom.exporting.api import export
    from netwright.rom.files import load, save
    from netwright.rom.fitting.api import fit
    from netwright.rom.kolmogorov.api import widths
    from netwright.rom.kolmogorov.result import Widths
    from netwright.rom.model import FittedModel
    from netwright.rom.queries import OutsideRangeWarning
    from netwright.rom.reading import read_snapshots

__all__ = [
    "EquationModel",
    "FittedModel",
    "OutsideRangeWarning",
    "ReducedNetwork",
    "Widths",
    "build",
    "export",
    "fit",
    "load",
    "read_snapshots",
    "reduce_networks",
    "save",
    "widths",
]

_HOMES = {
    "export": "exporting.api",
    "EquationModel": "equations.model",
    "build": "equations.api",
    "FittedModel": "model",
    "OutsideRangeWarning": "queries",
    "ReducedNetwork": "deep.reduced",
    "Widths": "kolmogorov.result",
    "fit": "fitting.api",
    "load": "files",
    "read_snapshots": "reading",
    "reduce_networks": "deep.family",
    "save": "files",
    "widths": "kolmogorov.api",
}

__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
