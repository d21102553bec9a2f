"""The integral of piecewise data, as a block."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from netwright.arrays import Floats
from netwright.formula.expr import Expr, add, substitute, walk
from netwright.rom.chebyshev.cross import approximate
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.profile import Profile
from netwright.rom.exporting.blocks import Blocks
from netwright.rom.exporting.wiring import Signal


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

    def _primitive(self, j: int) -> Train:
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

    while kinks := [
        node for node in walk([piece]) if node.op in ("abs", "max") and "x" in node.variables
    ]:
        first = kinks[0].args[0]
        options = kinks[0].args if kinks[0].op == "max" else (first, add([(first, Fraction(-1))]))
        piece = substitute(piece, {kinks[0]: max(options, key=value)})
    return piece
