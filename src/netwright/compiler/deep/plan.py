"""Plan: pick a gadget for every node by estimated size, and share out a limit on depth.

Nothing here enters a bound. A poor plan costs units, or fails to be proved.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from netwright.compiler.algebra import Algebra, is_enclosed
from netwright.compiler.gadgets import (
    exact,
    hinges,
    homogeneous,
    implicit,
    perspective,
    polyline,
    roots,
    scaled,
    spline,
    squares,
)
from netwright.compiler.gadgets.base import Gadget, Style, Unbuildable
from netwright.formula.expr import Expr
from netwright.formula.ranges import LONG_CHAIN

Offer = Callable[[Expr, Algebra, float], Iterator[Gadget]]

_SHARED = 6  # units in favour of a gadget whose argument may be built anyway
_CARRIED = 4  # values, about, that pass by a copy of an equation

# Cheap offers come first, since a good plan cuts the search for others short.
GADGETS: tuple[Offer, ...] = (
    hinges.candidates,
    exact.linear_candidates,
    exact.kink_candidates,
    exact.wave_candidates,
    roots.candidates,
    roots.mean_candidates,
    scaled.candidates,
    squares.candidates,
    spline.candidates,
    exact.alias_candidates,
    exact.odd_candidates,
    perspective.candidates,
    homogeneous.candidates,
    polyline.candidates,
    implicit.candidates,
)


def _enclosed_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    """A rewrite encloses a part for the sake of one gadget, so no others are searched."""
    inner = node.args[0]
    offers = (
        roots.mean_candidates,
        roots.length_candidates,
        perspective.whole_candidates,
        polyline.candidates,
    )
    found = [g for offer in offers for g in offer(inner, algebra, error) if not g.is_affine]
    for gadget in found or homogeneous.whole_candidates(inner, algebra, error):
        gadget.node = node
        yield gadget


class _Step(NamedTuple):
    gadget: Gadget
    error: float
    cost: float


@dataclass(frozen=True)
class _Plan:
    """Steps for a node and for all that it needs, priced for `error` in the node."""

    steps: dict[Expr, _Step]
    layers: float
    cost: float


_Plans = dict[tuple[Expr, int], _Plan | None]


class Planner:
    """Dynamic programming over the offers, which are kept from one plan to the next."""

    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._offers: dict[tuple[Expr, int, Offer], list[Gadget]] = {}
        self._open: set[Expr] = set()
        self._earlier: dict[tuple[Style, frozenset[Hashable]], _Plans] = {}
        # Steps that only pay together, so that a node's own price cannot tell. Each is taken
        # unless it is banned.
        self.joint: dict[Expr, Gadget] = {}

    def plan(
        self,
        outputs: list[Expr],
        errors: Sequence[float],
        style: Style,
        banned: Collection[Hashable],
    ) -> list[Gadget] | None:
        """Gadgets for `outputs`, each after those of its arguments; None if there is no way."""
        self._style, self._banned = style, frozenset(banned)
        self._plans = self._earlier[style, self._banned] = self._unaffected()
        steps: dict[Expr, _Step] = {}
        # The tightest goes first, since a node keeps its first gadget.
        for root, error in sorted(zip(outputs, errors, strict=True), key=lambda pair: pair[1]):
            plan = self._best(root, error)
            if plan is None:
                return None
            _merge(steps, plan.steps)
        return _in_order(outputs, {node: step.gadget for node, step in steps.items()})

    def _unaffected(self) -> _Plans:
        """What an earlier search with fewer bans found, where none of it is banned now."""
        known = [b for style, b in self._earlier if style == self._style and b <= self._banned]
        if not known:
            return {}
        before = max(known, key=len)
        more = self._banned - before
        return {
            key: plan
            for key, plan in self._earlier[self._style, before].items()
            if plan and not (more and any(s.gadget.label in more for s in plan.steps.values()))
        }

    def unrolled(
        self, plan: list[Gadget], errors: Callable[[list[Gadget]], Mapping[Expr, float]]
    ) -> list[Gadget]:
        """The last plan, with each root of an equation unrolled for its share of the `errors`."""
        while pending := [gadget for gadget in plan if isinstance(gadget, implicit.Root)]:
            root, gadgets = pending[-1], {gadget.node: gadget for gadget in plan}
            own = root.unrolled(error := errors(plan)[root.node], self._units)
            gadgets |= {gadget.node: gadget for gadget in own}
            for gadget in reversed(own):  # the finest first
                for arg, demand in zip(gadget.args, gadget.demands(error), strict=True):
                    if arg not in gadgets:
                        if (more := self._best(arg, demand)) is None:
                            raise Unbuildable(root)
                        gadgets = {n: step.gadget for n, step in more.steps.items()} | gadgets
            plan = _in_order([gadget.node for gadget in plan], gadgets)
        return plan

    def _units(self, node: Expr, error: float) -> float:
        """Those of a node's plan, with the carries of a root and its parameters beside it."""
        plan = self._best(node, error)
        return plan.cost + _CARRIED * self._style.carry_price * plan.layers if plan else math.inf

    def _best(self, node: Expr, error: float) -> _Plan | None:
        if node.op in ("var", "iterate"):
            return _Plan({}, 0, 0)
        if node in self._open:
            return None
        # Errors within a factor of 8 share a plan, and within 8⁴ the offers.
        level = round(math.log(min(max(error, 1e-290), 1e290), 8)) if node.variables else 0
        if (node, level) not in self._plans:
            self._open.add(node)
            self._plans[node, level] = self._search(node, level)
            self._open.remove(node)
        return self._plans[node, level]

    def _search(self, node: Expr, level: int) -> _Plan | None:
        error, height = 8.0**level, self._algebra.ranges.height(node)
        best: _Plan | None = None
        least = math.inf
        for gadget in self._candidates(node, level):
            bonus = _SHARED * self._shares_a_part(gadget)
            plan = self._price(gadget, error, least + bonus)
            if plan is not None and (best is None or self._worth(plan) - bonus < least):
                best, least = plan, self._worth(plan) - bonus
            if best is not None and all(s.gadget.is_exact for s in best.steps.values()):
                break  # what is piecewise linear stays exact
            if best is not None and LONG_CHAIN < height > best.cost and _is_one_spline(best):
                break  # building a long chain from its parts would take more
        return best

    def _candidates(self, node: Expr, level: int) -> Iterator[Gadget]:
        if (step := self.joint.get(node)) and step.label not in self._banned:
            yield step
            return
        key: tuple[Expr, int, Offer]
        if is_enclosed(node):
            if (key := (node, level // 4, _enclosed_candidates)) not in self._offers:
                self._offers[key] = list(_enclosed_candidates(node, self._algebra, 8.0**level))
            yield from (gadget for gadget in self._offers[key] if gadget.label not in self._banned)
            return
        # One spline for a long sum or chain is quickly priced, and spares planning its parts.
        is_long = len(node.args) > spline.LONG_SUM or self._algebra.ranges.height(node) > LONG_CHAIN
        first = [spline.candidates] if is_long else []
        for offer in dict.fromkeys([*first, *GADGETS]):
            key = (node, level // 4, offer)
            if key not in self._offers:
                self._offers[key] = list(offer(node, self._algebra, 8.0**level))
            yield from (gadget for gadget in self._offers[key] if gadget.label not in self._banned)

    def _shares_a_part(self, gadget: Gadget) -> bool:
        """Whether a product is cut so that one side is a product that the formula has elsewhere."""
        return isinstance(gadget, squares.Product) and any(
            arg.op == "mul" and len(arg.args) > 1 and arg not in gadget.node.args
            for arg in gadget.args
            if arg in self._algebra.given
        )

    def _worth(self, plan: _Plan) -> float:
        return plan.cost + self._style.layer_price * plan.layers

    def _price(self, gadget: Gadget, error: float, limit: float) -> _Plan | None:
        units, layers = gadget.estimate(error, self._style)
        if not units + self._style.layer_price * layers < limit:
            return None
        steps: dict[Expr, _Step] = {}
        depths = []
        cost = units
        for arg, demand in zip(gadget.args, gadget.demands(error), strict=True):
            plan = self._best(arg, demand if demand > 0 else 0.0)
            if plan is None or (cost := cost + _merge(steps, plan.steps)) >= limit:
                return None
            if arg.variables:
                depths.append(plan.layers)
        if gadget.node in steps:
            return None
        # An argument that is ready early is carried until the last one is.
        waits = [max(depths) - depth for depth in depths]
        waiting = 0 if gadget.is_affine else sum(waits) * self._style.carry_price
        steps[gadget.node] = _Step(gadget, error, units + waiting)
        return _Plan(steps, layers + max(depths, default=0), cost + waiting)


def _in_order(outputs: Iterable[Expr], gadgets: Mapping[Expr, Gadget]) -> list[Gadget]:
    """The gadgets that the outputs need, each after those of its arguments."""
    ordered: dict[Expr, Gadget] = {}

    def visit(node: Expr) -> None:
        if node in gadgets and node not in ordered:
            for arg in gadgets[node].args:
                visit(arg)
            ordered[node] = gadgets[node]

    for root in outputs:
        visit(root)
    return list(ordered.values())


def _is_one_spline(plan: _Plan) -> bool:
    return [type(s.gadget) for s in plan.steps.values() if s.cost] in ([], [spline.SplineGadget])


def _merge(steps: dict[Expr, _Step], more: dict[Expr, _Step]) -> float:
    """Add `more` to `steps`, and return the cost added. A node keeps its first gadget."""
    added = 0.0
    for node, step in more.items():
        known = steps.get(node)
        if known is None:
            steps[node] = step
            added += step.cost
        elif step.cost > known.cost:
            steps[node] = known._replace(cost=step.cost)
            added += step.cost - known.cost
    return added


def allot_layers(
    plan: list[Gadget], errors: Mapping[Expr, float], style: Style, depth: int, *, even: bool
) -> tuple[dict[Expr, int], float] | None:
    """Layers for each gadget, with no path longer than `depth`, and the estimated units.

    Layers are taken from the longest paths where that costs least: in units or, if `even`, in a
    measure that keeps layers equally wide.
    """
    units: dict[Expr, list[float]] = {}
    for gadget in plan:
        error = 0.8 * errors.get(gadget.node, 1.0)
        natural = gadget.estimate(error, style).layers
        if natural == math.inf:
            return None
        styles = (replace(style, layers=count) for count in range(int(natural) + 1))
        units[gadget.node] = [gadget.estimate(error, each).units for each in styles]
    layers = {node: len(menu) - 1 for node, menu in units.items()}

    def cost(node: Expr, count: int) -> float:
        total = units[node][min(count, len(units[node]) - 1)] if count >= 0 else math.inf
        return total * (total / max(count, 1)) ** 2 if even else total

    while max((paths := _longest_paths(plan, layers)).values(), default=(0,))[0] > depth:
        longest = max(paths.values())[0]
        price, _, node = min(
            ((cost(node, layers[node] - 1) - cost(node, layers[node])) / count, node.key, node)
            for node, (length, count) in paths.items()
            if length == longest and layers[node]
        )
        if not price < math.inf:
            return None
        layers[node] -= 1
    # Whatever is left over goes back, first to where it saves most, and then as room to spare.
    wanted = {g.node: len(units[g.node]) + 1 for g in plan if not g.is_affine}
    while takers := [n for n, most in wanted.items() if layers[n] < most and paths[n][0] < depth]:
        layers[
            max(takers, key=lambda n: (cost(n, layers[n]) - cost(n, layers[n] + 1), -layers[n]))
        ] += 1
        paths = _longest_paths(plan, layers)
    return layers, sum(menu[min(layers[node], len(menu) - 1)] for node, menu in units.items())


def _longest_paths(plan: list[Gadget], layers: Mapping[Expr, int]) -> dict[Expr, tuple[int, float]]:
    """For each node, the length of the longest paths through it, and how many there are."""

    def longest(options: list[tuple[int, float]]) -> tuple[int, float]:
        length = max(options, default=(0, 1.0))[0]
        return length, min(sum(count for each, count in options if each == length), 1e100) or 1.0

    below: dict[Expr, tuple[int, float]] = {}
    for gadget in plan:
        length, count = longest([below[arg] for arg in gadget.args if arg in below])
        below[gadget.node] = length + layers[gadget.node], count
    above: dict[Expr, list[tuple[int, float]]] = {}
    paths = {}
    for gadget in reversed(plan):
        length, count = longest(above.get(gadget.node, []))
        paths[gadget.node] = length + below[gadget.node][0], count * below[gadget.node][1]
        for arg in gadget.args:
            above.setdefault(arg, []).append((length + layers[gadget.node], count))
    return paths
