"""The functions in which limits and jumps are written. No formula's text can name them.

| op | numbers | value |
|---|---|---|
| "step" | | 1 for z > 0, else 0 |
| "xlogx" | | z·log z, and 0 at 0 |
| "remainder" | a place in `SERIES`, k, a Bessel order | (φ(z) − c₀ − … − cₖ₋₁zᵏ⁻¹)/zᵏ; cₖ at 0 |
| "at infinity" | a place in `BOUNDED`, a sign | φ(sign/z) for z > 0, and its limit at 0 |

In `SERIES`, "log" stands for log(1 + z) and "erf" for erf(z)·√π/2. So each φ has rational Taylor
coefficients cⱼ at 0, and all have |cⱼ| ≤ 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, fmpq

from . import special
from .intervals import ENTIRE, NON_NEGATIVE, ONE, PI, TINY, Interval, quiet, round_up
from .taylor import FUNCTIONS, Function, Jet
from .untrusted import BadFile, Exact, pick, spend, whole

SERIES = ("exp", "log", "sin", "cos", "sinh", "cosh", "tanh", "atan", "atanh", "asin", "asinh")
SERIES += ("erf", "besselj", "besseli")  # type: ignore[assignment]
BOUNDED = ("exp", "tanh", "atan", "erf", "erfc", "sigmoid")
MAX_VANISHING = 12  # the highest k
RADIUS, TERMS = 0.25, 40  # a series is summed up to this far from 0, with so many terms
_MAX_JET = 16  # the highest order of a jet, up to which the bound on a series' tail holds
_COUNT = MAX_VANISHING + _MAX_JET + TERMS + 1


def _coefficient(name: str, order: int, j: int) -> Exact:
    half, factorial = j // 2, math.factorial
    sign = -1 if half % 2 and name in ("sin", "cos", "atan", "asinh", "erf") else 1
    if name.startswith("bessel"):
        m, is_odd = divmod(j - order, 2)
        sign = -1 if m % 2 and name == "besselj" else 1
        return fmpq(0) if m < 0 or is_odd else fmpq(sign, 2**j * factorial(m) * factorial(j - m))
    if name in ("exp", "log"):
        return fmpq(1, factorial(j)) if name == "exp" else fmpq((-1) ** (j + 1) * (j > 0), j or 1)
    if j % 2 == (name in ("cos", "cosh")):
        return fmpq(0)
    if name == "tanh":
        return 2 ** (j + 1) * (2 ** (j + 1) - 1) * fmpq.bernoulli(j + 1) / factorial(j + 1)
    if name in ("asin", "asinh"):
        return fmpq(sign * math.comb(2 * half, half), 4**half * j)
    return fmpq(sign, {"atan": j, "atanh": j, "erf": j * factorial(half)}.get(name, factorial(j)))


@lru_cache(256)
def coefficients(name: str, order: Exact) -> list[Exact]:
    return [_coefficient(name, _whole(order, 0, MAX_VANISHING), j) for j in range(_COUNT)]


def _whole(number: Exact, least: int, most: int) -> int:
    return whole(int(number.p) if number.q == 1 else None, least, most)


@dataclass(frozen=True, kw_only=True)
class _OnJets(Function):
    """A function given by `series`: its Taylor coefficients on cells, up to an order."""

    series: Callable[[Interval, int], Jet]

    def enclose(self, x: Interval) -> Interval:
        return self.expand(Jet([x], 0))[0]

    @quiet
    def expand(self, x: Jet) -> Jet:
        jet = self.series(x[0].clip(self.domain), x.order if x.terms[1:] else 0)
        terms = [jet[0].clip(self.image), *(jet[k] for k in range(1, jet.order + 1))]
        return x.compose(terms).rough_where(self.may_be_undefined(x[0]) & bool(x.terms[1:]))


def _step(z: Interval, order: int) -> Jet:
    return Jet([z], order).choose(Jet([ONE], order), Jet([ONE * 0.0], order))


def _xlogx_ball(z: Any) -> Any:
    return z if z.is_zero() else z * z.log()


def _xlogx(z: Interval, order: int) -> Jet:
    """It falls to −1/e at 1/e, which lies in [0.36, 0.37], and then rises."""
    ends, t = z.at_ends(_xlogx_ball), Jet([z, ONE], order)
    lo = np.where((z.lo <= 0.37) & (z.hi >= 0.36), -0.3679, np.inf)
    turning = Interval(np.minimum(ends.lo.min(axis=0), lo), ends.hi.max(axis=0))
    slope = FUNCTIONS["log"].expand(t) + 1
    terms = [turning.clip((slope[0] - 1) * z), *(slope[k] * fmpq(1, k + 1) for k in range(order))]
    return Jet(terms, order).rough_where(z.lo <= 0)


@lru_cache(256)
def _remainder(series: Exact, vanishing: Exact, order: Exact) -> Function:
    name = pick(SERIES, _whole(series, 0, len(SERIES)))
    k, exact = _whole(vanishing, 1, MAX_VANISHING), coefficients(name, order)
    if order and not name.startswith("bessel"):
        raise BadFile(f"the function {name} has no order")
    phi = special.FAMILIES[name](order) if name.startswith("bessel") else FUNCTIONS[name]
    shift, scale = int(name == "log"), PI ** fmpq(1, 2) * 0.5 if name == "erf" else 1
    # Row j has the coefficients of the series of the jth derivative over j!.
    rows = [
        [c * math.comb(j + i, j) for i, c in enumerate(exact[k + j :][:TERMS])]
        for j in range(_MAX_JET + 1)
    ]
    table = np.array([[float(c) for c in row] for row in rows])

    def summed(z: Interval, order: int) -> list[Interval]:
        """For |z| ≤ r ≤ 1/4: the sum at the middle, and the slope's bound times the radius.

        Term i of row j is at most C(j + i, j)·rⁱ, and from `TERMS` on each is under half of the
        last. Horner's rule and the table's rounding err by under 100 ulps of Σ|terms|.
        """
        middle, r, value = z.middle, z.magnitude, np.polynomial.polynomial.polyval
        sizes = abs(table[: order + 1].T)
        tails = np.array([2.0 * math.comb(j + TERMS, j) for j in range(order + 1)])
        slopes = value(r, sizes[1:] * np.arange(1, TERMS)[:, None])
        spread = slopes * (z - middle).magnitude + value(r, sizes) * (100 * 2.0**-52)
        spread += np.multiply.outer(tails, r**TERMS)
        both = Interval(value(middle, table[: order + 1].T)).widen(round_up(spread))
        return [both[j] for j in range(order + 1)]

    def quotient(z: Interval, order: int) -> Jet:
        t = Jet([z, ONE], order)
        jet = phi.expand(t + shift) * scale
        for c in exact[:k]:
            jet = (jet - c) / t
        return jet

    def enclosed(z: Interval, order: int) -> Jet:
        """The hull of the series near 0, and of the quotients on the parts to either side."""
        whole(order, 0, _MAX_JET)
        spend(3 * (k + 2) * (order + 1) ** 2 * (100 + z.lo.size / 20))
        lo, hi = np.full((2, order + 1, z.lo.size), np.inf) * np.array([1, -1])[:, None, None]
        cells = Interval(z.lo.ravel(), z.hi.ravel())
        for part, rule in (
            (Interval(-RADIUS, RADIUS), summed),
            (Interval(-np.inf, -RADIUS), quotient),
            (Interval(RADIUS, np.inf), quotient),
        ):
            if (meets := ~((cells.hi < part.lo) | (cells.lo > part.hi))).any():
                terms = rule(cells[meets].clip(part), order)
                for j in range(order + 1):
                    lo[j, meets] = np.minimum(lo[j, meets], terms[j].lo)
                    hi[j, meets] = np.maximum(hi[j, meets], terms[j].hi)
        shape = z.lo.shape
        return Jet(
            [Interval(a.reshape(shape), b.reshape(shape)) for a, b in zip(lo, hi, strict=True)],
            order,
        )

    def series_on(z: Interval, order: int) -> Jet:
        """A remainder is a mean of φ's kth derivative on [0, z]. For exp it so rises, and for log
        it is monotone too, which makes its values at the ends enough."""
        jet = enclosed(z, order) if order or name not in ("exp", "log") else Jet([ENTIRE], 0)
        if name not in ("exp", "log"):
            return jet
        ends = enclosed(Interval([z.lo, z.hi]), 0)[0].where(np.isfinite([z.lo, z.hi]), ENTIRE)
        return Jet([ends[0].hull(ends[1]), *jet.terms[1:]], order)

    def ball(z: Any) -> Any:
        ends = Interval(float(z.lower()), float(z.upper()))
        value = function.enclose(ends.widen(np.spacing(ends.magnitude) * (not z == float(z))))
        return arb(float(value.lo)).union(arb(float(value.hi)))

    # φ's parity passes on, once the terms that are taken off have it too.
    parity = phi.parity * (-1) ** k
    image = NON_NEGATIVE if name == "exp" else ENTIRE
    function = _OnJets(
        ball,
        None,
        "",
        phi.domain - shift if shift else phi.domain,
        image,
        parity,
        phi.is_open,
        series=series_on,
    )
    return function


@lru_cache(64)
def _at_infinity(which: Exact, side: Exact) -> Function:
    """φ is monotone, so its limit lies in its enclosure on any half-line."""
    name, sign = pick(BOUNDED, _whole(which, 0, len(BOUNDED))), _whole(side, -1, 1)
    if not sign or (name == "exp" and sign > 0):
        raise BadFile(f"the function {name} has no such limit")

    def series(z: Interval, order: int) -> Jet:
        t = Jet([Interval(z.lo, np.maximum(z.hi, TINY)), ONE], order)
        return FUNCTIONS[name].expand(t**-1 * sign).rough_where(z.lo <= 0)

    def ball(z: Any) -> Any:
        return FUNCTIONS[name].ball(sign / z if not z.is_zero() else sign * arb.pos_inf())

    return _OnJets(ball, None, "", NON_NEGATIVE, FUNCTIONS[name].image, series=series)


_STEP = _OnJets(
    lambda z: arb(1) if z > 0 else arb(0) if z <= 0 else arb(0.5, 0.5), None, series=_step
)
_XLOGX = _OnJets(_xlogx_ball, None, "", NON_NEGATIVE, series=_xlogx)

FAMILIES: dict[str, Callable[..., Function]] = {
    "step": lambda: _STEP,
    "xlogx": lambda: _XLOGX,
    "remainder": _remainder,
    "at infinity": _at_infinity,
}
