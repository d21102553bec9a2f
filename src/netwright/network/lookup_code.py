"""The LLVM IR that finds a point's piece in a table and rounds the value of its line.

The line s·x + c is enclosed between two numbers, and both are rounded to the dtype. Rounding is
monotone, so where they agree that is the nearest number.

Each of s and c is held as high + low: the nearest number of the dtype, and the nearest float64 to
what is left. Below, u = 2^-53 and M = |s·x| + |c|.
"""

from itertools import product

import numpy as np

from netwright.network.native import SCALARS, double, vector

LANES = 8
_D, _F, _I, _B = (f"<{LANES} x {scalar}>" for scalar in ("double", "float", "i32", "i1"))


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


def lookup_source(
    itemsize: int, outputs: int, origin: float, scale: float, buckets: int, halvings: int
) -> str:
    """The IR of the look-up. It writes NaN for a value that it leaves undecided.

    A line that the dtype holds exactly takes one fused multiply-add, which also settles ties.
    """
    scalar, top = SCALARS[itemsize], _splat(buckets - 1)
    typed, lanes = f"<{LANES} x {scalar}>", range(LANES)
    search, write = [], []
    for lane in lanes:
        search.append(f"""
            %x.{lane} = extractelement {_D} %x, i32 {lane}
            %bucket.{lane} = extractelement {_I} %bucket, i32 {lane}
            %first.at.{lane} = getelementptr i32, ptr %firsts, i32 %bucket.{lane}
            %first.{lane} = load i32, ptr %first.at.{lane}
            %piece.{halvings}.{lane} = zext i32 %first.{lane} to i64""")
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
    fetch = []
    for (part, name), lane in product(enumerate(["s", "s.low", "c", "c.low"]), lanes):
        before = f"%{name}.upto{lane - 1}" if lane else "poison"
        after = f"%{name}.upto{lane}" if lane < LANES - 1 else f"%{name}"
        row = f"[{outputs} x [4 x double]], ptr %lines, i64 %piece.0.{lane}"
        fetch.append(f"""
            %{name}.at.{lane} = getelementptr {row}, i64 %output, i64 {part}
            %{name}.{lane} = load double, ptr %{name}.at.{lane}
            {after} = insertelement {_D} {before}, double %{name}.{lane}, i32 {lane}""")
    return f"""
        declare {_D} @llvm.fabs.v{LANES}f64({_D})
        declare {_D} @llvm.fma.v{LANES}f64({_D}, {_D}, {_D})
        declare {_F} @llvm.fma.v{LANES}f32({_F}, {_F}, {_F})
        define void @run(i64 %count, ptr %points, ptr %values, ptr %scratch,
                         ptr %firsts, ptr %knots, ptr %lines) nounwind {{
        entry:
          br label %find
        find:
          %point = phi i64 [0, %entry], [%next, %advance]
          %x.at = getelementptr {scalar}, ptr %points, i64 %point
          %given = load {typed}, ptr %x.at, align {itemsize}
          %x = {"bitcast" if itemsize == 8 else "fpext"} {typed} %given to {_D}
          %offset = fsub {_D} %x, {_splat(origin)}
          %place = fmul {_D} %offset, {_splat(scale)}
          %positive = fcmp ogt {_D} %place, zeroinitializer
          %raised = select {_B} %positive, {_D} %place, {_D} zeroinitializer
          %inside = fcmp olt {_D} %raised, {top}
          %clamped = select {_B} %inside, {_D} %raised, {_D} {top}
          %bucket = fptosi {_D} %clamped to {_I}
          {"".join(search)}
          br label %line
        line:
          %output = phi i64 [0, %find], [%next.output, %line]
          {"".join(fetch)}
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
          %next.output = add i64 %output, 1
          %more.outputs = icmp ult i64 %next.output, {outputs}
          br i1 %more.outputs, label %line, label %advance
        advance:
          %next = add i64 %point, {LANES}
          %more = icmp ult i64 %next, %count
          br i1 %more, label %find, label %done
        done:
          ret void
        }}"""
