"""Does a network stay within atol + rtol·|f| of a formula f, and on the side that it claims?"""

import time
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.checker.intervals import precision
from netwright.formula.evaluate import enclose, expand, sample
from netwright.formula.expr import ONE, add, call
from netwright.rigor.balls import ball_bounds
from netwright.rigor.gap import cut, taylor_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.verify.absolute import AbsoluteCheck, OutputCheck
from netwright.verify.line.chain import along_axis
from netwright.verify.line.sweep import Pieces, sweep
from netwright.verify.outcome import Verdict
from netwright.verify.request import is_smooth
from netwright.verify.witnesses import BITS, climb, exact_outputs, sample_count

_CELLS = 2048  # at a time
_SPARE = 400_000  # cells beyond a few dozen a piece; a claim that needs more is within rounding


class RelativeCheck(OutputCheck):
    """One output against its certificate's relative claim, as |net - centre| <= radius."""

    def __init__(self, absolute: AbsoluteCheck) -> None:
        network, ranges, root = absolute.network, absolute.ranges, absolute.root
        claim = network.certificate
        assert claim is not None
        assert claim.rtol is not None
        super().__init__(network, ranges, absolute.output, absolute.clock, is_certified=True)
        self._absolute = absolute
        span, atol = ranges.tight(root), claim.atols[absolute.output]
        size = root if span.lo >= 0 else add([(root, -1)]) if span.hi <= 0 else call("abs", root)
        allowed = add([(size, Fraction(claim.rtol)), (ONE, Fraction(atol))])
        self.radius = add([(allowed, Fraction(1, 2))]) if claim.side else allowed
        self.centre = add([(root, 1), (self.radius, claim.side.sign)]) if claim.side else root
        # An absolute error up to this settles the claim.
        self._least = -1.0 if claim.side else float((abs(span) * claim.rtol + atol).lo)
        self._holds = False

    def _is_proved(self) -> bool:
        return self._holds

    def sample(self, seed: int) -> None:
        """Look for a counterexample, evenly and then evenly in the logarithm of each input."""
        limits, count = self.ranges.limits, sample_count(self.network)
        spread = limits.clearance > 0
        logs = Interval.where(
            spread, Interval(np.log(limits.clearance), np.log(limits.magnitude)), limits
        )

        def raised(points: Floats) -> Floats:
            points = np.where(spread, np.sign(limits.hi) * np.exp(points), points)
            return np.clip(points, limits.lo, limits.hi)

        def height(points: Floats) -> Floats:
            return self._shares(self._drawn_in(points))

        deadline = self.clock.deadline
        for point in (
            climb(height, limits, count, seed, deadline),
            raised(climb(lambda at: height(raised(at)), logs, count, seed, deadline)),
        ):
            self._consider(point)

    def evaluate(self, seed: int, deadline: float) -> None:
        """Look for a point where evaluation leaves the band, in any order of summation."""
        self._search_evaluation(lambda x, values: self._shares(x, values) - 1, seed, deadline)

    def _shares(self, points: Floats, values: Floats | None = None) -> Floats:
        given = dict(zip(self.ranges.variables, points.T, strict=True))
        values = self.network(points) if values is None else values
        miss = values[:, self.output] - sample(self.centre, given)
        shares: Floats = np.where(miss == 0, 0.0, abs(miss) / sample(self.radius, given))
        return shares

    def _consider(self, point: Floats) -> None:
        for option in self._options(point):
            if self.witness is not None:
                return
            if self._breaks(exact_outputs(self.network, option.tolist())[self.output], option):
                self.witness = tuple(option.tolist())

    def _breaks(self, value: Any, point: Floats) -> bool:
        given = {v: Interval(x) for v, x in zip(self.ranges.variables, point, strict=True)}
        edges = enclose(self.centre, given).widen(enclose(self.radius, given).hi)
        edges = edges.widen(self._absolute.folding)
        with precision(BITS):
            lo, hi = ball_bounds(value)
        return bool(lo > edges.hi or hi < edges.lo)

    def run(self) -> None:
        limits = self.ranges.limits
        if self._absolute.upper <= self._least:
            self._holds = True
            return
        if self._absolute.folding:  # the searches below are of the stored layers alone
            return
        if not is_smooth(self.network) and np.count_nonzero(limits.hi > limits.lo) == 1:
            self._holds = self._along(int((limits.hi > limits.lo).argmax()))
            # That takes in the whole range, which may reach outside the domain.
            if not self.ranges.conditions or self.verdict != Verdict.UNDECIDED:
                return
        if self._search is None:
            ceiling, floor = (add([(self.centre, 1), (self.radius, sign)]) for sign in (1, -1))
            radii, centres = map(self.ranges.samples, (self.radius, self.centre))
            cap = float(np.clip(np.nan_to_num(radii.max()), 1e-100, 1e100))
            self._search = self._new_search(ceiling, floor, radii.min() / abs(centres).max(), cap)
        bracket = self._searched(0.0)
        self._holds = bracket.upper <= 0
        if bracket.seen > 0:
            self._consider(bracket.point)

    def _along(self, axis: int) -> bool:
        """Whether the claim is proved on every exact piece along the one input that varies."""
        limits = self.ranges.limits
        chain, reached = along_axis(self.network, limits.lo, axis, self.output), False
        for batch, final in sweep(chain, float(limits.lo[axis]), float(limits.hi[axis])):
            if time.monotonic() > self.clock.turn:
                return False
            if final:
                pieces = Pieces(batch, chain.scale)
                reached = bool(pieces.inner.hi[-1] == limits.hi[axis])
                if not self._holds_on(pieces, axis):
                    return False
        return reached

    def _holds_on(self, pieces: Pieces, axis: int) -> bool:
        limits, variables = self.ranges.limits, self.ranges.variables

        def share(x: Jet, piece: Ints) -> Jet:
            given = {v: Jet([limits[i]], x.order) for i, v in enumerate(variables)}
            given[variables[axis]] = x
            return (pieces.jet(x, piece) - expand(self.centre, given)) / expand(self.radius, given)

        whole = pieces.outer.lo, pieces.outer.hi, np.arange(len(pieces))
        stack: list[tuple[Floats, Floats, Ints]] = [whole]
        spare = _SPARE + 40 * len(pieces)
        while stack:
            lo, hi, piece = stack.pop()
            if len(lo) > _CELLS:
                stack.append((lo[_CELLS:], hi[_CELLS:], piece[_CELLS:]))
                lo, hi, piece = lo[:_CELLS], hi[:_CELLS], piece[:_CELLS]
            middle, shares, bounds = taylor_bounds(share, Interval(lo, hi), piece, 3, rescale=True)
            loose = ~(bounds <= 1)
            if shares.clearance.max() > 1:
                point = limits.lo.copy()
                point[axis] = middle[shares.clearance.argmax()]
                self._consider(point)
                return False
            spare -= len(lo)
            is_stuck = (loose & ~((lo < middle) & (middle < hi))).any()
            if is_stuck or spare < 0 or time.monotonic() > self.clock.turn:
                return False
            if loose.any():
                stack.append(cut(lo[loose], hi[loose], piece[loose], 4))
        return True
