"""Special functions on cells: the inverse of erf, Lambert's W, the gamma function, and Bessel's.

Arb gives values at points only, since it is loose on wide balls. Each function has a lemma that
carries those values to a whole cell. A call of Arb that is slower than an elementary function's is
counted as work here, at about its measured time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from typing import Any

import numpy as np
from flint import arb, arb_series, fmpq

from .intervals import ENTIRE, NON_NEGATIVE, ONE, ZERO, Interval, precision, quiet
from .taylor import FUNCTIONS, GAUSS, BySeries, Function, Jet, Series, by_parts
from .untrusted import BadFile, Exact, spend

BRANCH_POINT = -0.36787944117144233  # the greatest float below −1/e
MAX_BESSEL_ORDER = 200
_LEAST_LOG_GAMMA = -0.12148629053585  # for x > 0 it is least at 1.4616…, with −0.12148629053584961
_BESSEL_TERMS = 12  # of the power series that are summed
_FIRST_BITS, _SHARP_BITS = 88, 61  # of precision; of relative accuracy that a float64 needs
_UNIT, _EXP = Interval(-1.0, 1.0), FUNCTIONS["exp"]


def _horner(coefficients: list[Any], x: Interval) -> Interval:
    """A polynomial, from its highest coefficient down."""
    return reduce(lambda total, c: total * x + c, coefficients, ZERO)


def _erfinv_ball(x: Any) -> Any:
    spend(60)
    return x.erfinv()


def _erfinv_slope(_: Jet, y: Jet) -> Jet:
    spend((y.order + 1) ** 2 * (200 + y[0].lo.size / 3) + 12 * y[0].lo.size)
    return _EXP.expand(y**2) / GAUSS


def _lambert_ball(x: Any) -> Any:
    spend(30)
    return arb(-1) if x <= BRANCH_POINT else x.lambertw()


class _Lambert(Function):
    """The rising W with W·exp(W) = x. From `BRANCH_POINT` up to −1/e it is taken to be −1.

    With s = 1 + W, its nth derivative is (exp(−W)/s)ⁿ·pₙ(s)/sⁿ⁻¹, where p₁ = 1 and, by
    differentiating that, pₙ₊₁ = s·pₙ′ − (n·s + 2n − 1)·pₙ. The first factor is taken into the
    argument's jet, so that no power of a huge argument overflows.
    """

    @quiet
    def expand(self, x: Jet) -> Jet:
        value = self.enclose(x[0])
        if not x.terms[1:]:
            return Jet([value], x.order)
        inverse, series, p = ONE / (value + 1), [value], [1]
        for n in range(1, x.order + 1):
            series.append(_horner([fmpq(c, math.factorial(n)) for c in p], inverse))
            pairs = enumerate(zip([*p, 0], [0, *p], strict=True))
            p = [(i - 2 * n + 1) * same - n * lower for i, (same, lower) in pairs]
        scaled = x * (_EXP.enclose(-value) * inverse)
        return scaled.compose(series).rough_where(x[0].lo <= BRANCH_POINT)


def _log_gamma_at(x: float, count: int) -> list[Any]:
    """Taylor coefficients of log|Γ|. Below 0 they come from Γ(x)·Γ(1 − x) = π/sin(πx)."""
    spend(40 + 20 * count)
    t = arb_series([x, 1], prec=count)
    if x > 0:
        series = t.lgamma()
    elif x == math.floor(x):
        return [arb.nan()] * count
    else:
        sine = t.sin_pi() * (-1) ** (math.floor(x) % 2)
        series = arb.pi().log() - sine.log() - (1 - t).lgamma()
    # python-flint cuts a series short at a limit of its own, and then gives zeros.
    return [series[k] if k < series.prec else arb.nan() for k in range(count)]


def _spans_pole(x: Interval) -> Any:
    """Whether one of 0, −1, −2, … may lie strictly inside. Past 2⁵³, adding 1 would round."""
    return (x.lo < 0) & (np.ceil(x.hi) - np.floor(x.lo) > 1)


def _log_gamma(x: Interval, order: int) -> Jet:
    """log|Γ|, whose coefficient k ≥ 2 is (−1)ᵏ·Σⱼ(x + j)⁻ᵏ/k over j ≥ 0.

    For an even k that is positive. So between poles each odd coefficient rises, and each even one,
    the value too, is convex: greatest at an end, and above its tangents at both ends.
    """
    count = order // 2 * 2 + 2
    at = cache(lambda point: _log_gamma_at(point, count))
    width, terms = Interval(x.hi) - x.lo, []
    for k in range(0, count, 2):
        even = x.at_ends(lambda ball, k=k: at(float(ball))[k])  # type: ignore[misc]
        odd = x.at_ends(lambda ball, k=k: at(float(ball))[k + 1])  # type: ignore[misc]
        fall = Interval(np.minimum(odd.lo[0], 0.0), 0.0), Interval(0.0, np.maximum(odd.hi[1], 0.0))
        tangents = even[0] + fall[0] * width * (k + 1), even[1] - fall[1] * width * (k + 1)
        least = 0.0 if k else np.where(x.lo >= 0, _LEAST_LOG_GAMMA, -np.inf)
        lo = np.maximum(np.maximum(tangents[0].lo, tangents[1].lo), least)
        terms += [Interval(lo, even.hi.max(axis=0)), Interval(odd.lo[0], odd.hi[1])]
    return Jet(terms, order).rough_where(_spans_pole(x), start=0)


def _gamma(x: Interval, order: int) -> Jet:
    """Γ is negative on (−1, 0), and changes its sign at each pole."""
    is_negative = (x.lo < 0) & (np.floor(x.lo) % 2 == 1)
    size = _EXP.expand(_log_gamma(x, order))
    signed = [(-term).where(is_negative, term) for term in size.terms]
    return Jet(signed, order).rough_where(_spans_pole(x), start=0)


class _WithPoles(BySeries):
    """A function that is defined but at 0, −1, −2, …"""

    def may_be_undefined(self, x: Interval) -> Any:
        return np.ceil(x.lo) <= np.minimum(x.hi, 0.0)


@lru_cache(2**14)
def _bessel_at(kind: str, nu: Exact, x: float) -> tuple[Any, float]:
    """A ball around the value, and the work that it counts as, whether or not it was kept.

    Arb sums an asymptotic series where 2x is past the precision, and elsewhere a power series, in
    which Y loses about 1.5·x bits to cancellation and K twice that. Larger orders may lose more, so
    the precision doubles until the value is sharp. One that stays wide still holds. Half of
    the bits should survive, since Arb otherwise turns to a slow quadrature.
    """
    lost = {"y": 1.5, "k": 3.0}.get(kind, 0.0) * x if 2 * x <= _FIRST_BITS else 0.0
    steps = 0.0
    for doublings in range(5):
        bits = int(max(_FIRST_BITS + lost, 2.2 * lost)) << doublings
        steps += (60 if kind in "ji" else 150) * (1 + float(abs(nu)) / 10) * (bits / 100) ** 1.5
        with precision(bits):
            value = getattr(arb(x), f"bessel_{kind}")(nu)
        if value.rel_accuracy_bits() >= _SHARP_BITS:
            break
    return value, steps


@dataclass(frozen=True)
class _Bessel:
    """The function C of a `kind` (j, y, i or k) and an order ν, on cells.

    For x > 0, u = C(ν, x) and v = C(ν + 1, x) satisfy (DLMF 10.6.2 and 10.29.2)

        u′ = ν·u/x + a·v,    v′ = −(ν + 1)·v/x + b·u,

    where (a, b) is (−1, 1) for J and Y, (1, 1) for I, and (−1, −1) for K. So enclosures of u and v
    on a cell give all their Taylor coefficients there.
    """

    kind: str
    nu: Exact

    def at(self, shift: int, point: Any) -> Any:
        """u (0) or v (1) at a ball that is one float."""
        value, steps = _bessel_at(self.kind, self.nu + shift, float(point))
        spend(steps)
        return value

    def _next(self, x: Interval, us: list[Interval], vs: list[Interval]) -> list[Interval]:
        """The next Taylor coefficients of u and v, from the equations times x."""
        k = len(us) - 1
        a, b = 1 if self.kind == "i" else -1, -1 if self.kind == "k" else 1
        u_before, v_before = (us[-2], vs[-2]) if k else (ZERO, ZERO)
        return [
            ((us[k] * (self.nu - k) + v_before * a) / x + vs[k] * a) * fmpq(1, k + 1),
            ((vs[k] * (-self.nu - 1 - k) + u_before * b) / x + us[k] * b) * fmpq(1, k + 1),
        ]

    def _jet(self, x: Interval, u: Interval, v: Interval, order: int) -> Jet:
        spend((order + 3) * (600 + x.lo.size))
        us, vs = [u], [v]
        for _ in range(order):
            u, v = self._next(x, us, vs)
            us, vs = [*us, u], [*vs, v]
        return Jet(us, order).rough_where(x.lo <= 0)

    def monotone(self, x: Interval, order: int) -> Jet:
        """On cells where u and v both rise, or for K both fall. All but Y are then ≥ 0."""
        shape = "falling" if self.kind == "k" else "rising"
        image = ENTIRE if self.kind == "y" else NON_NEGATIVE

        def enclosed(shift: int) -> Interval:
            return Function(partial(self.at, shift), None, shape, image=image).enclose(x)

        return self._jet(x, enclosed(0), enclosed(1) if order else ENTIRE, order)

    def from_middle(self, x: Interval, order: int) -> Jet:
        """On any cells with x ≥ 0, from the values at their middles.

        By the equations, log √(u² + v²) has a slope of at most (|ν| + 1)/x + |a + b|/2 in size.
        That bounds u and v on the cell, and so their slopes, and the mean value theorem then
        narrows the bounds. For ν ≥ 0, |J| ≤ 1 besides (DLMF 10.14.1).
        """
        middle = Interval(x.middle)
        centres = [middle.at_ends(partial(self.at, shift))[0] for shift in (0, 1)]
        step = x - middle
        size = (abs(centres[0]) + abs(centres[1])) * (x / x) ** (int(abs(self.nu).ceil()) + 1)
        size = size * _EXP.enclose(abs(step)) if self.kind in "ik" else size
        u = v = Interval(-size.magnitude, size.magnitude).clip(
            _UNIT if self.kind == "j" and self.nu >= 0 else ENTIRE
        )
        for _ in range(3):
            slopes = self._next(x, [u], [v])
            u, v = u.clip(centres[0] + slopes[0] * step), v.clip(centres[1] + slopes[1] * step)
        return self._jet(x, u, v, order)

    def near_zero(self, x: Interval, order: int) -> Jet:
        """J or I of a whole order n ≥ 0, for |x| ≤ 1, from Σₘ(∓1)ᵐ·(x/2)ⁿ⁺²ᵐ/(m!·(n + m)!)."""
        spend((order + 3) * (600 + 2 * x.lo.size))
        powers, table = _power_series(self.kind, int(self.nu), order)
        sums = _horner([table[i] for i in reversed(range(_BESSEL_TERMS + 1))], x**2)
        return Jet([sums[k] * x**power for k, power in enumerate(powers)], order)


@lru_cache(256)
def _power_series(kind: str, n: int, order: int) -> tuple[list[int], Interval]:
    """Coefficient k of J or I is x^powers[k]·Σᵢ table[i, k]·x²ⁱ, for |x| ≤ 1.

    The last row holds the whole tail. There m ≥ 12 and the power of x is at least 24, so a term is
    at most (1 + k/25)²/(4·13²) of the one before. That is under a half for any k below 400.
    """
    firsts = [max(0, (k - n + 1) // 2) for k in range(order + 1)]  # earlier terms have no part
    ends = np.empty((2, _BESSEL_TERMS + 1, order + 1, 1))
    for i, k in np.ndindex(ends.shape[1:3]):
        m = firsts[k] + i
        top = (-1 if kind == "j" else 1) ** m * math.comb(n + 2 * m, k)
        term = Interval.of(fmpq(top, 2 ** (n + 2 * m) * math.factorial(m) * math.factorial(n + m)))
        term = term * Interval(-2.0, 2.0) if i == _BESSEL_TERMS else term
        ends[:, i, k, 0] = term.lo, term.hi
    return [n + 2 * m - k for k, m in enumerate(firsts)], Interval(*ends)


def _mirrored(series: Series, parity: int, x: Interval, order: int) -> Jet:
    jet = series(-x, order)
    return Jet([jet[k] * (parity * (-1) ** k) for k in range(order + 1)], order)


@lru_cache(256)
def _bessel(kind: str, nu: Exact) -> Function:
    """J and I of a whole order are defined everywhere, of any other order ν > 0 for x ≥ 0, and all
    the rest for x > 0.

    K is even in ν, as I is in a whole order n, while J and Y change by (−1)ⁿ. For ν ≥ 0, K falls
    and I rises throughout (DLMF 10.37). J rises up to ν, and Y up to its first zero, which lies
    past ν and past 0.89 (DLMF 10.21.3, 10.21(iv)).
    """
    if abs(nu) > MAX_BESSEL_ORDER:
        raise BadFile(f"the order of bessel{kind} is too large; keep it within ±{MAX_BESSEL_ORDER}")
    is_whole = nu.q == 1
    sign = -1 if is_whole and nu < 0 and kind in "jy" and nu.p % 2 else 1
    nu = abs(nu) if is_whole or kind == "k" else nu
    bessel, is_entire = _Bessel(kind, nu), is_whole and kind in "ji"
    start, below_nu = float(is_entire), float(Interval.of(nu).lo)
    turn = 0.0 if nu < 0 else {"j": below_nu, "y": max(below_nu, 0.89)}.get(kind, math.inf)
    parts: list[tuple[Interval, Series]] = []
    if turn > start:
        parts.append((Interval(start, turn), bessel.monotone))
    if turn < math.inf:
        parts.append((Interval(max(start, turn), math.inf), bessel.from_middle))
    parity = (-1) ** int(nu) if is_entire else 0
    if is_entire:
        parts += [(-part, partial(_mirrored, series, parity)) for part, series in parts]
        parts.append((_UNIT, bessel.near_zero))
    return BySeries(
        lambda x: getattr(x, f"bessel_{kind}")(nu) * sign,
        None,
        domain=ENTIRE if is_entire else NON_NEGATIVE,
        parity=parity,
        is_open=not is_entire and (kind in "yk" or nu < 0),
        series=lambda x, order: by_parts(parts, x, order) * sign,
    )


_ERFINV = Function(_erfinv_ball, _erfinv_slope, domain=_UNIT, parity=-1, is_open=True)
_LAMBERT = _Lambert(
    _lambert_ball, None, domain=Interval(BRANCH_POINT, math.inf), image=Interval(-1.0, math.inf)
)
_GAMMA = _WithPoles(arb.gamma, None, series=_gamma)
_LOG_GAMMA = _WithPoles(
    lambda x: x.lgamma() if x > 0 else abs(x.gamma()).log(), None, series=_log_gamma
)

# Each makes a function from a node's numbers: a Bessel function's order, or none.
FAMILIES: dict[str, Callable[..., Function]] = {
    "erfinv": lambda: _ERFINV,
    "lambertw": lambda: _LAMBERT,
    "gamma": lambda: _GAMMA,
    "lgamma": lambda: _LOG_GAMMA,
    **{f"bessel{kind}": partial(_bessel, kind) for kind in "jyik"},
}
