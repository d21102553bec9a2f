"""Boxes, with a closed range for each input in order, and the domains that conditions cut out."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from netwright.checker.parser import MAX_CHARACTERS
from netwright.errors import InputError, UndecidedError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, variable
from netwright.formula.parser import NAME, Formula, deep_recursion, parse_condition
from netwright.formula.ranges import Ranges
from netwright.formula.region import Region

MAX_VARIABLES = MAX_CONDITIONS = 1000
_NOT_FINITE = ("inf", "infinity", "oo", "nan")

Box: TypeAlias = dict[str, tuple[float, float]]


def make_box(ranges: Mapping[Any, Any]) -> Box:
    """Check a mapping from names to (lo, hi). Each end becomes a float64."""
    if not isinstance(ranges, Mapping):
        raise InputError('`domain` must map names to ranges; write it as in {"x": (0, 1)}')
    if not ranges:
        raise InputError("the box is empty; give each variable a range in `domain`")
    if len(ranges) > MAX_VARIABLES:
        raise InputError(
            f"there are {len(ranges):,} variables and the limit is {MAX_VARIABLES:,}; use fewer"
        )
    box: Box = {}
    for key, ends in ranges.items():
        name = str(key)
        if not NAME.fullmatch(name):
            raise InputError(
                f"{name!r} is not a variable name; use letters, digits and _, no digit first"
            )
        if name in box:
            raise InputError(f"{name} is given two ranges; keep one")
        if isinstance(ends, str | bytes | Mapping | Set) or not np.iterable(ends):
            ends = ()
        if len(ends := tuple(islice(ends, 3))) != 2:
            raise InputError(f"the range of {name} must be a pair (lo, hi)")
        lo, hi = (_end(name, end) for end in ends)
        if lo > hi:
            raise InputError(f"the range of {name} is reversed: {lo} is above {hi}; swap the ends")
        box[name] = (lo, hi)
    return box


def restricted(box: Mapping[str, tuple[float, float]], where: Sequence[str]) -> Ranges:
    """The ranges on the part of a box where the conditions hold.

    Each must be defined wherever those before it hold.
    """
    if (length := sum(map(len, where))) > MAX_CHARACTERS:
        raise InputError(
            f"`where` has {length:,} characters and the limit is {MAX_CHARACTERS:,}; shorten it"
        )
    conditions: list[Expr] = []
    with deep_recursion(), np.errstate(all="ignore"):
        formulas = [formula for text in where for formula in parse_condition(text, box)]
        if len(formulas) > MAX_CONDITIONS:
            raise InputError(
                f"`where` is past the limit of {MAX_CONDITIONS:,} conditions; use fewer"
            )
        plain = Ranges(box)
        for formula in formulas:
            if not (conditions and _is_defined(formula, plain)):
                earlier = Ranges(box, conditions) if conditions else plain
                if clamped := check_defined(formula, earlier):
                    raise UndecidedError(
                        f"cannot prove that {clamped[0]} is defined, in the condition "
                        f"{formula.text!r:.100}; put a condition that keeps it defined before it"
                    )
            conditions.append(formula.root)
        ranges = Ranges(box, list(dict.fromkeys(conditions))) if conditions else plain
    for v, (lo, hi) in zip(ranges.variables, box.values(), strict=True):
        if lo < hi and (span := ranges.of(v)).lo == span.hi:
            raise InputError(
                f"the conditions in `where` leave {v.name} only the value {float(span.lo):.15g}; "
                "loosen them, or make that value both ends of its range"
            )
    return ranges


def region_of(box: Mapping[str, tuple[float, float]], where: Sequence[str]) -> Region:
    """Where some conditions hold, to test points. It makes none of the checks of `restricted`."""
    with deep_recursion():
        roots = [formula.root for text in where for formula in parse_condition(text, box)]
    return Region([variable(name) for name in box], roots)


def _is_defined(formula: Formula, ranges: Ranges) -> bool:
    try:
        return not check_defined(formula, ranges)
    except (InputError, UndecidedError):
        return False


def parse_box(options: Iterable[str]) -> Box:
    """The box of a command line's `--on NAME=LO:HI` options."""
    ranges: dict[str, list[str]] = {}
    for option in options:
        name, _, ends = (part.strip() for part in option.partition("="))
        if "=" in ends and ends.count(":") > 1:
            raise InputError(
                f"{option[:60]!r} holds several ranges; repeat the option, as in "
                "--on x=0:1 --on y=0:1"
            )
        if ends.count(":") != 1:
            raise InputError(
                f"the range {option[:60]!r} is not NAME=LO:HI; write it as in x=0:2*pi"
            )
        if name in ranges:
            raise InputError(f"{name} is given two ranges; keep one")
        ranges[name] = ends.split(":")
    if not ranges:
        raise InputError("no range is given; give one for each variable, as in --on x=0:1")
    return make_box(ranges)


def _end(name: str, end: Any) -> float:
    if isinstance(end, str) and end.strip().lstrip("+-").lower() in _NOT_FINITE:
        end = math.inf
    if isinstance(end, np.complexfloating) or (isinstance(end, np.ndarray) and end.ndim):
        raise InputError(f"the range of {name} needs one real number at each end")
    try:
        value = _constant(end) if isinstance(end, str) else float(end)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the range of {name} needs constant ends: {error}") from None
    if not math.isfinite(value):
        raise InputError(f"the range of {name} must be finite; give it two finite ends")
    return value + 0.0


def _constant(text: str) -> float:
    formula = Formula.parse(text, {})
    check_defined(formula, Ranges({}))
    if not math.isfinite(enclose(formula.root, {}).magnitude):
        return math.inf  # which a sample would hide
    return float(sample(formula.root, {}))
