import gc
import math
import os
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from memory import traced
from onnx_graphs import to_model

import netwright
import netwright.constructions
from netwright import InputError, Layer, Network
from netwright.jit.machine import Processor
from netwright.network.runtime import native
from netwright.network.runtime.evaluation import Evaluator, run_in_slices
from netwright.network.runtime.generated import generate
from netwright.network.runtime.kernel import Program, lay_out
from netwright.network.runtime.lookup import Lookup
from netwright.network.runtime.steps import sums_of
from netwright.network.runtime.table import tabulate

ABS = Network((Layer([[1], [-1]], [0, 0]), Layer([[1, 1]], [0], "identity")))
SWAP = Network([Layer([[0, 1], [1, 0]], [0, 0], "identity")])


def onnxruntime_values(network, points):
    session = onnxruntime.InferenceSession(to_model(network).SerializeToString())
    return session.run(None, {"input": points})[0]


def dense_network(rng, widths, dtype=np.float64):
    layers = [
        Layer((rng.normal(size=(m, n)) / n**0.5).astype(dtype), rng.normal(size=m).astype(dtype))
        for n, m in pairwise(widths)
    ]
    return Network([*layers[:-1], Layer(layers[-1].weight, layers[-1].bias, "identity")])


def whole_number_layer(rng, inputs, units, dtype):
    """Copies, constants, folds, short and long sums of small integers, which add up exactly."""
    weight, bias = np.zeros((units, inputs), dtype), rng.integers(-2, 3, units).astype(dtype)
    for row in range(units):
        count = min(rng.choice([0, 1, 1, 1, 2, 4, 17, 40, 200]), inputs)
        weight[row, rng.choice(inputs, count, replace=False)] = rng.choice([-1, 1], count)
        if count == 1 and rng.random() < 0.7:
            bias[row] = 0
        if rng.random() < 0.4:
            weight[row] = rng.choice([-1, 1]) * weight[row - 1]
    mixed = tuple(rng.choice(["relu", "identity"], units))
    return Layer(weight, bias, ["relu", "relu", "identity", mixed][rng.integers(4)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40))
def test_equals_onnxruntime_where_arithmetic_is_exact(seed, dtype):
    rng = np.random.default_rng(seed)
    widths = rng.choice([1, 2, 5, 20, 64, 65, 130, 300], rng.integers(2, 7))
    network = Network(
        [whole_number_layer(rng, *widths[k : k + 2], dtype) for k in range(len(widths) - 1)]
    )
    points = rng.integers(-3, 4, (rng.integers(1, 200), widths[0])).astype(dtype)
    np.testing.assert_array_equal(network(points), onnxruntime_values(network, points), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("widths", [[3, 2], [1, 20_000, 1], [4, 150, 150, 3], [2, *[8] * 40, 1]])
def test_agrees_with_onnxruntime_on_dense_networks(widths, dtype):
    rng = np.random.default_rng(0)
    network = dense_network(rng, widths, dtype)
    points = rng.normal(size=(1001, widths[0])).astype(dtype)
    expected = onnxruntime_values(network, points)
    np.testing.assert_allclose(network(points), expected, rtol=0, atol=500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mixed_activations_agree_with_onnxruntime(dtype):
    rng = np.random.default_rng(0)
    names = ["relu", "identity", "leaky_relu", "tanh", "sigmoid"]
    layers = [
        Layer(layer.weight, layer.bias, rng.choice(names, units), slope=rng.normal(size=units))
        for layer in dense_network(rng, [3, 150, 150, 20], dtype).layers
        for units in [len(layer.bias)]
    ]
    network, points = Network(layers), rng.normal(size=(101, 3)).astype(dtype)
    expected = onnxruntime_values(network, points)
    np.testing.assert_allclose(network(points), expected, rtol=0, atol=500 * np.finfo(dtype).eps)


def test_smooth_units_saturate():
    network = Network([Layer([[1], [1]], [0, 0], ("tanh", "sigmoid"))])
    assert network([-np.inf, -1e4, 0, np.inf]).tolist() == [[-1, 0], [-1, 0], [0, 0.5], [1, 1]]


def test_a_value_does_not_depend_on_its_batch_or_on_other_callers():
    rng = np.random.default_rng(1)
    network, points = dense_network(rng, [2, 70, 70, 2]), rng.normal(size=(20_000, 2))
    with ThreadPoolExecutor(4) as pool:
        tails = list(pool.map(lambda start: network(points[start:]), range(8)))
    for start, tail in enumerate(tails):
        np.testing.assert_array_equal(tail, tails[0][start:])
    np.testing.assert_array_equal(network(points[-1:]), tails[0][-1:])


def test_forms_of_points():
    grid = np.arange(24.0).reshape(6, 4)
    for points in (grid[::-2, ::2], np.asfortranarray(grid[:, :2]), grid[:, :2].astype(">i4")):
        np.testing.assert_array_equal(SWAP(points), points[:, ::-1])
    assert ABS([-1, Fraction(1, 2)]).tolist() == [[1], [0.5]]
    assert ABS([]).shape == (0, 1)
    assert SWAP([]).shape == SWAP(np.empty((0, 2))).shape == (0, 2)
    mine = np.ones((3, 2))
    SWAP(mine)
    assert mine.flags.writeable


def test_a_network_without_inputs_is_constant():
    network = Network([Layer(np.empty((1, 0)), [2.5], "identity")])
    assert network(np.empty((2, 0))).tolist() == [[2.5], [2.5]]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([1, 2], r"shape \(n, 2\).*pass \[point\]"),
        (np.ones((2, 5)), "transpose"),
        (np.ones((1, 1, 2)), "shape"),
        (1.0, "shape"),
        ([[1, 2], [3]], "rectangular"),
        ([[1j, 2]], "complex"),
        ([["1", "2"]], "text"),
        ([[None, 2]], "real numbers"),
    ],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(InputError, match=message):
        SWAP(points)


def test_nan_spoils_its_own_point_only():
    np.testing.assert_array_equal(ABS([-1, np.nan, 2]), [[1], [np.nan], [2]])
    np.testing.assert_array_equal(SWAP([[np.nan, 1], [2, 3]]), [[np.nan, np.nan], [3, 2]])


def test_relu_keeps_a_nan_that_overflow_makes():
    network = Network((Layer([[1, -1]], [0]), Layer([[2]], [0], "identity")))
    assert np.isnan(network([[np.inf, np.inf]]))


@pytest.mark.parametrize(("widths", "count"), [([8, 8, 1], 1_000_000), ([1, 100_000, 1], 200)])
def test_working_memory_grows_with_neither_batch_nor_shallow_width(widths, count, monkeypatch):
    monkeypatch.setattr("netwright.network.runtime.evaluation.thread_limit", lambda: 2)
    network = dense_network(np.random.default_rng(2), widths)
    points = np.ones((count, widths[0]), np.float32)
    network(points)
    with traced() as memory:
        values = network(points)
    assert memory.peak - values.nbytes < 3 * 2**20


def sparse_layer(rng, inputs, units, dtype):
    """Copies, constants, folds and sums that begin alike, with weights that round."""
    pattern = whole_number_layer(rng, inputs, units, dtype)
    weight = pattern.weight * rng.choice([1, 1, 0.1, np.pi], inputs).astype(dtype)
    weight[rng.random(units) < 0.2, -1] = rng.normal()
    names = rng.choice(["relu", "identity", "leaky_relu"], units, p=[0.8, 0.1, 0.1])
    return Layer(weight, pattern.bias / dtype(3), names, slope=rng.normal(size=units))


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(actual)].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(15))
def test_generated_code_gives_the_kernels_bits(seed, dtype):
    rng = np.random.default_rng(seed)
    widths = [rng.integers(1, 7), *rng.choice([1, 3, 8, 20, 70], rng.integers(4)), seed % 3 + 1]
    sums = sums_of([sparse_layer(rng, n, m, dtype) for n, m in pairwise(widths)])
    points = rng.normal(size=(rng.integers(1, 1000), widths[0]))
    special = rng.random(points.shape) < 0.05
    points[special] = rng.choice([0.0, -0.0, 1e38, 1e308, np.inf, -np.inf, np.nan], special.sum())
    routines = generate(sums), lay_out(sums)
    assert_same_bits(*(run_in_slices(routine, points, widths[-1]) for routine in routines))


@pytest.mark.parametrize(("inputs", "dtype"), [(8, np.float32), (9, np.float32), (40, np.float64)])
def test_generated_code_reads_and_writes_every_column_of_whole_tiles(inputs, dtype):
    weight = np.diag(np.arange(1, inputs + 1, dtype=dtype))
    routine = generate(sums_of([Layer(weight, np.zeros(inputs, dtype), "identity")]))
    points = np.arange(2 * routine.tile * inputs, dtype=dtype).reshape(-1, inputs)
    np.testing.assert_array_equal(run_in_slices(routine, points, inputs), points @ weight)


def test_generated_code_keeps_the_sawtooth_exact():
    x = np.random.default_rng(0).random(300)
    expected = [Fraction(value) for value in x]
    for _ in range(40):
        expected = [1 - abs(2 * value - 1) for value in expected]
    routine = generate(sums_of(netwright.constructions.sawtooth(40).layers))
    assert run_in_slices(routine, x[:, None], 1)[:, 0].tolist() == expected


def test_code_is_generated_for_many_points_and_freed_with_its_network(monkeypatch):
    monkeypatch.setattr(Evaluator, "_allowance", 0)
    network = Network(ABS.layers)
    assert isinstance(network._evaluator.routine(1000), Program)
    network(np.zeros(1_000_000))
    engine = weakref.ref(network._evaluator.routine(0).function._run.engine)
    del network
    gc.collect()
    assert engine() is None


def test_thousands_of_terms_get_code_for_many_points_only_and_keep_their_bits(monkeypatch):
    monkeypatch.setattr(Evaluator, "_allowance", 4000)
    rng = np.random.default_rng(0)
    turns = np.linalg.qr(rng.normal(size=(100, 6, 6)))[0]  # rotations lose no input on the way
    evaluator = Evaluator([Layer(turn, rng.normal(size=6), "identity") for turn in turns])
    routines = evaluator.routine(1000), evaluator.routine(10**6)
    assert [type(routine) for routine in routines] == [Program, native.Native]
    points = rng.normal(size=(500, 6))
    assert_same_bits(*(run_in_slices(routine, points, 6) for routine in routines))


def test_large_networks_keep_the_kernel():
    network = dense_network(np.random.default_rng(0), [2, *[4] * 400, 1])
    assert isinstance(network._evaluator.routine(10**9), Program)


def exact_outputs(network, x):
    hidden, last = network.layers
    rows = zip(hidden.weight[:, 0].tolist(), hidden.bias.tolist(), hidden.slopes, strict=True)
    sums = [(Fraction(w) * Fraction(x) + Fraction(b), Fraction(leak)) for w, b, leak in rows]
    units = [z if z > 0 else leak * z for z, leak in sums]
    return [
        Fraction(bias) + sum(Fraction(w) * unit for w, unit in zip(row, units, strict=True))
        for row, bias in zip(last.weight.tolist(), last.bias.tolist(), strict=True)
    ]


def nearest(exact, dtype):
    info = np.finfo(dtype)
    binade = exact.numerator.bit_length() - exact.denominator.bit_length()
    binade -= abs(exact) < Fraction(2) ** binade
    spacing = Fraction(2) ** (max(binade, info.minexp) - info.nmant)
    rounded = round(exact / spacing) * spacing
    return float(rounded) if abs(rounded) <= float(info.max) else math.inf * (1, -1)[exact < 0]


def shallow_network(rng, style, dtype, units=40):
    def draw(*shape):
        if style == "whole":  # equal knots, zero weights, flat pieces and ties
            return rng.integers(-3, 4, shape).astype(dtype)
        reach = {"plain": 1, "wide": 30, "extreme": np.finfo(dtype).maxexp - 3}[style]
        return np.ldexp(rng.normal(size=shape), rng.integers(-reach, reach, shape)).astype(dtype)

    names = rng.choice(["relu", "identity", "leaky_relu"], units, p=[0.7, 0.1, 0.2])
    outputs = rng.integers(1, 4)
    hidden = Layer(draw(units, 1), draw(units), names, slope=draw(units))
    return Network([hidden, Layer(draw(outputs, units), draw(outputs), "identity")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("style", ["plain", "whole", "wide", "extreme"])
def test_a_table_gives_the_nearest_number_to_the_exact_value(style, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    network = shallow_network(rng, style, dtype)
    table, outputs = tabulate(network.layers), len(network.outputs)
    with np.errstate(over="ignore"):
        knots = table.knots.astype(dtype)
        edges = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max], dtype)
        beside = [np.nextafter(knots, dtype(end)) for end in (-np.inf, np.inf)]
        x = np.concatenate([knots, *beside, edges, -edges, rng.normal(size=30).astype(dtype)])
    x = x[np.isfinite(x)]
    expected = [[nearest(y, dtype) for y in exact_outputs(network, at)] for at in x.tolist()]
    assert network(x).tolist() == expected

    powers = rng.integers(info.minexp - 30, info.maxexp - 3, 1000)
    more = [rng.normal(size=3000), np.ldexp(rng.normal(size=1000), powers)]
    x = np.concatenate([x, *more, [np.inf, -np.inf, np.nan]]).astype(dtype)
    assert_same_bits(run_in_slices(Lookup(table), x[:, None], outputs), table.values(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_at_infinity_nan_and_beside_a_tie(dtype):
    weight, bias = np.zeros((32, 1), dtype), np.zeros(32, dtype)
    weight[:3, 0], bias[1] = 1, -1
    shares = np.zeros((3, 32), dtype)
    shares[0, :2], shares[1, 0], shares[2, [0, 2]] = [1, -1], -3, [1, 2.0**-120]
    half = np.finfo(dtype).eps / 2
    network = Network([Layer(weight, bias), Layer(shares, dtype([0, 5, half]), "identity")])
    x = np.array([[-np.inf], [np.inf], [np.nan], [1]], dtype)
    expected = [[0, 5, half], [1, -np.inf, np.inf], [np.nan] * 3, [1, 2, 1 + 2 * half]]
    table = tabulate(network.layers)
    for routine in (table, Lookup(table)):
        np.testing.assert_array_equal(run_in_slices(routine, x, 3), expected)


def test_a_table_without_knots():
    ones = np.ones((40, 1))
    network = Network([Layer(ones, np.ones(40), "identity"), Layer(ones.T, [0.0], "identity")])
    x = np.arange(-20_000.0, 20_000)
    np.testing.assert_array_equal(network(x)[:, 0], 40 * x + 40)


@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-5), ("float32", 5e-5)])
def test_a_table_stays_within_half_a_unit_in_the_last_place_and_the_certificate(dtype, tol):
    network = netwright.compile("x^2", {"x": (0, 1)}, tol=tol, depth=1, dtype=dtype)
    x = np.linspace(0, 1, 50_000, dtype=dtype)
    values = network(x)[:, 0]
    assert isinstance(network._evaluator.routine(0), Lookup)
    for at, value in zip(x[::499].tolist(), values[::499].tolist(), strict=True):
        assert value == nearest(exact_outputs(network, at)[0], dtype)
        assert abs(Fraction(value) - Fraction(at) ** 2) <= network.certificate.error_bound


def test_the_plainest_processor_of_this_family(monkeypatch):
    native.host()
    monkeypatch.setattr(native, "host", lambda: Processor("generic", ""))
    rng = np.random.default_rng(0)
    network, x = shallow_network(rng, "plain", np.float64), rng.normal(size=(500, 1))
    table, outputs = tabulate(network.layers), len(network.outputs)
    assert_same_bits(run_in_slices(Lookup(table), x, outputs), table.values(x[:, 0]))
    summed = run_in_slices(generate(sums_of(network.layers)), x, outputs)
    np.testing.assert_allclose(summed, table.values(x[:, 0]), atol=1e-12)


def test_small_calls_in_a_new_process_leave_numba_alone():
    code = """
import sys
wide = netwright.Layer(np.ones((50, 1)), np.arange(50.0))
netwright.Network([wide, netwright.Layer(np.ones((1, 50)), [0.0], "identity")])([1.0])
print("llvmlite" in sys.modules)
net([1.0])
print("numba" in sys.modules)
"""
    assert run_python(code) == "False\nFalse\n"


PRELUDE = """
import os, numpy as np, netwright
net = netwright.Network([netwright.Layer([[2.0]], [1.0])])
x = np.arange(1e6)
def works(): return bool((net(x)[:, 0] == 2 * x + 1).all())
smooth = netwright.Network([netwright.Layer([[2.0]], [0.0], "tanh")])
def kernel_works(): return bool(smooth([0.0]) == 0)
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", PRELUDE + code]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=300)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_follow_numba_and_survive_a_fork():
    code = """
import threading
started = []
start = threading.Thread.start
threading.Thread.start = lambda thread: (started.append(thread), start(thread))
print(works(), len(started))
import numba
numba.set_num_threads(2)
print(works(), len(started), flush=True)
if os.fork() == 0:
    os._exit(0 if works() and kernel_works() else 1)
print(os.wait()[1])
"""
    assert run_python(code, NUMBA_NUM_THREADS="3") == "True 2\nTrue 3\n0\n"


def test_a_second_process_runs_the_kernel_without_numba():
    Network([Layer([[2.0]], [0.0], "tanh")])([1.0])
    code = "import sys; print(kernel_works(), 'numba' in sys.modules)"
    assert run_python(code) == "True False\n"


@pytest.mark.long
def test_works_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "netwright"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(netwright.__file__).parent, package, ignore=ignore)
    blocked = package / "network" / "runtime" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_python("print(kernel_works())", PYTHONPATH=str(tmp_path), **folders) == "True\n"
    assert not list(tmp_path.rglob("*.code"))
