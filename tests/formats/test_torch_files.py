import sys

import numpy as np
import pytest
import torch

import netwright
from netwright import InputError, Layer, Network
from netwright.formats.torch_files import to_torch, write_torch


def mixed(dtype):
    random = np.random.default_rng(0)
    kinds = [
        "leaky_relu",
        ("relu", "identity", "leaky_relu", "relu"),
        ("step", "tanh", "sigmoid", "leaky_relu"),
        "tanh",
    ]
    numbers = random.normal(size=(4, 5, 4)).astype(dtype)
    return Network([Layer(n[:4], n[4], k, slope=0.1) for n, k in zip(numbers, kinds, strict=True)])


def assert_it_learns(module, points):
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-4)
    before = (module(points) - 1).square().mean()
    before.backward()
    optimizer.step()
    assert (module(points) - 1).square().mean() < before


@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-6), ("float32", 1e-3)])
def test_a_compiled_network_is_standard_modules_inside_the_bound(dtype, tol):
    network = netwright.compile("x*y", {"x": (-1, 1), "y": (-1, 1)}, tol, dtype=dtype)
    points = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(dtype))
    state = torch.get_rng_state()

    module = to_torch(network)

    assert torch.equal(state, torch.get_rng_state())
    assert {type(part) for part in module} == {torch.nn.Linear, torch.nn.ReLU}
    error = module(points)[:, 0] - points.double().prod(dim=1)
    assert error.abs().max() <= network.certificate.error_bound
    np.testing.assert_array_equal(netwright.load(module)(points), network(points))
    assert_it_learns(module, points)


def test_step_units():
    module = to_torch(Network([Layer([[1.0]], [0.0], "step")]))

    assert module(torch.tensor([[-1.0], [0], [0.5]]).double()).tolist() == [[0], [0], [1]]


def test_the_file_takes_any_batch_and_a_gradient_step(tmp_path):
    network = mixed("float64")
    write_torch(network, tmp_path / "f.pt2")
    module = torch.export.load(tmp_path / "f.pt2").module()

    for count in (1, 50):
        points = torch.tensor(np.random.default_rng(1).normal(size=(count, 4)))
        np.testing.assert_allclose(module(points).detach(), network(points), atol=1e-13)
    assert sum(p.requires_grad for p in module.parameters()) == 8
    assert_it_learns(module, points)


def test_without_pytorch_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    with pytest.raises(InputError, match="pip install torch"):
        to_torch(mixed("float32"))
