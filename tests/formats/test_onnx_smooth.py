"""GELU, SiLU, ELU and softplus as files spell them, against onnxruntime and mpmath."""

import warnings

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_graphs import Graph, assert_agrees

import netwright
from netwright import InputError, Layer, Network, load
from netwright.network.activations import ACTIVATIONS
from netwright.rigor.interval import Interval
from netwright.verify import Verdict, check_formula, check_property, inspect
from netwright.verify.bounds.deviation import folding_error
from netwright.verify.witnesses import evaluated

mp = mpmath.mp.clone()
mp.prec = 200
ROOT_2, SCALE, CUBIC = (float(np.float32(c)) for c in (2**0.5, (2 / np.pi) ** 0.5, 0.044715))
OFF = 1.0000015  # about as far from the row's constants as is read


def by_erf(g, z, root=ROOT_2):
    return g("Mul", g("Mul", z, g("Add", g("Erf", g("Div", z, root)), 1.0)), 0.5)


def by_tanh(g, z, scale=SCALE, cubic=CUBIC):
    inner = g("Mul", scale, g("Add", z, g("Mul", cubic, g("Pow", z, 3.0))))
    return g("Mul", z, g("Mul", 0.5, g("Add", g("Tanh", inner), 1.0)))


def thresholded(g, z, beta=2.0, threshold=20.0):
    u = g("Mul", z, beta)
    return g("Where", g("Greater", u, threshold), z, g("Div", g("Softplus", u), beta))


def erf_form(z, root=ROOT_2):
    return z * (1 + mp.erf(z / single(root))) / 2


def tanh_form(z, scale=SCALE, cubic=CUBIC):
    return z * (1 + mp.tanh(single(scale) * (z + single(cubic) * z**3))) / 2


def elu(z, alpha=1):
    return z if z > 0 else single(alpha) * mp.expm1(z)


def single(number):
    return mp.mpf(float(np.float32(number)))


SPELLINGS = {
    "Gelu": ("gelu", lambda g, z: g("Gelu", z), lambda z: z * mp.ncdf(z)),
    "Gelu, tanh": (
        "gelu_tanh",
        lambda g, z: g("Gelu", z, approximate="tanh"),
        lambda z: z * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (z + 44715 * z**3 / 10**6))) / 2,
    ),
    "Erf": ("gelu", by_erf, erf_form),
    "Erf, off": (
        "gelu",
        lambda g, z: by_erf(g, z, ROOT_2 * OFF),
        lambda z: erf_form(z, ROOT_2 * OFF),
    ),
    "Erf, far off": ("gelu", lambda g, z: by_erf(g, z, -1.4), lambda z: erf_form(z, -1.4)),
    "Tanh": ("gelu_tanh", by_tanh, tanh_form),
    "Tanh, off": (
        "gelu_tanh",
        lambda g, z: by_tanh(g, z, SCALE * OFF),
        lambda z: tanh_form(z, SCALE * OFF),
    ),
    "Sigmoid": ("silu", lambda g, z: g("Mul", g("Sigmoid", z), z), lambda z: z * mp.sigmoid(z)),
    "Sigmoid, scaled": (
        "silu",
        lambda g, z: g("Mul", z, g("Sigmoid", g("Mul", z, 1.702))),
        lambda z: z * mp.sigmoid(z * single(1.702)),
    ),
    "Swish": ("silu", lambda g, z: g("Swish", z, alpha=3.0), lambda z: z * mp.sigmoid(3 * z)),
    "Elu": ("elu", lambda g, z: g("Elu", z), elu),
    "Elu, 0.3": ("elu", lambda g, z: g("Elu", z, alpha=0.3), lambda z: elu(z, 0.3)),
    "Elu, -2": ("elu", lambda g, z: g("Elu", z, alpha=-2.0), lambda z: elu(z, -2)),
    "Celu": ("elu", lambda g, z: g("Celu", z, alpha=3.0), lambda z: 3 * elu(z / 3)),
    "Selu": ("elu", lambda g, z: g("Selu", z), lambda z: single(1.05070102) * elu(z, 1.67326319)),
    "Where": ("softplus", thresholded, lambda z: z if z > 10 else mp.log1p(mp.exp(2 * z)) / 2),
}


def saved(path, spell, opset=20):
    g = Graph(opset)
    return g.save(path, spell(g, g.input("n", 1)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_files_own_function_is_within_the_proved_distance(tmp_path, spelling):
    name, spell, function = SPELLINGS[spelling]
    if spelling == "Swish" and not onnx.defs.has("Swish"):
        pytest.skip("this version of ONNX has no Swish")
    network = load(path := saved(tmp_path / "f.onnx", spell, 24 if spelling == "Swish" else 20))
    assert name in network.layers[0].names
    assert_agrees(network, path)
    points = np.array([-30, -3, -1.5, -0.7, 0, 0.1, 1.4, 2.4, 9.999, 10.001, 50])[:, None]
    wide = netwright.Network(
        [
            netwright.Layer(a.weight.astype(float), a.bias.astype(float), a.activation)
            for a in network.layers
        ]
    )
    for point, value in zip(points, wide(points)[:, 0], strict=True):
        (allowed,) = folding_error(network, Interval(point))
        assert abs(value - function(mp.mpf(point[0]))) <= allowed + 1e-15 * (1 + abs(value))
        assert allowed < 1e-6


@pytest.mark.long
def test_a_claim_that_only_the_row_meets_is_not_proved(tmp_path):
    spell, function = SPELLINGS["Erf, off"][1:]
    network = load(saved(tmp_path / "f.onnx", spell))
    gap = abs(float(function(mp.mpf(1.4)) - 1.4 * mp.ncdf(1.4)))
    result = check_formula(network, "x*normcdf(x)", {"x": (1.39, 1.41)}, gap / 2, timeout=0.2)
    assert result.verdict != Verdict.PROVED
    assert result.error_upper >= gap
    assert check_formula(network, "x*normcdf(x)", {"x": (1, 2)}, 1e-3).verdict == Verdict.PROVED


def test_the_jump_of_pytorchs_softplus_counts(tmp_path, cli):
    g = Graph(dtype=np.float64)
    network = load(path := g.save(tmp_path / "f.onnx", thresholded(g, g.input("n", 1), 1.0)))
    assert inspect(network, {"x": (0, 19)}).lipschitz < 1.001
    assert inspect(network, {"x": (0, 21)}).lipschitz == np.inf
    assert "softplus jumps" in cli("inspect", path)[1]
    (claim := tmp_path / "p.vnnlib").write_text(
        "(declare-const X_0 Real) (declare-const Y_0 Real)"
        "(assert (>= X_0 20)) (assert (<= X_0 20.1)) (assert (<= Y_0 (+ X_0 1e-9)))"
    )
    assert check_property(network, claim, timeout=0.2).verdict != Verdict.PROVED


@pytest.mark.parametrize(
    ("spell", "words"),
    [
        (lambda g, z: by_tanh(g, z, cubic=0.0447), "tanh form of GELU"),
        (lambda g, z: thresholded(g, z, threshold=5.0), "threshold of 5"),
        (lambda g, z: g("Where", g("Greater", z, 20.0), g("Neg", z), g("Softplus", z)), "Where"),
        (lambda g, z: g("Where", g("Greater", g("Neg", z), 20.0), z, g("Softplus", z)), "Where"),
        (lambda g, z: g("Mul", z, g("Erf", z)), "Mul"),
        (lambda g, z: g("Mul", g("Relu", z), g("Sigmoid", z)), "Mul"),
        (lambda g, z: g("Mul", z, g("Sigmoid", g("Add", z, 1.0))), "Mul"),
        (lambda g, z: g("Celu", z, alpha=-1.0), "positive alpha"),
        (lambda g, z: g("Elu", z, alpha=np.nan), "alpha is NaN"),
        (lambda g, z: g("Gelu", z, approximate="fast"), "approximation"),
    ],
)
def test_what_only_looks_like_one_is_refused(tmp_path, spell, words):
    with pytest.raises(InputError, match=words):
        load(saved(tmp_path / "f.onnx", spell))


def test_a_gate_that_an_old_opset_broadcasts_across_is_no_silu(tmp_path):
    g = Graph(6)
    rows = g("Mul", np.ones((2, 2)), x := g.input(2), broadcast=1)
    path = g.save(tmp_path / "f.onnx", g("Mul", rows, g("Sigmoid", x), broadcast=1, axis=0))
    with pytest.raises(InputError, match="it multiplies"):
        load(path)


@pytest.mark.parametrize("name", ["erf", "gelu"])
def test_a_saved_file_that_passes_through_float32_is_run_so(tmp_path, name):
    built = Network([Layer([[1.0]], [0.0], name), Layer([[1.0]], [0.0], "identity")])
    netwright.save(built, path := tmp_path / "f.onnx")
    network, points = load(path), np.linspace(0.5, 0.500001, 101)[:, None]
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"input": points})
    low, high = built(points[[0, -1]])[:, 0] + [-1e-10, 1e-10]
    (tmp_path / "p.vnnlib").write_text(
        "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (<= 0.5 X_0 0.500001)) "
        f"(assert (or (<= Y_0 {low}) (>= Y_0 {high})))"
    )

    assert theirs.min() < low or theirs.max() > high
    assert check_property(network, tmp_path / "p.vnnlib").fails_by_rounding
    np.testing.assert_array_equal(network(points), built(points))


def test_such_a_file_may_hold_every_other_activation(tmp_path):
    names, points = tuple(ACTIVATIONS), np.linspace(-2, 2, 9)[:, None]
    ones = np.ones((len(names), 1))
    hidden = Layer(ones, ones[:, 0] / 4, names, slope=0.1, coefficients=(1, 2, 3))
    built = Network([hidden, Layer(np.eye(len(names)), ones[:, 0], "softmax")])
    netwright.save(built, path := tmp_path / "f.onnx")

    np.testing.assert_allclose(evaluated(load(path), points), built(points), rtol=1e-6)


def torch_model(torch):
    nn = torch.nn
    torch.manual_seed(0)
    curves = nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Softplus(), nn.Softplus(3), nn.ELU(0.7)
    steps = [step for curve in (*curves, nn.LogSoftmax(1)) for step in (nn.Linear(3, 3), curve)]
    for linear in steps[::2]:
        linear.weight.data *= 3
    return nn.Sequential(*steps).eval()


@pytest.mark.long
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 9), (False, 20), (True, 18), (True, 20)])
def test_as_pytorchs_exporters_write_them(tmp_path, dynamo, opset):
    torch, path = pytest.importorskip("torch"), tmp_path / "f.onnx"
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3),)
        torch.onnx.export(torch_model(torch), example, path, dynamo=dynamo, opset_version=opset)
    network = load(path)
    assert network.softmax == "log_softmax"
    assert_agrees(network, path)
    netwright.save(network, tmp_path / "g.onnx")
    assert_agrees(network, tmp_path / "g.onnx")


def test_as_modules_in_memory():
    torch = pytest.importorskip("torch")
    model, points = torch_model(torch), 3 * torch.randn(50, 3)
    np.testing.assert_allclose(load(model)(points), model(points).detach(), atol=1e-4)
