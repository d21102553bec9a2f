"""The claim that a network carries about itself."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number
from netwright.arrays import Floats, FrozenMapping, frozen_array, real_array
from netwright.errors import InputError
from netwright.rigor.interval import Interval


class Evidence(StrEnum):
    """What stands behind a figure. Sampling never yields `PROVED`.

    `UNCHECKED` marks a file's claim that nothing ties to its weights, until `verify` decides it.
    """

    PROVED = "proved"
    ESTIMATED = "estimated"
    UNCHECKED = "unchecked"


class Side(StrEnum):
    """Where a network stays: `UPPER` is never below its formula, `LOWER` never above."""

    UPPER = "upper"
    LOWER = "lower"

    @property
    def sign(self) -> int:
        """The sign of network minus formula."""
        return 1 if self is Side.UPPER else -1


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """Output k of the network stays within `error_bounds[k]` of `formulas[k]` on a domain.

    That is the box `domain`, less the points at which a condition in `where` fails. The bound is
    a sup norm, rounded up. It covers the weights as stored, and their evaluation in the network's
    dtype in any order of summation.

    Attributes
    ----------
    formulas
        The text of one formula for each output. A function that has no formula is a name in
        angle brackets, such as "<j0>".
    domain
        The closed range of each input, in the order of the inputs.
    where
        Conditions on the inputs, such as "p1 >= p2". Nothing is claimed where one of them fails.
    clamped
        Subexpressions whose argument could not be proved to stay inside its function's domain.
        If there are any, the claim holds wherever the formulas are defined.
    singularities
        The removable singularities, such as "x = 0". There a formula stands for its limit.
    assumptions
        What the user vouched for and nothing checked. The claim holds if all of them do.
    method
        How an estimated bound was found: the samples, and the error seen on them.
    side
        If set, every output also stays on this side of its formula, rounding included.
    rtol, atol
        If `rtol` is set, every output also stays within `atol` + `rtol`·|formula| of its formula.
        `atol` is one number, or one for each output if they differ; `atols` always has one each.
        `error_bounds` hold by themselves, whatever these and `side` are.
    unit_bounds
        For each hidden layer, an array (units, 2) of lower and upper bounds on the values that
        enter its activations, wherever the claim holds.
    proof
        JSON text from which `netwright.checker` proves this whole claim again, if there is one.
    digest
        Of the layers that it was first given to. A `Network` of other layers drops it.
    """

    formulas: tuple[str, ...]
    domain: Mapping[str, tuple[float, float]]
    error_bounds: tuple[float, ...]
    evidence: Evidence
    where: tuple[str, ...] = ()
    clamped: tuple[str, ...] = ()
    singularities: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    method: str = ""
    side: Side | None = None
    rtol: float | None = None
    atol: float | tuple[float, ...] = 0.0
    unit_bounds: tuple[Floats, ...] | None = field(default=None, repr=False, compare=False)
    proof: str | None = field(default=None, repr=False, compare=False)
    digest: str | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        store = partial(object.__setattr__, self)
        store("formulas", texts(self.formulas, "formulas"))
        store("where", texts(self.where, "where"))
        store("clamped", texts(self.clamped, "clamped"))
        store("singularities", texts(self.singularities, "singularities"))
        store("assumptions", texts(self.assumptions, "assumptions"))
        if not isinstance(self.method, str):
            raise InputError(f"method must be a string, not {self.method!r:.80}")
        if not isinstance(self.proof, str | None):
            raise InputError(f"proof must be JSON text or None, not {self.proof!r:.80}")
        store("domain", _checked_domain(self.domain))
        store("error_bounds", _checked_errors(self.error_bounds, len(self.formulas)))
        if self.evidence not in tuple(Evidence):
            raise InputError(f"evidence is one of {', '.join(Evidence)}, not {self.evidence!r}")
        store("evidence", Evidence(self.evidence))
        store("side", checked_side(self.side))
        store("atol", _checked_atol(self.atol, len(self.formulas)))
        if self.rtol is not None:
            store("rtol", positive_number(self.rtol, "rtol", or_zero=True))
        elif self.atol:
            raise InputError("atol is part of a relative claim, so it needs rtol")
        if self.unit_bounds is not None:
            store("unit_bounds", tuple(map(_checked_unit_bounds, self.unit_bounds)))

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because unpickled arrays are writeable.
        claim = {name: value for name, value in vars(self).items() if name != "digest"}
        return partial(Certificate, **claim), (), {"digest": self.digest}

    def bound_to(self, digest: str) -> "Certificate | None":
        """This claim about the layers with that digest; None if it was made about others."""
        if self.digest is not None:
            return self if self.digest == digest else None
        bound = replace(self)
        object.__setattr__(bound, "digest", digest)
        return bound

    def widened(
        self, box: Mapping[str, tuple[float, float]], distances: ArrayLike
    ) -> "Certificate | None":
        """The claim of another network, whose outputs are within `distances` of these on `box`.

        It has no side, relative bound, unit bounds or proof. There is none if `box` leaves the
        domain, or has other names, under which the formulas would mean something else.
        """
        if tuple(box) != tuple(self.domain) or any(
            box[name][0] < lo or hi < box[name][1] for name, (lo, hi) in self.domain.items()
        ):
            return None
        return Certificate(
            formulas=self.formulas,
            domain=box,
            error_bounds=tuple((Interval(self.error_bounds) + Interval(distances)).hi),
            evidence=self.evidence,
            where=self.where,
            clamped=self.clamped,
            singularities=self.singularities,
            assumptions=self.assumptions,
            method=self.method,
        )

    @property
    def error_bound(self) -> float:
        """The bound that holds for every output."""
        return max(self.error_bounds)

    @property
    def atols(self) -> tuple[float, ...]:
        """The `atol` of each output."""
        return self.atol if isinstance(self.atol, tuple) else (self.atol,) * len(self.formulas)


def checked_side(side: object) -> Side | None:
    if side is not None and not (isinstance(side, str) and side in tuple(Side)):
        raise InputError(f"the side must be upper or lower, not {side!r:.40}")
    return None if side is None else Side(side)


def label(function: object) -> str:
    """What stands in a certificate for a function that has no formula."""
    name = getattr(function, "__name__", type(function).__name__)
    return f"<{str(name).strip('<>'):.60}>"


def texts(values: Iterable[str], what: str) -> tuple[str, ...]:
    """Check a sequence of strings; one bare string would fall apart into its letters."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        items = tuple(values)
        if all(isinstance(item, str) for item in items):
            return tuple(map(str, items))
    raise InputError(f"{what} must be a sequence of strings, not {values!r:.80}")


def _checked_domain(domain: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
    if not isinstance(domain, Mapping):
        raise InputError("the domain must map each input's name to its range (low, high)")
    ranges = {}
    for name in texts(list(domain), "the names in the domain"):
        ends = real_array(domain[name], f"the range of {name}")
        if ends.shape != (2,) or not -math.inf < ends[0] <= ends[1] < math.inf:
            raise InputError(
                f"the range of {name} must be finite (low, high) with low <= high, "
                f"not {domain[name]!r:.80}"
            )
        ranges[name] = (float(ends[0]), float(ends[1]))
    return FrozenMapping(ranges)


def _checked_errors(error_bounds: tuple[float, ...], formulas: int) -> tuple[float, ...]:
    bounds = real_array(error_bounds, "error_bounds")
    if formulas == 0 or bounds.shape != (formulas,):
        raise InputError(
            f"a certificate needs one error bound for each formula, and at least one; "
            f"got {formulas} formulas and error_bounds of shape {bounds.shape}"
        )
    if not np.all(np.isfinite(bounds) & (bounds >= 0)):
        raise InputError(f"error bounds must be finite and not negative, not {error_bounds!r:.80}")
    return tuple(map(float, bounds))


def _checked_atol(atol: object, formulas: int) -> float | tuple[float, ...]:
    given = atol if isinstance(atol, list | tuple) else [atol] * formulas
    if len(given) != formulas:
        raise InputError(f"atol must be one number, or one for each formula, not {atol!r:.80}")
    atols = tuple(positive_number(each, "atol", or_zero=True) for each in given)
    return atols if len(set(atols)) > 1 else atols[0]


def _checked_unit_bounds(unit_bounds: Floats) -> Floats:
    bounds = real_array(unit_bounds, "unit_bounds").astype(np.float64, copy=False)
    if bounds.ndim != 2 or bounds.shape[1] != 2:
        raise InputError(f"a layer's unit_bounds must have shape (units, 2), not {bounds.shape}")
    if not np.all(bounds[:, 0] <= bounds[:, 1]):
        raise InputError("each row of unit_bounds must be (low, high) with low <= high")
    return frozen_array(bounds)
