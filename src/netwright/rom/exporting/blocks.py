"""Formulas, series and piecewise data as blocks of a wiring, built by the compiler."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from netwright.compiler.result import Compiled
from netwright.compiler.search import Request, search
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, multiply, variable
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import Setting
from netwright.rom.exporting.series import expression
from netwright.rom.exporting.wiring import Signal, Wiring, fixed, total


class Blocks:
    """A wiring on the inputs (x, t, μ) of a setting."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.wiring = setting, Wiring(list(setting.domain.values()))
        self.given = dict(zip(setting.domain, self.wiring.inputs, strict=True))
        self.x, self.t = self.given["x"], self.given["t"]
        self._compiled: dict[object, tuple[Compiled, tuple[float, float]]] = {}

    def formula(
        self, root: Expr, tol: float, signals: Mapping[str, Signal] | None = None
    ) -> Signal:
        """Within `tol` of `root`, whose variables are the inputs unless `signals` has them."""
        given = {k: v for k, v in (self.given | dict(signals or {})).items() if k in root.variables}
        if not given:
            return fixed(float(sample(root, {})))
        box = {name: (signal.low, signal.high) for name, signal in given.items()}
        key = (root, tol, tuple(box.items()))
        if key not in self._compiled:
            ranges = Ranges(box)
            with deep_recursion(), np.errstate(all="ignore"):
                compiled = search(Request([root], ranges, tol, np.dtype(float)))
                bounds = ranges.of(root)
            self._compiled[key] = compiled, (float(bounds.lo) - tol, float(bounds.hi) + tol)
        compiled, ends = self._compiled[key]
        return self.wiring.block(compiled.layers, list(given.values()), [ends])[0]

    def written(self, train: Train, accuracy: float) -> Expr:
        """A train in the parameters, or in x and the parameters."""
        names = list(self.setting.domain)[-len(train.cores) :]
        return expression(train, [variable(name) for name in names], accuracy)

    def train(self, train: Train, accuracy: float) -> Signal:
        return self.formula(self.written(train, accuracy / 2), accuracy / 2)

    def product(self, a: Signal, b: Signal, tol: float) -> Signal:
        if not a.terms or not b.terms:
            return a * b.offset if a.terms else b * a.offset
        return self.formula(
            multiply([(variable("a#"), 1), (variable("b#"), 1)]), tol, {"a#": a, "b#": b}
        )

    def passed(
        self, profile: Profile, x: Signal, places: Sequence[Signal], doubt: float = 0
    ) -> list[Signal]:
        """For each break, the bit that says x is beyond its place, which may be off by `doubt`."""
        leans = (profile.slack(j) + profile.lean(j) * doubt for j in range(len(places)))
        return [self.wiring.step(x - at - lean) for at, lean in zip(places, leans, strict=True)]

    def piecewise(
        self, pieces: Sequence[Expr], passed: Sequence[Signal], feet: Sequence[Signal], tol: float
    ) -> Signal:
        """The piece j that the bits select, at x = feet[j]."""
        bits, terms = [fixed(1), *passed, fixed(0)], []
        for piece, group in groupby(range(len(pieces)), key=pieces.__getitem__):
            run = list(group)
            value = self.formula(piece, tol, {"x": feet[run[0]]})
            is_inside = bits[run[0]] - bits[run[-1] + 1]
            terms.append(self.wiring.gate(is_inside, value) if is_inside.terms else value)
        ends = min(term.low for term in terms), max(term.high for term in terms)
        return self.wiring.kept(total(terms).within(*ends))

    def data(self, profile: Profile, feet: Signal, passed: Sequence[Signal], tol: float) -> Signal:
        """The profile at `feet`."""
        pieces = profile.reduced_pieces
        if any("x" in piece.variables for piece in pieces):
            feet = self.wiring.clamp(feet, *profile.span)
        return self.piecewise(pieces, passed, [feet] * len(pieces), tol)
