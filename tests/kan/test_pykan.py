"""To and from pykan, which is the oracle. It is slow to import, so all of these are long."""

import random

import numpy as np
import pytest
from _cases import probing_points
from oracles import Reference, run_onnx

import netwright
from netwright import InputError, kan
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.kan.functions import SYMBOLIC

pytestmark = pytest.mark.long

BOX = dict.fromkeys("abc", (-3, 3))  # which reaches past the grids and their extension
POINTS = probing_points(BOX, 100)


@pytest.fixture
def pykan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("kan")


def run(model, points):
    import torch

    return model(torch.tensor(points)).detach().numpy()


def shaken(pykan, width, **options):
    """A float64 model in which no scale or shift has its first value."""
    import torch

    model = pykan.KAN(width, grid=3, noise_scale=2.0, auto_save=False, **options).double()
    for name, parameter in model.named_parameters():
        if "node" in name or "scale" in name or (name.endswith("mask") and "act" in name):
            parameter.data += 0.2 * torch.rand_like(parameter)
    return model


def check_copy(model):
    """Its copy, that copy's formulas, and the copy in pykan again are all the same function."""
    copy, expected = kan.from_pykan(model), run(model, POINTS)
    copy.save("copy.kan")
    given = dict(zip(map(variable, BOX), POINTS.T, strict=True))
    written = [sample(Formula.parse(text, BOX).root, given) for text in kan.formulas(model, [*BOX])]
    for values in (
        kan.load("copy.kan")(POINTS),
        np.transpose(written),
        run(copy.to_pykan(), POINTS),
    ):
        assert values == pytest.approx(expected, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        ([3, 2, 2], {}),
        ([3, 2, 1], {"base_fun": "identity", "k": [1, 4]}),
        ([3, 1], {"base_fun": "zero", "k": 2}),
        ([3, [1, 2], [0, 1]], {"mult_arity": 3}),
        ([3, [1, 2], 1], {"mult_arity": [[], [2, 4], []]}),
    ],
)
def test_a_model_is_copied_whole(pykan, width, options):
    check_copy(shaken(pykan, width, **options))


def test_other_base_functions(pykan):
    import torch

    for base in (torch.nn.ReLU(), torch.nn.GELU(), torch.tanh, torch.nn.Sigmoid()):
        check_copy(shaken(pykan, [3, 1], base_fun=base))
    for base, name in ((torch.nn.Mish(), "Mish"), (torch.nn.GELU("tanh"), "approximate")):
        with pytest.raises(InputError, match=f"layer 0 .* base function .*{name}"):
            kan.from_pykan(shaken(pykan, [3, 1], base_fun=base))


def test_whatever_changes_the_forward_pass_is_refused(pykan):
    import torch

    class Halved(pykan.KANLayer):
        def forward(self, x):
            return super().forward(x / 2)

    hooked, patched, swapped, clamped = (shaken(pykan, [3, 1]) for _ in range(4))
    hooked.act_fun[0].register_forward_pre_hook(lambda _, given: given[0] / 2)
    patched.forward = torch.sin
    swapped.act_fun[0] = Halved(3, 1)
    clamped.fix_symbolic(0, 0, 0, "exp", fit_params_bool=False)
    clamped.symbolic_fun[0].funs[0][0] = lambda x: x.clamp(max=50).exp()
    for model, cause in (
        (shaken(pykan, [3, 1], base_fun=torch.nn.SiLU(inplace=True)), "in place"),
        (hooked, "model.act_fun.0 has a hook"),
        (patched, "`forward` of its own"),
        (swapped, "a Halved does not run"),
        (clamped, "redefined"),
    ):
        with pytest.raises(InputError, match=cause):
            kan.from_pykan(model)


def test_a_grid_that_has_shrunk_to_a_point_has_no_spline(pykan):
    model = shaken(pykan, [3, 2, 1])
    model.act_fun[0].grid.data[1] = float(POINTS[0, 1])

    check_copy(model)


def test_symbolic_edges(pykan):
    import torch

    assert set(SYMBOLIC) == set(pykan.SYMBOLIC_LIB)
    model = shaken(pykan, [3, 2])
    for name in SYMBOLIC:
        model.fix_symbolic(0, 2, 1, name, fit_params_bool=False)
        model.symbolic_fun[0].affine.data[1, 2] = torch.tensor([-0.1, 0.5, 1.5, -0.25])
        check_copy(model)
    model.set_mode(0, 2, 1, "sn")
    check_copy(model)
    model.symbolic_fun[0].funs[1][2] = torch.cosh
    with pytest.raises(InputError, match="redefined"):
        kan.from_pykan(model)
    model.fix_symbolic(0, 2, 1, torch.cosh, fit_params_bool=False)
    with pytest.raises(InputError, match="'anonymous'"):
        kan.from_pykan(model)
    check_copy(model.speed())  # which switches them off


def test_a_pruned_float32_model_with_a_product_becomes_a_network(pykan):
    import torch

    model = pykan.KAN([3, [0, 1], 1], grid=3, noise_scale=2.0, auto_save=False)
    model.update_grid(torch.tensor(POINTS / 2, dtype=torch.float32))
    model = model.prune_input(active_inputs=[2, 0], log_history=False)
    model.fix_symbolic(0, 1, 1, "sin", fit_params_bool=False, log_history=False)

    network = kan.to_network(model, BOX, 1e-2)

    netwright.save(network, "f.onnx")
    error = abs(run_onnx("f.onnx", POINTS) - run(model.double(), POINTS)).max()
    assert error <= network.certificate.error_bound <= 1e-2
    assert netwright.verify.check_certificate(netwright.load("f.onnx")).verdict == "proved"


@pytest.mark.parametrize(
    ("text", "tol"), [("a*b + c^2", 1e-11), ("abs(a - 1)*sin(b + c)", 1e-8), ("hypot(a, b)", 1e-5)]
)
def test_the_bound_holds_in_pykan_also_on_the_knots(pykan, text, tol):
    model, reference = kan.compile(text, BOX, tol), Reference(text, BOX)
    points = np.vstack([POINTS[::4], model.layers[0].knots.T.clip(-3, 3), np.zeros(3)])

    values = run(model.to_pykan(), points)[:, 0].tolist()

    errors = [abs(reference.precise(p) - y) for p, y in zip(points, values, strict=True)]
    assert max(errors) <= model.certificate.error_bound


def test_a_compiled_kan_goes_on_training_and_leaves_no_trace(pykan, tmp_path):
    import torch

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    compiled, before = kan.compile("sin(a + b)", BOX, 1e-3), states()
    model = compiled.to_pykan()
    assert states() == before
    x = torch.tensor(POINTS)
    y = torch.sin(x[:, [0]] + 1.1 * x[:, [1]]) + 0.1
    start = float(np.sqrt(np.mean((run(model, POINTS) - y.numpy()) ** 2)))

    data = {"train_input": x, "train_label": y, "test_input": x, "test_label": y}
    assert model.fit(data, steps=4)["test_loss"][-1] < start / 10
    assert not list(tmp_path.iterdir())

    compiled.to_pykan(auto_save=True, ckpt_path="saved")
    state = torch.load("saved/0.0_state", weights_only=True)
    assert np.array_equal(state["act_fun.0.coef"], compiled.layers[0].coefficients)
