"""Find where a formula is 0/0 or the like, and have the checker's rule take its limit there.

Nothing here is trusted. A singular set is guessed from one point on it, as u = k for a part u.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.formula import writing
from netwright.formula.definedness import Fault, conditions, stays_beyond, vanishing_factors
from netwright.formula.evaluate import enclose, evaluate, sample_step
from netwright.formula.expr import ONE, PI, ZERO, Expr, add, constant, multiply, walk
from netwright.formula.extension.rewriting import Rewriting, Step
from netwright.rigor.interval import Interval

_NEAR = 0.05  # of a part's range: a value this near a round one may be that
_CANCELLED = 1e-5  # a sum or a divisor that falls to this share of its size is losing digits
_SATURATING = ("erf", "erfc", "tanh", "sigmoid")
_MOST_PLACES, _MOST_PARTS = 8, 12  # that are tried


class Place(NamedTuple):
    """The set where u = k. If it lies at an edge of the box, `side`·(u − k) ≥ 0."""

    u: Expr
    k: Expr
    side: int


def take_limit(state: Rewriting, fault: Fault) -> str | None:
    """Remove a fault by a limit, in the least part that has one; and say where."""
    parts = [part for part in state.above(fault.node)[:_MOST_PARTS] if not has_branches(part)]
    if not _is_thin(state, fault.node, zero := _vanishing(fault)):
        return None
    point = dict(zip(state.ranges.inputs_of(fault.culprit), fault.finding.point, strict=False))
    places = _places(state, zero, point)
    if (whole := fault.condition.argument).op == "abs":  # as in |x|·log|x|
        places += [place for place in _places(state, whole, point) if place not in places]
    for part in parts:
        for place in places:
            step = state.attempt("limit", part, *place)
            is_cure = step and fault.node not in walk([step.right]) and _fills_no_gap(state, step)
            if is_cure and state.take(step):
                return _equation(state, place.u, place.k)
    return None


def invert_exponential(state: Rewriting, fault: Fault) -> bool:
    """Write exp(v) as 1/exp(−v) where v has a pole at +∞, and cancel that, as in Planck's law."""
    for growing in (node for node in state.above(fault.node)[:_MOST_PARTS] if node.op == "exp"):
        least, most = state.ranges.seen(growing.args[0])
        step = state.attempt("reflect", growing, growing, 1) if 0 <= least < most else None
        if step and state.take(step):
            parts = [p for p in state.above(step.right)[:_MOST_PARTS] if not has_branches(p)]
            steps = (state.attempt("limit", part, *step.right.args, ZERO, 1) for part in parts)
            return any(s and step.right not in walk([s.right]) and state.take(s) for s in steps)
    return False


def _vanishing(fault: Fault) -> Expr:
    return fault.node.args[0] if fault.node.op == "pow" else fault.culprit


def _fills_no_gap(state: Rewriting, step: Step) -> bool:
    """Whether the faults that a limit drops leave its part undefined on no region.

    A divisor must vanish on a thin set, and any other argument must stay in its closed domain. What
    the result still asks of an argument is left for later.
    """
    nodes, ranges = walk([step.right]), state.ranges
    kept = {need for node in nodes for need in conditions(node, ranges)}
    for node in walk(step.nodes[:1], set(nodes)):
        for need in conditions(node, ranges):
            closed = replace(need, strict=False)
            if need in kept or not (fault := state.fault(node, need)):
                continue
            if need.side and closed not in kept and state.fault(node, closed):
                return False
            zeros = vanishing_factors(_vanishing(fault) if node.op == "pow" else need.argument)
            if need.strict and not all(_is_thin(state, node, zero) for zero in zeros):
                return False
    return True


def has_branches(root: Expr) -> bool:
    return any(node.operator.is_piecewise for node in walk([root]))


def cure_cancellation(state: Rewriting, *, is_relative: bool) -> None:
    """Take the vanishing factor out of parts that are nearly 0/0, as expm1(x)/x is from 1e-12.

    Under a relative tolerance the same goes for a sum that nearly vanishes, such as x − sin(x).
    """
    seen: set[Expr] = set()
    while parts := walk([state.root], seen):
        divisors = {a for node in parts if node.op == "mul" for a, p in node.terms if p < 0}
        for part in parts:
            seen.add(part)
            steps = _factored(state, part, is_relative)
            if is_relative or part in divisors:
                steps = chain(steps, _reflected(state, part))
            if any(map(state.take, steps)):
                seen.update(walk([state.steps[-1].right]))
                break


def _factored(state: Rewriting, part: Expr, is_relative: bool) -> Iterator[Step]:
    for small, index in _cancelling(state, part, is_relative):
        point = dict(zip(state.ranges.variables, state.ranges.points[:, index], strict=True))
        # A variable need only be small beside another, as c is in b − sqrt(b² − 4c).
        origins = [point | {v: np.zeros(())} for v in state.ranges.inputs_of(small)[:_MOST_PLACES]]
        for each in [point, *origins * (is_relative and len(small.variables) > 1)]:
            for place in _places(state, small, each):
                step = state.attempt("factor", part, *place)
                if step and _keeps_digits(state, step, index):
                    yield step


def _reflected(state: Rewriting, part: Expr) -> Iterator[Step]:
    """A sum in which a function cancels against its own limit, as in 1 − erf(x), without that."""
    if part.op != "add" or not part.variables:
        return
    ranges = state.ranges
    if not (is_small := abs(ranges.samples(part)) < _CANCELLED * _sizes(state, part)).any():
        return
    index = int(is_small.argmax())
    for node in (node for node in walk([part]) if node.op in _SATURATING and node.variables):
        side = 1 if ranges.samples(node.args[0])[index] > 0 else -1
        if step := state.attempt("reflect", part, node, side):
            sizes = _sizes(state, step.right) if step.right.op == "add" else np.zeros(index + 1)
            if sizes[index] < _NEAR * _sizes(state, part)[index]:
                yield step


def _keeps_digits(state: Rewriting, step: Step, index: int) -> bool:
    """Whether a step brings in a remainder, or removes a sum of roots that cancels at a sample."""
    before, after = walk(step.nodes[:1]), walk([step.right])
    if any(node.op == "remainder" for node in set(after).difference(before)):
        return True

    def cancels(node: Expr) -> bool:
        return bool(
            node.op == "add"
            and node.variables
            and any(p.denominator > 1 for n in walk([node]) if n.op == "mul" for p in n.numbers)
            and abs(state.ranges.samples(node)[index]) < _CANCELLED * _sizes(state, node)[index]
        )

    return any(map(cancels, before)) and not any(map(cancels, after))


def _sizes(state: Rewriting, total: Expr) -> Floats:
    """The sum of the sizes of a sum's terms, at each sample."""
    sizes = (abs(state.ranges.samples(arg) * float(c)) for arg, c in total.terms if abs(c) < 1e300)
    return sum(sizes, np.zeros(state.ranges.points.shape[1]))


def _cancelling(state: Rewriting, part: Expr, is_relative: bool) -> Iterator[tuple[Expr, int]]:
    """Nodes that keep their sign but nearly vanish, and so cost the part its digits; and where."""
    samples = state.ranges.samples
    if part.op == "log" and is_relative and part.variables:
        least, most = state.ranges.seen(part)
        if least * most >= 0 and min(abs(least), abs(most)) < _CANCELLED**2:
            yield part, int(abs(samples(part)).argmin())
    if part.op not in ("add", "mul") or len(part.args) < 2 or not part.variables:
        return
    suspects = [arg for arg, p in part.terms if part.op == "mul" and p < 0]
    if part.op == "add":
        sizes, values = _sizes(state, part), abs(samples(part))
        if np.max(sizes) * _CANCELLED > values.max():  # a difference of two poles
            products = [node for node in walk([part]) if node.op == "mul"]
            suspects = [arg for node in products for arg, p in node.terms if p < 0]
        if is_relative and (values < _CANCELLED * sizes).any():
            suspects.append(part)
    for node in dict.fromkeys(suspects):
        least, most = state.ranges.seen(node)
        if least * most >= 0 and min(abs(least), abs(most)) < _CANCELLED * (most - least):
            yield node, int(abs(samples(node)).argmin())


def _places(state: Rewriting, zero: Expr, point: dict[Expr, Floats]) -> list[Place]:
    """Sets near a point on which a node is identically zero."""
    nodes = [node for node in walk([zero]) if node.variables]
    if not nodes or not all(node in point for node in nodes if node.op == "var"):
        return []
    guesses: dict[tuple[Expr, Expr], None] = {}
    for node, value in zip(nodes, evaluate(nodes, point, sample_step), strict=True):
        least, most = state.ranges.seen(node)
        for target in _round_numbers(float(value), _NEAR * min(most - least, 20.0)):
            guesses.update(dict.fromkeys(_solved(node, target)))
    rewriter, found = state.rewriter(), list[Place]()
    # Variables come first, since every other part that vanishes is a function of them.
    for u, k in sorted(guesses, key=lambda guess: (guess[0].op != "var", bool(guess[1].variables))):
        image = rewriter.substitute(state.node(zero), {state.node(u): state.node(k)})
        if len(found) < _MOST_PLACES and rewriter.is_zero(image):
            least, most = state.ranges.seen(add([(u, 1), (k, -1)]))
            found.append(Place(u, k, 1 if most >= -least else -1))
    return found


def _round_numbers(value: float, slack: float) -> Iterator[Expr]:
    """Those of 0, 1, a multiple of π/2 and a short decimal that lie near a value."""
    if math.isfinite(value):
        turns = Fraction(round(value / (math.pi / 2)), 2)
        options = [(0.0, ZERO), (1.0, ONE), *[(turns * math.pi, add([(PI, turns)]))] * bool(turns)]
        options.append((value, constant(Fraction(f"{value:.6g}"))))
        yield from (node for x, node in options if abs(x - value) <= slack)


def _solved(node: Expr, target: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Pairs (u, k) such that the node equals the target where u = k."""
    if node.op != "add" or sum(bool(arg.variables) for arg in node.args) > 1:
        yield node, target
    if node.op == "add" and len(node.args) == 2 and sum(node.numbers) == 0 and target is ZERO:
        a, b = node.args
        if (a.op, a.numbers) == (b.op, b.numbers) and len(a.args) == len(b.args) == 1:
            yield from _solved(add([(*a.args, 1), (*b.args, -1)]), ZERO)
    for arg, number in node.terms if node.op in ("add", "mul") and len(node.args) < 9 else ():
        others = [(other, c) for other, c in node.terms if other is not arg]
        if not arg.variables or not number or (node.op == "mul" and target is ZERO):
            continue
        rest = [(other, -c / number) for other, c in others]
        rest += [(target, 1 / number)] * (target is not ZERO)
        k = add(rest) if node.op == "add" else multiply(rest)
        if not arg.variables & k.variables:
            yield from _solved(arg, k)
        elif arg not in walk([k]):
            yield arg, k


def _is_thin(state: Rewriting, part: Expr, zero: Expr) -> bool:
    """Whether a node seems to vanish on no region where `part` is used: it has no limit there.

    Samples on a face of the box do not count. Many may lie on the boundary of a condition.
    """
    ranges, is_used = state.ranges, state.is_used(part)
    points, limits = ranges.points, ranges.limits[:, None]
    is_inside = ((points > limits.lo) & (points < limits.hi) | (limits.lo == limits.hi)).all(axis=0)
    given = dict(zip(ranges.variables, map(Interval, points[:, is_inside & is_used]), strict=True))
    is_zero = enclose(zero, given).clearance == 0
    is_rare = is_zero.sum() <= max(1, is_zero.size / 2 * bool(ranges.conditions))
    return bool(is_rare) and not _has_flat_piece(state, part, zero)


def _has_flat_piece(state: Rewriting, part: Expr, zero: Expr) -> bool:
    """Whether a node is identically zero on one side of a kink, too narrow for samples to find."""
    rewriter = state.rewriter()
    for kink in walk([zero]):
        for piece in kink.branches:
            flat = rewriter.substitute(state.node(zero), {state.node(kink): state.node(piece)})
            if rewriter.is_zero(flat):
                lead = add((other, -1 if other is piece else 1) for other in kink.branches)
                room = state.where_used(part, lead)
                if stays_beyond(state.ranges, room, 0.0, 1, strict=False).verdict == "crosses":
                    return True
    return False


def _equation(state: Rewriting, u: Expr, k: Expr) -> str:
    """u = k in words, without the maxima and signs that hold a quantity to its branch."""
    while True:
        if u.op == "add" and u.numbers == (Fraction(-1),):
            u, k = u.args[0], add([(k, -1)])
        elif u.op == "max" and u not in state.written.spans:
            u = max(u.args, key=lambda arg: len(arg.variables))
        else:
            return f"{_words(state, u).words} = {_words(state, k).words}"


def _words(state: Rewriting, node: Expr) -> writing.Text:
    if not node.variables:
        return (
            writing.number(float(state.ranges.samples(node)[0]))
            if node.op != "const"
            else _short(node.numbers[0])
        )
    if node.op == "var":
        return writing.Text(node.name)
    if node.op == "max" and node not in state.written.spans:  # a quantity held to its branch
        return _words(state, max(node.args, key=lambda arg: len(arg.variables)))
    args = [_words(state, arg) for arg in node.args]
    if node.op == "add":
        terms = [
            writing.product(_short(abs(c)), a) for a, c in zip(args, node.numbers, strict=True)
        ]
        signed = [(c < 0, term) for c, term in zip(node.numbers, terms, strict=True)]
        signed.sort(key=lambda term: term[0])
        return writing.total(*(writing.negative(term) if minus else term for minus, term in signed))
    if node.op == "mul":
        powers = zip(args, node.numbers, strict=True)
        return writing.product(*(a if p == 1 else writing.power(a, _short(p)) for a, p in powers))
    return writing.call(node.op, *args)


def _short(number: Fraction) -> writing.Text:
    return writing.number(number if number.denominator == 1 else float(number))
