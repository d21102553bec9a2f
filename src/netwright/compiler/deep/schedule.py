"""Estimate a plan's size with all its carries, and what each gadget's layers add to them.

A layer carries a basis of the sums that later layers read. So a layer more in one gadget costs a
unit for each value that passes by, unless the gadget has slack: then it costs nothing, not even the
accumulator, which would be carried anyway. Nothing here enters a bound.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from netwright.compiler.gadgets.base import Gadget, LayerPrices, Style
from netwright.compiler.gadgets.exact import Linear
from netwright.compiler.gadgets.squares import Product, Square
from netwright.formula.expr import Expr

_SEARCHED = 24  # gadgets; in a larger plan, all that share a layer change their depth together
_MOST = 400  # gadgets; a larger plan is not scheduled
_FIRM = 1e3  # a price that keeps a gadget from one more layer, or one fewer

_Sum = dict[int, float]  # of inputs and of the results of gadgets, by their numbers


class Schedule:
    """The layers of each gadget that make the estimated `units` least."""

    def __init__(
        self, plan: list[Gadget], roots: list[Expr], errors: Mapping[Expr, float], style: Style
    ) -> None:
        self._style, self._errors = style, errors
        self._gadgets = [gadget for gadget in plan if not gadget.is_affine]
        sums: dict[Expr, _Sum] = {g.node: {k: 1.0} for k, g in enumerate(self._gadgets)}
        for gadget in plan:
            for arg in gadget.args:
                sums.setdefault(arg, {-1 - len(sums): 1.0})  # inputs have negative numbers
            if isinstance(gadget, Linear):
                total = sums[gadget.node] = {}
                for arg, weight in zip(gadget.args, gadget.coefficients, strict=True):
                    for item, c in sums[arg].items():
                        total[item] = total.get(item, 0.0) + weight * c
            elif gadget.is_affine:
                sums[gadget.node] = sums[gadget.args[0]]
        self._args = [[sums[arg] for arg in gadget.args] for gadget in self._gadgets]
        self._outputs = [sums.get(root, {}) for root in roots]
        self._own: list[dict[int, float]] = [{} for _ in self._gadgets]
        self._known: dict[tuple[int, ...], float] = {}
        self._ranks: dict[bytes, int] = {}
        sizes = [g.estimate(errors.get(g.node, 1.0), style) for g in self._gadgets]
        self.units = sum(size.units for size in sizes)
        self._layers: tuple[int, ...] = ()
        if self.units < math.inf and len(sizes) <= _MOST:
            self._layers = tuple(int(size.layers) for size in sizes)
            for k, size in enumerate(sizes):
                self._own[k][self._layers[k]] = self._without_carries(k, *size)
            self.units = self._total(self._layers)

    def _without_carries(self, k: int, units: float, layers: float) -> float:
        """Less the accumulator and the divisor, which other gadgets may share."""
        gadget = self._gadgets[k]
        carried = layers + (layers + 1) * (gadget.divisor is not None and layers > 0)
        # A squarer's first layer needs no accumulator, and its last no divisor.
        carried += isinstance(gadget, Square | Product) and layers > 1
        return units - carried * self._style.carry_price

    @property
    def depth(self) -> int:
        return max((end for _, end in self._spans(self._layers)), default=0) if self._layers else 0

    def units_in(self, styles: Mapping[Expr, Style]) -> float:
        """The estimate if each gadget takes the layers and radices that its own style gives it."""
        sizes = [g.estimate(self._errors.get(g.node, 1.0), styles[g.node]) for g in self._gadgets]
        own = sum(self._without_carries(k, *size) for k, size in enumerate(sizes))
        if not own < math.inf:
            return math.inf
        layers = tuple(int(size.layers) for size in sizes)
        return own + self._carries(layers) * self._style.carry_price

    def _size(self, k: int, layers: int) -> float:
        if layers not in self._own[k]:
            gadget = self._gadgets[k]
            style = replace(self._style, prices=LayerPrices(layers, -_FIRM, _FIRM))
            size = gadget.estimate(self._errors.get(gadget.node, 1.0), style)
            is_met = size.layers == layers
            self._own[k][layers] = self._without_carries(k, *size) if is_met else math.inf
        return self._own[k][layers]

    def _spans(self, layers: tuple[int, ...]) -> list[tuple[int, int]]:
        """Each gadget's first layer, and the one after its last."""
        spans: list[tuple[int, int]] = []
        for args, count in zip(self._args, layers, strict=True):
            start = max((spans[i][1] for arg in args for i in arg if i >= 0), default=0)
            spans.append((start, start + count))
        return spans

    def _carries(self, layers: tuple[int, ...]) -> float:
        if layers not in self._known:
            spans, total = self._spans(layers), 0
            for now, then in pairwise(sorted({0, *(time for span in spans for time in span)})):
                # 0 before a gadget's first layer, 1 while it carries its divisor, and then 2.
                phases = bytes(
                    0 if start > now else 1 if end > now and gadget.divisor else 2
                    for gadget, (start, end) in zip(self._gadgets, spans, strict=True)
                )
                if phases not in self._ranks:
                    self._ranks[phases] = self._carried(phases)
                total += self._ranks[phases] * (then - now)
            self._known[layers] = total
        return self._known[layers]

    def _carried(self, phases: bytes) -> int:
        """The carries in a layer in which the gadgets have come this far."""
        pending = list(self._outputs)
        for args, phase in zip(self._args, phases, strict=True):
            pending += args if phase == 0 else args[-1:] if phase == 1 else []
        return _rank([{i: c for i, c in s.items() if i < 0 or phases[i]} for s in pending])

    def _total(self, layers: tuple[int, ...]) -> float:
        own = sum(self._size(k, count) for k, count in enumerate(layers))
        return own + self._carries(layers) * self._style.carry_price if own < math.inf else own

    def _improve(self) -> None:
        """Give a layer to, or take one from, a gadget or all that share a layer, while it helps."""
        free = [k for k, count in enumerate(self._layers) if count > 1]
        while free:
            spans = self._spans(self._layers)
            ends = sorted({spans[k][1] for k in free})
            groups: list[tuple[int, ...]] = [(k,) for k in free] if len(free) <= _SEARCHED else []
            groups += [tuple(k for k in free if spans[k][1] == end) for end in ends]
            groups += [tuple(k for k in free if spans[k][0] < end <= spans[k][1]) for end in ends]
            before = self.units
            for group in dict.fromkeys(groups):
                for step in (-1, 1):
                    if (units := self._total(layers := self._moved(group, step))) < self.units:
                        self._layers, self.units = layers, units
            if self.units == before:
                break

    def _moved(self, group: tuple[int, ...], step: int) -> tuple[int, ...]:
        layers = list(self._layers)
        for k in group:
            layers[k] = max(layers[k] + step, 1)
        return tuple(layers)

    def prices(self) -> dict[Expr, LayerPrices]:
        """What a layer fewer or more changes in the carries that a gadget does not count."""
        self._improve()
        prices = {}
        for k, count in enumerate(self._layers):
            own = 1 + (self._gadgets[k].divisor is not None)
            below, above = 0.0, own + 1.0
            if count > 1 and len(self._layers) <= _SEARCHED:
                now = self._carries(self._layers)
                below = now - self._carries(self._moved((k,), -1))
                above = self._carries(self._moved((k,), 1)) - now
            prices[self._gadgets[k].node] = LayerPrices(count, below - own, max(above, below) - own)
        return prices


def _rank(sums: list[_Sum]) -> int:
    """About the dimension of their span: terms that are carried alone, and then distinct sums."""
    alone = {item for each in sums if len(each) == 1 for item in each}
    directions, items = set(), set[int]()
    for each in sums:
        if rest := sorted((item, c) for item, c in each.items() if c and item not in alone):
            directions.add(tuple((item, round(c / rest[0][1], 9)) for item, c in rest))
            items.update(item for item, _ in rest)
    return len(alone) + min(len(directions), len(items))
