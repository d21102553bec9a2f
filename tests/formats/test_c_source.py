"""Exported C is compiled strictly, linked against nothing, and run."""

import ctypes
import shutil
import subprocess

import mpmath
import numpy as np
import pytest

import netwright
from netwright import Certificate, InputError, Layer, Network
from netwright.compiler.smooth.runtime import accuracy
from netwright.formats.c_source import write_c

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")

STRICT = "-std=c99 -Wall -Wextra -pedantic -Werror -Wconversion -Wshadow -Wdouble-promotion"


def gcc(path, *flags):
    bare = ["-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-Wl,--no-undefined"]
    command = ["gcc", *STRICT.split(), *bare, *flags, path, "-o", path.with_suffix(".so")]
    return subprocess.run(command, capture_output=True, text=True)


def in_c(network, path, points, *flags):
    name = write_c(network, path)
    result = gcc(path, *flags)
    assert result.returncode == 0, result.stderr
    function = getattr(ctypes.CDLL(str(path.with_suffix(".so"))), name)
    points = np.ascontiguousarray(points, network.dtype)
    values = np.empty((len(points), len(network.outputs)), network.dtype)
    for point, value in zip(points, values, strict=True):
        function(point.ctypes, value.ctypes)
    return values


@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-11), ("float32", 1e-4)])
def test_it_stays_inside_the_bound_with_and_without_fused_operations(tmp_path, dtype, tol):
    network = netwright.compile("x*y", {"x": (-1, 1), "y": (-1, 2)}, tol, dtype=dtype)
    points = np.random.default_rng(0).uniform(-1.2, 2.2, (2000, 2)).clip(-1, [1, 2]).astype(dtype)
    exact = points.astype(np.longdouble).prod(axis=1)

    for k, flags in enumerate([["-O0"], ["-O3", "-march=native", "-ffp-contract=fast"]]):
        values = in_c(network, tmp_path / f"f{k}.c", points, *flags)
        assert abs(values[:, 0] - exact).max() <= network.certificate.error_bound


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_weights_are_exact(tmp_path, dtype):
    info = np.finfo(dtype)
    weight = np.array([[0.1, -1 / 3, info.max, info.smallest_subnormal, 0, 40000, -7]], dtype).T
    network = Network([Layer(weight, np.zeros(7, dtype), "identity")])

    assert (in_c(network, tmp_path / "f.c", [[1]]) == weight.T).all()


def test_every_activation_dense_and_sparse(tmp_path):
    random = np.random.default_rng(0)
    kinds = ("relu", "leaky_relu", "identity", "step", "tanh", "sigmoid") * 50
    sparse = random.normal(size=(4, 300)) * (random.random((4, 300)) < [[0], [0.1], [0.95], [1]])
    first = Layer(
        random.normal(size=(300, 3)), random.normal(size=300), kinds, slope=random.random(300)
    )
    network = Network([first, Layer(sparse, np.ones(4), "leaky_relu", slope=-2)])
    points = random.normal(size=(100, 3))

    values = in_c(network, tmp_path / "f.c", [*points, [np.nan, 0, 0]], "-O2")

    np.testing.assert_allclose(values[:-1], network(points), atol=1e-12)
    assert np.isnan(values[-1, 1:]).all()


def test_smooth_units_need_no_libm(tmp_path):
    network = Network([Layer(np.ones((2, 1)), np.zeros(2), ("tanh", "sigmoid"))])
    sizes = np.concatenate([np.geomspace(1e-20, 700, 500), np.linspace(0, 3, 500)])
    z = np.concatenate([sizes, -sizes])

    values = in_c(network, tmp_path / "f.c", [*z[:, None], [np.inf], [-np.inf]], "-O2")

    assert values[-2:].tolist() == [[1, 1], [-1, 0]]
    assert accuracy(network.dtype) > 3 * 2.0**-52  # what certificates assume
    with mpmath.workprec(100):
        for at, pair in zip(z.tolist(), values.tolist(), strict=False):
            for value, exact in zip(pair, [mpmath.tanh(at), mpmath.sigmoid(at)], strict=True):
                assert abs(value - exact) <= 3 * 2.0**-52 * abs(exact)


@pytest.mark.parametrize("file", ["int.c", "exp.c", "2 pumps (new).c", "流量.c"])
def test_names_and_formulas_stay_text(tmp_path, file):
    text = 'a*/ oops /*/ ??/\n#error é"\0 ???) \\'
    claim = Certificate(
        formulas=(text * 200,),
        domain={text: (0, 1)},
        error_bounds=(0.125,),
        evidence="estimated",
        method=text,
        assumptions=(text,),
    )
    network = Network([Layer([[2.0]], [1.0])], outputs=("int",), certificate=claim)

    assert in_c(network, tmp_path / file, [[3]]) == 7
    assert "within 0.125 of" in (tmp_path / file).read_text()


def test_a_given_name_must_be_an_identifier(tmp_path):
    network = Network([Layer([[2.0]], [1.0])])

    assert write_c(network, tmp_path / "f.c", name="pump") == "pump_eval"
    with pytest.raises(InputError, match="cannot name a C function"):
        write_c(network, tmp_path / "f.c", name="f(void)")


@pytest.mark.parametrize("flag", ["-ffast-math", "-mfpmath=387"])
def test_arithmetic_outside_the_bound_does_not_compile(tmp_path, flag):
    write_c(Network([Layer([[2.0]], [1.0])]), tmp_path / "f.c")
    if gcc(tmp_path / "f.c", flag, "-DNETWRIGHT_ANY_ARITHMETIC").returncode and "387" in flag:
        pytest.skip("this processor has no x87 unit")

    assert "The error bound does not cover" in gcc(tmp_path / "f.c", flag).stderr
