"""The wide regimes, against autograd, quadrature, scikit-learn and exact solutions."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from netwright.errors import InputError, UnreachableError
from netwright.landscape.wide import kernels
from netwright.landscape.wide.features import random_feature_rate, random_features
from netwright.landscape.wide.kernels import limiting_kernel, moments, tangent_kernel
from netwright.landscape.wide.networks import random_network
from netwright.landscape.wide.regimes import train_wide
from netwright.landscape.wide.training import gradient_descent, step_bound
from netwright.network.layer import activate, derivative
from netwright.network.network import Layer, Network

EXTRAS = {"slope": 0.2, "coefficients": (0.3, -0.5, 0.2, 0.1)}
X = np.random.default_rng(0).standard_normal((12, 3))
Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1], abs(X[:, 2])])


NAMES = (
    *("identity", "relu", "leaky_relu", "tanh", "sigmoid", "step"),
    *("abs", "square", "cos", "sin", "polynomial"),
)  # those whose Gaussian moments are known


def mixed(widths, names=NAMES, outputs=2):
    """Hidden layers that cycle through the activations."""
    *hidden, last = random_network(3, widths, outputs=outputs, bias=0.5).layers
    cycles = [tuple(names[k % len(names)] for k in range(width)) for width in widths]
    layers = [replace(a, activation=b, **EXTRAS) for a, b in zip(hidden, cycles, strict=True)]
    return Network((*layers, last))


def in_torch(network):
    """The parameters, and the outputs at X as a function of them."""
    torch = pytest.importorskip("torch")
    functions = {name: getattr(torch, name, None) for name in NAMES} | {
        "identity": lambda z: z,
        "leaky_relu": lambda z: torch.where(z > 0, z, 0.2 * z),
        "step": lambda z: (z > 0).double(),
        "polynomial": lambda z: 0.3 - 0.5 * z + 0.2 * z**2 + 0.1 * z**3,
    }

    def outputs(*parameters):
        values = torch.tensor(X)
        for k, layer in enumerate(network.layers):
            sums = values @ parameters[2 * k].T + parameters[2 * k + 1]
            names = np.broadcast_to(layer.activation, layer.bias.shape)
            values = torch.stack([functions[n](z) for n, z in zip(names, sums.T, strict=True)], 1)
        return values

    arrays = [array for layer in network.layers for array in (layer.weight, layer.bias)]
    return torch, tuple(torch.tensor(array, requires_grad=True) for array in arrays), outputs


@pytest.mark.parametrize("widths", [[], [13], [12, 11, 14]])
def test_the_tangent_kernel_matches_autograd(widths):
    network = mixed(widths)
    network = Network((*network.layers[:-1], replace(network.layers[-1], activation="tanh")))
    torch, parameters, outputs = in_torch(network)
    parts = [p.reshape(24, -1) for p in torch.autograd.functional.jacobian(outputs, parameters)]
    grams = [(part @ part.T).numpy() for part in parts]
    scales = [s for layer in network.layers for s in (1 / layer.weight.shape[1], 0.25)]
    kernel = tangent_kernel(network, X)

    np.testing.assert_allclose(kernel.matrix, sum(grams), atol=1e-12)
    assert kernel.smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(sum(grams))[0], abs=1e-11)
    scaled = tangent_kernel(network, X, scaled=True, bias=0.5).matrix
    np.testing.assert_allclose(scaled, np.tensordot(scales, grams, 1), atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_gaussian_moments_match_quadrature(name):
    """In polar coordinates, with the angle split at every kink."""
    layer = Layer(np.ones((1, 1)), np.zeros(1), name, **EXTRAS)
    points = np.array([[0.3, 0.0], [-1.0, 2.0], [2.0, 0.5], [0.0, 0.0]])
    kinks = np.sort((np.arctan2(*points[:3].T[::-1])[:, None] + [np.pi / 2, -np.pi / 2]).ravel())
    nodes, weights = np.polynomial.legendre.leggauss(90)
    spans = np.diff(kinks, append=kinks[0] + 2 * np.pi)[:, None] / 2
    angles, radii = (kinks[:, None] + spans * (nodes + 1)).ravel(), 5 * (nodes + 1)
    mass = np.outer(5 * weights * radii * np.exp(-(radii**2) / 2), spans * weights) / (2 * np.pi)
    z = (radii[:, None, None] * (np.c_[np.cos(angles), np.sin(angles)] @ points.T)).reshape(-1, 4)
    values, slopes = moments(layer, points @ points.T)
    f, df = activate(layer, z[..., None])[..., 0], derivative(layer, z[:, :3, None])[..., 0]

    np.testing.assert_allclose(values, f.T * mass.ravel() @ f, atol=1e-10)
    np.testing.assert_allclose(slopes[:3, :3], df.T * mass.ravel() @ df, atol=1e-10)


@pytest.mark.parametrize("network", [mixed([44_000]), mixed([1200, 1200], ("relu", "tanh", "sin"))])
def test_wide_networks_approach_the_limiting_kernel(network):
    found = tangent_kernel(network, X, scaled=True, bias=0.5)
    limit = limiting_kernel(network, X, bias=0.5)

    assert np.linalg.norm(found.matrix - limit.matrix) < 0.06 * np.linalg.norm(limit.matrix)
    assert found.smallest_eigenvalue == pytest.approx(limit.smallest_eigenvalue, rel=0.2)


def test_singular_kernels_have_the_smallest_eigenvalue_zero():
    relu, repeated = random_network(3, [5, 5]), np.vstack([X, X[3]])

    assert limiting_kernel(relu, X).smallest_eigenvalue > 1e-3
    assert limiting_kernel(relu, repeated).smallest_eigenvalue == 0
    assert limiting_kernel(relu, np.vstack([X, 3 * X[3]]), bias=0).smallest_eigenvalue == 0
    assert limiting_kernel(random_network(3, 5, "square"), X).smallest_eigenvalue == 0  # rank 10
    assert tangent_kernel(random_network(3, 2), X).smallest_eigenvalue == 0  # 11 parameters


@pytest.mark.parametrize(("width", "ridge"), [(5, 0), (5, 0.01), (40, 0.01)])
def test_random_features_match_scikit_learn(width, ridge):
    from sklearn.linear_model import Ridge

    network = random_features(X, Y, width, "tanh", ridge=ridge)
    features = np.tanh(X @ network.layers[0].weight.T + network.layers[0].bias)
    peer = Ridge(ridge * width * len(X), fit_intercept=False).fit(features, Y)

    np.testing.assert_allclose(network(X), peer.predict(features), atol=1e-10)


def test_enough_random_features_interpolate():
    np.testing.assert_allclose(random_features(X, Y, 100)(X), Y, atol=1e-10)


@pytest.mark.parametrize("name", ["relu", "cos", "square"])
def test_random_features_fall_like_one_over_n(name):
    rate = random_feature_rate(X, Y, [8, 64, 512], name, repeats=150)
    expected = rate.floor + rate.constant / rate.widths

    assert rate.slope == pytest.approx(-1, abs=0.1)
    assert (abs(rate.sampled - expected) < 4 * rate.standard_errors).all()
    assert (rate.fitted < rate.sampled).all()
    assert rate.fitted[-1] == pytest.approx(rate.floor, abs=1e-12)
    assert (rate.floor > 1e-9) == (name == "square")


def test_gradient_descent_matches_torch():
    network = mixed([11, 11])
    torch, parameters, outputs = in_torch(network)
    for _ in range(5):
        loss = ((outputs(*parameters) - torch.tensor(Y)) ** 2).sum(1).mean()
        slopes = torch.autograd.grad(loss, parameters)
        parameters = [p - 0.01 * slope for p, slope in zip(parameters, slopes, strict=True)]
    run = gradient_descent(network, X, Y, steps=5, step=0.01)

    np.testing.assert_allclose(run.network(X), outputs(*parameters).detach(), atol=1e-12)
    assert run.losses[-2] == pytest.approx(loss.item())
    assert run.gradient_norms[-2] ** 2 == pytest.approx(sum((s**2).sum().item() for s in slopes))


@pytest.mark.parametrize("train", ["output", "all"])
def test_descent_keeps_the_step_bound(train):
    network = random_network(3, 6, "tanh", outputs=2)
    run = gradient_descent(network, X, Y, tol=0.05, steps=10_000, train=train)
    drops = run.step_sizes * run.gradient_norms[:-1] ** 2 / 2

    assert run.stop == "tol"
    assert (-np.diff(run.losses) >= drops * (1 - 1e-9)).all()
    assert len(drops) <= step_bound(run.smoothness, run.losses[0], 0.05).steps
    is_kept = np.array_equal(run.network.layers[0].weight, network.layers[0].weight)
    assert is_kept == (train == "output")


def test_the_step_bound_needs_its_factor_two():
    """A loss whose slope is -1 at whole numbers and -1/2 halfway between, until it levels out."""
    nu, tol, length = 1.0, 0.999, 100
    position, steps = 0.0, 0

    def slope(t):
        return -1 + abs(t - round(t)) if t <= length else min(t - length - 1, 0)

    gap = 0.75 * length + 0.5
    bound = step_bound(nu, gap, tol)
    while abs(slope(position)) > tol:
        position, steps = position - bound.step * slope(position), steps + 1

    assert nu * gap / tol**2 < steps == 101 <= bound.steps == 152


def test_sgd_keeps_the_step_bound_in_the_mean():
    """Only the bias can learn here: L = (b - mean y)² + var y, with ν = 2 and noise 4 var y."""
    y = np.array([1.0, 3.0])
    network = Network((Layer(np.zeros((1, 1)), np.zeros(1), "identity"),))
    bound = step_bound(2, 4, 1.0, noise=4)
    options = {"steps": bound.steps - 1, "step": bound.step, "batch": 1}
    runs = [gradient_descent(network, [0, 0], y, seed=seed, **options) for seed in range(10)]

    assert (bound.step, bound.steps) == (1 / 16, 256)
    assert 0.25 < np.mean([run.gradient_norms**2 for run in runs]) <= 1


@pytest.mark.parametrize("batch", [None, 4])
def test_training_finds_its_own_step_and_keeps_dtype_and_names(batch):
    layers = random_network(3, 30, outputs=2).layers
    single = [Layer(a.weight.astype("f4"), a.bias.astype("f4"), a.activation) for a in layers]
    network = Network(single, inputs=("a", "b", "c"))
    run, again = (gradient_descent(network, X, Y, steps=300, batch=batch) for _ in range(2))

    assert run.losses[-1] < 0.05 * run.losses[0]
    assert (run.network.dtype, run.network.inputs) == (np.float32, ("a", "b", "c"))
    np.testing.assert_array_equal(run.losses, again.losses)


def test_the_search_does_not_stall_at_a_kink():
    x = np.random.default_rng(0).standard_normal((100, 3))
    run = gradient_descent(
        random_network(3, 5), x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2], steps=300
    )

    assert (run.stop, run.smoothness) == ("steps", None)
    assert run.step_sizes.min() > 1e-3


@pytest.mark.long
@pytest.mark.parametrize("regime", ["lazy", "mean-field"])
def test_wide_training_matches_torch_in_the_stated_scaling(regime):
    torch = pytest.importorskip("torch")
    run = train_wide(X, Y, 8, regime, "tanh", steps=10, step=0.1, bias=0.5)
    alpha, rate = (8**-0.5, 0.1) if regime == "lazy" else (1 / 8, 0.8)
    hidden, last = run.start.layers
    arrays = (hidden.weight * 3**0.5, hidden.bias / 0.5, last.weight / alpha, last.bias)
    v, c, a, b = (torch.tensor(array, requires_grad=True) for array in arrays)
    optimiser = torch.optim.SGD([{"params": [v, c, a], "lr": rate}, {"params": [b], "lr": 0.1}])
    for expected in run.losses:
        optimiser.zero_grad()
        outputs = alpha * (torch.tensor(X) @ v.T / 3**0.5 + 0.5 * c).tanh() @ a.T + 0.5 * b
        loss = ((outputs - torch.tensor(Y)) ** 2).sum(1).mean()
        assert loss.item() == pytest.approx(expected, rel=1e-12)
        loss.backward()
        optimiser.step()


def test_only_lazy_training_stays_near_its_linearisation():
    lazy, field = (
        [train_wide(X, Y, width, regime, "tanh", steps=100, step=0.2) for width in (100, 1600)]
        for regime in ("lazy", "mean-field")
    )

    assert lazy[0].movement / lazy[1].movement == pytest.approx(4, rel=0.3)
    assert field[0].movement / field[1].movement == pytest.approx(1, rel=0.3)
    assert lazy[1].kernel_change < 0.02 < 0.2 < field[1].kernel_change
    np.testing.assert_allclose(lazy[1].losses, lazy[1].linearised_losses, rtol=0.02)
    assert abs(field[1].losses / field[1].linearised_losses - 1).max() > 0.1


def test_the_default_step_shrinks_where_the_kernel_grows():
    small, large = (train_wide(X, size * Y, 20, "mean-field", steps=50) for size in (0, 100))

    assert large.step < small.step / 2
    assert large.losses[-1] < 0.1 * large.losses[0]


NET = random_network(3, 4, outputs=2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: random_network(3, 0), InputError, "width"),
        (lambda: random_network(3, [10**6] * 2), InputError, "fewer units"),
        (lambda: random_network(3, 4, "mish"), InputError, "unknown activation"),
        (lambda: tangent_kernel(NET, X[:, :2]), InputError, "column"),
        (lambda: tangent_kernel(NET, np.zeros((3000, 3))), InputError, "5,000"),
        (lambda: tangent_kernel(NET, X, bias=-1), InputError, "bias"),
        (lambda: limiting_kernel(Network(NET.layers[:1]), X), InputError, "output"),
        (lambda: limiting_kernel(mixed([11] * 9), 1e9 * X), UnreachableError, "overflows"),
        (lambda: random_features(X, Y[1:], 4), InputError, "row"),
        (lambda: random_features(X, Y * np.nan, 4), InputError, "row 0"),
        (lambda: random_features(1e99 * X, Y, 4, "square"), UnreachableError, "overflow"),
        (lambda: random_feature_rate(X, Y, [4, 4]), InputError, "widths"),
        (lambda: gradient_descent(NET, X, Y, batch=13), InputError, "batch"),
        (lambda: gradient_descent(NET, X, Y, train="first"), InputError, "train"),
        (lambda: gradient_descent(NET, X, Y, step=100), UnreachableError, "smaller `step`"),
        (lambda: train_wide(X, Y, 5, "lazy"), InputError, "even"),
        (lambda: train_wide(X, Y, 4, "ntk"), InputError, "regime"),
        (lambda: train_wide(X, Y, 4, "lazy", step=100), UnreachableError, "smaller `step`"),
        (lambda: step_bound(1, 1, 0), InputError, "tol"),
    ],
)
def test_refusals_name_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["random_features", "tangent_kernel", "lazy_training", "step_bound"]
)
def test_the_examples_draw(name, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))

    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_an_activation_without_a_closed_form_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(kernels._CLOSED_FORMS, "sin")

    with pytest.raises(InputError, match="kernel of sin units"):
        limiting_kernel(random_network(2, 3, "sin"), np.eye(2))
