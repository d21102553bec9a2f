"""Formulas, tensor trains, piecewise data and their integrals as blocks of one network.

The compiler builds each block. To it a tensor train is an expression in splines of one variable,
and products.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache, partial
from itertools import groupby

import numpy as np
from numpy.polynomial.chebyshev import chebval

from netwright.arrays import Floats
from netwright.circuit.wiring import Signal, Wiring, fixed, total
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.search import search
from netwright.errors import UnreachableError
from netwright.formula.evaluate import sample
from netwright.formula.expr import (
    ONE,
    Expr,
    add,
    call,
    constant,
    multiply,
    substitute,
    variable,
)
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.formula.series import Series
from netwright.numerics.tensor_train import TensorTrain, approximate, tails
from netwright.rom.equations.profile import Profile, kinks_in
from netwright.rom.equations.setting import Setting

_MOST_TERMS = 600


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

    def written(self, train: TensorTrain, accuracy: float) -> Expr:
        """A train in the parameters, or in x and the parameters."""
        names = list(self.setting.domain)[-len(train.cores) :]
        return expression(train, [variable(name) for name in names], accuracy)

    def train(self, train: TensorTrain, accuracy: float) -> Signal:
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


class Integral:
    """On each piece a Chebyshev series, integrated exactly, plus what the earlier pieces hold."""

    def __init__(self, blocks: Blocks, profile: Profile, accuracy: float) -> None:
        self._blocks, self._profile, self._accuracy = blocks, profile, accuracy
        self._trains = [self._primitive(j) for j in range(len(profile.pieces))]
        self._pieces = []
        for j, train in enumerate(self._trains):
            level = approximate(partial(self._level, j), blocks.setting.ranges, accuracy / 8)
            self._pieces.append(add((blocks.written(t, accuracy / 8), 1) for t in (train, level)))

    def __call__(self, x: Signal, passed: Sequence[Signal]) -> Signal:
        feet = [self._blocks.wiring.clamp(x, *train.box[0].tolist()) for train in self._trains]
        return self._blocks.piecewise(self._pieces, passed, feet, self._accuracy / 2)

    def _primitive(self, j: int) -> TensorTrain:
        profile, setting = self._profile, self._blocks.setting
        params = setting.probes(1000)
        ends = profile.on_piece(j, np.array([0.0, 1.0]), params)[0]
        margin = 0.01 * np.ptp(ends, axis=0).max()
        interval = (ends.min() - margin, ends.max() + margin + 1e-300)
        widest = int(np.diff(ends).argmax())
        piece = _unfolded(profile, profile.pieces[j], ends[widest].mean(), params[widest])
        accuracy = self._accuracy / (8 * len(profile.pieces) * (interval[1] - interval[0]))
        train = approximate(
            lambda p: profile.field(p[:, 0], p[:, 1:], piece), setting.box(interval), accuracy
        )
        return train.antiderivative()

    def _level(self, j: int, params: Floats) -> Floats:
        level = np.zeros(len(params))
        for k, place in enumerate(self._profile.places(params).T[:j]):
            points = np.column_stack([place, params])
            level += self._trains[k](points) - self._trains[k + 1](points)
        return level


def _unfolded(profile: Profile, piece: Expr, x: float, params: Floats) -> Expr:
    """Each abs and max replaced by the branch that it takes at x, so that the piece is smooth."""

    def value(node: Expr) -> float:
        return float(profile.field(np.array(x), params, node))

    while kinks := kinks_in(piece):
        piece = substitute(piece, {kinks[0]: max(kinks[0].branches, key=value)})
    return piece


def expression(train: TensorTrain, variables: Sequence[Expr], accuracy: float) -> Expr:
    """The train, less terms that together weigh about `accuracy`."""
    train = train.rounded(0)
    cores = list(train.cores)
    # With the earlier cores orthonormal, a bond's weights are the norms of what follows it.
    weights = [np.ones(1)]
    for core in reversed(cores[1:]):
        weights.insert(0, np.sqrt(((core * weights[0]) ** 2).sum((1, 2))))
    sizes = [np.abs(core).sum(1) * weight for core, weight in zip(cores, weights, strict=True)]
    ordered = np.sort(np.concatenate([size.ravel() for size in sizes]))[::-1]
    count = max(int(np.count_nonzero(tails(ordered) > accuracy)), 1)
    if count > _MOST_TERMS:
        raise UnreachableError(
            f"a series of {count:,} products is too large for one network (the limit is "
            f"{_MOST_TERMS:,})"
        )

    def entry(k: int, a: int, b: int) -> Expr:
        series = cores[k][a, :, b]
        needed = np.count_nonzero(tails(series) * weights[k][b] > accuracy / (4 * count))
        series = series[: max(needed, 1)]
        if len(series) == 1:
            return constant(series[0])
        ends = chebval(np.array([-1.0, 1.0]), series)
        return call(Series(train.box[k], ends, series[None].copy()), variables[k])

    @cache
    def head(k: int, b: int) -> Expr:
        """Entry b of the product of the cores up to k."""
        if k < 0:
            return ONE
        rows = np.flatnonzero(sizes[k][:, b] >= ordered[count - 1]).tolist()
        return add(
            (multiply([(head(k - 1, a), 1), (entry(k, a, b), 1)]), Fraction(1)) for a in rows
        )

    return head(len(cores) - 1, 0)
