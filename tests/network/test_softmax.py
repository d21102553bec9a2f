"""A last softmax: what takes it computes it, and everything else refuses it by name."""

import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_graphs import Graph, assert_agrees
from scipy.special import log_softmax, softmax

import netwright
from netwright import InputError, Layer, Network, harmonics, landscape, rom, separation
from netwright.circuit import algebra
from netwright.verify import Verdict, check_formula, check_property, inspect
from netwright.verify.witnesses import evaluated

ORACLES = {"softmax": softmax, "log_softmax": log_softmax}
BOX = {"x1": (-1.0, 1.0), "x2": (-1.0, 1.0)}
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2))
both = pytest.mark.parametrize("name", ORACLES)


def classifier(name="softmax", dtype=np.float64):
    random = np.random.default_rng(1)
    arrays = (random.normal(size=shape).astype(dtype) for shape in [(5, 2), 5, (3, 5), 3])
    return Network([Layer(next(arrays), next(arrays)), Layer(*arrays, name)])


def claim(path, unsafe, lo=-1, hi=1):
    names = "X_0 X_1 Y_0 Y_1 Y_2"
    text = "".join(f"(declare-const {name} Real)" for name in names.split())
    text += "".join(f"(assert (>= X_{k} {lo})) (assert (<= X_{k} {hi}))" for k in range(2))
    path.write_text(f"{text} (assert {unsafe})")
    return path


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_evaluates_and_saves(tmp_path, name, dtype):
    network = classifier(name, dtype)
    expected = ORACLES[name](network.logits(100 * POINTS).astype(float), axis=1)
    netwright.save(network, path := tmp_path / "f.onnx")
    for each in (network, netwright.load(path), pickle.loads(pickle.dumps(network))):  # noqa: S301
        assert (each.softmax, each(POINTS).dtype) == (name, dtype)
        np.testing.assert_allclose(each(100 * POINTS), expected, rtol=1e-4, atol=1e-6)
    assert_agrees(network, path)
    inner = Network([Layer(np.eye(2, dtype=dtype), np.zeros(2, dtype), "abs")])
    np.testing.assert_allclose(algebra.compose(network, inner)(POINTS), network(abs(POINTS)), 1e-5)


@both
def test_torch_gets_it(name):
    torch, network = pytest.importorskip("torch"), classifier(name)
    module = netwright.to_torch(network)
    np.testing.assert_allclose(module(torch.tensor(POINTS)).detach(), network(POINTS))
    assert netwright.load(module).softmax == name


@both
def test_inspect_and_the_report_are_about_the_probabilities(tmp_path, cli, name):
    found = inspect(network := classifier(name), BOX)
    values, (lo, hi) = network(POINTS), found.output_bounds.T
    assert ((lo <= values) & (values <= hi)).all()
    assert (hi <= (name == "softmax")).all()
    rises = np.linalg.norm(network(POINTS * 0.999) - values, axis=1) / np.hypot(*POINTS.T) * 1000
    assert rises.max() <= found.lipschitz <= found.lipschitz_everywhere
    assert found.pieces_at_most is None
    netwright.save(network, tmp_path / "f.onnx")
    assert f"ends in {name}" in cli("inspect", tmp_path / "f.onnx")[1]


CONSUMERS = {
    "formula": lambda n, _: check_formula(n, "x1", BOX, 10, output=0),
    "line": lambda n, _: inspect(n, line=([0, 0], [1, 1])),
    "mps": lambda n, folder: netwright.export(n, folder / "f.mps", domain=BOX),
    "c": lambda n, folder: netwright.export(n, folder / "f.c"),
    "csv": lambda n, folder: netwright.export(n, folder / "f.csv", domain=BOX),
    "convert": lambda n, _: netwright.change_activation(n, "tanh", 0.1, BOX),
    "flatten": lambda n, _: separation.flatten(n, BOX, 0.1),
    "reduce": lambda n, _: rom.reduce_networks(range(4), [n] * 4),
    "kernel": lambda n, _: landscape.tangent_kernel(n, POINTS[:3]),
    "limiting_kernel": lambda n, _: landscape.limiting_kernel(n, POINTS[:3]),
    "descent": lambda n, _: landscape.descent_path(n, POINTS[:3], range(3), loss="cross-entropy"),
    "spectrum": lambda n, _: harmonics.spectrum(n),
    "cube": lambda n, _: separation.shallow_on_cube(n, 2, units=5),
    "compose": lambda n, _: algebra.compose(Network([Layer(np.eye(3), np.zeros(3))]), n),
    "prune": lambda n, _: netwright.zonotopes.prune(n, 1),
    "add": lambda n, _: algebra.add(n, n),
    "side_by_side": lambda n, _: algebra.side_by_side(n, n),
    "pad": lambda n, _: algebra.pad(n, 3),
    "units": lambda n, _: Layer(np.eye(2), np.zeros(2), (n.softmax,) * 2),
}


@both
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_what_does_not_know_it_refuses_it_by_name(tmp_path, name, consumer):
    with pytest.raises(InputError, match=name):
        CONSUMERS[consumer](classifier(name), tmp_path)


@pytest.mark.parametrize(
    ("opset", "shape", "ending", "name"),
    [
        (13, ("n", 3), lambda g, y: g("Softmax", g("Relu", y)), "softmax"),
        (11, (1, 3), lambda g, y: g("Softmax", g("Reshape", y, [1, 3, 1])), "softmax"),
        (13, (1, 3), lambda g, y: g("Flatten", g("LogSoftmax", g("Mul", y, 0.1))), "log_softmax"),
        (13, ("n", 3), lambda g, y: g("Log", g("Softmax", y, axis=1)), "log_softmax"),
    ],
)
def test_it_is_read(tmp_path, opset, shape, ending, name):
    g = Graph(opset)
    path = g.save(tmp_path / "f.onnx", ending(g, g.dense(g.input(*shape), 3, 3)))
    assert netwright.load(path).softmax == name
    assert_agrees(netwright.load(path), path)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda g, y: [g("Relu", g("Softmax", y))], "only as the last step"),
        (lambda g, y: [g("Softmax", g("Softmax", y))], "only as the last step"),
        (lambda g, y: [g("Log", g("LogSoftmax", y))], "only as the last step"),
        (lambda g, y: [g("Softmax", y), y], "of the only output"),
        (lambda g, y: [g("Softmax", y, axis=0)], "several distributions"),
        (lambda g, y: [g("Softmax", g("Reshape", y, [1, 2, 2]))], "several distributions"),
    ],
)
def test_any_other_softmax_is_refused(tmp_path, ending, words):
    g = Graph()
    with pytest.raises(InputError, match=f"Softmax.*{words}"):
        netwright.load(g.save(tmp_path / "f.onnx", *ending(g, g.dense(g.input("n", 3), 3, 4))))


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learns_classifier_gives_its_probabilities(classes):
    neural_network = pytest.importorskip("sklearn.neural_network")
    model = neural_network.MLPClassifier((4,), max_iter=2, random_state=0)
    model.fit(POINTS, np.arange(len(POINTS)) % classes)
    np.testing.assert_allclose(netwright.load(model)(POINTS), model.predict_proba(POINTS))


@both
def test_comparisons_are_decided_and_witnesses_replay(tmp_path, name):
    *hidden, last = classifier(name, np.float32).layers
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2), -1).reshape(-1, 2)
    lead = (Network([*hidden, last]).logits(grid) @ [1, -1, 0]).max()
    for step, verdict in ((-0.1, Verdict.PROVED), (1e-3, Verdict.REFUTED)):
        shifted = replace(last, bias=last.bias + np.float32([step - lead, 0, 0]))
        netwright.save(Network([*hidden, shifted]), path := tmp_path / "f.onnx")
        result = check_property(netwright.load(path), claim(tmp_path / "p.vnnlib", "(> Y_0 Y_1)"))
        assert (result.verdict, result.rounding_covered) == (verdict, False)
    point = np.float32([result.witness])
    ((scores,),) = onnxruntime.InferenceSession(path).run(None, {"input": point})
    assert scores[0] > scores[1]


def test_probabilities_that_underflow_are_tied(tmp_path):
    network = Network([Layer(np.zeros((3, 2), "f"), np.float32([1, 0, 200]), "softmax")])
    result = check_property(network, claim(tmp_path / "p.vnnlib", "(>= Y_1 Y_0)"))
    assert (result.verdict, result.fails_by_rounding) == (Verdict.REFUTED, True)
    result = check_property(network, claim(tmp_path / "p.vnnlib", "(> Y_0 Y_1)"), timeout=0.2)
    assert (result.verdict, result.witness) == (Verdict.UNDECIDED, None)


@pytest.mark.parametrize("is_apart", [False, True])
def test_logarithms_are_tied_only_if_they_are_taken_of_probabilities(tmp_path, is_apart):
    g = Graph()
    y = g("Gemm", g.input(1, 2), np.zeros((2, 3)), [1.0, 0.0, 200.0])
    path = g.save(
        tmp_path / "f.onnx", g("Log", g("Softmax", y)) if is_apart else g("LogSoftmax", y)
    )
    ((scores,),) = onnxruntime.InferenceSession(path).run(None, {"x0": np.zeros((1, 2), "f")})
    for unsafe, is_met in ("(>= Y_1 Y_0)", scores[1] >= scores[0]), ("(> Y_0 Y_1)", not is_apart):
        wanted = claim(tmp_path / "p.vnnlib", unsafe)
        result = check_property(netwright.load(path), wanted, timeout=0.2)
        assert (result.verdict == Verdict.REFUTED) == is_met
        assert result.witness_outputs == (tuple(scores) if is_met else None)


@pytest.mark.parametrize(
    ("unsafe", "kept"),
    [
        ("(>= Y_0 0.9)", ()),
        ("(>= Y_0 (* 2 Y_1))", ()),
        ("(>= Y_0 (+ Y_1 50))", ("log_softmax",)),
        ("(>= (+ Y_0 Y_1) (+ Y_2 Y_2 X_0 50))", ("log_softmax",)),
        ("(and (>= (* 3 Y_0) (* 3 Y_1)) (>= (+ X_0 X_1) 3))", ("softmax", "log_softmax")),
    ],
)
@both
def test_other_claims_are_refused_unless_the_logits_decide_them(tmp_path, name, unsafe, kept):
    path = claim(tmp_path / "p.vnnlib", unsafe)
    if name in kept:
        assert check_property(classifier(name), path).verdict == Verdict.PROVED
        return
    with pytest.raises(InputError, match=f"ends in {name}, so only comparisons"):
        check_property(classifier(name), path)


@pytest.mark.parametrize(
    ("dtype", "ending"),
    [
        (np.float32, "double Softmax"),
        (np.float32, "double Softmax Log single"),
        (np.float32, "Softmax double Log"),
        (np.float64, "single Softmax"),
        (np.float64, "Softmax single"),
        (np.float64, "LogSoftmax single"),
    ],
)
def test_a_witness_meets_the_softmax_in_the_files_own_types(tmp_path, dtype, ending):
    g, casts = Graph(dtype=dtype), {"single": np.float32, "double": np.float64}
    y = g("MatMul", g.input("n", 1), [[1000.0, 999.9999, 880.0, 870.0]])
    for step in ending.split():
        g.dtype = np.dtype(casts.get(step, g.dtype))
        y = g("Cast", y, to=np_dtype_to_tensor_dtype(g.dtype)) if step in casts else g(step, y)
    path, point = g.save(tmp_path / "f.onnx", y), np.ones((1, 1), dtype)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"x0": point})

    ours = evaluated(netwright.load(path), point)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
