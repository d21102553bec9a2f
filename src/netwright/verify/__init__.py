"""The second opinion: what any network computes, independent of how it was made."""

from typing import TYPE_CHECKING

from netwright.lazy import lazy_names
from netwright.verify.outcome import Verdict, Verification

if TYPE_CHECKING:
    from netwright.verify.formulas import check_certificate, check_formula
    from netwright.verify.inspection import Inspection, inspect
    from netwright.verify.pieces import count_pieces
    from netwright.verify.properties import check_property

__all__ = [
    "Inspection",
    "Verdict",
    "Verification",
    "check_certificate",
    "check_formula",
    "check_property",
    "count_pieces",
    "inspect",
]

_HOMES = {
    "Inspection": "inspection",
    "check_certificate": "formulas",
    "check_formula": "formulas",
    "check_property": "properties",
    "count_pieces": "pieces",
    "inspect": "inspection",
}

__getattr__ = lazy_names(__name__, _HOMES)
