import math
import re

import numpy as np
import pytest
import sympy
from _cases import probing_points
from scipy.special import erf, expit

import netwright
from netwright import InputError, UnreachableError

PI = math.pi
UNIT, SIGNED = (0, 1), (-1, 1)


def largest_error(network, function):
    points = probing_points(dict(network.certificate.domain), 3000)
    exact = np.array(function(*points.T)).reshape(-1, len(points)).T
    return abs(network(points) - exact).max()


# Between them these reach every gadget and every rewrite.
CASES = [
    ("exp(-x^2/2)*sin(3*y)", lambda x, y: np.exp(-(x**2) / 2) * np.sin(3 * y), [(-2, 2), (0, PI)]),
    ("x*y/(z-3)", lambda x, y, z: x * y / (z - 3), [SIGNED, (1, 2), UNIT]),
    ("x^2/y", lambda x, y: x**2 / y, [SIGNED, (0.1, 2)]),
    ("x^4*y^3/z^5", lambda x, y, z: x**4 * y**3 / z**5, [(1, 2)] * 3),
    ("x*y+x*z+y*z+x^2", lambda x, y, z: x * y + x * z + y * z + x**2, [SIGNED] * 3),
    ("hypot(x,y,z)", lambda x, y, z: np.sqrt(x * x + y * y + z * z), [SIGNED, UNIT, (-2, 0)]),
    ("1/(x^2+y^2)^1.5", lambda x, y: (x * x + y * y) ** -1.5, [(1, 2), SIGNED]),
    ("exp(x)*exp(-2*y)", lambda x, y: np.exp(x - 2 * y), [UNIT, UNIT]),
    ("x^y", lambda x, y: x**y, [UNIT, (1, 2)]),
    ("2^x+x^pi", lambda x: 2**x + x**PI, [UNIT]),
    ("sin(1000*x)", lambda x: np.sin(1000 * x), [UNIT]),
    ("x*cos(50*x)", lambda x: x * np.cos(50 * x), [(0, 5)]),
    ("tanh(x)", np.tanh, [(-8, 8)]),
    ("erf(x)+sigmoid(4*x)", lambda x: erf(x) + expit(4 * x), [(-3, 2)]),
    ("min(x^2,y)+abs(sin(x))", lambda x, y: np.minimum(x**2, y) + abs(np.sin(x)), [(-4, 4), UNIT]),
    ("log10(x)", np.log10, [(1e-6, 1e3)]),
    ("sqrt(x^2+y^2)", np.hypot, [SIGNED, SIGNED]),
    ("arcsin(x)", np.arcsin, [SIGNED]),
    ("sqrt(x*y)", lambda x, y: np.sqrt(x * y), [UNIT, UNIT]),
    ("sqrt(1-x^2)", lambda x: np.sqrt(1 - x**2), [SIGNED]),
]


@pytest.mark.parametrize(("formula", "function", "spans"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_the_bound_holds_and_is_not_idle(formula, function, spans, tol):
    network = netwright.compile(formula, dict(zip("xyz", spans, strict=False)), tol)
    bound = network.certificate.error_bound

    assert bound / 50 < largest_error(network, function) <= bound <= tol
    assert network.certificate.clamped == ()


@pytest.mark.parametrize(("formula", "function", "spans"), [CASES[i] for i in (0, 1, 12, 16)])
def test_float32_rounding_is_inside_the_bound(formula, function, spans):
    network = netwright.compile(
        formula, dict(zip("xyz", spans, strict=False)), 2e-4, dtype="float32"
    )

    assert network.dtype == np.float32
    assert largest_error(network, function) <= network.certificate.error_bound <= 2e-4


def test_a_spike_that_samples_miss_is_built():
    network = netwright.compile("x+exp(-1e12*(x-0.31234)^2)", {"x": UNIT}, 1e-3)
    x = 0.31234 + np.linspace(-5e-6, 5e-6, 1001)

    assert abs(network(x)[:, 0] - x - np.exp(-1e12 * (x - 0.31234) ** 2)).max() <= 1e-3


@pytest.mark.parametrize(
    ("formula", "function", "units"),
    [
        ("x+y", np.add, 0),
        ("(x-pi*y)/3", lambda x, y: (x - PI * y) / 3, 0),
        ("abs(x)", lambda x, y: abs(x), 2),
        ("max(x,y)", np.maximum, 2),
        ("relu(x-y)", lambda x, y: np.maximum(x - y, 0), 1),
        ("sqrt(x^2)", lambda x, y: abs(x), 2),
    ],
)
def test_what_is_piecewise_linear_is_exact_at_any_tolerance(formula, function, units):
    network = netwright.compile(formula, {"x": SIGNED, "y": SIGNED}, 0.5)

    assert network.units == units
    assert network.certificate.error_bound < 1e-14
    assert largest_error(network, function) < 1e-14


def test_an_argument_that_touches_along_a_surface_is_clamped_and_says_so():
    network = netwright.compile("sqrt(x^2+y^2-2*x*y)", {"x": UNIT, "y": UNIT}, 1e-5)
    diagonal = np.linspace(0, 1, 1001)[:, None] * [1, 1]

    assert network.certificate.clamped == ("sqrt(x^2+y^2-2*x*y)",)
    assert abs(network(diagonal)).max() <= network.certificate.error_bound
    assert largest_error(network, lambda x, y: abs(x - y)) <= network.certificate.error_bound


def test_outputs_share_subexpressions():
    box = {"x": (1, 2), "y": (1, 2)}
    texts = ["sin(x*y)+x", "3*sin(x*y)-y"]
    network = netwright.compile(texts, box, 1e-6)

    assert network.units < 0.7 * sum(netwright.compile(text, box, 1e-6).units for text in texts)
    assert largest_error(network, lambda x, y: (np.sin(x * y) + x, 3 * np.sin(x * y) - y)) <= 1e-6


@pytest.mark.parametrize("name", ["gamma", "beta", "lambda", "I", "E", "S", "e", "pi", "sin", "θ"])
def test_any_name_with_a_range_is_a_variable(name):
    network = netwright.compile(f"{name}^2", {name: (1, 3)}, 1e-4)

    assert network.inputs == (name,)
    assert largest_error(network, np.square) <= 1e-4


def test_text_sympy_and_numpy_give_the_same_network():
    x, y = sympy.symbols("x y")
    box = {"x": UNIT, "y": (1, 2)}
    sources = ["exp(x)/y", sympy.exp(x) / y, lambda x, y: np.exp(x) / y]
    points = probing_points(box, 10)
    first, *others = (netwright.compile(source, box, 1e-5)(points) for source in sources)

    for other in others:
        np.testing.assert_array_equal(first, other)


def test_ranges_of_zero_width_and_unused_variables_keep_their_columns():
    network = netwright.compile(
        "x^n*c", {"c": (3, 3), "idle": UNIT, "x": SIGNED, "n": (2, 2)}, 1e-6
    )

    assert largest_error(network, lambda c, idle, x, n: 3 * x**2) <= 1e-6


def test_unit_bounds_hold_and_keep_values_of_order_one():
    box = {"x": (1e3, 2e3), "y": (1e-4, 1e-3)}
    network = netwright.compile("x*y*log(x)", box, 1e-6)
    values = probing_points(box, 3000)
    for layer, bounds in zip(network.layers, network.certificate.unit_bounds, strict=False):
        sums = values @ layer.weight.T + layer.bias
        values = np.maximum(sums, 0)

        assert ((bounds[:, 0] <= sums) & (sums <= bounds[:, 1])).all()
        assert ((bounds[:, 1] > 0.1) & (bounds[:, 1] < 2.1)).all()
    assert 0 < network.switching < network.units


@pytest.mark.parametrize(
    ("formula", "span", "counts"),
    [
        ("ln(x)", (1, 32), [3, 4, 9, 13]),
        ("sin(x)", (0, 2 * PI), [5, 5, 13, 17]),
        ("exp(-x)*sin(x)", (-4, 4), [14, 19, 43, 61]),
    ],
)
def test_depth_one_has_the_fewest_pieces(formula, span, counts):
    networks = [
        netwright.compile(formula, {"x": span}, t, depth=1) for t in (0.1, 0.05, 0.01, 0.005)
    ]

    assert [(network.depth, network.units) for network in networks] == [(1, n) for n in counts]


@pytest.mark.parametrize(("formula", "dtype"), [("x*y", "float64"), ("sin(x)+y", "float32")])
def test_a_tolerance_out_of_reach_names_one_that_compiles(formula, dtype):
    box = {"x": SIGNED, "y": SIGNED}
    with pytest.raises(UnreachableError, match=dtype) as refusal:
        netwright.compile(formula, box, 1e-20, dtype=dtype)
    best = float(re.search(r"best possible is ([-.\de]+\d)", str(refusal.value))[1])

    assert best < 500 * np.finfo(dtype).eps
    assert netwright.compile(formula, box, best, dtype=dtype).certificate.error_bound <= best


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("exp(1000*x)", {"tol": 1}, "past the range of float64"),
        ("exp(100*x)", {"tol": 1e40, "dtype": "float32"}, "past the range of float32"),
        ("sin(1e6*x)", {"tol": 1e-6, "depth": 1}, "10,000,000|10 million"),
    ],
)
def test_what_cannot_be_built_is_refused(formula, options, cause):
    with pytest.raises(UnreachableError, match=cause):
        netwright.compile(formula, {"x": UNIT}, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"tol": tol} for tol in (0, -1, math.nan, math.inf, "1e-3", None, True)),
        *({"tol": 1, "dtype": dtype} for dtype in ("float16", "text", int)),
        *({"tol": 1, "depth": depth} for depth in (-1, 1.5)),
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=list(options)[-1]):
        netwright.compile("x", {"x": UNIT}, **options)


@pytest.mark.long
def test_long_flat_sums_and_deep_nesting_compile():
    flat = netwright.compile("+".join(["x"] * 50_000), {"x": UNIT}, 1e-6)
    nested = netwright.compile("abs(" * 199 + "x-0.5" + "-0.001)" * 199, {"x": UNIT}, 1e-9)

    assert flat([[0.5]]) == 25_000
    assert nested([[1.0]]) == pytest.approx(0.301, abs=1e-9)


def test_a_shared_sum_keeps_its_scale_when_factored_out():
    box = dict.fromkeys("xyzw", UNIT)
    network = netwright.compile("(2*x^2+2*y)*z + (2*x^2+2*y) + (2*x^2+2*y)*w", box, 1e-4)

    assert largest_error(network, lambda x, y, z, w: (2 * x**2 + 2 * y) * (z + 1 + w)) <= 1e-4


def test_a_false_identity_is_not_believed(monkeypatch):
    def drop_a_factor(node, algebra):
        if node.op == "mul":
            yield node.args[0]

    monkeypatch.setattr("netwright.compiler.gadgets.exact.RULES", (drop_a_factor,))
    network = netwright.compile("x*y", {"x": UNIT, "y": UNIT}, 1e-4)

    assert largest_error(network, np.multiply) <= 1e-4


def test_a_bound_does_not_underflow_at_extreme_scales():
    box = {"x": (-1e30, 1e30), "y": (-1e28, 1e28), "d": (1e200, 2e200)}
    network = netwright.compile("x*y/d", box, 1e-140)

    assert largest_error(network, lambda x, y, d: x * y / d) <= network.certificate.error_bound


def test_a_root_of_a_kink_inside_a_sine_fits_despite_rounding():
    box = {"x": (-512, 512), "y": (-512, 512)}
    network = netwright.compile("x*sin(sqrt(abs(x-y-47)))", box, 1e-3)
    x = np.linspace(-400, 512, 1001)

    assert abs(network(np.column_stack([x, x - 47]))).max() <= network.certificate.error_bound
