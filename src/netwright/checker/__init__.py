"""The checker: it replays the proof in a network's file, and never searches.

It imports only the standard library, python-flint, onnx and NumPy, so this folder also runs when
copied out, as `python -m checker f.onnx`. Nothing in a proof is trusted: it only says what to try.
Each module states its lemmas. They are best read in this order:

- `untrusted`, `intervals`, `taylor`: input, limits, and arithmetic that rounds outward.
- `special`, `remainders`, `series/`, `implicit`: further functions, and the roots of equations.
- `equations`, `formulas`, `parser`: formulas as graphs.
- `conditions`, `ranges`, `identities`, `gaps`: what is proved about formulas.
- `extensions/`: branches and removable singularities.
- `gadgets/`, `steps`: the gadgets, and how their errors add up.
- `rounding`, `layers`: from a circuit to the stored weights, evaluated in floating point.
- `hinges`, `ridges`, `decoder`: networks of one hidden layer, and relative errors.
- `claim`, `files`: the whole claim, and the file.
"""

import os
from typing import TYPE_CHECKING

from .untrusted import BadFile, Rejected

if TYPE_CHECKING:
    from .claim import Claim

__all__ = ["BadFile", "Rejected", "check"]


def check(path: str | os.PathLike[str]) -> "Claim":
    """Check the proof in an ONNX file, and return the claim that it shows.

    Raises
    ------
    Rejected
        If the proof does not show the file's claim.
    BadFile
        If the file is malformed, has no proof, or is past the checker's limits.
    """
    from .claim import check_claim
    from .files import read

    layers, claim, proof = read(path)
    check_claim(layers, claim, proof)
    return claim
