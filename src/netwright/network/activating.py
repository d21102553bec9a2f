"""The old home of a layer's values in NumPy, until its importers have moved."""

from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import activate, derivative, forward

__all__ = ["VALUES", "activate", "derivative", "forward"]

VALUES = {name: row.value for name, row in ACTIVATIONS.items()}
