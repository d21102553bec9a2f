import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

from netwright import Certificate, Evidence, InputError, Layer, Network

HIDDEN = Layer([[1.0], [-1.0], [0.0]], [0.0, 0.0, 2.0])
LAST = Layer([[1.0, 1.0, 0.0]], [0.0], "identity")


def certificate(**changes):
    fields = {
        "formulas": ("abs(t)",),
        "domain": {"t": (-1, 1)},
        "error_bounds": (0.0,),
        "evidence": Evidence.PROVED,
        "unit_bounds": (np.array([[-1.0, 1], [-1, 1], [0, 2]]),),
    }
    return Certificate(**fields | changes)


def test_sizes():
    network = Network((HIDDEN, LAST), certificate=certificate())
    assert (network.depth, network.width, network.units) == (1, 3, 3)
    assert (network.weights, network.switching) == (5, 2)
    assert Network((HIDDEN, LAST)).switching is None
    assert (Network([LAST]).depth, Network([LAST]).width) == (0, 0)


def test_only_relus_switch():
    mixed = dataclasses.replace(HIDDEN, activation=["identity", "relu", "relu"])
    assert Network((mixed, LAST), certificate=certificate()).switching == 1
    assert dataclasses.replace(HIDDEN, activation=["relu"] * 3).activation == "relu"


def test_default_names():
    assert (Network([HIDDEN]).inputs, Network([HIDDEN]).outputs) == (
        ("x",),
        ("output1", "output2", "output3"),
    )
    assert (Network([LAST]).inputs, Network([LAST]).outputs) == (("x1", "x2", "x3"), ("output",))
    assert Network((HIDDEN, LAST), certificate=certificate()).inputs == ("t",)


def test_repr_is_short():
    assert len(repr(Network([Layer(np.ones((500, 1000)), np.ones(500))]))) < 150


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Layer([1.0], [1.0]), "shape"),
        (lambda: Layer([[1.0]], [1.0, 2.0]), "shape"),
        (lambda: Layer([[np.nan]], [1.0]), "finite"),
        (lambda: Layer([[1.0]], [np.inf]), "finite"),
        (lambda: Layer([[1j]], [1.0]), "complex"),
        (lambda: Layer(np.ones((1, 1), "f2"), np.ones(1, "f2")), "float32 or float64"),
        (lambda: Layer(np.ones((1, 1), "f4"), np.ones(1)), "one dtype"),
        (lambda: Layer([[1.0]], [1.0], "swish"), "unknown activation 'swish'"),
        (lambda: Layer([[1.0]], [1.0], "leaky_relu"), "needs a slope"),
        (lambda: Layer([[1.0]], [1.0], "leaky_relu", slope=[1, 2]), "one slope"),
        (lambda: Layer([[1.0]], [1.0], "leaky_relu", slope=np.nan), "slope must be finite"),
        (lambda: Layer([[1.0]], [1.0], ("relu", "relu")), "one activation"),
        (lambda: Network(()), "one or more"),
        (lambda: Network((HIDDEN, HIDDEN)), r"layers\[1\] takes 1"),
        (lambda: Network((HIDDEN, Layer(np.ones((1, 3), "f4"), np.ones(1, "f4")))), "one dtype"),
        (lambda: Network([LAST], inputs=("a", "b")), "2 input names"),
        (lambda: Network([LAST], inputs="abc"), "sequence of strings"),
        (lambda: Network([LAST], inputs=("a", "b", "a")), "distinct"),
        (lambda: Network((HIDDEN, LAST), inputs=("x",), certificate=certificate()), "domain"),
        (lambda: Network([HIDDEN], certificate=certificate()), "3 outputs"),
        (lambda: Network((HIDDEN, LAST), certificate=certificate(unit_bounds=())), "hidden"),
        (lambda: certificate(domain={"t": (1, 0)}), "range of t"),
        (lambda: certificate(domain={"t": (0, np.inf)}), "range of t"),
        (lambda: certificate(error_bounds=(np.nan,)), "finite"),
        (lambda: certificate(error_bounds=(1.0, 1.0)), "each formula"),
        (lambda: certificate(evidence="hoped"), "one of proved"),
        (lambda: certificate(unit_bounds=([[1, 0]],)), "low <= high"),
    ],
)
def test_malformed_values_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(
    "clone",
    [lambda n: n, copy.deepcopy, lambda n: pickle.loads(pickle.dumps(n))],  # noqa: S301
)
def test_nothing_can_be_changed(clone):
    original = Network((HIDDEN, LAST), certificate=certificate())
    original([0.5])
    network = clone(original)
    assert network.certificate == original.certificate
    assert hash(network.certificate) == hash(original.certificate)
    assert network([-0.5]) == 0.5
    first = network.layers[0]
    for array in (first.weight, first.bias, network.certificate.unit_bounds[0]):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    with pytest.raises(TypeError):
        network.certificate.domain["t"] = (0, 9)


def test_the_callers_array_is_copied_but_a_frozen_one_is_shared():
    weight = np.ones((1, 1))
    view = weight.view()
    view.flags.writeable = False
    layer = Layer(view, [0.0])
    weight[0, 0] = 7
    assert layer.weight[0, 0] == 1
    assert Layer(layer.weight, layer.bias, "identity").weight is layer.weight


def test_importing_leaves_out_the_heavy_libraries():
    code = "import sys, netwright.network.network; print({'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_slopes_are_held_in_the_layers_dtype():
    names = ("relu", "identity", "leaky_relu", "tanh", "sigmoid")
    layer = Layer(np.ones((5, 1), np.float32), np.zeros(5, np.float32), names, slope=0.1)
    expected = np.array([0, 1, float(np.float32(0.1)), np.nan, np.nan])
    np.testing.assert_array_equal(layer.slopes, expected, strict=True)
    np.testing.assert_array_equal(copy.deepcopy(layer).slopes, expected)
    assert dataclasses.replace(layer, activation="relu").slope is None
