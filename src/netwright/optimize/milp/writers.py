"""A program as the text of a free MPS file or a CPLEX LP file, with every number in full.

Only what HiGHS, SCIP, Gurobi, CBC and GLPK all read alike is used, with one exception: a
maximising MPS file needs an OBJSENSE section, which CBC ignores and GLPK rejects.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.optimize.milp.program import Program

_TERMS = 4  # on a line of an LP file, which some readers end at 560 characters


@dataclass(frozen=True)
class Objective:
    """One cost for each column. All are zero in a file that holds the constraints alone."""

    costs: Floats
    maximise: bool = False


def mps_lines(program: Program, names: Sequence[str], objective: Objective) -> Iterator[str]:
    """`names` are those of all columns."""
    yield "NAME netwright FREE"  # without the last word, CBC guesses the format line by line
    if objective.maximise:
        yield from ("OBJSENSE", "    MAX")
    yield from ("ROWS", " N obj")
    sides = program.sides.tolist()
    for row, (lo, hi) in enumerate(sides):
        yield f" {'E' if lo == hi else 'L'} {_row(row)}"
    yield "COLUMNS"
    matrix = program.matrix.tocsc()
    for column, (name, cost) in enumerate(zip(names, objective.costs.tolist(), strict=True)):
        span = slice(*matrix.indptr[column : column + 2])
        if program.integer[column]:
            yield " MARKER 'MARKER' 'INTORG'"
        if cost or span.start == span.stop:  # a column exists only if it is named here
            yield f" {name} obj {cost!r}"
        for row, value in zip(matrix.indices[span], matrix.data[span].tolist(), strict=True):
            yield f" {name} {_row(row)} {value!r}"
        if program.integer[column]:
            yield " MARKER 'MARKER' 'INTEND'"
    yield "RHS"
    yield from (f" RHS_V {_row(row)} {hi!r}" for row, (_, hi) in enumerate(sides) if hi)
    yield "BOUNDS"
    for name, (lo, hi), binary in zip(names, program.bounds.tolist(), program.binary, strict=True):
        if binary:
            yield f" BV BOUND {name}"
        elif hi == np.inf:
            yield f" FR BOUND {name}"
        elif lo == hi:
            yield f" FX BOUND {name} {lo!r}"
        else:
            yield from (f" LO BOUND {name} {lo!r}", f" UP BOUND {name} {hi!r}")
    yield "ENDATA"


def lp_lines(program: Program, names: Sequence[str], objective: Objective) -> Iterator[str]:
    """`names` are those of all columns."""

    def total(columns: Ints, values: Floats) -> str:
        # GLPK rejects a sum with no term, in the objective as in a row.
        pairs = list(zip(columns.tolist(), values.tolist(), strict=True)) or [(0, 0.0)]
        terms = [f"{value:+} {names[column]}" for column, value in pairs]
        return "\n  ".join(" ".join(terms[k : k + _TERMS]) for k in range(0, len(terms), _TERMS))

    yield "maximize" if objective.maximise else "minimize"
    matrix = program.matrix
    unused = np.bincount(matrix.indices, minlength=len(names)) == 0
    listed = np.flatnonzero((objective.costs != 0) | unused)
    yield f" obj: {total(listed, objective.costs[listed])}"
    yield "subject to"
    for row, (lo, hi) in enumerate(program.sides.tolist()):
        span = slice(*matrix.indptr[row : row + 2])
        terms = total(matrix.indices[span], matrix.data[span])
        yield f" {_row(row)}: {terms} {'=' if lo == hi else '<='} {hi!r}"
    yield "bounds"
    for name, (lo, hi), binary in zip(names, program.bounds.tolist(), program.binary, strict=True):
        if hi == np.inf:
            yield f" {name} free"
        elif not binary:
            yield f" {name} = {lo!r}" if lo == hi else f" {lo!r} <= {name} <= {hi!r}"
    # CBC takes the short headings bin and gen for names, and then solves the relaxation.
    general = program.integer & ~program.binary
    for heading, members in (("binary", program.binary), ("general", general)):
        if members.any():
            yield heading
            yield from (f" {names[column]}" for column in np.flatnonzero(members).tolist())
    yield "end"


def _row(number: int) -> str:
    return f"_row_{number + 1}"
