"""Generated valleys: their levels, their walls, and the folder that holds them."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import netwright
from netwright.errors import InputError
from netwright.landscape.valleys.valley import valley

CASES = [
    ("square", 2, 1),
    ("square", 5, 3),
    ("-3*z^2", 3, 2),
    ("relu", 1, 2),
    ("relu", 2, 1),
    ("relu", 2, 5),
    ("relu", 3, 1),
    ("relu", 5, 3),
    ("relu", 3, 8),
    ("abs", 3, 3),
    ("leaky_relu", 2, 2),
    ("leaky_relu", 4, 4),
    ("leaky_relu(2)", 3, 2),
    ("z^4", 2, 1),
    ("z^4", 3, 3),
    ("z^4", 5, 2),
    ("z^6", 3, 2),
]
FILES = ["better.onnx", "data.csv", "trapped.onnx"]


def sigma(layer, z):
    """The activation and its derivative, for arrays and tensors."""
    if not np.isnan(slope := float(layer.slopes[0])):
        rate = (z > 0) * z**0 * (1 - slope) + slope
        return rate * z, rate
    terms = layer.coefficients or (0, 0, 1)
    k = len(terms) - 1
    return terms[k] * z**k, terms[k] * k * z ** (k - 1)


def loss_of(network, x, y):
    return float(np.mean((network(x)[:, 0] - y) ** 2))


def lowest(found, signs, bias, starts):
    """The least loss that L-BFGS finds with output weights of these signs."""
    layer, random = found.trapped.layers[0], np.random.default_rng(0)
    table, counts = np.unique(np.column_stack([found.x, found.y]), axis=0, return_counts=True)
    x = np.column_stack([table[:, :-1], np.full(len(table), float(bias))])
    y, shares = table[:, -1], counts / counts.sum()
    # The activations are homogeneous, so output weights of one size lose nothing.
    output = signs * abs(found.trapped.layers[1].weight).mean()

    def objective(flat):
        values, rates = sigma(layer, x @ flat.reshape(x.shape[1], len(signs)))
        residual = values @ output - y
        residual -= bias * (shares @ residual)
        slope = x.T @ (2 * (shares * residual)[:, None] * rates * output)
        return shares @ residual**2, slope.ravel()

    if not len(signs):
        return objective(np.zeros(0))[0]
    known = np.column_stack([layer.weight, layer.bias])
    losses = []
    for k in range(starts):
        start = known[random.permutation(len(known))[: len(signs)]].T
        start = start + random.normal(0, abs(known).max() * 0.02 * 3 ** (k % 5), start.shape)
        options = {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 150}
        result = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        losses.append(result.fun)
    return min(losses)


def test_the_quadratic_levels_are_the_reference_values(shared):
    rows = json.loads((shared / "cases" / "reference_values.json").read_text())
    rows = [row for row in rows if row["quantity"].startswith("quadratic_")]
    assert len(rows) == 9
    for row in rows:
        width = row["args"]["N"]
        found = valley("square", width + 2, width)
        reported, measured = {
            "quadratic_global_minimum": (
                found.better_loss,
                loss_of(found.better, found.x, found.y),
            ),
            "quadratic_spurious_valley_floor": (
                found.trapped_loss,
                loss_of(found.trapped, found.x, found.y),
            ),
            "quadratic_barrier": (found.barrier_loss, lowest(found, np.ones(width - 1), False, 2)),
        }[row["quantity"]]

        assert reported == pytest.approx(float(row["value"]), rel=1e-13)
        assert measured == pytest.approx(float(row["value"]), rel=1e-8)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 7, 8, 13])
def test_the_rows_of_the_square_have_gaussian_moments(width):
    found = valley("quadratic", width + 1, width, 7)
    x, b = 8 * found.x, np.random.default_rng(width).normal(size=(width + 1, width + 1))
    b += b.T
    forms = np.einsum("ni,ij,nj->n", x, b, x)

    assert np.mean(forms**2) == pytest.approx(2 * np.sum(b**2) + np.trace(b) ** 2, rel=1e-12)
    np.testing.assert_allclose(np.column_stack([forms, forms**0]).T @ x / len(x), 0, atol=1e-12)
    levels = np.array([found.better_loss, found.trapped_loss]) / found.scale**2
    np.testing.assert_allclose(levels, np.array([2, 25 / 8]) * (width + 3) / (width + 2))


@pytest.mark.parametrize("barrier", [1e-100, 10, 1e100])
@pytest.mark.parametrize("case", [*CASES, ("relu", 4, 101), ("relu", 2, 100), ("z^64", 2, 1)])
def test_the_levels_are_those_of_the_networks_and_clear_the_barrier(case, barrier):
    found = valley(*case, barrier)
    trapped, better = (loss_of(net, found.x, found.y) for net in (found.trapped, found.better))

    np.testing.assert_allclose([trapped, better], [found.trapped_loss, found.better_loss], 1e-8)
    climb = found.barrier_loss_with_biases - trapped
    assert barrier <= min(trapped - better, climb) <= 1.01 * barrier
    assert found.barrier_loss >= found.barrier_loss_with_biases
    for network in (found.trapped, found.better):
        assert [layer.weight.shape for layer in network.layers] == [case[:0:-1], (1, case[2])]
        assert case[1] == 1 or not any(layer.bias.any() for layer in network.layers)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_no_search_gets_under_the_floor_or_the_wall(case, bias):
    found = valley(*case, 10)
    signs = np.sign(found.trapped.layers[1].weight[0])
    wall = found.barrier_loss_with_biases if bias else found.barrier_loss

    assert lowest(found, signs, bias, 5) >= found.trapped_loss * (1 - 1e-10)
    for off in {0, len(signs) - 1}:
        assert lowest(found, np.delete(signs, off), bias, 5) >= wall * (1 - 1e-10)


def descend(found, optimiser, bias, noise, steps):
    """The losses as PyTorch trains the trapped network, from a start moved by `noise`."""
    torch = pytest.importorskip("torch")
    hidden, last = found.trapped.layers
    random = np.random.default_rng(1)
    arrays = [hidden.weight, last.weight[0], hidden.bias, last.bias]
    trained = 4 if bias else 2
    moved = [a + random.normal(0, noise, a.shape) * (k < trained) for k, a in enumerate(arrays)]
    w, u, b, c = tensors = [torch.tensor(a, requires_grad=True) for a in moved]
    x, y, losses = torch.tensor(found.x), torch.tensor(found.y), []
    first, second = ([torch.zeros_like(t) for t in tensors] for _ in range(2))
    for step in range(1, steps + 1):
        loss = torch.mean((sigma(hidden, x @ w.T + b)[0] @ u + c - y) ** 2)
        losses.append(loss.item())
        with torch.no_grad():  # by hand, since importing torch.optim's compiler takes seconds
            for k, slope in enumerate(torch.autograd.grad(loss, tensors[:trained])):
                if optimiser == "adam":
                    first[k] = 0.9 * first[k] + 0.1 * slope
                    second[k] = 0.999 * second[k] + 0.001 * slope**2
                    spread = (second[k] / (1 - 0.999**step)).sqrt() + 1e-8
                    tensors[k] -= 1e-2 * first[k] / (1 - 0.9**step) / spread
                else:
                    tensors[k] -= found.step * slope
    return np.array(losses)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_gradient_descent_stays_trapped(case, bias):
    found = valley(*case, 10)
    floor = found.trapped_loss

    np.testing.assert_allclose(descend(found, "gd", bias, 0, 10), floor, rtol=1e-10)
    plain, adam = (descend(found, name, bias, 0.02, 100) for name in ("gd", "adam"))
    assert min(plain.min(), adam.min()) >= floor * (1 - 1e-12)
    assert np.all(np.diff(plain) <= 1e-12 * floor)
    assert plain[-1] < plain[0]
    assert max(plain[-1], adam.min()) < floor + 1


@pytest.mark.parametrize("case", [("square", 4, 2), ("relu", 3, 4), ("z^4", 3, 2)])
def test_the_step_is_one_over_the_largest_curvature(case):
    torch = pytest.importorskip("torch")
    found = valley(*case, 100)
    hidden, last = found.trapped.layers
    x, y = torch.tensor(found.x), torch.tensor(found.y)
    arrays = [hidden.weight.ravel(), hidden.bias, last.weight[0], last.bias]

    def loss(flat):
        w, b, u, c = flat.split([len(a) for a in arrays])
        return torch.mean((sigma(hidden, x @ w.reshape(len(b), -1).T + b)[0] @ u + c - y) ** 2)

    hessian = torch.autograd.functional.hessian(loss, torch.tensor(np.concatenate(arrays)))
    curvatures = np.linalg.eigvalsh(hessian.numpy())

    assert found.step * curvatures[-1] == pytest.approx(1, rel=0.02)
    assert found.step * curvatures[0] > -1e-12


def test_relu_takes_ordinary_steps_when_wide_and_high():
    assert valley("relu", 3, 200, 1000).step > 0.01


def run(cli, *more, activation="relu", inputs=5, width=3):
    shape = ["--activation", activation, "--inputs", inputs, "--width", width]
    return cli("landscape", "valley", *shape, *more)


@pytest.mark.parametrize("activation", ["relu", "square", "z^4"])
def test_the_folder_reproduces_the_printed_levels(cli, tmp_path, activation):
    import onnxruntime

    folder = tmp_path / "trap"
    status, out, _ = run(cli, "--barrier", 10, "-o", f"{folder}/", "--json", activation=activation)
    facts, table = json.loads(out), np.loadtxt(folder / "data.csv", delimiter=",", skiprows=1)

    assert status == 0
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted([*FILES, "trap"])
    assert (folder / "data.csv").read_text().startswith("x1,x2,x3,x4,x5,y\n")
    assert min(facts["gap"], facts["barrier"]) >= 10
    for name in ("trapped", "better"):
        session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
        values = session.run(None, {session.get_inputs()[0].name: table[:, :5].copy()})[0]
        loss = np.mean((values[:, 0] - table[:, 5]) ** 2)
        assert loss == pytest.approx(facts[f"{name}_loss"], rel=1e-12)
        assert netwright.load(folder / f"{name}.onnx").width == 3


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_existing_folder_is_not_harmed(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert run(cli, "-o", tmp_path)[0] == 0
    assert run(cli, "-o", tmp_path)[0] == 0  # the same files again
    before = contents(tmp_path)
    assert sorted(before) == sorted([*FILES, "notes.txt"])

    status, _, error = run(cli, "-o", tmp_path, "--barrier", 5)
    assert (status, contents(tmp_path)) == (2, before)
    assert "--overwrite" in error

    assert run(cli, "-o", tmp_path, "--barrier", 5, "--overwrite")[0] == 0
    after = contents(tmp_path)
    assert sorted(name for name in after if after[name] != before[name]) == FILES


@pytest.mark.parametrize("kept", [[], FILES, FILES[:1]])
def test_a_failure_midway_leaves_what_was_there(tmp_path, monkeypatch, kept):
    for name in kept:
        (tmp_path / name).write_text("old")
    before, rename = contents(tmp_path), Path.rename

    def failing(path, target):
        if path.name == "better.onnx" and target.parent == tmp_path:
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(InputError, match="No space"):
        valley("relu", 3, 2).save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("activation", "inputs", "width", "more", "status", "words"),
    [
        ("square", 4, 4, [], 1, "no valley is known"),
        ("square", 4, 9, [], 1, "has no valley"),
        ("linear", 4, 1, [], 1, "has no valley"),
        ("tanh", 4, 2, [], 1, "no valley is known"),
        ("z^3", 4, 2, [], 1, "no valley is known"),
        ("z^2+z^4", 4, 2, [], 1, "none is constructed"),
        ("z^4", 30, 400, [], 1, "only up to width 78"),
        ("z^30", 3, 2, [], 1, "float64"),
        ("square", 10**6, 10**5, [], 1, "cells"),
        ("relu", 10**9, 2, [], 1, "cells"),
        ("relu", 3, 10**6, [], 1, "only up to width"),
        ("swish", 3, 2, [], 2, "unknown activation"),
        ("relu", 0, 2, [], 2, "inputs must be"),
        ("relu", 3, 0, [], 2, "width must be"),
        *[("relu", 3, 2, ["--barrier", m], 2, "barrier must") for m in (0, -1, "nan", "inf")],
    ],
)
def test_refusals_write_nothing(cli, tmp_path, activation, inputs, width, more, status, words):
    shape = {"activation": activation, "inputs": inputs, "width": width}
    code, out, error = run(cli, "-o", tmp_path / "trap", *more, **shape)

    assert (code, out, contents(tmp_path)) == (status, "", {})
    assert words in error


def test_the_output_must_be_able_to_be_a_folder(cli, tmp_path):
    (tmp_path / "file").write_text("mine")

    assert "it is a file" in run(cli, "-o", tmp_path / "file")[2]
    assert "does not exist" in run(cli, "-o", tmp_path / "no" / "trap")[2]
    assert contents(tmp_path) == {"file": b"mine"}
