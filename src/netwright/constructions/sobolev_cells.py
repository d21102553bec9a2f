"""Local polynomials on a partition of unity, as a circuit.

Each axis is cut into cells. A cell's weight is 1 on its plateau and falls to 0 across the ramps at
its edges. Cells of one parity along every axis do not overlap, so they share one polynomial
circuit, whose coefficients and local coordinates are looked up. The 2ᵈ circuits are then blended,
one axis at a time. So a cell costs a unit or two, and the products do not multiply with the cells.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import exact
from netwright.constructions.sobolev_ledger import Ledger, Value
from netwright.constructions.sobolev_taylor import Index
from netwright.errors import UnreachableError
from netwright.formula.box import Box
from netwright.rigor.interval import Interval

_MAX_CELLS, _MAX_PRODUCTS = 30_000, 200
_MAX_CELLS_ALONG = 2000, 400  # if one axis is cut, and if several are
_REMAINDER = 0.7  # its share of the tolerance
_RAMP = 1 / 6  # how far a cell's weight reaches into the next cell, in cells


@dataclass(frozen=True)
class Axis:
    """Plateau i lies between knots 2i and 2i + 1. Weight i is 0 past `radius` from centre i."""

    knots: list[float]
    centres: list[float]
    radius: float

    @staticmethod
    def cut(lo: float, hi: float, cells: int) -> "Axis":
        marks = np.add.outer(np.arange(1, cells), [-_RAMP, _RAMP]).ravel()
        knots = np.concatenate([[lo], lo + (hi - lo) * (marks / cells), [hi]])
        if not (np.diff(knots) > 0).all():
            raise UnreachableError(f"float64 cannot cut [{lo}, {hi}] into {cells} cells")
        reach = np.clip(np.add.outer([-1, 2], 2 * np.arange(cells)), 0, 2 * cells - 1)
        ends = Interval(*knots[reach])
        radius = float((ends - Interval(ends.middle)).magnitude.max())
        return Axis(knots.tolist(), ends.middle.tolist(), radius)

    @property
    def parities(self) -> range:
        return range(min(len(self.centres), 2))

    def owners(self, parity: int) -> list[int]:
        """For each knot, the cell of this parity whose weight reaches it, or else the nearest."""
        cells = [
            j // 2 + (j // 2 % 2 != parity) * (1 if j % 2 else -1) for j in range(len(self.knots))
        ]
        return [i + 2 * (i < 0) - 2 * (i == len(self.centres)) for i in cells]


def cut_box(box: Box, order: int, bound: float, tol: float) -> list[Axis]:
    """Cells of about one size along every axis, for which the remainder takes its share."""
    reach = (_REMAINDER * tol / bound * math.factorial(order)) ** (1 / order) if bound else math.inf
    counts, left = {}, len(box)
    for name, (lo, hi) in sorted(box.items(), key=lambda item: item[1][1] - item[1][0]):
        # Short axes come first, and leave what they do not need of the reach to the others.
        whole = (hi - lo) / 2 <= reach / left
        wanted = (hi - lo) * (0.5 + _RAMP) / max(reach / left, 1e-300)
        counts[name] = 1 if whole else math.ceil(min(wanted, 1e30))
        reach, left = reach - (hi - lo) * (0.5 if whole else (0.5 + _RAMP) / counts[name]), left - 1
    cut = sum(count > 1 for count in counts.values())
    cells, along = math.prod(counts.values()), _MAX_CELLS_ALONG[cut > 1]
    if cells > _MAX_CELLS or max(counts.values()) > along:
        raise UnreachableError(
            f"that takes {' × '.join(f'{counts[name]:,.6g}' for name in box)} cells, and the "
            f"limits are {_MAX_CELLS:,} in all and {along:,} along an axis; raise the tolerance "
            "or the order, or use netwright.compile"
        )
    if (products := 2**cut * math.comb(order - 1 + len(box), len(box)) - 1) > _MAX_PRODUCTS:
        raise UnreachableError(
            f"that takes {products:,} products, and the limit is {_MAX_PRODUCTS}; lower the order, "
            "or use netwright.compile"
        )
    return [Axis.cut(lo, hi, counts[name]) for name, (lo, hi) in box.items()]


def blend(ledger: Ledger, axes: list[Axis], coefficients: Mapping[Index, Floats]) -> Value:
    """Σ weight·polynomial, where cell m has Σ coefficients[α][m]·((x - centre)/radius)ᵅ."""
    cut = [i for i, axis in enumerate(axes) if len(axis.centres) > 1]
    weights, coordinates, selectors = [], [], []
    for i, axis in enumerate(axes):
        owners = [axis.owners(parity) for parity in axis.parities]
        tables = [[exact(j // 2 % 2) for j in range(len(axis.knots))]]
        for cells in owners:
            offsets = (
                exact(x) - exact(axis.centres[m]) for x, m in zip(axis.knots, cells, strict=True)
            )
            tables.append([exact(max(min(t / exact(axis.radius), 1), -1)) for t in offsets])
        if cut == [i]:  # the coefficients are tables themselves
            for cells, table in itertools.product(owners, coefficients.values()):
                tables.append(list(map(exact, table.ravel()[cells].tolist())))
        elif i in cut:  # 1 wherever cell m has weight; those of one parity sum to 1
            levels = exact(0), exact(1)
            tables += [[levels[n == m] for n in owners[m % 2]] for m in range(len(axis.centres))]
        weight, *values = ledger.tables(i, axis.knots, tables)
        weights.append(weight)
        coordinates.append(values[: len(owners)])
        selectors.append(values[len(owners) :])

    def polynomial(parities: Index) -> Value:
        if len(cut) == 1:
            start = sum(parities) * len(coefficients)
            terms = dict(zip(coefficients, selectors[cut[0]][start:], strict=False))
        else:
            chosen = itertools.product(*(selectors[i][parities[i] :: 2] for i in cut))
            switches = [ledger.all_of(each) for each in chosen if each]
            block = tuple(slice(parity, None, 2) for parity in parities)
            terms = {a: _look_up(ledger, switches, c[block]) for a, c in coefficients.items()}
        return _horner(ledger, terms, [t[p] for t, p in zip(coordinates, parities, strict=True)])

    def blended(parities: Index) -> Value:
        if (i := len(parities)) == len(axes):
            return polynomial(parities)
        even, *odd = (blended((*parities, parity)) for parity in axes[i].parities)
        if not odd:
            return even
        step = ledger.product(ledger.sum([(odd[0], 1), (even, -1)]), weights[i])
        return ledger.sum([(even, 1), (step, 1)], span=even.span.hull(odd[0].span))

    return blended(())


def _look_up(ledger: Ledger, switches: list[Value], table: Floats) -> Value:
    """The entry whose switch is 1. The switches sum to at most 1, so it stays among the entries."""
    span = Interval(table.min(), table.max())
    middle = exact(float(span.middle))
    steps = (exact(entry) - middle for entry in table.ravel().tolist())
    return ledger.sum(zip(switches, steps, strict=False), middle, span)


def _horner(ledger: Ledger, terms: Mapping[Index, Value], t: list[Value]) -> Value:
    """Σ terms[α]·tᵅ, with one product for each term but the constant."""
    if not t:
        return terms[()]
    total, *lower = (
        _horner(ledger, {a[1:]: c for a, c in terms.items() if a[0] == power}, t[1:])
        for power in range(max(a[0] for a in terms), -1, -1)
    )
    for part in lower:
        total = ledger.sum([(ledger.product(total, t[0]), 1), (part, 1)])
    return total
