"""The old table of functions of one argument, until its importers have moved."""

from netwright.formula.operators import OPERATORS

FUNCTIONS = {name: row for name, row in OPERATORS.items() if row.arity == 1 and not row.branches}
