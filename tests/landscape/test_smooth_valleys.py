"""Corollary 4.12 over the table of activations, against PyTorch, searches and least squares."""

import itertools
import json

import numpy as np
import pytest
from long_run import quick_then_long
from scipy.optimize import minimize, nnls
from scipy.special import expit

from netwright.errors import UnreachableError
from netwright.landscape.valleys.valley import valley
from netwright.network.activations import ACTIVATIONS, Smooth

# Each activation with its slope.
SIGMAS = {
    "sigmoid": lambda z: (expit(z), expit(z) * expit(-z)),
    "softplus": lambda z: (np.logaddexp(0, z), expit(z)),
}
CASES = [(name, *shape) for shape in [(3, 3), (1, 1), (2, 2), (1, 4), (5, 6)] for name in SIGMAS]
SMOOTH = [row for row in ACTIVATIONS.values() if isinstance(row, Smooth)]


def loss_of(network, found):
    return float(np.mean((network(found.x)[:, 0] - found.y) ** 2))


@pytest.mark.parametrize("row", SMOOTH, ids=lambda row: row.name)
def test_every_smooth_row_has_a_valley_or_a_point_where_it_is_negative(row):
    z = np.linspace(-20, 20, 321)
    if row.value(z).min() < 0:
        with pytest.raises(UnreachableError, match=rf"never negative, and {row.name}\(-?\d\) = -"):
            valley(row.name, 3, 2)
        return
    derivative = np.diff(row.value(z), row.unimodal_order)
    rises = np.diff(derivative) > 0

    assert derivative.min() > 0
    assert (rises[:-1] >= rises[1:]).all()
    assert valley(row.name, 3, 2).trapped.layers[0].activation == row.name


@pytest.mark.parametrize(
    ("activation", "words"), [("step", "continuous, and step jumps"), ("z^2+z^4", "no polynomial")]
)
def test_other_refusals_name_their_condition(activation, words):
    with pytest.raises(UnreachableError, match=f"{words}.*sigmoid.*softplus"):
        valley(activation, 3, 2)


@pytest.mark.parametrize("barrier", [1e-100, 10, 1e100])
@pytest.mark.parametrize("case", [*CASES, ("sigmoid", 2, 100), ("softplus", 2, 100)])
def test_the_levels_are_those_of_the_networks(case, barrier):
    found = valley(*case, barrier)
    trapped, better = (loss_of(net, found) for net in (found.trapped, found.better))

    np.testing.assert_allclose([trapped, better], [found.trapped_loss, found.better_loss], 1e-8)
    assert barrier <= min(trapped - better, found.barrier_loss_with_biases - trapped)
    for network in (found.trapped, found.better):
        assert case[1] == 1 or not any(layer.bias.any() for layer in network.layers)


@pytest.mark.parametrize("name", SIGMAS)
def test_no_number_of_units_that_face_one_way_gets_under_the_floor(name):
    found = valley(name, 1, 3, 10)
    t, weight = found.x[:, 0], found.trapped.layers[0].weight[0, 0]
    rates = weight * np.array([0.01, 0.1, 0.5, 1, 3, 30] + [-1, -0.1] * (name == "softplus"))
    centres = np.linspace(t.min(), t.max(), 4 * round(np.ptp(t) * weight / 8) + 1)
    units = [SIGMAS[name](a * (t - c))[0] for a, c in itertools.product(rates, centres)]
    columns = np.column_stack([*units, t**0, -(t**0)])
    least = np.mean((columns @ nnls(columns, found.y)[0] - found.y) ** 2)

    assert 1 - 1e-12 <= least / found.trapped_loss < 1.001


@pytest.mark.parametrize(("name", "inputs", "width"), quick_then_long(CASES[:8], 2))
def test_no_search_with_a_unit_fewer_gets_under_the_wall(name, inputs, width):
    found = valley(name, inputs, width, 10)
    hidden, random = found.trapped.layers[0], np.random.default_rng(0)
    x = np.column_stack([found.x, np.ones(len(found.y))])
    known = np.column_stack([hidden.weight, hidden.bias, np.full(width, found.scale)])

    def objective(flat):
        units = flat.reshape(width - 1, inputs + 2)
        values, slopes = SIGMAS[name](x @ units[:, :-1].T)
        residual = values @ units[:, -1] - found.y
        residual -= residual.mean()  # the best output bias
        pull = (residual[:, None] * slopes * units[:, -1]).T @ x
        return np.mean(residual**2), 2 * np.column_stack([pull, residual @ values]).ravel() / len(x)

    along = (0, None) if name == "sigmoid" else (None, None)
    limits = [along, *[(None, None)] * inputs, (0, None)] * (width - 1)
    losses = [objective(known[1:].ravel())[0]]
    for k in range(8 * (width > 1)):
        start = np.delete(known, k % width, axis=0) * random.uniform(0.9, 1.1, (width - 1, 1))
        start[:, :-1] /= 2 ** (k % 4)
        search = minimize(
            objective, start.ravel(), jac=True, bounds=limits, options={"maxiter": 80}
        )
        losses.append(search.fun)

    assert min(losses) >= found.barrier_loss_with_biases


@pytest.mark.long
@pytest.mark.parametrize(("name", "inputs", "width"), CASES)
def test_pytorch_stays_in_the_valley_at_the_reported_step(name, inputs, width):
    torch = pytest.importorskip("torch")
    found, random = valley(name, inputs, width, 10), np.random.default_rng(1)
    hidden, last = found.trapped.layers
    sigma = {"sigmoid": torch.sigmoid, "softplus": lambda z: z.logaddexp(0 * z)}[name]
    x, y = torch.tensor(found.x), torch.tensor(found.y)
    arrays = [hidden.weight.ravel(), hidden.bias, last.weight[0], last.bias]

    def loss(flat):
        w, b, u, c = flat.split([len(a) for a in arrays])
        return torch.mean((sigma(x @ w.reshape(len(b), -1).T + b) @ u + c - y) ** 2)

    start = np.concatenate(arrays)
    hessian = torch.autograd.functional.hessian(loss, torch.tensor(start)).numpy()
    flat = torch.tensor(start + random.normal(0, 0.05, len(start)), requires_grad=True)
    losses = []
    for _ in range(200):
        value = loss(flat)
        losses.append(value.item())
        flat = (flat - found.step * torch.autograd.grad(value, flat)[0]).detach().requires_grad_()

    assert found.step * np.linalg.eigvalsh(hessian)[-1] == pytest.approx(1, rel=0.02)
    assert (np.diff(losses) <= 1e-12 * losses[0]).all()
    assert found.trapped_loss * (1 - 1e-12) <= losses[-1] < min(losses[0], found.trapped_loss + 1)


@pytest.mark.parametrize("name", SIGMAS)
def test_the_folder_reproduces_the_levels_in_onnxruntime(cli, tmp_path, name):
    import onnxruntime

    options = ["--activation", name, "--inputs", 3, "--width", 4, "--barrier", 10, "--json"]
    facts = json.loads(cli("landscape", "valley", *options, "-o", tmp_path)[1])
    table = np.loadtxt(tmp_path / "data.csv", delimiter=",", skiprows=1)

    assert min(facts["gap"], facts["barrier"]) >= 10
    for level in ("trapped", "better"):
        session = onnxruntime.InferenceSession(tmp_path / f"{level}.onnx")
        values = session.run(None, {"input": table[:, :3].copy()})[0][:, 0]
        assert np.mean((values - table[:, 3]) ** 2) == pytest.approx(facts[f"{level}_loss"])
