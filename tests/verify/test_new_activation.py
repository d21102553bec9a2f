"""A row that is added to the table of activations is inspected and verified, with no other edit."""

import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from netwright import Layer, Network
from netwright.network import activations, layer as layer_module
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import forward
from netwright.rigor.interval import Interval
from netwright.verify import Verdict, check_formula, check_property, inspect
from netwright.verify.bounds.relaxation import RelaxedLayer

NAME = "smooth_ramp"
SOFTPLUS = replace(
    ACTIVATIONS["sigmoid"],
    name=NAME,
    formula="log(1 + exp(z))",
    slope_formula="sigmoid(z)",
    numpy=lambda z: np.logaddexp(z, 0.0),
    numpy_slope=ACTIVATIONS["sigmoid"].numpy,
    arb=lambda z: z.exp().log1p(),
    lipschitz=1.0,
    image=(0.0, math.inf),
)
BOX = {"x": (-1.0, 1.5), "y": (-1.0, 1.0)}
GRID = np.stack(np.meshgrid(*(np.linspace(*ends, 200) for ends in BOX.values())), -1).reshape(-1, 2)


@pytest.fixture(autouse=True)
def _softplus(monkeypatch):
    for module in (activations, layer_module):
        monkeypatch.setattr(module, "ACTIVATIONS", {**ACTIVATIONS, NAME: SOFTPLUS})
    # The compiled evaluator reads the table once, when it is imported.
    monkeypatch.setattr(Network, "__call__", lambda self, points: forward(self.layers, points))


def two_layers(scale=1.0):
    random = np.random.default_rng(0)
    return Network(
        [
            Layer(random.normal(size=(5, 2)) * scale, random.normal(size=5), NAME),
            Layer(random.normal(size=(3, 5)), random.normal(size=3), (NAME, "relu", "tanh")),
            Layer(random.normal(size=(1, 3)) / scale, [0.0], "identity"),
        ]
    )


@mpmath.workprec(400)
def test_its_lines_hold_and_touch_it():
    random = np.random.default_rng(0)
    middle = random.normal(size=60) * 10 ** random.uniform(-3, 3, 60)
    z = Interval(middle).widen(10 ** random.uniform(-9, 3.5, 60))
    lines = RelaxedLayer(Layer(np.ones((60, 1)), np.zeros(60), NAME)).lines(z[None])
    for lo, hi, (a, b, c, d) in zip(z.lo, z.hi, np.vstack(lines).T.tolist(), strict=True):
        touch = np.clip(math.log(a / (1 - a)) if 0 < a < 1 else 0, lo, hi)
        points = list(map(mpmath.mpf, [*np.linspace(lo, hi, 21), touch]))
        above = [mpmath.log1p(mpmath.exp(x)) - (x * a + b) for x in points]
        below = [x * c + d - mpmath.log1p(mpmath.exp(x)) for x in points]
        assert 0 <= min(above) <= 1e-9
        assert 0 <= min(below) <= 1e-9


def test_a_range_without_an_end_gets_level_lines():
    layer = RelaxedLayer(Layer([[1.0]], [0.0], NAME))
    lines = layer.lines(Interval([[-np.inf], [0.0]], [[0.0], [np.inf]]))
    assert not lines.low_slope.any()
    np.testing.assert_allclose(lines.low[:, 0], [0, math.log(2)], atol=1e-12)
    np.testing.assert_allclose(lines.high[:, 0], [math.log(2), np.inf])


def test_it_is_inspected():
    found = inspect(network := two_layers(), BOX)
    values, ((lo, hi),) = network(GRID), found.output_bounds
    assert lo <= values.min() <= values.max() <= hi
    assert hi - lo <= 1.05 * np.ptp(values)
    rises = abs(network(GRID * (1 - 1e-4)) - values)[:, 0] / (1e-4 * np.hypot(*GRID.T))
    assert rises.max() <= found.lipschitz <= found.lipschitz_everywhere < np.inf


def test_a_formula_is_proved_and_a_spike_is_found():
    network = Network([Layer([[3.0, 1.0]], [0.5], NAME), Layer([[1.0]], [0.0], "identity")])
    formula = "log(1 + exp(3*x + y + 0.5))"
    spike = "max(0, 0.1 - 1e4*abs(x - 0.3217) - 1e4*abs(y + 0.4121))"  # which samples miss
    assert check_formula(network, formula, BOX, 1e-2).verdict == Verdict.PROVED
    assert check_formula(network, f"{formula} + {spike}", BOX, 1e-2).verdict == Verdict.REFUTED


@pytest.mark.parametrize("scale", [1.0, 2000.0])  # at the larger, exp(z) overflows
def test_a_property_is_decided_on_both_sides_of_its_maximum(tmp_path, scale):
    network, path = two_layers(scale), tmp_path / "p.vnnlib"
    text = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)"
    for k, (lo, hi) in enumerate(BOX.values()):
        text += f"(assert (>= X_{k} {lo})) (assert (<= X_{k} {hi}))"
    for margin, verdict in ((0.02, Verdict.PROVED), (-1e-6, Verdict.REFUTED)):
        path.write_text(f"{text} (assert (>= Y_0 {network(GRID).max() + margin}))")
        assert check_property(network, path).verdict == verdict


def test_its_values_count_towards_the_overflow_of_a_later_power():
    ramp, square = Layer([[1e200]], [0.0], NAME), Layer([[1.0]], [0.0], "square")
    network = Network([ramp, square, Layer([[1.0]], [0.0], "cos")])
    assert check_formula(network, "0", {"x": (8, 9)}, 0.5, timeout=0.2).verdict != Verdict.PROVED
