from .equations.build import build as build
from .equations.model import EquationModel as EquationModel
from .exporting.export import export as export
from .files import load as load, save as save
from .fitting.fit import fit as fit
from .fitting.model import FittedModel as FittedModel
from .kolmogorov.result import Widths as Widths
from .kolmogorov.widths import widths as widths
from .lowrank.family import reduce_networks as reduce_networks
from .lowrank.network import ReducedNetwork as ReducedNetwork
from .predictions.writing import write_predictions as write_predictions
from .queries import OutsideRangeWarning as OutsideRangeWarning
from .snapshots.reading import read_snapshots as read_snapshots
