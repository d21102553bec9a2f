"""Formulas with the text that they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netwright.errors import InputError
from netwright.formula.expr import Expr, constant, variable
from netwright.formula.parser import check_length, parse


@dataclass(frozen=True)
class Formula:
    """One parsed formula."""

    text: str
    root: Expr
    spans: dict[Expr, slice]

    @staticmethod
    def parse(text: str, box: Mapping[str, tuple[float, float]]) -> "Formula":
        """Read `text`. A variable whose range has zero width is that constant."""
        if text.startswith("<") and text.endswith(">"):  # as a certificate names such a source
            raise InputError(
                f"there is no formula to check: {text:.70} is a Python function or a table, "
                "known only by its values; give a formula to compare with"
            )
        names = {k: constant(lo) if lo == hi else variable(k) for k, (lo, hi) in box.items()}
        return Formula(text, *parse(text, names))

    def quote(self, node: Expr) -> str:
        """A subexpression as it was written, shortened to fit in a message."""
        words = " ".join(self.text[self.spans[node]].split())
        return words if len(words) <= 100 else f"{words[:60]} ... {words[-30:]}"


def parse_all(texts: Sequence[str], box: Mapping[str, tuple[float, float]]) -> list[Formula]:
    """The formulas of one network, which share the limit on length."""
    if not texts:
        raise InputError("there is no formula; give at least one")
    check_length(sum(map(len, texts)))
    return [Formula.parse(text, box) for text in texts]
