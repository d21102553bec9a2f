import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import netwright
from netwright import InputError, Layer, Network
from netwright.formats.onnx_writer import to_model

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
        (np.ones((2, 5)), "Transpose"),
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
    monkeypatch.setattr("netwright.network.evaluation.thread_limit", lambda: 2)
    network = dense_network(np.random.default_rng(2), widths)
    points = np.ones((count, widths[0]), np.float32)
    network(points[:1])
    tracemalloc.start()
    values = network(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - values.nbytes < 3 * 2**20


PRELUDE = """
import os, numpy as np, netwright
net = netwright.Network([netwright.Layer([[2.0]], [1.0])])
x = np.arange(1e6)
def works(): return bool((net(x)[:, 0] == 2 * x + 1).all())
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", PRELUDE + code]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=300)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_follow_numba_and_survive_a_fork():
    code = """
import numba, threading
started = []
start = threading.Thread.start
threading.Thread.start = lambda thread: (started.append(thread), start(thread))
print(works(), len(started))
numba.set_num_threads(2)
print(works(), len(started), flush=True)
if os.fork() == 0:
    os._exit(0 if works() else 1)
print(os.wait()[1])
"""
    assert run_python(code, NUMBA_NUM_THREADS="3") == "True 2\nTrue 3\n0\n"


def test_a_second_process_finds_the_kernel_on_disk():
    ABS([1.0])
    code = "works(); print(len(netwright.network.kernel.run.stats.cache_misses))"
    assert run_python(code) == "0\n"


def test_works_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "netwright"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(netwright.__file__).parent, package, ignore=ignore)
    blocked = package / "network" / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root
    code = "print(works(), netwright.network.kernel.run.stats.cache_path)"
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_python(code, PYTHONPATH=str(tmp_path), **folders) == "True None\n"
