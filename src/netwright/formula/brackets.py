"""Prove that an equation has just one root between its ends, or name a point where it has not."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.checker.implicit import Cells
from netwright.checker.intervals import Interval as Enclosure
from netwright.checker.taylor import Jet
from netwright.errors import InputError, NetwrightError, UndecidedError
from netwright.formula import implicit
from netwright.formula.definedness import at_point, stays_beyond
from netwright.formula.evaluate import enclose_step, evaluate
from netwright.formula.expr import Expr, add, walk
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.conversion import to_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_ROUNDS, _CELLS_A_ROUND, _MAX_CELLS = 40, 256, 4000
_SCAN = 513  # values of the unknown at which a point that fails is looked at
_LOOKED_AT = 4  # points, each time
_END = Fraction(
    1, 2**24
)  # the share of a range within which a double root is not told from its end
_CROSS_ONCE = "the two sides cross only once, and at an angle"


@quiet
def check_roots(formula: Formula, ranges: Ranges) -> list[str]:
    """Raise unless each root in a formula is defined, given that its arguments are.

    It returns those that reach an end of their range as far as float64 can tell, and were neither
    proved to stay inside it nor seen outside. As for `check_defined`, they count as clamped.
    """
    roots = [node for node in walk([formula.root]) if implicit.is_root(node)]
    return [formula.quote(node) for node in roots if not _Bracket(node, formula, ranges).check()]


@quiet
def failures(root: Expr, ranges: Ranges) -> int:
    """At how many samples a root's ends are in the wrong order, or do not differ in sign."""
    width, first, last = map(ranges.samples, implicit.bracket(root)[1:])
    return int((~(np.sign(first) * np.sign(last) <= 0) | (width < 0)).sum())


class _Bracket:
    def __init__(self, root: Expr, formula: Formula, ranges: Ranges) -> None:
        self._root, self._ranges, self._quote = root, ranges, formula.quote(root)
        self._equation, self._inputs = implicit.equation_of(root), ranges.inputs_of(root)
        self._name, self._region = self._equation.unknown, ranges.region_of(self._linked)

    @property
    def _linked(self) -> list[Expr]:
        return self._ranges.linked(self._inputs)

    def check(self) -> bool:
        """Whether the root is proved to stay between its ends."""
        ranges, (unique, width, *at_ends) = self._ranges, implicit.bracket(self._root)
        findings = [stays_beyond(ranges, width, 0.0, 1, strict=False)]
        if findings[0].verdict == "crosses":
            place = at_point(ranges.inputs_of(width), findings[0].point, ranges)
            raise InputError(
                f"{self._quote} has no root{place}: the range of {self._name} is empty; give its "
                "lower end first"
            )
        if findings[0].verdict == "undecided":
            place = at_point(ranges.inputs_of(width), findings[0].point, ranges)
            raise UndecidedError(
                f"cannot prove that {self._quote} has a root: the ends of the range of "
                f"{self._name} come close{place}; move them apart, or shrink the box"
            )
        points = ranges.points[[ranges.variables.index(v) for v in self._linked]]
        is_clear = self._is_clear_at(points)
        rises = np.sign(ranges.samples(at_ends[1]) - ranges.samples(at_ends[0]))
        side = 1 if np.nansum(rises) >= 0 else -1
        if not is_clear:
            # The slope may vanish at an end, where rounding hides its sign.
            lo, hi = self._root.args[:2]
            ends = [add([(a, 1 - _END), (b, _END)]) for a, b in ((lo, hi), (hi, lo))]
            unique = unique.with_args([*ends, *unique.args[2:]])
            is_in_doubt = ~self._at(self._root.args, points)[1].is_unique()
            points, cells = self._at(unique.args, points)
            # If the sides also cross further in, what is in doubt at the end is a second root.
            is_second = is_in_doubt & ((cells.at_ends[0] * cells.at_ends[1]).hi < 0)
            if not (is_unique := cells.is_unique() & ~is_second).all():
                raise self._undecided(_CROSS_ONCE, points[:, is_unique.argmin()])
        self._prove_unique(unique)
        for end, sign in zip(at_ends, (-side, side), strict=True):
            findings.append(finding := stays_beyond(ranges, end, 0.0, sign, strict=False))
            if finding.verdict in ("crosses", "undecided"):
                point = dict(zip(self._linked, points[:, 0], strict=True))
                point.update(zip(ranges.linked(ranges.inputs_of(end)), finding.point, strict=True))
                self._is_clear_at(worst := np.array([[point[v]] for v in self._linked]))
                raise self._undecided("the two sides cross between the ends", worst[:, 0])
        return is_clear and all(finding.verdict == "proved" for finding in findings)

    def _prove_unique(self, unique: Expr) -> None:
        if self._ranges.of(unique).lo > 0:
            return
        for arg in unique.args:
            self._ranges.tight(arg)
        partition, count = self._ranges.partition(unique), len(self._linked)
        for turn in range(1, _ROUNDS + 1):
            if not (is_open := partition.values.lo <= 0).any():
                return self._ranges.narrow_by(unique, partition)
            middles = partition.cells[:count, is_open].middle
            if turn % 4 == 0:
                self._is_clear_at(middles)
            # The earliest cells are the largest.
            if is_open.size > _MAX_CELLS or not partition.refine(1.0 * is_open, _CELLS_A_ROUND):
                break
        self._is_clear_at(middles)
        raise self._undecided(_CROSS_ONCE, middles[:, -1])

    def _undecided(self, need: str, point: Floats) -> UndecidedError:
        return UndecidedError(
            f"cannot prove that {self._quote} has just one root: it is not shown that {need}"
            f"{at_point(self._inputs, point, self._ranges)}; change the range of {self._name}, or "
            "shrink the box"
        )

    def _at(self, args: Sequence[Expr], points: Floats) -> tuple[Floats, Cells]:
        """Those of the points (variables, n) that are in the domain, and the equation at them."""
        points = points[:, self._region.contains(Interval(points)) if len(points) else [0]]
        # The ends of a box are rounded, so a point stands for its neighbours too.
        near = Interval(points).widen(2 * np.spacing(abs(points)))
        values = evaluate(args, {v: near[i] for i, v in enumerate(self._linked)}, enclose_step)
        enclosures = [to_checker(value.broadcast(points.shape[1:])) for value in values]
        return points, Cells(self._equation.checked, enclosures)

    def _is_clear_at(self, points: Floats) -> bool:
        """Whether no point has a second root. It raises if one is seen to have none or several."""
        points, cells = self._at(self._root.args, points)
        is_unique = cells.is_unique()
        is_uncrossed = (cells.at_ends[0] * cells.at_ends[1]).lo > 0
        for found in map(np.flatnonzero, (~is_unique, is_uncrossed)):
            for k in found[:: max(len(found) // _LOOKED_AT, 1)]:
                place = at_point(self._inputs, points[:, k], self._ranges)
                if error := self._failure([arg[k] for arg in cells.args], place, is_uncrossed[k]):
                    raise error
        return bool(is_unique.all())

    def _failure(
        self, args: list[Enclosure], place: str, is_uncrossed: bool
    ) -> NetwrightError | None:
        """What is wrong at one point, if that can be shown."""
        (lo, hi, *parameters), name, equation = args, self._name, self._equation.checked
        scan = np.linspace(float(lo.hi), float(hi.lo), _SCAN)
        if (s := self._undefined_at(float(lo.middle), float(hi.middle), parameters)) is not None:
            return InputError(
                f"the equation in {self._quote} is undefined{place}, at or next to {name}={s:.6g}; "
                f"change the range of {name} to leave that out"
            )
        if scan[0] > 0:
            scan = np.unique([*scan, *np.geomspace(scan[0], scan[-1], _SCAN)])
        jets = [Jet([x], 0) for x in (Enclosure(scan), *parameters)]
        values = equation.expand(jets)[0].broadcast(len(scan))
        signs = np.sign(values.middle) * (values.clearance > 0)
        sure = np.flatnonzero(signs)
        changes = np.flatnonzero(np.diff(signs[sure]))
        zeros = scan[values.magnitude == 0]
        befores, afters = scan[sure[changes]], scan[sure[changes + 1]]
        is_new = ~((befores[:, None] < zeros) & (zeros < afters[:, None])).any(axis=1)
        if len(zeros) + is_new.sum() > 1:
            roots = implicit.bracketed_root(
                lambda s: self._equation.sample(s, *(p.middle for p in parameters)),
                befores[is_new],
                afters[is_new],
            )
            first, second = np.sort([*zeros, *roots])[:2]
            return InputError(
                f"{self._quote} has more than one root{place}: {name}={first:.6g} and {name}="
                f"{second:.6g}; narrow the range of {name} to one of them, or shrink the box"
            )
        if not is_uncrossed:
            return None
        is_none = Cells(equation, args).is_unique().all()
        return InputError(
            f"{self._quote} has {'no root' if is_none else 'no single root'}{place}: the same side "
            f"is the larger at {name}={float(lo.middle):.6g} and at {name}={float(hi.middle):.6g}; "
            f"widen the range of {name}, or shrink the box"
        )

    def _undefined_at(self, lo: float, hi: float, parameters: list[Enclosure]) -> float | None:
        """A value of the unknown so near to which the equation may be undefined that floats end."""
        noise = 1e-15 * (hi - lo)
        for _ in range(8):
            edges = np.linspace(lo, hi, _SCAN)
            pieces = Enclosure(edges[:-1], edges[1:])
            doubts = self._equation.checked.may_be_undefined([pieces, *parameters])
            if not (found := np.flatnonzero(np.broadcast_to(doubts, _SCAN - 1))).size:
                return None
            lo, hi = edges[found[0]], edges[found[0] + 1]
        return float(lo) if abs(lo) > noise else 0.0
