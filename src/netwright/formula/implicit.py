"""The root of an equation as a node. `checker.implicit` defines it, and has its enclosures.

The node's arguments are the two ends and then the parameters, and its op holds the template of the
equation, as `checker.equations` describes.
"""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.checker import equations, formulas
from netwright.checker.implicit import KINDS, narrowed
from netwright.errors import InputError
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, add, call, constant, multiply, variable, walk
from netwright.formula.operators import Operator, Tabulated
from netwright.rigor.conversion import jet_from_checker, jet_to_checker
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet

_EVALUATIONS = 24  # of the equation, about, for one enclosure of its root
_unknowns = itertools.count()


class Equation(Tabulated):
    """The op of a root, or of another of the `KINDS`. `unknown` is a name for messages and text."""

    unknown = "s"

    @property
    def kind(self) -> str:
        return self.partition(" ")[0]

    @property
    def template(self) -> Expr:
        return _template(self.partition(" ")[2])

    @property
    def checked(self) -> formulas.Equation:
        """The same equation in a graph of the checker."""
        return _checked(self)

    @property
    def operator(self) -> Operator:
        return _operator(self)

    def of_kind(self, kind: str) -> "Equation":
        return Equation(f"{kind} {self.partition(' ')[2]}")

    def sample(self, *operands: Floats) -> Floats:
        """The residual on floats, given the unknown and then the parameters."""
        return sample(self.template, {_Builder.slot(k): x for k, x in enumerate(operands)})


class _Builder:
    """The constructors of `checker.equations`, for this graph."""

    constant, add, multiply = staticmethod(constant), staticmethod(add), staticmethod(multiply)

    @staticmethod
    def slot(number: int) -> Expr:
        return variable(f"#{number}")

    @staticmethod
    def rebuild(op: str, args: Sequence[Expr], numbers: Sequence[Fraction]) -> Expr:
        if op in ("add", "mul"):
            return (add if op == "add" else multiply)(zip(args, numbers, strict=True))
        return Expr(Equation(op) if op.partition(" ")[0] in KINDS else op, (*args,), (*numbers,))

    @staticmethod
    def nodes(root: Expr) -> list[Expr]:
        return walk([root])


_BUILDER: Any = _Builder()


def unknown() -> Expr:
    """A variable that no node holds yet, for `solve`."""
    return variable(f"#unknown {next(_unknowns)}")


def solve(residual: Expr, unknown: Expr, lo: Expr, hi: Expr, name: str = "s") -> Expr:
    """The value of `unknown` between `lo` and `hi` at which `residual` is zero."""
    if unknown.name not in residual.variables:
        raise InputError(f"the equation does not contain {name}; name its unknown after it")
    if unknown.name in lo.variables | hi.variables:
        raise InputError(f"the range of {name} depends on {name}; give ends that are free of it")
    if cases := equations.cases(_BUILDER, residual, unknown):
        return call("where", cases[0], *(solve(f, unknown, lo, hi, name) for f in cases[1:]))
    template, parameters = equations.separated(_BUILDER, residual, unknown)
    if any(node.operator.is_piecewise for node in walk([template])):
        raise InputError(
            f"the equation has a branch that depends on {name}, so it may jump; write that part "
            "with max, min and abs, or put the condition outside solve"
        )
    # The order of the parameters does not depend on which unknown was used.
    ordered = sorted(parameters, key=lambda node: node.key)
    slots = {_Builder.slot(k): k for k in range(len(ordered) + 1)}
    places = [_Builder.slot(0), *(_Builder.slot(ordered.index(p) + 1) for p in parameters)]
    template = equations.substituted(_BUILDER, template, places)
    op = Equation(equations.op_of(_BUILDER, "solve", template, slots))
    op.unknown = name
    return Expr(op, (lo, hi, *ordered))


def is_root(node: Expr) -> bool:
    return isinstance(node.op, Equation) and node.op.kind == "solve"


def equation_of(root: Expr) -> Equation:
    assert isinstance(root.op, Equation)
    return root.op


def residual(root: Expr, s: Expr) -> Expr:
    """The left side less the right side of a root's equation, at s."""
    node: Expr = equations.substituted(_BUILDER, equation_of(root).template, [s, *root.args[2:]])
    return node


def bracket(root: Expr) -> list[Expr]:
    """Nodes that show a root to be defined: "unique", HI − LO, F(LO) and F(HI)."""
    unique, (lo, hi) = Expr(equation_of(root).of_kind("unique"), root.args), root.args[:2]
    return [unique, add([(hi, 1), (lo, -1)]), residual(root, lo), residual(root, hi)]


def exponents(root: Expr, s: Expr) -> dict[Expr, Expr]:
    """Each exponential in the template of a root, with its argument at s."""
    return equations.exponents(_BUILDER, equation_of(root).template, [s, *root.args[2:]])


def least_cap(root: Expr, power: Expr, spans: Sequence[Interval]) -> int | None:
    """The least whole number above which the argument of an exponential keeps F from zero.

    `power` is in the template, and `spans` hold the root and the parameters.
    """
    caps = np.arange(-700.0, 700.0)
    given = {_Builder.slot(k): span for k, span in enumerate(spans)}
    given[power] = power.operator.enclose(Interval(caps, np.inf))
    is_clear = enclose(equation_of(root).template, given).clearance > 0
    return int(caps[is_clear.argmax()]) if is_clear.any() else None


def secant(root: Expr, x: Expr, caps: Mapping[Expr, int], negative: list[Expr] | None) -> Expr:
    """F(x)/(x − root), with `caps` on the arguments of some exponentials in F's template.

    If it is said which of the root and its parameters are `negative`, F is taken in logarithms.
    """
    template = equations.capped(_BUILDER, equation_of(root).template, caps)
    slots = {_Builder.slot(k): k for k in range(len(root.args) - 1)}
    if negative is not None:
        operands = [root, *root.args[2:]]
        below = {slot for slot, k in slots.items() if operands[k] in negative}
        template = equations.logarithmic(_BUILDER, template, below)
    op = Equation(equations.op_of(_BUILDER, "secant", template, slots))
    return Expr(op, (x, root, *root.args[2:]))


@lru_cache(maxsize=256)
def _template(table: str) -> Expr:
    nodes: list[Expr] = []
    for op, args, numbers in json.loads(table):
        if op == "slot":
            nodes.append(_Builder.slot(int(numbers[0])))
        else:
            nodes.append(_Builder.rebuild(op, [nodes[k] for k in args], [*map(Fraction, numbers)]))
    return nodes[-1]


@lru_cache(maxsize=256)
def _checked(op: Equation) -> formulas.Equation:
    return formulas.Graph(0).equation(op, len(op.template.variables) + 1)


@lru_cache(maxsize=256)
def _operator(op: Equation) -> Operator:
    def expand(*args: Jet) -> Jet:
        jets, order = list(map(jet_to_checker, args)), max(arg.order for arg in args)
        return jet_from_checker(KINDS[op.kind](op.checked, jets, order))

    def on_intervals(*args: Interval) -> Interval:
        return expand(*(Jet([arg], 0) for arg in args))[0]

    def ball(*args: Any) -> Any:
        ends = [(float(arg.lower()), float(arg.upper())) for arg in args]
        value = on_intervals(*(Interval(*np.nextafter(pair, [-np.inf, np.inf])) for pair in ends))
        return arb(float(value.lo)).union(arb(float(value.hi)))

    calls = sum(node.operator.arb_calls(*node.numbers) for node in walk([op.template]))
    return Operator(
        name=op.kind,
        arity=len(op.template.variables) + 1,
        sample=partial(_SAMPLERS[op.kind], op),
        enclose=on_intervals,
        expand=expand,
        ball=ball,
        arb_calls=lambda: _EVALUATIONS * (1 + calls),
        has_kinks=any(node.operator.has_kinks for node in walk([op.template])),
    )


@quiet
def _search(g: Callable[[Floats, Any], Floats], ends: Floats) -> tuple[Floats, Any]:
    """Roots between `ends` (2, n), and where the signs differ. Elsewhere it is the better end."""
    values = np.array([np.broadcast_to(g(end, ...), end.shape) for end in ends], np.float64)
    signs = np.where(values[1] >= values[0], 1.0, -1.0)
    values *= signs
    is_crossed = (values[0] <= 0) & (values[1] >= 0)
    ends = np.where(values[0] >= 0, ends[0], np.where(values[1] <= 0, ends[1], ends))
    return narrowed(lambda x, k: g(x, k) * signs[k], ends, values)[0], is_crossed


def bracketed_root(function: Callable[[Any], Any], lo: Any, hi: Any) -> Floats:
    """A zero of a function on floats or arrays; NaN where its signs at the two ends agree."""
    with np.errstate(all="ignore"):
        shape = np.broadcast_shapes(np.shape(lo), np.shape(hi), np.shape(function(np.array(lo))))
    ends = np.array([np.broadcast_to(end, shape).ravel() for end in (lo, hi)], np.float64)
    points = ends[0].copy()

    def g(x: Floats, k: Any) -> Floats:
        points[k] = x  # the function holds its parameters, so it takes all points at once
        values = np.broadcast_to(function(points.reshape(shape)), shape)
        return np.asarray(values.ravel()[k], np.float64)

    roots, is_crossed = _search(g, ends)
    return np.reshape(np.where(is_crossed, roots, np.nan), shape)


def _sample_root(op: Equation, *args: Floats) -> Floats:
    shape = np.broadcast_shapes(*map(np.shape, args))
    lo, hi, *parameters = (np.broadcast_to(arg, shape).ravel() for arg in args)
    roots, _ = _search(lambda x, k: op.sample(x, *(p[k] for p in parameters)), np.array([lo, hi]))
    return np.reshape(roots, shape)


def _sample_secant(op: Equation, x: Floats, root: Floats, *parameters: Floats) -> Floats:
    """Near the root, where the quotient is mostly rounding, it gives NaN."""
    step = x - root
    return np.where(abs(step) > 1e-9 * abs(x), op.sample(x, *parameters) / step, np.nan)


_SAMPLERS: dict[str, Callable[..., Floats]] = {
    "solve": _sample_root,
    "unique": lambda op, *args: np.ones(np.broadcast_shapes(*map(np.shape, args))),
    "secant": _sample_secant,
}


# A number of which only a range is known: what a network has computed on its way to a root.


class _Iterate(Tabulated):
    @property
    def operator(self) -> Operator:
        return _ITERATE


def iterate(label: int, span: Interval, inputs: Sequence[Expr]) -> Expr:
    """Any number in `span`. The `inputs` only mark it as varying, and seed its samples."""
    numbers = Fraction(label), Fraction(float(span.lo)), Fraction(float(span.hi))
    return Expr(_Iterate("iterate"), tuple(inputs), numbers)


def _sample_iterate(label: Fraction, lo: Fraction, hi: Fraction, *inputs: Floats) -> Floats:
    """Scattered values, of which a third lie at each end."""
    phase = sum(np.frexp(x)[0] * (k + np.pi) + np.frexp(x)[1] for k, x in enumerate(inputs))
    share = np.clip(3 * (np.asarray(phase) * 7919.37 % 1) - 1, 0, 1)
    return np.asarray(float(lo) * (1 - share) + float(hi) * share)


def _enclose_iterate(label: Fraction, lo: Fraction, hi: Fraction, *inputs: Interval) -> Interval:
    shape = np.broadcast_shapes(*(x.lo.shape for x in inputs))
    return Interval(float(lo), float(hi)).broadcast(shape)


def _expand_iterate(label: Fraction, lo: Fraction, hi: Fraction, *inputs: Jet) -> Jet:
    return Jet([_enclose_iterate(label, lo, hi, *(x[0] for x in inputs))], inputs[0].order)


_ITERATE = Operator(
    name="iterate",
    parameters=3,
    sample=_sample_iterate,
    enclose=_enclose_iterate,
    expand=_expand_iterate,
    ball=lambda *_: arb.nan(),
    has_kinks=True,  # so it is no function of its arguments to a spline
)
