"""Sparse coding networks against plain iterations, scikit-learn and onnxruntime."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from memory import traced
from scipy.linalg import hadamard
from sklearn.linear_model import Lasso

import netwright
from netwright.errors import InputError, UnreachableError
from netwright.unrolled import homotopy, ista, lista

EXAMPLE = Path(__file__).parents[2] / "examples" / "sparse_coding.py"
EYE = np.eye(3)


def iterate(dictionary, penalties, x):
    step = np.linalg.norm(dictionary, 2) ** -2
    z = np.zeros((len(x), dictionary.shape[1]))
    for penalty in penalties:
        z = z + step * (x - z @ dictionary.T) @ dictionary
        z = np.sign(z) * np.maximum(abs(z) - step * penalty, 0)
    return z


def sparse(random, count, atoms, sparsity):
    codes = random.standard_normal((count, atoms)) * (np.arange(atoms) < sparsity)
    return random.permuted(codes, axis=1)


def error(found, codes):
    return np.linalg.norm(found - codes) / np.linalg.norm(codes)


@pytest.mark.parametrize("shape", [(5, 9), (9, 4), (1, 40), (6, 1)])
@pytest.mark.parametrize("steps", [0, 1, 2, 3, 40])
@pytest.mark.parametrize("penalty", [0, 0.3])
def test_the_network_is_the_iteration_at_every_scale(shape, steps, penalty):
    random = np.random.default_rng(0)
    dictionary = random.standard_normal(shape)
    scales = np.geomspace(1e-200, 1e200, 21)[:, None]
    x = random.standard_normal((21, shape[0])) * scales
    network = ista(dictionary, penalty, steps)

    assert (abs(network(x) - iterate(dictionary, [penalty] * steps, x)) <= 1e-12 * scales).all()
    assert network.depth == (steps if penalty else 0)
    assert network.units == 2 * shape[1] * network.depth + 2 * min(shape) * max(
        network.depth - 1, 0
    )
    assert all(layer.activation == "relu" for layer in network.layers[:-1])


def test_penalties_may_change_by_step():
    random = np.random.default_rng(1)
    dictionary, x = random.standard_normal((4, 7)), random.standard_normal((9, 4))
    penalties = [1, 0.5, 0, 0.2, 0.1]
    np.testing.assert_allclose(ista(dictionary, penalties, 5)(x), iterate(dictionary, penalties, x))


@pytest.mark.parametrize("penalty", [0, 0.1])
def test_degenerate_dictionaries(penalty):
    dictionary = np.array([[1, 0, 2, 1], [0, 0, 0, 0], [2, 0, 4, 2.0]])
    x = np.random.default_rng(2).standard_normal((9, 3))
    wanted = iterate(dictionary, [penalty] * 7, x)

    for scale in (1, 1e-200, 1e200):
        network = ista(scale * dictionary, scale * penalty, 7)
        np.testing.assert_allclose(network(x) * scale, wanted, atol=1e-13)
    assert network.width <= 10
    assert np.array_equal(ista(0 * dictionary, penalty, 7)(x), np.zeros((9, 4)))


def test_thousands_of_steps_reach_lasso_in_little_memory(tmp_path):
    random = np.random.default_rng(3)
    dictionary, x = random.standard_normal((50, 100)), random.standard_normal((3, 50))
    with traced() as memory:
        network = pickle.loads(pickle.dumps(ista(dictionary, 4.0, 4000)))  # noqa: S301
        codes = network(np.vstack([x, np.full(50, np.nan)]))
    lasso = Lasso(4.0 / 50, fit_intercept=False, tol=1e-14, max_iter=10**5).fit(dictionary, x.T)

    np.testing.assert_allclose(codes[:3], lasso.coef_, atol=1e-9)
    assert np.isnan(codes[3]).all()
    assert memory.peak < 2**25
    with pytest.raises(UnreachableError, match="2 GiB"):
        netwright.save(network, tmp_path / "long.onnx")
    assert not list(tmp_path.iterdir())


def test_the_file_is_gemm_and_relu(tmp_path):
    import onnx

    random = np.random.default_rng(4)
    dictionary, x = random.standard_normal((4, 7)), random.standard_normal((9, 4))
    netwright.save(ista(dictionary, 0.2, 6), path := str(tmp_path / "ista.onnx"))
    (codes,) = onnxruntime.InferenceSession(path).run(None, {"input": x})

    assert {node.op_type for node in onnx.load(path).graph.node} == {"Gemm", "Relu"}
    np.testing.assert_allclose(codes, iterate(dictionary, [0.2] * 6, x), atol=1e-13)


@pytest.mark.parametrize(("noise", "rate"), [(0, None), (1e-3, None), (1e-3, 0.8)])
def test_the_homotopy_keeps_its_bound_and_its_support(noise, rate):
    random = np.random.default_rng(5)
    dictionary = np.hstack([np.eye(64), hadamard(64) / 8]) * random.uniform(2, 3, 128)
    codes, errors = np.sign(sparse(random, 300, 128, 3)), random.standard_normal((300, 64))
    x = codes @ dictionary.T + noise * errors / np.linalg.norm(errors, axis=1, keepdims=True)
    for steps in (10, 25, 40):
        run = homotopy(dictionary, 3, steps, magnitude=1, noise=noise, rate=rate)
        found = run.network(x)

        assert run.error_bounds[-1] / 5 < abs(found - codes).max() <= run.error_bounds[-1]
        assert abs(found[codes == 0]).max() < 1e-14
    assert (run.coherence, run.contraction) == pytest.approx((1 / 8, 5 / 8))
    assert run.rate == pytest.approx(rate or 5 / 8)


@pytest.mark.parametrize("is_fastest", [False, True])
def test_a_deep_homotopy_stays_stable_on_a_redundant_dictionary(is_fastest):
    random = np.random.default_rng(0)
    bases = [hadamard(64) * random.choice([-1, 1], (64, 1)) / 8 for _ in range(4)]
    dictionary, codes = np.hstack([np.eye(64), *bases]), np.sign(sparse(random, 5, 320, 1))
    codes *= random.uniform(0.5, 1, codes.shape)
    fastest = homotopy(dictionary, 1, 0, magnitude=1).contraction
    run = homotopy(dictionary, 1, 200, magnitude=1, rate=fastest if is_fastest else None)
    x = codes @ dictionary.T

    assert run.step_size == pytest.approx(1 if is_fastest else 2 / 5)
    assert abs(run.network(x) - codes).max() <= run.error_bounds[-1] < 1e-10
    assert is_fastest or abs(run.network(x.astype(np.float32)) - codes).max() < 1e-6


def test_equal_atoms_get_no_bound():
    for atom in np.random.default_rng(0).standard_normal((20, 5, 1)):
        assert homotopy(atom * [1, 3], 1, 3, magnitude=1).error_bounds is None


def test_a_coherent_dictionary_gets_no_bound_but_beats_ista():
    random = np.random.default_rng(6)
    dictionary, codes = random.standard_normal((30, 50)), sparse(random, 50, 50, 3)
    run, x = homotopy(dictionary, 3, 400, magnitude=4), codes @ dictionary.T
    plain = min(error(iterate(dictionary, [p] * 400, x), codes) for p in np.geomspace(0.01, 3, 8))

    assert run.error_bounds is None
    assert error(run.network(x), codes) < plain
    assert np.median(abs(run.network(x) - codes).max(axis=1)) < 1e-6


@pytest.mark.long
def test_sixteen_learned_layers_beat_160_of_ista():
    random = np.random.default_rng(7)
    dictionary, codes = random.standard_normal((50, 100)), sparse(random, 200, 100, 5)
    network, x = lista(dictionary, 1.0, 16, sparsity=5, updates=150), codes @ dictionary.T
    plain = min(error(iterate(dictionary, [p] * 160, x), codes) for p in np.geomspace(0.3, 10, 12))

    assert error(network(x), codes) < plain
    assert (network.depth, network.width) == (16, 300)


def test_lista_learns_from_pairs_at_any_scale_and_repeats_itself():
    random = np.random.default_rng(8)
    dictionary, codes = 1e6 * random.standard_normal((12, 8)), 1e-9 * sparse(random, 500, 8, 2)
    dictionary[:, 3] = codes[:, 3] = 0
    x = codes @ dictionary.T + 1e-5 * random.standard_normal((500, 12))
    first, second, start = (
        lista(dictionary, 0, 4, codes=codes[100:], signals=x[100:], updates=updates)(x[:100])
        for updates in (60, 60, 0)
    )

    assert np.array_equal(first, second)
    assert np.array_equal(start, ista(dictionary, 0, 4)(x[:100]))
    assert error(first, codes[:100]) < error(start, codes[:100]) / 3


def test_lista_ignores_and_keeps_the_settings_of_torch():
    import torch

    def learned():
        return lista(EYE + 1, 0.1, 2, sparsity=1, updates=5)(EYE)

    usual = learned()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert np.array_equal(learned(), usual)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_lista_says_how_to_install_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install torch"):
        lista(EYE, 0.1, 2, sparsity=1)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("dictionary", lambda: ista([1, 2], 0.1, 2)),
        ("dictionary", lambda: ista(np.zeros((0, 2)), 0.1, 2)),
        ("dictionary", lambda: ista([[1, np.inf]], 0.1, 2)),
        ("dictionary", lambda: ista([[1j]], 0.1, 2)),
        ("penalty", lambda: ista(EYE, -0.1, 2)),
        ("penalty", lambda: ista(EYE, np.nan, 2)),
        ("penalty", lambda: ista(EYE, [1, 2, 3], 2)),
        ("penalty", lambda: ista(EYE, [1, -2], 2)),
        ("penalty", lambda: ista(1e-200 * EYE, 1, 2)),
        ("steps", lambda: ista(EYE, 0.1, -1)),
        ("steps", lambda: ista(EYE, 0.1, 2.5)),
        ("steps", lambda: ista(EYE, 0.1, 10**12)),
        ("dictionary", lambda: homotopy(0 * EYE, 1, 2, magnitude=1)),
        ("sparsity", lambda: homotopy(EYE, 4, 2, magnitude=1)),
        ("magnitude", lambda: homotopy(EYE, 1, 2, magnitude=0)),
        ("rate", lambda: homotopy(EYE, 1, 2, magnitude=1, rate=1)),
        ("noise", lambda: homotopy(EYE, 1, 2, magnitude=1, noise=-1)),
        ("sparsity", lambda: lista(EYE, 0.1, 2)),
        ("penalty", lambda: lista(EYE, -1, 2, sparsity=1)),
        ("codes", lambda: lista(EYE, 0.1, 2, codes=np.ones((9, 2)))),
        ("codes", lambda: lista(EYE, 0.1, 2, codes=np.zeros((9, 3)))),
        ("signals", lambda: lista(EYE, 0.1, 2, codes=np.ones((9, 3)), signals=EYE)),
        ("signals", lambda: lista(EYE, 0.1, 2, codes=np.ones((9, 3)), signals=EYE * np.nan)),
    ],
)
def test_bad_input_is_named(name, call):
    with pytest.raises(InputError, match=name):
        call()


def test_too_many_atoms_are_refused():
    with pytest.raises(UnreachableError, match="fewer atoms"):
        ista(np.ones((2, 50_000)), 0.1, 3)


@pytest.mark.long
def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert (tmp_path / "figure.png").stat().st_size > 10_000
