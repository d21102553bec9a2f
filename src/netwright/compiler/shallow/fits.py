"""Approximate a term of a few variables by ridge functions or free hinges, with a proof."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from netwright.arrays import Floats
from netwright.checker.claim import WORK, WORK_A_BYTE
from netwright.checker.ranges import FIRST_DIRECTION, LEAF, halves
from netwright.checker.ridges import Direct, Group
from netwright.checker.untrusted import BadFile, Rejected, work_limit
from netwright.compiler.result import OverBudget
from netwright.compiler.shallow.terms import Term, bulge, total
from netwright.compiler.surrogate.proof import Nearness, prove_near
from netwright.compiler.witness import Witness
from netwright.formula.expr import ONE, Expr, add, call
from netwright.formula.series import Series
from netwright.network.rounding import storable
from netwright.numerics.hinge_fit import HingeSum, fit_hinge_sum
from netwright.numerics.projection_pursuit import LOSS, RidgeSum, fit_ridge_sum

# The most work for all terms together: of each fit, in operations, and of direct proofs, in steps.
_RIDGE_WORK, _HINGE_WORK, _DIRECT_WORK = 1e11, 7e10, 1.5e7
_LEAST_PART = 0.1  # of that work, which any one term may take
# Free hinges are too slow past so many pieces of ridge functions, and past so many tolerances of
# distance from a plane.
_FREE_UP_TO, _FINEST = {2: math.inf, 3: 80}, 2500
_SLACK = {2: 0.025, 3: 0.07}  # the least share of the tolerance that is left for a direct proof
_MAX_GENERATIONS = 200


@dataclass(frozen=True)
class Surrogate:
    """`node` is proved `near` the `plane` plus the `ridges`, each of which is under its base."""

    node: Expr
    plane: Expr
    ridges: dict[Expr, Expr]
    near: Nearness


@dataclass(frozen=True)
class Free:
    """`tree` proves the `group` within `error` of `node`, which is a term less its `plane`."""

    node: Expr
    plane: Expr
    group: Group
    tree: str
    error: float


def linear(variables: list[Expr], slopes: Floats, intercept: float = 0.0) -> Expr:
    terms = zip([*variables, ONE], [*slopes.tolist(), intercept], strict=True)
    return add((node, Fraction(c)) for node, c in terms if c)


def _in_inputs(term: Term, rows: Floats) -> tuple[Floats, Floats]:
    """The slopes and the intercepts, on the box itself, of planes in (1, u)."""
    centre, radii = term.frame
    slopes = rows[..., 1:] / radii
    return slopes, rows[..., 0] - slopes @ centre


def approximated(
    term: Term, tol: float, dtype: np.dtype[Any], part: float, most: float
) -> Surrogate | Free:
    """The way that takes fewer units, if that seems to be at most `most`.

    That only decides when to give up, so a limit does not change what is found within it.
    The term may take a `part` of the work. Raises `OverBudget` if neither way is proved.
    """
    part, d, fit = max(part, _LEAST_PART), len(term.inputs), None
    if len(term.points) < 100:
        raise OverBudget
    if (degree := term.degree(tol / 10)) < math.inf:
        samples, work = (term.points, term(term.points)), part * _RIDGE_WORK
        fit = fit_ridge_sum(*samples, tol, int(degree) + 1, term.hints, work, most)
    units = fit.pieces - len(fit.directions) if fit else math.inf
    likely = fit.pieces - len(fit.directions) / 2 if fit else math.inf  # pieces are whole numbers
    ways: list[Callable[[], Surrogate | Free | None]] = []
    if fit and units <= 1.1 * most:
        ways.append(partial(_surrogate, term, fit, tol, dtype, part))
    # So few directions come from an identity, which free hinges do not improve on.
    is_identity = fit is not None and len(fit.directions) <= 2 ** (d - 1) and fit.miss < tol / 12
    is_small = units <= _FREE_UP_TO.get(d, 0) and bulge(term.ranges, term.node) <= _FINEST * tol
    if d in _SLACK and not is_identity and (fit is None or is_small):
        ways.insert(0, partial(_free, term, tol, dtype, part, min(likely, most)))
    for way in ways:
        if found := way():
            return found
    raise OverBudget


def _surrogate(
    term: Term, fit: RidgeSum, tol: float, dtype: np.dtype[Any], part: float
) -> Surrogate | None:
    """Each base has weights of the dtype, the largest of which is 1."""
    (centre, radii), polynomials = term.frame, defaultdict(list)
    for direction, series in zip(fit.directions, fit.series, strict=True):
        slopes = direction / radii
        scale = slopes[abs(slopes).argmax()]
        weights = storable(slopes / scale, dtype).astype(np.float64)
        # A little wider than the range, which the checker rounds outward.
        middle, radius = float(weights @ centre), float(abs(weights) @ radii)
        radius += 1e-9 * radius + 1e-14 * float(abs(weights) @ abs(centre))
        wider = Chebyshev(series).convert(domain=[-radius * scale, radius * scale])
        polynomial = Series.polynomial(
            middle - radius, middle + radius, np.asarray(wider.coef, float)
        )
        if not polynomial.numbers:
            return None
        base = linear(term.inputs, weights)
        polynomials[base].append(call(polynomial, base))
    ridges = {base: total(nodes) for base, nodes in polynomials.items()}
    slopes, intercept = _in_inputs(term, fit.plane)
    plane = linear(term.inputs, slopes, float(intercept))
    surrogate, aim = total([plane, *ridges.values()]), 1.7 * LOSS * fit.miss + 0.02 * tol
    # The fit may stray just outside the conditions, where a looser goal saves many cells.
    goals = [min(aim, 0.9 * tol), *[0.93 * tol] * bool(term.ranges.conditions)]
    size = (len(term.inputs) + 2) * dtype.itemsize * fit.pieces + 40 * fit.series.size  # in bytes
    work = 0.9 * (part * WORK + WORK_A_BYTE * size) / len(goals)  # what the checker will allow
    points = 4 + fit.series.shape[1] // 6 if len(term.inputs) == 2 else 0
    for goal in goals:
        if near := prove_near(term.ranges, term.node, surrogate, goal, work, points=points):
            return Surrogate(term.node, plane, ridges, near)
    return None


def _free(term: Term, tol: float, dtype: np.dtype[Any], part: float, most: float) -> Free | None:
    """The cells of a proof go as the inverse of its slack, so a fine tolerance leaves it more."""
    fineness = bulge(term.ranges, term.node) / tol / 500
    slack = tol * min(_SLACK[len(term.inputs)] * math.sqrt(max(fineness, 1.0)), 0.4)
    fits = fit_hinge_sum(term, term.contains, term.points, tol - slack, most, part * _HINGE_WORK)
    with suppress(BadFile, Rejected), work_limit(part * _DIRECT_WORK):
        for fit in reversed(fits):
            goal = min(tol, fit.miss + 4 * slack)
            if len(fit.rows) < most and (free := _proved(term, fit, goal, dtype)):
                return free
    return None


def _proved(term: Term, fit: HingeSum, tol: float, dtype: np.dtype[Any]) -> Free | None:
    """Each hinge is turned so that it is off at the centre of the box, where it rounds least."""
    is_turned, ranges = fit.rows[:, 0] > 0, term.ranges
    slopes, intercept = _in_inputs(term, fit.plane + fit.weights[is_turned] @ fit.rows[is_turned])
    plane = linear(term.inputs, slopes, float(intercept))
    slopes, biases = _in_inputs(term, np.where(is_turned[:, None], -fit.rows, fit.rows))
    rows = np.zeros((len(biases), len(ranges.variables)))
    rows[:, [ranges.variables.index(v) for v in term.inputs]] = slopes
    group = stored(Group(rows, biases, fit.weights), dtype)
    node = add([(term.node, 1), (plane, -1)])
    witness = Witness(ranges, [term.node], [node])
    direct = Direct(witness.facts, witness.facts.define(witness.node(node)), group)
    found = bisect_box(direct, tol)
    return found and Free(node, plane, group, *found)


def stored(group: Group, dtype: np.dtype[Any]) -> Group:
    return Group(*(storable(each, dtype).astype(np.float64) for each in group))


def bisect_box(direct: Direct, goal: float) -> tuple[str, float] | None:
    """A tree of cuts that proves an error of at most `goal`, and that error; None if it is more."""
    cells, tree, largest = direct.box, [], 0.0
    pulls = abs(direct.group.weights) @ abs(direct.group.rows) * (cells.hi - cells.lo)[:, 0]
    scales = (pulls + 0.1 * pulls.max() + 1e-300)[:, None] / (cells.hi - cells.lo)
    for _ in range(_MAX_GENERATIONS):
        values, is_empty = direct.enclose(cells)
        is_open = ~is_empty & ~(values.magnitude <= goal)
        largest = values.magnitude[~is_open & ~is_empty].max(initial=largest)
        directions = ((cells.hi - cells.lo) * scales).argmax(axis=0)
        codes = np.where(is_open, ord(FIRST_DIRECTION) + directions, ord(LEAF))
        tree.append("".join(map(chr, codes.tolist())))
        if not is_open.any():
            return "".join(tree), float(largest)
        # A cell may reach past the domain, so only a small one counts as failing.
        is_narrow = values.hi - values.lo < 0.01 * goal
        if (is_open & is_narrow & (values.clearance > goal)).any():
            break
        cells = halves(cells[:, is_open], directions[is_open])
    return None
