"""Homogeneous functions of two quantities, each in one gadget.

If u(ta, tb) = t·u(a, b) for all t > 0, then u is the perspective d·u(a/d, b/d) of a function of one
ratio. So are (x³ + y³)^(1/3) and x^0.3·y^0.7. A node of another degree p is the p-th power of one
of degree 1, and a spline of the node can take that power in: exp(−xy) is a function of √(xy).
"""

import math
from collections.abc import Iterator
from fractions import Fraction

from netwright.compiler.algebra import Algebra, enclosed, has_one_term, is_enclosed
from netwright.compiler.gadgets import roots, scaled, spline
from netwright.compiler.gadgets.base import Gadget
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.gadgets.perspective import Perspective
from netwright.formula.expr import ONE, Expr, add, call, multiply, substitute, walk
from netwright.formula.implicit import is_root

_MOST_PARTS, _MOST_PAIRED = 32, 8  # nodes above two quantities; terms or factors taken in pairs
_WIDE = 1e3  # a ratio that spreads by more is taken over the sum of both quantities
_FLOOR_SHARE, _LOWEST_FLOOR = 1 / 16, 2.0**-8  # of the error; and of that, as a share of the node


class Homogenised(Alias):
    """Its new parts may be far less accurate than a small scale d needs."""

    is_risky = True


def _degree(root: Expr, quantities: list[Expr]) -> Fraction | None:
    """None unless the node is seen to be homogeneous in the quantities."""
    degrees = dict.fromkeys(quantities, Fraction(1))
    for node in walk([root], degrees):
        args = [degrees[arg] for arg in node.args]
        if node.op == "mul":
            degrees[node] = sum(
                (k * p for k, p in zip(args, node.numbers, strict=True)), Fraction()
            )
        elif len(set(args)) > 1 or (node.op != "add" and any(args)):
            return None
        else:
            degrees[node] = args[0] if args else Fraction(0)
    return degrees[root]


def _cuts(root: Expr, algebra: Algebra) -> Iterator[tuple[Expr, Expr, Fraction]]:
    """Pairs of parts of which a node is a smooth homogeneous function, with its degree. The
    outermost come first."""
    front = {root}
    for _ in range(_MOST_PARTS):
        inner = [n for n in front if n.args and not (n.operator.has_kinks or is_enclosed(n))]
        if not (inner := [n for n in inner if n.op != "iterate" and not is_root(n)]):
            return
        top = max(inner, key=lambda node: (algebra.ranges.height(node), node.key))
        front = front - {top} | {arg for arg in top.args if arg.variables}
        if len(front) == 2:
            a, b = sorted(front, key=lambda node: node.key)
            if (degree := _degree(root, [a, b])) is not None:
                yield a, b, degree


def _as_power(node: Expr, degree: Fraction) -> Expr:
    """The node as a power of one gadget's result."""
    return Expr("mul", (enclosed(multiply([(node, 1 / degree)])),), (degree,))


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """A function of a homogeneous node, as a function of one of degree 1."""
    base = algebra.chain(node)[-1]
    if base.op not in ("add", "mul") or is_enclosed(base) or has_one_term(node):
        return
    if base not in algebra.given or len(base.args) > _MOST_PAIRED:
        return
    is_rational = all(p.denominator == 1 for p in base.numbers)
    if node is base and base.op == "mul" and is_rational and all(a.op == "var" for a in base.args):
        return  # squares and products are cheaper
    if base.op == "add" and node is base:
        return
    paired = _paired(base, algebra)
    cuts = list(_cuts(paired, algebra))
    degree = cuts[-1][2] if cuts else Fraction(0)
    if cuts and paired.op == "add" and set(paired.args) == set(cuts[-1][:2]):
        return  # a sum of the two quantities is free already
    if degree in (0, 2) and base.op == "add" and roots.legs(base, algebra):
        if algebra.chain(node)[-2].numbers != (Fraction(1, 2),):  # which is a length already
            yield _alias(node, base, _as_power(base, Fraction(2)), algebra)
    elif not degree or (node is base and degree == 2 and is_rational):
        return
    elif degree == 1:
        yield _alias(node, base, enclosed(paired), algebra)
    elif algebra.ranges.of(base).lo >= 0 or algebra.ranges.sign(base) > 0:
        yield _alias(node, base, _as_power(paired, degree), algebra)


def _alias(node: Expr, base: Expr, equal: Expr, algebra: Algebra) -> Alias:
    return Homogenised(node, algebra.replace(node, base, equal), algebra.ranges)


def _paired(node: Expr, algebra: Algebra) -> Expr:
    """A sum of equal powers, or a product of fractional ones, with only two terms or factors.

    The others are taken in pairs, each as a power of one gadget's result.
    """
    is_sum, pending = node.op == "add", list[tuple[Expr, Fraction]]()
    for part, number in node.terms:
        if is_sum and part.op == "mul" and len(part.args) == 1 and number > 0:
            pending.append((add([(part, number)]), part.numbers[0]))
        elif not is_sum and algebra.ranges.of(part).lo > 0:
            pending.append((multiply([(part, number)]), number))
        if not (part.variables and pending and algebra.ranges.of(pending[-1][0]).lo >= 0):
            return node
    degrees = {degree for _, degree in pending}
    is_alike = len(degrees) == 1 if is_sum else any(p.denominator > 1 for p in degrees)
    if len(node.args) < 3 or len(pending) < len(node.args) or not is_alike:
        return node
    combine = add if is_sum else multiply
    pending.sort(key=lambda each: (each[1], each[0].key))
    while len(pending) > 2:
        (a, p), (b, q), *pending = pending
        if not (degree := p if is_sum else p + q):
            return node
        pending.append((_as_power(combine([(a, 1), (b, 1)]), degree), degree))
    return combine((part, 1) for part, _ in pending)


def whole_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """For a node of degree 1, its perspective, or else a floor that allows one."""
    ranges = algebra.ranges
    cuts = [(a, b) for a, b, degree in _cuts(node, algebra) if degree == 1]
    if not cuts:
        return
    spans = {each: ranges.tight(each) for each in cuts[-1]}
    spreads = {n: s.hi / s.lo if s.lo > 0 else math.inf for n, s in spans.items()}
    a, b = sorted(cuts[-1], key=spreads.__getitem__)
    if spreads[a] == math.inf:
        yield from _floored(node, a, b, algebra, error)
        return
    if spans[b].lo >= 0 and spreads[a] * min(spreads[b], _WIDE) > _WIDE * 1.01:
        weight = Fraction(2) ** round(math.log2(spans[a].hi / spans[b].hi))
        z, d = a, add([(a, 1), (b, weight)])
        # Written so, a/d has a tight range by plain intervals.
        ratio = multiply([(add([(ONE, 1), (multiply([(b, 1), (a, -1)]), weight)]), -1)])
        images = {a: ratio, b: add([(ONE, 1 / weight), (ratio, -1 / weight)])}
    else:
        z, d, ratio = b, a, multiply([(b, 1), (a, -1)])
        images = {a: ONE, b: ratio}
    curve = substitute(node, images)
    if fitted := spline.smooth_spline(curve, ratio, ranges, error / ranges.seen(d)[1]):
        gadget, equal = Perspective(node, z, d, fitted), multiply([(d, 1), (curve, 1)])
        algebra.why.rule(
            node, equal, "homogeneous", d, *(n for pair in images.items() for n in pair)
        )
        gadget.equations = ((node, equal),)
        yield gadget


def _floored(node: Expr, a: Expr, b: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """With a floor under |a|, where both quantities may be zero."""
    sized = node if algebra.ranges.of(b).lo >= 0 else scaled.with_sizes(node, b, algebra)
    step = scaled.floor_under(sized, a, algebra, error * _FLOOR_SHARE)
    if step is None:
        return
    # A lower floor means a steep node, which its logarithm suits better.
    least = _LOWEST_FLOOR * error / max(map(abs, algebra.ranges.seen(node)))
    parts = {step.raised, b if sized is node else call("abs", b)}
    is_cut = any({p, q} == parts for p, q, _ in _cuts(step.result, algebra))
    if is_cut and 2.0**-step.bits > least * algebra.ranges.seen(step.part)[1]:
        equation = node, algebra.why.chain(node, sized, step.written)
        yield scaled.Floored(node, enclosed(step.result), [step], [equation], algebra)
