"""Deep networks: replay each step's gadget on a circuit, and propagate the errors to the outputs.

A step builds a form for a node from the forms of earlier steps, its arguments. Its rule checks that
the node equals a function g of their nodes, and gives a `Lemma`. Then, by induction along the
steps, on each cell of a cover of the box the form is within `stray` of the node:

    stray(node) = Σ gain·stray(argument) + share·error + noise.

A lemma holds only while each argument's form stays in the range that the step states for it, which
is checked on the same cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from flint import fmpq

from . import equations
from .formulas import Node, cost, evaluate, walk
from .gadgets import conics, corrections, floors, folds
from .gadgets.circuit import UNIT_SIGNAL, Circuit, Form, Part, Signal, absolute, maximum, unit
from .gadgets.polylines import TwoLayers, exact_gap
from .gadgets.splines import Bend, Modulus, Spline
from .gadgets.surrogates import Distance
from .gaps import MAX_ORDER, Gap
from .identities import Facts, mirrored
from .intervals import ENTIRE, NON_NEGATIVE, ONE, Interval, above, exact, quiet, round_up
from .rounding import half_ulp
from .taylor import FUNCTIONS, Jet
from .untrusted import (
    Floats,
    Record,
    Rejected,
    at_most,
    pick,
    rational,
    real,
    reals,
    require,
    spend,
    whole,
)

MAX_LEVELS, MAX_RADIX, MAX_ARGUMENTS = 64, 100_000, 2**20
_ODD_CELLS = 128

# From enclosures of the arguments, exact and computed together, and from their errors.
Gains: TypeAlias = Callable[[Sequence[Interval], Sequence[Floats]], list[Any]]
Overreach: TypeAlias = Callable[[Sequence[Interval], Sequence[Floats]], Any]


def _never(values: Sequence[Interval], errors: Sequence[Floats]) -> float:
    return 0.0


class Lemma(NamedTuple):
    """`part` is within share·error + noise of g(signals), and g moves by at most Σ gain·error.

    It holds where its `overreach` is at most 1.
    """

    part: Part
    gains: Gains
    share: Callable[[Sequence[Interval]], Any] = lambda values: 1.0
    overreach: Overreach = _never


class Operand(NamedTuple):
    """The form of step `source`, with a range that may be known to hold whatever its error.

    If it has a `holder`, it was first summed in that always-active unit.
    """

    source: int
    signal: Signal
    is_sure: bool = True
    holder: int | None = None


class Step(NamedTuple):
    node: Node
    operands: list[Operand]
    lemma: Lemma


class Steps:
    """The inputs, as the first steps, and then those that are added."""

    def __init__(self, facts: Facts, dtype: np.dtype[Any]) -> None:
        self.facts = facts
        self.circuit = Circuit(zip(facts.box.lo, facts.box.hi, strict=True), dtype)
        inputs = zip(facts.graph.variables, self.circuit.inputs, strict=True)
        self.iterates: dict[Node, int] = {}  # each with the step that gives it its value
        self.steps = [Step(v, [], Lemma(Part(x.form), constant_gains([]))) for v, x in inputs]

    @quiet
    def add(self, record: Record, gap: Floats | float | None = None) -> Step:
        """A builder that has just bounded a spline's `gap` may pass it. A proof cannot."""
        at_most(len(record["args"]), MAX_ARGUMENTS, "arguments of a step")
        spend(500 + 100 * len(record["args"]))
        facts, rule = self.facts, record["rule"]
        node, sources = facts.define(facts.node(record["node"])), record["args"]
        args = [pick(self.steps, source) for source in sources]
        signals = [Signal(arg.lemma.part.form, -np.inf, np.inf) for arg in args]
        operands = list(map(Operand, sources, signals))
        if rule not in AFFINE:
            stated = zip(operands, record["ranges"], strict=True)
            operands = [self._stated(operand, *ends) for operand, ends in stated]
        nodes = [arg.node for arg in args]
        gadget = _Gadget(facts, self.circuit, node, nodes, operands, record, gap, self.iterates)
        lemma = RULES[rule](gadget)
        if record.get("named") and lemma.part.form.terms:
            form = self.circuit.name(lemma.part.form)
            lemma = lemma._replace(part=replace(lemma.part, form=form))
        self.steps.append(Step(node, operands, lemma))
        return self.steps[-1]

    def _stated(self, operand: Operand, lo: Any, hi: Any, is_held: Any) -> Operand:
        signal = Signal(operand.signal.form, real(lo), real(hi))
        require(signal.lo <= signal.hi, "a stated range is empty")
        if not is_held:
            reach = self.circuit.range_over_inputs(signal.form) or ENTIRE
            return Operand(operand.source, signal, reach.is_within(signal.span))
        start, width = exact(signal.lo), above(exact(signal.hi) - exact(signal.lo))
        holder = self.circuit.relu(Signal(signal.form.shift(-start), 0.0, width))
        return Operand(
            operand.source, signal._replace(form=unit(holder).shift(start)), False, holder
        )

    @property
    def measured(self) -> list[Node]:
        """The nodes on whose values the gains and the stated ranges depend."""
        operands = (operand for step in self.steps for operand in step.operands)
        return list({self.steps[o.source].node: 0 for o in operands if o.signal.hi < np.inf})

    @quiet
    def propagate(
        self, errors: Floats, noises: Sequence[float], directions: list[Node], cells: Interval
    ) -> tuple[list[Floats], Floats]:
        """Each step's stray on each cell, given the units' `errors` and the steps' `noises`; and
        how far a form may go towards an end of its stated range, as a share of the way there.

        The strays hold if no share is above 1. All are 0 on a cell that holds no point.
        """
        variables, dtype = self.facts.graph.variables, self.circuit.dtype
        nodes = [*variables, *self.measured]
        enclosures, is_empty = self.facts.enclose(nodes, directions, cells)
        ideal, count = dict(zip(nodes, enclosures, strict=True)), len(is_empty)
        spend(sum(1 + len(step.operands) for step in self.steps) * (200 + count / 2))
        # A float64 input is taken as it is; any other is rounded.
        strays = [half_ulp(ideal[v].magnitude, dtype) * (dtype != np.float64) for v in variables]
        overreach = np.zeros(count)
        for step, noise in list(zip(self.steps, noises, strict=True))[len(variables) :]:
            moves, values = [], []
            for source, signal, is_sure, holder in step.operands:
                move = round_up(strays[source] + (0 if holder is None else errors[holder]))
                moves.append(move)
                if signal.hi == np.inf:  # an affine rule, which states no range
                    continue
                value = ideal[self.steps[source].node]
                values.append(value.widen(move).clip(signal.span).hull(value))
                if not is_sure:
                    room = np.minimum((value - signal.lo).lo, (-value + signal.hi).lo)
                    share = np.where(room > 0, round_up(move / room), np.inf)
                    overreach = np.maximum(overreach, share)
            overreach = np.maximum(overreach, step.lemma.overreach(values, moves))
            total = np.full(count, noise) + step.lemma.share(values) * step.lemma.part.error
            for gain, move in zip(step.lemma.gains(values, moves), moves, strict=True):
                total += gain * move
            strays.append(round_up(total))
        for figure in (*strays, overreach):
            figure[is_empty] = 0.0
        return strays, overreach


@dataclass(frozen=True)
class _Gadget:
    """What a rule works with. `args` are the nodes of the arguments."""

    facts: Facts
    circuit: Circuit
    node: Node
    args: list[Node]
    operands: list[Operand]
    record: Record
    gap: Floats | float | None
    iterates: dict[Node, int]

    @property
    def signals(self) -> list[Signal]:
        return [operand.signal for operand in self.operands]

    def computes(self, node: Node, other: Node | None = None) -> None:
        failure = f"a step by the rule {self.record['rule']} does not compute its node"
        require(self.facts.are_equal(other or self.node, node), failure)

    def radices(self, k: int = 0) -> list[int]:
        levels = self.record["radices"][k]
        at_most(len(levels), MAX_LEVELS, "levels in a gadget")
        return [whole(radix, 2, MAX_RADIX) for radix in levels]

    @property
    def flats(self) -> int:
        return whole(self.record.get("flats", 0), 0, MAX_LEVELS)


def constant_gains(gains: Sequence[Any]) -> Gains:
    return lambda values, errors: list(gains)


def _linear(g: _Gadget) -> Lemma:
    """Σ cᵢ·argᵢ + c₀ for nodes cᵢ, with a rational wᵢ in place of each: off by |wᵢ − cᵢ|·|argᵢ|."""
    facts, graph, args = g.facts, g.facts.graph, [*g.args, g.facts.graph.one]
    constants = [facts.define(facts.node(row)) for row in g.record["constants"]]
    weights, error = [rational(text) for text in g.record["weights"]], 0.0
    terms = [graph.multiply([(c, 1), (a, 1)]) for c, a in zip(constants, args, strict=True)]
    g.computes(graph.add((term, 1) for term in terms if term is not graph.constant(0)))
    for constant, weight, arg in zip(constants, weights, args, strict=True):
        if constant is not graph.constant(weight):
            error += float(((facts.of(constant) - weight) * facts.of(arg)).magnitude)
    form = Form.combine(zip(weights[:-1], (s.form for s in g.signals), strict=True), weights[-1])
    return Lemma(Part(form, round_up(error)), constant_gains([above(abs(w)) for w in weights[:-1]]))


def _floored_power(g: _Gadget) -> Lemma:
    """u^v as exp(v·log(max(u, δ))), for δ = 2^−k ≤ 1. Where they differ both lie in [0, δ^v]."""
    graph, (arg,), k = g.facts.graph, g.args, whole(g.record["bits"], 0, 1000)
    require(g.node.op == "pow", "only a power can be floored")
    (u, v), least = g.node.args, float(g.facts.of(g.node.args[1]).lo)
    logarithm = graph.call("log", graph.call("max", u, graph.constant(2.0**-k)))
    g.computes(graph.call("exp", graph.multiply([(v, 1), (logarithm, 1)])), arg)
    require(least > 0, "a floored power has an exponent that may not be positive")
    error = 2.0 ** -min(int((exact(least) * k).floor()), 1000)
    return Lemma(Part(g.signals[0].form, error), constant_gains([1.0]))


def _floor(g: _Gadget) -> Lemma:
    """A node as one in which some parts are kept above zero. `floors` bounds the difference."""
    (arg,) = g.args
    error = floors.replay(g.facts, g.node, arg, g.record["floors"])
    return Lemma(Part(g.signals[0].form, error), constant_gains([1.0]))


def _surrogate(g: _Gadget) -> Lemma:
    """A node as any other that is near it. `Distance` bounds the difference."""
    (arg,) = g.args
    error = Distance(g.facts, g.node, arg, g.record["points"]).replay(g.record["tree"])
    return Lemma(Part(g.signals[0].form, error), constant_gains([1.0]))


def kink_gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
    """An argument that is surely the smaller does not matter."""
    a, b = values[0], values[-1]
    return [np.where(a.hi < b.lo, 0.0, 1.0), np.where(b.hi < a.lo, 0.0, 1.0)][: len(values)]


def _kink(g: _Gadget) -> Lemma:
    """|a|, or max(a, b) with a constant, if there is one, as the argument that is carried."""
    g.computes(g.facts.graph.call("abs" if len(g.args) == 1 else "max", *g.args))
    if len(g.args) == 1:
        part = absolute(g.circuit, *g.signals, two_sided=bool(g.record["two_sided"]))
    else:
        part = maximum(g.circuit, *sorted(g.signals, key=lambda signal: not signal.form.terms))
    return Lemma(part, kink_gains)


def odd_slopes(node: Node, base: Node, span: Interval, side: int) -> float:
    """An M with 0 ≤ side·f(s) ≤ M·s for s up to the size of `span`; infinite if none is seen.

    f is odd, so f(0) = 0. It stays ≥ 0 as long as it rises, and after that if its values say so.
    That needs f to be continuous between the cells, where a maximum could hide a pole in a part.
    """

    def continuous(part: Node, jet: Jet) -> Jet:
        require(np.isfinite(jet[1].magnitude), "a part of an odd function may jump")
        return jet

    edges = np.linspace(0, float(span.magnitude), _ODD_CELLS + 1)
    require(np.diff(edges) >= 0, "an odd function has no finite range")
    spend(cost(walk([node], {base}), _ODD_CELLS, 1))
    (jet,) = evaluate([node], {base: Jet([Interval(edges[:-1], edges[1:]), ONE], 1)}, 1, continuous)
    values, slopes = (jet[k].broadcast(_ODD_CELLS) * side for k in (0, 1))
    holds = np.logical_and.accumulate(slopes.lo >= 0) | (values.lo >= 0)
    return float(slopes.hi.max()) if holds.all() else np.inf


def _odd(g: _Gadget) -> Lemma:
    """An odd f(t) is ±(h − 2(h − M·t₊)₊), where h = ±f(|t|) lies in [0, M·|t|].

    The arguments are f(|t|) and 2t₊, and `slope` is ±M. For t > 0 the hinge is zero.
    """
    facts, graph, slope = g.facts, g.facts.graph, real(g.record["slope"])
    base, side = facts.define(facts.node(g.record["base"])), 1 if slope > 0 else -1
    g.computes(facts.define(mirrored(graph, g.node, base, -1), is_given=True), g.args[0])
    g.computes(graph.add([(graph.call("abs", base), 1), (base, 1)]), g.args[1])
    steepest = odd_slopes(g.node, base, facts.of(base), side)
    require(steepest <= abs(slope), "an odd function is too steep")
    (h, rising), half = g.signals, exact(abs(slope)) / 2
    form = h.form * side - rising.form * half
    hinge = g.circuit.relu(Signal.within(form, h.span * side - rising.span * half))
    part = Part(h.form - unit(hinge) * (2 * side), 0.0, lambda errors: 2 * float(errors[hinge]))
    return Lemma(part, constant_gains([1.0, abs(slope)]))


def _wave(g: _Gadget) -> Lemma:
    g.computes(g.facts.graph.call("wave", *g.args))
    return Lemma(folds.wave(g.circuit, g.signals[0], g.radices()), constant_gains([1.0]))


@quiet
def square_gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
    """The slopes of z²/d are 2z/d and (z/d)²."""
    ratio = round_up(values[0].magnitude / (values[1].clearance if values[1:] else 1.0))
    return [2 * ratio, round_up(ratio * ratio)][: len(values)]


@quiet
def product_gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
    """The slopes of xy/d are y/d, x/d and (x/d)·(y/d)."""
    x, y = (
        round_up(v.magnitude / (values[2].clearance if values[2:] else 1.0)) for v in values[:2]
    )
    return [y, x, round_up(x * y)][: len(values)]


def _quadratic(g: _Gadget) -> Lemma:
    """z² or xy, over a divisor of constant sign if there is one more argument."""
    exponents = [2, -1] if g.record["rule"] == "square" else [1, 1, -1]
    whole(len(g.args), len(exponents) - 1, len(exponents))
    g.computes(g.facts.graph.multiply(zip(g.args, exponents, strict=False)))
    *tops, d = [*g.signals, UNIT_SIGNAL][: len(exponents)]
    side, d = (1, d) if d.lo > 0 else (-1, d.negated())
    if len(tops) == 1:
        ratios, overreach = _stated_ratios(g, [[1.0]], side)
        part, gains = (
            folds.square(g.circuit, tops[0], d, g.radices(), g.flats, *ratios),
            square_gains,
        )
    else:
        alpha, radices = real(g.record["alpha"]), [g.radices(0), g.radices(1)]
        ratios, overreach = _stated_ratios(g, [[1.0, alpha], [1.0, -alpha]], side)
        part = folds.multiply(g.circuit, tops[0], tops[1], d, alpha, radices, g.flats, ratios)
        gains = product_gains
    lemma = Lemma(replace(part, form=part.form * side), gains, overreach=overreach)
    if len(g.args) == len(tops):
        return lemma
    return lemma._replace(share=lambda values: round_up(values[-1].magnitude / d.hi))


def _stated_ratios(
    g: _Gadget, sums: list[list[float]], side: int
) -> tuple[list[Interval], Overreach]:
    """The range that a step states for each z/|d|, where z is a sum of its first arguments with
    these weights, and d is the argument after them, or 1. d has the sign `side`.

    The node r = z/d has a proved range strictly inside the stated one. The computed z̃/d̃ differs
    from it by ((z̃ − z) − r·(d̃ − d))/d̃, which must not use up the room between the two.
    """
    if "ratios" not in g.record:
        return [ENTIRE] * len(sums), _never
    graph, count, ratios, limits = g.facts.graph, len(sums[0]), [], []
    for weights, (lo, hi) in zip(sums, g.record["ratios"], strict=True):
        z = graph.add(zip(g.args[:count], map(exact, weights), strict=True))
        quotient = graph.multiply([(z, 1), *((d, -1) for d in g.args[count:])])
        known = g.facts.of(g.facts.define(quotient)) * side
        ratios.append(ratio := Interval(real(lo), real(hi)))
        room = float(np.minimum((known - ratio.lo).lo, (-known + ratio.hi).lo))
        require(room > 0, "a ratio may leave its stated range")
        limits.append(([*map(abs, weights), float(known.magnitude)][: len(g.args)], room))

    def overreach(values: Sequence[Interval], errors: Sequence[Floats]) -> Any:
        least = values[count].clearance if values[count:] else 1.0
        shares = [
            round_up(sum(gain * e for gain, e in zip(gains, errors, strict=True))) / room
            for gains, room in limits
        ]
        return round_up(round_up(np.maximum.reduce(shares)) / least)

    return ratios, overreach


@quiet
def length_gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
    """The slope of √(a² + b²) in a is 1/√(1 + (b/a)²), in which an overflow does no harm."""
    pairs = zip(values, reversed(values), strict=True)
    return [np.fmin(round_up(1 / np.hypot(1, b.clearance / a.magnitude)), 1.0) for a, b in pairs]


def _length(g: _Gadget) -> Lemma:
    graph = g.facts.graph
    require(g.node.op == "mul" and g.node.numbers == (fmpq(1, 2),), "a length is no square root")
    g.computes(graph.add((graph.multiply([(arg, 2)]), 1) for arg in g.args), g.node.args[0])
    part = conics.length(g.circuit, g.signals, g.radices(), reals(g.record["angles"]).tolist())
    most = np.hypot(*(signal.span.magnitude for signal in g.signals))

    def share(values: Sequence[Interval]) -> Any:
        return np.fmin(round_up(np.hypot(values[0].magnitude, values[1].magnitude) / most), 1.0)

    return Lemma(part, length_gains, share)


@quiet
def mean_gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
    """The slope of √(ab) in a is √b/(2√a)."""
    pairs = zip(values, reversed(values), strict=True)
    return [round_up(np.sqrt(b.magnitude) / np.sqrt(a.clearance) / 2) for a, b in pairs]


def _geometric_mean(g: _Gadget) -> Lemma:
    (a, b), graph = g.signals, g.facts.graph
    require(g.node.op == "mul" and g.node.numbers == (fmpq(1, 2),), "a mean is no square root")
    require(all(g.facts.of(arg).lo > 0 for arg in g.args), "a mean may have a negative factor")
    g.computes(graph.multiply((arg, 1) for arg in g.args), g.node.args[0])
    part = conics.geometric_mean(g.circuit, a, b, g.radices(), reals(g.record["angles"]).tolist())

    def share(values: Sequence[Interval]) -> Any:
        tops = [np.sqrt(round_up(v.magnitude / s.hi)) for v, s in zip(values, (a, b), strict=True)]
        return round_up(tops[0] * tops[1])

    return Lemma(part, mean_gains, share)


def _root(g: _Gadget) -> Lemma:
    """Its g is the φ of `conics.Root`. On its last line φ − √z is convex, so largest at an end."""
    (arg,), (signal,) = g.args, g.signals
    g.computes(g.facts.graph.multiply([(arg, fmpq(1, 2))]))
    angles, least = reals(g.record["angles"]).tolist(), real(g.record["least"])
    root, span = conics.root(g.circuit, signal, least, g.radices(), angles), g.facts.of(arg)
    require(exact(float(span.hi)) <= root.most, "a root is built for too short a range")
    lowest = Interval(span.clip(NON_NEGATIVE).lo)
    miss = (Interval.of(root.value(float(lowest.lo))) - lowest ** fmpq(1, 2)).hi

    def gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
        return [np.fmin(round_up(root.excess / 2 / np.sqrt(values[0].lo + 0.0)), root.steepest)]

    return Lemma(replace(root.part, error=max(root.part.error, float(miss))), gains)


def spline_gap(facts: Facts, node: Node, base: Node, spline: Spline, order: int) -> Gap:
    def difference(x: Jet, value: Jet, piece: Any) -> Jet:
        chord, *sags = spline.terms(x, piece)
        return value - sum(sags, chord)

    return Gap(
        node, base, facts.of(base), spline.knots, difference, 2 + 4 * len(spline.bends), order
    )


def _fitted(
    g: _Gadget, node: Node, base: Node, z: Signal, d: Signal
) -> tuple[Spline, Part, Floats, float]:
    """The step's spline s, a part for d·s(z/d) whose error has the gap from `node`, the share of
    that error on each piece, and a slope.

    With `by_piece`, the gap and the squarers' error are added on each piece. The gap is at the
    exact argument and that error at the computed one, so its slope in z/d must join the gains.
    """
    record, reach = g.record, z.span if d is UNIT_SIGNAL else z.span / d.span
    bends = tuple(Bend(*map(reals, bend)) for bend in record["bends"])
    spline = Spline(reals(record["knots"]), reals(record["values"]), bends)
    require(reach.is_within(Interval(*spline.knots[[0, -1]])), "a spline ends too soon")
    order, gaps = whole(record["order"], 0, MAX_ORDER), g.gap
    if record["tree"] is None:
        require(not bends, "only a polyline has an exact gap")
        gaps = exact_gap(g.facts, node, base, spline.knots, spline.values)
    elif gaps is None:
        gaps = spline_gap(g.facts, node, base, spline, order).replay_pieces(record["tree"])
    radices = [g.radices(k) for k in range(len(bends))]
    if "two_layers" in record:
        is_plain = not bends and d is UNIT_SIGNAL and not record.get("by_piece")
        require(is_plain, "only a plain polyline can take two layers")
        layers = TwoLayers.read(spline.knots, spline.values, record["two_layers"])
        part = layers.build(g.circuit, z.form, record["pivot"])
    else:
        part = spline.build(g.circuit, z.form, radices, record["pivot"], d, g.flats)
    shares, slope = spline.error_shares() if record.get("by_piece") else (1.0, 0.0)
    errors = round_up(np.zeros(len(spline.knots) - 1) + part.error * shares + gaps * d.hi)
    error = float(errors.max())
    return (
        spline,
        replace(part, error=error),
        round_up(errors / error),
        round_up(part.error * slope),
    )


def _spline(g: _Gadget) -> Lemma:
    """Its g is the spline. The gap from the node, on the argument's range, is part of the error."""
    (base,), (z,) = g.args, g.signals
    spline, part, shares, slope = _fitted(g, g.node, base, z, UNIT_SIGNAL)
    gain = spline.modulus().gain
    lemma = Lemma(part, lambda values, moves: [gain(values[0].lo, values[0].hi, moves[0]) + slope])
    if not g.record.get("by_piece"):
        return lemma
    largest = Modulus(spline.knots, shares).steepest

    def share(values: Sequence[Interval]) -> Floats:
        """A piece that only touches the range counts, as it may hold the gap at that knot."""
        return largest(np.nextafter(values[0].lo, -np.inf), np.nextafter(values[0].hi, np.inf))

    return lemma._replace(share=share)


def _perspective(g: _Gadget) -> Lemma:
    """d·f(z/d) for d > 0, where `curve` is f as a function of `base`, which is z/d.

    Its g is d·s(z/d) for a spline s, and so within d times the gap of the node. The exact and the
    computed arguments both lie in the convex cone where d > 0 and z/d is between the outer knots.
    So does the segment between them, along which the slopes are taken.
    """
    facts, graph, (top, bottom), (z, d) = g.facts, g.facts.graph, g.args, g.signals
    curve, base = (facts.define(facts.node(g.record[key])) for key in ("curve", "base"))
    require(d.lo > 0 and facts.of(bottom).lo > 0, "the scale of a perspective may not be positive")
    g.computes(graph.multiply([(top, 1), (bottom, -1)]), base)
    g.computes(graph.multiply([(bottom, 1), (curve, 1)]))
    spline, part, _, slope = _fitted(g, curve, base, z, d)
    # The squarers err by d·e(z/d), where e has this slope and is no more than the whole error/d.hi.
    slope = round_up(slope / d.hi)
    more = slope, round_up(part.error / d.hi + slope * float(abs(spline.knots).max()))
    slopes = spline.perspective_slopes()

    def gains(values: Sequence[Interval], errors: Sequence[Floats]) -> list[Any]:
        ratio = values[0] / values[1]
        return [s.steepest(ratio.lo, ratio.hi) + k for s, k in zip(slopes, more, strict=True)]

    return Lemma(part, gains, lambda values: round_up(values[1].magnitude / d.hi))


def _ends(iterate: Node) -> Interval:
    require(iterate.op == "iterate", "a node is no iterate")
    lo, hi = (above(end) for end in iterate.numbers[1:])
    require((exact(lo), exact(hi)) == iterate.numbers[1:], "an iterate's ends are not floats")
    return Interval(lo, hi)


def _iterate(g: _Gadget) -> Lemma:
    """An iterate takes the value of its argument's form, clamped to its range. It gets only one."""
    (operand,), ends = g.operands, _ends(g.node)
    require(g.node not in g.iterates, "an iterate is given two values")
    g.iterates[g.node] = operand.source
    part = corrections.clamped(g.circuit, operand.signal, float(ends.lo), float(ends.hi))

    def noise(errors: Floats) -> Any:
        return round_up(
            part.noise(errors) + (0 if operand.holder is None else errors[operand.holder])
        )

    return Lemma(replace(part, noise=noise), constant_gains([0.0]))


def _capped(facts: Facts, root: Node, rows: Any) -> Node:
    """A root's template with caps on some exponents, which are named by their values at the root.

    F is shown not to be zero if such an exponent is above its cap, so the root stays a zero.
    """
    if root.equation is None or root.equation.kind != "solve":
        raise Rejected("only the root of an equation can be corrected")
    graph, at_root = facts.graph, [root, *root.args[2:]]
    stated = {facts.node(row): whole(cap, -1000, 1000) for row, cap in rows}
    exponents = equations.exponents(graph, root.equation.template, at_root)
    caps = {power: stated[exponent] for power, exponent in exponents.items() if exponent in stated}
    for power, cap in caps.items():
        above_cap = Jet([FUNCTIONS["exp"].enclose(Interval(cap, np.inf))], 0)
        given = {
            slot: Jet([facts.of(n)], 0)
            for slot, n in zip(root.equation.slots, at_root, strict=True)
        }
        spend(cost(walk([root.equation.template]), 1, 0))
        (value,) = evaluate([root.equation.template], given | {power: above_cap}, 0)
        require(value[0].clearance > 0, "a cap may move a root")
    template: Node = equations.capped(graph, root.equation.template, caps)
    return template


def _correction(g: _Gadget) -> Lemma:
    """A root from x and w·F(x), by `corrections`, where x is a guess clamped between the ends.

    The guess is within δ of the root by their ranges, or else it is the iterate of a third argument
    that stands for the root. Clamping to a range that holds the root takes it no further away. The
    slopes hold for every value of the iterate `sweep`, whose range holds the guess, and on which
    the root does not depend. Each argument has an allowance, which for the second is η and for the
    third δ. F has the caps of `_capped`. If the `negative` parameters are listed, F is then taken
    in logarithms, which keeps the root a zero wherever it is defined.
    """
    facts, graph, record = g.facts, g.facts.graph, g.record
    root, guess, sweep = (facts.define(facts.node(record[k])) for k in ("root", "guess", "sweep"))
    weight, limit = rational(record["weight"]), real(record["limit"])
    for_x, for_step, distance = allowances = reals(record["allowances"]).tolist()
    require(min(allowances) >= 0 and limit >= 0, "a correction has a negative parameter")
    require(sweep not in walk([root]), "a root depends on the iterate that its slopes are for")
    template = _capped(facts, root, record["caps"])
    if record["negative"] is not None:
        negative = {facts.node(row) for row in record["negative"]}
        slots = {graph.slot(k) for k, p in enumerate([root, *root.args[2:]]) if p in negative}
        template = equations.logarithmic(graph, template, slots)

    def between_ends(value: Node) -> Node:
        lo, hi = root.args[:2]
        below = graph.call("max", graph.add([(value, -1)]), graph.add([(hi, -1)]))
        return graph.call("max", lo, graph.add([(below, -1)]))

    x, step, *earlier = g.args
    secant = graph.implicit("secant", template, [between_ends(sweep), root, *root.args[2:]])
    g.computes(root)
    g.computes(between_ends(guess), x)
    g.computes(graph.add([(graph.residual(secant, x), weight)]), step)
    require(facts.of(guess).is_within(_ends(sweep)), "a guess may be outside the range of slopes")
    if whole(len(earlier), 0, 1):
        g.computes(root, *earlier)
        is_near = g.iterates.get(guess) == g.operands[2].source
        is_near = is_near and facts.of(root).is_within(_ends(guess))
    else:
        is_near = bool((facts.of(root) - facts.of(guess)).magnitude <= distance)
    require(is_near, "a guess is not shown to be near its root")
    error = corrections.distance_after(facts.of(secant) * weight, distance, limit, for_step)
    part = corrections.clamped(g.circuit, g.signals[1], -limit, limit)
    return Lemma(
        Part(g.signals[0].form - part.form, round_up(error + for_x), part.noise),
        lambda values, errors: corrections.excess_gains(allowances[: len(errors)], errors),
    )


# The rules that add no unit, and so state no ranges.
AFFINE: dict[str, Callable[[_Gadget], Lemma]] = {
    "linear": _linear,
    "floored power": _floored_power,
    "floor": _floor,
    "surrogate": _surrogate,
}
RULES: dict[str, Callable[[_Gadget], Lemma]] = AFFINE | {
    "kink": _kink,
    "odd": _odd,
    "wave": _wave,
    "square": _quadratic,
    "product": _quadratic,
    "length": _length,
    "geometric mean": _geometric_mean,
    "root": _root,
    "spline": _spline,
    "perspective": _perspective,
    "iterate": _iterate,
    "correction": _correction,
}
