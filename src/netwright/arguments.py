"""Checks of plain arguments, each with a message that names the argument."""

import math
import numbers
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeGuard

from netwright.errors import InputError


def whole_number(value: object, name: str, least: int = 0, most: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    end = "up" if most is None else f"to {most:,}"
    raise InputError(f"{name} must be a whole number from {least} {end}, not {value!r:.40}")


def _finite(value: object) -> float:
    """A real number short of overflow, as a float; else NaN, which fails every comparison."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            if abs(number := float(value)) < 1e308:
                return number
    return math.nan


def checked_tolerance(tol: object) -> float:
    if (number := _finite(tol)) > 0:
        return number
    if _is_list(tol):
        raise InputError("only compile and verify take a list of tolerances; give one number")
    raise InputError(f"the tolerance must be a positive, finite number, not {tol!r:.40}")


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Whether it is a list, a tuple or an array with one axis."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


def listed_tolerances(tol: object) -> list[object]:
    """The entries of a list of tolerances, unchecked, or else the one tolerance."""
    if not _is_list(tol):
        return [tol]
    if any(map(_is_list, tol)) or not len(tol):
        raise InputError("`tol` must be a number, or a list with one number for each output")
    return list(tol)


def check_count(tolerances: int, outputs: int) -> None:
    """A list of tolerances has one for each output, or one for all."""
    if tolerances not in (1, outputs):
        raise InputError(
            f"`tol` has {tolerances:,} tolerances for {outputs:,} output{'s' * (outputs != 1)}; "
            "give one for each output, or one for all"
        )


def positive_number(value: object, name: str, *, or_zero: bool = False) -> float:
    number = _finite(value)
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
