"""A network under construction: ReLUs with exact rational weights and free skip connections.

Constructions state their identities on a circuit, where they are exact. `assembly` then turns it
into a chain of floating-point layers and reports, for each unit, how far its computed value can
lie from the ReLU of its exact form, taken on the computed values of the earlier units.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from flint import fmpq

from netwright.arrays import Floats
from netwright.rigor.interval import Interval

Exact: TypeAlias = Any  # flint.fmpq: a rational, ten times faster than Fraction


def exact(value: Exact | Fraction | float) -> Exact:
    if isinstance(value, fmpq):
        return value
    return fmpq(*(value if isinstance(value, Fraction | int) else float(value)).as_integer_ratio())


_Key = TypeVar("_Key")


def combined_terms(parts: Iterable[tuple[Exact, Mapping[_Key, Exact]]]) -> dict[_Key, Exact]:
    """The terms of Σ scale·form, from each form's terms. None of them is zero."""
    total: dict[_Key, Exact] = {}
    for scale, terms in parts:
        for key, weight in terms.items():
            total[key] = total.get(key, 0) + scale * weight
    return {key: weight for key, weight in total.items() if weight}


class Form:
    """An affine form: `offset` + Σ `terms[i]` · (the value of input or unit i)."""

    __slots__ = ("offset", "terms")

    def __init__(self, terms: dict[int, Exact] | None = None, offset: Exact | float = 0) -> None:
        self.terms = terms or {}
        self.offset = exact(offset)

    @staticmethod
    def combine(parts: Iterable[tuple[Exact, "Form"]], offset: Exact | float = 0) -> "Form":
        parts = list(parts)
        total = sum((scale * form.offset for scale, form in parts), exact(offset))
        return Form(combined_terms((scale, form.terms) for scale, form in parts), total)

    def __add__(self, other: "Form") -> "Form":
        return Form.combine([(1, self), (1, other)])

    def __sub__(self, other: "Form") -> "Form":
        return Form.combine([(1, self), (-1, other)])

    def __mul__(self, scale: Exact) -> "Form":
        return Form.combine([(scale, self)])

    def shift(self, offset: Exact) -> "Form":
        return Form(self.terms, self.offset + offset)


class Signal(NamedTuple):
    """A form whose value, on the computed units, is known to lie in [lo, hi]."""

    form: Form
    lo: float
    hi: float

    @property
    def span(self) -> Interval:
        return Interval(self.lo, self.hi)


UNIT_SIGNAL = Signal(Form(offset=1), 1.0, 1.0)


class Row(NamedTuple):
    """The unit relu(`weights` · signals + `bias`); its builder proves that sum lies in [lo, hi]."""

    weights: tuple[Exact, ...]
    bias: Exact
    lo: float
    hi: float


@dataclass(frozen=True)
class Stage:
    """Units that read the same few forms; they are numbered from `first`."""

    signals: tuple[Form, ...]
    rows: tuple[Row, ...]
    first: int


class Circuit:
    """Inputs, numbered from 0, and then units: `count` in all."""

    def __init__(self, ranges: Iterable[tuple[float, float]], dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        # The inputs arrive rounded to the dtype, and rounding is monotone.
        with np.errstate(over="ignore"):
            ends = np.array(list(ranges), np.float64).astype(dtype).tolist()
        self.inputs = [Signal(Form({i: exact(1)}), lo, hi) for i, (lo, hi) in enumerate(ends)]
        self.stages: list[Stage] = []
        self.count = len(self.inputs)

    def relus(self, signals: Sequence[Form], rows: Sequence[Row]) -> range:
        """Add units side by side, and return their numbers."""
        first = self.count
        if rows:
            self.stages.append(Stage(tuple(signals), tuple(rows), first))
            self.count += len(rows)
        return range(first, first + len(rows))

    def relu(self, signal: Signal) -> int:
        return self.relus([signal.form], [Row((exact(1),), exact(0), signal.lo, signal.hi)])[0]


def unit(number: int) -> Form:
    return Form({number: exact(1)})


# What a construction leaves on a circuit.

# From the assembly's unit errors to the error that they cause here: infinite if they are so
# large that a range stated for one of the units might not hold.
Noise = Callable[[Floats], float]


@dataclass(frozen=True)
class Part:
    """`form` is within `error` + `noise` of a function of the signals that it was built on."""

    form: Form
    error: float
    noise: Noise


def margin_for(size: float) -> float:
    """The room that a stated range leaves for rounding: a power of two near size / 64."""
    return float(2.0 ** (math.frexp(size)[1] - 7))
