"""Symmetries that can be read off an expression."""

from netwright.formula.evaluate import evaluate
from netwright.formula.expr import Expr
from netwright.formula.functions import FUNCTIONS


def parity(node: Expr, base: Expr) -> int:
    """1 if `node`, a function of `base` alone, is even in it; -1 if odd; 0 if neither is seen."""
    return evaluate([node], {base: -1}, _step)[0]


def _step(node: Expr, args: list[int]) -> int:
    if all(arg == 1 for arg in args):
        return 1
    if 0 in args:
        return 0
    if node.op == "add":
        return 0 if 1 in args else -1
    if node.op == "mul":
        powers = [p for arg, p in zip(args, node.numbers, strict=True) if arg < 0]
        return 0 if any(p.denominator > 1 for p in powers) else -1 if sum(powers) % 2 else 1
    return FUNCTIONS[node.op].parity if node.op in FUNCTIONS else 0
