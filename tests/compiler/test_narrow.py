"""Networks of the least width keep their bounds, in onnxruntime and under the verifier."""

import itertools
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from _cases import probing_points
from oracles import Reference

import netwright
from netwright import UnreachableError
from netwright.circuit.chain import Frame, Link, store
from netwright.compiler.narrow import ladder
from netwright.compiler.narrow.compile import NarrowPath
from netwright.compiler.narrow.strings import Peeling, cover
from netwright.compiler.request import Request
from netwright.compiler.result import OverBudget
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval

UNIT, SIGNED = dict.fromkeys("xy", (0, 1)), dict.fromkeys("xy", (-1, 1))


def narrow_path(roots, box, dtype):
    """The narrow path by itself, with None where it finds nothing."""
    first = Request(roots, Ranges(box), 1.0, np.dtype(dtype))
    path = NarrowPath(first)

    def within(tol, width, depth=None):
        with suppress(OverBudget):
            return path(replace(first, tol=tol, width=width, depth=depth))

    return within


def check(layers, bounds, unit_bounds, formulas, box):
    """The worst error, as a share of its bound, on a fine grid and on the faces."""
    axes = [np.linspace(*ends, int(20_000 ** (1 / len(box)))) for ends in box.values()]
    points = np.vstack([list(itertools.product(*axes)), probing_points(box, 500)])
    values = points.astype(layers[0].weight.dtype)
    for layer, ends in zip(layers, unit_bounds, strict=False):
        values = values @ layer.weight.T + layer.bias
        assert np.all((ends[:, 0] <= values) & (values <= ends[:, 1]))
        values = np.maximum(values, 0)
    values = values @ layers[-1].weight.T + layers[-1].bias
    exact = np.column_stack([Reference(f, box).rough(points) + 0 * points[:, 0] for f in formulas])
    return (abs(values - exact).max(axis=0) / bounds).max()


@pytest.mark.parametrize(
    ("formulas", "box", "tol", "width", "dtype"),
    [
        (["sin(x)"], {"x": (0, 6.3)}, 1e-3, 2, "float64"),
        (["sin(x)"], {"x": (0, 6.3)}, 1e-3, 3, "float32"),
        (["sqrt(x)"], {"x": (0, 0.7)}, 1e-3, 2, "float32"),
        (["1e9*cos(x/7) - 3e9"], {"x": (1e5 + 0.1, 1e5 + 90)}, 1e6, 2, "float64"),
        (["2*x + 1"], {"x": (-3, 5)}, 1e-9, 2, "float64"),
        (["exp(x) - 3*(y^3 + abs(x) + pi)"], SIGNED, 1e-3, 3, "float64"),
        (["sin(4*x) + y^2", "x^3", "2"], SIGNED, 2e-3, 6, "float64"),
        (["pi*(x^2 - 3*(exp(y) + x + 2)/sqrt(2)) + y", "sin(1)*(x + y^2)"], SIGNED, 1e-3, 4, "f8"),
        (["sin(3*x)*y"], UNIT, 0.05, 3, "float64"),
        (["sin(3*x)*y"], UNIT, 0.02, 3, "float32"),
        (["exp(-2*x^2 - 2*y^2)"], SIGNED, 0.05, 3, "float64"),
        (["sqrt(x*y)"], UNIT, 0.2, 3, "float64"),
        (["1e-8*x/y + 1e-5"], {"x": (-300.1, 200), "u": (0, 1), "y": (7, 9.3)}, 2e-8, 3, "float64"),
        (["max(x*y, 0)", "hypot(x, y)", "1"], SIGNED, 0.1, 5, "float64"),
        (["x*y*z"], dict.fromkeys("xyz", (0, 1)), 0.15, 4, "float64"),
    ],
)
def test_the_bound_holds_and_is_not_idle(formulas, box, tol, width, dtype):
    roots = [Formula.parse(formula, box).root for formula in formulas]
    with np.errstate(all="ignore"):
        built = narrow_path(roots, box, dtype)(tol, width)

    assert built.width <= width
    assert max(built.error_bounds) <= tol
    share = check(built.layers, built.error_bounds, built.unit_bounds, formulas, box)
    assert (0.5 if built.depth > 1 else 0) <= share <= 1


@pytest.mark.parametrize(
    ("formula", "box", "tol"), [("x^2", {"x": (0, 1)}, 1e-3), ("sin(3*x)*y", UNIT, 0.05)]
)
def test_inputs_plus_one_is_enough(formula, box, tol, cli, tmp_path):
    path, width = tmp_path / "f.onnx", len(box) + 1
    on = [f"--on={name}={lo}:{hi}" for name, (lo, hi) in box.items()]
    assert cli("compile", formula, *on, "--tol", tol, "--width", width, "-o", path)[0] == 0
    network, points = netwright.load(path), probing_points(box, 3000)

    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {session.get_inputs()[0].name: points})[0][:, 0]
    assert network.width == width
    assert network.depth < 20
    assert abs(found - Reference(formula, box).rough(points)).max() <= tol
    assert cli("verify", path)[0] == 0


@pytest.mark.long
def test_spare_width_buys_depth_and_a_side_is_kept():
    box, x = {"x": (0, 6)}, np.linspace(0, 6, 5001)
    thin, thick = (netwright.compile("sin(x)", box, 1e-3, width=w, side="upper") for w in (2, 3))

    assert thick.depth <= (thin.depth + 1) // 2
    assert 0 <= (thin(x)[:, 0] - np.sin(x)).min() <= (thin(x)[:, 0] - np.sin(x)).max() <= 1e-3


@pytest.mark.long
@pytest.mark.parametrize(
    ("formulas", "box", "tol", "width", "cause"),
    [
        ("x^2", {"x": (-1, 1)}, 1e-2, 1, "minimal width is 2.*met is `width=2`"),
        ("x*y", SIGNED, 0.1, 2, "minimal width is 3.*met is `width=3`"),
        ("x*y", SIGNED, 1e-6, 3, "too deep.*met is `width=4`"),
        ("x^2", {"x": (0, 1)}, 1e-11, 2, "too deep"),
        (["sin(x)", "exp(x)"], {"x": (0, 1)}, 1e-2, 2, "narrowest construction takes 3"),
    ],
)
def test_too_narrow_gets_its_reason(formulas, box, tol, width, cause):
    with pytest.raises(UnreachableError, match=cause):
        netwright.compile(formulas, box, tol, width=width)


@pytest.mark.parametrize(
    ("formula", "exact", "share"),
    [
        ("x*y", lambda x, y: x * y, 0.6),
        ("abs(x - y) - 3*abs(x - 0.5)", lambda x, y: abs(x - y) - 3 * abs(2 * x - 1) / 2, 0.3),
        ("3*x + y", lambda x, y: 3 * x + y, 0.1),  # no slack is left but that of rounding
    ],
)
def test_a_string_stays_in_its_tube_in_rational_arithmetic(formula, exact, share):
    ranges, tol = Ranges(UNIT), 0.1
    root, frame = Formula.parse(formula, UNIT).root, Frame(ranges.limits, [0, 1])
    with np.errstate(all="ignore"):
        patches = cover(root, list(ranges.variables), frame, share * tol, 10_000)
        string = Peeling(*patches, tol, 1e10).string((1, -1), 500)

    worst, planes = 0, [list(map(Fraction, plane)) for plane in string.planes]
    for x, y in itertools.product([Fraction(k, 16) for k in range(17)], repeat=2):
        value, *later = (a * x + b * y + c for a, b, c in planes)
        for sign, plane in zip(string.signs[1:], later, strict=True):
            value = (max if sign > 0 else min)(value, plane)
        worst = max(worst, abs(value - exact(x, y)))
    assert 0.7 * tol < worst <= Fraction(tol)


def test_a_patch_adds_the_doubts_of_all_axes():
    ranges, root = Ranges(UNIT), Formula.parse("3*x + abs(x - 0.5) + abs(y - 0.5)", UNIT).root
    with np.errstate(all="ignore"):
        patch, miss = cover(root, list(ranges.variables), Frame(ranges.limits, [0, 1]), 1.1, 10)

    assert [*patch.value, *patch.slope[:, 0]] == pytest.approx([1.5, 3, 0])
    assert 1 <= miss[0] < 1.001  # the miss at every corner


@pytest.mark.parametrize(
    ("ends", "weight", "bias"),
    [((1000, 1001), 1.0, 0.0), ((0, 1), 1.0, 1000.0), ((1.9, 2), 1 + 0.99 * 2.0**-24, 0.0)],
)
def test_the_chain_counts_the_rounding_of_inputs_sums_and_weights(ends, weight, bias):
    x = np.random.default_rng(0).uniform(*ends, 5000)
    links = [Link(Interval(np.array([[weight, bias]])), Interval(np.zeros(1)))]
    built = store(links, Interval(*np.array(ends, float)[:, None]), np.dtype("f4"))

    found = x.astype("f4") * built.layers[0].weight[0] + built.layers[0].bias
    assert 0.4 < abs(found - (weight * x + bias)).max() / built.errors[0] <= 1


def test_a_limit_on_depth_ends_the_search_early_and_hides_nothing(monkeypatch):
    limits, string = [], Peeling.string
    monkeypatch.setattr(Peeling, "string", lambda *a: limits.append(a[2]) or string(*a))
    narrow = narrow_path([Formula.parse("x*y", SIGNED).root], SIGNED, float)
    with np.errstate(all="ignore"):
        assert narrow(0.03, 3, 1) is None
        assert max(limits) < 30
        built = narrow(0.03, 3)

    assert narrow(0.03, 3, built.depth) is built
    assert narrow(0.03, 3, built.depth - 1) is None


def test_a_search_that_falls_behind_gives_up_early():
    ranges, root, tol = Ranges(SIGNED), Formula.parse("x*y", SIGNED).root, 0.01
    with np.errstate(all="ignore"):
        patches = cover(root, list(ranges.variables), Frame(ranges.limits, [0, 1]), tol / 8, 10_000)
        ample = Peeling(*patches, tol, 1e10)
        assert ample.string((1, -1), 500)
        half = (1e10 - ample.work) / 2
        short = Peeling(*patches, tol, half)

        assert short.string((1, -1), 500) is None
    assert short.work > half / 2


@pytest.mark.parametrize("formula", ["pi*(x + y)^2", "pi/(x + y + 3)", "pi*x*(x + y)"])
def test_only_constant_factors_are_shared_among_summands(formula):
    assert ladder.summands(Formula.parse(formula, UNIT).root) is None


def test_a_ladder_past_the_limit_on_depth_is_not_laid_out(monkeypatch):
    depths, links = [], ladder._links
    monkeypatch.setattr(ladder, "_links", lambda *a: depths.append(a[-1]) or links(*a))
    narrow = narrow_path([Formula.parse("x^2", UNIT).root], UNIT, float)
    with np.errstate(all="ignore"):
        assert narrow(1e-4, 30, 1) is None
        assert not depths
        assert narrow(1e-4, 30, 2).depth == 2


@pytest.mark.parametrize(
    ("room", "fits", "is_built"), [(0.5, 0, False), (0.95, 6, False), (1.1, 6, True)]
)
def test_a_ladder_of_too_many_weights_is_refused_early(room, fits, is_built, monkeypatch):
    box = dict.fromkeys("uvwxyz", (0, 1))
    roots = [Formula.parse("+".join(f"{name}^2" for name in box), box).root]

    def build():
        with np.errstate(all="ignore"):
            return narrow_path(roots, box, float)(1e-3, 7)

    size = sum(layer.weight.nbytes + layer.bias.nbytes for layer in build().layers)
    calls, fit = [], ladder.fit_curve
    monkeypatch.setattr(ladder, "fit_curve", lambda *a: calls.append(a) or fit(*a))
    monkeypatch.setattr(ladder, "_MAX_BYTES", room * size)

    assert (build() is not None, len(calls)) == (is_built, fits)


def test_what_fits_exactly_may_be_narrower():
    assert netwright.compile("max(x + y, 0)", SIGNED, 1e-9, width=1).width == 1


@pytest.mark.long
@pytest.mark.parametrize("options", [{"tol": 1e-2, "depth": 5}, {"rtol": 1e-2}])
def test_the_minimal_width_is_named_beside_other_options(options):
    with pytest.raises(UnreachableError, match="minimal width is 2"):
        netwright.compile("exp(x)", {"x": (1, 5)}, width=1, **options)
