"""Fold and square: z²/d to within h²d/8, where each level divides h by its radix.

For z in [0, w·d] and h = w/k, the hinges r_j = (z - j·h·d)₊ fold z into [0, h·d]:

    z' = z - 2r₁ + 2r₂ - …        z²/d - w·z = (z'²/d - h·z') + (h - w)·z + 2h·Σr_j.

Both identities hold for every real z, and a z that overshoots its range by η gives a z' that
overshoots by no more. With radix 2 and d = 1 this is Wu's Proposition 5.

Products and quotients take two squarers: xy/d = ((x + αy)² - (x - αy)²) / (4αd).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import (
    Circuit,
    Exact,
    Form,
    Part,
    Row,
    Signal,
    exact,
    margin_for,
    unit,
)
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import float_above, quiet, round_up


@lru_cache(maxsize=4096)
def radices_for(
    pieces: int, carries: float, most_levels: float = math.inf, most_radix: float = math.inf
) -> tuple[int, ...]:
    """Radices with a product of at least `pieces`, for the least Σ(radix - 1 + `carries`).

    They keep to `most_radix` as far as `most_levels`, which is at least 1, allows.
    """
    options = []
    for levels in range(1, int(min((pieces - 1).bit_length(), most_levels)) + 1):
        radices = [max(2, int(pieces ** (1 / levels)))] * levels
        while math.prod(radices) < pieces:
            radices[radices.index(radices[-1])] += 1
        options.append(tuple(radices))
    return min(options, key=lambda r: (max(r[0], most_radix), fold_price(r, carries)), default=())


def fold_price(radices: Sequence[int], carries: float) -> float:
    return sum(radices) + (carries - 1) * len(radices)


@dataclass(frozen=True)
class Level:
    """One fold. Its stated ranges hold while z overshoots by no more than `margin`."""

    z: Form  # as this layer passes it on
    folded: Form
    hinges: range
    holder: int | None  # the always-active unit that holds z; None where nothing folds further
    margin: float

    def slips(self, errors: Floats) -> tuple[float, float]:
        """The rounding in `z`, and in the hinges together."""
        held = 0.0 if self.holder is None else float(errors[self.holder])
        return held, round_up(float(errors[self.hinges.start : self.hinges.stop].sum()))


def fold(
    circuit: Circuit, z: Form, d: Signal, step: Exact, radix: int, *, cap: float, hold: bool
) -> Level:
    """Fold z, which lies in [0, radix·step·d] and below `cap`, into [0, step·d]."""
    least, most, ceiling = exact(d.lo), exact(d.hi), exact(cap)
    top = min(radix * step * most, ceiling)
    margin = margin_for(float(top))
    room, one = exact(margin), exact(1)
    rows = [
        Row(
            (one, -j * step),
            exact(0),
            -float_above(j * step * most + room),
            float_above(min((radix - j) * step * most, ceiling - j * step * least) + room),
        )
        for j in range(1, radix)
    ]
    if hold:
        rows.append(Row((one, exact(0)), 2 * room, margin, float_above(top + 3 * room)))
    units = circuit.relus([z, d.form], rows)
    hinges = units[: radix - 1]
    if hold:
        z = unit(units[-1]).shift(-2 * room)
    folded = z + Form({number: exact(2 if j % 2 else -2) for j, number in enumerate(hinges)})
    return Level(z, folded, hinges, units[-1] if hold else None, margin)


class Squarer:
    """`form` is within d·`truncation` + `noise` of z²/d, where z/d lies in `ratio`.

    With `centred` false it interpolates from above instead, and errs twice as much.
    `cap` bounds z - ratio.lo·d where that is known to be less than the ratio allows.
    """

    def __init__(
        self,
        circuit: Circuit,
        z: Form,
        d: Signal,
        ratio: Interval,
        radices: Sequence[int],
        *,
        cap: float = math.inf,
        centred: bool = True,
    ) -> None:
        lo = exact(float(ratio.lo))
        width = exact(float(ratio.hi)) - lo
        cap = min(cap, float_above(width * exact(d.hi)))
        z = z - d.form * lo
        parts = [(2 * lo + width, z), (lo * lo, d.form)]
        self._least_d = d.lo
        self._levels: list[tuple[Level, float, float]] = []
        for i, radix in enumerate(radices):
            step = width / radix
            level = fold(circuit, z, d, step, radix, cap=cap, hold=i + 1 < len(radices))
            parts.append((step - width, level.z))
            parts.append((2 * step, Form(dict.fromkeys(level.hinges, exact(1)))))
            self._levels.append((level, float_above(width), float_above(step)))
            z, width = level.folded, step
        # What is left, z²/d - width·z, lies in [-width²·d/4, 0].
        if centred:
            parts.append((-width * width / 8, d.form))
        self.form = Form.combine(parts)
        self.truncation = float_above(width * width / (8 if centred else 4))
        self._last_width = float_above(width)

    def noise(self, errors: Floats, overshoot: float = 0.0) -> float:
        """The effect of rounding, where z starts outside its range by up to `overshoot`."""
        total = 0.0
        for level, width, step in self._levels:
            if not overshoot <= level.margin:
                return math.inf
            held, hinges = level.slips(errors)
            total += width * held + 2 * step * hinges
            if level.holder is not None:
                # The next level squares a z' that is off by `moved`; the slope of z²/d - h·z is
                # at most h inside the range. The h·held of it is within width·held above.
                moved = held + 2 * hinges
                overshoot = round_up(overshoot + moved)
                total += 2 * step * hinges + 2 * moved * round_up(overshoot / self._least_d)
        return round_up(total + overshoot * (self._last_width + overshoot / self._least_d))


Span = tuple[float, float]


_TRIALS = 2.0 ** np.arange(-3, 3.1, 0.25)


@dataclass(frozen=True)
class Polarisation:
    """A choice of α. With K pieces, squarer i errs by about d·`sizes[i]`/K²."""

    alpha: float
    sizes: tuple[float, float]


@quiet
def polarise(x: Span, y: Span, d: Span) -> Polarisation:
    """The α that makes the two squarers cheapest together."""
    if d[0] == d[1]:
        alphas = np.array([np.float64(x[1] - x[0]) / (y[1] - y[0])])
    else:
        alphas = np.float64(max(map(abs, x))) / max(map(abs, y)) * _TRIALS
    alphas = np.where((alphas > 0) & np.isfinite(alphas), alphas, 1.0)
    lo = x[0] + alphas * np.array([[y[0]], [-y[1]]])
    hi = x[1] + alphas * np.array([[y[1]], [-y[0]]])
    widths = np.maximum(hi / d[0], hi / d[1]) - np.minimum(lo / d[0], lo / d[1])
    sizes = widths / (32 * alphas) * widths
    best = int((np.sqrt(sizes[0]) * np.sqrt(sizes[1])).argmin())
    fraction, exponent = math.frexp(alphas[best])
    alpha = math.ldexp(round(fraction * 64), exponent - 6)  # few bits, so it is stored exactly
    return Polarisation(alpha, (float(sizes[0, best]), float(sizes[1, best])))


def square_over(circuit: Circuit, z: Signal, d: Signal, radices: Sequence[int]) -> Squarer:
    """z²/d, for a positive d."""
    ratio = z.span / d.span
    if not np.isfinite(ratio.magnitude):
        raise OverflowError
    cap = (z.span - d.span * Interval(ratio.lo)).hi
    return Squarer(circuit, z.form, d, ratio, radices, cap=float(cap))


def multiply(
    circuit: Circuit,
    x: Signal,
    y: Signal,
    d: Signal,
    alpha: float,
    radices: Sequence[Sequence[int]],
) -> Part:
    """xy/d, for a positive d. The error shrinks in proportion to d, from `error` at d.hi."""
    plus, minus = (
        square_over(circuit, Signal(x.form + y.form * exact(a), *map(float, (z.lo, z.hi))), d, r)
        for a, r in zip((alpha, -alpha), radices, strict=True)
        for z in [x.span + y.span * a]
    )
    return Part(
        (plus.form - minus.form) * (1 / (4 * exact(alpha))),
        float_above(
            (exact(plus.truncation) + exact(minus.truncation)) * exact(d.hi) / (4 * exact(alpha))
        ),
        lambda errors: round_up((plus.noise(errors) + minus.noise(errors)) / (4 * alpha)),
    )
