"""A term as a compiled network in big-M form, with a slack of its certified error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from netwright.compiler.compile import compile
from netwright.errors import NetwrightError
from netwright.formula import writing
from netwright.formula.evaluate import evaluate
from netwright.formula.expr import Expr
from netwright.optimize.milp.encoding import encode
from netwright.optimize.milp.program import Program
from netwright.optimize.models.linear import Rows
from netwright.optimize.models.tubes import SIGNS
from netwright.rigor.interval import Interval

_MOST_BINARIES = 500  # of one term; no solver gets through more in big-M form


@dataclass(frozen=True)
class Deep:
    """The column of `program` that follows its inputs is within `error` of the term."""

    program: Program
    error: float

    def add(self, rows: Rows, inputs: Sequence[int], output: int, sides: Sequence[int]) -> None:
        program, columns = self.program, list(inputs)
        kinds = zip(program.bounds.tolist(), program.integer.tolist(), strict=True)
        for (lo, hi), is_integer in list(kinds)[len(inputs) :]:
            columns += rows.columns(1, lo, hi, integer=is_integer)
        rows.add_matrix(program.matrix, program.sides, columns)
        for side in sides:
            rows.add([(output, SIGNS[side]), (columns[len(inputs)], -SIGNS[side])], lo=-self.error)


def compiled(function: Expr, box: Interval, allowed: float) -> Deep | None:
    """None if no network is found that a solver can resolve. `box` is in the names' order."""
    ranges = zip(box.lo.tolist(), box.hi.tolist(), strict=True)
    return _compiled(function, tuple(zip(sorted(function.variables), ranges, strict=True)), allowed)


@lru_cache(maxsize=32)
def _compiled(
    function: Expr, box: tuple[tuple[str, tuple[float, float]], ...], allowed: float
) -> Deep | None:
    try:
        text = evaluate([function], {}, _written)[0].words
        # The slack doubles the network's error.
        network = compile(text, dict(box), allowed / 2, minimize="switching")
        if (network.switching or 0) > _MOST_BINARIES:
            return None
        encoded = encode(network, encoding="big-m")
    except NetwrightError:
        return None
    return Deep(encoded.program, encoded.error_bounds[0]) if encoded.error_bounds else None


def _written(node: Expr, args: list[writing.Text]) -> writing.Text:
    numbers = list(map(writing.number, node.numbers))
    match node.op:
        case "var":
            return writing.Text(node.name)
        case "const":
            return numbers[0]
        case "add":
            return writing.total(*map(writing.product, numbers, args))
        case "mul":
            return writing.product(*map(writing.power, args, numbers))
        case "xlogx":
            return writing.product(args[0], writing.call("log", args[0]))
    return writing.call(node.op, *args)
