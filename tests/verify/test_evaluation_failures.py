"""When evaluation in a file's own types refutes a claim, and when a witness can be replayed."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from long_run import quick_then_long
from onnx_graphs import Graph

import netwright
from netwright import Layer, Network, UnreachableError, load, verify
from netwright.network.certificate import Certificate, Evidence

SQUARE = {"x": (0, 1), "y": (0, 1)}
DOUBLE, SINGLE = 11, 1  # ONNX's codes


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr("netwright.verify.witnesses._SECONDS", 0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.fixture
def unsafe(tmp_path):
    def write(condition, *ranges):
        text = "(declare-const Y_0 Real)"
        for k, (lo, hi) in enumerate(ranges):
            text += f"(declare-const X_{k} Real) (assert (<= {lo} X_{k} {hi}))"
        (file := tmp_path / "p.vnnlib").write_text(f"{text} (assert {condition})")
        return file

    return write


def replayed(path, point):
    """onnxruntime's value at a point, which the inputs' types must hold exactly."""
    session, feed = onnxruntime.InferenceSession(path), {}
    for tensor, x in zip(session.get_inputs(), point, strict=True):
        feed[tensor.name] = np.array([[x]], np.float64 if "double" in tensor.type else np.float32)
        assert feed[tensor.name].item() == x
    return session.run(None, feed)[0].item()


def mixed_sum(path, second=lambda g, y: y):
    """A float32 input plus a float64 one, in float64."""
    g = Graph()
    x = g("Cast", g.input("n", 1), to=DOUBLE)
    g.dtype = np.dtype(np.float64)
    return load(g.save(path, g("Add", x, second(g, g.input("n", 1)))))


def test_a_float32_input_beside_a_float64_one_is_given_only_float32s(path, unsafe):
    network = mixed_sum(path)
    past_the_end = unsafe("(>= Y_0 0.200000001)", (0, 0.2), (0, 0))  # float32(0.2) is 0.200000003

    assert verify.check_formula(network, "x + y", SQUARE, 1e-12).verdict == "proved"
    assert verify.check_property(network, past_the_end).verdict == "proved"


def test_a_float64_input_beside_a_float32_one_is_given_all_its_digits(path):
    network = mixed_sum(path, lambda g, y: g("Cast", g("Cast", y, to=SINGLE), to=DOUBLE))
    found = verify.check_formula(network, "x + y", SQUARE, 1e-12)

    assert (found.verdict, found.fails_by_rounding) == ("refuted", True)
    assert abs(replayed(path, found.witness) - sum(found.witness)) > 1e-12


def test_a_witness_that_no_float32_shows_still_refutes(path, unsafe):
    g = Graph()
    network = load(g.save(path, g("Gemm", g.input("n", 1), [[1.0]])))
    centre = 0.5 + 2.0**-25  # midway between two float32s
    spike = f"x + max(0, 1 - 2^30*abs(x - {Fraction(centre)}))"
    found = verify.check_formula(network, spike, {"x": (0, 1)}, 0.5)

    assert (found.verdict, found.fails_by_rounding) == ("refuted", False)
    assert abs(found.witness[0] - centre) < 2.0**-31

    found = verify.check_property(network, unsafe("(<= 0.50000002 Y_0 0.50000004)", (0, 1)))
    assert (found.verdict, found.fails_by_rounding) == ("refuted", False)
    assert 0.50000002 <= found.witness[0] <= 0.50000004


def test_a_witness_that_rounding_hides_still_refutes(path):
    g = Graph()
    network = load(g.save(path, g("Gemm", g.input("n", 1), [[1.0]], [2.0**-30])))
    found = verify.check_formula(network, "x", {"x": (1, 2)}, 2.0**-31)

    assert (found.verdict, found.fails_by_rounding) == ("refuted", False)
    assert found.error_lower == 2.0**-30
    assert replayed(path, found.witness) == found.witness[0]


def certified(network, formula, box, bound, **band):
    claim = Certificate(
        formulas=(formula,), domain=box, error_bounds=(bound,), evidence=Evidence.PROVED, **band
    )
    return replace(network, inputs=tuple(box), certificate=claim)


@pytest.mark.parametrize(
    "claim", [{"bound": 1e-9}, {"bound": 1.0, "rtol": 1e-3}], ids=["absolute", "relative"]
)
def test_a_simulated_tanh_refutes_no_certificate(claim):
    """Real evaluation is accurate to 1e-7 of these values, but a simulated tanh errs by 2e-7."""
    one, zero = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    network = Network([Layer(one, zero, "tanh"), Layer(one, zero, "identity")])
    found = verify.check_certificate(certified(network, "tanh(x)", {"x": (1e-5, 2e-5)}, **claim))

    assert (found.verdict, found.fails_by_rounding) == ("undecided", True)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    "claim", [{"bound": 1e-6}, {"bound": 1.0, "rtol": 1e-6}], ids=["absolute", "relative"]
)
def test_a_real_failure_refutes_any_certificate(claim, activation):
    one, far = np.ones((1, 1), np.float32), np.full(1, 1e4, np.float32)
    network = Network([Layer(one, far), Layer(one, -far, activation)])
    found = verify.check_certificate(
        certified(network, f"{activation}(x)", {"x": (0.5, 1)}, **claim)
    )

    assert (found.verdict, found.fails_by_rounding) == ("refuted", True)


@pytest.mark.parametrize("limits", quick_then_long([[-1.1, 2.3], [-2.3, 0.7], [-0.3, 1e9]], 2))
def test_every_claim_covers_what_a_near_limit_rounds_away(limits, path, unsafe):
    """The file gives 1e-30 at 0, which the stored layers lose beside the limit."""
    g = Graph(dtype=np.float64)
    network = load(g.save(path, g("Clip", g("Gemm", g.input("n", 1), [[1.0]], [1e-30]), *limits)))
    origin = {"x": (0, 0)}
    ((lo, hi),) = verify.inspect(network, origin).output_bounds

    assert lo <= 1e-30 <= hi < 1e-14
    for formula, wrong in (("0", "proved"), ("1e-30", "refuted")):
        found = verify.check_formula(network, formula, origin, 1e-31, timeout=0.2)
        assert found.verdict != wrong
        assert found.error_lower <= 1e-30 - float(formula) <= found.error_upper
    for condition, wrong in (("(>= Y_0 5e-31)", "proved"), ("(<= Y_0 5e-31)", "refuted")):
        found = verify.check_property(network, unsafe(condition, (0, 0)), timeout=0.2)
        assert found.verdict != wrong
    with pytest.raises(UnreachableError):
        netwright.separation.flatten(network, origin, 1e-31, "relu")


def test_a_saved_polynomial_rounds_at_each_step(path):
    """With a fused multiply-add, x² - 10⁶ errs by 3e-5 here. As Mul and Add it errs by 0.03."""
    one, zero = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    hidden = Layer(one, zero, "polynomial", coefficients=(-1e6, 0, 1))
    netwright.save(Network((hidden, Layer(one, zero, "identity"))), path)
    found = verify.check_formula(load(path), "x^2 - 1000000", {"x": (1000, 1000.5)}, 1e-3)

    assert (found.verdict, found.fails_by_rounding) == ("undecided", True)
    assert abs(replayed(path, found.witness) - (Fraction(found.witness[0]) ** 2 - 10**6)) > 1e-3
