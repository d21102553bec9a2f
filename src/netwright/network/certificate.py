"""The claim that a network carries about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from netwright.arrays import Floats


class Evidence(StrEnum):
    """What stands behind a figure. Sampling never yields `PROVED`."""

    PROVED = "proved"
    ESTIMATED = "estimated"


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """Output k of the network stays within `error_bounds[k]` of `formulas[k]` on `domain`.

    The bound is a sup norm, rounded up. It covers the weights as stored, and their evaluation
    in the network's dtype in any order of summation.

    Attributes
    ----------
    formulas
        The text of one formula for each output.
    domain
        The closed range of each input, in the order of the inputs.
    clamped
        Subexpressions whose argument could not be proved to stay inside its function's domain.
        If there are any, the claim holds wherever the formulas are defined.
    unit_bounds
        For each hidden layer, an array (units, 2) of lower and upper bounds on the values that
        enter its activations, throughout `domain`.
    """

    formulas: tuple[str, ...]
    domain: Mapping[str, tuple[float, float]]
    error_bounds: tuple[float, ...]
    evidence: Evidence
    clamped: tuple[str, ...] = ()
    unit_bounds: tuple[Floats, ...] | None = field(default=None, repr=False, compare=False)

    @property
    def error_bound(self) -> float:
        """The bound that holds for every output."""
        return max(self.error_bounds)
