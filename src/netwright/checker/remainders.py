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
from functools import cache
from typing import Any

import numpy as np
from flint import arb, fmpq

from . import special
from .intervals import ENTIRE, NON_NEGATIVE, ONE, TINY, Interval, quiet, round_up
from .taylor import FUNCTIONS, GAUSS, BySeries, Function, Jet, by_parts
from .untrusted import BadFile, Exact, pick, spend, whole

SERIES = (
    *("exp", "log", "sin", "cos", "sinh", "cosh", "tanh", "atan", "atanh", "asin", "asinh"),
    *("erf", "besselj", "besseli"),
)
BOUNDED = ("exp", "tanh", "atan", "erf", "erfc", "sigmoid")
MAX_VANISHING = 12  # the highest k
TERMS = 40  # of a series
_FACTORIAL = ("exp", "sin", "cos", "sinh", "cosh", "besselj", "besseli")  # these have |cⱼ| ≤ 1/j!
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


@cache
def coefficients(name: str, order: Exact) -> list[Exact]:
    return [_coefficient(name, _whole(order, 0, MAX_VANISHING), j) for j in range(_COUNT)]


def radius(name: str) -> float:
    """How far from 0 a series is summed."""
    return 2.0 if name in _FACTORIAL else 0.25


def _whole(number: Exact, least: int, most: int) -> int:
    return whole(int(number.p) if number.q == 1 else None, least, most)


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


class _Remainder:
    """By its series near 0, and as the quotient that it is elsewhere."""

    def __init__(self, name: str, k: int, order: Exact) -> None:
        self.name, self.k, self.exact = name, k, coefficients(name, order)
        self.phi = special.FAMILIES[name](order) if name.startswith("bessel") else FUNCTIONS[name]
        self.shift, self.radius = int(name == "log"), radius(name)
        self.tails = 2.0 * np.array([math.comb(j + TERMS, j) for j in range(_MAX_JET + 1)])
        if name in _FACTORIAL:
            self.tails[:] = 2 / math.factorial(TERMS)
        # Column j has the series of the jth derivative over j!.
        floats = [float(c) for c in self.exact[k:]]
        self.table = np.array(
            [
                [floats[j + i] * math.comb(j + i, j) for j in range(_MAX_JET + 1)]
                for i in range(TERMS)
            ]
        )

    def _summed(self, z: Interval, order: int) -> Jet:
        """For |z| ≤ r: the sum at the middle, and a bound on the slope times the cell's radius.

        Term i of column j is at most C(j + i, j)·rⁱ, or rⁱ/i! if φ is one of `_FACTORIAL`. From
        `TERMS` on, each such bound is under half of the last. The powers, the table and their sum
        err by under 100 ulps of Σ|terms|.
        """
        middle, r = z.middle, z.magnitude
        at_middle, at_most = (np.vander(x, TERMS, increasing=True).T for x in (middle, r))
        sizes = abs(table := self.table[:, : order + 1].T)
        slopes = (sizes[:, 1:] * np.arange(1, TERMS)) @ at_most[:-1]
        spread = slopes * (z - middle).magnitude + sizes @ at_most * (100 * 2.0**-52)
        spread += np.multiply.outer(self.tails[: order + 1], at_most[-1] * r)
        terms = Interval(table @ at_middle).widen(round_up(spread))
        return Jet([terms[j] for j in range(order + 1)], order)

    def _quotient(self, z: Interval, order: int) -> Jet:
        t = Jet([z, ONE], order)
        jet = self.phi.expand(t + self.shift) * (ONE / GAUSS if self.name == "erf" else 1)
        for c in self.exact[: self.k]:
            jet = (jet - c) / t
        return jet

    def _by_parts(self, z: Interval, order: int) -> Jet:
        spend(3 * (self.k + 2) * (whole(order, 0, _MAX_JET) + 1) ** 2 * (100 + z.lo.size / 20))
        far = Interval(self.radius, np.inf)
        parts = (
            (-far, self._quotient),
            (Interval(-self.radius, self.radius), self._summed),
            (far, self._quotient),
        )
        return by_parts(parts, z, order)

    def series(self, z: Interval, order: int) -> Jet:
        """A remainder is a mean of φ's kth derivative between 0 and z. So for exp and log it is
        monotone, and lies between its values at the ends."""
        if self.name not in ("exp", "log"):
            return self._by_parts(z, order)
        ends = self._by_parts(Interval([z.lo, z.hi]), 0)[0].where(np.isfinite([z.lo, z.hi]), ENTIRE)
        higher = self._by_parts(z, order).terms[1:] if order else ()
        return Jet([ends[0].hull(ends[1]), *higher], order)

    @quiet
    def ball(self, z: Any) -> Any:
        ends = Interval(float(z.lower()), float(z.upper()))
        is_float = z == float(z)
        value = self.series(ends if is_float else ends.widen(np.spacing(ends.magnitude)), 0)[0]
        return arb(float(value.lo)).union(arb(float(value.hi)))


@cache
def _remainder(series: Exact, vanishing: Exact, order: Exact) -> Function:
    name, k = pick(SERIES, _whole(series, 0, len(SERIES))), _whole(vanishing, 1, MAX_VANISHING)
    if order and not name.startswith("bessel"):
        raise BadFile(f"the function {name} has no order")
    remainder = _Remainder(name, k, order)
    phi = remainder.phi
    domain = phi.domain - 1 if remainder.shift else phi.domain
    image = NON_NEGATIVE if name == "exp" else ENTIRE
    parity = phi.parity * (-1) ** k  # the terms that are taken off have φ's parity too
    return BySeries(
        remainder.ball, None, "", domain, image, parity, phi.is_open, series=remainder.series
    )


@cache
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

    return BySeries(ball, None, "", NON_NEGATIVE, FUNCTIONS[name].image, series=series)


_STEP = BySeries(
    lambda z: arb(1) if z > 0 else arb(0) if z <= 0 else arb(0.5, 0.5), None, series=_step
)
_XLOGX = BySeries(_xlogx_ball, None, "", NON_NEGATIVE, series=_xlogx)

FAMILIES: dict[str, Callable[..., Function]] = {
    "step": lambda: _STEP,
    "xlogx": lambda: _XLOGX,
    "remainder": _remainder,
    "at infinity": _at_infinity,
}
