"""Checks of plain arguments, each with a message that names the argument."""

import math
import numbers
from collections.abc import Sequence

from netwright.errors import InputError


def whole_number(value: object, name: str, least: int = 0, most: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    end = "up" if most is None else f"to {most:,}"
    raise InputError(f"{name} must be a whole number from {least} {end}, not {value!r:.40}")


def positive_number(value: object, name: str, *, or_zero: bool = False) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = float(value) if is_real and abs(value) < 1e308 else math.nan  # type: ignore[arg-type]
    if number > 0 or (or_zero and number == 0):
        return number
    least = "0 or more" if or_zero else "above 0"
    raise InputError(f"{name} must be a finite number, {least}, not {value!r:.40}")


def check_places(given: Sequence[object], own: Sequence[str], what: str, remedy: str) -> None:
    """Refuse to pair two lists of names by position if one name has two different places."""
    known = set(own)
    for name, paired in zip(given, own, strict=False):
        if name != paired and name in known:
            raise InputError(f"by position, {what} {name} would be taken for {paired}; {remedy}")
