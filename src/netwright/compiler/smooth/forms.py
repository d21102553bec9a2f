"""Affine forms with rational coefficients, and the curves that read them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from netwright.formula.expr import Expr
from netwright.rigor.interval import ZERO, Interval, round_up


@dataclass(frozen=True, eq=False)
class Signal:
    """A real function of the inputs, with values in `values`: an input, or a `Curve`."""

    values: Interval


@dataclass(frozen=True)
class Form:
    """A quantity that is within `slip` of `constant` + Σ coefficient·signal."""

    terms: dict[Signal, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)
    slip: float = 0.0

    @property
    def values(self) -> Interval:
        total = sum((signal.values * c for signal, c in self.terms.items()), ZERO) + self.constant
        return total.widen(self.slip) if self.slip else total

    @property
    def depth(self) -> int:
        return max((s.depth for s in self.terms if isinstance(s, Curve)), default=0)

    def times(self, factor: Interval) -> "Form":
        """The product with a real number of which only an enclosure is known."""
        near = float(factor.middle)
        product = combine([(self, Fraction(near))])
        lost = float(((factor - near) * self.values).magnitude)
        return Form(product.terms, product.constant, round_up(product.slip + lost))


@dataclass(frozen=True, eq=False)
class Curve(Signal):
    """The function `body` of a quantity that lies in `span`, for which `argument` stands.

    `node` is the subexpression that it computes, if it could also be built from smaller parts.
    """

    body: Expr
    argument: Form
    span: Interval
    depth: int
    node: Expr | None = None


def combine(parts: Iterable[tuple[Form, Fraction]]) -> Form:
    """Σ coefficient·form."""
    terms: dict[Signal, Fraction] = {}
    constant, slip = Fraction(0), 0.0
    for form, scale in parts:
        for signal, c in form.terms.items():
            terms[signal] = terms.get(signal, Fraction(0)) + scale * c
        constant += scale * form.constant
        if form.slip:
            slip = round_up(slip + float(Interval.of(scale).magnitude) * form.slip)
    return Form({signal: c for signal, c in terms.items() if c}, constant, slip)
