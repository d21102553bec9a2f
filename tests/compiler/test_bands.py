"""One-sided and relative claims, against mpmath and onnxruntime."""

import copy
import json
import math
import time
from dataclasses import replace

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from long_run import quick_then_long

import netwright
from netwright import verify
from netwright.checker.decoder import code
from netwright.circuit.algebra import add, compose, pad, side_by_side
from netwright.cli.compile import command as compile_command
from netwright.cli.eval import command as eval_command
from netwright.cli.inspect import command as inspect_command
from netwright.cli.verify import command as verify_command
from netwright.errors import InputError, UnreachableError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import parse

WIDE = (1e-3, 1e3)
NAMES = vars(mpmath) | {"abs": abs, "max": max}


def points_in(box, count):
    """Uniform points, points uniform in the logarithm where that is possible, and corners."""
    lo, hi = np.array(list(box.values()), float).T
    shares = np.random.default_rng(0).random((count, len(box)))
    shares[:16] = shares[:16].round()
    points = lo + (hi - lo) * shares
    if (lo > 0).all():
        points[1::2] = (lo * (hi / lo) ** shares)[1::2]
    return np.clip(points, lo, hi)


def check(net, path, formulas=None, count=300):
    """Every claim of the certificate holds in both runtimes, and so do its unit bounds."""
    netwright.save(net, path / "f.onnx")
    claim = netwright.load(path / "f.onnx").certificate
    assert claim == net.certificate
    points = points_in(claim.domain, count)
    values = points.astype(net.dtype)
    session = onnxruntime.InferenceSession(path / "f.onnx")
    runs = session.run(None, {"input": values})[0].tolist(), net(points).tolist()
    with mpmath.workdps(50):
        for k, text in enumerate(formulas or claim.formulas):
            for i, point in enumerate(points.tolist()):
                given = dict(zip(claim.domain, map(mpmath.mpf, point), strict=True))
                f = eval(text, NAMES, given)  # noqa: S307
                for miss in (run[i][k] - f for run in runs):
                    assert abs(miss) <= claim.error_bounds[k]
                    assert claim.side is None or claim.side.sign * miss >= 0
                    assert claim.rtol is None or abs(miss) <= claim.atol + claim.rtol * abs(f)
    for layer, bounds in zip(net.layers, claim.unit_bounds or (), strict=False):
        if layer.activation != "relu":
            break
        values = values @ layer.weight.T + layer.bias
        assert ((bounds[:, 0] <= values) & (values <= bounds[:, 1])).all()
        values = np.maximum(values, 0)


@pytest.mark.parametrize("side", ["upper", "lower"])
@pytest.mark.parametrize(
    ("formulas", "tol", "options"),
    [
        (["sin(3*x)"], 1e-6, {}),
        (["exp(x)"], 1e-3, {"depth": 1, "dtype": "float32"}),
        (["x*y", "abs(x)", "2"], 1e-4, {"width": 9, "dtype": "float32"}),
    ],
)
def test_a_side_is_kept(formulas, tol, options, side, tmp_path):
    net = netwright.compile(formulas, {"x": (-1, 2), "y": (0, 1)}, tol, side=side, **options)
    assert net.certificate.side == side
    assert net.certificate.error_bound <= tol
    assert net.depth <= options.get("depth", math.inf)
    assert net.width <= options.get("width", math.inf)
    check(net, tmp_path)


@pytest.mark.parametrize(("dtype", "most"), [("float64", 1e-13), ("float32", 1e-4)])
def test_an_exact_formula_loses_only_rounding_to_its_side(dtype, most, tmp_path):
    box = {"x": (-1, 2), "y": (0, 1)}
    net = netwright.compile(["max(x, y) + 1/10", "x**2"], box, 0.01, side="upper", dtype=dtype)
    assert net.certificate.error_bounds[0] < most
    check(net, tmp_path, ["max(x, y) + mpf(1)/10", "x**2"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("formulas", "box", "options", "most"),
    quick_then_long(
        [
            (["exp(x)"], {"x": (0, 20)}, {"rtol": 1e-9}, 200),
            (["exp(x)"], {"x": (0, 20)}, {"rtol": 1e-3, "depth": 1}, 160),
            (["exp(-x)"], {"x": (0, 20)}, {"rtol": 1e-3, "dtype": "float32", "side": "lower"}, 230),
            (["x**3"], {"x": WIDE}, {"rtol": 1e-4, "side": "upper"}, 220),
            (["-1/x", "sqrt(x)"], {"x": WIDE}, {"rtol": 1e-2, "dtype": "float32", "depth": 2}, 70),
            (["exp(x)", "-exp(-2*x)"], {"x": (-9, 20)}, {"rtol": 1e-6, "side": "lower"}, 300),
            (
                ["x", "-x/7"],
                {"x": (1e-9, 1e9)},
                {"rtol": 1e-5, "dtype": "float32", "side": "lower"},
                1,
            ),
            (["x+1/10**9"], {"x": (0, 1e9)}, {"rtol": 1e-5, "dtype": "float32"}, 1),
            (["3", "exp(x)"], {"x": (0, 9)}, {"rtol": 1e-2, "depth": 1}, 30),
            (["-x*y/z"], dict.fromkeys("xyz", WIDE), {"rtol": 1e-4, "side": "upper"}, 400),
            (["sin(x)"], {"x": (0, 7)}, {"rtol": 1e-2, "tol": 1e-9, "side": "lower"}, 40),
            (["x*y"], {"x": (-1, 1), "y": (0, 1)}, {"rtol": 1e-2, "tol": 1e-4}, 40),
            (
                ["abs(x)/3", "-y"],
                {"x": (-1, 2), "y": (0, 1)},
                {"rtol": 1e-6, "dtype": "float32"},
                4,
            ),
        ],
        5,
    ),
)
def test_a_relative_band_is_kept_by_a_small_network(formulas, box, options, most, tmp_path):
    net = netwright.compile(formulas, box, **options)
    assert net.units <= most
    assert net.certificate.rtol == options["rtol"]
    assert net.certificate.atol <= options.get("tol", 1e-35)
    check(net, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 6, 7])
def test_random_bands_hold(seed, tmp_path):
    random = np.random.default_rng(seed)
    shapes = ["x**{p}", "exp({p}*x/9)*(2+sin(x))", "x**{p}*sqrt(y)", "1/(1+x**2)+x**{p}"]
    text = random.choice(["", "-"]) + "(" + shapes[seed % 4].format(p=random.choice([-2, 3])) + ")"
    box = {"x": (10 ** random.uniform(-2, 0), random.uniform(5, 30)), "y": (0.5, 90.0)}
    single = seed > 3 and "y" not in text
    net = netwright.compile(
        text,
        box,
        rtol=10 ** random.uniform(-2.5 if single else -5, -1),
        side=[None, "upper", "lower"][seed % 3],
        dtype="float32" if single else "float64",
    )
    check(net, tmp_path, count=150)


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 8, 21])
def test_the_code_decodes_to_its_value(steps):
    x, t = variable("x"), np.linspace(0, steps, 2001)
    codes = sample(code(lambda *args: parse(*args)[0], x, steps), {x: t * math.log(4)})
    knots = np.arange(steps + 2.0)
    np.testing.assert_allclose(np.interp(codes, knots, 4**knots), 4**t, rtol=1e-12)


@pytest.mark.parametrize("options", [{"tol": 1e-4, "side": "lower"}, {"rtol": 1e-4}])
def test_sampled_functions_get_estimated_bands(options, tmp_path):
    net = netwright.compile(lambda x: math.gamma(x), {"x": (1, 4)}, **options)
    assert net.certificate.evidence == "estimated"
    check(net, tmp_path, ["gamma(x)"])


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_smooth_networks_keep_their_bands(activation, tmp_path):
    net = netwright.compile("exp(x)", {"x": (0, 2)}, rtol=1e-2, side="lower", activation=activation)
    assert net.layers[0].activation == activation
    check(net, tmp_path)


@pytest.mark.parametrize("source", ["sin(x)", "x - 1", lambda x: math.erf(x)])
def test_a_zero_needs_an_absolute_tolerance(source):
    with pytest.raises(UnreachableError, match=r"is zero on the box.*add `tol`"):
        netwright.compile(source, {"x": (-1, 2)}, rtol=1e-3)


def test_an_unused_input_past_the_dtype_is_refused():
    with pytest.raises(UnreachableError, match="range of float32"):
        netwright.compile("exp(x)", {"x": (0, 1), "y": (0, 1e50)}, rtol=1e-2, dtype="float32")


def test_a_sum_that_rounding_swamps_is_refused_quickly():
    start = time.process_time()
    with pytest.raises(UnreachableError, match="not proved in float32"):
        netwright.compile("1e-9-x", {"x": (-1e9, 0)}, rtol=1e-5, dtype="float32")
    assert time.process_time() - start < 10


def test_a_refusal_names_a_relative_tolerance_that_compiles():
    with pytest.raises(UnreachableError, match=r"1e-\d is") as refusal:
        netwright.compile("exp(x)", {"x": (0, 1)}, rtol=1e-7, dtype="float32")
    met = float(str(refusal.value).split(", but ")[1].split()[0])
    netwright.compile("exp(x)", {"x": (0, 1)}, rtol=met, dtype="float32")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rtol": 0},
        {"rtol": 1},
        {"rtol": math.nan},
        {"rtol": "0.1"},
        {"rtol": 0.1, "tol": -1},
        {"tol": 0.1, "side": "above"},
        {"tol": 0.1, "activation": "gelu"},
        {"tol": 0.1, "activation": "tanh", "minimize": "switching"},
    ],
)
def test_bad_requests_are_refused(options):
    with pytest.raises(InputError):
        netwright.compile("exp(x)", {"x": (0, 1)}, **options)


@pytest.fixture(scope="module")
def relative():
    return netwright.compile("exp(x)", {"x": (0, 20)}, rtol=1e-2, side="upper")


def claiming(net, **changes):
    return replace(net, certificate=replace(net.certificate, **changes))


def test_verify_proves_and_refutes_a_relative_claim(relative):
    result = verify.check_certificate(relative, method="search")
    assert result.claims == {"error_bounds": "proved", "side_and_rtol": "proved"}
    for false in ({"side": "lower"}, {"rtol": 1e-3}, {"rtol": 1e-3, "side": None}):
        result = verify.check_certificate(claiming(relative, **false))
        assert result.verdict == list(result.claims.values())[1] == "refuted"
        assert 0 <= result.witness[0] <= 20


def test_verify_finds_a_breach_that_sampling_misses(relative):
    spike = netwright.compile("max(0, 1 - 1e9*abs(x - 0.7))", {"x": (0, 20)}, 1e-3)
    net = replace(add(relative, spike), certificate=replace(relative.certificate, unit_bounds=None))
    assert verify.check_certificate(net, method="search").verdict == "refuted"


def test_verify_proves_and_refutes_a_side():
    net = netwright.compile("sin(x)", {"x": (0, 3)}, 1e-4, side="lower")
    assert verify.check_certificate(net, method="search").claims == {
        "error_bounds": "proved",
        "side": "proved",
    }
    assert verify.check_certificate(claiming(net, side="upper")).verdict == "refuted"


def test_only_padding_keeps_the_claims(relative, tmp_path):
    for combined in (add(relative, weights=[-1]), compose(relative), side_by_side(relative)):
        assert combined.certificate is None
    assert copy.deepcopy(relative).certificate == relative.certificate
    padded = pad(relative, relative.depth + 2)
    assert padded.certificate.side == "upper"
    check(padded, tmp_path)


@pytest.mark.parametrize("damage", [{"side": "both"}, {"rtol": -1}, {"atol": None}, {"rtol": "x"}])
def test_damaged_claims_are_refused(relative, damage, tmp_path):
    netwright.save(relative, tmp_path / "f.onnx")
    model = onnx.load(tmp_path / "f.onnx")
    record = json.loads(model.metadata_props[-1].value)
    record["certificate"] |= damage
    model.metadata_props[-1].value = json.dumps(record)
    onnx.save(model, tmp_path / "f.onnx")
    with pytest.raises(InputError, match="damaged"):
        netwright.load(tmp_path / "f.onnx")


@pytest.mark.long
def test_every_command_reports_the_claims(tmp_path):
    def run(command, *args):
        result = CliRunner().invoke(command, args, input="x\n1\n")
        assert result.exit_code == 0
        return result

    file, words = str(tmp_path / "f.onnx"), "f - 0.01*|f| <= net <= f"
    request = "exp(x)", "--on", "x=0:9", "--rtol", "0.01", "--side", "lower", "-o", file
    keys = {"side": "lower", "rtol": 0.01, "atol": 0.0}.items()
    for command, *args in [(compile_command, *request), (eval_command, file, "-")]:
        assert words in run(command, *args).output
        assert keys <= json.loads(run(command, *args, "--json").stdout).items()
    assert words in run(inspect_command, file).stdout
    assert keys <= json.loads(run(inspect_command, file, "--json").stdout)["certificate"].items()
    assert f"proved: {words}" in run(verify_command, file).stdout
    assert f"{words} is not checked" in run(verify_command, file, "--tol", "1e3").stderr
