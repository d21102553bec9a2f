from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
import pytest
from layered import EVERY, LINEAR, exact, exact_pass, float_pass, random_network
from long_run import quick_then_long

import netwright
from netwright import Layer, Network, constructions
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import frobenius_norm, spectral_norm
from netwright.verify import inspect
from netwright.verify.bounds import substitution
from netwright.verify.bounds.relaxation import RelaxedLayer, relaxed_layers
from netwright.verify.bounds.substitution import enclose
from netwright.verify.bounds.unit_bounds import bound_units


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr(substitution, "_WORK", 5e7)
    monkeypatch.setattr(substitution, "_ROUNDS", 12)


def _domain(box):
    return {f"v{k}": ends for k, ends in enumerate(zip(box.lo, box.hi, strict=True))}


@pytest.mark.parametrize("seed", quick_then_long(range(24), 10))
def test_bounds_and_lipschitz_constants_hold_on_samples(seed):
    random = np.random.default_rng(seed)
    inputs = [1, 2, 3, 12][seed % 4]
    sizes = [inputs, *random.integers(1, 7, seed % 5), 1 + seed % 3]
    network = random_network(random, sizes, EVERY if seed % 3 else LINEAR, EVERY, scale=2.0)
    box = Interval(random.normal(size=inputs)).widen(10 ** random.uniform(-2, 0.7))
    found = inspect(network, _domain(box))
    points = np.clip(random.normal(box.middle, box.hi - box.lo, (5000, inputs)), box.lo, box.hi)
    *hidden, _, outputs = float_pass(network, points)
    bounds = [*found.unit_bounds, found.output_bounds]
    for values, ends in zip([*hidden, outputs], bounds, strict=True):
        assert np.all((ends[:, 0] - 1e-12 <= values) & (values <= ends[:, 1] + 1e-12))
    near = np.clip(points + 1e-4 * random.normal(size=points.shape), box.lo, box.hi)
    rise = np.linalg.norm(float_pass(network, near)[-1] - outputs, axis=1)
    assert np.all(rise <= found.lipschitz * np.linalg.norm(near - points, axis=1) + 1e-12)
    assert found.lipschitz <= found.lipschitz_everywhere
    far = 3 * random.normal(size=points.shape)
    rise = float_pass(network, far + near - points)[-1] - float_pass(network, far)[-1]
    allowed = found.lipschitz_everywhere * np.linalg.norm(near - points, axis=1)
    assert np.all(np.linalg.norm(rise, axis=1) <= allowed + 1e-11)


@pytest.mark.parametrize("seed", range(24))
def test_rounding_is_outward_where_bounds_are_attained(seed):
    random = np.random.default_rng(seed)
    scale = [1.0, 1e8, 1e-110, 1e60][seed % 4]
    network = random_network(random, [1 + seed % 2, 5, 4, 3], LINEAR, LINEAR, scale)
    box = Interval(random.normal(size=1 + seed % 2)).widen([0.0, 1e-9, 1.0][seed % 3])
    found = bound_units(network, box)
    chain = enclose(relaxed_layers(network), box[None])
    substituted = [*(step.z[0] for step in chain.steps), chain.values[0]]
    for corner in product(*zip(box.lo, box.hi, strict=True)):
        for bounds in [[*found.entering, found.outputs], substituted]:
            for values, ends in zip(exact_pass(network, corner), bounds, strict=True):
                assert np.all((exact(ends.lo) <= values) & (values <= exact(ends.hi)))


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "leaky_relu"])
def test_lines_bound_each_activation_in_high_precision(name):
    random = np.random.default_rng(0)
    slopes = random.choice([0.0, 0.1, -0.7, 3.3], 150)
    layer = RelaxedLayer(Layer(np.ones((150, 1)), np.zeros(150), name, slope=slopes))
    middle = random.normal(size=150) * 10 ** random.uniform(-3, 1.5, 150)
    z = Interval(middle).widen(10 ** random.uniform(-9, 2, 150))
    lines = np.vstack(layer.lines(z[None])).T.tolist()
    with mpmath.workprec(400):
        for lo, hi, slope, (a, b, c, d) in zip(z.lo, z.hi, slopes, lines, strict=True):
            for x in map(mpmath.mpf, [*np.linspace(lo, hi, 21), np.clip(0, lo, hi)]):
                y = x if x > 0 else x * float(slope)
                y = {"tanh": mpmath.tanh(x), "sigmoid": mpmath.sigmoid(x)}.get(name, y)
                assert x * a + b <= y <= x * c + d


@pytest.mark.parametrize("formula", ["x^2", "x*y"])
def test_carries_of_a_compiled_network_are_not_called_switching(formula):
    domain = {name: (-1, 1) for name in "xy" if name in formula}
    network = netwright.compile(formula, domain, 1e-4)
    found = inspect(Network(network.layers), domain)
    points = np.random.default_rng(0).uniform(-1, 1, (20_000, len(domain)))
    hidden = np.hstack(float_pass(network, points)[:-2])
    assert found.switching == np.sum((hidden.min(axis=0) < 0) & (hidden.max(axis=0) > 0))


def test_units_that_only_touch_zero_do_not_switch():
    found = inspect(constructions.sawtooth(8))
    assert found.switching == 8
    assert found.output_bounds.tolist() == [[0, 1]]
    assert 256 <= found.lipschitz <= 256.001


def test_wide_networks():
    hinges = Layer(np.ones((100_000, 1)), -np.arange(100_000) / 100_000)
    parabola = Network([hinges, Layer(np.full((1, 100_000), 2e-5), [0.0], "identity")])
    found = bound_units(parabola, Interval([0.0], [1.0]))
    assert -1e-6 < found.outputs.lo <= 0
    assert 1.00001 <= found.outputs.hi < 1.001
    assert found.switching == 99_999
    random = np.random.default_rng(0)
    network, point = random_network(random, [784, 64, 64, 10]), random.random(784)
    outputs = bound_units(network, Interval(point).widen(1e-4)).outputs
    assert np.all((outputs.lo < network([point])) & (network([point]) < outputs.lo + 0.01))


def test_overflow_gives_infinite_bounds_and_never_nan():
    network = random_network(np.random.default_rng(0), [2, 4, 4, 4, 1], scale=1e200)
    found = inspect(network, {"x": (-1e308, 1e308), "y": (-1, 1)})
    assert np.isinf(found.output_bounds).any()
    assert found.lipschitz == np.inf
    assert not np.isnan(np.concatenate(found.unit_bounds)).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (5, 5), (7, 3)])
@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e300])
def test_norms_are_upper_bounds_and_tight(shape, scale):
    matrix = np.random.default_rng(0).normal(size=shape) * scale
    with mpmath.workprec(200):
        true = max(mpmath.svd_r(mpmath.matrix(matrix.tolist()), compute_uv=False))
        assert true <= float(spectral_norm(matrix)) <= true * (1 + 1e-7)
    assert Fraction(float(frobenius_norm(matrix))) ** 2 >= (exact(matrix) ** 2).sum()
    assert spectral_norm(0 * matrix) == 0
