"""The deep compiler: try plans and styles until one is proved within the limits."""

import math
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.circuit.layout import TooDense
from netwright.compiler.algebra import Algebra
from netwright.compiler.budget import Budget, sampled_values
from netwright.compiler.gadgets.base import Gadget, Unbuildable
from netwright.compiler.layers import allot_layers
from netwright.compiler.planner import Planner
from netwright.compiler.realisation import Noisy, realise
from netwright.compiler.result import Compiled, OverBudget, TooTight
from netwright.compiler.signed_ranges import SignedRanges
from netwright.compiler.style import Style
from netwright.errors import UnreachableError
from netwright.formula.box import Box
from netwright.formula.expr import Expr, walk
from netwright.network.rounding import half_ulp

_PLANS, _NOISY_PLANS = 8, 3
_FEW_NODES, _FEW_GADGETS, _RIVALS = 40, 3, 2
_LAYER_PRICES = (0.0, 5.0, 40.0, 1e3, 1e6)
_MAX_BYTES = 2**31


class DeepCompiler:
    """Networks for some formulas. Ranges and offers are kept from one request to the next."""

    def __init__(self, roots: list[Expr], box: Box, dtype: np.dtype[Any], switching: bool) -> None:
        """With `switching`, always-active units count for almost nothing."""
        self._ranges, self._dtype = SignedRanges(box), dtype
        algebra = Algebra(self._ranges)
        self.roots, self._planner = algebra.simplify(roots), Planner(algebra)
        self._style = Style(float(np.finfo(dtype).eps), carry_price=0.02 if switching else 1.0)
        sizes = [abs(self._ranges.samples(root)).max() for root in self.roots]
        self._floor = 8 * float(half_ulp(max(sizes), dtype))
        self._switching = switching
        self._narrow: dict[tuple[float, int | None], Compiled | None] = {}
        self._priced: dict[float, list[tuple[Style, list[Gadget]]]] = {}

    def cost(self, compiled: Compiled) -> tuple[int, ...]:
        return compiled.switching * self._switching, compiled.units, compiled.depth

    def unlimited(self, tol: float) -> Compiled:
        """The cheapest network found. Estimates are rough, so a small plan meets its rivals."""
        best, plan = self._compile(tol, self._style, set())
        banned: set[Hashable] = set()
        worth = self._estimate(plan, tol)
        for _ in range(_RIVALS if len(walk(self.roots)) <= _FEW_NODES else 0):
            free = [gadget for gadget in plan if not gadget.is_exact]
            if not 0 < len(free) <= _FEW_GADGETS:
                break
            banned.add(free[-1].label)
            plan = self._planner.plan(self.roots, tol / 4, self._style, banned) or []
            if not plan or self._estimate(plan, tol) > 1.05 * worth + 3:
                break
            with suppress(TooTight, Unbuildable, OverflowError):
                best = min(best, self._realise(plan, tol, self._style), key=self.cost)
        return best

    def limited(self, tol: float, depth: int | None, width: int | None) -> Compiled | None:
        """The cheapest network found within the limits, if any."""
        if depth is None:
            if (tol, width) not in self._narrow:
                self._narrow[tol, width] = self._narrowed(tol, width)
            return self._narrow[tol, width]
        if width is not None:
            narrow = self.limited(tol, None, width)
            if narrow is None or narrow.depth <= depth:
                return narrow
            if narrow.units > 1.3 * depth * width:
                return None
        # Gadgets that are built shallower than the limit leave layers for taking turns.
        for layers in [depth] if width is None else dict.fromkeys([depth, max(depth * 2 // 3, 1)]):
            styles = self._shallow_styles(tol, layers, width, depth * (width or math.inf))
            for some in (styles[:2], styles[2:]) if width is None else (styles[:2],):
                if best := self._best_of(some, tol, layers, depth, width)[0]:
                    return best
        return None

    def _narrowed(self, tol: float, width: int | None) -> Compiled | None:
        """Splines of lower order have fewer carries but many more pieces, so they come last."""
        for order in (5, 4, 3, 2):
            styles = [replace(self._style, order=order, radix=radix) for radix in (math.inf, 3, 2)]
            best, needed = self._best_of(
                styles[2:] if order == 2 else styles, tol, None, None, width
            )
            if best or (width or 0) + order - 2 < needed < math.inf:
                break
        return best

    def _shallow_styles(
        self, tol: float, layers: int, width: int | None, most: float
    ) -> list[Style]:
        """Styles whose plans differ and may fit `layers` and `most` units, the cheapest first."""
        if tol not in self._priced:
            styles = [replace(self._style, layer_price=price) for price in _LAYER_PRICES]
            plans = [self._planner.plan(self.roots, tol / 4, style, ()) for style in styles]
            distinct = {
                tuple(gadget.label for gadget in plan): (style, plan)
                for style, plan in reversed(list(zip(styles, plans, strict=True)))
                if plan
            }
            self._priced[tol] = list(distinct.values())
        sizes = [
            (self._allot(plan, tol, layers, width), style) for style, plan in self._priced[tol]
        ]
        fitting = [(size[1], style) for size, style in sizes if size and size[1] < 1.2 * most]
        return [style for _, style in sorted(fitting, key=lambda each: each[0])]

    def _best_of(
        self,
        styles: list[Style],
        tol: float,
        layers: int | None,
        depth: int | None,
        width: int | None,
    ) -> tuple[Compiled | None, float]:
        """The cheapest network within the limits, and the least width of those that were not."""
        found, needed = [], math.inf
        for style in styles:
            try:
                found.append(self._compile(tol, style, set(), layers, depth, width)[0])
            except OverBudget as failure:
                needed = min(needed, failure.width)
            except (TooTight, TooDense, OverflowError, UnreachableError):
                pass
        return min(found, key=self.cost, default=None), needed

    def _compile(
        self,
        tol: float,
        style: Style,
        banned: set[Hashable],
        layers: int | None = None,
        depth: int | None = None,
        width: int | None = None,
    ) -> tuple[Compiled, list[Gadget]]:
        """Plan, and plan again without any gadget that fails."""
        hints: list[float] = []
        for _ in range(_PLANS):
            plan = self._planner.plan(self.roots, max(tol, self._floor) / 4, style, banned)
            if plan is None:
                break
            if tol < self._floor and not all(gadget.is_exact for gadget in plan):
                raise TooTight(4 * self._floor)
            try:
                return self._realise(plan, tol, style, layers, depth, width), plan
            except Unbuildable as failure:
                banned.add(failure.gadget.label)
            except Noisy as failure:
                hints.append(failure.floor)
                suspects = [gadget for gadget in plan if gadget.repeats_errors]
                if failure.culprit and not failure.culprit.is_exact:
                    suspects.append(failure.culprit)
                if len(hints) == _NOISY_PLANS or not suspects:
                    break
                banned.update(gadget.label for gadget in suspects)
        raise TooTight(min(hints, default=4 * tol))

    def _realise(
        self,
        plan: list[Gadget],
        tol: float,
        style: Style,
        layers: int | None = None,
        depth: int | None = None,
        width: int | None = None,
    ) -> Compiled:
        styles = dict.fromkeys((gadget.node for gadget in plan), style)
        if layers is not None:
            if not (allotted := self._allot(plan, tol, layers, width)):
                raise OverBudget
            styles = {node: replace(self._style, layers=n) for node, n in allotted[0].items()}
        proved = realise(plan, self.roots, self._ranges, tol, self._dtype, styles, depth, width)
        assembly = proved.assembly
        if assembly.dense_bytes > _MAX_BYTES:
            raise UnreachableError(
                f"the network's {sum(assembly.widths):,} units need more than the 2 GiB of "
                "weights that an ONNX file holds; raise the tolerance or split the formula"
            )
        return Compiled(assembly.layers(), proved.bounds, assembly.unit_bounds())

    def _errors(self, plan: list[Gadget], tol: float) -> dict[Expr, float]:
        for gadget in plan:
            gadget.forget()
        styles = dict.fromkeys((gadget.node for gadget in plan), self._style)
        values = sampled_values(plan, self._ranges)
        return Budget(plan, self.roots, self._ranges, values, tol, {}, styles).errors

    def _estimate(self, plan: list[Gadget], tol: float) -> float:
        if not 0 < sum(not gadget.is_exact for gadget in plan) <= _FEW_GADGETS + 1:
            return math.inf
        errors = self._errors(plan, tol)
        return sum(g.estimate(errors.get(g.node, 1.0), self._style).units for g in plan)

    def _allot(
        self, plan: list[Gadget], tol: float, depth: int, width: int | None
    ) -> tuple[dict[Expr, int], float] | None:
        with suppress(Unbuildable):
            errors = self._errors(plan, tol) if plan else {}
            return allot_layers(plan, errors, self._style, depth, even=width is not None)
        return None
