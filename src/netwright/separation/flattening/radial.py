"""Radial functions on a ball (Venturi, Corollary 3.8), as polynomials in ‖x‖², flattened."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import DTypeLike

from netwright.arguments import checked_tolerance, whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import InputError, UnreachableError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, expand, sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.network.network import Layer, Network
from netwright.rigor.bisection import SETTLED, bisect
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet, round_up
from netwright.separation.flattening.activations import ProvedPolynomial
from netwright.separation.flattening.distance import FINEST_CELL
from netwright.separation.flattening.flatten import (
    MAX_UNITS,
    Flattening,
    ball,
    make_task,
    on_region,
)
from netwright.separation.flattening.regions import Ball
from netwright.separation.flattening.search import Search, Task, settle
from netwright.separation.flattening.series import chebyshev_fit

MAX_DIM = 2000
_MAX_DEGREE = 24  # in ‖x‖²
_COARSEST_CELL, _MAX_OPEN_CELLS = 2.0**-9, 50_000  # in the proof for the polynomial
_R = variable("r")


@quiet
def flatten_radial(
    profile: str,
    dim: int,
    tol: float,
    activation: str = "cos",
    *,
    radius: float = 1.0,
    dtype: DTypeLike = "float64",
    max_units: int = MAX_UNITS,
    seed: int = 0,
) -> Flattening:
    """One hidden layer proved within `tol` of profile(‖x‖₂) on a ball in `dim` dimensions.

    `profile` is a formula in r. The other arguments and the errors are those of `flatten`.
    """
    domain, tol = Ball(radius), checked_tolerance(tol)
    dim = whole_number(dim, "the dimension", 2, MAX_DIM)
    if not isinstance(profile, str):
        raise InputError(f"the profile must be a formula in r, as text, not {profile!r:.40}")
    box = {"r": (0.0, domain.radius)}
    formula = Formula.parse(profile, box)
    if clamped := check_defined(formula, Ranges(box)):
        raise InputError(f"cannot prove that {clamped[0]} is defined for every r; rewrite it")
    task = make_task((), activation, dtype, max_units, seed)
    task = replace(task, is_radial=True, tries_low_orders=False)  # the degree starts from 0
    found = settle(partial(_attempt, formula, dim, domain.radius, task), tol)
    return Flattening(Network(found.layers), domain, tuple(found.bounds.tolist()), found.method)


def _attempt(
    formula: Formula, dim: int, radius: float, task: Task, tol: float, effort: float
) -> Search:
    """The profile is a polynomial of z = 2‖x‖²/radius² − 1, a network of two hidden layers."""
    weight = (Interval(2.0) / radius / radius).lo * (1 - 2.0**-50)  # so that z ≤ 1
    nodes = np.cos(np.linspace(0, np.pi, 2001))
    values = sample(formula.root, {_R: radius * np.sqrt((1 + nodes) / 2)}) + 0 * nodes
    if not (np.isfinite(weight) and weight > 1e-100 and abs(values).max() < 1e100):
        raise UnreachableError("the radius or the profile's values are too extreme; rescale them")
    # In many dimensions every degree is dear, so the polynomial gets most of the tolerance.
    share = 0.4 if dim <= 4 else 0.85
    for degree in range(_MAX_DEGREE + 1):
        series, error = chebyshev_fit(nodes, values, degree)
        if error <= share * tol:
            break
    activation = ProvedPolynomial(tuple(chebyshev.cheb2poly(series).tolist()))
    gap = _gap(formula, radius, activation, error + 0.05 * tol)
    layers = (
        Layer(np.eye(dim), np.zeros(dim), "square"),
        Layer(np.full((1, dim), weight), -np.ones(1), "polynomial", coefficients=activation.terms),
        Layer(np.ones((1, 1)), np.zeros(1), "identity"),
    )
    task, region = replace(task, layers=layers), ball(dim, radius)
    spread = float(np.ptp(values)) / 2
    if not gap < 0.97 * tol:
        cause = f"a polynomial of degree {degree} in r^2 is only proved within {gap:.2g}"
        return Search(task, region, tol, cause=cause, spread=spread)
    found = on_region(task, region, (tol - gap) * (1 - 1e-6), effort)
    found.bounds, found.spread = round_up(found.bounds + gap), spread
    if not found.layers and found.needed == math.inf and degree:
        count = sum(math.comb(dim, k) * math.comb(degree, k) * 2**k for k in range(degree + 1)) // 2
        found.cause = (
            f"degree {degree} in r^2 takes up to {count:.3g} frequencies in dimension {dim}"
        )
    return found


def _gap(formula: Formula, radius: float, activation: ProvedPolynomial, allowed: float) -> float:
    """Bound |profile(radius·u) − activation(z)| for u in [0, 1], with z within 2⁻⁴⁸ of 2u² − 1."""

    def horner(terms: Floats, z: Interval, factors: Floats) -> Interval:
        total = Interval(0.0)
        for term, factor in zip(terms[::-1], factors[::-1], strict=True):
            total = total * z + Interval(term) * float(factor)
        return total

    terms, orders = np.array(activation.terms), np.arange(len(activation.terms), dtype=float)
    worst = 0.0

    def examine(row: Interval) -> Ints:
        nonlocal worst
        cells = row[0]
        u, half = Interval(cells.middle), float(cells.hi[0] - cells.lo[0]) / 2
        if half > _COARSEST_CELL:
            return np.zeros(len(cells.lo), int)
        level = horner(terms, u**2 * 2 - 1, orders * 0 + 1)
        slope = horner(terms[1:], cells**2 * 2 - 1, orders[1:]) * cells * 4
        jet = expand(formula.root, {_R: Jet.variable(cells * radius, 1)})
        centred = (enclose(formula.root, {_R: u * radius}) - level).magnitude
        centred = centred + (jet[1] * radius - slope).magnitude * half
        errors = np.fmin(centred, (jet[0] - level).magnitude + slope.magnitude * half)
        is_open = ~(errors <= allowed)
        if is_open.sum() > _MAX_OPEN_CELLS or half < FINEST_CELL:  # take the bound as it is
            is_open[:] = False
        worst = float(errors[~is_open].max(initial=worst))
        return np.where(is_open, 0, SETTLED)

    bisect(Interval([0.0], [1.0]), examine)
    return round_up(float(worst + activation.bound(1, 1.0) * 2.0**-48))
