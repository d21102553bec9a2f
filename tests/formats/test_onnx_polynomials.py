"""Elementwise arithmetic in an ONNX graph is read as one activation, or refused."""

import numpy as np
import onnxruntime
import pytest
from onnx_graphs import Graph, assert_agrees

import netwright
from netwright import InputError


def power(k):
    return (0,) * k + (1,)


EXPORTED = {
    "z**2": (lambda z: z**2, "square", None),
    "z*z": (lambda z: z * z, "square", None),
    "square": (lambda z: z.square(), "square", None),
    "z**4": (lambda z: z**4, "polynomial", power(4)),
    "z*z*z": (lambda z: z * z * z, "polynomial", power(3)),
    "(z*z)**3": (lambda z: (z * z) ** 3, "polynomial", power(6)),
    "z + z**2": (lambda z: z + z**2, "polynomial", (0, 1, 1)),
    "cubic": (lambda z: 1 + z + 0.5 * z**3, "polynomial", (1, 1, 0, 0.5)),
    "horner": (lambda z: 1 - z * (2 + z * (0.5 - z / 4)), "polynomial", (1, -2, -0.5, 0.25)),
    "factors": (lambda z: (z - 1) * (z + 2), "polynomial", (-2, 1, 1)),
    "abs": (abs, "leaky_relu", None),
    "cos": (lambda z: z.cos(), "cos", None),
    "sin": (lambda z: z.sin(), "sin", None),
    "linear": (lambda z: z, "identity", None),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", EXPORTED)
@pytest.mark.parametrize(("shape", "bias"), [((4, 3), False), ((4, 1, 3), True)])
def test_what_torch_exports_is_one_activation(tmp_path, case, shape, bias):
    torch = pytest.importorskip("torch")
    function, name, terms = EXPORTED[case]

    class Model(torch.nn.Sequential):
        def forward(self, x):
            return self[2](function(self[1](function(self[0](x)))))

    torch.manual_seed(0)
    model = Model(*(torch.nn.Linear(*sizes, bias) for sizes in ((3, 5), (5, 1), (1, 2))))
    torch.onnx.export(model, torch.ones(shape), path := tmp_path / "f.onnx", dynamo=False)
    network = netwright.load(path)

    assert_agrees(network, path, 4)
    found = [(layer.activation, layer.coefficients) for layer in network.layers]
    assert found == [(name, terms), (name, terms), ("identity", None)]
    assert network.dtype == np.float32
    for layer, module in zip(network.layers, model, strict=True):
        assert np.array_equal(layer.weight, module.weight.detach())


@pytest.mark.parametrize("seed", range(40))
def test_any_elementwise_arithmetic_on_one_value_is_read_right(tmp_path, seed):
    g = Graph(dtype=np.float64, seed=seed)
    values = [g("MatMul", g.input("n", 2), g.normal(2, 3) / 3)]
    for _ in range(5):
        a, b = (values[k] for k in (-1, g.rng.integers(len(values))))
        number = g.rng.choice([0.0, 0.5, 1.0, -1.5])
        options = [("Neg", a), ("Div", a, 4.0), ("Pow", a, g.rng.integers(3))]
        for operator in ("Add", "Sub", "Mul"):
            options += [(operator, b, a), (operator, number, a), (operator, a, np.full(3, number))]
        values.append(g(*options[g.rng.integers(len(options))]))
    path = g.save(tmp_path / "f.onnx", g.dense(g("Mul", values[-1], g.normal(3)), 3, 2))
    assert_agrees(netwright.load(path), path)


def chebyshev(g, z, degree):
    before, value = 1.0, z
    for _ in range(degree - 1):
        before, value = value, g("Sub", g("Mul", g("Mul", z, 2.0), value), before)
    return value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("build", "centre"),
    [
        (lambda g, z: g("Add", g("Pow", g("Sub", z, 100.1), 10.0), z), 100.1),
        (lambda g, z: chebyshev(g, z, 16), 0),
    ],
)
def test_terms_that_cancel_do_not_change_the_function(tmp_path, dtype, build, centre):
    g, x = Graph(dtype=dtype), np.linspace(centre - 1, centre + 1, 101, dtype=dtype)[:, None]
    path = g.save(tmp_path / "f.onnx", build(g, g.input("n", 1)))
    (values,) = onnxruntime.InferenceSession(path).run(None, {"x0": x})
    assert abs(netwright.load(path)(x) - values).max() < (2e-5 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, z: g("Pow", z, 0.5), "whole number from 0 to 64"),
        (lambda g, z: g("Pow", z, -1.0), "whole number"),
        (lambda g, z: g("Pow", z, 65.0), "whole number"),
        (lambda g, z: g("Pow", z, [2.0, 3.0]), "one constant exponent"),
        (lambda g, z: g("Pow", 2.0, z), "one constant exponent"),
        (lambda g, z: g("Mul", z, g("Tanh", z)), "it multiplies"),
        (lambda g, z: g("Div", z, z), "divides"),
        (lambda g, z: g("Mul", g("Pow", g("Sub", z, 100.1), 10.0), z), "holds accurately"),
        (lambda g, z: chebyshev(g, z, 60), "holds accurately"),
        (lambda g, z: g("Concat", g("Pow", z, 3.0), g("Pow", z, 4.0), axis=1), "two polynomial"),
    ],
)
def test_other_powers_and_products_are_refused(tmp_path, build, words):
    g = Graph()
    path = g.save(tmp_path / "f.onnx", build(g, g.dense(g.input(1, 2), 2, 2)))
    with pytest.raises(InputError, match=words):
        netwright.load(path)
