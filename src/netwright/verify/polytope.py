"""A box cut by half-spaces, and the simplex method on it in exact arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from netwright.circuit.circuit import Exact, exact

# Key 0 holds the constant, and key k the coefficient of variable k.
Form: TypeAlias = Mapping[int, Exact]

ZERO, ONE = exact(0), exact(1)


def combine(terms: Sequence[tuple[Form, Exact]]) -> Form:
    """Σ weight · form, without the coefficients that cancel."""
    total: dict[int, Exact] = {}
    for form, weight in terms:
        for key, value in form.items():
            total[key] = total.get(key, ZERO) + weight * value
    return {key: value for key, value in total.items() if value}


@dataclass(frozen=True)
class Polytope:
    """Where every one of `rows` is ≥ 0, seen from one vertex. It is never empty.

    Row k - 1 is the quantity numbered k, and the first quantities are the coordinates. A row is a
    form in the quantities that are zero at the vertex, so its constant is its value there.
    """

    rows: tuple[Form, ...]

    @staticmethod
    def box(widths: Sequence[Exact]) -> "Polytope":
        """Coordinate k runs from 0 to `widths[k - 1]`."""
        floors = [{k: ONE} for k in range(1, len(widths) + 1)]
        return Polytope((*floors, *({0: w, k: -ONE} for k, w in enumerate(widths, start=1))))

    def value(self, form: Form) -> Exact:
        """A form in the coordinates, at the vertex."""
        return sum((c * self.rows[k - 1].get(0, ZERO) if k else c for k, c in form.items()), ZERO)

    def where(self, form: Form) -> "Polytope":
        """The part where a form is ≥ 0, as it must be at the vertex."""
        return Polytope((*self.rows, self._row(form)))

    def highest(self, form: Form) -> "Polytope":
        """The same set, from a vertex where a form is largest. Bland's rule prevents cycling."""
        rows = [*self.rows, self._row(form)]
        while rising := [k for k, gain in rows[-1].items() if k and gain > 0]:
            freed = min(rising)
            _, stop = min(
                (row.get(0, ZERO) / -row[freed], k)
                for k, row in enumerate(rows[:-1], start=1)
                if row.get(freed, ZERO) < 0
            )
            nothing = combine([(rows[stop - 1], ONE), ({stop: ONE}, -ONE)])
            rows = [
                combine([(row, ONE), (nothing, -row[freed] / nothing[freed])])
                if freed in row
                else row
                for row in rows
            ]
        return Polytope(tuple(rows[:-1]))

    def _row(self, form: Form) -> Form:
        return combine([(self.rows[k - 1] if k else {0: ONE}, c) for k, c in form.items()])
