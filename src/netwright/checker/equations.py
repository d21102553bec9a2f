"""How an equation is kept in a graph: as a *template*, whose leaves are rationals and *slots*.

Slot 0 is the unknown. The others are the parameters, which are the largest parts of the equation
that are free of it. They are arguments of the root's node, so rewrites reach them like any others,
and the template is a part of the node's op. These functions serve the compiler's graph as well.
"""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Protocol

_EXACT_VALUES = {"exp": (0, 1), "log": (1, 0), "sin": (0, 0), "cos": (0, 1)}  # each (x, f(x))


class Builder(Protocol):
    """Makes the nodes of one graph."""

    def constant(self, value: Any) -> Any: ...
    def slot(self, number: int) -> Any: ...
    def add(self, terms: Iterable[tuple[Any, Any]]) -> Any: ...
    def multiply(self, factors: Iterable[tuple[Any, Any]]) -> Any: ...
    def rebuild(self, op: str, args: Sequence[Any], numbers: Sequence[Any]) -> Any: ...

    def nodes(self, root: Any) -> list[Any]:
        """Every node under `root` once, arguments first."""


def holding(nodes: Sequence[Any], unknown: Any) -> set[Any]:
    """Those of the nodes that have the unknown in them."""
    found = {unknown}
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def cases(graph: Builder, residual: Any, unknown: Any) -> list[Any]:
    """A condition that is free of the unknown, and the residuals where it holds and where not.

    There are none unless all the outermost branches that hold the unknown have that one condition.
    """
    nodes = graph.nodes(residual)
    moving, outer = holding(nodes, unknown), {residual}
    for node in reversed(nodes):
        if node in outer and node.op != "where":
            outer.update(node.args)
    branches = {node for node in outer & moving if node.op == "where"}
    if len(found := list({node.args[0] for node in branches})) != 1 or found[0] in moving:
        return []
    for taken in (1, 2):
        done = {unknown: unknown}
        for node in (node for node in nodes if node in moving and node is not unknown):
            args = [done.get(arg, arg) for arg in node.args]
            is_decided = node in branches
            done[node] = args[taken] if is_decided else graph.rebuild(node.op, args, node.numbers)
        found.append(done[residual])
    return found


def separated(graph: Builder, residual: Any, unknown: Any) -> tuple[Any, list[Any]]:
    """The template of a residual that holds the unknown, and its parameters."""
    residual = _divided(graph, residual, unknown)
    nodes = graph.nodes(residual)
    moving, images, slots = holding(nodes, unknown), {unknown: graph.slot(0)}, dict[Any, Any]()

    def image(node: Any) -> Any:
        if node in moving or node.op == "const":
            return images.get(node, node)
        return slots.setdefault(node, graph.slot(len(slots) + 1))

    for node in nodes:
        if node not in moving or node is unknown:
            continue
        if node.op not in ("add", "mul"):
            images[node] = graph.rebuild(node.op, [image(arg) for arg in node.args], node.numbers)
            continue
        combine = graph.add if node.op == "add" else graph.multiply
        fixed = {arg for arg in node.args if arg not in moving and arg.op != "const"}
        group = [term for term in node.terms if term[0] in fixed]
        terms = [term for term in node.terms if term[0] not in fixed]
        is_whole = len(group) > 1 or (group and node.op == "mul")
        terms += [(combine(group), 1)] if is_whole else group
        images[node] = combine([(image(arg), number) for arg, number in terms])
    return images[residual], list(slots)


def _divided(graph: Builder, residual: Any, unknown: Any) -> Any:
    """The residual with its outer sums opened; and c·A(s) + d as A(s) + d/c, of one parameter.

    The roots are the same, since with c = 0 the residual does not vary.
    """
    nodes = graph.nodes(residual)
    moving, weights = holding(nodes, unknown), dict[Any, Any]({residual: 1})
    for node in reversed(nodes):
        if node in weights and node in moving and node.op == "add":
            scale = weights.pop(node)
            for arg, number in node.terms:
                weights[arg] = weights.get(arg, 0) + scale * number
    terms = [term for term in weights.items() if term[0] in moving]
    rest = [term for term in weights.items() if term[0] not in moving]
    if len(terms) == 1 and terms[0][0].op == "mul" and rest:
        ((product, weight),) = terms
        if fixed := [factor for factor in product.terms if factor[0] not in moving]:
            terms = [(graph.multiply([f for f in product.terms if f[0] in moving]), weight)]
            rest = [(graph.multiply([(graph.add(rest), 1), (graph.multiply(fixed), -1)]), 1)]
    return graph.add([*terms, *rest])


def substituted(graph: Builder, template: Any, operands: Sequence[Any]) -> Any:
    """A template with `operands` in its slots.

    What is rational is worked out exactly, so that a root that lies at an end is seen to.
    """
    done = {graph.slot(k): operand for k, operand in enumerate(operands)}
    for node in graph.nodes(template):
        args = [done[arg] for arg in node.args]
        if not args:
            done.setdefault(node, node)
        elif (value := _exact_value(node.op, args[0])) is not None:
            done[node] = graph.constant(value)
        elif node.op == "add":
            one, terms = graph.constant(1), zip(args, node.numbers, strict=True)
            done[node] = graph.add(
                [(one, c * arg.numbers[0]) if arg.op == "const" else (arg, c) for arg, c in terms]
            )
        else:
            done[node] = graph.rebuild(node.op, args, node.numbers)
    return done[template]


def _exact_value(op: str, x: Any) -> int | None:
    if op in _EXACT_VALUES and x.op == "const" and x.numbers[0] == _EXACT_VALUES[op][0]:
        return _EXACT_VALUES[op][1]
    if x.op == "add" and len(x.args) == 1 and x.numbers[0].denominator == 1:
        x = x.args[0]
    return 0 if (op, x.op) == ("sin", "pi") else None


def exponents(graph: Builder, template: Any, operands: Sequence[Any]) -> dict[Any, Any]:
    """Each exponential of a template, with its argument once `operands` fill the slots."""
    powers = (node for node in graph.nodes(template) if node.op == "exp")
    return {node: substituted(graph, node.args[0], operands) for node in powers}


def capped(graph: Builder, template: Any, caps: Mapping[Any, int]) -> Any:
    """A template with exp(min(t, cap)) for each exp(t) that has a cap."""
    done: dict[Any, Any] = {}
    for node in graph.nodes(template):
        args = [done[arg] for arg in node.args]
        if node in caps:
            negated = [graph.add([(args[0], -1)]), graph.constant(-caps[node])]
            args = [graph.add([(graph.rebuild("max", negated, ()), -1)])]
        done[node] = graph.rebuild(node.op, args, node.numbers) if args else node
    return done[template]


def logarithmic(graph: Builder, template: Any, negative: Container[Any]) -> Any:
    """log P − log N, for a template P − N. Where that is defined, it has the template's zeros.

    Each term goes to P or to N by its sign, as if all parts but the `negative` slots were positive.
    The logarithm of a product is a sum, and is undefined unless the parts have those signs.
    """

    def log(node: Any) -> Any:
        return graph.rebuild("log", [node], ())

    def scaled(node: Any, c: Any) -> tuple[int, Any]:
        terms = [(logs[node], 1), (log(graph.constant(abs(c))), 1)]
        return signs[node] * (1 if c > 0 else -1), graph.add(terms)

    signs, logs = dict[Any, int](), dict[Any, Any]()  # node = sign·exp(log)
    for node in graph.nodes(template):
        if node.op == "add" and len(node.args) == 1:
            signs[node], logs[node] = scaled(*node.terms[0])
        elif node.op == "mul":  # a negative base has a whole power, or the template is undefined
            signs[node] = (-1) ** sum(signs[u] < 0 and p.numerator % 2 == 1 for u, p in node.terms)
            logs[node] = graph.add([(logs[u], p) for u, p in node.terms])
        elif node.op == "pow":
            signs[node], logs[node] = (
                1,
                graph.multiply([(node.args[1], 1), (logs[node.args[0]], 1)]),
            )
        elif node.op == "exp":
            signs[node], logs[node] = 1, node.args[0]
        elif node in negative or (node.op == "const" and node.numbers[0] < 0):
            signs[node], logs[node] = -1, log(graph.add([(node, -1)]))
        else:
            signs[node], logs[node] = 1, log(node)
    terms, sides = template.terms if template.op == "add" else [(template, 1)], []
    for side in (1, -1):
        own = [(node, c * side) for node, c in terms if scaled(node, c)[0] == side]
        sides.append((scaled(*own[0])[1] if len(own) == 1 else log(graph.add(own)), side))
    return graph.add(sides)


def op_of(graph: Builder, kind: str, template: Any, slots: Mapping[Any, int]) -> str:
    """A kind of function, a space, and the template as a table of nodes in JSON."""
    nodes = graph.nodes(template)
    places = {node: k for k, node in enumerate(nodes)}
    rows = [
        ["slot", [], [str(slots[node])]]
        if node in slots
        else [node.op, [places[arg] for arg in node.args], list(map(str, node.numbers))]
        for node in nodes
    ]
    return f"{kind} {json.dumps(rows, separators=(',', ':'))}"
