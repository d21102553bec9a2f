"""Look a table's values up in vector code, to the same bits as its integers give.

A bucket index and a fixed number of branch-free halvings find a point's piece. Its line s·x + c is
enclosed between two numbers, and both are rounded to the dtype. Rounding is monotone, so where they
agree that is the nearest number. The few other values are left to the table's integers.

Each of s and c is held as high + low: the nearest number of the dtype, and the nearest float64 to
what is left. Below, u = 2^-53 and M = |s·x| + |c|.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.network.runtime.native import SCALARS, Function, Native, double, vector
from netwright.network.runtime.steps import Worker
from netwright.network.runtime.table import Dyadic, Table

_BUCKETS_PER_KNOT = 4
_MAX_BUCKETS = 2**20

LANES = 8
TILE = 256  # all its pieces are found first: two short loops overlap better than one long one
_D, _F, _I, _B = (f"<{LANES} x {scalar}>" for scalar in ("double", "float", "i32", "i1"))
_ROW = "<4 x double>"  # s, s.low, c, c.low


class Lookup:
    """The fast routine for a table."""

    def __init__(self, table: Table) -> None:
        self.table, self.dtype, self.tile = table, table.dtype, TILE
        lines = np.stack([*self._parts(table.slopes), *self._parts(table.intercepts)], axis=-1)
        origin, scale, firsts, halvings = _buckets(table.knots)
        knots = np.append(table.knots, np.full(2**halvings, np.nan))  # no x is at or above NaN
        outputs = lines.shape[1]
        source = _source(self.dtype.itemsize, outputs, origin, scale, len(firsts), halvings)
        self.cost = 64 * outputs
        function = Function(source, pointers=6)
        self._native = Native(function, (firsts, knots, lines), self.dtype, TILE, self.cost)

    def _parts(self, exact: Dyadic) -> tuple[Floats, Floats]:
        """High and low. Low is zero only if high is exact, and NaN if high overflows."""
        high = exact.nearest(self.dtype).astype(np.float64)
        rest = exact.minus(np.where(np.isfinite(high), high, 0.0))
        low = rest.nearest(high.dtype)
        low[(low == 0) & (rest.digits != 0)] = np.finfo(np.float64).smallest_subnormal
        return high, np.where(np.isfinite(high), low, np.nan)

    def worker(self) -> Worker:
        look_up = self._native.worker()

        def fill(points: Floats, values: Floats) -> None:
            look_up(points, values)
            if np.isnan(values.max()):
                rows = np.flatnonzero(np.isnan(values).any(axis=1))
                x, places = np.unique(points[rows, 0], return_inverse=True)
                values[rows] = self.table.values(x)[places]

        return fill


def _buckets(knots: Floats) -> tuple[float, float, Ints, int]:
    """Index the knots by the bucket (x - origin) · scale, clamped and truncated.

    That never decreases with x, even as rounded, so only the knots in x's own bucket need a search.
    Returns origin, scale, the knots before each bucket, and the halvings that any search takes.
    """
    count = min(_BUCKETS_PER_KNOT * len(knots), _MAX_BUCKETS) + 1
    choices = []
    for outliers in (0, 1, len(knots) // 64, len(knots) // 8):
        inner = knots[outliers : len(knots) - outliers]
        with np.errstate(all="ignore"):
            origin, scale = (inner[0], count / (inner[-1] - inner[0])) if len(inner) else (0.0, 0.0)
            if not 0 < scale < np.inf:
                origin, scale = 0.0, 1.0
            buckets = np.clip((knots - origin) * scale, 0, count - 1).astype(np.intp)
        sizes = np.bincount(buckets, minlength=count)
        firsts = (np.cumsum(sizes) - sizes).astype(np.int32)
        choices.append((float(origin), float(scale), firsts, int(sizes.max()).bit_length()))
    return min(choices, key=lambda choice: choice[-1])


def _splat(number: float, scalar: str = "double") -> str:
    return vector(scalar, [double(number)] * LANES)


# %product + %slip and %sum + %lost (Knuth's two-sum) are exact. Holding s and c, and the four
# roundings in %rest ± %radius, err by under 12u²·M in all; underflow adds under 2^-1070·(|x| + 1).
_ENCLOSE_FLOAT64 = f"""
    %product = fmul {_D} %s, %x
    %negated = fneg {_D} %product
    %slip = call {_D} @llvm.fma.v{LANES}f64({_D} %s, {_D} %x, {_D} %negated)
    %sum = fadd {_D} %product, %c
    %c.part = fsub {_D} %sum, %product
    %product.part = fsub {_D} %sum, %c.part
    %c.lost = fsub {_D} %c, %c.part
    %product.lost = fsub {_D} %product, %product.part
    %lost = fadd {_D} %product.lost, %c.lost
    %errors = fadd {_D} %lost, %slip
    %lows = call {_D} @llvm.fma.v{LANES}f64({_D} %s.low, {_D} %x, {_D} %c.low)
    %rest = fadd {_D} %errors, %lows
    %product.size = call {_D} @llvm.fabs.v{LANES}f64({_D} %product)
    %c.size = call {_D} @llvm.fabs.v{LANES}f64({_D} %c)
    %x.size = call {_D} @llvm.fabs.v{LANES}f64({_D} %x)
    %size = fadd {_D} %product.size, %c.size
    %reach = fadd {_D} %x.size, {_splat(1.0)}
    %floor = fmul {_D} %reach, {_splat(2.0**-1020)}
    %radius = call {_D} @llvm.fma.v{LANES}f64({_D} %size, {_D} {_splat(2.0**-100)}, {_D} %floor)
    %rest.under = fsub {_D} %rest, %radius
    %rest.over = fadd {_D} %rest, %radius
    %under = fadd {_D} %sum, %rest.under
    %over = fadd {_D} %sum, %rest.over
    %direct = call {_D} @llvm.fma.v{LANES}f64({_D} %s, {_D} %x, {_D} %c)
"""

# In float64, where nothing underflows, all the roundings here err by under 6u·M.
_ENCLOSE_FLOAT32 = f"""
    %slope = fadd {_D} %s, %s.low
    %intercept = fadd {_D} %c, %c.low
    %product = fmul {_D} %slope, %x
    %sum = fadd {_D} %product, %intercept
    %product.size = call {_D} @llvm.fabs.v{LANES}f64({_D} %product)
    %intercept.size = call {_D} @llvm.fabs.v{LANES}f64({_D} %intercept)
    %size = fadd {_D} %product.size, %intercept.size
    %radius = fmul {_D} %size, {_splat(2.0**-50)}
    %sum.under = fsub {_D} %sum, %radius
    %sum.over = fadd {_D} %sum, %radius
    %under = fptrunc {_D} %sum.under to {_F}
    %over = fptrunc {_D} %sum.over to {_F}
    %s.short = fptrunc {_D} %s to {_F}
    %c.short = fptrunc {_D} %c to {_F}
    %direct = call {_F} @llvm.fma.v{LANES}f32({_F} %s.short, {_F} %given, {_F} %c.short)
"""


def _transpose() -> str:
    """Turn the rows of eight points into a vector for each part."""
    lines = []

    def shuffle(name: str, typed: str, a: str, b: str, picks: Sequence[int]) -> None:
        mask = f"<{len(picks)} x i32> {vector('i32', picks)}"
        lines.append(f"%{name} = shufflevector {typed} %{a}, {typed} %{b}, {mask}")

    for k in range(0, LANES, 2):
        shuffle(f"highs.{k}", _ROW, f"row.{k}", f"row.{k + 1}", [0, 4, 2, 6])
        shuffle(f"lows.{k}", _ROW, f"row.{k}", f"row.{k + 1}", [1, 5, 3, 7])
    parts = {"s": ("highs", 0), "c": ("highs", 2), "s.low": ("lows", 0), "c.low": ("lows", 2)}
    for name, (pairs, at) in parts.items():
        for k in (0, 4):
            picks = [at, at + 1, at + 4, at + 5]
            shuffle(f"{name}.{k}", _ROW, f"{pairs}.{k}", f"{pairs}.{k + 2}", picks)
        shuffle(name, _ROW, f"{name}.0", f"{name}.4", range(LANES))
    return "\n".join(lines)


def _source(
    itemsize: int, outputs: int, origin: float, scale: float, buckets: int, halvings: int
) -> str:
    """The IR of the look-up. It writes NaN for a value that it leaves undecided.

    A line that the dtype holds exactly takes one fused multiply-add, which also settles ties.
    """
    scalar, top = SCALARS[itemsize], _splat(buckets - 1)
    rows = f"[{outputs} x [4 x double]]"
    widen = "bitcast" if itemsize == 8 else "fpext"
    typed, lanes = f"<{LANES} x {scalar}>", range(LANES)
    search, keep, fetch, write = [], [], [], []
    for lane in lanes:
        search.append(f"""
            %x.{lane} = extractelement {_D} %sought, i32 {lane}
            %bucket.{lane} = extractelement {_I} %bucket, i32 {lane}
            %first.at.{lane} = getelementptr i32, ptr %firsts, i32 %bucket.{lane}
            %first.{lane} = load i32, ptr %first.at.{lane}
            %piece.{halvings}.{lane} = zext i32 %first.{lane} to i64""")
        keep.append(f"""
            %keep.at.{lane} = getelementptr [1 x i64], ptr %pieces, i64 %seek, i64 {lane}
            store i64 %piece.0.{lane}, ptr %keep.at.{lane}""")
        fetch.append(f"""
            %kept.at.{lane} = getelementptr [1 x i64], ptr %pieces, i64 %lane, i64 {lane}
            %kept.{lane} = load i64, ptr %kept.at.{lane}
            %row.at.{lane} = getelementptr {rows}, ptr %lines, i64 %kept.{lane}, i64 %output
            %row.{lane} = load {_ROW}, ptr %row.at.{lane}, align 8""")
        write.append(f"""
            %y.{lane} = extractelement {typed} %y, i32 {lane}
            %y.at.{lane} = getelementptr {scalar}, ptr %y.at, i64 {lane * outputs}
            store {scalar} %y.{lane}, ptr %y.at.{lane}""")
    for bit, lane in product(reversed(range(halvings)), lanes):
        old, new = f"{bit + 1}.{lane}", f"{bit}.{lane}"
        search.append(f"""
            %probe.{new} = add i64 %piece.{old}, {2**bit - 1}
            %knot.at.{new} = getelementptr double, ptr %knots, i64 %probe.{new}
            %knot.{new} = load double, ptr %knot.at.{new}
            %past.{new} = fcmp oge double %x.{lane}, %knot.{new}
            %bit.{new} = zext i1 %past.{new} to i64
            %step.{new} = shl i64 %bit.{new}, {bit}
            %piece.{new} = add i64 %piece.{old}, %step.{new}""")
    return f"""
        declare {_D} @llvm.fabs.v{LANES}f64({_D})
        declare {_D} @llvm.fma.v{LANES}f64({_D}, {_D}, {_D})
        declare {_F} @llvm.fma.v{LANES}f32({_F}, {_F}, {_F})
        define void @run(i64 %count, ptr %points, ptr %values, ptr %scratch,
                         ptr %firsts, ptr %knots, ptr %lines) nounwind {{
        entry:
          %pieces = alloca [{TILE} x i64]
          br label %tile
        tile:
          %start = phi i64 [0, %entry], [%next.start, %next.tile]
          %tile.at = getelementptr {scalar}, ptr %points, i64 %start
          br label %find
        find:
          %seek = phi i64 [0, %tile], [%next.seek, %find]
          %sought.at = getelementptr {scalar}, ptr %tile.at, i64 %seek
          %loaded = load {typed}, ptr %sought.at, align {itemsize}
          %sought = {widen} {typed} %loaded to {_D}
          %offset = fsub {_D} %sought, {_splat(origin)}
          %place = fmul {_D} %offset, {_splat(scale)}
          %positive = fcmp ogt {_D} %place, zeroinitializer
          %raised = select {_B} %positive, {_D} %place, {_D} zeroinitializer
          %inside = fcmp olt {_D} %raised, {top}
          %clamped = select {_B} %inside, {_D} %raised, {_D} {top}
          %bucket = fptosi {_D} %clamped to {_I}
          {"".join(search + keep)}
          %next.seek = add i64 %seek, {LANES}
          %more.seek = icmp ult i64 %next.seek, {TILE}
          br i1 %more.seek, label %find, label %column
        column:
          %output = phi i64 [0, %find], [%next.output, %next.column]
          br label %line
        line:
          %lane = phi i64 [0, %column], [%next.lane, %line]
          %point = add i64 %start, %lane
          %x.at = getelementptr {scalar}, ptr %points, i64 %point
          %given = load {typed}, ptr %x.at, align {itemsize}
          %x = {widen} {typed} %given to {_D}
          {"".join(fetch)}
          {_transpose()}
          {_ENCLOSE_FLOAT64 if itemsize == 8 else _ENCLOSE_FLOAT32}
          %agree = fcmp oeq {typed} %under, %over
          %nearest = select {_B} %agree, {typed} %over, {typed} {_splat(np.nan, scalar)}
          %s.exact = fcmp oeq {_D} %s.low, zeroinitializer
          %c.exact = fcmp oeq {_D} %c.low, zeroinitializer
          %exact = and {_B} %s.exact, %c.exact
          %signed = select {_B} %exact, {typed} %direct, {typed} %nearest
          %y = fadd {typed} %signed, zeroinitializer
          %y.at = getelementptr [{outputs} x {scalar}], ptr %values, i64 %point, i64 %output
          {"".join(write)}
          %next.lane = add i64 %lane, {LANES}
          %more.lanes = icmp ult i64 %next.lane, {TILE}
          br i1 %more.lanes, label %line, label %next.column
        next.column:
          %next.output = add i64 %output, 1
          %more.outputs = icmp ult i64 %next.output, {outputs}
          br i1 %more.outputs, label %column, label %next.tile
        next.tile:
          %next.start = add i64 %start, {TILE}
          %more = icmp ult i64 %next.start, %count
          br i1 %more, label %tile, label %done
        done:
          ret void
        }}"""
