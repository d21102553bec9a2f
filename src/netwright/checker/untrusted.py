"""How the checker meets untrusted input: two kinds of refusal, typed readers, and a limit on work.

Every value of a proof passes through one of the readers below. A value of the wrong shape may also
raise one of Python's own errors, which `claim` turns into `BadFile`.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np
from flint import fmpq, fmpz
from numpy.typing import NDArray

Exact: TypeAlias = Any  # flint.fmpq, a rational number
Floats: TypeAlias = NDArray[Any]
Record: TypeAlias = dict[str, Any]  # a JSON object
T = TypeVar("T")

MAX_BITS = 2**18  # of the numerator or denominator of any rational that is read or computed

_work_left: ContextVar[list[float] | None] = ContextVar("work_left", default=None)


class Rejected(Exception):
    """The proof does not show the claim."""


class BadFile(Exception):
    """There is no well-formed network, claim and proof within the checker's limits."""


def require(condition: Any, failure: str) -> None:
    """Reject the proof unless `condition` holds everywhere. A comparison with NaN does not."""
    if condition is not True and not np.all(condition):
        raise Rejected(failure)


@contextmanager
def work_limit(steps: float) -> Iterator[None]:
    token = _work_left.set([steps])
    try:
        yield
    finally:
        _work_left.reset(token)


def spend(steps: float) -> None:
    """Count work, in steps of about a microsecond. Large jobs are counted before they are done."""
    if left := _work_left.get():
        left[0] -= steps
        if not left[0] >= 0:
            raise BadFile("its proof takes more work than the limit for a file of this size")


def at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise BadFile(f"it is past the limit of {limit:,} {things}")


def counted(number: Exact) -> Exact:
    """A rational that is about to be computed with, counted as work by its length."""
    if (bits := number.height_bits()) > 512:
        at_most(bits, MAX_BITS, "bits in a number")
        spend(bits / 50)
    return number


def whole(value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise BadFile(f"expected a whole number from {least} to {most}, not {value!r:.40}")
    return value


def pick(items: Sequence[T], position: Any) -> T:
    return items[whole(position, 0, len(items) - 1)]


def real(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise BadFile(f"expected a finite number, not {value!r:.40}")
    return float(value)


def reals(values: Any) -> Floats:
    return np.array([real(value) for value in values], np.float64)


def rational(text: Any) -> Exact:
    match = re.fullmatch(r"(-?[0-9]+)(?:/([1-9][0-9]*))?", text)
    if match is None or len(text) > MAX_BITS:
        raise BadFile(f"expected a rational number, not {text!r:.40}")
    return counted(fmpq(fmpz(match[1]), fmpz(match[2] or "1")))
