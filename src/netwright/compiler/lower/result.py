"""A count of linear pieces, and the units that it forces at each depth."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from flint import fmpz

from netwright.arguments import whole_number

Norm: TypeAlias = Literal["sup", "l2", "l1"]
Line: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class LowerBound:
    """Every continuous piecewise-linear function within `tol` has at least `pieces` on a line.

    Attributes
    ----------
    norm
        "sup" is the largest error on the domain. "l2" is the root mean square and "l1" the mean
        absolute error, under the uniform probability measure on the domain.
    output
        The index of the formula that needs these pieces.
    line
        The ends of a segment, in the order of the inputs. In the sup norm the pieces lie on it;
        in the others, on some line parallel to it.
    """

    pieces: int
    tol: float
    norm: Norm
    output: int
    line: Line

    def units_at_least(self, depth: int) -> int:
        """The fewest units of any ReLU network within `tol` that has at most `depth` hidden layers.

        The network is evaluated in exact arithmetic, and its weights may be any reals.

        On each piece that the earlier layers leave of a line, a unit's input is affine and changes
        sign at most once. So layers of n₁, n₂, ... units give at most Π(nₗ + 1) pieces, and for a
        given total that product is largest when the layers differ by at most one unit.

        References
        ----------
        Venturi (2021), Theorem 1.6; Wu (2024), Deep Neural Networks, Theorem 2.
        """
        layers = min(checked_depth(depth), self.pieces.bit_length())
        factor = int(fmpz(self.pieces).root(layers))
        wider = 0
        while (factor + 1) ** wider * factor ** (layers - wider) < self.pieces:
            wider += 1
        return layers * (factor - 1) + wider


def checked_depth(depth: object) -> int:
    return whole_number(depth, "the depth", 1)
