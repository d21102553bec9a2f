"""What a search knows when it stops, and what a verification answers."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line reads this module for its help, without NumPy
    from netwright.arrays import Floats

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Bracket:
    """The maximum of some quantity over a box is proved to be at most `upper`.

    It is about `seen` at `point`, a value for every input; the caller proves that figure itself.
    """

    seen: float
    upper: float
    point: "Floats"


class Verdict(StrEnum):
    """Whether a claim was proved, refuted at a point, or left undecided."""

    PROVED = "proved"
    REFUTED = "refuted"
    UNDECIDED = "undecided"


@dataclass(frozen=True, kw_only=True)
class Verification:
    """A verdict on a model's exact real function, and on its evaluation in its own types.

    It is "proved" only if the first is proved and a search of the second finds no failure.

    Attributes
    ----------
    error_lower, error_upper
        Proved bounds on the exact function's largest error over the box; the upper one may be
        infinite. For a property they bound its largest violation, which is negative where it holds.
    witness
        If refuted, or if it `fails_by_rounding`, a point that shows it, in the order of the inputs.
    witness_outputs
        For a property, the outputs at the witness, as evaluated in the file's own types.
    witness_miss
        Positive if a property with equalities is refuted by continuity: a real point beside the
        witness is proved to meet them, and the witness itself misses no condition by more.
    rounding_covered
        Whether the proof also holds for every evaluation in the file's dtype.
    fails_by_rounding
        Whether the witness is one of evaluation, and none was found for the exact function. The
        verdict is undecided if that depends on the runtime, as on its order of summation.
    output
        The output that the figures are for, where there is one.
    evaluation_error
        The largest error that sampling found when evaluating in the network's own dtype, where
        that was tried. It is an estimate, and differs from the exact error by rounding.
    claims
        For a certificate with a side or a relative claim, the verdict on "error_bounds" and on
        "side", "rtol" or "side_and_rtol". The figures above are for the first; `verdict` is the
        worst of the two.
    method
        "proof" if the checker replayed the certificate's proof, which seeks no lower bound on the
        error; otherwise "search".
    proof_failure
        Why the certificate's proof did not check, if it was tried. The verdict is then not proved.
    timed_out
        Whether a property is undecided because the time ran out.
    """

    verdict: Verdict
    error_lower: float
    error_upper: float
    witness: tuple[float, ...] | None = None
    witness_outputs: tuple[float, ...] | None = None
    witness_miss: float = 0.0
    rounding_covered: bool = False
    fails_by_rounding: bool = False
    output: int | None = None
    evaluation_error: float | None = None
    claims: dict[str, Verdict] | None = None
    method: str = "search"
    proof_failure: str | None = None
    timed_out: bool = False
