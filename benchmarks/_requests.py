"""Random requests to compile. A draw depends on its seed alone."""

import itertools
import math
import random
import re
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
from _hunt import Reference, spread

import netwright

# A function is listed under a range in which it is tame. An edge of its domain may be an end.
TAME = {
    (-3, 3): "exp expm1 sinh cosh sech tanh asinh atan erf erfc sigmoid abs relu",
    (-20, 20): "sin cos tanh atan sigmoid abs relu",
    (0.125, 8): "log ln log2 log10 log1p sqrt coth csch acot acsch",
    (0, 4): "sqrt",
    (-1, 1): "asin acos",
    (-0.875, 0.875): "atanh tan sec",
    (0.25, 2.75): "cot csc",
    (1, 5): "acosh asec acsc",
    (1.125, 5): "acoth",
    (0.125, 1): "asech",
}
HOMES = [(name, span) for span, names in TAME.items() for name in names.split()]
COEFFICIENTS = ("2", "3", "0.5", "0.1", "7", "1.25", "(-1)", "(-2)", "(-0.3)", "pi", "e", "sqrt(2)")

# Shapes that the compiler rewrites, or builds in a special way. P and Q are positive.
IDIOMS = (
    "A*B + A*C + A",
    "A*B - k*A/P",
    "A/P + B/P + k/P",
    "(k*A + k*B)*C + (k*A + k*B) + (k*A + k*B)*P",
    "(2*A*B + 2*sin(C))*A + (2*A*B + 2*sin(C)) + (2*A*B + 2*sin(C))*tanh(B)",
    "(k*A^2 + B)^2 - (k*A^2 + B)*C",
    "A^2 + k*A*B + B^2",
    "(A + k)*(B - A) + (A - B)^2 + B*C",
    "A*B/P",
    "A^2/(-P)",
    "(A*B)^2*A",
    "A*B*sin(A*B)",
    "P^1.5*Q^-2*k",
    "sqrt(P*Q)/P",
    "(P/Q)^(1/3)*Q",
    "P^(1/2)*A + P^(3/2)*B",
    "exp(sin(A))^2*exp(-P)/exp(cos(B))",
    "exp(log(P))*log(exp(tanh(A)))",
    "sqrt(A^2)",
    "(A^2*B^4)^(1/2)",
    "(A^2)^(3/2)",
    "abs(A)^2*abs(B)^3",
    "sqrt(abs(A))",
    "sqrt(relu(A))*B",
    "abs(A)^1.5 + k*sqrt(abs(A*B))",
    "hypot(A, B, relu(C))",
    "pow(A^2, Q)",
    "sqrt(A^2 + 2*B^2 + 0.5)",
    "(A^2 + B^2)^(3/2)",
    "A/sqrt(A^2 + P^2)",
    "A/(1 + A^2)",
    "sqrt(1 - sin(A)^2)",
    "acos(cos(A))",
    "max(A, B) - min(A, k*B)",
    "abs(abs(A) - P)",
    "A - A + B*P/P",
    "P^Q",
    "pow(sin(A)^2, Q)",
    "log(P, 1 + Q)",
)


@dataclass(frozen=True)
class Request:
    formulas: tuple[str, ...]
    box: dict[str, tuple[float, float]]
    tol: float | tuple[float, ...] | None
    dtype: str = "float64"
    depth: int | None = None
    width: int | None = None
    minimize: str = "units"
    side: str | None = None
    rtol: float | None = None
    where: tuple[str, ...] = ()

    @property
    def options(self):
        names = ("dtype", "depth", "width", "minimize", "side", "rtol", "where")
        return {name: getattr(self, name) for name in names}

    def compile(self):
        """The network, checked against every part of the request."""
        net = netwright.compile(list(self.formulas), self.box, self.tol, **self.options)
        assert net.certificate.formulas == self.formulas
        assert net.certificate.domain == self.box
        assert self.rtol or np.all(np.array(net.certificate.error_bounds) <= self.tol)
        assert (net.certificate.side, net.certificate.rtol) == (self.side, self.rtol)
        assert net.dtype == self.dtype
        assert net.depth <= (self.depth or net.depth)
        assert net.width <= (self.width or net.width)
        return net

    def __str__(self):
        """The call that repeats it."""
        given = {k: v for k, v in self.options.items() if v != getattr(Request, k)}
        options = "".join(f", {name}={value!r}" for name, value in given.items())
        return f"netwright.compile({list(self.formulas)}, {self.box}, {self.tol}{options})"


class Author:
    """Writes random formulas, most of which are defined and of moderate size on a random box."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.box = {name: self.range() for name in "xyzw"[: self.pick(1, 1, 2, 2, 2, 3, 3, 4)]}
        self.points = spread(self.box, 400, np.random.default_rng(seed))
        self.written = []

    def pick(self, *options):
        return self.random.choice(options)

    def range(self):
        a, b = sorted(round(self.random.uniform(-4, 4), 2) for _ in range(2))
        far = self.pick(-1000.0, 37.0, 1e4)
        narrow = (a, a + self.pick(1e-2, 1e-5, 1e-9))
        wide = self.pick((-50.0, 80.0), (0.0, 1000.0), (1e-3, 100.0))
        edges = self.pick((0.0, 1.0), (-1.0, 1.0), (1.0, 5.0), (-2.0, 0.0), (0.1, 0.7))
        return self.pick(*[(a, b), edges] * 5, narrow, wide, (far, far + b - a), (a, a))

    def seen(self, text):
        values = Reference(text, self.box).rough(self.points)
        values = values[np.isfinite(values)]
        return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)

    def within(self, text, lo, hi):
        """`text`, moved and shrunk if it is not seen to stay in [lo, hi]."""
        least, most = self.seen(text)
        if lo <= least and most <= hi:
            return text
        scale = float(f"{min(1, 0.6 * (hi - lo) / max(most - least, 1e-9)):.1e}")
        if lo <= least * scale and most * scale <= hi:
            return f"({scale}*{text})"
        return f"({scale}*{text} + {(lo + hi) / 2 - scale * (least + most) / 2:.2f})"

    def formula(self, depth):
        if self.written and self.random.random() < 0.15:
            return self.pick(*self.written)
        if depth <= 0:
            return self.pick(*self.box)
        write = self.pick(
            *[self.call, self.idiom] * 3, *[self.arithmetic] * 2, self.power, self.kink
        )
        self.written.append(f"({write(lambda: self.formula(depth - self.pick(1, 1, 2)))})")
        return self.written[-1]

    def call(self, part):
        name, span = self.pick(*HOMES)
        return f"{name}({self.within(part(), *span)})"

    def arithmetic(self, part):
        a, b, k = part(), part(), self.pick(*COEFFICIENTS)
        divisor = self.within(b, *self.pick((0.25, 6), (-6, -0.25)))
        return self.pick(f"{a} + {k}*{b}", f"{k}*{a} - {b} + 1", f"{a}*{b}", f"{a}/{divisor}")

    def power(self, part):
        exponents, span = self.pick(
            (("2", "3", "4", "5"), (-4, 4)),
            (("-1", "-2", "-3"), (-5, -0.25)),
            (("0.5", "(1/3)", "1.5", "2.5", "pi"), (0, 6)),
            (("-1", "-0.5", "-1.7"), (0.25, 6)),
        )
        return f"{self.within(part(), *span)}^{self.pick(*exponents)}"

    def kink(self, part):
        args = [part(), *(self.pick(part(), part(), "0.5") for _ in range(self.pick(1, 1, 2)))]
        return f"{self.pick('max', 'min', 'hypot')}({', '.join(args)})"

    def idiom(self, part, shapes=IDIOMS):
        parts = {name: self.within(part(), -6, 6) for name in "ABC"}
        parts |= {name: self.within(part(), 0.25, 3) for name in "PQ"}
        parts["k"] = self.pick(*COEFFICIENTS)
        shape = self.pick(*shapes)
        parts |= {name: self.stretched(part(), 8) for name in "UV" if name in shape}
        return re.sub(r"\b[ABCPQUVk]\b", lambda match: parts[match[0]], shape)

    def stretched(self, text, length):
        least, most = self.seen(text)
        return f"({length / max(most - least, 1e-3):.2g}*({text} - ({least:.9g})))"


def draw(seed):
    author = Author(seed)
    depths = [author.pick(1, 2, 2, 3)] if author.random.random() < 0.75 else [2, 1, 1]
    formulas = tuple(author.formula(depth) for depth in depths)
    dtype = author.pick("float64", "float64", "float32")
    depth, width = author.pick(
        *[(None, None)] * 4,
        (author.pick(1, 2, 3, 4) if len(author.box) == 1 else author.pick(8, 12, 16), None),
        (None, len(author.box) + len(formulas) + author.pick(4, 6, 10)),
        author.pick((None, 16), (24, 32)),
    )
    minimize = author.pick("units", "units", "units", "switching", "depth")
    # The finest tolerances leave a fair share of the bound to rounding.
    digits = author.pick((0.5, 6), (0.5, 6), (0.5, 6), (0.5, 11), (8.5, 9.5))
    if dtype == "float32" or (depth or 5) < 5 or minimize == "depth":
        digits = (0.5, 4.5)
    size = max(hi - lo + 0.02 * max(-lo, hi) for lo, hi in map(author.seen, formulas)) or 1.0
    tol = float(f"{size * 10 ** -author.random.uniform(*digits):.1e}")
    return Request(formulas, author.box, tol, dtype, depth, width, minimize)


# Shapes that take a route of their own under a relative tolerance: a code, or two rays.
# U and V fill the range from 0 to 8.
WIDE = ("exp(U + V)", "-exp(2*U - V/2)", "k*exp(-U - V)")
RAYS = ("abs(x)", "k*x", "max(x, k*x)", "relu(x) - k*abs(x)")
# Shapes that take no spline, which is the slowest gadget to design.
PLAIN = (
    "max(A, B) - min(A, k*B)",
    "abs(abs(A) - P)",
    "relu(A - B) + k*C",
    "k*A*B + C",
    "abs(A)*max(B, C)",
    "A*B/P",
    "hypot(A, k*B)",
    "(A - k*B)^2",
    "k*A^2/P - B",
    "max(A*B, C)",
    "sqrt(P + Q)",
)
# Shapes that are folded, by their period or their symmetry.
FOLDED = ("sin(3*U)", "k*cos(2*U + k)", "tanh(U - 4)", "atan(2*U - 7)", "exp(-(U - 3)^2)")


def draw_small(seed):
    """A request that is quick to compile, with any of the options."""
    author = Author(seed)
    pick, chance = author.pick, author.random.random
    depths = [pick(*[1] * 6, 2)] if chance() < 0.95 else [1, 1]
    is_relative, shapes = chance() < 0.1, None
    if chance() < (0.16 if is_relative else 0.42):
        shapes = pick(WIDE, RAYS, RAYS) if is_relative else pick(*[PLAIN] * 9, FOLDED)
    formulas = tuple(
        author.idiom(lambda: pick(*author.box), shapes) if shapes else author.formula(depth)
        for depth in depths
    )
    dtype, side = pick("float64", "float64", "float32"), pick(*[None] * 6, "upper", "lower")
    is_univariate = all(len(set(re.findall(r"\b[xyzw]\b", text))) < 2 for text in formulas)
    depth, width, minimize = None, None, pick(*["units"] * 24, *["switching"] * 5, "depth")
    if (roll := chance()) < 0.3:
        depth = pick(*[1] * 8, 2, 3) if is_univariate else pick(*[None] * 6, 6, 10)
    elif roll < 0.33:
        width = len(author.box) + len(formulas) + pick(0, 4, 6, 10, 10)
    is_rough = dtype == "float32" or depth or width or is_relative or minimize == "depth"
    digits = (0.7, 3) if is_rough else pick(*[(0.7, 3.5)] * 7, (3.5, 6), (3.5, 6), (6, 9))
    share = float(f"{10 ** -author.random.uniform(*digits):.1e}")
    spans = list(map(author.seen, formulas))
    size = max(hi - lo + 0.02 * max(-lo, hi) for lo, hi in spans) or 1.0
    tol = float(f"{size * share:.1e}")
    if is_relative:
        is_pure = all(lo * hi > 0 for lo, hi in spans) or (shapes is RAYS and not side)
        tol = None if is_pure and chance() < 0.85 else float(f"{tol / 4:.1e}")
    rtol = share if is_relative else None
    return Request(formulas, author.box, tol, dtype, depth, width, minimize, side, rtol)


# Shapes with a limit. Z changes sign or starts at zero, and N starts at zero.
LIMITS = (
    "sin(k*Z)/Z",
    "(1 - cos(Z))/Z^2 + A",
    "Z*P/(exp(Z) - 1)",
    "(1 - exp(-P*Z))/Z",
    "1/Z - 1/sinh(Z)",
    "(P^Z - 1)/Z",
    "log(1 + Z^2*P)/Z",
    "(sqrt(P + Z^2) - sqrt(P))/Z",
    "atan(Z*A)/Z",
    "tanh(Z)/Z*erf(Z)/Z",
    "besselj(1, 3*Z)/Z",
    "N*log(N/P)",
    "N^N + sqrt(N)*log(N)",
    "exp(-P/N)",
    "1/(N^2*(exp(P/N) - 1))",
    "1/(1 + (P/N)^1.5)",
    "(P - Q)/log(P/Q)",
    "(sin(A + Z) - sin(A))/Z",
)
# Shapes with a switch. J is a jump that the tolerance may or may not absorb.
BRANCHES = (
    "where(Z > 0, A + Z*B + J, A + sin(Z))",
    "A if Z <= 0 else A + sqrt(Z) + J*P",
    "if(Z >= 0, log(1 + Z), Z + J)",
    "sign(Z)*(abs(Z)^1.5*P + J)",
    "step(Z)*(Z*A + J) + B",
    "where(A > B, (A - B)^2 + J, 0)",
    "where(Z == 0, 1 + J, sin(Z)/Z)",
    "where(Z > 0, Z*log(Z), 0)",
    "where(abs(Z) < 0.5, Z^2, abs(Z) - 0.25)",
    "where(0 < Z < 0.5, Z*(0.5 - Z), J)",
    "where(Z > 0 and A > 0, Z*A, 0)",
    "where(Z < 0 or not Z < 0.25, 0, sqrt(Z*(0.25 - Z)))",
    "0 if Z < 0 else Z^2 if Z < 0.3 else 0.6*Z - 0.09 + J",
    "(Z > 0)*Z*P + (Z <= 0)*tanh(Z)",
    "where(P > 1, 1/P, P + J)",
    "t = A*B; t = clip(t, -0.5, 1) + sqr(Z); t*P + cbrt(Z)",
)
SPECIAL = (
    "atan2(A, P) + atan2(P, B)",
    "atan2(N, -P)",
    "gamma(P)*exp2(-Q)",
    "lgamma(P) + erfinv(A/7)",
    "lambertw(P) - normpdf(A)",
    "besselj(2, A) + bessely(0, P)",
    "besseli(1, A/2)*besselk(0.5, P)",
    "softplus(5*A) - normcdf(B)",
    "logaddexp(3*A, B)",
    "solve(s^3 + P*s = A, s, -3, 3)",
    "s = solve(s + 0.4*sin(s) = A, s, -8, 8); s*P",
    "exp(4*A)/(exp(4*A) + exp(3*B))",
    "log(exp(5*A) + exp(5*B))",
    "(P^12 + Q^12)^(1/12)",
    "N^4/(P^4/100 + N^4)",
)


def draw_written(seed):
    """A request with branches, limits, special functions, equations or conditions."""
    author = Author(seed)
    pick, chance = author.pick, author.random.random
    box = author.box = {
        name: pick((0, 1), (-1, 1), (1, 5), (-2, 0.5), (0.25, 0.75))
        for name in list(author.box)[:3]
    }
    author.points = spread(box, 400, np.random.default_rng(seed))
    share, formulas = 10 ** -author.random.uniform(1.5, 4), []
    for _ in range(pick(1, 1, 1, 1, 2)):
        (name, (lo, hi)), other = pick(*box.items()), pick(*box)
        zero = pick(lo, hi, round(author.random.uniform(lo, hi), 2), (lo + hi) / 2)
        shape = pick(*pick(LIMITS, BRANCHES, BRANCHES, SPECIAL))
        crossing = (
            f"({name} - {other})" if other != name and chance() < 0.3 else f"({name} - {zero})"
        )
        parts = {"Z": crossing, "N": pick(f"({name} - {lo})", f"({hi} - {name})")}
        parts["J"] = f"{share * pick(0, 0.01, 0.3, -0.8, 5):.2g}"
        shape = re.sub(r"\b[ZNJ]\b", lambda match, parts=parts: f"({parts[match[0]]})", shape)
        formulas.append(author.idiom(lambda: author.formula(pick(0, 0, 0, 1)), [shape]))
    where, (x, y) = (), [*box, *box][:2]
    if chance() < 0.25:
        left = pick(f"{x} + {y}", f"{x}^2 + {y}^2", f"{x}*{y}", f"exp({x}) - {y}/2")
        where = (f"{left} {pick('<=', '>=')} {np.mean(author.seen(left)):.2g}",)
    tols = tuple(float(f"{share * 3**k:.1e}") for k in range(len(formulas)))
    depth = pick(None, None, 1) if len(box) == 1 else None
    dtype, side = pick(*["float64"] * 5, "float32"), pick(*[None] * 6, "upper", "lower")
    tol, rtol = tols if tols[1:] else tols[0], pick(*[None] * 7, 0.01)
    return Request(tuple(formulas), box, tol, dtype, depth, side=side, rtol=rtol, where=where)


def random_formulas(count):
    """Cases like the published ones, without a tolerance. None of them is constant."""
    cases, seeds = [], itertools.count()
    while len(cases) < count:
        author = Author(seed := next(seeds))
        formula = author.formula(author.pick(1, 2, 2))
        lo, hi = author.seen(formula)
        if hi - lo > 1e-3 * max(-lo, hi):
            case = {"formula": formula, "domain": author.box, "range": (lo, hi)}
            cases.append(case | {"name": f"random {seed}"})
    return cases


def within_limits(formula, domain, tol, **limits):
    """The network, or None as soon as the request is refused, without waiting for the advice."""

    def progress(step):
        if step.startswith("not met"):
            raise StopIteration

    with suppress(StopIteration, netwright.UnreachableError, netwright.UndecidedError):
        return netwright.compile(formula, domain, tol, progress=progress, **limits)
    return None


def ridges_only_on_request():
    """At a coarse tolerance one layer would otherwise take the place of the gadgets under test."""
    return patch("netwright.compiler.shallow.ridges._FEWEST", math.inf)
