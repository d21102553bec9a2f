"""Angles for the folds of `checker.gadgets.conics`, which give √(a² + b²) and √z."""

import math
from collections.abc import Callable, Sequence

_BITS = 12  # of each parameter, so that the exact rays stay short
_SPARE = 1 + 2.0**-30  # far more than these angles are rounded by

Span = tuple[float, float]


def cone_angle(a: Span, b: Span) -> float:
    """The angle that a box of non-negative numbers subtends."""
    return math.atan2(b[1], a[0]) - math.atan2(b[0], a[1])


def length_angles(a: Span, b: Span, radices: Sequence[int]) -> list[float]:
    """For sizes in the box a × b: the angle to turn it back by, and those of the sectors."""
    start = _short(math.tan(math.atan2(b[0], a[1]) * (1 - 2**-9) / 2), math.floor)
    angle, parameters = math.atan2(b[1], a[0]) - 2 * math.atan(start), [start]
    for radix in (*radices, 2):
        parameters.append(_short(math.tan(max(angle * _SPARE / radix, 1e-150) / 2), math.ceil))
        angle = 2 * math.atan(parameters[-1])
    return parameters


def root_angles(least: float, most: float, radices: Sequence[int]) -> list[float]:
    """For z from `least` to a little past `most`."""
    angle, parameters = (math.log(most) - math.log(least)) / 2 + 2.0**-26, []
    for radix in (*radices, 2):
        parameters.append(_short(math.expm1(angle * _SPARE / radix), math.ceil))
        angle = math.log1p(parameters[-1])
    return parameters


def _short(value: float, rounding: Callable[[float], int]) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(rounding(fraction * 2**_BITS), exponent - _BITS)
