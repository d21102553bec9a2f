"""The band around a formula that a network must stay in."""

import numbers
from dataclasses import dataclass
from fractions import Fraction

from netwright.errors import InputError
from netwright.formula.box import checked_tolerance
from netwright.network.certificate import Side, checked_side
from netwright.rigor.interval import Interval, quiet


@dataclass(frozen=True)
class Band:
    """|net - f| <= `tol` + `rtol`·|f|; with a `side`, net - f also keeps that sign."""

    tol: float
    rtol: float = 0.0
    side: Side | None = None

    @property
    def shift(self) -> Fraction:
        """The band's centre is f + shift·(tol + rtol·|f|)."""
        return Fraction(self.side.sign, 2) if self.side else Fraction(0)

    @property
    def reach(self) -> Fraction:
        """The band's edges lie reach·(tol + rtol·|f|) from its centre."""
        return 1 - abs(self.shift)

    @quiet
    def allowed(self, values: Interval) -> Interval:
        """Enclose tol + rtol·|f|, for f among `values`."""
        return abs(values) * self.rtol + self.tol


def checked_band(tol: object, rtol: object, side: object) -> Band:
    if rtol is None:
        if tol is None:
            raise InputError("give the error allowed: --tol T, --rtol R, or both")
        return Band(checked_tolerance(tol), 0.0, checked_side(side))
    if (
        isinstance(rtol, bool)
        or not isinstance(rtol, numbers.Real)
        or rtol <= 0
        or not (rtol < 1 and float(rtol) > 0)
    ):
        raise InputError(
            f"the relative tolerance must lie between 0 and 1, as 0.01 for 1%, not {rtol!r:.40}"
        )
    is_zero = tol is None or (isinstance(tol, numbers.Real) and tol == 0)
    return Band(0.0 if is_zero else checked_tolerance(tol), float(rtol), checked_side(side))
