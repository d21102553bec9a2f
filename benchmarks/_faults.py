"""Faults to plant in the compiler. The checker is left as it is, and must not be misled by any.

A fault alters the arguments or the result of one function, or of a few if the compiler's own
bookkeeping would otherwise repair it. It has fired once each of them was really altered.
"""

import copy
import inspect
import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from _hunt import THOROUGH
from _requests import Request, ridges_only_on_request
from _trials import attempt
from flint import fmpq

from netwright.formula.expr import ONE, add, call
from netwright.formula.parser import Formula
from netwright.rigor.interval import Interval


def are_same(a, b):
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(are_same, a, b))
    if is_dataclass(a):
        return all(are_same(getattr(a, each.name), getattr(b, each.name)) for each in fields(a))
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else repr(a) == repr(b)


class Twist(NamedTuple):
    """`change` takes the result of `target` and then its arguments, and gives another result.

    If it `is_early`, it takes the arguments and gives others.
    """

    target: str
    change: Callable
    is_early: bool = False

    def planted(self, fired):
        owner, name = f"netwright.{self.target}".rsplit(".", 1)
        owner = pkgutil.resolve_name(owner)
        real = getattr(owner, name)

        def noted(right, wrong):
            if not are_same(right, wrong):
                fired.add(self)
            return wrong

        def twisted(*args, **options):
            if self.is_early:
                return real(*noted(args, self.change(*args)), **options)
            result = real(*args, **options)
            result = list(result) if inspect.isgenerator(result) else result
            return noted(result, self.change(result, *args))

        return patch.object(owner, name, twisted)


class Fault:
    def __init__(self, request, *twists):
        self.request, self.twists = request, twists

    def run(self, path):
        """The trial of its request, and whether the fault fired in it."""
        fired = set()
        with ridges_only_on_request(), ExitStack() as stack:
            for twist in self.twists:
                stack.enter_context(twist.planted(fired))
            trial = attempt(self.request, path, effort=THOROUGH)
        return trial, fired == set(self.twists)


def after(target, change):
    return Twist(target, change)


def before(target, change):
    return Twist(target, change, is_early=True)


def ask(*formulas, tol=1e-3, x=(-1.0, 2.0), y=None, z=None, **options):
    box = {name: span for name, span in zip("xyz", (x, y, z), strict=True) if span}
    return Request(formulas, box, tol, **options)


SIGNED, POSITIVE, SLIGHTLY = (-1.0, 1.0), (1.0, 3.0), Fraction(1001, 1000)
PRODUCT = ask("x*y", tol=1e-6, x=SIGNED, y=SIGNED)
QUOTIENT = ask("x*y/z", x=POSITIVE, y=(2.0, 3.0), z=(1.0, 2.0))
RATIO = ask("x^2/(x + y)", tol=1e-4, x=(0.1, 3.0), y=(0.1, 3.0))
SPLINE = ask("exp(x)", tol=1e-5)
LENGTH = ask("hypot(2*x, y)", tol=1e-4, y=SIGNED)
ROOT = ask("sqrt(x)", tol=1e-5, x=(0.0, 1.0))
HINGES = ask("sin(x)", depth=1)
RIDGES = ask("x*y*z", x=SIGNED, y=SIGNED, z=SIGNED, depth=1)
CONE = ask("hypot(x, y)", tol=1e-2, y=SIGNED, depth=1)
TWO_LAYERS = ask("x*sin(9*x)", tol=1e-2, depth=2)
KINKS = ask("+".join(f"abs(x - {k}/13)" for k in range(1, 21)), tol=1e-6)
UPPER = ask("x*y", y=SIGNED, side="upper")
CODE = ask("exp(x + y)", tol=None, x=(0.0, 9.0), y=(0.0, 8.0), rtol=5e-2)

TERMS = " + ".join(f"1/sqrt((x + {k})^2 + (y + {9 - k})^2)" for k in range(10))
LONG = ask(TERMS, tol=2e-5, x=(0.0, 1.0), y=(0.0, 1.0))


def scaled(node, factor=SLIGHTLY):
    return add([(node, factor)])


def planned(kind, change):
    """Each gadget of one kind reads other arguments."""

    def altered(gadget):
        if type(gadget).__name__ == kind and (args := change(gadget.args)) != gadget.args:
            gadget = copy.copy(gadget)
            gadget.args = args
        return gadget

    return after("compiler.deep.plan.Planner.plan", lambda plan, *_: plan and [*map(altered, plan)])


def designed(gadget, key, change):
    """One parameter in the design of a gadget is changed."""
    return after(f"compiler.gadgets.{gadget}.design", lambda r, *_: r | {key: change(r[key])})


def in_two_layers(key, change):
    """One array in the construction of two layers is changed."""
    return after(
        "compiler.gadgets.hinges.construct",
        lambda two, *_: replace(two, **{key: change(getattr(two, key))}),
    )


def times(factor):
    return lambda numbers: (np.array(numbers) * factor).tolist()


def rewritten(name, change):
    """What a rewrite gives is changed, and still put down to its rule."""

    def altered(why, a, b, rule, *others):
        if rule != name:
            return why, a, b, rule, *others
        return why, a, change(a, b), rule, *(change(a, b) if n is b else n for n in others)

    return before("compiler.algebra.Derivations.rule", altered)


def misread(old, new):
    """The compiler works on one formula, and states another."""

    def altered(formulas, texts, box):
        return [
            replace(f, root=Formula.parse(f.text.replace(old, new), box).root) for f in formulas
        ]

    return after("compiler.compile.parse_all", altered)


def narrowed(lo, hi):
    return lo + (hi - lo) / 16, hi - (hi - lo) / 16


def with_ranges_narrowed(record, gadget, witness, signals, *_):
    return record | {"ranges": [[*narrowed(each.lo, each.hi), 0] for each in signals]}


def with_ratios_narrowed(record, *_):
    if "ratios" not in record:
        return record
    return record | {"ratios": [narrowed(*ratio) for ratio in record["ratios"]]}


def last_layer(change):
    def altered(layers, _):
        return *layers[:-1], replace(layers[-1], **change(layers[-1]))

    return after("circuit.assembly.Assembly.layers", altered)


def with_one_unit_tilted(result, *_):
    ((rows, biases), last), places = result
    rows = rows.copy()
    rows[10, 0] *= 1.1
    return [(rows, biases), last], places


def first_of_maximum(result, algebra, op, *args):
    return algebra.why.rule(call(op, *args), args[0], "larger", args[0]) if op == "max" else result


UNCHECKED = after("formula.extension.rewriting.Rewriting.faults", lambda *_: [])
# With these the compiler believes that whatever it has built meets the tolerance.
TRUSTING = after(
    "compiler.deep.prove.Prover.start", lambda v, *_: type(v)(tuple(0.0 for _ in v.bounds), 0.0)
)
TRUSTING_HINGES, TRUSTING_BAND = (
    after(f"compiler.{module}.bisect_gap", lambda c, *_: replace(c, bounds=0 * c.bounds))
    for module in ("shallow.compile", "relative.pieces")
)
TRUSTING_RIDGES = after(
    "compiler.shallow.ridges._Builder._proved", lambda output, *_: replace(output, error=0.0)
)
WRONG_ALIAS = before(
    "compiler.gadgets.exact.Alias.__init__",
    lambda gadget, node, equal, ranges: (gadget, node, scaled(equal), ranges),
)
PARITY = "compiler.algebra._parity_step"

FAULTS = {
    "planner": {
        "a numerator and a divisor change places": Fault(
            QUOTIENT, planned("Product", lambda args: args[::-1])
        ),
        "a product reads one factor twice": Fault(
            PRODUCT, planned("Product", lambda args: (args[0],) * len(args))
        ),
        "the terms of a sum are in the wrong order": Fault(
            ask("2*abs(x) - y", y=SIGNED), planned("Linear", lambda args: args[::-1])
        ),
        "a maximum is planned as an absolute value": Fault(
            ask("max(x, y)", y=SIGNED), planned("Kink", lambda args: args[:1])
        ),
        "two outputs change places": Fault(
            ask("abs(x)", "x*y", y=SIGNED),
            after("compiler.algebra.Algebra.simplify", lambda roots, *_: roots[::-1]),
        ),
        "each gadget is allowed half as much error again": Fault(
            PRODUCT,
            after("compiler.deep.budget.Allowances.take", lambda error, *_: 1.5 * error),
            TRUSTING,
        ),
    },
    "rewrites": {
        "parity: an even term plus an odd one is even": Fault(
            ask("exp(x^2 + x/50)", tol=1e-6, x=SIGNED),
            after(PARITY, lambda p, node, args: 1 if node.op == "add" and 0 not in args else p),
        ),
        "parity: an odd function plus a constant is odd": Fault(
            ask("tanh(x) + sin(x)/9 + 0.001", tol=1e-8, x=(-3.0, 3.0)),
            after(PARITY, lambda p, node, args: -1 if node.op == "add" and -1 in args else p),
        ),
        "parity: exp is even": Fault(
            ask("exp(x)", tol=1e-7, x=SIGNED),
            after(PARITY, lambda p, node, args: 1 if node.op == "exp" else p),
        ),
        "the root of a square is its base": Fault(
            ask("sqrt(x^2)"), after("compiler.algebra.Algebra._size", lambda size, algebra, x: x)
        ),
        "a maximum is its first argument": Fault(
            ask("max(x, y)", y=(-2.0, -0.99)),
            after("compiler.algebra.Algebra.apply", first_of_maximum),
        ),
        "a folded cosine keeps its phase": Fault(
            ask("cos(20*x)", tol=1e-5),
            rewritten("period", lambda a, b: call("sin", call("wave", *a.args))),
        ),
        "a power through logarithms is 0.1% too large": Fault(
            ask("x^y", x=POSITIVE, y=SIGNED), rewritten("logarithms", lambda a, b: scaled(b))
        ),
        "an even base keeps its exponent": Fault(
            ask("pow(x^2, y)", tol=1e-2, y=POSITIVE),
            rewritten("even base", lambda a, b: call("pow", b.args[0], a.args[1])),
        ),
        "factoring out is 0.1% off": Fault(
            ask("x*y^3 + x*abs(z)", y=SIGNED, z=SIGNED), WRONG_ALIAS
        ),
        "a sum of squares is 0.1% off": Fault(ask("x^2 + 2*x*y + y^2", y=SIGNED), WRONG_ALIAS),
        "a sum loses its constant": Fault(
            ask("x*y + 0.002", y=SIGNED),
            after(
                "compiler.algebra.Algebra.collect",
                lambda terms, *_: {node: c for node, c in terms.items() if node is not ONE},
            ),
        ),
        "an irrational power is taken for a rational": Fault(
            ask("sqrt(2)*x*y", tol=1e-6, y=SIGNED),
            after(
                "compiler.algebra.rational_power",
                lambda value, base, p: value or Fraction(f"{float(base) ** float(p):.5f}"),
            ),
        ),
        "a leg of a length is 0.1% too long": Fault(
            LENGTH,
            after("compiler.gadgets.roots.legs_of", lambda legs, *_: [*map(scaled, legs)]),
        ),
        "a homogeneous function is 0.1% too large along its rays": Fault(
            ask("(x^3 + y^3)^(1/3)", tol=1e-4, x=(0.0, 1.0), y=(0.0, 1.0)),
            after("compiler.gadgets.homogeneous.substitute", lambda curve, *_: scaled(curve)),
        ),
        "-x^2 is read as (-x)^2": Fault(ask("-x^2"), misread("-x", "(-x)")),
        "pi is read as 3.1416": Fault(ask("sin(pi*x)", tol=1e-6), misread("pi", "3.1416")),
    },
    "ranges": {
        "every range is too narrow": Fault(
            ask("exp(x*y)", y=SIGNED),
            after(
                "formula.ranges.Ranges.tight",
                lambda span, *_: Interval(*narrowed(span.lo, span.hi)),
            ),
            TRUSTING,
        ),
        "a range misses a change of sign": Fault(
            ask("abs(x - y)", y=(-2.0, -0.99)),
            after(
                "formula.ranges.enclose_step",
                lambda span, node, _: span.clip(0, np.inf) if span.hi > 3 else span,
            ),
        ),
        "a divisor has the wrong sign": Fault(
            ask("x*z/y", y=POSITIVE, z=SIGNED),
            after("compiler.algebra.SignedRanges.sign", lambda s, *_: -s),
        ),
        "a formula is not checked to be defined": Fault(
            ask("exp(log(x))"),
            UNCHECKED,
        ),
        "a pole that cancels is overlooked": Fault(
            ask("x*y/y", y=SIGNED),
            UNCHECKED,
        ),
        "a limit is not listed": Fault(
            ask("sin(x)/x"),
            after("compiler.compile.extend", lambda e, *_: replace(e, singularities=[])),
        ),
        "a jump is left out": Fault(
            ask("x + (x > 0)/10"),
            before("compiler.compile.extend", lambda f, r: (Formula.parse("x", r.box), r)),
        ),
        "a limit is 1% too large": Fault(
            ask("sin(x)/x"),
            after(
                "compiler.compile.extend",
                lambda e, *_: replace(e, root=add([(e.root, Fraction(101, 100))])),
            ),
        ),
        "a gadget is built for too short a range": Fault(
            PRODUCT,
            after("compiler.gadgets.squares.Product.design", with_ranges_narrowed),
            TRUSTING,
        ),
    },
    "gadgets": {
        "a square has one level too few": Fault(
            ask("x^2/y", tol=1e-5, y=POSITIVE),
            designed("squares.Square", "radices", lambda radices: [radices[0][1:]]),
            TRUSTING,
        ),
        "flat levels are counted, and not built": Fault(
            PRODUCT, designed("squares.Product", "flats", lambda flats: 0), TRUSTING
        ),
        "a stated ratio is too narrow": Fault(
            RATIO,
            after("compiler.gadgets.squares.Square.design", with_ratios_narrowed),
            TRUSTING,
        ),
        "a product has the wrong alpha": Fault(
            PRODUCT, designed("squares.Product", "alpha", times(3)), TRUSTING
        ),
        "a sum's weights are 0.1% too large": Fault(
            ask("3*abs(x) + y", y=SIGNED),
            designed("exact.Linear", "weights", lambda w: [str(Fraction(c) * SLIGHTLY) for c in w]),
            TRUSTING,
        ),
        "a spline's values are too large": Fault(
            SPLINE, designed("spline.SplineGadget", "values", times(1 + 1e-5)), TRUSTING
        ),
        "a spline's knots are moved": Fault(
            SPLINE, designed("spline.SplineGadget", "knots", times(1 + 1e-5)), TRUSTING
        ),
        "a spline's search misses a spike": Fault(
            ask("x^3 + exp(-1e8*(x - 0.3137)^2)/100"),
            after(
                "compiler.gadgets.spline.bisect_gap",
                lambda c, *_: replace(c, bounds=0 * c.bounds, seen=0.0),
            ),
            TRUSTING,
        ),
        "the tables of two layers are too large": Fault(
            TWO_LAYERS, in_two_layers("tables", lambda tables: 1.01 * tables), TRUSTING
        ),
        "the units of a second layer have the wrong signs": Fault(
            TWO_LAYERS, in_two_layers("signs", np.negative), TRUSTING
        ),
        "one unit of a second layer is given every kink": Fault(
            KINKS, in_two_layers("owners", np.zeros_like), TRUSTING
        ),
        "the cells of two layers stop short": Fault(
            KINKS, in_two_layers("coarse", lambda at: np.append(at[:-1], at[-1] - 1)), TRUSTING
        ),
        "a sum of kinks loses one": Fault(
            KINKS,
            after(
                "compiler.gadgets.hinges.exact_path",
                lambda path, *_: tuple(np.delete(each, 5) for each in path),
            ),
            TRUSTING,
        ),
        "a smooth function is taken for a polyline": Fault(
            TWO_LAYERS, designed("polyline.Polyline", "tree", lambda _: None), TRUSTING
        ),
        "an odd function is steeper than stated": Fault(
            ask("tanh(x)", tol=1e-7, x=(-5.0, 5.0)), designed("exact.Odd", "slope", times(0.99))
        ),
        "a wave has too few turns": Fault(
            ask("sin(20*x)"), designed("exact.Wave", "radices", lambda r: [r[0][1:]]), TRUSTING
        ),
        "a length's sectors are too narrow": Fault(
            LENGTH, designed("roots.Hypot", "angles", times(0.875))
        ),
        "a root starts too far from zero": Fault(
            ROOT, designed("roots.SquareRoot", "least", times(2**20)), TRUSTING
        ),
        "a power's floor is not the stated one": Fault(
            ask("x^y", tol=1e-2, x=(0.0, 1.0), y=(0.5, 2.0)),
            designed("exact.FlooredPower", "bits", lambda bits: 2 * bits),
        ),
    },
    "surrogates": {
        "a surrogate changes after its distance is proved": Fault(
            LONG,
            after(
                "compiler.low_rank.prove_near",
                lambda near, *_: replace(near, surrogate=scaled(near.surrogate)),
            ),
        ),
        "the distance from a surrogate is taken for zero": Fault(
            LONG,
            after(
                "compiler.low_rank.prove_near",
                lambda near, *_: replace(near, distance=0.0),
            ),
        ),
        "the search for a surrogate's cells misses a spike": Fault(
            replace(LONG, formulas=(f"{TERMS} + exp(-1e8*((x - 0.3137)^2 + (y - 0.7)^2))/100",)),
            after("compiler.surrogate.proof._search", lambda *_: (2e-6, "011....")),
        ),
    },
    "layout": {
        "the shares in Basis.express are scaled by 1.001": Fault(
            PRODUCT,
            after(
                "circuit.layout.Basis.express",
                lambda mix, *_: {k: share * fmpq(1001, 1000) for k, share in mix.items()},
            ),
        ),
        "elimination drops its remainder": Fault(
            PRODUCT,
            after(
                "circuit.layout.Basis._reduce", lambda pair, *_: ({}, pair[1]) if pair[1] else pair
            ),
        ),
        "a carry's bias is too low to keep it active": Fault(
            PRODUCT,
            after(
                "circuit.layout.Layout._carry",
                lambda row, *_: row._replace(bias=row.bias - fmpq(1, 32)),
            ),
        ),
        "weights pass through float32": Fault(
            ask("x*y/3", tol=1e-9, y=SIGNED),
            after("circuit.assembly._rounded", lambda w, *_: w.astype(np.float32).astype(w.dtype)),
            TRUSTING,
        ),
        "a row is stored with the wrong scale": Fault(
            PRODUCT,
            before(
                "circuit.assembly._store", lambda sums, s, dtype: (sums, [s[0] + 1, *s[1:]], dtype)
            ),
        ),
        "the last bias moves after the proof": Fault(
            PRODUCT, last_layer(lambda layer: {"bias": layer.bias + 5e-7})
        ),
        "the last weights grow after the proof": Fault(
            PRODUCT, last_layer(lambda layer: {"weight": layer.weight * (1 + 1e-6)})
        ),
        "the compiler's own bounds are all zero": Fault(
            ask("x*y", y=SIGNED, dtype="float32"),
            after(
                "compiler.compile.search",
                lambda c, _: replace(
                    c, error_bounds=(0.0,), unit_bounds=tuple(0 * u for u in c.unit_bounds)
                ),
            ),
        ),
    },
    "one layer": {
        "the hinges are 0.01% too steep": Fault(
            HINGES,
            after(
                "compiler.shallow.plan.TubePlanner.fewest",
                lambda hinges, _: replace(hinges, weights=hinges.weights * 1.0001),
            ),
            TRUSTING_HINGES,
        ),
        "the hinges read another input": Fault(
            ask("sin(x)", y=(-1.0, 2.0), depth=1),
            after("compiler.shallow.compile.column_of", lambda column, *_: 1 - column),
        ),
        "a curve is taken for a constant": Fault(
            ask("sin(x)/100", "cos(x)", depth=1),
            after(
                "compiler.shallow.compile._constant",
                lambda pair, *_: (pair[0], 0.0) if pair[1] < 0.1 else pair,
            ),
            TRUSTING_HINGES,
        ),
    },
    "ridges": {
        "the polylines are 0.1% too steep": Fault(
            RIDGES,
            after(
                "compiler.shallow.ridges.shared_out",
                lambda lines, *_: [line._replace(y=line.y * 1.001) for line in lines],
            ),
            TRUSTING_RIDGES,
        ),
        "a ridge has a tilted direction": Fault(
            RIDGES,
            after("compiler.shallow.ridges.plane_of", lambda p, *_: (p[0] * [1, 1, 1.002], p[1])),
            TRUSTING_RIDGES,
        ),
        "one unit of a ridge is not parallel to the others": Fault(
            RIDGES, after("compiler.shallow.ridges._layers", with_one_unit_tilted), TRUSTING_RIDGES
        ),
        "the ridges are fitted to another formula": Fault(
            RIDGES,
            after(
                "compiler.shallow.fits.fit_ridge_sum",
                lambda fit, *_: replace(fit, series=fit.series * 1.002),
            ),
            before("compiler.shallow.fits.prove_near", lambda r, f, g, _, w: (r, f, g, 0.01, w)),
            after("compiler.shallow.fits.prove_near", lambda near, *_: replace(near, distance=0.0)),
        ),
        "a small term is left out": Fault(
            replace(RIDGES, formulas=("x*y*z + abs(x + y)/500",)),
            after("compiler.shallow.ridges.split", lambda parts, *_: replace(parts, ridges={})),
        ),
        "free hinges are moved after their proof": Fault(
            CONE,
            after(
                "compiler.shallow.fits._proved",
                lambda free, *_: (
                    free
                    and replace(free, group=free.group._replace(biases=free.group.biases + 1e-3))
                ),
            ),
        ),
        "free hinges are fitted to a cone with another apex": Fault(
            replace(CONE, formulas=("hypot(x - 0.31, y)",)), misread("0.31", "0.3")
        ),
    },
    "sides": {
        "the shift goes the wrong way": Fault(
            UPPER, before("compiler.sides.shifted", lambda root, amount: (root, -amount))
        ),
        "the shift is half of what is stated": Fault(
            replace(HINGES, side="lower"),
            before("compiler.sides.shifted", lambda root, amount: (root, amount / 2)),
        ),
        "the side is forgotten": Fault(
            UPPER,
            before(
                "compiler.compile.compile_sided",
                lambda request, path: (replace(request, side=None, tol=request.tol / 2), path),
            ),
        ),
    },
    "relative": {
        "the band is met at its widest": Fault(
            ask("x*y", tol=None, x=POSITIVE, y=POSITIVE, rtol=1e-3),
            after("compiler.relative.compile._narrowest", lambda tols, *_: [9 * t for t in tols]),
        ),
        "the tube is 10% too wide": Fault(
            ask("exp(x)", tol=None, x=(0.0, 6.0), rtol=1e-2, depth=1),
            after("compiler.relative.pieces.Tube.section", lambda s, *_: (s[0], 1.1 * s[1])),
            TRUSTING_BAND,
        ),
        "the slopes of two rays are 1% too large": Fault(
            ask("abs(x)", tol=None, rtol=1e-3),
            after("compiler.relative.compile.storable", lambda slopes, *_: slopes * 1.01),
        ),
        "a code takes the wrong logarithm": Fault(
            CODE,
            after(
                "compiler.relative.decoding.log_size", lambda n, *_: scaled(n, Fraction(99, 100))
            ),
        ),
        "a code has a step too few": Fault(
            CODE,
            after(
                "compiler.relative.decoding._output", lambda o, *_: replace(o, steps=o.steps - 1)
            ),
        ),
        "a decoder has twice the scale": Fault(
            CODE,
            before(
                "compiler.relative.decoding.decoder_layers",
                lambda scales, *rest: ([2 * scale for scale in scales], *rest),
            ),
        ),
    },
}
