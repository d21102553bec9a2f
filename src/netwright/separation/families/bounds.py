"""What no shallow network can do: the lower bound of each family, and its reverse."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from flint import arb

from netwright.arguments import positive_number, whole_number
from netwright.errors import InputError
from netwright.formula.box import checked_tolerance
from netwright.network.certificate import Evidence
from netwright.rigor.balls import ball_bounds, precision
from netwright.separation.families import daniely, tubes
from netwright.separation.families.targets import MAX_DIM, HardTarget

# The sources' own, weaker bounds.
PUBLISHED = {"oscillatory": ("printed", "appendix"), "inner-product": ("printed",)}
MAX_UNITS = 10**1000


@dataclass(frozen=True)
class ShallowBound:
    """Every network that fits `assumption` errs by at least `error_at_least`.

    It is a norm, not its square: L¹ for the sawtooth, L² otherwise. It is 0 where the bound is
    trivial. `proved_at_least` is the same figure, unless `evidence` is estimated.
    """

    error_at_least: float
    evidence: Evidence
    proved_at_least: float
    method: str
    assumption: str

    @property
    def is_trivial(self) -> bool:
        return self.error_at_least == 0


def shallow_bound(
    family: str,
    dim: int,
    units: int,
    *,
    depth: int = 1,
    max_weight: float | None = None,
    budget: float | None = None,
    rule: str = "derived",
) -> ShallowBound:
    """Bound from below the error of every shallow network with `units` units. Nothing is built.

    Parameters
    ----------
    depth
        For the sawtooth: the hidden layers among which the units may be shared.
    max_weight
        For inner-product: the limit W on every weight and bias. The default is 2^dim.
    budget
        For inner-product, instead: the limit B on the sum of the units' L² norms.
    rule
        "printed" gives the sources' bound: Example 1 of Venturi (2021) for oscillatory, and
        Theorem 8 of Wu (2024) with n = dim² for inner-product. "appendix" gives what the proof
        of Example 1 yields. Both follow from the default, and are weaker.
    """
    d, units = HardTarget(family, dim).dim, whole_number(units, "the number of shallow units", 1)
    depth = whole_number(depth, "the shallow depth", 1)
    _check(family, units, depth, max_weight, budget, rule)
    if family == "sawtooth":
        layers = "one hidden layer" if depth == 1 else f"at most {depth:,} hidden layers"
        return _proved(_sawtooth(d, units, depth), "counting linear pieces", f"{layers} of ReLUs")
    if family == "inner-product":
        return _inner_product(d, units, max_weight, budget, rule)
    anything = "one hidden layer, any weights, any activation of polynomial growth"
    if family == "oscillatory":
        return _proved(_norm(tubes.oscillatory_square(d, units, rule)), "tube bound", anything)
    proved = _norm(tubes.radial_square(d, units))
    if d <= tubes.QUADRATURE_DIM:
        sharp = math.sqrt(max(tubes.radial_square_by_quadrature(d, units), 0))
        if sharp > 1.005 * proved:
            method = "tube bound, by a quadrature whose error is not proved"
            return ShallowBound(sharp, Evidence.ESTIMATED, proved, method, anything)
    return _proved(proved, "tube bound", anything)


def separating_dimension(
    family: str,
    units: int,
    tol: float | None = None,
    *,
    depth: int = 1,
    max_weight: float | None = None,
    budget: float | None = None,
    rule: str = "derived",
    proved: bool = False,
) -> int | None:
    """The dimension from which on `units` shallow units are too few; None if none up to 10⁶.

    Too few means that `shallow_bound`, which explains the other arguments, exceeds `tol`, or
    without `tol` that it is positive. The search bisects, as the bounds rise with the dimension.
    A radial bound may be estimated; with `proved`, only its proved part counts.
    """
    least = 0.0 if tol is None else checked_tolerance(tol)

    def holds(d: int) -> bool:
        found = shallow_bound(
            family, d, units, depth=depth, max_weight=max_weight, budget=budget, rule=rule
        )
        return (found.proved_at_least if proved else found.error_at_least) > least

    # The radial bound drops where its quadrature ends, so an answer below must also hold there.
    # Within 1% of its limit, it rises only from there on.
    seam, wavers = tubes.QUADRATURE_DIM + 1, family == "radial" and least > 0.69
    low = high = 2 if holds(seam) and not wavers else seam
    while not holds(high):
        if high == MAX_DIM:
            return None
        low, high = high + 1, min(high + high // 2, MAX_DIM)
    return low + bisect_left(range(low, high), True, key=holds)


def _check(
    family: str, units: int, depth: int, max_weight: object, budget: object, rule: str
) -> None:
    if units > MAX_UNITS:
        raise InputError("the number of shallow units must be at most 1e1000; lower it")
    if depth != 1 and family != "sawtooth":
        raise InputError(
            f"the {family} bound is for one hidden layer; only the sawtooth takes a shallow depth"
        )
    if rule not in (rules := ("derived", *PUBLISHED.get(family, ()))):
        raise InputError(f"the rule for {family} is {' or '.join(rules)}, not {rule!r:.40}")
    if max_weight is not None and budget is not None:
        raise InputError("give a limit on the weights or a budget, not both")
    limit, name = (budget, "budget") if max_weight is None else (max_weight, "limit on weights")
    if limit is None:
        return
    if family != "inner-product":
        raise InputError(f"the {family} bound holds for all weights; leave out the {name}")
    positive_number(limit, f"the {name}")


def _inner_product(
    d: int, units: int, max_weight: float | None, budget: float | None, rule: str
) -> ShallowBound:
    with precision():
        if budget is not None:
            total = arb(float(budget))
            shown = _exactly(budget)
            assumption = f"one hidden layer, the units' L2 norms adding up to at most {shown}"
        else:
            limit = arb(2) ** d if max_weight is None else arb(float(max_weight))
            total = arb(3).sqrt() * units * limit**2
            shown = "2^d" if max_weight is None else _exactly(max_weight)
            assumption = f"one hidden layer of ReLUs, no weight or bias larger than {shown}"
    if rule == "printed":
        return _proved(_norm(daniely.printed_square(d, total)), "Daniely's bound", assumption)
    return _proved(daniely.daniely_bound(d, total), "Daniely's bound", assumption)


def _exactly(limit: float) -> str:
    """All its digits: rounded up, a limit would take in rivals that the bound does not cover."""
    short = f"{float(limit):g}"
    return short if float(short) == float(limit) else repr(float(limit))


def _sawtooth(folds: int, units: int, depth: int) -> float:
    """1/4 - (M - 1)/2^(folds+1), for the most pieces M = Π(width + 1): equal widths give them."""
    depth = min(depth, units)
    width, wider = divmod(units, depth)
    if depth > folds:  # each layer can double the pieces
        return 0.0
    with precision(512):
        pieces = arb(width + 2) ** wider * arb(width + 1) ** (depth - wider)
        return max(0.0, ball_bounds(arb(0.25) - (pieces - 1) / arb(2) ** (folds + 1))[0])


def _norm(square: Any) -> float:
    with precision():
        return max(0.0, ball_bounds(daniely.lower_root(square))[0])


def _proved(bound: float, method: str, assumption: str) -> ShallowBound:
    return ShallowBound(bound, Evidence.PROVED, bound, method, assumption)
