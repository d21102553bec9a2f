"""Share the tolerance among the gadgets by sensitivity. This is planning, from samples."""

import math
from collections.abc import Mapping

import numpy as np

from netwright.arrays import Floats
from netwright.checker.steps import Lemma
from netwright.compiler.gadgets.base import Gadget, Style
from netwright.compiler.request import Request
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.rigor.conversion import to_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

Values = dict[Expr, Interval]


class Budget:
    """Errors for the gadgets of a plan that, with the `fixed` ones, meet the request.

    A squarer's size grows with the logarithm of its accuracy, so the shares minimise
    Σ weight·log(1/error), subject to the tolerance on every point or cell of `values`.
    """

    def __init__(
        self,
        plan: list[Gadget],
        request: Request,
        styles: Mapping[Expr, Style],
        values: Values,
        fixed: Mapping[Expr, float],
        lemmas: Mapping[Expr, Lemma] | None = None,
    ) -> None:
        """The proved gains of `lemmas` take the place of estimates."""
        self._plan, self._roots, self._ranges = plan, request.roots, request.ranges
        self._styles, self._values, self._fixed = styles, values, fixed
        self._lemmas, self._weights = lemmas or {}, request.weights.tolist()
        self._free = [gadget for gadget in plan if not gadget.is_exact]
        self._count = max((value.lo.size for value in values.values()), default=1)
        self.errors = {gadget.node: 0.0 for gadget in self._free}
        # Behind a root at zero the sensitivity depends on the error, so both are iterated.
        settled = False
        for _ in range(12):
            self.strays, gains = self._forward()
            if settled:
                break
            before = np.array(list(self.errors.values()))
            self._allocate(gains, request.tol)
            after = np.array(list(self.errors.values()))
            settled = bool((abs(after - before) <= 0.05 * after).all())

    def _arguments(self, gadget: Gadget) -> list[Interval]:
        return [] if gadget.is_affine else [self._values[arg] for arg in gadget.args]

    def _share(self, gadget: Gadget) -> Floats | float:
        return gadget.share(self._arguments(gadget), gadget.spans())

    @quiet
    def _forward(self) -> tuple[dict[Expr, Floats], dict[Expr, list[Floats]]]:
        """How far each node strays at each point, and the gains that pass it on."""
        strays = {v: np.full(self._count, self._fixed.get(v, 0.0)) for v in self._ranges.variables}
        gains = {}
        for gadget in self._plan:
            node, errors = gadget.node, [strays[arg] for arg in gadget.args]
            values = self._arguments(gadget)
            if lemma := self._lemmas.get(node):
                found = lemma.gains([to_checker(value) for value in values], errors)
            else:
                found = gadget.estimate_gains(values, errors)
            gains[node] = [np.nan_to_num(gain, posinf=1e300) for gain in found]
            total = np.full(self._count, self._fixed.get(node, 0.0))
            if not gadget.is_exact:
                total += self.errors[node] * self._share(gadget)
            strays[node] = sum((g * e for g, e in zip(gains[node], errors, strict=True)), total)
        return strays, gains

    @quiet
    def _allocate(self, gains: dict[Expr, list[Floats]], tol: float) -> None:
        columns: dict[Expr, list[Floats]] = {gadget.node: [] for gadget in self._free}
        taken = []
        self.blame: dict[Expr, float] = {}  # the most that each node's fixed error costs an output
        for root, weight in zip(self._roots, self._weights, strict=True):
            weights: dict[Expr, Floats] = {root: np.full(self._count, weight)}
            for gadget in reversed(self._plan):
                if gadget.node in weights:
                    for arg, gain in zip(gadget.args, gains[gadget.node], strict=True):
                        weights[arg] = weights.get(arg, 0.0) + weights[gadget.node] * gain
            zero = np.zeros(self._count)
            costs = {node: w * self._fixed.get(node, 0.0) for node, w in weights.items()}
            taken.append(sum(costs.values(), zero))
            for node, cost in costs.items():
                self.blame[node] = max(self.blame.get(node, 0.0), float(np.max(cost)))
            for gadget in self._free:
                columns[gadget.node].append(weights.get(gadget.node, zero) * self._share(gadget))
        self.rounding = float(np.max(taken))
        left = np.maximum(tol - np.concatenate(taken), 0.05 * tol)
        rows = [np.concatenate(columns[gadget.node]) / left for gadget in self._free]
        self._loads = np.minimum(np.array(rows).reshape(len(rows), len(left)), 1e300)
        self._caps = self._limits(gains)
        if not self._free:
            return

        caps = np.array([self._caps[gadget.node] for gadget in self._free])
        guess = np.minimum(1 / (len(caps) * self._loads.max(axis=1)), caps)
        value = np.array(
            [
                _worth(g, e, self._styles[g.node])
                for g, e in zip(self._free, guess.tolist(), strict=True)
            ]
        )
        prices = np.full(len(left), value.sum() / len(left))
        for _ in range(40 if len(caps) > 1 else 1):
            errors = np.minimum(value / (self._loads @ prices), caps)
            usage = errors @ self._loads
            prices = np.maximum(prices * usage, 1e-30)
        errors = np.minimum(errors / max(usage.max(), 1e-300), caps)
        self.errors = dict(zip(self.errors, np.maximum(errors, 1e-300).tolist(), strict=True))

    def _limits(self, gains: dict[Expr, list[Floats]]) -> dict[Expr, float]:
        """Caps that keep every node near its range, and every divisor away from zero."""
        caps: dict[Expr, float] = {}
        rooms: dict[Expr, float] = {}
        for gadget in reversed(self._plan):
            room = rooms.get(gadget.node, math.inf) / (1 if gadget.is_exact else 2)
            lo, hi = gadget.extent()
            caps[gadget.node] = min(room, max(hi - lo, 1e-9 * max(-lo, hi)) or 1e290)
            varying = max(1, sum(arg.op != "var" for arg in gadget.args))
            for k, (arg, gain) in enumerate(zip(gadget.args, gains[gadget.node], strict=True)):
                passed = room / varying / max(float(np.max(gain)), 1e-300)
                rooms[arg] = min(rooms.get(arg, math.inf), gadget.room(k) / 2, passed)
        return caps

    def allowances(self) -> "Allowances":
        return Allowances(
            list(self.errors), np.array(list(self.errors.values())), self._loads, self._caps
        )


class Allowances:
    """Hands out errors in the order of building, passing on what earlier gadgets left unused."""

    def __init__(
        self, nodes: list[Expr], errors: Floats, loads: Floats, caps: dict[Expr, float]
    ) -> None:
        self._index = {node: i for i, node in enumerate(nodes)}
        self._errors, self._loads, self._caps = errors, loads, caps
        self._left = np.ones(loads.shape[1])
        self._promised = errors @ loads

    @quiet
    def take(self, node: Expr) -> float:
        i = self._index[node]
        matters = (self._loads[i] > 0) & (self._promised > 0)
        stretch = float((self._left / self._promised)[matters].min(initial=4.0))
        return float(min(self._errors[i] * min(max(stretch, 0.5), 4.0), self._caps[node]))

    def spend(self, node: Expr, error: float) -> None:
        i = self._index[node]
        self._left = self._left - error * self._loads[i]
        self._promised = self._promised - self._errors[i] * self._loads[i]


def _worth(gadget: Gadget, error: float, style: Style) -> float:
    """The units saved by letting the error grow e-fold."""
    error = max(error, 1e-290)
    fine, coarse = (gadget.estimate(error * step, style).units for step in (1 / 20, 20))
    return max((fine - coarse) / 6, 0.3) if fine < math.inf else 1e4


def measured_arguments(plan: list[Gadget]) -> list[Expr]:
    """The nodes on whose values the gains depend."""
    return list({arg: None for gadget in plan if not gadget.is_affine for arg in gadget.args})


def sampled_values(plan: list[Gadget], ranges: Ranges) -> Values:
    return {
        node: Interval(np.nan_to_num(ranges.samples(node))).clip(span.lo, span.hi)
        for node in measured_arguments(plan)
        for span in [ranges.of(node)]
    }
