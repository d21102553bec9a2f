"""The formats of network verification: VNN-LIB properties, and VNN-COMP's lists and results."""

from netwright.formats.vnnlib.assertions import Condition
from netwright.formats.vnnlib.reader import Case, Property, read_property

__all__ = ["Case", "Condition", "Property", "read_property"]
