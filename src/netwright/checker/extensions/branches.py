"""Branches: write `where` and `atan2` out in maxima, and in steps times the jumps that remain.

A *switch* is a condition c = α·(u − k), for any node u, any α ≠ 0, and k = u − c/α. So u can be
held to either side of it by a maximum or a minimum with k. Each rule returns a node that extends
its own, given that the rewriter's obligations are defined. But for `clamp`, the result is also
undefined wherever the node is. So a rule simplifies only what is among its obligations, since a
simplification can drop a part that is undefined, as in log(x) − log(x).
"""

from collections.abc import Callable, Sequence

from flint import fmpq

from ..formulas import Node, walk
from ..untrusted import Exact, pick, require, spend, whole
from .substitution import Rewriter, linear_form, replaced

Form = dict[Node | None, Exact]
Make = Callable[[str, Sequence[Node], Sequence[Exact]], Node]


def number(node: Node) -> Exact:
    require(node.op == "const", "a rule's parameter is not a rational")
    return node.numbers[0]


def _parts(node: Node) -> tuple[Node, ...]:
    require(node.op == "where", "a rule for branches is applied to something else")
    return node.args


def _sum(r: Rewriter, form: Form) -> Node:
    return r.total(*((node or r.graph.one, c) for node, c in form.items()))


def _limited(r: Rewriter, u: Node, k: Node, side: int) -> Node:
    """The larger of u and k for side 1, and the smaller for −1."""
    return r.total((r.call("max", *(_signed(r, each, side) for each in (u, k))), side))


def _signed(r: Rewriter, node: Node, sign: int) -> Node:
    """sign·node, without a double negation."""
    is_negative = node.op == "add" and node.numbers == (-1,)
    return node.args[0] if is_negative and sign < 0 else r.total((node, sign))


def _ratio(form: Form, other: Form) -> Exact:
    """The β ≠ 0 for which the terms of `form` but its rational are β times the other's, or 0.

    The form is then defined wherever the other is.
    """
    if not form or not all(node is None or node in other for node in form):
        return fmpq(0)
    spend(5 * len(other))
    pairs = [(form.get(node, fmpq(0)), c) for node, c in other.items() if node]
    ratio = next((a / c for a, c in pairs if c), fmpq(0))
    return ratio if all(a == ratio * c for a, c in pairs) else fmpq(0)


class _Switch:
    """`make` gives a node its new arguments."""

    def __init__(self, r: Rewriter, condition: Node, u: Node, alpha: Node, make: Make) -> None:
        require(number(alpha) != 0, "a switch has no slope")
        self.r, self.u, self._sign = r, r.needs(u), 1 if number(alpha) > 0 else -1
        self._c, self._u = linear_form([(r.needs(condition), 1)]), linear_form([(u, 1)])
        self.k = _sum(r, linear_form([(u, 1), (condition, -1 / number(alpha))]))
        self._make = make

    def _rebuilt(self, node: Node, done: dict[Node, Node]) -> Node:
        args = [done[arg] for arg in node.args]
        return node if args == list(node.args) else self._make(node.op, args, node.numbers)

    def held(self, side: int) -> Node:
        """u where `side`·c ≥ 0, and k elsewhere."""
        return _limited(self.r, self.u, self.k, side * self._sign) if side else self.k

    def sense(self, node: Node) -> int:
        """For a `where` whose condition is a multiple of c, the sign of that multiple; else 0."""
        form = linear_form([(node.args[0], 1)]) if node.op == "where" else {}
        ratio = _ratio(form, self._c)
        is_multiple = ratio and form.get(None, 0) == ratio * self._c.get(None, 0)
        return 0 if not is_multiple else 1 if ratio > 0 else -1

    def choose(self, root: Node, *sides: int) -> Node:
        """The same node wherever c has one of these signs, less the branches ruled out."""
        done: dict[Node, Node] = {}
        for node in walk([root]):
            sense = self.sense(node)
            if sense and len(places := {1 if sense * side > 0 else 2 for side in sides}) == 1:
                done[node] = done[node.args[places.pop()]]
            else:
                done[node] = self._rebuilt(node, done)
        return done[root]

    def hold(self, root: Node, side: int) -> Node:
        """The same node wherever `side`·c ≥ 0, or for side 0 where c = 0, with u held there.

        A sum that is β·u + γ counts as that. Conditions on c stay as they are.
        """
        new = self.held(side)
        done = {self.k: self.k, self.held(1): self.k, self.held(-1): self.k, self.u: new, new: new}
        for node in walk([root], done):
            form = linear_form([(node, 1)]) if node.op == self.u.op == "add" else {}
            if ratio := _ratio(form, self._u):
                rest = form.get(None, 0) - ratio * self._u.get(None, 0)
                done[node] = self.r.total((new, ratio), (self.r.graph.one, rest))
            elif self.sense(node):
                done[node] = self.r.call("where", node.args[0], *(done[a] for a in node.args[1:]))
            else:
                done[node] = self._rebuilt(node, done)
        return done[root]


def taken(r: Rewriter, node: Node, side: Node) -> Node:
    """One branch, if the condition keeps its sign."""
    condition, above, below = _parts(node)
    is_above = number(side) > 0
    r.needs_sign(r.total((condition, 1 if is_above else -1)), is_strict=is_above)
    return above if is_above else below


def split(r: Rewriter, node: Node, kink: Node) -> Node:
    """α·max(p, q) + rest > 0 holds if it does for either of p and q, or for α < 0 for both."""
    condition, above, below = _parts(node)
    form = linear_form([(r.needs(condition), 1)])
    require(kink in form and kink.op in ("abs", "max"), "a condition has no such kink")
    alpha, either = form.pop(kink), (*kink.args, r.total((kink.args[0], -1)))[:2]
    first, second = (r.total((each, alpha), (_sum(r, form), 1)) for each in either)
    inner = r.graph.call("where", second, above, below)
    return r.graph.call("where", first, *((above, inner) if alpha > 0 else (inner, below)))


def restrict(r: Rewriter, node: Node, u: Node, alpha: Node) -> Node:
    """Each branch with u held to its own side of the switch."""
    condition, above, below = _parts(node)
    switch = _Switch(r, condition, u, alpha, r.graph.rebuild)
    above, below = switch.choose(above, 1), switch.choose(below, 0, -1)
    return r.graph.call("where", condition, switch.hold(above, 1), switch.hold(below, -1))


def where_used(r: Rewriter, root: Node, part: Node, value: Node, otherwise: Node) -> Node:
    """A node that is at most `value` wherever `root` uses `part`, in a branch that is taken."""
    least = {part: value}
    for node in walk([root], least):
        found = [least.get(arg) for arg in node.args]
        if node.op == "where" and any(found[1:]):
            branches = (each or otherwise for each in found[1:])
            found = [found[0], r.graph.call("where", node.args[0], *branches)]
        for each in dict.fromkeys(sorted(filter(None, found), key=r.key)):
            least[node] = _limited(r, least[node], each, -1) if node in least else each
    return least.get(root, otherwise)


def guard(r: Rewriter, root: Node, part: Node, argument: Node, edge: Node, side: Node) -> Node:
    """An argument of `part` held to one side of an edge, where it is whenever `part` is used."""
    sign = 1 if number(side) > 0 else -1
    room = r.total((argument, sign), (r.needs(edge), -sign))
    r.needs_sign(where_used(r, root, part, room, r.graph.one), is_strict=False)
    return replaced(r.graph, root, part, clamp(r, part, argument, edge, side)).get(root, root)


def clamp(r: Rewriter, node: Node, argument: Node, edge: Node, side: Node) -> Node:
    """The same node wherever the argument is on that side of the edge."""
    held = _limited(r, argument, edge, 1 if number(side) > 0 else -1)
    return r.graph.rebuild(node.op, [held if a is argument else a for a in node.args], node.numbers)


def glue(r: Rewriter, node: Node, condition: Node, u: Node, alpha: Node) -> Node:
    """Let the node be P, N and Z where c is positive, negative and zero, and P₀ be P with k for u.

    With u held to its side, P is P₀ for c ≤ 0, and N is N₀ for c ≥ 0. So in all three cases it is

        P + N − N₀ + (step(c) − 1)·(P₀ − Z₀) + step(−c)·(N₀ − Z₀).

    Terms without the switch, and factors without the inputs of u, stay outside.
    """
    switch, graph = _Switch(r, condition, u, alpha, r.make), r.graph
    inside, outside = r.needs(node), []
    if node.op in ("add", "mul"):
        outside = [
            (arg, c)
            for arg, c in node.terms
            if switch.choose(arg, 1) is arg and (node.op == "add" or not arg.inputs & u.inputs)
        ]
        apart = {arg for arg, _ in outside}
        rest = [term for term in node.terms if term[0] not in apart]
        inside = (graph.add if node.op == "add" else graph.multiply)(rest)
    cases = [switch.choose(inside, side) for side in (1, -1, 0)]
    p, n, z = (
        r.needs(switch.hold(case, side)) for case, side in zip(cases, (1, -1, 0), strict=True)
    )
    p0, n0 = (r.needs(r.substitute(f, {switch.held(s): switch.k})) for f, s in ((p, 1), (n, -1)))
    rise, fall = (graph.call("step", r.total((condition, side))) for side in (1, -1))
    smooth, steps = [(p, 1), (n, 1), (n0, -1)], (r.total((rise, 1), (graph.one, -1)), fall)
    if cases[0] is cases[1]:  # only c = 0 is set apart, so nothing need be held
        smooth, steps = [(r.needs(cases[0]), 1)], (r.total((steps[0], 1), (fall, 1)), r.zero)
    jumps = (r.make("add", [end, z], [fmpq(1), fmpq(-1)]) for end in (p0, n0))
    glued = r.total(*smooth, *((r.product(*pair), 1) for pair in zip(steps, jumps, strict=True)))
    return (graph.multiply if node.op == "mul" else graph.add)([(glued, 1), *outside])


def gate(r: Rewriter, node: Node, slope: Node) -> Node:
    """b + G + step(c)·(a − b − G), where G is a − b clipped to ±M·c₊, and so is 0 unless c > 0."""
    condition, above, below = _parts(r.needs(node))
    reach = r.total((_limited(r, condition, r.zero, 1), abs(number(slope))))
    jump = r.total((above, 1), (below, -1))
    excess = r.total(
        *((_limited(r, r.total((jump, side), (reach, -1)), r.zero, 1), side) for side in (1, -1))
    )
    rest = r.product(r.graph.call("step", condition), excess)
    return r.total((above, 1), (excess, -1), (rest, 1))


def angle(r: Rewriter, node: Node, form: Node) -> Node:
    """atan2(y, x) by an arctangent on one of three open half-planes, by half the angle off the
    cut, or by half the angle from either half of the y-axis."""
    require(node.op == "atan2" and number(form).q == 1, "an angle is rewritten wrongly")
    graph, (y, x) = r.graph, node.args
    radius = r.product((graph.add((r.product((v, 2)), 1) for v in (x, y)), fmpq(1, 2)))

    def turned(quarters: int, times: int, top: Node, bottom: Node) -> Node:
        arc = graph.call("atan", graph.multiply([(top, 1), (bottom, -1)]))
        return r.total((graph.pi, fmpq(quarters, 2)), (arc, times))

    def on_half_plane(quarters: int, top: Node, bottom: Node) -> Node:
        r.needs_sign(bottom, is_strict=True)
        return turned(quarters, 1, top, bottom)

    def from_axis(side: int) -> Node:
        return turned(side, -2 * side, x, r.total((radius, 1), (y, side)))

    minus_x, minus_y = r.total((x, -1)), r.total((y, -1))
    forms: list[Callable[[], Node]] = [
        lambda: on_half_plane(0, y, x),
        lambda: on_half_plane(1, minus_x, y),
        lambda: on_half_plane(-1, x, minus_y),
        lambda: r.needs(turned(0, 2, y, r.total((radius, 1), (x, 1)))),
        lambda: graph.call("where", minus_y, from_axis(-1), from_axis(1)),
    ]
    return pick(forms, whole(int(number(form).p), 0, len(forms) - 1))()
