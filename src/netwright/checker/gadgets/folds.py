"""Fold and square: z²/d to within h²d/8, where each level divides h by its radix.

For z in [0, w·d] and h = w/k, the hinges rⱼ = (z − j·h·d)₊ fold z into [0, h·d]:

    z′ = z − 2r₁ + 2r₂ − …        z²/d − w·z = (z′²/d − h·z′) + (h − w)·z + 2h·Σrⱼ.

Both identities hold for every real z, and a z that overshoots its range by η gives a z′ that
overshoots by no more. With radix 2 and d = 1 this is Wu's Proposition 5.

The unit that holds z for the next level may be a hinge too, which gives one more piece for free.
Let δ be the last width of all. A *flat* level has w = δ + k·h, and folds r₀ = (z − δ·d)₊ in place
of z. With m = min(z, δ·d), for every real z,

    z²/d − w·z = (r₀²/d − k·h·r₀) + (m²/d − δ·m) + w·r₀ − k·h·z.

The term in m is left out. It is zero unless r₀ is, and a zero stays zero through all later folds,
so that they leave out nothing. The error is thus that of one piece of width δ in either case.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from ..intervals import ENTIRE, Interval, above, exact, precision, round_up
from ..untrusted import Exact, Floats, require, spend
from .circuit import UNIT_SIGNAL, Circuit, Form, Part, Row, Signal, margin_for, unit


@dataclass(frozen=True)
class Level:
    """One fold. Its stated ranges hold while z overshoots by no more than `margin`."""

    z: Form  # as this layer passes it on, past its flat piece if it has one
    folded: Form
    hinges: range
    holder: int | None  # the unit that holds z; None where nothing folds further
    margin: float

    def slips(self, errors: Floats) -> tuple[float, float]:
        """The error in `z`, and in the hinges together."""
        held = 0.0 if self.holder is None else float(errors[self.holder])
        return held, round_up(float(errors[self.hinges].sum()))


def fold(
    circuit: Circuit,
    z: Form,
    d: Signal,
    step: Exact,
    radix: int,
    *,
    cap: float,
    hold: bool,
    flat: Exact = 0,
) -> Level:
    """Fold z, which lies in [0, (flat + radix·step)·d] and below `cap`, into [0, step·d].

    All up to flat·d goes to 0. That needs a holder, which is then a hinge.
    """
    spend(50 * radix)
    least, most, ceiling, width = exact(d.lo), exact(d.hi), exact(cap), flat + radix * step
    top = min(width * most, ceiling)
    margin = margin_for(above(top))
    room, one = exact(margin), exact(1)

    def hinge(knot: Exact) -> Row:
        highest = min((width - knot) * most, ceiling - knot * least)
        return Row((one, -knot), exact(0), -above(knot * most + room), above(highest + room))

    rows = [hinge(flat + j * step) for j in range(1, radix)]
    if hold:
        always = Row((one, exact(0)), 2 * room, margin, above(top + 3 * room))
        rows.append(hinge(flat) if flat else always)
    units = circuit.relus([z, d.form], rows)
    hinges = units[: radix - 1]
    if hold:
        z = unit(units[-1]).shift(-rows[-1].bias)
    folded = z + Form({number: exact(2 if j % 2 else -2) for j, number in enumerate(hinges)})
    return Level(z, folded, hinges, units[-1] if hold else None, margin)


def piece_counts(radices: Sequence[int], flats: int) -> list[int]:
    """The pieces into which each level and those after it cut its range, and then 1.

    The `flats` levels before the last are flat, but never the first.
    """
    counts = [1]
    for i in reversed(range(len(radices))):
        counts.append(radices[i] * counts[-1] + (i > 0 and 0 < len(radices) - 1 - i <= flats))
    return counts[::-1]


class Squarer:
    """`form` is within d·`truncation` + `noise` of z²/d, where d > 0 and z/d lies in `ratio`.

    With `centred` false it interpolates from above instead, and errs twice as much.
    `cap` bounds z − ratio.lo·d where that is known to be less than the ratio allows.
    `flats` is as in `piece_counts`.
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
        flats: int = 0,
    ) -> None:
        require(d.lo > 0, "a divisor may be zero")
        lo = exact(float(ratio.lo))
        width = exact(float(ratio.hi)) - lo
        cap = min(cap, above(width * exact(d.hi)))
        z = z - d.form * lo
        parts = [(2 * lo + width, z), (lo * lo, d.form)]
        self._least_d, self._levels = d.lo, list[tuple[Level, float, float]]()
        counts, self._flats = piece_counts(radices, flats), 0
        for i, radix in enumerate(radices):
            step = width * counts[i + 1] / counts[i]
            flat = width - radix * step
            level = fold(circuit, z, d, step, radix, cap=cap, hold=i + 1 < len(radices), flat=flat)
            if flat:
                parts += [(flat + step, level.z), (flat - width, z)]
                self._flats += 1
            else:
                parts.append((step - width, level.z))
            parts.append((2 * step, Form(dict.fromkeys(level.hinges, exact(1)))))
            self._levels.append((level, above(width), above(step)))
            z, width = level.folded, step
        # What is left, z²/d − width·z, lies in [−width²·d/4, 0].
        if centred:
            parts.append((-width * width / 8, d.form))
        self.form, self._last_width = Form.combine(parts), above(width)
        self.truncation = above(width * width / (8 if centred else 4))

    def noise(self, errors: Floats, overshoot: float = 0.0) -> float:
        """The effect of the units' errors, where z starts outside its range by `overshoot`."""
        total = 0.0
        for level, width, step in self._levels:
            if not overshoot <= level.margin:
                return math.inf
            held, hinges = level.slips(errors)
            total += width * held + 2 * step * hinges
            if level.holder is not None:
                # The next level squares a z′ that is off by `moved`. The slope of z²/d − h·z is at
                # most h + 2·overshoot/d, and the h·held of that is within width·held above,
                # since the form takes the holder w − h times, or δ + h ≤ w − h times if it is flat.
                moved = held + 2 * hinges
                overshoot = round_up(overshoot + moved)
                total += 2 * step * hinges + 2 * moved * round_up(overshoot / self._least_d)
        # The last z and each flat level's m may lie that far past an end. After a flat piece, the
        # later ones lie that near 0.
        beyond = overshoot * round_up(self._last_width + overshoot / self._least_d)
        return float(round_up(total + (1 + self._flats) * beyond))


def square(
    circuit: Circuit,
    z: Signal,
    d: Signal,
    radices: Sequence[int],
    flats: int = 0,
    ratio: Interval = ENTIRE,
) -> Part:
    """z²/d, for a positive d. The error shrinks in proportion to d, from `error` at d.hi.

    The caller may prove that z/d lies in a narrower `ratio` than the ranges of z and d allow.
    """
    ratio = (z.span / d.span).clip(ratio)
    cap = float((z.span - d.span * ratio.lo).hi)
    squarer = Squarer(circuit, z.form, d, ratio, radices, cap=cap, flats=flats)
    return Part(squarer.form, above(exact(squarer.truncation) * exact(d.hi)), squarer.noise)


def multiply(
    circuit: Circuit,
    x: Signal,
    y: Signal,
    d: Signal,
    alpha: float,
    radices: Sequence[Sequence[int]],
    flats: int = 0,
    ratios: Sequence[Interval] = (ENTIRE, ENTIRE),
) -> Part:
    """xy/d = ((x + αy)² − (x − αy)²)/(4αd). The error shrinks with d as a square's does."""
    plus, minus = (
        square(circuit, z, d, levels, flats, ratio)
        for a, levels, ratio in zip((alpha, -alpha), radices, ratios, strict=True)
        for z in [Signal.within(x.form + y.form * exact(a), x.span + y.span * a)]
    )
    scale = 1 / (4 * exact(alpha))
    return Part(
        (plus.form - minus.form) * scale,
        above((exact(plus.error) + exact(minus.error)) * abs(scale)),
        lambda errors: round_up((plus.noise(errors) + minus.noise(errors)) * above(abs(scale))),
    )


def wave(circuit: Circuit, u: Signal, radices: Sequence[int]) -> Part:
    """The triangle wave that has the same sine as u: folds down to a step of π, from a crest or a
    trough. A fold is 1-Lipschitz, so errors only add."""
    turn, reach = wave_start(u)
    z, step = u.form.shift(-(turn + exact(0.5)) * _PI), _PI * math.prod(radices)
    require(reach <= math.prod(radices), "a wave has too few folds")
    levels, cap = [], above(reach * _PI)
    for i, radix in enumerate(radices):
        step /= radix
        levels.append(
            fold(circuit, z, UNIT_SIGNAL, step, radix, cap=cap, hold=i + 1 < len(radices))
        )
        z = levels[-1].folded

    def noise(errors: Floats) -> float:
        drift = 0.0
        for level in levels:
            if not drift <= level.margin:
                return math.inf
            held, hinges = level.slips(errors)
            drift = round_up(drift + held + 2 * hinges)
        return drift

    # The period is rational, so the wave runs ahead by a share 2⁻¹²⁰ of its argument at most.
    lag = round_up((float(np.abs(u[1:]).max()) + 8) * 2.0**-118)
    return Part(z.shift(-_PI / 2) * (1 if turn % 2 else -1), lag, noise)


def wave_start(u: Signal) -> tuple[int, Exact]:
    """The k of the last crest or trough (k + 1/2)·π before u, and the half periods after it."""
    turn = int((exact(u.lo) / _PI - exact(0.5)).floor())
    return turn, exact(u.hi) / _PI - turn - exact(0.5)


with precision():
    _PI = arb.pi().mid().fmpq()  # within 2⁻¹²⁶ of π
