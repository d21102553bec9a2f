from . import (
    checker as checker,
    constructions as constructions,
    harmonics as harmonics,
    kan as kan,
    landscape as landscape,
    rom as rom,
    separation as separation,
    unrolled as unrolled,
    verify as verify,
    zonotopes as zonotopes,
)
from .compiler.batch import BatchResult as BatchResult, compile_batch as compile_batch
from .compiler.compile import compile as compile
from .compiler.frontier import frontier as frontier
from .compiler.lower.bound import lower_bound as lower_bound
from .convert.activation import change_activation as change_activation
from .errors import (
    InputError as InputError,
    NetwrightError as NetwrightError,
    UndecidedError as UndecidedError,
    UnreachableError as UnreachableError,
)
from .formats.files import load as load, save as save
from .formats.torch_files import to_torch as to_torch
from .formula.sources import root as root
from .network.certificate import Certificate as Certificate, Evidence as Evidence
from .network.network import Layer as Layer, Network as Network
from .optimize.curves.fit import fit as fit
from .optimize.exporting import export as export
from .optimize.linopy_block import add_to_linopy as add_to_linopy
from .optimize.minimum import minimize as minimize
from .optimize.models.relax import relax as relax
from .optimize.models.solve import solve as solve
from .optimize.pyomo_block import add_to_pyomo as add_to_pyomo
from .reports.pages.report import report as report

__version__: str
