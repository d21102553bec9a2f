"""Choose a form in which solvers resolve a network on a box, or refuse it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, region_of
from netwright.network.activations import Step
from netwright.network.certificate import Evidence
from netwright.network.network import Network, check_network
from netwright.optimize.breakpoints import Polyline, polyline
from netwright.optimize.milp import polylines, regions
from netwright.optimize.milp.assembly import HUGE, NARROW, Encoded, assemble, check_size
from netwright.optimize.milp.bounds import chosen_box, entering_bounds, is_certified, limits_of
from netwright.optimize.milp.conditions import Conditions, conditions_on
from netwright.optimize.milp.forms import AlongLine, BigM, Form
from netwright.optimize.milp.names import output_names
from netwright.optimize.milp.program import MAX_CELLS, TOLERANCE
from netwright.optimize.milp.sensitivity import units_of
from netwright.optimize.milp.tightening import tight_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

Encoding: TypeAlias = Literal["auto", "big-m", "log"]

_MANY_BINARIES, _FEW_INPUTS = 80, 3  # where regions repay the rows that they add
_ZERO = 1e-9  # SCIP takes an input within this of zero for zero
_GENTLEST = 1e-10  # an output's range over an input's; at less, solvers see no gain in moving it
_GAP = 1e-4  # the relative gap at which HiGHS and Gurobi stop by default
_INCREMENT = 1e-5  # the least improvement that CBC looks for by default
_FLAT = 2e-2  # of an objective's range: a larger gap makes the objective flat
_FINE, _FINE_ABSOLUTE = 1e-4, 1e-3  # a blur below this share of the range, and this, is left alone
_COARSE = 1e-3  # of an output's range: a blur above this, and above the error bound, is refused
_LOOSE = 10.0  # plain big-M is allowed this much more, since its blur comes from upper bounds
_LOOSE_CELLS = 4.0  # and a form in cells this, since its blur has two cells slip in every amount
_MAX_COUNTED, _MAX_INCREMENTS = 32, 2000  # units in cells, and pieces; more make solvers slow
_LEAST_SHARE = 6e-6  # of an output for one cell; solvers take a slope near 1e-7 for zero
_SAMPLES = 256


@quiet
def encode(
    network: Network,
    domain: Mapping[Any, Any] | None = None,
    encoding: Encoding = "auto",
    target: int | None = None,
    factors: Floats | None = None,
    *,
    is_linear: bool = True,
) -> Encoded:
    """Encode the exact function of the stored weights, in the simplest form that a solver resolves.

    `target` is the output that the program is to optimise, if that is known. The outputs' columns
    hold them times `factors`. Unless the model `is_linear`, the caller adds those conditions of the
    certificate that make no rows.

    Raises
    ------
    UnreachableError
        If a solver would get another function from every form.
    """
    check_piecewise_linear(network)
    chosen = chosen_encoding(network, encoding)
    box = chosen_box(network, domain)
    limits = limits_of(box)
    check_size(limits, "an input's range")
    _check_widths(limits)
    conditions = conditions_on(network, limits)
    if is_linear:
        conditions.refuse_others()
    claims = np.zeros(len(network.outputs))
    claim = network.certificate
    if claim and claim.evidence != Evidence.UNCHECKED and is_certified(network, limits):
        claims = np.array(claim.error_bounds)

    factors = np.ones(len(claims)) if factors is None else factors
    found = _chosen_form(network, box, chosen, claims, target, factors, conditions)
    cautions = _cautions(network, found)
    if encoding not in ("auto", found.form.name):
        cautions += (
            f"a solver could not resolve this network in the {encoding} encoding, "
            f"so the {found.form.name} encoding is used",
        )
    return replace(found, cautions=cautions)


def _chosen_form(
    network: Network,
    box: Box,
    encoding: Encoding,
    claims: Floats,
    target: int | None,
    factors: Floats,
    conditions: Conditions,
) -> Encoded:
    """The first form that is as fine as is aimed for, or else the finest that is not too coarse.

    An objective excuses no coarser form, since the user may add constraints to it.
    """
    limits = limits_of(box)
    is_curve = np.count_nonzero(limits.hi > limits.lo) == 1
    usable: list[Encoded] = []
    refusal, least = None, np.full(len(claims), np.inf)
    for form, ranges in _forms(network, limits, encoding, claims, factors):
        found = assemble(network, box, form, factors, conditions)
        blur = np.maximum(found.blur, _blur_at_zero(network, limits, form))
        errors = found.loss + blur
        if isinstance(form, AlongLine):
            errors -= np.minimum(form.unclimbed, 2 * claims)  # the tilt of a formula's level part
        errors[found.constant] = 0  # their loss is stated, and is below a solver's tolerance
        try:
            found = _against_gaps(replace(found, blur=blur), ranges, claims, target)
        except UnreachableError as error:
            refusal = error
            continue
        is_plain = isinstance(form, BigM) and not form.in_whole_cells
        is_fine = bool(np.all(errors <= _aim(claims, ranges, _LOOSE if is_plain else 1.0)))
        is_huge = target is not None and factors[target] * ranges[target] > HUGE
        if is_plain and is_curve and target is not None and (found.gap or is_huge):
            is_fine = False  # branching stops short of such an optimum, and a polyline needs none
        if is_fine:
            return found
        allowed = np.maximum(claims, _looseness(found) * _COARSE * ranges)
        if np.all(errors <= allowed):
            usable.append(found)
        least = np.fmin(least, errors)
        refusal = _too_steep(least[(least / allowed).argmax()], target)
    if usable:
        return min(
            usable, key=lambda each: ((each.loss + each.blur) * ~each.constant / ranges).max()
        )
    assert refusal is not None
    raise refusal


def _looseness(found: Encoded) -> float:
    """About how much a form's blur overstates what solvers do with it."""
    if found.form.in_whole_cells:
        return _LOOSE_CELLS
    is_large = isinstance(found.form, BigM) and found.program.binary.sum() > _MAX_COUNTED
    return _LOOSE if is_large else 1.0


def _against_gaps(found: Encoded, ranges: Floats, claims: Floats, target: int | None) -> Encoded:
    """Count the values of an output that a solver takes for equal, in an objective or a constraint.

    No program can widen those of an objective. The user may fix the inputs anywhere, so at each
    point its best value must be the output's own, and a solver stops at any point within its gap.

    Raises
    ------
    UnreachableError
        If they are a noticeable share of its range.
    """
    reach, noticed = found.form.reach, np.maximum(claims, _FLAT * ranges)
    chosen = int((ranges * found.factors).argmax()) if target is None else target
    size, factor, gaps = ranges[chosen], found.factors[chosen], TOLERANCE / found.factors
    power = f"1e{-int(np.floor(np.log10(size)))}"
    multiple = f"give `of` as '{power}*{output_names(len(ranges))[chosen]}'"
    gap = gaps[chosen]
    if target is None:
        if np.all(np.maximum(noticed, _FLAT * reach.magnitude) < gaps):
            raise _too_flat(size, gap, f"multiply it by {power}, or in an export {multiple}")
    else:
        if (relative := _GAP * reach.clearance[target]) > noticed[target]:
            remedy = (
                "subtract its constant part, or leave out `objective` and lower the solver's gap"
            )
            raise _too_flat(size, relative, remedy)
        if gap > noticed[target]:
            raise _too_flat(size, gap, f"{multiple} to optimise that instead")
        gap = max(relative, _INCREMENT / factor)
    if size * factor < _GENTLEST * (width := max(hi - lo for lo, hi in found.box.values())):
        raise UnreachableError(
            f"the output varies by only about {size / width:.1g} for each unit of an input, "
            "which solvers take for level; use larger units of measure for that input"
        )
    return replace(found, gap=float(gap) if gap > _COARSE * size else 0.0)


def _blur_at_zero(network: Network, limits: Interval, form: Form) -> Floats:
    """How far the outputs move if an input near zero is taken for zero, where that is the most."""
    widths, blur = limits.hi - limits.lo, np.zeros(len(network.outputs))
    is_fine = (widths > 0) & (form.in_whole_cells | (TOLERANCE * widths < _ZERO))
    for axis in np.flatnonzero(is_fine & (limits.clearance <= _ZERO)):
        edge = np.where(np.arange(len(widths)) == axis, _ZERO, np.inf)
        bounds = entering_bounds(network, limits.clip(-edge, edge), tighten=True)
        blur = np.maximum(blur, _ZERO * units_of(network, bounds, 0 * blur)[1][:, axis])
    return blur


def _too_steep(error: float, target: int | None) -> UnreachableError:
    alone = "" if target is None else ", or use minimize for a formula's optimum"
    return UnreachableError(
        "the network is too steep on this box for a MILP solver, whose tolerances could move "
        f"the output by {error:.1g}; give a smaller box{alone}"
    )


def _too_flat(size: float, gap: float, remedy: str) -> UnreachableError:
    return UnreachableError(
        f"the output varies by only about {size:.1g}, and solvers take values within {gap:.1g} of "
        f"each other for equal; {remedy}"
    )


def _aim(claims: Floats, ranges: Floats, looseness: float = 1.0) -> Floats:
    """The error from a solver that calls for no finer form."""
    fine = np.maximum(np.minimum(_FINE * ranges, _FINE_ABSOLUTE), 1e-9 * ranges)
    aim: Floats = np.maximum(claims, looseness * fine)
    return aim


def _forms(
    network: Network, limits: Interval, encoding: Encoding, claims: Floats, factors: Floats
) -> Iterator[tuple[Form, Floats]]:
    """The forms to try, the quickest to solve first, each with the outputs' ranges as known."""
    varying = np.flatnonzero(limits.hi > limits.lo)
    line = _line(network, limits) if encoding == "log" else None
    if line is None:
        bounds = tight_bounds(network, limits)
        ranges = _sampled_ranges(network, limits, bounds[-1])
        plain = big_m_form(network, limits, bounds, _aim(claims, ranges))
        counted = replace(plain, aim=_aim(claims, ranges), most_cells=_most_cells(factors * ranges))
        goal = _aim(claims, ranges, _LOOSE)
        if len(varying) > 1 and counted.counted > _MAX_COUNTED:
            goal = np.maximum(goal, _LOOSE * _COARSE * ranges)
        yield plain.sharpened(0.9 * goal / TOLERANCE), ranges
        if encoding == "log" or (line := _line(network, limits)) is None:
            if counted.counted <= _MAX_COUNTED:
                yield counted, ranges
            return
    curve = AlongLine(line, limits, int(varying[0]), factors)
    ranges = _nonzero(np.ptp(line.y, axis=0), curve.reach)
    yield curve, ranges
    if len(line.x) <= _MAX_INCREMENTS or np.any(curve.blur(TOLERANCE) > _COARSE * ranges):
        yield curve.in_cells(_aim(claims, ranges), _most_cells(factors * ranges)), ranges


def _most_cells(ranges: Floats) -> float:
    """To reach a peak, a solver must see a gain in each cell on the way to it."""
    return float(np.clip(ranges.min() / _LEAST_SHARE, 1, MAX_CELLS))


def _line(network: Network, limits: Interval) -> Polyline | None:
    """The network's polyline, if one input varies and the pieces are not too many."""
    if len(varying := np.flatnonzero(limits.hi > limits.lo)) != 1:
        return None
    axis = int(varying[0])
    try:
        line = polyline(network, limits.lo, axis, float(limits.lo[axis]), float(limits.hi[axis]))
    except UnreachableError:
        return None
    return polylines.without_slivers(line)


def _sampled_ranges(network: Network, limits: Interval, reach: Interval) -> Floats:
    """Each output's range on samples. What they miss only makes the demands stricter."""
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (_SAMPLES, len(limits.lo))).clip(0, 1)
    values: Floats = limits.lo * (1 - shares) + limits.hi * shares
    if (claim := network.certificate) and claim.where:
        is_inside = region_of(claim.domain, claim.where).seems_to_contain(values.T)
        values = values[is_inside] if is_inside.any() else values[:1]
    for layer in network.layers:
        z = values @ layer.weight.T + layer.bias
        values = np.where(z > 0, z, z * layer.slopes)
    return _nonzero(np.ptp(values, axis=0), reach)


def _nonzero(ranges: Floats, reach: Interval) -> Floats:
    """An output that seems constant is held to its bounds' width, at most 1, or else to 1."""
    widths, noise = reach.hi - reach.lo, 1e-12 * reach.magnitude + 1e-100
    unseen = np.where(widths > noise, np.minimum(widths, 1), np.maximum(reach.magnitude, 1))
    return np.where(ranges > noise, ranges, unseen)


def big_m_form(network: Network, limits: Interval, bounds: list[Interval], aim: Floats) -> BigM:
    """Big-M without cells. What it leaves out is far below `aim`."""
    unnoticed, parts = 1e-3 * aim, None
    layers, gains = units_of(network, bounds, unnoticed)
    binaries = sum(units.switching.sum() for units in layers)
    if binaries > _MANY_BINARIES and (limits.hi > limits.lo).sum() <= _FEW_INPUTS:
        parts = regions.divide(network, limits, bounds)
    if parts is not None:
        layers, gains = units_of(network, parts.overall, unnoticed)
    return BigM(network, limits, layers, gains, parts)


def check_piecewise_linear(network: Network) -> None:
    check_network(network)
    for index, layer in enumerate(network.layers, start=1):
        if layer.of_kind(Step).any():
            raise InputError(
                f"layer {index} has step units, and a MILP cannot tell the two sides of a jump "
                "apart; use a network of ReLU or leaky ReLU units"
            )
        for unit in np.flatnonzero(np.isnan(layer.slopes))[:1]:
            name = layer.activation if isinstance(layer.activation, str) else layer.activation[unit]
            raise InputError(
                f"layer {index} has {name} units, which are not piecewise linear; "
                "a MILP needs a network of ReLU or leaky ReLU units"
            )


def chosen_encoding(network: Network, encoding: Encoding) -> Encoding:
    if encoding not in get_args(Encoding):
        raise InputError(f"the encoding must be auto, big-m or log, not {encoding!r:.40}")
    is_curve = len(network.inputs) == 1 and network.depth == 1
    if encoding == "log" and not is_curve:
        raise InputError(
            f"the logarithmic encoding needs one input and one hidden layer, not "
            f"{len(network.inputs)} and {network.depth}; use big-m, or compile with `depth=1`"
        )
    return encoding if encoding != "auto" else "log" if is_curve else "big-m"


def _check_widths(limits: Interval) -> None:
    widths = limits.hi - limits.lo
    if (narrow := (widths > 0) & (widths < NARROW)).any():
        raise UnreachableError(
            f"an input's range is {widths[narrow].min():.3g} wide, and MILP solvers cannot tell "
            "its values apart; use smaller units of measure, or fix that input"
        )


def _cautions(network: Network, found: Encoded) -> tuple[str, ...]:
    cautions = []
    blur = max(found.solver_error, TOLERANCE / found.factors.min())
    if network.certificate and found.error_bounds is None:
        cautions.append(
            "the box reaches outside the certificate's, where its error bound does not hold"
        )
    if found.error_bounds and (bound := max(found.error_bounds)) < blur:
        cautions.append(
            f"the error bound {bound:.2g} is below the solver's own tolerance: its default "
            f"tolerances can move the output by about {blur:.1g}; "
            "tighten the solver's tolerances, or expect that error"
        )
    return tuple(cautions)
