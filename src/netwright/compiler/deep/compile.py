"""The deep path: plan, build and prove, until one network is proved within the limits."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from netwright.checker.rounding import half_ulp
from netwright.checker.untrusted import Rejected
from netwright.circuit.assembly import Assembly
from netwright.circuit.chain import input_stray
from netwright.circuit.layout import TooDense
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.candidates import Candidate, cost, smallest
from netwright.compiler.deep.budget import Budget, measured_arguments, sampled_values
from netwright.compiler.deep.build import Construction, build
from netwright.compiler.deep.plan import Planner, allot_layers
from netwright.compiler.deep.prove import Prover
from netwright.compiler.deep.schedule import Schedule
from netwright.compiler.gadgets.base import Gadget, Style, Unbuildable
from netwright.compiler.gadgets.exact import Alias, Jump, Linear
from netwright.compiler.gadgets.implicit import Root
from netwright.compiler.gadgets.polyline import whole_polyline
from netwright.compiler.request import Request
from netwright.compiler.result import MAX_UNITS, Compiled, OverBudget, TooTight
from netwright.compiler.scaling import prepared
from netwright.compiler.shared_squares import shared_squares
from netwright.compiler.witness import Proof, Witness
from netwright.errors import UndecidedError, UnreachableError
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval

_PLANS, _NOISY_PLANS = 8, 3

_SEARCHED, _BANS = 100, 12  # the most gadgets of a plan that meets rivals, and the bans tried
_FEW, _FEW_BANS = 3, 2  # a plan with so few inexact gadgets gets fewer bans
_RIVALS = 2  # the most that are built
_DOUBT = 0.03  # the share by which a large rival may seem larger, and still be built
_LONG = 16  # gadgets
_ATTEMPTS = 8
_NEAR = 1.15  # times the tolerance; a first bound below this is met by aiming a little lower
_FLATS = 2  # in a square; a third would add about a hundredth to its pieces
_WELL_SAMPLED = 2  # inputs
_LAYER_PRICES = (0.0, 5.0, 40.0, 1e3, 1e6)
_EXTREME_PRICES = (_LAYER_PRICES[0], _LAYER_PRICES[-1])  # for the least units, and the least depth
_MAX_BYTES = 2**31
# A network of up to so many units meets more of the plans that limits lead to, and those may seem
# so much larger. Estimates miss by about a unit, since radices and knots are whole numbers.
_SMALL, _SMALL_MARGIN, _LARGE_MARGIN = 200, 1.25, -0.25
_LIMITED_RIVALS = 3  # the most that are built


class Noisy(TooTight):
    """One plan rounds too much, above all in the gadget `culprit`."""

    def __init__(self, floor: float, culprit: Gadget | None) -> None:
        super().__init__(floor)
        self.culprit = culprit


class _Rival(NamedTuple):
    """The plan that is made without the `banned` gadgets, and its estimated units."""

    units: float
    plan: list[Gadget]
    banned: frozenset[Hashable]


class DeepPath:
    """A `Path` for requests that differ from the first only in tolerance and limits.

    Ranges and offers are kept from one request to the next.
    """

    def __init__(self, request: Request) -> None:
        # Where only switching units matter, always-active ones count for almost nothing.
        dtype, switching = request.dtype, request.minimize == "switching"
        self._ranges = SignedRanges(request.ranges)
        algebra = Algebra(self._ranges)
        self.roots, self._planner = prepared(request.roots, algebra), Planner(algebra)
        self._given, self._why = request.roots, algebra.why
        price, flats = (0.02, 0) if switching else (1.0, _FLATS)
        self._style = Style(float(np.finfo(dtype).eps), carry_price=price, flats=flats)
        sizes = [abs(self._ranges.samples(root)).max() for root in self.roots]
        if not all(size <= np.finfo(dtype).max for size in sizes):
            raise OverflowError
        self._floors = 8 * half_ulp(np.array(sizes), dtype).astype(float)
        self._switching = switching
        self._planner.joint = {step.node: step for step in shared_squares(self.roots, algebra)}
        self._shares: dict[Hashable, dict[Expr, float]] = {}
        self._schedules: dict[tuple[float, tuple[Gadget, ...]], Schedule] = {}
        self._narrow: dict[tuple[float, int | None], Compiled | None] = {}
        self._priced: dict[Hashable, list[tuple[Style, list[Gadget]]]] = {}

    def __call__(self, request: Request) -> Compiled:
        request = replace(request, roots=self.roots, ranges=self._ranges)
        if request.depth is None and request.width is None:
            best = self._unlimited(request)
            return smallest(request, best, [partial(self._limited_rivals, best)]) or best
        if found := self._limited(request):
            return found
        raise OverBudget

    def natural_depth(self, request: Request) -> float:
        """About the depth without limits; 0 if there is no plan to tell it from."""
        request = replace(request, roots=self.roots, ranges=self._ranges)
        plan = self._plan(np.maximum(request.tols, self._floors).tolist(), self._style, ())
        with suppress(Unbuildable):
            if plan and not any(isinstance(gadget, Root) for gadget in plan):
                return self._schedule(plan, request).depth
        return 0

    def units_at(self, request: Request, depth: int) -> float:
        """About the units at a depth, without building. Infinite if no plan is so shallow."""
        request = replace(request, roots=self.roots, ranges=self._ranges, width=None)
        plans = self._priced_plans(request, _EXTREME_PRICES)
        sizes = (self._allot(plan, request, depth) for _, plan in plans)
        return min((size[1] for size in sizes if size), default=math.inf)

    def polylines(self, request: Request, pieces: float, to_beat: float) -> Compiled:
        """Formulas of one variable each, as polylines of about so many `pieces` in two layers."""
        request, ranges = replace(request, roots=self.roots, ranges=self._ranges), self._ranges
        plan: list[Gadget] = [
            whole_polyline(root, ranges, request.tol, pieces, min(to_beat, MAX_UNITS))
            if root.variables
            else Linear(root, [], root, ranges)
            for root in dict.fromkeys(self.roots)
            if root.op != "var"
        ]
        styles = {gadget.node: replace(self._style, layers=2) for gadget in plan}
        try:
            built = _build_and_prove(plan, request, self._witness(plan), styles, to_beat - 1)
        except Unbuildable:
            raise OverBudget from None
        return Compiled(built[0].layers(), built[1], built[0].unit_bounds, proof=built[2])

    def _plan(
        self, tols: Sequence[float], style: Style, banned: Collection[Hashable]
    ) -> list[Gadget] | None:
        return self._planner.plan(self.roots, [tol / 4 for tol in tols], style, banned)

    def _unlimited(self, request: Request) -> Compiled:
        """The cheapest network found. Estimates are rough, so close rivals are built too."""
        if request.tol < (self._floors * request.weights).max():  # only an exact plan can do
            return self._compile(request, self._style)[0]
        if request.is_trial:
            try:
                return self._compile(request, self._style)[0]
            except TooTight:
                if not (banned := self._ranked(request)[0].banned):
                    raise
            return self._compile(request, self._style, banned=banned)[0]
        first, *rivals = self._ranked(request)
        try:
            best = self._compile(request, self._style, banned=first.banned)[0]
        except (TooTight, OverflowError):
            if not first.banned:
                raise
            best = self._compile(request, self._style)[0]
        # The planner's own choice goes first, since the bans find plans that are much alike.
        for rival in sorted(rivals, key=lambda rival: bool(rival.banned))[:_RIVALS]:
            size = cost(request, best)[not self._switching]
            if rival.units <= size * (1 + _DOUBT * _is_large(rival.plan)):
                most = math.inf if self._switching else best.units
                with suppress(TooTight, Unbuildable, OverflowError, OverBudget):
                    built = self._realise(rival.plan, request, self._style, most=most)
                    best = min(best, built, key=partial(cost, request))
        # The schedule misjudged this plan, so each gadget may do better by itself.
        free = sum(not gadget.is_exact for gadget in first.plan)
        if _FEW < free <= _BANS and best.units > first.units and not self._switching:
            with suppress(TooTight, Unbuildable, OverflowError, OverBudget):
                built = self._realise(first.plan, request, self._style, None, best.units, False)
                best = min(best, built, key=partial(cost, request))
        return best

    def _ranked(self, request: Request) -> list["_Rival"]:
        """Plans by their estimated size, with shared errors and all carries, the least first.

        The planner prices each node alone. So each of its choices is banned in turn, and the ban
        stays if the whole is then smaller.
        """
        found: dict[tuple[Hashable, ...], _Rival] = {}
        tols = np.maximum(request.tols, self._floors).tolist()

        def priced(banned: frozenset[Hashable]) -> _Rival:
            plan = self._plan(tols, self._style, banned) or []
            key = tuple(gadget.label for gadget in plan if not gadget.is_affine)
            if key not in found:
                units = math.inf
                with suppress(Unbuildable):
                    if plan and not any(isinstance(gadget, Root) for gadget in plan):
                        units = self._schedule(plan, request).units
                found[key] = _Rival(units, plan, banned)
            return found[key]

        best = priced(frozenset())
        if joint := frozenset(step.label for step in self._planner.joint.values()):
            best = min(best, priced(joint), key=lambda rival: rival.units)
        tried = set[Hashable](joint)
        while best.units < math.inf and len(tried) < len(joint) + _BANS:
            choices = [g.label for g in best.plan if isinstance(g, Alias) or not g.is_exact]
            untried = [label for label in choices if label not in tried]
            if not _is_large(best.plan) and len(tried) >= _FEW_BANS:
                break
            if not untried or len(best.plan) > _SEARCHED or all(g.is_exact for g in best.plan):
                break
            tried.add(untried[-1])
            best = min(best, priced(best.banned | {untried[-1]}), key=lambda rival: rival.units)
        return sorted(found.values(), key=lambda rival: rival.units)

    def _limited_rivals(self, best: Compiled, request: Request, _: float) -> Iterator[Candidate]:
        """What limits just below the depth or the width of `best` would build, if that may win.

        Each is estimated by its difference from the best plan, so that common errors cancel.
        """
        known = [(s.units, [*p]) for (tol, p), s in self._schedules.items() if tol == request.tol]
        if request.is_trial or self._switching or not known:
            return
        least, plan = min(known, key=lambda each: each[0])
        if not 1 < sum(not gadget.is_exact for gadget in plan) <= _BANS or len(plan) > _SEARCHED:
            return
        is_small, found = best.units <= _SMALL, list[Candidate]()
        if not (is_small or _is_large(plan)):  # so few gadgets leave next to no other plan
            return
        margin = _SMALL_MARGIN if is_small else _LARGE_MARGIN

        def offer(plan: list[Gadget], style: Style, depth: int | None = None) -> None:
            styles = dict.fromkeys((gadget.node for gadget in plan), style)
            if depth:
                if not (allotted := self._allot(plan, request, depth)):
                    return
                styles = {node: replace(style, layers=n) for node, n in allotted[0].items()}

            def realised() -> Compiled:
                try:
                    return self._realise(plan, request, style, depth, best.units - 1, False)
                except Unbuildable:
                    raise OverBudget from None

            with suppress(Unbuildable):
                more = self._schedule(plan, request).units_in(styles) - least
                found.append(Candidate(best.units + more - margin, realised))

        priced = self._priced_plans(request, _LAYER_PRICES if is_small else _EXTREME_PRICES)
        for _style, each in priced:
            if not any(isinstance(gadget, Root) for gadget in each):
                for depth in range(max(best.depth - 1 - is_small, 1), best.depth):
                    offer(each, self._style, depth)
        if is_small and not any(isinstance(gadget, Root) for gadget in plan):
            offer(plan, replace(self._style, radix=3))
        yield from sorted(found, key=lambda each: each.units)[:_LIMITED_RIVALS]

    def _limited(self, request: Request) -> Compiled | None:
        """The cheapest network found within the limits, if any."""
        tol, depth, width = request.tol, request.depth, request.width
        if depth is None:
            if (tol, width) not in self._narrow:
                self._narrow[tol, width] = self._narrowed(request)
            return self._narrow[tol, width]
        if width is not None:
            narrow = self._limited(replace(request, depth=None))
            if narrow is None or narrow.depth <= depth:
                return narrow
            if narrow.units > 1.3 * depth * width:
                return None
        # Gadgets that are built shallower than the limit leave layers for taking turns.
        for layers in [depth] if width is None else dict.fromkeys([depth, max(depth * 2 // 3, 1)]):
            styles = self._shallow_styles(request, layers, depth * (width or math.inf))
            for some in (styles[:2], styles[2:]) if width is None else (styles[:2],):
                if best := self._best_of(some, request, layers)[0]:
                    return best
        return None

    def _narrowed(self, request: Request) -> Compiled | None:
        """Splines of lower order have fewer carries but many more pieces, so they come last."""
        for order in (5, 4, 3, 2):
            styles = [replace(self._style, order=order, radix=radix) for radix in (math.inf, 3, 2)]
            best, needed = self._best_of(styles[2:] if order == 2 else styles, request)
            if best or (request.width or 0) + order - 2 < needed < math.inf:
                break
        return best

    def _priced_plans(
        self, request: Request, prices: tuple[float, ...] = _LAYER_PRICES
    ) -> list[tuple[Style, list[Gadget]]]:
        """The plans that differ as layers become dearer."""
        if (request.tol, prices) not in self._priced:
            styles = [replace(self._style, layer_price=price) for price in prices]
            plans = [self._plan(request.tols, style, ()) for style in styles]
            distinct = {
                tuple(gadget.label for gadget in plan): (style, plan)
                for style, plan in reversed(list(zip(styles, plans, strict=True)))
                if plan
            }
            self._priced[request.tol, prices] = list(distinct.values())
        return self._priced[request.tol, prices]

    def _shallow_styles(self, request: Request, layers: int, most: float) -> list[Style]:
        """Styles whose plans differ and may fit `layers` and `most` units, the cheapest first."""
        plans = self._priced_plans(request, _EXTREME_PRICES)
        # A long formula is slow to plan, so that is not done again in vain, or only for advice.
        is_long = any(len(plan) > _LONG for _, plan in plans) and request.width is None
        if not (is_long and (request.is_trial or self.units_at(request, layers) == math.inf)):
            plans = self._priced_plans(request)
        sizes = [(self._allot(plan, request, layers), style) for style, plan in plans]
        fitting = [(size[1], style) for size, style in sizes if size and size[1] < 1.2 * most]
        return [style for _, style in sorted(fitting, key=lambda each: each[0])]

    def _best_of(
        self, styles: list[Style], request: Request, layers: int | None = None
    ) -> tuple[Compiled | None, float]:
        """The cheapest network within the limits, and the least width of those that were not."""
        found, needed = [], math.inf
        for style in styles:
            try:
                found.append(self._compile(request, style, layers)[0])
                if request.is_trial and request.width is None:
                    break
            except OverBudget as failure:
                needed = min(needed, failure.width)
            except (TooTight, TooDense, OverflowError, UnreachableError):
                pass
        return min(found, key=partial(cost, request), default=None), needed

    def _compile(
        self,
        request: Request,
        style: Style,
        layers: int | None = None,
        banned: Collection[Hashable] = (),
    ) -> tuple[Compiled, list[Gadget]]:
        """Plan, and plan again without any gadget that fails."""
        tol, floor = request.tol, float((self._floors * request.weights).max())
        banned = set(banned)
        hints: list[float] = []
        for _ in range(_PLANS):
            plan = self._plan(np.maximum(request.tols, self._floors).tolist(), style, banned)
            if plan is None:
                break
            if tol < floor and not all(gadget.is_exact for gadget in plan):
                raise TooTight(4 * floor)
            try:
                plan = self._planner.unrolled(plan, lambda gadgets: self._errors(gadgets, request))
                return self._realise(plan, request, style, layers), plan
            except Unbuildable as failure:
                banned.add(failure.gadget.label)
            except Noisy as failure:
                hints.append(failure.floor)
                suspects = [gadget for gadget in plan if gadget.is_risky]
                if failure.culprit and not failure.culprit.is_exact:
                    suspects.append(failure.culprit)
                if len(hints) == _NOISY_PLANS or not suspects:
                    break
                banned.update(gadget.label for gadget in suspects)
        raise TooTight(min(hints, default=4 * tol))

    def _realise(
        self,
        plan: list[Gadget],
        request: Request,
        style: Style,
        layers: int | None = None,
        most: float = math.inf,
        is_scheduled: bool = True,
    ) -> Compiled:
        """A network of up to `most` units."""
        styles = dict.fromkeys((gadget.node for gadget in plan), style)
        if is_scheduled and layers is None and request.width is None and not self._switching:
            prices = self._schedule(plan, request).prices()
            styles = {node: replace(style, prices=prices.get(node)) for node in styles}
        if layers is not None:
            if not (allotted := self._allot(plan, request, layers)):
                raise OverBudget
            styles = {node: replace(self._style, layers=n) for node, n in allotted[0].items()}
        assembly, bounds, proof = _build_and_prove(plan, request, self._witness(plan), styles, most)
        if assembly.dense_bytes > _MAX_BYTES:
            raise UnreachableError(
                f"the network's {sum(assembly.widths):,} units need more than the 2 GiB of "
                "weights that an ONNX file holds; raise the tolerance or split the formula"
            )
        return Compiled(assembly.layers(), bounds, assembly.unit_bounds, proof=proof)

    def _witness(self, plan: list[Gadget]) -> Witness:
        """The plan's nodes and equations. A gadget with an equation that fails is unbuildable."""

        def witness(gadgets: list[Gadget]) -> Witness:
            nodes = [node for gadget in gadgets for node in (gadget.node, *gadget.mentions)]
            # From the outputs down, since an equation shows where its result's parts are defined.
            pairs = [pair for gadget in reversed(gadgets) for pair in gadget.equations]
            pairs[:0] = zip(self._given, self.roots, strict=True)
            nodes += self._ranges.variables
            return Witness(self._ranges, self._given, nodes, pairs, self._why)

        for gadget in plan:
            gadget.prove_ranges()
        with suppress(Rejected):
            return witness(plan)
        for first in [len(plan), *(k for k in reversed(range(len(plan))) if plan[k].equations)]:
            try:
                witness(plan[first:])
            except Rejected as failure:
                if first < len(plan):
                    raise Unbuildable(plan[first]) from failure
                break
        raise UndecidedError("the checker rejects the simplified formula; please report this bug")

    def _errors(self, plan: list[Gadget], request: Request) -> dict[Expr, float]:
        if (key := (request.tol, *plan)) not in self._shares:
            styles = dict.fromkeys((gadget.node for gadget in plan), self._style)
            values = sampled_values(plan, self._ranges)
            self._shares[key] = Budget(plan, request, styles, values, {}).errors
        return self._shares[key]

    def _schedule(self, plan: list[Gadget], request: Request) -> Schedule:
        if (key := (request.tol, tuple(plan))) not in self._schedules:
            errors = self._errors(plan, request) if plan else {}
            self._schedules[key] = Schedule(plan, self.roots, errors, self._style)
        return self._schedules[key]

    def _allot(
        self, plan: list[Gadget], request: Request, layers: int
    ) -> tuple[dict[Expr, int], float] | None:
        with suppress(Unbuildable):
            errors = self._errors(plan, request) if plan else {}
            return allot_layers(plan, errors, self._style, layers, even=bool(request.width))
        return None


def _is_large(plan: list[Gadget]) -> bool:
    return sum(not gadget.is_exact for gadget in plan) > _FEW


def _build_and_prove(
    plan: list[Gadget],
    request: Request,
    witness: Witness,
    styles: Mapping[Expr, Style],
    most: float,
) -> tuple[Assembly, tuple[float, ...], Proof]:
    """Layers for one plan, the bounds of their outputs, and the proof of those.

    Rounding is known only once a network is laid out, so each attempt informs the next.
    """
    ranges, tol = request.ranges, request.tol
    prover = Prover(request, witness, measured_arguments(plan))
    values = sampled = sampled_values(plan, ranges)
    # These errors are known beforehand, and no precision changes them.
    jumps = {gadget.node: gadget.error for gadget in plan if isinstance(gadget, Jump)}
    known = {v: float(input_stray(ranges.of(v), request.dtype)) for v in ranges.variables} | jumps
    fixed, aim, caution, reached = known, 0.995 * tol, 1.0, math.inf
    precise = False
    for attempt in range(_ATTEMPTS):
        styles = {node: replace(style, precise=precise) for node, style in styles.items()}
        aimed = replace(request, tol=aim)
        budget = Budget(plan, aimed, styles, values, fixed)
        is_local = not attempt and len(ranges.variables) <= _WELL_SAMPLED
        built = build(plan, request, witness, styles, budget, caution, is_local)
        widths = built.assembly.widths
        if not request.admits(len(widths), max(widths, default=0)) or sum(widths) > most:
            raise OverBudget(max(widths, default=0))
        noises = (built.noises[built.numbers[gadget.node]] for gadget in plan)
        culprit = next(
            (g for g, noise in zip(plan, noises, strict=True) if not noise < math.inf), None
        )
        if culprit:
            if precise:
                break
            precise = True
            continue
        if (verdict := prover.start(built)).meets(request):
            return built.assembly, verdict.bounds, prover.proof(built)
        fixed = known | _rounding(plan, built, request.roots) | jumps
        lemmas = {gadget.node: built.step(gadget.node).lemma for gadget in plan}
        informed = Budget(plan, aimed, styles, values, fixed, lemmas)
        absorbed = Budget(plan, aimed, styles, values, jumps, lemmas).rounding if jumps else 0.0
        rounding = informed.rounding - absorbed
        culprit = max(plan, key=lambda gadget: informed.blame.get(gadget.node, 0.0), default=None)
        if absorbed > tol:
            raise Noisy(1.1 * absorbed, culprit)
        if rounding > tol * (1.1 if precise else 300):
            raise Noisy(min(reached, rounding * (1.5 if precise else 0.03)), culprit)
        verdict = prover.refine(built)
        if verdict.meets(request):
            return built.assembly, verdict.bounds, prover.proof(built)
        bound = float((verdict.bounds * request.weights).max())
        if verdict.overreach <= 1:
            reached = min(reached, bound)
        elif attempt:
            caution *= min(2 * verdict.overreach, 100.0)
        # Allowing for whole cells costs more than a near miss does.
        if not (attempt or built.is_local) and reached < _NEAR * tol and rounding < 0.1 * tol:
            aim *= 0.98 * tol / reached
            continue

        values = {n: Interval.concatenate([sampled[n], v]) for n, v in prover.hardest().items()}
        if rounding > 0.6 * tol and not precise:
            precise = True
            hope = min(0.25, 0.3 * tol / rounding)
            fixed = {node: error * hope for node, error in fixed.items()} | known
        elif attempt:
            aim *= max(0.97 / max(bound / tol, verdict.overreach), 0.1)
    raise Noisy(min(reached, 4 * tol), culprit)


def _rounding(plan: list[Gadget], built: Construction, roots: list[Expr]) -> dict[Expr, float]:
    """The error at each node that no allowance changes, with a little to spare."""
    errors: dict[Expr, float] = {}
    for gadget in plan:
        step, noise = built.step(gadget.node), built.noises[built.numbers[gadget.node]]
        errors[gadget.node] = noise + step.lemma.part.error * gadget.is_exact
        for arg, operand in zip(gadget.args, step.operands, strict=True):
            if operand.holder is not None:
                errors[arg] = errors.get(arg, 0.0) + built.assembly.unit_errors[operand.holder]
    for root, error in zip(roots, built.assembly.output_errors.tolist(), strict=True):
        errors[root] = errors.get(root, 0.0) + error
    return {node: 1.1 * error for node, error in errors.items() if node.op != "var"}
