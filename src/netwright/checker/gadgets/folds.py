"""Fold and square: z²/d to within h²d/8, where each level divides h by its radix.

For z in [0, w·d] and h = w/k, the hinges rⱼ = (z − j·h·d)₊ fold z into [0, h·d]:

    z′ = z − 2r₁ + 2r₂ − …        z²/d − w·z = (z′²/d − h·z′) + (h − w)·z + 2h·Σrⱼ.

Both identities hold for every real z, and a z that overshoots its range by η gives a z′ that
overshoots by no more. With radix 2 and d = 1 this is Wu's Proposition 5.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from ..intervals import Interval, above, exact, precision, round_up
from ..untrusted import Exact, Floats, require, spend
from .circuit import UNIT_SIGNAL, Circuit, Form, Part, Row, Signal, margin_for, unit


@dataclass(frozen=True)
class Level:
    """One fold. Its stated ranges hold while z overshoots by no more than `margin`."""

    z: Form  # as this layer passes it on
    folded: Form
    hinges: range
    holder: int | None  # the always-active unit that holds z; None where nothing folds further
    margin: float

    def slips(self, errors: Floats) -> tuple[float, float]:
        """The error in `z`, and in the hinges together."""
        held = 0.0 if self.holder is None else float(errors[self.holder])
        return held, round_up(float(errors[self.hinges].sum()))


def fold(
    circuit: Circuit, z: Form, d: Signal, step: Exact, radix: int, *, cap: float, hold: bool
) -> Level:
    """Fold z, which lies in [0, radix·step·d] and below `cap`, into [0, step·d]."""
    spend(50 * radix)
    least, most, ceiling = exact(d.lo), exact(d.hi), exact(cap)
    top = min(radix * step * most, ceiling)
    margin = margin_for(above(top))
    room, one = exact(margin), exact(1)
    rows = [
        Row(
            (one, -j * step),
            exact(0),
            -above(j * step * most + room),
            above(min((radix - j) * step * most, ceiling - j * step * least) + room),
        )
        for j in range(1, radix)
    ]
    if hold:
        rows.append(Row((one, exact(0)), 2 * room, margin, above(top + 3 * room)))
    units = circuit.relus([z, d.form], rows)
    hinges = units[: radix - 1]
    if hold:
        z = unit(units[-1]).shift(-2 * room)
    folded = z + Form({number: exact(2 if j % 2 else -2) for j, number in enumerate(hinges)})
    return Level(z, folded, hinges, units[-1] if hold else None, margin)


class Squarer:
    """`form` is within d·`truncation` + `noise` of z²/d, where d > 0 and z/d lies in `ratio`.

    With `centred` false it interpolates from above instead, and errs twice as much.
    `cap` bounds z − ratio.lo·d where that is known to be less than the ratio allows.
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
        require(d.lo > 0, "a divisor may be zero")
        lo = exact(float(ratio.lo))
        width = exact(float(ratio.hi)) - lo
        cap = min(cap, above(width * exact(d.hi)))
        z = z - d.form * lo
        parts = [(2 * lo + width, z), (lo * lo, d.form)]
        self._least_d, self._levels = d.lo, list[tuple[Level, float, float]]()
        for i, radix in enumerate(radices):
            step = width / radix
            level = fold(circuit, z, d, step, radix, cap=cap, hold=i + 1 < len(radices))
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
                # most h + 2·overshoot/d, and the h·held of that is within width·held above.
                moved = held + 2 * hinges
                overshoot = round_up(overshoot + moved)
                total += 2 * step * hinges + 2 * moved * round_up(overshoot / self._least_d)
        beyond = overshoot * round_up(self._last_width + overshoot / self._least_d)
        return float(round_up(total + beyond))


def square(circuit: Circuit, z: Signal, d: Signal, radices: Sequence[int]) -> Part:
    """z²/d, for a positive d. The error shrinks in proportion to d, from `error` at d.hi."""
    ratio = z.span / d.span
    cap = float((z.span - d.span * ratio.lo).hi)
    squarer = Squarer(circuit, z.form, d, ratio, radices, cap=cap)
    return Part(squarer.form, above(exact(squarer.truncation) * exact(d.hi)), squarer.noise)


def multiply(
    circuit: Circuit,
    x: Signal,
    y: Signal,
    d: Signal,
    alpha: float,
    radices: Sequence[Sequence[int]],
) -> Part:
    """xy/d = ((x + αy)² − (x − αy)²)/(4αd). The error shrinks with d as a square's does."""
    plus, minus = (
        square(circuit, Signal.within(x.form + y.form * exact(a), x.span + y.span * a), d, levels)
        for a, levels in zip((alpha, -alpha), radices, strict=True)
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
