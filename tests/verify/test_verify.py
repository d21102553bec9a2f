import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from _cases import published_formulas
from memory import traced

import netwright
from netwright import InputError, Layer, Network, constructions, verify
from netwright.verify import request as clock

SQUARE = {"x": (-1, 1), "y": (-1, 1)}
ON_SQUARE = ("--on", "x=-1:1", "--on", "y=-1:1")


def replay(path, point):
    session = onnxruntime.InferenceSession(path)
    (graph_input,) = session.get_inputs()
    dtype = np.float32 if "float" in graph_input.type else np.float64
    return session.run(None, {graph_input.name: np.array([point], dtype)})[0].ravel()


def spike(normal, place, width, height):
    """A ridge of that width across the plane normal·x = place."""
    hidden = Layer(np.tile(normal, (3, 1)), -place + np.array([0.5, 0, -0.5]) * width)
    weights = np.array([[1.0, -2.0, 1.0]]) * (2 * height / width)
    return Network([hidden, Layer(weights, np.zeros(1), "identity")])


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "xy.onnx"
    netwright.save(netwright.compile("x*y", SQUARE, 2e-4), path)
    return path


@pytest.mark.parametrize(
    ("formula", "box", "tol"),
    [
        ("exp(-x^2/2)*sin(3*y)", {"x": (-2, 2), "y": (0, math.pi)}, 1e-3),
        ("x/y", {"x": (1, 5), "y": (1, 5)}, 5e-4),
        ("hypot(x,y)", SQUARE, 1e-4),
        ("x*y*z", dict.fromkeys("xyz", (0, 1)), 2e-2),
    ],
)
def test_a_compiled_network_is_proved_above_its_error_and_refuted_below(formula, box, tol):
    network = netwright.compile(formula, box, tol)
    proved = verify.check_formula(network, formula, box, 2 * tol)
    refuted = verify.check_formula(network, formula, box, 0.9 * proved.error_lower)

    assert (proved.verdict, proved.witness, refuted.verdict) == ("proved", None, "refuted")
    assert 0 < proved.error_lower <= network.certificate.error_bound
    assert refuted.error_lower <= proved.error_upper <= 2 * tol


@pytest.mark.long
def test_every_published_formula_of_one_variable_has_its_certificate_proved(shared, cli, tmp_path):
    cases = [case for case in published_formulas() if len(case["domain"]) == 1]
    assert cases
    for case in cases:
        network = netwright.compile(case["formula"], case["domain"], case["tol"])
        netwright.save(network, tmp_path / "f.onnx")
        status, out, _ = cli("verify", tmp_path / "f.onnx", "--method=search", "--json")

        assert (status, json.loads(out)["verdict"]) == (0, "proved"), case["name"]


@pytest.mark.parametrize(
    ("formula", "box", "normal"), [("sin(x)", {"x": (0, 3)}, [1.0]), ("x*y", SQUARE, [0.6, 0.8])]
)
def test_a_narrow_spike_is_found_and_replays(cli, tmp_path, formula, box, normal):
    correct = netwright.compile(formula, box, 1e-4)
    path = tmp_path / "spiked.onnx"
    netwright.save(constructions.add(correct, spike(normal, 0.7123, 1e-9, 1e-3)), path)
    ranges = [f"--on={name}={lo}:{hi}" for name, (lo, hi) in box.items()]
    status, out, _ = cli("verify", path, formula, *ranges, "--tol", "2e-4", "--json")
    point = json.loads(out)["witness"]

    assert status == 1
    assert (
        abs(replay(path, point)[0] - (math.sin(*point) if len(box) == 1 else math.prod(point)))
        > 2e-4
    )


def test_a_certificate_is_proved_until_a_weight_changes(cli, product, tmp_path):
    model = onnx.load(product)
    weight = onnx.numpy_helper.to_array(model.graph.initializer[2]) * 1.001
    model.graph.initializer[2].raw_data = weight.tobytes()
    onnx.save(model, tmp_path / "changed.onnx")
    claim = ["x*y", "--on", "x=-1:1", "--on", "y=-1:1", "--tol", "1e-4"]
    status, out, _ = cli("verify", tmp_path / "changed.onnx", *claim, "--json")
    answer = json.loads(out)
    error = abs(
        replay(tmp_path / "changed.onnx", answer["witness"])[0] - math.prod(answer["witness"])
    )

    assert cli("verify", product)[0] == 0
    assert (status, answer["verdict"]) == (1, "refuted")
    assert answer["tol"] < answer["error_lower"] == pytest.approx(error)


def test_a_certificate_that_forgets_rounding_is_refuted():
    box = {"x": (0, 1), "y": (0, 1)}
    network = netwright.compile("x+y", box, 1e-6, dtype="float32")
    boast = replace(network.certificate, error_bounds=(1e-12,))

    found = verify.check_formula(network, "x+y", box, 1e-12)
    assert (found.verdict, found.error_upper, found.fails_by_rounding) == ("refuted", 0, True)
    assert verify.check_certificate(replace(network, certificate=boast)).verdict == "refuted"


@pytest.mark.parametrize("name", ["torch_default_xy", "torch_legacy_xy", "skl2onnx_scaler_xy"])
def test_a_trained_network_is_bracketed(shared, cli, name):
    path = shared / "public" / "onnx" / f"{name}.onnx"
    status, out, _ = cli("verify", path, "x*y", *ON_SQUARE, "--tol", "1e-4", "--json")
    answer = json.loads(out)
    error = abs(replay(path, answer["witness"])[0] - math.prod(answer["witness"]))

    assert (status, answer["error_lower"]) == (1, pytest.approx(error, abs=1e-5))
    assert cli("verify", path, "x*y", *ON_SQUARE, "--tol", 1.1 * error)[0] == 0


def test_smooth_activations_with_one_input():
    layers = [Layer([[0.1]], [0.0], "tanh"), Layer([[10.0]], [0.0], "identity")]
    error = 1 - 10 * math.tanh(0.1)
    verdicts = [
        verify.check_formula(Network(layers), "x", {"x": (-1, 0.5)}, error * share).verdict
        for share in (0.9999, 1.0001)
    ]

    assert verdicts == ["refuted", "proved"]


def test_outputs_are_checked_together_or_one_at_a_time():
    network = netwright.compile(["x+y", "x*y"], SQUARE, 1e-2)
    wrong = verify.check_formula(network, ["x+y", "x*y+0.1"], SQUARE, 2e-2)

    assert verify.check_formula(network, "x*y", SQUARE, 2e-2, output=1).verdict == "proved"
    assert verify.check_formula(network, "x*y", SQUARE, 2e-2, output=0).verdict == "refuted"
    assert (wrong.verdict, wrong.output) == ("refuted", 1)


def test_running_out_of_time_is_undecided_with_a_bracket(cli, tmp_path):
    box = dict.fromkeys("abcd", (1, 2))
    netwright.save(netwright.compile("a*b*c*d", box, 1e-7), tmp_path / "f.onnx")
    status, out, _ = cli(
        "verify", tmp_path / "f.onnx", "--method=search", "--timeout", "0.3", "--json"
    )
    answer = json.loads(out)

    assert (status, answer["verdict"], answer["witness"]) == (3, "undecided", None)
    assert 0 < answer["error_lower"] < 1e-7 < answer["error_upper"]


@pytest.mark.parametrize(
    ("unsafe", "status"),
    [
        ("(>= Y_0 1.01)", 0),
        ("(>= Y_0 0.99)", 1),
        ("(or (>= Y_0 1.01) (<= Y_0 -1.01))", 0),
        ("(or (>= Y_0 1.01) (<= Y_0 -0.99))", 1),
        ("(and (>= Y_0 0.26) (<= (+ X_0 X_1) 1) (>= X_0 0))", 0),
        ("(and (>= Y_0 0.2495) (<= (+ X_0 X_1) 1) (>= X_0 0))", 1),
        ("(and (>= Y_0 0.3) (<= Y_0 0.300001))", 1),
    ],
)
def test_properties(cli, product, tmp_path, unsafe, status):
    text = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0"))
    text += "".join(f"(assert (>= X_{i} -1))(assert (<= X_{i} 1))" for i in (0, 1))
    (tmp_path / "p.vnnlib").write_text(f"{text}(assert {unsafe})")
    code, out, _ = cli("verify", product, "--property", tmp_path / "p.vnnlib", "--json")
    answer = json.loads(out)

    assert code == status
    assert (answer["error_lower"] >= 0) == (answer["witness"] is not None) == bool(status)


@pytest.mark.parametrize(("least", "verdict"), [(1.01, "proved"), (0.99, "refuted")])
def test_a_property_of_many_alternatives_takes_little_memory(tmp_path, least, verdict):
    text = "(declare-const X_0 Real)(declare-const Y_0 Real)(assert (<= 0 X_0 1))"
    choice = "".join(f"(>= Y_0 {least + k})" for k in reversed(range(10)))
    (tmp_path / "p.vnnlib").write_text(text + f"(assert (or {choice}))" * 3)
    network = constructions.square(2)
    (tmp_path / "small.vnnlib").write_text(f"{text}(assert (or {choice}))")
    verify.check_property(network, tmp_path / "small.vnnlib")  # loads the kernels

    with traced() as memory:
        found = verify.check_property(network, tmp_path / "p.vnnlib")

    assert (found.verdict, memory.peak < 50e6) == (verdict, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["x*y", "--on", "x=0:1", "--tol", "1"], "2 inputs"),
        (["x*y", *ON_SQUARE], "--tol"),
        (["x*y", *ON_SQUARE, "--tol", "0"], "positive"),
        (["x/y", *ON_SQUARE, "--tol", "1"], "undefined"),
        (["x", "y", *ON_SQUARE, "--tol", "1"], "2 formula"),
        (["--output", "1"], "no output 1"),
        (["--timeout", "-1"], "timeout"),
        (["x", "--property", "p.vnnlib"], "--property"),
    ],
)
def test_bad_input(cli, product, arguments, cause):
    status, out, err = cli("verify", product, *arguments)

    assert (status, out) == (2, "")
    assert cause in err


def test_a_network_without_a_certificate_needs_a_claim():
    with pytest.raises(InputError, match="no certificate"):
        verify.check_certificate(spike([1.0], 0, 1, 1))


def test_a_file_name_or_a_bad_seed_is_refused():
    for check in (verify.check_certificate, verify.count_pieces, verify.inspect):
        with pytest.raises(InputError, match="expected a Network, not str"):
            check("f.onnx")
    with pytest.raises(InputError, match="seed"):
        verify.check_certificate(constructions.square(2), seed=-1)


def test_a_power_whose_base_reaches_zero():
    network = netwright.compile("x^y", {"x": (0, 1), "y": (1, 2)}, 1e-1)

    assert verify.check_formula(network, "x^y", {"x": (0, 1), "y": (1, 2)}, 0.2).verdict == "proved"


def test_a_box_as_wide_as_floats_go_is_not_wrongly_proved():
    box = dict.fromkeys("xy", (-1.7e308, 1.7e308))
    ridge = spike([1e-308, 1e-308], 0.7123, 1e-9, 1.0)

    assert verify.check_formula(ridge, "0.25", box, 0.5, timeout=2).verdict != "proved"


def test_an_undecided_output_gets_its_own_figures():
    layers = [Layer([[1.0], [1.0]], [0.0, 0.0], "tanh")]
    claim = replace(
        netwright.compile(["x", "x"], {"x": (0, 1)}, 1.0).certificate,
        formulas=("tanh(x) + 0.5", "tanh(x)"),
        error_bounds=(1.0, 4e-16),
        unit_bounds=None,
    )
    result = verify.check_certificate(Network(layers, certificate=claim), timeout=1)

    assert (result.verdict, result.output) == ("undecided", 1)
    assert result.error_lower <= 4e-16 < result.error_upper


def test_a_check_cut_short_gets_the_time_that_others_leave(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0]))
    timer = clock.Clock(10)

    class Job:
        def __init__(self, needs):
            self.needs, self.verdict = needs, "undecided"

        def run(self):
            with timer.stopped():
                now[0] += 16
            spent = min(self.needs, timer.turn - now[0] + 0.01)
            now[0], self.needs = now[0] + spent, self.needs - spent
            self.verdict = "undecided" if self.needs else "proved"

    timer.share(jobs := [Job(9), Job(0.1), Job(0.1), Job(0.1)])

    assert [job.verdict for job in jobs] == ["proved"] * 4


def test_a_witness_that_float32_holds_is_kept():
    random = np.random.default_rng(1)
    layers = [
        Layer(*(random.normal(size=s).astype(np.float32) for s in ((m, n), m)), name)
        for n, m, name in [(2, 8, "relu"), (8, 1, "identity")]
    ]
    box = {"x": (0.1, 0.7), "y": (-0.3, 0.9)}
    result = verify.check_formula(Network(layers), "x*y", box, 1e-3)

    assert result.witness == tuple(np.float32(result.witness).tolist())
    assert all(lo <= x <= hi for x, (lo, hi) in zip(result.witness, box.values(), strict=True))
