"""A network and a formula as one straight-line program, for the search kernel to bound.

Each node is a sum of earlier nodes followed by an operation. The first nodes are the inputs that
vary; an input that does not is a constant.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import InputError
from netwright.formula.expr import Expr, call, multiply, substitute, variable, walk
from netwright.formula.implicit import is_root
from netwright.formula.ranges import Ranges
from netwright.formula.secants import Secants
from netwright.network.activations import Hinge, Polynomial, Smooth
from netwright.network.layer import activations_of
from netwright.network.network import Network
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import FLOOR, finite_or_inf, quiet
from netwright.verify.bounds.relaxation import HUGE, relaxed_layers
from netwright.verify.bounds.substitution import enclose
from netwright.verify.box.arithmetic import SLOPE_FLOOR
from netwright.verify.box.curves import (
    ARGUMENT,
    Expansion,
    Table,
    Tables,
    activation_expansion,
    formula_expansion,
    join,
    tabulate,
)
from netwright.verify.box.roots import iteration

# A hinge's parameter is its slope left of zero, and a look-up's is its table's number.
# A product multiplies its two entries instead of adding them.
SUM, HINGE, SQUARE, RECIPROCAL, LOOKUP, PRODUCT = range(6)

Number = Fraction | Interval | int

_LARGE = 1e100  # no power of a unit's sum may pass this


class Tape(NamedTuple):
    """Node i sums entries `starts[i]` to `starts[i + 1]`. Slacks bound unstored digits.

    Clause c is the nodes `goals[clauses[c]:clauses[c + 1]]`. The quantity searched is the largest
    of the clauses, each of which is the least of its nodes. `floor` bounds what one underflow in
    each coefficient of a linear form can add up to, across the box. A tape of sums and hinges alone
    has no `tables`, and its kernel no code for curves and products.
    """

    inputs: int
    floor: float
    operations: Ints
    parameters: Floats
    biases: Floats
    bias_slacks: Floats
    starts: Ints
    sources: Ints
    weights: Floats
    weight_slacks: Floats
    goals: Ints
    clauses: Ints
    tables: Tables | None


class TapeWriter:
    """Writes a tape over `box`. Tables resolve their functions to about a share `accuracy`.

    A formula's tables are no longer refined once `time.monotonic()` passes `deadline`.
    """

    def __init__(self, box: Interval, accuracy: float, deadline: float = math.inf) -> None:
        self._box, self._accuracy, self._deadline = box, accuracy, deadline
        self._floor = FLOOR + float((SLOPE_FLOOR * np.maximum(box.magnitude, 1.0)).sum())
        self._nodes: list[Sequence[Floats | Ints | list[float]]] = []
        self._entries: list[Sequence[Floats | Ints | list[float]]] = []
        self._count = 0
        self._tables: list[Table] = []
        self._activations: dict[Smooth, int] = {}
        self._functions: dict[tuple[Expr, float, float], int] = {}
        self.varying = np.flatnonzero(box.hi - box.lo > 2 * np.spacing(box.magnitude))
        nodes = {int(i): self.node([]) for i in self.varying}
        self.inputs = [
            nodes[i] if i in nodes else self.node([], box[i]) for i in range(len(box.lo))
        ]

    def node(
        self,
        terms: Sequence[tuple[int, Number]],
        bias: Number = 0,
        operation: int = SUM,
        parameter: float = 0.0,
    ) -> int:
        offset, offset_slack = _split(bias)
        weights = np.array([_split(weight) for _, weight in terms]).reshape(-1, 2)
        self._nodes.append(([operation], [parameter], [offset], [offset_slack], [len(terms)]))
        self._entries.append(([source for source, _ in terms], weights[:, 0], weights[:, 1]))
        self._count += 1
        return self._count - 1

    def network(self, network: Network, outputs: Sequence[int]) -> dict[int, int]:
        """Write the units that `outputs` depend on, and return the node of each output."""
        wanted = [np.unique(outputs).astype(np.intp)]
        for layer in network.layers[:0:-1]:
            wanted.append(np.flatnonzero(layer.weight[wanted[-1]].any(axis=0)))
        nodes = np.array(self.inputs)
        ranges = _unit_ranges(network, self._box), _moderate_units(network, self._box)
        for layer, units, spans, is_moderate in zip(
            network.layers, wanted[::-1], *ranges, strict=True
        ):
            weight, slopes = layer.weight[units], layer.slopes[units]
            rows, columns = np.nonzero(weight)
            operations = np.where(slopes == 1, SUM, HINGE)
            parameters = slopes.copy()
            powers = []
            for row, members, parameter in layer.groups:
                if isinstance(row, Hinge) or not (chosen := members[units]).any():
                    continue
                if isinstance(row, Polynomial):
                    operations[chosen], parameters[chosen] = SUM, 0.0
                    powers += [(unit, row.terms(parameter)) for unit in units[chosen]]
                else:
                    assert isinstance(row, Smooth), "steps are refused before any search"
                    table = self._activation(row, spans[units[chosen]])
                    operations[chosen], parameters[chosen] = LOOKUP, table
            sizes = np.bincount(rows, minlength=len(units))
            self._nodes.append((operations, parameters, layer.bias[units], 0.0 * sizes, sizes))
            self._entries.append((nodes[columns], weight[rows, columns], np.zeros(len(rows))))
            nodes = np.zeros(len(layer.bias), np.intp)
            nodes[units] = self._count + np.arange(len(units))
            self._count += len(units)
            for unit, terms in powers:
                z = nodes[unit]
                nodes[unit] = (
                    self._polynomial(z, terms) if is_moderate[unit] else self.node([], ENTIRE)
                )
        return {output: int(nodes[output]) for output in outputs}

    def _polynomial(self, z: int, coefficients: Sequence[float]) -> int:
        powers = {1: z}

        def power(k: int) -> int:
            if k not in powers and k % 2:
                powers[k] = self.node([(power(k - 1), 1), (z, 1)], 0, PRODUCT)
            elif k not in powers:
                powers[k] = self.node([(power(k // 2), 1)], 0, SQUARE)
            return powers[k]

        terms = [(power(k), Fraction(a)) for k, a in enumerate(coefficients) if k and a]
        return self.node(terms, Fraction(coefficients[0]))

    def _activation(self, row: Smooth, spans: Interval) -> int:
        """The table for units whose arguments lie in `spans`."""
        if not _levels_off(row):
            return self._table(activation_expansion(row), Interval(spans.lo.min(), spans.hi.max()))
        if row not in self._activations:
            self._activations[row] = len(self._tables)
            self._tables.append(_whole_line_table(row, self._accuracy))
        return self._activations[row]

    def _table(self, function: Expansion, span: Interval) -> int:
        self._tables.append(tabulate(function, span, self._accuracy, self._deadline))
        return len(self._tables) - 1

    def formula(self, root: Expr, ranges: Ranges) -> int:
        """Write a formula whose variables are those of `ranges`, in the order of the inputs."""
        return self._write(
            root, dict(zip(map(variable, ranges.box), self.inputs, strict=True)), ranges
        )

    def _write(self, root: Expr, done: dict[Expr, int], ranges: Ranges) -> int:
        for node in walk([root], done):
            if node.variables:
                done[node] = self._operation(node, done, ranges)
        return done[root] if root.variables else self.node([], ranges.of(root))

    def _operation(self, node: Expr, done: Mapping[Expr, int], ranges: Ranges) -> int:
        def of(arg: Expr) -> int:
            return done[arg] if arg.variables else self.node([], ranges.of(arg))

        def look_up(function: Expr, source: int, span: Interval) -> int:
            if (key := (function, float(span.lo), float(span.hi))) not in self._functions:
                self._functions[key] = self._table(formula_expansion(function), span)
            return self.node([(source, 1)], 0, LOOKUP, self._functions[key])

        def power(base: Expr, exponent: Fraction) -> int:
            if not base.variables:
                return of(multiply([(base, exponent)]))
            if exponent == 1:
                return of(base)
            if exponent in (2, -1):
                return self.node([(of(base), 1)], 0, SQUARE if exponent == 2 else RECIPROCAL)
            return look_up(multiply([(ARGUMENT, exponent)]), of(base), ranges.tight(base))

        match node.op:
            case "add":
                return self.node([(of(arg), c) for arg, c in node.terms])
            case "mul":
                product, *others = (power(base, exponent) for base, exponent in node.terms)
                for factor in others:
                    product = self.node([(product, 1), (factor, 1)], 0, PRODUCT)
                return product
            case "pow" if node.args[1].variables:
                base = node.args[0]
                logarithm = look_up(call("log", ARGUMENT), of(base), ranges.tight(base))
                exponent = self.node([(logarithm, 1), (of(node.args[1]), 1)], 0, PRODUCT)
                span = ranges.tight(multiply([(call("log", base), 1), (node.args[1], 1)]))
                return look_up(call("exp", ARGUMENT), exponent, span)
        if node.operator.branches:
            return self._maximum([of(arg) for arg in node.args], node.operator.branches)
        moving, *rest = {arg for arg in node.args if arg.variables}
        if rest and is_root(node):
            moving, *rest = ranges.inputs_of(node)
            if rest:
                return self._root(node, done, ranges)
            return look_up(substitute(node, {moving: ARGUMENT}), of(moving), ranges.of(moving))
        if rest:
            raise InputError(
                f"{node.op} cannot be verified while several of its arguments vary; write it "
                "with functions of one argument"
            )
        function = node.with_args(ARGUMENT if arg.variables else arg for arg in node.args)
        return look_up(function, of(moving), ranges.tight(moving))

    def _root(self, root: Expr, done: Mapping[Expr, int], ranges: Ranges) -> int:
        """The root of an equation in several quantities, by the steps of `roots`."""
        secants = Secants(root, ranges)
        if not (secants.slopes.clearance > 0 and np.isfinite(secants.span.magnitude)):
            return self.node([], secants.span)
        plan = iteration(secants, self._accuracy)
        value = self.node([], Fraction(plan.start))
        for step in plan.steps:
            value = self._write(step, {**done, plan.leaf: value}, ranges)
        last = {**done, plan.leaf: value}
        x, residual = (self._write(node, last, ranges) for node in (plan.x, plan.residual))
        return self.node([(x, 1), (residual, Interval(-1.0) / secants.slopes)])

    def _maximum(self, sources: Sequence[int], forms: Sequence[Sequence[int]]) -> int:
        """The largest of some linear forms in `sources`, by max(a, b) = b + (a - b)₊."""
        *branches, top = (
            [(s, c) for s, c in zip(sources, form, strict=True) if c] for form in forms
        )
        if branches == [[(source, -c) for source, c in top]]:  # one hinge, never negative
            return self.node(branches[0], 0, HINGE, -1.0)
        for branch in branches:
            excess = self.node([*branch, *((source, -c) for source, c in top)], 0, HINGE)
            top = [(self.node([*top, (excess, 1)]), 1)]
        return top[0][0]

    def finish(self, clauses: Sequence[Sequence[int]]) -> Tape:
        operations, parameters, biases, bias_slacks, sizes = (
            np.concatenate(column, dtype=np.float64) for column in zip(*self._nodes, strict=True)
        )
        sources, weights, weight_slacks = (
            np.concatenate(column, dtype=np.float64) for column in zip(*self._entries, strict=True)
        )
        return Tape(
            len(self.varying),
            self._floor,
            operations.astype(np.int64),
            parameters,
            biases,
            bias_slacks,
            np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64),
            sources.astype(np.int64),
            weights,
            weight_slacks,
            np.array([node for clause in clauses for node in clause], np.int64),
            np.cumsum([0, *map(len, clauses)], dtype=np.int64),
            None if np.isin(operations, (SUM, HINGE)).all() else join(self._tables),
        )


def _levels_off(row: Smooth) -> bool:
    """Whether one table resolves it on the whole line, which none does for a wave or a ramp."""
    return row.is_rising and bool(np.isfinite(row.image).all())


@lru_cache(maxsize=4)
def _whole_line_table(row: Smooth, accuracy: float) -> Table:
    return tabulate(activation_expansion(row), ENTIRE, accuracy)


def _unit_ranges(network: Network, box: Interval) -> list[Interval]:
    """Proved bounds on each layer's sums, which are infinite unless a table needs them."""
    rows = activations_of(network.layers)
    if not any(isinstance(row, Smooth) and not _levels_off(row) for row in rows):
        return [ENTIRE.broadcast(layer.bias.shape) for layer in network.layers]
    layers = relaxed_layers(network)
    if sum(layer.weight.size for layer in network.layers) < HUGE:
        return [step.z[0] for step in enclose(layers, box[None]).steps]
    values, ranges = box[None], []  # back-substitution would outlast a short timeout
    for layer in layers:
        values = layer.activate(z := image(values, layer.matrix, layer.bias))
        ranges.append(z[0])
    return ranges


@quiet
def _moderate_units(network: Network, box: Interval) -> list[Bools]:
    """For each layer, mark all but the polynomial units whose powers may pass `_LARGE`.

    The search kernel's squares and products are written for ranges that do not overflow.
    """
    marks = [np.ones(len(layer.bias), bool) for layer in network.layers]
    if not any(isinstance(row, Polynomial) for row in activations_of(network.layers)):
        return marks
    sizes = box.magnitude  # no less than plain interval arithmetic gives
    for layer, is_moderate in zip(network.layers, marks, strict=True):
        sums = finite_or_inf(abs(layer.weight) @ sizes + abs(layer.bias))
        sizes = sums * np.maximum(abs(layer.slopes), 1.0)
        for row, units, parameter in layer.groups:
            z = sums[units]
            if isinstance(row, Polynomial):
                terms = np.abs(row.terms(parameter))
                sizes[units] = np.polyval(terms[::-1], z)
                is_moderate[units] = (sizes[units] < _LARGE) & (z ** (len(terms) - 1) < _LARGE)
            elif not isinstance(row, Hinge):
                sizes[units] = row.enclose(Interval(-z, z), parameter).magnitude
    return marks


def _split(number: Number) -> tuple[float, float]:
    """A float near a number, and a bound on the distance."""
    span = Interval.of(number)
    if not np.isfinite(span.magnitude):
        return 0.0, math.inf
    return float(span.middle), float((span - Interval(span.middle)).magnitude)
