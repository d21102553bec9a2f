"""Lay sums and compositions of functions of one variable out as the layers of a KAN.

Each argument of a function becomes a node, unless it is a function of one node itself. Arguments
that differ only by a scale and a shift share a node. What a later layer needs is carried, either as
a node by itself or as a partial sum, whichever takes fewer nodes. All of this is exact, in
rationals and expressions; no spline is fitted yet.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.schedule import ARGUMENT, ApproximateForm, Quantity, Univariate
from netwright.formula.expr import ONE, Expr, add, substitute
from netwright.rigor.interval import ZERO, Interval
from netwright.rigor.roundoff import round_up

LARGEST = 1e150  # of a knot or a value, so that no quotient in evaluating a B-spline overflows

_Terms = dict[tuple["_Node", Expr], Fraction]  # each is coefficient·function(node)
_Key = tuple[tuple[tuple["_Node", Expr], Fraction], ...]


@dataclass(eq=False)
class _Node:
    """A quantity in `span` that is within `slip` of `constant` plus its `terms`; or an input."""

    number: int
    span: Interval
    terms: _Terms = field(default_factory=dict)
    constant: Fraction = Fraction(0)
    slip: float = 0.0

    @property
    def sources(self) -> set["_Node"]:
        return {source for source, _ in self.terms}


@dataclass(frozen=True, eq=False)
class Stage:
    """A layer of exact functions. Output j is within `slips[j]` of Σᵢ `edges[i][j]`(input i).

    Each edge is an expression in `ARGUMENT`, and those that are 0 are left out. Input i lies in
    `spans[i]`. `parts[i]` has the subexpressions on its edges that could be built in more layers.
    """

    spans: Interval
    edges: list[dict[int, Expr]]
    slips: Floats
    parts: list[set[Expr]]
    is_first: bool


def _normalised(terms: _Terms) -> tuple[_Key, Fraction]:
    """The terms over their leading coefficient, and that."""
    ordered = sorted(terms.items(), key=lambda term: (term[0][0].number, term[0][1].key))
    lead = ordered[0][1]
    return tuple((term, c / lead) for term, c in ordered), lead


def _total(terms: Iterable[tuple[Expr, Fraction]], constant: Fraction = Fraction(0)) -> Expr:
    return add([*terms, *[(ONE, constant)] * bool(constant)])


class Layout:
    """`stages` take the inputs to the outputs. Unless it `composes`, each function gets an edge.

    Raises `OverflowError` if a node's range is too large.
    """

    def __init__(
        self, inputs: Sequence[Quantity], outputs: Sequence[ApproximateForm], *, composes: bool
    ) -> None:
        self._composes, self._numbers = composes, count()
        self._inputs = [_Node(next(self._numbers), each.values) for each in inputs]
        pairs = zip(inputs, self._inputs, strict=True)
        self._terms = {quantity: (node, ARGUMENT) for quantity, node in pairs}
        self._values = {term: quantity.values for quantity, term in self._terms.items()}
        self._parts: dict[tuple[_Node, Expr], set[Expr]] = defaultdict(set)
        self._shared: dict[object, _Node] = {}
        self._outputs = [self._node(form, form.values) for form in outputs]
        self._rows = self._scheduled()

    @property
    def width(self) -> tuple[int, ...]:
        return tuple(map(len, self._rows))

    def _collected(self, form: ApproximateForm) -> _Terms:
        terms: _Terms = defaultdict(Fraction)
        for quantity, c in form.terms.items():
            terms[self._term(quantity)] += c
        return {term: c for term, c in terms.items() if c}

    def _node(self, form: ApproximateForm, span: Interval) -> _Node:
        terms = self._collected(form)
        return _Node(next(self._numbers), span, terms, form.constant, form.slip)

    def _term(self, quantity: Quantity) -> tuple[_Node, Expr]:
        """A quantity as a function of one node."""
        if quantity not in self._terms:
            assert isinstance(quantity, Univariate)
            node, inner, parts = self._argument(quantity.argument, quantity.span)
            self._terms[quantity] = term = node, substitute(quantity.body, {ARGUMENT: inner})
            self._values[term] = quantity.values
            self._parts[term] |= parts | ({quantity.node} if quantity.node else set())
        return self._terms[quantity]

    def _argument(self, form: ApproximateForm, span: Interval) -> tuple[_Node, Expr, set[Expr]]:
        """A node, the function of it that equals the form's quantity, and that function's parts."""
        terms = self._collected(form)
        sources = {source for source, _ in terms}
        is_affine = all(body is ARGUMENT for _, body in terms)
        if form.slip or not terms:  # it is known only roughly, so nothing else can stand for it
            key: object = tuple(terms.items()), form.constant, id(form)
            if key not in self._shared:
                self._shared[key] = self._node(form, span)
            return self._shared[key], ARGUMENT, set()
        if len(sources) == 1 and (self._composes or is_affine):
            inner = _total(((body, c) for (_, body), c in terms.items()), form.constant)
            return sources.pop(), inner, set().union(*(self._parts[term] for term in terms))
        key, lead = _normalised(terms)
        own = (span - form.constant) * (1 / lead)
        node = self._shared.setdefault(key, _Node(next(self._numbers), own, dict(key)))
        node.span = node.span.clip(own.lo, own.hi)
        return node, _total([(ARGUMENT, lead)], form.constant), set()

    def _scheduled(self) -> list[list[_Node]]:
        """Each node goes in the earliest layer that it can, and the outputs in the last."""
        waiting, pending = set[_Node](), list(self._outputs)
        while pending:
            fresh = pending.pop().sources - waiting - set(self._inputs)
            waiting |= fresh
            pending += fresh
        rows = [self._inputs]
        while waiting:
            present, ordered = set(rows[-1]), sorted(waiting, key=lambda node: node.number)
            ready = [node for node in ordered if node.sources <= present]
            waiting -= set(ready)
            later = [node for node in ordered if node in waiting] + self._outputs
            rows.append(ready + self._carries(later, present, ready))
        return [*rows, self._outputs]

    def _carries(self, later: list[_Node], present: set[_Node], ready: list[_Node]) -> list[_Node]:
        """Nodes beside the `ready` ones, in terms of which the `later` ones are rewritten."""
        exact = {
            key: node
            for node in ready
            if node.terms and not (node.slip or node.constant)
            for key, lead in [_normalised(node.terms)]
            if lead == 1
        }

        def rests(whole: set[_Node]) -> list[_Terms]:
            summed = present - whole
            return [{t: c for t, c in node.terms.items() if t[0] in summed} for node in later]

        def size(whole: set[_Node]) -> int:
            keys = {_normalised(rest)[0] for rest in rests(whole) if rest}
            keys |= {(((source, ARGUMENT), Fraction(1)),) for source in whole}
            return len(keys - exact.keys())

        read = present & set().union(*(node.sources for node in later))
        whole = min(set[_Node](), read, key=size)
        for source in sorted(read, key=lambda node: node.number) if len(read) <= 32 else ():
            whole = min(whole, whole ^ {source}, key=size)
        carries: dict[_Key, _Node] = {}

        def carried(terms: _Terms) -> tuple[_Node, Fraction]:
            key, lead = _normalised(terms)
            if key not in exact and key not in carries:
                span = sum((self._value(term) * c for term, c in key), ZERO)
                carries[key] = _Node(next(self._numbers), span, dict(key))
            return exact.get(key) or carries[key], lead

        for node, rest in zip(later, rests(whole), strict=True):
            terms: _Terms = defaultdict(Fraction)
            for term, c in node.terms.items():
                if term[0] in whole:
                    moved = carried({(term[0], ARGUMENT): Fraction(1)})[0], term[1]
                    self._values[moved], self._parts[moved] = self._value(term), self._parts[term]
                    terms[moved] += c
                elif term not in rest:
                    terms[term] += c
            if rest:
                partial_sum, lead = carried(rest)
                terms[partial_sum, ARGUMENT] += lead
            node.terms = {term: c for term, c in terms.items() if c}
        return list(carries.values())

    def _value(self, term: tuple[_Node, Expr]) -> Interval:
        return term[0].span if term[1] is ARGUMENT else self._values[term]

    def stages(self) -> list[Stage]:
        """Hidden nodes are scaled to a size of about 1, where pykan's training expects them."""
        hidden = {node for row in self._rows[1:-1] for node in row}
        maps = {
            node: _scaling(node.span) if node in hidden else (Fraction(1), Fraction(0))
            for row in self._rows
            for node in row
        }
        stages = list[Stage]()
        for sources, targets in zip(self._rows, self._rows[1:], strict=False):
            places = {source: i for i, source in enumerate(sources)}
            edges, parts = [dict[int, Expr]() for _ in sources], [set[Expr]() for _ in sources]
            for j, target in enumerate(targets):
                (scale, centre), sums = maps[target], defaultdict(list)
                for (source, body), c in target.terms.items():
                    sums[places[source]].append((body, c * scale))
                    parts[places[source]] |= self._parts[source, body]
                constant = (target.constant - centre) * scale
                for i in sorted(sums) or [0] * bool(constant):
                    own_scale, own_centre = maps[sources[i]]
                    value = _total([(ARGUMENT, 1 / own_scale)], own_centre)
                    edges[i][j] = substitute(_total(sums[i], constant), {ARGUMENT: value})
                    constant = Fraction(0)
            spans = [(node.span - maps[node][1]) * maps[node][0] for node in sources]
            slips = [round_up(node.slip * float(maps[node][0])) for node in targets]
            limits = Interval([span.lo for span in spans], [span.hi for span in spans])
            if not (limits.magnitude < LARGEST).all():
                raise OverflowError
            stages.append(Stage(limits, edges, np.array(slips), parts, not stages))
        return stages


def _scaling(span: Interval) -> tuple[Fraction, Fraction]:
    """Those of z = scale·(q − centre). A zero stays in place, since roots are steep there."""
    if not span.magnitude < np.inf:
        raise OverflowError
    centre = float(span.middle) if 4 * span.clearance > span.magnitude else 0.0
    size = max(float((span - centre).magnitude), 1e-12 * abs(centre), 1e-300)
    return Fraction(2) ** -math.frexp(size)[1], Fraction(centre)
