"""Compile each formula's floating-point code to an absolute error, and add layers that decode it.

`checker.decoder` defines the code and the decoder, and has their lemma.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from netwright.checker.decoder import code, decoded, decoder_layers
from netwright.checker.untrusted import Rejected
from netwright.compiler.algebra import signed_range
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.search import attempt
from netwright.formula.expr import Expr, add, call, constant, multiply
from netwright.formula.parser import parse
from netwright.formula.ranges import Ranges
from netwright.network.network import Layer
from netwright.rigor.conversion import from_checker
from netwright.rigor.interval import Interval, float_bounds


@dataclass(frozen=True)
class _Output:
    """The band's centre is `factor` times the root: `scale` times a value up to 4^`steps`.

    It may err by a share `rtol` of itself. `logarithm` is that of the root's size.
    """

    root: Expr
    span: Interval
    logarithm: Expr
    factor: Fraction
    scale: float
    steps: int
    rtol: Fraction

    @property
    def code(self) -> Expr:
        def parsed(text: str, names: Mapping[str, Expr]) -> Expr:
            return parse(text, names)[0]

        shift = call("log", constant(self.factor / Fraction(abs(self.scale))))
        return code(parsed, add([(self.logarithm, 1), (shift, 1)]), self.steps)


def compile_decoded(request: Request, spans: Sequence[Interval]) -> Compiled | None:
    """A network inside the band, if every root keeps one sign within its proved `spans`."""
    found = (_output(request, *each) for each in zip(request.roots, spans, strict=True))
    outputs = [each for each in found if each]
    if len(outputs) < len(spans) or (request.depth or math.inf) < 3:
        return None
    if sum(each.steps for each in outputs) > (request.width or math.inf):
        return None
    eps = Fraction(float(np.finfo(request.dtype).eps))
    roundings = [(each.steps + 4) * eps for each in outputs]
    room = min(o.rtol / (1 + o.rtol) - r for o, r in zip(outputs, roundings, strict=True))
    if room <= 0:
        return None
    tol, depth = float_bounds(room / 3)[0], request.depth and request.depth - 2
    codes = [output.code for output in outputs]
    coder = attempt(replace(request.absolute(tol), roots=codes, side=None, depth=depth))
    try:
        return coder and _with_decoder(coder, outputs)
    except Rejected:
        return None


def _output(request: Request, root: Expr, span: Interval) -> _Output | None:
    if not (span.clearance > 0 and np.isfinite(span.magnitude)):
        return None
    sign, info = 1 if span.lo > 0 else -1, np.finfo(request.dtype)
    factor = 1 + sign * request.shift * Fraction(request.rtol)
    least, largest = Fraction(float(span.clearance)), Fraction(float(span.magnitude))
    if not float(info.tiny) * 2.0**16 / float(info.eps) < least <= largest < float(info.max) / 256:
        return None
    scale = Fraction(2) ** (math.frexp(float_bounds(least * factor)[0])[1] - 1)
    steps = 1
    while scale * 4**steps < largest * factor:
        steps += 1
    if (logarithm := log_size(root, request.ranges)) is None:
        return None
    rtol = request.reach * Fraction(request.rtol) / factor
    return _Output(root, span, logarithm, factor, sign * float(scale), steps, rtol)


def _with_decoder(coder: Compiled, outputs: list[_Output]) -> Compiled:
    (*hidden, last), steps = coder.layers, [each.steps for each in outputs]
    hinges, sums = decoder_layers([each.scale for each in outputs], steps, last.bias.dtype)
    layers = (*hidden, Layer(last.weight, last.bias), Layer(*hinges), Layer(*sums, "identity"))
    growth, units = decoded(np.array(coder.error_bounds), steps, last.bias.dtype)
    errors = (
        (from_checker(growth[k]) * each.factor - 1) * each.span for k, each in enumerate(outputs)
    )
    unit_bounds = (*coder.unit_bounds, *(np.column_stack([each.lo, each.hi]) for each in units))
    if proof := coder.proof:
        row = proof.witness.row
        for each in outputs:
            row(each.root)  # for the trees of its ranges
        proof = proof.updated(
            decoder=[[row(o.logarithm), o.scale, str(o.factor), o.steps] for o in outputs]
        )
    return Compiled(layers, tuple(float(e.magnitude) for e in errors), unit_bounds, proof=proof)


def log_size(node: Expr, ranges: Ranges) -> Expr | None:
    """log |node|, with products and powers taken apart; None unless it is proved never zero."""
    if node.op == "exp":
        return node.args[0]
    if node.op == "abs":
        return log_size(node.args[0], ranges)
    if node.op == "add" and len(node.args) == 1 and node.numbers[0]:
        inner, factor = log_size(node.args[0], ranges), call("log", constant(abs(node.numbers[0])))
        return inner and add([(inner, 1), (factor, 1)])
    if node.op == "mul":
        parts = [(part, p) for base, p in node.terms if (part := log_size(base, ranges))]
        if len(parts) == len(node.args):
            return add(parts)
    if node.op == "pow" and (inner := log_size(node.args[0], ranges)):
        return multiply([(inner, 1), (node.args[1], 1)])
    span = signed_range(node, ranges)
    if not span.clearance > 0:
        return None
    return call("log", add([(node, 1 if span.lo > 0 else -1)]))
