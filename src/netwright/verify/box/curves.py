"""Linear relaxations of curves over any range.

Each is (slope, pivot, value, bend, fixed, least, most), such that on the range

    |f(z) - value - slope·(z - pivot)| ≤ bend + fixed    and    least ≤ f(z) ≤ most.

`bend` shrinks with the range, and `fixed` is rounding and a table's own resolution.
"""

import math

from netwright.arrays import Floats
from netwright.verify.box.floats import FLOOR, GROW, SPECK, UNIT, above, below, kernel
from netwright.verify.box.tables import (
    CENTRE,
    EDGE,
    LEAST,
    LEAST_BEND,
    MINUS_MOST,
    MINUS_MOST_BEND,
    SLOPE,
    SLOPE_RADIUS,
    VALUE,
    VALUE_RADIUS,
    Tables,
)

Relaxation = tuple[float, float, float, float, float, float, float]


@kernel
def _locate(cells: Floats, first: int, last: int, x: float) -> int:
    """The last row from `first` to `last` whose edge is at most x, or `first`."""
    while first < last:
        middle = (first + last + 1) >> 1
        if cells[middle, EDGE] <= x:
            first = middle
        else:
            last = middle - 1
    return first


@kernel
def centred(lo: float, hi: float) -> tuple[float, float]:
    """A point of a range, and a bound on its distance from the ends."""
    middle = lo / 2 + hi / 2
    return middle, max(middle - lo, hi - middle) * GROW


@kernel
def relax_square(lo: float, hi: float) -> Relaxation:
    pivot, radius = centred(lo, hi)
    bend = radius * radius / 2
    value = pivot * pivot + bend
    near, far = max(lo, -hi, 0.0), max(-lo, hi)
    least, most = max(below(near * near, near * near), 0.0), above(far * far, far * far + FLOOR)
    return 2 * pivot, pivot, value, bend, 4 * UNIT * value + FLOOR, least, most


@kernel
def relax_reciprocal(lo: float, hi: float) -> Relaxation:
    """1/z = 1/p - (z - p)/p² + (z - p)²/(p²z)."""
    near = max(lo, -hi)
    if not (near > 1e-50 and max(-lo, hi) < 1e50):
        least = below(1 / hi, 1 / abs(hi) + FLOOR) if lo >= 0 or hi < 0 else -math.inf
        most = above(1 / lo, 1 / abs(lo) + FLOOR) if hi <= 0 or lo > 0 else math.inf
        return 0.0, 0.0, 0.0, math.inf, 0.0, least, most
    pivot, radius = centred(lo, hi)
    slope = -1 / (pivot * pivot)
    bend = -slope * radius * radius / near / 2 * GROW
    value = 1 / pivot + math.copysign(bend, pivot)
    fixed = 4 * UNIT * (abs(value) - slope * radius) + FLOOR
    return slope, pivot, value, bend, fixed, below(1 / hi, 1 / near), above(1 / lo, 1 / near)


@kernel
def relax_table(tables: Tables, table: int, lo: float, hi: float) -> Relaxation:
    cells, tree = tables.cells, tables.tree
    start = tables.starts[table]
    count = tables.starts[table + 1] - start - 1
    floor, ceiling = tables.limits[table, 0], tables.limits[table, 1]
    lo, hi = min(max(lo, floor), ceiling), min(max(hi, floor), ceiling)
    pivot = min(max(lo / 2 + hi / 2, lo), hi)
    first = _locate(cells, start, start + count - 1, lo)
    step = 1
    while first + step < start + count and cells[first + step, EDGE] <= hi:
        step *= 4
    last = _locate(cells, first, min(first + step, start + count - 1), hi)
    here = _locate(cells, first, last, pivot)

    least = minus_most = least_bend = minus_most_bend = math.inf
    left, right = first - start + count, last - start + count + 1
    while left < right:
        for row in (left if left & 1 else -1, right - 1 if right & 1 else -1):
            if row >= 0:
                least = min(least, tree[2 * start + row, LEAST])
                minus_most = min(minus_most, tree[2 * start + row, MINUS_MOST])
                least_bend = min(least_bend, tree[2 * start + row, LEAST_BEND])
                minus_most_bend = min(minus_most_bend, tree[2 * start + row, MINUS_MOST_BEND])
        left, right = (left + 1) >> 1, right >> 1
    most = -minus_most

    # Taylor's theorem takes f and f′ from the cell's centre to the pivot, and then to the range.
    leaf = here + start + count
    q_lo, q_hi = tree[leaf, LEAST_BEND], -tree[leaf, MINUS_MOST_BEND]
    q, q_size = q_lo / 2 + q_hi / 2, max(-q_lo, q_hi)
    q_radius = (q_hi - q_lo) / 2 + 16 * UNIT * q_size + SPECK
    shift = pivot - cells[here, CENTRE]
    f, df = cells[here, VALUE], cells[here, SLOPE]
    value, slope = f + shift * (df + q * shift), df + 2 * q * shift
    slope_error = cells[here, SLOPE_RADIUS] + 8 * UNIT * abs(df) + 2 * q_radius * abs(shift) + SPECK
    radius = max(pivot - lo, hi - pivot) * GROW
    sag = min(least_bend, 0.0) * radius * radius
    rise = -min(minus_most_bend, 0.0) * radius * radius
    bend = ((rise - sag) / 2 + slope_error * radius) * GROW
    fixed = (cells[here, VALUE_RADIUS] + slope_error * abs(shift) + 4 * UNIT * abs(value)) * GROW
    half = (most - least) / 2 * GROW
    if bend + fixed < half:
        return slope, pivot, value + (rise + sag) / 2, bend, fixed + FLOOR, least, most
    if not half < math.inf:
        return 0.0, 0.0, 0.0, math.inf, 0.0, least, most
    fixed = 2 * UNIT * max(-least, most) + FLOOR
    return 0.0, 0.0, least / 2 + most / 2, half, fixed, least, most
