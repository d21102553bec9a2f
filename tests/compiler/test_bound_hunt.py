"""Compile random requests, and hunt for a point where a certificate is wrong.

A draw depends on its seed alone. For a long run, set NETWRIGHT_HUNT_DRAWS to the number of draws
and NETWRIGHT_HUNT_START to the first seed.
"""

import itertools
import os
import random
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
from oracles import (
    FUNCTION_NAMES,
    ORDERS,
    Reference,
    Undefined,
    mp,
    run_onnx,
    sums_by_matrices,
    sums_in_order,
)

import netwright
from netwright import constructions

START = int(os.environ.get("NETWRIGHT_HUNT_START", 0))
SEEDS = range(START, START + int(os.environ.get("NETWRIGHT_HUNT_DRAWS", 44)))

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
    tol: float
    dtype: str = "float64"
    depth: int | None = None
    width: int | None = None
    minimize: str = "units"

    def compile(self):
        """The network, checked against every part of the request."""
        limits = {"depth": self.depth, "width": self.width, "minimize": self.minimize}
        net = netwright.compile(list(self.formulas), self.box, self.tol, dtype=self.dtype, **limits)
        assert net.certificate.formulas == self.formulas
        assert net.certificate.domain == self.box
        assert net.certificate.error_bound <= self.tol
        assert net.dtype == self.dtype
        assert net.depth <= (self.depth or net.depth)
        assert net.width <= (self.width or net.width)
        return net


def spread(box, count, rng):
    """Every corner, then points on faces, near faces, near zero and anywhere."""
    lo, hi = np.array(list(box.values()), float).T
    shares = rng.uniform(size=(count, len(box)))
    kind = rng.uniform(size=shares.shape) * np.linspace(1, 4, count)[:, None]
    near = 10 ** rng.uniform(-17, -1, shares.shape)
    shares = np.select(
        [kind < 0.4, kind < 0.6], [shares.round(), abs(shares.round() - near)], shares
    )
    points = lo * (1 - shares) + hi * shares
    points = np.where(kind < 0.1, near * rng.integers(-1, 2, shares.shape) * (hi - lo), points)
    return np.clip([*itertools.product(*box.values()), *points], lo, hi)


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

    def idiom(self, part):
        parts = {name: self.within(part(), -6, 6) for name in "ABC"}
        parts |= {name: self.within(part(), 0.25, 3) for name in "PQ"}
        parts["k"] = self.pick(*COEFFICIENTS)
        return re.sub(r"\b[ABCPQk]\b", lambda match: parts[match[0]], self.pick(*IDIOMS))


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


def near_knots(net, points, rng):
    """Pairs of points as close as bisection gets, between which some unit switches."""

    def pattern(at):
        return np.hstack(sums_by_matrices(net.layers, at)) > 0

    a, b = rng.choice(points, (2, 48))
    start, index = pattern(a), np.arange(len(a))
    unit = ((start != pattern(b)) * rng.uniform(size=start.shape)).argmax(axis=1)
    for _ in range(50):
        middle = a / 2 + b / 2
        same = (pattern(middle) == start)[index, unit, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    return np.vstack([a, b])


def suspects(net, references, rng):
    """Many points of the box, and the few among them where the error looks largest."""
    box, bounds = net.certificate.domain, net.certificate.error_bounds
    lo, hi = np.array(list(box.values())).T

    def badness(at):
        wanted = np.column_stack([reference.rough(at) for reference in references])
        with np.errstate(all="ignore"):
            return np.nan_to_num(abs(net(at) - wanted) / bounds).max(axis=1)

    points = spread(box, 3000, rng)
    knots = np.clip(near_knots(net, points, rng), lo, hi)
    points = np.vstack([points, knots])
    worst = points[np.argsort(-badness(points))[:12]]
    for radius in np.geomspace(0.1, 1e-9, 24):
        steps = rng.normal(size=(len(worst), 24, len(box))) * radius * (hi - lo)
        steps[:, 0] = 0
        tries = np.clip(worst[:, None] + steps, lo, hi)
        best = badness(tries.reshape(-1, len(box))).reshape(len(worst), -1).argmax(axis=1)
        worst = tries[np.arange(len(worst)), best]
    return points, np.vstack([worst, points[: 2 ** len(box) + 12], knots[::8]])


def hunt(net, folder):
    """The largest share of its bound that an output is seen to use; AssertionError past 1."""
    certificate = net.certificate
    references = [Reference(text, certificate.domain) for text in certificate.formulas]
    many, few = suspects(net, references, np.random.default_rng(0))

    wanted = {}
    for i, point in enumerate(few):
        try:
            wanted[i] = [reference.precise(point) for reference in references]
        except Undefined:
            assert certificate.clamped, f"a formula is undefined at {point.tolist()}"
    assert wanted
    few = few[list(wanted)]
    if certificate.clamped:
        many = many[np.isfinite([reference.rough(many) for reference in references]).all(axis=0)]

    netwright.save(net, folder / "net.onnx")
    runs = {order: sums_in_order(net.layers, few, order) for order in ORDERS}
    outputs = {order: sums[-1] for order, sums in runs.items()}
    outputs["kernel"] = net(few)
    outputs["onnxruntime"] = run_onnx(folder / "net.onnx", few.astype(net.dtype))
    share = 0.0
    for way, rows in outputs.items():
        for point, row, values in zip(few, rows.tolist(), wanted.values(), strict=True):
            for got, value, bound in zip(row, values, certificate.error_bounds, strict=True):
                error = abs(got - value) - mp.ldexp(abs(value), -300)  # mpmath's own rounding
                assert error <= bound, (
                    f"an output errs by {float(error)}, past {bound}, at {point.tolist()} ({way})"
                )
                share = max(share, float(error / bound) if bound else 0.0)

    for way, sums in (runs | {"matrices": sums_by_matrices(net.layers, many)}).items():
        for k, (values, bounds) in enumerate(zip(sums[:-1], certificate.unit_bounds, strict=True)):
            inside = (bounds[:, 0] <= values) & (values <= bounds[:, 1])
            assert inside.all(), f"a unit of layer {k} leaves its bounds ({way})"
    return share


@pytest.mark.parametrize("first", SEEDS[::30])
def test_no_point_breaks_a_random_certificate(first, tmp_path):
    seeds, shares = range(first, min(first + 30, SEEDS.stop)), []
    for seed in seeds:
        request = draw(seed)
        try:
            shares.append(hunt(request.compile(), tmp_path))
        except netwright.NetwrightError:
            continue
        except Exception as failure:
            failure.add_note(f"seed {seed}: {request}")
            raise

    assert len(shares) >= 0.7 * len(seeds) - 1, "too few draws compile"
    assert np.median(shares) > 0.5, "the hunt comes nowhere near the bounds"


def test_the_draws_use_every_function():
    text = " ".join(formula for seed in range(600) for formula in draw(seed).formulas)

    assert sorted(set(re.findall(r"(\w+)\(", text))) == FUNCTION_NAMES


UNIT = (0.0, 1.0)
TRAPS = {
    "a shared sum with a common factor": Request(
        ("(2*x^2+2*y)*z + (2*x^2+2*y) + (2*x^2+2*y)*w",), dict.fromkeys("xyzw", UNIT), 1e-4
    ),
    "a root of an even power": Request(
        ("(x^2)^(1/2)*(y^6)^(1/2)",), {"x": (-1, 2), "y": (-2, 1)}, 1e-4
    ),
    "an edge touched along a line": Request(
        ("sqrt(x^2 - 2*x*y + y^2)",), {"x": UNIT, "y": UNIT}, 1e-2
    ),
    "a base that reaches zero": Request(("x^y",), {"x": UNIT, "y": (0.5, 2)}, 1e-3),
    "an error that underflows on the way": Request(
        ("x*y/d",), {"x": (-1e30, 1e30), "y": (-1e28, 1e28), "d": (1e200, 2e200)}, 1e-140
    ),
    "a narrow spike": Request(("x + exp(-1e8*(x - 0.3137)^2)",), {"x": UNIT}, 1e-3),
    "ends that float32 rounds": Request(("sqrt(x - 0.1)",), {"x": (0.1, 0.7)}, 1e-2, "float32"),
    "a fine root from zero": Request(("sqrt(x)",), {"x": UNIT}, 1e-9),
    "a fine length through zero": Request(("hypot(x, y)",), {"x": (-1, 2), "y": (-2, 1)}, 1e-9),
    "stages split to fit a width": Request(("sqrt(x*y)",), {"x": UNIT, "y": UNIT}, 1e-3, width=5),
}


@pytest.mark.parametrize("name", TRAPS)
def test_no_point_breaks_a_certificate_that_is_easy_to_get_wrong(name, tmp_path):
    hunt(TRAPS[name].compile(), tmp_path)


@pytest.mark.parametrize("levels", [0, 1, 5])
@pytest.mark.parametrize("x", [(-10, 10), (0.5, 3)])
def test_no_point_breaks_a_classic_construction(levels, x, tmp_path):
    hunt(constructions.product(levels, x, (-3, 0.5)), tmp_path)
    hunt(constructions.quotient(levels, x, (-3, -0.5)), tmp_path)
    hunt(constructions.polynomial([0.5, 0, 0, 1], levels, x), tmp_path)


@pytest.fixture(scope="module", params=["float64", "float32"])
def sound(request):
    return netwright.compile("sin(3*x)*y", {"x": (-1, 2), "y": UNIT}, 1e-3, dtype=request.param)


def test_the_hunt_finds_a_damaged_weight(sound, tmp_path):
    last = sound.layers[-1]
    layers = (*sound.layers[:-1], replace(last, weight=last.weight * 1.002))
    damaged = replace(sound, layers=layers, certificate=replace(sound.certificate))  # unbound

    assert hunt(sound, tmp_path) <= 1
    with pytest.raises(AssertionError, match="an output errs"):
        hunt(damaged, tmp_path)


def test_the_hunt_finds_a_bound_that_is_slightly_too_small(sound, tmp_path):
    used = hunt(sound, tmp_path) * sound.certificate.error_bound
    certificate = replace(sound.certificate, error_bounds=(0.98 * used,))

    with pytest.raises(AssertionError, match="an output errs"):
        hunt(replace(sound, certificate=certificate), tmp_path)


def test_the_hunt_finds_a_unit_bound_that_is_too_narrow(sound, tmp_path):
    bounds = [layer.copy() for layer in sound.certificate.unit_bounds]
    bounds[1][0, 1] = bounds[1][0].mean()
    certificate = replace(sound.certificate, unit_bounds=tuple(bounds))

    with pytest.raises(AssertionError, match="a unit of layer 1"):
        hunt(replace(sound, certificate=certificate), tmp_path)
