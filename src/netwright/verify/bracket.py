"""What a search knows when it stops."""

from dataclasses import dataclass

from netwright.arrays import Floats


@dataclass(frozen=True)
class Bracket:
    """The maximum of some quantity over a box is proved to be at most `upper`.

    It is about `seen` at `point`, a value for every input; the caller proves that figure itself.
    """

    seen: float
    upper: float
    point: Floats
